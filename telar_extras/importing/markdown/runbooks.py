"""A Markdown runbook as procedures: one for each numbered list, or run of numbered headings."""

import os
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from telar import BadInput, clip, name_key, spoken
from telar_extras.importing.items import Item, Reading
from telar_extras.importing.markdown.blocks import Block, Document, note_left_out

# What starts a step: `2. `, `2) `, `### Step 2: `, `**Paso 2** ` or `2 - `.
HEADING_OR_BOLD = r"\s*(?:#+ +)?\**"
STEP_NUMBER = r"(?:(?P<word>step|paso) +)?(?P<number>\d+)"
AFTER_NUMBER = r"(?:[.):]| [-–—]|(?(word)|\.))"  # only `Step 2` needs no sign after it
STEP_MARK = re.compile(rf"(?i)^{HEADING_OR_BOLD}{STEP_NUMBER}{AFTER_NUMBER}\**\s+")

# What starts the final check: `Verify`, `**Final check**` or `Post-deploy validation`.
CHECK_WORD = (
    r"verif|confirm|validat|comprob|comprueb|success|expected|done when"
    r"|checks?\b(?! out| in\b)"  # `Check out the tag` is a step
)
CHECK = re.compile(rf"(?i)\W*(final |post.?\w* )?({CHECK_WORD})")


@dataclass
class Runbook:
    """One numbered list."""

    opening: str  # the line that introduces it, if one does
    steps: list[list[Block]] = field(default_factory=list)  # each an item, and any code after it
    check: list[Block] = field(default_factory=list)


def _with_headings_as_steps(document: Document) -> list[Block]:
    """The blocks, with each heading such as `Step 2: Restart` as an item that has all under it.

    Where the document has a numbered list, a heading such as `2. Rollback` is only a section.
    """
    has_list = any(block.number is not None and not block.parent for block in document.blocks)
    blocks = []
    step = None
    for block in document.blocks:
        if step:
            ends_step = block.kind == "heading" and block.level <= step.level
            if not ends_step:
                continue
            step.last_line = block.line - 1
            step = None
        mark = STEP_MARK.match(block.lead + " ") if block.kind == "heading" else None
        if mark and (mark["word"] or not has_list):
            step = replace(
                block,
                kind="item",
                number=int(mark["number"]),
                headings=block.headings[:-1],
                last_line=len(document.lines),
            )
        blocks.append(step or block)
    return blocks


class Splitter:
    """Sorts a document's outermost blocks into runbooks.

    A list that starts again is another runbook, so a rollback never follows what it undoes.
    """

    def __init__(self, title: str) -> None:
        self.title = title
        self.runbooks: list[Runbook] = []
        self.unused: list[Block] = []
        self.last_step: Block | None = None
        self.opening = ""  # the last block, if it introduces what follows

    def add(self, block: Block) -> None:
        if self.runbooks and self._is_check(block):
            self.runbooks[-1].check.append(block)
        elif block.number is not None:
            if self._starts_a_list(block, block.number):
                self.runbooks.append(Runbook(self.opening))
            self.runbooks[-1].steps.append([block])
            self.last_step = block
        elif self._is_code_of_last_step(block):
            self.runbooks[-1].steps[-1].append(block)
        else:
            self.unused.append(block)
        introduces = block.kind == "text" and block.ends_in_colon
        self.opening = block.lead.strip("*_: ") if introduces else ""

    def _is_check(self, block: Block) -> bool:
        if block.heading != self.title and CHECK.match(block.heading):
            return True
        return block.number is None and bool(CHECK.match(block.lead))

    def _starts_a_list(self, block: Block, number: int) -> bool:
        last = self.last_step
        if last is None:
            return True
        # Many writers give every item of a list the number 1.
        goes_on = last.number == 1 and block.headings == last.headings and not self.opening
        return number <= 1 and not goes_on

    def _is_code_of_last_step(self, block: Block) -> bool:
        """Code that follows a step is part of it, even if its writer did not indent it."""
        last = self.last_step
        return last is not None and block.headings == last.headings and block.lead.startswith("```")


def _as_written(blocks: list[Block], document: Document) -> str:
    """The lines of these blocks, without a step's number or the indent under it."""
    texts = []
    for block in blocks:
        first, *rest = document.lines[block.line - 1 : block.last_line]
        text = STEP_MARK.sub("", first) + "\n" + textwrap.dedent("\n".join(rest))
        texts.append(text.strip())
    return "\n".join(texts)


def _titles(runbooks: list[Runbook], title: str) -> Iterator[str]:
    """Several runbooks are told apart by their headings; or else by their openings, or a number."""
    if len(runbooks) == 1:
        yield title
        return
    seen: Counter[str] = Counter()
    for runbook in runbooks:
        first_step = runbook.steps[0][0]
        name = ": ".join(dict.fromkeys([title, *first_step.headings]))
        seen[name] += 1
        if seen[name] > 1:
            name += f": {clip(runbook.opening, 60) or seen[name]}"
        yield name


def _procedure(reading: Reading, document: Document, runbook: Runbook, title: str) -> Item:
    steps = [_as_written(step, document) for step in runbook.steps]
    check = _as_written(runbook.check, document)
    if not check and CHECK.match(steps[-1]):
        check = steps[-1]
    if not check:
        reading.warn(
            f'"{clip(title, 60)}" names no final check.'
            f' `{spoken("telar editar NAME --comprobacion")} "…"` gives one.'
        )
    first_step = runbook.steps[0][0]
    procedure = Item(first_step.line, name_key(title), title, [steps, check], "procedimiento")
    procedure.body = {"pasos": steps, "comprobacion": check or "Every step did what it says."}
    return procedure


def read_runbooks(reading: Reading, document: Document) -> Iterator[Item]:
    title = document.title or os.path.basename(reading.file.name)
    splitter = Splitter(title)
    for block in _with_headings_as_steps(document):
        if block.parent is None and block.kind != "heading":
            splitter.add(block)
    runbooks = splitter.runbooks
    if not runbooks:
        message = f"{reading.file.name} has no numbered list. Nothing was stored."
        raise BadInput(message, "Write its steps as 1., 2.")
    for runbook, own_title in zip(runbooks, _titles(runbooks, title), strict=True):
        yield _procedure(reading, document, runbook, own_title)
    note_left_out(reading, splitter.unused)
