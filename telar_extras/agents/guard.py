"""The guard, before a tool: it refuses the call, stops it once, or lets it pass with notes.

A client's module turns each hook event into an AgentEvent, and the Reaction into its reply.
"""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from telar import (
    EPOCH,
    HELPER_VARIABLE,
    LESSON_SIZE,
    File,
    Lease,
    Mention,
    Node,
    NoJob,
    Outdated,
    Refused,
    TelarError,
    Told,
    Trace,
    Tx,
    Unavailable,
    Unreachable,
    UnreadRules,
    active_lease,
    code_of,
    digest,
    file_traces,
    first_of,
    folder_of,
    get,
    held_path,
    holders,
    keep_held,
    lessons_text,
    listener,
    machine_name,
    mention_lines,
    mentions,
    named_by,
    note_held,
    note_seen,
    of_type,
    present,
    read_held,
    rendered_size,
    renew,
    rule_versions,
    spoken,
    spoken_verb,
    storable,
    store_place,
    store_traces,
    suggest,
    transact,
    visits_of,
    when,
    write_held,
)
from telar_extras.agents.acts import Act, act_of, read_shell
from telar_extras.agents.events import (
    ONCE_ONLY,
    HookCall,
    Reaction,
    agent_text,
    stopping,
    telling,
    within,
)
from telar_extras.agents.leases import (
    admitting_lease,
    agent_leases,
    messages_for,
    note_acted,
    uncommitted_work,
    unread_messages,
    usable_leases,
)
from telar_extras.agents.lessons import (
    LESSONS_AT_A_CALL,
    ROOM_AT_A_CALL,
    Caution,
    LessonsForCall,
    home_of_call,
)
from telar_extras.agents.shell.calls import (
    ShellCall,
    needs_no_job,
    needs_no_permission,
    persons_act,
)
from telar_extras.agents.stops import Sequel, Stop, note_stop
from telar_extras.git.places import starting_place
from telar_extras.memory.finding import lessons_about

RENEW_WITHIN = timedelta(minutes=30)  # a lease that ends sooner is renewed when its agent acts
RENEW_FOR = timedelta(hours=1)
# Their operands are targets and branches, which may be named as a resource is by chance.
BUILD_TOOLS = ("make", "cargo", "go", "npm", "yarn", "pnpm", "git")


def possible_resource_names(commands: Iterable[Sequence[str]]) -> set[str]:
    """The words of these commands, and the hosts in them: ops@web1.example.com:/srv names web1."""
    names = set()
    for words in commands:
        if words[0] in BUILD_TOOLS:
            continue
        for word in words[:40]:
            if not word.isprintable() or len(word.split()) != 1:
                continue
            names.add(word)
            names.update(re.findall(r"://([\w-]+)/", word))
            for part in re.split(r"://|[@:=,]", word[:300]):
                names.add(part)
                host = re.match(r"([\w-]+)\.([\w.-]+)(?=/|$)", part)
                if host:
                    names.add(host[0])
                if host and "." in host[2]:
                    names.add(host[1])
    return names


def unlinked_resources(tx: Tx, lease: Lease, resources: Sequence[Node]) -> list[Mention]:
    """Which of these resources have rules that the job lacks."""
    if not resources:
        return []
    known_rules = set(map(int, rule_versions(tx, lease.nodo)))
    found = mentions(tx, get(tx, lease.nodo), resources, known_rules)
    return [mention for mention in found if mention["reglas"]]


def editors_of(tx: Tx, files: Sequence[Trace]) -> list[tuple[Lease, Trace]]:
    """The live leases whose jobs have changed any of these files, each with the file."""
    if not files:
        return []
    ask = """SELECT nodo, repo, valor FROM rastro IGNORE INDEX (por_valor)
        WHERE nodo IN %s AND clase = 'fichero' AND valor IN %s AND NOT dudoso"""
    found = []
    for job, repo, path in tx.tuples(ask, holders(tx), [file.valor for file in files]):
        if Trace("fichero", repo, path) in files:
            found.append((holders(tx)[job], Trace("fichero", repo, path)))
    return found


def clash_warning(other: Lease, file: Trace) -> str:
    clash = f"the job {other.nombre}, held by {other.sesion}, has also changed {file.valor}"
    telling_it = spoken(f'`telar log encargo --en {other.nodo} "…"`')
    return f"telar: {clash}. To tell it something: {telling_it}."


class FollowUp(NamedTuple):
    """What a call that passes leaves to be written, which needs the lock."""

    lease: Lease
    edits: list[File]
    entered: list[str]  # checkouts in which its lease has not been before
    lapsing: bool  # whether any of its agent's leases is about to end


class CallReview(NamedTuple):
    """What a first reading makes of a call that acts."""

    lease: Lease
    reasons: list[str]  # to stop it, beside lessons
    cautions: list[Caution]  # best first
    more: int  # and how many others there are
    notes: list[str]  # to tell its agent in any case
    due: FollowUp


def _clashes(lease: Lease, editors: Iterable[tuple[Lease, Trace]]) -> dict[str, list[str]]:
    """A warning for each file that another live job has changed, by its key for `Told`."""
    return {
        f"{editor.nodo} {file.repo} {file.valor}": [clash_warning(editor, file)]
        for editor, file in editors
        if editor.nodo != lease.nodo
    }


def _overwrites(
    tx: Tx, lease: Lease, changing: Mapping[Trace, File], editors: Iterable[tuple[Lease, Trace]]
) -> dict[str, list[str]]:
    """Those of the clashes that are in the very checkout where the other job is at work."""
    found = {}
    for editor, file in editors:
        checkout = changing[file].checkout
        if editor.nodo == lease.nodo or checkout is None:
            continue
        visits = [visit for visit in visits_of(tx, editor.nodo) if visit.reserva == editor.id]
        there = [folder_of(visit.place) for visit in visits if visit.repo == file.repo]
        if there[-1:] == [(machine_name(), checkout.folder)]:
            for key, lines in _clashes(lease, [(editor, file)]).items():
                found[key] = [
                    *lines,
                    "  It works in this same checkout: read the file again first.",
                ]
    return found


def _required_reading(tx: Tx, lease: Lease, resources: list[Node]) -> dict[str, list[str]]:
    """The job's messages, and the rules that it lacks of these resources; by key for `Told`."""
    reading = messages_for(tx, lease)
    for mention in unlinked_resources(tx, lease, resources):
        heading = "  It names a resource with rules that you lack:"
        reading[f"recurso {mention['id']}"] = [heading, *mention_lines([mention])]
    return reading


def _new_edits(
    tx: Tx, act: Act, lease: Lease, editors: Iterable[tuple[Lease, Trace]]
) -> list[File]:
    """The files that a call edits, and that are not yet recorded as its job's."""
    recorded = {file for editor, file in editors if editor.nodo == lease.nodo}
    traces = file_traces(tx, "fichero", act.edits)
    return [
        edit
        for edit, trace in zip(act.edits, traces, strict=True)
        if trace not in recorded and not os.path.isabs(edit.path)
    ]


def _new_folders(tx: Tx, act: Act, lease: Lease) -> list[str]:
    """The first few checkouts that a call works in, and that its lease has not been in."""
    visits = [visit for visit in visits_of(tx, lease.nodo) if visit.reserva == lease.id]
    return sorted(act.folders - {visit.place["carpeta"] for visit in visits})[:3]


def _is_lapsing(tx: Tx, lease: Lease) -> bool:
    return lease.hasta - tx.now < RENEW_WITHIN and not lease.is_of_a_shift


def review_call(tx: Tx, act: Act) -> CallReview:
    """Refuse a call that acts, or find what its agent should read first."""
    leases = agent_leases(tx)
    note_held(tx, first_of(usable_leases(tx, leases)))
    lease = admitting_lease(tx, leases)
    note_seen(tx, leases)

    told = Told(tx, lease)
    files = file_traces(tx, "fichero", [*act.edits, *act.operands])
    editors = editors_of(tx, files)
    changing = dict(zip(files, [*act.edits, *act.operands], strict=True))
    overwrites = _overwrites(tx, lease, changing, editors)
    clashes = _clashes(lease, editors)
    notes = told.news("nota", {key: clashes[key] for key in clashes if key not in overwrites})
    resources = of_type("recurso", named_by(tx, (), possible_resource_names(act.commands)))
    reasons = told.news("parada", _required_reading(tx, lease, resources) | overwrites)

    all_files = files + file_traces(tx, "fichero", act.former_names)
    at_home = home_of_call(tx, lease, act.checkouts, resources)
    commands = [*act.commands, *act.former_commands]
    found = lessons_about(tx, commands, all_files, at_home, act.places)
    lessons = LessonsForCall(tx, told, act, found)
    lessons.note_sequels()
    cautions, more = lessons.cautions()
    if not (reasons or cautions):
        note_acted(tx, lease)

    due = FollowUp(
        lease,
        edits=_new_edits(tx, act, lease, editors),
        entered=_new_folders(tx, act, lease),
        lapsing=any(_is_lapsing(tx, held) for held in leases),
    )
    if not tx.send_notes():  # then the repeat would be stopped too
        return CallReview(lease, reasons=[], cautions=[], more=0, notes=notes, due=due)
    return CallReview(lease, reasons, cautions, more, notes, due)


def record_cautions(tx: Tx, act: Act, judged: CallReview, shown: Sequence[Caution]) -> bool:
    """Note that these lessons are told at a call, and say whether that could be stored."""
    told = Told(tx, judged.lease)
    stops = [caution for caution in shown if caution.stops]
    told.note_lessons("parada", [caution.lesson["id"] for caution in stops])
    told.note_lessons("edicion", [caution.lesson["id"] for caution in shown if not caution.stops])
    for caution in stops:
        stop = Stop(
            leccion=caution.lesson["id"],
            fecha=tx.now,
            oyente=listener(tx.session, tx.agent),
            reserva=judged.lease.id,
            forma=digest(caution.form),
            llamada=act.fingerprint,
            desenlace=Sequel.NOTHING,
        )
        note_stop(tx, stop, Sequel.NOTHING)
    if not (stops or judged.reasons):  # so the call passes after all
        note_acted(tx, judged.lease)
    return tx.send_notes()


def _first_few(cautions: Sequence[Caution]) -> list[Caution]:
    few = cautions[:LESSONS_AT_A_CALL]
    sizes = [min(rendered_size(caution.lesson["texto"]), LESSON_SIZE) for caution in few]
    totals = itertools.accumulate(sizes)
    return [caution for caution, total in zip(few, totals, strict=True) if total <= ROOM_AT_A_CALL]


def lessons_at_a_call(call: HookCall, act: Act, judged: CallReview) -> tuple[list[str], bool]:
    """The lines of the best few lessons that still apply to a call; and whether they stop it."""
    if not judged.cautions:
        return [], False
    with contextlib.suppress(Unavailable), within(2):
        code_of(call).check((caution.lesson for caution in judged.cautions), anywhere=True)
    applying = [caution for caution in judged.cautions if caution.applies]
    shown = _first_few(applying)
    was_recorded = call.read(lambda tx: record_cautions(tx, act, judged, shown))
    if not (shown and was_recorded):  # unrecorded, they would stop the repeat too
        return [], False
    lines = list(lessons_text([caution.lesson for caution in shown]))
    more = len(applying) - len(shown) + judged.more
    if more:
        lines.insert(
            -1,
            f"  … and {more} more, which fit less: `{spoken('telar buscar --lecciones WORDS')}`.",
        )
    return lines, shown[0].stops


def follow_up(call: HookCall, due: FollowUp) -> None:
    """Renew the agent's leases, and record where it works. The call passes even if this fails."""

    def work(tx: Tx) -> None:
        tx.job = due.lease.nodo
        for lease in agent_leases(tx):
            if _is_lapsing(tx, lease):
                renew(tx, lease, tx.now + RENEW_FOR)
        files = [File(edit.checkout, storable(tx, edit.path)) for edit in due.edits]
        store_traces(tx, due.lease.nodo, file_traces(tx, "fichero", files))
        for checkout, place in entered:
            store_place(tx, due.lease, "paso", checkout, place)

    with contextlib.suppress(TelarError), within(2):
        checkouts = present(map(call.around.checkout, due.entered))
        entered = [(checkout, starting_place(checkout, checkout.folder)) for checkout in checkouts]
        if entered or due.edits or due.lapsing:
            transact(call, work, writing=True)
            keep_held(call)


def while_unreachable(call: HookCall, failure: Unreachable) -> Reaction:
    """Answer a hook while the server is down, by what the server last said.

    An agent that it let work goes on until the end of that lease, and is told so once.
    """
    path = held_path(call)
    own = read_held(path)
    held = own or read_held(held_path(call, call.caller.parent))  # a sub-agent may use its parent's
    if path is None or held is None or held.ends < time.time():
        raise failure
    if held.has_unread_rules:
        message = f"{held.name} has rules that you have not read. {failure.message}"
        raise UnreadRules(message, f"When it is back, read them with {suggest('reglas')}.")
    if own and own.knows_of_outage:
        return Reaction()
    write_held(path, held._replace(knows_of_outage=True))
    until = when(EPOCH + timedelta(seconds=held.ends), zoned=True)
    return telling(agent_text("unreachable", until=until))


def forget_parents_job(call: HookCall) -> None:
    """A sub-agent is refused for want of a job only if its parent has none either."""
    if path := call.caller.parent and held_path(call, call.caller.parent):
        with contextlib.suppress(OSError):
            os.unlink(path)


def while_upgrading(call: HookCall) -> Reaction:
    """Let an agent that holds a job work on, while a long upgrade runs. Its rules must wait."""

    def work(tx: Tx) -> None:
        if not usable_leases(tx, agent_leases(tx)):
            active_lease(tx)

    call.needs_present_schema = False
    with within(2):
        transact(call, work, writing=False, retry=False)
    return telling(agent_text("upgrading"))


def guard_tool(call: HookCall, shell: ShellCall | None) -> Reaction:
    act = act_of(call, shell)
    try:
        judged = call.read(lambda tx: review_call(tx, act))
        lessons, do_lessons_stop = lessons_at_a_call(call, act, judged)
    except Unreachable as failure:
        return while_unreachable(call, failure)
    except Outdated:
        return while_upgrading(call)
    except NoJob:
        forget_parents_job(call)
        raise
    finally:
        keep_held(call)
    if judged.reasons or do_lessons_stop:
        return stopping(ONCE_ONLY, *judged.reasons, *lessons, *judged.notes)
    follow_up(call, judged.due)
    if lessons:
        lessons.insert(0, "telar: your edit goes ahead. Check it against what was learned here:")
    return telling(*lessons, *judged.notes)


def before_closing(call: HookCall, shell: ShellCall) -> list[str]:
    """What an agent must read before this line closes its job, if it does."""
    closing = [step for step in shell.commands if step.telar and step.telar.name == "cerrar"]
    if not closing:
        return []
    earlier = shell.commands[: shell.commands.index(closing[0])]
    reasons = []
    with contextlib.suppress(Unavailable):  # the command itself will say so
        reasons += call.read(unread_messages)
    commits_first = any({"git", "commit"} <= set(step.words) for step in earlier)
    if not commits_first:
        with contextlib.suppress(Unavailable), within(3):
            reasons += uncommitted_work(call)
    return reasons


def guard_shell(call: HookCall, text: str) -> Reaction:
    shell = read_shell(call, text)
    if act := persons_act(shell):
        remedy = "Ask a person to run that command in their own terminal."
        raise Refused(f"`{spoken_verb(act)}` is for a person, not for an agent.", remedy)
    if reasons := before_closing(call, shell):
        return stopping(ONCE_ONLY, *reasons)
    try:
        reaction = Reaction() if needs_no_job(shell) else guard_tool(call, shell)
    except NoJob as refusal:
        refusal.remedy += " " + agent_text("reading")
        raise
    if call.caller.parent and shell.may_run_telar:
        reaction = reaction._replace(variables={HELPER_VARIABLE: call.caller.session})
    return reaction._replace(needs_no_prompt=needs_no_permission(shell))


def before_tool(call: HookCall) -> Reaction:
    if call.event.command is None:
        return guard_tool(call, None)
    return guard_shell(call, call.event.command)
