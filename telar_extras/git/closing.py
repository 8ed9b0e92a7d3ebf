"""The lessons that a job which has just closed may have made false."""

import contextlib
from collections.abc import Iterable, Mapping

from telar import (
    Aftermath,
    Call,
    Checkout,
    Home,
    Lesson,
    Node,
    ToReview,
    Trace,
    Tx,
    Unavailable,
    load_lessons,
    missing_files,
    repository,
    rows_of,
    rule_on,
    suggested_line,
    transact,
)
from telar_extras.git.departures import departures_in
from telar_extras.git.lessons import check_against_code, files_meant
from telar_extras.memory.finding import lessons_about

MOST_TO_REVIEW = 5


def deleted_files(call: Call, checkout: Checkout, changed: Iterable[Trace]) -> dict[str, str]:
    """The last name of each of these files that is gone, by every name that it has had."""
    last_names: dict[str, str] = {}
    for file in changed:
        if not checkout.has(file.valor):
            former = departures_in(call.around, checkout).former_names(file.valor)
            last_names |= dict.fromkeys([file.valor, *former], file.valor)
    return last_names


def suspect_lessons(
    tx: Tx, job: int, checkout: Checkout, aftermath: Aftermath, deleted: Iterable[str]
) -> list[Lesson]:
    """The lessons that a job met or whose file it deleted, and that it left open."""
    repo = repository(tx, checkout).key
    files = [Trace("fichero", repo, path) for path in deleted]
    about_deleted = list(lessons_about(tx, [], files, Home([repo]))) if files else []
    answered = """SELECT d.leccion FROM cambio c FORCE INDEX (por_trabajo)
        STRAIGHT_JOIN juicio j ON j.alta = c.id STRAIGHT_JOIN dato d ON d.id = j.dato
        WHERE c.trabajo = %s AND j.clase IN ('confirmado', 'objetado')"""
    settled = {*aftermath.vouched, *tx.column(answered, job)}
    suspects = [*about_deleted[:50], *sorted(aftermath.met)]
    return list(load_lessons(tx, (number for number in suspects if number not in settled)).values())


def own_lessons_now(call: Call, aftermath: Aftermath) -> tuple[list[Lesson], list[Lesson]]:
    """Of a job's lessons that its closing did not write: those to anchor anew, and the others.

    The code as the job leaves it is what its lessons are true of. But if it has since deleted or
    renamed a lesson's file, or left its branch, a new anchor would hide that.
    """
    vouched, written, confirmed, _, _ = aftermath
    lessons = [lesson for number, lesson in vouched.items() if number not in written]
    check_against_code(call, (lesson for lesson in lessons if lesson["id"] not in confirmed))
    intact = []
    overtaken = []
    for lesson in lessons:
        if all(note["clase"] == "reescrito" for note in lesson["codigo"]):
            intact.append(lesson)
        else:
            overtaken.append(lesson)
    return intact, overtaken


def _why_in_doubt(lesson: Lesson, aftermath: Aftermath, deleted: Mapping[str, str]) -> str | None:
    for path in missing_files(lesson["codigo"]):
        if deleted.get(path, path) != path:
            return f"deleted {deleted[path]}, which was {path}"
        is_their_folder = path.endswith("/") and any(file.startswith(path) for file in deleted)
        if path in deleted or is_their_folder:
            return f"deleted {path}"
    changed = {file.valor for file in aftermath.changed}
    files = [path for path in files_meant(lesson, changed) if not path.endswith("/")]
    moved = {note["fichero"] for note in lesson["codigo"] if note["clase"] == "renombrado"}
    if lesson["id"] in aftermath.met and set(files) - moved:
        return f"was shown it, and then changed {min(set(files) - moved)}"
    return None


def put_in_doubt(
    call: Call, job: Node, checkout: Checkout, aftermath: Aftermath, overtaken: list[Lesson]
) -> list[ToReview]:
    """Name the lessons that a job's work may have made false. One whose file is gone is marked.

    `overtaken` are those of its own to consider, which have been checked against the code.
    """

    def read(tx: Tx) -> list[Lesson]:
        return suspect_lessons(tx, job.id, checkout, aftermath, deleted)

    def work(tx: Tx) -> None:
        tx.job = job.id
        for lesson in gone:
            for row in rows_of(tx, lesson)[:1]:
                rule_on(tx, row, "en_duda", why=f"{job.nombre} {reasons[lesson['id']]}")

    deleted = deleted_files(call, checkout, aftermath.changed)
    suspects = []
    if deleted or aftermath.met:
        with contextlib.suppress(Unavailable):  # the job is closed all the same
            suspects = transact(call, read, writing=False)
    check_against_code(call, suspects)
    standing = [lesson for lesson in suspects + overtaken if lesson["estado"] != "no_vigente"]
    reasons = {lesson["id"]: _why_in_doubt(lesson, aftermath, deleted) for lesson in standing}
    doubted = [lesson for lesson in standing if reasons[lesson["id"]]]
    gone = [lesson for lesson in doubted if missing_files(lesson["codigo"])]
    if gone:
        with contextlib.suppress(Unavailable):
            transact(call, work, writing=True)
    return [
        {
            "id": lesson["id"],
            "texto": lesson["texto"],
            "por": f"this job {reasons[lesson['id']]}",
            "ordenes": [
                suggested_line("retractar", lesson["id"], motivo=...),
                suggested_line("leccion", ..., reemplaza=lesson["id"]),
                suggested_line("confirmar", lesson["id"]),
            ],
        }
        for lesson in doubted[:MOST_TO_REVIEW]
    ]
