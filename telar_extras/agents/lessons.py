"""Which lessons a tool call should be told."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from telar import (
    SCOPE,
    Checkout,
    Home,
    Lease,
    Lesson,
    Node,
    Told,
    Tx,
    digest,
    ids_of,
    load_lessons,
    present,
    repositories,
    repository,
    vouched_for,
    walk_sql,
)
from telar_extras.agents.acts import Act
from telar_extras.agents.stops import note_stop, sequel_of, stops_under, worn_out
from telar_extras.memory.finding import Findings, form_of

LESSONS_AT_A_CALL = 3
ROOM_AT_A_CALL = 4500  # characters of their texts
LESSONS_WEIGHED = 12  # of the best, in case the code shows that some no longer apply


def home_of_call(
    tx: Tx, lease: Lease, checkouts: Iterable[Checkout], named_nodes: Iterable[Node] = ()
) -> Home:
    """Whose lessons may come to a call: its checkouts', or if it has none its job's; and those on
    whatever its job works with, or it names."""
    ask = f"""{walk_sql("%s", out=SCOPE)}
        SELECT n.id, n.tipo, n.repo FROM w STRAIGHT_JOIN nodo n ON n.id = w.id"""
    scope = tx.tuples(ask, [lease.nodo])
    repos = [repository(tx, checkout).key for checkout in checkouts]
    repos = repos or present(repo for _, _, repo in scope)
    nodes = {node for node, kind, _ in scope if kind != "trabajo"} | set(ids_of(named_nodes))
    if nodes:  # a repository's own lessons stay at home, though a job may use two
        nodes -= {known.resource for key, known in repositories(tx).items() if key not in repos}
    return Home(repos, nodes)


class Caution(NamedTuple):
    """A lesson that bears on a call, and that its agent has not read."""

    lesson: Lesson
    form: str
    stops: bool  # else it comes with the call, which is an edit that can be undone
    is_about_command: bool

    @property
    def applies(self) -> bool:
        return self.is_about_command or not self.lesson["sin_ficheros"]


class LessonsForCall:
    """Picks the lessons to tell at a call, and learns from what follows a stop."""

    def __init__(self, tx: Tx, told: Told, act: Act, found: Findings) -> None:
        self.tx = tx
        self.told = told
        self.act = act
        self.found = found
        self.stops = stops_under(tx, told.lease)

    def note_sequels(self) -> None:
        for stop in self.stops:
            sequel = sequel_of(stop, self.act.fingerprint, self.found.get(stop.leccion, ()))
            if sequel > stop.desenlace:
                note_stop(self.tx, stop, sequel)

    def _answers_a_stop(self) -> bool:
        """Whether it is a stopped call, repeated or mended. That was promised to pass."""
        for stop in self.stops:
            is_mended = not stop.desenlace and self.act.commands and stop.leccion in self.found
            if is_mended or stop.llamada == self.act.fingerprint:
                return stop.leccion in self._known
        return False

    @functools.cached_property
    def _known(self) -> set[int]:
        return self.told.known_lessons()

    def _is_about_command(self, number: int) -> bool:
        return any(bearing.file is None for bearing in self.found[number])

    def _stops(self, number: int) -> bool:
        risks_its_file = any(bearing.file in self.act.at_risk for bearing in self.found[number])
        return risks_its_file or self._is_about_command(number)

    def cautions(self) -> tuple[list[Caution], int]:
        """The best lessons that are new to this conversation, and how many more there are."""
        if not self.found or self._answers_a_stop():
            return [], 0
        forms = {
            number: form_of(bearings)
            for number, bearings in self.found.items()
            if number not in self._known
        }
        silenced = self._silenced(forms)
        numbers = [number for number in forms if number not in silenced]
        numbers.sort(key=self._stops, reverse=True)
        cautions = [
            Caution(lesson, forms[number], self._stops(number), self._is_about_command(number))
            for number, lesson in load_lessons(self.tx, numbers[:LESSONS_WEIGHED]).items()
        ]
        return cautions, len(numbers) - len(cautions)

    def _silenced(self, forms: dict[int, str]) -> set[int]:
        """Which of these lessons keep being passed over in that form, and are no person's."""
        worn = worn_out(self.tx, forms)
        passed_over = [number for number, form in forms.items() if (number, digest(form)) in worn]
        ask = f"SELECT id FROM dato d WHERE id IN %s AND NOT {vouched_for('d.id', '0')}"
        return set(self.tx.column(ask, passed_over)) if passed_over else set()
