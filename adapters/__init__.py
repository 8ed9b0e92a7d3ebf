"""telar's doors: each module here speaks one other program's language. See docs/adapters.md."""

import functools
import os

from telar import Row


def beside(*names: str) -> str:
    """The path of a table, a text or a template that ships in this folder."""
    return os.path.join(os.path.dirname(__file__), *names)


def text_of(*names: str) -> str:
    with open(beside(*names), encoding="utf-8") as stream:
        return stream.read()


@functools.cache
def table(name: str) -> Row:
    """The contents of NAME.toml."""
    import tomllib

    return tomllib.loads(text_of(f"{name}.toml"))
