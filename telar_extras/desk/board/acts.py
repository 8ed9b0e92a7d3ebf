"""What happens when a button is pressed: its command runs once, and can perhaps be undone."""

import secrets
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from telar import BadInput, Refused, Row, TelarError, as_list, clip, compact, digest, plural, some
from telar_extras.desk.board.bold import without_bold
from telar_extras.desk.board.forms import Order, is_blank, numbered, order_of, sign_of
from telar_extras.desk.board.pages import BoardData
from telar_extras.desk.board.undo import INVERSES, Step

TO_BE_TYPED = "…"
MOST_REMEMBERED = 200  # acts
NOTHING_DONE = "Nothing was done."


class Undo(NamedTuple):
    """Its steps stay in the server, since an earlier text that they put back may hold a secret."""

    steps: list[Step]
    promise: str  # what it would do
    done: str


class Done(NamedTuple):
    """For the notice: what was done, and to what."""

    receipt: str
    what: str
    subject: str
    address: str | None  # of the page of what it made, if anything
    remarks: Sequence[str]
    undo: Undo | None = None


# --- From a form to a command's parameters ---


def filled_in(order: Order, form: Mapping[str, str]) -> Row:
    """The order's parameters, with what the person typed."""
    params = dict(order.params)
    for name in order.action.get("takes", []):
        text = form.get(name, "")
        if not is_blank(text):
            params[name] = as_list(text) if name in order.action.get("lists", []) else text
    typed = order.action.get("typed", "")
    if typed and not is_blank(form.get("text", "")):
        params[typed] = form["text"]
    elif params.get(typed) == TO_BE_TYPED:
        raise BadInput(order.action["missing"], NOTHING_DONE)
    return only_changes(order, form, params) if "same" in order.action else params


def only_changes(order: Order, form: Mapping[str, str], params: Row) -> Row:
    """Leave out each box that is as it was shown. Field was_BOX has the sign of that text."""
    boxes = {name: name for name in order.action.get("takes", [])} | {order.action["typed"]: "text"}
    unchanged = set()
    for name, box in boxes.items():
        shown = form.get(f"was_{box}")
        if shown == sign_of(form.get(box, "")):
            unchanged.add(name)
        elif shown and name not in params:
            raise BadInput("That text can be changed, but not left empty.", NOTHING_DONE)
    if unchanged == boxes.keys():
        raise BadInput(order.action["same"], NOTHING_DONE)
    return {name: value for name, value in params.items() if name not in unchanged}


# --- From its result to a notice ---


def subject_of(order: Order, form: Mapping[str, str]) -> str:
    """It comes from the form, whose texts were masked, and never from the result."""
    if order.action.get("names") and not is_blank(form.get("text", "")):
        return clip(without_bold(form["text"]), 160)
    return form.get("about", "")


def address_of(order: Order, result: Row) -> str | None:
    if order.action["command"] == "nuevo":
        return f"node?nodo={result['id']}"
    if "nueva" in result:  # a lesson
        return f"node?nodo={result['nodo']}&dato={result['id']}#found"
    return None


def left_over(result: Row) -> Iterator[str]:
    """What an act has not reached, though the person may think so."""
    if parts := result.get("partes_abiertas"):
        yield f"It leaves {plural(len(parts), 'part')} open."
    if files := result.get("tambien_en"):
        yield f"It is also in {some(files)}, where others still read it."


# --- Acting ---


class Acts:
    """Runs the forms of one board, and remembers what the latest did.

    A page sends each form with an `attempt`, which it keeps until it has had an answer. So a form
    that is sent again, because the answer was lost, is known and is not run twice.
    """

    def __init__(self, data: BoardData) -> None:
        self.data = data
        self.by_receipt: dict[str, Done] = {}
        self.lock = threading.Lock()  # the first sending may still be running

    def submit(self, form: Mapping[str, str]) -> Done:
        """Do what the pressed button says. It raises TelarError if that was not done."""
        receipt = digest(compact({"attempt": secrets.token_hex(), **form}))
        with self.lock:
            if earlier := self.by_receipt.get(receipt):
                again = "It had arrived the first time, and was not done again."
                return earlier._replace(remarks=[*earlier.remarks, again])
            done = self._undo(form["undo"], receipt) if "undo" in form else self._run(form, receipt)
            self.by_receipt[receipt] = done
            if len(self.by_receipt) > MOST_REMEMBERED:
                del self.by_receipt[next(iter(self.by_receipt))]
        return done

    def _run(self, form: Mapping[str, str], receipt: str) -> Done:
        order = order_of(form.get("command", ""))
        params = filled_in(order, form)
        if "matter" in form:
            self._require_pending(form["matter"])
        result, warnings, error = self.data.act(order.action["command"], params)
        if error:
            raise error

        def worded(key: str) -> str:
            dropped = numbered(result.get("descartados", []))
            return str(order.action[key]).format(n=order.numbers(), dropped=dropped)

        steps = self._inverse(order, params, result)
        return Done(
            receipt,
            worded("done"),
            subject_of(order, form),
            address_of(order, result),
            [*left_over(result), *warnings],
            Undo(steps, worded("undo"), worded("undone")) if steps else None,
        )

    def _require_pending(self, matter: str) -> None:
        """Refuse a form from the inbox if its matter is no longer pending.

        Not every command can name its matter, and so check that by itself.
        """
        desk: Row = self.data.read("desk", {"limite": "1"})
        if matter not in desk["keys"]:
            message = "That is no longer current, so nothing was done."
            raise Refused(message, "It was settled or replaced after you read it.")

    def _inverse(self, order: Order, params: Row, result: Row) -> list[Step]:
        if order.name not in INVERSES:
            return []
        try:
            return self.data.look(lambda tx: INVERSES[order.name](tx, params, result))
        except TelarError:  # the act is done, and its notice must still say so
            return []

    def _undo(self, of_receipt: str, receipt: str) -> Done:
        act = self.by_receipt.get(of_receipt)
        if not (act and act.undo):
            raise Refused("That can no longer be undone from here.", NOTHING_DONE)
        remarks: list[str] = []
        for finished, step in enumerate(act.undo.steps):
            _, warnings, error = self.data.act(step.command, step.params)
            if error and finished:
                error.message = f"It was only partly undone. {error.message}"
            if error:
                raise error
            remarks += warnings
        self.by_receipt[of_receipt] = act._replace(undo=None)
        return Done(receipt, act.undo.done, act.subject, act.address, remarks)
