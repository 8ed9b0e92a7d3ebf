"""A Markdown checklist as jobs, with the ids, marks and dependencies of a Spec Kit tasks.md.

- [ ] T014 [P] [US1] Write the service (depends on T012, T013)
"""

import re
from collections import Counter
from collections.abc import Iterator

from telar import BadInput, clip, name_key, plural, slug, some, spoken
from telar_extras.importing.items import Item, Reading
from telar_extras.importing.markdown.blocks import Block, Document
from telar_extras.importing.markdown.write_ups import refuse_write_up

OPTIONAL = r"\\?\*"  # Kiro's star after a box, which a formatter may have escaped
CHECKBOX = re.compile(rf"\[(?P<mark>.?)\](?P<optional>{OPTIONAL})? +(?P<text>\S.*)")  # [x] Done
STATUSES = {"x": "done", "/": "started", " ": "open", "": "open"}  # by the mark in the box
LABELS = re.compile(r"(?:\[[\w -]{1,12}\] +)*")  # [P] [US1]

T_NUMBER = r"T\d+[a-z]?(?:\.\d+)*"  # T014, T014a, T3.1
TICKET = r"[A-Z]{1,8}-\d+(?:\.\d+)*"  # API-7, API-7.2
TASK_ID = rf"(?:{T_NUMBER}|{TICKET})\b"
OUTLINE_NUMBER = r"\d+(?:\.\d+)+|\d+(?=\. )"  # 2.1, or the 2 of `2. Build`
# An id at the start of an item, as in `T014 `, `**T014**: ` and `[API-7] `.
LEADING_ID = re.compile(rf"\**\[?(?P<id>(?i:{TASK_ID})|{OUTLINE_NUMBER})\]?[.:]?\**:? +")

UP_TO = r" ?(?:[–-]|through|to|\.\.) ?"
ID_OR_RANGE = re.compile(rf"(?i)(?P<first>{TASK_ID})(?:{UP_TO}(?P<last>{TASK_ID}))?")  # T004-T007
BETWEEN_IDS = r"(?:[ ,&+/–-]|and\b|y\b|through\b|to\b|\.\.)+"
ID_LIST = rf"{TASK_ID}(?:{BETWEEN_IDS}{TASK_ID})*"  # T001, T002 and T004-T007

WAITS = (
    "depends? on|deps?|dependent on|dependenc(?:y|ies)|blocked by|after|requires?|needs?"
    "|depende de|bloquead[oa] por|tras|requiere"
)
BLOCKS = "blocks?|before|bloquea a?|antes de"
NOT_DENIED = r"(?<!not )(?<!n't )(?<!no )"  # as it is in `does not depend on`
# Within a job: `depends on T012, T013`, or `after: task T012`.
WAIT_PHRASE = rf"\b{NOT_DENIED}(?:{WAITS})\W{{1,4}}(?:tasks? )?(?P<ids>{ID_LIST})"
# Outside any job: `T008 blocks T009`, or `Tests (T004-T007) before models (T008)`.
SUBJECT = rf"(?P<these>{ID_LIST})[)*`]*"
VERB = rf"(?:(?P<blocks>{BLOCKS})|{WAITS})"
OBJECT = rf"(?:\w+ \()?[*`]*(?P<those>{ID_LIST})"
WAIT_SENTENCE = re.compile(rf"(?i){SUBJECT} {VERB} {OBJECT}")


def _ids_between(first: str, last: str) -> list[str]:
    """T005 and T006, for T004 and T007. Only plain T numbers make a range."""
    start = first[1:]
    end = last[1:]
    if not (start.isdigit() and end.isdigit()) or int(end) - int(start) >= 1000:
        return []
    return [f"T{number:0{len(start)}}" for number in range(int(start) + 1, int(end))]


def _ids_in(id_list: str) -> list[str]:
    ids = []
    for found in ID_OR_RANGE.finditer(id_list.upper()):
        ids.append(found["first"])
        if found["last"]:
            ids += [*_ids_between(found["first"], found["last"]), found["last"]]
    return ids


def _waits_in(block: Block) -> list[tuple[str, str]]:
    """The links that a job's own text asks for."""
    links = []
    for phrase in re.finditer(WAIT_PHRASE, "\n".join(block.texts), re.IGNORECASE):
        links += [("bloqueado_por", key) for key in _ids_in(phrase["ids"])]
    return links


def _checkbox(block: Block) -> re.Match[str] | None:
    return CHECKBOX.fullmatch(block.lead) if block.kind == "item" else None


def _family(task_id: str) -> str:
    """What the ids of one list have in common: T, API- or nothing."""
    return re.sub(r"\d.*", "", task_id).upper()


def _id_families(blocks: list[Block]) -> set[str]:
    """The families that count as ids: T, and any that two items share. A lone UTF-8 is no id."""
    counts: Counter[str] = Counter()
    for box in filter(None, map(_checkbox, blocks)):
        if leading := LEADING_ID.match(box["text"]):
            counts[_family(leading["id"])] += 1
    return {"T"} | {family for family, count in counts.items() if count > 1}


class Checklist:
    """The jobs of one document, gathered a block at a time."""

    def __init__(self, reading: Reading, document: Document) -> None:
        self.reading = reading
        self.title = document.title
        self.families = _id_families(document.blocks)
        self.jobs: dict[str, Item] = {}  # by key
        self.owners: dict[Block, Item] = {}  # the job that each list item is, or is a detail of
        self.seen: Counter[str] = Counter()  # keys
        self.prose: list[Block] = []  # all that is in no job

    def add(self, block: Block) -> None:
        owner = self.owners.get(block.parent) if block.parent else None
        if box := _checkbox(block):
            job = self._job(block, box["mark"], box["text"])
            self._place(job, block, owner, is_optional=bool(box["optional"]))
            if box["optional"]:
                self._set_aside(job)
            self.owners[block] = job
        elif owner:  # a plain item under a job says more of what is asked
            detail = "\n\n".join(block.texts)
            owner.say("encargo", detail)
            owner.depends_on(detail)
            owner.links += _waits_in(block)
            self.owners[block] = owner
        else:
            self.prose.append(block)

    def _split_id(self, text: str) -> tuple[str, str]:
        """An item's id, which may be empty, and the rest of its text."""
        leading = LEADING_ID.match(text)
        if leading and _family(leading["id"]) in self.families:
            return leading["id"], text[leading.end() :]
        return "", text

    def _job(self, block: Block, mark: str, text: str) -> Item:
        task_id, rest = self._split_id(text)
        labels = LABELS.match(rest)
        assert labels  # it matches nothing, too
        title = re.sub(rf"(?i) ?\({WAIT_PHRASE}\)", "", rest[labels.end() :])
        details = block.texts[1:]
        source = [mark.lower(), text, details]
        job = Item(block.line, task_id.upper(), title.strip("~") or text, source)
        if task_id[:1].isalpha():
            job.name = task_id
        job.links = _waits_in(block)
        for label in re.findall(r"\[(.*?)\]", labels[0]):
            job.tags.append("parallel" if label.upper() == "P" else label)
        self._set_status(job, mark, is_struck_out=title.startswith("~~") and title.endswith("~~"))
        job.say("encargo", "\n\n".join(details))
        return job

    def _set_status(self, job: Item, mark: str, is_struck_out: bool) -> None:
        if mark.lower() not in STATUSES:
            self.reading.note(
                f"A box marked [{mark}] means different things in different tools."
                " Those jobs came in open."
            )
        status = STATUSES.get(mark.lower(), "open")
        self.reading.set_status(job, "cancelled" if is_struck_out else status)

    def _set_aside(self, job: Item) -> None:
        job.withhold("optional")
        if not job.closed:
            self.reading.note(
                "A box with a star, [ ]*, is an optional task. Such a job is parked, and is not a"
                " part of the task above it, which can close without it."
            )

    def _place(self, job: Item, block: Block, owner: Item | None, is_optional: bool) -> None:
        """Give a job its parent, its heading as a tag, and a key that no other has.

        A parent cannot close while a part is open, so an optional job only comes out of it.
        """
        parent = owner or self.jobs.get(job.key.rpartition(".")[0])  # 2.1 is a part of 2
        parent_key = parent.key if parent else ""
        if parent:
            job.links.append(("nace_de" if is_optional else "parte_de", parent_key))
        if block.heading != self.title:
            job.tags.append(slug(block.heading))
        key = job.key or name_key(f"{parent_key}\n{job.title}")
        self.seen[key] += 1
        job.key = key if self.seen[key] == 1 else f"{key}:{self.seen[key]}"
        self.jobs[job.key] = job

    def link_from_prose(self) -> None:
        """Follow sentences such as `T008 blocks T009`. Anything less plain is not guessed at."""
        for block in self.prose:
            sentences = list(WAIT_SENTENCE.finditer(block.lead[:2000]))
            for sentence in sentences:
                self._link(sentence)
            is_about_waits = block.kind != "heading" and "depend" in block.heading.lower()
            if is_about_waits and not sentences:
                heading = clip(block.heading, 60)
                self.reading.warn(
                    f'The prose under "{heading}" made no links; `{spoken("telar enlazar")}` does.'
                )

    def _link(self, sentence: re.Match[str]) -> None:
        relation = "bloquea" if sentence["blocks"] else "bloqueado_por"
        for key in _ids_in(sentence["these"]):
            if key in self.jobs:
                self.jobs[key].links += [(relation, other) for other in _ids_in(sentence["those"])]


def read_checklist(reading: Reading, document: Document) -> Iterator[Item]:
    checklist = Checklist(reading, document)
    for block in document.blocks:
        checklist.add(block)
    if not checklist.jobs:
        raise BadInput(
            f"{reading.file.name} is Markdown with no checklist. Nothing was stored.",
            spoken(
                "For lessons, notes or advice, add --tipo leccion; for a list of rules or a"
                " runbook, --tipo regla or procedimiento. For jobs, write each as `- [ ] title`."
            ),
        )
    if reading.kind is None:
        refuse_write_up(reading.file.name, document, list(checklist.jobs.values()))
    checklist.link_from_prose()
    boxless = [block.line for block in checklist.prose if block.kind == "item"]
    if boxless:
        count = plural(len(boxless), "list item")
        reading.note(f"{count} with no checkbox made no job, on line {some(boxless)}.")
    yield from checklist.jobs.values()
