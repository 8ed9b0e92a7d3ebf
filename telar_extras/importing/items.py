"""What a reader gives.

A reader is a module that turns another program's file into items. It stores nothing.
"""

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from datetime import time as clock
from typing import Any, Literal, NamedTuple, Protocol

from telar import (
    DAY_START,
    EPOCH,
    MAX_TITLE,
    NEVER,
    BadInput,
    Body,
    Checkout,
    Claim,
    Input,
    InputFile,
    NodeType,
    Position,
    Row,
    Trace,
    TraceType,
    as_body,
    as_text,
    clip,
    compact,
    digest,
    distinct,
    fold,
    is_blank,
    means_never,
    parse_moment,
    squeeze,
    texts_in,
    to_utc,
    token,
    visible_text,
)
from telar_extras import table_beside


def meaning(word: str, meanings: Mapping[str, Sequence[str]]) -> str | None:
    """The key under which a word table lists `word`."""
    for key, words in meanings.items():
        if word in words:
            return key
    return None


NO_VALUE = ("", "-", "—", "n/a", "#n/a", "na", "n/d", "null", "none")  # ways to leave a field blank
DateOrder = Literal["dia", "mes"]  # which comes first in 03/04/2027
# How far a source's ids reach: they are unique everywhere, or only within one project, or they are
# mere places in a list, which change when it is edited.
IdScope = Literal["global", "local", "places"]


@functools.lru_cache(maxsize=1000)
def plain_word(text: str) -> str:
    """A word as the word tables write it: `Won't Do ✋` is `wont_do`."""
    letters = re.sub("['’]", "", fold(text[:100]))
    return "_".join(re.findall(r"[^\W_]+", letters)) or text.strip()[:100]


class ItemLine(NamedTuple):
    """A line for an item's log."""

    kind: str
    text: str
    at: datetime | None
    author: str | None


class Item:
    """One node of another tool's file, in telar's terms."""

    def __init__(
        self, at: Position, key: str, title: str, source: object, kind: NodeType = "trabajo"
    ) -> None:
        """`key` is its id in the file, and `source` is all that the file says of it, as JSON."""
        self.at = at
        self.key = key
        self.title = title
        self.kind = kind
        self.fingerprint = digest(compact(source))  # tells a later import whether it has changed
        self.name: str | None = None  # the name that it would like
        self.body: Row = {}  # the fields of a Body; dates may be datetimes
        self.tags: list[object] = []
        self.created: datetime | None = None
        self.updated: datetime | None = None  # when its source last changed it
        self.author: str | None = None
        self.started = False
        self.closed: datetime | None = None
        self.discarded = False
        self.is_one_decision = False  # so what it says now supersedes what it said before
        self.withheld: str | None = None  # why its source does not offer it as work
        self.lines: list[ItemLine] = []
        self.claims: list[Claim] = []
        self.aliases: list[str] = []
        self.traces: list[Trace] = []
        self.files: list[str] = []  # those that it is about, from the top of its project
        self.secrets: dict[str, str] = {}  # for the vault, by the name of their column
        self.same_as: str | None = None  # a node of its type with this name is this item
        # A relation, `bloquea`, or `reemplaza` for its decisions; and another item's key.
        self.links: list[tuple[str, str]] = []
        self.unsaid: tuple[str, ...] = ()  # prefixes of the fields that its file cannot speak of
        self.extras: Row = {}  # what has no place in telar, and is kept in its log

    @classmethod
    def of_record(cls, at: Position, record: Row, key: str, title: str) -> "Item":
        """An item from a JSON object, given the names of its id and its title.

        Every other field starts among the extras, so that one that nobody takes is still kept.
        """
        item = cls(at, as_text(record.get(key)), as_text(record.get(title)), record)
        item.name = item.key
        item.extras = {name: value for name, value in record.items() if name not in (key, title)}
        return item

    def take(self, field: str) -> object:
        """Take a field out of the extras, to put it in its place."""
        return self.extras.pop(field, None)

    def depends_on(self, text: str) -> None:
        """Count a change in this text, which is outside its own record, as a change to the item."""
        self.fingerprint = digest(self.fingerprint + text)

    def say(
        self,
        kind: str,
        text: object,
        at: datetime | None = None,
        author: object = None,
        label: str = "",
    ) -> None:
        """Add a line to its log, unless the text is blank."""
        if as_text(text):
            self.lines.append(ItemLine(kind, label + as_text(text), at, as_text(author) or None))

    def claim(self, predicate: str, value: str) -> None:
        """Add a fact or a lesson."""
        self.claims.append(Claim(predicate, value))

    def assign(self, people: Iterable[object]) -> None:
        """Tag it para:NAME for each of these people."""
        for person in people:
            without_address = re.sub(r"(?<=\S) *<.*>", "", as_text(person)[:300])
            name = without_address.strip().lstrip("@")
            if name.lower() not in (*NO_VALUE, "unassigned", "sin asignar"):
                self.tags.append(f"para:{name}")

    def withhold(self, reason: str) -> None:
        """Park it, and tag it with the reason."""
        self.withheld = self.withheld or reason
        self.tags.append(reason)
        self.depends_on(reason)  # it can come from other records, or from today's date

    def defer(self, start: datetime | None) -> None:
        if start == NEVER:
            self.withhold("someday")
        else:
            self.body["no_antes"] = start

    def rewrite(self, change: Callable[[Any], Any]) -> bool:
        """Pass all its texts through `change`, and say whether that altered any."""
        fields = ("title", "name", "author", "body", "tags", "lines", "claims", "aliases", "extras")
        before = {field: getattr(self, field) for field in fields}
        after = change(before)
        vars(self).update(after)
        return list(texts_in(before)) != list(texts_in(after))

    def version(self) -> tuple[str, Body]:
        """Its title and body, as they are stored."""
        if is_blank(self.title):
            raise BadInput("The title is blank.", "Give that record a title, or take it out.")
        title = visible_text(self.title, "The title")
        if len(title) > MAX_TITLE:
            self.extras["titulo"] = title
            title = title[: MAX_TITLE - 1] + "…"
        body = {name: value for name, value in self.body.items() if value != NEVER}
        if self.withheld and not self.closed:
            body["no_antes"] = NEVER
        for name, value in body.items():
            if isinstance(value, datetime):
                body[name] = value.isoformat()
        tags = (squeeze(as_text(tag)) for tag in self.tags)
        body["etiquetas"] = distinct(tag for tag in tags if tag)
        return title, as_body(body)


class Reading:
    """One source as it is read: what the user asked, what a reader learns, and what to report."""

    def __init__(self, handed: Input, now: datetime, kind: NodeType | None = None) -> None:
        # What the user gave:
        self.input = handed
        self.now = now
        self.kind = kind  # --tipo
        self.asked_columns: Sequence[str] = ()  # each --columna, as typed
        self.order: DateOrder | None = None  # --fechas; in the end, the order that any date needed
        self.list_name: str | None = None  # --lista
        self.checkout: Checkout | None = None  # the one that its jobs and rules will belong to
        self.sample: Row = {}  # in JSON, the record by which to recognise the format
        # What a reader may set, at any time before its last item:
        self.source = ""  # the format's name, which stored ids depend on
        self.tool = ""  # and its name for people, if that differs
        self.ids: IdScope = "global"
        self.project = ""  # what the source calls its project, where ids are not global
        self.words: Row = {}  # its own `states` and `priorities`, as in words.toml
        self.nicknames: dict[str, str | None] = {}  # an item's key by `name_key`; None if several
        self.links_are_lists = False  # a link's target may be several, as in a sheet's cell
        self.links_go_by_name = False  # a link may also name a node that is not in the file
        self.columns: dict[str, str] = {}  # by header, the field that it became
        self.deleted = 0  # how many records the source has deleted
        self.update_note = ""  # told only if an update finds some nodes here, and adds others
        # For the report:
        self.notes: dict[str, None] = {}
        self.warnings: dict[str, None] = {}
        self.unknown: Counter[tuple[str, str]] = Counter()  # statuses and priorities

    @property
    def file(self) -> InputFile:
        """The input, for a reader of files."""
        assert isinstance(self.input, InputFile)
        return self.input

    def note(self, text: str) -> None:
        self.notes[text] = None

    def warn(self, text: str) -> None:
        self.warnings[text] = None

    def understood(self, table: str, word: str) -> str | None:
        """What a `plain_word` means among the `states` or the `priorities`."""
        own = meaning(word, self.words.get(table, {}))
        return own or meaning(word, table_beside(__file__, "words")[table])

    def limit(self, value: object, edge: clock = DAY_START) -> datetime | None:
        """A due or start date, which may be NEVER. A day alone means its `edge`."""
        text = as_text(value).strip()
        if not text or text.startswith("0001-01-01"):  # Go's way of writing no date
            return None
        if "T" in text and text.startswith("20"):
            with contextlib.suppress(ValueError):
                return to_utc(datetime.fromisoformat(text))
        if re.fullmatch(r"[0-9]{10}([0-9]{3})?", text):  # seconds or milliseconds since 1970
            return EPOCH + timedelta(seconds=int(text[:10]))
        if means_never(text):
            return NEVER
        return parse_moment(text, self.now, edge)

    def moment(self, value: object) -> datetime | None:
        """When something happened."""
        found = self.limit(value)
        return None if found == NEVER else found

    def set_priority(self, item: Item, value: object) -> None:
        text = as_text(value).strip()
        if text.lower() in NO_VALUE:
            return
        with contextlib.suppress(ValueError):  # 1.0, or 1,00
            text = f"{float(text.replace(',', '.')):g}"
        word = plain_word(text)
        if word in table_beside(__file__, "words")["no_priority"]:
            return
        numbered = re.fullmatch(r"(p\d)_\w+|\d_([a-z]\w*)", word)  # P1 - Soon, or 2 - High
        if numbered:
            word = numbered[1] or numbered[2]
        found = self.understood("priorities", word)
        if found is None or text.startswith("-"):
            item.extras["priority"] = text
            self.unknown["priority", clip(text, 40)] += 1
        elif found.isdigit():
            item.body["prioridad"] = int(found)

    def set_status(
        self, item: Item, status: object, ended: datetime | None = None, state: str | None = None
    ) -> None:
        """Start, close or park an item by its source's word. An unknown word becomes a tag.

        `state` is one of the `states`, for a reader that knows better than the word does.
        """
        word = token(as_text(status))
        state = state or self.understood("states", plain_word(word))
        item.started = item.started or state == "abierto"
        item.discarded = state == "descartado"
        if state in ("cerrado", "descartado"):
            item.closed = ended or item.created or self.now
        elif state == "aparcado":
            item.withhold(word)
        elif word and state is None:
            item.tags.append(word)
            self.unknown["status", word] += 1


class FoundLesson(NamedTuple):
    """An entry of one of the files in which a team keeps what it has learned."""

    text: str  # whole, with what matters most first
    path: str  # of its file, as the user would type it
    line: int  # where it starts there
    date: datetime | None = None
    files: Sequence[str] = ()  # the paths or globs that it says it is about, from the project's top
    is_local: bool = False  # it holds only in the folder of its file, as in a nested AGENTS.md
    triggers: Sequence[tuple[TraceType, str]] = ()  # what telar's own file says brings it back
    is_exact: bool = False  # it is from such a file, so nothing is to be inferred of it
    inferred: Sequence[str] = ()  # the few files that were changed with it


class Reader(Protocol):
    """A module for one format."""

    FORMAT: str  # its name in reports and in stored ids, so it must never change
    KINDS: Sequence[NodeType]  # what --tipo may say of it

    def recognises(self, reading: Reading) -> bool:
        """Whether the input is in this format. It may raise BadInput, to refuse it by name."""

    def read(self, reading: Reading) -> Iterator[Item]: ...


InputShape = Literal["json", "text", "folder"]
# Each reader's module, and the shapes of input that it is asked about. The first to recognise an
# input reads it, so those that go by loose signs come last.
READERS: dict[str, list[InputShape]] = {
    "trackers.unread_json": ["json"],
    "trackers.github": ["json"],
    "trackers.taskwarrior": ["json"],
    "trackers.taskmaster": ["json"],
    "trackers.beads": ["json"],
    "markdown.decision_records": ["folder", "text"],
    "trackers.backlog": ["folder", "text"],
    "markdown.reader": ["text"],
    "sheets.reader": ["text"],
}
