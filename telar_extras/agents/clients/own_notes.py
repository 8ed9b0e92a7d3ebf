"""A client's own plans and memories: Markdown files that an agent may write without a job."""

import os
import re

from telar import git
from telar_extras.agents.events import AgentEvent


def sole_markdown_file(event: AgentEvent | None) -> str | None:
    """The real path of what a call edits, if that is one Markdown file and nothing else."""
    if event is None or len(event.paths) != 1 or not event.paths[0].isprintable():
        return None
    given = os.path.join(event.folder, event.paths[0])
    path = os.path.realpath(given)
    if path != os.path.realpath(os.path.normpath(given)):
        return None  # it has a `..` after a link, which the client may follow either way
    return path if path.endswith(".md") else None


def is_in_home(path: str, home: str, pattern: str) -> bool:
    """Whether a real path is at one of these places in the client's own folder.

    Only `home` is resolved, so a folder in it that is a link to elsewhere does not count.
    """
    return bool(re.fullmatch(f"{re.escape(os.path.realpath(home))}/(?:{pattern})", path))


def is_plan_in_project(path: str, project: str, plans: str) -> bool:
    """Whether a real path is in the folder of the project that a setting names for plans.

    That may be any folder, so neither the project's top counts, nor a file that git tracks.
    """
    top = os.path.realpath(project)
    folder, name = os.path.split(path)
    if folder != os.path.normpath(os.path.join(top, plans)) or not folder.startswith(f"{top}/"):
        return False
    if not os.path.exists(path):
        return True
    return git(folder, "ls-files", "--", f":(literal){name}") == ""
