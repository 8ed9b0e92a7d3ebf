"""Markdown's structure: a file as a flat list of its headings, list items and other text."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from telar import BadInput, InputFile, clip, squeeze
from telar_extras.agents.clients.agents_md import BEGIN, END
from telar_extras.importing.items import Reading

if TYPE_CHECKING:
    from markdown_it.token import Token

MAX_MIB = 16
FENCE = r"---[ \t]*"  # the line above and the line below a file's front matter
FRONT_MATTER = re.compile(rf"\s*+{FENCE}\n(?P<yaml>(?s:.{{0,20000}}?)\n){FENCE}(?:\n|$)")
COMMENT = r"<!--[^<>]*-->"
BULLET = r"(?m)^ *[-*+] "
ITEM_START = r" *(?:[-*+]|\d+[.)]) "
LEAD_IN = r"\S.{0,80}:\**|\*\*[^*]{1,60}\*\*"  # Do not:, or **Never**
PROSE = r"\n|[.。]$|:\*\* |\*\*: "  # several lines, a full stop, or a bold label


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
        """Whether it ends as `If it fails:` does, in bold or not."""
        return self.lead.rstrip("*_").endswith(":")


class Document(NamedTuple):
    title: str  # its first heading, if it has any
    blocks: list[Block]  # without its front matter, its comments or telar's own block
    lines: list[str]
    matter: str  # its front matter, as it was written


class Outline:
    """Gathers a parser's tokens into blocks."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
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

    def _ends_in_a_lead_in(self, token: "Token") -> bool:
        """Markdown takes a `Don't:` right under one list for its end. It opens the next one."""
        if token.type != "inline" or not token.map or "\n" not in token.content:
            return False
        last, *after = self.lines[token.map[1] - 1 : token.map[1] + 1]
        return bool(re.fullmatch(LEAD_IN, last.rstrip()) and re.match(ITEM_START, "".join(after)))

    def _is_prose_over_a_rule(self, token: "Token") -> bool:
        """Markdown takes any text right above a `---` for a heading. A sentence is none."""
        is_marked = token.map is None or self.lines[token.map[0]].lstrip("> ").startswith("#")
        return not is_marked and bool(re.search(PROSE, token.content))

    def _add_text(self, token: "Token") -> None:
        if self.open_items and self._ends_in_a_lead_in(token):
            own, _, lead_in = token.content.rpartition("\n")
            self.open_items[-1].texts.append(own)
            block = self._new_block("text", token)
            block.line = block.last_line
            block.texts.append(lead_in)
            return
        if self.open_items:
            block = self.open_items[-1]
        elif self.level and not self._is_prose_over_a_rule(token):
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


def text_within(file: InputFile, mib: int) -> str:
    """All of a file, unless it is larger than this."""
    limit = mib << 20
    text = file.text(limit)
    if len(text.encode()) > limit:
        message = f"{file.name} is over the limit of {mib} MiB."
        raise BadInput(message, "Split it into smaller files.")
    return text


def _without_own_block(text: str) -> str:
    """What telar wrote in an AGENTS.md is nothing for it to learn. Lines keep their numbers."""
    first, *rest = text.split(BEGIN)
    pieces = [first]
    for piece in rest:
        inside, end, after = piece.partition(END)
        pieces.append("\n" * inside.count("\n") + after if end else BEGIN + piece)
    return "".join(pieces)


def _split_matter(text: str) -> tuple[str, str]:
    """The front matter, and the text with empty lines in its place."""
    found = FRONT_MATTER.match(text)
    if not found:
        return "", text
    return found["yaml"], "\n" * found[0].count("\n") + text[found.end() :]


def parse_text(text: str, warn: Callable[[str], None]) -> Document:
    from markdown_it import MarkdownIt

    text = _without_own_block(text.replace("\N{NO-BREAK SPACE}", " "))
    matter, text = _split_matter(text)
    if text.lstrip().startswith("---\ndescription:"):  # Cursor put its own above the writer's
        second, text = _split_matter(text)
        matter += second
    parser = MarkdownIt("commonmark", {"maxNesting": 200})
    parser.disable(["inline", "reference", "text_join"])  # text is kept as it was written
    lines = text.split("\n")
    outline = Outline(lines)
    for token in parser.parse(text):
        if token.map and _hides_a_list(token):
            line = token.map[0] + 1
            warn(f"Line {line} opens HTML or a comment, which hides the list inside it.")
        outline.add(token)
    title = next((block.heading for block in outline.blocks if block.kind == "heading"), "")
    return Document(title, outline.blocks, lines, matter)


def parse(reading: Reading) -> Document:
    return parse_text(text_within(reading.file, MAX_MIB), reading.warn)


def note_left_out(reading: Reading, blocks: Iterable[Block]) -> None:
    for block in blocks:
        if block.texts:
            reading.note(f"Line {block.line} was left out: {clip(block.lead, 100)}")
