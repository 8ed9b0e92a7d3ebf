"""A row of the other telar as it is to be stored here: with our ids, and through our leak check."""

import json
import re
from collections.abc import Mapping

from telar import (
    CITATION,
    TABLES,
    Row,
    Tx,
    compact,
    essence,
    storable,
    stored_secret_in,
    unvaulted,
    with_texts,
)
from telar_extras.importing.joining.foreign import Numbering, change_of
from telar_extras.importing.joining.lessons import OurLessons

# The table whose id each column holds.
IN_ANY_TABLE = {"nodo": "nodo", "alta": "cambio", "baja": "cambio"}
REFERENCES = {
    "cambio": {"trabajo": "nodo", "persona": "nodo"},
    "nodo": {"raiz": "nodo"},
    "enlace": {"origen": "nodo", "destino": "nodo"},
    "marca": {"por": "linea"},
    "reserva": {"avisado": "cambio"},
    "fuente": {"copia_de": "fuente", "familia": "fuente"},
    "dato": {"fuente": "fuente", "contradice": "dato", "leccion": "dato"},
    "juicio": {"dato": "dato", "por": "dato"},
    "consulta": {"secreto": "secreto"},
    "medicion": {"regla": "nodo", "linea": "linea", "tras": "cambio"},
    "aprobacion": {"persona": "nodo"},
    "foto": {"trabajo": "nodo", "tras": "cambio"},
    "lugar": {"reserva": "reserva"},
    "rastro": {"dato": "dato"},
}
# And that of marca.ref, by the mark's class.
MARKED = {
    "reemplazada": "linea",
    "acciones_archivadas": "linea",
    "de_aviso": "aviso",
    "aviso_archivado": "aviso",
    "leccion_archivada": "dato",
    "sin_culpa": "reserva",
    "fusionado": "nodo",
    "distinto": "nodo",
    "descartado": "nodo",
}
# The texts that may cite a fact or a line. A source, a quote or a command is never altered.
PROSE = {
    "cambio": "motivo",
    "version": "titulo",
    "linea": "texto",
    "aviso": "texto",
    "dato": "valor",
    "juicio": "texto",
    "aprobacion": "texto",
}
PROSE_OF_A_VERSION = ("resumen", "motivo", "pasos", "comprobacion")
CITED_LINE = r"(?<![\w#:/.-])L(\d{1,18})(?![\w/-]|\.\w)"  # L720; but not app.py#L12, or L2-cache


class Translation:
    def __init__(self, tx: Tx, numbering: Numbering, repos: Mapping[str, str]) -> None:
        self.tx = tx
        self.ids = numbering.ids
        self.repos = repos
        foreign = numbering.foreign
        self.imports = foreign.imports
        self.facts = {row["id"]: row for row in foreign.rows["dato"]}
        # L1 to L9 also name caches and layers, and nobody cites an automatic line so early.
        lines = (row for row in foreign.rows["linea"] if row["id"] > 9 or not row["auto"])
        self.lines = {row["id"]: row for row in lines}
        self.our_lessons = OurLessons(tx)
        self.renumbered = 0  # texts
        self.blanked = 0

    def with_our_ids(self, table: str, row: Row) -> Row:
        references = IN_ANY_TABLE | REFERENCES.get(table, {})
        if table == "marca" and row["ref"]:
            references["ref"] = MARKED[row["clase"]]
        new = dict(row)
        for column, target in references.items():
            if row.get(column):
                new[column] = self.ids[target][row[column]]
        if row.get("repo"):
            new["repo"] = self.repos.get(row["repo"], row["repo"])
        if table == "repositorio" and row.get("clase") == "pariente":
            new["signo"] = self.repos.get(row["signo"], row["signo"])
        if table == "version":
            new["cuerpo"] = self._body(row)
        return new

    def row(self, table: str, row: Row) -> Row:
        new = self.with_our_ids(table, row)
        new["id"] = self.ids[table][row["id"]]
        column = PROSE.get(table, "")
        # A lesson that both telars have, as from one file, must keep its words to stay one.
        if row.get(column) and not (table == "dato" and self._our_lesson(row)):
            new[column] = self._with_our_numbers(row[column], change_of(row))
        for column in TABLES[table].screened:
            if new.get(column) and column != "nombre":
                new[column] = self._screened(new[column], is_json=column == "cuerpo")
        return new

    def _our_lesson(self, fact: Row) -> int | None:
        if fact["predicado"] != "leccion":
            return None
        repo = self.repos.get(fact.get("repo") or "", "")
        return self.our_lessons.same_as(essence(fact["valor"]), repo)

    def _body(self, version: Row) -> str:
        body = json.loads(version["cuerpo"])
        if "aprueba" in body:
            body["aprueba"] = sorted({self.ids["nodo"][person] for person in body["aprueba"]})
        if "encargo_desde" in body:
            body["encargo_desde"] = self.ids["linea"][body["encargo_desde"]]
        for field in body.keys() & PROSE_OF_A_VERSION:
            body[field] = with_texts(
                body[field], lambda text: self._with_our_numbers(text, version["alta"])
            )
        return compact(body)

    def _with_our_numbers(self, text: str, change: int) -> str:
        """A number counts as a citation only if its record was there when the text was written.

        In a text that came from a file, #32 is some tracker's.
        """

        def our_fact(number: re.Match[str]) -> str:
            fact = self.facts.get(int(number[0][:18]))
            if fact is None or fact["alta"] > change:
                return number[0]
            return str(
                self._our_lesson(fact) or self.ids["dato"][fact.get("leccion") or fact["id"]]
            )

        def our_line(cited: re.Match[str]) -> str:
            line = self.lines.get(int(cited[1]))
            return (
                f"L{self.ids['linea'][line['id']]}" if line and line["alta"] <= change else cited[0]
            )

        def citation(found: re.Match[str]) -> str:
            if not (found["listed"] or found["alone"]):
                return found[0]
            return re.sub(r"\d+", our_fact, found[0])

        if change in self.imports or not re.search(r"(?:[#L]|[nsNS] )\d", text):
            return text
        new = re.sub(CITATION, citation, text)
        new = re.sub(CITED_LINE, our_line, new)
        self.renumbered += new != text
        return new

    def _screened(self, text: str, is_json: bool) -> str:
        if not (stored_secret_in(self.tx, text) or unvaulted(self.tx, text)):
            return text
        value = json.loads(text) if is_json else text
        clean = storable(self.tx, value)
        self.blanked += clean != value
        return compact(clean) if is_json else str(clean)
