"""The private server's own copies of its data.

The private server holds everything, so it keeps its own exports. The first command of a day
starts a process that makes one, and does not wait for it.
"""

import contextlib
import os
import time
from datetime import date, datetime, timedelta
from typing import TypedDict

from telar import EPOCH, TelarError, Tx, file_lock, home_path, private_folder, replacing, run_apart
from telar_extras.upkeep.export import export

DAILY_COPIES = 7
COPY_RETRY = 600  # seconds after which one that did not finish is tried again


class Copy(TypedDict):
    ruta: str
    fecha: datetime


def copies_in_home(prefix: str = "") -> list[str]:
    """The exports that telar itself has made, by name."""
    folder = home_path("copias")
    names = os.listdir(folder) if os.path.isdir(folder) else []
    own = [name for name in names if name.startswith(prefix) and name.endswith(".jsonl")]
    return [os.path.join(folder, name) for name in sorted(own)]


def latest_copy() -> Copy | None:
    path = max(copies_in_home("diaria-"), key=os.path.getmtime, default=None)
    if path is None:
        return None
    return {"ruta": path, "fecha": EPOCH + timedelta(seconds=int(os.path.getmtime(path)))}


def todays_copy() -> str:
    return home_path("copias", f"diaria-{date.today()}.jsonl")


def copy_attempt() -> str:
    """A file that is there while a copy is being made, and that keeps the error if it fails."""
    return home_path("copias", "intento")


def copies_lock() -> contextlib.AbstractContextManager[None]:
    return file_lock(os.path.join(private_folder(home_path("copias")), "lock"))


def start_daily_copy() -> None:
    """Start the daily export in the background, if it is due. No fault here fails a command."""
    attempt = copy_attempt()
    with contextlib.suppress(OSError, TelarError):
        is_recent = os.path.exists(attempt) and time.time() - os.path.getmtime(attempt) < COPY_RETRY
        if not is_recent and not os.path.exists(todays_copy()):
            private_folder(os.path.dirname(attempt))
            with open(attempt, "wb") as errors:
                run_apart(["servidor", "copiar", "--sesion", "copia"], {}, errors)


def remove_drafts_of_copies() -> None:
    """Those that a killed copy left. The caller holds `copies_lock`, so none is being written."""
    for name in os.listdir(home_path("copias")):
        if name.startswith("."):
            os.unlink(home_path("copias", name))


def make_daily_copy(tx: Tx) -> None:
    with replacing(todays_copy()) as stream:
        export(tx, stream, lambda done, total: None)
    for old in copies_in_home("diaria-")[:-DAILY_COPIES]:
        os.unlink(old)
    remove_drafts_of_copies()
    with contextlib.suppress(FileNotFoundError):
        os.unlink(copy_attempt())


def save_before_upgrade(tx: Tx) -> None:
    tx.begin(idle=3600)
    name = f"esquema-{tx.schema}-cambio-{tx.last_change}.jsonl"
    path = home_path("copias", name)
    if not os.path.exists(path):
        with copies_lock(), replacing(path) as stream:
            export(tx, stream, lambda done, total: None)
    tx.write("SET autocommit = 1")
    tx.warn(
        f"The private server's data had schema version {tx.schema}."
        f" Before its upgrade it was exported to {path}."
    )
