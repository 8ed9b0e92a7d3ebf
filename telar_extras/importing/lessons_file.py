"""The format of the lessons file that telar writes: a Markdown list, with an item for each lesson.

    - Use shopctl migrate FILE --online,
      or the table locks.
      - When running: `shopctl migrate`

A lesson's text comes back exactly. What an editor, git or this layout would alter is written as a
character reference, such as &#13;, which Markdown shows as that character.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from telar import TraceType
from telar_extras.importing.items import FoundLesson

MARK = "<!-- telar:lessons"
OPENING = f"""# Lessons

{MARK}
What agents and people have learned here, one lesson in each item. Read them before you work. When
something bites you, add an item. Edit or delete one that is wrong. telar, which writes this file,
follows it once your change is merged.
-->
"""
LABELS: dict[TraceType, str] = {
    "cuando": "When running",
    "sobre": "When editing",
    "patron": "When editing any of",
    "ambito": "Only in",
    "cita": "Where it was written",
}
TRIGGER = rf"- (?P<label>{'|'.join(LABELS.values())}): `(?P<value>[^`]+)`"
BULLET = r"(?:[-*+]|\d{1,9}[.)]) "
STRUCTURE = r"#{1,6} |<!--|```|(?:-{3,}|\*{3,})\s*$"  # a heading, a comment, a fence or a rule
CONFLICT = r"(?m)^(?:<{7}|>{7})(?: |$)"

Trigger = tuple[TraceType, str]


class Item(NamedTuple):
    """A lesson, as it stands in the file."""

    text: str
    triggers: Sequence[Trigger]
    line: int
    source: str  # its lines, just as they were written


def is_own(text: str) -> bool:
    return bool(re.search(f"(?m)^{MARK}", text[:5000]))


def has_conflict(text: str) -> bool:
    return bool(re.search(CONFLICT, text))


# Writing


def _reference(character: str) -> str:
    return f"&#{ord(character)};"


def _escaped(line: str) -> str:
    line = line.replace("&#", "&#38;#").replace("<!--", "&#60;!--")
    line = "".join(
        char if char.isprintable() or char == "\t" else _reference(char) for char in line
    )
    return re.sub(r"\s$", lambda blank: _reference(blank[0]), line)


def written(text: str, triggers: Iterable[Trigger]) -> str:
    first, *rest = map(_escaped, text.split("\n"))
    lines = [f"- {first}"]
    for line in rest:
        if re.fullmatch(TRIGGER, line):
            line = _reference("-") + line[1:]
        lines.append(f"  {line}" if line else "")
    for kind, value in triggers:
        shown = _escaped(value).replace("`", _reference("`"))
        lines.append(f"  - {LABELS[kind]}: `{shown}`")
    return "\n".join(lines)


def joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(block.strip("\n") for block in blocks) + "\n"


# Reading


def _unescaped(line: str) -> str:
    def character(reference: re.Match[str]) -> str:
        code = int(reference[1])
        return chr(code) if code < 0xD800 or 0xE000 <= code <= 0x10FFFF else reference[0]

    return re.sub(r"&#([0-9]{1,7});", character, line)


def _item(lines: Sequence[str], number: int) -> Item:
    kinds = {label: kind for kind, label in LABELS.items()}
    bullet = re.match(BULLET, lines[0])
    width = bullet.end() if bullet else 0
    said = [lines[0][width:].rstrip()]
    triggers = []
    for line in lines[1:]:
        line = re.sub(f"^ {{0,{width}}}", "", line.rstrip())
        if found := re.fullmatch(TRIGGER, line):
            triggers.append((kinds[found["label"]], _unescaped(found["value"])))
        else:
            said.append(line)
    return Item(_unescaped("\n".join(said)).strip(), triggers, number, "\n".join(lines))


def _end_of_structure(lines: Sequence[str], start: int) -> int:
    """Where a heading, a comment or a fenced block ends."""
    if lines[start].startswith("<!--"):
        closing = (at for at in range(start, len(lines)) if "-->" in lines[at])
    elif lines[start].startswith("```"):
        closing = (at for at in range(start + 1, len(lines)) if lines[at].startswith("```"))
    else:
        return start + 1
    return next(closing, start) + 1


def _end_of_item(lines: Sequence[str], start: int) -> int:
    """As in Markdown, it goes on through indented lines, and any that follow it with no gap."""
    end = start + 1
    for at in range(start + 1, len(lines)):
        line = lines[at]
        if not line.strip():
            continue
        follows = at == end and not re.match(f"{BULLET}|{STRUCTURE}", line)
        if not (line[0] in " \t" or follows):
            break
        end = at + 1
    return end


def blocks_of(text: str) -> Iterator[Item | str]:
    """A file's lessons, and between them whatever else it has, in order.

    A paragraph is a lesson too, unless it introduces the list.
    """
    lines = text.split("\n")
    first_item = next((at for at, line in enumerate(lines) if re.match(BULLET, line)), 0)
    start = 0
    while start < len(lines):
        if not lines[start].strip():
            start += 1
            continue
        is_structure = re.match(STRUCTURE, lines[start])
        end = _end_of_structure(lines, start) if is_structure else _end_of_item(lines, start)
        item = _item(lines[start:end], start + 1)
        yield item.source if is_structure or start < first_item or not item.text else item
        start = end


def lessons_in(path: str, text: str) -> list[FoundLesson]:
    items = (block for block in blocks_of(text) if isinstance(block, Item))
    return [
        FoundLesson(item.text, path, item.line, triggers=item.triggers, is_exact=True)
        for item in items
    ]
