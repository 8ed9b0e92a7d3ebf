"""What git shows was done during a lease.

A commit is a job's if it can be reached now, and was made in one of its checkouts since it began.
An uncommitted file is if its content is not what it was then. What git cannot tell is doubtful.
"""

import functools
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from telar import (
    EPOCH,
    MOST_FILES,
    Checkout,
    Commit,
    GitRun,
    Lease,
    Place,
    Surroundings,
    Visit,
    Work,
    distinct,
    folder_of,
    git,
    machine_name,
    place_of,
    present,
)
from telar_extras.git.places import is_as_stamped
from telar_extras.git.reading import UNSURE, differing_files, read_commits, uncommitted

# Entries of git's reflog:
MAKES_A_COMMIT = r"commit|cherry-pick|revert|am\b"
REPLAYS_ONE = r"(?:rebase|pull).*\((?:pick|reword|edit|squash|fixup|continue)\)"
BRINGS_OTHERS = r"checkout|merge|pull|rebase|reset|clone|Branch|$"  # a new worktree's has no words
MOST_MOVES = 5000


class HeadMove(NamedTuple):
    """An entry of git's reflog."""

    sha: str
    time: int
    act: str  # such as "commit (amend)"
    subject: str


def read_reflog(folder: str) -> GitRun:
    flags = ("--walk-reflogs", f"-n{MOST_MOVES}", "--date=unix", "--format=%H %gd %gs")
    return GitRun(folder, "log", *flags, "HEAD", "--")


def head_moves(reflog: GitRun) -> list[HeadMove]:
    """The latest entries of a checkout's reflog, oldest first."""
    log = reflog.output() or ""
    moves = []
    for sha, moment, what in re.findall(r"^(\w+) \S*\{(\d+)\} (.*)", log, re.MULTILINE):
        act, _, subject = what.partition(": ")
        moves.append(HeadMove(sha, int(moment), act, subject))
    return moves[::-1]


class Inspection:
    """Works out what was done in a checkout since a lease `began`, there or elsewhere."""

    def __init__(
        self, checkout: Checkout, began: Place, gone: Collection[str], inherited: Collection[str]
    ) -> None:
        """`gone` are the branches of the lease's worktrees of it that have since been removed.

        `inherited` are the files that the job's earlier holders left uncommitted there.
        """
        self.inherited = inherited
        self.checkout = checkout
        self.folder = checkout.folder
        self.began = began
        self.gone = gone
        self.began_here = began["carpeta"] == checkout.folder
        self.start = began["commit"] if self.began_here else None
        self._reflog = read_reflog(checkout.folder)  # while `git status` runs
        self.doubtful: set[str] = set()

    @functools.cached_property
    def moves(self) -> list[HeadMove]:
        return head_moves(self._reflog)

    def _shas(self, *which: str) -> list[str]:
        return (git(self.folder, "rev-list", "--ignore-missing", *which, "--") or "").split()

    @functools.cached_property
    def _first_move(self) -> int:
        """How many of its moves came before the lease: by their count, or else by the clock."""
        count = self.began.get("movimientos") if self.began_here else None
        if count == 0:
            return 0
        is_whole = len(self.moves) < MOST_MOVES
        is_in_reach = count and is_whole and count <= len(self.moves)
        if count and is_in_reach and self.moves[count - 1].sha == self.start:
            return count
        second = int(self.began["desde"])
        earlier = [move for move in self.moves if move.time < second]
        if earlier:  # so it was in use before, and that very second could be either side
            for move in self.moves:
                if move.time == second and re.match(MAKES_A_COMMIT, move.act):
                    self.doubtful.add(move.sha)
        return len(earlier)

    def _made_here(self) -> list[str]:
        """The commits that were made in this checkout since the lease began."""
        moves = self.moves[self._first_move :]
        made = [move.sha for move in moves if re.match(MAKES_A_COMMIT, move.act)]
        replayed = [move.sha for move in moves if re.match(REPLAYS_ONE, move.act)]
        unexplained = self._unexplained(moves)
        self.doubtful.update(set(unexplained) - set(made))
        own = {*made, *self._own_replays([*made, *unexplained], replayed)}
        return [*(move.sha for move in moves if move.sha in own), *unexplained]

    def _own_replays(self, made: Sequence[str], replayed: Sequence[str]) -> Iterator[str]:
        """Of the commits that a rebase replayed, those that have what the lease had made.

        A commit keeps its author's date when it is reworded, or when others are squashed into it.
        One that is older, and has taken in a file of the lease's, is doubtful.
        """
        if not (made and replayed):
            return
        which = ("--ignore-missing", "--no-walk=unsorted", *distinct([*made, *replayed]))
        commits = {commit.sha: commit for commit in read_commits(self.folder, *which) or ()}
        originals = present(map(commits.get, made))
        for replay in present(map(commits.get, replayed)):
            files = set(replay.files)
            sources = [commit for commit in originals if files.intersection(commit.files)]
            sure = [commit for commit in sources if commit.sha not in self.doubtful]
            if any(commit.authored == replay.authored for commit in sure):
                yield replay.sha
            elif sources:
                self.doubtful.add(replay.sha)
                yield replay.sha

    def _unexplained(self, moves: Sequence[HeadMove]) -> list[str]:
        """The new commits that came in a way that the reflog does not tell, as with jj, or none."""
        ranges = []
        last = self.start
        if last is None and self._first_move:
            last = self.moves[self._first_move - 1].sha
        for move in moves:
            if last and not re.match(f"{MAKES_A_COMMIT}|{BRINGS_OTHERS}", move.act):
                ranges.append(f"{last}..{move.sha}")
            last = move.sha
        if self.checkout.head not in (None, last):
            ranges.append(f"{last}..HEAD" if last else "HEAD")
        new = ("--reverse", "--no-merges", f"--max-age={int(self.began['desde'])}")
        found = []
        for commits in ranges[-20:]:
            found += self._shas(*new, commits)
        return found

    def _merged_branches(self) -> Iterator[tuple[str, str]]:
        """Each local branch that it has merged since, with the range of commits that came."""
        for before, move in itertools.pairwise(self.moves[max(0, self._first_move - 1) :]):
            if move.act.startswith("merge "):
                name = move.act.removeprefix("merge ").removeprefix("refs/heads/")
                remotes = (git(self.folder, "remote") or "").split()
                if name.partition("/")[0] not in (*remotes, "FETCH_HEAD", "refs", "@{u}"):
                    yield name, f"{before.sha}..{move.sha}"

    def _made_in_live_checkouts(self) -> set[str]:
        listing = git(self.folder, "worktree", "list", "--porcelain") or ""
        made: set[str] = set()
        for folder in re.findall(r"(?m)^worktree (.*)", listing):
            making = f"{MAKES_A_COMMIT}|{REPLAYS_ONE}"
            moves = head_moves(read_reflog(folder))
            made.update(move.sha for move in moves if re.match(making, move.act))
        return made

    def _made_in_removed_worktrees(self) -> list[str]:
        """The commits that were made in worktrees that have since been removed.

        A worktree's reflog goes with it, so these are the new commits that no other explains.

        They are sure only if the lease was seen on their branch, and no remote has them.
        """
        ranges = [*self._merged_branches(), *((name, f"refs/heads/{name}") for name in self.gone)]
        if not ranges:
            return []
        since = (f"--max-age={int(self.began['desde'])}", f"^{self.began['commit'] or 'HEAD'}")
        explained = self._made_in_live_checkouts()
        found = []
        for branch, commits in ranges:
            new = [sha for sha in self._shas("--reverse", commits, *since) if sha not in explained]
            local = self._shas(commits, *since, "--not", "--remotes") if branch in self.gone else []
            self.doubtful.update(set(new) - set(local))
            found += new
        return found

    def _are_the_whole_way(self, commits: Sequence[Commit]) -> bool:
        """Whether these commits lead, one on another, from where the lease began to HEAD."""
        parents = [commit.parent for commit in commits]
        shas = [commit.sha for commit in commits]
        return self.began_here and [*parents, self.checkout.head] == [self.start, *shas]

    def _commits(self, shas: Iterable[str]) -> list[Commit]:
        """Of these commits, those that can be reached now and could not when the lease began."""
        made = distinct(shas)[-MOST_FILES:]
        if not made:
            return []
        commits = read_commits(self.folder, "--ignore-missing", "--no-walk=unsorted", *made) or []
        if self._are_the_whole_way(commits):
            return commits
        lost = self._shas(*made, "--not", "HEAD", "--branches", "--tags", "--remotes")
        first = self.began["commit"]
        old = set(made) - set(self._shas(*made, f"^{first}")) if first else set()
        excluded = old.union(lost)
        commits = [commit for commit in commits if commit.sha not in excluded]
        if commits and self.start and self._shas("-n1", self.start, f"^{commits[-1].sha}"):
            return list(map(self._without_older_work, commits))
        return commits

    def _without_older_work(self, commit: Commit) -> Commit:
        """A commit without the files that it has only by amending or squashing earlier ones."""
        differing = differing_files(self.folder, str(self.start), commit.sha)
        files = [path for path in commit.files if differing is None or path in differing]
        return commit._replace(files=files)

    def _has_changed(self, path: str) -> bool:
        """Whether a file that is uncommitted now has changed since the lease began.

        If how it was then is not known, its date decides.
        """
        whole_path = os.path.join(self.folder, path)
        if self.began_here:
            if earlier := self.began["pendientes"].get(path):
                return not is_as_stamped(whole_path, earlier)
            if not self.began.get("incompleto"):  # so it was as committed
                return True
            self.doubtful.add(path)
        try:
            return os.lstat(whole_path).st_mtime >= self.began["desde"]
        except OSError:  # it was deleted
            return True

    def _files(self, states: Mapping[str, str], commits: Sequence[Commit]) -> list[str]:
        """Which of the uncommitted files are this lease's work.

        `states` has git's letters for each, and `commits` are the lease's own.
        """
        tracked = [path for path, state in states.items() if state != "??"]
        others = set()
        if tracked and self.checkout.is_merging:  # those that the other side changed are its work
            others = differing_files(self.folder, "HEAD...MERGE_HEAD") or set()
            contested = {path for path in others & set(tracked) if states[path][1] != " "}
            self.doubtful |= contested
            others -= contested
        if tracked and self.start and not self._are_the_whole_way(commits):  # as by `reset --soft`
            differing = differing_files(self.folder, self.start)
            others |= set() if differing is None else set(tracked) - differing
        self.doubtful.update(path for path, state in states.items() if state == UNSURE)
        return [path for path in states if path not in others and self._has_changed(path)]

    def work_of_removed_worktrees(self) -> Work:
        place: Place = {**place_of(self.checkout, self.folder), "pendientes": {}}
        commits = self._commits(self._made_in_removed_worktrees())
        return Work(self.checkout, place, commits, [], self.doubtful)

    def work(self) -> Iterator[Work]:
        """What was done here. Commits on a branch that the checkout has left are given apart."""
        states = uncommitted(self.checkout)
        commits = self._commits([*self._made_in_removed_worktrees(), *self._made_here()])
        files = self._files(states or {}, commits)
        place = place_of(self.checkout, self.folder)
        still_left = [path for path in self.inherited if path in (states or ())]
        place["pendientes"] = dict.fromkeys([*files, *still_left][:MOST_FILES], "")
        place["incompleto"] = states is None
        if commits and commits[-1].sha != self.checkout.head:
            last = commits[-1].sha
            ask = ("for-each-ref", "--format=%(refname:short)", "--contains", last, "refs/heads")
            branches = (git(self.folder, *ask) or "").split()
            if branches and self.checkout.branch not in branches:
                left: Place = {**place, "rama": branches[0], "commit": last, "pendientes": {}}
                yield Work(self.checkout, left, commits, [], self.doubtful)
                commits = []
        yield Work(self.checkout, place, commits, files, self.doubtful)


def _with_submodules(starts: Iterable[Place]) -> Iterator[Place]:
    for place in starts:
        yield place
        yield from _with_submodules(place.get("submodulos", ()))


def _beginnings(visited: Iterable[Place]) -> tuple[dict[str, Place], defaultdict[str, list[str]]]:
    """How each checkout was when a lease first came to it, by its folder.

    Worktrees that have since been removed are given apart: their branches, by main checkout.
    """
    starts: dict[str, Place] = {}
    gone: defaultdict[str, list[str]] = defaultdict(list)
    for place in _with_submodules(visited):
        if "principal" in place and not os.path.exists(os.path.join(place["carpeta"], ".git")):
            gone[place["principal"]] += present([place["rama"]])
        elif "desde" in place:
            starts.setdefault(place["carpeta"], place)
    return starts, gone


def _left_in(checkout: Checkout, visits: Iterable[Visit]) -> Collection[str]:
    """The files that a job last left uncommitted in a checkout."""
    left: Collection[str] = ()
    for visit in visits:
        if visit.clase == "cambios" and folder_of(visit.place) == (machine_name(), checkout.folder):
            left = visit.place.get("pendientes", ())
    return left


def survey(around: Surroundings, lease: Lease, visits: Sequence[Visit]) -> list[Work]:
    """Ask git about this machine's checkouts that a lease has been in, and last the caller's."""
    visited = [
        visit.place
        for visit in visits
        if visit.reserva == lease.id and visit.place["maquina"] == machine_name()
    ]
    if not visited or "desde" not in visited[0]:
        return []
    entered = distinct(place["carpeta"] for place in visited if place["repositorio"])[:5]
    starts, gone = _beginnings(place for place in visited if place["carpeta"] in entered)
    own = around.checkout()
    checkouts = distinct(present([*map(around.checkout, [*entered, *starts, *gone]), own]))
    checkouts.sort(key=lambda checkout: checkout == own)
    found: list[Work] = []
    for checkout in checkouts:
        began = starts.get(checkout.folder, visited[0])
        inherited = _left_in(checkout, visits)
        inspection = Inspection(checkout, began, gone[checkout.folder], inherited)
        if checkout == own or checkout.folder in (*entered, *starts):
            found += inspection.work()
        else:  # it has only received the work of a worktree
            found.append(inspection.work_of_removed_worktrees())
    return found


def survey_lapsed(lease: Lease, visits: Sequence[Visit]) -> list[Work]:
    """The same for another's lease, which lapsed. What has changed since then is doubtful."""
    lapsed = (lease.hasta - EPOCH).total_seconds()
    found = []
    for work in survey(Surroundings(None), lease, visits):
        later = {commit.sha for commit in work.commits if commit.time > lapsed}
        for path in work.files:
            whole = os.path.join(work.checkout.folder, path)
            if not os.path.lexists(whole) or os.lstat(whole).st_mtime > lapsed:
                later.add(path)
        found.append(work._replace(doubtful=later.union(work.doubtful)))
    return found
