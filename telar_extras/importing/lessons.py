"""A team's files of lessons."""

import functools
import itertools
import os
import re
from collections import Counter
from collections.abc import (
    Collection,
    Iterable,
    Iterator,
    Sequence,
)
from typing import (
    TYPE_CHECKING,
    NamedTuple,
)

from telar import (
    BARRED_DIGITS,
    BLANK,
    FEW_FILES,
    Alert,
    Aside,
    BadInput,
    Checkout,
    Claim,
    File,
    GuardedCall,
    Surroundings,
    Trace,
    Tx,
    brief_list,
    chunks,
    command_line,
    digest,
    distinct,
    essence,
    grouped,
    made_name,
    name_taken,
    paths_in,
    plural,
    repository,
    repository_name,
    row_lasts,
    some,
    storable,
    store_claim,
    store_node,
    store_traces,
    valid_text,
    without_credentials,
)
from telar_extras.git.reading import git_moment, git_without_filters, listed_files, read_commits
from telar_extras.importing.items import FoundLesson, Reading
from telar_extras.upkeep.restore import Restored

if TYPE_CHECKING:
    pass


MOST_LESSONS = 20_000  # in one import


class ImportedLessons(Restored):
    retiradas: int  # of those that were here already: withdrawn or replaced, and left so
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
) -> Iterator[tuple[FoundLesson, list[str]]]:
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
        if len(about) > FEW_FILES or names_a_file:
            about = []
        yield lesson._replace(path=file.path, date=date_written), about


def with_their_commits(
    around: Surroundings, found: Sequence[FoundLesson]
) -> list[tuple[FoundLesson, list[str]]]:
    """Give each lesson its path from its checkout's top, a date, and the files it is likely about.

    Those are the files of the commit that added it, if that changed few and added few lessons.
    """
    by_path = grouped(found, lambda lesson: lesson.path)
    files = {path: around.file(path) for path in by_path}
    sources = {file.path for file in files.values()}
    results: list[tuple[FoundLesson, list[str]]] = []
    for path, lessons in by_path.items():
        results += _with_blame(files[path], lessons, sources)
    return results


def _carrier(tx: Tx, repo: str, name: str | None) -> int:
    """The resource on which a repository's imported lessons are kept."""
    stored_id = digest(f"lecciones:{repo}")
    if known := tx.value("SELECT raiz FROM nodo WHERE origen = %s", stored_id):
        return int(known)
    title = f"Imported lessons of {name}" if name else "Imported lessons"
    own_name = made_name(title, "recurso", tx.next_id("nodo"), functools.partial(name_taken, tx))
    return store_node(tx, "recurso", own_name, title, {}, autor="lecciones", origen=stored_id)


def _folders_held_in(lessons: Iterable[FoundLesson]) -> dict[str, list[str]]:
    """By essence, the folders of each lesson that holds only in some."""
    folders = {}
    for said, copies in grouped(lessons, lambda lesson: essence(lesson.text)).items():
        own = [os.path.dirname(lesson.path) if lesson.is_local else "" for lesson in copies]
        if all(folder and not os.path.isabs(folder) for folder in own):
            folders[said] = distinct(own)
    return folders


def store_lessons(
    tx: Tx, reading: Reading, found: Sequence[tuple[FoundLesson, list[str]]], simulate: bool
) -> ImportedLessons:
    """Store imported lessons. One that was ever here is left as it is, even if withdrawn."""
    tx.dry = simulate
    repo = repository(tx, reading.checkout).key
    name = reading.checkout and repository_name(reading.checkout.signs.address)
    ask = f"""SELECT esencia, MAX({row_lasts("r")}) FROM dato r
        WHERE esencia IS NOT NULL AND repo IN ('', %s) GROUP BY esencia"""
    known = dict(tx.tuples(ask, repo))
    barred = set(tx.column("SELECT valor FROM rastro WHERE clase = 'tachada'"))
    folders = _folders_held_in(lesson for lesson, _ in found)
    counts: Counter[str] = Counter()
    carrier = 0
    for lesson, inferred in found:
        text = without_credentials(tx, lesson.text)
        if text != lesson.text:
            reading.note(
                f"A password or a token was replaced by {BLANK} in {lesson.path}. Change it."
            )
        if essence(text)[:BARRED_DIGITS] in barred:
            known.setdefault(essence(text), False)
        if essence(text) in known:
            counts["existentes"] += 1
            counts["retiradas"] += not known[essence(text)]
            continue
        known[essence(text)] = True
        counts["importados"] += 1
        carrier = carrier or _carrier(tx, repo, name)
        since = lesson.date if lesson.date and lesson.date < tx.now else None
        with reading.input.blame(f"{lesson.path}, line {lesson.line}"):
            number = store_claim(
                tx, carrier, Claim("leccion", valid_text(text), desde=since, repo=repo)
            )
        traces = [Trace("origen", repo, f"{lesson.path}:{lesson.line}")]
        for path in lesson.files[:50]:
            is_glob = re.search(r"[*?{\[]", path)
            traces.append(
                Trace("patron" if is_glob else "sobre", repo, path.removeprefix("./").rstrip("/"))
            )
        traces += [Trace("sobre", repo, path, dudoso=True) for path in inferred]
        traces += [Trace("ambito", repo, path) for path in folders.get(essence(lesson.text), ())]
        store_traces(tx, carrier, storable(tx, traces), number)
    return {
        "formato": "lecciones",
        "importados": counts["importados"],
        "existentes": counts["existentes"],
        "retiradas": counts["retiradas"],
        "repositorio": name,
        "ficheros": distinct(lesson.path for lesson, _ in found),
        "notas": list(reading.notes),
        "advertencias": list(reading.warnings),
        "simulado": simulate,
    }


def import_lessons(call: GuardedCall, reading: Reading, simulate: bool) -> ImportedLessons:
    from telar_extras.importing.markdown import lessons as reader

    found = list(itertools.islice(reader.read(reading), MOST_LESSONS + 1))
    if len(found) > MOST_LESSONS:
        message = f"{reading.input.name} has over the limit of {MOST_LESSONS} lessons."
        raise BadInput(message, "Import its parts one at a time.")
    if not found:
        message = f"{reading.input.name} has nothing that reads as a lesson."
        remedy = "Give a file or a folder of Markdown, with an item or a heading for each."
        raise BadInput(message, remedy, list(reading.notes)[:5])
    placed = with_their_commits(call.around, found)
    return call.transact(
        lambda tx: store_lessons(tx, reading, placed, simulate), writing=not simulate
    )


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
    yield from (Alert(f"  warning: {warning}") for warning in result["advertencias"])
    yield from brief_list("NOTAS", result["notas"], 40)
    if result["importados"] and not result["simulado"]:
        yield Aside("`telar listar leccion` shows them, and what brings each back.")
