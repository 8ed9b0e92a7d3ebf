"""Taskwarrior: the JSON that `task export` writes, with one object for each task.

    {"uuid": "5cd37061-…", "description": "Renew the certificate", "status": "pending",
     "entry": "20260101T100000Z", "priority": "H", "tags": ["web1"], "depends": ["4e6ea20e-…"]}

This is the reader to copy for a new format. A reader has FORMAT, KINDS, `recognises` and `read`,
and is listed in telar's READERS. It only translates records into items: telar names, links and
stores them, knows them again in a later import, and writes the report.
"""

from collections.abc import Iterator, Sequence

from telar import (
    DAY_END,
    LINE_TYPES,
    BadInput,
    NodeType,
    Row,
    as_list,
    as_text,
    clip,
    spoken,
    token,
)
from telar_extras.importing.items import Item, Reading
from telar_extras.importing.trackers.records import has_keys, is_surely_beads

FORMAT = "taskwarrior"  # part of every stored id, so it must never change
KINDS: Sequence[NodeType] = ("trabajo",)  # what --tipo may say of such a file

# A task has both keys of one of these pairs, and the records of other formats do not.
SIGNS = [("uuid", "description"), ("entry", "description"), ("uuid", "status")]
# Taskwarrior works these out anew for each export. Kept, they would make a task look changed.
VOLATILE_FIELDS = ("id", "urgency")


def recognises(reading: Reading) -> bool:
    """Whether the file is Taskwarrior's, going by its first record."""
    return has_keys(reading.sample, *SIGNS) and not is_surely_beads(reading.sample)


def read(reading: Reading) -> Iterator[Item]:
    """A job for each task. Whatever is left out is counted or noted, for the report."""
    for line, record in reading.file.objects():
        task = {field: value for field, value in record.items() if field not in VOLATILE_FIELDS}
        status = token(as_text(task.get("status")))
        if status == "deleted":
            reading.deleted += 1
        elif status == "recurring":
            _note_template(reading, line, task)
        else:
            with reading.file.blame(line):  # adds the file and the line to any BadInput
                yield _job(reading, line, task)


def _note_template(reading: Reading, line: int, task: Row) -> None:
    """A recurring task is only a template. Its occurrences are in the file as tasks."""
    title = clip(as_text(task.get("description")), 80)
    period = clip(as_text(task.get("recur")), 80)
    reading.note(
        f'Line {line}: "{title}" is a recurring template ({period}), and was left out. '
        f"`{spoken('telar aviso nuevo --cada')}` repeats things."
    )


def _job(reading: Reading, line: int, task: Row) -> Item:
    """Put each of a task's fields in its place.

    A field that is not taken with `item.take` is kept in the job's log, so nothing is lost, not
    even an attribute that the user defined. `start`, `modified` and `project` are read without
    being taken, since the job shows neither those dates nor which of its tags was the project.
    """
    item = Item.of_record(line, task, key="uuid", title="description")
    if not item.key:
        raise BadInput("the task has no uuid", "Export it again with `task export`.")
    item.created = reading.moment(item.take("entry"))
    item.updated = reading.moment(task.get("modified"))
    item.started = bool(task.get("start"))
    item.tags = [task.get("project"), *as_list(item.take("tags"))]
    item.body["vence"] = reading.limit(item.take("due"), DAY_END)
    reading.set_status(item, item.take("status"), ended=reading.moment(item.take("end")))
    reading.set_priority(item, item.take("priority"))
    _defer(reading, item)
    for annotation in as_list(item.take("annotations")):
        _annotate(reading, item, annotation)
    for uuid in as_list(item.take("depends")):  # a list, or one text with commas
        item.links.append(("bloqueado_por", as_text(uuid)))
    return item


def _defer(reading: Reading, item: Item) -> None:
    """Put a job off until the later of its `wait` and `scheduled`. Both hold a task back."""
    dates = [reading.limit(item.take(field)) for field in ("wait", "scheduled")]
    item.defer(max((date for date in dates if date), default=None))


def _annotate(reading: Reading, item: Item, annotation: object) -> None:
    """Add an annotation to the job's log. It is an object with a date, or a bare text."""
    fields = annotation if isinstance(annotation, dict) else {"description": annotation}
    text = as_text(fields.get("description"))
    item.say(_line_type(text), text, at=reading.moment(fields.get("entry")))


def _line_type(text: str) -> str:
    """The type that a text opens with, as in "Decisión: use certbot". Any other is an accion."""
    opening = token(text.partition(":")[0][:20])
    return opening if opening in LINE_TYPES else "accion"
