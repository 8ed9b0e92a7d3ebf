"""Task Master: the tasks.json that it keeps in a repository.

    {"master": {"tasks": [{"id": 2, "title": "Line the pond", "dependencies": [1],
                           "subtasks": [{"id": 1, "title": "Buy the liner"}]}]}}

Each of its tags, such as master, has its own list of tasks, numbered from 1. The key of that task
is `master:2`, and that of its subtask `master:2.1`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from telar import NodeType, Row, as_list, as_text, token
from telar_extras.importing.items import Item, Reading
from telar_extras.importing.trackers.records import bare_keys, is_surely_beads, members, one_or_many

FORMAT = "taskmaster"
KINDS: Sequence[NodeType] = ("trabajo",)

DEFAULT_TAG = "master"
# The fields that say what is asked, each with its label in the job's log.
TEXTS = {
    "description": "",
    "details": "Details: ",
    "acceptancecriteria": "Acceptance criteria: ",
    "teststrategy": "Test strategy: ",
}


class Place(NamedTuple):
    """Where a task is in the file."""

    line: int
    tag: str
    parent: Item | None = None
    siblings: Collection[str] = ()  # for a subtask, the numbers of all its parent's subtasks

    def key_of(self, number: str) -> str:
        """The key of the task that has this number here."""
        if self.parent:
            return f"{self.parent.key}.{number}"
        return f"{self.tag}:{number}"

    def key_of_dependency(self, reference: str) -> str:
        """A subtask names a sibling by its bare number. Any other is a whole id, as 3 or 3.1."""
        if reference in self.siblings:
            return self.key_of(reference)
        return f"{self.tag}:{reference}"


def recognises(reading: Reading) -> bool:
    return bool(_tasks_by_tag(reading.sample)) and not is_surely_beads(reading.sample)


def read(reading: Reading) -> Iterator[Item]:
    reading.ids = "places"  # moving a task renumbers it
    for line, record in reading.file.objects():
        for tag, tasks in _tasks_by_tag(record).items():
            yield from _jobs(reading, tasks, Place(line, tag.lower()))


def _tasks_by_tag(record: Row) -> dict[str, list[Row]]:
    """The tasks under each tag, or nothing if the record is not Task Master's."""
    if isinstance(bare_keys(record).get("tasks"), list):  # a file from before it had tags
        record = {DEFAULT_TAG: record}
    lists = {}
    for tag, content in record.items():
        if tasks := bare_keys(content).get("tasks"):
            lists[tag] = members(tasks)
    if all(_is_task(tasks[0]) for tasks in lists.values() if tasks):
        return lists
    return {}


def _is_task(record: Row) -> bool:
    """Many tools have `tasks` with an id and a title, so one more of its fields is asked for."""
    has_more = any(field in record for field in ("status", "dependencies", "subtasks"))
    return "id" in record and "title" in record and has_more


def _id_text(value: object) -> str:
    """An id as text, even if it was written as the float 3.0."""
    return as_text(value).removesuffix(".0")


def _own_number(value: object) -> str:
    """The last number of an id: a subtask's may be written as 1 or as 2.1."""
    return _id_text(value).rpartition(".")[2]


def _name(key: str) -> str:
    """`master:2.1` is named taskmaster-2.1, and `mobile:2.1` mobile-2.1."""
    tag, _, number = key.partition(":")
    if tag == DEFAULT_TAG:
        tag = FORMAT
    return f"{tag}:{number}".replace(":", "-")


def _jobs(reading: Reading, tasks: list[Row], place: Place) -> Iterator[Item]:
    """Each task, followed by its subtasks."""
    titles: defaultdict[str, list[str]] = defaultdict(list)  # of the tasks with each id
    for task in tasks:
        subtasks = members(task.pop("subtasks", None))  # a change in one is none in its parent
        item = _job(reading, task, place)
        _tell_apart(reading, item, titles[item.key])
        yield item
        numbers = {_own_number(subtask.get("id")) for subtask in subtasks}
        yield from _jobs(reading, subtasks, Place(place.line, place.tag, item, numbers))


def _tell_apart(reading: Reading, item: Item, titles: list[str]) -> None:
    """Task Master may give one id to different tasks. From the second on, each gets a suffix."""
    if item.title not in titles:
        titles.append(item.title)
    place = titles.index(item.title) + 1
    if place > 1:
        reading.note(
            f"Several tasks have the id of {item.name}. All came in;"
            " what depends on that id waits only for the first."
        )
        item.key = f"{item.key}:{place}"
        item.name = _name(item.key)


def _job(reading: Reading, task: Row, place: Place) -> Item:
    item = Item.of_record(place.line, task, key="id", title="title")
    if not (item.key and item.title):
        owner = place.parent.name if place.parent else place.tag
        cause = f"a task of {owner} has no id or no title"
        raise reading.file.fault(place.line, cause, "Give it both.")
    item.key = place.key_of(_own_number(item.key))
    item.name = _name(item.key)
    with reading.file.blame(place.line, item.name):  # the whole file is one object
        _take_fields(reading, item, place)
    return item


def _take_fields(reading: Reading, item: Item, place: Place) -> None:
    if place.tag != DEFAULT_TAG:
        item.tags.append(place.tag)
    item.tags += as_list(item.take("tags"))
    item.created = reading.moment(item.take("createdat"))
    _set_state(reading, item, place.parent)
    reading.set_priority(item, item.take("priority"))
    item.assign(one_or_many(item.take("assignee")))
    for field, label in TEXTS.items():
        item.say("encargo", item.take(field), label=label)
    _link(item, place)


def _set_state(reading: Reading, item: Item, parent: Item | None) -> None:
    status = token(as_text(item.take("status")))
    item.updated = reading.moment(item.take("updatedat"))
    # Elsewhere `review` is work under way, but Task Master does not offer such a task.
    state = "aparcado" if status == "review" else None
    reading.set_status(item, status, item.updated, state)
    if parent and parent.closed and not item.closed:  # a subtask ends with its task
        item.closed = parent.closed
        item.discarded = parent.discarded


def _link(item: Item, place: Place) -> None:
    for dependency in as_list(item.take("dependencies")):
        item.links.append(("bloqueado_por", place.key_of_dependency(_id_text(dependency))))
    if place.parent:
        item.links.append(("parte_de", place.parent.key))
        item.take("parenttaskid")  # these two only repeat the link
        item.take("parentid")
