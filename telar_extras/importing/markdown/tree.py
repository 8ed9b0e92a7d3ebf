"""A Markdown document as a tree, in which each part holds the parts that belong to it.

A heading holds its section, an item its inner items, and a line such as `**Rule:**` the list or the
code after it. So `## Fix`, `**Fix:** …`, `- Fix: …` and a table's column `Fix` all look alike.
"""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from telar import squeeze
from telar_extras.importing.items import plain_word
from telar_extras.importing.markdown.blocks import COMMENT, Block, Document
from telar_extras.importing.markdown.values import DATE
from telar_extras.importing.markdown.words import introduces

BOLD_LABEL = re.compile(r"[^\w*`]{0,4}\*\*(?P<label>[^*\n]{1,60}?) ?(?:[:：]\*\*|\*\* ?[:：])")
PLAIN_LABEL = re.compile(r"(?P<label>[^:：\n`]{1,40})(?::(?=\s|$)|：)")
LABEL_TRIMMINGS = r"^\d+[.)] |\([^()]*\)"  # as in `2. Decision (old)`
DATED_LINE = re.compile(rf"\**\[?{DATE}")
TABLE_RULE = re.compile(r"[|: ]*+-[-|: ]*+")  # |---|:--|
CELL_END = r"(?<!\\)\|"
CHECKBOX = r"^\[[ xX]?\] +"
LONE_TAG = r"(?m)^ *</?[\w-]{1,30}(?: [^<>\n]{0,100})?> *$"  # <rules>, on a line of its own
# A list after a paragraph with one of these roles belongs to it, with or without a colon.
ROLES_WITH_LISTS = ("remedy", "problem", "cause", "symptom", "failed", "context", "decision")

Kind = Literal["heading", "item", "text", "code", "table"]


@dataclass(eq=False)
class Part:
    kind: Kind
    line: int
    text: str  # its own, without that of its parts
    label: str = ""  # the `Fix` of `**Fix:** Restart it`, if it is a label that has a role
    role: str = ""
    value: str = ""  # what follows that label in its own text
    number: int | None = None  # an item's, in a numbered list
    level: int = 0  # a heading's
    parts: list["Part"] = field(default_factory=list)

    def walk(self) -> Iterator["Part"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    @property
    def content(self) -> str:
        """All that it says, but for its label."""
        own = self.value if self.role else self.text
        return "\n".join(filter(None, [own, *(part.written for part in self.parts)]))

    @property
    def written(self) -> str:
        """All of it, as plain Markdown."""
        content = self.content
        if self.role and self.label:
            starts_a_block = not self.value and self.parts and self.parts[0].kind != "text"
            content = self.label + (":\n" if starts_a_block else ": ") + content
        if self.kind != "item":
            return content
        mark = "-" if self.number is None else f"{self.number}."
        return f"{mark} {textwrap.indent(content, '  ').lstrip()}"


def roles_of(labels: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """A word table, turned round: the role of each label."""
    roles: dict[str, str] = {}
    for role, words in labels.items():
        roles |= dict.fromkeys(map(plain_word, words), role)
    return roles


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in re.split(CELL_END, row.strip().strip("|"))]


def _completes(piece: Part, lead_in: Part) -> bool:
    """Whether a paragraph or a table is what a bare `Never:` or `**Title**` was waiting for."""
    if lead_in.parts or lead_in.value or piece.role or piece.text.startswith("**"):
        return False
    return lead_in.text.endswith((":", "：", "**"))


class TreeBuilder:
    def __init__(self, roles: Mapping[str, str]) -> None:
        self.roles = roles
        self.root = Part("heading", 1, "")
        self.sections = [self.root]  # those that are open, outermost first
        self.items: dict[Block, Part] = {}
        self.lead_in: Part | None = None  # the paragraph that a list or code would belong to

    def _role(self, label: str) -> str:
        return self.roles.get(plain_word(re.sub(LABEL_TRIMMINGS, "", label[:100])), "")

    def _part(self, kind: Kind, line: int, text: str) -> Part:
        part = Part(kind, line, text)
        found = BOLD_LABEL.match(text) or PLAIN_LABEL.match(text)
        stands_alone = kind == "heading" or (text.startswith("**") and text.endswith("**"))
        if found and self._role(found["label"]):
            part.label = found["label"].strip("*_ ")
            part.value = text[found.end() :].strip()
        elif stands_alone and len(text) < 60 and self._role(text):
            part.label = text.strip("*_ ")
        part.role = self._role(part.label) if part.label else ""
        return part

    def _table(self, line: int, rows: list[str]) -> Part:
        """Where its headers are labels, each row is an item, with a part for each cell."""
        headers = [header.strip("*") for header in _cells(rows[0])]
        if sum(bool(self._role(header)) for header in headers) < 2:
            return Part("table", line, "\n".join(rows))
        table = Part("table", line, "")
        for at, row in enumerate(rows[2:], line + 2):
            item = Part("item", at, "")
            for header, cell in zip(headers, _cells(row), strict=False):
                if cell:
                    item.parts.append(self._part("text", at, f"{header}: {cell}"))
            table.parts.append(item)
        return table

    def _starts_afresh(self, line: str) -> bool:
        is_marked = BOLD_LABEL.match(line) or DATED_LINE.match(line) or line[0] in "❌✅"
        return bool(is_marked or self._part("text", 0, line).role)

    def _pieces(self, line: int, text: str) -> list[Part]:
        """A paragraph, cut before each line that has a label or a date of its own."""
        if text.startswith("```"):
            return [Part("code", line, text)]
        rows = re.sub(LONE_TAG, "", re.sub(COMMENT, "", text)).split("\n")
        runs: list[tuple[int, list[str]]] = []
        tables = []
        for index, row in enumerate(map(str.strip, rows)):
            below = rows[index + 1] if index + 1 < len(rows) else ""
            if "|" in below and TABLE_RULE.fullmatch(below):
                tables.append(self._table(line + index, rows[index:]))
                break
            if row and (not runs or self._starts_afresh(row)):
                runs.append((line + index, []))
            if row:
                runs[-1][1].append(row)
        return [self._part("text", at, "\n".join(run)) for at, run in runs] + tables

    def _add_heading(self, block: Block) -> None:
        while self.sections[-1].level >= block.level:
            self.sections.pop()
        heading = self._part("heading", block.line, block.lead)
        heading.level = block.level
        self.sections[-1].parts.append(heading)
        self.sections.append(heading)
        self.lead_in = None

    def _add_item(self, block: Block) -> None:
        pieces = []
        for text in block.texts:
            pieces += self._pieces(block.line, re.sub(CHECKBOX, "", text))
        has_several_fields = sum(bool(piece.role) for piece in pieces) > 1
        if not pieces or pieces[0].kind != "text" or (pieces[0].role and has_several_fields):
            pieces.insert(0, Part("text", block.line, ""))
        item = self.items[block] = pieces[0]
        item.kind = "item"
        item.number = block.number
        item.parts = pieces[1:]
        owner = self.items[block.parent] if block.parent else self.lead_in or self.sections[-1]
        owner.parts.append(item)

    def _add_text(self, piece: Part) -> None:
        siblings = self.sections[-1].parts
        lead_in = self.lead_in
        if lead_in and (piece.kind == "code" or _completes(piece, lead_in)):
            lead_in.parts.append(piece)
        elif piece.kind == "code" and siblings:
            siblings[-1].parts.append(piece)
        else:
            siblings.append(piece)
            opens = piece.kind == "text" and introduces(squeeze(piece.text))
            self.lead_in = piece if opens or piece.role in ROLES_WITH_LISTS else None

    def add(self, block: Block) -> None:
        if block.kind == "heading":
            self._add_heading(block)
        elif block.kind == "item":
            self._add_item(block)
        else:
            for piece in self._pieces(block.line, block.texts[0]):
                self._add_text(piece)


def tree_of(document: Document, roles: Mapping[str, str]) -> Part:
    """The part that holds all the others: the title, if there is one over everything."""
    builder = TreeBuilder(roles)
    for block in document.blocks:
        builder.add(block)
    root = builder.root
    headings = [part for part in root.parts if part.kind == "heading"]
    if len(headings) == 1 and headings[0].level == 1:
        headings[0].parts[:0] = root.parts[:-1]
        return headings[0]
    return root
