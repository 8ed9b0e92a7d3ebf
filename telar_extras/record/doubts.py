"""Doubts: what a person should be asked about the record."""

import itertools
import typing
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Literal, NotRequired, TypedDict

from telar import (
    ANY_NODE,
    CONTRADICTED,
    DAYS,
    LESSON_IMPORTS,
    READ,
    RECORD,
    UNUSED_STATES,
    Aside,
    Fact,
    Heading,
    Node,
    Rivalries,
    Tx,
    Value,
    arg,
    chunks,
    command_line,
    english,
    grouped,
    ids_of,
    keywords,
    left_out,
    likeness,
    load_facts,
    maybe_find,
    opt,
    plural,
    resolve,
    rows_shown,
    select_nodes,
    shortened,
    some,
    someone,
    spoken,
    spoken_slot,
    sql_list,
    squeeze,
    tx_command,
    value_lines,
    when,
)
from telar_extras.record.duplicates import (
    Profile,
    declared_distinct,
    duplicate_commands,
    profiles,
    resemblance,
)

EXPECTED = {"recurso": ("acceso", "uso", "estado"), "persona": ("contacto",)}
COMPARED_VALUES = 60  # the newest of each predicate are compared with each other
COMMON_WORD = 50  # a word that more nodes than this have says nothing of which are duplicates
STALE_DAYS = 180

# The worst first.
DoubtType = Literal[
    "contradiccion", "casi_iguales", "duplicado", "no_verificada", "antigua", "vacio"
]


class Doubt(TypedDict):
    tipo: DoubtType
    nodo: Node
    pregunta: str
    remedio: str
    ordenes: list[str]  # one for each answer
    valores: list[Value]
    otro: NotRequired[Node]


class Doubts(TypedDict):
    dudas: list[Doubt]
    total: int
    sin_comprobar: int
    ahora: datetime


def _doubt(
    kind: DoubtType, node: Node, question: str, commands: list[str], *values: Value
) -> Doubt:
    remedy = ", or ".join(commands)
    return Doubt(
        tipo=kind,
        nodo=node,
        pregunta=question,
        remedio=remedy,
        ordenes=commands,
        valores=list(values),
    )


def _verdicts(values: Iterable[Value], person: str) -> list[str]:
    """The commands with which a person says that each value is true, or is not."""
    commands = []
    for value in values:
        commands.append(command_line("confirmar", value["id"], como=person))
        commands.append(command_line("retractar", value["id"], motivo=..., como=person))
    return commands


def _contradiction_starts(facts: list[Fact]) -> list[datetime]:
    """The moments at which one of these facts begins to hold against another."""
    rivalries = Rivalries(facts)
    starts: set[datetime] = set()
    for fact in facts:
        starts.update(start for start, _ in fact.spans() if rivalries.at(fact, start))
    return sorted(starts)


def contradictions_of(node: Node, facts: list[Fact], now: datetime, person: str) -> Iterator[Doubt]:
    """Those of now, and then those of other times that bring in another value."""
    for (_, predicate, aspect), slot in grouped(facts, lambda fact: fact.slot).items():
        starts = _contradiction_starts(slot)
        if not starts:
            continue
        asked_about: set[str] = set()
        for moment in (now, *starts):
            values = [value for value in resolve(slot, moment) if value["estado"] == CONTRADICTED]
            if asked_about.issuperset(value["valor"] for value in values):
                continue
            asked_about.update(value["valor"] for value in values)
            question = f"Which {english(aspect or predicate)} is true"
            if moment == datetime.min:
                question += " at another time"
            elif moment != now:
                question += f" on {when(moment)}"
            picks = [
                command_line("resolver", value["id"], motivo=..., como=person) for value in values
            ]
            yield _doubt("contradiccion", node, f"{question}?", picks, *values)


def _nearly_agree(one: frozenset[str], other: frozenset[str]) -> bool:
    """Whether two values share most of their words, or differ only in a number."""
    alike = likeness(one, other)
    differ_in_words = any(word.isalpha() for word in one ^ other)
    return alike.of_all >= 0.6 or (alike.of_all >= 0.25 and not differ_in_words)


def _lookalikes(node: Node, values: list[Value], person: str) -> Iterator[Doubt]:
    """Values that nearly agree, yet never collide: their aspects differ, or they accumulate."""
    words = {value["id"]: keywords(value["valor"]) for value in values}
    for predicate, same in grouped(values, lambda value: value["predicado"]).items():
        for one, other in itertools.combinations(same[-COMPARED_VALUES:], 2):
            if not _nearly_agree(words[one["id"]], words[other["id"]]):
                continue
            are_equal = squeeze(one["valor"]) == squeeze(other["valor"])
            are_confirmed = one["evidencia"] == other["evidencia"] == "confirmada"
            are_disputed = one["estado"] == other["estado"] == CONTRADICTED
            if are_equal or are_confirmed or (are_disputed and one["aspecto"] == other["aspecto"]):
                continue
            question = f"These lines of {english(predicate)} nearly agree. Are both right?"
            yield _doubt(
                "casi_iguales", node, question, _verdicts([one, other], person), one, other
            )


def _weak_values(
    node: Node, facts: list[Fact], values: list[Value], stale_before: datetime, person: str
) -> Iterator[Doubt]:
    """Values whose quote is not in their source or that are old, and slots that have none."""
    last_heard = {}
    for fact in facts:
        confirmations = [ruling.fecha for ruling in fact.juicios if ruling.clase == "confirmado"]
        last_heard[fact.id] = max([fact.registrado, *confirmations])
    for value in values:
        is_stale = max(last_heard[fact] for fact in value["apoyos"]) < stale_before
        if value["evidencia"] == "no_verificada":
            question = "Its quote is not in its source. Is it true?"
            yield _doubt("no_verificada", node, question, _verdicts([value], person), value)
        elif is_stale and value["predicado"] != "leccion":
            question = "Nobody has vouched for this lately. Is it still true?"
            yield _doubt("antigua", node, question, _verdicts([value], person), value)
    known = {value["predicado"] for value in values}
    empty = [predicate for predicate in EXPECTED.get(node.tipo, ()) if predicate not in known]
    only_carries_lessons = node.autor in LESSON_IMPORTS and known <= {"leccion"}
    if empty and not only_carries_lessons:
        commands = [
            command_line("anotar", node.ref, spoken_slot(slot), ..., como=person) for slot in empty
        ]
        question = f"Nothing is known of its {some(map(english, empty))}."
        yield _doubt("vacio", node, question, commands)


def _likeliest_twins(mine: Profile, earlier: Mapping[str, list[int]]) -> list[int]:
    """Of the earlier nodes, listed by name and by word, the ten that share most with this one."""
    shared: Counter[int] = Counter()
    for key in sorted(mine.all_marks()):
        if len(earlier[key]) <= COMMON_WORD:
            shared.update(earlier[key])
    for key in sorted(mine.names | mine.aliases):  # however common a name is, its first bearer
        shared.update(earlier[key][:1])
    return [node for node, _ in shared.most_common(10)]


def _duplicate_pairs(tx: Tx, only: Node | None) -> Iterator[Doubt]:
    """Each node against the earlier ones that share a name or an uncommon word with it."""
    nodes = select_nodes(tx, "n.estado NOT IN ('cerrado', 'retirado', 'archivado') ORDER BY n.id")
    known = profiles(tx, nodes)
    earlier: defaultdict[str, list[int]] = defaultdict(list)
    answered = declared_distinct(tx)
    for mine in known.values():
        twins = _likeliest_twins(mine, earlier)
        for key in mine.all_marks():
            earlier[key].append(mine.node.id)
        for other in map(known.__getitem__, twins):
            pair = frozenset((mine.node.raiz, other.node.raiz))
            if len(pair) < 2 or pair in answered or (only and only.id not in pair):
                continue
            why = resemblance(mine, other)
            if not why:
                continue
            answered.add(pair)
            node = known.get(mine.node.raiz, mine).node
            twin = known.get(other.node.raiz, other).node
            question = f"Is it the same as {twin.nombre} ({why})?"
            doubt = _doubt("duplicado", node, question, duplicate_commands(tx, node, twin.id))
            yield {**doubt, "otro": twin}
            if node.tipo == "trabajo":  # of many jobs with one title, each is asked about once
                break


def _worst_first(tx: Tx, found: list[Doubt], limit: int) -> list[Doubt]:
    """Up to `limit` doubts, the worst first, with only five likenesses that seldom matter."""
    imports = set(tx.column("SELECT DISTINCT alta FROM nodo WHERE origen IS NOT NULL"))

    def is_routine_job(node: Node) -> bool:
        return node.tipo == "trabajo" and (node.cerrado is not None or node.alta in imports)

    def seldom_matters(doubt: Doubt) -> bool:
        is_likeness = doubt["tipo"] in ("duplicado", "casi_iguales")
        other = doubt.get("otro", doubt["nodo"])
        return is_likeness and is_routine_job(doubt["nodo"]) and is_routine_job(other)

    def rank(doubt: Doubt) -> tuple[bool, bool, int]:
        is_lesser_on_job = doubt["tipo"] != "contradiccion" and doubt["nodo"].tipo == "trabajo"
        kind = typing.get_args(DoubtType).index(doubt["tipo"])
        return seldom_matters(doubt), is_lesser_on_job, kind

    ranked = sorted(found, key=rank)
    mattering = sum(not seldom_matters(doubt) for doubt in ranked)
    return ranked[: min(limit, mattering + 5)] if limit else ranked


def doubts(tx: Tx, only: Node | None, days: int, limit: int) -> Doubts:
    has_facts = f"""n.estado NOT IN {sql_list(UNUSED_STATES)}
        AND (n.tipo <> 'trabajo' OR n.id IN (SELECT nodo FROM dato))"""
    subjects = [only] if only else select_nodes(tx, f"{has_facts} ORDER BY n.id")
    person = someone(tx)
    found = list(_duplicate_pairs(tx, only))
    unchecked = 0
    for nodes in chunks(subjects, 1000):
        all_facts = load_facts(
            tx,
            """SELECT r.id
            FROM nodo n FORCE INDEX (por_raiz) STRAIGHT_JOIN dato r ON r.nodo = n.id
            WHERE n.raiz IN %s""",
            ids_of(nodes),
        )
        facts = grouped(all_facts, lambda fact: fact.nodo)
        for node in nodes:
            values = resolve(facts[node.id], tx.now)
            unchecked += sum(value["evidencia"] == "sin_comprobar" for value in values)
            found += contradictions_of(node, facts[node.id], tx.now, person)
            found += _lookalikes(node, values, person)
            found += _weak_values(node, facts[node.id], values, tx.now - timedelta(days), person)
    return {
        "dudas": _worst_first(tx, found, limit),
        "total": len(found),
        "sin_comprobar": unchecked,
        "ahora": tx.now,
    }


def show_doubts(result: Doubts) -> Iterator[str]:
    for doubt in result["dudas"]:
        yield Heading(f"{spoken(doubt['tipo'])} · {doubt['nodo'].nombre}: {doubt['pregunta']}")
        for line in value_lines(doubt["valores"], result["ahora"]):
            yield shortened(line, 400)
        for line in doubt["ordenes"]:
            yield Aside(f"  {line}")
    yield from left_out(result["total"] - len(result["dudas"]))
    if not result["total"]:
        yield spoken(
            "No doubts about what was entered. `telar cobertura FILE` looks for what was not."
        )
    if result["sin_comprobar"]:
        unchecked = plural(result["sin_comprobar"], "value")
        yield Aside(f"Not listed: {unchecked} with no quote or confirmation.")


@tx_command("dudas", RECORD, READ, show_doubts, bulk=True)
def cmd_dudas(
    tx: Tx,
    nodo: str | None = arg(ANY_NODE),
    dias: int = opt("A fact is stale after this long.", DAYS, default=STALE_DAYS),
    limite: int = rows_shown(50),
) -> Doubts:
    """List what a person should be asked.

    Contradictions, values that nearly agree, possible duplicates, quotes that are not in their
    source, stale facts and empty slots.

    $ telar dudas web1
    """
    return doubts(tx, maybe_find(tx, nodo), dias, limite)
