"""Random days, against a small model of the design's rules for jobs, links and leases."""

import random
from collections import Counter

import pytest


class Model:
    def __init__(self):
        self.priority, self.links, self.closed, self.started, self.held = {}, set(), set(), set(), {}
        self.let_go = Counter()  # by job, its last holders in a row who did not finish it

    def targets(self, job, relation):
        return {to for origin, kind, to in self.links if (origin, kind) == (job, relation)}

    @staticmethod
    def closure(job, step):
        found, pending = set(), [job]
        while pending:
            new = step(pending.pop()) - found
            found |= new
            pending += new
        return found

    def parts(self, job):
        return {part for part in self.priority if job in self.targets(part, "parte_de")}

    def outside(self, job):
        return self.targets(job, "bloqueado_por") - self.closure(job, self.parts)

    def waits_for(self, job):
        above = self.closure(job, lambda each: self.targets(each, "parte_de"))
        return self.targets(job, "bloqueado_por") | self.parts(job) | {x for each in above for x in self.outside(each)}

    def blocked(self, job):
        above = self.closure(job, lambda each: self.targets(each, "parte_de") - self.closed)
        return bool(
            (self.targets(job, "bloqueado_por") | {x for each in above for x in self.outside(each)}) - self.closed
        )

    def state(self, job):
        if job in self.closed:
            return "cerrado"
        return "bloqueado" if self.blocked(job) else "abierto" if job in self.started else "pendiente"

    def free(self, job):
        return self.state(job) in ("pendiente", "abierto") and not self.parts(job) - self.closed

    def queue(self):
        jobs = [job for job in self.priority if self.free(job) and job not in self.held.values()]
        return sorted(jobs, key=lambda job: (self.let_go[job] >= 3, self.priority[job], job not in self.started))

    def relink(self, links):
        before, self.links = self.links, links
        if any(job in self.closure(job, self.waits_for) for job in self.priority):
            self.links = before
            return 4
        return 0

    def reserve(self, who, job):
        if who in self.held:
            return 4
        if not (job := job or next(iter(self.queue()), None)):
            return 5
        if job in self.held.values() or self.state(job) in ("cerrado", "bloqueado"):
            return 4
        self.held[who] = job
        self.started.add(job)
        return 0

    def finish(self, who, verb):
        if who not in self.held:
            return 3
        if verb == "cerrar" and not self.free(self.held[who]):
            return 4
        job = self.held.pop(who)
        self.let_go[job] = self.let_go[job] + 1 if verb == "soltar" else 0
        self.closed |= set() if verb == "soltar" else {job}
        return 0


def step(rng, model, boss):
    """Do one random thing to the model, and return the command line and exit code that go with it."""
    who, (job, other) = rng.choice("xyz"), rng.sample(sorted(model.priority), 2)
    roll = rng.random()
    if roll < 0.25:
        link = (job, rng.choice(["bloqueado_por", "parte_de"]), other)
        return who, "enlazar {} {} {}".format(*link), model.relink(model.links | {link})
    if roll < 0.37 and model.links:
        link = rng.choice(sorted(model.links))
        return who, "desenlazar {} {} {} --motivo m --como ana".format(*link), model.relink(model.links - {link})
    if roll < 0.62:
        job = rng.choice([job, ""])
        return who, f"reservar {job} --hasta 1h", model.reserve(who, job)
    if roll < 0.85:
        line = rng.choice(["cerrar --resultado r", "cerrar --resultado r", "soltar", "descartar --motivo m"])
        if line == "soltar" and who not in model.held:
            line = "log accion a"
        return who, line, model.finish(who, line.split()[0])
    if roll < 0.97:
        code = 0 if job in model.closed else 4
        model.closed.discard(job)
        return who, f"reabrir {job} --motivo m", code
    boss.age(hours=2)
    model.let_go.update(model.held.values())
    model.held.clear()
    return who, "guardia", 3


@pytest.mark.parametrize("seed", range(6))
def test_telar_and_the_model_agree(boss, seed):
    rng, model = random.Random(seed), Model()
    boss("nuevo persona Ana")
    for job in "abcdefg":
        model.priority[job] = rng.randrange(3)
        boss(f"nuevo trabajo {job} --prioridad {model.priority[job]}")
    for _ in range(100):
        who, line, code = step(rng, model, boss)
        assert boss.named(who).run(line).code == code, line
        queue = boss("cola")
        assert [job["nombre"] for job in queue["trabajos"]] == model.queue(), line
        assert {job["sesion"]: job["nombre"] for job in queue["reservados"]} == model.held, line
        states = {job["nombre"]: job["estado"] for job in boss("listar trabajo")["nodos"]}
        assert states == {job: model.state(job) for job in model.priority}, line
