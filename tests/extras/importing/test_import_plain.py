import json

import pytest
from harness import names
from past_work import plan

PLAN = [
    {"titulo": "Ship it", "nombre": "ship", "bloqueado_por": ["build", "Write the notes"], "parte_de": "v2"},
    {"titulo": "Build", "nombre": "build", "usa": "ci", "prioridad": 0, "parte_de": "v2", "fichero": "Makefile"},
    {"titulo": "Write the notes", "encargo": "In año 2027", "etiqueta": ["docs", "v2"], "no-antes": "2099-01-01"},
    {"titulo": "Version 2", "nombre": "v2", "vence": "2030-01-01"},
    {"titulo": "Ask first", "tipo": "regla", "rige": "ci", "aprueba": "ana", "medida": "n=echo 1", "minimo": "n=1"},
    {"titulo": "Runner", "tipo": "recurso", "nombre": "ci", "acceso": "ssh ci", "alias": "the runner"},
    {"titulo": "Ana", "tipo": "persona", "opera": "ci"},
    {
        "titulo": "Old",
        "creado": "2020-01-01",
        "cerrado": "2020-02-01",
        "resultado": "ok",
        "leccion": ["a", "b"],
        "ficheros": ["x.py"],
    },
]


def test_an_agent_files_a_whole_plan_whose_names_point_forward(boss, one):
    boss.jobs("planning")
    one("reservar planning")
    assert plan(one, *PLAN)["por_tipo"] == {"persona": 1, "trabajo": 5, "regla": 1, "recurso": 1}
    assert boss.queue() == ["build"] and names(boss("ver ship")["bloqueado_por"]) == ["build", "write-the-notes"]
    build = boss("contexto build")
    assert (build["trabajo"]["vence"][:10], build["previstos"]) == ("2030-01-01", ["Makefile"])
    assert (names(build["reglas"]), build["aprobaciones"][0]["persona"]["nombre"]) == (["ask-first"], "ana")
    assert boss("ver 'the runner'")["datos"][0]["valor"] == "ssh ci" and "nace_de → planning" in boss.text("ver v2")
    old = boss("ver old")
    assert (old["cerrado"][:10], old["ficheros"], [each["valor"] for each in old["datos"]]) == (
        "2020-02-01",
        ["x.py"],
        ["a", "b"],
    )
    assert plan(one, *PLAN)["importados"] == 0 and boss("doctor")["ok"]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"titulo": "x", "prioridda": 1}, "prioridad"),
        ({"titulo": "x", "usa": "nowhere"}, "nowhere"),
        ({"titulo": "x", "nombre": "taken"}, "taken"),
        ({"titulo": "x", "nombre": "first"}, "earlier line"),
        ({"titulo": "x", "nombre": "12"}, "number"),
        ({"titulo": "x", "usa": "first"}, "no such link"),
        ({"titulo": "x", "nombre": "b", "bloqueado_por": "b"}, "cycle"),
        ({"titulo": "x", "prioridad": 9}, "range"),
        ({"titulo": "x", "urgente": "yes"}, "true or false"),
        ({"titulo": "x", "encargo": {"a": 1}}, "not text"),
        ({"titulo": ["x", "y"]}, "2 values"),
        ({"titulo": "x", "cerrado": "soon"}, "not a date"),
        ({"titulo": "x", "tipo": "recurso", "resultado": "ok"}, "no resultado"),
        ({"titulo": "x", "acceso": "ssh"}, "--acceso"),
        ({"nombre": "untitled"}, "title"),
    ],
)
def test_a_mistake_refuses_the_whole_file_by_its_line(boss, record, cause):
    boss.jobs("taken")
    before, text = boss.dump(), json.dumps({"titulo": "First", "nombre": "first"}) + "\n" + json.dumps(record)
    refusal = boss.fails(2, "importar -", stdin=text)
    assert "line 2" in refusal and cause in refusal and boss.dump() == before


def test_a_cycle_among_its_lines_refuses_it(boss):
    lines = [{"titulo": "a", "bloqueado_por": "b"}, {"titulo": "b", "bloqueado_por": "a"}]
    assert "cycle" in boss.fails(2, "importar -", stdin="\n".join(map(json.dumps, lines)))


def test_a_later_plan_cannot_take_a_closed_job_for_its_own(boss, one):
    plan(boss, {"titulo": "Test release 1", "nombre": "tests"})
    one.do("tests")
    assert "closed job" in boss.fails(
        2, "importar -", stdin=json.dumps({"titulo": "Test release 2", "nombre": "tests"})
    )


@pytest.mark.parametrize("flag", ["--simular", ""])
def test_a_dry_run_reads_names_as_the_real_one_does(boss, flag):
    boss("nuevo recurso db --alias pg")
    assert boss(f"importar - {flag}", stdin=json.dumps({"titulo": "pg", "nombre": "t", "usa": "pg"}))["enlaces"] == 1
    lines = [*({"titulo": "Same thing", "nombre": name} for name in "xy"), {"titulo": "z", "parte_de": "Same thing"}]
    assert "any of: x, y" in boss.fails(2, f"importar - {flag}", stdin="\n".join(map(json.dumps, lines)))
