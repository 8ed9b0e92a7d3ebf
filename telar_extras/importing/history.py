"""A checkout's commits, as closed jobs."""

import re
from collections.abc import Iterator, Sequence

from telar import (
    MOST_FILES,
    Checkout,
    Commit,
    Masker,
    Trace,
    Tx,
    chunks,
    known_secrets,
    repository,
    storable,
)
from telar_extras.git.reading import git_moment
from telar_extras.importing.importer import Importer
from telar_extras.importing.items import Item

USUAL_COMMITS = 2000


def _commit_item(tx: Tx, repo: str, commit: Commit) -> Item:
    message = Masker.of_texts(known_secrets(tx)).mask(commit.message[:100_000])
    without_trailers = re.sub(r"(?im)^[\w-]+-by: .*\n?", "", message)  # such as Signed-off-by:
    subject, _, body = without_trailers.strip().partition("\n")
    item = Item(0, commit.sha, subject.strip() or commit.sha, commit.sha)
    item.name = f"commit-{commit.sha[:7]}"
    item.author = commit.author
    item.created = min(git_moment(commit.time), tx.now)
    item.closed = item.created
    item.say("resultado", body.strip() or f"Commit {commit.sha[:7]}.")
    item.traces = [Trace("commit", repo, commit.sha)]
    for path in storable(tx, commit.files[:MOST_FILES]):
        item.traces.append(Trace("fichero", repo, path))
    return item


def read_history(
    importer: Importer, checkout: Checkout, commits: Sequence[Commit]
) -> Iterator[Item]:
    """Each commit as a closed job, oldest first, but for those that a job is known to have made."""
    tx = importer.tx
    repo = repository(tx, checkout).key
    ask = "SELECT valor FROM rastro WHERE clase = 'commit' AND valor IN %s"
    known: set[str] = set()
    for part in chunks(commits, 2000):
        known.update(tx.column(ask, [commit.sha for commit in part]))
    importer.tally.existing += len(known)
    for commit in reversed(commits):
        if commit.sha not in known:
            yield _commit_item(tx, repo, commit)
