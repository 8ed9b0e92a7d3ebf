import json
import sys
from collections import Counter

import pytest
from harness import Agent, finish, race


@pytest.mark.parametrize("shared", [False, True], ids=["own sesion", "one sesion"])
def test_of_32_processes_one_gets_the_job(boss, shared):
    boss.jobs("prize")
    runs = race((boss.named("same" if shared else f"agent-{n}"), "reservar prize") for n in range(32))
    assert Counter(run.code for run in runs) == {0: 1, 4: 31}
    assert len(boss.log_of("prize")) == 1


def drained(agents):
    """The jobs that each (agent, filters) takes. Each takes just its share, so any "nothing to reserve" is false."""
    worker = (
        "import sys, telar\nsys.stdin.readline()\nfor _ in range(6):\n"
        "    assert telar.main(['reservar', '--json', *sys.argv[1:]]) == 0\n"
        "    assert telar.main(['cerrar', '--resultado', 'ok', '--json']) == 0"
    )
    workers = [Agent(agent.env, (sys.executable, "-c", worker)).spawn(line, bufsize=0) for agent, line in agents]
    for process in workers:
        process.stdin.write(b"\n")
    runs = [finish(process) for process in workers]
    assert {run.code for run in runs} == {0}, runs
    return [json.loads(line)["trabajo"]["nombre"] for run in runs for line in run.out.splitlines()[::2]]


def test_16_processes_drain_a_queue_taking_each_job_once(boss):
    boss.jobs(*(f"job-{n}" for n in range(96)))
    taken = drained([(boss.named(f"agent-{n}"), "") for n in range(16)])
    assert sorted(taken) == sorted(f"job-{n}" for n in range(96))
    boss.fails(5, "reservar")


def test_two_kinds_of_agent_drain_their_own_jobs_each_once(boss):
    plan = [{"titulo": kind, "nombre": kind, "etiqueta": kind} for kind in ("ops", "web")]
    plan += [{"titulo": f"{kind}-{n}", "parte_de": kind} for n in range(24) for kind in ("ops", "web")]
    boss("importar -", stdin="\n".join(map(json.dumps, plan)))
    agents = [boss.named(f"ops-{n}").with_env(TELAR_ETIQUETA="ops") for n in range(4)]
    taken = drained([(agent, "") for agent in agents] + [(boss.named(f"web-{n}"), "--parte-de web") for n in range(4)])
    assert sorted(taken[:24]) == sorted(f"ops-{n}" for n in range(24))
    assert sorted(taken[24:]) == sorted(f"web-{n}" for n in range(24))


def test_20_parallel_lines_make_20_rows(boss, one):
    boss.jobs("a")
    one("reservar a")
    assert {run.code for run in race((one, f"log accion line-{n}") for n in range(20))} == {0}
    assert sorted(boss.log_of("a")[1:]) == sorted(f"line-{n}" for n in range(20))


def test_racing_links_cannot_close_a_ring(boss):
    rings = [[f"{ring}{n}" for n in range(4)] for ring in "abc"]
    boss.jobs(*sum(rings, []))
    runs = race((boss, f"enlazar {ring[n - 1]} bloqueado_por {ring[n]}") for ring in rings for n in range(4))
    assert [sorted(run.code for run in runs[at : at + 4]) for at in (0, 4, 8)] == [[0, 0, 0, 4]] * 3


def test_of_racing_edits_to_one_version_one_wins(shop, boss):
    runs = race((boss.named(f"s{n}"), f"editar deploy --resumen v{n} --si-version 1 --como ana") for n in range(6))
    assert Counter(run.code for run in runs) == {0: 1, 4: 5}


def test_two_blockers_closed_at_once_free_the_job_once(boss, one, two):
    boss.jobs("a", "b", "waits --bloqueado-por a --bloqueado-por b")
    one("reservar a")
    two("reservar b")
    runs = race((agent, "cerrar --resultado ok --json") for agent in (one, two))
    assert sorted(len(json.loads(run.out)["liberados"]) for run in runs) == [0, 1]
    assert boss.queue() == ["waits"]
