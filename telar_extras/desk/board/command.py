"""The `tablero` command."""

import sys
from typing import TypedDict

from telar import (
    DESK,
    PATH,
    READ,
    SETS_UP,
    Conflict,
    GuardedCall,
    Kind,
    Outcome,
    Speech,
    Tx,
    as_json,
    command,
    follow_main_branch,
    get,
    masked,
    on_stop_signals,
    opt,
    output_file,
    render,
    says,
    speaking,
    spoken,
    whole_number,
)
from telar_extras.desk.board.asking import PageRequest
from telar_extras.desk.board.pages import BoardData, board_page, desk_page


def write_snapshot(call: GuardedCall, path: str) -> None:
    from telar_extras.desk.board.server import snapshot

    def work(tx: Tx) -> dict[str, object]:
        asked = PageRequest({})
        return masked(tx, desk_page(tx, asked) | board_page(tx, asked) | {"now": tx.now})

    call.caller = call.caller._replace(tags=())  # it has every job, as the served board does
    follow_main_branch(call, everywhere=True)
    with speaking(Speech(is_english=True)):
        page = snapshot(call.transact(work))
    with output_file(call, path) as stream:
        stream.write(page.encode())


def serve_board(call: GuardedCall, port: int) -> None:
    from telar_extras.desk.board.server import listen

    person = call.transact(lambda tx: get(tx, tx.person).nombre if tx.person else None)
    try:
        server = listen(BoardData(call.caller, person), port)
    except OSError as error:
        message = f"Cannot listen on port {port}: {error.strerror}."
        raise Conflict(message, spoken("Leave --puerto out.")) from None
    rights = f"acts as {person}" if person else spoken("only reads; --como PERSONA lets it act")
    about = f"The board {rights}. Whoever has that address can use it. Ctrl-C ends it."
    text = render([server.url, about]) if call.console.raw else as_json({"url": server.url})
    call.console.out.write(text.encode())
    call.console.out.flush()
    with on_stop_signals(lambda number: sys.exit()):
        server.run(open_browser=call.console.raw)


class Saved(TypedDict):
    fichero: str


PORT = Kind("N", lambda text: whole_number(text, high=65535))
READS_AS_PERSON = READ._replace(takes_person=True)


@command("tablero", DESK, READS_AS_PERSON, says("Wrote {fichero}."), does=SETS_UP, bulk=True)
def cmd_tablero(
    call: GuardedCall,
    html: str | None = opt(
        "Write the inbox and the board to this file, and end.", PATH, does=("writes files",)
    ),
    puerto: int = opt("Listen on this port; 0 for a free one.", PORT, default=0),
) -> Saved | Outcome[Saved]:
    """Open the inbox and the board in a browser.

    It serves this machine alone, until Ctrl-C. With --como it can approve, answer and change
    things; without, it only reads. --json prints {"url": …}, opens no browser, and goes on serving.

    $ telar tablero --como ana
    $ telar tablero --html board.html
    """
    if html is None:
        serve_board(call, puerto)
        return Outcome()
    write_snapshot(call, html)
    return Outcome() if html == "-" else Saved(fichero=html)
