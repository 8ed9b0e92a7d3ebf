"""An agent's conversation: its start, the end of each turn, and its end."""

import contextlib
import functools
import json
import os

from telar import (
    BRIEFING_SIZE,
    Briefing,
    Checkout,
    Lease,
    Selection,
    TelarError,
    Told,
    Tx,
    Unavailable,
    Visit,
    Work,
    briefing,
    briefing_lines,
    check_briefing,
    digest,
    end_lease,
    ending_of,
    fitted,
    follow_git,
    general_rules,
    get,
    home_path,
    keep_held,
    lease_end,
    load_rules,
    note_held,
    note_lessons_shown,
    note_told,
    own_lease,
    present,
    queue,
    read_bytes,
    record_work,
    refuse_second_job,
    reserve,
    rule_lines,
    rules_of,
    run_apart,
    section,
    shortened,
    show_queue,
    spoken,
    storable,
    transact,
    visits_of,
    working_lease,
    write_scratch,
)
from telar_extras.agents.events import (
    AgentEvent,
    HookCall,
    Reaction,
    agent_text,
    stopping,
    telling,
    within,
)
from telar_extras.agents.leases import agent_leases, unlogged_work, unread_messages, usable_leases
from telar_extras.git.places import starting_place
from telar_extras.git.survey import survey


def forget_lessons(tx: Tx) -> None:
    note_told(tx, 0, "olvido", {tx.session: None})


def note_followed(tx: Tx) -> None:
    """Record that a conversation's hooks report its compactions, and tell its sub-agents apart."""
    note_told(tx, 0, "seguida", {f"{tx.session} is followed": None})


WAITER_VARIABLE = "_TELAR_WAITER"  # set for the process that `on_end` leaves waiting for the lock


def forget(tx: Tx) -> None:
    """Note that an agent has lost its context, so that it is told everything anew."""
    forget_lessons(tx)
    for lease in usable_leases(tx, agent_leases(tx)):
        Told(tx, lease).forget()


def after_compaction(call: HookCall) -> Reaction:
    """Have a sub-agent told everything anew.

    A main agent gets a new start after a compaction, which does that. A sub-agent may get none.
    """
    if call.caller.parent:
        call.read(forget)
    return Reaction()


def lost_lease(tx: Tx) -> tuple[Lease, str | None] | None:
    """The caller's last lease, if it did not end that itself; and the person who did, if any."""
    lease = own_lease(tx)
    if not lease or lease.live(tx.now):
        return None
    ending = ending_of(tx, lease)
    if ending is None:
        return lease, None
    if ending.sesion == tx.session and ending.orden != "gancho":
        return None
    return lease, ending.persona


def take_back(call: HookCall) -> list[str]:
    """For a resumed conversation: take its job again, or say what became of it."""

    def work(tx: Tx) -> None:
        job = get(tx, lease.nodo)
        refuse_second_job(tx, job)
        reserve(tx, job, lease_end(None, tx.now), checkout, place)

    lost = call.read(lost_lease)
    if lost is None:
        return []
    lease, person = lost
    held = f"This conversation held the job {lease.nombre}"
    if person:
        return [f"{held} until {person} took it; `{spoken('telar ver')} {lease.nodo}` says why."]
    checkout = call.around.checkout()
    place = starting_place(checkout, call.around.folder) if call.around.folder else None
    try:
        with within(2):
            transact(call, work, writing=True)
    except TelarError as error:
        return [f"{held}, and cannot take it back now. {error.message}"]
    return [f"This conversation has taken back its job, {lease.nombre}."]


def opening_without_job(tx: Tx, call: HookCall, room: int, checkout: Checkout | None) -> list[str]:
    if tx.parent:
        lines = call.opening("helper_without_job")
        lines += section("REGLAS", rule_lines(general_rules(tx, checkout)))
        note = spoken("`telar reglas` shows all")
    else:
        lines = call.opening("start", session=tx.session)
        if call.event.conversation in ("cleared", "forked"):
            lines.append(agent_text(call.event.conversation))
        lines += ["", *show_queue(queue(tx, 10, Selection(tx, {}, checkout)))]
        note = spoken("`telar cola` shows all")
    return call.within_room(lambda characters: fitted(lines, characters, note), room)


def opening_with_job(
    tx: Tx, call: HookCall, room: int, lease: Lease, result: Briefing | None
) -> list[str]:
    """The briefing; for a sub-agent, only the rules. These count as loaded only if all fit."""
    if result is None:
        rules = rules_of(tx, lease.nodo)
        lines = call.opening("helper", job=lease.nombre) + section("REGLAS", rule_lines(rules))
    else:
        rules = result["reglas"]
        lines = call.opening("holder")
        left = room - call.size(lines)
        lines += call.within_room(
            lambda size: briefing_lines(result, min(size, BRIEFING_SIZE)), left
        )
    if call.size(lines) > room:
        load_rules(tx, lease, [])
        call.has_unread_rules = True
        return call.opening("too_many_rules", job=lease.nombre)
    load_rules(tx, lease, rules)
    if result:
        note_lessons_shown(tx, lease, result, lines)
    return lines


def was_briefed_by_shift(tx: Tx, lease: Lease | None) -> bool:
    """Whether this is the first start of a shift's agent, whose prompt has its briefing."""
    if not (lease and lease.is_of_a_shift and lease.live(tx.now) and lease.sesion == tx.session):
        return False
    ask = "SELECT 1 FROM mostrado WHERE reserva = %s AND clave = %s"
    if tx.value(ask, lease.id, digest("started")):
        return False
    Told(tx, lease).note("nota", ["started"])
    return True


def on_start(call: HookCall) -> Reaction:
    """Open an agent's context with the briefing of its job, or else with the queue."""

    def held(tx: Tx) -> tuple[Lease | None, Briefing | None]:
        lease = working_lease(tx)
        note_held(tx, lease)
        is_briefed = was_briefed_by_shift(tx, lease)
        if not (is_resumed or is_briefed):
            forget(tx)
        if call.event.is_followed:
            note_followed(tx)
        if not lease or not lease.live(tx.now):
            return None, None
        if lease.sesion == tx.parent or is_briefed:
            return lease, None
        return lease, briefing(tx, lease.nodo, lease, rules_of(tx, lease.nodo), checkout)

    def opening(tx: Tx) -> list[str]:
        if lease and result is None and lease.sesion != tx.parent:
            return call.opening("briefed", job=lease.nombre)
        if lease:
            return opening_with_job(tx, call, room, lease, result)
        return opening_without_job(tx, call, room, checkout)

    is_resumed = call.event.conversation == "resumed"
    taken_back = take_back(call) if is_resumed else []
    room = call.room - call.size(taken_back)
    checkout = None
    with contextlib.suppress(Unavailable), within(1.5):
        checkout = call.around.checkout()
    with contextlib.suppress(Unavailable), within(2):
        follow_git(call, checkout)
    lease, result = call.read(held)
    with contextlib.suppress(Unavailable), within(1.5):
        if result:
            check_briefing(call, result)
    lines = call.read(opening)
    keep_held(call)
    return telling(*taken_back, *lines)


def last_words_path(call: HookCall, lease: Lease) -> str:
    """Where an agent's last message is kept, since the event that ends its session lacks it."""
    return home_path("despedidas", digest(f"{call.caller.agent} {lease.id}"))


def keep_last_words(call: HookCall, lease: Lease, words: str) -> None:
    path = last_words_path(call, lease)
    messages = [shortened(words, 2000).strip().encode()]
    if call.event.was_made_to_go_on:  # so the one before this may be the one that matters
        messages.insert(0, (read_bytes(path) or b"")[-4000:])
    write_scratch(path, b"\n".join(present(messages)))


def on_turn_end(call: HookCall) -> Reaction:
    """Keep the last message. Remind an agent, once, if it has acted and logged nothing since."""

    def work(tx: Tx) -> tuple[Lease, str, list[str]] | None:
        leases = usable_leases(tx, agent_leases(tx))
        if not leases or (tx.parent and leases[0].sesion != tx.session):
            return None
        lease = leases[0]
        since, has_acted = unlogged_work(tx, lease)
        reminder = []
        if has_acted and may_stop:
            text = agent_text("reminder", job=lease.nombre)
            reminder = Told(tx, lease).news("parada", {f"reminded: {since}": [text]})
        words = storable(tx, call.event.last_message)
        return lease, words, reminder if tx.send_notes() else []

    may_stop = not call.event.was_made_to_go_on
    if may_stop and (messages := call.read(unread_messages)):
        return stopping("telar: before you end, read this.", *messages)
    found = call.read(work)
    if found is None:
        return Reaction()
    lease, words, reminder = found
    if not lease.is_of_a_shift:  # which has its output
        keep_last_words(call, lease, words)
    if reminder:
        return stopping(*reminder)
    return on_end(call) if call.caller.parent else Reaction()  # a sub-agent has only one turn


def ending_leases(tx: Tx) -> list[Lease]:
    """The leases that end with the caller.

    Another agent's, under a shared TELAR_SESION, stays. So does a shift's, which that gives back.
    """
    leases = agent_leases(tx)
    if tx.parent:
        return [lease for lease in leases if lease.sesion == tx.session]
    return [
        lease for lease in leases if lease.agente in (None, tx.agent) or lease.sesion == tx.agent
    ]


def give_back(call: HookCall) -> None:
    """Release the jobs of an agent that has ended, each with its last message."""

    def held(tx: Tx) -> dict[Lease, list[Visit]]:
        return {lease: visits_of(tx, lease.nodo) for lease in ending_leases(tx)}

    def work(tx: Tx, lease: Lease, found: list[Work]) -> None:
        if lease not in ending_leases(tx):  # it has changed, so its agent came back meanwhile
            return
        words = (read_bytes(last_words_path(call, lease)) or b"").decode(errors="ignore")
        if words:
            tx.reason = f'its last message was "{storable(tx, words)}"'
        record_work(tx, lease, found)
        end_lease(tx, lease, f"Released from {lease.sesion}, still open, because {cause}")

    was_cleared = call.event.conversation == "cleared"
    cause = "its conversation was cleared" if was_cleared else "its agent's session ended"
    for lease, visits in transact(call, held, writing=False).items():
        found = survey(call.around, lease, visits)
        transact(call, functools.partial(work, lease=lease, found=found), writing=True)
        keep_held(call)
        with contextlib.suppress(OSError):
            os.unlink(last_words_path(call, lease))


def leave_waiting(call: HookCall) -> None:
    """Hand the end of a conversation to a process that outlives this one, and can wait an hour."""
    event = call.event
    ending = AgentEvent(
        "end", event.agent, event.helper, event.folder, event.known_by, event.conversation
    )
    variables = {"TELAR_ESPERA": "3600", WAITER_VARIABLE: json.dumps(ending._asdict())}
    if event.known_by == "program":  # which will not be that process's ancestor
        variables["TELAR_SESION"] = call.caller.session
    run_apart(["gancho"], variables)


def on_end(call: HookCall) -> Reaction:
    """Give back an agent's jobs when its conversation ends.

    A client may allow this as little as 3 seconds, and the write lock may be held for longer.
    """
    try:
        with within(1.5):
            give_back(call)
    except Unavailable:
        leave_waiting(call)
    return Reaction()
