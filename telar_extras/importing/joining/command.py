"""`importar EXPORT --unir`: who may, and what they are told."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypedDict

from telar import (
    SOMEONE,
    TABLES,
    Alert,
    BadInput,
    Call,
    GuardedCall,
    InputFile,
    Measure,
    NeedsPerson,
    Progress,
    TelarError,
    Tx,
    brief_list,
    confinement_of,
    english,
    find,
    load,
    lookup,
    name_key,
    parse_key,
    people_names,
    plural,
    some,
    spoken,
    transact,
    usable,
)
from telar_extras.importing.joining.foreign import Foreign, refuse_if_huge
from telar_extras.importing.joining.join import Join
from telar_extras.importing.joining.names import Renaming, Wishes
from telar_extras.upkeep.restore import Restored, check_export

JOINING = "unir"  # the command under which a join's own change is recorded


class GeneralRule(TypedDict):
    nombre: str
    titulo: str
    repositorio: str | None  # the only one that it holds in, if any


class Joined(Restored):
    """`importados` and `existentes` count rows."""

    por_tipo: dict[str, int]  # the nodes and lessons that are new here
    mismos: list[str]  # the nodes that both telars had
    lecciones_mismas: int
    renombrados: list[Renaming]
    reglas_generales: list[GeneralRule]
    secretos: list[str]
    secretos_sin_clave: list[str]
    remedios: list[str]  # what would bring those
    textos_renumerados: int
    textos_tachados: int


class Simulated(Exception):
    """It undoes a join's transaction. A join reads back what it stores, so it cannot run dry."""

    def __init__(self, report: Joined) -> None:
        self.report = report


def _keys_in(file: InputFile | None) -> list[bytes]:
    try:
        return (
            [parse_key(line, file.name) for line in file.text(100_000).split() or [""]]
            if file
            else []
        )
    except TelarError as error:
        raise BadInput(error.message, "Give the file `clave` of the export's TELAR_HOME.") from None


def _joiner(tx: Tx, call: GuardedCall, foreign: Foreign) -> tuple[int | None, int | None]:
    """The id of the person who joins: here, or else in the export."""
    name = call.person if call.person not in (None, SOMEONE) else call.console.person
    theirs = [row for row in foreign.nodes.values() if row["tipo"] == "persona"]
    if name is None:
        known = [row["nombre"] for row in theirs if row["estado"] == "vigente"]
        raise NeedsPerson(
            "Joining two telars is a person's act.", "", personas=known[:6] or people_names(tx)
        )
    for row in theirs:
        if row["clave"] == name_key(name) and not lookup(tx, name):
            return None, row["id"]
    return usable(tx, find(tx, name, "persona")).id, None


def _report(tx: Tx, join: Join, is_simulated: bool) -> Joined:
    numbering = join.numbering
    new_nodes = numbering.new_rows("nodo")
    counts = Counter(row["tipo"] for row in new_nodes)
    ask = "SELECT COUNT(DISTINCT leccion) FROM dato WHERE leccion >= %s"
    counts["leccion"] = tx.value(ask, numbering.first_new["dato"])
    new_rules = [numbering.ids["nodo"][row["id"]] for row in new_nodes if row["tipo"] == "regla"]
    measures: list[Measure] = []
    general: list[GeneralRule] = []
    for rule in load(tx, [*new_rules, *join.edited]).values():
        if rule.tipo == "regla" and rule.estado == "vigente":
            measures += [{**own, "regla": rule.nombre} for own in rule.cuerpo.get("medidas", ())]
            if rule.cuerpo["general"]:
                where = confinement_of(tx, rule)
                general.append({"nombre": rule.nombre, "titulo": rule.titulo, "repositorio": where})
    return {
        "formato": "telar",
        "importados": join.row_count,
        "existentes": sum(
            len(numbering.ids[table]) - len(numbering.new_rows(table)) for table in TABLES
        ),
        "por_tipo": dict(+counts),
        "mismos": [join.heads.shared[node].nombre for node in join.found_same | join.said_same],
        "lecciones_mismas": join.same_lessons,
        "renombrados": join.naming.renamings,
        "medidas": measures,
        "reglas_generales": general,
        "secretos": join.secrets.brought,
        "secretos_sin_clave": join.secrets.left,
        "remedios": join.secrets.remedies,
        "textos_renumerados": join.translation.renumbered,
        "textos_tachados": join.translation.blanked,
        "simulado": is_simulated,
    }


def _stage(progress: Progress, start: int, end: int) -> Progress:
    """The progress of a stage that goes from one percentage of the whole to another."""
    return lambda done, total: progress(start * total + (end - start) * done, 100 * total)


def join_export(
    call: GuardedCall,
    file: InputFile,
    same: Sequence[str],
    renamings: Sequence[str],
    key_file: InputFile | None,
    simulate: bool,
) -> Joined:
    def work(tx: Tx) -> Joined:
        here, there = _joiner(tx, call, foreign)
        join = Join(tx, foreign, wishes, keys)
        tx.person = join.numbering.ids["nodo"][there] if there else here
        if join.row_count:
            join.store(_stage(progress, 30, 100), simulate)
        report = _report(tx, join, simulate)
        if simulate:
            raise Simulated(report)
        return report

    refuse_if_huge(file)
    keys = _keys_in(key_file)
    joining = Call(JOINING, call.caller)
    joining.warnings = call.warnings
    with call.console.progress("Joining") as progress:
        check_export(file, _stage(progress, 0, 60))
        foreign = Foreign(file, _stage(progress, 20, 30))
        wishes = Wishes(foreign, same, renamings)
        try:
            return transact(joining, work, writing=True, bulk=True)
        except Simulated as simulated:
            return simulated.report


def _summary(result: Joined) -> Iterator[str]:
    if not result["importados"]:
        yield "This telar already has all that it can take from that export."
        return
    verb = "Would join" if result["simulado"] else "Joined"
    news = ", ".join(plural(count, english(kind)) for kind, count in result["por_tipo"].items())
    yield f"{verb} {news or 'no new node'}; {plural(result['importados'], 'row')} in all."
    if result["mismos"]:
        yield f"  In both, and now one: {some(result['mismos'])}."
    if result["lecciones_mismas"]:
        yield f"  In both, and kept once: {plural(result['lecciones_mismas'], 'lesson')}."
    if result["textos_renumerados"]:
        texts = plural(result["textos_renumerados"], "text")
        yield f"  In {texts}, #N or LN now has the number that its record has here."
    if result["textos_tachados"]:
        yield Alert(
            f"  A password or a secret was blanked in {plural(result['textos_tachados'], 'text')}."
        )
    if result["secretos"]:
        yield f"  Secrets, now under this vault's key: {some(result['secretos'])}."


def show_joined(result: Joined) -> Iterator[str]:
    yield from _summary(result)
    if result["secretos_sin_clave"]:
        yield Alert(f"  Secrets left, for want of a key: {some(result['secretos_sin_clave'], 50)}.")
        yield "  To bring them, do this and then join again:"
        yield from (f"  - {remedy}" for remedy in result["remedios"])
    renamed = [
        f"{spoken(own['tipo'])} {own['origen']} → {own['nombre']}" for own in result["renombrados"]
    ]
    yield from brief_list("RENOMBRADOS", renamed, 200)
    rules = []
    for rule in result["reglas_generales"]:
        where = f", in {rule['repositorio']}" if rule["repositorio"] else ""
        rules.append(f"{rule['titulo']} [{rule['nombre']}{where}]")
    yield from brief_list("These rules now govern everyone's jobs", rules, 200)
