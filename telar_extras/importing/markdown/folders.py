"""The Markdown files of a folder, within limits."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator

from telar import BadInput, InputFile
from telar_extras.importing.markdown.blocks import text_within
from telar_extras.importing.markdown.words import listed

EXTENSIONS = (".md", ".markdown", ".mdc")
MAX_FILE_MIB = 2
MAX_FOLDER_MIB = 16
MAX_FILES = 2000


def stem(path: str) -> str:
    """`claude`, for docs/CLAUDE.md."""
    return os.path.splitext(os.path.basename(path))[0].lower()


def is_markdown(path: str) -> bool:
    return path.lower().endswith(EXTENSIONS)


def is_guide(path: str) -> bool:
    """Whether an agent's client loads it unasked. Case counts: agents.md may be a manual's page."""
    return os.path.basename(path) in listed("places", "guides")


def is_index(path: str) -> bool:
    return stem(path) in listed("places", "indexes")


def is_template(path: str) -> bool:
    """`adr-template.md` is one, and `0007-use-a-template-engine.md` is not."""
    words = set(re.findall(r"[^\W\d_]+", stem(path))) - set(listed("places", "template_kinds"))
    return bool(words) and words <= set(listed("places", "templates"))


def files_under(folder: str) -> Iterator[str]:
    """Each file in a folder and in those inside it, in order, but for other people's code."""
    foreign = listed("places", "foreign")
    for place, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name.lower() not in foreign)
        paths = (os.path.join(place, name) for name in sorted(names))
        yield from filter(os.path.isfile, paths)


def within_limits(folder: str, paths: Iterator[str]) -> list[str]:
    """These files of a folder, each once, unless they are too many or too large."""
    found: dict[str, str] = {}  # by their real path, since CLAUDE.md may be a link to AGENTS.md
    size = 0
    for path in paths:
        found.setdefault(os.path.realpath(path), path)
        size += os.path.getsize(path)
        if len(found) > MAX_FILES or size > MAX_FOLDER_MIB << 20:
            message = f"{folder} is over the limit of {MAX_FILES} files or {MAX_FOLDER_MIB} MiB."
            raise BadInput(message, "Import the folders inside it one by one.")
    return list(found.values())


def text_at(path: str, warn: Callable[[str], None] = lambda note: None) -> str:
    file = InputFile(path, limit=MAX_FILE_MIB << 20, on_odd_encoding=warn)
    with contextlib.closing(file):
        return text_within(file, MAX_FILE_MIB)
