"""The report: what happened in a period."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NotRequired, TypedDict, cast

from telar import (
    DATE,
    DAY_START,
    DESK,
    FILTERS,
    IN_FORCE,
    MAX_TITLE,
    NEVER,
    READ,
    SOMEONE,
    WORKS_WITH,
    Card,
    Entry,
    GuardedCall,
    Heading,
    Heeding,
    Import,
    Lesson,
    Node,
    Page,
    Parts,
    Row,
    Selection,
    T,
    Tx,
    always,
    change_before,
    clip,
    command,
    command_named,
    distinct,
    distinct_nodes,
    duration,
    english,
    entries_for,
    follow_main_branch,
    grouped,
    ids_of,
    imports_since,
    is_carrier,
    load,
    load_lessons,
    lookup,
    masked,
    nodes_of_facts,
    of_type,
    opt,
    parse_moment,
    plural,
    present,
    row_stands,
    rows_shown,
    slug,
    some,
    someone,
    spoken,
    sql_list,
    state_of,
    successor_of,
    to_local,
    up_to,
    when,
    with_nodes,
    with_successor,
)
from telar_extras import query_beside
from telar_extras.agents.stops import heeding_of
from telar_extras.desk.inbox import OFTEN, desk_words


class Happening(TypedDict):
    trabajo: Node | None
    fecha: datetime
    quien: str
    texto: str | None
    clase: str  # how a job closed, or what went wrong
    reemplazada_por: NotRequired[int | None]  # a decision's


class ClosedJob(Happening):
    rama: str | None
    commits: list[str]
    sin_commit: list[str]  # the files that it left so, while it is in review
    segundos: int  # for which it was held, by all its holders
    sin_cambios: bool  # it was worked in a checkout, and changed no file there


class Doer(TypedDict):
    quien: str
    reservados: int
    cerrados: int
    decisiones: int
    lecciones: int


class Recalled(Heeding):
    """A lesson that was put in front of agents."""

    id: int
    texto: str
    vigente: bool
    veces: int
    regla: str | None  # the command that would make a rule of it


class Report(TypedDict):
    desde: datetime
    ahora: datetime
    filtro: str | None
    cerrados: list[ClosedJob]
    decisiones: list[Happening]
    lecciones: list[Happening]
    tropiezos: list[Happening]
    respuestas: list[Happening]  # what people approved, answered and resolved
    retiradas: list[Happening]  # the lessons that were withdrawn or replaced
    procedimientos: list[Happening]  # those that agents edited; `trabajo` is the procedure
    padres: list[Entry]
    personas: list[Doer]
    recordadas: list[Recalled]
    veces_recordadas: int
    importaciones: list[Import]
    totales: dict[str, int]  # of each list, before it was cut
    completo: bool  # its text is to have every lesson


def parents_in(tx: Tx, chosen: Selection, limit: int, since: datetime = NEVER) -> Page[Entry]:
    """The open jobs that have parts, and those closed since then; those that last moved first."""
    source = f"""FROM nodo n FORCE INDEX (padres) WHERE n.partes_abiertas IN (0, 1)
        AND (n.cerrado IS NULL OR n.cerrado >= %s) AND {chosen.kept}"""
    order = "n.no_antes IS NOT NULL, n.legado DESC, n.prioridad, n.id"
    found, total = tx.page("n.id", source, order, limit, since)
    return entries_for(tx, [row["id"] for row in found]), total


def governed_by(tx: Tx, lessons: Iterable[Lesson]) -> dict[int, list[Node]]:
    """For each lesson, what a rule that is made of it would govern."""
    by_number = {lesson["id"]: lesson for lesson in lessons}
    rows = list(itertools.chain.from_iterable(lesson["datos"] for lesson in by_number.values()))
    homes = nodes_of_facts(tx, rows)
    nodes = load(tx, homes.values())
    ask = f"""SELECT id FROM nodo n
        WHERE id IN %s AND tipo IN {sql_list(WORKS_WITH)} AND NOT {is_carrier("n")}"""
    in_use = set(tx.column(ask, nodes))
    governed = {}
    for number, lesson in by_number.items():
        keepers = distinct_nodes(nodes[homes[row]] for row in lesson["datos"])
        governed[number] = [node for node in keepers if node.id in in_use]
    return governed


def rule_from(tx: Tx, lesson: Lesson, reason: str) -> Row | None:
    """What `nuevo` takes to make a rule of a lesson, unless there is one already."""
    title = clip(lesson["texto"], MAX_TITLE).lstrip("- ")
    if of_type("regla", lookup(tx, title)):
        return None
    who = None if someone(tx) == spoken(SOMEONE) else someone(tx)
    governed = [node.ref for node in governed_by(tx, [lesson])[lesson["id"]]]
    return {
        "tipo": "regla",
        "titulo": title,
        "rige": governed,
        "motivo": reason,
        "de_leccion": lesson["id"],
        "como": who,
    }


def recalled_lessons(
    tx: Tx, times: Mapping[int, int], since: datetime, limit: int
) -> list[Recalled]:
    """The lessons that were shown so many `times`; first those that mend most calls they stop."""

    def is_heeded(number: int) -> bool:
        count = counts[number]
        return count["paradas"] >= OFTEN and count["corregida"] > count["paradas"] / 2

    counts = heeding_of(tx, times, since)
    numbers = sorted(times, key=lambda n: (not is_heeded(n), -counts[n]["paradas"], -times[n], n))
    found: list[Recalled] = []
    for number, lesson in load_lessons(tx, up_to(limit, numbers)).items():
        does_stand = lesson["situacion"] in IN_FORCE
        rule = None
        if does_stand and is_heeded(number):
            rule = rule_from(tx, lesson, f"Agents heeded lesson {number}")
        found.append(
            {
                **counts[number],
                "id": number,
                "texto": lesson["texto"],
                "vigente": does_stand,
                "veces": times[number],
                "regla": command_named("nuevo").line(rule) if rule else None,
            }
        )
    return found


def report_query(name: str, chosen: Selection) -> str:
    """A query from report_queries/, with its blanks filled.

    In those, {changes} are the period's changes c, without imports; {who} is whose one was;
    {kept} is what the filters ask of a job n; {successor} is what superseded a decision r; and
    {stands} is true of a row r of a lesson that stands.
    """
    return query_beside(__file__, f"report_queries/{name}").format(
        changes="""(SELECT * FROM cambio
            WHERE id > %(after)s AND fecha >= %(since)s AND orden <> 'importar') c""",
        who="COALESCE((SELECT nombre FROM nodo WHERE id = c.persona), c.sesion)",
        kept=chosen.kept,
        successor=successor_of("r.id"),
        stands=row_stands("r"),
    )


def with_their_work(tx: Tx, closings: Sequence[Happening]) -> list[ClosedJob]:
    """These closings, each with where its job's work is, and how long that took."""
    jobs = ids_of(present(closing["trabajo"] for closing in closings))
    held_for = """SELECT r.nodo,
            SUM(TIMESTAMPDIFF(SECOND, began.fecha, LEAST(r.hasta, ended.fecha)))
        FROM reserva r STRAIGHT_JOIN cambio began ON began.id = r.alta
        STRAIGHT_JOIN cambio ended ON ended.id = r.baja WHERE r.nodo IN %s GROUP BY r.nodo"""
    seconds = dict(tx.tuples(held_for, jobs))
    changed = """SELECT nodo, clase, valor FROM rastro IGNORE INDEX (por_valor)
        WHERE nodo IN %s AND dato IS NULL AND clase IN ('commit', 'fichero') ORDER BY id"""
    traces = grouped(tx.rows(changed, jobs), lambda trace: int(trace["nodo"]))
    seen = """SELECT nodo, cuerpo FROM lugar WHERE nodo IN %s AND repo <> ''
        AND clase IN ('cambios', 'fin') ORDER BY clase = 'cambios', id"""
    places = {job: json.loads(place) for job, place in tx.tuples(seen, jobs)}
    closed: list[ClosedJob] = []
    for closing, job in zip(closings, jobs, strict=True):
        commits = [trace["valor"] for trace in traces[job] if trace["clase"] == "commit"]
        is_in_review = (
            job in places and closing["trabajo"] and closing["trabajo"].card()["en_revision"]
        )
        closed.append(
            {
                **closing,
                "rama": places[job]["rama"] if traces[job] and job in places else None,
                "commits": distinct(commits),
                "sin_commit": list(places[job].get("pendientes", ())) if is_in_review else [],
                "segundos": max(0, int(seconds.get(job, 0))),
                "sin_cambios": job in places and not traces[job] and closing["clase"] == "cerrado",
            }
        )
    return closed


def report_since(tx: Tx, since: datetime, chosen: Selection, limit: int) -> Report:
    def latest(name: str) -> list[Happening]:
        source = f"FROM ({report_query(name, chosen)}) h"
        found, totals[name] = tx.page("*", source, "fecha DESC, trabajo, texto", limit, **period)
        return with_nodes(tx, found[::-1], "trabajo")

    def cut(name: str, found: list[T]) -> list[T]:
        totals[name] = len(found)
        return up_to(limit, found)

    totals: dict[str, int] = {}
    after = change_before(tx, since)
    period = {"after": after, "since": since, "now": tx.now}
    times_shown = dict(tx.tuples(report_query("recordadas", chosen), **period))
    totals["recordadas"] = len(times_shown)
    parents, totals["padres"] = parents_in(tx, chosen, limit, since)
    return {
        "desde": since,
        "ahora": tx.now,
        "filtro": chosen.words,
        "cerrados": with_their_work(tx, latest("cerrados")),
        "decisiones": latest("decisiones"),
        "lecciones": latest("lecciones"),
        "tropiezos": latest("tropiezos"),
        "respuestas": latest("respuestas"),
        "retiradas": latest("retiradas"),
        "procedimientos": latest("procedimientos"),
        "padres": parents,
        "personas": cut("personas", tx.rows(report_query("personas", chosen), **period)),
        "recordadas": recalled_lessons(tx, times_shown, since, limit),
        "veces_recordadas": sum(times_shown.values()),
        "importaciones": cut("importaciones", imports_since(tx, since)),
        "totales": totals,
        "completo": limit == 0,
    }


def as_markdown(text: str, columns: int = 400) -> str:
    """Stored text on one line, where it can be no markup or mention."""
    line = clip(text, columns).replace("&", "&amp;").replace("<", "&lt;")
    anywhere = r"[\\`*\[\]|~$]"
    at_an_edge = r"(?<![^\W_])_|_(?![^\W_])|(?<!\w)@"  # _this_ or @ana, but not retry_count
    opening_a_block = r"^[-+#>=]|(?<=^\d)[.)]|(?<=^\d\d)[.)]"  # a list, a heading or a quote
    return re.sub(f"{anywhere}|{at_an_edge}|{opening_a_block}", r"\\\g<0>", line)


def _job_label(job: Card) -> str:
    label = f"**{as_markdown(job['titulo'], 120)}**"
    if job["nombre"] not in (job["titulo"], slug(job["titulo"])):
        label += f" ({as_markdown(job['nombre'], 60)})"
    return label


def _happening_line(happening: Happening, columns: int = 400) -> str:
    job = happening["trabajo"]
    what = desk_words()["happenings"].get(happening["clase"])
    subject = " ".join(present([job and _job_label(job.card()), what]))
    if job and job.card().get("revertido"):
        subject += " (reverted)"
    text = with_successor(happening["texto"] or "", happening.get("reemplazada_por"))
    told = ": ".join(present([subject, as_markdown(text, columns)]))
    who = as_markdown(happening["quien"], 60)
    return f"- {told} — {who}, {to_local(happening['fecha']):%a %d %b}"


def _happening_lines(happenings: Iterable[Happening]) -> Iterator[str]:
    return map(_happening_line, happenings)


def _work_notes(closed: ClosedJob) -> Iterator[str]:
    if closed["trabajo"] and closed["trabajo"].card().get("en_revision"):
        yield "in review"
    if closed["sin_cambios"]:
        yield "changed nothing"
    if closed["rama"]:
        yield f"branch {as_markdown(closed['rama'], 100)}"
    if commits := closed["commits"]:
        yield f"{plural(len(commits), 'commit')} ({some((sha[:7] for sha in commits), 4)})"
    if closed["sin_commit"]:
        yield f"not committed: {as_markdown(some(closed['sin_commit'], 3))}"
    if closed["segundos"]:
        yield f"took {duration(closed['segundos'])}"


def _closed_lines(closings: Iterable[ClosedJob]) -> Iterator[str]:
    for closed in closings:
        yield _happening_line(closed)
        if notes := list(_work_notes(closed)):
            yield f"  - {' · '.join(notes)}"


LESSON_LISTS = ("lecciones", "retiradas", "recordadas")
FEW_LESSONS = 3  # of each list, that the page has
LESSON_COLUMNS = 160


def _recalled_lines(lesson: Recalled, columns: int) -> Iterator[str]:
    story = f"Lesson {lesson['id']}"
    if not lesson["vigente"]:
        story += " (since withdrawn, replaced or archived)"
    story += f", shown {plural(lesson['veces'], 'time')}"
    if lesson["paradas"]:
        story += f", and stopped {plural(lesson['paradas'], 'call')}"
        story += f" ({lesson['atendida']} heeded, {lesson['ignorada']} passed over)"
    yield f"- {story}: {as_markdown(lesson['texto'], columns)}"
    if lesson["regla"]:
        yield from ("", "  Agents heed it. To make it a rule:", "")
        yield from (f"      {lesson['regla']}", "")


def _lesson_lines(result: Report) -> Iterator[str]:
    """The latest lessons, the latest that went, and those that stopped calls; then the counts."""
    totals = result["totales"]
    new = result["lecciones"]
    gone = result["retiradas"]
    used = result["recordadas"]
    columns = 400
    if not result["completo"]:
        new = new[-FEW_LESSONS:]
        gone = gone[-FEW_LESSONS:]
        used = [lesson for lesson in used if lesson["paradas"]][:FEW_LESSONS]
        columns = LESSON_COLUMNS
    for happening in new + gone:
        yield _happening_line(happening, columns)
    for lesson in used:
        yield from _recalled_lines(lesson, columns)
    counts = f"{totals['lecciones']} new, and {totals['retiradas']} withdrawn or replaced."
    if totals["recordadas"]:
        times = plural(result["veces_recordadas"], "time")
        counts += f" Agents were shown {plural(totals['recordadas'], 'lesson')}, {times} in all."
    if len(new + gone) + len(used) < sum(totals[key] for key in LESSON_LISTS):
        counts += spoken(" `--limite 0` shows all.")
    yield from ("", counts) if new or gone or used else (counts,)


def _progress_lines(parents: Iterable[Entry]) -> Iterator[str]:
    for job in parents:
        parts = job["partes"] or Parts(total=0, cerradas=0)
        closed = f"{parts['cerradas']} of {plural(parts['total'], 'part')} closed"
        if job["estado"] in ("cerrado", "bloqueado"):
            closed += f"; {english(state_of(job))}"
        yield f"- {_job_label(job)}: {closed}"


def _doer_lines(doers: Iterable[Doer]) -> Iterator[str]:
    yield "| Who | Took | Closed | Decisions | Lessons |"
    yield "|---|--:|--:|--:|--:|"
    for doer in doers:
        counts = (doer["reservados"], doer["cerrados"], doer["decisiones"], doer["lecciones"])
        yield f"| {as_markdown(doer['quien'], 60)} | {' | '.join(map(str, counts))} |"


def _import_lines(imports: Iterable[Import]) -> Iterator[str]:
    for made in imports:
        who = as_markdown(made["sesion"], 60)
        what = plural(made["nodos"], "node") if made["nodos"] else "lessons or changes"
        yield f"- {who} imported {what} on {when(made['fecha'])}."


def _report_summary(result: Report) -> str:
    totals = result["totales"]
    counts = [
        f"{plural(totals['cerrados'], 'job')} closed",
        plural(totals["decisiones"], "decision"),
        plural(totals["lecciones"], "lesson"),
        plural(totals["tropiezos"], "setback"),
    ]
    if result["filtro"]:
        counts.append(f"of the jobs {as_markdown(result['filtro'])}")
    return ", ".join(counts) + "."


def _section(result: Report, key: str, heading: str, lines: Iterable[str]) -> Iterator[str]:
    shown = len(cast("Mapping[str, list[object]]", result)[key])
    if shown:
        yield from ("", Heading(f"## {heading}"), "", *lines)
    if result["totales"][key] > shown:
        yield from (
            "",
            f"And {result['totales'][key] - shown} more; `{spoken('--limite')} 0` shows all.",
        )


def show_report(result: Report) -> Iterator[str]:
    outcomes = {
        "cerrados": ("Closed", _closed_lines(result["cerrados"])),
        "tropiezos": ("What went wrong, or had to wait", _happening_lines(result["tropiezos"])),
        "decisiones": ("Decisions", _happening_lines(result["decisiones"])),
        "respuestas": ("What people settled", _happening_lines(result["respuestas"])),
        "procedimientos": (
            "Procedures that agents edited",
            _happening_lines(result["procedimientos"]),
        ),
        "padres": ("Progress", _progress_lines(result["padres"])),
    }
    yield Heading(f"# Report from {when(result['desde'])} to {when(result['ahora'])}")
    yield from ("", _report_summary(result))
    for key, (heading, lines) in outcomes.items():
        yield from _section(result, key, heading, lines)
    if any(result["totales"][key] for key in LESSON_LISTS):
        yield from ("", Heading("## Lessons"), "", *_lesson_lines(result))
    yield from _section(result, "personas", "Who did what", _doer_lines(result["personas"]))
    yield from _section(result, "importaciones", "Imports", _import_lines(result["importaciones"]))


@command("informe", DESK, READ, show_report, whole=always, bulk=True, more=FILTERS)
def cmd_informe(
    call: GuardedCall,
    desde: str = opt("Since when.", DATE, default="7d"),
    limite: int = rows_shown(30),
    **filters: Any,
) -> Report:
    """Write what happened, as a page of Markdown.

    What closed, with its branch, commits and time; what went wrong; decisions; each parent's
    progress; a few lines of lessons; and who did what.

    $ telar informe --desde 24h --etiqueta ops > today.md
    """

    def work(tx: Tx) -> Report:
        since = parse_moment(desde, tx.now, DAY_START, back=True)
        return masked(tx, report_since(tx, since, Selection(tx, filters), limite))

    follow_main_branch(call, everywhere=True)
    return call.transact(work)
