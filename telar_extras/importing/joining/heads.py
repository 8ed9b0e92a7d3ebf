"""A node's own row, and its versions, once it may have a past in both telars."""

import json
from collections.abc import Iterator, Mapping

from telar import (
    Node,
    Row,
    Tx,
    chunks,
    date_links,
    grouped,
    head_columns,
    load,
    present,
    save_version,
    update_node,
)
from telar_extras.importing.joining.foreign import Numbering
from telar_extras.importing.joining.translation import Translation


class Heads:
    def __init__(
        self, tx: Tx, numbering: Numbering, translation: Translation, names: Mapping[int, str]
    ) -> None:
        """`names` are the new ones of the nodes that are renamed."""
        self.tx = tx
        self.numbering = numbering
        self.names = names
        ids = numbering.ids["nodo"]
        # Our node, for each of theirs that is not new here.
        ours = load(tx, (ids[node] for node in ids if not numbering.is_new("nodo", node)))
        self.shared = {there: ours[here] for there, here in ids.items() if here in ours}
        self.roots = {node.id: node.raiz for node in ours.values()}
        self.versions = {
            node: [translation.row("version", row) for row in rows]
            for node, rows in grouped(
                numbering.new_rows("version"), lambda row: row["nodo"]
            ).items()
        }

    def new_node(self, node: Row, row: Row) -> Row:
        """The `row` of a node that is new here, with its present name."""
        last = self.versions[node["id"]][-1]
        name = self.names.get(node["id"], last["nombre"])
        return row | {
            **head_columns(name, last["titulo"], json.loads(last["cuerpo"])),
            "version": last["numero"] + (node["id"] in self.names),
            "raiz": self.roots.get(row["raiz"], row["raiz"]),
        }

    def version_rows(self) -> Iterator[Row]:
        """Theirs follow ours, as history. A renaming is a version of its own."""
        change = self.tx.change
        numbers = {node.id: node.version for node in self.shared.values()}
        for node, rows in self.versions.items():
            for row in rows:
                if node in self.shared:
                    numbers[row["nodo"]] += 1
                    yield row | {"numero": numbers[row["nodo"]], "baja": row["baja"] or change}
                elif node in self.names and not row["baja"]:
                    yield row | {"baja": change}
                    renamed = {"nombre": self.names[node], "numero": row["numero"] + 1}
                    yield row | renamed | {"id": self.numbering.take("version"), "alta": change}
                else:
                    yield row

    def settle_versions(self, keeping_ours: set[int]) -> set[int]:
        """Give each shared node that has new versions a present one. Return those that take theirs.

        It is ours, unless theirs is an edit, and a later one than any of ours.
        """
        tx = self.tx
        taken = set()
        ask = """SELECT c.fecha, v.numero > 1 FROM version v JOIN cambio c ON c.id = v.alta
            WHERE v.nodo = %s AND v.baja IS NULL"""
        for there in sorted(self.shared.keys() & self.versions.keys()):
            theirs = self.versions[there][-1]
            [node] = load(tx, [theirs["nodo"]]).values()
            [(our_date, is_edited)] = tx.tuples(ask, node.id)
            their_date = tx.value("SELECT fecha FROM cambio WHERE id = %s", theirs["alta"])
            is_later_edit = theirs["numero"] > 1 and not (is_edited and our_date > their_date)
            title = node.titulo
            body = node.cuerpo
            if is_later_edit and not theirs["baja"] and there not in keeping_ours:
                title = theirs["titulo"]
                body = json.loads(theirs["cuerpo"])
                taken.add(node.id)
            last = tx.value("SELECT MAX(numero) FROM version WHERE nodo = %s", node.id)
            save_version(tx, node._replace(version=last), node.nombre, title, body)
        return taken

    def settle_jobs(self) -> list[int]:
        """Make each shared job's row agree with its marks. Return those jobs."""
        jobs = {there: node for there, node in self.shared.items() if node.tipo == "trabajo"}
        ask = """SELECT n.id, n.legado, (SELECT MAX(clase) FROM marca WHERE nodo = n.id
                AND clase IN ('cerrado', 'descartado') AND baja IS NULL)
            FROM nodo n WHERE n.id IN %s"""
        for some_jobs in chunks(jobs, 2000):
            stored = self.tx.tuples(ask, [jobs[there].id for there in some_jobs])
            by_id = {number: rest for number, *rest in stored}
            for there in some_jobs:
                self._settle_job(
                    jobs[there], self.numbering.foreign.nodes[there], *by_id[jobs[there].id]
                )
        return [job.id for job in jobs.values()]

    def _settle_job(self, job: Node, theirs: Row, outcome: object, ending: str | None) -> None:
        before = (job.cerrado, job.descartado, job.sin_empezar, outcome)
        columns = {
            "cerrado": ending and (job.cerrado or theirs["cerrado"]),
            "descartado": ending == "descartado",
            "sin_empezar": job.sin_empezar and theirs["sin_empezar"],
            "legado": max(present([outcome, theirs["legado"]]), default=None),
        }
        if tuple(columns.values()) != before:
            update_node(self.tx, [job.id], **columns)
            date_links(self.tx, [job.id])
