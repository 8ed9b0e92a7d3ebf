"""What a heading or a line of prose says, as far as the words of markdown_words.toml tell."""

import functools
import re
from collections.abc import Iterable, Sequence

from telar import clip, fold, squeeze

from . import table

UNSPACED = "\u2600"  # from here on are signs, and scripts that put no space between words
MAX_LEAD = 200  # characters that a heading or a lead-in may add to each item under it

# Every item of a list asks the same about its headings.
remembered = functools.lru_cache(maxsize=256)


def listed(group: str, name: str) -> list[str]:
    words: list[str] = table("markdown_words")[group][name]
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


@remembered
def says(text: str, name: str, group: str = "phrases") -> bool:
    return bool(_pattern(group, name).search(comparable(text)))


def opens_with(text: str, name: str, group: str = "phrases") -> bool:
    start = re.sub(r"^[^\w\[<{]+", "", comparable(text))
    return bool(_pattern(group, name).match(start))


def forbids(text: str) -> bool:
    return says(text, "bans")


@remembered
def is_generic(heading: str, *also: str) -> bool:
    """Whether it has only words such as `Key learnings`, and phrases of the lists in `also`."""
    rest = comparable(heading)
    for name in (*also, "learned", "filler"):
        rest = _pattern("phrases", name).sub("", rest)
    return not re.search(r"[^\W\d]", rest) and (bool(also) or not forbids(heading))


def introduces(paragraph: str) -> bool:
    """Whether a paragraph leads into the list after it: `Always:`, or `**Never**`."""
    if paragraph.rstrip("*_ ").endswith((":", "：", "...", "…")):
        return True
    is_bold = paragraph.startswith("**") and paragraph.endswith("**")
    if len(paragraph) < 60 and is_bold:
        return True
    is_unfinished = len(paragraph) < 60 and not paragraph.endswith((".", "。", "!"))
    leads_on = len(paragraph) < 30 or is_unfinished or says(paragraph, "pointers")
    return leads_on and forbids(paragraph)


@remembered
def bare(lead: str) -> str:
    """A heading or a lead-in without its emphasis and its last sign."""
    return squeeze(lead[:4000].replace("**", "")).rstrip(":：.… ")


@remembered
def _shortened(lead: str) -> str:
    """A long lead-in, cut to the sentences that forbid and the one that leads on."""
    if len(lead) <= MAX_LEAD:
        return lead
    *earlier, last = lead.split(". ")
    return ". ".join([*filter(forbids, earlier), last if forbids(last) else clip(last, MAX_LEAD)])


def introduced(leads: Sequence[str], text: str) -> str:
    """A text after what stands over it: `Never: Push to master.`

    A bare `Never` is not put before an item that says so itself.
    """
    kept = []
    for lead in dict.fromkeys(map(bare, leads)):
        is_repeated = is_generic(lead, "bans") and opens_with(text, "own_bans")
        if lead and not is_repeated:
            kept.append(_shortened(lead))
    return ": ".join([*kept, text])
