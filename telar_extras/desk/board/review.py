"""The data of the Lessons page: a week's review, which ends when a person has judged each."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from telar import (
    FOLLOWING,
    Filters,
    Lesson,
    Listed,
    Page,
    Tx,
    as_listed,
    at_most,
    change_before,
    distinct,
    grouped,
    is_archived,
    is_for_repo,
    lesson_in_state,
    list_lessons,
    load_lessons,
    maybe_find,
    present,
    repositories,
    search,
    vouched_for,
    words_of,
)
from telar_extras.agents.failures.record import all_recurring
from telar_extras.desk.board.asking import PageRequest
from telar_extras.desk.board.searching import hits_by_number
from telar_extras.desk.inbox import Matter, Pending, pending_lessons, worded_matters

WEEK = timedelta(days=7)


class Unreviewed(NamedTuple):
    """A new lesson that no person has written or confirmed."""

    number: int
    change: int
    moment: datetime
    is_imported: bool  # by `importar`, or by following a file through git
    origin: str | None  # such as LESSONS.md:12


class Batch(NamedTuple):
    """Those of them that one import brought."""

    change: int
    moment: datetime
    size: int
    files: list[str]


def unreviewed_since(tx: Tx, since: datetime, repo: str) -> list[Unreviewed]:
    """The newest first. A lesson that was only said again, or brought back, is not new."""
    ask = f"""SELECT r.id AS number, c.id AS `change`, c.fecha AS moment,
            c.orden IN ('importar', '{FOLLOWING}') AS is_imported,
            (SELECT MIN(valor) FROM rastro IGNORE INDEX (por_valor)
                WHERE dato = r.id AND clase = 'origen') AS origin
        FROM dato r FORCE INDEX (alta) STRAIGHT_JOIN cambio c ON c.id = r.alta
        WHERE r.alta > %(after)s AND c.fecha >= %(since)s AND r.id = r.leccion
        AND {is_for_repo("r")} AND NOT ({lesson_in_state("r", "retirado")})
        AND NOT {is_archived("r.leccion")} AND NOT {vouched_for("r.leccion", "r.alta")}
        ORDER BY r.id DESC"""
    return tx.select(Unreviewed, ask, after=change_before(tx, since), since=since, repo=repo)


def batches_of(imported: Iterable[Unreviewed]) -> list[Batch]:
    batches = []
    for change, lessons in grouped(imported, lambda lesson: lesson.change).items():
        origins = present(lesson.origin for lesson in reversed(lessons))
        files = distinct(origin.rpartition(":")[0] for origin in origins)
        batches.append(Batch(change, lessons[0].moment, len(lessons), files))
    return batches


def lately_ended(tx: Tx, repo: str, since: datetime, limit: int) -> list[int]:
    """The lessons that were withdrawn or overruled since then, and are not back; latest first."""
    ask = f"""SELECT d.leccion FROM (
            SELECT id AS dato, baja AS ending FROM dato FORCE INDEX (baja) WHERE baja > %(after)s
            UNION ALL SELECT dato, alta FROM juicio FORCE INDEX (alta)
                WHERE alta > %(after)s AND clase = 'descartado'
        ) e STRAIGHT_JOIN dato d ON d.id = e.dato
        STRAIGHT_JOIN cambio c ON c.id = e.ending AND c.fecha >= %(since)s
        WHERE d.leccion IS NOT NULL AND {lesson_in_state("d", "retirado")} AND {is_for_repo("d")}
        GROUP BY d.leccion ORDER BY MAX(e.ending) DESC{at_most(limit)}"""
    return tx.column(ask, after=change_before(tx, since), since=since, repo=repo)


def overruled_among(tx: Tx, lessons: Iterable[Lesson]) -> list[int]:
    """Those that gave way to a rival, and so can come back, unlike one that was corrected."""
    numbers = [lesson["id"] for lesson in lessons if lesson["situacion"] == "reemplazada"]
    if not numbers:
        return []
    ask = """SELECT d.leccion, j.clase FROM dato d
        STRAIGHT_JOIN juicio j IGNORE INDEX (por_clase) ON j.dato = d.id
        WHERE d.leccion IN %s AND j.clase IN ('reemplazado', 'descartado') ORDER BY j.id"""
    last_ruling = dict(tx.tuples(ask, numbers))
    return [number for number, ruling in last_ruling.items() if ruling == "descartado"]


def _at_home(tx: Tx, numbers: Collection[int], repo: str) -> set[int]:
    ask = f"SELECT leccion FROM dato r WHERE leccion IN %(numbers)s AND {is_for_repo('r')}"
    return set(tx.column(ask, numbers=numbers, repo=repo))


def _first_of(tx: Tx, numbers: Sequence[int], limit: int) -> Page[Listed]:
    return as_listed(tx, load_lessons(tx, numbers[:limit]).values()), len(numbers)


def _as_cards(tx: Tx, doubts: Sequence[Pending], asked: PageRequest, limit: int) -> Page[Matter]:
    """These matters as the inbox has them, but each lesson with its use."""
    matters = worded_matters(tx, dict.fromkeys(doubts), maybe_find(tx, asked.person), limit)
    doubted = itertools.chain.from_iterable(matter["lecciones"] for matter in matters)
    with_use = {lesson["id"]: lesson for lesson in as_listed(tx, doubted)}
    for matter in matters:
        matter["lecciones"] = [with_use[lesson["id"]] for lesson in matter["lecciones"]]
    return matters, len(doubts)


def _matching(tx: Tx, query: str, repo: str, limit: int) -> Page[Listed]:
    hits = search(tx, query, "precisa", Filters(lecciones=True, archivo=True, repo=repo), limit)
    found = hits_by_number(tx, query) + hits["resultados"]
    lessons = load_lessons(tx, (hit["id"] for hit in found if hit["clase"] == "leccion"))
    return as_listed(tx, lessons.values()), len(lessons) + hits["hay_mas"]


def _review(tx: Tx, asked: PageRequest, repo: str, limit: int) -> dict[str, object]:
    everywhere = list(pending_lessons(tx))
    at_home = _at_home(tx, [doubt.id for doubt in everywhere], repo)
    doubts = [doubt for doubt in everywhere if doubt.id in at_home]
    doubted = {doubt.id for doubt in doubts} | {doubt.otra for doubt in doubts}
    unreviewed = unreviewed_since(tx, tx.now - WEEK, repo)
    learned = [lesson.number for lesson in unreviewed if not lesson.is_imported]
    standing = list_lessons(tx, repo, None, "vigente", limit)
    withdrawn = load_lessons(tx, lately_ended(tx, repo, tx.now - WEEK, limit))
    return {
        "in_doubt": _as_cards(tx, doubts, asked, limit),
        "keys": [doubt.key for doubt in everywhere],
        "new": _first_of(tx, [number for number in learned if number not in doubted], limit),
        "batches": batches_of(lesson for lesson in unreviewed if lesson.is_imported),
        "all": (standing["lecciones"], standing["total"]),
        "withdrawn": as_listed(tx, withdrawn.values()),
        "failures": all_recurring(tx, repo or None),
    }


def lessons_page(tx: Tx, asked: PageRequest) -> dict[str, object]:
    """The review; or else the lessons with some words, or those that one import brought."""
    limit = asked.limit(30)
    repo = asked.fields.get("repo", "")
    query = asked.fields.get("q", "")
    names = {key: known.name for key, known in repositories(tx).items()}
    page: dict[str, object] = {"repositories": names, "limit": limit}
    if words_of(query):
        return page | {"matching": _matching(tx, query, repo, limit)}
    if change := asked.number("cambio"):
        unreviewed = reversed(unreviewed_since(tx, tx.now - WEEK, repo))
        numbers = [lesson.number for lesson in unreviewed if lesson.change == change]
        return page | {"imported": _first_of(tx, numbers, limit)}
    return page | _review(tx, asked, repo, limit)
