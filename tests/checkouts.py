"""Real git repositories in scratch folders."""

import os
import subprocess
from pathlib import Path

IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "t"), ("EMAIL", "t@example.com"))
}


class Checkout:
    def __init__(self, path):
        self.path = Path(path)

    @classmethod
    def new(cls, path, *files):
        """Its first commit has a README that makes it unlike any other repository's."""
        checkout = cls(path)
        checkout.write("README.md", text=str(path))
        checkout.git("init", "-qb", "main")
        checkout.commit("Start", *files)
        return checkout

    @classmethod
    def with_history(cls, path, commits, files):
        """Each commit rewrites one of so many files."""
        checkout = cls.new(path)
        script = []
        for number in range(commits):
            text = f"version {number}\n"
            script += ["commit refs/heads/main", f"committer t <t@example.com> {1_600_000_000 + number} +0000"]
            script += ["data 4", "Work", *(["from refs/heads/main^0"] if number == 0 else [])]
            script += [f"M 644 inline src/file{number % files}.py", f"data {len(text)}", text]
        subprocess.run(["git", "-C", path, "fast-import", "--quiet"], input="\n".join(script), text=True, check=True)
        checkout.git("reset", "--hard")
        return checkout

    def git(self, *words):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, **IDENTITY}
        argv = ["git", "-C", self.path, *words]
        return subprocess.run(argv, env=env, check=True, capture_output=True, text=True).stdout.strip()

    def write(self, *files, text=None):
        for path in (self.path / name for name in files):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a") as stream:
                stream.write(text or os.urandom(4).hex() + "\n")

    def commit(self, message, *files):
        """Change these files and commit them alone; with none, commit all that there is."""
        self.write(*files)
        self.git("add", "--", *(files if files and message != "Start" else ["."]))
        self.git("commit", "-qm", message)
        return self.git("rev-parse", "HEAD")

    def worktree(self, path, branch):
        self.git("worktree", "add", "-qb", branch, path)
        return Checkout(path)

    def clone(self, path, *flags):
        self.git("clone", "-q", *flags, f"file://{self.path}", path)
        return Checkout(path)
