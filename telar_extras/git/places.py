"""How a checkout was when a lease began, and whether a measure ran where the work is."""

import binascii
import itertools
import os
import time
from collections.abc import Iterator, Sequence

from telar import (
    MIB,
    MOST_FILES,
    Checkout,
    GitRun,
    Place,
    Visit,
    Work,
    first_of,
    git,
    place_of,
    place_text,
    present,
    read_bytes,
    read_checkout,
    spot,
    work_places,
)
from telar_extras.git.reading import submodules, uncommitted

MOST_STAMPS = 5000  # of the uncommitted files that are noted when a lease begins
MOST_SUBMODULES = 20


def stamp(path: str, with_content: bool = True) -> str:
    """A file's size, its date and, if it is small, a checksum. A stash changes only the date."""
    import stat

    try:
        found = os.lstat(path)
        text = f"{found.st_size} {found.st_mtime_ns}"
        if with_content and stat.S_ISREG(found.st_mode) and found.st_size < MIB:
            text += f" {binascii.crc32(read_bytes(path) or b'')}"
    except OSError:
        return "gone"
    return text


def is_as_stamped(path: str, earlier: str) -> bool:
    """Whether a file has the size and date of its `earlier` stamp, or else the same checksum."""

    def size_and_date(text: str) -> list[str]:
        return text.split()[:2]

    def checksum(text: str) -> str | None:
        return first_of(text.split()[2:])

    now = stamp(path)
    has_same_content = checksum(earlier) is not None and checksum(now) == checksum(earlier)
    return size_and_date(now) == size_and_date(earlier) or has_same_content


def starting_place(checkout: Checkout | None, folder: str) -> Place:
    """A place, with all that is needed to tell later what was done in it since now."""
    place = place_of(checkout, folder)
    place["desde"] = time.time()
    place["pendientes"] = {}
    if checkout is None:
        return place
    counting = GitRun(checkout.folder, "rev-list", "--walk-reflogs", "--count", "HEAD", "--")
    files = uncommitted(checkout)
    for count, path in enumerate(itertools.islice(files or (), MOST_STAMPS)):
        whole_path = os.path.join(checkout.folder, path)
        place["pendientes"][path] = stamp(whole_path, with_content=count < MOST_FILES)
    place["incompleto"] = files is None or len(files) > MOST_STAMPS
    place["principal"] = checkout.main
    moves = counting.output()
    if moves or not checkout.head:
        place["movimientos"] = int(moves or 0)
    inner = submodules(checkout)[:MOST_SUBMODULES]
    place["submodulos"] = [
        starting_place(found, found.folder) for found in present(map(read_checkout, inner))
    ]
    return place


def _contains(place: Place, other: Place) -> bool:
    """Whether the commit of one place has that of another in its history."""
    commits = (other["commit"] or "HEAD", place["commit"] or "HEAD")
    return git(place["carpeta"], "merge-base", "--is-ancestor", *commits) is not None


def misplaced_measures(visits: Sequence[Visit], found: Sequence[Work], lease: int) -> Iterator[str]:
    """Warnings, if the measures last ran somewhere that does not have the job's work."""
    measured = first_of(visit.place for visit in reversed(visits) if visit.clase == "medida")
    if measured is None:
        return
    latest = [Visit(lease, "cambios", work.place) for work in found if work.commits or work.files]
    visits = [*visits, *latest]
    changed = [visit.place for visit in visits if visit.clase == "cambios"]
    for place in work_places(visits, lease):
        is_committed = place in changed and place.get("pendientes") == {}
        if spot(place) == spot(measured) or (is_committed and _contains(measured, place)):
            continue
        yield (
            f"The measures ran in {place_text(measured)}, but the job's work is in"
            f" {place_text(place)}. They may not have tested it."
        )
