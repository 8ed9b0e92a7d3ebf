"""What a person can do with a job from the board, so that no button is there only to be refused."""

import shlex
from collections.abc import Collection, Sequence
from typing import NamedTuple

from telar import (
    ClosingChecks,
    CommandLine,
    Node,
    Tx,
    command_line,
    holders,
    ids_of,
    jobs_with_requirements,
    someone,
    spoken,
)
from telar_extras.desk.inbox import ABOUT_A_LEASE, LEFT_BY_A_MESSAGE, Matter

ABOUT_A_STUCK_JOB = (*ABOUT_A_LEASE, *LEFT_BY_A_MESSAGE)
PLEASE_CLOSE = "All its parts are closed. Do what it still lacks, and close it."


class Ending(NamedTuple):
    """How a job can be ended now."""

    can_close: bool
    can_discard: bool
    lacking: list[str]  # of what its rules and procedures demand


class WaysOut(NamedTuple):
    """What a card offers."""

    lines: list[str]
    wording: str  # see words.toml
    lacking: list[str]  # why closing is not among them


def endings_of(tx: Tx, jobs: Collection[Node]) -> dict[int, Ending]:
    if not jobs:
        return {}
    held = holders(tx)
    demanding = jobs_with_requirements(tx, ids_of(jobs))
    endings = {}
    for job in jobs:
        is_idle = not job.cerrado and job.id not in held
        lacking = []
        if is_idle and job.libre and job.id in demanding:
            unmet = ClosingChecks(tx, job.id, None, ()).unmet_requirements()
            lacking = [refusal.message for refusal in unmet]
        endings[job.id] = Ending(is_idle and job.libre and not lacking, is_idle, lacking)
    return endings


def _command_of(line: str) -> str:
    return CommandLine(shlex.split(line)[1:]).name


def _ways_out(matter: Matter, ending: Ending, person: str) -> WaysOut:
    """The inbox's commands, less those that would be refused, and with what the board adds.

    The board runs no measure. So a parent that needs one is left to an agent, by a message.
    """
    job = matter["nodo"].ref
    lines = list(matter["ordenes"])
    wording: str = matter["tipo"]
    lacking = ending.lacking if "cerrar" in map(_command_of, lines) else []
    if matter["tipo"] == "completo" and lacking:
        lines.append(command_line("log", spoken("encargo"), PLEASE_CLOSE, en=job, como=person))
        wording = "completo_lacking"
    if matter["tipo"] in LEFT_BY_A_MESSAGE:
        lines.append(command_line("descartar", job, motivo=..., como=person))
    is_possible = {"cerrar": ending.can_close, "descartar": ending.can_discard}
    offered = [line for line in lines if is_possible.get(_command_of(line), True)]
    return WaysOut(offered, wording, lacking)


def ways_out_of(tx: Tx, matters: Sequence[Matter], reader: Node | None) -> dict[str, WaysOut]:
    """By its key, what the card of each of these matters offers. Each is about a stuck job."""
    endings = endings_of(tx, [matter["nodo"] for matter in matters])
    person = reader.ref if reader else someone(tx)
    return {
        matter["clave"]: _ways_out(matter, endings[matter["nodo"].id], person) for matter in matters
    }
