"""AGENTS.md, the instructions that most agents read: a block in it teaches them to use telar."""

import os
import re

from telar import Checkout, Editor

from . import text_of
from .text_blocks import with_block, without_block

BEGIN = "<!-- telar:begin -->"
END = "<!-- telar:end -->"
MARKED_BLOCK = re.compile(f"{BEGIN}.*?{END}\n?", re.DOTALL)


def files(folder: str, checkout: Checkout | None) -> dict[str, Editor]:
    return {os.path.join(folder, "AGENTS.md"): _edited_instructions}


def is_found(folder: str) -> bool:
    """Any agent may read it."""
    return True


def next_steps(folder: str, checkout: Checkout | None) -> list[str]:
    return []


def _edited_instructions(text: str, install: bool) -> str:
    """Whatever stands between the markers is telar's, and is replaced or removed."""
    if BEGIN in MARKED_BLOCK.sub("", text):
        raise ValueError("telar's block has lost its end marker")
    block = text_of("agents-block.md")
    renewed = MARKED_BLOCK.sub(lambda found: block, text)
    return with_block(renewed, block) if install else without_block(renewed, block)
