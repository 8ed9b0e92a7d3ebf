"""Markdown's bold, which imported texts are full of.

No other markup is read: `__init__.py` and `src/**/*.py` must reach their reader as they are, and
nothing that is stored may become a link, a picture or a tag.
"""

import re
from collections.abc import Iterator

from markupsafe import Markup, escape

from telar import inert

CODE = r"`[^`\n]{1,500}`"  # `a ** b`, in which stars are only stars
OPENING = r"(?<![\w*/])\*\*(?![\s*/])"  # not that of x**2, or of **/tests
CLOSING = r"(?<![\s*/])\*\*(?![\w*/])"  # nor that of **kwargs
INSIDE = rf"{CODE}|[^`*\n]|\*(?!\*)"  # a whole code span, or one character that is no mark
CODE_OR_BOLD = re.compile(rf"{CODE}|{OPENING}(?P<bold>(?:{INSIDE}){{1,1000}}){CLOSING}")


def _pieces(text: str) -> Iterator[tuple[str, bool]]:
    """Each stretch of a text, without its marks, and whether it is bold."""
    start = 0
    for found in CODE_OR_BOLD.finditer(text):
        if found["bold"]:
            yield text[start : found.start()], False
            yield found["bold"], True
            start = found.end()
    yield text[start:], False


def with_bold(text: str) -> Markup:
    """A text as HTML. All of it is escaped, and the only tags are those that are added here."""
    pieces = _pieces(inert(text.replace("\r\n", "\n")))
    return Markup().join(
        Markup("<b>{}</b>").format(piece) if is_bold else escape(piece) for piece, is_bold in pieces
    )


def without_bold(text: str) -> str:
    """For a text that is about to be cut, which could leave half of a pair of marks."""
    return "".join(piece for piece, _ in _pieces(text))
