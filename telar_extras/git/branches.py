"""Which branch is a repository's main one, and what it contains."""

from typing import NamedTuple

from telar import Checkout, first_of, git, present


class MainBranch(NamedTuple):
    name: str
    local: str | None  # the commit at its tip here
    remote: str | None  # and on the remote, when that was last fetched
    remote_name: str | None

    @property
    def names(self) -> list[str]:
        """What this clone calls it: here, and on the remote."""
        local = self.name if self.local else None
        return present([local, f"{self.remote_name}/{self.name}" if self.remote else None])


def main_branch(checkout: Checkout) -> MainBranch | None:
    """The remote's default branch, or else main or master, or else the only one."""
    form = "--format=%(refname) %(objectname) %(symref)"
    listing = git(checkout.folder, "for-each-ref", form, "refs/heads", "refs/remotes") or ""
    lines = (line.split(" ") for line in listing.splitlines())
    refs = {ref: (sha, target) for ref, sha, target in lines}
    remotes = [ref.split("/")[2] for ref in refs if ref.startswith("refs/remotes/")]
    remote = "origin" if "origin" in remotes else first_of(remotes)
    theirs = f"refs/remotes/{remote}/"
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
        found = MainBranch(name, tip(f"refs/heads/{name}"), tip(theirs + name), remote)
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


def main_tips(checkout: Checkout) -> list[str]:
    """The main branch's last commit, here or on the remote, whichever is ahead.

    If they have parted there are two, the local one first.
    """
    found = main_branch(checkout)
    if found is None:
        return []
    if not (found.local and found.remote) or found.local == found.remote:
        return present([found.local or found.remote])
    tips = [found.local, found.remote]
    ahead = (git(checkout.folder, "merge-base", "--independent", *tips) or "").split()
    return [tip for tip in tips if tip in ahead] or tips


def at_main_branch(checkout: Checkout) -> Checkout | None:
    """A checkout as if it were on its main branch."""
    found = main_branch(checkout)
    tips = main_tips(checkout)
    return checkout._replace(branch=found.name, head=tips[0]) if found and tips else None
