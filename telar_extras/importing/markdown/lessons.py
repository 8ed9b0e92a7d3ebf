"""The Markdown files in which teams keep what they have learned, as lessons.

This module finds the files and tells what each is. entries.py cuts a file into entries.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from datetime import datetime

from telar import BadInput, Input, InputFile, grouped, plural, some
from telar_extras import table_beside
from telar_extras.importing import lessons_file
from telar_extras.importing.items import FoundLesson, Reading, plain_word
from telar_extras.importing.markdown import decision_records
from telar_extras.importing.markdown.blocks import parse_text, text_within
from telar_extras.importing.markdown.entries import EntryFinder, Layout, Reason
from telar_extras.importing.markdown.entry import FIELDS, Entry, entry_of, is_collection, title_of
from telar_extras.importing.markdown.folders import (
    MAX_FILE_MIB,
    files_under,
    is_guide,
    is_index,
    is_markdown,
    is_template,
    stem,
    text_at,
    within_limits,
)
from telar_extras.importing.markdown.matter import Matter
from telar_extras.importing.markdown.places import lesson_place, places_among
from telar_extras.importing.markdown.tree import Part, roles_of, tree_of
from telar_extras.importing.markdown.values import date_in, is_unfilled, paths_in
from telar_extras.importing.markdown.words import bare, listed

ROLES = roles_of(table_beside(__file__, "words")["labels"])
# A guide has no metadata: its `Priority: ask first` is an order.
GUIDE_ROLES = {label: role for label, role in ROLES.items() if role in (*FIELDS, "collection")}
INDEX_LINE = re.compile(r"\[[^\]\n]{1,300}\]\((?P<file>[\w./ -]{1,200}\.md)\)")  # [Title](note.md)
MAX_LESSON = 20_000  # characters
MOST_TRIED = 10  # files of a folder, to see whether it is worth importing


def _folder_name(path: str) -> str:
    return os.path.basename(os.path.dirname(os.path.abspath(path))).lower()


def _is_ralphs_log(path: str, top: Part) -> bool:
    """A progress.md may be one too, if it has Ralph's labels."""
    if not stem(path).endswith("progress"):
        return False
    labels = {part.label.lower() for part in top.walk()}
    return not is_markdown(path) or not labels.isdisjoint(listed("ralph", "labels"))


def _layout(path: str, top: Part) -> Layout:
    if is_guide(path) or _folder_name(path) == "memory-bank":
        return "guide"
    if _is_ralphs_log(path, top):
        return "log"
    if stem(path).startswith("lessons") or ROLES.get(plain_word(stem(path))) == "collection":
        return "lessons"
    is_a_journal = _folder_name(path) in listed("places", "journals")
    return "lessons" if is_a_journal or is_collection(top) else "other"


def _is_local(path: str) -> bool:
    """A guide holds in its folder. But .claude/CLAUDE.md, say, speaks for the whole project."""
    place = f"{_folder_name(path)}/{os.path.basename(path)}"
    return is_guide(path) and place not in listed("places", "project_guides")


def _is_one_lesson(path: str, matter: Matter) -> bool:
    if matter.has(*listed("matter", "one_lesson")):
        return True
    if matter.has("description") and matter.text("type") in listed("matter", "memory_types"):
        return True
    nearest_folders = os.path.abspath(path).lower().split(os.sep)[-3:-1]
    return bool(set(nearest_folders) & set(listed("places", "write_ups")))


def _whole_file(top: Part, matter: Matter) -> Entry:
    """A solution note or a memory, with the title, description and symptoms of its front matter."""
    heading, date = title_of(top.text)
    title = matter.prose("title") or heading
    if not title and " " in matter.prose("name"):  # else the name is only that of its file
        title = matter.prose("name")
    description = matter.prose("description") or matter.prose("summary")
    opening = ": ".join(filter(None, [bare(title), description]))
    parts = list(top.parts)
    body = top.content
    symptoms = [
        Part("item", 1, symptom)
        for symptom in matter.all(*listed("matter", "symptoms"))
        if symptom not in body and not is_unfilled(symptom)
    ]
    if symptoms:
        parts.append(Part("text", 1, "", "Symptoms", "symptom", parts=symptoms))
    entry = entry_of(1, opening, parts, date, is_a_record=True)
    entry.status = entry.status or matter.text("status")
    entry.is_filled = entry.is_filled and not (title and is_unfilled(title))
    return entry


class Harvest:
    """The lessons of one file or folder, and what was left out of it."""

    def __init__(self, reading: Reading, paths: Sequence[str]) -> None:
        self.reading = reading
        self.paths = list(paths)  # a memory's index may add to them
        self.known = set(map(os.path.realpath, paths))
        self.left_out: list[tuple[Reason, str]] = []  # each with its place

    def _entries(self, path: str, text: str) -> list[Entry]:
        text = re.sub(r"(?m)^@[\w./-]+$", "", text)  # an import, which would join the item above it
        document = parse_text(text, lambda warning: self.reading.warn(f"{path}: {warning}"))
        matter = Matter(document.matter)
        top = tree_of(document, GUIDE_ROLES if is_guide(path) else ROLES)
        if os.path.basename(path) in top.text:  # or `# CLAUDE.md` would open its lessons
            top.text = ""
        finder = EntryFinder(_layout(path, top))
        if _is_one_lesson(path, matter) and not is_guide(path):
            finder.keep(_whole_file(top, matter))
        else:
            finder.read(top)
        self.left_out += [(reason, f"{path}:{line}") for reason, line in finder.left_out]
        date = matter.text(*listed("matter", "date"))
        files = paths_in(matter.all(*listed("matter", "files")))
        for entry in finder.entries:
            entry.date = entry.date or date
            entry.files = list(dict.fromkeys(entry.files + files))
        return finder.entries

    def _follow(self, path: str, line: str) -> bool:
        """Whether a line only stands for a file that is read. A MEMORY.md brings in its own."""
        link = INDEX_LINE.match(line.lstrip("-*+ "))
        if not link:
            return False
        folder = os.path.dirname(path)
        linked = os.path.normpath(os.path.join(folder, link["file"]))
        real = os.path.realpath(linked)
        is_beside = real.startswith(os.path.realpath(folder) + os.sep) and os.path.isfile(real)
        if stem(path) == "memory" and is_beside and real not in self.known:
            self.known.add(real)
            self.paths.append(linked)
        return real in self.known

    def lessons_of(self, path: str, text: str) -> Iterator[FoundLesson]:
        if lessons_file.has_conflict(text):
            message = f"{path} has an unresolved conflict. Nothing was stored."
            raise BadInput(message, "Resolve it, and import it again.")
        if lessons_file.is_own(text):
            yield from lessons_file.lessons_in(path, text)
            return
        lines = ["" if self._follow(path, line) else line for line in text.split("\n")]
        for entry in self._entries(path, "\n".join(lines)):
            if len(entry.text) > MAX_LESSON:
                entry.text = f"{entry.text[:MAX_LESSON]}…\n(The rest is in {path}.)"
                self.reading.note(f"Entries of over {MAX_LESSON} characters were cut.")
            date = date_in(self.reading, entry.date)
            yield FoundLesson(entry.text, path, entry.line, date, entry.files, _is_local(path))

    def lessons(self) -> Iterator[FoundLesson]:
        given = self.reading.input
        for path in self.paths:
            if isinstance(given, InputFile) and path == given.name:
                yield from self.lessons_of(path, text_within(given, MAX_FILE_MIB))
            else:
                yield from self.lessons_of(path, text_at(path, self.reading.warn))
        for reason, found in grouped(self.left_out, lambda left: left[0]).items():
            places = some((place for _, place in found), 5)
            self.reading.note(f"Left out as {reason}: {places}.")


def _may_hold_lessons(path: str) -> bool:
    return is_markdown(path) or is_guide(path) or bool(lesson_place(os.path.basename(path)))


def _is_about_the_others(path: str) -> bool:
    return is_index(path) or is_template(path)


def _in_usual_places(reading: Reading, paths: Iterator[str]) -> Iterator[str]:
    """Of a checkout's files, those where lessons are usually kept."""
    top = reading.input.name
    reading.note(f"{top} is a checkout, so only the usual places for lessons were read.")
    guides = []
    for path in paths:
        if is_guide(path):
            guides.append(path)
        elif lesson_place(os.path.relpath(path, top)):
            yield path
    if guides:
        reading.note(
            f"Left out what agents' clients load themselves: {some(guides, 5)}."
            " To import such a file, name it."
        )


def _paths_in_folder(reading: Reading) -> list[str]:
    folder = reading.input.name
    paths: Iterator[str] = filter(_may_hold_lessons, files_under(folder))
    if os.path.exists(os.path.join(folder, ".git")):
        paths = _in_usual_places(reading, paths)
    found = within_limits(folder, paths)
    if skipped := list(filter(_is_about_the_others, found)):
        count = plural(len(skipped), "file")
        reading.note(f"Left out {count}, as an index or a template: {some(skipped, 5)}.")
    return [path for path in found if not _is_about_the_others(path)]


def read(reading: Reading) -> Iterator[FoundLesson]:
    name = reading.input.name
    if not isinstance(reading.input, InputFile):
        return Harvest(reading, _paths_in_folder(reading)).lessons()
    if name.lower().endswith(tuple(listed("places", "other_formats"))):
        message = f"{name} is not Markdown or plain text. Nothing was stored."
        raise BadInput(message, "Write each lesson as `- its text`, or leave --tipo out.")
    return Harvest(reading, [name]).lessons()


def read_text(path: str, text: str, others: Sequence[str]) -> list[FoundLesson]:
    """The lessons of a version of a file that is not on disk. `others` were imported with it."""
    harvest = Harvest(Reading(Input(path), datetime.now()), [path, *others])
    return list(harvest.lessons_of(path, text))


def _gives_a_lesson(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with contextlib.closing(InputFile(path)) as file:
            return any(read(Reading(file, datetime.now())))
    except BadInput:
        return False


def sightings(folder: str, paths: Sequence[str]) -> dict[str, str]:
    """Names pick the candidates, and then a few files of each are read, to be sure."""
    found = {}
    seen = set()  # real paths, since one place may be a link to another
    for (place, kind), inside in places_among(paths).items():
        files = [os.path.join(folder, path) for path in inside if not _is_about_the_others(path)]
        real = os.path.realpath(os.path.join(folder, place))
        if real in seen:
            continue
        seen.add(real)
        if kind == "leccion":
            is_worth_it = any(map(_gives_a_lesson, files[:MOST_TRIED]))
        else:
            is_worth_it = decision_records.holds_records(os.path.join(folder, place))
        if is_worth_it:
            found[place] = kind
    return found
