"""What agents do after a lesson has stopped their call."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from enum import IntEnum
from typing import NamedTuple

from telar import EPOCH, Bearing, Heeding, Lease, Tx, digest, grouped, is_standing, listener
from telar_extras.memory.finding import form_of

PASSED_OVER = 3  # conversations in a row, after which a lesson stops no more such calls


class Sequel(IntEnum):
    """What followed a stop. An agent may go through several of these, and the highest counts."""

    NOTHING = 0
    WENT_ON = 1  # to other things, and has not repeated the call
    REPEATED = 2
    HEEDED = 3


class Stop(NamedTuple):
    leccion: int
    fecha: datetime
    oyente: str
    reserva: int
    forma: str
    llamada: str
    desenlace: int


def select_stops(tx: Tx, where: str, *values: object) -> list[Stop]:
    """The stops of which `where` holds, each with the furthest that it has come; oldest first."""
    ask = f"""SELECT leccion, fecha, oyente, reserva, forma, llamada, MAX(desenlace) AS desenlace
        FROM parada WHERE {where}
        GROUP BY leccion, fecha, oyente, reserva, forma, llamada ORDER BY fecha"""
    return tx.select(Stop, ask, *values)


def note_stop(tx: Tx, stop: Stop, sequel: Sequel) -> None:
    row = stop._replace(desenlace=int(sequel))
    tx.note(f"INSERT IGNORE INTO parada ({', '.join(Stop._fields)}) VALUES %s", tuple(row))


def stops_under(tx: Tx, lease: Lease) -> list[Stop]:
    """The caller's own calls that lessons have stopped during a lease."""
    own = listener(tx.session, tx.agent)
    return select_stops(tx, "reserva = %s AND oyente = %s", lease.id, own)


def sequel_of(stop: Stop, call: str, bearings: Sequence[Bearing]) -> Sequel:
    """What a later call says of a stop, given how the stop's lesson bears on it."""
    if call == stop.llamada:
        return Sequel.REPEATED
    is_another_step = bearings and digest(form_of(bearings)) != stop.forma
    if is_another_step or (bearings and stop.desenlace < Sequel.REPEATED):
        return Sequel.HEEDED
    return Sequel.WENT_ON


def worn_out(tx: Tx, lessons: Collection[int]) -> set[tuple[int, str]]:
    """Each lesson and form of call that the last few conversations have all passed over."""
    stops = select_stops(tx, "leccion IN %s", lessons) if lessons else []
    found = set()
    for key, alike in grouped(stops, lambda stop: (stop.leccion, stop.forma)).items():
        by_conversation = {stop.oyente: stop.desenlace for stop in alike if stop.desenlace}
        if list(by_conversation.values())[-PASSED_OVER:] == [Sequel.REPEATED] * PASSED_OVER:
            found.add(key)
    return found


def heeding_of(tx: Tx, lessons: Collection[int], since: datetime = EPOCH) -> dict[int, Heeding]:
    """For each lesson, how many calls it has stopped, and how many heeded it or passed it over.

    A stop that nothing followed counts as heeded once its lease has ended.
    """
    if not lessons:
        return {}
    ask = """SELECT p.leccion, MAX(p.desenlace), MAX(r.baja IS NOT NULL)
        FROM parada p LEFT JOIN reserva r ON r.id = p.reserva
        WHERE p.leccion IN %s AND p.fecha >= %s
        GROUP BY p.leccion, p.fecha, p.oyente, p.reserva, p.forma, p.llamada"""
    counts = {lesson: Heeding(paradas=0, atendida=0, corregida=0, ignorada=0) for lesson in lessons}
    for lesson, sequel, lease_is_over in tx.tuples(ask, lessons, since):
        counts[lesson]["paradas"] += 1
        if sequel == Sequel.REPEATED:
            counts[lesson]["ignorada"] += 1
        elif sequel or lease_is_over:
            counts[lesson]["atendida"] += 1
        if sequel == Sequel.HEEDED:
            counts[lesson]["corregida"] += 1
    return counts


def gone_quiet(tx: Tx, counts: Mapping[int, Heeding]) -> set[int]:
    """Which of these lessons are worn out for some form of call."""
    passed_over = [number for number in counts if counts[number]["ignorada"] >= PASSED_OVER]
    return {number for number, _ in worn_out(tx, passed_over)}


def mostly_passed_over(tx: Tx) -> dict[int, Heeding]:
    """The standing lessons that agents seldom heed."""
    ask = f"""SELECT leccion FROM parada p GROUP BY leccion
        HAVING SUM(desenlace = {Sequel.REPEATED}) >= {PASSED_OVER} AND {is_standing("p.leccion")}"""
    counts = heeding_of(tx, tx.column(ask))
    return {
        number: count
        for number, count in counts.items()
        if count["ignorada"] > 3 * count["atendida"]
    }
