"""Reading a checkout's status and history."""

import os
import re
from datetime import datetime, timedelta

from telar import (
    EPOCH,
    Checkout,
    Commit,
    Signs,
    chunks,
    first_of,
    git,
    home_path,
    present,
    read_kept_signs,
)


def git_moment(seconds: int) -> datetime:
    """A time as git gives it. A commit may claim any year, so the number is kept in bounds."""
    return EPOCH + timedelta(seconds=seconds % 10**10)


def clones_on_this_machine() -> dict[str, Signs]:
    """The main checkouts that telar has seen and that are still there, the latest last."""
    import glob

    clones = {}
    for path in sorted(glob.glob(home_path("repos", "*")), key=os.path.getmtime):
        kept = read_kept_signs(path)
        if kept and kept.store.endswith("/.git") and os.path.isdir(kept.store):
            clones[os.path.dirname(kept.store)] = kept.signs
    return clones


def git_without_filters(folder: str, *words: str) -> str | None:
    """Run a git command that reads a checkout's files, with its filters turned off.

    A filter could run any program.
    """
    filters = git(folder, "config", "-z", "--name-only", "--get-regexp", r"^filter\.") or ""
    if "=" in filters:  # such a name could not be turned off
        return None
    settings = []
    for setting in present(filters.split("\0")):
        settings += ["-c", f"{setting}="]
    return git(folder, *settings, *words)


def uncommitted(checkout: Checkout) -> dict[str, str] | None:
    """The files that differ from its last commit, each with git's two letters for how.

    Untracked ones come last. It is None if git cannot tell.
    """
    flags = (
        "--porcelain",
        "-z",
        "--no-renames",
        "--untracked-files=all",
        "--ignore-submodules=all",
    )
    status = git_without_filters(checkout.folder, "status", *flags)
    if status is None:
        return None
    entries = sorted(present(status.split("\0")), key=lambda entry: entry[:2] == "??")
    # One that ends in a slash is another repository.
    return {entry[3:]: entry[:2] for entry in entries if not entry.endswith("/")}


def differing_files(folder: str, *revisions: str) -> set[str] | None:
    """The files that differ between two revisions, or between one and the checkout as it is."""
    flags = ("--name-only", "-z", "--no-renames", "--no-ext-diff", "--ignore-submodules=all")
    only_reading = ("-c", "diff.autoRefreshIndex=false")
    names = git_without_filters(folder, *only_reading, "diff", *flags, *revisions, "--")
    return None if names is None else set(present(names.split("\0")))


def read_commits(folder: str, *which: str, seconds: float = 3) -> list[Commit] | None:
    """The commits that `git log` gives for `which`: newest first, and without merges.

    The first of a shallow clone has no files, since which it changed is unknown.
    """
    form = "--format=%x00%x00%H%x00%ct %P%x00%an%x00%B"
    flags = ("--no-merges", "--no-renames", "--name-only", "--root", "-z", "--encoding=UTF-8")
    text = git(folder, "log", form, *flags, *which, "--", seconds=seconds)
    if text is None:
        return None
    commits = []
    for sha, rest in chunks(re.split(r"\0\0([0-9a-f]{40,64})\0", text)[1:], 2):
        time_and_parents, author, message, *paths = rest.split("\0")
        made, *parents = time_and_parents.split()
        files = [path.lstrip("\n") for path in paths if path.strip()]
        if not parents and _has_parent(folder, sha):
            files = []
        commits.append(Commit(sha, int(made), author, message, files, first_of(parents)))
    return commits


def _has_parent(folder: str, sha: str) -> bool:
    """Whether a commit has a parent, even one that a shallow clone lacks."""
    return "\nparent " in (git(folder, "cat-file", "commit", sha) or "").partition("\n\n")[0]


def submodules(checkout: Checkout) -> list[str]:
    """The folders of a checkout's submodules, if they are checked out."""
    if not os.path.isfile(os.path.join(checkout.folder, ".gitmodules")):
        return []
    ask = ("config", "-z", "--file", ".gitmodules", "--get-regexp", r"\.path$")
    folders = []
    for setting in present((git(checkout.folder, *ask) or "").split("\0")):
        folder = os.path.realpath(os.path.join(checkout.folder, setting.partition("\n")[2]))
        if folder.startswith(f"{checkout.folder}/") and os.path.exists(f"{folder}/.git"):
            folders.append(folder)
    return folders


def listed_files(checkout: Checkout) -> list[str]:
    """The files that git tracks, and the others that it does not ignore."""
    flags = ("-z", "--cached", "--others", "--exclude-standard")
    return present((git(checkout.folder, "ls-files", *flags) or "").split("\0"))
