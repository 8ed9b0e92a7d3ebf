"""After a shell call: counting its error, and telling what is known of it."""

import contextlib
import os
import re

from telar import (
    NODE_TYPES,
    Checkout,
    Lesson,
    Recurring,
    Told,
    Tx,
    Unavailable,
    code_of,
    first_of,
    lessons_text,
    load_lessons,
    present,
    recurring_line,
    repository,
)
from telar_extras.agents.acts import read_shell
from telar_extras.agents.events import AgentEvent, HookCall, Reaction, telling, within
from telar_extras.agents.failures.counting import FailureCount, ShellResult
from telar_extras.agents.failures.errors import error_in
from telar_extras.agents.leases import agent_leases, usable_leases
from telar_extras.agents.lessons import LESSONS_AT_A_CALL, home_of_call
from telar_extras.agents.shell.calls import ShellCall, effects_of
from telar_extras.memory.finding import lessons_quoting


def others_output(event: AgentEvent, shell: ShellCall | None) -> str:
    """A call's output, without the lessons and log lines that telar itself printed in it."""
    if not (shell and any(step.telar and not effects_of(step.telar) for step in shell.commands)):
        return event.output
    record_or_heading = rf"  |(?:{'|'.join(NODE_TYPES)}) \S+"
    lines = event.output.splitlines()
    return "\n".join(line for line in lines if not re.match(record_or_heading, line))


def shell_result(event: AgentEvent, shell: ShellCall | None) -> ShellResult:
    """How a shell call ended.

    A line of several commands exits as its last does, so its output must speak for the rest.
    """
    commands = [words for words in shell.runs if words[0] != "cd"] if shell else []
    is_code_sure = event.failed or (event.failed is False and shell and len(shell.commands) == 1)
    error = None
    if event.failed or not is_code_sure:
        error = error_in(event.output, has_failed=bool(event.failed))
    some_failed = r"\b[1-9]\d* (?:failed|errors?)\b|\bFAIL"
    is_bad_report = not is_code_sure and re.search(some_failed, event.output)
    return ShellResult(commands, error, passed=not (event.failed or error or is_bad_report))


def _untold_lessons(tx: Tx, told: Told, error: str, checkout: Checkout | None) -> list[Lesson]:
    """The best few lessons that quote an error and have not been told. From now on they have."""
    numbers = lessons_quoting(tx, error, home_of_call(tx, told.lease, present([checkout])))
    known = told.lessons("nota") if numbers else set()
    fresh = [number for number in numbers if number not in known][:LESSONS_AT_A_CALL]
    told.note_lessons("nota", fresh)
    return list(load_lessons(tx, fresh).values())


def after_tool(call: HookCall) -> Reaction:
    """Count a shell call's error, or what worked after one; and tell what is known of it."""
    event = call.event
    shell = read_shell(call, event.command) if event.command else None
    event = event._replace(output=others_output(event, shell))
    result = shell_result(event, shell)
    has_failed = event.failed or (result.error and result.commands)
    is_counted = result.commands and (result.error or result.passed)
    if not (has_failed or is_counted):
        return Reaction()
    # If the line also prints files, history or lessons, most of its output is no error.
    prints = shell and any(
        (step.only_looks or step.telar) and not step.is_incidental for step in shell.commands
    )
    complaint = (result.error or "") if prints else event.output
    entered = shell.folders if shell else []
    checkout = call.around.checkout(first_of(reversed(entered)) or ".")
    if shell:
        result = result._replace(others=[step.words for step in shell.commands])
    if checkout and call.around.folder:
        ran_in = [os.path.join(call.around.folder, folder) for folder in ("", *entered)]
        result = result._replace(folders=[checkout.folder, *ran_in])

    def work(tx: Tx) -> tuple[Recurring | None, list[Lesson]]:
        lease = first_of(usable_leases(tx, agent_leases(tx)))
        if lease is None:
            return None, []
        told = Told(tx, lease)
        recurring = None
        if is_counted:
            recurring = FailureCount(tx, lease, repository(tx, checkout).key, result).take_in()
        if recurring and not told.is_news("nota", f"fallo {recurring['id']}"):
            recurring = None
        return recurring, _untold_lessons(tx, told, complaint, checkout) if has_failed else []

    recurring, lessons = call.read(work)
    if lessons:
        with contextlib.suppress(Unavailable), within(2):
            code_of(call).check(lessons)
    lines = []
    if recurring:
        lines += ["telar: other jobs here have met that error.", recurring_line(recurring)]
    if lessons:
        lines += ["telar: an earlier job met that error, and left this:", *lessons_text(lessons)]
    return telling(*lines)
