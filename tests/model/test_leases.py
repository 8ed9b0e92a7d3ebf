import json
import os
import shutil
import sys

import pytest
from harness import Agent

import telar


def test_a_live_lease_is_refused_even_to_its_holder(boss, one, two):
    boss.jobs("a", "b")
    one("reservar a --hasta '2999-01-01 17:00'")
    assert "held by one until 2999-01-01 17:00" in two.fails(4, "reservar a")
    assert "telar contexto" in one.fails(4, "reservar a")
    assert "already holds a" in one.fails(4, "reservar b")
    assert one.log_of("a") == ["Reserved by one until 2999-01-01 17:00 UTC"]


def test_after_a_lapse_the_first_holder_can_neither_log_nor_close(boss, one, two):
    boss.jobs("a")
    one("reservar a --hasta 30m")
    one("log accion 'got half way'")
    boss.age(minutes=31)
    assert [(job["estado"], job["caducada"]) for job in boss("cola")["trabajos"]] == [("abierto", "one")]
    assert "lapsed" in one.fails(3, "renovar")
    assert two("reservar")["ultima_accion"]["texto"] == "got half way"
    refused = one.run("log decision 'a long thought'")
    assert refused.code == 3 and "a long thought" in refused.err and "two holds it now" in refused.err
    for line in ("cerrar --resultado mine", "log accion x --en a", "soltar", "descartar a --motivo x"):
        one.fails(3, line)
    assert "a long thought" not in boss.log_of("a")
    assert two("cerrar --resultado ok")["trabajo"]["estado"] == "cerrado"


def test_renewing_outlasts_the_first_lease(boss, one):
    boss.jobs("a")
    one("reservar a --hasta 30m")
    one("renovar --hasta 3h")
    one.fails(2, "renovar --hasta ayer")
    boss.age(hours=2)
    assert one("guardia")["nombre"] == "a"


def test_only_a_person_takes_a_job_from_its_holder(boss, one):
    boss.jobs("a")
    one("reservar a")
    assert "telar nuevo persona" in boss.fails(3, "soltar a --motivo stuck")
    boss("nuevo persona Ana")
    assert "`telar soltar a --motivo stuck --como ana`" in boss.fails(3, "soltar a --motivo stuck")
    boss.fails(2, "soltar a --como ana")
    boss("soltar a --como ana --motivo stuck")
    assert 'was ended by ana: "stuck"' in one.fails(3, "log accion x")
    last = boss("ver a")["bitacora"][-1]
    assert (last["texto"], last["como"], last["auto"]) == ("Taken from one by ana: stuck", "ana", True)


def test_the_sesion_comes_from_flag_then_variable_then_agent(boss):
    agent = boss.with_env(CLAUDE_CODE_SESSION_ID="claude-1")
    assert agent("cola --sesion after")["sesion"] == "after"
    assert agent("--sesion before cola")["sesion"] == "before"
    assert agent("cola")["sesion"] == "boss"
    assert agent.named(None)("cola")["sesion"] == "claude-1"
    assert boss.with_env(TELAR_SESION=None, CODEX_THREAD_ID="codex-1")("cola")["sesion"] == "codex-1"
    boss.fails(2, "cola --sesion ''")


def test_a_remedy_keeps_the_flag_that_names_the_caller(boss):
    assert "`telar cola --sesion sub`" in boss.fails(3, "guardia --sesion sub")


def test_a_program_that_uses_a_fresh_shell_each_time_keeps_its_job(boss):
    boss.jobs("a")
    program = (
        "import subprocess, sys\nfor line in sys.stdin: print(subprocess.run(['bash', '-c', line],"
        " capture_output=True).returncode, flush=True)"
    )
    first, second = (Agent(boss.named(None).env, (sys.executable, "-c", program)).spawn("", text=True) for _ in "12")

    def exit_code(process, line):
        process.stdin.write(line + "\n")
        process.stdin.flush()
        return int(process.stdout.readline())

    assert exit_code(first, "telar reservar a; exit $?") == 0
    assert exit_code(first, "cd / && env A=1 timeout 60 sh -c 'telar log accion mine; exit $?'") == 0
    assert exit_code(second, "telar log accion theirs; exit $?") == 3
    assert exit_code(second, "telar cerrar --resultado theirs") == 3
    assert exit_code(first, "telar cerrar --resultado done") == 0
    for process in (first, second):
        process.communicate()
    assert boss.log_of("a")[1:] == ["mine", "done"]


def test_each_interactive_shell_is_its_own_sesion(boss):
    def sessions():
        run = boss.named(None).shell(
            "setsid -w bash --norc -i", input="telar cola --json\nsh -c 'telar cola --json; :'\n"
        )
        return {json.loads(line)["sesion"] for line in run.out.splitlines()}

    first, second = sessions(), sessions()
    assert len(first) == len(second) == 1 and first != second


@pytest.mark.skipif(not shutil.which("ps"), reason="needs ps")
def test_ps_describes_a_process_where_there_is_no_proc():
    described = telar._ask_ps(os.getpid())
    assert (described.parent, described.started) == (os.getppid(), telar._ask_ps(os.getpid()).started)
    assert "python" in " ".join(described.argv) or "pytest" in " ".join(described.argv)
