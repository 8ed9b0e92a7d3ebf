"""The data of the board's pages.

server.py serves them. Each page is one read, made here.
"""

import contextlib
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, cast

from telar import (
    MAX_NAME,
    NODE_TYPES,
    Briefing,
    Call,
    Caller,
    Entry,
    File,
    Filters,
    Lesson,
    Listed,
    Node,
    NotFound,
    Page,
    Refused,
    Row,
    Selection,
    Standing,
    TelarError,
    Tx,
    Unreachable,
    ago,
    as_error,
    as_list,
    as_listed,
    at_most,
    briefing,
    change_before,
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
    free_jobs,
    hide_secrets,
    holders,
    id_list,
    ids_of,
    in_state,
    inert,
    is_for_repo,
    learned_by,
    learned_in,
    lesson_in_state,
    line_story,
    list_lessons,
    list_nodes,
    load,
    load_lessons,
    masked,
    maybe_find,
    not_on_offer,
    origins_of,
    place_text,
    plural,
    progress_of,
    render,
    repositories,
    rules_of,
    search,
    show_briefing,
    some,
    state_of,
    support_of,
    transact,
    when,
    words_of,
    writer_of,
)
from telar_extras.agents.failures.record import all_recurring
from telar_extras.desk.inbox import (
    OFTEN,
    QUIET,
    Matter,
    Pending,
    behind_note,
    desk_words,
    doubts_note,
    inbox_of,
    inbox_query,
    last_lines,
    pending_lessons,
    pending_matters,
    worded_matters,
)
from telar_extras.desk.map import chart, map_fill
from telar_extras.desk.report import governed_by, parents_in
from telar_extras.git.lessons import check_against_code
from telar_extras.record.doubts import Doubt


class PageRequest:
    """The fields in a page's address."""

    def __init__(self, fields: Mapping[str, str], person: str | None = None) -> None:
        self.fields = fields
        self.person = person  # whose board it is

    def number(self, name: str) -> int | None:
        text = self.fields.get(name, "")
        return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None

    def limit(self, usual: int) -> int:
        text = self.fields.get("limite", "")
        return min(int(text), 1000) if re.fullmatch(r"[1-9][0-9]{0,8}", text) else usual

    def selection(self, tx: Tx) -> Selection:
        lists = ("etiqueta", "sin_etiqueta", "usa", "parte_de")
        options: Row = {name: as_list(self.fields.get(name)) for name in lists}
        if priority := self.fields.get("prioridad"):
            options["prioridad"] = choose(priority, list("01234"), "a priority")
        return Selection(tx, options)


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
    return {
        "inbox": inbox_of(tx, ours, person, asked.limit(30)),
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
    kind = choose(asked.fields.get("tipo") or "recurso", NODE_TYPES, "a type of node")
    limit = asked.limit(100)
    return {
        "kind": kind,
        "nodes": list_nodes(tx, kind, in_state(kind, None, False), limit, None, False),
        "limit": limit,
    }


def _doubts_of_repository(
    tx: Tx, everywhere: Sequence[Pending], repo: str, asked: PageRequest, limit: int
) -> Page[Matter]:
    """Those of these matters whose lessons hold in a repository, each lesson with its use."""
    at_home = lessons_at_home(tx, [doubt.id for doubt in everywhere], repo)
    pending = dict.fromkeys(doubt for doubt in everywhere if doubt.id in at_home)
    matters = worded_matters(tx, pending, maybe_find(tx, asked.person), limit)
    doubted = itertools.chain.from_iterable(matter["lecciones"] for matter in matters)
    with_use = {lesson["id"]: lesson for lesson in as_listed(tx, doubted)}
    for matter in matters:
        matter["lecciones"] = [with_use[lesson["id"]] for lesson in matter["lecciones"]]
    return matters, len(pending)


def lessons_page(tx: Tx, asked: PageRequest) -> dict[str, object]:
    """What is in doubt, what is new, and all; if asked, of one repository or with some words."""

    def listed_ones(state: str, since: datetime | None = None) -> Page[Listed]:
        found = list_lessons(tx, repo, since, state, limit)
        return found["lecciones"], found["total"]

    limit = asked.limit(30)
    repo = asked.fields.get("repo", "")
    query = asked.fields.get("q", "")
    week_ago = tx.now - timedelta(days=7)
    if words_of(query):
        hits = search(tx, query, "precisa", Filters(lecciones=True, archivo=True, repo=repo), limit)
        found = load_lessons(tx, (hit["id"] for hit in hits["resultados"]))
        everything = as_listed(tx, found.values()), len(found) + hits["hay_mas"]
    else:
        everything = listed_ones("vigente")
    everywhere = list(pending_lessons(tx))
    withdrawn = load_lessons(tx, lately_withdrawn(tx, repo, week_ago, limit))
    return {
        "in_doubt": _doubts_of_repository(tx, everywhere, repo, asked, limit),
        "keys": [doubt.key for doubt in everywhere],
        "new": listed_ones("vigente", week_ago),
        "all": everything,
        "withdrawn": as_listed(tx, withdrawn.values()),
        "failures": all_recurring(tx, repo or None),
        "repositories": {key: known.name for key, known in repositories(tx).items()},
        "limit": limit,
    }


def lessons_at_home(tx: Tx, numbers: Collection[int], repo: str) -> set[int]:
    ask = f"SELECT leccion FROM dato r WHERE leccion IN %(numbers)s AND {is_for_repo('r')}"
    return set(tx.column(ask, numbers=numbers, repo=repo))


def lately_withdrawn(tx: Tx, repo: str, since: datetime, limit: int) -> list[int]:
    ask = f"""SELECT d.leccion FROM dato d FORCE INDEX (baja)
        STRAIGHT_JOIN cambio c ON c.id = d.baja AND c.fecha >= %(since)s
        WHERE d.baja > %(after)s AND d.leccion IS NOT NULL AND {lesson_in_state("d", "retirado")}
        AND {is_for_repo("d")} GROUP BY d.leccion ORDER BY MAX(d.baja) DESC{at_most(limit)}"""
    return tx.column(ask, after=change_before(tx, since), since=since, repo=repo)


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


def search_page(tx: Tx, asked: PageRequest) -> dict[str, object]:
    query = asked.fields.get("q", "")
    limit = asked.limit(30)
    if not words_of(query):
        return {"hits": None, "limit": limit}
    behind = None
    if len(query.split()) == 1:  # it may be a commit or a path
        with contextlib.suppress(NotFound):
            behind = origins_of(tx, query.strip(), [[File(None, query.strip())]], limit)
    hits = search(tx, query, "precisa", Filters(), limit)
    for hit in hits["resultados"] + hits["parecidos"]:
        # A word that the snippet has cut may be half a secret, which could not be masked.
        hit["texto"] = re.sub(r"^…\S*|(?<!\S)\S*…$", "…", hit["texto"])
    return {"hits": hits, "origins": behind, "limit": limit}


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


class BoardData:
    """telar as the board sees it. It reads as nobody, and acts only as `person`."""

    pages: Collection[str] = PAGES

    def __init__(self, caller: Caller, person: str | None) -> None:
        self.caller = Caller(f"tablero:{caller.session}"[:MAX_NAME], caller.agent, caller.url)
        self.person = person

    @staticmethod
    def phrases() -> dict[str, object]:
        """For templates: the functions and the words with which the commands say things."""
        of_text = (ago, when, clip, some, plural, english, inert)
        of_results = (deferral, state_of, place_text, map_fill, briefing_text)
        of_inbox = (doubts_note, behind_note)
        of_records = (writer_of, learned_by, support_of, code_note_text, fact_event_text)
        functions = {
            function.__name__: function
            for function in (*of_text, *of_results, *of_inbox, *of_records)
        }
        return {**functions, "words": desk_words()}

    def read(self, page: str, fields: Mapping[str, str]) -> dict[str, object]:
        """A page's data, with secrets masked. It raises only TelarError, masked too."""

        def work(tx: Tx) -> dict[str, object]:
            data = PAGES[page](tx, PageRequest(fields, self.person))
            governed = governed_by(tx, lessons_within(data))
            return masked(tx, data | {"governed": governed, "now": tx.now})

        call = Call("tablero", self.caller)
        try:  # a page that refreshes by itself must not start a server that someone stopped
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
            remedy = "To act, start it with `telar tablero --como PERSONA`."
            return None, [], Refused("This board only reads.", remedy)
        outcome = execute(name, {**params, "como": self.person}, self.caller)
        return outcome.result, outcome.notices, outcome.error
