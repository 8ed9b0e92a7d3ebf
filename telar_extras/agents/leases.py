"""The leases under which an agent acts, and what it has been sent on them."""

import contextlib
from collections.abc import Sequence

from telar import (
    Call,
    Lease,
    Told,
    Tx,
    UnreadRules,
    active_lease,
    check_rules_loaded,
    digest,
    distinct,
    own_lease,
    person_behind,
    select_leases,
    shortened,
    some,
    spoken,
    sure_traces,
    transact,
    work_to_leave,
    writer_of,
)


def agent_leases(tx: Tx) -> list[Lease]:
    """The live leases of an agent and of all its sub-agents."""
    theirs = "r.baja IS NULL AND r.hasta > %s AND (r.agente = %s OR r.sesion IN %s) ORDER BY r.id"
    sessions = [tx.session, tx.parent or tx.session, tx.agent]
    return select_leases(tx, theirs, tx.now, tx.agent, sessions)


def usable_leases(tx: Tx, leases: Sequence[Lease]) -> list[Lease]:
    """An agent's leases under which the caller may act, the likeliest first.

    That is its own. Failing that, it is its parent's, or one taken under a --sesion, which may be
    anyone's. It is never another sub-agent's.
    """
    own = [lease for lease in leases if lease.sesion == tx.session]
    others = [lease for lease in leases if not lease.sesion.startswith(f"{tx.agent}/")]
    return own or sorted(others, key=lambda lease: lease.sesion != tx.parent)


def admitting_lease(tx: Tx, leases: Sequence[Lease]) -> Lease:
    """The guard, for a tool: one of these leases that the caller may use, with its rules loaded."""
    *likelier, last = usable_leases(tx, leases) or [active_lease(tx)]
    for lease in likelier:
        with contextlib.suppress(UnreadRules):
            check_rules_loaded(tx, lease)
            return lease
    try:
        check_rules_loaded(tx, last)
    except UnreadRules as refusal:
        if last.sesion not in (tx.session, tx.parent):
            refusal.remedy += f" That job is held under {spoken('--sesion')} {last.sesion}."
        raise
    return last


def unlogged_work(tx: Tx, lease: Lease) -> tuple[str, bool]:
    """The mark that means "acted since the job's last line", and whether this lease has it."""
    ask = """SELECT COALESCE(MAX(id), 0) FROM linea
        WHERE nodo = %s AND NOT auto AND tipo <> 'encargo'"""
    since = f"acted after line {tx.value(ask, lease.nodo)}"
    marked = "SELECT 1 FROM mostrado WHERE reserva = %s AND clave = %s"
    return since, bool(tx.value(marked, lease.id, digest(since)))


def messages_for(tx: Tx, lease: Lease) -> dict[str, list[str]]:
    """What others have asked of the holder during this lease, and people's word on its approval.

    Each goes by the key under which it is told.
    """
    ask = f"""SELECT r.id, r.texto, r.sesion, {person_behind("c.id")}, c.orden
        FROM linea r STRAIGHT_JOIN cambio c ON c.id = r.alta
        WHERE r.nodo = %(job)s AND r.alta > %(began)s AND (
            (r.tipo = 'encargo' AND r.sesion NOT IN %(own)s)
            OR (r.tipo = 'accion' AND r.auto = 1
                AND c.orden IN ('aprobar', 'rechazar') AND c.motivo IS NOT NULL))
        ORDER BY r.id DESC LIMIT 10"""
    found = tx.rows(ask, job=lease.nodo, began=lease.alta, own=[lease.sesion, tx.session])
    messages = {}
    for line in reversed(found):
        text = f"  A message for {lease.nombre}, from {writer_of(line)}: {line['texto']}"
        if line["orden"] == "rechazar":
            text = f"  {lease.nombre} is no longer approved. Do not go ahead. {line['texto']}"
        messages[f"message {line['id']}"] = [shortened(text, 1500)]
    return messages


def unread_messages(tx: Tx) -> list[str]:
    """What a holder must read before it closes its job or ends its turn. It now counts as read."""
    lease = own_lease(tx)
    if not lease or not lease.live(tx.now):
        return []
    lines = Told(tx, lease).news("parada", messages_for(tx, lease))
    return lines if tx.send_notes() else []


def uncommitted_work(call: Call) -> list[str]:
    """What a holder that is about to close is told, once, of its files that are not committed."""

    def work(tx: Tx) -> list[str]:
        if lease is None or not lease.live(tx.now):
            return []
        own = {trace.valor for trace in sure_traces(tx, worked)}
        files = [path for path in distinct(pending) if path in own]
        if not (files and Told(tx, lease).is_news("parada", "uncommitted") and tx.send_notes()):
            return []
        return [
            f"  {lease.nombre} has files that are not committed: {some(files)}.",
            "  If they should be, commit them first: once it is closed you hold no job.",
        ]

    worked = work_to_leave(call)
    lease = worked.lease
    pending: list[str] = []
    for found in worked.found:
        pending += found.place.get("pendientes", ())
    return transact(call, work, writing=False, retry=False) if pending else []


def note_acted(tx: Tx, lease: Lease) -> None:
    since, has_acted = unlogged_work(tx, lease)
    if not has_acted:
        Told(tx, lease, apart=False).note("acto", [since])
