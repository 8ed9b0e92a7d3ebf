"""The map: the open work, or a node's surroundings, as a tree or a diagram."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, TypedDict

from telar import (
    ANY_NODE,
    FILTERS,
    LOOKING,
    OPEN_STATES,
    READ,
    RELATIONS,
    WAITS,
    Alert,
    Aside,
    Card,
    Heading,
    Lease,
    Node,
    Page,
    Selection,
    Standing,
    Tx,
    View,
    arg,
    clip,
    deferral,
    distinct,
    first_of,
    grouped,
    holders,
    ids_of,
    linked_to,
    links,
    load,
    maybe_find,
    neighbourhood,
    of_type,
    one_of,
    opt,
    present,
    queue_order,
    rows_shown,
    screen_width,
    some,
    spoken,
    sql_list,
    state_of,
    targets,
    tx_command,
    up_to,
    width,
    writer_of,
)
from telar_extras import table_beside


class Drawn(Card):
    sesion: str | None
    como: str | None
    hasta: datetime | None
    por: int | None  # the node that led to it from the centre


class Edge(TypedDict):
    origen: int
    relacion: str
    destino: int


class Chart(TypedDict):
    centro: Node | None
    nodos: list[Drawn]
    enlaces: list[Edge]
    heredados: list[Edge]  # from a part, to what blocks it through a parent
    cortados: list[int]  # the jobs that wait for something that is not drawn
    omitidos: int
    formato: str
    filtro: str | None
    ahora: datetime


MOST_ON_THE_WAY = 1000


def _way_to_work(tx: Tx, jobs: Sequence[int]) -> dict[int, list[int]]:
    """For each of these jobs, and for all that they wait for however far: what it waits for itself.

    That is its open blockers, those that it has through a parent, and a blocker's open parts.
    """
    waits: dict[int, list[int]] = {}
    frontier = list(jobs)
    while frontier and len(waits) < MOST_ON_THE_WAY:
        standing = Standing(tx, frontier)
        parents = [
            job for job in frontier if job not in jobs and standing.nodes[job].partes_abiertas
        ]
        parts = linked_to(tx, parents, "parte_de", "n.cerrado IS NULL")
        for job in frontier:
            blockers = [] if standing.nodes[job].cerrado else standing.blockers(job)
            waits[job] = ids_of(blockers + parts.get(job, []))
        reached = itertools.chain.from_iterable(waits[job] for job in frontier)
        frontier = [job for job in distinct(reached) if job not in waits]
    return waits


def _open_work(tx: Tx, chosen: Selection, limit: int) -> Page[int]:
    """The held jobs, then the most urgent, each followed by its open blockers and parents."""
    source = f"""FROM nodo n
        WHERE n.tipo = 'trabajo' AND n.estado IN {sql_list(OPEN_STATES)} AND {chosen.kept}"""
    deferred_last = f"(n.no_antes > NOW()) IS TRUE, {queue_order('n')}"
    found, total = tx.page("n.id", source, deferred_last, limit)
    held = chosen.among(tx, holders(tx))
    jobs = [job for job in holders(tx) if job in held] + [row["id"] for row in found]
    waits = links(tx, jobs, WAITS)
    awaited = load(tx, targets(waits))
    by_job = grouped(waits, lambda edge: edge.origin)
    ids = []
    for job in jobs:
        ids += [job, *(node for node in targets(by_job[job]) if not awaited[node].cerrado)]
    return distinct(ids), total


def _surroundings(tx: Tx, centre: Node, chosen: Selection) -> dict[int, int]:
    """All that the centre waits for, what is within two links, and then what blocks those jobs.

    Each comes with the node that led to it. Of the jobs that the filters reject, only those on the
    way to another stay.
    """
    through = neighbourhood(tx, [centre.id], 2)
    through.pop(centre.id, None)
    kept = chosen.among(tx, through)
    kept |= {node.id for node in load(tx, through).values() if node.tipo != "trabajo"}
    kept |= {through[node] for node in kept}
    awaited: dict[int, int] = {}
    for job, others in _way_to_work(tx, [centre.id]).items():
        awaited |= {other: through.get(other, job) for other in others if other not in awaited}
    through = awaited | {node: way for node, way in through.items() if node in kept}
    waits = links(tx, through, ["bloqueado_por"])
    blockers = load(tx, targets(waits))
    for edge in waits:
        if edge.target != centre.id and not blockers[edge.target].cerrado:
            through.setdefault(edge.target, edge.origin)
    return through


def _drawn(node: Node, lease: Lease | None, way: int | None) -> Drawn:
    card: Drawn = {**node.card(), "sesion": None, "como": None, "hasta": None, "por": way}
    if lease:
        card |= {"sesion": lease.sesion, "como": lease.como, "hasta": lease.hasta}
    return card


def _edges_among(tx: Tx, nodes: Collection[int], relations: Sequence[str]) -> Iterator[Edge]:
    for edge in distinct(edge._replace(id=0) for edge in links(tx, nodes, relations)):
        if edge.target in nodes:
            yield Edge(origen=edge.origin, relacion=edge.relation, destino=edge.target)


def chart(tx: Tx, centre: Node | None, limit: int, form: str, chosen: Selection) -> Chart:
    """The open work, or all within two links of one node, with the links between what is shown."""
    through = {}
    if centre:
        through = _surroundings(tx, centre, chosen)
        ids = distinct([centre.id, *through])
        total = len(ids)
    else:
        ids, total = _open_work(tx, chosen, limit)
    ids = up_to(limit, ids)
    nodes = load(tx, ids)
    counted = ids if centre else chosen.among(tx, ids_of(of_type("trabajo", nodes.values())))
    blocked = [node.id for node in nodes.values() if node.estado == "bloqueado"]
    standing = Standing(tx, blocked)
    waits = []
    for job in blocked:
        for blocker in standing.blockers(job):
            waits.append(Edge(origen=job, relacion="bloqueado_por", destino=blocker.id))
    edges = list(_edges_among(tx, nodes, list(RELATIONS) if centre else WAITS))
    return {
        "heredados": [wait for wait in waits if wait["destino"] in nodes and wait not in edges],
        "cortados": distinct(wait["origen"] for wait in waits if wait["destino"] not in nodes),
        "centro": centre,
        "nodos": [_drawn(nodes[node], holders(tx).get(node), through.get(node)) for node in ids],
        "enlaces": edges,
        "omitidos": total - len(counted),
        "formato": form,
        "filtro": chosen.words,
        "ahora": tx.now,
    }


def map_status(card: Drawn, now: datetime) -> str:
    state = spoken(state_of(card))
    if card["sesion"]:
        return f"{state}, held by {clip(writer_of(card), 24)}"
    if card["tipo"] == "trabajo":
        return ", ".join(present([state, deferral(card, now)]))
    return spoken(card["tipo"]) + ("" if card["estado"] == "vigente" else f", {state}")


def map_fill(card: Drawn) -> str:
    """The name of its colour, in map.toml."""
    if card["sesion"]:
        return "held"
    if card["estado"] in ("bloqueado", "abierto", "pendiente"):
        return card["estado"]
    return "other" if card["estado"] == "vigente" else "over"


def map_labels(card: Drawn, now: datetime) -> list[str]:
    return distinct([clip(card["titulo"], 44), clip(card["nombre"], 44), map_status(card, now)])


def edge_label(edge: Edge) -> str:
    return re.sub("[_-]", " ", spoken(edge["relacion"]))


def map_note(result: Chart) -> str:
    """What it says of the nodes that it left out, if any."""
    if result["omitidos"] <= 0:
        return ""
    count = f"At least {result['omitidos']}" if result["centro"] else result["omitidos"]
    return f"{count} more not drawn; name a node, or raise {spoken('--limite')}."


def mermaid_text(label: str) -> str:
    """Mermaid reads HTML, Markdown, icons and formulas in a label, so signs go as entities."""
    sign = r"[!-+./:-@\[-`{-~]"
    list_dash = r"^-|(?<= )-"
    keyword = r"(?<=direction) "
    label = label.replace("$$", "$\u200b$\u200b")  # a formula's marks count even as entities
    return re.sub(f"{sign}|{list_dash}|{keyword}", lambda found: f"#{ord(found[0])};", label)


def mermaid_lines(result: Chart) -> Iterator[str]:
    style = table_beside(__file__, "map")
    yield "flowchart RL"
    for card in result["nodos"]:
        label = "<br>".join(map(mermaid_text, map_labels(card, result["ahora"])))
        yield f"  n{card['id']}{style['mermaid'][card['tipo']].format(label)}:::{map_fill(card)}"
    for edge in result["enlaces"]:
        arrow = "==>" if edge["relacion"] == "bloqueado_por" else "-.->"
        label = edge_label(edge)
        yield f"  n{edge['origen']} {arrow}|{label}| n{edge['destino']}"
    if note := map_note(result):
        yield f'  more["{mermaid_text(note)}"]:::over'
    for name, fill in style["fills"].items():
        yield f"  classDef {name} fill:{fill},stroke:#555,color:#000"


def dot_text(label: str) -> str:
    return label.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def dot_lines(result: Chart) -> Iterator[str]:
    style = table_beside(__file__, "map")
    yield "digraph telar {"
    yield '  rankdir=RL; node [style=filled, fontname="sans-serif", fontsize=11];'
    yield '  edge [fontname="sans-serif", fontsize=9];'
    for card in result["nodos"]:
        label = "\\n".join(map(dot_text, map_labels(card, result["ahora"])))
        shape = style["dot"][card["tipo"]]
        fill = style["fills"][map_fill(card)]
        yield f'  n{card["id"]} [label="{label}", shape={shape}, fillcolor="{fill}"];'
    for edge in result["enlaces"]:
        label = edge_label(edge)
        is_wait = edge["relacion"] == "bloqueado_por"
        stroke = 'color="#b91c1c", penwidth=1.6' if is_wait else "style=dashed"
        yield f'  n{edge["origen"]} -> n{edge["destino"]} [label="{label}", {stroke}];'
    if note := map_note(result):
        yield f'  label="{dot_text(note)}";'
    yield "}"


class Tree:
    """A chart as text. Parts hang from their parents; around one node, each from its way there."""

    def __init__(self, result: Chart) -> None:
        self.chart = result
        self.cards = {card["id"]: card for card in result["nodos"]}
        self.edges = grouped(result["enlaces"], lambda edge: edge["origen"])
        drawn = [card for card in result["nodos"] if result["centro"] or card["tipo"] == "trabajo"]
        self.below = grouped(drawn, self._above)

    def _linked(self, card: Drawn, relation: str) -> list[Drawn]:
        edges = self.edges[card["id"]]
        return [self.cards[edge["destino"]] for edge in edges if edge["relacion"] == relation]

    def _above(self, card: Drawn) -> int | None:
        if self.chart["centro"]:
            return card["por"]
        return first_of(parent["id"] for parent in self._linked(card, "parte_de"))

    def _joint(self, card: Drawn) -> str:
        """Around one node: the link by which a node hangs from the one above it."""
        above = card["por"] or 0
        for edge in self.edges[above]:
            if edge["destino"] == card["id"]:
                return f"{spoken(edge['relacion'])} → "
        for edge in self.edges[card["id"]]:
            if edge["destino"] == above:
                return f"{spoken(edge['relacion'])} ← "
        return ""

    def _card_lines(self, card: Drawn, branch: str, trunk: str) -> Iterator[str]:
        def fitting(start: str, text: str) -> str:
            return start + clip(text, screen_width() - width(start))

        text = f"{card['nombre']} [{map_status(card, self.chart['ahora'])}]"
        if card["titulo"] != card["nombre"]:
            text += f" {card['titulo']}"
        line = fitting(branch + self._joint(card), text)
        yield Heading(line) if card["sesion"] else line
        blockers = self._linked(card, "bloqueado_por")
        names = [blocker["nombre"] for blocker in blockers if blocker["estado"] != "cerrado"]
        if names:
            start = trunk + ("│ " if self.below[card["id"]] else "  ")
            yield Alert(fitting(start, f"waits for {some(names, 4)}"))

    def lines(self) -> Iterator[str]:
        # Each with what goes before its own line, and before the lines under it.
        pending = [(card, "", "") for card in reversed(self.below[None])]
        while pending:
            card, branch, trunk = pending.pop()
            yield from self._card_lines(card, branch, trunk)
            trunk = trunk[-18:]  # very deep branches stop indenting
            children = self.below[card["id"]]
            for child in reversed(children):
                if child is children[-1]:
                    pending.append((child, f"{trunk}└─ ", f"{trunk}   "))
                else:
                    pending.append((child, f"{trunk}├─ ", f"{trunk}│  "))


def tree_lines(result: Chart) -> Iterator[str]:
    yield from Tree(result).lines()
    if note := map_note(result):
        yield Aside(note)
    if result["nodos"] and result["filtro"]:
        yield Aside(f"Only the jobs {result['filtro']}, and what they lead to.")
    elif result["filtro"]:
        yield f"There is no open work that is {result['filtro']}."
    elif not result["nodos"]:
        yield "There is no open work."


MAP_FORMATS: dict[str, View[Chart]] = {
    "texto": tree_lines,
    "mermaid": mermaid_lines,
    "dot": dot_lines,
}


def show_map(result: Chart) -> Iterable[str]:
    return MAP_FORMATS[result["formato"]](result)


@tx_command(
    "mapa", LOOKING, READ, show_map, whole=lambda result: result["formato"] != "texto", more=FILTERS
)
def cmd_mapa(
    tx: Tx,
    nodo: str | None = arg(ANY_NODE),
    formato: str = opt(
        "texto, mermaid or dot.", one_of("FORMAT", MAP_FORMATS, "a format"), default="texto"
    ),
    limite: int = rows_shown(50),
    **filters: Any,
) -> Chart:
    """Draw the open work, or one node's surroundings.

    $ telar mapa --formato dot | dot -Tsvg > map.svg
    """
    return chart(tx, maybe_find(tx, nodo), limite, formato, Selection(tx, filters))
