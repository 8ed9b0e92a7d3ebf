"""The labels and names of words.toml, and how to find them in a text."""

import functools
import re
from collections.abc import Iterable, Sequence

from telar import clip, fold, squeeze
from telar_extras import table_beside

UNSPACED = "\u2600"  # from here on are signs, and scripts that put no space between words
MAX_LEAD = 200  # characters that a heading or a paragraph may add to each item under it

# Every item of a list asks the same about its headings.
remembered = functools.lru_cache(maxsize=256)


def listed(group: str, name: str) -> list[str]:
    words: list[str] = table_beside(__file__, "words")[group][name]
    return words


def _phrase(phrase: str) -> str:
    pattern = re.escape(fold(phrase.removesuffix("*")))
    if phrase[0] >= UNSPACED:
        return pattern
    if phrase.endswith("*"):
        return pattern + r"\w*"
    if phrase[-1].isalnum():
        return pattern + r"(?![\w-])"
    return pattern


def any_of(phrases: Iterable[str]) -> re.Pattern[str]:
    """A pattern for whole phrases in a text that went through `comparable`."""
    spaced: list[str] = []
    unspaced: list[str] = []
    for phrase in phrases:
        (unspaced if phrase[0] >= UNSPACED else spaced).append(_phrase(phrase))
    return re.compile("|".join([rf"(?<!\w)(?:{'|'.join(spaced)})", *unspaced]))


@functools.cache
def _pattern(group: str, name: str) -> re.Pattern[str]:
    return any_of(listed(group, name))


def comparable(text: str) -> str:
    """The start of a text, without case, accents or emphasis."""
    return fold(text[:4000]).replace("’", "'").replace("*", "").replace("_", " ")


def says(text: str, name: str, group: str) -> bool:
    return bool(_pattern(group, name).search(comparable(text)))


def opens_with(text: str, name: str, group: str) -> bool:
    start = re.sub(r"^[^\w\[<{]+", "", comparable(text))
    return bool(_pattern(group, name).match(start))


def introduces(paragraph: str) -> bool:
    """Whether a paragraph leads into the list after it: `Always:`, or `**Never**`."""
    if paragraph.rstrip("*_ ").endswith((":", "：", "...", "…")):
        return True
    return len(paragraph) < 60 and paragraph.startswith("**") and paragraph.endswith("**")


@remembered
def bare(lead: str) -> str:
    """A heading or a lead-in without its emphasis and its last sign."""
    return squeeze(lead[:4000].replace("**", "")).rstrip(":：.… ")


def _shortened(lead: str) -> str:
    """A long paragraph leads into a list with its last sentence."""
    return lead if len(lead) <= MAX_LEAD else clip(lead.rpartition(". ")[2], MAX_LEAD)


def introduced(leads: Sequence[str], text: str) -> str:
    """A text after what stands over it: `Never: Push to master.`

    A text that opens with its last lead, as `Never push` does, does not repeat it.
    """
    kept = [_shortened(lead) for lead in map(bare, leads) if lead]
    if kept and text.lower().startswith(f"{kept[-1].lower()} "):
        kept.pop()
    return ": ".join([*kept, text])
