"""Where a project keeps its lessons and its decision records, going only by names."""

import functools
import posixpath
from collections.abc import Sequence

from telar_extras import table_beside
from telar_extras.importing.markdown.folders import is_guide, is_markdown, stem
from telar_extras.importing.markdown.words import listed

LESSON_FOLDERS = tuple(listed("places", "folders"))
LESSON_FILES = set(listed("places", "files"))
RECORD_FOLDERS = tuple(table_beside(__file__, "decision_records")["folders"])
MAX_PLACES = 60  # each is then read, so a large repository gives those nearest to its top


@functools.lru_cache(maxsize=64)
def _folder_among(path: str, names: tuple[str, ...]) -> str | None:
    """A folder, or one above it, if it has one of these names, such as `.cursor/rules`."""
    lowered = f"/{path.lower()}/"
    for name in names:
        start = lowered.find(f"/{name}/")
        if start >= 0:
            return "/".join(path.split("/")[: lowered.count("/", 0, start) + name.count("/") + 1])
    return None


def _is_text(path: str) -> bool:
    return is_markdown(path) or path.lower().endswith(".txt")


def lesson_place(path: str) -> str | None:
    """The file itself, or the folder to import it with, if lessons are kept in such a place."""
    if is_guide(path):
        return None
    name = stem(path)
    if is_markdown(path) and (folder := _folder_among(posixpath.dirname(path), LESSON_FOLDERS)):
        return folder
    if not _is_text(path) or name not in LESSON_FILES:
        return None
    if name == "progress" and is_markdown(path):  # Ralph's is progress.txt
        return None
    if name != "memory":
        return path
    if not posixpath.basename(path).startswith("MEMORY"):  # memory.md may be a manual's page
        return None
    folder = posixpath.dirname(path)
    return folder if posixpath.basename(folder).lower().lstrip(".") == "memory" else path


def places_among(paths: Sequence[str]) -> dict[tuple[str, str], list[str]]:
    """The files of each place that may be worth importing, by that place and its --tipo."""
    foreign = set(listed("places", "foreign"))
    places: dict[tuple[str, str], list[str]] = {}
    for path in paths:
        if not _is_text(path) or not foreign.isdisjoint(path.lower().split("/")):
            continue
        if place := lesson_place(path):
            places.setdefault((place, "leccion"), []).append(path)
        elif place := _folder_among(posixpath.dirname(path), RECORD_FOLDERS):
            places.setdefault((place, ""), []).append(path)
    nearest = sorted(places, key=lambda key: (key[0].count("/"), key))[:MAX_PLACES]
    return {key: places[key] for key in nearest}
