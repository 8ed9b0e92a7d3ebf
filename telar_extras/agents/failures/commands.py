"""The `fallo` commands."""

from collections.abc import Iterator
from typing import TypedDict

from telar import (
    GUARDED,
    LOOKING,
    NUMBER,
    READ,
    TEXT,
    Aside,
    Claim,
    Draft,
    GuardedCall,
    Heading,
    Later,
    Learned,
    NotFound,
    Recurring,
    Trace,
    Tx,
    arg,
    as_learned,
    command,
    first_of,
    grouped,
    learn,
    opt,
    recurring_line,
    repository,
    says,
    settle_learned,
    show_learned,
    spoken,
    suggest,
    tx_command,
)
from telar_extras.agents.failures.record import all_recurring, as_recurring, select_failures


class RecurringErrors(TypedDict):
    fallos: list[Recurring]


def recurring_failure(tx: Tx, number: int) -> Recurring:
    failure = first_of(select_failures(tx, "numero = %s AND estado = 'repetido'", number))
    if failure is None:
        raise NotFound(f"There is no repeated failure {number}.", f"See {suggest('fallo listar')}.")
    return as_recurring(tx, failure)


def dismiss_failure(tx: Tx, number: int) -> Recurring:
    failure = recurring_failure(tx, number)
    tx.write("UPDATE fallo SET estado = 'descartado' WHERE numero = %s", number)
    return failure


def show_failures(result: RecurringErrors) -> Iterator[str]:
    by_place = grouped(
        result["fallos"], lambda failure: (failure["repositorio"], failure["maquina"])
    )
    for (repo, machine), failures in by_place.items():
        yield Heading(f"In {repo or 'no repository'}, on {machine}")
        yield from map(recurring_line, failures)
    if not by_place:
        yield "No failure keeps coming back."
    else:
        yield Aside(
            spoken(
                "`telar fallo descartar N` dismisses one;"
                " `telar fallo guardar N` makes it a lesson."
            )
        )


@command("fallo listar", LOOKING, READ, show_failures)
def cmd_fallo_listar(
    call: GuardedCall, todo: bool = opt("Those of every repository.")
) -> RecurringErrors:
    """List the errors that job after job has met.

    $ telar fallo listar
    """
    checkout = None if todo else call.around.checkout()
    return call.transact(
        lambda tx: RecurringErrors(fallos=all_recurring(tx, repository(tx, checkout).key or None))
    )


@tx_command("fallo descartar", LOOKING, GUARDED, says("Failure {id} will not be told again."))
def cmd_fallo_descartar(tx: Tx, n: int = arg(NUMBER)) -> Recurring:
    """Dismiss a repeated failure, for good.

    $ telar fallo descartar 3
    """
    return dismiss_failure(tx, n)


@command("fallo guardar", LOOKING, GUARDED, show_learned)
def cmd_fallo_guardar(
    call: GuardedCall,
    n: int = arg(NUMBER),
    leccion: str | None = opt("In your own words.  [default: the failure as it is told]", TEXT),
) -> Learned:
    """Keep a repeated failure as a lesson of its repository.

    The lesson stops that command, on every machine, until it is withdrawn.

    $ telar fallo guardar 3 --leccion "pytest is not installed; use bin/test FILE"
    """

    def work(tx: Tx) -> Later[Learned]:
        failure = dismiss_failure(tx, n)
        [known] = select_failures(tx, "numero = %s", n)
        form = known.cuerpo["forma"]
        text = f'`{form}` failed on {failure["maquina"]} with "{failure["error"]}".'
        if failure["despues"]:
            text += f" Use `{failure['despues']}` instead."
        claim = Claim("leccion", leccion or text, repo=known.repo)
        stored = learn(tx, Draft(claim, [tx.job or tx.person or 0], [Trace("cuando", "", form)]))
        return Later(lambda tx: as_learned(tx, [stored])[0])

    lesson = call.transact(work)
    settle_learned(call, [lesson])
    return lesson
