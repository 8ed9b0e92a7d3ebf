"""Writing an export.

A header, every row of every table in order, and a count.
"""

import binascii
from collections.abc import Iterator
from datetime import datetime
from typing import IO

from telar import (
    DERIVED_COLUMNS,
    SCHEMA_VERSION,
    TABLES,
    Progress,
    Row,
    Tx,
    Unavailable,
    compact,
    inert,
    schema,
)

EXPORT_FORMAT = 1


def row_check(table: str, body: str, previous: str) -> str:
    """The checksum of an export's line.

    It covers which row came before, so that a lost line is found where it was lost.
    """
    return f"{binascii.crc32(f'{previous} {table} {body}'.encode(errors='replace')):08x}"


def exported_value(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds") + "+00:00"
    if isinstance(value, bytes):
        return binascii.b2a_base64(value, newline=False).decode()
    return value


def export_line(table: str, row: Row, previous: str) -> str:
    body = compact(row)
    return f'{{"crc":"{row_check(table, body, previous)}","fila":{body},"tabla":"{table}"}}'


def export_lines(tx: Tx, progress: Progress) -> Iterator[str]:
    # Just before an upgrade, the database has older tables than schema.sql.
    known = schema() if tx.schema == SCHEMA_VERSION else tx.stored_columns()
    tables = [table for table in TABLES if table in known]
    counts = " + ".join(f"(SELECT COUNT(*) FROM {table})" for table in tables)
    total = int(tx.value(f"SELECT {counts}"))
    count = 0
    previous = ""
    yield compact({"telar": EXPORT_FORMAT, "esquema": tx.schema})
    for table in tables:
        columns = [column for column in known[table] if column not in DERIVED_COLUMNS]
        for values in tx.stream(f"SELECT {', '.join(columns)} FROM {table} ORDER BY id"):
            row = dict(zip(columns, map(exported_value, values), strict=True))
            yield export_line(table, row, previous)
            previous = f"{table} {row['id']}"
            count += 1
            progress(count, total)
    if count != total:
        message = f"The server sent {count} of its {total} rows, so the export is not whole."
        remedy = "Look for a proxy or a setting that limits results, and export again."
        raise Unavailable(message, remedy)
    yield compact({"fin": count})


def export(tx: Tx, stream: IO[bytes], progress: Progress) -> int:
    count = -2  # the header and the last line are no rows
    for line in export_lines(tx, progress):
        stream.write(inert(line, in_json=True).encode() + b"\n")
        count += 1
    stream.flush()
    return count
