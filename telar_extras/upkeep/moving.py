"""Leaving the private server for a shared one, without leaving its data behind."""

from telar import (
    Call,
    Move,
    TelarError,
    Tx,
    command_line,
    home_path,
    private_server,
    replacing,
    someone,
    spoken,
    transact,
)
from telar_extras.upkeep.daily_copies import copies_lock
from telar_extras.upkeep.export import export


def pack_private_data(call: Call, url: str) -> Move | None:
    """Export what the private server has, and give the commands that take it to `url`."""

    def save(tx: Tx) -> tuple[str, str] | None:
        if not tx.last_change:
            return None
        path = home_path("copias", f"privado-cambio-{tx.last_change}.jsonl")
        with copies_lock(), replacing(path) as stream:
            export(tx, stream, lambda done, total: None)
        return path, someone(tx)

    if not private_server().exists():
        return None
    try:
        saved = transact(call, save, writing=False, bulk=True)
    except TelarError as error:
        error.message += " The private server's data could not be saved, so the URL was not kept."
        error.remedy += " To leave that data behind, set TELAR_URL and run this again."
        raise
    if saved is None:
        return None
    path, person = saved
    shared = Call(call.verb, call.caller._replace(url=url))
    if transact(shared, lambda tx: tx.last_change, writing=False):
        line = command_line("importar", path, unir=True, como=person)
        return {"fichero": path, "ordenes": [f"{line} {spoken('--simular')}", line]}
    return {"fichero": path, "ordenes": [command_line("importar", path)]}
