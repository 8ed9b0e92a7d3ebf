"""The cells of a spreadsheet's row, sorted into fields, extras and passwords."""

import re
from dataclasses import dataclass, field

from telar import MIN_LEAK, BadInput, NodeType, english, spoken, token
from telar_extras.importing.items import NO_VALUE
from telar_extras.importing.sheets.columns import LINK_FIELDS, ROW_KINDS, Columns, has_field
from telar_extras.importing.sheets.rows import CsvRow

GUARDED_FORMULAS = ("'-", "'+", "'=", "'@")  # the quote keeps a spreadsheet from running the cell
ID_WITH_DECIMALS = r"^(\d+)[.,]00?$"  # 17.0, or 17,00


@dataclass
class SortedRow:
    """What a row says. Its empty cells are left out."""

    line: int
    kind: NodeType
    values: dict[str, list[str]] = field(default_factory=dict)  # by field, the best column first
    extras: dict[str, str] = field(default_factory=dict)  # by header, what has no place in telar
    secrets: dict[str, str] = field(default_factory=dict)  # by header, its passwords

    def all(self, *fields: str) -> list[str]:
        found = []
        for name in fields:
            found += self.values.get(name, [])
        return found

    def first(self, name: str) -> str:
        return self.values.get(name, [""])[0]

    def source(self) -> object:
        """What its fingerprint is made of. In another shape, every stored row would look edited."""
        return [{"nombre": [], "titulo": [], "id": []} | self.values, self.extras]


def _as_in_tracker(name: str, cell: str) -> str:
    """A value without what was added to it on its way into a sheet."""
    if cell.startswith(GUARDED_FORMULAS):
        return cell[1:]
    if name == "id" or name in LINK_FIELDS:
        return re.sub(ID_WITH_DECIMALS, r"\1", cell)
    return cell


def _has_place(kind: NodeType, name: str, cell: str) -> bool:
    if name == "tipo":  # `Bug` is no type of node, and is kept among the extras
        return token(cell) == kind
    return has_field(kind, name)


class CellSorter:
    """Sorts the rows of one sheet, and remembers which columns found no use."""

    def __init__(
        self, columns: Columns, delimiter: str, asked_kind: NodeType | None, is_export: bool
    ) -> None:
        self.columns = columns
        self.delimiter = delimiter
        self.asked_kind = asked_kind
        self.is_export = is_export  # a tracker wrote it
        self.unused: set[int] = set()  # the columns with no field in which a job had a value

    def sort(self, raw: CsvRow) -> SortedRow:
        row = SortedRow(raw.line, self._kind_of(raw.cells))
        width = len(self.columns.headers)
        if any(raw.cells[width:]):
            remedy = f"Put quotes round a cell that holds {self.delimiter!r}."
            raise BadInput(f"it has more cells than the header's {width}", remedy)
        for column in self.columns.best_first:
            if column < len(raw.cells) and raw.cells[column]:
                self._place(row, column, raw.cells[column])
        if row.secrets:
            self._refuse_leak(row, raw.cells)
        return row

    def _kind_of(self, cells: list[str]) -> NodeType:
        """What the row says that it is; or else what the sheet's rows are."""
        said = self.columns.cells_of(cells, "tipo")
        word = token(said[-1]) if said else ""
        stated = next((kind for kind in ROW_KINDS if kind == word), None)
        if stated and self.asked_kind not in (None, stated):
            message = (
                f"it says that it is a {english(stated)}, and {spoken('--tipo')} says otherwise"
            )
            raise BadInput(message, spoken("Leave --tipo out."))
        kind = stated or self.columns.kind
        if not kind:
            message = "the columns do not tell if it is a job, a resource or a person"
            raise BadInput(message, spoken("Say which, with --tipo trabajo, recurso or persona."))
        return kind

    def _place(self, row: SortedRow, column: int, cell: str) -> None:
        name = self.columns.fields[column]
        if name == "secreto":
            if cell.lower() not in NO_VALUE:
                row.secrets[self._label(row, column)] = cell
        elif name and _has_place(row.kind, name, cell):
            value = _as_in_tracker(name, cell) if self.is_export else cell
            row.values.setdefault(name, []).append(value)
        else:
            row.extras[self._label(row, column)] = cell
            if name is None and row.kind == "trabajo":
                self.unused.add(column)

    def _label(self, row: SortedRow, column: int) -> str:
        """A column's header; with its number, if the header is blank or is taken."""
        header = self.columns.headers[column]
        if header and header not in row.extras and header not in row.secrets:
            return header
        return f"{header} column {column + 1}".strip()

    def _refuse_leak(self, row: SortedRow, cells: list[str]) -> None:
        """Any other cell is stored as plain text, so none may repeat a password."""
        pairs = zip(self.columns.fields, cells, strict=False)
        others = "\n".join(cell for name, cell in pairs if name != "secreto")
        for secret in row.secrets.values():
            if len(secret) >= MIN_LEAK and secret in others:
                raise BadInput("its password is also in another cell", "Take it out of that cell.")
