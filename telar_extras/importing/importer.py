"""The one way in, for the items of any format."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from telar import (
    BLANK,
    MAX_NAME,
    MOST_FILES,
    OUTCOME_LINES,
    RELATIONS,
    SCOPE,
    WAITS,
    BadInput,
    Link,
    Names,
    Naming,
    Node,
    NodeType,
    Position,
    Row,
    Trace,
    Tx,
    Waits,
    about_its_files,
    add_alias,
    add_dated_line,
    as_text,
    chunks,
    clip,
    command_line,
    date_links,
    digest,
    distinct,
    echo,
    ends_of,
    get,
    load,
    made_name,
    mark,
    name_fault,
    name_key,
    names_of,
    open_link,
    plural,
    refuse_cycles,
    repository,
    settle,
    sketch,
    slug,
    some,
    someone,
    spoken,
    squeeze,
    storable,
    store_claim,
    store_node,
    store_secret,
    store_states,
    store_traces,
    successor_of,
    unsettled,
    update_node,
    usable,
    valid_name,
    valid_text,
    waits_around,
    without_credentials,
)
from telar_extras.importing.items import NO_VALUE, DateOrder, Item, Reading
from telar_extras.importing.lists import Known, ListFinder, key_in_list
from telar_extras.importing.updating import Update, Updater
from telar_extras.upkeep.restore import Restored

Unmade = Literal["colgantes", "circulares", "sin_relacion"]
WHY_UNMADE: dict[Unmade, str] = {
    "colgantes": "its other end is missing",
    "circulares": "it would close a cycle",
    "sin_relacion": "telar has no such link",
}
PLAN = "jsonl"  # the format of a plan that was written for telar


class Imported(Restored):
    herramienta: str  # the format's name for people
    borrados: int
    enlaces: int
    lineas: int
    por_tipo: dict[NodeType, int]
    abiertos: int  # these four count the jobs that are new; the parked are among the open
    cerrados: int
    descartados: int
    aparcados: int
    columnas: dict[str, str]
    fechas: DateOrder | None  # how a date such as 03/04/2027 was read, if there was one
    otros_campos: dict[str, int]
    cambiados: list[str]
    actualizados: list[Update]
    conflictos: list[Update]
    renombrados: list[dict[str, str]]
    colgantes: list[dict[str, str]]
    circulares: list[dict[str, str]]
    sin_relacion: list[dict[str, str]]
    secretos: list[str]
    notas: list[str]
    advertencias: list[str]


class WantedLink(NamedTuple):
    """A link as an item asks for it, before its other end is looked for."""

    origin: Known
    word: str  # a relation, `bloquea`, or the source's word for a link that telar lacks
    key: str
    at: Position


class Tally:
    """What an import has done so far, for its report."""

    def __init__(self) -> None:
        self.made: Counter[NodeType] = Counter()
        self.jobs: Counter[str] = Counter()  # the new ones: abiertos, cerrados and descartados
        self.parked: Counter[str] = Counter()  # by the tag that says why
        self.extras: Counter[str] = Counter()
        self.existing = 0
        self.lines = 0
        self.changed: list[int] = []  # the nodes of which the file now says something else
        self.renamed: list[dict[str, str]] = []
        self.secrets: list[str] = []
        self.blanked: list[str] = []  # the items that held a credential
        self.unmade: defaultdict[Unmade, list[dict[str, str]]] = defaultdict(list)


class Importer:
    """Stores the items of any format, then their links, and reports all that did not fit."""

    def __init__(self, tx: Tx, reading: Reading, update: bool = False) -> None:
        self.tx = tx
        self.reading = reading
        self.source = reading.source
        self.is_plan = self.source == PLAN  # so whatever does not fit is a mistake, and refuses it
        self.updater = Updater(tx, reading) if update else None
        self.tally = Tally()
        self.list_id = ""
        self.repo = repository(tx, reading.checkout).key
        self.first_new = tx.next_id("nodo")
        self.names = Names(tx, numbers=self.is_plan)  # for links that go by name
        self.labels: dict[int, str] = {}  # what the report calls each of the file's nodes
        self.closed: set[int] = set()  # the new jobs whose state no blocker can change
        self.wanted: list[WantedLink] = []
        # All that is here already:
        self.by_name: dict[str, Known] = {}
        self.known: dict[str, Known] = {}  # by stored id
        self.stored_ids_by_title: defaultdict[str, list[str | None]] = defaultdict(list)
        ask = """SELECT clave, origen, raiz, tipo, origen_huella, clave_titulo, creado, repo
            FROM nodo"""
        for key, stored_id, *known in tx.tuples(ask):
            node = Known(*known)
            self.by_name[key] = node
            self.stored_ids_by_title[node.title_key].append(stored_id)
            if stored_id:
                self.known[stored_id] = node

    def is_new(self, node: int) -> bool:
        return node >= self.first_new

    def stored_id(self, key: str) -> str:
        """What column nodo.origen holds for an item's key."""
        if self.list_id:
            return self.list_id + key_in_list(key)
        return digest(f"{self.source}:{key}")

    def find_list(self, items: Iterable[Item]) -> None:
        """Settle which list the file is; and follow the nodes that have moved within it."""
        finder = ListFinder(self.reading, self.known, items, self.repo)
        self.list_id = finder.list_id(is_update=bool(self.updater))
        if self.reading.ids != "places":
            return
        nodes = finder.lists[self.list_id]
        moves = finder.moves(self.tx, self.list_id)
        moving = [self.known.pop(self.list_id + old).id for old in moves]
        update_node(self.tx, moving, origen=None)  # first, since the column is unique
        for old, new in moves.items():
            self.known[self.list_id + new] = nodes[old]
            update_node(self.tx, [nodes[old].id], origen=self.list_id + new)
        if self.updater:
            gone = [key for key in nodes if moves.get(key, key) not in finder.items]
            self._warn_of_missing([nodes[key].id for key in gone])

    def _warn_of_missing(self, gone: Collection[int]) -> None:
        nodes = load(self.tx, gone).values()
        standing = [node for node in nodes if not node.cerrado and node.estado != "retirado"]
        if standing:
            fate = "in force" if self.reading.kind == "regla" else "open"
            self.reading.warn(
                f"No longer in the file, and still {fate} here: {names_of(standing)}."
            )

    def recognise(self, item: Item) -> Known | None:
        """The node that an item is, if it is here already."""
        stored_id = self.stored_id(item.key)
        namesake = self.by_name.get(name_key(item.same_as)) if item.same_as else None
        if namesake and not self.is_new(namesake.id) and namesake.kind == item.kind:
            self.known.setdefault(stored_id, Known(namesake.id, namesake.kind))
        if stored_id not in self.known and self.updater and self.is_plan and not item.name:
            self._recognise_by_title(item, stored_id)
        return self.known.get(stored_id)

    def _recognise_by_title(self, item: Item, stored_id: str) -> None:
        """Take an edited line of a plan for the one earlier node that has its title.

        A plan's line with no name is known by all that it says, which an edit changes.
        """
        same_title = self.stored_ids_by_title[name_key(item.title)]
        earlier = [old_id for old_id in same_title if old_id and old_id in self.known]
        if len(earlier) != 1:
            return
        node = self.known[earlier[0]]
        if node.kind == item.kind and node.id not in self.labels:
            self.known[stored_id] = self.known.pop(earlier[0])
            update_node(self.tx, [node.id], origen=stored_id)

    def add(self, item: Item) -> None:
        node = self.recognise(item)
        is_news = node is None or node.fingerprint != item.fingerprint
        if is_news and item.rewrite(functools.partial(without_credentials, self.tx)):
            self.tally.blanked.append(item.name or clip(item.title, 40))
        if node is None:
            with self.reading.input.blame(item.at, item.name):
                node = Known(self._store(item), item.kind, item.fingerprint)
            self.known[self.stored_id(item.key)] = node
        else:
            self._meet_again(node, item)
        self.labels[node.id] = item.name or clip(item.title, 40)
        for word, key in distinct(item.links):
            self.wanted.append(WantedLink(node, word, key, item.at))

    def _meet_again(self, node: Known, item: Item) -> None:
        self.tally.existing += 1
        if node.id in self.labels:
            label = clip(self.labels[node.id], 60)
            self.reading.note(f"{label} is in the file twice; the first was taken.")
        elif node.fingerprint == item.fingerprint:
            return
        elif self.updater:
            self.updater.add(node.id, item)
        else:
            if self.is_plan:
                self._refuse_reused_name(get(self.tx, node.id), item)
            self.tally.changed.append(node.id)

    def _refuse_reused_name(self, node: Node, item: Item) -> None:
        if node.cerrado and node.titulo != item.title:
            cause = f"{node.nombre} is the name of a closed job"
            raise self.reading.input.fault(item.at, cause, "Choose another.")

    def _claim_name(self, item: Item, title: str) -> str:
        """The name that the item asks for, or one made for it if that will not do."""

        def is_taken(name: str) -> bool:
            return name_key(name) in self.by_name

        number = self.tx.next_id("nodo")
        name = wanted = squeeze(item.name or "")
        if self.is_plan and wanted and is_taken(valid_name(wanted)):
            raise BadInput(
                f"the name {wanted} is taken", spoken("Choose another, or leave nombre out.")
            )
        if name_fault(wanted) or is_taken(wanted):
            base = f"{self.source} {wanted}" if wanted.isdigit() else wanted or title
            name = made_name(base, item.kind, number, is_taken)
            if wanted:
                self.tally.renamed.append({"origen": wanted, "nombre": name})
                item.extras["id"] = wanted
        self.by_name[name_key(name)] = Known(number, item.kind)
        return name

    def _store(self, item: Item) -> int:
        tx = self.tx
        title, body = item.version()
        created = item.created or min(item.closed or tx.now, tx.now)
        author = clip(item.author or self.source, MAX_NAME)
        columns: Row = {
            "creado": created,
            "autor": author,
            "origen": self.stored_id(item.key),
            "origen_huella": item.fingerprint,
            "origen_fecha": item.updated,
        }
        if item.kind == "trabajo":
            columns |= self._job_columns(item, created)
        if item.kind == "trabajo" or (item.kind == "regla" and body.get("general")):
            columns["repo"] = self.repo
        name = self._claim_name(item, title)
        node = sketch(
            store_node(tx, item.kind, name, title, body, **columns), item.kind, name, title
        )
        self._store_secrets(node, item)
        for line in sorted(item.lines, key=lambda line: line.at or created):
            at = line.at or created
            add_dated_line(tx, node.id, line.kind, line.text, at, line.author or author)
        self.tally.lines += len(item.lines)
        self._store_names(node, item)
        named_files = [Trace("fichero", self.repo, path) for path in item.files[:MOST_FILES]]
        store_traces(tx, node.id, item.traces + storable(tx, named_files))
        for claim in item.claims:
            text = valid_text(claim.valor)
            fact = store_claim(tx, node.id, claim._replace(valor=text, repo=self.repo))
            store_traces(tx, node.id, about_its_files(item.traces), fact)
        if item.closed:
            mark(tx, node.id, "descartado" if item.discarded else "cerrado")
            self.closed.add(node.id)
        elif item.withheld:
            self.tally.parked[item.withheld] += 1
        self._store_extras(node, item)
        self.tally.made[item.kind] += 1
        return node.id

    def _job_columns(self, item: Item, created: datetime) -> Row:
        if item.closed:
            state = "cerrado"
            self.tally.jobs["descartados" if item.discarded else "cerrados"] += 1
        else:
            state = "abierto" if item.started else "pendiente"
            self.tally.jobs["abiertos"] += 1
        told = [line for line in item.lines if line.kind in OUTCOME_LINES]
        return {
            "estado": state,
            "libre": not item.closed,
            "sin_empezar": state == "pendiente",
            "cerrado": item.closed,
            "descartado": item.discarded,
            "legado": max((line.at or created for line in told), default=None),
        }

    def _store_secrets(self, node: Node, item: Item) -> None:
        for column, value in item.secrets.items():
            name = f"{slug(node.nombre) or node.id}-{slug(column)}"
            self.tally.secrets.append(name)
            if not self.tx.dry:  # a dry run must not even make a key
                store_secret(self.tx, name, value.encode(), get(self.tx, node.id), replace=False)

    def _store_names(self, node: Node, item: Item) -> None:
        if self.is_plan or self.reading.links_go_by_name:
            self.names.add_new(node)
        for alias in {name_key(alias): alias for alias in item.aliases}.values():
            add_alias(self.tx, node, alias, same=[])
            self.names.add(node, Naming.ALIAS, alias)

    def _store_extras(self, node: Node, item: Item) -> None:
        lines = []
        for field, value in item.extras.items():
            if value not in (None, "", [], {}):
                lines.append(f"{field}: {as_text(value)}")
                self.tally.extras[field] += 1
        if lines:
            heading = f"Imported from {self.source}, with these other fields:"
            self.keep_in_log(node.id, "\n".join([heading, *lines]))

    def keep_in_log(self, node: int, text: str) -> None:
        tx = self.tx
        add_dated_line(tx, node, "accion", text, tx.now, tx.session, auto=True)
        self.tally.lines += 1

    def _notes(self) -> Iterator[str]:
        for tag, count in self.tally.parked.most_common():
            listing = command_line("listar", aplazados=True, etiqueta=tag, nombres=True)
            editing = command_line("editar", "-", desaparcar=True, como=someone(self.tx))
            yield (
                f"{plural(count, 'job')} parked and tagged {tag}, since the source does not offer"
                f" such work. To release them and their parts: `{listing} | {editing}`"
            )
        if self.tally.blanked:
            where = some(self.tally.blanked)
            yield f"A password or a token was replaced by {BLANK} in {where}. Change it."
        if self.updater and self.tally.existing and self.tally.made and self.reading.update_note:
            yield self.reading.update_note
        for (what, word), count in self.reading.unknown.items():
            fate = f"not closed, and tagged {word}" if what == "status" else "left at the default"
            yield f"{plural(count, 'job')} with {what} {word}, which telar does not know: {fate}."
        yield from self.reading.notes

    def finish(self) -> Imported:
        """Apply the last updates, make the links, and report."""
        if self.updater:
            self.updater.flush()
        link_count = Linker(self).make_links()
        tally = self.tally
        applied = self.updater.applied if self.updater else {}
        left = self.updater.left if self.updater else {}
        changed = [node.nombre for node in load(self.tx, tally.changed).values()]
        return {
            "formato": self.source,
            "herramienta": self.reading.tool or self.source,
            "importados": tally.made.total(),
            "existentes": tally.existing,
            "borrados": self.reading.deleted,
            "enlaces": link_count,
            "lineas": tally.lines,
            "por_tipo": dict(tally.made),
            "abiertos": tally.jobs["abiertos"],
            "cerrados": tally.jobs["cerrados"],
            "descartados": tally.jobs["descartados"],
            "aparcados": tally.parked.total(),
            "columnas": self.reading.columns,
            "fechas": self.reading.order,
            "otros_campos": dict(tally.extras),
            "cambiados": changed + distinct(name for name, _ in left),
            "actualizados": [Update(nombre=name, campos=applied[name]) for name in applied],
            "conflictos": [
                Update(nombre=name, campos=fields, motivo=reason)
                for (name, reason), fields in left.items()
            ],
            "renombrados": tally.renamed,
            "colgantes": tally.unmade["colgantes"],
            "circulares": tally.unmade["circulares"],
            "sin_relacion": tally.unmade["sin_relacion"],
            "secretos": tally.secrets,
            "notas": list(self._notes()),
            "advertencias": list(self.reading.warnings),
        }


class Linker:
    """Makes the links that an import's items ask for, once all of them are stored."""

    SEPARATOR = r"[,;|\n]"  # between the names in a sheet's cell

    def __init__(self, importer: Importer) -> None:
        self.importer = importer
        self.tx = importer.tx
        self.reading = importer.reading
        self.from_job: dict[Link, bool] = {}  # the links to make, and whether each leaves a job

    def _names_in(self, cell: str) -> Iterator[str]:
        """The names in a list. A title may hold a comma, so the longest run that is one wins."""
        pieces = re.split(f"({self.SEPARATOR})", cell)  # names, with a separator between each two
        start = 0
        while start < len(pieces):
            end = min(len(pieces), start + 21)
            while end > start + 1 and not self._is_a_title("".join(pieces[start:end])):
                end -= 2
            name = "".join(pieces[start:end]).strip()
            if name.lower() not in NO_VALUE:
                yield name
            start = end + 1

    def _is_a_title(self, text: str) -> bool:
        key = name_key(text)
        return key in self.reading.nicknames or key in self.importer.stored_ids_by_title

    def _target(self, key: str) -> Known | None:
        """The node that a link names."""
        importer = self.importer
        by_name = self.reading.links_go_by_name
        if importer.is_plan:
            node = usable(self.tx, importer.names.one(key))
            return Known(node.id, node.tipo)
        if by_name and name_key(key) not in self.reading.nicknames:
            found = importer.names.best(key)
            return Known(usable(self.tx, found[0]).id, found[0].tipo) if len(found) == 1 else None
        item_key = self.reading.nicknames.get(name_key(key), key)
        if item_key is None and by_name:
            remedy = spoken("Give those rows a nombre, and link by that.")
            raise BadInput(f"{echo(key)} could be more than one row", remedy)
        return importer.known.get(importer.stored_id(item_key or key))

    def _label(self, node: int) -> str:
        return self.importer.labels.get(node, f"node {node}")

    def _set_aside(self, reason: Unmade, origin: int, relation: str, target: str) -> None:
        """Report a link that cannot be made, and keep it in the log."""
        importer = self.importer
        cause = WHY_UNMADE[reason]
        if importer.is_plan:
            at = next(wanted.at for wanted in importer.wanted if wanted.origin.id == origin)
            problem = f"{spoken(relation)} {target} cannot be, because {cause}"
            raise self.reading.input.fault(at, problem)
        entry = {"origen": self._label(origin), "relacion": relation, "destino": target}
        importer.tally.unmade[reason].append(entry)
        if importer.is_new(origin):
            text = f"Imported link not made, because {cause}: {relation} {target}"
            importer.keep_in_log(origin, text)

    def _consider(self, wanted: WantedLink) -> None:
        with self.reading.input.blame(wanted.at):
            target = self._target(wanted.key)
        if target is None:
            self._set_aside("colgantes", wanted.origin.id, wanted.word, wanted.key)
            return
        origin = wanted.origin
        relation = wanted.word
        if relation == "reemplaza":
            self._supersede(target.id, origin.id)
            return
        if relation == "bloquea":
            origin, target = target, origin
            relation = "bloqueado_por"
        is_allowed = (origin.kind, target.kind) in RELATIONS.get(relation, ())
        if is_allowed and origin.id != target.id:
            self.from_job[Link(origin.id, relation, target.id)] = origin.kind == "trabajo"
        elif self.importer.is_new(max(origin.id, target.id)):
            reason: Unmade = "circulares" if is_allowed else "sin_relacion"
            self._set_aside(reason, wanted.origin.id, wanted.word, wanted.key)

    def _supersede(self, old: int, new: int) -> None:
        """Mark the decisions of one job as superseded by the last of another's."""
        tx = self.tx
        ask = f"""SELECT r.id, {successor_of("r.id")} FROM linea r
            WHERE nodo = %s AND tipo = 'decision' ORDER BY id"""
        older = dict(tx.tuples(ask, old))  # each decision, and what has superseded it
        newer = dict(tx.tuples(ask, new))
        is_circular = old == new or not older.keys().isdisjoint(newer.values())
        if is_circular or not newer:
            return
        current = [line for line, successor in newer.items() if successor is None]
        for line, successor in older.items():
            if successor is None:
                mark(tx, old, "reemplazada", line, by=max(current or newer))

    def _one_by_one(self) -> Iterator[WantedLink]:
        for wanted in self.importer.wanted:
            if self.reading.links_are_lists:
                yield from (wanted._replace(key=name) for name in self._names_in(wanted.key))
            else:
                yield wanted

    def _drop_cycles(self) -> None:
        """Break each cycle at one of the new links: a blocker if it can, rather than a part."""
        new = self.from_job
        old_ends = {node for node in ends_of(new) if not self.importer.is_new(node)}
        old = waits_around(self.tx, old_ends)
        while cycles := Waits(old + [edge for edge in new if edge.relation in WAITS]).cycles():
            dropped: set[Link] = set()
            for cycle in cycles:
                ours = [edge for edge in reversed(cycle) if edge in new]
                if ours and dropped.isdisjoint(cycle):
                    edge = min(ours, key=lambda edge: edge.relation == "parte_de")
                    dropped.add(edge)
                    del new[edge]
                    target = self._label(edge.target)
                    self._set_aside("circulares", edge.origin, edge.relation, target)
            if not dropped:
                refuse_cycles(self.tx, old_ends)
                return

    def _settle(self) -> None:
        """Work out the state of each job that the new links, or an update, bear on."""
        importer = self.importer
        jobs = set(importer.updater.jobs) if importer.updater else set()
        for edge, from_job in self.from_job.items():
            blocks = edge.relation == "bloqueado_por" and edge.origin not in importer.closed
            if from_job and (blocks or edge.relation in SCOPE):
                jobs.add(edge.origin)
            if from_job and edge.relation == "parte_de":
                jobs.add(edge.target)
        new_jobs = set(filter(importer.is_new, jobs))
        store_states(self.tx, [change.after for change in unsettled(self.tx, new_jobs)])
        settle(self.tx, jobs - new_jobs, "import")

    def make_links(self) -> int:
        """Links between two nodes that were here before are made only by an update."""
        importer = self.importer
        all_wanted = list(self._one_by_one())
        if importer.is_plan or self.reading.links_go_by_name:
            importer.names.read(wanted.key for wanted in all_wanted)
        for wanted in all_wanted:
            self._consider(wanted)
        among_old = {}
        for edge in list(self.from_job):
            if not importer.is_new(edge.origin) and not importer.is_new(edge.target):
                among_old[edge] = self.from_job.pop(edge)
        updates = {}
        if importer.updater:
            old_nodes = {node for node in importer.labels if not importer.is_new(node)}
            updates = importer.updater.new_links(among_old, old_nodes)
            self.from_job |= {edge: among_old[edge] for edge in updates}
        self._drop_cycles()
        for edge, from_job in self.from_job.items():
            open_link(self.tx, edge.origin, edge.relation, edge.target, from_job)
            if importer.updater and edge in updates:
                name, field = updates[edge]
                importer.updater.applied[name].append(field)
        users = {edge.origin for edge in self.from_job if edge.relation in ("usa", "sigue")}
        for part in chunks(users, 5000):
            date_links(self.tx, part)
        if not self.tx.dry:
            self._settle()
        return len(self.from_job)
