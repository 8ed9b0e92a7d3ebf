"""However much is stored, text output stays readable, and JSON keeps all of it."""

import json

from past_work import plan

MOST = 16_000


def test_many_facts_and_long_lines(boss):
    plan(boss, {"titulo": "web1", "tipo": "recurso", "uso": [f"use {n} " + "x" * 80 for n in range(500)]})
    boss("nuevo persona Ana")
    boss("anotar web1 uso rival --contradice 250 --como ana")
    for number in range(3):
        boss("log accion - --en web1 --como ana", stdin=f"line {number} " + "y" * 100_000)
    for line in ("ver web1", "dato web1 uso"):
        shown = boss.text(line)
        assert len(shown) < MOST and "cut to fit" in shown and "UNKNOWN_CONTRADICTED" in shown
    assert "line 2" in boss.text("ver web1") and len(boss.text("ver web1 --limite 5")) < 6000
    assert len(boss.text("ver web1 --limite 0")) > 350_000 and len(boss("dato web1 uso")["valores"]) == 501


def test_freeing_many_jobs_and_the_changes_after_an_import(boss):
    boss.jobs("first")
    plan(boss, *({"titulo": f"Job {n} " + "x" * 60, "bloqueado_por": "first"} for n in range(600)))
    changes = boss.text("cambios")
    assert len(changes.splitlines()) < 6 and "600 nodes" in changes and "first" in changes
    assert boss("cambios")["total"] > 1200
    boss("reservar first")
    assert len(boss.text("cerrar --resultado done")) < MOST
    assert boss.text("cola --limite 400").count(" P2 ") == 400


def test_refusals_are_short(boss):
    refused = boss.run("log accion -", stdin="z" * 1_000_000).err
    assert len(refused) < 4000 and "telar reservar" in refused
    assert len(json.loads(boss.run("log accion - --json", stdin="z" * 9000).err)["error"]["textos"][0]) == 9000
    names = [f"j{n}" + "x" * 190 for n in range(40)]
    plan(boss, *({"titulo": "t", "nombre": n, "bloqueado_por": names[at + 1 : at + 2]} for at, n in enumerate(names)))
    cycle = boss.run(f"enlazar {names[-1]} bloqueado_por {names[0]}").err
    assert len(cycle) < 4000 and "desenlazar" in cycle


def test_one_new_rule_among_many_is_read_alone(boss, one):
    plan(boss, {"titulo": "a"}, *({"titulo": f"Old rule {n}", "tipo": "regla"} for n in range(30)))
    one("reservar a")
    boss("nuevo regla 'The new one'")
    assert "`telar reglas --nuevas`" in one.fails(3, "log accion x")
    assert [rule["titulo"] for rule in one("reglas --nuevas")["reglas"]] == ["The new one"]
    one("log accion x")
