"""The board's forms: the buttons that a page offers, and what happens when one is pressed.

A button carries a whole command line, such as `telar rechazar drop --peticion 7 --motivo "…"`. So
it names what the person read, and a board that only reads can show the same line to paste. What
is typed in the form's box takes the place of "…". words.toml lists the commands that may be run.
"""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from telar import BadInput, CommandLine, Refused, Row, as_list, clip, digest
from telar_extras import table_beside
from telar_extras.desk.board.pages import BoardData

TO_BE_TYPED = "…"


class Order(NamedTuple):
    """A command line, read as one of the board's actions."""

    name: str  # the action's
    action: Row
    params: Row

    def numbers(self) -> str:
        """The facts or lessons that it is about, as in "#4 and #7"."""
        return numbered(as_list(self.params.get("n")))


def numbered(numbers: Iterable[object]) -> str:
    return " and ".join(f"#{number}" for number in numbers)


def order_of(line: str) -> Order:
    """It is refused unless it fits an action, and says what that is to land on."""
    try:
        command = CommandLine(shlex.split(line)[1:])
    except ValueError:  # a quote is left open
        command = CommandLine([])
    given = command.params
    for name, action in table_beside(__file__, "words")["actions"].items():
        fixed = action.get("fixed", {})
        about = action.get("about", [])
        is_that_command = command.name == action["command"] and fixed.items() <= given.items()
        if is_that_command and all(param in given for param in about):
            allowed = [*fixed, *about, *action.get("takes", []), action.get("typed")]
            return Order(name, action, {key: given[key] for key in given if key in allowed})
    raise Refused("The board does not do that.", "Use the command line.")


# --- What a page offers ---


class Button(NamedTuple):
    line: str
    label: str
    is_primary: bool


class Form(NamedTuple):
    id: str  # the same for as long as it is about the same thing; a draft is kept under it
    hint: str | None  # the label of its box, if it has one
    buttons: list[Button]


def command(*words: object) -> str:
    return shlex.join(["telar", *map(str, words)])


def form_of(lines: Sequence[str], wording: str = "", place: str = "") -> Form:
    """One box, and a button for each line. `place` tells apart two forms with the same lines."""
    words = table_beside(__file__, "words")["wordings"].get(wording, {})
    orders = [order_of(line) for line in lines]
    buttons = []
    for line, order in zip(lines, orders, strict=True):
        label = words.get(order.name, order.action["button"]).format(n=order.numbers())
        buttons.append(Button(line, label, order.action.get("primary", False)))
    hint = words.get("hint") or orders[0].action.get("hint")
    return Form("form-" + digest("\n".join([place, *lines])), hint, buttons)


# --- What a button does ---


class Done(NamedTuple):
    """For the notice: what was done, and to what."""

    what: str
    subject: str
    made: int | None  # the node that it made, if any
    warnings: Sequence[str]


def is_blank(text: str) -> bool:
    """A lone dash is blank too: to a command it would mean "read stdin"."""
    return "".join(filter(str.isprintable, text)).strip() in ("", "-")


def filled_in(order: Order, form: Mapping[str, str]) -> Row:
    """The order's parameters, with what the person typed."""
    params = dict(order.params)
    for name in order.action.get("takes", []):
        if not is_blank(form.get(name, "")):
            params[name] = form[name]
    typed = order.action.get("typed", "")
    if typed and not is_blank(form.get("text", "")):
        params[typed] = form["text"]
    elif params.get(typed) == TO_BE_TYPED:
        raise BadInput(order.action["missing"], "Nothing was done.")
    return params


def require_pending(data: BoardData, matter: str) -> None:
    """Refuse a form from the inbox if its matter is no longer pending.

    Not every command can name its matter, and so check that by itself.
    """
    desk: Row = data.read("desk", {"limite": "1"})
    if matter not in desk["keys"]:
        message = "That is no longer current, so nothing was done."
        raise Refused(message, "It was settled or replaced after you read it.")


def submit(data: BoardData, form: Mapping[str, str]) -> Done:
    """Run the command of the button that was pressed. It raises TelarError if nothing was done."""
    order = order_of(form.get("command", ""))
    params = filled_in(order, form)
    if "matter" in form:
        require_pending(data, form["matter"])
    result, warnings, error = data.act(order.action["command"], params)
    if error:
        raise error

    dropped = numbered(result.get("descartados", []))
    what = order.action["done"].format(n=order.numbers(), dropped=dropped)
    if order.action["command"] == "nuevo":
        return Done(what, clip(result["titulo"], 160), result["id"], warnings)
    return Done(what, form.get("about", ""), None, warnings)
