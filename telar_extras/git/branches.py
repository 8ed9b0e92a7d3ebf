"""Which branch is a repository's main one, and what it contains."""

from typing import NamedTuple

from telar import Checkout, first_of, git


class MainBranch(NamedTuple):
    name: str
    local: str | None  # the commit at its tip here
    remote: str | None  # and on the remote, when that was last fetched


def main_branch(checkout: Checkout) -> MainBranch | None:
    """The remote's default branch, or else main or master, or else the only one."""
    form = "--format=%(refname) %(objectname) %(symref)"
    listing = git(checkout.folder, "for-each-ref", form, "refs/heads", "refs/remotes") or ""
    lines = (line.split(" ") for line in listing.splitlines())
    refs = {ref: (sha, target) for ref, sha, target in lines}
    remotes = [ref.split("/")[2] for ref in refs if ref.startswith("refs/remotes/")]
    theirs = f"refs/remotes/{'origin' if 'origin' in remotes else first_of(remotes)}/"
    local = [ref.removeprefix("refs/heads/") for ref in refs if ref.startswith("refs/heads/")]

    def tip(ref: str) -> str | None:
        return refs[ref][0] if ref in refs else None

    _, default = refs.get(f"{theirs}HEAD", ("", ""))
    for name in [
        default.removeprefix(theirs),
        "main",
        "master",
        *(local if len(local) == 1 else []),
    ]:
        found = MainBranch(name, tip(f"refs/heads/{name}"), tip(theirs + name))
        if found.local or found.remote:
            return found
    return None


def contains(checkout: Checkout, commit: str, earlier: str) -> bool:
    """Whether a commit is, or descends from, an earlier one that this clone has."""
    return git(checkout.folder, "merge-base", "--is-ancestor", earlier, commit) is not None


def default_tip(checkout: Checkout) -> str | None:
    """The last commit of the remote's default branch; with no remote, of the local one."""
    found = main_branch(checkout)
    if found is None:
        return None
    return found.remote if checkout.signs.remote else found.local


def at_main_branch(checkout: Checkout) -> Checkout | None:
    """A checkout as if it were on its main branch: here or on the remote, whichever is ahead."""
    found = main_branch(checkout)
    if found is None:
        return None
    is_behind = found.local and found.remote and contains(checkout, found.remote, found.local)
    head = found.remote if is_behind else found.local or found.remote
    return checkout._replace(branch=found.name, head=head)
