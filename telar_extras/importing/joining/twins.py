"""Rows that both telars have: those that each imported from one source, or that both hold open."""

from collections.abc import Collection
from typing import NamedTuple

from telar import IMPORTING, Row, Tx, chunks, sql_list


class Likeness(NamedTuple):
    """When two rows of a table are one, if they are on one node."""

    columns: tuple[str, ...]  # these are equal
    when_open: bool = False  # it is enough that both are open; else both must have been imported
    owner: str = "nodo"


LIKENESSES = {
    "linea": Likeness(("tipo", "texto")),
    "aviso": Likeness(("texto", "fecha"), when_open=True),
    "dato": Likeness(("predicado", "aspecto", "valor")),
    "version": Likeness(("titulo", "cuerpo")),
    "enlace": Likeness(("relacion", "destino"), when_open=True, owner="origen"),
    "marca": Likeness(("clase", "ref"), when_open=True),
    "alias": Likeness(("clave", "alcance"), when_open=True),
    "rastro": Likeness(("dato", "clase", "repo", "valor"), when_open=True),
}


class Twins:
    """Our rows of one table, on the nodes that both telars have."""

    def __init__(self, tx: Tx, table: str, nodes: Collection[int]) -> None:
        self.likeness = LIKENESSES[table]
        self.imported: dict[tuple[object, ...], int] = {}
        self.open: dict[tuple[object, ...], int] = {}
        ask = f"""SELECT r.*, c.orden IN {sql_list(IMPORTING)} AS is_imported FROM {table} r
            STRAIGHT_JOIN cambio c ON c.id = r.alta WHERE r.{self.likeness.owner} IN %s"""
        for some_nodes in chunks(nodes, 2000):
            for row in tx.rows(ask, some_nodes):
                if row["is_imported"]:
                    self.imported[self._key(row)] = row["id"]
                if self.likeness.when_open and not row.get("baja"):
                    self.open[self._key(row)] = row["id"]

    def _key(self, row: Row) -> tuple[object, ...]:
        if row.get("clase") in ("cerrado", "descartado"):  # a job ends once
            return row["nodo"], "cerrado"
        return tuple(row.get(column) for column in (self.likeness.owner, *self.likeness.columns))

    def of(self, row: Row, is_imported: bool) -> int | None:
        """Our row that is the same as one of theirs, which has been given our ids."""
        if row.get("predicado") == "leccion":  # lessons are united later, and keep every row
            return None
        key = self._key(row)
        if is_imported and key in self.imported:
            return self.imported[key]
        return None if row.get("baja") else self.open.get(key)
