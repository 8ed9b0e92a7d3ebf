"""The `exportar` command: the whole telar, or one repository's lessons as a file to commit."""

import os
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypedDict

from telar import (
    ADMIN,
    NOTHING,
    PATH,
    BadInput,
    Checkout,
    Conflict,
    File,
    GuardedCall,
    Lesson,
    Outcome,
    Tx,
    arg,
    command,
    command_line,
    fact_numbers,
    first_of,
    is_carrier,
    load_lessons,
    opt,
    output_file,
    plural,
    present,
    read_bytes,
    read_text,
    repositories,
    repository,
    row_stands,
    someone,
    spoken,
    storable,
    suggest,
    valid_path,
    write_bytes,
)
from telar_extras.importing import lessons_file
from telar_extras.importing.following import (
    begin_following,
    entries_in,
    follow_files,
    place_of_copy,
    start_of_following,
)
from telar_extras.importing.shelf import Shelf, sign_of, triggers_of, triggers_sign
from telar_extras.importing.versions import (
    Behind,
    Entries,
    Version,
    followed_files,
    latest_versions,
    record_version,
    was_read,
)
from telar_extras.upkeep.export import export


@typing.final
class Exported(TypedDict):
    fichero: str
    filas: int


@typing.final
class ExportedLessons(TypedDict):
    fichero: str
    lecciones: int
    omitidas: int  # those that were imported from other files


class Standing(NamedTuple):
    """A repository's lesson that is in force."""

    number: int
    sign: str
    is_foreign: int  # all that is known of it is that it was imported, and not from this file


def _standing(tx: Tx, repo: str, path: str) -> list[Standing]:
    ask = f"""SELECT r.leccion, MIN(r.valor), MIN(IF(t.id IS NULL,
                c.orden = 'importar' AND {is_carrier("n")},
                c.orden IN ('importar', 'seguir') AND LEFT(t.valor, %(length)s) <> %(start)s))
        FROM dato r STRAIGHT_JOIN cambio c ON c.id = r.alta STRAIGHT_JOIN nodo n ON n.id = r.nodo
        LEFT JOIN rastro t IGNORE INDEX (por_valor) ON t.dato = r.leccion AND t.clase = 'origen'
        WHERE r.leccion IS NOT NULL AND r.repo = %(repo)s AND n.estado <> 'retirado'
        AND {row_stands("r")} GROUP BY r.leccion ORDER BY r.leccion"""
    rows = tx.tuples(ask, repo=repo, start=f"{path}:", length=len(path) + 1)
    return [Standing(number, sign_of(text), is_foreign) for number, text, is_foreign in rows]


def _successors(tx: Tx, lessons: Sequence[int]) -> dict[str, int]:
    """By the sign of each lesson that one of these replaced, however indirectly, that one."""
    ask = """WITH RECURSIVE line (last, leccion) AS (
            SELECT id, id FROM dato WHERE id IN %s
            UNION SELECT l.last, d.leccion FROM line l JOIN juicio j ON j.por = l.leccion
                JOIN dato d ON d.id = j.dato WHERE j.clase = 'reemplazado')
        SELECT d.valor, l.last FROM line l JOIN dato d ON d.id = l.leccion
        WHERE l.leccion <> l.last"""
    return {sign_of(text): last for text, last in tx.tuples(ask, lessons)}


def _refuse_leaks(tx: Tx, said: Mapping[int, object]) -> None:
    """A secret may have been stored before it was put in the vault, or by an earlier release."""
    leaking = [number for number, texts in said.items() if storable(tx, texts) != texts]
    if leaking:
        blanking = suggest("tachar", dato=leaking[0], motivo=..., como=someone(tx))
        message = f"A password or a secret is in {fact_numbers(leaking)}, so nothing was written."
        raise BadInput(message, f"Blank each, as with {blanking}, and write it again without.")


class Rewritten(NamedTuple):
    text: str
    entries: Entries
    left_out: int


def rewritten(tx: Tx, repo: str, path: str, text: str) -> Rewritten:
    """A lessons file, brought up to date.

    An entry keeps its place and its layout, a correction takes the place of what it corrects, and
    new lessons go last. So the diff shows only what was learned.
    """
    blocks = list(lessons_file.blocks_of(text))
    in_file = {sign_of(block.text) for block in blocks if not isinstance(block, str)}
    standing = _standing(tx, repo, path)
    wanted = [own for own in standing if own.sign in in_file or not own.is_foreign]
    waiting: dict[int, Lesson] = load_lessons(tx, (own.number for own in wanted))
    triggers = triggers_of(tx, waiting.values())
    _refuse_leaks(tx, {n: [waiting[n]["texto"], *map(list, triggers[n])] for n in waiting})
    by_sign = _successors(tx, list(waiting)) | {own.sign: own.number for own in wanted}
    entries: Entries = {}

    def item(number: int, old: lessons_file.Item | None = None) -> str:
        said = waiting.pop(number)["texto"]
        entries[sign_of(said)] = triggers_sign(triggers[number])
        if (
            old
            and sign_of(old.text) == sign_of(said)
            and set(old.triggers) == set(triggers[number])
        ):
            return old.source
        return lessons_file.written(said, triggers[number])

    parts = []
    for block in blocks:
        if isinstance(block, str):
            parts.append(block)
        elif by_sign.get(sign_of(block.text)) in waiting:
            parts.append(item(by_sign[sign_of(block.text)], block))
    parts += [item(number) for number in list(waiting)]
    return Rewritten(lessons_file.joined(parts), entries, len(standing) - len(wanted))


def _text_to_update(path: str) -> str:
    """What a file has now, if telar may write it."""
    text = read_text(path)
    if not text.strip():
        return lessons_file.OPENING
    if not lessons_file.is_own(text):
        importing = suggest("importar", path, tipo=spoken("leccion"))
        remedy = f"Name another. To bring its lessons in: {importing}."
        raise Conflict(f"telar did not write {path}, so it was left alone.", remedy)
    if lessons_file.has_conflict(text):
        remedy = f"Keep both sides, and run {suggest('importar', path, actualizar=True)}."
        raise Conflict(f"{path} has an unresolved conflict, so it was left alone.", remedy)
    return text


def _write_lessons(
    call: GuardedCall, path: str, file: File, checkout: Checkout | None
) -> ExportedLessons:
    def plan(tx: Tx) -> Rewritten:
        repo = repository(tx, checkout).key
        shelf = Shelf(tx, repo, None)
        entries = shelf.entries_of(map(shelf.cleaned, entries_in(file.path, text)))
        is_new = text == lessons_file.OPENING
        if not (is_new or was_read(tx, repo, file.path, entries, ("rama", "copia"))):
            remedy = f"Take them in with {suggest('importar', path, actualizar=True)}."
            raise Conflict(
                f"{path} has edits that telar has not read, so it was left alone.", remedy
            )
        return rewritten(tx, repo, file.path, text)

    def record(tx: Tx) -> None:
        repo = repository(tx, checkout).key
        version = Version(0, file.path, "copia", new.entries, is_own=True, place=place)
        last = latest_versions(tx, repo, "copia").get(file.path)
        if last is None or last._replace(id=0) != version:
            record_version(tx, repo, version)
        if file.checkout:
            begin_following(tx, repo, [file.path], start)

    earlier = read_bytes(path)
    text = _text_to_update(path)
    start = start_of_following(file.checkout) if file.checkout else None
    place = place_of_copy(file.checkout, file.path)
    new = call.transact(plan, writing=False)
    if read_bytes(path) != earlier:
        raise Conflict(f"{path} was changed meanwhile, so it was left alone.", "Run it again.")
    line_end = "\r\n" if b"\r\n" in (earlier or b"") else "\n"
    mode = 0o644 if earlier is None else os.stat(path).st_mode & 0o777
    write_bytes(path, new.text.replace("\n", line_end).encode(), mode)
    call.transact(record)
    return {"fichero": path, "lecciones": len(new.entries), "omitidas": new.left_out}


def _own_versions(tx: Tx, repo: str) -> Iterator[list[Version]]:
    """For each followed file in telar's format: its last merged version, and its last copy."""
    copies = latest_versions(tx, repo, "copia")
    for path, merged in latest_versions(tx, repo, "rama").items():
        if own := [last for last in present([merged, copies.get(path)]) if last.is_own]:
            yield own


def export_lessons(call: GuardedCall, path: str) -> ExportedLessons | Outcome[ExportedLessons]:
    def whole(tx: Tx) -> Rewritten:
        repo = repository(tx, checkout).key
        own_path = first_of(versions[0].ruta for versions in _own_versions(tx, repo))
        return rewritten(tx, repo, own_path or "", lessons_file.OPENING)

    file = None if path == "-" else call.around.file(valid_path(path))
    checkout = (file and file.checkout) or call.around.checkout()
    if checkout:
        follow_files(call, checkout, followed_files(call, checkout))
    if file:
        return _write_lessons(call, path, file, checkout)
    text = call.transact(whole, writing=False).text
    with output_file(call, path) as stream:
        stream.write(text.encode())
    return Outcome()


def files_behind(tx: Tx, repos: Iterable[str]) -> Iterator[Behind]:
    for repo in repos:
        for versions in _own_versions(tx, repo):
            path = versions[0].ruta
            standing = _standing(tx, repo, path)
            listed = [version.entries.keys() for version in versions]
            missing = {own.sign for own in standing if not own.is_foreign}.difference(*listed)
            ended = set(listed[0]).intersection(*listed) - {own.sign for own in standing}
            if missing or ended:
                yield {
                    "fichero": path,
                    "repositorio": repositories(tx)[repo].name,
                    "faltan": len(missing),
                    "sobran": len(ended),
                    "orden": command_line("exportar", path, lecciones=True),
                }


def show_exported(result: Exported | ExportedLessons) -> Iterator[str]:
    if "filas" in result:
        yield f"Exported {result['filas']} rows to {result['fichero']}."
        return
    yield f"{result['fichero']} has {plural(result['lecciones'], 'lesson')}. Commit it."
    if result["omitidas"]:
        yield f"  Left out: {result['omitidas']} imported from other files."


@command("exportar", ADMIN, NOTHING, show_exported, bulk=True)
def cmd_exportar(
    call: GuardedCall,
    fichero: str | None = arg(PATH, does=("writes files",)),
    lecciones: bool = opt("Write this repository's lessons, as Markdown to commit."),
) -> Exported | ExportedLessons | Outcome[ExportedLessons]:
    """Write the whole telar as JSON Lines, or its lessons.

    The whole is one snapshot. Secrets stay encrypted, and the key is not included. Once a file of
    lessons is merged, telar follows the changes to it. With no file, it goes to stdout.

    $ telar exportar backup.jsonl
    $ telar exportar LESSONS.md --lecciones
    """
    path = "-" if fichero is None else fichero
    if lecciones:
        return export_lessons(call, path)
    with (
        output_file(call, path) as stream,
        call.console.progress("Exporting", hidden=stream.isatty()) as progress,
    ):
        count = call.transact(lambda tx: export(tx, stream, progress), writing=False, retry=False)
    return Outcome() if path == "-" else Exported(fichero=path, filas=count)
