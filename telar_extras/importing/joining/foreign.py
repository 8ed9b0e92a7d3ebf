"""The other telar, as its export has it; and what each of its ids becomes here."""

import json
from collections.abc import Mapping
from datetime import datetime

from telar import (
    IMPORTING,
    MIB,
    TABLES,
    BadInput,
    Conflict,
    InputFile,
    Progress,
    Row,
    Tx,
    compact,
    digest,
    schema,
)
from telar_extras.upkeep.restore import unexported

MOST_MIB = 256  # a join holds the export in memory

Ids = dict[int, int]  # for one table, the id here of each of the other telar's rows


def refuse_if_huge(file: InputFile) -> None:
    if file.size > MOST_MIB * MIB:
        message = f"{file.name} is over the limit of {MOST_MIB} MiB for a join."
        raise BadInput(message, "Restore the larger telar on the server, and join the smaller.")


class Foreign:
    """The rows of an export that has been checked. Those of an older schema lack some columns."""

    def __init__(self, file: InputFile, progress: Progress) -> None:
        self.rows: dict[str, list[Row]] = {table: [] for table in TABLES}
        types = schema()
        for _, record in file.objects():
            if "fila" in record:
                self.rows[record["tabla"]].append(_typed(record["fila"], types[record["tabla"]]))
                progress(file.stream.tell(), file.size)
        self.imports = {row["id"] for row in self.rows["cambio"] if row["orden"] in IMPORTING}
        self.nodes = {row["id"]: row for row in self.rows["nodo"]}

    @property
    def fingerprint(self) -> str:
        """Equal in every export of one telar, and of any that was restored from it."""
        return digest(str([_stamp(change) for change in self.rows["cambio"][:1]]))


def _typed(row: Row, types: Mapping[str, str]) -> Row:
    for name, value in row.items():
        if isinstance(value, str) and types[name] in ("DATETIME", "MEDIUMBLOB"):
            stored = unexported(value, types[name])
            row[name] = datetime.fromisoformat(stored) if isinstance(stored, str) else stored
    return row


def change_of(row: Row) -> int:
    """The change that stored a row, or that it is."""
    return int(row.get("alta") or row["id"])


def _stamp(change: Row) -> tuple[datetime, str, str]:
    """What a change is known by in any telar. Its date is to the microsecond."""
    return change["fecha"], change["sesion"], change["orden"]


def _runs(ids: Ids) -> list[list[int]]:
    """Consecutive ids, as their first there, their first here, and how many they are."""
    runs: list[list[int]] = []
    for there, here in sorted(ids.items()):
        if runs and (runs[-1][0] + runs[-1][2], runs[-1][1] + runs[-1][2]) == (there, here):
            runs[-1][2] += 1
        else:
            runs.append([there, here, 1])
    return runs


def _from_runs(runs: list[list[int]]) -> Ids:
    ids: Ids = {}
    for there, here, count in runs:
        ids.update((there + step, here + step) for step in range(count))
    return ids


class Numbering:
    """The ids here of the other telar's rows. It starts with those that are here already.

    They are if an earlier export of it was joined, or if one telar was restored from the other.
    """

    def __init__(self, tx: Tx, foreign: Foreign) -> None:
        self.tx = tx
        self.foreign = foreign
        self.first_new = {table: tx.next_id(table) for table in TABLES}
        self._next = dict(self.first_new)
        self.ids: dict[str, Ids] = {table: {} for table in TABLES}
        self._recall()

    def _recall(self) -> None:
        def shared_changes(ids: Mapping[str, Ids]) -> int:
            """How many of its changes, from the first on, are here under those ids."""
            for count, change in enumerate(changes):
                if id_here.get(_stamp(change), 0) != ids["cambio"].get(change["id"]):
                    return count
            return len(changes)

        rows = self.foreign.rows
        changes = rows["cambio"]
        ask = "SELECT id, fecha, sesion, orden FROM cambio"
        id_here = {tuple(stamp): number for number, *stamp in self.tx.stream(ask)}
        ways = [{table: {row["id"]: row["id"] for row in rows[table]} for table in TABLES}]
        ask = "SELECT cuerpo FROM empalme WHERE huella = %s ORDER BY id"
        for body in self.tx.column(ask, self.foreign.fingerprint):
            ways.append({table: _from_runs(runs) for table, runs in json.loads(body).items()})
        best = max(reversed(ways), key=shared_changes)
        count = shared_changes(best)
        if any(_stamp(change) in id_here for change in changes[count:]):
            raise Conflict(
                "Part of that export has come here by way of a third telar, and would be doubled.",
                "Join the export of that third telar, once it has joined this one.",
            )
        last = changes[count - 1]["id"] if count else 0
        for table, known in best.items():
            shared = (row["id"] for row in rows[table] if change_of(row) <= last)
            self.ids[table] = {number: known[number] for number in shared if number in known}

    def unknown(self, table: str) -> list[Row]:
        return [row for row in self.foreign.rows[table] if row["id"] not in self.ids[table]]

    def take(self, table: str) -> int:
        """The next id that is free."""
        self._next[table] += 1
        return self._next[table] - 1

    def add(self, table: str, row: Row) -> None:
        self.ids[table][row["id"]] = self.take(table)

    def is_new(self, table: str, there: int) -> bool:
        return self.ids[table].get(there, 0) >= self.first_new[table]

    def new_rows(self, table: str) -> list[Row]:
        """Those that are to be stored, as the export has them."""
        return [row for row in self.foreign.rows[table] if self.is_new(table, row["id"])]

    def new_ids(self, table: str) -> range:
        return range(self.first_new[table], self._next[table])

    def record(self) -> None:
        body = compact({table: _runs(ids) for table, ids in self.ids.items()})
        self.tx.open("empalme", huella=self.foreign.fingerprint, cuerpo=body)
