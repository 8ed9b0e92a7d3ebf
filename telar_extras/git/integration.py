"""Following a repository's main branch: which closed jobs it has taken in, or reverted."""

import contextlib
import functools
import json
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from telar import (
    Call,
    Checkout,
    Database,
    TelarError,
    Tx,
    Unavailable,
    as_git,
    chunks,
    compact,
    digest,
    git,
    home_path,
    one_connection,
    present,
    read_bytes,
    record_integration,
    repository,
    transact,
    write_scratch,
)
from telar_extras.git.arrival import Arrivals, Fate
from telar_extras.git.branches import main_tips
from telar_extras.git.imprints import Imprint, Imprinted, imprinted_jobs
from telar_extras.git.reading import clones_on_this_machine

MOST_COMMITS = 500  # of the main branch, whose files are looked at in one go
MOST_CLONES = 10
MOST_JOBS = 300  # that are judged in one go; the latest


class Followed(NamedTuple):
    """How far a clone's main branch has been followed. It is kept in telar's home."""

    tips: list[str]
    last_mark: int  # the jobs that came into review up to this mark have been judged


def _read_followed(path: str) -> Followed:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return Followed(*json.loads(read_bytes(path) or b""))
    return Followed([], 0)


def is_on_main(checkout: Checkout, imprint: Imprint) -> bool | None:
    """Whether the main branch has had a job's work; None if that cannot be told."""
    fates = [Arrivals(checkout, tip).fates({0: imprint})[0] for tip in main_tips(checkout)]
    if Fate.ARRIVED in fates:
        return True
    return False if Fate.LACKING in fates or Fate.REVERTED in fates else None


def _touched_files(checkout: Checkout, tips: Iterable[str], earlier: Iterable[str]) -> set[str]:
    flags = ("--format=", "--name-only", "-z", "--no-renames", "--ignore-missing")
    which = (f"-{MOST_COMMITS}", "--first-parent", "-m", *tips, "--not", *earlier, "--")
    names = git(checkout.folder, "log", *flags, *which) or ""
    return {name.lstrip("\n") for name in present(names.split("\0"))}


def _jobs_to_judge(
    tx: Tx, checkout: Checkout, touched: Collection[str], after_mark: int
) -> tuple[dict[int, Imprinted], int]:
    """The jobs that changed any of these files, or are newly in review; and the last such mark."""
    repo = repository(tx, checkout).key
    in_review = """SELECT nodo, id FROM marca FORCE INDEX (abiertas)
        WHERE clase = 'sin_integrar' AND baja IS NULL AND id > %s"""
    marks: dict[int, int] = dict(tx.tuples(in_review, after_mark))
    changed = f"""SELECT DISTINCT t.nodo FROM rastro t FORCE INDEX (por_valor)
        WHERE t.clase = 'fichero' AND t.valor IN %s AND t.repo = %s AND EXISTS (
            SELECT 1 FROM rastro IGNORE INDEX (por_valor) WHERE nodo = t.nodo AND clase = 'obra')
        ORDER BY t.nodo DESC LIMIT {MOST_JOBS}"""
    authors: set[int] = set()
    for paths in chunks(touched, 2000):
        authors.update(tx.column(changed, paths, repo))
    jobs = {*sorted(authors)[-MOST_JOBS:], *marks}
    return imprinted_jobs(tx, jobs, repo), max(marks.values(), default=after_mark)


def _news_at(arrivals: Arrivals, jobs: Mapping[int, Imprinted]) -> dict[int, str | None]:
    """The new `integracion` of each job for which a tip of the main branch shows one.

    This clone may be behind, so what it merely lacks changes nothing.
    """
    if not arrivals.look(job.imprint for job in jobs.values()):
        return {}
    unsettled = {}
    redone = {}
    for job, integration, _, imprint in jobs.values():
        if integration == "revertido":
            if arrivals.is_present(imprint):
                redone[job] = imprint
        elif integration == "sin_integrar" or arrivals.is_as_before(imprint):
            unsettled[job] = imprint
    news: dict[int, str | None] = {}
    for job, fate in arrivals.fates(unsettled).items():
        if fate is Fate.REVERTED:
            news[job] = "revertido"
        elif fate is Fate.ARRIVED and jobs[job].integration:
            news[job] = None
    for job, edits in arrivals.histories(redone).items():
        if arrivals.was_undone(redone[job], edits):  # or else this clone has yet to see the revert
            news[job] = None
    return news


def _record(tx: Tx, checkout: Checkout, judged: Imprinted, integration: str | None) -> None:
    """Record what git shows, unless the job has changed since it was read."""
    now = imprinted_jobs(tx, [judged.job], repository(tx, checkout).key).get(judged.job)
    if now and (now.integration, now.imprint) == (judged.integration, judged.imprint):
        tx.job = judged.job
        record_integration(tx, judged.job, integration)


def _follow_clone(call: Call, checkout: Checkout, even_if_still: bool) -> None:
    """Record what a clone's main branch has done with closed jobs since it was last followed.

    With `even_if_still`, a branch that has not moved is asked about jobs that closed elsewhere.
    """
    path = home_path("principal", digest(f"{Database(call.caller.url).address} {checkout.main}"))
    followed = _read_followed(path)
    tips = main_tips(checkout)
    has_moved = tips != followed.tips
    if not tips or not (has_moved or even_if_still):
        return
    touched = _touched_files(checkout, tips, followed.tips) if has_moved else set()
    read = functools.partial(
        _jobs_to_judge, checkout=checkout, touched=touched, after_mark=followed.last_mark
    )
    with contextlib.suppress(Unavailable):  # the next command tries again
        jobs, last_mark = transact(call, read, writing=False, retry=False, wake=call.patient)
        news: dict[int, str | None] = {}
        for tip in tips if jobs else ():
            news |= _news_at(Arrivals(checkout, tip), jobs)
        for job, integration in news.items():
            work = functools.partial(
                _record, checkout=checkout, judged=jobs[job], integration=integration
            )
            transact(as_git(call), work, writing=True, retry=False)
        if Followed(tips, last_mark) != followed:
            with contextlib.suppress(OSError, TelarError):
                write_scratch(path, compact(Followed(tips, last_mark)).encode())


def follow(call: Call, everywhere: bool) -> None:
    """The same for the caller's clone; with `everywhere`, also for the last few that were seen."""
    folders = [*clones_on_this_machine()][-MOST_CLONES:] if everywhere else []
    checkouts = present(map(call.around.checkout, [*folders, "."]))
    with one_connection(call):
        for checkout in {checkout.main: checkout for checkout in checkouts}.values():
            _follow_clone(call, checkout, even_if_still=everywhere)
