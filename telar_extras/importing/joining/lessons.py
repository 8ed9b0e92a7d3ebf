"""A lesson that both telars have becomes one, and what ended it in either ends it in both."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from telar import (
    CUTTING,
    IMPORTING,
    Row,
    Tx,
    chunks,
    close_records,
    first_of,
    grouped,
    restore_row,
    row_lasts,
    sql_list,
    unite_lessons,
)
from telar_extras.importing.joining.foreign import Numbering


class Known(NamedTuple):
    number: int
    essence: str
    repo: str
    lasts: int


def _last_of_each(lessons: Iterable[Known]) -> dict[tuple[str, str], int]:
    """Of the lessons with one text in one repository: the one that lasts, or else the latest."""
    in_order = sorted(lessons, key=lambda lesson: (lesson.lasts, lesson.number))
    return {(lesson.essence, lesson.repo): lesson.number for lesson in in_order}


def _known(tx: Tx) -> list[Known]:
    ask = f"""SELECT leccion AS number, MIN(esencia) AS essence, MIN(repo) AS repo,
            MAX({row_lasts("r")}) AS lasts
        FROM dato r WHERE leccion IS NOT NULL GROUP BY leccion"""
    return tx.select(Known, ask)


class OurLessons:
    """The lessons that this telar has before the join."""

    def __init__(self, tx: Tx) -> None:
        self.numbers = _last_of_each(_known(tx))
        self.by_essence = grouped(self.numbers, lambda key: key[0])

    def same_as(self, essence: str, repo: str) -> int | None:
        """A lesson of no repository is every one's."""
        alike = (key for key in self.by_essence[essence] if not (repo and key[1]))
        return self.numbers.get((essence, repo)) or first_of(map(self.numbers.get, alike))


class Act(NamedTuple):
    """Something that befell a row of a lesson, and the change that did it."""

    lesson: int
    row: int
    node: int
    lasts: int
    kind: str  # a ruling's class; or `dicho`, when it was written; or `retirado`
    winner: int | None
    change: int
    moment: datetime
    person: int | None
    verb: str


def _acts(tx: Tx, lessons: Iterable[int]) -> Iterable[list[Act]]:
    ask = f"""SELECT r.leccion AS lesson, r.id AS `row`, r.nodo AS node, {row_lasts("r")} AS lasts,
            k.kind, k.winner, c.id AS `change`, c.fecha AS moment, c.persona AS person,
            c.orden AS verb
        FROM (
            SELECT id, 'dicho' AS kind, NULL AS winner, alta FROM dato WHERE leccion IN %(lessons)s
            UNION ALL SELECT id, 'retirado', NULL, baja FROM dato WHERE leccion IN %(lessons)s
            UNION ALL SELECT d.id, j.clase, j.por, j.alta FROM dato d JOIN juicio j ON j.dato = d.id
                WHERE d.leccion IN %(lessons)s
                AND j.clase IN {sql_list([*CUTTING, "confirmado", "objetado"])}
        ) k STRAIGHT_JOIN dato r ON r.id = k.id STRAIGHT_JOIN cambio c ON c.id = k.alta
        ORDER BY c.fecha"""
    for some_lessons in chunks(lessons, 2000):
        acts = tx.select(Act, ask, lessons=some_lessons)
        yield from grouped(acts, lambda act: act.lesson).values()


def _rule(tx: Tx, on: Act, kind: str, ending: Act) -> None:
    ruling: Row = {"nodo": on.node, "dato": on.row, "clase": kind, "por": ending.winner}
    since = None if kind == "objetado" else ending.moment
    restore_row(
        tx, "juicio", {"id": tx.next_id("juicio"), **ruling, "desde": since, "alta": ending.change}
    )


def _share_ending(tx: Tx, acts: list[Act]) -> None:
    """End a lesson's lasting rows by the change that ended its others, unless it was said since.

    An import says nothing. If a person vouched for it, an agent's ending is only a dispute.
    """
    lasting = [act for act in acts if act.kind == "dicho" and act.lasts]
    endings = [act for act in acts if act.kind in (*CUTTING, "retirado") and not act.lasts]
    if not (lasting and endings):
        return
    ending = endings[-1]
    vouchers = [act for act in acts if act.kind in ("dicho", "confirmado") and act.lasts]
    vouchers = [act for act in vouchers if act.verb not in IMPORTING]
    if any(voucher.moment > ending.moment for voucher in vouchers):
        return
    if any(voucher.person for voucher in vouchers) and not ending.person:
        if not any(act.kind == "objetado" and act.change == ending.change for act in acts):
            _rule(tx, lasting[0], "objetado", ending)
    elif ending.kind == "retirado":
        close_records(tx, "dato", [act.row for act in lasting], ending.change)
    else:
        for act in lasting:
            _rule(tx, act, ending.kind, ending)


def unite(tx: Tx, numbering: Numbering, ours: OurLessons) -> int:
    """Once their rows are stored, unite their lessons with ours. Return how many were ours."""
    first_new = numbering.first_new["dato"]
    theirs = _last_of_each(lesson for lesson in _known(tx) if lesson.number >= first_new)
    same = {}
    for key, number in theirs.items():
        if own := ours.same_as(*key):
            same[number] = own
    # An earlier join may have united a lesson that now has more rows, or has ended.
    earlier = [here for here in numbering.ids["dato"].values() if here < first_new]
    numbers = dict(same)
    for rows in chunks(earlier, 5000):
        numbers |= dict(tx.tuples("SELECT id, leccion FROM dato WHERE id IN %s AND leccion", rows))
    unite_lessons(tx, {own: number for own, number in numbers.items() if own != number})
    for acts in _acts(tx, set(numbers.values())):
        _share_ending(tx, acts)
    return len(same)
