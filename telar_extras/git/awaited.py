"""The closed blockers and parts whose work a checkout lacks, and how to get it."""

import shlex
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from telar import Checkout, Node, Tx, Unmerged, git, hop, machine_name, repository
from telar_extras.git.arrival import Arrivals, Fate
from telar_extras.git.branches import MainBranch, contains, main_branch
from telar_extras.git.imprints import Imprinted, imprinted_jobs

MOST_AWAITED = 200  # closed jobs that are looked for in one go; the latest
MOST_PASSED = 5  # jobs in a row that changed nothing, through which blockers are looked for
LONG_SETTLED = 30  # days since it closed, after which work on the main branch is taken to be here


class Awaited(NamedTuple):
    """The closed jobs that some others rest on."""

    by_job: dict[int, list[int]]
    imprinted: dict[
        int, Imprinted
    ]  # those of them that can be looked for, in the order they closed


def awaited_by(tx: Tx, jobs: Collection[int], checkout: Checkout) -> Awaited:
    """These jobs' closed parts, their blockers and their parents', and the blockers' parts.

    One that changed nothing, such as a review, stands for its own blockers.
    """
    ask = f"""WITH RECURSIVE above (semilla, id) AS (
            SELECT id, id FROM nodo WHERE id IN %(jobs)s
            UNION SELECT above.semilla, there.raiz FROM above {hop("above.id", ["parte_de"])}
        ), below (semilla, id, saltos) AS (
            SELECT id, id, 0 FROM nodo WHERE id IN %(jobs)s
            UNION SELECT above.semilla, there.raiz, 0
                FROM above {hop("above.id", ["bloqueado_por"])}
            UNION SELECT below.semilla, there.raiz, below.saltos
                FROM below {hop("below.id", ["parte_de"], back=True)} WHERE NOT here.descartado
            UNION SELECT below.semilla, there.raiz, below.saltos + 1
                FROM below {hop("below.id", ["bloqueado_por"])}
                WHERE here.cerrado IS NOT NULL AND NOT here.descartado
                AND below.saltos < {MOST_PASSED} AND NOT EXISTS (SELECT 1 FROM rastro
                    IGNORE INDEX (por_valor) WHERE nodo = here.id AND clase = 'obra')
        )
        SELECT below.semilla, n.id FROM below STRAIGHT_JOIN nodo n ON n.id = below.id
        WHERE n.id <> below.semilla AND n.cerrado IS NOT NULL AND NOT n.descartado
        GROUP BY below.semilla, n.id, n.cerrado
        ORDER BY n.cerrado DESC, n.id DESC LIMIT {MOST_AWAITED}"""
    pairs = tx.tuples(ask, jobs=jobs)[::-1] if jobs else []
    by_job: dict[int, list[int]] = {}
    for job, closed in pairs:
        by_job.setdefault(job, []).append(closed)
    order = [closed for _, closed in pairs]
    found = imprinted_jobs(tx, order, repository(tx, checkout).key) if order else {}
    return Awaited(by_job, {job: found[job] for job in order if job in found})


def lacking_at(arrivals: Arrivals, jobs: Iterable[Imprinted]) -> list[Imprinted]:
    """Those of these jobs whose work has never arrived, but for any that was reverted."""
    asked = {}
    for job in jobs:
        is_recent = job.integration is None and job.days_closed <= LONG_SETTLED
        if job.integration == "sin_integrar" or is_recent:
            asked[job.job] = job
    fates = arrivals.fates({job.job: job.imprint for job in asked.values()})
    return [job for job in asked.values() if fates[job.job] is Fate.LACKING]


class Ways:
    """Finds where a checkout can get the work that it lacks."""

    def __init__(self, checkout: Checkout, jobs: Collection[Imprinted]) -> None:
        self.checkout = checkout
        self.main: MainBranch | None = main_branch(checkout)
        form = "--format=%(refname:short) %(objectname)"
        listing = git(checkout.folder, "for-each-ref", form, "refs/heads", "refs/remotes") or ""
        self.tips = dict(line.split(" ") for line in listing.splitlines())
        self.remote = self.main.remote_name if self.main else None
        self.on_main: dict[int, str] = {}  # the name of the main branch that has it
        settled = {job.job: job.imprint for job in jobs if job.integration is None}
        for name in self.main.names if self.main and settled else ():
            for job, fate in Arrivals(checkout, self.tips[name]).fates(settled).items():
                if fate is Fate.ARRIVED:
                    self.on_main.setdefault(job, name)

    def revision(self, job: Imprinted) -> str | None:
        """What this clone has that brings the job's work, if anything does."""
        if job.job in self.on_main:
            return self.on_main[job.job]
        place = job.imprint["lugar"]
        commit = place["commit"]
        for name in (place["rama"], f"{self.remote}/{place['rama']}"):
            if name not in self.tips or name == self.checkout.branch:
                continue
            if self.tips[name] == commit and not job.imprint["sin_commit"]:
                return name
            arrivals = Arrivals(self.checkout, self.tips[name])
            if arrivals.fates({0: job.imprint})[0] is Fate.ARRIVED:
                return name
        is_known = commit and contains(self.checkout, commit, commit)
        is_of_use = is_known and not contains(self.checkout, "HEAD", str(commit))
        return commit if is_of_use else None

    def _is_in_its_clone(self, job: Imprinted) -> bool:
        """Whether its branch is still in another clone of this machine, where it was made."""
        place = job.imprint["lugar"]
        clone = job.imprint["clon"]
        if place["maquina"] != machine_name() or clone == self.checkout.main:
            return False
        return git(clone, "show-ref", "--verify", f"refs/heads/{place['rama']}") is not None

    def command(self, job: Imprinted) -> str | None:
        """The command that gets it."""
        if revision := self.revision(job):
            return shlex.join(["git", "merge", revision])
        branch = job.imprint["lugar"]["rama"]
        source = self.remote
        if job.integration is None and self.main:
            branch = self.main.name
        elif job.imprint["sin_commit"] == list(job.imprint["ficheros"]):
            return None
        elif self._is_in_its_clone(job):  # so it need not have been pushed
            source = job.imprint["clon"]
        return (
            shlex.join(["git", "pull", "--no-rebase", source, branch])
            if source and branch
            else None
        )


def as_unmerged(
    checkout: Checkout, jobs: Collection[Imprinted], nodes: Mapping[int, Node]
) -> list[Unmerged]:
    """What a briefing says of these jobs, which the checkout lacks."""
    ways = Ways(checkout, jobs)
    return [
        {
            "trabajo": nodes[job.job].nombre,
            "rama": job.imprint["lugar"]["rama"],
            "commit": job.imprint["lugar"]["commit"],
            "orden": ways.command(job),
            "lugar": job.imprint["lugar"],
            "sin_commit": job.imprint["sin_commit"],
        }
        for job in jobs
    ]
