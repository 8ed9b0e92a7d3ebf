"""Agents work a queue while they, and the server, are killed. Then the history is checked.

Run as a program, this is one agent. It journals each command before it starts and after it succeeds.
"""

import contextlib
import io
import itertools
import json
import os
import random
import subprocess
import sys
import time
from collections import Counter

import telar

JOBS = 60


def work(journal, seed):
    rng = random.Random(seed)

    def run(*words):
        os.write(journal, f"try {words[0]} {words[-1]}\n".encode())
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
            code = telar.main(["--json", *words])
        if code == 1:
            print(err.getvalue(), file=sys.stderr)
        unsure = code == 6 and "incierto" in err.getvalue()
        os.write(
            journal,
            f"{'ack' if code == 0 else 'unsure' if unsure else f'exit{code}'} {words[0]} {words[-1]}\n".encode(),
        )
        return code == 0 and json.loads(out.getvalue())

    for turn in itertools.count():
        mark = f"{seed}-{turn}"
        named = [str(rng.randrange(1, JOBS))] * (rng.random() < 0.3)  # often a job that another holds
        if not run("reservar", *named, "--hasta", "3s"):
            run("nuevo", "trabajo", mark)
            continue
        for step in range(rng.randrange(1, 4)):
            time.sleep(3.2 if rng.random() < 0.15 else 0)  # long enough for the lease to lapse
            run("log", "accion", f"{mark}-{step}")
        run(*rng.choice([("cerrar", "--resultado", mark), ("soltar", "--motivo", mark)]))


def soak(boss, folder, seconds, disaster=None, disasters=0, agents=32, source=None):
    """Run the agents, killing one now and then, and call `disaster` at even intervals. Returns their journals."""
    boss("importar - --tipo trabajo", stdin="titulo\n" + "".join(f"job {n}\n" for n in range(JOBS)))
    rng, seeds = random.Random(0), itertools.count()

    def start(number):
        env = boss.named(f"agent-{number}").env | ({"PYTHONPATH": str(source)} if source else {})
        return subprocess.Popen(
            [sys.executable, __file__, folder / f"agent-{number}.journal", str(next(seeds))], env=env
        )

    workers = [start(number) for number in range(agents)]
    try:
        while len(list(folder.glob("*.journal"))) < agents:
            assert all(process.poll() is None for process in workers)
            time.sleep(0.1)
        for phase in range(disasters + 1):
            if phase:
                disaster()
            end = time.monotonic() + seconds / (disasters + 1)
            while time.monotonic() < end:
                time.sleep(0.4)
                victim = rng.randrange(agents)
                assert workers[victim].poll() is None, "an agent crashed"
                workers[victim].kill()
                workers[victim].wait()
                workers[victim] = start(victim)
    finally:
        for process in workers:
            process.kill()
            process.wait()
    return [line.split() for path in folder.glob("*.journal") for line in path.read_text().splitlines()]


def violations(boss, journal):
    """All that is wrong with the history, read with plain SQL."""
    stored = Counter(text for (text,) in boss.sql("SELECT texto FROM linea WHERE NOT auto"))
    found = [f"{text} is there {count} times" for text, count in stored.items() if count > 1]
    for outcome, verb, text in journal:
        if outcome == "exit1":
            found.append(f"{verb} {text} failed unexpectedly")
        if verb in ("log", "cerrar") and outcome not in ("try", "unsure") and stored[text] != (outcome == "ack"):
            found.append(f"{text} got {outcome}, and is there {stored[text]} times")

    leases = boss.sql(
        "SELECT r.nodo, a.fecha, LEAST(r.hasta, COALESCE(b.fecha, r.hasta)), r.sesion FROM reserva r"
        " JOIN cambio a ON a.id = r.alta LEFT JOIN cambio b ON b.id = r.baja ORDER BY r.nodo, a.fecha"
    )
    taken = boss.sql(
        "SELECT r.nodo FROM reserva r JOIN cambio b ON b.id = r.baja WHERE b.sesion <> r.sesion AND b.fecha < r.hasta"
    )
    overlapping = [one[0] for one, other in itertools.pairwise(leases) if one[0] == other[0] and other[1] < one[2]]
    found += [f"two leases of job {job} overlap" for job in [*overlapping, *(row[0] for row in taken)]]
    held = telar.grouped(leases, lambda lease: (lease[0], lease[3]))
    for job, session, at, text in boss.sql("SELECT nodo, sesion, fecha, texto FROM linea WHERE NOT auto"):
        if not any(start <= at <= end for _, start, end, _ in held[job, session]):
            found.append(f"{text} was written without a live lease")

    results = (
        "SELECT id FROM nodo n WHERE (estado = 'cerrado') <> (SELECT COUNT(*) FROM linea WHERE nodo = n.id"
        " AND tipo = 'resultado')"
    )
    found += [f"job {job} is closed without one result" for (job,) in boss.sql(results)]
    return found + [each["problema"] for each in json.loads(boss.run("doctor --json").out)["problemas"]]


def summary(journal):
    return dict(Counter(outcome for outcome, _, _ in journal))


if __name__ == "__main__":
    import pymysql  # noqa: F401  (loaded before the journal says that this agent is ready)

    work(os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT), sys.argv[2])
