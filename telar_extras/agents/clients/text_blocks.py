"""Plain text: a block of telar's in a file that is someone else's."""


def with_block(text: str, block: str) -> str:
    """A text with this block in it. If it had none, that goes at its end, after a blank line."""
    if block in text:
        return text
    if not text:
        return block
    return text.removesuffix("\n") + "\n\n" + block


def without_block(text: str, block: str) -> str:
    """The blank line before the block goes with it."""
    return text.replace("\n\n" + block, "\n").replace(block, "")
