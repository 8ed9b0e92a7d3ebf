"""An agent's hook events and telar's reactions, whatever its client."""

import contextlib
import importlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from telar import (
    NOTICE_SIZE,
    Call,
    Outdated,
    Row,
    T,
    Tx,
    Unreachable,
    agent_caller,
    bounded,
    calling_program,
    default_tags,
    present,
    render,
    run_apart,
    running_client,
    shell_word,
    spoken,
    squeeze,
    transact,
    valid_session,
)
from telar_extras import table_beside

Moment = Literal["start", "before_tool", "after_tool", "compacted", "turn_end", "end"]

HOOK_DEADLINE = 4  # seconds; the client's own limit is 10, and past that it lets the tool run
UPGRADE_WAIT = 3  # of those seconds
HOOK_OFF = (
    "A person can check it with `telar doctor`, or turn this hook off with `telar ganchos quitar`."
)
ONCE_ONLY = (
    "telar stopped this call once, so that you read this first."
    " Repeat it, mended if need be, to go on."
)


class AgentEvent(NamedTuple):
    """Something that happens to an agent, whatever its client."""

    moment: Moment
    agent: str  # the id that the client gives the conversation
    helper: str = ""  # and the sub-agent, if it happens to one
    folder: str = ""
    # How telar, run from its shell, can tell who is calling: by the id that the client puts there,
    # by the program that started the shell, or only by a --sesion on every command.
    known_by: Literal["id", "program", "flag"] = "id"
    conversation: Literal["fresh", "resumed", "cleared", "forked"] = "fresh"  # at a start or an end
    command: str | None = None  # before or after a tool: the shell line that it runs
    paths: Sequence[str] = ()  # or the files that it edits
    details: str = ""  # all that an edit was given, by which a repeat is told from a mended one
    output: str = ""  # after a tool: what it printed
    failed: bool | None = None  # and whether it failed, if the client says
    last_message: str = ""  # at the end of a turn
    was_made_to_go_on: bool = False  # a hook has already refused to let this turn end
    takes_notes: bool = True  # what is said before a tool reaches the agent, even if the tool runs
    is_followed: bool = False  # its client reports its compactions, and tells its sub-agents apart
    stamp: str = ""  # the same in each copy of the hook, if a client may run several for one event


class Reaction(NamedTuple):
    """What telar makes of an event."""

    stop: str = ""  # refuse the call, or the end of the turn, and say this
    tell: str = ""  # or let it be, and add this to the agent's context
    needs_no_prompt: bool = False  # the client need not ask its user about this shell line
    variables: Mapping[str, str] = {}  # that it needs, where a sub-agent's shell has no id


class HookReply(NamedTuple):
    """A reaction as the hook's process gives it to a client."""

    out: str = ""
    err: str = ""
    status: int = 0


class Client(Protocol):
    """A module of clients/, as its hooks need it."""

    ROOM: int  # how much it lets a hook add to an agent's context
    ADVICE: str  # how its agents reach telar, if not through the shell

    def size(self, text: str) -> int:
        """How much of ROOM a text takes: its characters, or its bytes."""

    def read_event(self, payload: Row) -> AgentEvent | None:
        """The event in a payload; or None if it is nothing to telar, as a tool that only reads."""

    def reply(self, payload: Row, reaction: Reaction) -> HookReply: ...


def client_module(name: str) -> Any:
    """A module of clients/, by its name. Whoever asks says, with a Protocol, what it has."""
    return importlib.import_module(f"telar_extras.agents.clients.{name}")


def stopping(*lines: str) -> Reaction:
    return Reaction(
        stop=render(bounded(lines, 2 * NOTICE_SIZE, spoken("`telar contexto` has all")))
    )


def telling(*lines: str) -> Reaction:
    return Reaction(tell=render(lines))


def agent_text(name: str, **values: str) -> str:
    """One of the texts in texts.toml."""
    return spoken(squeeze(table_beside(__file__, "texts")[name])).format(**values)


class OutOfTime(BaseException):
    """Not an Exception, so that nothing on the way takes it for a failure to retry."""


@contextlib.contextmanager
def within(seconds: float) -> Iterator[None]:
    """Raise Unreachable if the block takes longer."""
    import signal

    def interrupt(number: int, frame: object) -> None:
        raise OutOfTime

    earlier = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except OutOfTime:
        raise Unreachable(f"The database did not answer in {seconds:g} seconds.", "") from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


class HookCall(Call):
    """One event, as a call by the agent that it happens to."""

    def __init__(self, event: AgentEvent, url: str | None, client: Client, room: int = 0) -> None:
        caller = agent_caller(event.agent, event.helper)
        if event.known_by == "program" and running_client():  # its shells inherit that one's id
            event = event._replace(known_by="flag")
        if event.known_by == "program":
            session = os.environ.get("TELAR_SESION") or calling_program()
            caller = caller._replace(session=valid_session(session))
        if event.folder and event.folder.isprintable():
            caller = caller._replace(folder=event.folder)
        super().__init__("gancho", caller._replace(url=url, tags=default_tags()))
        self.event = event
        self.client = client
        self.room = room or client.ROOM

    def flags_for(self, name: str, arguments: Sequence[object], flags: Row) -> Row:
        return {"sesion": self.caller.session} if self.event.known_by == "flag" else {}

    def read(self, work: Callable[[Tx], T]) -> T:
        """Read, in the time that a hook has. An upgrade that is due is started, and waited for."""
        give_up = time.monotonic() + UPGRADE_WAIT
        is_upgrading = False
        with within(HOOK_DEADLINE):
            while True:
                try:
                    return transact(self, work, writing=False, retry=False)
                except Outdated:
                    if not is_upgrading:
                        run_apart(["migrar", "--sesion", "gancho"], {})
                        is_upgrading = True
                    if time.monotonic() > give_up:
                        raise
                    time.sleep(0.1)

    def advice(self) -> list[str]:
        """How its agent reaches telar, if not by the plain command."""
        lines = present([spoken(self.client.ADVICE)])
        if self.event.known_by == "flag":
            lines.append(agent_text("flag", session=shell_word(self.caller.session)))
        return lines

    def opening(self, name: str, **values: str) -> list[str]:
        """A text that opens an agent's context."""
        return [agent_text(name, **values), *self.advice()]

    def size(self, lines: Iterable[str]) -> int:
        return self.client.size(render(lines))

    def within_room(self, lines_in: Callable[[int], list[str]], room: int) -> list[str]:
        """The most that fits in `room`, of what `lines_in` cuts to a number of characters."""
        lines = lines_in(room)
        for characters in (room * 3 // 4, room // 2, room // 3, room // 4):  # of up to 4 bytes
            if self.size(lines) > room:
                lines = lines_in(characters)
        return lines
