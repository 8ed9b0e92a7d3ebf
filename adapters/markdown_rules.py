"""The lists of a Markdown guide, such as a CLAUDE.md, as rules: one for each item.

`Force-push` means the opposite under the heading `Never`, so a rule's title opens with that.
"""

import re
from collections.abc import Iterator, Sequence

from telar import BadInput, Item, Reading, clip, name_key

from .markdown_blocks import Block, Document, note_left_out
from .markdown_words import bare, introduces, opens_with, says

CHECKBOX = r"^\[.?\] +"
MAX_LEAD = 200  # characters that a heading or a lead-in may add to each item under it


def _forbids(text: str) -> bool:
    return says(text, "bans", "rules")


def _is_a_bare_ban(lead: str) -> bool:
    """`Never` and `Do not` are, and `Not on Fridays` is not."""
    words = lead.split()
    return 0 < len(words) <= 2 and _forbids(words[-1])


def _leads_on(paragraph: str) -> bool:
    """Whether a paragraph leads into the list after it, as `Never do these.` does."""
    is_unfinished = len(paragraph) < 60 and not paragraph.endswith((".", "。", "!"))
    points_on = len(paragraph) < 30 or is_unfinished or says(paragraph, "pointers", "rules")
    return introduces(paragraph) or (points_on and _forbids(paragraph))


def _shortened(lead: str) -> str:
    """A long lead-in, cut to the sentences that forbid and the one that leads on."""
    if len(lead) <= MAX_LEAD:
        return lead
    *earlier, last = lead.split(". ")
    return ". ".join([*filter(_forbids, earlier), last if _forbids(last) else clip(last, MAX_LEAD)])


def _introduced(leads: Sequence[str], text: str) -> str:
    """A text after what stands over it, but for a `Never` before an item that says so itself."""
    kept = []
    for lead in dict.fromkeys(map(bare, leads)):
        is_repeated = _is_a_bare_ban(lead) and opens_with(text, "own_bans", "rules")
        if lead and not is_repeated:
            kept.append(_shortened(lead))
    return ": ".join([*kept, text])


def _is_only_a_title(block: Block) -> bool:
    """Whether an item with others inside it only names them: `Style:`, `1. Git` or `**Tests**`."""
    words = len(block.lead.split())
    stands_out = words == 1 or bool(block.number) or block.lead.endswith("**")
    return block.ends_in_colon or (words < 5 and stands_out) or _is_a_bare_ban(block.lead)


def _opening(block: Block, before: Block | None, opening: str) -> str:
    """What introduces a list after this heading or text, given what did so until now.

    Code does not end a `Never:`, and nor does a remark between it and its list.
    """
    if block.kind == "heading":
        return ""
    if block.lead.startswith("```"):
        return opening
    if _leads_on(block.lead):
        return block.lead
    is_a_remark = before is not None and before.lead == opening and _forbids(opening)
    return opening if is_a_remark else ""


def _outer_items(block: Block) -> list[str]:
    leads: list[str] = []
    parent = block.parent
    while parent:
        leads.insert(0, parent.lead)
        parent = parent.parent
    return leads


def _context(block: Block, opening: str) -> str:
    """The headings above an item that lead into it, what opens its list, and its outer items."""
    headings = [above for above in block.headings if _forbids(above) or above.endswith(":")]
    parts = filter(None, [*headings, opening, *_outer_items(block)])
    return " ".join(dict.fromkeys(parts))


def _title(block: Block, opening: str, text: str) -> str:
    """An item's text, after all that is above it from the first ban or condition down."""
    above = [*block.headings, opening, *_outer_items(block)]
    for depth, lead in enumerate(above):
        if _forbids(lead) or says(lead, "conditions", "rules"):
            return _introduced(above[depth:], text)
    return text


def _rule(block: Block, opening: str) -> Item:
    context = _context(block, opening)
    text = re.sub(CHECKBOX, "", block.lead)
    title = _title(block, opening, text)
    rule = Item(block.line, name_key(f"{context}\n{text}"), title, [context, block.texts], "regla")
    summary = block.texts[1:]
    if title != text:
        rule.depends_on(title)
    elif context:
        summary.insert(0, f'Under "{clip(context, 400)}"')
    rule.body = {"general": True, "resumen": "\n".join(summary)}
    return rule


def read_rules(reading: Reading, document: Document) -> Iterator[Item]:
    parents = {block.parent for block in document.blocks}
    rules = []
    opening = ""  # what introduces the list that is being read
    kept_openings = set()
    before = None
    for block in document.blocks:
        if block.kind != "item":
            opening = _opening(block, before, opening)
        elif block.texts and not (block in parents and _is_only_a_title(block)):
            rules.append(_rule(block, opening))
            kept_openings.add(opening)
        before = block
    if not rules:
        message = f"{reading.file.name} has no list. Nothing was stored."
        raise BadInput(message, "Write each rule as `- its text`.")
    prose = [block for block in document.blocks if block.kind == "text"]
    note_left_out(reading, [block for block in prose if block.lead not in kept_openings])
    yield from rules
