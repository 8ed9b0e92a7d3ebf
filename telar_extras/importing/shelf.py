"""A repository's lessons, as its files of lessons add to them, correct them and withdraw them."""

import difflib
import functools
import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from telar import (
    BARRED_DIGITS,
    IMPORTING,
    TRIGGER_TYPES,
    Claim,
    Draft,
    Lesson,
    Trace,
    Tx,
    clip,
    compact,
    digest,
    essence,
    inferred_files,
    keepers_of_lessons,
    learn,
    load_lessons,
    made_name,
    name_taken,
    row_lasts,
    sql_list,
    storable,
    store_claim,
    store_node,
    store_traces,
    supersede,
    valid_text,
    withdraw_lesson,
    without_credentials,
)
from telar_extras.importing.items import FoundLesson
from telar_extras.importing.lessons_file import Trigger
from telar_extras.importing.versions import Entries

MOST_PAIRED = 2500  # comparisons, in telling which entries of one version were edited


def sign_of(text: str) -> str:
    """What a lesson is known by in a file. It is too short to work a password out from."""
    return essence(text)[:BARRED_DIGITS]


def carrier_origin(repo: str) -> str:
    """The `origen` of the resource that carries a repository's imported lessons."""
    return digest(f"lecciones:{repo}")


def triggers_in(entry: FoundLesson) -> list[Trigger]:
    found = list(entry.triggers)
    for path in entry.files[:50]:
        is_glob = re.search(r"[*?{\[]", path)
        found.append(("patron" if is_glob else "sobre", path.removeprefix("./").rstrip("/")))
    return found


def triggers_of(tx: Tx, lessons: Iterable[Lesson]) -> dict[int, list[Trigger]]:
    """What a file says of each of these lessons: what brings it back, and what it cites.

    A lesson's number means nothing in another telar, so the file has the cited one's words.
    """
    found: dict[int, list[Trigger]] = {}
    for lesson in lessons:
        found[lesson["id"]] = [("sobre", path) for path in inferred_files(lesson)]
    ask = f"""SELECT dato, clase, valor FROM rastro IGNORE INDEX (por_valor)
        WHERE dato IN %s AND clase IN {sql_list([*TRIGGER_TYPES, "cita"])} AND NOT dudoso
        ORDER BY id"""
    traces = tx.tuples(ask, found)
    ask = """SELECT p.leccion, p.otra, o.valor FROM pareja p JOIN dato o ON o.id = p.otra
        WHERE p.leccion IN %s AND p.clase = 'cita' ORDER BY p.otra"""
    for number, other, text in tx.tuples(ask, found):
        traces.append((number, "cita", f"#{other} was: {clip(text, 200).replace('`', '')}"))
    for number, kind, value in traces:
        if (kind, value) not in found[number]:
            found[number].append((kind, value))
    return found


def triggers_sign(triggers: Iterable[Trigger]) -> str:
    return digest(compact(sorted(set(triggers))))[:4]


class Difference(NamedTuple):
    """How many lessons a new version of a file has ended."""

    replaced: int = 0
    withdrawn: int = 0
    disputed: int = 0  # those are a person's, and stay until one answers


class Shelf:
    """The lessons that a repository has or had, by their signs."""

    def __init__(self, tx: Tx, repo: str, name: str | None) -> None:
        self.tx = tx
        self.repo = repo
        self.name = name
        self.lasting: dict[str, int] = {}
        self.ended: dict[str, int] = {}
        ask = f"""SELECT LEFT(esencia, {BARRED_DIGITS}), leccion, {row_lasts("r")} FROM dato r
            WHERE esencia IS NOT NULL AND repo IN ('', %s) ORDER BY id"""
        for sign, number, lasts in tx.tuples(ask, repo):
            (self.lasting if lasts else self.ended)[sign] = number
        self.blanked = set(tx.column("SELECT valor FROM rastro WHERE clase = 'tachada'"))

    def knows(self, sign: str) -> bool:
        return sign in self.lasting or sign in self.ended or sign in self.blanked

    def cleaned(self, entry: FoundLesson) -> FoundLesson:
        return entry._replace(text=without_credentials(self.tx, entry.text))

    @staticmethod
    def entries_of(found: Iterable[FoundLesson]) -> Entries:
        return {sign_of(entry.text): triggers_sign(triggers_in(entry)) for entry in found}

    @functools.cached_property
    def carrier(self) -> int:
        """The resource on which the repository's imported lessons are kept."""
        tx = self.tx
        stored_id = carrier_origin(self.repo)
        if known := tx.value("SELECT raiz FROM nodo WHERE origen = %s", stored_id):
            return int(known)
        title = f"Imported lessons of {self.name}" if self.name else "Imported lessons"
        name = made_name(title, "recurso", tx.next_id("nodo"), functools.partial(name_taken, tx))
        return store_node(tx, "recurso", name, title, {}, autor="lecciones", origen=stored_id)

    def _traces(self, entry: FoundLesson) -> list[Trace]:
        traces = [Trace("origen", self.repo, f"{entry.path}:{entry.line}")]
        traces += [Trace(kind, self.repo, value) for kind, value in triggers_in(entry)]
        traces += [Trace("sobre", self.repo, path, dudoso=True) for path in entry.inferred]
        return storable(self.tx, traces)

    def _claim(self, entry: FoundLesson) -> Claim:
        since = entry.date if entry.date and entry.date < self.tx.now else None
        return Claim("leccion", valid_text(entry.text), desde=since, repo=self.repo)

    def add(self, entry: FoundLesson) -> None:
        number = store_claim(self.tx, self.carrier, self._claim(entry))
        store_traces(self.tx, self.carrier, self._traces(entry), number)
        self.lasting[sign_of(entry.text)] = number

    def _replace(self, old: Lesson, entry: FoundLesson) -> bool:
        """Put an entry in a lesson's place. It is False if that lesson can only be disputed."""
        known = self.lasting.get(sign_of(entry.text), old["id"])
        if known != old["id"]:
            return supersede(self.tx, old, known)
        keepers = keepers_of_lessons(self.tx, [old]) or [self.carrier]
        claim = self._claim(entry._replace(date=None))
        stored = learn(self.tx, Draft(claim, keepers, self._traces(entry), [old]))
        self.lasting[sign_of(entry.text)] = stored.number
        return bool(stored.replaced)

    def _was_ended_by_a_file(self, sign: str) -> bool:
        """Else someone ended it here, and a file that was written before that must not undo it."""
        ask = """SELECT orden FROM cambio WHERE id = (
            SELECT MAX(COALESCE(j.alta, d.baja)) FROM dato d
            LEFT JOIN juicio j ON j.dato = d.id AND j.clase IN ('reemplazado', 'descartado')
            WHERE d.leccion = %s)"""
        if sign in self.blanked:
            return False
        return self.tx.value(ask, self.ended[sign]) in IMPORTING

    def _is_welcome(self, sign: str, may_revive: bool) -> bool:
        if sign in self.lasting or not self.knows(sign):
            return True
        return may_revive and self._was_ended_by_a_file(sign)

    def own_lessons(self, signs: Iterable[str]) -> list[Lesson]:
        """The lasting lessons with these signs, but for those that hold in every repository."""
        numbers = [self.lasting[sign] for sign in signs if sign in self.lasting]
        lessons = load_lessons(self.tx, numbers).values()
        return [lesson for lesson in lessons if lesson["repo"] == self.repo]

    def retriggered(
        self, before: Entries, found: Sequence[FoundLesson]
    ) -> list[tuple[Lesson, FoundLesson]]:
        """The entries whose text is as it was, and whose triggers are no longer its lesson's."""
        now = self.entries_of(found)
        by_sign = {sign_of(entry.text): entry for entry in found}
        lessons = self.own_lessons(
            sign for sign in now if before.get(sign) not in (None, now[sign])
        )
        stored = triggers_of(self.tx, lessons)
        return [
            (lesson, by_sign[sign_of(lesson["texto"])])
            for lesson in lessons
            if triggers_sign(stored[lesson["id"]]) != now[sign_of(lesson["texto"])]
        ]

    def apply(
        self, before: Entries, found: Sequence[FoundLesson], elsewhere: Collection[str] = ()
    ) -> Difference:
        """Do to the lessons what was done to a file, whose entries were `before`.

        One whose sign is `elsewhere`, in another file, has only moved.
        """
        now = {sign_of(entry.text): entry for entry in found}
        gone = self.own_lessons(sign for sign in before.keys() - now.keys() - set(elsewhere))
        added = [
            entry
            for sign, entry in now.items()
            if sign not in before and self._is_welcome(sign, may_revive=bool(before))
        ]
        edits = _edits(gone, added) + self.retriggered(before, found)
        replaced = sum(self._replace(old, entry) for old, entry in edits)
        for entry in added:
            if sign_of(entry.text) not in self.lasting:
                self.add(entry)
        edited = {old["id"] for old, _ in edits}
        deleted = [lesson for lesson in gone if lesson["id"] not in edited]
        withdrawn = sum("objetada" not in withdraw_lesson(self.tx, lesson) for lesson in deleted)
        return Difference(replaced, withdrawn, len(edits) + len(deleted) - replaced - withdrawn)


def _edits(
    gone: Sequence[Lesson], added: Sequence[FoundLesson]
) -> list[tuple[Lesson, FoundLesson]]:
    """Pair each lesson whose entry went with the new entry that has most of its characters.

    An entry that was wholly rewritten is one withdrawn and one added, which tells agents the same.
    """
    if len(gone) * len(added) > MOST_PAIRED:
        return []
    ratios = []
    for (old_at, old), (new_at, new) in itertools.product(enumerate(gone), enumerate(added)):
        matcher = difflib.SequenceMatcher(None, old["texto"][:300], new.text[:300], autojunk=False)
        ratios.append((matcher.ratio(), old_at, new_at))
    pairs: dict[int, int] = {}
    for ratio, old_at, new_at in sorted(ratios, reverse=True):
        if ratio >= 0.6 and old_at not in pairs and new_at not in pairs.values():
            pairs[old_at] = new_at
    return [(gone[old_at], added[new_at]) for old_at, new_at in pairs.items()]
