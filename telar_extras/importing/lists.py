"""Which list a file is.

Two projects may both have an issue 7. Where ids are not global, the stored id of a node (column
`nodo.origen`) starts with the id of its list: four digits each for the format, the project's
name, and a number that tells apart lists with the same name.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from telar import NodeType, Tx, as_text, digest, grouped, load, name_key, present, squeeze
from telar_extras.importing.items import Item, Reading
from telar_extras.importing.updating import TAG_FIELD, MergeSides

LIST_ID_SIZE = 12


class Known(NamedTuple):
    """A node that an import brought."""

    id: int
    kind: NodeType
    fingerprint: str = ""
    title_key: str = ""
    created: datetime | None = None
    repo: str = ""


def key_in_list(key: str) -> str:
    return digest(key)[:20]


class Traits(NamedTuple):
    """What tells an item of a list from the others, when its id is only its place."""

    title: str
    tags: frozenset[str]  # a checklist's heading is one
    is_closed: bool

    def only(self, fields: Iterable[str]) -> tuple[object, ...]:
        return tuple(getattr(self, field) for field in fields)


def _imported_traits(tx: Tx, nodes: Mapping[str, Known]) -> dict[str, Traits]:
    """By key, with the tags that its source last gave each."""
    ids = [node.id for node in nodes.values()]
    sides = MergeSides.of(tx, ids)
    here = load(tx, ids)
    traits = {}
    for key, node in nodes.items():
        base = sides[node.id].base
        tags = present(base[field] for field in base if field.startswith(TAG_FIELD))
        traits[key] = Traits(node.title_key, frozenset(tags), bool(here[node.id].cerrado))
    return traits


class ListFinder:
    """Works out which of the lists that are here a file is a later copy of, if any."""

    def __init__(
        self, reading: Reading, known: Mapping[str, Known], items: Iterable[Item], repo: str
    ) -> None:
        self.reading = reading
        self.repo = repo
        format_id = digest(f"{reading.source} {reading.kind or 'trabajo'}")[:4]
        self.project_id = format_id + digest(reading.list_name or reading.project)[:4]
        self.lists: defaultdict[str, dict[str, Known]] = defaultdict(dict)
        for stored_id, node in known.items():
            if stored_id.startswith(format_id):
                self.lists[stored_id[:LIST_ID_SIZE]][stored_id[LIST_ID_SIZE:]] = node
        # Of the file's items, by `key_in_list`:
        self.items: dict[str, Traits] = {}
        self.created: dict[str, datetime | None] = {}
        if not self.lists:  # there is nothing to compare them with
            return
        for item in items:
            key = key_in_list(item.key)
            tags = frozenset(present(squeeze(as_text(tag)) for tag in item.tags))
            self.items[key] = Traits(name_key(item.title), tags, bool(item.closed))
            self.created[key] = item.created

    def _namesakes(self, list_id: str) -> Iterator[tuple[list[str], list[str]]]:
        """For each title in the file, the keys of its items and those of the list's nodes."""
        nodes = self.lists[list_id]
        ours = grouped(nodes, lambda key: nodes[key].title_key)
        for title, keys in grouped(self.items, lambda key: self.items[key].title).items():
            yield keys, ours[title]

    def _is_same_item(self, key: str, node: Known) -> bool:
        if self.created[key]:
            return node.created == self.created[key]
        return node.title_key == self.items[key].title

    def _agreement(self, list_id: str) -> float:
        """The share of the ids in both the file and the list that stand for the same item."""
        nodes = self.lists[list_id]
        shared = self.items.keys() & nodes.keys()
        same = sum(self._is_same_item(key, nodes[key]) for key in shared)
        if self.reading.ids == "places":  # it may have been renumbered, so titles count too
            in_both = [min(len(keys), len(ours)) for keys, ours in self._namesakes(list_id)]
            same = max(same, sum(in_both))
            return same / (min(len(nodes), len(self.items)) or 1)
        return same / (len(shared) or 1)

    def _may_be(self, list_id: str, is_update: bool) -> bool:
        repos = present({node.repo for node in self.lists[list_id].values()})
        is_kept_in_checkout = self.reading.ids == "places" or self.reading.source == "adr"
        if is_kept_in_checkout and self.repo and repos and self.repo not in repos:
            return False
        if not list_id.startswith(self.project_id):  # the project may have been renamed
            return self._agreement(list_id) >= 3 / 4
        shared = self.items.keys() & self.lists[list_id].keys()
        is_dated = all(self.created.values())
        if not shared:
            # It may be the next page of the same list. That is taken on trust only if a mistake
            # would show later: by the project's name, an item's date, or its title in its key.
            return bool(self.reading.project) or is_dated or self.reading.ids == "places"
        is_one_retitled_item = is_update and len(self.items) == 1 and not is_dated
        return is_one_retitled_item or self._agreement(list_id) >= 1 / 2

    def list_id(self, is_update: bool) -> str:
        """The id of the list that the file is, or a new one."""

        def fit(list_id: str) -> tuple[float, bool]:
            return self._agreement(list_id), list_id.startswith(self.project_id)

        if self.reading.list_name:
            return self.project_id + "ffff"
        possible = [list_id for list_id in self.lists if self._may_be(list_id, is_update)]
        if possible:
            return max(possible, key=fit)
        if any(self.items.keys() & nodes.keys() for nodes in self.lists.values()):
            self.reading.note(
                "Its ids are here already, for other things, so it came in as another list."
            )
        numbered = (f"{self.project_id}{number:04x}" for number in itertools.count())
        return next(list_id for list_id in numbered if list_id not in self.lists)

    def _pair_namesakes(self, keys: list[str], nodes: dict[str, Traits]) -> dict[str, str]:
        """The key that each of some nodes with one title has among the items with that title.

        Their tags tell them apart; after one was added or taken out, their state does too. Those
        that are still alike keep their order.
        """
        marks = [("tags",), ()]
        if len(keys) != len(nodes):
            marks.insert(0, ("tags", "is_closed"))
        pairs: dict[str, str] = {}
        for fields in marks:
            waiting = defaultdict(list)
            for old, traits in nodes.items():
                if old not in pairs:
                    waiting[traits.only(fields)].append(old)
            paired = set(pairs.values())
            for new in keys:
                alike = waiting[self.items[new].only(fields)]
                if alike and new not in paired:
                    old = new if new in alike else alike[0]
                    alike.remove(old)
                    pairs[old] = new
        return pairs

    def moves(self, tx: Tx, list_id: str) -> dict[str, str]:
        """The new key of each node whose place in a list has changed, by its old one."""
        nodes = self.lists[list_id]
        moves = {}
        for keys, ours in self._namesakes(list_id):
            if len(keys) == len(ours) == 1:
                moves[ours[0]] = keys[0]
            elif ours:
                traits = _imported_traits(tx, {key: nodes[key] for key in ours})
                moves |= self._pair_namesakes(keys, traits)
        for taken in list(moves.values()):
            if taken in nodes and taken not in moves:  # what had that place has left the file
                moves[taken] = key_in_list(f"gone {nodes[taken].id}")
        return {old: new for old, new in moves.items() if old != new}
