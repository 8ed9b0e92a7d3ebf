"""The `importar` command."""

import functools
import importlib
import itertools
import os
import re
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, cast

from telar import (
    A_TYPE_OR_LESSON,
    ADMIN,
    BRIEFING_SIZE,
    FILE_OR_FOLDER,
    INPUT_FILE,
    MIB,
    NAME,
    NODE_TYPES,
    NUMBER,
    REMARK,
    Alert,
    BadInput,
    Checkout,
    Commit,
    GuardedCall,
    Input,
    InputFile,
    Kind,
    Need,
    NodeType,
    Row,
    Surroundings,
    Tx,
    arg,
    brief_list,
    chunks,
    command,
    english,
    flag_of,
    general_rules,
    given_values,
    identify,
    one_of,
    opt,
    plural,
    render,
    required_checkout,
    rule_lines,
    section,
    some,
    spoken,
    suggest,
    token,
)
from telar_extras.git.reading import is_partial_clone, read_commits
from telar_extras.importing.history import USUAL_COMMITS, read_history
from telar_extras.importing.importer import PLAN, Imported, Importer
from telar_extras.importing.items import READERS, DateOrder, InputShape, Item, Reader, Reading
from telar_extras.importing.joining.command import Joined, join_export, show_joined
from telar_extras.importing.lessons import (
    ImportedLessons,
    import_lessons,
    is_own_file,
    note_sightings,
    show_imported_lessons,
)
from telar_extras.importing.plan import plan_key, read_plan
from telar_extras.importing.updating import Update
from telar_extras.upkeep.doctor import refresh_statistics
from telar_extras.upkeep.restore import Restored, check_export, restore

# Gives the items of an import. It is called again for each pass over them.
ItemSource = Callable[[Importer], Iterator[Item]]
ZIP_AND_XLS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how a workbook starts
# How JSON starts, after any comment: an object, an array of objects or an empty one, or nothing.
JSON_START = rf"(?:\s|{REMARK})*+(\{{|\[[\[\s]*(\{{|\]\s*$|$)|$)"


def _ask_readers(reading: Reading, shape: InputShape) -> Reader | None:
    for name, shapes in READERS.items():
        if shape in shapes:
            reader: Reader = importlib.import_module(f"telar_extras.importing.{name}")
            if reader.recognises(reading):
                reading.source = reader.FORMAT
                return reader
    return None


def _own_format(record: Row) -> str | None:
    """Whether a record is from a plan or from telar's own export.

    Other tools' records have a `title` too, so with that all its keys must be a plan's.
    """
    if {"titulo", "nombre"} & set(map(token, record)) and "title" not in record:
        return PLAN
    if "title" in record and all(map(plan_key, record)):
        return PLAN
    keys = {key.lower().replace("_", "") for key in record}
    return "telar" if keys & {"telar", "tabla"} and "_type" not in record else None


def _recognise_json(reading: Reading) -> Reader | None:
    file = reading.file
    for line, record in itertools.islice(file.objects(), 5):
        reading.sample = record
        reading.source = _own_format(record) or ""
        if reading.source:
            return None
        if reader := _ask_readers(reading, "json"):
            return reader
        if "title" in record and "id" not in record:  # so the plan's reader says which key is wrong
            reading.source = PLAN
            return None
        if not any(key.startswith("_") for key in record):  # else it may be only a header
            cause = "it is JSON, but its first record is of no format that telar reads"
            remedy = spoken('Each line of a plan has a "title". See `telar importar --help`.')
            raise file.fault(line, cause, remedy)
    raise BadInput(f"{file.name} holds no records.", "Check that the export finished.")


def recognise_format(reading: Reading) -> Reader | None:
    """Set the reading's `source`, and return its reader; None for what telar reads by itself."""
    if not isinstance(reading.input, InputFile):
        reading.source = "git"
        is_checkout = os.path.exists(os.path.join(reading.input.name, ".git"))
        reader = None if is_checkout else _ask_readers(reading, "folder")
        if not (is_checkout or reader):
            name = reading.input.name
            message = (
                f"{name} is not the top of a checkout, and holds no tasks or decision records."
            )
            raise BadInput(
                message,
                f"If it holds lessons: {suggest('importar', name, tipo=spoken('leccion'))}.",
            )
        return reader
    file = reading.file
    if file.first_bytes(4) in ZIP_AND_XLS:
        message = f"{file.name} is a workbook or an archive."
        raise BadInput(message, "Save the sheet as CSV, and import that.")
    if re.match(JSON_START, file.text(1000)):
        return _recognise_json(reading)
    return _ask_readers(reading, "text")


def refuse_unfit_options(
    reading: Reading, reader: Reader | None, update: bool, limit: int | None
) -> None:
    def refuse(cause: str, remedy: str) -> BadInput:
        return BadInput(f"{reading.input.name} was read as {reading.source}, {cause}.", remedy)

    comes_whole = reading.source in ("git", "telar")
    if (limit is not None and reading.source != "git") or (comes_whole and update):
        raise refuse("which does not take that option", spoken("See `telar importar --help`."))
    kinds: Sequence[NodeType] = ["trabajo"] if comes_whole else NODE_TYPES
    if reading.kind and reading.kind not in (reader.KINDS if reader else kinds):
        raise refuse(f"which cannot hold a {english(reading.kind)}", spoken("Leave --tipo out."))
    if reading.source != "csv" and (reading.asked_columns or reading.order):
        raise refuse(spoken("and --columna and --fechas are for a sheet"), "Leave them out.")


def items_of(call: GuardedCall, reading: Reading, reader: Reader) -> ItemSource:
    """Read another tool's file once, before any transaction, and keep its items on disk."""
    import pickle
    import tempfile

    def replay(importer: Importer) -> Iterator[Item]:
        store.seek(0)
        while store.tell() < size:
            yield from pickle.load(store)

    store = call.files.enter_context(tempfile.SpooledTemporaryFile(16 * MIB))  # noqa: SIM115
    for part in chunks(reader.read(reading), 200):
        pickle.dump(part, store)
    size = store.tell()
    if reading.list_name and reading.ids == "global":
        raise BadInput(f"The ids of {reading.source} need no {spoken('--lista')}.", "Leave it out.")
    return replay


def commits_of(call: GuardedCall, reading: Reading, limit: int) -> ItemSource:
    folder = reading.input.name
    checkout = required_checkout(call.around, os.path.abspath(folder))
    commits: list[Commit] | None = []
    if checkout.head:
        commits = read_commits(checkout.folder, f"--max-count={limit or -1}", "HEAD", seconds=600)
    if commits is None and is_partial_clone(checkout):
        raise BadInput(
            f"{folder} is a partial clone, which lacks the lists of files of its past commits.",
            "Import from a full clone, or from one made with `--filter=blob:none`.",
        )
    if commits is None:
        raise BadInput(f"git could not read the history of {folder}.", "Check it with `git log`.")
    tasks = os.path.join(folder, "backlog")
    if os.path.isdir(tasks):
        reading.note(
            f"These are its commits. {suggest('importar', tasks)} brings its Backlog.md tasks."
        )
    note_sightings(reading, checkout)
    return functools.partial(read_history, checkout=checkout, commits=commits)


RULES_ROOM = BRIEFING_SIZE * 2 // 3  # characters that imported rules may take of every briefing


def refuse_too_many_rules(importer: Importer, items: Iterable[Item]) -> None:
    """Refuse an import of more rules than a briefing can carry.

    A briefing never cuts its rules, so a long list of them would crowd out all else.
    """
    new = [item for item in items if item.kind == "regla" and not importer.recognise(item)]
    size = sum(len(item.title) + len(item.body.get("resumen") or "") + 40 for item in new)
    size += len(render(rule_lines(general_rules(importer.tx, importer.reading.checkout))))
    if new and size > RULES_ROOM:
        name = importer.reading.input.name
        raise BadInput(
            f"With the {plural(len(new), 'rule')} of {name}, every briefing would open with about"
            f" {size} characters of rules, and {RULES_ROOM} is the most. Nothing was stored.",
            f"{suggest('importar', name, tipo=spoken('leccion'))}"
            " brings each back only where it matters."
            " Keep as rules the few that hold for every job.",
        )


def store_items(
    call: GuardedCall, reading: Reading, items: ItemSource, update: bool, simulate: bool
) -> Imported:
    """Store an import's items.

    A dry run comes first, without the lock, so that a file that will be refused keeps nobody
    waiting.
    """

    def work(tx: Tx, total: int) -> Imported:
        tx.dry = not tx.writing
        importer = Importer(tx, reading, update)
        if reading.ids != "global":
            importer.find_list(items(importer))
        if reading.kind == "regla" and not importer.is_plan:
            refuse_too_many_rules(importer, items(importer))
        with call.console.progress("Checking" if tx.dry else "Importing") as progress:
            for done, item in enumerate(items(importer)):
                importer.add(item)
                progress(done, total or done + 1000)
        return {**importer.finish(), "simulado": simulate}

    earlier_warnings = len(call.warnings)
    report = call.transact(lambda tx: work(tx, total=0), writing=False)
    if simulate:
        return report
    del call.warnings[earlier_warnings:]
    return call.transact(lambda tx: work(tx, total=report["importados"] + report["existentes"]))


def import_export(call: GuardedCall, file: InputFile, simulate: bool) -> Restored:
    def work(tx: Tx) -> Restored:
        tx.dry = simulate
        return {**restore(tx, file, summary, progress), "simulado": simulate}

    with call.console.progress("Importing") as progress:
        summary = check_export(file, progress)
        return call.transact(work, writing=not simulate)


def show_restored(result: Restored) -> Iterator[str]:
    if "renombrados" in result:
        yield from show_joined(cast(Joined, result))
    elif result["existentes"]:
        yield "This telar already equals that export."
    else:
        verb = "Would restore" if result["simulado"] else "Restored"
        yield f"{verb} {result['importados']} rows."
    commands = [
        f"  {measure['regla']}, {measure['nombre']}: {measure['orden']}"
        for measure in result["medidas"]
    ]
    yield from section("It brings these commands, which `telar verificar` will run", commands)


def update_line(update: Update) -> str:
    line = f"{update['nombre']}: {some(list(map(spoken, update['campos'])))}"
    return f"{line} ({update['motivo']})" if "motivo" in update else line


def _import_summary(result: Imported) -> Iterator[str]:
    verb = "Would import" if result["simulado"] else "Imported"
    nodes = ", ".join(plural(count, english(kind)) for kind, count in result["por_tipo"].items())
    others = f"{plural(result['enlaces'], 'link')}, {plural(result['lineas'], 'log line')}"
    yield f"{verb} from {result['herramienta']}: {nodes or 'nothing new'}; {others}."
    if "trabajo" in result["por_tipo"]:
        parked = f" ({result['aparcados']} parked)" if result["aparcados"] else ""
        over = f"{result['cerrados']} closed, {result['descartados']} discarded"
        yield f"  {result['abiertos']} open{parked}, {over}."
    if result["existentes"]:
        updated = len(result["actualizados"]) or "none"
        yield f"  {result['existentes']} already here; {updated} updated."
    if result["cambiados"] and not result["conflictos"]:
        changed = some(result["cambiados"])
        applying = spoken("--actualizar applies it")
        yield f"  The file may say something else about {changed}; {applying}."
    if result["borrados"]:
        yield f"  {result['borrados']} deleted in the source, and so not imported."
    if result["fechas"]:
        other = {"dia": "mes", "mes": "dia"}[result["fechas"]]
        order = f"{english(result['fechas'])} first"
        yield (
            f"  Dates such as 03/04/2027 were read {order};"
            f" {spoken(f'--fechas {other}')} reads them the other way."
        )
    if result["otros_campos"]:
        fields = some(result["otros_campos"], 20)
        yield f"  Fields with no place here, kept in each node's log: {fields}."
    for warning in result["advertencias"]:
        yield Alert(f"  warning: {warning}")


def show_imported(result: Imported) -> Iterator[str]:
    def arrows(entries: Iterable[Mapping[str, str]]) -> list[str]:
        return [
            " → ".join(spoken(word) if key == "relacion" else word for key, word in entry.items())
            for entry in entries
        ]

    yield from _import_summary(result)
    columns = [f"{header} → {spoken(field)}" for header, field in result["columnas"].items()]
    yield from brief_list("COLUMNAS", columns, 60)
    yield from brief_list("ACTUALIZADOS", list(map(update_line, result["actualizados"])), 40)
    conflicts = list(map(update_line, result["conflictos"]))
    yield from brief_list("CONFLICTOS (changed in the source, and left alone)", conflicts, 40)
    for unmade, what in (
        (result["colgantes"], "dangling, to something that is not in the file"),
        (result["circulares"], "circular"),
        (result["sin_relacion"], "of a kind that telar does not have"),
    ):
        heading = f"{plural(len(unmade), 'link')} {what} (not made; kept in the log)"
        yield from brief_list(heading, arrows(unmade), 40)
    yield from brief_list("RENOMBRADOS", arrows(result["renombrados"]), 40)
    yield from brief_list("SECRETOS", result["secretos"], 40)
    yield from brief_list("NOTAS", result["notas"], 40)


def show_import(result: Restored) -> Iterator[str]:
    if result["formato"] == "telar":
        return show_restored(result)
    if result["formato"] == "lecciones":
        return show_imported_lessons(cast(ImportedLessons, result))
    return show_imported(cast(Imported, result))


def checkout_of_input(around: Surroundings, handed: Input, kind: str | None) -> Checkout | None:
    """The checkout that an input belongs to: the one that it is in, or else the caller's.

    Rules from outside any checkout have none, and are everyone's.
    """
    if handed.name == "stdin" or handed.name.startswith("/dev/"):
        return around.checkout()
    own = around.checkout(os.path.abspath(handed.name))
    return own if own or kind == "regla" else around.checkout()


AN_ORDER = one_of("ORDER", typing.get_args(DateOrder), "what a date starts with")


MAY_BE_A_PERSON = Need(takes_person=True, admit=identify)


@command("importar", ADMIN, MAY_BE_A_PERSON, show_import, bulk=True)
def cmd_importar(
    call: GuardedCall,
    fichero: Input = arg(FILE_OR_FOLDER),
    tipo: NodeType | Literal["leccion"] | None = opt(
        "A sheet: trabajo, recurso or persona. Markdown: leccion, regla or procedimiento.",
        A_TYPE_OR_LESSON,
    ),
    columna: tuple[str, ...] = opt(
        "A sheet: this column is that field; with no header, none is. Repeatable.",
        Kind("FIELD=HEADER"),
    ),
    fechas: DateOrder | None = opt(
        "A sheet: whether 03/04/2027 starts with its dia or its mes.", AN_ORDER
    ),
    actualizar: bool = opt(
        "Also apply what changed in the source, unless it changed or is held here."
    ),
    lista: str | None = opt(
        "Name the file's list, to keep it apart from others with the same ids.", NAME
    ),
    limite: int | None = opt(
        f"How many of a checkout's latest commits; 0 for all.  [default: {USUAL_COMMITS}]", NUMBER
    ),
    unir: bool = opt(
        "Add an export of telar to this one, which has data.",
        needs=Need(takes_person=True),  # who may be known only to the export
        does=("is a person's",),
    ),
    mismo: tuple[str, ...] = opt(
        "With --unir: both mean one thing by this name. Repeatable.", NAME
    ),
    renombra: tuple[str, ...] = opt(
        "With --unir: give the export's another name. Repeatable.", Kind("OLD=NEW")
    ),
    clave: InputFile | None = opt("With --unir: the key file of the export's vault.", INPUT_FILE),
    simular: bool = opt("Report what it would do, and store nothing."),
) -> Restored:
    """Import a backlog, lessons, a plan or a checkout's past.

    FICHERO is an export of Beads, GitHub, Jira, Linear, Asana, Azure DevOps, Redmine, Taskwarrior
    or telar; Task Master's tasks.json, a Backlog.md folder or a Markdown checklist; any CSV with a
    header row; or JSON Lines with titulo and the flags of nuevo as keys. - is stdin. A git
    checkout's top folder brings its commits as closed jobs, and a folder of decision records those.
    It is all or nothing, and a second run adds nothing. An update closes a job whose rules are not
    met only with --como.

    $ telar importar jira.csv --simular
    $ telar importar plan.csv --columna titulo=What --columna estado=Stage --fechas mes
    $ telar importar specs/001-cart/tasks.md --actualizar
    $ telar importar tasks/lessons.md --tipo leccion
    $ telar importar docs/adr
    $ telar importar bens.jsonl --unir --mismo web1 --renombra db=bens-db --como ben
    $ telar importar . --limite 500
    $ echo '{"titulo": "Ship it", "bloqueado_por": "tests"}' | telar importar -
    """
    now = call.transact(lambda tx: tx.now, writing=False)
    reading = Reading(fichero, now, None if tipo == "leccion" else tipo)
    if isinstance(fichero, InputFile):
        fichero.on_odd_encoding = reading.warn
    reading.checkout = checkout_of_input(call.around, fichero, tipo)
    given = given_values(call.values).keys()
    if not unir and given & {"mismo", "renombra", "clave"}:
        raise call.command.usage_error(spoken("--mismo, --renombra and --clave go with --unir."))
    if tipo == "leccion" or (tipo is None and is_own_file(fichero)):
        if unfit := given & {"columna", "fechas", "lista", "limite", "unir"}:
            raise BadInput(
                f"A file of lessons takes no {spoken(flag_of(min(unfit)))}.", "Leave it out."
            )
        return import_lessons(call, reading, actualizar, simular)
    reading.asked_columns = columna
    reading.order = fechas
    reading.list_name = lista
    reader = recognise_format(reading)
    refuse_unfit_options(reading, reader, actualizar, limite)
    if unir and reading.source != "telar":
        message = f"{fichero.name} was read as {reading.source}"
        message += spoken(", and --unir is for telar's exports.")
        raise BadInput(message, spoken("Leave --unir out: any other import adds to what is here."))
    report: Restored
    if unir:
        report = join_export(call, reading.file, mismo, renombra, clave, simular)
    elif reading.source == "telar":
        report = import_export(call, reading.file, simular)
    else:
        if reader:
            items = items_of(call, reading, reader)
        elif reading.source == PLAN:
            reading.checkout = call.around.checkout() or reading.checkout
            items = functools.partial(read_plan, checkout=reading.checkout)
        else:
            items = commits_of(call, reading, USUAL_COMMITS if limite is None else limite)
        report = store_items(call, reading, items, actualizar, simular)
    if report["importados"] > 300 and not simular:
        refresh_statistics(call)
    return report
