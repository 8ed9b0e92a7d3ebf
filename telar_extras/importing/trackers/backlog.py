"""Backlog.md: a folder with a Markdown file for each task, whose fields are YAML front matter."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator, Sequence

from telar import (
    DAY_END,
    BadInput,
    InputFile,
    NodeType,
    Row,
    as_list,
    as_text,
    clip,
    digest,
    name_key,
)
from telar_extras.importing.items import Item, Reading, plain_word
from telar_extras.importing.markdown import reader as markdown
from telar_extras.importing.markdown.blocks import FRONT_MATTER
from telar_extras.importing.trackers.records import bare_keys

FORMAT = "backlog"
KINDS: Sequence[NodeType] = ("trabajo",)

MAX_FILE = 4 << 20
# The folders whose tasks are in a state, whatever their status says; and all that hold tasks.
FOLDER_STATES = {"completed": "cerrado", "drafts": "aparcado", "archive/tasks": "descartado"}
TASK_FOLDERS = ("", "tasks", *FOLDER_STATES)
LINKS = {"dependencies": "bloqueado_por", "parenttaskid": "parte_de", "parent": "parte_de"}
# The sections of a task, and the type of log line that each becomes.
SECTIONS = {
    "description": "encargo",
    "acceptance criteria": "encargo",
    "definition of done": "encargo",
    "implementation plan": "encargo",
    "implementation notes": "accion",
    "notes": "accion",
    "comments": "accion",
    "final summary": "resultado",
}
SECTION_HEADING = rf"(?im)^## +({'|'.join(SECTIONS)})(?: \(.*\))? *$"  # ## Notes (optional)
SECTION_MARKER = r"<!-- [\w:]+ -->\n?"  # <!-- AC:BEGIN -->

PEOPLE_FIELD = r"(?im)^(?:assignee|reporter):.*(?:\n\s*- .*)*"  # with any list under it
AT_BEFORE_NAME = r"(?<!\w)@"  # as in @ana, and not in ana@example.com
TASK_ID = r"(?P<draft>draft-)?[\w-]*?(?P<number>[0-9][0-9.]*)"  # task-7, back-007.01, draft-2
LEADING_ZEROS = r"\b0+(?=\d)"


def recognises(reading: Reading) -> bool:
    """A folder with a task among its first files, or the file of one task."""
    if not isinstance(reading.input, InputFile):
        first_paths = _task_paths(reading.input.name)[:20]
        return any(_task_matter(_text_at(reading, path)) for path in first_paths)
    if reading.kind not in (None, "trabajo"):
        return False
    return bool(_task_matter(reading.file.text(30_000))) and markdown.recognises(reading)


def read(reading: Reading) -> Iterator[Item]:
    reading.ids = "local"
    seen = set()
    for path, text in _files(reading):
        matter = _task_matter(text)
        if not matter:
            reading.note(f"{path} is no task, and was left out.")
            continue
        with reading.input.blame(path):
            task = _task(reading, path, text, matter)
        if task.key in seen:  # the id of an archived task is given out again
            task.key += f" {name_key(task.title)}"
        seen.add(task.key)
        yield task


def _task_paths(folder: str) -> list[str]:
    """The Markdown files of a backlog, given its own folder or that of its project."""
    inner_folders = (os.path.join(folder, name) for name in ("backlog", ".backlog"))
    backlog = next(filter(os.path.isdir, inner_folders), folder)
    paths = []
    for name in TASK_FOLDERS:
        tasks = os.path.join(backlog, name)
        files = sorted(glob.glob("*.[mM][dD]", root_dir=tasks))
        paths += [os.path.join(tasks, file) for file in files]
    return paths


def _text_at(reading: Reading, path: str) -> str:
    with contextlib.closing(InputFile(path, limit=MAX_FILE, on_odd_encoding=reading.warn)) as file:
        return file.text(MAX_FILE)


def _files(reading: Reading) -> Iterator[tuple[str, str]]:
    """The path and the text of each file that may be a task."""
    if isinstance(reading.input, InputFile):
        yield reading.file.name, reading.file.text(MAX_FILE)
    else:
        for path in _task_paths(reading.input.name):
            yield path, _text_at(reading, path)


def _task_matter(text: str) -> re.Match[str] | None:
    """A file's front matter, if it is a task's."""
    matter = FRONT_MATTER.match(text)
    if matter and all(
        re.search(rf"(?im)^{key}:", matter["yaml"]) for key in ("id", "title", "status")
    ):
        return matter
    return None


def _yaml_fields(text: str) -> Row:
    """The fields of front matter, with bare keys, and with every value as text."""
    import yaml

    loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    # Backlog.md writes a person as @ana, which is not YAML.
    text = re.sub(PEOPLE_FIELD, lambda people: re.sub(AT_BEFORE_NAME, "", people[0]), text)
    try:
        events = yaml.parse(text, loader)
        if "&" in text and any(isinstance(event, yaml.AliasEvent) for event in events):
            raise yaml.YAMLError("it has an alias")  # a few of them can stand for gigabytes
        return bare_keys(yaml.load(text, loader))
    except (yaml.YAMLError, RecursionError) as error:
        message = f"its front matter cannot be read: {clip(str(error), 200)}"
        raise BadInput(message, "Mend its YAML.") from None


def _task_key(task_id: object) -> str:
    """task-7, BACK-007 and 7 are one task. draft-7 is another."""
    key = as_text(task_id).strip().lower()[:100]
    parts = re.fullmatch(TASK_ID, key)
    if not parts:
        return key
    return (parts["draft"] or "") + re.sub(LEADING_ZEROS, "", parts["number"])


def _folder_state(path: str) -> str | None:
    folder = os.path.dirname(os.path.abspath(path))
    for name, state in FOLDER_STATES.items():
        if folder.endswith(f"/{name}"):
            return state
    return None


def _task(reading: Reading, path: str, text: str, matter: re.Match[str]) -> Item:
    folder_state = _folder_state(path)
    task = Item.of_record(path, _yaml_fields(matter["yaml"]), "id", "title")
    task.key = _task_key(task.key)
    task.fingerprint = digest(f"{folder_state} {text}")  # to move its file is to change it
    task.created = reading.moment(task.take("createddate"))
    task.author = as_text(task.take("reporter"))
    task.tags = [*as_list(task.take("labels")), task.take("milestone")]
    task.body["vence"] = reading.limit(task.take("duedate"), DAY_END)
    task.assign(as_list(task.take("assignee")))
    _set_status(reading, task, folder_state)
    reading.set_priority(task, task.take("priority"))
    for field, relation in LINKS.items():
        task.links += [(relation, _task_key(other)) for other in as_list(task.take(field))]
    _add_sections(task, text[matter.end() :])
    return task


def _set_status(reading: Reading, task: Item, folder_state: str | None) -> None:
    """A status that says how a task ended is believed. Any other gives way to its folder."""
    status = as_text(task.take("status"))
    updated = task.updated = reading.moment(task.take("updateddate"))
    if reading.understood("states", plain_word(status)) in ("cerrado", "descartado"):
        reading.set_status(task, status, updated)
    elif folder_state == "aparcado":
        reading.set_status(task, "draft", updated, folder_state)
    else:
        reading.set_status(task, status, updated, folder_state)


def _add_sections(task: Item, body: str) -> None:
    """A log line for each section. What comes before the first is a description too."""
    pieces = ["description", *re.split(SECTION_HEADING, re.sub(SECTION_MARKER, "", body))]
    for heading, text in zip(pieces[::2], pieces[1::2], strict=True):
        line_type = SECTIONS[heading.lower()]
        if line_type == "resultado" and not task.closed:
            line_type = "accion"  # an open job has no result yet
        label = "" if heading.lower() == "description" else f"{heading}:\n"
        task.say(line_type, text.strip(), label=label)
