"""Beads: the JSON Lines that `bd export` writes, with an issue or a memory on each line.

    {"id": "mil-2", "title": "Order oak planks", "status": "open", "issue_type": "task",
     "dependencies": [{"issue_id": "mil-2", "depends_on_id": "mil-1", "type": "parent-child"}]}

The aim is that telar's queue offers what `bd ready` would. That depends on an issue's relatives,
so the file is read twice: once for an outline of every issue, and once for the items.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from telar import (
    DAY_END,
    BadInput,
    NodeType,
    Row,
    as_list,
    as_text,
    clip,
    compact,
    depth_first,
    token,
)
from telar_extras import table_beside
from telar_extras.importing.items import Item, Reading, meaning
from telar_extras.importing.trackers.records import is_surely_beads

FORMAT = "beads"
KINDS: Sequence[NodeType] = ("trabajo",)

WORDS = table_beside(__file__, "beads")
STARTED = ("in_progress", "hooked")
DELETED = ("tombstone", "deleted")
ALSO_BLOCKS = r"also_blocks\W+true"  # {"also_blocks": true}, in a dependency's metadata


def recognises(reading: Reading) -> bool:
    """Beads is asked last, so a title is enough if the rest of the record could be its own."""
    record = reading.sample
    if is_surely_beads(record):
        return True
    has_its_status = record.get("status") in WORDS["statuses"] and isinstance(record.get("id"), str)
    has_only_its_fields = all(field in WORDS["fields"] for field in record)
    return "title" in record and (has_its_status or has_only_its_fields)


def read(reading: Reading) -> Iterator[Item]:
    backlog = Backlog(reading)
    for place, (line, record) in enumerate(reading.file.objects()):
        key = as_text(record.get("id"))
        with reading.file.blame(line):
            if record.get("_type") == "memory":
                yield _memory(reading, line, record)
            elif not _is_issue(record):
                shown = clip(compact(record), 120)
                reading.note(f"Line {line} is not an issue, and was left out: {shown}")
            elif not key:
                remedy = (
                    "Give it one. A plan of your own has only the flags of `telar create` as keys."
                )
                raise BadInput("the issue has no id", remedy)
            elif backlog.issues[key].place != place:
                reading.note(
                    f"Line {line}: {key} is in the file twice; the copy last updated was taken."
                )
            elif backlog.issues[key].status in DELETED:
                reading.deleted += 1
            else:
                yield _job(reading, backlog, line, record)


def _is_issue(record: Row) -> bool:
    """Other records have another `_type`, or are headers, with no id and a key such as _schema."""
    if as_text(record.get("_type")) not in ("", "issue"):
        return False
    looks_like_header = any(key.startswith("_") and key != "_type" for key in record)
    return bool(as_text(record.get("id"))) or not looks_like_header


# --- Dependencies ---


class Dependency(NamedTuple):
    word: str  # Beads' word for its kind, as parent-child
    target: str  # the other issue's id; empty if it names none, or is another issue's dependency
    entry: Row  # all that the file says of it

    @property
    def kind(self) -> str:
        """Its word as beads.toml spells it."""
        return token(self.word).replace("_", "")

    @property
    def relation(self) -> str | None:
        return meaning(self.kind, WORDS["relations"])

    @property
    def waits_for_children(self) -> bool:
        """`waits-for` waits for the target's children, and not for the target."""
        return self.kind == "waitsfor"

    @property
    def fits_in_a_link(self) -> bool:
        """Whether one link says all that it says."""
        has_metadata = self.entry.get("metadata") not in (None, "", "{}", {})
        return bool(self.target) and not self.waits_for_children and not has_metadata


def _dependencies(issue: Row) -> Iterator[Dependency]:
    """An issue's dependencies, however they are spelled, and its parent as one more."""
    for listed in as_list(issue.get("dependencies")):
        entry = listed if isinstance(listed, dict) else {"id": listed}
        word = as_text(entry.get("type") or entry.get("dependency_type") or entry.get("dep_type"))
        target = as_text(entry.get("depends_on_id") or entry.get("id"))
        is_its_own = as_text(entry.get("issue_id")) in ("", as_text(issue.get("id")))
        yield Dependency(word or "blocks", target if is_its_own else "", entry)
    if parent := as_text(issue.get("parent")):
        yield Dependency("parent", parent, {})


# --- The first pass: an outline of every issue ---


class Outline(NamedTuple):
    """What must be known of every issue before any becomes an item."""

    place: int  # which of the file's records it is; several may share a line
    updated: datetime
    status: str
    is_over: bool
    withheld: list[str]  # why `bd ready` would not offer it
    parents: list[str]


def _outline(reading: Reading, place: int, issue: Row) -> Outline:
    status = token(as_text(issue.get("status"))) or "open"
    is_over = status in DELETED or reading.understood("states", status) in ("cerrado", "descartado")
    return Outline(
        place=place,
        updated=reading.moment(issue.get("updated_at")) or datetime.min,
        status=status,
        is_over=is_over,
        withheld=_reasons_to_withhold(issue, status, is_over),
        parents=[link.target for link in _dependencies(issue) if link.relation == "parte_de"],
    )


def _reasons_to_withhold(issue: Row, status: str, is_over: bool) -> list[str]:
    reasons = []
    if not is_over and status not in WORDS["offered"]:
        reasons.append(status)
    reasons += [flag for flag in WORDS["withheld_flags"] if issue.get(flag)]
    issue_type = as_text(issue.get("issue_type"))
    if token(issue_type) in WORDS["withheld_types"]:
        reasons.append(issue_type)
    return reasons


def _outlines(reading: Reading) -> dict[str, Outline]:
    """Each issue's outline, by id. A merge in git can leave an issue twice: the later counts."""
    issues: dict[str, Outline] = {}
    for place, (line, record) in enumerate(reading.file.objects()):
        with reading.file.blame(line):
            outline = _outline(reading, place, record)
        key = as_text(record.get("id"))
        if key not in issues or outline.updated >= issues[key].updated:
            issues[key] = outline
    return issues


class Backlog:
    """How the issues of a file stand to one another."""

    def __init__(self, reading: Reading) -> None:
        self.issues = _outlines(reading)
        self.children: defaultdict[str, list[str]] = defaultdict(list)
        for key, issue in self.issues.items():
            for parent in issue.parents:
                self.children[parent].append(key)
        offered = [
            key for key, issue in self.issues.items() if not (issue.is_over or issue.withheld)
        ]
        reached, _cycles = depth_first(offered, self._parents)
        self.holding_offered_work = set(reached)  # the issues on offer, and all their ancestors

    def _parents(self, key: str) -> list[str]:
        return self.issues[key].parents if key in self.issues else []

    def is_pinned(self, key: str) -> bool:
        return key in self.issues and self.issues[key].status == "pinned"

    def targets(self, key: str, dependency: Dependency) -> list[str]:
        """The issues to which one of this issue's dependencies links it."""
        target = dependency.target
        if not dependency.waits_for_children:
            return [target]
        terms = as_text(dependency.entry.get("metadata"))
        awaited = [child for child in self.children[target] if child != key]
        if "any-children" in terms and any(self.issues[child].is_over for child in awaited):
            awaited = []  # it waited only for the first to end
        # A target that is not in the file is linked too, so that it is reported as missing.
        if target not in self.issues or re.search(ALSO_BLOCKS, terms):
            awaited.append(target)
        return awaited


# --- The second pass: the items ---


def _memory(reading: Reading, line: int, record: Row) -> Item:
    """A memory belongs to no job, so it becomes a resource that carries it as a lesson."""
    key = as_text(record.get("key"))
    reading.note(f"Line {line}: the memory {key} is a resource, with it as a lesson.")
    item = Item(line, f"memory:{key}", key, record, "recurso")
    item.tags = ["memoria"]
    item.claim("leccion", as_text(record.get("value")))
    return item


def _job(reading: Reading, backlog: Backlog, line: int, issue: Row) -> Item:
    item = Item.of_record(line, issue, key="id", title="title")
    item.author = as_text(item.take("created_by"))
    item.created = reading.moment(item.take("created_at"))
    item.updated = reading.moment(issue.get("updated_at"))
    item.tags = [item.take("issue_type"), *as_list(item.take("labels"))]
    item.body["vence"] = reading.limit(item.take("due_at"), DAY_END)
    _set_state(reading, item, issue, backlog.issues[item.key])
    _hold_back(reading, backlog, item)
    reading.set_priority(item, item.take("priority"))
    _write_log(reading, item, issue)
    _link(backlog, item, issue)
    for field in WORDS["derived_fields"]:
        item.take(field)
    return item


def _set_state(reading: Reading, item: Item, issue: Row, outline: Outline) -> None:
    if outline.is_over:
        ended = reading.moment(issue.get("closed_at") or issue.get("updated_at"))
        reading.set_status(item, outline.status, ended)
    else:  # whether it is also parked is for `_hold_back` to say
        state = "abierto" if outline.status in STARTED else "pendiente"
        reading.set_status(item, outline.status, state=state)
    if outline.status in ("open", "closed"):  # any other says more than the state, and is kept
        item.take("status")


def _hold_back(reading: Reading, backlog: Backlog, item: Item) -> None:
    """Park an issue that `bd ready` would not offer, or only tag it where that would be wrong."""
    start = reading.limit(item.take("defer_until"))
    for reason in backlog.issues[item.key].withheld:
        if reason == "deferred":
            # A date to come holds it back already, and lets it go when the day arrives.
            tag_only = start is not None and start > reading.now
        else:
            # Parking reaches a job's parts, while in Beads only deferral does.
            tag_only = item.key in backlog.holding_offered_work
        if tag_only:
            item.tags.append(reason)
        else:
            item.withhold(reason)
    item.defer(start)


def _write_log(reading: Reading, item: Item, issue: Row) -> None:
    item.say("encargo", item.take("description"))
    item.say("encargo", item.take("design"), label="Design: ")
    item.say("encargo", item.take("acceptance_criteria"), label="Acceptance criteria: ")
    item.say("accion", item.take("notes"), label="Notes: ")
    for comment in as_list(item.take("comments")):
        _add_comment(reading, item, comment)
    if item.closed:
        item.take("closed_at")
        closer = issue.get("closed_by") or issue.get("assignee")
        item.say("resultado", item.take("close_reason"), item.closed, closer)


def _add_comment(reading: Reading, item: Item, comment: object) -> None:
    fields = comment if isinstance(comment, dict) else {}
    text = fields.get("text") or fields.get("body") or fields.get("content")
    if text:
        item.say("accion", text, reading.moment(fields.get("created_at")), fields.get("author"))
    else:  # a bare text, or an unknown shape, which is kept whole
        item.say("accion", comment)


def _link(backlog: Backlog, item: Item, issue: Row) -> None:
    """A link whose word is none of telar's relations is not made, but reported under that word."""
    item.take("dependencies")
    item.take("parent")
    for dependency in _dependencies(issue):
        if not dependency.fits_in_a_link:
            item.extras.setdefault("dependencies", []).append(dependency.entry)
        for target in filter(None, backlog.targets(item.key, dependency)):
            word = dependency.relation or dependency.word
            if dependency.relation == "bloqueado_por" and backlog.is_pinned(target):
                word = f"{dependency.word} (pinned)"  # a pinned issue blocks nothing in Beads
            item.links.append((word, target))
