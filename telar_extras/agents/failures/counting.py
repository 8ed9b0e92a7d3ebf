"""Counting the errors that job after job meets, and what worked in their place.

Nobody writes these down, so telar counts them: in one repository, on one machine.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import NamedTuple

from telar import (
    Argv,
    Lease,
    Recurring,
    Tx,
    compact,
    distinct,
    first_of,
    machine_name,
    storable,
    words_of,
)
from telar_extras.agents.failures.errors import (
    FAILURE_TEXT,
    command_form,
    error_key,
    failure_pattern,
)
from telar_extras.agents.failures.record import (
    FailureStory,
    KnownFailure,
    Meeting,
    as_recurring,
    select_failures,
    vote_for_fix,
)
from telar_extras.agents.failures.redaction import DROPPED, Redaction

RECURRING = ((3, 5), (5, 20))  # an error recurs if it has met so many of the last so many jobs
USUAL = ((3, 5), (6, 10))  # and is no slip of one agent's if it has met most
TRIES_WATCHED = 3  # calls after a failure, among which one may be what worked in its place


class ShellResult(NamedTuple):
    """A shell call that has ended."""

    commands: Sequence[Argv]  # those of it that act
    error: str | None
    passed: bool
    others: Sequence[Argv] = ()  # the rest, which may have fed those a password
    folders: Sequence[str] = ()  # its checkout, and then the folders in which it ran

    def culprit(self) -> Argv:
        """The command that the error names, or else the last."""
        words = set(words_of(self.error or ""))
        named_ones = [
            argv for argv in self.commands if words & set(words_of(command_form(argv))[-1:])
        ]
        return (named_ones or list(self.commands))[-1]


def is_stand_in(failed: str, argv: Argv) -> bool:
    """Whether it looks like another way to do what failed: the same operand, or a like name."""
    words = failed.split()
    operands = {word for word in words[1:] if not word.startswith("-") or word == "-"}
    shared = operands.intersection(argv[1:]) - {DROPPED}
    names = [name for name in words_of(command_form(argv)) if len(name) > 3]
    others = [name for name in words_of(command_form(words)) if len(name) > 3]
    return bool(shared) or any(
        a != b and (a in b or b in a) for a, b in itertools.product(names, others)
    )


class FailureCount:
    """Takes in how one shell call ended. It only makes notes, so it needs no lock."""

    def __init__(self, tx: Tx, lease: Lease, repo: str, result: ShellResult) -> None:
        self.tx = tx
        self.lease = lease
        self.repo = repo
        self.result = result
        self.redaction = Redaction(result.folders)
        for argv in (*result.commands, *result.others):
            self.redaction.line(argv)
        self.error = None
        if result.error:  # it is cut with no mark, so that it is still a piece of what was printed
            self.error = self.redaction.masked(storable(tx, result.error))[:FAILURE_TEXT]

    def _line(self, argv: Argv) -> str:
        return self.redaction.line(storable(self.tx, list(argv)))

    def _save(self, failure: KnownFailure) -> None:
        row = (failure.estado, failure.fecha, compact(failure.cuerpo))
        if failure.numero:
            update = "UPDATE fallo SET estado = %s, fecha = %s, cuerpo = %s WHERE numero = %s"
            self.tx.note(f"{update} AND estado <> 'descartado'", *row, failure.numero)
        else:
            insert = (
                "INSERT IGNORE INTO fallo (repo, maquina, clave, estado, fecha, cuerpo) VALUES %s"
            )
            self.tx.note(insert, (failure.repo, failure.maquina, failure.clave, *row))

    def _own_meeting(self, story: FailureStory) -> Meeting | None:
        return first_of(
            meeting for meeting in story["encuentros"] if meeting["trabajo"] == self.lease.nodo
        )

    def _has_met(self, meetings: Iterable[Meeting], thresholds: Sequence[tuple[int, int]]) -> bool:
        """Whether these are so many of the last so many jobs, by any threshold."""
        leases = {meeting["reserva"] for meeting in meetings}
        if len(leases) < min(least for least, _ in thresholds):
            return False
        ask = """SELECT reserva FROM lugar FORCE INDEX (por_repo)
            WHERE repo = %s AND clase = 'inicio'
            AND JSON_UNQUOTE(JSON_EXTRACT(cuerpo, '$.maquina')) = %s ORDER BY id DESC LIMIT 20"""
        recent = distinct([self.lease.id, *self.tx.column(ask, self.repo, machine_name())])
        return any(len(leases.intersection(recent[:last])) >= least for least, last in thresholds)

    def _counted(self, failure: KnownFailure, meeting: Meeting) -> KnownFailure:
        """The failure, with this job among those that met it. A cured one recurs at once."""
        if not meeting["cuenta"]:
            meeting["cuenta"] = True
            failure.cuerpo["trabajos"] += 1
        counted = [other for other in failure.cuerpo["encuentros"] if other["cuenta"]]
        if failure.estado == "visto" and not self._has_met(counted, RECURRING):
            return failure
        return failure._replace(estado="repetido")

    def _first_of_its_kind(self, error: str) -> KnownFailure:
        story = FailureStory(
            error=error, orden="", forma="", trabajos=0, encuentros=[], arreglos={}, pases=[]
        )
        key = error_key(error)
        return KnownFailure(0, self.repo, machine_name(), key, "visto", self.tx.now, story)

    def _met(self, error: str, known: KnownFailure | None) -> KnownFailure:
        line = self._line(self.result.culprit())
        failure = (known or self._first_of_its_kind(error))._replace(fecha=self.tx.now)
        story = failure.cuerpo
        story |= {"error": error, "orden": line, "forma": command_form(line.split()), "pases": []}
        meeting = self._own_meeting(story)
        if meeting is None:
            meeting = Meeting(
                trabajo=self.lease.nodo, reserva=self.lease.id, orden="", cuenta=False, quedan=0
            )
            story["encuentros"] = [*story["encuentros"][-9:], meeting]
        meeting |= {"orden": line, "quedan": TRIES_WATCHED}
        may_be_slip = re.search(failure_pattern("slips"), error) and failure.estado != "repetido"
        if not may_be_slip:
            return self._counted(failure, meeting)
        if self._has_met(story["encuentros"], USUAL):
            for earlier in story["encuentros"]:
                failure = self._counted(failure, earlier)
        return failure

    def _is_cured_by(self, story: FailureStory, line: str, meeting: Meeting | None) -> bool:
        """Whether a command that passed shows that the failure is gone.

        A missing tool is there if it runs at all. For another error, it takes that very command, or
        a few jobs in which commands of its form passed.
        """
        if command_form(line.split()) != story["forma"]:
            return False
        if not meeting and self.lease.nodo not in story["pases"]:
            story["pases"] = [*story["pases"][-2:], self.lease.nodo]
        is_missing_tool = story["forma"].split()[-1].rpartition("/")[2] in story["error"]
        same_line = line in (story["orden"], meeting and meeting["orden"]) and DROPPED not in line
        return same_line or is_missing_tool or len(story["pases"]) >= 3

    def _after_a_pass(self, failure: KnownFailure) -> KnownFailure:
        """The failure after a call that passed: cured, with a vote for a fix, or as it was."""
        story = failure.cuerpo
        meeting = self._own_meeting(story)
        lines = list(map(self._line, self.result.commands))
        if any(self._is_cured_by(story, line, meeting) for line in lines):
            if meeting and failure.estado == "visto":  # so it was this job's own doing
                story["trabajos"] -= meeting["cuenta"]
                story["encuentros"].remove(meeting)
            return failure._replace(estado="curado") if failure.estado == "repetido" else failure
        if meeting and meeting["quedan"]:
            return self._after_a_try(failure, meeting, lines)
        return failure

    def _after_another_error(self, failure: KnownFailure) -> KnownFailure:
        """The failure after a call that met a different one.

        Another program that does the same, and fails on something else, has got past it.
        """
        meeting = self._own_meeting(failure.cuerpo)
        line = self._line(self.result.culprit())
        is_another_program = line.split()[:1] != failure.cuerpo["forma"].split()[:1]
        is_missing = re.search(failure_pattern("missing"), self.error or "")
        if not (meeting and meeting["quedan"] and is_another_program) or is_missing:
            return failure
        if not is_stand_in(meeting["orden"], line.split()):
            return failure
        return self._after_a_try(failure, meeting, [line])

    def _after_a_try(
        self, failure: KnownFailure, meeting: Meeting, lines: Sequence[str]
    ) -> KnownFailure:
        """Vote for what this job ran, with success, soon after it met the failure."""
        story = failure.cuerpo
        others = [line for line in lines if command_form(line.split()) != story["forma"]]
        alike = [line for line in others if is_stand_in(meeting["orden"], line.split())]
        is_next = meeting["quedan"] == TRIES_WATCHED
        meeting["quedan"] = 0 if alike else meeting["quedan"] - 1
        if alike:
            vote_for_fix(story, alike[-1], votes=2)  # another way to do the same
        elif others and is_next:
            vote_for_fix(story, others[-1], votes=1)  # only what it did next
        return self._counted(failure, meeting) if alike and failure.estado == "visto" else failure

    def take_in(self) -> Recurring | None:
        """Count the call, and return the error that it met if that was already known to recur."""
        tx = self.tx
        here = "repo = %s AND maquina = %s"
        key = error_key(self.error) if self.error else None
        watched = f"{here} AND (estado = 'repetido' OR (estado = 'visto' AND fecha > %s)) LIMIT 100"
        since = tx.now - timedelta(hours=1)
        for failure in select_failures(tx, watched, self.repo, machine_name(), since):
            if failure.clave != key:
                self._bring_up_to_date(failure)
        if not self.error:
            return None
        found = select_failures(tx, f"{here} AND clave = %s", self.repo, machine_name(), key)
        known = first_of(found)
        was_recurring = as_recurring(tx, known) if known and known.estado == "repetido" else None
        self._save(self._met(self.error, known))
        return was_recurring

    def _bring_up_to_date(self, failure: KnownFailure) -> None:
        before = (failure.estado, compact(failure.cuerpo))
        after = self._after_another_error(failure) if self.error else self._after_a_pass(failure)
        if (after.estado, compact(after.cuerpo)) != before:
            self._save(after)
