"""The worktree and the branch in which a shift has a job worked."""

import contextlib
import itertools
import os
import re
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from telar import (
    BadInput,
    Checkout,
    Node,
    Place,
    TelarError,
    digest,
    file_lock,
    first_of,
    git,
    machine_name,
    make_home,
    present,
    private_folder,
    read_checkout,
    repository_name,
    run_limited,
    slug,
    squeeze,
)
from telar_extras.git.arrival import Arrivals, Fate
from telar_extras.git.awaited import Ways, lacking_at
from telar_extras.git.branches import main_branch, main_tips
from telar_extras.git.imprints import Imprinted
from telar_extras.git.reading import uncommitted

GIT_TIME = 1800  # seconds, for a checkout that has much to fetch or to filter
STAND_IN = ("-c", "user.name=telar", "-c", "user.email=telar@localhost")


class GitFailure(TelarError):
    """git could not make a worktree."""


def change(folder: str, *words: str) -> str | None:
    """Run a git command that writes, with the user's own settings. It gives any complaint."""
    place = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    unset = itertools.chain.from_iterable(("-u", name) for name in place)
    ran = run_limited(["env", *unset, "git", "-C", folder, *words], GIT_TIME, {})
    return None if ran.status == 0 else squeeze(ran.err or ran.out) or "It took too long."


class Worktree(NamedTuple):
    folder: str
    branch: str


class Worktrees:
    """Those of one clone. They are in telar's home, outside the person's checkout."""

    def __init__(self, checkout: Checkout) -> None:
        self.checkout = checkout
        name = f"{slug(repository_name(checkout.main))}-{digest(checkout.main)[:6]}"
        shifts = private_folder(os.path.join(os.path.realpath(make_home()), "turnos"))
        self.folder = private_folder(os.path.join(shifts, name))
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """git fails if it lists a worktree that another process is still making."""
        with self._lock, file_lock(os.path.join(self.folder, "cerrojo")):
            yield

    def main_tip(self) -> str:
        tip = first_of(main_tips(self.checkout))
        if tip is None:
            message = "This repository has no main branch from which to start."
            raise BadInput(message, "Commit on a branch called main or master.")
        return tip

    def _tip_of(self, revision: str) -> str | None:
        ask = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        return (git(self.checkout.folder, *ask) or "").strip() or None

    def _checked_out(self) -> dict[str, str]:
        """The folder in which each branch is, by its name."""
        listing = git(self.checkout.folder, "worktree", "list", "--porcelain") or ""
        pairs = re.findall(r"(?m)^worktree (.*)\nHEAD \w+\nbranch refs/heads/(.*)", listing)
        return {branch: folder for folder, branch in pairs}

    def _add(self, folder: str, *words: str) -> None:
        if complaint := change(self.checkout.folder, "worktree", "add", "--quiet", folder, *words):
            raise GitFailure(f"git could not make a worktree: {complaint}", "Mend that first.")

    def _free_name(self, job: Node) -> str:
        plain = "-".join(re.findall(r"[a-z0-9]+", f"{job.id} {slug(job.nombre)}"))
        for name in itertools.chain([plain], (f"{plain}-{count}" for count in itertools.count(2))):
            is_taken = os.path.lexists(os.path.join(self.folder, name))
            if not is_taken and not self._tip_of(f"refs/heads/turno/{name}"):
                break
        return name

    def has(self, place: Place) -> bool:
        """Whether a place is, or was, one of these."""
        is_here = place["maquina"] == machine_name()
        return is_here and os.path.dirname(place["carpeta"]) == self.folder

    def _resumed(self, place: Place) -> Worktree | None:
        """The worktree in which a shift last had a job, unless another has taken its branch."""
        folder = place["carpeta"]
        branch = place["rama"]
        if not branch or not self.has(place):
            return None
        where = self._checked_out().get(branch)
        if where == folder and os.path.isdir(folder):
            return Worktree(folder, branch)
        if where == folder:  # someone deleted it, and git still lists it
            change(self.checkout.folder, "worktree", "remove", folder)
        elif where or os.path.lexists(folder) or not self._tip_of(f"refs/heads/{branch}"):
            return None
        self._add(folder, branch)
        return Worktree(folder, branch)

    def _start_for(self, place: Place | None) -> str:
        """Where a job's earlier work is, if this clone has that; or else the main branch."""
        main = main_branch(self.checkout)
        if place is None or main is None or place["rama"] == main.name:
            return self.main_tip()
        branches = (
            f"refs/heads/{place['rama']}",
            f"refs/remotes/{main.remote_name}/{place['rama']}",
        )
        tips = map(self._tip_of, present([*branches, place["commit"]]))
        return first_of(present(tips)) or self.main_tip()

    def open(self, job: Node, earlier: Sequence[Place]) -> Worktree:
        """A worktree for a job. `earlier` are the places where its work is, the latest last.

        A branch that a shift did not make is never moved: the job goes on from it, in a new one.
        """
        last = first_of(reversed(earlier))
        with self._alone():
            if resumed := last and self._resumed(last):
                return resumed
            name = self._free_name(job)
            made = Worktree(os.path.join(self.folder, name), f"turno/{name}")
            self._add(made.folder, "--no-track", "-b", made.branch, self._start_for(last))
            return made

    @contextlib.contextmanager
    def trial(self) -> Iterator[str]:
        """The folder of a worktree of the main branch, in which nobody works."""
        folder = os.path.join(self.folder, f"prueba-{os.getpid()}")
        with self._alone():
            self._add(folder, "--detach", self.main_tip())
        try:
            yield folder
        finally:
            with self._alone():
                change(self.checkout.folder, "worktree", "remove", "--force", folder)

    def remove_if_clean(self, worktree: Worktree) -> bool:
        """Its branch stays. One that has left that may have commits which are on no other."""
        checkout = read_checkout(worktree.folder)
        if checkout is None or checkout.branch is None or uncommitted(checkout) != {}:
            return not os.path.isdir(worktree.folder)
        with self._alone():
            return change(self.checkout.folder, "worktree", "remove", worktree.folder) is None


def _to_merge(checkout: Checkout, blockers: Sequence[Imprinted]) -> list[Imprinted]:
    """Those whose work it lacks; and of those in review, any that it may lack."""
    arrivals = Arrivals(checkout, checkout.head)
    in_review = {job.job: job.imprint for job in blockers if job.integration == "sin_integrar"}
    fates = arrivals.fates(in_review)
    wanted = {job for job, fate in fates.items() if fate in (Fate.LACKING, Fate.UNKNOWN)}
    settled = (job for job in blockers if job.integration is None)
    wanted.update(job.job for job in lacking_at(arrivals, settled))
    return [job for job in blockers if job.job in wanted]


def merge_blockers(worktree: Worktree, blockers: Sequence[Imprinted]) -> list[str]:
    """Merge in the work that a worktree lacks, and give the revisions that are left to its agent.

    Those are the ones that conflict; or all, if an earlier try left files uncommitted there.
    """
    checkout = read_checkout(worktree.folder) if blockers else None
    lacking = _to_merge(checkout, blockers) if checkout else []
    if not (checkout and lacking):
        return []
    ways = Ways(checkout, lacking)
    is_clean = uncommitted(checkout) == {} and not checkout.is_merging
    identity = () if git(worktree.folder, "var", "GIT_COMMITTER_IDENT") else STAND_IN
    left = []
    for revision in dict.fromkeys(map(ways.revision, lacking)):
        if revision is None:  # it is on another machine, as the briefing will say
            continue
        merging = (*identity, "merge", "--ff", "--no-edit", "--end-of-options", revision)
        if not is_clean:
            left.append(revision)
        elif change(worktree.folder, *merging):
            change(worktree.folder, "merge", "--abort")
            left.append(revision)
    return left
