"""Markdown's structure: a file as a flat list of its headings, list items and other text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from telar import BadInput, Reading, clip, squeeze

if TYPE_CHECKING:
    from markdown_it.token import Token

MAX_MIB = 16
FENCE = r"---[ \t]*"  # the line above and the line below a file's front matter
FRONT_MATTER = re.compile(rf"\s*{FENCE}\n(?P<yaml>(?s:.{{0,20000}}?)\n){FENCE}(?:\n|$)")
COMMENT = r"<!--[^<>]*-->"
BULLET = r"(?m)^ *[-*+] "


@dataclass(eq=False)
class Block:
    """A heading, a list's item, or other text. The items inside an item are blocks of their own."""

    kind: Literal["heading", "item", "text"]
    line: int
    last_line: int
    headings: list[str]  # those that it is under, outermost first; a heading is under itself
    parent: "Block | None" = None  # the item that this item is inside
    number: int | None = None  # an item's, in a numbered list
    level: int = 0  # a heading's
    texts: list[str] = field(default_factory=list)  # its paragraphs and its code

    @property
    def heading(self) -> str:
        """The nearest heading above it."""
        return self.headings[-1] if self.headings else ""

    @property
    def lead(self) -> str:
        """Its first paragraph, on one line."""
        if not self.texts:
            return ""
        return squeeze(re.sub(COMMENT, "", self.texts[0]))

    @property
    def ends_in_colon(self) -> bool:
        """As `If it fails:` does, in bold or not."""
        return self.lead.rstrip("*_").endswith(":")


class Document(NamedTuple):
    title: str  # its first heading, if it has any
    blocks: list[Block]  # without its front matter or its comments
    lines: list[str]


class Outline:
    """Gathers a parser's tokens into blocks."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.open_items: list[Block] = []  # outermost first
        self.headings: dict[int, str] = {}  # those in force, by level
        self.level = 0  # that of the heading that the last token opened, if it opened one

    def add(self, token: "Token") -> None:
        if token.type == "list_item_open":
            self._open_item(token)
        elif token.type == "list_item_close":
            self.open_items.pop()
        elif token.content.strip() and not _is_comment(token):
            self._add_text(token)
        self.level = int(token.tag.removeprefix("h")) if token.type == "heading_open" else 0

    def _new_block(self, kind: Literal["heading", "item", "text"], token: "Token") -> Block:
        start, end = token.map or (0, 0)
        block = Block(kind, start + 1, end, list(self.headings.values()))
        self.blocks.append(block)
        return block

    def _open_item(self, token: "Token") -> None:
        item = self._new_block("item", token)
        if self.open_items:
            item.parent = self.open_items[-1]
        if token.info:
            item.number = int(token.info)
        self.open_items.append(item)

    def _add_text(self, token: "Token") -> None:
        if self.open_items:
            block = self.open_items[-1]
        elif self.level:
            outer = {level: text for level, text in self.headings.items() if level < self.level}
            self.headings = outer | {self.level: token.content}
            block = self._new_block("heading", token)
            block.level = self.level
        else:
            block = self._new_block("text", token)
        block.texts.append(f"```\n{token.content}```" if token.type == "fence" else token.content)


def _is_comment(token: "Token") -> bool:
    text = token.content.lstrip()
    return token.type == "html_block" and text.startswith("<!--") and "-->" in text


def _hides_a_list(token: "Token") -> bool:
    """HTML runs to the next blank line, and a comment that is never closed runs to the end."""
    is_html = token.type == "html_block" and not _is_comment(token)
    return is_html and bool(re.search(BULLET, token.content))


def _text_of(reading: Reading) -> str:
    """The file, with empty lines for its front matter, so that lines keep their numbers."""
    limit = MAX_MIB << 20
    text = reading.file.text(limit)
    if len(text.encode()) > limit:
        message = f"{reading.file.name} is over the limit of {MAX_MIB} MiB."
        raise BadInput(message, "Split it into smaller files.")
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    if matter := FRONT_MATTER.match(text):
        return "\n" * matter[0].count("\n") + text[matter.end() :]
    return text


def parse(reading: Reading) -> Document:
    from markdown_it import MarkdownIt

    text = _text_of(reading)
    parser = MarkdownIt("commonmark", {"maxNesting": 200})
    parser.disable(["inline", "reference", "text_join"])  # text is kept as it was written
    outline = Outline()
    for token in parser.parse(text):
        if token.map and _hides_a_list(token):
            line = token.map[0] + 1
            reading.warn(f"Line {line} opens HTML or a comment, which hides the list inside it.")
        outline.add(token)
    title = next((block.heading for block in outline.blocks if block.kind == "heading"), "")
    return Document(title, outline.blocks, text.split("\n"))


def note_left_out(reading: Reading, blocks: Iterable[Block]) -> None:
    for block in blocks:
        if block.texts:
            reading.note(f"Line {block.line} was left out: {clip(block.lead, 100)}")
