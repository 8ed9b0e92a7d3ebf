"""The dates, paths and blanks that people write in the fields of a Markdown note."""

import contextlib
import re
from collections.abc import Iterable
from datetime import datetime

from telar import BadInput
from telar_extras.importing.items import Reading

YEAR_FIRST = r"(?<!\d)(?:19|20)\d\d[-/.]\d\d?[-/.]\d\d?(?!\d)"  # 2026-07-01
TIME = r"[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z|[+-]\d\d:\d\d)?"  # T09:00:00Z
DATE = rf"{YEAR_FIRST}(?:{TIME})?"
YEAR_LAST = r"(?<!\d)(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)(?!\d)"  # 13/02/2016
IN_WORDS = r"[A-Za-z]{3,9} \d\d?,? \d{4}|\d\d? [A-Za-z]{3,9},? \d{4}"  # May 3, 2026
ANY_DATE = rf"{DATE}|{YEAR_LAST}|{IN_WORDS}"
WORD_FORMATS = ("%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y")

GLOB = r"(?:\{[^{}]{0,200}\}|[^,;\s])+"  # a comma between braces does not end it
CHOICE = r"\{([^{}]*)\}"  # {ts,tsx}
MAX_PATHS = 100
BLANK = r"\[[^\[\]]{0,400}\](?!\()|<[^<>]{0,400}>|\{[^{}]{0,400}\}"  # [Describe it], or {title}
ASIDE = r"[\s*_]*+\([^()]*\)[\s*_]*"  # (none yet)


def _day_in(reading: Reading, text: str) -> str:
    """The first date in a text, with its year first."""
    if found := re.search(rf"({YEAR_FIRST})({TIME})?", text):
        year, month, day = re.split(r"[-/.]", found[1])
        return f"{year}-{month:0>2}-{day:0>2}{found[2] or ''}"
    if found := re.search(YEAR_LAST, text):
        day, month, year = found.groups()
        if int(month) > 12:
            day, month = month, day
        elif int(day) <= 12 and int(day) != int(month):
            reading.note("Dates such as 03/04/2027 were read day first.")
        return f"{year if len(year) == 4 else '20' + year}-{month:0>2}-{day:0>2}"
    if found := re.search(IN_WORDS, text):
        for form in WORD_FORMATS:
            with contextlib.suppress(ValueError):
                return f"{datetime.strptime(found[0].replace(',', ''), form):%Y-%m-%d}"
    return ""


def date_in(reading: Reading, text: str) -> datetime | None:
    """A note with a date that cannot be read is still worth having."""
    try:
        return reading.moment(_day_in(reading, text[:200]))
    except BadInput:
        return None


def _spelled_out(glob: str) -> list[str]:
    """`*.ts` and `*.tsx`, for `*.{ts,tsx}`."""
    done: list[str] = []
    waiting = [glob]
    while waiting and len(done) < MAX_PATHS:
        glob = waiting.pop()
        if choice := re.search(CHOICE, glob):
            for option in reversed(choice[1].split(",")):
                waiting.append(glob[: choice.start()] + option.strip() + glob[choice.end() :])
        else:
            done.append(glob)
    return done


def _is_a_place(path: str) -> bool:
    """Whether it names some of a project's files. `**/*` is all of them, and so says nothing."""
    is_outside = path.startswith(("/", "~", "..", "!")) or ":" in path
    is_named = re.search(r"[./*]\w|\w/|file$", path) and path.lower() != "n/a"
    return bool(is_named) and not is_outside


def paths_in(lists: Iterable[str]) -> list[str]:
    """The paths and globs in texts such as `src/cart.py:12, *.{ts,tsx}`."""
    paths: list[str] = []
    for text in lists:
        for written in re.findall(GLOB, text[:4000]):
            path = written.strip("`\"'()[]").rstrip(".`").replace("\\", "/").removeprefix("./")
            path = re.sub(r"(?::|#L)\d[\d:L-]{0,20}$", "", path)
            if len(paths) < MAX_PATHS:
                paths += filter(_is_a_place, _spelled_out(path[:300]))
    return list(dict.fromkeys(paths))[:MAX_PATHS]


def is_unfilled(text: str) -> bool:
    """Whether it holds nothing but blanks to fill in, an aside, or a word for nothing."""
    if re.fullmatch(ASIDE, text):
        return True
    rest = re.sub(BLANK, "", text[:4000]).strip(" \n.…-_*()").lower()
    return rest in ("none", "n/a", "tbd", "todo") or not re.search(r"[^\W_]|`", rest)
