"""Where the entries of a file of lessons begin and end, going by its layout and its labels.

A section with fields or prose is one entry. In a section that is a list, each item is one.
Nothing here can tell `Never` from `Testing`, so an entry opens with all that stood over it.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from telar_extras.importing.markdown.entry import (
    Entry,
    entry_of_item,
    entry_of_section,
    is_collection,
    is_date,
    is_field,
    is_metadata,
    is_struck_out,
    title_of,
)
from telar_extras.importing.markdown.tree import DATED_LINE, Part
from telar_extras.importing.markdown.words import MAX_LEAD, introduced

Layout = Literal[
    "lessons",  # such as LESSONS.md, which may open with an introduction and a template
    "guide",  # such as AGENTS.md, whose title only names the project
    "log",  # Ralph's progress.txt, where lessons stand under a label
    "other",
]
Reason = Literal[
    "a template",
    "a link",
    "metadata",
    "an introduction",
    "an empty heading",
    "a log of work",
    "withdrawn",
]

TROUBLE = {"symptom", "problem", "cause"}
ONLY_A_LINK = r"\**\[[^\]]{1,300}\]\([^)]{1,300}\)\**|@[\w./-]+"  # or an import, as @AGENTS.md
BLANK_DATE = r"(?i)\W*(?:[a-z]{3}-)?(?:yyyy|aaaa)"  # YYYY-MM-DD, or [LRN-YYYYMMDD-XXX]
FULL_STOPS = (".", "。")
MOST_DETAILS = 6  # a longer list is not the detail of one lesson
MOST_STEPS = 12
LONE_HEADING_WORDS = 3  # a heading this long is an entry even with nothing under it


class Above(NamedTuple):
    """What an entry gets from the headings and paragraphs that it is under."""

    leads: tuple[str, ...] = ()
    date: str = ""

    def under(self, part: Part) -> "Above":
        title, date = title_of(part.text)
        leads = self.leads if is_collection(part) else (*self.leads, title)
        return Above(leads, date or self.date)


NOTHING_ABOVE = Above()


def _has_fields(parts: Sequence[Part]) -> bool:
    """Whether these parts are the fields of an entry: `Mistake:` and `Rule:`, say."""
    said = [part for part in parts if not is_metadata(part)]
    roles = [part.role for part in said if is_field(part)]
    if len(set(roles)) > 1:
        return 3 * len(roles) >= len(said)
    return 2 * len(roles) > len(said)


def _is_a_record(section: Part) -> bool:
    """Whether its inner headings are the fields of one entry, as `Problem` and `Solution` are."""
    inner = [part for part in section.parts if part.kind == "heading"]
    if any(_has_fields(part.parts) for part in inner if not is_field(part)):
        return False
    is_the_whole_file = section.level <= 1
    has_trouble = any(part.role in TROUBLE for part in inner)
    return _has_fields(inner) and (has_trouble or not is_the_whole_file)


def _records(parts: Sequence[Part]) -> list[list[Part]]:
    """A run of fields, cut wherever its first label comes again."""
    first = next((part.label for part in parts if is_field(part)), "")
    records: list[list[Part]] = [[]]
    has_begun = False
    for part in parts:
        if is_field(part) and part.label == first:
            if has_begun:
                records.append([])
            has_begun = True
        records[-1].append(part)
    return records


def _items(parts: Sequence[Part]) -> list[Part]:
    """The items among these parts, and those of any list that a paragraph among them opens."""
    items = []
    for part in parts:
        if part.kind == "item":
            items.append(part)
        else:
            items += _items(part.parts)
    return items


def _are_steps(items: Sequence[Part]) -> bool:
    """Whether a list is numbered and short. Items with a title in bold each stand alone."""
    if not 0 < len(items) <= MOST_STEPS or any(item.number is None for item in items):
        return False
    return not all(item.text.lstrip("~").startswith("**") for item in items)


def _is_a_link(part: Part) -> bool:
    """Whether it only sends the reader elsewhere, as a line of a table of contents does."""
    return part.kind != "heading" and all(
        re.fullmatch(ONLY_A_LINK, inner.text) for inner in part.walk()
    )


def _is_one_entry(heading: Part, parts: Sequence[Part]) -> bool:
    """Whether a heading and what is directly under it are one lesson."""
    title, date = title_of(heading.text)
    if not title or is_collection(heading) or all(map(_is_a_link, parts)):
        return False
    has_rows = any(part.kind == "table" and not part.text for part in parts)
    if has_rows or sum(bool(DATED_LINE.match(part.text)) for part in parts) > 1:
        return False
    items = _items(parts)
    if _are_steps(items):
        return True
    is_dated = bool(date) or any(map(is_date, parts))
    return len(items) <= MOST_DETAILS and (is_dated or parts[0].kind != "item")


def _opens_a_list(part: Part) -> bool:
    """Whether the items that it holds are entries of their own."""
    items = [inner for inner in part.parts if inner.kind == "item"]
    if not items:
        return False
    if is_collection(part) or (part.kind == "table" and not part.text):  # a row is an item
        return True
    return part.kind == "text" and not _has_fields(items) and not _are_steps(items)


def _statements(paragraph: Part) -> list[Part]:
    """A paragraph; or its lines, where each ends in a full stop."""
    lines = paragraph.text.split("\n")
    if paragraph.parts or not all(line.endswith(FULL_STOPS) for line in lines):
        return [paragraph]
    if paragraph.role or paragraph.text.startswith("**"):
        return [paragraph]
    return [Part("text", at, line) for at, line in enumerate(lines, paragraph.line)]


def _has_introduction(title: Part) -> bool:
    """Whether one plain paragraph stands between a file's title and its lists or sections."""
    if not title.text or len(title.parts) < 2:
        return False
    first, *rest = title.parts
    if first.kind != "text" or first.role or first.parts or DATED_LINE.match(first.text):
        return False
    if rest[0].kind == "item":
        return first.text.rstrip("*_").endswith(FULL_STOPS)
    return any(part.kind == "heading" for part in rest)


class EntryFinder:
    """Goes through one document's tree, and sorts its parts into entries and what is left out."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.entries: list[Entry] = []
        self.left_out: list[tuple[Reason, int]] = []  # each with its line

    def read(self, top: Part) -> None:
        if self.layout == "log":
            self._search_log(top, NOTHING_ABOVE)
            return
        if self.layout == "lessons" and _has_introduction(top):
            self.left_out.append(("an introduction", top.parts[0].line))
            top = replace(top, parts=top.parts[1:])
        self._section(top, NOTHING_ABOVE, is_top=True)

    def keep(self, entry: Entry, above: Above = NOTHING_ABOVE) -> None:
        if not entry.is_filled:
            self.left_out.append(("a template", entry.line))
        elif entry.is_withdrawn:
            self.left_out.append(("withdrawn", entry.line))
        else:
            self.left_out += [("metadata", line) for line in entry.unused_lines]
            text = introduced(above.leads, entry.text)
            self.entries.append(replace(entry, text=text, date=entry.date or above.date))

    def _section(self, section: Part, above: Above, is_top: bool = False) -> None:
        if _is_a_record(section):
            self._keep_records(section, section.parts, above)
            return
        own = [part for part in section.parts if part.kind != "heading"]
        inner = [part for part in section.parts if part.kind == "heading"]
        within = above.under(section)
        holds_many = is_top and bool(inner or _items(own) or not own)
        if _has_fields(own):
            self._keep_records(section, own, above)
        elif not holds_many and _is_one_entry(section, own):
            self.keep(entry_of_section(section, own), above)
        else:
            self._each(own, within)
        title_names_the_file = is_top and self.layout != "other"
        self._each(inner, above if title_names_the_file else within)

    def _keep_records(self, section: Part, parts: Sequence[Part], above: Above) -> None:
        for index, record in enumerate(_records(parts)):
            entry = entry_of_section(section, record)
            entry.line = record[0].line if index else section.line
            stands_alone = any(part.role in ("summary", "remedy") for part in record)
            self.keep(entry, Above(date=above.date) if stands_alone else above)

    def _why_no_entry(self, part: Part) -> Reason | None:
        if part.role == "template" and self.layout == "lessons" and part.kind != "item":
            return "a template"
        if _is_a_link(part):
            return "a link"
        if part.kind != "heading":
            return "metadata" if is_date(part) else None
        if re.match(BLANK_DATE, part.text):
            return "a template"
        if is_struck_out(title_of(part.text)[0]):
            return "withdrawn"
        is_short = len(part.text.split()) < LONE_HEADING_WORDS or is_collection(part)
        return "an empty heading" if is_short and not part.parts else None

    def _each(self, parts: Sequence[Part], above: Above) -> None:
        """Take each of these parts as an entry, or as a group of them."""
        above_items = above  # a list is also under the paragraph before it
        for part in parts:
            if reason := self._why_no_entry(part):
                self.left_out.append((reason, part.line))
            elif part.kind == "heading" and part.parts:
                self._section(part, above)
            elif part.kind == "heading":
                self.keep(entry_of_section(part, []), above)
            elif _opens_a_list(part):
                if len(part.text) > MAX_LEAD:  # its items get only the end of it
                    self.keep(entry_of_item(replace(part, parts=[])), above)
                self._each(part.parts, above.under(part))
            elif part.kind == "text":
                for statement in _statements(part):
                    self.keep(entry_of_item(statement), above)
                above_items = above.under(statement)
            else:
                self.keep(entry_of_item(part), above_items)

    def _search_log(self, section: Part, above: Above) -> None:
        """In a log of work, only what stands under a label such as `Learnings` is a lesson."""
        above = Above(date=title_of(section.text)[1] or above.date)
        lessons_follow = False  # after an item `Learnings:` whose list was not indented
        for part in section.parts:
            if part.role == "collection":
                lessons = part.parts
                if part.value and part.kind != "heading":
                    lessons = [Part("item", part.line, part.value, parts=part.parts)]
                self._each(lessons, above)
                lessons_follow = not lessons
            elif lessons_follow and part.kind == "item" and not part.role:
                self._each([part], above)
            else:
                lessons_follow = False
                if section.kind == "heading" and part.kind != "heading":
                    self.left_out.append(("a log of work", part.line))
                self._search_log(part, above)
