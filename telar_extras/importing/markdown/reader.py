"""Markdown: a checklist of jobs or, as --tipo says, a list of rules or a runbook.

markdown_blocks parses the file, and a module for each of the three makes items of its blocks.
"""

import re
from collections.abc import Callable, Iterator, Sequence

from telar import InputFile, NodeType
from telar_extras.importing.items import Item, Reading
from telar_extras.importing.markdown.blocks import FRONT_MATTER, Document, parse
from telar_extras.importing.markdown.checklists import read_checklist
from telar_extras.importing.markdown.folders import is_markdown
from telar_extras.importing.markdown.rules import read_rules
from telar_extras.importing.markdown.runbooks import read_runbooks
from telar_extras.importing.sheets.rows import find_header

READERS: dict[NodeType, Callable[[Reading, Document], Iterator[Item]]] = {
    "trabajo": read_checklist,
    "regla": read_rules,
    "procedimiento": read_runbooks,
}
FORMAT = "markdown"
KINDS: Sequence[NodeType] = tuple(READERS)

LIST_MARK = r"(?:[-*+]|\d+[.)])"  # a bullet, or 1.
LIST_ITEM = rf"(?m)^ *{LIST_MARK} +\S"
CHECKLIST_ITEM = rf"(?m)^[ \t]*+{LIST_MARK} +\[.?\] [^,;\t\n]*$"  # with no sheet's delimiter in it
TABLE_RULE = r"(?m)^\|? *:?-{3,}:? *\|"  # |---|
HEADING = r"(?m)^#+ "
CELL_START = r"(?:^|(?<=[,;\t|])) *"
QUOTED_TEXT = r'"[^"]*+(?:"|\Z)'  # it may run past the end of what was read
QUOTED_CELL = rf"(?m){CELL_START}(?:{QUOTED_TEXT})++"  # "He said ""no"""


def _looks_like_markdown(file: InputFile) -> bool:
    """A sheet's quoted cells may hold lists, and a comment above it may look like a heading."""
    text = re.sub(QUOTED_CELL, "", file.text(50_000))
    if re.search(CHECKLIST_ITEM, text) or re.search(TABLE_RULE, text) or FRONT_MATTER.match(text):
        return True
    if not re.search(LIST_ITEM, text):
        return False
    return bool(re.search(HEADING, text)) or find_header(file) is None


def recognises(reading: Reading) -> bool:
    name = reading.file.name.lower()
    if reading.asked_columns and name.endswith(".csv"):
        return False
    if is_markdown(name) or reading.kind in ("regla", "procedimiento"):
        return True
    return _looks_like_markdown(reading.file)


def read(reading: Reading) -> Iterator[Item]:
    document = parse(reading)
    reading.project = document.title
    # A procedure is known by its title. A checklist's T001 is only a place in that list.
    reading.ids = "global" if reading.kind == "procedimiento" else "places"
    return READERS[reading.kind or "trabajo"](reading, document)
