"""CSV as spreadsheets save it: with any of four delimiters, and perhaps rows above the header."""

import contextlib
import csv
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from telar import BadInput, InputFile
from telar_extras.importing.sheets.columns import Choice, any_field_of, header_word
from telar_extras.importing.sheets.tools import SheetTool, tool_that_writes

DELIMITERS = ";,\t|"
MAX_CELL = 1 << 20
EARLY_ROWS = 30  # the header is among these
UNSEEN = "\u200b\x1a"  # a zero-width space, and DOS's mark for the end of a file
TITLE_FIELDS = {"titulo", "nombre", "resumen", "descripcion"}  # any can give a row its title


class CsvRow(NamedTuple):
    line: int  # where it starts
    cells: list[str]


class Header(NamedTuple):
    line: int
    cells: list[str]
    delimiter: str
    tool: SheetTool | None  # the tracker that writes such a header


def rows_of(file: InputFile, delimiter: str) -> Iterator[CsvRow]:
    """The rows that are not empty, with their cells trimmed."""
    csv.field_size_limit(MAX_CELL)
    reader = csv.reader(file.lines(), delimiter=delimiter, strict=True, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip().strip(UNSEEN) for cell in row]
            if any(cells):
                yield CsvRow(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        cause = "a quote is not closed, or text follows one"
        if "limit" in str(error):  # the csv module has one exception for all its faults
            cause = "a cell is over the limit of 1 MiB"
        remedy = 'A quote inside a quoted cell is written twice: "".'
        raise file.fault(line, cause, remedy) from None


def _possible_headers(file: InputFile) -> Iterator[Header]:
    """Each of the early rows, as each delimiter splits it."""
    for delimiter in DELIMITERS:
        with contextlib.suppress(BadInput):  # under the wrong delimiter, quotes do not close
            for row in itertools.islice(rows_of(file, delimiter), EARLY_ROWS):
                tool = tool_that_writes(set(map(header_word, row.cells)))
                yield Header(row.line, row.cells, delimiter, tool)


def _score(cells: list[str], asked: set[str]) -> int:
    """How much a row looks like the header; 0 if it cannot be.

    The headers that the user named count most, then the fields, and last having several cells.
    """
    named = asked.intersection(map(header_word, cells))
    fields = {any_field_of(cell) for cell in cells} - {None}
    if not named and fields.isdisjoint(TITLE_FIELDS):
        return 0
    has_several = sum(map(bool, cells)) > 1
    return 1000 * len(named) + 100 * len(fields) + has_several


def find_header(file: InputFile, choices: Sequence[Choice] = ()) -> Header | None:
    """The early row that has a tracker's signs; or else the one most like a header."""
    asked = {header_word(choice.header) for choice in choices if choice.header}
    best = None
    best_score = 0
    for header in _possible_headers(file):
        if header.tool:
            return header
        score = _score(header.cells, asked)
        if score > best_score:
            best = header
            best_score = score
    return best
