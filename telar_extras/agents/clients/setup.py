"""What setting up any client involves: finding signs of it, and saying what is left to do."""

import os
from collections.abc import Iterable

from telar import Checkout, git, spoken

EVERY_FOLDER = (
    "These hooks are for every folder on this machine: wherever an agent starts, it will need a job"
    " before it changes anything. `telar ganchos quitar --dir ~` undoes that."
)
CHECK = "`telar doctor` says which clients are guarded in a folder."


def is_home(folder: str) -> bool:
    return folder == os.path.realpath(os.path.expanduser("~"))


def is_top(folder: str, checkout: Checkout | None) -> bool:
    return checkout is not None and checkout.folder == folder


def is_within(folder: str, outer: object) -> bool:
    """Whether a folder is, or is under, one that a client's settings name."""
    if not isinstance(outer, str) or not os.path.isabs(outer) or not outer.isprintable():
        return False
    top = os.path.realpath(outer)
    return os.path.commonpath([folder, top]) == top


def git_path(folder: str, *question: str) -> str | None:
    """A path that `git rev-parse` gives, in full.

    A checkout's .git need not be a folder: it is not in a submodule, or in a worktree.
    """
    answer = git(folder, "rev-parse", *question)
    return os.path.realpath(os.path.join(folder, answer.removesuffix("\n"))) if answer else None


def lacks_main_checkout(checkout: Checkout) -> bool:
    """Whether it is a worktree that belongs to no other checkout, as a bare repository's do."""
    if checkout.main != checkout.folder:
        return False
    return git_path(checkout.folder, "--git-dir") != git_path(checkout.folder, "--git-common-dir")


def shows_signs(program: str, paths: Iterable[str]) -> bool:
    """Whether a client's program is on the PATH, or any of these paths exists."""
    import shutil

    return bool(shutil.which(program)) or any(map(os.path.exists, paths))


def steps_left(step: str, settings: str, folder: str, checkout: Checkout | None) -> list[str]:
    """A client's own step, and how to share its `settings`. Lines that repeat are shown once."""
    if is_home(folder):
        return [spoken(EVERY_FOLDER), CHECK, step]
    if checkout is None:
        return [CHECK, step]
    if git(folder, "check-ignore", "--", settings):
        sharing = f"Git ignores {settings}, so install again in each clone."
    else:
        sharing = f"Commit {settings}, for other clones and worktrees."
    return [CHECK, f"{step} {sharing}"]
