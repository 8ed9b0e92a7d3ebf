"""Which nodes may be one thing. That is a guess, for a person to settle."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from datetime import timedelta
from typing import NamedTuple

from telar import (
    IndexSlice,
    Node,
    Twin,
    Tx,
    aliases_of,
    command_line,
    distinct,
    grouped,
    ids_of,
    keywords,
    likeness,
    load,
    name_key,
    someone,
    spoken,
    stem_term,
    suggest,
)

# An older job with the same title is the same chore come round again.
RECENTLY_CLOSED = timedelta(days=7)


class Profile(NamedTuple):
    """What a node is compared by."""

    node: Node
    names: frozenset[str]  # keys of its name and title
    aliases: frozenset[str]  # keys of its exact aliases
    labels: list[frozenset[str]]  # keywords of its title, and of each alias
    summary: frozenset[str]

    def all_marks(self) -> frozenset[str]:
        return self.names.union(self.aliases, self.summary, *self.labels)


def profiles(tx: Tx, nodes: Collection[Node]) -> dict[int, Profile]:
    aliases = aliases_of(tx, ids_of(nodes))
    found = {}
    for node in nodes:
        exact = [text for text, scope in aliases[node.id].items() if scope == "exacto"]
        found[node.id] = Profile(
            node,
            names=frozenset([name_key(node.nombre), name_key(node.titulo)]),
            aliases=frozenset(map(name_key, exact)),
            labels=list(map(keywords, [node.titulo, *aliases[node.id]])),
            summary=keywords(node.cuerpo.get("resumen") or ""),
        )
    return found


def _overlapping(mine: frozenset[str], theirs: frozenset[str]) -> bool:
    """Whether two summaries share enough. With only two words in common, it takes more."""
    alike = likeness(mine, theirs)
    if alike.shared == 2:
        return alike.of_all >= 0.5
    return alike.shared > 2 and alike.of_shorter >= 0.5


def resemblance(one: Profile, other: Profile) -> str | None:
    """Why the two may be one thing, if they may."""
    if one.aliases & (other.names | other.aliases) or other.aliases & one.names:
        return "an exact alias"
    if one.node.tipo != other.node.tipo:
        return None
    if one.names & other.names:
        return "the same title"
    for mine, theirs in itertools.product(one.labels, other.labels):
        if likeness(mine, theirs).of_all >= 0.7:
            return "nearly the same name"
    if not (one.summary or other.summary):
        return None
    with_titles = _overlapping(one.summary | one.labels[0], other.summary | other.labels[0])
    if with_titles or _overlapping(one.summary, other.summary):
        return "overlapping summaries"
    return None


def declared_distinct(tx: Tx) -> set[frozenset[int]]:
    ask = """SELECT a.raiz, b.raiz FROM marca m
        JOIN nodo a ON a.id = m.nodo JOIN nodo b ON b.id = m.ref
        WHERE m.clase = 'distinto' AND m.baja IS NULL"""
    return set(map(frozenset, tx.tuples(ask)))


def _profile_terms(profile: Profile) -> set[int]:
    return set(map(stem_term, profile.summary.union(*profile.labels)))


def _sharing_words(tx: Tx, subjects: Collection[Profile]) -> dict[int, list[int]]:
    """For each subject, the hundred nodes of its type that share the most of its rarer words."""
    alike = {}
    for kind, same_type in grouped(subjects, lambda profile: profile.node.tipo).items():
        index = IndexSlice(tx, [kind], list(map(_profile_terms, same_type)))
        for profile in same_type:
            having = index.rarest_first(_profile_terms(profile)).values()
            shared = Counter(itertools.chain.from_iterable(having))
            alike[profile.node.id] = [node for (_, node), _ in shared.most_common(100)]
    return alike


def _suspects(tx: Tx, subjects: Collection[Profile]) -> dict[int, list[int]]:
    """For each subject, the few nodes that are worth comparing it with: by name, or by words."""
    alike = _sharing_words(tx, subjects)
    current = "estado <> 'retirado' AND (cerrado IS NULL OR cerrado > %(recent)s)"
    ask = f"""SELECT 'alias', clave, nodo FROM alias WHERE clave IN %(keys)s AND baja IS NULL
        UNION ALL SELECT 'name', clave, id FROM nodo WHERE clave IN %(keys)s
        UNION ALL SELECT 'title', clave_titulo, id FROM nodo FORCE INDEX (por_titulo)
            WHERE clave_titulo IN %(keys)s AND {current}
        UNION ALL SELECT 'current', NULL, id FROM nodo FORCE INDEX (PRIMARY)
            WHERE id IN %(alike)s AND {current}"""
    rows = tx.tuples(
        ask,
        keys=set().union(*(profile.names | profile.aliases for profile in subjects)),
        alike=set().union(*alike.values()),
        recent=tx.now - RECENTLY_CLOSED,
    )
    having: defaultdict[tuple[str, str | None], set[int]] = defaultdict(set)
    for how, key, node in rows:
        having[how, key].add(node)

    def by(how: str, keys: Iterable[str]) -> list[int]:
        return sorted(set().union(*(having[how, key] for key in keys)), reverse=True)

    suspects = {}
    for profile in subjects:
        keys = profile.names | profile.aliases
        by_words = [node for node in alike[profile.node.id] if node in having["current", None]]
        by_name = by("alias", keys) + by("name", profile.aliases) + by("title", keys)[:6]
        suspects[profile.node.id] = distinct(by_name + by_words[:20])
    return suspects


def possible_duplicates(tx: Tx, nodes: Collection[Node]) -> dict[int, list[Twin]]:
    """For each of these nodes, up to five that may be the same thing. Each is also a warning."""
    subjects = profiles(tx, nodes)
    suspects = _suspects(tx, subjects.values())
    others = profiles(tx, load(tx, itertools.chain.from_iterable(suspects.values())).values())
    reasons: dict[int, dict[int, str]] = {}  # by node, and then by the root of its twin
    for node in nodes:
        reasons[node.id] = {}
        for other in map(others.__getitem__, suspects[node.id]):
            why = resemblance(subjects[node.id], other)
            if why and other.node.raiz != node.id:
                reasons[node.id][other.node.raiz] = why
    roots = load(tx, itertools.chain.from_iterable(reasons.values()))
    answered = declared_distinct(tx) if roots else set()
    twins: dict[int, list[Twin]] = {}
    for node in nodes:
        shown = [root for root in reasons[node.id] if frozenset((root, node.id)) not in answered]
        twins[node.id] = [
            {**roots[root].card(), "por": reasons[node.id][root]} for root in sorted(shown[:5])
        ]
        for twin in twins[node.id]:
            remedy = duplicate_remedy(tx, node, twin["id"])
            tx.warn(f"{node.nombre} may be the same as {twin['nombre']} ({twin['por']}). {remedy}")
    return twins


def duplicate_commands(tx: Tx, node: Node, other: int) -> list[str]:
    """For a person: the answer "they are one", and the answer "they are two"."""
    person = someone(tx)
    same = command_line("fusionar", node.ref, other, como=person)
    if node.tipo == "trabajo":
        same = command_line("descartar", node.ref, duplicado_de=other, motivo=..., como=person)
    return [same, command_line("distintos", node.ref, other, como=person)]


def duplicate_remedy(tx: Tx, node: Node, other: int) -> str:
    if node.tipo == "trabajo":
        return f"If so: {suggest('descartar', node.ref, duplicado_de=other, motivo=...)}."
    merging = suggest("fusionar", node.ref, other, como=someone(tx))
    return f"A person answers with {merging}, or with {spoken('distintos')}."
