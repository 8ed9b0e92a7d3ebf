"""Architecture decision records: each becomes a closed job, with what was decided in its log.

decision reads one record. This module finds them, and settles which are in force.
"""

import itertools
import os
import re
from collections.abc import Iterator, Sequence

from telar import BadInput, InputFile, NodeType, clip, grouped, some
from telar_extras.importing.items import Item, Reading
from telar_extras.importing.markdown.blocks import text_within
from telar_extras.importing.markdown.decision import WORDS, Record, records_in
from telar_extras.importing.markdown.folders import (
    MAX_FILE_MIB,
    files_under,
    is_index,
    is_markdown,
    is_template,
    stem,
    text_at,
    within_limits,
)
from telar_extras.importing.markdown.values import date_in

FORMAT = "adr"
KINDS: Sequence[NodeType] = ("trabajo",)

MOST_TRIED = 20  # files of a folder, to see what it is
SAYS_ADR = r"(?i)(?<![a-z])(?:adrs?|decisions?|decisiones)(?![a-z])"
CHECKBOX = r"(?m)^[ \t]*+[-*+] \[.?\] "
# What opens the text of a record that is not in force, so that nobody takes it for a decision.
NOT_IN_FORCE = {
    "proposed": "Proposed, and not decided",
    "rejected": "Rejected",
    "deprecated": "Deprecated, and no longer in force",
    "superseded": "Superseded, and no longer in force",
}
NEVER_IN_FORCE = ("proposed", "rejected")


def _is_a_home(folder: str) -> bool:
    return os.path.basename(os.path.abspath(folder)).lower() in WORDS["folders"]


def _is_surely_one(record: Record, text: str) -> bool:
    """A plan or a Backlog.md task may have a section `Decision` too, and is no record for that."""
    names = [stem(record.path), record.top.text, record.matter.text("id")]
    is_called_so = any(re.search(SAYS_ADR, name) for name in names)
    if is_called_so or _is_a_home(os.path.dirname(record.path)):
        return True
    if record.matter.has("id"):
        return False
    if record.status and record.state:
        return record.key.isdigit() or not re.search(CHECKBOX, text)
    return bool(record.section("context")) and not re.search(CHECKBOX, text)


def _holds_a_record(path: str, text: str) -> bool:
    return any(_is_surely_one(record, text) for record in records_in(path, text))


def _may_be_one(path: str) -> bool:
    return is_markdown(path) and not is_index(path) and not is_template(path)


def holds_records(folder: str) -> bool:
    """Whether any of its first files is one; or half of them, if its name does not say so."""
    is_home = _is_a_home(folder)
    paths = files_under(folder)
    if not is_home:  # only those that are directly in it, which come first
        own = os.path.dirname(os.path.join(folder, ""))
        paths = itertools.takewhile(lambda path: os.path.dirname(path) == own, paths)
    tried = list(itertools.islice(filter(_may_be_one, paths), MOST_TRIED))
    needed = 1 if is_home else len(tried) / 2
    count = 0
    for path in tried:
        try:
            count += _holds_a_record(path, text_at(path))
        except BadInput:
            continue  # reading the folder will say what is wrong with it
        if count >= needed:
            return True
    return False


def recognises(reading: Reading) -> bool:
    if not isinstance(reading.input, InputFile):
        return holds_records(reading.input.name)
    if reading.kind or reading.asked_columns:  # --tipo trabajo asks for the checklist in it
        return False
    text = reading.file.text(50_000)
    has_no_name = reading.file.name == "stdin" and text.lstrip().startswith(("# ", "---"))
    is_prose = is_markdown(reading.file.name) or has_no_name
    return is_prose and _holds_a_record(reading.file.name, text)


def _texts(reading: Reading) -> Iterator[tuple[str, str]]:
    if isinstance(reading.input, InputFile):
        yield reading.file.name, text_within(reading.file, MAX_FILE_MIB)
        return
    folder = reading.input.name
    for path in within_limits(folder, filter(is_markdown, files_under(folder))):
        yield path, text_at(path, reading.warn)


def _records(reading: Reading) -> dict[str, Record]:
    """The decision records, by key. A number that two have stays with the first."""
    records: dict[str, Record] = {}
    left_out: dict[str, list[str]] = {"an index": [], "a template": [], "no decision": []}
    for path, text in _texts(reading):
        found = records_in(path, text)
        filled = [record for record in found if not record.is_template]
        if is_template(path) or (found and not filled):
            left_out["a template"].append(path)
            continue
        if is_index(path) and len(filled) < 2:
            left_out["an index"].append(path)
            continue
        if not found:
            left_out["no decision"].append(path)
        for record in filled:
            if record.key in records:
                reading.warn(f"Two records have the number {record.key}; a link goes to the first.")
                record.key += f" {record.title}"
            records[record.key] = record
    for reason, paths in left_out.items():
        if paths:
            reading.note(f"Left out as {reason}: {some(paths, 5)}.")
    return records


def _successions(records: dict[str, Record]) -> list[tuple[str, str]]:
    """Each newer key with an older one, whichever of them says so. A proposal replaces nothing."""
    pairs = []
    for key, record in records.items():
        pairs += [(key, older) for older in record.named("older")]
        pairs += [(newer, key) for newer in record.named("newer")]
    return [
        (newer, older)
        for newer, older in dict.fromkeys(pairs)
        if newer not in records or records[newer].state not in NEVER_IN_FORCE
    ]


def _states(records: dict[str, Record], successions: list[tuple[str, str]]) -> dict[str, str]:
    """Each record's state, once those that replace it are counted.

    It is `linked` if a decision of this import replaces it: it then keeps its own decision line,
    which telar marks. Otherwise its own text has to say that it is superseded.
    """
    states = {key: record.state for key, record in records.items()}
    for _, older in successions:
        if older in states and states[older] not in NEVER_IN_FORCE:
            states[older] = "superseded"
    replaced_by = grouped(successions, lambda pair: pair[0])
    deciding = [key for key, state in states.items() if state not in NOT_IN_FORCE]
    while deciding:
        for _, older in replaced_by.get(deciding.pop(), ()):
            if states.get(older) == "superseded":
                states[older] = "linked"
                deciding.append(older)
    return states


def _checkout_around(folder: str) -> str | None:
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)
    return folder


def _job(reading: Reading, record: Record, state: str) -> Item:
    """`state` is one of NOT_IN_FORCE, or anything else for a record that has a decision line."""
    title = f"{state.capitalize()}: {record.title}" if state in NOT_IN_FORCE else record.title
    job = Item(record.path, record.key, title, [state, record.matter.written, record.top.content])
    job.name = f"adr-{record.key}" if record.key.isdigit() else None
    job.created = date_in(reading, record.field("date") or f"{record.status} {stem(record.path)}")
    job.closed = job.created or reading.now
    job.discarded = state in NEVER_IN_FORCE
    job.is_one_decision = True
    job.tags.append("adr")
    job.say("encargo", record.section("context"))
    decision = record.section("decision")
    if state in NOT_IN_FORCE:
        job.tags.append(state)
        job.say("accion", decision, label=f"{NOT_IN_FORCE[state]}: ")
    elif record.state:
        job.say("decision", decision)
    else:
        status = clip(record.status, 40)
        job.say("decision", decision, label=f'With the status "{status}": ')
        reading.warn(f'telar does not know the status "{status}", so its decision opens with it.')
    job.say("accion", record.section("consequences"), label="Consequences:\n")
    return job


def read(reading: Reading) -> Iterator[Item]:
    given = os.path.abspath(reading.input.name)
    folder = os.path.dirname(given) if isinstance(reading.input, InputFile) else given
    checkout = _checkout_around(folder)
    reading.tool = "decision records"
    reading.ids = "local"
    reading.project = os.path.relpath(folder, os.path.dirname(checkout)) if checkout else folder
    records = _records(reading)
    if not records:
        message = f"{reading.input.name} has only a template for decisions. Nothing was stored."
        raise BadInput(message, "Give the folder that has the records.")
    successions = _successions(records)
    replaced_by = grouped(successions, lambda pair: pair[0])
    for key, state in _states(records, successions).items():
        job = _job(reading, records[key], state)
        job.links = [("reemplaza", older) for _, older in replaced_by.get(key, ())]
        job.files = records[key].files(checkout)
        job.depends_on(str(job.links))
        yield job
