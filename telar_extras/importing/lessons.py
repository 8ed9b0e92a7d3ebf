"""A team's files of lessons."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from telar import (
    BLANK,
    FEW_FILES,
    Alert,
    Aside,
    BadInput,
    Checkout,
    File,
    GuardedCall,
    Input,
    InputFile,
    Surroundings,
    Tx,
    brief_list,
    chunks,
    command_line,
    distinct,
    grouped,
    like,
    paths_in,
    plural,
    repository,
    repository_name,
    some,
    spoken,
)
from telar_extras.git.branches import contains
from telar_extras.git.reading import git_moment, git_without_filters, listed_files, read_commits
from telar_extras.importing import lessons_file
from telar_extras.importing.following import (
    begin_following,
    follow_files,
    in_its_folder,
    place_of_copy,
    start_of_following,
)
from telar_extras.importing.items import FoundLesson, Reading
from telar_extras.importing.shelf import Shelf, sign_of
from telar_extras.importing.versions import (
    Entries,
    Version,
    followed_files,
    latest_versions,
    record_version,
    was_read,
)
from telar_extras.upkeep.restore import Restored

MOST_LESSONS = 20_000  # in one import


class ImportedLessons(Restored):
    retiradas: int  # of those that were here already: withdrawn or replaced, and left so
    reemplazadas: int  # these three are what an update did
    eliminadas: int
    objetadas: int
    repositorio: str | None
    ficheros: list[str]
    notas: list[str]
    advertencias: list[str]


class Blame(NamedTuple):
    """The commit that wrote a line."""

    sha: str
    time: int


def blame_of(checkout: Checkout, path: str) -> dict[int, Blame]:
    """The commit that last changed each committed line of a file, by the line's number."""
    asking = ("blame", "--line-porcelain", "--no-textconv")
    text = git_without_filters(checkout.folder, *asking, "--", path)
    if text is None:  # as when blame.ignoreRevsFile names a file that is not there
        text = git_without_filters(checkout.folder, *asking, "--no-ignore-revs-file", "--", path)
    entry = r"(?m)^([0-9a-f]{40,64}) \d+ (\d+).*\n(?:[^\t\n].*\n)*?author-time (\d+)$"
    return {
        int(line): Blame(sha, int(moment))
        for sha, line, moment in re.findall(entry, text or "")
        if sha.strip("0")
    }


def _files_of_commits(checkout: Checkout, shas: Iterable[str]) -> dict[str, set[str]]:
    files = {}
    for some_shas in chunks(shas, 500):
        for commit in read_commits(checkout.folder, "--no-walk", *some_shas, seconds=60) or ():
            files[commit.sha] = set(commit.files)
    return files


FEW_ADDED = 4  # lessons; a commit that adds more says nothing of what each is about


def _with_blame(
    file: File, lessons: Sequence[FoundLesson], sources: Collection[str]
) -> Iterator[FoundLesson]:
    """As `with_their_commits`, for one file. `sources` are all the files that lessons came from."""

    def is_code(path: str) -> bool:
        return path not in sources and not path.endswith((".md", ".mdc", "progress.txt"))

    blames = {}
    changed = {}
    if file.checkout:
        blames = blame_of(file.checkout, file.path)
        added = Counter(blames[lesson.line].sha for lesson in lessons if lesson.line in blames)
        small_commits = [sha for sha, count in added.items() if count <= FEW_ADDED]
        changed = _files_of_commits(file.checkout, small_commits)
    for lesson in lessons:
        date_written = lesson.date
        about = []
        if blame := blames.get(lesson.line):
            about = sorted(filter(is_code, changed.get(blame.sha, ())))
            if blame.time and not date_written:
                date_written = git_moment(blame.time)
        names_a_file = (
            about and file.checkout and any(map(file.checkout.has, paths_in(lesson.text)))
        )
        if len(about) > FEW_FILES or names_a_file or lesson.is_exact:
            about = []
        yield lesson._replace(path=file.path, date=date_written, inferred=about)


def with_their_commits(around: Surroundings, found: Sequence[FoundLesson]) -> list[FoundLesson]:
    """Give each lesson its path from its checkout's top, a date, and the files it is likely about.

    Those are the files of the commit that added it, if that changed few and added few lessons.
    """
    by_path = grouped(found, lambda lesson: lesson.path)
    files = {path: around.file(path) for path in by_path}
    sources = {file.path for file in files.values()}
    results: list[FoundLesson] = []
    for path, lessons in by_path.items():
        results += _with_blame(files[path], lessons, sources)
    return results


def _once_each(found: Iterable[FoundLesson]) -> Iterator[FoundLesson]:
    """One entry for each lesson. If all its copies are in nested guides, it holds in all those."""
    for copies in grouped(found, lambda entry: sign_of(entry.text)).values():
        folders = [[own for own in copy.triggers if own[0] == "ambito"] for copy in copies]
        others = [trigger for trigger in copies[0].triggers if trigger[0] != "ambito"]
        shared = itertools.chain.from_iterable(folders) if all(folders) else ()
        yield copies[0]._replace(triggers=distinct([*others, *shared]))


class Copy(NamedTuple):
    """A file that is imported, as git sees it."""

    is_followed: bool  # it is in the checkout whose lessons it holds
    place: str
    is_own: bool


class LessonImport:
    """Stores the lessons of some files. One that was ever here is left as it is, even if withdrawn.

    With `update`, what was edited or deleted since a file was last read is applied too.
    """

    def __init__(
        self, tx: Tx, reading: Reading, found: Sequence[FoundLesson], update: bool
    ) -> None:
        self.tx = tx
        self.reading = reading
        self.update = update
        self.repo = repository(tx, reading.checkout).key
        self.name = reading.checkout and repository_name(reading.checkout.signs.address)
        self.shelf = Shelf(tx, self.repo, self.name)
        self.found = list(map(self._cleaned, found))
        self.by_path = grouped(self.found, lambda entry: entry.path)
        self.merged = latest_versions(tx, self.repo, "rama")
        self.copies = latest_versions(tx, self.repo, "copia")
        self.counts: Counter[str] = Counter()

    def _cleaned(self, entry: FoundLesson) -> FoundLesson:
        cleaned = self.shelf.cleaned(entry)
        if cleaned.text != entry.text:
            note = f"A password or a token was replaced by {BLANK} in {entry.path}. Change it."
            self.reading.note(note)
        return in_its_folder(cleaned)

    def _before(self, path: str, copy: Copy, has_merged: bool) -> Entries:
        """What a file had before it was edited. A version from git's history has no edits."""
        now = self.shelf.entries_of(self.by_path[path])
        if was_read(self.tx, self.repo, path, now, ["rama"]):
            return now
        if path not in self.copies:  # an earlier release imported it, or nobody did
            ask = """SELECT d.valor FROM rastro t JOIN dato d ON d.id = t.dato
                WHERE t.clase = 'origen' AND t.repo = %s AND t.valor LIKE %s"""
            signs = map(sign_of, self.tx.column(ask, self.repo, like(f"{path}:") + "%"))
            return {sign: now.get(sign, "") for sign in signs}
        before: Entries = {}
        if has_merged and path in self.merged:
            before |= self.merged[path].entries
        if self.copies[path].place == copy.place:
            before |= self.copies[path].entries
        return before

    def _take_edits(self, path: str, copy: Copy, has_merged: bool) -> None:
        """Apply a file's edits, or say that it has some; and record it, unless any is left."""
        found = self.by_path[path]
        now = self.shelf.entries_of(found)
        before = self._before(path, copy, has_merged)
        others = [version.entries for own, version in self.merged.items() if own != path]
        elsewhere = {sign_of(entry.text) for entry in self.found}.union(*others)
        if self.update:
            self.tx.reason = "its file was edited, and imported again"
            self.counts.update(self.shelf.apply(before, found, elsewhere)._asdict())
        elif self.shelf.own_lessons(before.keys() - elsewhere) or self.shelf.retriggered(
            before, found
        ):
            self.reading.note(
                f"{path} has edited or deleted entries; {spoken('--actualizar')} applies that."
            )
            return
        version = Version(0, path, "copia", now, copy.is_own, place=copy.place)
        if path not in self.copies or self.copies[path]._replace(id=0) != version:
            record_version(self.tx, self.repo, version)

    def store(
        self, copies: Mapping[str, Copy], up_to_date: Collection[str], start: str | None
    ) -> ImportedLessons:
        """`up_to_date` are the files whose checkout has the last version that was followed."""
        shelf = self.shelf
        signs = [sign_of(entry.text) for entry in self.found]
        lasting = set(shelf.lasting)
        for path, copy in copies.items():
            self._take_edits(path, copy, path in up_to_date)
        for entry in _once_each(self.found):
            if not shelf.knows(sign_of(entry.text)):
                with self.reading.input.blame(f"{entry.path}, line {entry.line}"):
                    shelf.add(entry)
        begin_following(self.tx, self.repo, (p for p in copies if copies[p].is_followed), start)
        added = len(shelf.lasting.keys() - lasting)
        return {
            "formato": "lecciones",
            "importados": added,
            "existentes": len(signs) - added,
            "retiradas": sum(sign not in shelf.lasting for sign in signs),
            "reemplazadas": self.counts["replaced"],
            "eliminadas": self.counts["withdrawn"],
            "objetadas": self.counts["disputed"],
            "repositorio": self.name,
            "ficheros": distinct([*self.by_path, *copies]),
            "notas": list(self.reading.notes),
            "advertencias": list(self.reading.warnings),
            "simulado": self.tx.dry,
        }


def _copies(
    around: Surroundings, reading: Reading, found: Sequence[FoundLesson]
) -> dict[str, Copy]:
    """By its path as it is stored, each file that lessons came from. stdin is none."""
    is_own = {entry.path: entry.is_exact for entry in found}
    if not is_own:  # which only telar's own file may be
        is_own[reading.input.name] = True
    copies = {}
    for typed in filter(os.path.isfile, is_own):
        file = around.file(typed)
        is_followed = file.checkout is not None and file.checkout == reading.checkout
        copies[file.path] = Copy(
            is_followed, place_of_copy(file.checkout, file.path), is_own[typed]
        )
    return copies


def is_own_file(handed: Input) -> bool:
    return isinstance(handed, InputFile) and lessons_file.is_own(handed.text(5000))


def _read(reading: Reading) -> list[FoundLesson]:
    from telar_extras.importing.markdown import lessons as reader

    found = list(itertools.islice(reader.read(reading), MOST_LESSONS + 1))
    if len(found) > MOST_LESSONS:
        message = f"{reading.input.name} has over the limit of {MOST_LESSONS} lessons."
        raise BadInput(message, "Import its parts one at a time.")
    if not found and not is_own_file(reading.input):
        message = f"{reading.input.name} has nothing that reads as a lesson."
        remedy = "Give a file or a folder of Markdown, with an item or a heading for each."
        raise BadInput(message, remedy, list(reading.notes)[:5])
    return found


def _up_to_date(call: GuardedCall, checkout: Checkout) -> set[str]:
    """The followed files of which a checkout has the last version that was followed."""

    def read(tx: Tx) -> dict[str, Version]:
        return latest_versions(tx, repository(tx, checkout).key, "rama", with_entries=False)

    by_commit = grouped(call.transact(read, writing=False).values(), lambda last: last.commit)
    paths = set()
    for commit, versions in by_commit.items():
        if commit and contains(checkout, "HEAD", commit):
            paths |= {version.ruta for version in versions}
    return paths


def import_lessons(
    call: GuardedCall, reading: Reading, update: bool, simulate: bool
) -> ImportedLessons:
    def work(tx: Tx) -> ImportedLessons:
        tx.dry = simulate
        return LessonImport(tx, reading, placed, update).store(copies, up_to_date, start)

    checkout = reading.checkout
    found = _read(reading)
    placed = with_their_commits(call.around, found)
    copies = _copies(call.around, reading, found)
    up_to_date = _up_to_date(call, checkout) if checkout else set()
    start = start_of_following(checkout) if checkout else None
    result = call.transact(work, writing=not simulate)
    if checkout and not simulate:
        follow_files(call, checkout, followed_files(call, checkout))
    return result


def note_sightings(reading: Reading, checkout: Checkout) -> None:
    """Name the files of lessons and of decisions that a checkout has."""
    from telar_extras.importing.markdown import lessons as reader

    for path, kind in reader.sightings(checkout.folder, listed_files(checkout)).items():
        typed = os.path.normpath(os.path.join(reading.input.name, path))
        line = command_line("importar", typed, **({"tipo": kind} if kind else {}))
        reading.note(f"{path} may hold {'lessons' if kind else 'decisions'}: `{line}`")


def show_imported_lessons(result: ImportedLessons) -> Iterator[str]:
    verb = "Would import" if result["simulado"] else "Imported"
    whose = f"for {result['repositorio']}" if result["repositorio"] else "for every repository"
    count = plural(result["importados"], "lesson")
    yield f"{verb} {count} from {some(result['ficheros'], 3)}, {whose}."
    if result["existentes"]:
        yield f"  {result['existentes']} already here."
    if result["retiradas"]:
        yield f"  Of those, {result['retiradas']} withdrawn or replaced here, and left so."
    if result["reemplazadas"] or result["eliminadas"]:
        yield f"  As edited: {result['reemplazadas']} replaced, {result['eliminadas']} withdrawn."
    if result["objetadas"]:
        yield f"  {result['objetadas']} only disputed, as a person's; the inbox has that."
    yield from (Alert(f"  warning: {warning}") for warning in result["advertencias"])
    yield from brief_list("NOTAS", result["notas"], 40)
    if result["importados"] and not result["simulado"]:
        yield Aside(spoken("`telar listar leccion` shows them, and what brings each back."))
