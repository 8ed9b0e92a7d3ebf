"""`telar turno`, and what it says at its end."""

import contextlib
import os
import shlex
import shutil
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict, cast

from telar import (
    DESK,
    FILTERS,
    NUMBER,
    READ,
    WORD,
    Alert,
    Aside,
    BadInput,
    GuardedCall,
    Heading,
    Kind,
    Node,
    Outcome,
    Row,
    Selection,
    Tx,
    Unavailable,
    always,
    arg,
    clip,
    command,
    command_line,
    command_named,
    count_free,
    duration,
    echo,
    execute,
    grouped,
    load,
    not_on_offer,
    opt,
    parse_span,
    plural,
    required_checkout,
    section,
    shown_traces,
    some,
    spoken,
    traces_of,
    visits_of,
    was_asked_in_english,
    whole_number,
)
from telar_extras.agents.shift.hooks import require_hooks
from telar_extras.agents.shift.screen import ENDING_PHRASES, screen_for
from telar_extras.agents.shift.shift import Shift
from telar_extras.agents.shift.tries import Ending, Try, Workshop
from telar_extras.agents.shift.watchdog import Watchdog
from telar_extras.agents.shift.worktrees import Worktrees

OUTPUTS_KEPT = 30  # days


class ShiftJob(TypedDict):
    trabajo: Node
    desenlace: Ending  # that of its last try
    motivo: str | None
    intentos: int
    segundos: int
    rama: str | None
    commits: list[str]
    sin_commit: list[str]
    conflictos: dict[str, bool]  # the blockers' branches that it had to merge, and whether it did
    carpeta: str | None  # its worktree, if that was kept
    salida: str | None  # the file with its last agent's output


class ShiftReport(TypedDict):
    trabajos: list[ShiftJob]  # the closed ones first, in the order in which to merge them
    libres: int  # the jobs that are still free
    bandeja: Row | None  # what `bandeja` gives


def _job_report(tx: Tx, job: Node, attempts: Sequence[Try]) -> ShiftJob:
    last = attempts[-1]
    changed = [visit.place for visit in visits_of(tx, job.id) if visit.clase == "cambios"]
    conflicts: dict[str, bool] = {}
    for attempt in attempts:
        conflicts |= attempt.conflicts
    return {
        "trabajo": job,
        "desenlace": last.ending,
        "motivo": last.reason,
        "intentos": len(attempts),
        "segundos": int(sum(attempt.seconds for attempt in attempts)),
        "rama": last.branch,
        "commits": shown_traces(traces_of(tx, job.id))["commits"],
        "sin_commit": list(changed[-1].get("pendientes", ())) if changed else [],
        "conflictos": conflicts,
        "carpeta": last.worktree.folder if last.worktree else None,
        "salida": last.output.path if last.output else None,
    }


def report_of(tx: Tx, shift: Shift) -> ShiftReport:
    """A job closes after its blockers, so the order of closing is one in which to merge."""
    by_job = grouped(shift.ended, lambda attempt: attempt.job.id)
    jobs = sorted(
        load(tx, by_job).values(), key=lambda job: (not job.is_done, job.cerrado or tx.now)
    )
    chosen = Selection(tx, shift.filters, shift.checkout)
    return {
        "trabajos": [_job_report(tx, job, by_job[job.id]) for job in jobs],
        "libres": count_free(tx, not_on_offer(tx), chosen.kept),
        "bandeja": None,
    }


def _job_lines(entry: ShiftJob) -> Iterator[str]:
    outcome = f"{ENDING_PHRASES[entry['desenlace']]}, {duration(entry['segundos'])}"
    if entry["intentos"] > 1:
        outcome += f" in {entry['intentos']} tries"
    commits = "no commit"
    if entry["commits"]:
        shas = some((sha[:7] for sha in entry["commits"]), 4)
        commits = f"{plural(len(entry['commits']), 'commit')} ({shas})"
    yield f"  {entry['trabajo'].nombre}: {outcome} · {entry['rama'] or 'no branch'} · {commits}"
    if entry["motivo"]:
        yield f"    {clip(entry['motivo'], 400)}"
    for branch, was_merged in entry["conflictos"].items():
        if was_merged:
            yield f"    It has {branch}, with the conflicts resolved: merge this in its place."
        else:
            yield Alert(f"    It was to merge {branch}, which conflicts, and did not.")
    if entry["sin_commit"]:
        yield Alert(f"    Not committed: {some(entry['sin_commit'])}.")
    if entry["carpeta"]:
        removal = shlex.join(["git", "worktree", "remove", entry["carpeta"]])
        yield f"    Its worktree is kept. When nobody needs it: `{removal}`"
    if entry["salida"] and entry["desenlace"] == "fallido":
        yield f"    Its output: {entry['salida']}"


def show_shift(result: ShiftReport) -> Iterator[str]:
    jobs = result["trabajos"]
    closed: list[str] = []
    others: list[str] = []
    for entry in jobs:
        if entry["trabajo"].is_done:
            closed += _job_lines(entry)
        else:
            others += _job_lines(entry)
    done = sum(entry["trabajo"].is_done for entry in jobs)
    yield Heading(
        f"{spoken('TURNO')}: {done} of {plural(len(jobs), 'job')} closed; {result['libres']} free"
    )
    yield from section("CLOSED, in the order to merge them", closed)
    yield from section("NOT CLOSED", others)
    if result["bandeja"] and result["bandeja"]["total"]:
        yield ""
        yield from command_named("bandeja").view(result["bandeja"])
    if jobs:
        yield from ("", Aside(f"`{command_line('informe', desde='24h')}` has their results."))


def drop_old_outputs(folder: str) -> None:
    with contextlib.suppress(OSError):
        for entry in os.scandir(os.path.join(folder, "salidas")):
            if entry.stat().st_mtime < time.time() - OUTPUTS_KEPT * 86400:
                os.unlink(entry)


def require_program(worktrees: Worktrees, name: str) -> None:
    if os.sep in name and not os.path.isabs(name):
        with worktrees.trial() as folder:
            if shutil.which(os.path.join(folder, name)):
                return
        remedy = "It runs in a worktree, so commit it, or give its absolute path."
        raise BadInput(f"The main branch has no program {echo(name)}.", remedy)
    if not shutil.which(name):
        raise BadInput(f"There is no program {echo(name)}.", "Check the command after `--`.")


def outcome_of(call: GuardedCall, shift: Shift) -> Outcome[ShiftReport]:
    try:
        report = call.transact(lambda tx: report_of(tx, shift))
    except Unavailable as error:
        return Outcome(error=shift.fault or error)
    inbox = execute("bandeja", {"limite": "10"}, call.caller).result
    report["bandeja"] = cast("Row | None", inbox)
    if shift.signal:
        return Outcome(report, status=128 + shift.signal)
    has_failed = any(job["desenlace"] == "fallido" for job in report["trabajos"])
    return Outcome(report, shift.fault, status=int(has_failed))


AGENTS = Kind("N", lambda text: whole_number(text, 1, 64))


@command(
    "turno",
    DESK,
    READ,
    show_shift,
    does=("is a person's", "runs programs"),
    whole=always,
    bulk=True,
    more=FILTERS,
)
def cmd_turno(
    call: GuardedCall,
    comando: tuple[str, ...] = arg(WORD, required=True),
    agentes: int = opt("How many work at a time.", AGENTS, default=1),
    tiempo: float = opt("The most that one job may take.", Kind("SPAN", parse_span), default="1h"),
    limite: int = opt("Start at most this many jobs; 0 for all.", NUMBER, default=50),
    **filters: Any,
) -> Outcome[ShiftReport]:
    """Start agents on the free jobs, each on a branch.

    For each job it makes a worktree, with its blockers' work merged in, and runs the command
    there with the briefing on stdin. It ends when nothing is free or being worked, and exits 0 only
    if no job failed. It never pushes, and never touches your checkout or the main branch.

    $ telar turno --agentes 3 -- claude -p --allowedTools 'Edit,Write,Bash(git *)'
    """
    checkout = required_checkout(call.around)
    call.transact(lambda tx: Selection(tx, filters, checkout))  # which refuses a wrong filter
    worktrees = Worktrees(checkout)
    worktrees.main_tip()
    require_program(worktrees, comando[0])
    require_hooks(worktrees, comando)
    drop_old_outputs(worktrees.folder)
    with contextlib.closing(Watchdog()) as watchdog:
        shop = Workshop(comando, tiempo, worktrees, watchdog, was_asked_in_english())
        shift = Shift(call, shop, filters, agentes, limite)
        shift.run(screen_for(call.console))
    return outcome_of(call, shift)
