"""The data of the board's pages.

server.py serves them. Each page is one read, made here or in review.py and searching.py.
"""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, cast

from telar import (
    MAX_NAME,
    NODE_TYPES,
    Briefing,
    Call,
    Caller,
    Entry,
    Lesson,
    Node,
    NodeType,
    Page,
    Refused,
    Selection,
    Standing,
    T,
    TelarError,
    Tx,
    Unreachable,
    ago,
    as_error,
    as_listed,
    briefing,
    choose,
    clip,
    code_note_text,
    configured_url,
    count_free,
    deferral,
    describe,
    english,
    entries_for,
    execute,
    fact_event_text,
    fact_story,
    find,
    follow_main_branch,
    free_jobs,
    hide_secrets,
    holders,
    id_list,
    ids_of,
    in_state,
    inert,
    learned_by,
    learned_in,
    line_story,
    list_nodes,
    load,
    load_lessons,
    masked,
    maybe_find,
    not_on_offer,
    place_text,
    plural,
    progress_of,
    reach_of,
    render,
    rules_of,
    select_nodes,
    show_briefing,
    some,
    spoken,
    state_of,
    support_of,
    task_texts,
    transact,
    when,
    writer_of,
)
from telar_extras.desk.board.asking import PageRequest
from telar_extras.desk.board.review import lessons_page, overruled_among
from telar_extras.desk.board.searching import search_page
from telar_extras.desk.board.ways_out import ABOUT_A_STUCK_JOB, endings_of, ways_out_of
from telar_extras.desk.inbox import (
    OFTEN,
    QUIET,
    Pending,
    behind_note,
    desk_words,
    doubts_note,
    inbox_of,
    inbox_query,
    last_lines,
    last_messages,
    pending_matters,
    worded_matters,
)
from telar_extras.desk.map import chart, map_fill
from telar_extras.desk.report import governed_by, parents_in
from telar_extras.git.lessons import check_against_code
from telar_extras.record.doubts import Doubt

MOST_CHOICES = 200  # names of each type that a box suggests


def desk_page(tx: Tx, asked: PageRequest) -> dict[str, object]:
    held = holders(tx)
    jobs = load(tx, held)
    logged = last_lines(tx, held)
    person = maybe_find(tx, asked.person, "persona")
    found = pending_matters(tx, None)
    ours = {}
    theirs: dict[Pending, Doubt | None] = {}
    for matter, doubt in found.items():
        if person and matter.persona not in (None, person.id):
            theirs[matter] = None
        else:
            ours[matter] = doubt
    of_others = worded_matters(tx, theirs, person, asked.limit(10)) if theirs else []
    inbox = inbox_of(tx, ours, person, asked.limit(30))
    stuck = [matter for matter in inbox["asuntos"] if matter["tipo"] in ABOUT_A_STUCK_JOB]
    return {
        "inbox": inbox,
        "ways_out": ways_out_of(tx, stuck, person),
        "messages": last_messages(tx, [*held, *(matter["nodo"].id for matter in stuck)]),
        "of_others": (of_others, len(theirs)),
        "keys": [matter.key for matter in found],  # of all that is pending, shown or not
        "working": [(jobs[job], lease, logged.get(job)) for job, lease in held.items()],
        "is_empty": tx.next_id("nodo") == 1,
    }


def board_columns(tx: Tx, chosen: Selection, limit: int) -> dict[str, Page[Entry]]:
    """The board's columns. Every job is in exactly one."""

    def column(where: str, deferred: bool = False) -> Page[Entry]:
        return list_nodes(tx, "trabajo", f"{where} AND {idle}", limit, None, deferred)

    held = holders(tx)
    taken = sorted(chosen.among(tx, held))
    idle = f"n.id NOT IN {id_list(held)} AND {chosen.kept}"
    may_start = "(n.no_antes IS NULL OR n.no_antes <= %(now)s)"
    with_open_parts = "SELECT id FROM nodo FORCE INDEX (padres) WHERE partes_abiertas = 1"
    not_offered = id_list([*tx.column(with_open_parts), *not_on_offer(tx)])
    closed = f"FROM nodo n FORCE INDEX (diferidos) WHERE n.cerrado IS NOT NULL AND {chosen.kept}"
    latest, closed_total = tx.page("n.id", closed, "n.cerrado DESC, n.id", limit)
    free = free_jobs(tx, not_on_offer(tx), limit, chosen)
    return {
        "ready": (entries_for(tx, ids_of(free)), count_free(tx, not_on_offer(tx), chosen.kept)),
        "held": (entries_for(tx, taken[:limit]), len(taken)),
        "waiting": column(
            f"n.id IN {not_offered} AND n.estado IN ('pendiente', 'abierto') AND {may_start}"
        ),
        "blocked": column(f"n.estado = 'bloqueado' AND {may_start}"),
        "deferred": column("TRUE", deferred=True),
        "closed": (entries_for(tx, [row["id"] for row in latest]), closed_total),
    }


def board_page(tx: Tx, asked: PageRequest) -> dict[str, object]:
    chosen = asked.selection(tx)
    limit = asked.limit(25)
    columns = board_columns(tx, chosen, limit)
    blocked, _ = columns["blocked"]
    standing = Standing(tx, [job["id"] for job in blocked])
    blockers = {}
    for job in blocked:
        blockers[job["id"]] = [node.nombre for node in standing.blockers(job["id"])]
    return {
        "columns": columns,
        "parents": parents_in(tx, chosen, max(1, limit // 3)),
        "held": holders(tx),
        "blockers": blockers,
        "limit": limit,
    }


def node_page(tx: Tx, asked: PageRequest) -> dict[str, object]:
    node = find(tx, asked.fields.get("nodo", ""))
    limit = asked.limit(60)
    description = describe(tx, node, limit, past=False, archive=False)
    page: dict[str, object] = {"node": description, "limit": limit}
    # What a search hit leads to, which may be too old to be among the rest.
    if line := asked.number("linea"):
        page["found_line"] = line_story(tx, line)
    if fact := asked.number("dato"):
        page["found_fact"] = fact_story(tx, fact)
    rules = [] if node.tipo in ("regla", "persona") else rules_of(tx, node.id)
    if node.tipo != "trabajo":
        return page | {"rules": [rule for rule in rules if not rule["general"]]}
    brief = briefing(tx, node.id, holders(tx).get(node.id), rules)
    brief["completo"] = True
    taught = as_listed(tx, load_lessons(tx, learned_in(tx, [node.id])[-limit:]).values())
    return page | {
        "brief": brief,
        "request": "\n\n".join(task_texts(tx, node)),
        "ending": endings_of(tx, [node])[node.id],
        "parts": progress_of(tx, [node.id]).get(node.id),
        "taught": taught,
        **asked_of_people(tx, node, maybe_find(tx, asked.person, "persona")),
    }


def asked_of_people(tx: Tx, job: Node, reader: Node | None) -> dict[str, object]:
    """The approvals and the questions that a job waits for, as the inbox has them."""
    found: dict[Pending, Doubt | None] = {}
    if job.estado == "bloqueado":
        ask = inbox_query("matters")
        for pending in tx.select(Pending, ask, now=tx.now, quiet=tx.now - QUIET, often=OFTEN):
            if pending.nodo == job.id and pending.tipo in ("aprobacion", "pregunta"):
                found[pending] = None
    matters = worded_matters(tx, found, reader, 0) if found else []
    return {"matters": matters, "keys": [pending.key for pending in found]}


def list_page(tx: Tx, asked: PageRequest) -> dict[str, object]:
    def listed(kind: NodeType, state: str | None, limit: int) -> Page[Entry]:
        return list_nodes(tx, kind, in_state(kind, state, False), limit, None, False)

    kind = choose(asked.fields.get("tipo") or "recurso", NODE_TYPES, "a type of node")
    limit = asked.limit(100)
    page: dict[str, object] = {"kind": kind, "nodes": listed(kind, None, limit), "limit": limit}
    if kind == "regla":
        resources, _ = listed("recurso", None, MOST_CHOICES)
        procedures, _ = listed("procedimiento", None, MOST_CHOICES)
        page |= {"retired": listed(kind, "retirado", limit), "governable": resources + procedures}
    return page


def people_to_choose(tx: Tx) -> list[Node]:
    """Those who can be made a rule's approver."""
    return select_nodes(tx, "n.tipo = 'persona' AND n.estado = 'vigente' ORDER BY n.nombre")


def lessons_within(value: object) -> Iterator[Lesson]:
    """Each lesson in a page's data, however deep."""
    if isinstance(value, dict) and "sin_ficheros" in value:
        yield cast(Lesson, value)
    elif isinstance(value, dict):
        yield from lessons_within(list(value.values()))
    elif isinstance(value, list | tuple):
        for part in value:
            yield from lessons_within(part)


def graph_page(tx: Tx, asked: PageRequest) -> dict[str, object]:
    chosen = asked.selection(tx)
    limit = asked.limit(60)
    centre = None
    if asked.fields.get("nodo"):
        centre = find(tx, asked.fields["nodo"])
    else:  # a job with no arrow would only take up room
        chosen.kept += """ AND (n.estado = 'bloqueado' OR EXISTS (
            SELECT 1 FROM enlace WHERE origen = n.id AND relacion = 'parte_de' AND baja IS NULL))"""
    return {"chart": chart(tx, centre, limit, "", chosen), "limit": limit}


PAGES = {
    "desk": desk_page,
    "board": board_page,
    "node": node_page,
    "graph": graph_page,
    "search": search_page,
    "list": list_page,
    "lessons": lessons_page,
}


def briefing_text(result: Briefing) -> str:
    return render(show_briefing(result))


FOLLOW_EVERY = 1  # seconds, at least, between two looks at the main branches


class BoardData:
    """telar as the board sees it. It reads as nobody, and acts only as `person`."""

    pages: Collection[str] = PAGES

    def __init__(self, caller: Caller, person: str | None) -> None:
        self.caller = Caller(f"tablero:{caller.session}"[:MAX_NAME], caller.agent, caller.url)
        self.person = person
        self._next_following = 0.0

    @staticmethod
    def phrases() -> dict[str, object]:
        """For templates: the functions and the words with which the commands say things."""
        of_text = (ago, when, clip, some, plural, english, inert)
        of_results = (deferral, state_of, place_text, map_fill, briefing_text, reach_of)
        of_inbox = (doubts_note, behind_note)
        of_records = (writer_of, learned_by, support_of, code_note_text, fact_event_text)
        functions = {
            function.__name__: function
            for function in (*of_text, *of_results, *of_inbox, *of_records)
        }
        return {**functions, "words": desk_words()}

    def _follow_main_branches(self, call: Call) -> None:
        if time.monotonic() >= self._next_following:
            self._next_following = time.monotonic() + FOLLOW_EVERY
            follow_main_branch(call, everywhere=True)

    def look(self, work: Callable[[Tx], T]) -> T:
        """Read something that no page will show, and that is therefore not masked."""
        call = Call("tablero", self.caller)
        return transact(call, work, writing=False, retry=False, wake=False)

    def read(self, page: str, fields: Mapping[str, str]) -> dict[str, object]:
        """A page's data, with secrets masked. It raises only TelarError, masked too."""

        def work(tx: Tx) -> dict[str, object]:
            data = PAGES[page](tx, PageRequest(fields, self.person))
            lessons = list(lessons_within(data))
            for_any_page = {
                "governed": governed_by(tx, lessons),
                "overruled": overruled_among(tx, lessons),
                "people": people_to_choose(tx),
                "now": tx.now,
            }
            return masked(tx, data | for_any_page)

        call = Call("tablero", self.caller)
        try:  # a page that refreshes by itself must not start a server that someone stopped
            self._follow_main_branches(call)
            data = transact(call, work, writing=False, retry=False, wake=False)
            check_against_code(call, lessons_within(data), anywhere=True)
            return data
        except Exception as failure:
            error = hide_secrets(as_error(failure), fields.values(), self.caller.url)
        if isinstance(error, Unreachable) and not (self.caller.url or configured_url()):
            error.remedy += (
                " If the private server is stopped, `telar servidor arrancar` starts it."
            )
        raise error

    def act(
        self, name: str, params: Mapping[str, object]
    ) -> tuple[Any, Sequence[str], TelarError | None]:
        """Run a command as the person. Returns its result, its warnings, and any failure."""
        if not self.person:
            remedy = spoken("To act, start it with `telar tablero --como PERSONA`.")
            return None, [], Refused("This board only reads.", remedy)
        outcome = execute(name, {**params, "como": self.person}, self.caller)
        return outcome.result, outcome.notices, outcome.error
