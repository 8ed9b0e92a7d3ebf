"""What holds for every command, tried on each from its own declaration."""

import json
import os
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from declarations import CASES
from hook_events import bash

import telar

# What docs/rules.md and docs/agents.md promise. They are written out here, so that a wrong declaration fails.
NEED_A_JOB = {"renovar", "bloquear", "pedir", "verificar"}
NEED_A_JOB_OR_A_PERSON = {
    *("log", "editar", "retirar", "descartar", "desenlazar", "anotar", "retractar", "confirmar", "proponer", "alias"),
    *("cerrar", "cerrar --verificar"),
    *("vocabulario PREDICADO", "foto tomar", "foto comprobar", "tachar", "boveda guardar --reemplaza", "boveda leer"),
    *("boveda ejecutar", "boveda retirar", "boveda rotar"),
}
NEED_A_PERSON = {"aprobar", "rechazar", "resolver", "fusionar", "separar", "distintos", "boveda clave exportar"}
HOOK_WANTS_A_JOB = {
    *("verificar", "cerrar --verificar", "foto tomar", "foto comprobar", "boveda ejecutar", "exportar FICHERO"),
    "tablero --html",
}
HOOK_WANTS_A_PERSON = {"ganchos instalar", "ganchos quitar", "init --url", "poda --aplicar", "restaurar"}


UNGUARDED = {case for case, (declared, _) in CASES.items() if declared.need is telar.NOTHING}


def test_the_promises_name_real_commands():
    assert CASES.keys() - UNGUARDED >= NEED_A_JOB | NEED_A_JOB_OR_A_PERSON | NEED_A_PERSON
    assert CASES.keys() >= HOOK_WANTS_A_JOB | HOOK_WANTS_A_PERSON


@pytest.mark.parametrize("case", sorted(CASES.keys() - UNGUARDED))
def test_each_command_against_the_guard(shop, boss, one, case):
    boss("boveda guardar root", stdin="first value")
    boss("nuevo regla Approved --aprueba ana")
    declared, params = CASES[case]
    line, before = declared.line(params).removeprefix("telar "), one.dump()
    run = one.run(line, stdin="a value")
    if case in NEED_A_PERSON:
        assert run.code == 3 and f"{line} --como ana" in run.err
    elif case in NEED_A_JOB | NEED_A_JOB_OR_A_PERSON:
        assert run.code == 3 and "telar reservar" in run.err
    else:
        assert run.code != 3 or case in ("guardia", "contexto", "soltar"), run  # those ask about the job in hand
        return
    audit = ("cambio", "consulta") if "reveals a secret" in declared.does else ()
    assert all(rows == before[table] for table, rows in one.dump().items() if table not in audit)
    assert one.run(f"{declared.name} --como ana {line.removeprefix(declared.name)}", stdin="a value").code in (
        [2] if case in NEED_A_JOB else [0, 2, 4, 5]
    )


def test_each_command_against_the_hook(shop, boss):
    def blocked(**more):
        lines = {case: declared.line(params | more) for case, (declared, params) in CASES.items()}
        return {case for case, line in lines.items() if bash(agent, line).code}

    agent = boss.with_env(TELAR_SESION=None, CLAUDE_CODE_SESSION_ID="s1")
    assert blocked() == HOOK_WANTS_A_JOB | HOOK_WANTS_A_PERSON
    agent("reservar release")
    assert blocked() == HOOK_WANTS_A_PERSON
    takes_a_person = {case for case, (declared, _) in CASES.items() if "como" in declared.params()}
    assert blocked(como="ana") == HOOK_WANTS_A_PERSON | takes_a_person


def test_execute_needs_no_environment_stdin_or_main_thread(shop, boss):
    def day(caller):
        return [
            telar.execute("log", {"tipo": "accion", "texto": "too soon"}, caller),
            telar.execute("reservar", {"trabajo": "release"}, caller),
            telar.execute("log", {"tipo": "verificación", "texto": "-"}, caller._replace(console=telar.Console(b"ok"))),
            telar.execute("cerrar", {"resultado": "done", "leccion": ["a", "b"], "verificar": True}, caller),
            telar.execute("cola", {"limite": 1}, caller),
        ]

    boss("nuevo regla Checked --medida 'ok=exit 0'")
    home, caller = {"TELAR_HOME": boss.env["TELAR_HOME"]}, telar.Caller("one", url=boss.env["TELAR_URL"])
    with (
        mock.patch.dict(os.environ, home, clear=True),
        mock.patch.object(sys, "stdin", None),
        ThreadPoolExecutor() as pool,
    ):
        refused, *rest = pool.submit(day, caller).result()
    assert refused.error.exit_code == 3 and refused.error.details["textos"] == ["too soon"]
    assert [(each.error, each.notices) for each in rest] == [(None, [])] * 4
    assert boss.state("release") == "cerrado" and "ok" in boss.log_of("release")


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"tipo": "accion"}, "Missing argument 'TEXTO'"),
        ({"tipo": "nota", "texto": "x"}, "not a type of log line"),
        ({"tipo": "accion", "texto": {"a": 1}}, "not text"),
        ({"tipo": "accion", "texto": "x", "motivo": "y"}, "takes no 'motivo'"),
    ],
)
def test_execute_checks_its_parameters(boss, monkeypatch, params, cause):
    monkeypatch.setenv("TELAR_HOME", boss.env["TELAR_HOME"])
    error = telar.execute("log", params, telar.Caller("one", url=boss.env["TELAR_URL"])).error
    assert error.exit_code == 2 and cause in error.message


def test_click_runs_a_command_too(shop, boss, monkeypatch):
    monkeypatch.setattr(telar.CommandLine, "whole", False)
    boss("editar deploy --cambia-paso 1 '- pull first' --resumen '' --como ana")
    assert boss("ver deploy")["pasos"] == ["- pull first", "restart"]


def test_text_that_starts_with_a_dash_is_text_wherever_it_goes(boss):
    tag = "-a b"
    boss("nuevo trabajo --etiqueta", tag, "- first point")
    boss.jobs("other")
    assert [node["titulo"] for node in boss("listar --etiqueta", tag)["nodos"]] == ["- first point"]


def test_a_remedy_for_a_person_runs_as_printed(shop, boss, one):
    boss("nuevo regla general")
    remedy = json.loads(one.run("editar general --sesion x --json --titulo", "it's -- odd").err)["error"]["remedio"]
    boss.text("", *shlex.split(remedy.split("`")[1])[1:])
    assert boss("ver general")["titulo"] == "it's -- odd"
