"""The data of the Search page."""

import contextlib
import re

from telar import (
    File,
    Filters,
    Hit,
    Hits,
    NotFound,
    Tx,
    fact_story,
    find,
    line_story,
    load_lessons,
    masked,
    origins_of,
    search,
    snippet,
    words_of,
)
from telar_extras.desk.board.asking import GROWTH, PageRequest
from telar_extras.desk.board.bold import without_bold

FIRST_HITS = 30
NUMBERED = r"(?P<sign>[#Ll]?)(?P<number>[0-9]{1,18})"  # 7, #7 or L7


def _node_hit(tx: Tx, number: int) -> Hit:
    node = find(tx, str(number))
    return Hit(
        registro="nodo",
        id=node.id,
        nodo=node,
        clase=node.tipo,
        fecha=node.creado,
        texto=node.titulo,
    )


def _fact_hit(tx: Tx, number: int) -> Hit:
    fact = fact_story(tx, number)
    hit = Hit(
        registro="dato",
        id=fact["id"],
        nodo=fact["nodo"],
        clase=fact["predicado"],
        fecha=fact["registrado"],
        texto=fact["valor"],
        estado=fact["estado"],
    )
    if fact["leccion"] and fact["leccion"]["reemplazada_por"]:
        hit["reemplazada_por"] = fact["leccion"]["reemplazada_por"]
    return hit


def _line_hit(tx: Tx, number: int) -> Hit:
    line = line_story(tx, number)
    hit = Hit(
        registro="linea",
        id=line["id"],
        nodo=line["nodo"],
        clase=line["tipo"],
        fecha=line["fecha"],
        texto=line["texto"],
    )
    if successor := line.get("reemplazada_por"):
        hit["reemplazada_por"] = successor
    return hit


# By a number's sign, what it may be, the likelier first. People also write #7 for a job.
READINGS = {"": (_node_hit, _fact_hit), "#": (_fact_hit, _node_hit), "L": (_line_hit,)}


def hits_by_number(tx: Tx, query: str) -> list[Hit]:
    """The records that have that number, if the query is one."""
    numbered = re.fullmatch(NUMBERED, query.strip())
    if not numbered:
        return []
    hits = []
    for read in READINGS[numbered["sign"].upper()]:
        with contextlib.suppress(NotFound):
            hits.append(read(tx, int(numbered["number"])))
    return hits


def _merged(first: list[Hit], then: list[Hit]) -> list[Hit]:
    return list({(hit["registro"], hit["id"]): hit for hit in first + then}.values())


def _hits_in_order_of_showing(tx: Tx, query: str, limit: int) -> Hits:
    """A longer search mixes its hits anew. Here, those that "Show more" adds come last."""
    hits = search(tx, query, "precisa", Filters(), limit)
    earlier: list[Hit] = []
    shorter = FIRST_HITS
    while shorter < limit and len(earlier) < len(hits["resultados"]):
        earlier = _merged(earlier, search(tx, query, "precisa", Filters(), shorter)["resultados"])
        shorter *= GROWTH
    hits["resultados"] = _merged(earlier, hits["resultados"])
    return hits


def _mend_snippets(tx: Tx, hits: list[Hit], query: str) -> None:
    """Leave in them no half of a pair of marks, nor of a secret, which could not be masked."""
    of_lessons = [hit for hit in hits if hit["clase"] == "leccion"]
    lessons = masked(tx, load_lessons(tx, (hit["id"] for hit in of_lessons)))
    for hit in of_lessons:
        if hit["id"] in lessons:
            hit["texto"] = snippet([without_bold(lessons[hit["id"]]["texto"])], words_of(query))
    for hit in hits:
        hit["texto"] = re.sub(r"^…\S*|(?<!\S)\S*…$", "…", hit["texto"])


def search_page(tx: Tx, asked: PageRequest) -> dict[str, object]:
    query = asked.fields.get("q", "")
    limit = asked.limit(FIRST_HITS)
    if not words_of(query):
        return {"hits": None, "limit": limit}
    behind = None
    if len(query.split()) == 1:  # it may be a commit or a path
        with contextlib.suppress(NotFound):
            behind = origins_of(tx, query.strip(), [[File(None, query.strip())]], limit)
    hits = _hits_in_order_of_showing(tx, query, limit)
    _mend_snippets(tx, hits["resultados"] + hits["parecidos"], query)
    return {"hits": hits, "numbered": hits_by_number(tx, query), "origins": behind, "limit": limit}
