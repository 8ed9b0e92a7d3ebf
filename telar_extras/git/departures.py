"""What became of the files that a checkout once had."""

import contextlib
import functools
import json
import re
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from telar import (
    Checkout,
    File,
    Surroundings,
    TelarError,
    chunks,
    digest,
    distinct,
    git,
    home_path,
    present,
    read_bytes,
    with_folders,
    write_scratch,
)
from telar_extras.git.reading import git_without_filters, is_partial_clone, listed_files


class Departure(NamedTuple):
    """That a file was deleted or renamed."""

    path: str
    new_path: str | None
    sha: str | None  # None if that is not committed yet
    time: int
    is_unsure: bool = False  # it may have been renamed and edited, which a partial clone cannot see


DEPARTURE_FLAGS = ("--name-status", "-z", "--diff-filter=DR", "-M", "--no-ext-diff")
# These read no file's content. They see only exact renames, and so list the added files too.
BLIND_FLAGS = ("--name-status", "-z", "--diff-filter=ADR", "-M100%", "--no-ext-diff")
DEPARTURE_COMMITS = 2000  # that are read when a checkout is first seen
MOST_DEPARTURES = 5000


def _departures_in(listing: str, sha: str | None, moment: int) -> Iterator[Departure]:
    entries = re.findall(r"([AD])\0([^\0]+)\0|R\d+\0([^\0]+)\0([^\0]+)\0", listing)
    has_added = any(letter == "A" for letter, *_ in entries)
    for letter, path, old_path, new_path in entries:
        if letter == "D":
            yield Departure(path, None, sha, moment, is_unsure=has_added)
        elif new_path:
            yield Departure(old_path, new_path, sha, moment)


def _departures_since(
    checkout: Checkout, head: str, known: list[Departure], seconds: float
) -> list[Departure] | None:
    """Bring the departures `known` at another `head` up to this checkout's. Oldest first."""
    form = "--format=%x00%x00%m%H %ct%x00"
    oldest = f"{checkout.head}~{DEPARTURE_COMMITS}"
    which = f"{head}...{checkout.head}" if head else f"{oldest}..{checkout.head}"
    if not head and git(checkout.folder, "rev-parse", oldest) is None:
        which = str(checkout.head)
    flags = (form, "--left-right", "--reverse", "--topo-order")
    log = git(checkout.folder, "log", *flags, *DEPARTURE_FLAGS, which, "--", seconds=seconds)
    if log is None and is_partial_clone(checkout):
        log = git(checkout.folder, "log", *flags, *BLIND_FLAGS, which, "--", seconds=seconds)
    if log is None:
        return None
    left = set()
    arrived: list[Departure] = []
    for side, sha, moment, listing in chunks(re.split(r"\0\0([<>])(\w+) (\d+)\0", log)[1:], 4):
        if side == "<":
            left.add(sha)
        else:
            arrived += _departures_in(listing + "\0", sha, int(moment))
    return [*(old for old in known if old.sha not in left), *arrived][-MOST_DEPARTURES:]


def committed_departures(checkout: Checkout, seconds: float) -> list[Departure]:
    """The files that a checkout's commits have deleted or renamed.

    They are kept in a file, so that git is asked only about the commits that are new.
    """
    path = home_path("bajas", digest(checkout.folder))
    head = ""
    known: list[Departure] = []
    waited = 0  # how long git was given, if it could not read the past in that time
    with contextlib.suppress(OSError, ValueError, TypeError):
        head, waited, rows = json.loads(read_bytes(path) or b"")
        known = [Departure(*row) for row in rows]
    if 0 < waited < seconds:
        head = ""
    if not checkout.head or head == checkout.head:
        return known
    found = _departures_since(checkout, head, known, seconds) if head else None
    if found is None:
        found = _departures_since(checkout, "", [], seconds)
        waited = 0 if found is not None else int(seconds)
    with contextlib.suppress(OSError, TelarError):
        write_scratch(path, json.dumps([checkout.head, waited, found or []]).encode())
    return found or []


class Departures:
    """What became of the files that a checkout once had."""

    def __init__(self, checkout: Checkout, seconds: float = 5) -> None:
        self.checkout = checkout
        self.seconds = seconds

    @functools.cached_property
    def committed(self) -> list[Departure]:
        return committed_departures(self.checkout, self.seconds)

    @functools.cached_property
    def latest(self) -> dict[str, Departure]:
        """By path, the last deletion or renaming of each file, even if it is not committed."""
        only_reading = ("-c", "diff.autoRefreshIndex=false")
        ask = (*only_reading, "diff", *DEPARTURE_FLAGS, "--ignore-submodules=all", "HEAD", "--")
        listing = git_without_filters(self.checkout.folder, *ask) or ""
        pending = _departures_in(listing, None, int(time.time()))
        return {departure.path: departure for departure in (*self.committed, *pending)}

    @functools.cached_property
    def _outside_sparse(self) -> set[str]:
        """The files that a sparse checkout has, and leaves off the disk; and their folders."""
        listing = git(self.checkout.folder, "ls-files", "-z", "-t") or ""
        return with_folders(entry[2:] for entry in listing.split("\0") if entry.startswith("S "))

    def has(self, path: str) -> bool:
        return self.checkout.has(path) or path.rstrip("/") in self._outside_sparse

    @functools.cached_property
    def files(self) -> set[str]:
        """All those that are there."""
        return set(filter(self.has, listed_files(self.checkout)))

    def is_on_disk(self, path: str) -> bool:
        return self.checkout.has(path)

    def asked_now(self) -> "Departures":
        """Ask git now all that `present_name` needs, since it may not run in a transaction."""
        _ = self.latest, self._outside_sparse
        return self

    def present_name(self, path: str) -> str | None:
        """What a file or folder is called now, or None if it was deleted."""
        last = self.fate(path)
        return last.new_path if last and not last.is_unsure else path

    def former_names(self, path: str) -> list[str]:
        """A file's earlier names, but for any that another file has taken since."""
        names = [path]
        for departure in reversed(self.committed):
            if departure.new_path == names[-1]:
                names.append(departure.path)
        return [name for name in distinct(names[1:]) if not self.checkout.has(name)]

    def fate(self, path: str) -> Departure | None:
        """For a file or folder that is missing: its deletion, or its last renaming."""
        last = None
        for _ in range(50):
            if self.has(path):
                break
            last = self.latest.get(path) or self._of_folder(path.rstrip("/") + "/")
            if not last or not last.new_path:
                break
            path = last.new_path
        return last

    def _of_folder(self, folder: str) -> Departure | None:
        inside = [gone for gone in self.latest.values() if gone.path.startswith(folder)]
        last = max(inside, key=lambda gone: (bool(gone.new_path), gone.time), default=None)
        if last and last.new_path:
            new_folder = last.new_path.removesuffix(last.path.removeprefix(folder))
            return last._replace(path=folder, new_path=new_folder)
        return last


class BranchDepartures(Departures):
    """The same for a branch as it is committed, whichever is checked out."""

    @functools.cached_property
    def latest(self) -> dict[str, Departure]:
        found = _departures_since(self.checkout, "", [], seconds=60) or []
        return {departure.path: departure for departure in found}

    @functools.cached_property
    def files(self) -> set[str]:
        ask = ("ls-tree", "-r", "-z", "--name-only", str(self.checkout.head))
        return set(present((git(self.checkout.folder, *ask) or "").split("\0")))

    @functools.cached_property
    def _paths(self) -> set[str]:
        return with_folders(self.files)

    def has(self, path: str) -> bool:
        return path.rstrip("/") in self._paths

    def is_on_disk(self, path: str) -> bool:
        return False


def departures_in(around: Surroundings, checkout: Checkout) -> Departures:
    """A checkout's, which one command asks git for only once."""
    return around.departures.setdefault(checkout, Departures(checkout))


def with_former_names(files: Iterable[File], seconds: float = 5) -> list[File]:
    found = []
    for file in files:
        found.append(file)
        if file.checkout:
            names = Departures(file.checkout, seconds).former_names(file.path)
            found += [file._replace(path=name) for name in names]
    return found


def all_names_of(around: Surroundings, file: File) -> list[File]:
    """A file under this name, those that it had, and the one that it has now if it was renamed."""
    names = with_former_names([file])
    if file.checkout and not file.checkout.has(file.path):
        last = departures_in(around, file.checkout).fate(file.path)
        if last and last.new_path:
            names += with_former_names([file._replace(path=last.new_path)])
    return distinct(names)
