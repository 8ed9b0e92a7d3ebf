"""git's answers to the questions of telar.Code."""

import contextlib
from collections.abc import Callable, Iterable, Sequence

from telar import (
    CHOICE,
    Aftermath,
    Checkout,
    Code,
    Delivery,
    File,
    Lease,
    Lesson,
    Node,
    Place,
    ToReview,
    Trace,
    Tx,
    Unavailable,
    Unmerged,
    Visit,
    Work,
    Worked,
    load,
    repository,
    sure_traces,
    transact,
)
from telar_extras.git.arrival import Arrivals
from telar_extras.git.awaited import Awaited, as_unmerged, awaited_by, lacking_at
from telar_extras.git.closing import own_lessons_now, put_in_doubt
from telar_extras.git.departures import Departures, all_names_of, departures_in
from telar_extras.git.imprints import take_imprint, workplace_of
from telar_extras.git.integration import is_on_main
from telar_extras.git.lessons import anchor_lessons, check_against_code, check_against_main_branches
from telar_extras.git.places import misplaced_measures, starting_place
from telar_extras.git.survey import survey, survey_lapsed

FIRST_LOOK = 10  # free jobs; if none of those is premature, the rest need no look


class GitCode(Code):
    """What git shows of the code."""

    def starting_place(self, checkout: Checkout | None, folder: str) -> Place:
        return starting_place(checkout, folder)

    def work_done(self, lease: Lease, visits: Sequence[Visit]) -> list[Work]:
        return survey(self.call.around, lease, visits)

    def work_left(self, lease: Lease, visits: Sequence[Visit]) -> list[Work]:
        return survey_lapsed(lease, visits)

    def delivery(self, worked: Worked) -> Delivery:
        def read(tx: Tx) -> tuple[str, list[Trace]]:
            return repository(tx, checkout).key, sure_traces(tx, worked)

        workplace = workplace_of(self.call, worked)
        if workplace is None:
            return Delivery()
        checkout = workplace.checkout
        repo, traces = transact(self.call, read, writing=False)
        files = {trace.valor for trace in traces if trace.clase == "fichero"}
        pending = set(workplace.place.get("pendientes", ()))
        for work in worked.found:
            pending.update(work.place.get("pendientes", ()))
        uncommitted = sorted(pending & files)
        own = [trace for trace in traces if trace.repo == repo]
        imprint = take_imprint(workplace, worked, own)
        if imprint is None:
            return Delivery(uncommitted)
        is_in_review = is_on_main(checkout, imprint) is False
        return Delivery(uncommitted, checkout, imprint, is_in_review)

    def premature(self, checkout: Checkout, jobs: Callable[[Tx, int], list[int]]) -> set[int]:
        def among(most: int) -> set[int]:
            def read(tx: Tx) -> Awaited:
                return awaited_by(tx, jobs(tx, most), checkout)

            awaited = transact(self.call, read, writing=False)
            lacking = {job.job for job in lacking_at(arrivals, awaited.imprinted.values())}
            return {job for job, closed in awaited.by_job.items() if lacking.intersection(closed)}

        arrivals = Arrivals(checkout)
        return among(FIRST_LOOK) and among(CHOICE)

    def missing_work(self, checkout: Checkout, job: int) -> tuple[list[Unmerged], list[Node]]:
        def read(tx: Tx) -> tuple[Awaited, dict[int, Node]]:
            awaited = awaited_by(tx, [job], checkout)
            return awaited, load(tx, awaited.imprinted)

        with contextlib.suppress(Unavailable):
            awaited, nodes = transact(self.call, read, writing=False, retry=False)
            lacking = lacking_at(Arrivals(checkout), awaited.imprinted.values())
            reverted = [node for node in nodes.values() if node.integracion == "revertido"]
            return as_unmerged(checkout, lacking, nodes) if lacking else [], reverted
        return [], []

    def misplaced_measures(
        self, visits: Sequence[Visit], found: Sequence[Work], lease: int
    ) -> list[str]:
        return list(misplaced_measures(visits, found, lease))

    def names_of(self, file: File) -> list[File]:
        return all_names_of(self.call.around, file)

    def departures(self, checkout: Checkout) -> Departures:
        return departures_in(self.call.around, checkout).asked_now()

    def anchor(self, lessons: Sequence[Lesson]) -> None:
        anchor_lessons(self.call, lessons)

    def check(self, lessons: Iterable[Lesson], anywhere: bool = False) -> None:
        check_against_code(self.call, lessons, anywhere)

    def check_on_main_branches(self, lessons: Sequence[Lesson]) -> None:
        check_against_main_branches(self.call, lessons)

    def review(self, job: Node, checkout: Checkout, aftermath: Aftermath) -> list[ToReview]:
        intact, overtaken = own_lessons_now(self.call, aftermath)
        anchor_lessons(self.call, intact)
        return put_in_doubt(self.call, job, checkout, aftermath, overtaken)
