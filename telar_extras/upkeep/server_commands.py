"""The `servidor` commands."""

from datetime import UTC, datetime

from telar import (
    ADMIN,
    NOTHING,
    SETS_UP,
    GuardedCall,
    Unavailable,
    command,
    english,
    says,
    spoken,
    transact,
)
from telar_extras.upkeep.daily_copies import Copy, copies_lock, make_daily_copy, todays_copy
from telar_extras.upkeep.private_server import PrivateServer, ServerStatus


def show_server(result: ServerStatus) -> list[str]:
    state = english(result["estado"])
    if result["pid"] is None:
        state += "; any command starts it"
    return [f"The private server is {state}. Its URL is {result['url']}"]


@command("servidor estado", ADMIN, NOTHING, show_server)
def cmd_servidor_estado(call: GuardedCall) -> ServerStatus:
    """Say whether the private server runs, and where.

    $ telar servidor estado --json
    """
    return PrivateServer().status()


@command("servidor arrancar", ADMIN, NOTHING, show_server, does=SETS_UP)
def cmd_servidor_arrancar(call: GuardedCall) -> ServerStatus:
    """Start the private server, as any command would.

    $ telar servidor arrancar
    """
    PrivateServer().start(say=call.console.say)
    return PrivateServer().status()


@command("servidor copiar", ADMIN, NOTHING, says("Saved {ruta}."), does=SETS_UP, bulk=True)
def cmd_servidor_copiar(call: GuardedCall) -> Copy:
    """Make today's copy of the private server's data now.

    The first command of each day does this by itself, and the last seven are kept.

    $ telar servidor copiar
    """
    server = PrivateServer()
    if not server.status()["pid"]:
        raise Unavailable(
            "The private server is stopped.", spoken("Run `telar servidor arrancar`.")
        )
    call.caller = call.caller._replace(url=server.url)
    with copies_lock():
        transact(call, make_daily_copy, writing=False, bulk=True, retry=False)
    return {"ruta": todays_copy(), "fecha": datetime.now(UTC).replace(tzinfo=None)}


@command("servidor parar", ADMIN, NOTHING, show_server, does=SETS_UP)
def cmd_servidor_parar(call: GuardedCall) -> ServerStatus:
    """Stop the private server.

    $ telar servidor parar
    """
    PrivateServer().stop()
    return PrivateServer().status()
