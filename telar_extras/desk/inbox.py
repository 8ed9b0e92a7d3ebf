"""The inbox: what needs a person."""

import contextlib
import itertools
import os
import time
import typing
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, TypedDict

from telar import (
    A_PERSON,
    ACCUMULATING,
    DESK,
    OPEN_STATES,
    READ,
    SETS_UP,
    UNUSED_STATES,
    Alert,
    Aside,
    Database,
    GuardedCall,
    Heading,
    Kind,
    Lesson,
    Line,
    Node,
    NotFound,
    Row,
    Tx,
    Unavailable,
    Value,
    ago,
    as_line,
    as_whom,
    clip,
    command,
    dated_line,
    digest,
    fact_numbers,
    follow_main_branch,
    grouped,
    home_path,
    is_standing,
    learned_by,
    left_out,
    lesson_lines,
    line_columns,
    load,
    load_facts,
    load_lessons,
    masked,
    maybe_find,
    named,
    nodes_of_facts,
    open_pairs,
    opt,
    parse_span,
    plural,
    present,
    read_bytes,
    rows_shown,
    shortened,
    someone,
    spoken,
    sql_list,
    suggest,
    up_to,
    value_lines,
    vouched_for,
    write_scratch,
)
from telar_extras import query_beside, table_beside
from telar_extras.importing.versions import Behind, repositories_with_files
from telar_extras.record.doubts import STALE_DAYS, Doubt, contradictions_of, doubts

MatterType = Literal[
    "aprobacion",
    "pregunta",
    "contradiccion",
    "caducada",
    "callada",
    "medida",
    "devuelto",
    "dejado",
    "completo",
    "aviso",
    "leccion",
]
MATTER_TYPES: tuple[MatterType, ...] = typing.get_args(MatterType)  # the most pressing first
ABOUT_A_LEASE = ("caducada", "callada", "devuelto", "dejado")  # these show how far the work got
LEFT_BY_A_MESSAGE = ("medida", "completo")  # a person's message leaves these to the agents
QUIET = timedelta(minutes=45)  # after which a holder that has not been heard from may be stuck
OFTEN = 3  # times that a job is given back, or that a lesson stops a call, before a person is told
MOST_COMPARED = 1500  # nodes and facts among which the inbox has time to look for look-alikes


class Pending(NamedTuple):
    tipo: MatterType
    nodo: int
    id: int
    desde: datetime
    texto: str | None = None
    persona: int | None = None
    sesion: str | None = None
    veces: int | None = None
    clase: str | None = None  # what is wrong with a lesson
    otra: int | None = None  # and the lesson that it stands against

    @property
    def key(self) -> str:
        return " ".join(map(str, present([self.tipo, self.nodo, self.id, self.clase, self.otra])))


class Matter(TypedDict):
    tipo: MatterType
    id: int
    nodo: Node
    resumen: str
    texto: str | None
    desde: datetime
    persona: Node | None  # whom it is for, if not anyone
    sesion: str | None
    retiene: int  # the open jobs that wait on it, its own among them
    ultima: Line | None  # the last thing logged under a lease
    valores: list[Value]  # a contradiction's
    lecciones: list[Lesson]  # the one in doubt, or the two to choose between
    clave: str  # the same for as long as it is the same matter
    ordenes: list[str]


class Inbox(TypedDict):
    asuntos: list[Matter]
    total: int
    dudas: int  # the lesser ones
    dudas_exactas: bool  # else that is the least that there are
    atrasados: list[Behind]  # exported files of lessons
    ahora: datetime


def desk_words() -> Row:
    """How the inbox and the report word things."""
    return table_beside(__file__, "words")


def inbox_query(name: str) -> str:
    return query_beside(__file__, f"inbox_queries/{name}")


def _lines_by_job(tx: Tx, chosen: str, jobs: Collection[int]) -> dict[int, Line]:
    """`chosen` is a query for the id of one line on each of the jobs."""
    if not jobs:
        return {}
    ask = f"""SELECT r.nodo, {line_columns("r")}
        FROM ({chosen}) k STRAIGHT_JOIN linea r ON r.id = k.id"""
    return {row["nodo"]: as_line(row) for row in tx.rows(ask, jobs)}


def last_lines(tx: Tx, jobs: Collection[int]) -> dict[int, Line]:
    """The last thing that was logged of the work on each of these jobs."""
    last = """SELECT MAX(id) AS id FROM linea
        WHERE nodo IN %s AND NOT auto AND tipo <> 'encargo' GROUP BY nodo"""
    return _lines_by_job(tx, last, jobs)


def last_messages(tx: Tx, jobs: Collection[int]) -> dict[int, Line]:
    """The last message that a person sent to each of these jobs."""
    last = """SELECT MAX(l.id) AS id FROM linea l STRAIGHT_JOIN cambio c ON c.id = l.alta
        WHERE l.nodo IN %s AND l.tipo = 'encargo' AND c.orden = 'log' AND c.persona IS NOT NULL
        GROUP BY l.nodo"""
    return _lines_by_job(tx, last, jobs)


def _left_to_agents(tx: Tx, matters: Collection[Pending]) -> Iterator[Pending]:
    """The matters on which a person has written since they last arose."""
    answerable = [matter for matter in matters if matter.tipo in LEFT_BY_A_MESSAGE]
    messages = last_messages(tx, {matter.nodo for matter in answerable})
    for matter in answerable:
        if matter.nodo in messages and messages[matter.nodo]["fecha"] > matter.desde:
            yield matter


def _reminders_of_questions(tx: Tx, matters: Collection[Pending]) -> list[Pending]:
    """The reminders that only chase one of these questions: `bloquear` makes the two at once."""
    questions = [matter.id for matter in matters if matter.tipo == "pregunta"]
    reminders = [matter for matter in matters if matter.tipo == "aviso"]
    if not (questions and reminders):
        return []
    ask = """SELECT r.id FROM enlace e STRAIGHT_JOIN aviso r ON r.nodo = e.origen
        WHERE e.id IN %s AND r.alta = e.alta AND r.de_bloqueo"""
    chasing = set(tx.column(ask, questions))
    return [reminder for reminder in reminders if reminder.id in chasing]


def _pending_contradictions(tx: Tx, person: Node | None) -> dict[Pending, Doubt]:
    disputed = load_facts(tx, inbox_query("disputed"), ACCUMULATING)
    facts = grouped(disputed, lambda fact: fact.nodo)
    found = {}
    for node in load(tx, facts).values():
        if node.estado in UNUSED_STATES:
            continue
        who = person.ref if person else someone(tx)
        for doubt in contradictions_of(node, facts[node.id], tx.now, who):
            newest = max(doubt["valores"], key=lambda value: value["id"])
            since = newest["registrado"]
            found[Pending("contradiccion", node.id, newest["id"], since, doubt["pregunta"])] = doubt
    return found


MOST_LESSON_MATTERS = 200  # of each kind, the newest


def pending_lessons(tx: Tx) -> Iterator[Pending]:
    """The inbox's matters on lessons: each open pair, and each other objection or doubt."""
    pairs = open_pairs(tx, inbox_query("lesson_pairs"))[-MOST_LESSON_MATTERS:]
    ask = inbox_query("lesson_doubts").format(
        stands=is_standing("d.leccion"),
        other_stands=is_standing("j.por"),
        answered=vouched_for("d.leccion", "j.alta"),
        most=MOST_LESSON_MATTERS,
    )
    doubted = {(row["id"], row["otra"]): row for row in reversed(tx.rows(ask))}
    nodes = nodes_of_facts(tx, [pair.leccion for pair in pairs])
    for pair in pairs:
        other = None if pair.clase == "retirada" else pair.otra
        for number in (pair.leccion, other):  # settling the pair answers a mere doubt too
            if (number, None) in doubted and doubted[number, None]["clase"] == "en_duda":
                del doubted[number, None]
        yield Pending(
            "leccion", nodes[pair.leccion], pair.leccion, pair.fecha, clase=pair.clase, otra=other
        )
    yield from (Pending("leccion", **row) for row in doubted.values())


def pending_matters(tx: Tx, person: Node | None) -> dict[Pending, Doubt | None]:
    """The matters that are this person's or anyone's, each contradiction with its doubt."""
    ask = inbox_query("matters")
    found: dict[Pending, Doubt | None] = {}
    for matter in tx.select(Pending, ask, now=tx.now, quiet=tx.now - QUIET, often=OFTEN):
        if not person or matter.persona in (None, person.id):
            found[matter] = None
    for matter in [*_left_to_agents(tx, found), *_reminders_of_questions(tx, found)]:
        del found[matter]
    return found | _pending_contradictions(tx, person) | dict.fromkeys(pending_lessons(tx))


def lesser_doubts(tx: Tx, contradictions: int) -> tuple[int, bool]:
    """How many lesser doubts there are, and whether that is all: a large telar counts only some."""
    nodes = "SELECT 1 FROM nodo n FORCE INDEX (estados)"
    size = f"""SELECT COUNT(*) FROM (
        ({nodes} WHERE tipo = 'trabajo' AND n.estado IN {sql_list(OPEN_STATES)}
            LIMIT {MOST_COMPARED})
        UNION ALL ({nodes} WHERE tipo <> 'trabajo' LIMIT {MOST_COMPARED})
        UNION ALL (SELECT 1 FROM dato LIMIT {MOST_COMPARED})) k"""
    if tx.value(size) < MOST_COMPARED:
        return doubts(tx, None, STALE_DAYS, 1)["total"] - contradictions, True
    return tx.value(inbox_query("lesser_doubts")), False


def _worded(tx: Tx, pending: Pending, nodes: Mapping[int, Node], reader: Node | None) -> Matter:
    """A matter in the words of words.toml, with the commands that settle it."""
    node = nodes[pending.nodo]
    addressee = nodes.get(pending.persona or 0)
    actor = addressee or reader
    fields = pending._asdict() | {
        "ref": node.ref,
        "persona": addressee and addressee.ref,
        "who": f"{spoken('--como')} {actor.ref}" if actor else as_whom(tx),
    }
    words = desk_words()["matters"][pending.tipo]
    if pending.clase:
        words = words[
            "objetado_con_otra" if pending.otra and pending.clase == "objetado" else pending.clase
        ]
    return {
        "tipo": pending.tipo,
        "id": pending.id,
        "nodo": node,
        "resumen": words["says"].format_map(fields),
        "texto": pending.texto,
        "desde": pending.desde,
        "persona": addressee,
        "sesion": pending.sesion,
        "retiene": 0,
        "ultima": None,
        "valores": [],
        "lecciones": [],
        "clave": pending.key,
        "ordenes": [
            spoken(f"telar {line}").format_map(fields) for line in words.get("commands", ())
        ],
    }


def worded_matters(
    tx: Tx, found: Mapping[Pending, Doubt | None], reader: Node | None, limit: int
) -> list[Matter]:
    """The first `limit` of these matters, most costly first, as the inbox shows them."""

    def cost(pending: Pending) -> int:
        return held_up.get(pending.nodo, 0) if pending in costly else 0

    def urgency(pending: Pending) -> tuple[int, int, datetime, int]:
        return -cost(pending), MATTER_TYPES.index(pending.tipo), pending.desde, pending.id

    costly = {pending for pending in found if pending.tipo not in ("aviso", "leccion")}
    ask = inbox_query("held_up")
    held_up: dict[int, int] = dict(tx.tuples(ask, {pending.nodo for pending in costly}))
    shown = up_to(limit, sorted(found, key=urgency))
    subjects = [pending.nodo for pending in shown]
    nodes = load(tx, [*subjects, *(pending.persona for pending in shown)])
    logged = last_lines(tx, [pending.nodo for pending in shown if pending.tipo in ABOUT_A_LEASE])
    sides = {}  # the one or two lessons of each matter that is about lessons
    for pending in shown:
        if pending.tipo == "leccion":
            sides[pending] = present([pending.otra, pending.id])
    lessons = load_lessons(tx, itertools.chain.from_iterable(sides.values()))
    matters = []
    for pending in shown:
        matter = _worded(tx, pending, nodes, reader)
        matter["retiene"] = cost(pending)
        matter["lecciones"] = [lessons[number] for number in sorted(sides.get(pending, ()))]
        if pending.tipo in ABOUT_A_LEASE:
            matter["ultima"] = logged.get(pending.nodo)
        if doubt := found[pending]:
            matter |= {"texto": None, "valores": doubt["valores"], "ordenes": doubt["ordenes"]}
        matters.append(matter)
    return masked(tx, matters)


def lessons_files_behind(tx: Tx) -> list[Behind]:
    repos = repositories_with_files(tx)
    if not repos:
        return []
    from telar_extras.importing.exporting import files_behind

    return list(files_behind(tx, repos))


def inbox_of(
    tx: Tx, found: Mapping[Pending, Doubt | None], reader: Node | None, limit: int
) -> Inbox:
    lesser, is_all = lesser_doubts(tx, len(present(found.values())))
    return {
        "asuntos": worded_matters(tx, found, reader, limit),
        "total": len(found),
        "dudas": max(0, lesser),
        "dudas_exactas": is_all,
        "atrasados": lessons_files_behind(tx),
        "ahora": tx.now,
    }


def await_matters(call: GuardedCall, name: str | None, limit: int, seconds: float | None) -> Inbox:
    """Wait for something new.

    What was last seen is kept for ten minutes, so that a loop misses nothing between two runs.
    """

    def look(tx: Tx) -> tuple[list[str], Inbox | None]:
        person = maybe_find(tx, name, "persona")
        found = pending_matters(tx, person)
        keys = [pending.key for pending in found]
        new_keys = set() if seen is None else set(keys).difference(seen)
        fresh = {pending: doubt for pending, doubt in found.items() if pending.key in new_keys}
        return keys, inbox_of(tx, fresh, person, limit) if fresh else None

    reader = digest(f"{Database(call.caller.url).address} {call.caller.session} {name}")
    path = home_path("bandeja", reader)
    is_recent = os.path.exists(path) and time.time() - os.path.getmtime(path) < 600
    seen = (read_bytes(path) or b"").decode().splitlines() if is_recent else None
    deadline = time.monotonic() + (seconds or float("inf"))
    seen, result = call.transact(look)
    while not result and time.monotonic() < deadline:
        time.sleep(1)
        with contextlib.suppress(Unavailable):  # it outlasts a restart of the server
            seen, result = call.transact(look, retry=False)
    write_scratch(path, "\n".join(seen).encode())
    if not result:
        remedy = f"{suggest('bandeja')} shows what was already there."
        raise NotFound("Nothing new came in that time.", remedy)
    return result


def doubts_note(result: Inbox) -> str:
    count = plural(result["dudas"], "lesser doubt")
    if result["dudas_exactas"]:
        return f"{count} can wait" if result["dudas"] else ""
    return f"At least {count} can wait" if result["dudas"] else "Lesser doubts can wait"


def behind_note(file: Behind) -> str:
    changes = f"{file['faltan']} to add, {file['sobran']} to drop"
    return f"{file['fichero']} of {file['repositorio']} has fallen behind its lessons ({changes})"


def _matter_lines(matter: Matter, now: datetime) -> Iterator[str]:
    node = matter["nodo"]
    label = desk_words()["matters"][matter["tipo"]]["label"]
    numbers = fact_numbers(lesson["id"] for lesson in matter["lecciones"])
    yield Alert(f"{label} · {numbers or clip(named(node), 200)}")
    notes = [ago(matter["desde"], now)]
    itself = 1 if node.tipo == "trabajo" else 0
    if matter["retiene"] > itself:
        notes.append(f"it holds up {plural(matter['retiene'], 'job')}")
    yield f"  {matter['resumen']} ({'; '.join(notes)})"
    if matter["texto"]:
        yield shortened(f"  {matter['texto']}", 2000 if matter["tipo"] == "aprobacion" else 500)
    if matter["ultima"]:
        yield shortened(dated_line(matter["ultima"], now, "last logged "), 400)
    for line in value_lines(matter["valores"], now):
        yield shortened(line, 400)
    for lesson in matter["lecciones"]:
        beside = [side["id"] for side in matter["lecciones"]]
        alone = [remark for remark in lesson["reparos"] if remark["otra"] not in beside]
        notes = present([lesson["repositorio"], learned_by(lesson)])
        yield from lesson_lines({**lesson, "reparos": alone}, notes)
    for line in matter["ordenes"]:
        yield Aside(f"    {line}")


def show_inbox(result: Inbox) -> Iterator[str]:
    yield (
        Heading(f"{spoken('BANDEJA')} ({result['total']})")
        if result["total"]
        else "Nothing needs a person."
    )
    for matter in result["asuntos"]:
        yield ""
        yield from _matter_lines(matter, result["ahora"])
    yield from left_out(result["total"] - len(result["asuntos"]))
    if note := doubts_note(result):
        yield from ("", Aside(f"{note}: `{spoken('telar dudas')}`."))
    for file in result["atrasados"]:
        yield Aside(f"{behind_note(file)}: `{file['orden']}`.")


@command("bandeja", DESK, READ, show_inbox)
def cmd_bandeja(
    call: GuardedCall,
    para: str | None = opt("Leave out what is asked of other people.", A_PERSON),
    esperar: bool = opt("Wait until there is something new, and show only that.", does=SETS_UP),
    tiempo: float | None = opt("With --esperar, exit 5 after this long.", Kind("SPAN", parse_span)),
    limite: int = rows_shown(20),
) -> Inbox:
    """Show what needs a person, most costly first.

    Approvals, questions, contradictions, leases that lapsed or went quiet, jobs that keep coming
    back or fail a measure, parents whose parts are all closed, overdue reminders, and last the
    lessons that are disputed or in doubt.

    $ telar bandeja --para ana
    $ telar bandeja --esperar | mail -s telar ana@example.com
    """

    def work(tx: Tx) -> Inbox:
        person = maybe_find(tx, para, "persona")
        return inbox_of(tx, pending_matters(tx, person), person, limite)

    follow_main_branch(call, everywhere=True)
    if esperar:
        return await_matters(call, para, limite, tiempo)
    return call.transact(work)
