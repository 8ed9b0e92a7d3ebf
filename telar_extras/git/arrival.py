"""Whether a job's work has arrived at a commit, going by its imprint."""

import re
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum

from telar import Checkout, GitRun, chunks, distinct, grouped
from telar_extras.git.blobs import Edit, Versions, blobs_in, edits_in, marks_of, start_log
from telar_extras.git.imprints import FileImprint, Imprint

MOST_VERSIONS = 40  # of one file, that are read in search of a job's lines; the oldest
MOST_UNDOINGS = 5  # commits that are read to tell a move from a revert
MOST_AT_ONCE = 10  # processes of git


class Fate(Enum):
    ARRIVED = "it is here, or was and has since been rewritten"
    LACKING = "it has never been here"
    REVERTED = "it was here, and all is back as before"
    UNKNOWN = "git cannot tell"


class Arrivals:
    """Tells the fate of imprints at one commit of a clone."""

    def __init__(self, checkout: Checkout, commit: str | None = None) -> None:
        """With no `commit`, it is the checkout as it is, with what is not committed."""
        self.checkout = checkout
        self.commit = commit or checkout.head or "HEAD"
        self.looks_on_disk = commit is None
        self.versions = Versions(checkout)
        self.now: dict[str, str | None] = {}  # the version of each file that has been asked about

    def _shares(self, marks: Sequence[int], blob: str | None) -> float | None:
        """The part of these marks that a version has; None if that cannot be told."""
        own = self.versions.marks(blob)
        return sum(map(own.has, marks)) / len(marks) if own and marks else None

    def _shows(self, file: FileImprint, blob: str | None) -> bool:
        """Whether a version of a file has the job's work."""
        return blob == file["despues"] or (self._shares(file["puestas"], blob) or 0) > 0.5

    def _shows_any(self, file: FileImprint, blob: str | None) -> bool:
        return blob == file["despues"] or bool(self._shares(file["puestas"], blob))

    def _is_as_before(self, file: FileImprint, blob: str | None) -> bool:
        if blob == file["antes"]:
            return True
        has_none_of_it = self._shares(file["puestas"], blob) == 0
        return has_none_of_it and self._shares(file["quitadas"], blob) == 1

    def _can_tell(self, file: FileImprint, blob: str | None) -> bool:
        if blob in (file["antes"], file["despues"]):
            return True
        # A file that is gone may have taken the work under another name.
        return blob is not None and self._shares(file["puestas"], blob) is not None

    def _is_here(self, path: str, file: FileImprint) -> bool:
        if self._shows(file, self.now.get(path)):
            return True
        is_on_disk = self.looks_on_disk and (self.checkout.has(path) or file["despues"] is None)
        return is_on_disk and self._shows(file, self.versions.on_disk(path))

    def look(self, imprints: Iterable[Imprint]) -> bool:
        """Read the present versions of these imprints' files. It says whether git could."""
        files: list[tuple[str, FileImprint]] = []
        for imprint in imprints:
            files += imprint["ficheros"].items()
        new = distinct(path for path, _ in files if path not in self.now)
        found = blobs_in(self.checkout.folder, self.commit, new)
        if found is None:
            return False
        self.now |= {path: found.get(path) for path in new}
        self.versions.read(
            self.now[path]
            for path, file in files
            if self.now[path] not in (file["antes"], file["despues"])
        )
        return True

    def is_present(self, imprint: Imprint) -> bool:
        """Whether most of its files have the work now. This and the next need a `look` first."""
        files = imprint["ficheros"]
        return sum(self._is_here(path, file) for path, file in files.items()) > len(files) / 2

    def is_as_before(self, imprint: Imprint) -> bool:
        files = imprint["ficheros"].items()
        return all(self._is_as_before(file, self.now.get(path)) for path, file in files)

    def _start_history(self, imprints: Sequence[Imprint], bound: Sequence[str]) -> GitRun:
        paths: set[str] = set()
        for imprint in imprints:
            paths.update(imprint["ficheros"])
        which = ("--full-history", "--reverse", self.commit, *bound, "--", *sorted(paths))
        return start_log(self.checkout.folder, *which)

    def histories(self, imprints: Mapping[int, Imprint]) -> dict[int, list[Edit]]:
        """For each job, the edits here since it began, oldest first; if git can give them."""
        by_base = grouped(imprints, lambda job: imprints[job]["base"])
        histories: dict[int, list[Edit]] = {}
        for some_bases in chunks(by_base.items(), MOST_AT_ONCE):
            histories |= self._histories_since(dict(some_bases), imprints)
        return histories

    def _histories_since(
        self, by_base: Mapping[str | None, list[int]], imprints: Mapping[int, Imprint]
    ) -> dict[int, list[Edit]]:
        """The same for some jobs, by the commit that they began from. These are read at once."""
        logs = {}
        for base, jobs in by_base.items():
            bound = [f"^{base}"] if base else []
            logs[base] = self._start_history([imprints[job] for job in jobs], bound)
        histories = {}
        for base, jobs in by_base.items():
            log = logs[base].output()
            if log is None and b"bad object" in logs[base].complaint:  # so only dates can tell
                since = min(imprints[job]["desde"] for job in jobs)
                own = [imprints[job] for job in jobs]
                log = self._start_history(own, [f"--max-age={since}"]).output()
            if log is None:
                continue
            edits = list(edits_in(log))
            for job in jobs:
                histories[job] = [edit for edit in edits if edit.path in imprints[job]["ficheros"]]
        return histories

    def _has_been_here(self, path: str, file: FileImprint, edits: Sequence[Edit]) -> bool | None:
        """Whether a file has ever had the work; None if that cannot be told."""
        past = [edit.new for edit in edits if edit.path == path]
        if self._is_here(path, file) or file["despues"] in past:
            return True
        self.versions.read(past[:MOST_VERSIONS])
        if any(self._shows(file, blob) for blob in past):
            return True
        seen = [*past, self.now.get(path)]
        return False if all(self._can_tell(file, blob) for blob in seen) else None

    def _undoings(self, imprint: Imprint, edits: Sequence[Edit]) -> list[Edit]:
        """The edits that took a file from having some of the work to how it was before."""
        latest = edits[-MOST_VERSIONS:]
        self.versions.read([*(edit.old for edit in latest), *(edit.new for edit in latest)])
        undoings = []
        for edit in latest:
            file = imprint["ficheros"][edit.path]
            if self._shows_any(file, edit.old) and self._is_as_before(file, edit.new):
                undoings.append(edit)
        return undoings

    def _was_moved(self, imprint: Imprint, undoings: Sequence[Edit]) -> bool:
        """Whether the commits that took the work out put it in other files."""
        commits = distinct(edit.sha for edit in undoings)[-MOST_UNDOINGS:]
        listing = start_log(self.checkout.folder, "--no-walk", *commits, "--").output() or ""
        others = [edit for edit in edits_in(listing) if edit.path not in imprint["ficheros"]]
        if not others:
            return False
        flags = ("--format=", "-p", "-U0", "--no-renames", "--no-ext-diff", "--no-textconv")
        patch = GitRun(self.checkout.folder, "show", "--no-color", *flags, *commits, "--").data()
        if patch is None:  # so it cannot be ruled out
            return True
        added = marks_of(b"\n".join(re.findall(rb"(?m)^\+(.*)", patch))).lines
        new_versions = {edit.new for edit in others if edit.new}
        return any(
            file["despues"] in new_versions
            or len(added.intersection(file["puestas"])) > len(file["puestas"]) / 2
            for file in imprint["ficheros"].values()
        )

    def was_undone(self, imprint: Imprint, edits: Sequence[Edit]) -> bool:
        """Whether these edits took the work out of most of its files, and put it nowhere else."""
        undoings = self._undoings(imprint, edits)
        is_most = len({edit.path for edit in undoings}) > len(imprint["ficheros"]) / 2
        return is_most and not self._was_moved(imprint, undoings)

    @property
    def _is_shallow(self) -> bool:
        return not self.checkout.signs.roots

    def _fate_by_history(self, imprint: Imprint, edits: Sequence[Edit]) -> Fate:
        files = imprint["ficheros"].items()
        answers = [self._has_been_here(path, file, edits) for path, file in files]
        is_as_before = self.is_as_before(imprint)
        if answers.count(True) > answers.count(False):
            is_reverted = is_as_before and self.was_undone(imprint, edits)
            return Fate.REVERTED if is_reverted else Fate.ARRIVED
        if False not in answers or (not is_as_before and self._is_shallow):
            return Fate.UNKNOWN
        return Fate.LACKING

    def fates(self, imprints: Mapping[int, Imprint]) -> dict[int, Fate]:
        """The fate of each job's work."""
        fates = dict.fromkeys(imprints, Fate.UNKNOWN)
        if not (imprints and self.look(imprints.values())):
            return fates
        absent = {job: imprint for job, imprint in imprints.items() if not self.is_present(imprint)}
        fates |= dict.fromkeys(imprints.keys() - absent.keys(), Fate.ARRIVED)
        for job, edits in self.histories(absent).items():
            fates[job] = self._fate_by_history(imprints[job], edits)
        return fates
