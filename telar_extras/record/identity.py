"""Which nodes are one thing: aliases, merges, and an inventory's coverage."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import TypedDict

from telar import (
    A_TYPE,
    ALIAS_SCOPES,
    ANY_NODE,
    CONTRADICTED,
    GUARDED,
    INPUT_FILE,
    PERSON,
    READ,
    REASON,
    RECORD,
    TEXT,
    Alias,
    BadInput,
    Conflict,
    InputFile,
    Names,
    Node,
    NotFound,
    Outcome,
    Tx,
    Value,
    add_alias,
    arg,
    brief_list,
    close_records,
    command_line,
    depth_first,
    echo,
    find,
    get,
    listed,
    mark,
    name_key,
    one_of,
    opt,
    own_new_node,
    present_values,
    refuse_cycles,
    says,
    settle,
    some,
    someone,
    spoken,
    suggest,
    token,
    tx_command,
    unmark,
    update_node,
    usable,
    value_lines,
)
from telar_extras.record.duplicates import declared_distinct, duplicate_remedy, possible_duplicates


class Merge(TypedDict):
    nodo: Node
    en: Node
    contradicciones: list[Value]
    ahora: datetime
    deshacer: str


class Coverage(TypedDict):
    esperados: int
    presentes: int
    faltan: list[str]


def _repoint(tx: Tx, root: int, other: int) -> None:
    """Work out again where each node of these two families points, from the merges that stand."""
    family = tx.column("SELECT id FROM nodo WHERE raiz IN %s", [root, other])
    merges = "SELECT nodo, ref FROM marca WHERE nodo IN %s AND clase = 'fusionado' AND baja IS NULL"
    into = dict(tx.tuples(merges, family))
    for member in family:
        last_of_chain = depth_first([member], lambda node: listed(into.get(node))).order[0]
        update_node(tx, [member], raiz=last_of_chain)
    update_node(tx, into, estado="fusionado")
    users = """SELECT origen FROM enlace
        WHERE destino IN %s AND relacion IN ('usa', 'sigue') AND de_trabajo"""
    settle(tx, tx.column(users, family))


def _refuse_merge(tx: Tx, node: Node, into: Node) -> None:
    if node.raiz != node.id or node.id == into.id:
        message = f"{node.nombre} is already one with {get(tx, node.raiz).nombre}."
        raise Conflict(message, f"{suggest('separar', node.ref, como=someone(tx))} undoes a merge.")
    if node.tipo != into.tipo or node.cuerpo.get("general") != into.cuerpo.get("general"):
        message = f"{node.nombre} and {into.nombre} are not of one kind."
        raise BadInput(message, "Merge two of one type; of rules, two general or two not.")
    if node.tipo == "trabajo":
        raise BadInput("Jobs are not merged.", duplicate_remedy(tx, node, into.id))


def merge(tx: Tx, node: Node, into: Node) -> Merge:
    _refuse_merge(tx, node, into)
    node = usable(tx, node)
    into = usable(tx, into)
    mark(tx, node.id, "fusionado", into.id)
    _repoint(tx, node.id, into.id)
    if node.tipo == "recurso":
        refuse_cycles(tx, [into.id])
    if node.tipo in ("procedimiento", "regla"):
        tx.warn(
            f"Only the text of {into.nombre} applies from now on;"
            f" that of {node.nombre} stays in its history."
        )
    values = present_values(tx, [into.id])
    return {
        "nodo": get(tx, node.id),
        "en": into,
        "contradicciones": [value for value in values if value["estado"] == CONTRADICTED],
        "ahora": tx.now,
        "deshacer": command_line("separar", node.ref, como=someone(tx)),
    }


def unmerge(tx: Tx, node: Node) -> dict[str, Node]:
    """What it brought goes back with it. What was written during the merge stays on the other."""
    if node.raiz == node.id:
        message = f"{node.nombre} is not merged into another node."
        raise Conflict(message, spoken("Name the one that was merged: A, of `fusionar A B`."))
    unmark(tx, node.id, "fusionado")
    update_node(tx, [node.id], estado="vigente")
    _repoint(tx, node.raiz, node.id)
    return {"nodo": get(tx, node.id), "de": get(tx, node.raiz)}


def declare_distinct(tx: Tx, one: Node, other: Node) -> dict[str, Node]:
    if one.id == other.id:
        raise Conflict(
            f"Both names lead to {one.nombre}.",
            spoken("If they were merged by mistake, use separar first."),
        )
    if frozenset((one.id, other.id)) not in declared_distinct(tx):
        mark(tx, one.id, "distinto", other.id)
    return {"a": one, "b": other}


def drop_alias(tx: Tx, node: Node, text: str) -> Alias:
    ask = """SELECT r.id
        FROM nodo n FORCE INDEX (por_raiz) STRAIGHT_JOIN alias r ON r.nodo = n.id
        WHERE n.raiz IN %s AND r.clave = %s AND r.baja IS NULL"""
    ids = tx.column(ask, [node.id], name_key(text))
    if not ids:
        message = f"{node.nombre} has no alias {echo(text)}."
        raise NotFound(message, f"See {suggest('ver', node.ref)}.")
    close_records(tx, "alias", ids)
    return {"id": ids[0], "nodo": node, "alias": text, "alcance": "quitado"}


def inventory_names(file: InputFile) -> list[str]:
    """The name on each line of a file, without bullets, quotes, comments or a sheet's header."""
    by_key = {}
    for line in file.lines():
        name = re.sub(r"^[-*•] +", "", line.strip(" \t\n;,\xa0")).strip('"')
        if name.strip() and not name.startswith(("#", "```")):
            by_key[name_key(name)] = name
    names = list(by_key.values())
    if names and token(names[0]) in ("nombre", "name", "titulo", "title", "hostname"):
        del names[0]
    if not names:
        raise BadInput(f"{file.name} holds no names.", "Write one on each line.")
    return names


def coverage(tx: Tx, file: InputFile, kind: str | None) -> Outcome[Coverage]:
    """Which names of an inventory telar knows. A job named after a thing is no record of it."""

    def counts(node: Node) -> bool:
        is_of_type = node.tipo == kind if kind else node.tipo != "trabajo"
        return is_of_type and node.estado != "retirado"

    expected = inventory_names(file)
    names = Names(tx, numbers=False).read(expected)
    missing = []
    for name in expected:
        if not any(counts(match.node) for match in names.matches(name)):
            missing.append(name)
    result = Coverage(
        esperados=len(expected), presentes=len(expected) - len(missing), faltan=missing
    )
    if not missing:
        return Outcome(result)
    message = f"Missing, of {len(expected)} expected: {some(missing)}."
    remedy = spoken("Add each with nuevo, or as an alias of a node that exists.")
    return Outcome(result, Conflict(message, remedy))


def show_merge(result: Merge) -> Iterator[str]:
    merged = f"{result['nodo'].nombre} is now one with {result['en'].nombre}"
    yield f"{merged}; `{result['deshacer']}` undoes it."
    yield from value_lines(result["contradicciones"], result["ahora"])


def show_coverage(result: Coverage) -> Iterator[str]:
    yield f"telar knows {result['presentes']} of {result['esperados']} names."
    yield from brief_list("FALTAN", result["faltan"], 200)


@tx_command("cobertura", RECORD, READ, show_coverage)
def cmd_cobertura(
    tx: Tx,
    fichero: InputFile = arg(INPUT_FILE),
    tipo: str | None = opt("Count only nodes of this type.  [default: any but trabajo]", A_TYPE),
) -> Outcome[Coverage]:
    """Say which names of an inventory are missing.

    FICHERO has one name on each line. Exit 4 if any is missing.

    $ telar cobertura inventory.txt --tipo recurso
    """
    return coverage(tx, fichero, tipo)


SCOPES = one_of("SCOPE", ALIAS_SCOPES, "an alias's scope")


@tx_command(
    "alias", RECORD, GUARDED, says("{nodo.nombre}: alias {alias} ({alcance})."), unless=own_new_node
)
def cmd_alias(
    tx: Tx,
    nodo: str = arg(ANY_NODE),
    texto: str = arg(TEXT),
    alcance: str = opt(
        "exacto, which also names the node; or amplio, restringido or relacionado.",
        SCOPES,
        default="exacto",
    ),
    quitar: bool = opt("Close this alias."),
) -> Alias:
    """Give a node another name.

    $ telar alias yard-reader "the arch"
    """
    node = usable(tx, find(tx, nodo))
    if quitar:
        return drop_alias(tx, node, texto)
    return {
        **add_alias(tx, node, texto, alcance),
        "posibles_duplicados": possible_duplicates(tx, [node])[node.id],
    }


@tx_command("fusionar", RECORD, PERSON, show_merge)
def cmd_fusionar(
    tx: Tx,
    a: str = arg(ANY_NODE),
    b: str = arg(ANY_NODE),
    motivo: str | None = opt("Why they are one.", REASON),
) -> Merge:
    """Merge A into B. A person's act.

    Its links, facts, rules and secrets follow, and facts that collide become contradictions.

    $ telar fusionar gate-reader yard-reader --como ana
    """
    return merge(tx, find(tx, a, follow=False), find(tx, b))


@tx_command("separar", RECORD, PERSON, says("{nodo.nombre} stands apart from {de.nombre} again."))
def cmd_separar(
    tx: Tx, a: str = arg(ANY_NODE), motivo: str | None = opt("Why they are two.", REASON)
) -> dict[str, Node]:
    """Undo the merge of A. A person's act.

    $ telar separar gate-reader --como ana
    """
    return unmerge(tx, find(tx, a, follow=False))


@tx_command("distintos", RECORD, PERSON, says("{a.nombre} and {b.nombre} are different things."))
def cmd_distintos(
    tx: Tx,
    a: str = arg(ANY_NODE),
    b: str = arg(ANY_NODE),
    motivo: str | None = opt("How they differ.", REASON),
) -> dict[str, Node]:
    """Say that two look-alikes are not one. A person's act.

    $ telar distintos north-gate south-gate --como ana
    """
    return declare_distinct(tx, find(tx, a), find(tx, b))
