"""git's answers to the questions of telar.Code."""

from collections.abc import Iterable, Sequence

from telar import Aftermath, Checkout, Code, File, Lease, Lesson, Node, Place, ToReview, Visit, Work
from telar_extras.git.closing import own_lessons_now, put_in_doubt
from telar_extras.git.departures import Departures, all_names_of, departures_in
from telar_extras.git.lessons import anchor_lessons, check_against_code, check_against_main_branches
from telar_extras.git.places import misplaced_measures, starting_place
from telar_extras.git.survey import survey


class GitCode(Code):
    """What git shows of the code."""

    def starting_place(self, checkout: Checkout | None, folder: str) -> Place:
        return starting_place(checkout, folder)

    def work_done(self, lease: Lease, visits: Sequence[Visit]) -> list[Work]:
        return survey(self.call.around, lease, visits)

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
