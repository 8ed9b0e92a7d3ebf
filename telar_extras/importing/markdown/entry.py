"""One entry of a file of lessons: its text, with the remedy first, and its date and files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from telar_extras.importing.markdown.tree import Part
from telar_extras.importing.markdown.values import ANY_DATE, DATE, is_unfilled, paths_in
from telar_extras.importing.markdown.words import bare, opens_with, remembered

# The fields of an entry, in the order in which its text gives them. What did not work is last.
FIELDS = ("summary", "remedy", "symptom", "problem", "cause", "detail", "failed")
METADATA = ("date", "files", "status", "datum")

LEADING_DATE = rf"^(?P<bold>\**)[\[(]?(?P<date>{DATE})[\])]?(?P<end>\**)(?: ?[-–—:|·] ?| |$)"
ASIDE_DATE = rf" ?[(\[](?P<date>{DATE})[)\]]| [-–—] (?P<last>{DATE})$"  # … (2026-05-02)
ENTRY_ID = r"^\[[A-Z]{2,5}-(\d{4})(\d\d)(\d\d)-\w{1,8}\] *"  # [LRN-20260410-001]
NUMBERING = r"(?i)^(?:(?:lesson|lecci[oó]n|l)[ -]?#?\d{1,4}[.:)]?(?: [-–—])?|\d{1,3}[.)]) +"
WRAPPED_LINE = r"(?<=[^\n.:。])\n(?=[a-z`(])"  # a sentence that goes on in the next line
STRUCK_OUT = r"~~[^~]+~~"


@dataclass
class Entry:
    line: int
    text: str = ""
    date: str = ""  # as it was written
    files: list[str] = field(default_factory=list)
    status: str = ""
    is_filled: bool = True  # a template's entry has only blanks under its labels
    unused_lines: list[int] = field(default_factory=list)  # where its other metadata stood

    @property
    def is_withdrawn(self) -> bool:
        return opens_with(self.status, "withdrawn", "statuses") or is_struck_out(self.text)


def is_struck_out(text: str) -> bool:
    """Whether all of it is. `~~Use npm~~ Use pnpm` is a correction, and still holds."""
    rest = re.sub(STRUCK_OUT, "", text)
    return rest != text and not re.search(r"[^\W_]", rest)


def is_field(part: Part) -> bool:
    """`## Problem` is a field, and `## Problem: uploads hang` is the title of an entry."""
    return part.role in FIELDS and not (part.kind == "heading" and part.value)


def is_collection(part: Part) -> bool:
    """Whether it is only a label such as `Lessons`, which adds nothing to those under it."""
    return part.role == "collection" and not part.value


def is_date(part: Part) -> bool:
    """Whether it is a line such as `Date: 2026-03-09`."""
    return part.role == "date" and bool(re.fullmatch(ANY_DATE, part.content))


def is_metadata(part: Part) -> bool:
    """Among fields, `Tags: money` is, and `Tags: sign them with the release key` is not."""
    if part.role not in METADATA:
        return part.role == "metadata" and not part.value
    if part.role == "date":
        return bool(re.match(ANY_DATE, part.content)) or is_unfilled(part.content)
    if part.role == "status" and opens_with(part.content, "withdrawn", "statuses"):
        return True
    words = part.content.replace("- ", "").split()
    if part.role == "files":
        return 2 * len(paths_in(words)) >= len(words)
    is_a_series = part.content.count("|") + part.content.count(",") >= len(words) / 2
    return len(words) <= 3 or is_a_series


def undated(text: str) -> tuple[str, str]:
    """A heading or an item without the date that marks it; and that date."""
    if found := re.match(LEADING_DATE, text):
        still_bold = "" if found["end"] else found["bold"]
        return still_bold + text[found.end() :].strip(), found["date"]
    if found := re.search(ASIDE_DATE, text):
        return text[: found.start()] + text[found.end() :], found["date"] or found["last"]
    return text, ""


@remembered
def title_of(heading: str) -> tuple[str, str]:
    """What a heading says, without its number, id or date; and that date."""
    if found := re.match(ENTRY_ID, heading):
        return heading[found.end() :], "-".join(found.groups())
    title, date = undated(re.sub(NUMBERING, "", heading))
    if not date and (found := re.search(DATE, title)):
        date = found[0]
    return re.sub(NUMBERING, "", title), date


def _take_metadata(entry: Entry, parts: Sequence[Part]) -> list[Part]:
    """Put what the metadata says in the entry, and return the other parts."""
    rest = []
    for part in parts:
        if not is_metadata(part):
            rest.append(part)
            continue
        for datum in part.walk():
            if datum.role == "date":
                entry.date = datum.content
            elif datum.role == "status":
                entry.status = datum.content
            elif datum.role == "files":
                entry.files += paths_in([datum.content])
            elif datum.kind != "heading":
                entry.unused_lines.append(datum.line)
    return rest


def _in_order(parts: list[Part]) -> list[Part]:
    """Fields by their worth. Other text stays after the field that it followed, or first."""
    ranks = {}
    rank = -1
    for part in parts:
        if is_field(part):
            rank = FIELDS.index(part.role)
        elif part.kind == "heading":
            rank = FIELDS.index("remedy" if is_collection(part) else "detail")
        ranks[part] = rank
    return sorted(parts, key=ranks.__getitem__)


def _said(part: Part) -> str:
    if part.role == "summary" and is_field(part):
        return part.content
    if part.kind == "heading" and not part.role:
        return f"{bare(part.text)}:\n{replace(part, text='').content}"
    return replace(part, kind="text").written if is_field(part) else part.written


def entry_of(
    line: int, opening: str, parts: Sequence[Part], date: str = "", is_a_record: bool = False
) -> Entry:
    """An entry that opens with its title or its own text, and goes on with these parts.

    Only a record has metadata. Anywhere else, `Commit: sign it` is a line like any other.
    """
    entry = Entry(line, date=date)
    if is_a_record or any(is_field(part) or is_date(part) for part in parts):
        parts = _take_metadata(entry, parts)
    body = [part for part in parts if part.content]
    filled = [part for part in body if not (is_field(part) and is_unfilled(part.content))]
    texts = [re.sub(WRAPPED_LINE, " ", opening), *map(_said, _in_order(filled))]
    entry.text = "\n".join(filter(None, texts))
    has_only_blanks = bool(body) and all(is_unfilled(part.content) for part in body)
    entry.is_filled = not (has_only_blanks or is_unfilled(entry.text))
    return entry


def entry_of_section(heading: Part, parts: Sequence[Part]) -> Entry:
    title, date = title_of(heading.text)
    has_summary = any(part.role == "summary" for part in parts)
    if is_collection(heading) or (has_summary and re.match(ENTRY_ID, heading.text)):
        title = ""  # beside an id, there is only a category
    return entry_of(heading.line, title, parts, date)


def entry_of_item(item: Part) -> Entry:
    """The entry in an item or a paragraph. `DATE | what went wrong | rule` gives its rule first."""
    text, date = undated(item.text)
    if date and text.count(" | ") == 1 and item.text.index(" | ") < 30:
        text = " | ".join(reversed(text.split(" | ")))
    return entry_of(item.line, text, item.parts, date)
