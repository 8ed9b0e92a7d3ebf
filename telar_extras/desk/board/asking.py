"""What a page's address asks for."""

import re
from collections.abc import Mapping

from telar import Row, Selection, Tx, as_list, choose, has_tag

MOST_ROWS = 1000  # of any one list
GROWTH = 3  # how many times longer "Show more" makes a list


def tags_in(tx: Tx, text: str) -> list[str]:
    """The tags that a filter lists; or the whole text, if a command made one tag of it."""
    if "," in text and tx.value(f"SELECT 1 FROM nodo n WHERE {has_tag(text)} LIMIT 1"):
        return [text]
    return as_list(text)


class PageRequest:
    """The fields in a page's address."""

    def __init__(self, fields: Mapping[str, str], person: str | None = None) -> None:
        self.fields = fields
        self.person = person  # whose board it is

    def number(self, name: str) -> int | None:
        text = self.fields.get(name, "")
        return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None

    def limit(self, usual: int) -> int:
        text = self.fields.get("limite", "")
        return min(int(text), MOST_ROWS) if re.fullmatch(r"[1-9][0-9]{0,8}", text) else usual

    def selection(self, tx: Tx) -> Selection:
        options: Row = {name: as_list(self.fields.get(name)) for name in ("usa", "parte_de")}
        for name in ("etiqueta", "sin_etiqueta"):
            options[name] = tags_in(tx, self.fields.get(name, ""))
        if priority := self.fields.get("prioridad"):
            options["prioridad"] = choose(priority, list("01234"), "a priority")
        return Selection(tx, options)
