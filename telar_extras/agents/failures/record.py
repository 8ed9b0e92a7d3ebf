"""The failures that are known, in table `fallo`."""

import json
from datetime import datetime
from typing import Literal, NamedTuple, TypedDict

from telar import Recurring, Tx, compact, machine_name, repositories, without_credentials
from telar_extras.agents.failures.errors import command_form, error_key
from telar_extras.agents.failures.redaction import Redaction

FailureState = Literal["visto", "repetido", "curado", "descartado"]
MOST_FAILURES = 3  # in a briefing


class Meeting(TypedDict):
    """One job's meeting with an error."""

    trabajo: int
    reserva: int
    orden: str
    cuenta: bool  # not yet, for what may be the agent's own slip
    quedan: int  # how many more of its calls are watched


class FailureStory(TypedDict):
    """What column fallo.cuerpo holds."""

    error: str
    orden: str
    forma: str
    trabajos: int
    encuentros: list[Meeting]  # the latest
    arreglos: dict[str, tuple[int, str]]  # by its form, the votes for what worked, and an example
    pases: list[int]  # the jobs in which its form has passed since it was last met


class KnownFailure(NamedTuple):
    numero: int
    repo: str
    maquina: str
    clave: str
    estado: FailureState
    fecha: datetime
    cuerpo: FailureStory


def redact_stored_failures(tx: Tx) -> None:
    """Drop from the failures that an earlier release stored all that is no longer kept."""

    def redacted(line: str) -> str:
        import shlex

        try:
            return redaction.line(shlex.split(line))
        except ValueError:  # it was cut inside a quote
            return redaction.line([word.strip("'") for word in line.split()])

    for failure in select_failures(tx, "TRUE"):
        redaction = Redaction()
        story = failure.cuerpo
        story["orden"] = redacted(story["orden"])
        story["forma"] = command_form(story["orden"].split())
        for meeting in story["encuentros"]:
            meeting["orden"] = redacted(meeting["orden"])
        fixes = list(story["arreglos"].values())
        story["arreglos"] = {}
        for votes, line in fixes:
            vote_for_fix(story, redacted(line), votes)
        error = without_credentials(tx, redaction.masked(story["error"]))
        key = failure.clave if error == story["error"] else error_key(error)
        story["error"] = error
        tx.write("DELETE FROM fallo WHERE numero = %s", failure.numero)
        row = tuple(failure._replace(clave=key))[:-1]
        insert = f"INSERT IGNORE INTO fallo ({', '.join(KnownFailure._fields)}) VALUES %s"
        tx.write(insert, (*row, compact(story)))


def select_failures(tx: Tx, where: str, *values: object) -> list[KnownFailure]:
    rows = tx.rows(f"SELECT {', '.join(KnownFailure._fields)} FROM fallo WHERE {where}", *values)
    return [KnownFailure(**row | {"cuerpo": json.loads(row["cuerpo"])}) for row in rows]


def as_recurring(tx: Tx, failure: KnownFailure) -> Recurring:
    story = failure.cuerpo
    votes, fix = max(story["arreglos"].values(), default=(0, ""))
    return {
        "id": failure.numero,
        "error": story["error"],
        "orden": story["orden"],
        "despues": fix if votes >= 2 else None,
        "trabajos": story["trabajos"],
        "repositorio": repositories(tx)[failure.repo].name if failure.repo else None,
        "maquina": failure.maquina,
        "fecha": failure.fecha,
    }


def recurring_here(tx: Tx, repo: str) -> list[Recurring]:
    """The few failures that recur in a repository on this machine, and have met the most jobs."""
    here = "repo = %s AND maquina = %s AND estado = 'repetido' ORDER BY fecha DESC LIMIT 20"
    found = [
        as_recurring(tx, failure) for failure in select_failures(tx, here, repo, machine_name())
    ]
    return sorted(found, key=lambda failure: -failure["trabajos"])[:MOST_FAILURES]


def vote_for_fix(story: FailureStory, line: str, votes: int) -> None:
    """Count a command as a likely fix of a failure. Only the five with most votes are kept."""
    fixes = story["arreglos"]
    form = command_form(line.split())
    earlier, _ = fixes.get(form, (0, ""))
    fixes[form] = (earlier + votes, line)
    story["arreglos"] = dict(sorted(fixes.items(), key=lambda fix: -fix[1][0])[:5])


def all_recurring(tx: Tx, repo: str | None) -> list[Recurring]:
    where = "estado = 'repetido' AND (%s IS NULL OR repo = %s) ORDER BY fecha DESC LIMIT 200"
    return [as_recurring(tx, failure) for failure in select_failures(tx, where, repo, repo)]
