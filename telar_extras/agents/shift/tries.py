"""One try at a job: its worktree, its agent, and the end of its lease."""

import contextlib
import os
import signal
import time
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, cast

from telar import (
    Briefing,
    Call,
    Caller,
    Lease,
    Node,
    Place,
    Speech,
    TelarError,
    Tx,
    Unavailable,
    Worked,
    as_error,
    code_of,
    duration,
    end_lease,
    ending_of,
    execute,
    get,
    known_secrets,
    mark,
    one_connection,
    own_lease,
    people_names,
    private_folder,
    record_abandoned_work,
    record_own_work,
    render,
    select_leases,
    shell_word,
    show_briefing,
    some,
    speaking,
    squeeze,
    storable,
    store_place,
    transact,
    visits_of,
    work_to_leave,
)
from telar_extras.agents.events import agent_text
from telar_extras.agents.shift.process import Exit, Limit, OutputFile, follow_agent, start_agent
from telar_extras.agents.shift.watchdog import Watchdog
from telar_extras.agents.shift.worktrees import Worktree, Worktrees, merge_blockers
from telar_extras.git.awaited import awaited_by
from telar_extras.git.branches import contains
from telar_extras.git.imprints import Imprinted

AT_ONCE = 30  # seconds, within which an agent that did nothing has failed at once
OUTAGE = 180  # seconds for which a server that is down is waited for
OUTPUT_NOTED = 600  # characters from the end of a failed agent's output, for the job's log

# How a try ended. A job "waits" for a person, a job or a time; one is "taken" by a person.
Ending = Literal["cerrado", "descartado", "espera", "fallido", "interrumpido", "quitado"]
# By the command with which its own agent ended the lease.
ENDINGS: dict[str, Ending] = {
    "cerrar": "cerrado",
    "descartar": "descartado",
    "bloquear": "espera",
    "pedir": "espera",
}


class Workshop(NamedTuple):
    """What the tries of a shift share."""

    argv: Sequence[str]
    seconds: float  # that each may take
    worktrees: Worktrees
    watchdog: Watchdog
    in_english: bool  # of its agents' prompts


def how_it_exited(ended: Exit) -> str:
    if ended.was_stopped:
        return f"ran out of time after {duration(ended.seconds)}"
    if ended.status < 0:
        return f"died of signal {-ended.status} ({signal.strsignal(-ended.status)})"
    return f"ended with exit status {ended.status}"


class Try:
    """It runs in a thread of its own, from when its lease has been taken."""

    def __init__(self, shop: Workshop, caller: Caller, job: Node, lease: Lease) -> None:
        self.shop = shop
        self.caller = caller
        self.job = job
        self.lease = lease
        self.limit = Limit()
        self.began = time.monotonic()
        self.is_interrupted = False
        self.worktree: Worktree | None = None  # for as long as it is there
        self.branch: str | None = None  # the one that its agent left it on
        self.conflicts: dict[str, bool] = {}  # what its agent was to merge, and whether it did
        self.output: OutputFile | None = None
        # What came of it:
        self.ending: Ending = "fallido"
        self.reason: str | None = None
        self.seconds = 0.0
        self.has_failed_at_once = False
        self.fault: TelarError | None = None  # which kept its agent from starting

    def interrupt(self) -> None:
        self.is_interrupted = True
        self.limit.within(0)

    def _call(self) -> Call:
        """A new one for each step, since a call remembers how its checkouts were."""
        folder = self.worktree.folder if self.worktree else self.caller.folder
        return Call("turno", self.caller._replace(folder=folder))

    def _prepare(self) -> str:
        """Make the worktree, and give the prompt."""

        def read(tx: Tx) -> tuple[list[Place], list[Imprinted], Mapping[str, str]]:
            visits = visits_of(tx, self.job.id)
            changed = [visit.place for visit in visits if visit.clase == "cambios"]
            own = [visit.place for visit in visits if worktrees.has(visit.place)]
            awaited = awaited_by(tx, [self.job.id], worktrees.checkout)
            return changed or own, list(awaited.imprinted.values()), known_secrets(tx)

        worktrees = self.shop.worktrees
        call = self._call()
        with one_connection(call):
            record_abandoned_work(call, self.lease)
            earlier, blockers, secrets = transact(call, read, writing=False)
        self.worktree = worktrees.open(self.job, earlier)
        self.branch = self.worktree.branch
        self.conflicts = dict.fromkeys(merge_blockers(self.worktree, blockers), False)
        outputs = private_folder(os.path.join(worktrees.folder, "salidas"))
        name = f"{os.path.basename(self.worktree.folder)}.{self.lease.id}.log"
        self.output = OutputFile(os.path.join(outputs, name), secrets)
        return self._prompt(self.worktree)

    def _prompt(self, worktree: Worktree) -> str:
        def begin(tx: Tx) -> list[str]:
            store_place(tx, self.lease, "inicio", checkout, place)
            return people_names(tx)

        call = self._call()
        checkout = call.around.checkout()
        place = code_of(call).starting_place(checkout, worktree.folder)
        people = transact(call, begin, writing=True)
        briefed = execute("contexto", {}, call.caller)
        if briefed.error:
            raise briefed.error
        words = {"job": self.job.nombre, "branch": worktree.branch}
        lines = [agent_text("shift", time=duration(self.shop.seconds), **words)]
        if people:
            lines.append(agent_text("people", people=some(people), first=shell_word(people[0])))
        if self.conflicts:
            commands = ", ".join(f"`git merge {shell_word(other)}`" for other in self.conflicts)
            lines += ["", agent_text("conflict", commands=commands)]
        return render([*lines, "", *show_briefing(cast(Briefing, briefed.result))])

    def _work(self) -> Exit | None:
        """Run the agent, unless the shift is interrupted first."""
        prompt = self._prepare()
        if self.limit.has_passed or not (self.worktree and self.output):
            return None
        session = self.caller.session
        child = start_agent(self.shop.argv, self.worktree.folder, session, prompt)
        self.limit.within(self.shop.seconds)
        return follow_agent(child, session, self.output, self.limit, self.shop.watchdog)

    def _why_unfinished(self, tx: Tx, ended: Exit | None) -> str:
        if self.is_interrupted:
            return "its shift was stopped"
        if self.fault or ended is None:
            return f"its agent could not start. {self.fault.message if self.fault else ''}".strip()
        # The leak check comes before the last cut, which might hide what makes a credential one.
        printed = bytes(self.output.kept[-20 * OUTPUT_NOTED :] if self.output else b"")
        end = storable(tx, printed.decode(errors="replace").replace("\0", ""))[-OUTPUT_NOTED:]
        cause = f"its agent {how_it_exited(ended)}, without closing it"
        return f'{cause}. Its output ends: "{end.strip()}"' if squeeze(end) else cause

    def _has_done_anything(self, tx: Tx, worked: Worked) -> bool:
        logged = "SELECT 1 FROM linea WHERE nodo = %s AND NOT auto AND alta > %s LIMIT 1"
        has_changed = any(work.commits or work.files for work in worked.found)
        return has_changed or bool(tx.value(logged, self.job.id, self.lease.alta))

    def _give_back(self, tx: Tx, worked: Worked, ended: Exit | None) -> None:
        """End whatever lease its sesion still has, which may be on a job that the agent took."""
        lease = own_lease(tx)
        if lease is None or lease.baja:
            return
        tx.job = lease.nodo
        tx.reason = storable(tx, self._why_unfinished(tx, ended))
        record_own_work(tx, worked)
        end_lease(tx, lease, f"Released from {lease.sesion}, still open")
        if self.is_interrupted or self.fault:
            mark(tx, lease.nodo, "sin_culpa", lease.id)
        elif lease.id == self.lease.id and ended and not ended.was_stopped:
            is_soon = ended.seconds < AT_ONCE
            self.has_failed_at_once = is_soon and not self._has_done_anything(tx, worked)

    def _read_ending(self, tx: Tx) -> None:
        (lease,) = select_leases(tx, "r.id = %s", self.lease.id)
        ending = ending_of(tx, lease)
        self.job = get(tx, self.job.id)
        if ending is None:
            return
        self.reason = ending.motivo
        if ending.sesion != self.caller.session:
            self.ending = "quitado"
        elif ending.orden == "turno" and self.is_interrupted:
            self.ending = "interrumpido"
        else:
            self.ending = ENDINGS.get(ending.orden, "fallido")
        if self.ending == "cerrado":
            self.reason = None

    def _end_lease(self, call: Call, ended: Exit | None) -> None:
        with one_connection(call):
            worked = work_to_leave(call)
            if worked.lease:
                transact(call, lambda tx: self._give_back(tx, worked, ended), writing=True)
            transact(call, self._read_ending, writing=False)

    def _finish(self, ended: Exit | None) -> None:
        call = self._call()
        give_up = time.monotonic() + OUTAGE
        while True:
            try:
                self._end_lease(call, ended)
                break
            except Unavailable as error:
                self.reason = f"it could not be given back, and its lease lapses. {error.message}"
                if self.is_interrupted or time.monotonic() > give_up:
                    break
                time.sleep(1)
        if self.worktree and (checkout := call.around.checkout()):
            self.branch = checkout.branch
            self.conflicts = {other: contains(checkout, "HEAD", other) for other in self.conflicts}
        if self.worktree and self.job.cerrado:
            with contextlib.suppress(TelarError, OSError):
                if self.shop.worktrees.remove_if_clean(self.worktree):
                    self.worktree = None

    def run(self) -> "Try":
        ended = None
        try:
            with speaking(Speech(self.shop.in_english)):
                ended = self._work()
        except (TelarError, OSError) as error:
            self.fault = as_error(error)
        self._finish(ended)
        self.seconds = time.monotonic() - self.began
        return self
