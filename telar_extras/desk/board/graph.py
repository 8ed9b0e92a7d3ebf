"""SVG's geometry: where the board's graph page puts each box, and how each arrow curves.

Nodes that are linked to each other make one figure. Graphviz lays each figure out, and routes its
arrows round the boxes. It is given only numbers: the template draws the text. Where
Graphviz is not installed, the page has the tree that `telar mapa` prints.
"""

import functools
import importlib
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from telar import depth_first
from telar_extras.desk.map import Chart, Drawn, tree_lines

# Sizes, in pixels. To Graphviz a pixel is a point, and it takes sizes in inches.
BOX_WIDTH = 196
BOX_HEIGHT = 58
BOX_GAP = 16  # between two boxes side by side
ARROW_GAP = 48  # between two boxes that an arrow joins
PAGE_WIDTH = 1100  # a figure that is wider runs down the page, if that makes it narrower
INCH = 72

# An arrow leaves what comes first. For these relations that is the link's origin: a part ends
# before its parent. For the rest it is the link's target: a blocker ends before what waits for it.
ORIGIN_FIRST = ("parte_de", "rige", "opera")


# --- Which nodes go together ---


class Arrow(NamedTuple):
    tail: int
    head: int
    kind: str  # a relation; "inherited", for a wait through a parent; or "ended", for a past one


def arrows_of(chart: Chart) -> list[Arrow]:
    closed = {card["id"] for card in chart["nodos"] if card["estado"] == "cerrado"}
    arrows = []
    for link in chart["enlaces"]:
        relation = link["relacion"]
        if relation in ORIGIN_FIRST:
            arrows.append(Arrow(link["origen"], link["destino"], relation))
        elif relation == "bloqueado_por" and closed & {link["origen"], link["destino"]}:
            arrows.append(Arrow(link["destino"], link["origen"], "ended"))
        else:
            arrows.append(Arrow(link["destino"], link["origen"], relation))
    for wait in chart["heredados"]:
        arrows.append(Arrow(wait["destino"], wait["origen"], "inherited"))
    return arrows


def linked_groups(nodes: Iterable[int], arrows: list[Arrow]) -> list[list[int]]:
    """The nodes, split into groups with no arrow from one group to another."""
    neighbours: dict[int, list[int]] = defaultdict(list)
    for arrow in arrows:
        neighbours[arrow.tail].append(arrow.head)
        neighbours[arrow.head].append(arrow.tail)
    groups = []
    seen: set[int] = set()
    for node in nodes:
        if node not in seen:
            group, _cycles = depth_first([node], lambda member: neighbours[member])
            groups.append(sorted(group))
            seen.update(group)
    return groups


# --- Where they go ---


class Point(NamedTuple):
    x: int
    y: int


class Figure(NamedTuple):
    width: int
    height: int
    corners: Mapping[int, Point]  # the top left one of each node's box
    paths: Mapping[Arrow, str]  # the `d` of each arrow's <path>


GRAPHVIZ_LOCK = threading.Lock()  # it has global state, and the server has several threads


def point_of(pair: str, height: float) -> Point:
    """A point from Graphviz's "x,y", whose y runs upwards."""
    x, y = map(float, pair.split(","))
    return Point(round(x), round(height - y))


def path_of(spline: str, height: float) -> str:
    """Graphviz's spline is its start, and then three points for each cubic curve."""
    points = [point_of(pair, height) for pair in spline.split()]
    start, *rest = (f"{point.x},{point.y}" for point in points)
    return f"M{start} C{' '.join(rest)}"


def laid_out(nodes: Iterable[int], arrows: Iterable[Arrow], direction: str) -> Figure:
    """`direction` is Graphviz's: LR, to the right, or TB, down the page."""
    from pygraphviz import AGraph

    graph = AGraph(directed=True, strict=False)
    graph.graph_attr.update(rankdir=direction, nodesep=BOX_GAP / INCH, ranksep=ARROW_GAP / INCH)
    graph.node_attr.update(shape="box", label="", width=BOX_WIDTH / INCH, height=BOX_HEIGHT / INCH)
    graph.edge_attr.update(arrowhead="none")  # the template draws the tips
    graph.add_nodes_from(nodes)
    for arrow in arrows:
        graph.add_edge(arrow.tail, arrow.head, key=arrow.kind)
    graph.layout("dot")

    _left, _bottom, width, height = map(float, graph.graph_attr["bb"].split(","))
    corners = {}
    for node in nodes:
        centre = point_of(graph.get_node(node).attr["pos"], height)
        corners[node] = Point(centre.x - BOX_WIDTH // 2, centre.y - BOX_HEIGHT // 2)
    paths = {}
    for arrow in arrows:
        edge = graph.get_edge(arrow.tail, arrow.head, key=arrow.kind)
        paths[arrow] = path_of(edge.attr["pos"], height)
    graph.close()
    return Figure(round(width), round(height), corners, paths)


@functools.lru_cache(maxsize=256)  # an open page asks for the same figures every few seconds
def figure_of(nodes: tuple[int, ...], arrows: tuple[Arrow, ...]) -> Figure:
    with GRAPHVIZ_LOCK:
        rightward = laid_out(nodes, arrows, "LR")
        if rightward.width <= PAGE_WIDTH:
            return rightward
        return min(rightward, laid_out(nodes, arrows, "TB"), key=lambda figure: figure.width)


class Drawing(NamedTuple):
    cards: Mapping[int, Drawn]
    figures: list[Figure]


def drawing_of(chart: Chart) -> Drawing:
    cards = {card["id"]: card for card in chart["nodos"]}
    arrows = arrows_of(chart)
    figures = []
    for group in linked_groups(cards, arrows):
        inside = {arrow for arrow in arrows if arrow.tail in group}
        figures.append(figure_of(tuple(group), tuple(sorted(inside))))
    return Drawing(cards, figures)


# --- Without Graphviz ---


@functools.cache
def can_draw() -> bool:
    """Whether the optional extra `graph` is installed, and loads."""
    try:
        importlib.import_module("pygraphviz")
    except ImportError:
        return False
    return True


def tree_of(chart: Chart) -> str:
    """Only the nodes: the page has its own words for what was filtered or left out."""
    nodes_only = chart.copy()
    nodes_only["omitidos"] = 0
    nodes_only["filtro"] = ""
    return "\n".join(tree_lines(nodes_only))
