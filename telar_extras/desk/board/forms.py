"""The board's forms: the buttons that a page offers. acts.py has what pressing one does.

A button carries a whole command line, such as `telar reject drop --request-id 7 --reason "…"`. So
it names what the person read, and a board that only reads can show the same line to paste. What
is typed in the form's box takes the place of "…". words.toml lists the commands that may be run.
"""

import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from telar import (
    LINE_TYPES,
    NODE_TYPES,
    CommandLine,
    Refused,
    Row,
    as_list,
    digest,
    inert,
    word_spelt,
)
from telar_extras import table_beside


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


def fits(action: Row, command: CommandLine) -> bool:
    """Whether a command is that action's, says what it is to land on, and asks for nothing more."""
    given = command.params
    fixed = action.get("fixed", {})
    about = action.get("about", [])
    allowed = {*fixed, *about, *action.get("takes", []), action.get("typed"), "como"}
    is_that_command = command.name == action["command"] and fixed.items() <= given.items()
    return is_that_command and set(about) <= given.keys() <= allowed


def order_of(line: str) -> Order:
    """It is refused unless it fits an action."""
    try:
        command = CommandLine(shlex.split(line)[1:])
    except ValueError:  # a quote is left open
        command = CommandLine([])
    if "tipo" in command.params:  # words.toml has it in Spanish
        command.params["tipo"] = word_spelt(command.params["tipo"], (*NODE_TYPES, *LINE_TYPES))
    for name, action in table_beside(__file__, "words")["actions"].items():
        if fits(action, command):
            return Order(name, action, command.params)
    raise Refused("The board does not do that.", "Use the command line.")


def is_blank(text: str) -> bool:
    """A lone dash is blank too: to a command it would mean "read stdin"."""
    return "".join(filter(str.isprintable, text)).strip() in ("", "-")


def sign_of(text: str) -> str:
    """What tells whether a box still holds the text that it was shown with."""
    lines = inert(text.replace("\r\n", "\n")).strip().splitlines()
    return digest("\n".join(line.rstrip() for line in lines))


class Button(NamedTuple):
    line: str
    label: str
    is_primary: bool


class Form(NamedTuple):
    id: str  # the same for as long as it is about the same thing; a draft is kept under it
    hint: str | None  # the label of its box, if it has one
    buttons: list[Button]


def form_of(lines: Sequence[str], wording: str = "", place: str = "", name: str = "") -> Form:
    """One box, and a button for each line.

    `place` tells apart two forms with the same lines. A form whose lines may change, while it is
    still about the same thing, has a `name` instead.
    """
    words = table_beside(__file__, "words")["wordings"].get(wording, {})
    orders = [order_of(line) for line in lines]
    buttons = []
    for line, order in zip(lines, orders, strict=True):
        label = words.get(order.name, order.action["button"]).format(n=order.numbers())
        buttons.append(Button(line, label, order.action.get("primary", False)))
    hint = words.get("hint") or orders[0].action.get("hint")
    return Form("form-" + digest(name or "\n".join([place, *lines])), hint, buttons)
