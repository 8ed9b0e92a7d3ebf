"""Following a tracked file of lessons, by its successive versions on the default branch.

Only what differs from one version to the next is done. So an old branch or clone turns nothing
back, and an entry that stays as it was does not revive a lesson that was withdrawn here.
"""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from telar import (
    Call,
    Checkout,
    GitRun,
    TelarError,
    Tx,
    Unavailable,
    as_git,
    clip,
    decoded,
    digest,
    git,
    present,
    repository,
    repository_name,
    storable,
    transact,
)
from telar_extras.git.blobs import blobs_in
from telar_extras.git.branches import contains, default_tip
from telar_extras.git.reading import git_moment
from telar_extras.importing import lessons_file
from telar_extras.importing.items import FoundLesson
from telar_extras.importing.shelf import Shelf
from telar_extras.importing.versions import Version, latest_versions, record_version

MOST_STEPS = 50  # versions of one file that are read at a time; those before are taken as one


class Step(NamedTuple):
    """A commit of the default branch."""

    sha: str
    time: int
    subject: str


def _steps(checkout: Checkout, *which: str) -> list[Step]:
    log = git(checkout.folder, "log", "--reverse", "--format=%H %ct %s", *which) or ""
    lines = (f"{line} ".split(" ", 2) for line in present(log.split("\n")))
    return [Step(sha, int(moment), subject.strip()) for sha, moment, subject in lines]


def _steps_since(checkout: Checkout, last: Version, tip: str) -> list[Step]:
    """The commits whose version of a file is yet to be read, oldest first."""
    only = ("--", f":(literal){last.ruta}")
    if last.commit and contains(checkout, tip, last.commit):
        first = [] if last.blob else _steps(checkout, "-1", last.commit, "--")
        line = (f"-{MOST_STEPS}", "--first-parent", "--ancestry-path", f"{last.commit}..{tip}")
        return first + (_steps(checkout, *line, *only) or _steps(checkout, "-1", tip, "--"))
    if last.commit and contains(checkout, last.commit, tip):
        return []
    # This clone is shallow or has not fetched, or the branch was rewritten: only dates can tell.
    latest = _steps(checkout, "-1", "--first-parent", tip, *only)
    return [step for step in latest if step.time > last.time]


def entries_in(path: str, text: str, others: Sequence[str] = ()) -> list[FoundLesson]:
    """The lessons of a file in any format, given its text. `others` were imported with it."""
    if lessons_file.is_own(text):
        return lessons_file.lessons_in(path, text)
    from telar_extras.importing.markdown import lessons as reader

    return reader.read_text(path, text, others)


def _text_of(checkout: Checkout, path: str, blob: str) -> str | None:
    """A version's text; or None, if it is blank or has an unresolved conflict."""
    data = GitRun(checkout.folder, "cat-file", "blob", blob).data()
    text = str(decoded(data, path)).replace("\r\n", "\n") if data else ""
    return text if text.strip() and not lessons_file.has_conflict(text) else None


class Arrival(NamedTuple):
    """A version of a file, read from git."""

    step: Step
    path: str
    blob: str
    is_own: bool
    found: list[FoundLesson]


def _arrivals(
    checkout: Checkout, last: Version, tip: str, followed: Sequence[str]
) -> Iterator[Arrival]:
    path = last.ruta
    others = [os.path.join(checkout.folder, other) for other in followed]
    seen = last.blob
    for step in _steps_since(checkout, last, tip):
        blob = (blobs_in(checkout.folder, step.sha, [path]) or {}).get(path)
        text = _text_of(checkout, path, blob) if blob and blob != seen else None
        if not (blob and text):
            continue
        seen = blob
        found = entries_in(os.path.join(checkout.folder, path), text, others)
        date = git_moment(step.time)
        found = [entry._replace(path=path, date=entry.date or date) for entry in found]
        yield Arrival(step, path, blob, lessons_file.is_own(text), list(map(in_its_folder, found)))


def in_its_folder(entry: FoundLesson) -> FoundLesson:
    """An entry of a nested guide holds only in that guide's folder."""
    folder = os.path.dirname(entry.path)
    if not (entry.is_local and folder) or os.path.isabs(folder):
        return entry
    return entry._replace(triggers=[*entry.triggers, ("ambito", folder)])


def _take_in(
    tx: Tx, checkout: Checkout, last: int, arrival: Arrival, coming: Iterable[Arrival]
) -> int | None:
    """Apply a version, unless another process has been past version `last`. Return its number.

    What the `coming` versions of other files have is not withdrawn, since it has only moved.
    """
    repo = repository(tx, checkout).key
    versions = latest_versions(tx, repo, "rama")
    before = versions.pop(arrival.path)
    if before.id != last:
        return None
    step = arrival.step
    subject = storable(tx, clip(step.subject, 200))
    tx.reason = f'commit {step.sha[:10]}, "{subject}", changed {arrival.path}'
    shelf = Shelf(tx, repo, repository_name(checkout.signs.address))
    found = list(map(shelf.cleaned, arrival.found))
    elsewhere = {path: version.entries for path, version in versions.items()}
    for other in coming:
        elsewhere[other.path] = shelf.entries_of(map(shelf.cleaned, other.found))
    elsewhere.pop(arrival.path, None)
    shelf.apply(before.entries, found, set[str]().union(*elsewhere.values()))
    number = tx.next_id("lectura")
    where = (step.sha, step.time, arrival.blob)
    entries = shelf.entries_of(found)
    record_version(tx, repo, Version(0, arrival.path, "rama", entries, arrival.is_own, *where))
    return number


def _follow(call: Call, checkout: Checkout, followed: Mapping[str, Version]) -> None:
    tip = default_tip(checkout)
    if tip is None:
        return
    blobs = blobs_in(checkout.folder, tip, followed) or {}
    changed = [last for last in followed.values() if blobs.get(last.ruta, last.blob) != last.blob]
    arrivals: list[Arrival] = []
    for version in changed:
        arrivals += _arrivals(checkout, version, tip, list(followed))
    last_ids: dict[str, int | None] = {last.ruta: last.id for last in changed}
    for arrival in arrivals:
        if last := last_ids[arrival.path]:
            work = functools.partial(
                _take_in, checkout=checkout, last=last, arrival=arrival, coming=arrivals
            )
            last_ids[arrival.path] = transact(as_git(call), work, writing=True)


def follow_files(call: Call, checkout: Checkout, followed: Mapping[str, Version]) -> None:
    """Take in what has become of a checkout's files of lessons. A failure is only a warning."""
    if not followed:
        return
    try:
        _follow(call, checkout, followed)
    except Unavailable:
        return  # the next briefing tries again
    except TelarError as error:
        call.warnings.append(f"A file of lessons could not be followed. {error.message}")


def start_of_following(checkout: Checkout) -> str | None:
    """The commit from which to follow a file that is first met in this checkout.

    It is where the checkout left the default branch, so that what was deleted since is withdrawn.
    """
    tip = default_tip(checkout)
    base = tip and git(checkout.folder, "merge-base", "HEAD", tip)
    return base.strip() if base else tip


def begin_following(tx: Tx, repo: str, paths: Iterable[str], start: str | None) -> None:
    followed = latest_versions(tx, repo, "rama", with_entries=False)
    for path in paths:
        if path not in followed:
            record_version(tx, repo, Version(0, path, "rama", {}, commit=start))


def place_of_copy(checkout: Checkout | None, path: str) -> str:
    """What tells one working copy of a file from another. One that git ignores has only one."""
    if checkout is None or git(checkout.folder, "check-ignore", "--", path) is not None:
        return ""
    return digest(f"{checkout.folder} {checkout.branch}")
