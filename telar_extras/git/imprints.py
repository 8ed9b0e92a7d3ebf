"""A small fingerprint of a job's change, taken when it closes.

It is of content, so it finds the change after a merge, a squash or a rebase, and in a clone that
never had the job's commits.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, TypedDict

from telar import (
    Call,
    Checkout,
    Place,
    Trace,
    Tx,
    Worked,
    digest,
    distinct,
    folder_of,
    grouped,
    integration_of,
    machine_name,
    spot,
)
from telar_extras.git.blobs import Edit, Marks, Versions, blobs_in, edits_in, start_log
from telar_extras.git.reading import filtered_files, uncommitted

MOST_IMPRINTED = 20  # files of one job
MOST_MARKS = 8  # of what it put in one file, and of what it took out
LONGEST_PATH = 1000


class FileImprint(TypedDict):
    antes: str | None  # the id of the file's version before the job; None if there was no file
    despues: str | None  # and after it
    puestas: list[int]  # some marks that it has only after
    quitadas: list[int]  # and some that it had only before


class Imprint(TypedDict):
    """What a trace of class `obra` holds."""

    lugar: Place  # where the work was
    clon: str  # the main checkout there, which has its branch even when its worktree has gone
    base: str | None  # the commit that it began from
    desde: int  # when, in seconds
    sin_commit: list[str]
    ficheros: dict[str, FileImprint]


class Imprinted(NamedTuple):
    """A closed job that has an imprint."""

    job: int
    integration: str | None  # as in a Node
    days_closed: int
    imprint: Imprint


def imprinted_jobs(tx: Tx, jobs: Collection[int], repo: str) -> dict[int, Imprinted]:
    """Those of these jobs that are closed, and left an imprint in that repository."""
    ask = f"""SELECT n.id, TIMESTAMPDIFF(DAY, n.cerrado, %s), t.valor, {integration_of("n")}
        FROM nodo n STRAIGHT_JOIN rastro t IGNORE INDEX (por_valor) ON t.nodo = n.id
        WHERE n.id IN %s AND n.cerrado IS NOT NULL AND NOT n.descartado
        AND t.clase = 'obra' AND t.repo = %s ORDER BY t.id"""
    rows = tx.tuples(ask, tx.now, jobs, repo) if jobs else []
    latest = {
        job: Imprinted(job, integration, days, json.loads(imprint))
        for job, days, imprint, integration in rows
    }
    return {job: found for job, found in latest.items() if found.imprint}  # else it is void


def _sample(marks: Iterable[int]) -> list[int]:
    return sorted(marks)[:MOST_MARKS]


def _added(versions: Versions, edits: Sequence[Edit], forwards: bool) -> Marks:
    """All the marks that these edits put in a file; or, not `forwards`, took out of it."""
    added = Marks(set(), set())
    for edit in edits:
        old = versions.marks(edit.old if forwards else edit.new)
        new = versions.marks(edit.new if forwards else edit.old)
        if old and new:
            added.lines.update(new.lines - old.lines)
            added.joints.update(new.joints - old.joints)
    return added


def _file_imprint(
    versions: Versions, edits: Sequence[Edit], last: str | None
) -> FileImprint | None:
    """That of a job's edits to a file which ended as `last`, unless nothing of them is left.

    Only its own edits count, since it may have merged others' lines between them.
    """
    first = edits[0].old
    if first == last:
        return None
    imprint = FileImprint(antes=first, despues=last, puestas=[], quitadas=[])
    before = versions.marks(first)
    after = versions.marks(last)
    if before and after:
        put = _added(versions, edits, forwards=True)
        taken = _added(versions, edits, forwards=False)
        new_lines = (put.lines & after.lines) - before.lines
        new_joints = (put.joints & after.joints) - before.joints
        old_lines = (taken.lines & before.lines) - after.lines
        old_joints = (taken.joints & before.joints) - after.joints
        imprint["puestas"] = _sample(new_lines or new_joints)
        imprint["quitadas"] = _sample(old_lines or old_joints)
    has_survived = imprint["puestas"] or last == edits[-1].new
    return imprint if has_survived else None


class Workplace(NamedTuple):
    """Where a job's change is. Its place's `pendientes` are still not committed."""

    checkout: Checkout
    place: Place


def workplace_of(call: Call, worked: Worked) -> Workplace | None:
    """Where a job last changed anything, if this machine can see that."""
    for work in reversed(worked.found):
        if work.commits or work.files:
            return Workplace(work.checkout, work.place)
    changed = [visit.place for visit in worked.visits if visit.clase == "cambios"]
    if not changed:
        return None
    place = changed[-1]
    for work in worked.found:
        if spot(work.place) == spot(place):
            return Workplace(work.checkout, work.place)
    there = call.around.checkout(place["carpeta"]) if place["maquina"] == machine_name() else None
    if there and (place["carpeta"], place["rama"]) == (there.folder, there.branch):
        left = place.get("pendientes", {}).keys() & (uncommitted(there) or {}).keys()
        pending = dict.fromkeys(sorted(left), "")
        return Workplace(there, {**place, "commit": there.head, "pendientes": pending})
    here = call.around.checkout()  # which may have its commits
    return here and Workplace(here, {**place, "pendientes": {}})


def _began(worked: Worked, place: Place) -> int:
    starts = [visit.place for visit in worked.visits if "desde" in visit.place]
    here = [start for start in starts if folder_of(start) == folder_of(place)]
    return int(min((start["desde"] for start in here or starts), default=0))


def take_imprint(workplace: Workplace, worked: Worked, traces: Sequence[Trace]) -> Imprint | None:
    """That of the files and commits in `traces`, unless they come to no change."""
    checkout, place = workplace
    commits = distinct(trace.valor for trace in traces if trace.clase == "commit")
    files = {trace.valor for trace in traces if trace.clase == "fichero"}
    pending = [path for path in place.get("pendientes", ()) if path in files]
    edits: list[Edit] = []
    if commits:
        log = start_log(checkout.folder, "--ignore-missing", "--no-walk=unsorted", *commits, "--")
        edits += edits_in(log.output() or "")
    # What git would store of a filtered file, such as one of LFS, is not what the disk has.
    on_disk = set(pending) - filtered_files(checkout, pending)
    changed = files.intersection(edit.path for edit in edits) | on_disk
    paths = sorted((path for path in changed if len(path) <= LONGEST_PATH), key=digest)
    paths = paths[:MOST_IMPRINTED]
    last: dict[str, str | None] = {}
    if place["commit"]:
        committed = blobs_in(checkout.folder, place["commit"], paths)
        if committed is None:
            return None
        last |= committed
    versions = Versions(checkout)
    for path in on_disk.intersection(paths):
        edits.append(Edit("", place["commit"], path, last.get(path), versions.on_disk(path)))
        last[path] = edits[-1].new
    by_file = grouped((edit for edit in edits if edit.path in paths), lambda edit: edit.path)
    wanted = list(last.values())
    for its_edits in by_file.values():
        wanted += [*(edit.old for edit in its_edits), *(edit.new for edit in its_edits)]
    versions.read(wanted)
    imprints = {}
    for path, its_edits in sorted(by_file.items()):
        if imprint := _file_imprint(versions, its_edits, last.get(path)):
            imprints[path] = imprint
    if not imprints:
        return None
    return {
        "lugar": Place(
            maquina=place["maquina"],
            carpeta=place["carpeta"],
            repositorio=place["repositorio"],
            rama=place["rama"],
            commit=place["commit"],
        ),
        "clon": checkout.main,
        "base": edits[0].parent,
        "desde": _began(worked, place),
        "sin_commit": [path for path in pending if path in imprints],
        "ficheros": imprints,
    }
