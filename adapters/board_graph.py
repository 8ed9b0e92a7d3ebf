"""SVG's geometry: where the board's graph page puts each box, and how each arrow curves.

Nodes that are linked to each other make one figure. A figure is a row of layers, and each node
is in the first layer that comes after all the nodes that point to it:

    [schema] ──▶ [api] ──▶ [release]
    [design] ──▶ [web] ──────┘

A long chain runs down the page, and anything else runs to the right. So that one calculation
serves both, a position is worked out as `along` the arrows and `across` them, and becomes x and y
only at the end.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

from telar import Chart, Drawn, depth_first, grouped

# Sizes, in pixels.
BOX_WIDTH = 196
BOX_HEIGHT = 58
BOX_GAP = 14  # between two boxes of one layer
DETOUR = 30  # how far aside an arrow is pulled, to go round the layers that it skips

MOST_LAYERS_ACROSS = 4  # more would not fit a page's width

# An arrow leaves what comes first. For these relations that is the link's origin: a part ends
# before its parent. For the rest it is the link's target: a blocker ends before what waits for it.
ORIGIN_FIRST = ("parte_de", "rige", "opera")


# --- What the page draws ---


class Point(NamedTuple):
    x: int
    y: int


class Box(NamedTuple):
    card: Drawn
    corner: Point  # the top left one


class Curve(NamedTuple):
    relation: str
    path: str  # the `d` of an SVG <path>


class Figure(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    curves: list[Curve]


# --- Which nodes go together, and in what order ---


class Arrow(NamedTuple):
    tail: int
    head: int
    relation: str


def arrows_of(chart: Chart) -> list[Arrow]:
    arrows = []
    for link in chart["enlaces"]:
        if link["relacion"] in ORIGIN_FIRST:
            arrows.append(Arrow(link["origen"], link["destino"], link["relacion"]))
        else:
            arrows.append(Arrow(link["destino"], link["origen"], link["relacion"]))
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
            groups.append(group)
            seen.update(group)
    return groups


def layers_of(nodes: list[int], earlier: Mapping[int, list[int]]) -> list[list[int]]:
    """Put each node one layer past the last of the `earlier` nodes, those that point to it."""
    in_order, _cycles = depth_first(nodes, lambda node: earlier[node])
    depth: dict[int, int] = {}
    for node in in_order:
        # An earlier node has no depth yet only if its arrow closes a cycle. That one is ignored.
        depths = [depth[other] for other in earlier[node] if other in depth]
        depth[node] = max(depths, default=-1) + 1
    by_depth = grouped(in_order, lambda node: depth[node])
    return [by_depth[number] for number in sorted(by_depth)]


def untangle(layers: list[list[int]], earlier: Mapping[int, list[int]]) -> None:
    """Sort each layer so that a node faces those that point to it, and fewer arrows cross."""
    offset: dict[int, float] = {}  # how many boxes a node is from the middle of its layer

    def best_offset(node: int) -> float:
        if not earlier[node]:
            return 0
        return fmean(offset.get(other, 0) for other in earlier[node])

    for layer in layers:
        layer.sort(key=best_offset)
        for place, node in enumerate(layer):
            offset[node] = place - len(layer) / 2


# --- Where they go ---


class Spot(NamedTuple):
    along: float
    across: float


class Flow(NamedTuple):
    """The way that a figure's arrows run, and the sizes as seen that way."""

    is_downward: bool
    box_along: int
    box_across: int
    layer_gap: int

    @property
    def layer_step(self) -> int:
        """From one layer to the next."""
        return self.box_along + self.layer_gap

    @property
    def box_step(self) -> int:
        """From one box to the next in its layer."""
        return self.box_across + BOX_GAP

    def on_page(self, spot: Spot) -> Point:
        if self.is_downward:
            return Point(x=int(spot.across), y=int(spot.along))
        return Point(x=int(spot.along), y=int(spot.across))


RIGHTWARD = Flow(is_downward=False, box_along=BOX_WIDTH, box_across=BOX_HEIGHT, layer_gap=56)
DOWNWARD = Flow(is_downward=True, box_along=BOX_HEIGHT, box_across=BOX_WIDTH, layer_gap=28)


def corners_of(layers: list[list[int]], widest: int, flow: Flow) -> dict[int, Spot]:
    """The top left corner of each node's box. Every layer is centred on the widest."""
    corners = {}
    for depth, layer in enumerate(layers):
        margin = (widest - len(layer)) / 2
        for place, node in enumerate(layer):
            corners[node] = Spot(depth * flow.layer_step, (margin + place) * flow.box_step)
    return corners


def direct_path(tail: Spot, head: Spot, flow: Flow) -> str:
    """From the front of one box to the back of another, bending in the gap before that one."""
    start = Spot(tail.along + flow.box_along, tail.across + flow.box_across / 2)
    end = Spot(head.along, head.across + flow.box_across / 2)
    bend = end.along - flow.layer_gap / 2
    return bezier([start, Spot(bend, start.across), Spot(bend, end.across), end], flow)


def detour_path(tail: Spot, head: Spot, flow: Flow) -> str:
    """From the side of one box to the side of another, bowing out round the boxes between."""
    start = Spot(tail.along + flow.box_along / 2, tail.across + flow.box_across)
    end = Spot(head.along + flow.box_along / 2, head.across + flow.box_across)
    aside = max(start.across, end.across) + DETOUR
    return bezier([start, Spot(start.along, aside), Spot(end.along, aside), end], flow)


def bezier(spots: list[Spot], flow: Flow) -> str:
    """A curve through the first and last of four spots, pulled towards the other two."""
    start, *rest = (f"{point.x},{point.y}" for point in map(flow.on_page, spots))
    return f"M{start} C{' '.join(rest)}"


def figure_of(nodes: list[int], arrows: list[Arrow], cards: Mapping[int, Drawn]) -> Figure:
    earlier: dict[int, list[int]] = {node: [] for node in nodes}
    for arrow in arrows:
        earlier[arrow.head].append(arrow.tail)
    layers = layers_of(nodes, earlier)
    untangle(layers, earlier)

    widest = max(len(layer) for layer in layers)
    is_long_chain = len(layers) > max(MOST_LAYERS_ACROSS, widest)
    flow = DOWNWARD if is_long_chain else RIGHTWARD
    corners = corners_of(layers, widest, flow)
    boxes = [Box(cards[node], flow.on_page(corner)) for node, corner in corners.items()]

    curves = []
    room_for_detours = 0
    for arrow in arrows:
        tail = corners[arrow.tail]
        head = corners[arrow.head]
        skips_a_layer = head.along - tail.along > flow.layer_step
        if skips_a_layer:
            curves.append(Curve(arrow.relation, detour_path(tail, head, flow)))
            room_for_detours = 2 * BOX_GAP
        else:
            curves.append(Curve(arrow.relation, direct_path(tail, head, flow)))

    along = len(layers) * flow.layer_step - flow.layer_gap
    across = widest * flow.box_step - BOX_GAP + room_for_detours
    far_corner = flow.on_page(Spot(along, across))
    return Figure(width=far_corner.x, height=far_corner.y, boxes=boxes, curves=curves)


def figures_of(chart: Chart) -> list[Figure]:
    cards = {card["id"]: card for card in chart["nodos"]}
    arrows = arrows_of(chart)
    figures = []
    for group in linked_groups(cards, arrows):
        inside = [arrow for arrow in arrows if arrow.tail in group]
        figures.append(figure_of(group, inside, cards))
    return figures
