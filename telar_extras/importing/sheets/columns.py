"""A spreadsheet's headers: which of telar's fields each column is.

The headers that a team may write are in columns.toml, and each tracker's are in
tools.toml. Two fields are no part of a node: `secreto` is a column of passwords, and `otro`
is one that is known to have no place in telar.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from telar import RELATIONS, BadInput, NodeType, choose, echo, some, spoken, words_of
from telar_extras import table_beside
from telar_extras.importing.items import meaning
from telar_extras.importing.sheets.tools import SheetTool

WORDS = table_beside(__file__, "columns")
ROW_KINDS: Sequence[NodeType] = ("trabajo", "recurso", "persona")
LINK_FIELDS = (*RELATIONS, "bloquea")
# The fields that may have several columns in a team's own sheet.
REPEATABLE = (
    "descripcion", "etiqueta", "encargo", "acceso", "uso", "contacto", "comentario", "secreto",
    *LINK_FIELDS,
)  # fmt: skip
# One of the `job_headers` for any of these shows that the rows are jobs.
SIGNS_OF_JOBS = ("titulo", "bloqueado_por", "bloquea", "cerrado")

# Anywhere in a header: rootpassword, contrasena, client_secret; but not secretaria.
PASSWORD_STEM = r"pass(wor|wd|phrase|code)|contrase|secret(?!ar)|creden[tc]ial|apikey"
# Only as a word of its own: clave_root, pin2; but not passenger.
PASSWORD_WORD = r"(^|_)(pass|pwd?|claves?|tokens?|pin|api_key|private_key)(_|\d|$)"


def header_word(header: str) -> str:
    """A header as the tables write it: `Due Date` is `due_date`, and `#` stays as it is."""
    return "_".join(words_of(header[:100])) or header[:1]


def holds_passwords(header: str) -> bool:
    return bool(re.search(f"{PASSWORD_STEM}|{PASSWORD_WORD}", header_word(header)))


def field_of(header: str, among: str = "headers") -> str | None:
    """A header's field, whatever its case, accents, marks or note in brackets."""
    if holds_passwords(header):
        return "secreto"
    without_note = re.sub(r"\(.*\)", "", header[:100])
    return meaning(header_word(without_note), WORDS[among])


def any_field_of(header: str) -> str | None:
    """Its field, counting also the headers that only a sheet of jobs has."""
    return field_of(header) or field_of(header, "job_headers")


def kinds_with(field: str | None) -> Sequence[NodeType]:
    """The types of node that have a field."""
    kinds: Sequence[NodeType] = WORDS["field_types"].get(field, ROW_KINDS)
    return kinds


def has_field(kind: NodeType, field: str) -> bool:
    if field in WORDS["headers"]:
        return kind in kinds_with(field)
    return kind == "trabajo" and field != "otro"


def seems_to_be(header: str) -> tuple[str, str] | None:
    """For a column that would matter if it is what it seems: its field, and that in words."""
    for field, telling in WORDS["telling_headers"].items():
        if re.search(f"(^|_)({'|'.join(telling['words'])})(_|$)", header_word(header)):
            return field, telling["what"]
    return None


class Choice(NamedTuple):
    """One --columna FIELD=HEADER. With no header, it says that no column is that field."""

    field: str
    header: str


def parse_choice(typed: str) -> Choice:
    word, equals, header = typed.partition("=")
    if not equals:
        message = f"Invalid value for '{spoken('--columna')}': {echo(typed)} is not FIELD=HEADER."
        raise BadInput(message, spoken("Write it as --columna titulo=Summary."))
    fields = WORDS["headers"] | WORDS["job_headers"]
    return Choice(any_field_of(word) or choose(word, fields, "a field"), header.strip())


class Columns:
    """Which field each of a sheet's columns is, and what type of node its rows are."""

    def __init__(
        self,
        headers: list[str],
        tool: SheetTool | None,
        kind: NodeType | None,
        choices: Sequence[Choice],
    ) -> None:
        self.headers = headers
        self.kind = kind  # None if each row must say
        self.fields: list[str | None] = []
        self.best_first = list(range(len(headers)))  # the order in which to read the columns
        if tool:
            self.kind = "trabajo"
            self._match(tool)
            self._obey(choices)
        else:
            self.fields = [field_of(header) for header in headers]
            self._obey(choices)
            self._refuse_repeats()
            self._infer_kind(settled={choice.field for choice in choices})
        self._find_title()

    def _match(self, tool: SheetTool) -> None:
        """Give each column the field of the first of the tool's patterns that fits its header."""
        patterns: list[tuple[str, str]] = []
        for field, known in tool.columns.items():
            patterns += [(field, rf"(?:{pattern})(?:_\d+)?") for pattern in known]  # Title 2

        def match(header: str) -> tuple[int, str | None]:
            word = header_word(header)
            for rank, (field, pattern) in enumerate(patterns):
                if re.fullmatch(pattern, word):
                    return rank, field
            return -1, "secreto" if holds_passwords(header) else None

        matches = [match(header) for header in self.headers]
        ranks = [rank for rank, _ in matches]
        self.fields = [field for _, field in matches]
        self.best_first.sort(key=lambda column: ranks[column])

    def _obey(self, choices: Sequence[Choice]) -> None:
        """A field that the user chose has the columns that they named, and no others."""
        chosen = {choice.field for choice in choices}
        self.fields = [None if field in chosen else field for field in self.fields]
        for choice in choices:
            if choice.header:
                for column in self._called(choice.header):
                    self.fields[column] = choice.field

    def _called(self, name: str) -> list[int]:
        word = header_word(name)
        found = [at for at, header in enumerate(self.headers) if header_word(header) == word]
        if not found:
            remedy = f"It has: {some(self.headers, 40)}."
            raise BadInput(f"no column is called {echo(name)}", remedy)
        return found

    def _refuse_repeats(self) -> None:
        for field, count in Counter(self.fields).items():
            if field and count > 1 and field not in REPEATABLE:
                remedy = f"Say which, with {spoken(f'--columna {field}')}=HEADER."
                raise BadInput(f"{count} columns would be the {spoken(field)}", remedy)

    def _infer_kind(self, settled: Collection[str]) -> None:
        """A field that only one type of node has tells what the rows are, unless two disagree."""
        told = {kinds[0] for kinds in map(kinds_with, self.fields) if len(kinds) == 1}
        if self.kind is None and len(told) == 1:
            (self.kind,) = told
        if self.kind == "trabajo" or (self.kind is None and not told):
            self._add_job_fields(settled)

    def _add_job_fields(self, settled: Collection[str]) -> None:
        """Count the `job_headers` too, for the fields that have no column yet."""
        for column, header in enumerate(self.headers):
            field = field_of(header, "job_headers")
            if not field or self.fields[column] or field in self.fields or field in settled:
                continue
            self.fields[column] = field
            if field in SIGNS_OF_JOBS or header_word(header).startswith("assign"):
                self.kind = "trabajo"

    def _find_title(self) -> None:
        """Choose the title's column: with no title and no name, the summary or description."""
        if "titulo" in self.fields or "nombre" in self.fields:
            return
        for stand_in in ("resumen", "descripcion"):
            if stand_in in self.fields:
                self.fields[self.fields.index(stand_in)] = "titulo"
                return
        raise BadInput("no column is the title", spoken("Name it: --columna titulo=HEADER."))

    def cells_of(self, cells: list[str], *fields: str) -> list[str]:
        """A row's cells for these fields, from left to right, even the empty ones."""
        return [cell for field, cell in zip(self.fields, cells, strict=False) if field in fields]

    def by_header(self) -> dict[str, str]:
        """The field of each column that is used."""
        pairs = zip(self.headers, self.fields, strict=True)
        return {header: field for header, field in pairs if field and field != "otro"}

    def unsaid(self) -> tuple[str, ...]:
        """What no column speaks of. To leave a column out of a later export is not to clear it."""
        present = set(self.fields)
        if not any(field_of(header) == "etiqueta" for header in self.headers):
            present.discard("etiqueta")  # an issue's type gives a tag, but is not its labels
        said_by = WORDS["said_by"]
        return tuple(subject for subject in said_by if present.isdisjoint(said_by[subject]))
