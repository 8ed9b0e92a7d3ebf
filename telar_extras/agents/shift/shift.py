"""The loop of a shift: which job comes next, keeping its leases, and when to stop."""

import contextlib
import functools
import os
import time
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from datetime import timedelta
from typing import Protocol

from telar import (
    SHIFT_AGENT,
    Call,
    Caller,
    GuardedCall,
    Lease,
    Node,
    Row,
    Selection,
    TelarError,
    Tx,
    Unavailable,
    ending_of,
    first_offered_ids,
    holders,
    machine_name,
    mark,
    next_job,
    on_stop_signals,
    prolong,
    reserve,
    select_leases,
    transact,
)
from telar_extras.agents.shift.tries import OUTAGE, Try, Workshop
from telar_extras.git.awaited import awaited_by

LEASE = timedelta(minutes=3)  # for how long a lease outlasts a shift that is killed
RENEWAL = timedelta(seconds=20)
POLL = 1  # seconds between two looks at the queue
MOST_TRIES = 2
FAILURES_TO_STOP = 3
AFTER_ITS_JOB = 120  # seconds that an agent has to end, once it has closed its job or let it go


class Screen(Protocol):
    def started(self, attempt: Try) -> None: ...

    def ended(self, attempt: Try) -> None: ...

    def refresh(self, running: Collection[Try]) -> None: ...


class Shift:
    def __init__(
        self, call: GuardedCall, shop: Workshop, filters: Row, agents: int, most_jobs: int
    ) -> None:
        self.call = call
        self.shop = shop
        self.filters = filters
        self.agents = agents
        self.most_jobs = most_jobs  # 0 for any number
        self.checkout = shop.worktrees.checkout
        self.name = os.urandom(3).hex()
        self.running: dict[Future[Try], Try] = {}
        self.ended: list[Try] = []
        self.tries: Counter[int] = Counter()  # by job
        self.failing: list[Try] = []  # the latest, which have all failed at once
        self.fault: TelarError | None = None  # for which it starts no more
        self.last_answer = time.monotonic()  # of the server
        self.signal = 0  # that interrupted it

    def _caller(self) -> Caller:
        """That of the next try."""
        session = f"turno-{self.name}-{self.tries.total() + 1}"
        own = self.call.caller
        agent = f"{SHIFT_AGENT}{self.name}"
        return Caller(session, agent, own.url, folder=own.folder, tags=own.tags)

    def _has_started_all(self) -> bool:
        return 0 < self.most_jobs <= len(self.tries)

    def _next_job(self, tx: Tx) -> Node | None:
        """One that has not been tried, before a second try at another.

        A job waits until the agents of its blockers have ended, since they may yet commit. One
        whose blockers' branches are on another machine is left to the last.
        """
        chosen = Selection(tx, self.filters, self.checkout)
        if self._has_started_all():
            chosen.keep_only(self.tries)
        at_work = {attempt.job.id for attempt in self.running.values()}
        awaited = awaited_by(tx, first_offered_ids(tx, chosen), self.checkout)
        elsewhere = {
            job.job
            for job in awaited.imprinted.values()
            if job.integration == "sin_integrar"
            and job.imprint["lugar"]["maquina"] != machine_name()
        }
        premature = {
            job for job, closed in awaited.by_job.items() if elsewhere.intersection(closed)
        }
        unwanted = {job for job, closed in awaited.by_job.items() if at_work.intersection(closed)}
        unwanted |= at_work
        unwanted.update(job for job, count in self.tries.items() if count >= MOST_TRIES)
        untried = next_job(tx, chosen, premature, unwanted | self.tries.keys())
        return untried or next_job(tx, chosen, premature, unwanted)

    def _take(self) -> Try | None:
        def work(tx: Tx) -> tuple[Node, Lease] | None:
            job = self._next_job(tx)
            if job is None:
                return None
            lease, _ = reserve(tx, job, tx.now + LEASE, self.checkout, place=None)
            return job, lease

        caller = self._caller()
        call = Call("turno", caller)
        is_any = transact(call, self._next_job, writing=False)  # so that waiting takes no lock
        taken = transact(call, work, writing=True) if is_any else None
        return taken and Try(self.shop, caller, *taken)

    def _start_more(self, pool: ThreadPoolExecutor, screen: Screen) -> None:
        while len(self.running) < self.agents and not (self.signal or self.fault):
            attempt = self._take()
            if attempt is None:
                return
            self.tries[attempt.job.id] += 1
            self.running[pool.submit(attempt.run)] = attempt
            screen.started(attempt)

    def _tend_leases(self, tx: Tx) -> None:
        """Keep each lease for as long as its process; and end a process that has lost its lease."""
        by_lease = {attempt.lease.id: attempt for attempt in self.running.values()}
        due = []
        for lease in select_leases(tx, "r.id IN %s", by_lease):
            if ending := ending_of(tx, lease):
                is_its_own = ending.sesion == lease.sesion
                by_lease[lease.id].limit.within(AFTER_ITS_JOB if is_its_own else 0)
            elif lease.hasta - tx.now < LEASE - RENEWAL:
                due.append(lease)
        prolong(tx, due, tx.now + LEASE)

    def _is_the_commands_fault(self) -> bool:
        """Whether enough tries in a row have failed at once: of different jobs, or all so far."""
        if len(self.failing) == len(self.ended):
            return len(self.failing) >= FAILURES_TO_STOP
        return len({attempt.job.id for attempt in self.failing}) >= FAILURES_TO_STOP

    @staticmethod
    def _excuse(tx: Tx, attempts: Sequence[Try]) -> None:
        for attempt in attempts:
            mark(tx, attempt.job.id, "sin_culpa", attempt.lease.id)

    def _note_ending(self, attempt: Try) -> None:
        self.ended.append(attempt)
        self.failing = [*self.failing, attempt] if attempt.has_failed_at_once else []
        if attempt.fault and not isinstance(attempt.fault, Unavailable):
            self.fault = self.fault or attempt.fault
        elif self.failing and (self.fault or self._is_the_commands_fault()):
            self.fault = self.fault or TelarError(
                f"{len(self.failing)} agents in a row failed at once, so the shift stopped."
                f" That counts against no job. Of the last: {attempt.reason}",
                "Check the command, and its account's quota; then start the shift again.",
            )
            excuse = functools.partial(self._excuse, attempts=self.failing)
            self.failing = []
            with contextlib.suppress(Unavailable):
                transact(Call("turno", attempt.caller), excuse, writing=True)

    def _may_yet_get_work(self, tx: Tx) -> bool:
        """Whether a job is free, or another shift is at work on this queue and so may free one."""
        if self.signal or self.fault:
            return False
        if self._next_job(tx):
            return True
        own = f"{SHIFT_AGENT}{self.name}"
        theirs = [
            job for job, lease in holders(tx).items() if lease.is_of_a_shift and lease.agente != own
        ]
        is_any = Selection(tx, self.filters, self.checkout).among(tx, theirs)
        return bool(is_any) and not self._has_started_all()

    def _step(self, pool: ThreadPoolExecutor, screen: Screen) -> bool:
        """Do what is due, and say whether the shift goes on."""
        for future in [future for future in self.running if future.done()]:
            del self.running[future]
            self._note_ending(future.result())
            screen.ended(self.ended[-1])
        if self.signal:
            for attempt in self.running.values():
                attempt.interrupt()
            return bool(self.running)
        call = Call("turno", self._caller())
        try:
            if self.running:
                transact(call, self._tend_leases, writing=False, retry=False)
            self._start_more(pool, screen)
            self.last_answer = time.monotonic()
            return bool(self.running) or transact(call, self._may_yet_get_work, writing=False)
        except Unavailable as error:  # it may pass, and agents that are at work go on
            if self.running or time.monotonic() < self.last_answer + OUTAGE:
                return True
            self.fault = error
        except TelarError as error:
            self.fault = error
        return bool(self.running)

    def _interrupt(self, number: int) -> None:
        self.signal = number

    def run(self, screen: Screen) -> None:
        with on_stop_signals(self._interrupt), ThreadPoolExecutor(self.agents) as pool:
            try:
                while self._step(pool, screen):
                    screen.refresh(list(self.running.values()))
                    if self.running:
                        wait(self.running, POLL, FIRST_COMPLETED)
                    else:
                        time.sleep(POLL)
            finally:
                for attempt in self.running.values():
                    attempt.interrupt()
                screen.refresh([])
