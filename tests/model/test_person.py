"""The person at the terminal."""

import json
import os
import pty
import re
import shlex

import pytest
from harness import finish
from hook_events import bash


@pytest.fixture
def desk(shop, boss):
    return boss.named("desk")


def on_a_terminal(agent, line, streams=("stdin", "stderr")):
    ours, theirs = pty.openpty()
    try:
        process = agent.spawn(line, **dict.fromkeys(streams, theirs))
        out = process.communicate(timeout=60)[0]
        return process.returncode, out.decode()
    finally:
        os.close(ours)
        os.close(theirs)


def paste(agent, text):
    """Run each command of a remedy just as it is printed."""
    commands = re.findall(r"`telar ([^`]*)`", text)
    assert commands
    for command in commands:
        agent.text("", *shlex.split(command))


def test_a_person_closes_a_job_under_the_same_checks_and_each_remedy_runs(desk):
    desk("nuevo regla Careful --exige decision --aprueba ana --medida ok=true")
    refusal = desk.fails(3, "cerrar release --resultado Shipped --como ana")
    assert all(cause in refusal for cause in ("no verification", "not yet approved", "has not been run", "a decision"))
    paste(desk, refusal)
    closed = desk("cerrar release --resultado Shipped --verificar --leccion 'Warm the cache' --como ana")
    assert closed["trabajo"]["estado"] == "cerrado" and len(closed["lecciones"]) == 2
    assert desk("ver release")["bitacora"][-1]["como"] == "ana" and desk("doctor")["ok"]


def test_a_held_job_is_taken_back_before_a_person_closes_it(desk, one):
    desk.jobs("a", "b")
    one("reservar a")
    assert "You hold a, not b" in one.fails(3, "cerrar b --resultado done")
    paste(desk, desk.fails(4, "cerrar a --resultado done --como ana"))
    desk("cerrar a --resultado done --como ana")
    paste(desk, desk.fails(3, "cerrar b --resultado done").partition("A person")[2])
    assert desk.state("a") == desk.state("b") == "cerrado"
    desk.fails(2, "cerrar --resultado done --como ana")


def test_an_agent_may_name_its_own_job(desk, one):
    desk.jobs("a")
    one("reservar a")
    assert one("cerrar a --resultado done")["trabajo"]["estado"] == "cerrado"


def test_telar_persona_counts_only_on_a_terminal_and_never_for_an_agent(desk):
    desk.jobs("a")
    seated, line = desk.named("hers").with_env(TELAR_PERSONA="ana"), "cerrar a --resultado done --json"
    assert finish(seated.spawn(line)).code == 3
    assert on_a_terminal(seated, line, ["stdin"])[0] == 3
    for variable in ("CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID"):
        assert on_a_terminal(seated.with_env(**{variable: "s1"}), line)[0] == 3
    assert on_a_terminal(seated.with_env(TELAR_PERSONA="nobody"), line)[0] == 5
    assert on_a_terminal(seated, line)[0] == 0
    assert desk("ver a")["bitacora"][-1]["como"] == "ana"


def test_a_seated_person_can_add_themselves_and_work_a_job(boss):
    seated = boss.with_env(TELAR_PERSONA="ana")
    for line in (
        "nuevo persona Ana",
        "nuevo trabajo a",
        "reservar",
        "log decision why",
        "cerrar --resultado ok --json",
    ):
        code, out = on_a_terminal(seated, line)
        assert code == 0, line
    assert json.loads(out)["trabajo"]["estado"] == "cerrado"


def test_the_hook_refuses_telar_persona(desk):
    agent = desk.with_env(TELAR_SESION=None, CLAUDE_CODE_SESSION_ID="s1")
    agent("reservar release")
    assert "for a person" in bash(agent, "env TELAR_PERSONA=ana script -c 'telar aprobar release'").err


def test_the_commands_under_each_doubt_run_as_printed(desk, one):
    one("reservar release")
    one("anotar web1 estado 'Debian 11' --contradice 2")
    one("anotar web1 acceso 'ssh ops@web1 -p'")
    desk("nuevo recurso 'Web server'")
    desk("nuevo trabajo Release")
    kinds = set()
    while doubts := desk("dudas")["dudas"]:
        kinds.add(doubts[0]["tipo"])
        desk.text("", *shlex.split(doubts[0]["ordenes"][-1])[1:])
    assert kinds == {"contradiccion", "casi_iguales", "duplicado", "vacio"}
