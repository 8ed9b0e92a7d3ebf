"""The lists of a Markdown guide, such as a CLAUDE.md, as rules: one for each item.

`Force-push` means the opposite under the heading `Never`, so a rule keeps what introduces it.
"""

import re
from collections.abc import Iterator

from telar import BadInput, Item, Reading, clip, fold, name_key

from .markdown_blocks import Block, Document, note_left_out

BAN = r"\b(never|don.?t|not|no|avoid|forbidden|anti.?patterns?|nunca|evita\w*|prohibid\w+)\b"
CHECKBOX = r"^\[.?\] +"


def _forbids(text: str) -> bool:
    return bool(re.search(BAN, fold(text)))


def _opens_a_list(block: Block) -> bool:
    """Whether a heading or a paragraph introduces the list after it: `Always:`, or `**Never**`."""
    is_short_ban = block.kind == "text" and len(block.lead) < 30 and _forbids(block.lead)
    return block.ends_in_colon or is_short_ban


def _is_only_a_title(block: Block) -> bool:
    """Whether an item with others inside it only names them: `Style:`, `1. Git` or `**Tests**`."""
    is_short = len(block.lead.split()) < 5
    stands_out = bool(block.number) or block.lead.endswith("**")
    return block.ends_in_colon or (is_short and stands_out)


def _context(block: Block, opening: str) -> str:
    """The headings above an item that forbid, what opens its list, and the items that it is in."""
    outer_items: list[str] = []
    parent = block.parent
    while parent:
        outer_items.insert(0, parent.lead)
        parent = parent.parent
    bans = [heading for heading in block.headings if _forbids(heading)]
    parts = filter(None, [*bans, opening, *outer_items])
    return " ".join(dict.fromkeys(parts))


def _rule(block: Block, opening: str) -> Item:
    context = _context(block, opening)
    title = re.sub(CHECKBOX, "", block.lead)
    key = name_key(f"{context}\n{title}")
    rule = Item(block.line, key, title, [context, block.texts], "regla")
    summary = block.texts[1:]
    if context:
        summary.insert(0, f'Under "{clip(context, 400)}"')
    rule.body = {"general": True, "resumen": "\n".join(summary)}
    return rule


def read_rules(reading: Reading, document: Document) -> Iterator[Item]:
    parents = {block.parent for block in document.blocks}
    rules = []
    opening = ""  # what introduces the list that is being read
    kept_openings = set()
    for block in document.blocks:
        if block.kind != "item":
            opening = block.lead if _opens_a_list(block) else ""
        elif block.texts and not (block in parents and _is_only_a_title(block)):
            rules.append(_rule(block, opening))
            kept_openings.add(opening)
    if not rules:
        message = f"{reading.file.name} has no list. Nothing was stored."
        raise BadInput(message, "Write each rule as `- its text`.")
    prose = [block for block in document.blocks if block.kind == "text"]
    note_left_out(reading, [block for block in prose if block.lead not in kept_openings])
    yield from rules
