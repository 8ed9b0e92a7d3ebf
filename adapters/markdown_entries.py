"""Where the entries of a file of lessons begin and end.

A section with fields or prose is one entry. In a section that is a list, each item is one.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from .markdown_entry import (
    Entry,
    entry_of_item,
    entry_of_section,
    is_field,
    is_metadata,
    names_lessons,
    title_of,
)
from .markdown_tree import BOLD_LABEL, DATED_LINE, PLAIN_LABEL, Part
from .markdown_words import forbids, introduced, is_generic, opens_with, says

# What a file is: all lessons; an editor's rules; a guide, which also describes its project; or a
# log of work, with some lessons in it.
Layout = Literal["lessons", "rules", "guide", "log"]
Reason = Literal[
    "a template",
    "an index or metadata",
    "an introduction",
    "a description, with no advice",
    "work that was done",
    "withdrawn",
]

TROUBLE = {"symptom", "problem", "cause"}
ONLY_A_LINK = r"\**\[[^\]]{1,300}\]\([^)]{1,300}\)\**|@[\w./-]+"  # or an import, as @AGENTS.md
SENTENCE_WORDS = 6  # a heading of this length states a lesson; a shorter one names a subject
MOST_DETAILS = 6  # a longer list is not the detail of one lesson
MOST_CODE = 400  # characters; more code than this, with no prose, is only a reference


class Above(NamedTuple):
    """What a part gets from the headings and lead-ins that it is under."""

    leads: tuple[str, ...] = ()
    date: str = ""
    promises_advice: bool = False

    def under(self, lead: str, is_heading: bool = True) -> "Above":
        """A heading takes the place of those before it, unless they forbid."""
        title, date = title_of(lead)
        leads = self.leads
        if not is_generic(title):
            is_needed = not is_heading or any(map(forbids, leads))
            leads = (*leads, title) if is_needed else (title,)
        return Above(leads, date or self.date, self.promises_advice or _heads_advice(title))


NOTHING_ABOVE = Above()


def _heads_advice(title: str) -> bool:
    is_short = len(title.split()) < SENTENCE_WORDS
    return names_lessons(title) or (is_short and (says(title, "guidance") or forbids(title)))


def _gives_advice(text: str) -> bool:
    return forbids(text) or says(text, "advice") or opens_with(text, "commands")


def _states_a_lesson(heading: str) -> bool:
    """Whether a heading says enough with nothing under it."""
    return len(heading.split()) > 3 and not is_generic(heading, "bans") and _gives_advice(heading)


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
    roles = {part.role for part in inner if is_field(part)}
    if any(_has_fields(part.parts) for part in inner if not is_field(part)):
        return False
    if roles & TROUBLE:
        return len(roles) > 1 or 2 * len(roles) >= len(inner)
    return bool(roles) and section.level > 1 and _has_fields(inner)


def _is_an_example(section: Part) -> bool:
    """Whether it is a `Good` or a `Bad` that shows, in code, what the heading above it means."""
    return opens_with(section.text, "examples") and not _holds_a_list(section)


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


def _belong_together(lead: str, items: Sequence[Part]) -> bool:
    """Whether a list is the steps of one task, examples, or a few words that end a sentence."""
    if items and opens_with(items[0].text, "verdicts"):
        return True
    if _heads_advice(lead) or not items:
        return False
    if items[0].number is not None and says(lead, "sequences"):
        return True
    return sum(len(item.content) for item in items) < 18 * len(items)


def _is_one_entry(heading: str, parts: Sequence[Part]) -> bool:
    """Whether a heading and what is directly under it are one lesson."""
    title, date = title_of(heading)
    if is_generic(title, "bans") or (names_lessons(title) and ":" not in title):
        return False
    items = [part for part in parts if part.kind == "item"]
    details = len(items)
    for part in parts:
        if part.kind == "text":  # a paragraph may lead a list of its own
            details += sum(inner.kind == "item" for inner in part.parts)
    if details > MOST_DETAILS:
        return _belong_together(title, items)
    if any(part.kind == "table" and not part.text for part in parts):
        return False
    if parts[0].kind != "item":
        return sum(bool(DATED_LINE.match(part.text)) for part in parts) < 2
    is_a_sentence = len(title.split()) >= SENTENCE_WORDS and not title.endswith(":")
    return bool(date) or is_a_sentence or _belong_together(title, items)


def _only_leads(part: Part) -> bool:
    """Whether an item or a paragraph is no more than the lead-in of separate lessons."""
    if part.kind == "table" and not part.text:  # its rows are items
        return True
    items = [inner for inner in part.parts if inner.kind == "item"]
    if not items or len(items) < len(part.parts) or _has_fields(items):
        return False
    title = title_of(part.text)[0]
    if is_generic(title, "bans") or (names_lessons(title) and title.rstrip("*").endswith(":")):
        return True
    is_a_series = items[0].number is not None or _belong_together(title, items)
    return part.kind == "text" and not is_a_series


def _statements(paragraph: Part) -> list[Part]:
    """A paragraph; or its lines, where each is a whole statement."""
    lines = paragraph.text.split("\n")
    if paragraph.parts or not all(line.endswith((".", "。")) for line in lines):
        return [paragraph]
    if paragraph.role or paragraph.text.startswith("**"):
        return [paragraph]
    return [Part("text", at, line) for at, line in enumerate(lines, paragraph.line)]


def _explains_entries(lead_in: Part) -> bool:
    """Whether the list under a lead-in tells how to keep the file, or shows an entry's fields."""
    if says(lead_in.text, "about_the_file"):
        return _has_fields(lead_in.parts) or "entry" in lead_in.text
    return sum(says(part.text, "about_the_file") for part in lead_in.parts) > 1


def _holds_a_list(part: Part) -> bool:
    return any(inner.kind == "item" for inner in part.walk())


def _is_a_pointer(part: Part) -> bool:
    """Whether it only sends the reader elsewhere, as a line of a table of contents does."""
    return part.kind != "heading" and all(
        re.fullmatch(ONLY_A_LINK, inner.text) for inner in part.walk()
    )


class EntryFinder:
    """Goes through one document's tree, and sorts its parts into entries and what is left out."""

    def __init__(self, layout: Layout, lines: Sequence[str]) -> None:
        self.layout = layout
        self.lines = lines
        self.entries: list[Entry] = []
        self.left_out: list[tuple[Reason, int]] = []  # each with its line

    def read(self, top: Part) -> None:
        if self.layout == "log":
            self._search_log(top, NOTHING_ABOVE)
        else:
            self._section(top, NOTHING_ABOVE, is_top=True)

    def keep(self, entry: Entry, above: Above = NOTHING_ABOVE) -> None:
        is_wanted = self.layout != "guide" or above.promises_advice or _gives_advice(entry.text)
        if not entry.is_filled:
            self.left_out.append(("a template", entry.line))
        elif entry.is_withdrawn:
            self.left_out.append(("withdrawn", entry.line))
        elif not is_wanted:
            self.left_out.append(("a description, with no advice", entry.line))
        else:
            text = introduced(above.leads, entry.text)
            self.entries.append(replace(entry, text=text, date=entry.date or above.date))

    def _is_template(self, part: Part) -> bool:
        if part.role == "format":
            return self.layout == "lessons" and (part.kind != "item" or "|" in part.text)
        return part.role == "template" or opens_with(part.text, "blanks")

    def _section(self, section: Part, above: Above, is_top: bool = False) -> None:
        # An entry has a title of its own, so it needs no heading before it but a ban.
        outer = above if any(map(forbids, above.leads)) else above._replace(leads=())
        if _is_a_record(section):
            self._keep_records(section, section.parts, outer)
            return
        own = [part for part in section.parts if part.kind != "heading"]
        inner = [part for part in section.parts if part.kind == "heading"]
        within = above.under(section.text)
        if is_top and inner and self.layout == "guide" and not forbids(section.text):
            within = above  # its title only names the project
        said = [part for part in own if not is_metadata(part)]
        is_a_collection = is_top and (inner or any(_holds_a_list(part) for part in said))
        if inner and all(map(self._is_quoted, said)) and self.layout == "lessons":
            is_a_collection = True
        if inner and not is_top and all(map(_is_an_example, inner)):
            self.keep(entry_of_section(section, section.parts), outer)
            return
        if not section.parts and _states_a_lesson(section.text) and not is_top:
            self.keep(entry_of_section(section, []), outer)
        elif _has_fields(own):
            self._keep_records(section, own, outer)
        elif said and not is_a_collection and _is_one_entry(section.text, said):
            self._keep_prose(section, own, outer._replace(promises_advice=within.promises_advice))
        else:
            self._each(own, within, is_opening=is_top or bool(inner))
        self._each(inner, within)

    def _keep_records(self, section: Part, parts: Sequence[Part], above: Above) -> None:
        for index, record in enumerate(_records(parts)):
            entry = entry_of_section(section, record)
            entry.line = record[0].line if index else section.line
            is_learned = any(part.role in (*TROUBLE, "advice") for part in record)
            self.keep(entry, above._replace(promises_advice=above.promises_advice or is_learned))

    def _keep_prose(self, section: Part, parts: Sequence[Part], above: Above) -> None:
        entry = entry_of_section(section, parts)
        has_prose = any(part.kind in ("text", "item") for part in parts)
        has_table = any(part.kind == "table" for part in parts)
        is_short_code = not has_table and len(entry.text) <= MOST_CODE
        if has_prose or is_short_code or _gives_advice(entry.text if has_table else section.text):
            self.keep(entry, above)
        else:
            self.left_out.append(("a description, with no advice", section.line))

    def _is_quoted(self, part: Part) -> bool:
        return self.lines[part.line - 1].lstrip().startswith(">")

    def _is_introduction(self, paragraph: Part, is_opening: bool) -> bool:
        """`is_opening` says that it stands under a heading that has others, before any list."""
        if DATED_LINE.match(paragraph.text):
            return False
        if says(paragraph.text, "about_the_file"):
            return True
        if not is_opening or self.layout != "lessons":
            return False
        if self._is_quoted(paragraph) or _explains_entries(paragraph):
            return True
        return not paragraph.parts and names_lessons(" ".join(paragraph.text.split()[:3]))

    def _each(self, parts: Sequence[Part], above: Above, is_opening: bool = False) -> None:
        """Take each of these parts as an entry, or as a group of them."""
        for part in parts:
            is_opening = is_opening and part.kind != "item"
            if self._is_template(part):
                self.left_out.append(("a template", part.line))
            elif is_metadata(part) or _is_a_pointer(part):
                self.left_out.append(("an index or metadata", part.line))
            elif part.kind == "heading":
                self._section(part, above)
            elif part.kind == "text" and self._is_introduction(part, is_opening):
                self.left_out.append(("an introduction", part.line))
                if not _explains_entries(part):
                    self._each(part.parts, above.under(part.text) if forbids(part.text) else above)
            elif _only_leads(part):
                self._each(part.parts, above.under(part.text, is_heading=False))
            elif part.kind in ("code", "table") and not any(map(forbids, above.leads)):
                self.left_out.append(("a description, with no advice", part.line))
            else:
                for statement in _statements(part) if part.kind == "text" else [part]:
                    self.keep(entry_of_item(statement), above)

    def _search_log(self, part: Part, above: Above) -> None:
        """In a log of work, only what stands under a label such as `Learnings` is a lesson."""
        above = Above(date=title_of(part.text)[1] or above.date)
        lessons_follow = False  # after an item `Learnings:` whose list was not indented
        for inner in part.parts:
            label = BOLD_LABEL.match(inner.text) or PLAIN_LABEL.match(inner.text)
            name = label["label"] if label else inner.text
            is_a_label = bool(label) or inner.kind == "heading" or bool(inner.parts)
            if is_a_label and names_lessons(name) and not re.search(r"\d", name):
                rest = inner.text[label.end() :].strip() if label else ""
                lessons = (
                    [Part("item", inner.line, rest, parts=inner.parts)] if rest else inner.parts
                )
                self._each(lessons, above.under(name))
                lessons_follow = not lessons
            elif lessons_follow and inner.kind == "item" and not label:
                self._each([inner], above)
            else:
                lessons_follow = False
                if inner.kind == "heading":
                    self.left_out.append(("work that was done", inner.line))
                self._search_log(inner, above)
