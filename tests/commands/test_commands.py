"""What holds for every command, tried on each from its own declaration."""

import json
import os
import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
from checkouts import Checkout
from declarations import CASES
from hook_events import bash

import telar

# What docs/rules.md and docs/scripting.md promise. It is written out here, so that a wrong declaration fails.
DONE = 0
BAD_USAGE = 2  # as a person: the command takes no --como
REFUSED = 3
CONFLICT = 4
NOT_FOUND = 5


class Exits(NamedTuple):
    without_a_job: int
    with_a_job: int
    as_a_person: int


ANY_SESSION = Exits(without_a_job=DONE, with_a_job=DONE, as_a_person=BAD_USAGE)
ANY_SESSION_OR_PERSON = Exits(without_a_job=DONE, with_a_job=DONE, as_a_person=DONE)
A_JOB = Exits(without_a_job=REFUSED, with_a_job=DONE, as_a_person=BAD_USAGE)
A_JOB_OR_A_PERSON = Exits(without_a_job=REFUSED, with_a_job=DONE, as_a_person=DONE)
A_PERSON = Exits(without_a_job=REFUSED, with_a_job=REFUSED, as_a_person=DONE)

# Each line starts with the name of its case, and is good input, so that only who runs it decides how it ends.
EXITS = {
    # Reading
    "bandeja": ANY_SESSION,
    "bandeja --esperar --tiempo 1s": Exits(without_a_job=NOT_FOUND, with_a_job=NOT_FOUND, as_a_person=BAD_USAGE),
    "aviso listar": ANY_SESSION,
    "boveda accesos": ANY_SESSION,
    "boveda listar": ANY_SESSION,
    "buscar web": ANY_SESSION_OR_PERSON,  # it takes no --como, but searches for an unknown option as a word
    "cambios": ANY_SESSION,
    "cobertura inventory.txt": ANY_SESSION,
    "cola": ANY_SESSION,
    "converger reading.jsonl reading.jsonl": ANY_SESSION,
    "dato web1 estado": ANY_SESSION,
    "dudas": ANY_SESSION,
    "fallo listar": ANY_SESSION,
    "informe": ANY_SESSION,
    "listar": ANY_SESSION,
    "mapa": ANY_SESSION,
    "porque web1": ANY_SESSION,
    "reglas": ANY_SESSION,
    "ver web1": ANY_SESSION,
    "fuente": ANY_SESSION_OR_PERSON,
    "tablero --html board.html": ANY_SESSION_OR_PERSON,
    "vocabulario": ANY_SESSION_OR_PERSON,
    # Adding
    "aviso hecho 1": ANY_SESSION_OR_PERSON,
    "aviso nuevo web1 7d Check": ANY_SESSION_OR_PERSON,
    "boveda guardar another": ANY_SESSION_OR_PERSON,
    "desbloquear release --motivo Answered": ANY_SESSION_OR_PERSON,
    "enlazar release usa web1": ANY_SESSION_OR_PERSON,
    "fuente --fichero talk.txt talk --autoridad entrevista": ANY_SESSION_OR_PERSON,
    "log encargo 'Mind the cache' --en release": ANY_SESSION_OR_PERSON,
    "nuevo trabajo Another": ANY_SESSION_OR_PERSON,
    "reabrir release --motivo Unfinished": ANY_SESSION_OR_PERSON,
    "repo": ANY_SESSION_OR_PERSON,
    "repo --aparte": A_PERSON,
    # Upkeep
    "completar bash": ANY_SESSION,
    "doctor": ANY_SESSION,
    "exportar": ANY_SESSION,
    "exportar FICHERO": ANY_SESSION,
    "importar plan.jsonl": ANY_SESSION_OR_PERSON,
    "importar plan.jsonl --simular": ANY_SESSION_OR_PERSON,
    "importar later-plan.jsonl --actualizar": ANY_SESSION_OR_PERSON,
    "importar rules.md --tipo regla": ANY_SESSION_OR_PERSON,
    "migrar": ANY_SESSION,
    "poda": ANY_SESSION_OR_PERSON,
    "poda --aplicar": ANY_SESSION_OR_PERSON,
    "restaurar 1": ANY_SESSION_OR_PERSON,
    # The job in hand. A session has one at most, and a person must name the one to take back.
    "reservar": Exits(without_a_job=DONE, with_a_job=CONFLICT, as_a_person=DONE),
    "soltar": Exits(without_a_job=REFUSED, with_a_job=DONE, as_a_person=REFUSED),
    "bloquear --por ana --motivo Asked": A_JOB,
    "contexto": A_JOB,
    "guardia": A_JOB,
    "pedir 'May I?' --a ana": A_JOB,
    "renovar": A_JOB,
    "verificar": A_JOB,
    # Every other write, and revealing a secret
    "alias web1 front": A_JOB_OR_A_PERSON,
    "anotar web1 uso 'Serves the shop'": A_JOB_OR_A_PERSON,
    "boveda ejecutar --env A=root true": A_JOB_OR_A_PERSON,
    "boveda guardar --reemplaza root": A_JOB_OR_A_PERSON,
    "boveda leer root": A_JOB_OR_A_PERSON,
    "boveda retirar root": A_JOB_OR_A_PERSON,
    "boveda rotar": A_JOB_OR_A_PERSON,
    "cerrar chore --resultado Done": A_JOB_OR_A_PERSON,
    "cerrar --verificar chore --resultado Done": A_JOB_OR_A_PERSON,
    "confirmar 1": A_JOB_OR_A_PERSON,
    "descartar release --motivo Cancelled": A_JOB_OR_A_PERSON,
    "desenlazar deploy usa web1 --motivo Moved": A_JOB_OR_A_PERSON,
    "editar web1 --resumen Front": A_JOB_OR_A_PERSON,
    "fallo descartar 1": A_JOB_OR_A_PERSON,
    "fallo guardar 1": A_JOB_OR_A_PERSON,
    "foto comprobar web1": A_JOB_OR_A_PERSON,
    "foto tomar web1 --ruta talk.txt": A_JOB_OR_A_PERSON,
    "leccion 'Mind the cache'": A_JOB_OR_A_PERSON,
    "log accion Swept --en chore": A_JOB_OR_A_PERSON,
    "proponer reading.jsonl --fuente talk": A_JOB_OR_A_PERSON,
    "retirar deploy --motivo Replaced": A_JOB_OR_A_PERSON,
    "retractar 1 --motivo Wrong": A_JOB_OR_A_PERSON,
    "tachar L1 --motivo Leaked": A_JOB_OR_A_PERSON,
    "vocabulario PREDICADO": A_JOB_OR_A_PERSON,
    # A person's acts
    "aprobar release": A_PERSON,
    "boveda clave exportar": A_PERSON,
    "distintos web2 web1": A_PERSON,
    "fusionar web2 web1": A_PERSON,
    "importar --unir empty.jsonl": A_PERSON,
    "rechazar release --motivo Risky": A_PERSON,
    "resolver 2 --motivo Checked": A_PERSON,
    "separar web2": A_PERSON,
    "soltar release --motivo Stuck": A_PERSON,
}

# These set a machine up, or serve another program. They have tests of their own.
NOT_RUN = {
    *("init", "init --url", "servidor estado", "boveda clave importar"),
    *("servidor arrancar", "servidor copiar", "servidor parar"),
    *("ganchos instalar", "ganchos quitar", "gancho", "mcp", "tablero", "turno"),
}

# What another session has done first, so that the line has something to act on.
FIRST = {
    "aprobar release": ["reservar release", "pedir 'May I?' --a ana"],
    "aviso hecho 1": ["aviso nuevo web1 7d Check"],
    "cerrar --verificar chore --resultado Done": ["nuevo regla Checked --medida ok=true"],
    "desbloquear release --motivo Answered": ["reservar release", "bloquear --por ana --motivo Asked"],
    "importar later-plan.jsonl --actualizar": ["importar plan.jsonl"],
    "proponer reading.jsonl --fuente talk": ["fuente talk --fichero talk.txt --autoridad entrevista"],
    "reabrir release --motivo Unfinished": ["descartar release --motivo Cancelled --como ana"],
    "rechazar release --motivo Risky": ["reservar release", "pedir 'May I?' --a ana"],
    "resolver 2 --motivo Checked": ["reservar release", "anotar web1 estado 'Debian 13' --contradice 2"],
    "restaurar 1": ["poda --aplicar"],
    "separar web2": ["fusionar web2 web1 --como ana"],
    "soltar release --motivo Stuck": ["reservar release"],
    "verificar": ["nuevo regla Checked --medida ok=true"],
}
FILES = {
    "inventory.txt": "web1",
    "talk.txt": "It serves the shop.",
    "reading.jsonl": '{"sujeto": "web1", "tipo": "recurso", "predicado": "uso", "valor": "serves the shop"}',
    "plan.jsonl": '{"nombre": "gift", "titulo": "Gift notes"}',
    "later-plan.jsonl": '{"nombre": "gift", "titulo": "Gift notes and cards"}',
    "empty.jsonl": '{"telar": 1, "esquema": 7}\n{"fin": 0}',
    "rules.md": "- Never deploy on a Friday.",
}

# What docs/agents.md promises.
HOOK_WANTS_A_JOB = {
    *("verificar", "cerrar --verificar", "foto tomar", "foto comprobar", "boveda ejecutar", "exportar FICHERO"),
    "tablero --html",
}
HOOK_WANTS_A_PERSON = {
    "turno",
    "ganchos instalar",
    "ganchos quitar",
    "importar --unir",
    "init --url",
    "poda --aplicar",
    "repo --aparte",
    "restaurar",
}


def case_of(line):
    return max((case for case in CASES if f"{line} ".startswith(f"{case} ")), key=len)


def test_every_command_has_a_case_and_every_case_a_command():
    assert {case_of(line) for line in EXITS} == CASES.keys() - NOT_RUN
    assert EXITS.keys() >= FIRST.keys()
    assert CASES.keys() >= NOT_RUN | HOOK_WANTS_A_JOB | HOOK_WANTS_A_PERSON
    assert [case for case in NOT_RUN if CASES[case][0].need.guarded] == []


@pytest.fixture
def scene(shop, boss, two, line):
    """All that the line names, made by others, since a session may correct its own work without a job."""
    for name, text in FILES.items():
        Path(name).write_text(text + "\n")
    if line.startswith("repo"):
        Checkout.new(Path.cwd())
    boss("nuevo recurso Spare --nombre web2")
    boss("nuevo trabajo Chore --usa web1")
    boss("boveda guardar root", stdin="first value")
    if line.startswith("fallo"):
        story = {"error": "No module named pytest", "orden": "pytest", "forma": "pytest", "trabajos": 3, "arreglos": {}}
        boss.sql("INSERT INTO fallo VALUES (1, '', 'vm', '', 'repetido', NOW(), %s)", json.dumps(story))
    for step in FIRST.get(line, []):
        two(step)


@pytest.mark.parametrize("who", Exits._fields)
@pytest.mark.parametrize("line", EXITS)
def test_each_command_against_the_guard(scene, one, line, who):
    person = " --como ana" if who == "as_a_person" else ""
    if who == "with_a_job":
        one("reservar chore")
    if line == "foto comprobar web1" and who != "without_a_job":
        one(f"foto tomar web1 --ruta talk.txt{person}")  # only a session's own snapshot counts
    before = one.dump()

    run = one.run(line + person, stdin="a value")

    assert run.code == getattr(EXITS[line], who), run
    if run.code == REFUSED:
        remedies = re.findall(r"`(telar .*?)`", run.err)
        if EXITS[line] == A_PERSON:
            assert sorted(shlex.split(f"telar {line} --como ana")) in [sorted(shlex.split(own)) for own in remedies]
        else:
            assert "telar reservar" in run.err
        declared, _ = CASES[case_of(line)]
        audit = ("cambio", "consulta") if "reveals a secret" in declared.does else ()
        assert all(rows == before[table] for table, rows in one.dump().items() if table not in audit)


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
