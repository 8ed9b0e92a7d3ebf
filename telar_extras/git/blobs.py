"""The versions of files that git keeps, and what a version has in it."""

import binascii
import contextlib
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from telar import MIB, Checkout, GitRun, chunks, git, present, read_bytes

NO_FILE = 0  # the one mark of a file that is not there


def blobs_in(folder: str, commit: str, paths: Iterable[str]) -> dict[str, str] | None:
    """By path, the id of each of these that is an ordinary file in a commit; None if git fails."""
    blobs = {}
    for some_paths in chunks(paths, 200):
        listing = git(folder, "--literal-pathspecs", "ls-tree", "-z", commit, "--", *some_paths)
        if listing is None:
            return None
        for entry in present(listing.split("\0")):
            about, _, path = entry.partition("\t")
            if about.startswith("100"):
                blobs[path] = about.split()[2]
    return blobs


def read_blobs(folder: str, blobs: Iterable[str]) -> dict[str, bytes]:
    """The content of those that this clone has, and that are not huge."""

    def answers(flag: str, asked: Iterable[str]) -> bytes:
        question = "".join(f"{blob}\n" for blob in asked).encode()
        if not question:
            return b""
        return GitRun(folder, "cat-file", flag, feed=question).data(partly=True) or b""

    sizes = re.findall(r"(?m)^(\w+) blob (\d+)$", answers("--batch-check", blobs).decode())
    small = [blob for blob, size in sizes if int(size) <= MIB]
    batch = answers("--batch", small)
    heading = re.compile(rb"(\w+) blob (\d+)\n")
    contents = {}
    position = 0
    while found := heading.match(batch, position):
        end = found.end() + int(found[2])
        contents[found[1].decode()] = batch[found.end() : end]
        position = end + 1
    return contents


class Edit(NamedTuple):
    """What a commit did to a file. A version is None where there is no ordinary file."""

    sha: str
    parent: str | None
    path: str
    old: str | None
    new: str | None


def start_log(folder: str, *which: str) -> GitRun:
    """Start a `git log` whose output is for `edits_in`. It reads no file's content."""
    flags = ("--format=%x00%x00%H %P%x00", "--raw", "-z", "--root", "--no-abbrev", "--no-renames")
    return GitRun(folder, "--literal-pathspecs", "log", "--no-merges", *flags, *which)


def edits_in(log: str) -> Iterator[Edit]:
    entry = r":(?P<old_mode>\d+) (?P<new_mode>\d+) (?P<old>\w+) (?P<new>\w+) \w\0(?P<path>[^\0]+)"
    commits = re.split(r"\0\0([0-9a-f]{40,64}) (\w*)\0", log)[1:]
    for sha, parent, listing in chunks(commits, 3):
        for found in re.finditer(entry, listing):
            old = found["old"] if found["old_mode"].startswith("100") else None
            new = found["new"] if found["new_mode"].startswith("100") else None
            yield Edit(sha, parent or None, found["path"], old, new)


class Marks(NamedTuple):
    """Checksums of what a text has, whatever its spacing."""

    lines: set[int]
    joints: set[int]  # each two lines that follow one another, which show a line that was taken out

    def has(self, mark: int) -> bool:
        return mark in self.lines or mark in self.joints


def marks_of(content: bytes) -> Marks:
    lines = present(b"".join(line.split()) for line in content.splitlines())
    pairs = itertools.pairwise([b"", *lines, b""])
    joints = {binascii.crc32(b"\n".join(pair)) for pair in pairs}
    return Marks(set(map(binascii.crc32, lines)), joints)


class Versions:
    """Reads versions of a checkout's files, each once."""

    def __init__(self, checkout: Checkout) -> None:
        self.checkout = checkout
        self._marks: dict[str | None, Marks | None] = {None: Marks({NO_FILE}, set())}

    def read(self, blobs: Iterable[str | None]) -> None:
        new = present(set(blobs) - self._marks.keys())
        contents = read_blobs(self.checkout.folder, new)
        for blob in new:
            self._marks[blob] = marks_of(contents[blob]) if blob in contents else None

    def marks(self, blob: str | None) -> Marks | None:
        """Those of a version that has been read, unless it is huge or this clone lacks it."""
        return self._marks.get(blob)

    def on_disk(self, path: str) -> str | None:
        """Read a file as it is now, and give the id that git would give it."""
        whole = os.path.join(self.checkout.folder, path)
        if os.path.islink(whole) or not os.path.isfile(whole):
            return None
        with contextlib.suppress(OSError):
            if os.path.getsize(whole) <= MIB:
                content = read_bytes(whole) or b""
                algorithm = "sha256" if len(self.checkout.head or "") == 64 else "sha1"
                blob = hashlib.new(algorithm, b"blob %d\0" % len(content) + content).hexdigest()
                self._marks[blob] = marks_of(content)
                return blob
        ask = ("hash-object", "--no-filters", "--", path)
        return (git(self.checkout.folder, *ask) or "unreadable").strip()
