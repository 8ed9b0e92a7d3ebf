"""The trackers whose CSV exports telar knows, as tools.toml describes them."""

import functools
from dataclasses import dataclass, field

from telar_extras import table_beside

Words = dict[str, list[str]]  # for each meaning, the words or patterns that have it


@dataclass
class SheetTool:
    """One entry of tools.toml, whose opening comment explains each field."""

    key: str  # its name in reports and in stored ids
    label: str
    signs: list[list[str]]
    refusal: str = ""
    columns: Words = field(default_factory=dict)
    month_first: list[str] = field(default_factory=list)
    states: Words = field(default_factory=dict)
    priorities: Words = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)
    relations: Words = field(default_factory=dict)
    shared_work: bool = False
    html: bool = False


@functools.cache
def known_tools() -> list[SheetTool]:
    return [SheetTool(key, **entry) for key, entry in table_beside(__file__, "tools").items()]


def tool_that_writes(header_words: set[str]) -> SheetTool | None:
    for tool in known_tools():
        if any(header_words.issuperset(signs) for signs in tool.signs):
            return tool
    return None
