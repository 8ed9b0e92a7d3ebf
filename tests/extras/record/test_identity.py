import json

import pytest
from harness import ROOT, names

INTERVIEW = ROOT / "tests/interview"


@pytest.fixture
def ana(boss):
    boss("nuevo persona Ana --contacto phone")
    boss("fuente talk --autoridad entrevista --fichero", INTERVIEW / "interview.txt")


def doubts(boss, kind):
    return [each for each in boss("dudas")["dudas"] if each["tipo"] == kind]


def test_converger_reports_each_difference_and_chooses_nothing(boss):
    before = boss.dump()
    report = boss.report(4, "converger", INTERVIEW / "a.jsonl", INTERVIEW / "b.jsonl")
    found = [
        (each["tipo"], *([line["linea"] for line in each[side]] for side in "ab")) for each in report["diferencias"]
    ]
    assert found == [
        ("dividido", [1], [1, 2]),
        ("reformulado", [5], [6]),
        ("omitido", [6], []),
        ("dos_nombres", [], []),
    ]
    assert set(report["diferencias"][-1]["nombres"]) == {"escáner de patio", "lector de portón", "el arco"}
    assert "omitido by B" in boss.run("converger", INTERVIEW / "a.jsonl", INTERVIEW / "b.jsonl").out
    assert boss("converger", INTERVIEW / "b.jsonl", INTERVIEW / "b.jsonl")["coinciden"] == 6
    assert boss.dump() == before


def test_proponer_checks_each_quote_and_turns_collisions_into_contradictions(ana, boss):
    boss.fails(3, "proponer --fuente talk", INTERVIEW / "a.jsonl")
    first = boss("proponer --fuente talk --como ana", INTERVIEW / "a.jsonl")
    assert (names(first["creados"]), {each["evidencia"] for each in first["datos"]}) == (
        ["escaner-de-patio", "bascula", "mantenimiento"],
        {"citada"},
    )
    assert boss("proponer --fuente talk --como ana", INTERVIEW / "a.jsonl")["repetidos"] == 6
    assert "Line 6" in boss.text("proponer --fuente talk --como ana", INTERVIEW / "b.jsonl")
    assert [each["nodo"]["nombre"] for each in doubts(boss, "no_verificada")] == ["el-arco"]
    assert boss("dato bascula estado")["estado"] == "UNKNOWN_CONTRADICTED"


@pytest.mark.parametrize(
    "change",
    [
        {"predicado": "color"},
        {"aspecto": "ftp"},
        {"valor": None},
        {"valor": ["x"]},
        {"tipo": "cosa"},
        {"tipo": "regla"},
        {"desde": "soon"},
        {"citas": "x"},
        {"desde": "2026-02-01", "hasta": "2026-01-01"},
    ],
)
def test_a_malformed_proposal_is_refused_by_line_and_nothing_is_stored(ana, boss, change):
    good = {"sujeto": "x", "tipo": "recurso", "predicado": "acceso", "valor": "v"}
    before = boss.dump()
    assert "line 2" in boss.fails(
        2, "proponer - --fuente talk --como ana", stdin=f"{json.dumps(good)}\n{json.dumps(good | change)}"
    )
    assert boss.dump() == before


def test_nuevo_warns_of_an_exact_alias_and_of_overlapping_summaries_and_still_creates(ana, boss):
    boss(
        "nuevo recurso 'escáner de patio' --alias 'el arco' --resumen 'Lector RFID que registra los camiones"
        " en la entrada'"
    )
    assert boss("nuevo recurso báscula --resumen 'Pesa los camiones'")["posibles_duplicados"] == []
    by_alias = boss("nuevo recurso 'El Arco'")["posibles_duplicados"]
    by_summary = boss.run("nuevo recurso 'lector de portón' --resumen 'Registra por RFID cada camión que entra'")
    assert [(each["nombre"], each["por"]) for each in by_alias] == [("escaner-de-patio", "an exact alias")]
    assert "same as escaner-de-patio (overlapping summaries)" in by_summary.err and by_summary.code == 0
    assert len(doubts(boss, "duplicado")) == 2
    boss.fails(3, "distintos lector-de-porton escaner-de-patio")
    boss("distintos lector-de-porton escaner-de-patio --como ana")
    assert [each["nodo"]["nombre"] for each in doubts(boss, "duplicado")] == ["el-arco"]
    assert boss("alias lector-de-porton 'la puerta' --como ana")["posibles_duplicados"] == []


def test_a_chore_done_long_ago_is_no_duplicate(boss, one):
    boss("nuevo trabajo 'Renew the web1 certificate' --nombre first")
    one.do("first")
    assert boss("nuevo trabajo 'Renew the web2 certificate'")["posibles_duplicados"] == []
    assert names(boss("nuevo trabajo 'Renew certificates: web1' --nombre second")["posibles_duplicados"]) == ["first"]
    one.do("second")
    boss.age(days=8)
    assert boss("nuevo trabajo 'Renew the web1 certificate'")["posibles_duplicados"] == []


def test_only_an_exact_alias_names_a_node(ana, boss):
    boss("nuevo recurso reader")
    boss("alias reader sensors --alcance amplio")
    boss("alias reader arch")
    boss.fails(5, "ver sensors")
    assert boss("ver arch")["nombre"] == "reader"
    boss("alias reader arch --quitar")
    boss.fails(5, "ver arch")


def test_after_a_merge_everything_follows_and_separar_puts_it_back(ana, boss, one):
    boss("nuevo recurso gate --estado 'firmware 4.1' --acceso 'ssh gate' --alias portón")
    boss("nuevo recurso yard --estado 'firmware 4.2'")
    boss("nuevo regla 'Never in the rain' --nombre rain --rige gate")
    boss("enlazar ana opera gate")
    boss("boveda guardar pin --recurso gate", stdin="1234")
    boss.jobs("old --usa gate", "job --usa yard")
    one.do("old", "log decision aimed")
    one("reservar job")
    before = [boss("ver", name) | {"ahora": None} for name in ("gate", "yard")]
    one.fails(3, "fusionar gate yard")

    assert [value["valor"] for value in boss("fusionar gate yard --como ana")["contradicciones"]] == [
        "firmware 4.1",
        "firmware 4.2",
    ]
    assert boss("ver gate")["nombre"] == boss("ver porton")["nombre"] == "yard"
    assert "rain" in one.fails(3, "guardia")
    briefing = one.text("contexto")
    assert all(
        each in briefing
        for each in ("Never in the rain", "ssh gate", "operated by ana", "secreto pin", "aimed", "UNKNOWN_CONTRADICTED")
    )
    assert one.text("boveda leer pin") == "1234" and names(boss("listar recurso")["nodos"]) == ["yard"]
    boss("doctor")

    boss("separar gate --como ana")
    assert [boss("ver", name) | {"ahora": None} for name in ("gate", "yard")] == before
    one.fails(3, "boveda leer pin")


def test_merges_chain_and_come_apart_in_any_order(ana, boss):
    for name in "abc":
        boss(f"nuevo recurso {name} --uso {name}")
    boss("fusionar a b --como ana")
    boss("fusionar b c --como ana")
    boss.fails(4, "fusionar c a --como ana")
    boss.fails(2, "fusionar c ana --como ana")
    boss("separar b --como ana")
    assert [[value["valor"] for value in boss(f"dato {name} uso")["valores"]] for name in "ac"] == [["a", "b"], ["c"]]
    boss("doctor")


def test_cobertura_names_what_was_never_entered(shop, boss):
    inventory = "Nombre\r\nWEB1\r\n\r\n# people\r\n- Ana\r\nbáscula;\r\nrelease\r\n1\r\n".encode("cp1252")
    report = boss.report(4, "cobertura -", stdin=inventory)
    assert (report["presentes"], report["faltan"]) == (2, ["báscula", "release", "1"])
    assert boss("cobertura -", stdin="Web server")["faltan"] == []
