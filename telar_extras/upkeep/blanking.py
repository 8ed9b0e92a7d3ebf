"""Blanking what leaked."""

import functools
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypedDict

from telar import (
    ALL_JOBS,
    BARRED_DIGITS,
    BLANK,
    BLANK_NAME,
    FACT,
    GUARDED,
    NAME,
    REASON,
    TABLES,
    VAULT,
    BadInput,
    GuardedCall,
    Kind,
    Lesson,
    Masker,
    Node,
    NotFound,
    Reference,
    Row,
    Trace,
    Tx,
    add_note,
    approval_quote,
    arg,
    close_records,
    command,
    compact,
    facts_about,
    find_secret,
    get_fact,
    head_columns,
    home_path,
    inert,
    is_over,
    is_protected,
    known_secrets,
    load,
    mark,
    name_key,
    note_essences,
    opt,
    overwrite,
    own_new_record,
    present,
    reference_in,
    reindex,
    remember_all,
    replacing,
    require_may_withdraw,
    require_person,
    required_lesson,
    says,
    secret_values,
    settle,
    slug,
    spoken,
    store_traces,
    suggest,
    transact,
    unvaulted,
    update_node,
    vault_key,
    whole_number,
    with_slugs,
    without_credentials,
    wrapped_base64,
)
from telar_extras.agents.failures.record import select_failures
from telar_extras.upkeep.daily_copies import copies_in_home, copies_lock, remove_drafts_of_copies
from telar_extras.upkeep.export import export_line, exported_value


class Blanked(TypedDict):
    tachados: int
    nodos: list[Node]


Touched = defaultdict[str, set[int]]  # the rows that were blanked, by table


def screened_texts(tx: Tx, name: str, where: str = "TRUE") -> Iterator[tuple[int, str, object]]:
    """Of each row of a table: its id, and each column that someone typed, with its value."""
    columns = TABLES[name].screened
    if not columns:
        return
    for rows in _in_batches(tx, name, ", ".join(columns), where):
        for number, *values in rows:
            for column, value in zip(columns, values, strict=True):
                if value is not None:
                    yield number, column, json.loads(value) if column == "cuerpo" else value


def _in_batches(tx: Tx, table: str, columns: str, where: str) -> Iterator[list[Any]]:
    """A table's rows, each with its id first. Other statements can be sent between batches."""
    ask = f"SELECT id, {columns} FROM {table} WHERE id > %s AND {where} ORDER BY id LIMIT 2000"
    last = 0
    while rows := tx.tuples(ask, last):
        yield rows
        last = rows[-1][0]


def _clean_everywhere(
    tx: Tx, clean: Callable[[Any], Any], touched: Touched, change: int | None = None
) -> None:
    """Pass every text through `clean`, or one change's. The server never sees what is sought."""
    for name, table in TABLES.items():
        if change and not table.quotes:
            continue
        made_by = "id" if name == "cambio" else "alta"
        where = f"{made_by} = {change:d}" if change else "TRUE"
        for number, column, value in screened_texts(tx, name, where):
            cleaned = clean(value)
            if cleaned != value:
                text = compact(cleaned) if column == "cuerpo" else cleaned
                overwrite(tx, name, number, column, text)
                touched[name].add(number)
    if change:
        return
    for failure in select_failures(tx, "TRUE"):
        if compact(clean(failure.cuerpo)) != compact(failure.cuerpo):
            tx.write("DELETE FROM fallo WHERE numero = %s", failure.numero)


def _blank_everywhere(
    tx: Tx, texts: Collection[str], touched: Touched, change: int | None = None
) -> None:
    _clean_everywhere(tx, Masker.of_texts(dict.fromkeys(texts, BLANK_NAME)).mask, touched, change)


def _after_blanking(tx: Tx, touched: Touched) -> Blanked:
    """Record it on each node, and rebuild what was derived from the text."""
    nodes = set(touched["nodo"])
    for table in ("version", "linea", "aviso", "alias", "dato"):
        nodes.update(tx.column(f"SELECT nodo FROM {table} WHERE id IN %s", touched[table]))
    for node in load(tx, nodes).values():
        mark(tx, node.id, "tachado")
        update_node(tx, [node.id], clave=name_key(node.nombre), clave_titulo=name_key(node.titulo))
    settle(tx, tx.column(f"{ALL_JOBS} AND id IN %s", nodes))
    for table, column in (("alias", "texto"), ("fuente", "nombre")):
        ask = f"SELECT id, {column} FROM {table} WHERE id IN %s"
        for number, text in tx.tuples(ask, touched[table]):
            overwrite(tx, table, number, "clave", name_key(text))
    reindex(tx, "nodo", nodes)
    reindex(tx, "dato", touched["dato"])
    reindex(tx, "linea", touched["linea"])
    _bar_from_imports(tx, touched["dato"])
    note_essences(tx)
    remember_all(tx)
    tx.warn(
        "Your own exports and backups, and the server's logs, may still hold it:"
        " change the secret itself too."
    )
    return {"tachados": sum(map(len, touched.values())), "nodos": list(load(tx, nodes).values())}


def _blank_in_approvals(tx: Tx, line: Row, touched: Touched) -> None:
    """Blank a log line's text in the approvals that copied it.

    An approval copies the request or the task that it answers, and its own line quotes that.
    """
    rows = tx.rows("SELECT texto, alta, baja FROM aprobacion WHERE nodo = %s", line["nodo"])
    leaked = []
    for approval in rows:
        is_its_line = line["alta"] in (approval["alta"], approval["baja"])
        if is_its_line and approval_quote(approval["texto"]) in line["texto"]:
            leaked.append(approval["texto"])
    if line["orden"] == "pedir":
        leaked.append(line["motivo"])
    elif line["tipo"] == "encargo":
        leaked.append(line["texto"])
    for approval in rows:
        copied = [text for text in leaked if f"\n{text}\n" in f"\n{approval['texto']}\n"]
        if copied:
            copied.append(approval_quote(approval["texto"])[1:-1])
            for change in present([approval["alta"], approval["baja"]]):
                _blank_everywhere(tx, copied, touched, change)


def _blank_triggers(tx: Tx, lesson: Lesson, touched: Touched) -> None:
    """Blank the commands that a lesson was given, and those that its corrections took from it."""
    ask = """WITH RECURSIVE heirs (leccion) AS (
            SELECT id FROM dato WHERE id = %s
            UNION SELECT j.por FROM heirs h JOIN dato d ON d.leccion = h.leccion
                JOIN juicio j ON j.dato = d.id AND j.clase IN ('reemplazado', 'objetado'))
        SELECT t.id, t.valor FROM heirs h JOIN rastro t ON t.dato = h.leccion
        WHERE t.clase = 'cuando'"""
    for trace, line in tx.tuples(ask, lesson["id"]):
        if line in lesson["cuando"] or line in lesson["texto"]:
            overwrite(tx, "rastro", trace, "valor", BLANK)
            touched["rastro"].add(trace)


def _bar_from_imports(tx: Tx, rows: Collection[int]) -> None:
    """Keep a sign of what each of these lessons said, so that no import brings it back."""
    ask = "SELECT nodo, id, repo, esencia FROM dato WHERE id IN %s AND id = leccion"
    for node, lesson, repo, said in tx.tuples(ask, rows):
        store_traces(tx, node, [Trace("tachada", repo, said[:BARRED_DIGITS])], lesson)


def blank_record(tx: Tx, record: Reference) -> Blanked:
    """Blank a log line or a fact, and the copies that the same command made of it."""
    table = record.table
    columns = TABLES[table].screened
    ask = f"""SELECT r.*, r.{columns[0]} AS dicho, c.motivo, c.orden
        FROM {table} r JOIN cambio c ON c.id = r.alta WHERE r.id = %s"""
    row = tx.row(ask, record.id)
    if not row:
        remedy = f"{suggest('ver', spoken('NODO'))} shows lines as L7 and facts as #7."
        raise NotFound(f"There is no {record.noun} {record}.", remedy)
    touched: Touched = defaultdict(set)
    if table == "linea":
        _blank_in_approvals(tx, row, touched)
    if row["motivo"] and row["motivo"] in row["dicho"]:
        _blank_everywhere(tx, [row["motivo"]], touched, row["alta"])
    elif row["motivo"] and row["dicho"] in row["motivo"] and row["orden"] == "cerrar":
        _blank_everywhere(tx, [row["motivo"]], touched, row["alta"])  # it quotes the result
    copies = {record.id}
    if table == "dato" and row["leccion"]:
        copies.update(tx.column("SELECT id FROM dato WHERE leccion = %s", row["leccion"]))
        lesson = required_lesson(tx, record.id)
        if not is_over(lesson) and is_protected(tx, lesson):
            require_person(tx, "Blanking a lesson that only a person can withdraw")
        _blank_triggers(tx, lesson, touched)
    elif table == "dato":
        fact = get_fact(tx, record.id)
        require_may_withdraw(tx, fact, facts_about(tx, fact.nodo, fact.predicado))
    if table == "dato":
        close_records(tx, "dato", copies)
    for number, column in itertools.product(copies, columns):
        overwrite(tx, table, number, column, BLANK)
    add_note(tx, row["nodo"], f"Blanked {record}")
    touched[table] |= copies
    return _after_blanking(tx, touched)


def blank_secret(tx: Tx, name: str) -> Blanked:
    """Take a stored secret out of all that was written while the leak check could not know it."""
    name = find_secret(tx, name)["nombre"]
    vault_key(tx)  # or else there would be nothing to look for
    forms = {text: owner for text, owner in known_secrets(tx).items() if owner == name}
    if not forms:
        message = f"The secret {name} is binary or too short to search for."
        raise BadInput(message, "Blank each line by its number.")
    for value, owner in secret_values(tx).items():
        if owner == name:
            forms |= {form.decode(): name for form in wrapped_base64(value.strip())}
    touched: Touched = defaultdict(set)
    _blank_everywhere(tx, with_slugs(forms), touched)
    return _after_blanking(tx, touched)


def _blank_in_names(tx: Tx, touched: Touched) -> None:
    """Blank the credentials that names took from their titles, in another spelling."""
    for node, title in tx.tuples("SELECT nodo, titulo FROM version"):
        for found in unvaulted(tx, title):
            spelled = slug(title[found.start : found.end])
            for table, owner in (("nodo", "id"), ("version", "nodo")):
                ask = f"SELECT id, nombre FROM {table} WHERE {owner} = %s"
                for number, name in tx.tuples(ask, node):
                    if len(spelled) > 3 and spelled in name:
                        new = name.replace(spelled, f"{BLANK}-{node}")
                        overwrite(tx, table, number, "nombre", new)
                        touched[table].add(number)


def blank_credentials(tx: Tx) -> Blanked:
    """Take out all that surely is a password or a token, and leave the text round each."""
    touched: Touched = defaultdict(set)
    _blank_in_names(tx, touched)
    _clean_everywhere(tx, functools.partial(without_credentials, tx), touched)
    return _after_blanking(tx, touched)


class BlankedRow(NamedTuple):
    made: str  # when its change was, as an export writes that: with its id, this tells it apart
    texts: Row


def blanked_rows(tx: Tx) -> dict[tuple[str, int], BlankedRow]:
    """Every row that has a blank in it, by its table and id."""
    found = {}
    for name, table in TABLES.items():
        if not table.screened or name == "nodo":  # which follows its versions
            continue
        columns = ", ".join(f"r.{column}" for column in table.screened)
        change = "r.id" if name == "cambio" else "r.alta"
        ask = f"""SELECT r.id, c.fecha, {columns} FROM {name} r JOIN cambio c ON c.id = {change}
            WHERE INSTR(CONCAT_WS('', {columns}), %s)"""
        for row in tx.rows(ask, BLANK):
            key = (name, row.pop("id"))
            found[key] = BlankedRow(str(exported_value(row.pop("fecha"))), row)
    return found


def _exported_rows(path: str) -> Iterator[tuple[str | None, Row]]:
    """Each line of an export: a table and its row, or else the first or last line as it is."""
    with open(path, "rb") as stream:
        for record in map(json.loads, stream):
            yield record.get("tabla"), record.get("fila", record)


def _edits_to_copy(
    path: str, blanked: Mapping[tuple[str, int], BlankedRow]
) -> dict[tuple[str, int], Row]:
    """The new columns of each row of a copy that has since been blanked, with its keys."""
    dates = {}
    edits = {}
    for table, row in _exported_rows(path):
        if table == "cambio":
            dates[row["id"]] = row["fecha"]
        if table is None or (table, row["id"]) not in blanked:
            continue
        made, texts = blanked[table, row["id"]]
        is_same_row = made == dates.get(row.get("alta", row["id"]))
        if not is_same_row or texts.items() <= row.items():
            continue
        edits[table, row["id"]] = dict(texts)
        if table in ("alias", "fuente"):
            edits[table, row["id"]]["clave"] = name_key(texts.get("nombre") or texts["texto"])
        if table == "version" and not row["baja"]:
            body = json.loads(texts["cuerpo"])
            edits["nodo", row["nodo"]] = head_columns(texts["nombre"], texts["titulo"], body)
    return edits


def blank_in_copy(path: str, blanked: Mapping[tuple[str, int], BlankedRow]) -> None:
    """Bring one of telar's own exports into line. It keeps its date, and can still be restored."""
    edits = _edits_to_copy(path, blanked)
    if not edits:
        return
    made = os.path.getmtime(path)
    previous = ""
    with replacing(path) as stream:
        for table, row in _exported_rows(path):
            line = compact(row)
            if table:
                line = export_line(table, row | edits.get((table, row["id"]), {}), previous)
                previous = f"{table} {row['id']}"
            stream.write(inert(line, in_json=True).encode() + b"\n")
    os.utime(path, (made, made))


def blank_in_copies(call: GuardedCall) -> None:
    """Blank in telar's own exports all that was ever blanked in the database.

    So a run that was killed is made good by the next.
    """
    if not os.path.isdir(home_path("copias")):
        return
    blanked = transact(call, blanked_rows, writing=False, bulk=True)
    with copies_lock():  # which waits for one that is being made
        remove_drafts_of_copies()
        for path in copies_in_home():
            try:
                blank_in_copy(path, blanked)
            except (OSError, ValueError, KeyError, AttributeError):
                call.warnings.append(
                    f"{path} cannot be rewritten, and may still hold it. Delete it."
                )


LINE_OR_FACT = Kind("N", lambda text: reference_in(text) or Reference("linea", whole_number(text)))


def own_new_text(tx: Tx, linea: Reference | None, dato: int | None, **_: object) -> bool:
    return own_new_record(tx, *linea) if linea else own_new_record(tx, "dato", dato)


@command(
    "tachar",
    VAULT,
    GUARDED,
    says("Blanked {tachados} stored text(s)."),
    unless=own_new_text,
    bulk=True,
)
def cmd_tachar(
    call: GuardedCall,
    linea: Reference | None = arg(LINE_OR_FACT),
    dato: int | None = opt("Blank and withdraw this fact instead.", FACT),
    secreto: str | None = opt("Blank this stored secret wherever it was written.", NAME),
    credenciales: bool = opt("Blank all that surely is a password or a token, wherever it is."),
    motivo: str = opt("Why.", REASON),
) -> Blanked:
    """Blank a log line, or a fact, that leaked a secret.

    LINEA is L42 for that line, or '#7' for that fact. The private server's daily copies are blanked
    too. This is the one thing that telar cannot undo. It is itself recorded.

    $ telar tachar L42 --motivo "It held the database password"
    """

    def work(tx: Tx) -> Blanked:
        if secreto is not None:
            return blank_secret(tx, secreto)
        if credenciales:
            return blank_credentials(tx)
        return blank_record(tx, linea or Reference("dato", dato or 0))

    if [linea, dato, secreto, credenciales or None].count(None) != 3:
        remedy = spoken("Give L42 or '#7', --secreto NOMBRE or --credenciales.")
        raise BadInput("Name one thing to blank.", remedy)
    result = call.transact(work)
    blank_in_copies(call)
    return result
