"""Spreadsheets saved as CSV: a tracker's export, or a team's own list of jobs, resources or people.

A sheet goes through these modules, in this order:

    rows      splits the file into rows, and finds the header
    tools     tells which tracker wrote it, if any
    columns   gives each column a field
    cells     sorts a row's cells by field
    ids       gives the row its key and its name
    jobs      fills in a job, with the help of sheet_dates
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from telar import PREDICATES, BadInput, clip, some, spoken, token
from telar_extras.importing.items import Item, Reading
from telar_extras.importing.sheets.cells import CellSorter, SortedRow
from telar_extras.importing.sheets.columns import (
    LINK_FIELDS,
    ROW_KINDS,
    Choice,
    Columns,
    parse_choice,
    seems_to_be,
)
from telar_extras.importing.sheets.dates import SheetDates
from telar_extras.importing.sheets.ids import TeamIds, TrackerIds
from telar_extras.importing.sheets.jobs import JobFiller
from telar_extras.importing.sheets.rows import EARLY_ROWS, CsvRow, Header, find_header, rows_of
from telar_extras.importing.sheets.tools import SheetTool

FORMAT = "csv"
KINDS = ROW_KINDS

TAG_SEPARATOR = r"[,;|\n]"
# Notion follows each title in a link's cell with its page: `Tune it (https://www.notion.so/…)`.
ADDRESS_PART = r"[^\s()]{0,500}"
NOTION_MARK = r"[0-9a-f]{32}|notion\.so"  # a page's id, or the site
NOTION_ADDRESS = rf" \({ADDRESS_PART}(?:{NOTION_MARK}){ADDRESS_PART}\)"


def recognises(reading: Reading) -> bool:
    """Any text that no other reader took. If it is no sheet, `read` says what it lacks."""
    return True


def read(reading: Reading) -> Iterator[Item]:
    choices = [parse_choice(typed) for typed in reading.asked_columns]
    header = _required_header(reading, choices)
    tool = _tool_to_follow(reading, header, choices)
    reading.links_are_lists = True
    if tool:
        reading.source = tool.key
        reading.tool = tool.label
        reading.words = {"states": tool.states, "priorities": tool.priorities}
    with reading.file.blame(header.line):
        columns = Columns(header.cells, tool, reading.kind, choices)
    reading.columns = columns.by_header()
    return Sheet(reading, header, columns, tool).items()


def _required_header(reading: Reading, choices: Sequence[Choice]) -> Header:
    file = reading.file
    if header := find_header(file, choices):
        return header
    file.text(1 << 20)  # if it is not text at all, this raises the better error
    raise BadInput(
        f"{file.name} is not JSON, and none of its first {EARLY_ROWS} rows is a header"
        f" with a title, título or nombre.",
        spoken("Add a header row, or name the column: --columna titulo=HEADER."),
    )


def _tool_to_follow(
    reading: Reading, header: Header, choices: Sequence[Choice]
) -> SheetTool | None:
    """The tracker by whose ways the sheet is read. With None, it is read as a team's own."""
    tool = header.tool
    if not tool or reading.kind not in (None, "trabajo"):
        return None
    if tool.refusal and not choices:
        message = f"{reading.file.name} is an export of {tool.label}, which telar does not read."
        raise BadInput(message, tool.refusal)
    return tool if tool.columns else None


class Sheet:
    """Turns each row under a header into an item."""

    def __init__(
        self, reading: Reading, header: Header, columns: Columns, tool: SheetTool | None
    ) -> None:
        self.reading = reading
        self.header = header
        self.columns = columns
        self.tool = tool
        self.sorter = CellSorter(columns, header.delimiter, reading.kind, is_export=bool(tool))
        self.ids = TrackerIds(reading, columns) if tool else TeamIds(reading)
        self.jobs = JobFiller(reading, tool, SheetDates(reading, header, columns, tool))
        self.unsaid = columns.unsaid()

    def items(self) -> Iterator[Item]:
        file = self.reading.file
        titles: Counter[str] = Counter()
        for raw in rows_of(file, self.header.delimiter):
            if raw.line < self.header.line or self._is_comment(raw) or self._is_stray(raw):
                self.reading.note(
                    f"Line {raw.line} was left out,"
                    " as a heading, a comment, a total or a row with no title."
                )
            elif raw.cells != self.header.cells:  # the header may be repeated on each page
                with file.blame(raw.line):
                    item = self._item(raw)
                titles[item.title] += 1
                yield item
        self._warn_of_unused_columns()
        self._warn_of_repeated_titles(titles)

    def _is_comment(self, raw: CsvRow) -> bool:
        """A code fence, or a line that starts with #. In a sheet of one column, that is a title."""
        marks = ("```", "#") if len(self.header.cells) > 1 else ("```",)
        return len(raw.cells) == 1 and raw.cells[0].startswith(marks)

    def _is_stray(self, raw: CsvRow) -> bool:
        """A total; or, in a tracker's export, a row that says too little to be an issue."""
        filled = [cell for cell in raw.cells if cell]
        says_total = token(filled[0][:20]).rstrip(":") in ("total", "totales")
        if not self.tool:
            return says_total
        has_title = any(self.columns.cells_of(raw.cells, "titulo"))
        return not has_title or len(filled) == 1 or (says_total and len(filled) == 2)

    def _item(self, raw: CsvRow) -> Item:
        row = self.sorter.sort(raw)
        item = self.ids.new_item(row, raw.cells)
        item.unsaid = self.unsaid
        item.tags += re.split(TAG_SEPARATOR, ",".join(row.all("etiqueta")))
        for relation in LINK_FIELDS:
            for cell in row.all(relation):
                item.links.append((relation, re.sub(NOTION_ADDRESS, "", cell)))
        if row.kind == "trabajo":
            self.jobs.fill(item, row)
        else:
            self._add_facts(item, row)
        if row.secrets:
            self._add_secrets(item, row)
        return item

    @staticmethod
    def _add_facts(item: Item, row: SortedRow) -> None:
        """What a row says of a resource or a person."""
        item.body["resumen"] = "\n".join(row.all("resumen", "descripcion"))
        for predicate in PREDICATES:
            for value in row.all(predicate):
                item.claim(predicate, value)

    def _add_secrets(self, item: Item, row: SortedRow) -> None:
        """Keep a row's password if it is a resource's. Any other is stored nowhere."""
        if row.kind == "recurso":
            item.secrets = row.secrets
            fate = "went into the vault, each tied to its resource"
        else:
            fate = spoken("was not imported; `telar boveda guardar` stores passwords")
        self.reading.note(
            f"The column {some(row.secrets)} {fate}. Delete the file, which still has them."
        )

    def _warn_of_unused_columns(self) -> None:
        for column in sorted(self.sorter.unused):
            header = self.header.cells[column]
            if likeness := seems_to_be(header):
                field, what = likeness
                self.reading.warn(
                    f'The column "{header}" looks like {what}, and was not used.'
                    f' If it is: {spoken("--columna")} "{spoken(field)}={header}".'
                )

    def _warn_of_repeated_titles(self, titles: Counter[str]) -> None:
        """Many rows with few titles suggest that the wrong column was taken for the title."""
        total = titles.total()
        if total <= 2:
            return
        title, count = titles.most_common(1)[0]
        if count > total / 2 or len(titles) <= total / 4:
            self.reading.warn(
                f'Most titles are the same: {count} of {total} are "{clip(title, 40)}".'
                f" If another column has them: {spoken('--columna')} {spoken('titulo')}=HEADER."
            )
