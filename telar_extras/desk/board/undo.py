"""The inverse of each act that has one.

An inverse is more commands, so the record keeps both. An act that others may have read and acted
on, such as an answer, an approval or a message, has none. Nor has a correction: writing the old
text again would make it the person's own, which is to vouch for it.
"""

from collections.abc import Callable
from typing import NamedTuple

from telar import Row, Tx, approvals, lesson_numbered, links
from telar_extras.desk.board.forms import is_blank

WHY = "Undone on the board"


class Step(NamedTuple):
    command: str
    params: Row


def _bring_back(*numbers: int) -> Step:
    return Step("retractar", {"n": list(numbers), "deshacer": True, "motivo": WHY})


def _retire(node: int) -> Step:
    return Step("retirar", {"nodo": node, "motivo": WHY})


def _of_withdrawing(tx: Tx, params: Row, result: Row) -> list[Step]:
    return [_bring_back(result["id"])] if lesson_numbered(tx, result.get("id", 0)) else []


def _of_bringing_back(tx: Tx, params: Row, result: Row) -> list[Step]:
    return [Step("retractar", {"n": params["n"], "motivo": WHY})]


def _of_settling(tx: Tx, params: Row, result: Row) -> list[Step]:
    """An overruled lesson can come back, and an overruled fact cannot."""
    return [_bring_back(*result["descartados"])] if lesson_numbered(tx, result["id"]) else []


def _of_ending_a_job(tx: Tx, params: Row, result: Row) -> list[Step]:
    """There is none if it was asking for approval, since reopening it would void the request."""
    job = result["trabajo"].id
    if any(not consent.concedida for consent in approvals(tx, job)):
        return []
    return [Step("reabrir", {"trabajo": job, "motivo": WHY})]


def _of_adding_a_job(tx: Tx, params: Row, result: Row) -> list[Step]:
    return [Step("descartar", {"trabajo": result["id"], "motivo": WHY})]


def _of_editing(tx: Tx, params: Row, result: Row) -> list[Step]:
    """There is none for a job's first request, since a request cannot be taken away."""
    before = {change["campo"]: change["antes"] for change in result["cambios"]}
    if not before or any(value is None or is_blank(str(value)) for value in before.values()):
        return []
    return [Step("editar", {"nodo": result["id"], "si_version": result["version"], **before})]


def _of_setting_priority(tx: Tx, params: Row, result: Row) -> list[Step]:
    """A part that followed its parent's priority cannot be made to follow it again."""
    ask = """SELECT JSON_CONTAINS_PATH(cuerpo, 'one', '$.prioridad') FROM version
        WHERE nodo = %s AND numero = %s"""
    had_its_own = tx.value(ask, result["id"], result["version"] - 1)
    if not had_its_own and links(tx, [result["id"]], ["parte_de"]):
        return []
    return _of_editing(tx, params, result)


def _of_putting_a_rule_in_force(tx: Tx, params: Row, result: Row) -> list[Step]:
    return [_retire(result["id"])]


def _of_making_a_lesson_a_rule(tx: Tx, params: Row, result: Row) -> list[Step]:
    """The lesson comes first, so that if either step fails agents are still told."""
    return [_bring_back(params["de_leccion"]), _retire(result["id"])]


def _of_retiring(tx: Tx, params: Row, result: Row) -> list[Step]:
    return [Step("retirar", {"nodo": result["id"], "deshacer": True, "motivo": WHY})]


def _of_ending_a_reminder(tx: Tx, params: Row, result: Row) -> list[Step]:
    """Only a plain one can be set again as it was: not one that repeats, or chases a blocker."""
    ask = "SELECT nodo, fecha, texto FROM aviso WHERE id = %s AND cada IS NULL AND NOT de_bloqueo"
    reminder = tx.row(ask, result["id"])
    if not reminder or is_blank(reminder["texto"]):
        return []
    return [Step("aviso nuevo", reminder | {"fecha": f"{reminder['fecha'].isoformat()}Z"})]


# By an action's name in words.toml. Each takes the parameters and the result of its command.
INVERSES: dict[str, Callable[[Tx, Row, Row], list[Step]]] = {
    "withdraw": _of_withdrawing,
    "bring_back": _of_bringing_back,
    "settle": _of_settling,
    "close": _of_ending_a_job,
    "discard": _of_ending_a_job,
    "add_job": _of_adding_a_job,
    "edit_job": _of_editing,
    "set_priority": _of_setting_priority,
    "add_rule": _of_putting_a_rule_in_force,
    "reinstate": _of_putting_a_rule_in_force,
    "make_rule": _of_making_a_lesson_a_rule,
    "retire": _of_retiring,
    "end_reminder": _of_ending_a_reminder,
}
