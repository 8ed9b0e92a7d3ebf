"""Lessons, checked against the code.

All this runs git, and so happens between transactions.
"""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

from telar import (
    COMMAND_WORD,
    EPOCH,
    FUNCTION_WORDS,
    MIB,
    Anchor,
    Call,
    Checkout,
    CodeNote,
    Lesson,
    Recognition,
    Returning,
    Signs,
    Trace,
    Tx,
    Unavailable,
    commands_of,
    compact,
    distinct,
    git,
    grouped,
    inferred_files,
    missing_files,
    paths_in,
    present,
    program_of,
    read_bytes,
    storable,
    store_traces,
    transact,
    what_brings_back,
)
from telar_extras.git.arrival import Arrivals
from telar_extras.git.awaited import lacking_at
from telar_extras.git.blobs import marks_of
from telar_extras.git.branches import at_main_branch
from telar_extras.git.departures import BranchDepartures, Departures, departures_in
from telar_extras.git.imprints import Imprint, Imprinted, imprinted_jobs
from telar_extras.git.reading import clones_on_this_machine, differing_files, git_moment

SAMPLED_LINES = 16
MOST_ANCHORED = 12  # files of one lesson


def line_marks(checkout: Checkout, path: str) -> set[int]:
    """A checksum of each different line of a file. A folder, a link or a huge file has none."""
    whole = os.path.join(checkout.folder, path)
    if os.path.islink(whole) or not os.path.isfile(whole) or os.path.getsize(whole) > MIB:
        return set()
    with contextlib.suppress(OSError):
        return marks_of(read_bytes(whole) or b"").lines
    return set()


def line_sample(checkout: Checkout, path: str) -> list[int]:
    return sorted(line_marks(checkout, path))[:SAMPLED_LINES]


def files_meant(lesson: Lesson, paths: Collection[str]) -> list[str]:
    """Of these paths and their folders, those that a lesson is about.

    They are those that it names or was given; or, failing any, its `inferred_files`.
    """

    def meant_by(word: str) -> list[str]:
        if word.endswith("/"):
            inside = (path for path in paths if f"/{word}" in f"/{path}")
            return distinct(path[: f"/{path}".index(f"/{word}") + len(word)] for path in inside)
        if word in paths:
            return [word]
        in_folder = [f"{word}/"] if any(path.startswith(f"{word}/") for path in paths) else []
        return in_folder or [path for path in paths if path.endswith(f"/{word}")]

    def found_for(words: Iterable[str]) -> list[str]:
        return distinct(itertools.chain.from_iterable(map(meant_by, words)))[:MOST_ANCHORED]

    files = found_for([*lesson["ficheros"], *paths_in(lesson["texto"])])
    return files or found_for(inferred_files(lesson))


class CodeCheck:
    """Compares lessons with one checkout."""

    def __init__(self, departures: Departures) -> None:
        self.departures = departures
        self.checkout = departures.checkout
        self.folder = self.checkout.folder

    def anchor(self, lesson: Lesson) -> Anchor:
        if lesson["ficheros"] or paths_in(lesson["texto"]):  # which may be folders, or endings
            paths = self.departures.files
        else:
            paths = set(filter(self.checkout.has, lesson["inferidos"]))
        samples = {path: line_sample(self.checkout, path) for path in files_meant(lesson, paths)}
        return {"rama": self.checkout.branch, "commit": self.checkout.head, "ficheros": samples}

    @functools.cached_property
    def _edited(self) -> set[str]:
        return differing_files(self.folder, "HEAD") or set()

    def _files_of(self, lesson: Lesson) -> dict[str, list[int]]:
        """The files that a lesson is about, each with a sample of its lines if there is one.

        With no anchor, they are the files that it names and that went after it was learned.
        """
        if lesson["ancla"]:
            return lesson["ancla"]["ficheros"]
        words = [*lesson["ficheros"], *lesson["inferidos"], *paths_in(lesson["texto"])]
        missing = itertools.filterfalse(self.departures.is_on_disk, words)
        if not any(word in self._all_gone for word in missing):
            return {}
        learned = (lesson["fecha"] - EPOCH).total_seconds()
        gone = {path for path, last in self.departures.latest.items() if last.time >= int(learned)}
        if not files_meant(lesson, gone):
            return {}
        return {path: [] for path in files_meant(lesson, gone | self.departures.files)}

    @functools.cached_property
    def _all_gone(self) -> str:
        """The paths that have gone, as one text in which a word is quickly looked for."""
        return "\n".join(self.departures.latest)

    def passing_anchor(self, lesson: Lesson) -> Anchor:
        """For a lesson that has no anchor: one with just the files that it names here."""
        words = [word for word in paths_in(lesson["texto"]) if word in self._all_known]
        files = files_meant(lesson, self._all_known.split("\n")) if words else []
        return {"rama": None, "commit": None, "ficheros": {path: [] for path in files}}

    @functools.cached_property
    def _all_known(self) -> str:
        return "\n".join([*sorted(self.departures.files), *self.departures.latest])

    def _rewriting(self, path: str, since: str | None) -> CodeNote | None:
        """The change since that commit which took the most lines out of a file."""
        flags = (
            "--numstat",
            "--format=%x00%H %ct",
            "--no-renames",
            "--no-ext-diff",
            "--no-textconv",
        )
        only = ("--", f":(literal){path}")
        has_moved = since not in (None, self.checkout.head)
        log = git(self.folder, "log", *flags, f"{since}..HEAD", *only) if has_moved else None
        entry = r"\0(?P<sha>\w+) (?P<time>\d+)\s+\d+\t(?P<removed>[1-9]\d*)\t"
        changes = re.finditer(entry, log or "")
        largest = max(changes, key=lambda change: int(change["removed"]), default=None)
        if largest:
            return code_note("reescrito", path, None, largest["sha"], int(largest["time"]))
        return code_note("reescrito", path) if path in self._edited else None

    def _note_on(self, path: str, sample: list[int], since: str | None) -> CodeNote | None:
        if self.departures.is_on_disk(path):
            left = line_marks(self.checkout, path).intersection(sample) if sample else ()
            return self._rewriting(path, since) if len(left) < len(sample) / 2 else None
        if self.departures.has(path):
            return None
        last = self.departures.fate(path)
        if last and last.is_unsure:
            return code_note("incierto", path, None, last.sha, last.time)
        if last is None or (last.new_path and not self.departures.has(last.new_path)):
            return code_note("ausente", path)
        kind = "renombrado" if last.new_path else "borrado"
        return code_note(kind, path, last.new_path, last.sha, last.time)

    def check(self, lessons: Sequence[Lesson], unmerged: Mapping[int | None, Imprint]) -> None:
        """`unmerged` has the imprint of each of their jobs whose work is not here."""
        for lesson in lessons:
            commit = lesson["ancla"]["commit"] if lesson["ancla"] else None
            files = self._files_of(lesson)
            notes = present(self._note_on(path, sample, commit) for path, sample in files.items())
            missing = missing_files(notes)
            if imprint := unmerged.get(lesson["trabajo_en_revision"]):  # so its files differ
                notes = [note for note in notes if note["clase"] not in ("ausente", "reescrito")]
                notes.insert(0, code_note("rama", None, imprint["lugar"]["rama"] or "HEAD"))
            lesson["codigo"] = notes
            has_lost_all = bool(files) and len(missing) == len(files)
            lesson["sin_ficheros"] = has_lost_all and not self._has_other_command(lesson, missing)

    def _has_other_command(self, lesson: Lesson, missing: Iterable[str]) -> bool:
        """Whether a lesson may be about a command that is none of its missing files."""
        import shutil

        gone = {os.path.basename(path) for path in missing}
        if any(program_of(line.split()) not in gone for line in commands_of(lesson)):
            return True
        for word, following in itertools.pairwise(lesson["texto"][:2000].split()):
            is_like_one = re.fullmatch(f"`{COMMAND_WORD}`\\W*|{COMMAND_WORD}", word)
            program = word.strip("`.,;:") if is_like_one and following not in FUNCTION_WORDS else ""
            if program and (shutil.which(program) or self.departures.has(f"bin/{program}")):
                return True
        return False


def code_note(
    kind: Any, path: str | None, now: str | None = None, sha: str | None = None, moment: int = 0
) -> CodeNote:
    at = git_moment(moment) if moment else None
    return CodeNote(clase=kind, fichero=path, ahora=now, commit=sha, fecha=at, trabajo=None)


def _checkouts_of(call: Call, repos: Collection[str], anywhere: bool) -> dict[str, Checkout]:
    """A checkout of each of these repositories that has one at hand.

    That is the caller's; and with `anywhere`, any other that telar has seen on this machine.
    """

    def keys_of(clones: Mapping[str, Signs]) -> dict[str, str]:
        def read(tx: Tx) -> dict[str, str]:
            return {Recognition(tx, clones[path]).repository().key: path for path in clones}

        with contextlib.suppress(Unavailable):
            return transact(call, read, writing=False, retry=False, wake=False) if clones else {}
        return {}

    around = call.around
    folders: dict[str, str] = {}
    if own := around.checkout():
        key = around.repository_keys.get(own)
        folders = {key: own.folder} if key else keys_of({own.folder: own.signs})
    if anywhere and not folders.keys() >= set(repos):
        folders = keys_of(clones_on_this_machine()) | folders
    found = {repo: around.checkout(folders[repo]) for repo in repos if repo in folders}
    return {repo: checkout for repo, checkout in found.items() if checkout}


def _checks_for(
    call: Call, lessons: Iterable[Lesson], anywhere: bool
) -> Iterator[tuple[CodeCheck, list[Lesson]]]:
    """Group lessons by the checkout to check them against."""
    by_repo = grouped(lessons, lambda lesson: lesson["repo"])
    by_repo.pop("", None)
    if not by_repo:
        return
    for repo, checkout in _checkouts_of(call, by_repo, anywhere).items():
        yield CodeCheck(departures_in(call.around, checkout)), by_repo[repo]


def _name_jobs(tx: Tx, notes: Sequence[CodeNote]) -> None:
    """Say which job made the commit that each tells of."""
    ask = """SELECT t.valor, n.nombre FROM rastro t FORCE INDEX (por_valor)
        STRAIGHT_JOIN nodo n ON n.id = t.nodo
        WHERE t.clase = 'commit' AND t.valor IN %s AND NOT t.dudoso AND n.origen IS NULL"""
    makers = dict(tx.tuples(ask, [note["commit"] for note in notes]))
    for note in notes:
        note["trabajo"] = makers.get(note["commit"])


def _unmerged_jobs(
    call: Call, lessons: Sequence[Lesson], arrivals: Arrivals
) -> dict[int | None, Imprint]:
    """The imprints of those of these lessons' jobs that are in review, and have not arrived."""

    def read(tx: Tx) -> dict[int, Imprinted]:
        return imprinted_jobs(tx, jobs, lessons[0]["repo"])

    jobs = present(lesson["trabajo_en_revision"] for lesson in lessons)
    with contextlib.suppress(Unavailable):
        imprinted = transact(call, read, writing=False, retry=False) if jobs else {}
        return {job.job: job.imprint for job in lacking_at(arrivals, imprinted.values())}
    return {}


def check_against_code(call: Call, lessons: Iterable[Lesson], anywhere: bool = False) -> None:
    """Add to each standing lesson what has become of its files and its branch."""
    standing = [lesson for lesson in lessons if lesson["estado"] != "no_vigente"]
    for check, its_lessons in _checks_for(call, standing, anywhere):
        check.check(its_lessons, _unmerged_jobs(call, its_lessons, Arrivals(check.checkout)))
        for lesson in its_lessons:
            if "vuelve_con" in lesson:
                anchor = lesson["ancla"] or check.passing_anchor(lesson)
                cast(Returning, lesson)["vuelve_con"] = what_brings_back(lesson | {"ancla": anchor})
    name_authors_of_notes(call, standing)


def check_against_main_branches(call: Call, lessons: Sequence[Lesson]) -> None:
    """The same, by each repository's main branch, whichever branch its checkout is on."""
    for check, its_lessons in _checks_for(call, lessons, anywhere=True):
        if main_branch := at_main_branch(check.checkout):
            unmerged = _unmerged_jobs(call, its_lessons, Arrivals(main_branch, main_branch.head))
            CodeCheck(BranchDepartures(main_branch)).check(its_lessons, unmerged)
    name_authors_of_notes(call, lessons)


def name_authors_of_notes(call: Call, standing: Iterable[Lesson]) -> None:
    notes = itertools.chain.from_iterable(lesson["codigo"] for lesson in standing)
    committed = [note for note in notes if note["commit"]]
    if committed:
        with contextlib.suppress(Unavailable):
            transact(call, lambda tx: _name_jobs(tx, committed), writing=False, retry=False)


def anchor_lessons(call: Call, lessons: Sequence[Lesson]) -> None:
    """Record how the code is now, for lessons that have just been written or confirmed.

    They stand without it, and are then checked by their date.
    """

    def work(tx: Tx) -> None:
        for lesson in anchored:
            text = compact(storable(tx, lesson["ancla"]))
            store_traces(tx, lesson["nodo"], [Trace("ancla", lesson["repo"], text)], lesson["id"])

    anchored = []
    for check, its_lessons in _checks_for(call, lessons, anywhere=True):
        for lesson in its_lessons:
            anchor = check.anchor(lesson)
            if anchor != lesson["ancla"]:
                lesson["ancla"] = anchor
                anchored.append(lesson)
    if anchored:
        with contextlib.suppress(Unavailable):
            transact(call, work, writing=True)
