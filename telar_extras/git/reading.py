"""Reading a checkout's status and history."""

import os
import re
from collections.abc import Collection
from datetime import datetime, timedelta

from telar import (
    EPOCH,
    Checkout,
    Commit,
    GitRun,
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


def filtered_files(checkout: Checkout, paths: Collection[str]) -> set[str]:
    """Those of these that git passes through a filter, such as that of LFS, to store them."""
    if not paths:
        return set()
    question = "\0".join(paths).encode(errors="replace")
    answer = GitRun(
        checkout.folder, "check-attr", "-z", "--stdin", "filter", feed=question
    ).output()
    entries = chunks((answer or "").split("\0")[:-1], 3)
    return {path for path, _, name in entries if name not in ("unspecified", "unset")}


MOST_COMPARED = 200  # filtered files of a checkout
UNSURE = " ?"  # in place of git's letters, for a file that only its filter could compare


def _state_of_filtered(checkout: Checkout, path: str) -> str | None:
    """Whether a filtered file that git, with no filters, takes for changed really is.

    What git stores of a file of LFS has the size and the digest of its content.
    """
    import hashlib

    stored = f":0:{path}"
    is_small = int(git(checkout.folder, "cat-file", "-s", stored) or 1000) < 1000
    text = git(checkout.folder, "cat-file", "blob", stored) if is_small else None
    pointer = re.search(r"(?m)^oid sha256:(\w+)\nsize (\d+)$", text or "")
    whole = os.path.join(checkout.folder, path)
    if pointer is None or not os.access(whole, os.R_OK):
        return UNSURE
    if os.path.getsize(whole) != int(pointer[2]):
        return " M"
    with open(whole, "rb") as file:
        return None if hashlib.file_digest(file, "sha256").hexdigest() == pointer[1] else " M"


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
    states = {entry[3:]: entry[:2] for entry in entries if not entry.endswith("/")}
    modified = [path for path, state in states.items() if state == " M"]
    for count, path in enumerate(sorted(filtered_files(checkout, modified))):
        state = _state_of_filtered(checkout, path) if count < MOST_COMPARED else UNSURE
        if state:
            states[path] = state
        else:
            del states[path]
    return states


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
    form = "--format=%x00%x00%H%x00%ct %at %P%x00%an%x00%B"
    flags = ("--no-merges", "--no-renames", "--name-only", "--root", "-z", "--encoding=UTF-8")
    text = git(folder, "log", form, *flags, *which, "--", seconds=seconds)
    if text is None:
        return None
    commits = []
    for sha, rest in chunks(re.split(r"\0\0([0-9a-f]{40,64})\0", text)[1:], 2):
        time_and_parents, author, message, *paths = rest.split("\0")
        made, authored, *parents = time_and_parents.split()
        files = [path.lstrip("\n") for path in paths if path.strip()]
        if not parents and _has_parent(folder, sha):
            files = []
        parent = first_of(parents)
        commits.append(Commit(sha, int(made), author, message, files, parent, int(authored or 0)))
    return commits


def _has_parent(folder: str, sha: str) -> bool:
    """Whether a commit has a parent, even one that a shallow clone lacks."""
    return "\nparent " in (git(folder, "cat-file", "commit", sha) or "").partition("\n\n")[0]


def is_partial_clone(checkout: Checkout) -> bool:
    """Whether a clone was made with --filter, and so lacks some of its past."""
    return bool(git(checkout.folder, "config", "--get-regexp", r"^remote\..*\.promisor$", "true"))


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
