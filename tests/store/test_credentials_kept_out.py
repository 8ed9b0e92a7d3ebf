"""A credential is refused when typed, blanked when captured or imported, and found if it got in."""

import json
import re
from pathlib import Path

import pytest
from checkouts import Checkout
from hook_events import hook
from trackers import issue

TOKEN = "ghp_" + "a1B2c3D4e5" * 4


@pytest.fixture
def working(boss):
    boss("nuevo persona ana")
    boss("nuevo recurso web1")
    boss.jobs("a")
    boss("reservar a")
    return boss


def paste(agent, text):
    """Run the `telar tachar` that a remedy gives."""
    return agent(re.search(r"`telar (tachar .*?)`", text)[1].replace("…", "leaked"))


@pytest.mark.parametrize(
    "line",
    [
        "cerrar --resultado done --leccion",
        "log accion",
        "anotar web1 acceso",
        "nuevo trabajo",
        "nuevo procedimiento p --comprobacion ok --paso",
        "soltar --motivo",
        "aviso nuevo web1 7d",
    ],
)
def test_a_typed_one_is_refused_and_not_repeated(working, line):
    before = working.dump()
    refusal = working.fails(2, line, f"Push with {TOKEN} first")
    assert "boveda guardar" in refusal and "Push with" in refusal and TOKEN not in refusal
    assert working.dump() == before


def test_a_secrets_name_is_no_password(working):
    working.fails(2, "log accion 'the password is web1-root'")
    working("boveda guardar web1-root", stdin="correct horse")
    assert working.run("log accion 'the password is web1-root'").err == ""


def test_the_warning_for_a_doubtful_one_blanks_that_very_record(working):
    working("log accion innocent")
    paste(working, working.run("anotar web1 acceso 'The password is sunshine'").err)
    paste(working, working.run("log accion 'The password is moonshine'").err)
    assert "shine" not in working.text("exportar") and "innocent" in working.log_of("a")


def test_the_handover_note_loses_its_passwords_and_nothing_else(boss, agent):
    boss.jobs("a")
    agent("reservar a")
    said = "**Password:** `{}`. The password is {}.\n| ana | password | {} |\nParse token: identifier next"
    hook(agent, "Stop", last_assistant_message=said.format("Tr0ub4dor&3", "sun5h1ne", "hunter22"))
    hook(agent, "SessionEnd")
    assert said.format(*["[tachado]"] * 3) in boss.log_of("a")[-1]


def test_an_import_blanks_them_says_so_and_keeps_the_rest(boss):
    pem = "-----BEGIN RSA PRIVATE KEY-----\n[...]"
    issues = [
        issue("a", title=f"Rotate {TOKEN}", description=f"See postgres://app:hunter22@db. {pem}", password="hunter22"),
        issue("b", title="Parse token: identifier followed by a colon"),
    ]
    report = boss("importar -", stdin=json.dumps(issues))
    assert any("[tachado] in a." in note for note in report["notas"])
    assert boss.log_of("a")[0] == f"See postgres://app:[tachado]@db. {pem}"
    assert [node["titulo"] for node in boss("listar")["nodos"]] == ["Rotate [tachado]", issues[1]["title"]]
    assert "hunter22" not in boss.text("exportar")
    issues[0]["priority"] = 0
    assert boss("importar - --actualizar", stdin=json.dumps(issues))["actualizados"][0]["campos"] == ["prioridad"]


def test_a_commit_a_source_and_a_measures_output_are_blanked(working, tmp_path):
    repo = Checkout.new(tmp_path / "shop")
    repo.commit("Deploy\n\nAWS_SECRET_ACCESS_KEY: wJalrXUtnFEMI/K7MDENG/bPxRfiCYzKEY", "a.py")
    working("importar", repo.path)
    working("fuente notes --autoridad web --fichero -", stdin=f"Use {TOKEN} here")
    (tmp_path / "out").write_text(f"401 for {TOKEN}")
    working("nuevo regla Checked --medida", f"ok=cat {tmp_path}/out; false")
    working("reglas")
    assert working.report(3, "verificar")["medidas"][0]["salida"] == "401 for [tachado]"
    export = working.text("exportar")
    assert "AWS_SECRET_ACCESS_KEY: [tachado]" in export and "Use [tachado] here" in export and TOKEN not in export


def test_the_doctor_finds_those_of_an_earlier_release_and_its_command_blanks_them(working):
    working("nuevo trabajo 'Set password PLACE' --nombre set-password-hunter22")
    working("anotar web1 leccion 'Push with PLACE first'")
    working.sql("UPDATE dato SET valor = REPLACE(valor, 'PLACE', %s)", TOKEN)
    working.sql("UPDATE version SET titulo = REPLACE(titulo, 'PLACE', 'hunter22')")
    problem = working.report(4, "doctor --reparar --reindexar")["problemas"][0]
    assert "#1" in problem["casos"] and TOKEN not in json.dumps(problem)
    paste(working, problem["remedio"])
    assert working("doctor")["ok"] and working("ver '#1'")["valor"] == "Push with [tachado] first"
    assert "hunter22" not in working.text("exportar")


def test_a_missing_key_is_told_of_and_the_doctor_finds_what_got_in_meanwhile(working):
    working("boveda guardar root", stdin="correct horse")
    key = Path(working.env["TELAR_HOME"], "clave")
    saved = key.read_bytes()
    key.unlink()
    assert "leak check is off" in working.run("log accion 'used correct horse'").err
    key.touch(0o600)
    key.write_bytes(saved)
    [problem] = working.report(4, "doctor")["problemas"]
    paste(working, problem["remedio"])
    assert working("doctor")["ok"] and "used [tachado]" in working.log_of("a")
