"""What one architecture decision record says, in Nygard's layout or in MADR's."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from telar_extras import table_beside
from telar_extras.importing.markdown.blocks import parse_text
from telar_extras.importing.markdown.folders import stem
from telar_extras.importing.markdown.matter import Matter
from telar_extras.importing.markdown.tree import Part, roles_of, tree_of
from telar_extras.importing.markdown.values import YEAR_FIRST, is_unfilled
from telar_extras.importing.markdown.words import any_of, comparable

WORDS = table_beside(__file__, "decision_records")
ROLES = roles_of(WORDS["labels"])
STATES: dict[str, re.Pattern[str]] = {
    state: any_of(phrases) for state, phrases in WORDS["states"].items()
}
SUPERSESSION = {side: any_of(phrases) for side, phrases in WORDS["supersession"].items()}

# `12. `, `ADR-012: ` or `[ADR 12] `, before a title; and `0012-` or `adr012_`, in a file's name.
TITLE_NUMBER = re.compile(
    r"(?i)\[?(?:adr[ -]?#?(\d{1,5})\]?[.:]?|(\d{1,5})(?:[.:]| [-–—])) +[-–— ]*"
)
FILE_NUMBER = re.compile(rf"(?!{YEAR_FIRST})(?:adr|decision|dr)?[-_ ]?(\d{{1,5}})(?!\d)")
LINK = r"\[[^\[\]]{0,300}\]\((?P<target>[^()\s]{1,300})\)"
REFERENCE = re.compile(
    rf"(?i){LINK}|\badr[ -]?#?(?P<number>\d{{1,5}})\b|(?P<file>\b\d[\w-]{{0,200}}\.md)"
)
BARE_NUMBERS = re.compile(r"[\s:`#\[\"']*+(\d{1,5}(?:(?:, | and | y )\d{1,5})*)(?![\d/-])")
SPEAKS_OF_ITSELF = r"(?:(?:this|este|esta)(?: \w+)?(?: is| was| has been| queda)?)?"  # This ADR is
AFTER_LABEL = r"\** ?[:|][* ]*+"  # in `| Status | Accepted |`, or `… · **Status:** Accepted`
CLAUSE_END = r"[\n;,(→]|->|\. "
AFTER_A_STATE = re.compile(r"\W*+(?:$|\d|(?:by|in|on|since|por|en|el)\b)")  # Deprecated in June

CODE_SPAN = r"`([^`\n]{1,200})`"
PATH = r"(?<![\w./:@~$-])(?:\./)?(?:[\w.-]{1,80}/){0,12}[\w.-]{0,80}"
MAX_FILES = 30


def key_of_file(path: str) -> str:
    """A record's number; or its whole name, if it goes by a date or has no number."""
    found = FILE_NUMBER.match(stem(path))
    return str(int(found[1])) if found else stem(path)


def _is_a_file(path: str, is_code: bool) -> bool:
    """Whether a path is a file's.

    In prose, that needs a folder and an extension. In backticks, either will do.
    """
    folder, _, name = path.rpartition("/")
    has_extension = "." in name.lstrip(".") and name.rpartition(".")[2] in WORDS["extensions"]
    is_a_site = "." in folder.partition("/")[0].lstrip(".")
    if is_a_site or path.startswith("..") or name.lower() in WORDS["products"]:
        return False
    if FILE_NUMBER.match(name.lower()) and name.endswith(".md"):  # another record
        return False
    if is_code:
        return has_extension or (bool(folder) and (not name or "." in name))
    return has_extension and bool(folder)


def _keys_in(text: str, takes_bare_numbers: bool) -> list[str]:
    """The records that the start of a text names."""
    keys = []
    if takes_bare_numbers and not re.match(rf"\W*{LINK}", text):
        numbers = BARE_NUMBERS.match(text)
        keys += re.findall(r"\d+", numbers[1]) if numbers else []
    end = 0
    for found in REFERENCE.finditer(text):
        if len(re.findall(r"\w+", text[end : found.start()])) > 2:
            break  # the sentence has gone on to something else
        end = found.end()
        file = (found["target"] or found["file"] or "").partition("#")[0]
        if found["number"] or file.endswith(".md"):
            keys.append(found["number"] or key_of_file(file))
    return [str(int(key)) if key.isdigit() else key for key in keys]


@dataclass
class Record:
    path: str
    key: str
    title: str
    top: Part
    matter: Matter

    def _parts(self, role: str) -> list[Part]:
        """The outermost parts with a role, and of those the headings, if any has it."""
        found = [part for part in self.top.parts if part.role == role]
        found = found or [part for part in self.top.walk() if part.role == role][:1]
        return [part for part in found if part.kind == "heading"] or found

    def section(self, role: str) -> str:
        texts = []
        for part in self._parts(role):
            own = [inner for inner in part.parts if inner.role not in ("consequences", "options")]
            texts.append(replace(part, parts=own).content)
        return "\n".join(texts)

    def field(self, role: str) -> str:
        """A field's text: from the front matter, a section, a labelled line, or labelled cells."""
        if found := self.matter.text(role) or self.section(role):
            return found
        for part, after in itertools.pairwise(self.top.parts):
            if part.role == role and not after.role:
                return after.text  # a word right above a `---` is a heading to Markdown
        head = "\n".join(part.written for part in self.top.parts[:3])[:2000]
        labels = "|".join(map(re.escape, WORDS["labels"][role]))
        cell = re.search(rf"(?i)(?:\||\*\*) *(?:{labels})\b{AFTER_LABEL}([^|·\n]+)", head)
        return cell[1].strip() if cell else ""

    @property
    def status(self) -> str:
        """Its status, without what is struck out, or the titles in its links."""
        written = self.field("status")[:2000]
        return re.sub(rf"~~[^~]{{0,300}}~~|{LINK}", " ", written).strip()

    @property
    def state(self) -> str:
        """One of the STATES, or nothing for a status that is none of them."""
        if not self.status:
            return self._state_by_other_signs()
        first, *later = re.split(CLAUSE_END, comparable(self.status))
        state = _state_opening(first)
        for clause in later:
            state = _change_of_state(clause.strip(" -")) or state
        return state

    def _state_by_other_signs(self) -> str:
        """With no status it is accepted, unless it is in `rejected/` or titled `[Draft] …`."""
        folder = os.path.basename(os.path.dirname(self.path))
        marks = re.findall(r"[(\[]([^()\[\]]{1,30})[)\]]", self.title)
        labels = [part.label for part in self._parts("decision")]
        for sign in map(comparable, [folder, *marks, *labels]):
            for state, pattern in STATES.items():
                if pattern.fullmatch(sign.removesuffix(" decision")):
                    return state
        return "accepted"

    @property
    def is_template(self) -> bool:
        choices = re.split(r"[|/]| or ", comparable(self.status).partition("\n")[0])
        offers_choices = len(set(map(_state_opening, choices)) - {""}) > 2
        return offers_choices or is_unfilled(self.title) or is_unfilled(self.section("decision"))

    def _statements(self) -> Iterator[tuple[str, bool]]:
        """The lines that may speak of another record, and whether each is a field."""
        for line in [self.top.text, *self.field("status").split("\n")]:
            yield line, True
        for key in self.matter.written:
            if ROLES.get(key.replace("-", "_")) == "supersession":
                yield f"{re.sub('[-_]', ' ', key)} {', '.join(self.matter.all(key))}", True
        for part in self.top.walk():
            if part.role == "supersession":
                yield f"{part.label} {part.content}", True
            elif part.kind in ("text", "item"):
                for sentence in part.text.replace("\n", " ").split(". "):
                    yield sentence, False

    def named(self, side: str) -> list[str]:
        """The keys of the `older` records that it replaces, or of the `newer` that replace it.

        One that is replaced only in part still holds, and is not among them.
        """
        keys = []
        in_part = [self.key]
        for statement, is_field in self._statements():
            text = comparable(statement.replace("_", "\0")).replace("\0", "_")
            found = SUPERSESSION[side].search(text)
            if found and (
                is_field or re.fullmatch(SPEAKS_OF_ITSELF, text[: found.start()].strip())
            ):
                named = _keys_in(text[found.end() :], takes_bare_numbers=is_field)
                keys += named
                if SUPERSESSION["in_part"].search(re.sub(LINK, "", text)):
                    in_part += named
        return [key for key in dict.fromkeys(keys) if key not in in_part]

    def files(self, top_folder: str | None) -> list[str]:
        """The files that it names, those of its decision first. Other options' do not count."""
        kept = [part for part in self.top.parts if part.role != "options"]
        text = "\n".join([self.section("decision"), *(part.content for part in kept)])
        paths = []
        for target in re.findall(LINK, text) if top_folder else ():
            linked = os.path.join(os.path.dirname(self.path), target.partition("#")[0])
            if os.path.isfile(linked) and not linked.endswith(".md"):
                paths.append(os.path.relpath(linked, top_folder))
        for index, piece in enumerate(
            re.split(CODE_SPAN, re.sub(r"\]\([^()\s]{1,300}\)", "]", text))
        ):
            for written in re.findall(PATH, piece):
                path = written.rstrip(".").removeprefix("./")
                if path and _is_a_file(path, is_code=index % 2 == 1):
                    paths.append(path)
        return [path for path in dict.fromkeys(paths) if not path.startswith("..")][:MAX_FILES]


def _state_opening(clause: str) -> str:
    """The state that a clause names first, near its start. `Partly superseded` still holds."""
    places = {}
    for state, pattern in STATES.items():
        found = pattern.search(clause)
        if found and len(re.findall(r"[^\W\d]+", clause[: found.start()])) <= 2:
            places[state] = found.start()
    state = min(places, key=places.__getitem__, default="")
    if state == "superseded" and SUPERSESSION["in_part"].search(clause):
        return "accepted"
    return state


def _change_of_state(clause: str) -> str:
    """A status may go on to tell what came later. `Rejected options: …` tells no such thing."""
    clause = re.sub(r"^(?:[\W\d]|now|then|later)++", "", clause)
    for pattern in STATES.values():
        found = pattern.match(clause)
        if found and AFTER_A_STATE.match(clause, found.end()):
            return _state_opening(clause)
    return ""


def _has_a_decision(part: Part) -> bool:
    return any(inner.role == "decision" and inner.content for inner in part.parts)


def _record(path: str, top: Part, matter: Matter, heading: str, key: str) -> Record:
    title = matter.prose("title") or heading or stem(path)
    if number := TITLE_NUMBER.match(title):
        title = title[number.end() :]
        if not key.isdigit():
            key = str(int(number[1] or number[2]))
    return Record(path, key, re.sub(r"(?i)^adr: ", "", title), top, matter)


def records_in(path: str, text: str) -> list[Record]:
    """The record that a file is, or those that it holds one after another."""
    document = parse_text(text, warn=lambda warning: None)
    top = tree_of(document, ROLES)
    if _has_a_decision(top):
        heading = top.text or next((part.text for part in top.parts[:1] if not part.role), "")
        return [_record(path, top, Matter(document.matter), heading, key_of_file(path))]
    sections = [part for part in top.parts if part.kind == "heading" and _has_a_decision(part)]
    if len(sections) == 1:
        return [
            _record(path, sections[0], Matter(document.matter), sections[0].text, key_of_file(path))
        ]
    return [_record(path, part, Matter(""), part.text, part.text) for part in sections]
