"""The doctor, which checks all that should hold of a telar."""

import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypedDict

from telar import (
    ADMIN,
    ALL_JOBS,
    DERIVED,
    EVIDENCE,
    KEY_REMEDY,
    LINE_TYPES,
    NODE_TYPES,
    NOTHING,
    PREDICATES,
    RELATIONS,
    SCHEMA_VERSION,
    SEARCHED,
    SEARCHED_LINES,
    TABLES,
    WAITS,
    Alert,
    Call,
    Clause,
    Conflict,
    GuardedCall,
    Outcome,
    Row,
    TelarError,
    Tx,
    Waits,
    candidates,
    cipher,
    clip,
    close_records,
    column_names,
    command,
    configured_url,
    distinct,
    first_of,
    follow_speech,
    head_columns,
    home_path,
    join_version,
    links,
    opt,
    own_lease,
    packaged,
    plural,
    read_bytes,
    rebuild_index,
    schema,
    select_leases,
    settle_all,
    shell_word,
    some,
    someone,
    spoken,
    sql_list,
    stored_secret_in,
    suggest,
    table_definitions,
    texts_in,
    transact,
    unseal,
    unsettled,
    unvaulted,
    update_node,
    vault_key,
    when,
    words_of,
)
from telar_extras import table_beside
from telar_extras.agents.failures.record import select_failures
from telar_extras.agents.installing import Protection, protections
from telar_extras.upkeep.blanking import screened_texts
from telar_extras.upkeep.daily_copies import Copy, copy_attempt, latest_copy


def refresh_statistics(call: Call) -> None:
    """Have the server measure its tables again.

    After a bulk load the server may still take a table for empty, and plan its joins badly.
    """
    import pymysql

    def work(tx: Tx) -> None:
        if tx.next_id("nodo") > 300:
            with contextlib.suppress(pymysql.MySQLError):  # one that takes no writes may refuse
                tx.tuples(f"ANALYZE NO_WRITE_TO_BINLOG TABLE {', '.join([*TABLES, *DERIVED])}")

    with contextlib.suppress(TelarError):
        transact(call, work, writing=False, bulk=True, retry=False)


Mend = Literal["repair", "backup", "by_hand"]
MENDING: dict[Mend, str] = {
    "repair": "Run `telar doctor --reparar`.",
    "backup": "Put the rows back from a backup, or restore an export into a new telar.",
    "by_hand": "Set it back in SQL; `telar ver NODO --historia` shows what it should be.",
}


class Problem(TypedDict):
    problema: str
    total: int
    casos: list[str]
    remedio: str


class Diagnosis(TypedDict):
    ok: bool
    problemas: list[Problem]
    servidor: str
    esquema: int
    ganchos: list[Protection]  # of the caller's folder; not being guarded is no fault of the telar
    git: str | None  # why git cannot read that folder, if it is a checkout and cannot
    copia: Copy | None  # the private server's latest


class Invariant(NamedTuple):
    """Something that always holds. invariants.toml explains the fields."""

    broken: str
    table: str
    mend: Mend
    where: str
    remedy: str = ""

    def breaches(self, tx: Tx) -> list[int]:
        return tx.column(f"SELECT r.id FROM {self.table} r WHERE {self.where} ORDER BY r.id")


def invariants() -> Iterator[Invariant]:
    pairings = []
    for relation, pairs in RELATIONS.items():
        pairings += [f"{origin} {relation} {target}" for origin, target in pairs]
    slots = []
    for predicate, aspects in PREDICATES.items():
        slots += [f"{predicate}/{aspect}" for aspect in ("", *aspects)]
    for entry in table_beside(__file__, "invariants")["invariant"]:
        where = entry["where"].format(
            node_types=sql_list(NODE_TYPES),
            line_types=sql_list(LINE_TYPES),
            evidence=sql_list(EVIDENCE),
            pairings=sql_list(pairings),
            slots=sql_list(slots),
        )
        yield Invariant(**entry | {"where": where})


class Checkup:
    """Looks for problems in stages. Each runs only if what it rests on is sound."""

    def __init__(self, tx: Tx) -> None:
        self.tx = tx
        self.problems: list[Problem] = []
        self.has_lost_rows = False

    def run(self) -> list[Problem]:
        self._check_schema()
        if self.problems:
            return self.problems
        self._check_invariants()
        self._check_references()
        if not self.has_lost_rows:
            self._check_graph()
            self._check_derived()
        self._check_vault()
        if not self.has_lost_rows:
            self._check_leaks()
        return self.problems

    def _report(
        self, what: str, cases: Iterable[str], mend: Mend = "by_hand", remedy: str = ""
    ) -> None:
        """Record a problem, if it has any cases."""
        found = list(cases)
        if found:
            remedy = remedy or spoken(MENDING[mend])
            problem = Problem(problema=what, total=len(found), casos=found[:20], remedio=remedy)
            self.problems.append(problem)
            self.has_lost_rows |= mend == "backup"

    def _check_schema(self) -> None:
        declared = schema()
        stored = self.tx.stored_columns()
        there = column_names({table: stored.get(table, {}) for table in declared})
        remedy = f"Make the tables match {packaged('schema.sql')}."
        self._report("a missing column", sorted(column_names(declared) - there), remedy=remedy)
        foreign = sorted(there - column_names(declared))
        self._report("a column that is not telar's, and is not exported", foreign, remedy=remedy)

    def _check_invariants(self) -> None:
        for rule in invariants():
            cases = (f"{rule.table} {row}" for row in rule.breaches(self.tx))
            self._report(rule.broken, cases, rule.mend, spoken(rule.remedy))

    def _check_references(self) -> None:
        has_gaps = "SELECT COUNT(*) <> COALESCE(MAX(id), 0) FROM {}"
        gapped = [table for table in TABLES if self.tx.value(has_gaps.format(table))]
        self._report("a table with deleted rows", gapped, "backup")
        for table, definition in table_definitions().items():
            for column, parent in re.findall(r"FOREIGN KEY \((\w+)\) REFERENCES (\w+)", definition):
                ask = f"""SELECT CONCAT('{table} ', r.id)
                    FROM {table} r LEFT JOIN {parent} p ON p.id = r.{column}
                    WHERE p.id IS NULL AND r.{column} IS NOT NULL"""
                self._report(f"a row whose {column} does not exist", self.tx.column(ask), "backup")

    def _check_graph(self) -> None:
        tx = self.tx
        waiting = tx.column("SELECT DISTINCT origen FROM enlace WHERE relacion IN %s", WAITS)
        cycles = []
        for cycle in Waits(links(tx, waiting, WAITS)).cycles():
            cycles.append(
                ", ".join(f"{edge.origin} {edge.relation} {edge.target}" for edge in cycle)
            )
        dropping = suggest("desenlazar", "A", spoken("RELACION"), "B", motivo=..., como=someone(tx))
        self._report("a cycle", cycles, remedy=f"Drop one link with {dropping}.")

    def _check_derived(self) -> None:
        tx = self.tx
        wrong = (change.before.nombre for change in unsettled(tx, tx.column(ALL_JOBS)))
        self._report("a job whose state is not what its links give", wrong, "repair")
        remedy = spoken("Run `telar doctor --reindexar`.")
        self._report("a record that search cannot find", _unindexed(tx), remedy=remedy)
        stale = (f"{spoken('nodo')} {node}" for node in _stale_heads(tx))
        self._report("a node whose keys do not match its version", stale, "repair")

    def _check_leaks(self) -> None:
        """Report secrets that got in before the leak check knew of them, or while it was off."""
        tx = self.tx
        credentials = []
        secrets = defaultdict(list)
        for label, value in _all_that_was_said(tx):
            for text in texts_in(value):
                if name := stored_secret_in(tx, text):
                    secrets[name].append(label)
                elif unvaulted(tx, text):
                    credentials.append(label)
        for name, rows in secrets.items():
            blanking = suggest("tachar", secreto=name, motivo=..., como=someone(tx))
            remedy = f"Blank it with {blanking}, and then change it."
            self._report(f"the secret {name}, in plain text", distinct(rows), remedy=remedy)
        if credentials:
            blanking = suggest("tachar", credenciales=True, motivo=..., como=someone(tx))
            remedy = f"Blank them with {blanking}, and then change them."
            self._report(
                "a password or a token, in plain text", distinct(credentials), remedy=remedy
            )

    def _check_vault(self) -> None:
        path = home_path("clave")
        if os.path.exists(path) and os.stat(path).st_mode & 0o077:
            remedy = f"Run `chmod 600 {shell_word(path)}`."
            self._report("a key file that others can read", [path], remedy=remedy)
        if not self.tx.value("SELECT 1 FROM secreto LIMIT 1"):
            return
        try:
            box = cipher(vault_key(self.tx))
        except TelarError as error:
            self._report("no key for the vault", [error.message], remedy=spoken(KEY_REMEDY))
            return
        for secret in self.tx.rows("SELECT * FROM secreto WHERE baja IS NULL"):
            try:
                unseal(box, secret)
            except TelarError as error:
                what = "a secret that cannot be decrypted"
                self._report(what, [secret["nombre"]], remedy=error.remedy)


def _row_label(table: str, number: int) -> str:
    return {"linea": f"L{number}", "dato": f"#{number}"}.get(table, f"{table} {number}")


def _all_that_was_said(tx: Tx) -> Iterator[tuple[str, object]]:
    """Each stored text that someone typed or a program printed, with the name of its row."""
    for table in TABLES:
        for number, _, value in screened_texts(tx, table):
            yield _row_label(table, number), value
    for failure in select_failures(tx, "TRUE"):
        yield f"{spoken('fallo')} {failure.numero}", failure.cuerpo


def _stale_heads(tx: Tx) -> dict[int, Row]:
    """The nodes whose keys do not match their present version, with what they should be."""
    stale = {}
    ask = f"""SELECT n.id, v.nombre, v.titulo, v.cuerpo, n.clave, n.clave_titulo, n.general
        FROM nodo n {join_version("n", "v")}"""
    for number, name, title, body, key, title_key, general in tx.stream(ask):
        head = head_columns(name, title, json.loads(body))
        if head != {"nombre": name, "clave": key, "clave_titulo": title_key, "general": general}:
            stale[number] = head
    return stale


def _unindexed(tx: Tx) -> Iterator[str]:
    """Of some 20 records of each table, spread over it, those that the index does not yield."""
    samples = {
        "nodo": f"""SELECT n.id, n.tipo, v.titulo FROM nodo n {join_version("n", "v")}
            WHERE n.id IN %s""",
        "dato": "SELECT id, 'dato', valor FROM dato WHERE id IN %s",
        "linea": f"SELECT id, 'linea', texto FROM linea WHERE id IN %s AND {SEARCHED_LINES}",
    }
    for table, ask in samples.items():
        last = tx.next_id(table) - 1
        for number, kind, text in tx.tuples(ask, list(range(last, 0, -(last // 20 + 1)))):
            terms = Clause(" ".join(words_of(text)[:4])).terms
            if terms and kind in SEARCHED and (kind, number) not in candidates(tx, terms, [kind]):
                yield f"{table} {number}"


def _check_copies(call: Call) -> Copy | None:
    """The latest daily copy, with a warning if the last try at one failed."""
    if call.caller.url or configured_url():
        return None
    error = (read_bytes(copy_attempt()) or b"").decode(errors="replace")
    if error:
        again = spoken("`telar servidor copiar` tries again.")
        call.warnings.append(f"The last daily copy failed ({clip(error, 300)}). {again}")
    return latest_copy()


def diagnose(tx: Tx, guarded: list[Protection], git_fault: str | None) -> Outcome[Diagnosis]:
    problems = Checkup(tx).run()
    result: Diagnosis = {
        "ok": not problems,
        "problemas": problems,
        "servidor": tx.value("SELECT VERSION()"),
        "esquema": SCHEMA_VERSION,
        "ganchos": guarded,
        "git": git_fault,
        "copia": _check_copies(tx.call),
    }
    if not problems:
        return Outcome(result)
    message = f"The doctor found {plural(len(problems), 'problem')}."
    return Outcome(result, Conflict(message, "The report gives the remedy for each."))


def repair(tx: Tx) -> None:
    """Close the records that cannot stand, and work out again what is derived. None is deleted."""
    for rule in invariants():
        breaches = rule.breaches(tx) if rule.mend == "repair" else []
        if breaches:
            close_records(tx, rule.table, breaches)
    for number, head in _stale_heads(tx).items():
        update_node(tx, [number], **head)
    settle_all(tx)


def show_diagnosis(result: Diagnosis) -> Iterator[str]:
    verdict = " All is well with the data." if result["ok"] else ""
    yield f"Connected to {result['servidor']}, schema version {result['esquema']}.{verdict}"
    if result["copia"]:
        yield f"The latest copy is {result['copia']['ruta']}, of {when(result['copia']['fecha'])}."
    if result["git"]:
        yield Alert(result["git"])
    for client in result["ganchos"]:
        state = "guarded" if client["protegido"] else f"not guarded: {client['detalle']}"
        yield f"In this folder, {client['cliente']} is {state}."
    for problem in result["problemas"]:
        yield Alert(f"- {problem['problema']} ({problem['total']}): {some(problem['casos'], 5)}")
        yield f"  {problem['remedio']}"


def _follow_last_claim(tx: Tx) -> None:
    """`doctor` is spelt alike in both languages, and whoever runs it seldom holds a job."""
    anyones = select_leases(tx, "r.id = (SELECT MAX(id) FROM reserva)")
    follow_speech(own_lease(tx) or first_of(anyones))


@command("doctor", ADMIN, NOTHING, show_diagnosis, bulk=True)
def cmd_doctor(
    call: GuardedCall,
    reparar: bool = opt("First mend what can be worked out again."),
    reindexar: bool = opt("First rebuild the search index from the records."),
) -> Outcome[Diagnosis]:
    """Check the schema, the key and every invariant.

    It also looks for passwords and secrets in what is stored. Exit 0 if all is well, else 4 with a
    remedy for each problem. It says too whether each agent client here is guarded when it starts
    in this folder, and where the private server's latest copy is.

    $ telar doctor
    """
    refresh_statistics(call)
    with contextlib.suppress(TelarError):  # that table may be what is damaged
        call.transact(_follow_last_claim, writing=False)
    if reparar:
        call.transact(repair)
    if reindexar:
        call.transact(rebuild_index)
    guarded = protections(call.around)
    git_fault = call.around.git_fault()
    return call.transact(lambda tx: diagnose(tx, guarded, git_fault), writing=False)
