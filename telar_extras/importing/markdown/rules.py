"""The lists of a Markdown guide, such as a CLAUDE.md, as rules: one for each item.

`Force-push` means the opposite under the heading `Never`, so a rule's title opens with all that
stood over it.
"""

import re
from collections.abc import Iterator

from telar import BadInput, name_key
from telar_extras.importing.items import Item, Reading
from telar_extras.importing.markdown.blocks import Block, Document, note_left_out
from telar_extras.importing.markdown.folders import is_guide
from telar_extras.importing.markdown.words import introduced, introduces

CHECKBOX = r"^\[.?\] +"


def _is_only_a_title(block: Block) -> bool:
    """Whether an item with others inside it only names them: `Style:`, `1. Git` or `Do not`."""
    words = len(block.lead.split())
    stands_out = bool(block.number) or block.lead.endswith("**")
    return block.ends_in_colon or words < (5 if stands_out else 3)


def _opening(block: Block, before: Block | None, opening: str) -> str:
    """What stands over a list after this heading or text, given what did so until now.

    Code does not end a `Never:`, and nor does a remark between it and its list.
    """
    if block.kind == "heading":
        return ""
    if block.lead.startswith("```"):
        return opening
    follows_a_lead_in = before is not None and before.lead == opening and introduces(opening)
    return opening if follows_a_lead_in and not introduces(block.lead) else block.lead


def _outer_items(block: Block) -> list[str]:
    leads: list[str] = []
    parent = block.parent
    while parent:
        leads.insert(0, parent.lead)
        parent = parent.parent
    return leads


def _rule(block: Block, headings: list[str], opening: str) -> Item:
    leads = [*headings, opening, *_outer_items(block)]
    title = introduced(leads, re.sub(CHECKBOX, "", block.lead))
    rule = Item(block.line, name_key(title), title, [title, block.texts], "regla")
    rule.body = {"general": True, "resumen": "\n".join(block.texts[1:])}
    return rule


def _has_a_projects_title(path: str, document: Document) -> bool:
    """Whether it is a guide with one heading over all the rest, as `# CLAUDE.md` is."""
    titles = [block for block in document.blocks if block.level == 1]
    return is_guide(path) and titles == document.blocks[:1]


def read_rules(reading: Reading, document: Document) -> Iterator[Item]:
    parents = {block.parent for block in document.blocks}
    first_heading = 1 if _has_a_projects_title(reading.file.name, document) else 0
    rules = []
    opening = ""  # the paragraph over the list that is being read
    kept_openings = set()
    before = None
    for block in document.blocks:
        if block.kind != "item":
            opening = _opening(block, before, opening)
        elif block.texts and not (block in parents and _is_only_a_title(block)):
            rules.append(_rule(block, block.headings[first_heading:], opening))
            kept_openings.add(opening)
        before = block
    if not rules:
        message = f"{reading.file.name} has no list. Nothing was stored."
        raise BadInput(message, "Write each rule as `- its text`.")
    prose = [block for block in document.blocks if block.kind == "text"]
    note_left_out(reading, [block for block in prose if block.lead not in kept_openings])
    yield from rules
