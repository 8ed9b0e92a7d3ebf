"""The versions of files of lessons that telar has read or written.

Every briefing and inbox asks whether there are any, so this imports no reader.
"""

import json
from collections.abc import Collection
from typing import Literal, NamedTuple, TypedDict

from telar import Call, Checkout, Tx, compact, digest, present, repository, storable, transact

# What a version of a file has: by each entry's sign, a digest of its triggers.
Entries = dict[str, str]


class Version(NamedTuple):
    """A version of a file that telar has read or written: a row of table `lectura`."""

    id: int
    ruta: str
    clase: Literal["rama", "copia"]
    entries: Entries
    is_own: bool = False  # it is in telar's own format
    commit: str | None = None  # these three are of the default branch
    time: int = 0
    blob: str | None = None
    place: str = ""  # and this is of a working copy: its checkout and branch, if it is tracked


def latest_versions(tx: Tx, repo: str, kind: str, with_entries: bool = True) -> dict[str, Version]:
    """By path, the last version of that class of each of a repository's files."""
    ask = """SELECT l.id, l.ruta, l.clase, l.cuerpo, IF(%s, l.entradas, '{}')
        FROM (SELECT MAX(id) AS id FROM lectura WHERE repo = %s AND clase = %s GROUP BY ruta) k
        STRAIGHT_JOIN lectura l ON l.id = k.id"""
    return {
        path: Version(number, path, its_kind, json.loads(entries), **json.loads(body))
        for number, path, its_kind, body, entries in tx.tuples(ask, with_entries, repo, kind)
    }


def was_read(tx: Tx, repo: str, path: str, entries: Entries, kinds: Collection[str]) -> bool:
    """Whether telar has met this very list of entries in that file."""
    ask = "SELECT 1 FROM lectura WHERE repo = %s AND clase IN %s AND ruta = %s AND huella = %s"
    return bool(tx.value(ask, repo, kinds, path, digest(compact(entries))))


def record_version(tx: Tx, repo: str, version: Version) -> None:
    body = version._asdict()
    row = {name: body.pop(name) for name in ("id", "ruta", "clase", "entries")}
    listed = compact(row["entries"])
    columns = {"ruta": storable(tx, row["ruta"]), "clase": row["clase"], "cuerpo": compact(body)}
    tx.open("lectura", repo=repo, entradas=listed, huella=digest(listed), **columns)


class Behind(TypedDict):
    """A lessons file that no longer says what its repository's lessons do."""

    fichero: str
    repositorio: str
    faltan: int  # lessons that it lacks
    sobran: int  # and entries whose lesson has ended
    orden: str


def repositories_with_files(tx: Tx) -> list[str]:
    return present(tx.column("SELECT DISTINCT repo FROM lectura ORDER BY repo"))


def followed_files(call: Call, checkout: Checkout) -> dict[str, Version]:
    """By path, how far each file has been followed on a checkout's default branch."""

    def read(tx: Tx) -> dict[str, Version]:
        return latest_versions(tx, repository(tx, checkout).key, "rama", with_entries=False)

    return transact(call, read, writing=False)
