"""AGENTS.md, the instructions that most agents read: a block in it teaches them to use telar."""

import os
import re

from telar import Checkout, read_text, spoken
from telar_extras import text_beside
from telar_extras.agents.clients import setup
from telar_extras.agents.clients.text_blocks import with_block, without_block
from telar_extras.agents.installing import Editor

BEGIN = "<!-- telar:begin -->"
END = "<!-- telar:end -->"
MARKED_BLOCK = re.compile(f"{BEGIN}.*?{END}\n?", re.DOTALL)
IMPORT = r"@[./]*AGENTS\.md"  # @AGENTS.md or @../AGENTS.md
CLAUDE_FILES = ("CLAUDE.md", ".claude/CLAUDE.md")


def files(folder: str, checkout: Checkout | None) -> dict[str, Editor]:
    return {os.path.join(folder, "AGENTS.md"): _edited_instructions}


def is_found(folder: str) -> bool:
    """Any agent may read a project's, but none looks for one in the home folder."""
    return not setup.is_home(folder)


def next_steps(folder: str, checkout: Checkout | None) -> list[str]:
    """Claude Code reads AGENTS.md only where there is no CLAUDE.md, or where that imports it."""
    present = [name for name in CLAUDE_FILES if os.path.isfile(os.path.join(folder, name))]
    if not present or any(_has_block(os.path.join(folder, name)) for name in present):
        return []
    line = "@" + os.path.relpath("AGENTS.md", os.path.dirname(present[0]) or ".")
    return [f"Claude Code reads {present[0]}, not AGENTS.md: add the line `{line}` to it."]


def _has_block(path: str) -> bool:
    """Whether these instructions import AGENTS.md, or are a link to it or a copy."""
    text = read_text(path)
    return BEGIN in text or bool(re.search(IMPORT, text))


def _edited_instructions(text: str, install: bool) -> str:
    """Whatever stands between the markers is telar's, and is replaced or removed."""
    if BEGIN in MARKED_BLOCK.sub("", text):
        raise ValueError("telar's block has lost its end marker")
    block = spoken(text_beside(__file__, "agents-block.md"))
    renewed = MARKED_BLOCK.sub(lambda found: block, text)
    return with_block(renewed, block) if install else without_block(renewed, block)
