"""Checking an export, and restoring it."""

import binascii
import itertools
import json
from collections.abc import Mapping
from typing import Any, NamedTuple, NotRequired, TypedDict

from telar import (
    KEY_REMEDY,
    SCHEMA_VERSION,
    TABLES,
    Conflict,
    InputFile,
    Measure,
    Progress,
    Row,
    Tx,
    compact,
    has_key,
    rebuild_derived,
    restore_row,
    schema,
    sha256,
    someone,
    suggest,
)
from telar_extras.upkeep.export import EXPORT_FORMAT, export_lines, row_check


class Restored(TypedDict):
    formato: str
    importados: int
    existentes: int
    simulado: NotRequired[bool]
    medidas: NotRequired[list[Measure]]  # the commands that an export brings


class ExportSummary(NamedTuple):
    rows: int
    digest: str  # of their checks


def _is_intact(record: Row, previous: str, tables: Mapping[str, Mapping[str, str]]) -> bool:
    """Whether a line of an export is a row of a known table, as it was written after `previous`."""
    table = record.get("tabla")
    row = record.get("fila")
    if table not in list(TABLES) or not isinstance(row, dict) or "id" not in row:
        return False
    has_known_columns = row.keys() <= tables[str(table)].keys()
    return has_known_columns and record.get("crc") == row_check(str(table), compact(row), previous)


def check_export(file: InputFile, progress: Progress) -> ExportSummary:
    """Read an export through, before anything is stored. That is a third of the work."""
    records = file.objects()
    line, header = next(records)
    is_known_schema = header.get("esquema") in range(1, SCHEMA_VERSION + 1)
    if header.get("telar") != EXPORT_FORMAT or not is_known_schema:
        cause = "this export is from a newer telar, or its header is damaged"
        raise file.fault(line, cause, "Install a newer telar.")
    remedy = "Use another copy, or export again."
    tables = schema()
    previous = ""
    checks = sha256()
    for count, (line, record) in enumerate(records):
        if "fin" in record:
            if record["fin"] != count or next(records, None):
                cause = "the export's end does not match the rows before it, or more follows it"
                raise file.fault(line, cause, remedy)
            return ExportSummary(count, checks.hexdigest())
        if not _is_intact(record, previous, tables):
            raise file.fault(line, "the line was altered, or the one before it is missing", remedy)
        checks.update(record["crc"].encode())
        previous = f"{record['tabla']} {record['fila']['id']}"
        progress(file.stream.tell(), 3 * file.size)
    raise file.fault(line, "the export is cut off after this line", remedy)


def _equals_export(tx: Tx, summary: ExportSummary) -> bool:
    checks = sha256()
    for line in export_lines(tx, lambda done, total: None):
        checks.update(json.loads(line).get("crc", "").encode())
    return checks.hexdigest() == summary.digest


def unexported(value: Any, column_type: str) -> object:
    """The reverse of `exported_value`."""
    if value and column_type == "DATETIME":
        return value.removesuffix("+00:00")
    if value and column_type == "MEDIUMBLOB":
        return binascii.a2b_base64(value)
    return value


class Baggage:
    """What an export brings that its reader should know of: commands, and the need for a key."""

    def __init__(self) -> None:
        self.measures: dict[int, list[Measure]] = {}  # of each rule in force
        self.key_id: str | None = None

    def notice(self, table: str, row: Row) -> None:
        if table == "nodo" and row["tipo"] == "regla" and row["estado"] == "vigente":
            self.measures[row["id"]] = []
        elif table == "version" and row["nodo"] in self.measures and not row["baja"]:
            for measure in json.loads(row["cuerpo"]).get("medidas", ()):
                self.measures[row["nodo"]].append(measure | {"regla": row["nombre"]})
        elif table == "llave" and not row["baja"]:
            self.key_id = row["huella"]


def restore(tx: Tx, file: InputFile, summary: ExportSummary, progress: Progress) -> Restored:
    """Rebuild a checked export in an empty telar. A column that it lacks takes its default."""
    if tx.last_change and _equals_export(tx, summary):
        return {"formato": "telar", "importados": 0, "existentes": summary.rows, "medidas": []}
    if tx.last_change:
        message = "An export is restored only into an empty telar, and this one is not."
        joining = suggest("importar", file.name, unir=True, como=someone(tx))
        raise Conflict(message, f"To add it to this one: {joining}.")
    types = schema()
    baggage = Baggage()
    for _, record in file.objects():
        if "fila" not in record:
            continue
        table = record["tabla"]
        row = record["fila"]
        baggage.notice(table, row)
        restore_row(tx, table, {name: unexported(row[name], types[table][name]) for name in row})
        progress(file.size + 2 * file.stream.tell(), 3 * file.size)
    rebuild_derived(tx)
    if baggage.key_id and not has_key(baggage.key_id):
        needs = f"Its secrets need the key with id {baggage.key_id}, which is not on this machine."
        tx.warn(f"{needs} {KEY_REMEDY}")
    measures = list(itertools.chain.from_iterable(baggage.measures.values()))
    return {"formato": "telar", "importados": summary.rows, "existentes": 0, "medidas": measures}
