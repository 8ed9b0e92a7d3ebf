"""GitHub issues: the JSON of `gh issue list --json`, or of the REST API and its search.

    {"number": 12, "title": "Doorbell repeats", "state": "OPEN", "labels": [{"name": "bug"}],
     "url": "https://github.com/acme/house/issues/12"}

`gh` writes closedAt where the API writes closed_at, so every key is read bare, as closedat.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from telar import BadInput, NodeType, Row, as_text, plural, token
from telar_extras.importing.items import Item, Reading
from telar_extras.importing.trackers.records import bare_keys, has_keys, is_surely_beads, members

FORMAT = "github"
KINDS: Sequence[NodeType] = ("trabajo",)

SIGNS = [
    ("number", "title"),
    ("title", "body"),
    ("title", "state", "labels"),
    ("items", "totalcount"),  # a page of search results
]
STATE_FIELDS = {"state", "closed", "closedat"}
BLOCKER_FIELDS = {"blockedby", "issuedependenciessummary"}
# `gh` writes only the fields that it is asked for. These are the fields that speak of each thing
# that an update compares; with none of them, the update leaves that thing alone.
SAID_BY = {
    "encargo": {"body"},
    "estado": STATE_FIELDS,
    "etiqueta": {"labels"},
    "etiqueta para:": {"assignees", "assignee"},
    "no_antes": BLOCKER_FIELDS,
}
LINKS = {"parent": "parte_de", "blockedby": "bloqueado_por", "blocking": "bloquea"}
DISCARDING_REASONS = ("not_planned", "duplicate")
# Fields that are not worth keeping in a job's log.
NOISE = {
    "authorassociation",
    "id",
    "locked",
    "nodeid",
    "reactiongroups",
    "reactions",
    "subissuessummary",
    "updatedat",
}

REPOSITORY = r"[\w.-]+/[\w.-]+"  # acme/house
ISSUE_URL = rf"(?P<repository>{REPOSITORY})/issues/\d"  # …/acme/house/issues/12
PULL_REQUEST_URL = r"/pulls?/\d"  # …/pull/7 on the site, and …/pulls/7 in the API
LAST_NUMBER = r"\d+$"  # the 12 of …/issues/12


class Home(NamedTuple):
    """The repository of the issue being read, from which keys are worked out."""

    repository: str  # empty if the file has no URLs
    is_one_of_several: bool  # the file has issues of other repositories too

    def key_of(self, issue: Row) -> str:
        """The issue's number, as 12, or acme/house#12 where a number alone would be ambiguous."""
        repository = _repository(issue) or self.repository
        if self.is_one_of_several or repository != self.repository:
            return f"{repository}#{issue['number']}"
        return as_text(issue["number"])

    def name_of(self, number: str) -> str:
        """github-12, or house-12 among several repositories."""
        if self.is_one_of_several:
            return f"{self.repository.rpartition('/')[2]}-{number}"
        return f"github-{number}"


def recognises(reading: Reading) -> bool:
    return has_keys(reading.sample, *SIGNS) and not is_surely_beads(reading.sample)


def read(reading: Reading) -> Iterator[Item]:
    repositories = {_repository(record) for _, record in _records(reading)} - {""}
    has_several = len(repositories) > 1
    reading.ids = "local"  # every repository has an issue 1
    reading.project = " ".join(sorted(repositories))
    if has_several:
        reading.note(
            "It has several repositories, and so is a list of its own, "
            "apart from any file of one of them."
        )
    in_file = {_identity(record, record) for _, record in _records(reading)}
    pull_requests = 0
    for line, record in _records(reading):
        if _is_pull_request(record):
            pull_requests += 1
            continue
        _report_gaps(reading, record)
        name = f"issue {as_text(record.get('number'))}".strip()
        with reading.file.blame(line, name):  # gh writes only one line
            item = _job(reading, line, record, Home(_repository(record), has_several))
        if _has_unseen_blocker(record, in_file):
            item.withhold("blocked")
        yield item
    if pull_requests:
        reading.note(f"{plural(pull_requests, 'pull request')} left out.")


def _records(reading: Reading) -> Iterator[tuple[int, Row]]:
    """Each issue or pull request, with its line. A search has them under `items`."""
    for line, found in reading.file.objects():
        for record in members(found.get("items", found)):
            yield line, record


def _repository(record: Row) -> str:
    """The repository that a record's URL names, if it has one."""
    for field in ("htmlurl", "url"):
        if found := re.search(ISSUE_URL, as_text(record.get(field))[:300]):
            return found["repository"]
    return ""


def _identity(record: Row, beside: Row) -> tuple[str, str]:
    """An issue's repository and number. With no URL, it is in that of the issue `beside` it."""
    return _repository(record) or _repository(beside), as_text(record.get("number"))


def _has_unseen_blocker(issue: Row, in_file: Collection[tuple[str, str]]) -> bool:
    """Whether it waits for an open issue that the file lacks, such as another repository's."""
    for blocker in members(issue.get("blockedby")):
        is_open = token(as_text(blocker.get("state"))) == "open"
        if is_open and _identity(blocker, issue) not in in_file:
            return True
    return False


def _is_pull_request(record: Row) -> bool:
    """The API lists pull requests among the issues, and `gh pr list` writes the same shape."""
    return bool(
        record.get("pullrequest")
        or record.get("ispullrequest")
        or "headrefname" in record
        or "mergedat" in record
        or token(as_text(record.get("state"))) == "merged"
        or re.search(PULL_REQUEST_URL, as_text(record.get("url")))
    )


def _report_gaps(reading: Reading, issue: Row) -> None:
    """Say what the export lacks, and how to get it."""
    if STATE_FIELDS.isdisjoint(issue):
        reading.warn(
            "The file does not say which issues are closed, so all came in open. "
            "Add state to `gh`'s --json."
        )
    if BLOCKER_FIELDS.isdisjoint(issue) and "blocking" not in issue:
        reading.note(
            "The file does not say which issues are blocked, so none came in blocked. "
            "With gh 2.94 or later, add parent,blockedBy,blocking to --json."
        )
    comments = issue.get("comments")
    if type(comments) is int and comments:
        reading.note("The API only counts comments. `gh issue list --json` can bring them.")


def _job(reading: Reading, line: int, issue: Row, home: Home) -> Item:
    item = Item.of_record(line, issue, key="number", title="title")
    if not item.key:
        raise BadInput(
            "the issue has no number", "Ask `gh` for it: --json number,title,state,body."
        )
    item.name = home.name_of(item.key)
    item.key = home.key_of(issue)
    item.unsaid = tuple(thing for thing, fields in SAID_BY.items() if fields.isdisjoint(issue))
    item.created = reading.moment(item.take("createdat"))
    item.updated = reading.moment(issue.get("updatedat"))
    authors = _take_names(item, "author", "user")
    item.author = as_text(authors[0]) if authors else ""
    item.tags = _take_names(item, "labels", "type", "issuetype", "milestone")
    item.assign(_take_names(item, "assignees", "assignee"))
    _set_state(reading, item)
    _write_log(reading, item)
    _link(item, issue, home)
    _drop_noise(item, issue)
    return item


def _take_names(item: Item, *fields: str) -> list[object]:
    """What the people, labels or milestones in these fields are called."""
    names: list[object] = []
    for field in fields:
        for member in members(item.take(field)):
            names.append(member.get("login") or member.get("name") or member.get("title"))
    return names


def _set_state(reading: Reading, item: Item) -> None:
    ended = reading.moment(item.take("closedat"))
    implied = "closed" if item.take("closed") or ended else "open"
    reading.set_status(item, item.take("state") or implied, ended)
    reason = token(as_text(item.take("statereason")))
    item.discarded = bool(item.closed) and reason in DISCARDING_REASONS


def _write_log(reading: Reading, item: Item) -> None:
    item.say("encargo", item.take("body"))
    for comment in members(item.take("comments")):
        writer = bare_keys(comment.get("author") or comment.get("user"))
        written = reading.moment(comment.get("createdat"))
        item.say("accion", comment.get("body"), written, writer.get("login"))


def _link(item: Item, issue: Row, home: Home) -> None:
    """`gh` names the issues at the other end. The API gives a parent's URL, and counts blockers."""
    parent_url = as_text(issue.get("parentissueurl"))
    if number := re.search(LAST_NUMBER, parent_url):
        item.links.append(("parte_de", home.key_of({"number": number[0], "url": parent_url})))
    for field, relation in LINKS.items():
        for other in members(item.take(field)):
            if other.get("number"):
                item.links.append((relation, home.key_of(other)))
    open_blockers = bare_keys(item.take("issuedependenciessummary")).get("blockedby")
    if open_blockers and "blockedby" not in issue:  # with nothing to link it to, it is parked
        item.withhold("blocked")


def _drop_noise(item: Item, issue: Row) -> None:
    """Keep out of the log what nobody would read, and every URL but the issue's own."""
    for field in list(item.extras):
        if field in NOISE or field.endswith("url"):
            item.take(field)
    item.extras["url"] = issue.get("htmlurl") or issue.get("url")
