"""What a later export changed.

An update is a three-way merge. No copy of the source is kept: what it last said of a field is
what an import last wrote there.
"""

import itertools
import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple, NotRequired, TypedDict

from telar import (
    WAITS,
    Body,
    ClosingChecks,
    Link,
    Node,
    Row,
    Tx,
    add_dated_line,
    add_note,
    as_body,
    chunks,
    distinct,
    ends_of,
    english,
    first_of,
    holders,
    ids_of,
    jobs_with_requirements,
    load,
    mark,
    reopen,
    save_version,
    shut_jobs,
    some,
    spoken,
    successor_of,
    update_node,
)
from telar_extras.importing.items import Item, ItemLine, Reading

TAG_FIELD = "etiqueta "  # followed by a tag, since each tag is merged as a field of its own
OLDER_FILE = "the file is older than one that was imported before"


class Update(TypedDict):
    nombre: str
    campos: list[str]
    motivo: NotRequired[str]  # why they were left alone


def flat_fields(title: str, body: Body) -> Row:
    fields: Row = {"titulo": title, **body, "etiquetas": None}
    for tag in body.get("etiquetas", ()):
        fields[TAG_FIELD + tag] = tag
    return fields


class Revision(NamedTuple):
    """What an update makes of one node."""

    fields: Row  # changed only in the source, with their new values
    clashing: list[str]  # changed on both sides
    lines: list[ItemLine]
    starts: bool

    @property
    def reopens(self) -> bool:
        return "estado" in self.fields and not self.fields["estado"]

    def without_closing(self) -> "Revision":
        fields = {field: value for field, value in self.fields.items() if field != "estado"}
        lines = [line for line in self.lines if line.kind != "resultado"]
        return self._replace(fields=fields, lines=lines)

    def names(self) -> list[str]:
        """What it changes, for the report."""
        names = []
        for field, value in self.fields.items():
            is_dropped_tag = field.startswith(TAG_FIELD) and not value
            names.append(f"sin {field}" if is_dropped_tag else field)
        if self.lines:
            names.append("bitacora")
        if self.starts:
            names.append("empezado")
        return names


class MergeSides:
    """A node's fields as they are `here`, and as its source last had them: the `base`."""

    def __init__(self) -> None:
        self.base: Row = {"encargo": []}
        self.here: Row = {}
        self.written: set[tuple[str, str]] = set()  # the type and text of each line of its log
        self.was_blanked = False

    @classmethod
    def of(cls, tx: Tx, nodes: Collection[int]) -> "dict[int, MergeSides]":
        """Replay the versions, lines and marks of these nodes, noting which an import wrote."""
        sides = {node: cls() for node in nodes}
        changes = "r JOIN cambio c ON c.id = r.alta"
        versions = f"""SELECT nodo, titulo, cuerpo, c.orden = 'importar' FROM version {changes}
            WHERE nodo IN %s ORDER BY r.id"""
        for node, title, body, imported in tx.tuples(versions, nodes):
            sides[node]._add_version(flat_fields(title, json.loads(body)), imported)
        lines = f"""SELECT nodo, r.id, tipo, texto, c.orden = 'importar' FROM linea {changes}
            WHERE nodo IN %s AND NOT auto ORDER BY r.id"""
        for node, number, kind, text, imported in tx.tuples(lines, nodes):
            sides[node]._add_line(number, kind, text, imported)
        marks = f"""SELECT nodo, clase, r.baja IS NULL, c.orden = 'importar', e.orden = 'importar'
            FROM marca {changes} LEFT JOIN cambio e ON e.id = r.baja
            WHERE nodo IN %s AND clase IN ('cerrado', 'descartado', 'tachado') ORDER BY r.id"""
        for node, kind, stands, made_by_import, ended_by_import in tx.tuples(marks, nodes):
            sides[node]._add_mark(kind, stands, made_by_import, ended_by_import)
        return sides

    def _add_version(self, fields: Row, imported: bool) -> None:
        fields["encargo"] = []
        if imported:
            for field in self.here | fields:
                if self.here.get(field) != fields.get(field) and field != "encargo":
                    self.base[field] = fields.get(field)
        self.here = fields

    def _add_line(self, number: int, kind: str, text: str, imported: bool) -> None:
        self.written.add((kind, text))
        sides = [self.here, self.base] if imported else [self.here]
        for side in sides:
            if kind == "encargo" and number >= (side.get("encargo_desde") or 0):
                side["encargo"].append(text)

    def _add_mark(
        self, kind: str, stands: bool, made_by_import: bool, ended_by_import: bool
    ) -> None:
        if kind == "tachado":
            self.was_blanked = True
            return
        self.here["estado"] = kind if stands else None
        if ended_by_import:
            self.base["estado"] = None
        elif made_by_import:
            self.base["estado"] = kind

    def _changed_in_source(self, item: Item, theirs: Row) -> list[str]:
        changed = []
        for field in distinct([*theirs, *self.base]):
            value = theirs.get(field)
            if field == "encargo_desde" or (not value and field.startswith(item.unsaid)):
                continue
            if value not in (self.base.get(field), self.here.get(field)):
                changed.append(field)
        return changed

    def revision(self, node: Node, item: Item) -> Revision:
        """Merge three ways: the item, the node as it is `here`, and the last import's `base`.

        If the source has changed a job's priority, that is taken; unless it has changed here too,
        which is a clash.
        """
        theirs = flat_fields(*item.version())
        theirs["estado"] = "cerrado" if item.closed else None
        if item.discarded:
            theirs["estado"] = "descartado"
        theirs["encargo"] = [line.text for line in item.lines if line.kind == "encargo"]
        changed = self._changed_in_source(item, theirs)
        was_closed_here = node.cerrado and not self.base.get("estado")
        if "titulo" in changed and was_closed_here:  # its id may now be that of other work
            return Revision(fields={}, clashing=changed, lines=[], starts=False)
        clashing = [field for field in changed if self.here.get(field) != self.base.get(field)]
        fields = {field: theirs.get(field) for field in changed if field not in clashing}
        skipped = ["encargo", "resultado"] if "estado" in clashing else ["encargo"]
        lines = [
            line
            for line in item.lines
            if line.kind not in skipped and (line.kind, line.text) not in self.written
        ]
        starts = item.started and node.sin_empezar and not node.cerrado and not theirs["estado"]
        return Revision(fields, clashing, lines, starts)


class Updater:
    """Applies to the nodes that are here what changed in their source, and only there."""

    def __init__(self, tx: Tx, reading: Reading) -> None:
        self.tx = tx
        self.reading = reading
        self.pending: dict[int, Item] = {}
        self.applied: defaultdict[str, list[str]] = defaultdict(list)  # fields, by node's name
        self.left: dict[tuple[str, str], list[str]] = {}  # fields, by node's name and reason
        self.jobs: set[int] = set()  # those whose state must be worked out again
        self.behind: set[int] = set()  # those of which something was left alone
        self.dated: set[int] = set()  # those whose source's last date is known
        self.outdated: set[int] = set()  # those of which the file has an older copy
        asking = tx.column("SELECT nodo FROM aprobacion WHERE baja IS NULL AND NOT concedida")
        self.busy = dict.fromkeys(asking, "it waits for an approval here")
        for job, lease in holders(tx).items():
            self.busy[job] = f"{lease.sesion} holds it"

    def add(self, node: int, item: Item) -> None:
        self.pending[node] = item
        if len(self.pending) >= 1000:
            self.flush()

    def _why_locked(self, node: Node) -> str | None:
        """Why nothing of a node may be changed, if so."""
        if node.tipo == "regla":
            return "only a person edits a rule"
        if node.estado in ("retirado", "archivado"):
            return f"it is {english(node.estado)}"
        if node.id in self.outdated:
            return OLDER_FILE
        return self.busy.get(node.id)

    def _leave(self, node: Node, reason: str, fields: list[str]) -> None:
        """Report these fields as left alone."""
        if fields:
            self.left.setdefault((node.nombre, reason), []).extend(fields)
            self.behind.add(node.id)

    @staticmethod
    def _why_not_reopened(node: Node, item: Item, revision: Revision) -> str | None:
        """Why a job that is open in the file may be so only because the file is old."""
        if not revision.reopens or not node.cerrado:
            return None
        if item.updated and item.updated != node.cerrado:
            return OLDER_FILE if item.updated < node.cerrado else None
        if "titulo" in revision.fields:
            return spoken(
                "open under another title, so the file may be older; if not, `telar reabrir`"
            )
        return None

    def _why_unclosable(self, node: Node) -> str | None:
        """Why an import may not close a job: without a person, it must meet its rules."""
        if self.tx.person:
            return None
        checks = ClosingChecks(self.tx, node.id, result=None, lessons=())
        causes = [refusal.message for refusal in checks.unmet_requirements()]
        return (
            f"{some(causes, 3)}; only a person, with {spoken('--como')}, closes it so"
            if causes
            else None
        )

    def _update(self, node: Node, sides: MergeSides, has_requirements: bool) -> Revision | None:
        """Apply what can be applied to one node, and return that."""
        item = self.pending[node.id]
        revision = sides.revision(node, item)
        locked = self._why_locked(node)
        if not (locked or (item.updated and node.id in self.dated)):
            locked = self._why_not_reopened(node, item, revision)
        is_of_another_day = item.created and item.created != node.creado
        if self.reading.ids == "local" and is_of_another_day and "titulo" in revision.fields:
            locked = spoken(
                "another title and date, so it may be another list's; --lista keeps them apart"
            )
        if sides.was_blanked:
            locked = "some of its text was blanked here"
        if locked:
            self._leave(node, locked, revision.names() + revision.clashing)
            return None
        self._leave(node, "changed here too", revision.clashing)
        is_ruled_closing = has_requirements and revision.fields.get("estado")
        if is_ruled_closing and (reason := self._why_unclosable(node)):
            self._leave(node, reason, ["estado"])
            revision = revision.without_closing()
        if revision.names():
            self._apply(node, sides, revision)
        if item.is_one_decision:
            self._supersede_its_past(node, item)
        if item.updated:
            update_node(self.tx, [node.id], origen_fecha=item.updated)
        return revision

    def _supersede_its_past(self, node: Node, item: Item) -> None:
        """Supersede a record's earlier decisions by its present one.

        If it no longer has one, its title serves, which says why.
        """
        tx = self.tx
        decided = first_of(line.text for line in item.lines if line.kind == "decision")
        text = decided or item.title
        ask = f"""SELECT r.texto, r.id, {successor_of("r.id")}
            FROM linea r JOIN cambio c ON c.id = r.alta
            WHERE r.nodo = %s AND r.tipo = 'decision' AND c.orden = 'importar'
            HAVING reemplazada_por IS NULL"""
        standing = {said: line for said, line, _ in tx.tuples(ask, node.id)}
        current = standing.pop(text, None)
        if standing and current is None:
            current = tx.next_id("linea")
            add_dated_line(tx, node.id, "decision", text, tx.now, self.reading.source)
        for line in standing.values():
            mark(tx, node.id, "reemplazada", line, by=current)

    def flush(self) -> None:
        tx = self.tx
        sides = MergeSides.of(tx, self.pending)
        facts = set(tx.tuples("SELECT nodo, valor FROM dato WHERE nodo IN %s", self.pending))
        dates = dict(tx.tuples("SELECT id, origen_fecha FROM nodo WHERE id IN %s", self.pending))
        self.dated.update(node for node, known in dates.items() if known)
        ruled = jobs_with_requirements(tx, self.pending)
        by_new_state: defaultdict[str | None, list[Node]] = defaultdict(list)
        for node in load(tx, self.pending).values():
            item = self.pending[node.id]
            if item.updated and dates[node.id] and item.updated < dates[node.id]:
                self.outdated.add(node.id)
            with self.reading.input.blame(item.at, item.name):
                revision = self._update(node, sides[node.id], node.id in ruled)
            if revision and "estado" in revision.fields:
                by_new_state[revision.fields["estado"]].append(node)
            if any((node.id, claim.valor.strip()) not in facts for claim in item.claims):
                self._leave(node, spoken("a fact is changed with `telar anotar`"), ["datos"])
            is_level = node.id not in self.behind and node.id not in self.outdated
            if is_level:  # or else it is looked at again next time
                update_node(tx, [node.id], origen_huella=item.fingerprint)
        if not tx.dry:
            self._set_states(by_new_state)
        self.pending = {}

    def _apply(self, node: Node, sides: MergeSides, revision: Revision) -> None:
        tx = self.tx
        source = self.reading.source
        merged = sides.here | revision.fields
        title = merged.pop("titulo")
        task = merged.pop("encargo")
        tags = [merged.pop(field) for field in list(merged) if field.startswith(TAG_FIELD)]
        merged["etiquetas"] = [tag for tag in tags if tag]
        if "encargo" in revision.fields:
            merged["encargo_desde"] = tx.next_id("linea")
            for text in task:
                add_dated_line(tx, node.id, "encargo", text, tx.now, source)
        if revision.fields.keys() - {"estado"}:
            save_version(tx, node, node.nombre, title, as_body(merged | {"estado": None}))
        for line in revision.lines:
            author = line.author or source
            add_dated_line(tx, node.id, line.kind, line.text, line.at or tx.now, author)
        if revision.starts:
            update_node(tx, [node.id], sin_empezar=False)
        if node.tipo == "trabajo":
            self.jobs.add(node.id)
        add_note(tx, node.id, f"Updated from {source} ({some(revision.names())})")
        self.applied[node.nombre] += revision.names()

    def _set_states(self, by_new_state: Mapping[str | None, list[Node]]) -> None:
        """Close, discard or reopen jobs. To go from closed to discarded, one is reopened first."""
        changing = itertools.chain.from_iterable(by_new_state.values())
        closed_here = [job for job in changing if job.cerrado]
        if closed_here:
            reopen(self.tx, closed_here)
        for state, jobs in by_new_state.items():
            if state:
                cause = f"closed in {self.reading.source}"
                shut_jobs(self.tx, ids_of(jobs), cause, discarded=state == "descartado")
            for job in jobs:
                ended = self.pending[job.id].closed
                if ended and ended > job.creado:
                    update_node(self.tx, [job.id], cerrado=ended)

    def new_links(
        self, wanted: Collection[Link], here: Collection[int]
    ) -> dict[Link, tuple[str, str]]:
        """Of the links wanted between nodes that were here, those that were never made before.

        Each comes with its node's name and its own, for the report. A wait that the source has
        dropped is only reported.
        """
        ask = """SELECT e.origen, e.relacion, n.raiz, e.baja IS NULL AND c.orden = 'importar'
            FROM enlace e JOIN nodo n ON n.id = e.destino JOIN cambio c ON c.id = e.alta
            WHERE e.origen IN %s"""
        had: dict[Link, bool] = {}  # each with whether it stands as an import made it
        for part in chunks({*here, *(edge.origin for edge in wanted)}, 5000):
            for origin, relation, target, stands in self.tx.tuples(ask, part):
                had[Link(origin, relation, target)] = stands
        dropped = [
            edge
            for edge, stands in had.items()
            if stands and edge.relation in WAITS and edge not in wanted and edge.target in here
        ]
        fresh = [edge for edge in wanted if edge not in had]
        nodes = load(self.tx, ends_of(dropped + fresh))
        made = {}
        for edge in dropped + fresh:
            node = nodes[edge.origin]
            field = f"{edge.relation} {nodes[edge.target].nombre}"
            if edge in had:
                self._leave(
                    node, spoken("gone from the source; `telar desenlazar` drops it"), [field]
                )
            elif locked := self._why_locked(node):
                self._leave(node, locked, [field])
            else:
                made[edge] = (node.nombre, field)
        return made
