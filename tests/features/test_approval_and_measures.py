import os
import time

import pytest


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_closing_that_contradicts_itself_is_refused_before_its_measures_run(boss, one, tmp_path):
    boss("nuevo regla Checked --medida 'ok=touch ran'")
    one("reservar --nuevo chore")
    one.fails(2, "cerrar --verificar --resultado done --confirma 1 --retracta 1")
    assert not (tmp_path / "ran").exists()
    one("cerrar --verificar --resultado done")
    assert (tmp_path / "ran").exists()


def test_half_the_visits_are_robots_and_three_measures_refuse_the_close(boss, one, tmp_path):
    boss.jobs("report")
    boss(
        "nuevo regla 'Count people' --rige report --medida 'visits=wc -l < visits' --minimo visits=3"
        " --medida 'robots=grep -c bot visits' --maximo robots=0 --medida 'written=test -s report'"
    )
    (tmp_path / "visits").write_text("a\nbot\nb\nbot\nc\nbot\n")
    assert "medida robots (needs ≤ 0): grep -c bot visits" in one.text("reservar report")
    one("log verificacion 'Measure robots of count-people passed'")
    assert one.fails(3, "cerrar --resultado '6 visits'").count("has not been run") == 3
    assert [(run["pasa"], run["valor"]) for run in one.report(3, "verificar")["medidas"]] == [
        (True, "6"),
        (False, "3"),
        (False, "exit 1"),
    ]
    (tmp_path / "visits").write_text("a\nb\nc\n")
    refusal = one.fails(3, "cerrar --verificar --resultado '3 visits'")
    assert "written" in refusal and "robots" not in refusal
    (tmp_path / "report").write_text("3")
    one("verificar")
    one("log accion 'one more edit'")
    assert "ran before the last action" in one.fails(3, "cerrar --resultado '3 visits'")
    one("cerrar --verificar --resultado '3 visits'")
    boss("reabrir report --motivo again")
    one("reservar report")
    one.fails(3, "cerrar --resultado again")


@pytest.mark.parametrize(
    ("command", "passes"),
    [
        ("echo 10", True),
        ("echo 1; echo 'coverage: 10.5%'; echo", True),
        ("echo 10,5", True),
        ("echo 9.99", False),
        ("echo -20", False),
        ("echo 20; echo done", False),
        ("true", False),
        ("echo nan", False),
        ("echo 20 of 30", False),
        ("echo 20,000", False),
        ("echo error 404; exit 1", False),
        ("echo 20; kill -9 $$", False),
    ],
)
def test_the_number_on_the_last_line_is_judged(boss, one, command, passes):
    boss("nuevo regla r --minimo m=10 --medida", f"m={command}")
    boss.jobs("a")
    one("reservar a")
    assert one.run("verificar").code == (0 if passes else 3)


def test_a_measure_that_hangs_is_stopped_with_its_children_and_holds_no_lock(boss, one, tmp_path):
    script = (
        "sleep 99 & echo $! > a; timeout 99 sleep 99 & echo $! > b; setsid sleep 99 & echo $! > c; telar"
        " nuevo trabajo meanwhile; wait"
    )
    boss("nuevo regla r --medida", f"m={script}")
    boss.jobs("job")
    one("reservar job")
    assert not (tmp_path / "a").exists()  # only verificar runs it
    assert "too long" in one.report(3, "verificar --tiempo 4s")["medidas"][0]["valor"]
    assert boss.queue() == ["meanwhile"]
    time.sleep(0.2)
    states = [boss.shell(f"cut -d' ' -f3 /proc/$(cat {name})/stat").out.strip() for name in "abc"]
    assert set(states) <= {"", "Z"}


def test_an_accion_logged_while_a_measure_runs_makes_it_stale(boss, one):
    boss("nuevo regla r --medida 'm=telar log accion meanwhile'")
    boss.jobs("a")
    one("reservar a")
    assert "ran before the last action" in one.fails(3, "cerrar --verificar --resultado ok")


def test_a_failed_measure_logs_no_secret_and_is_no_verificacion(shop, boss, one, tmp_path):
    boss("boveda guardar root", stdin="tr0ub4dor")
    (tmp_path / "leak").write_text("it is tr0ub4dor")
    boss("nuevo regla r --medida 'm=cat leak; false'")
    one("reservar release")
    assert "answers 200" in one.fails(3, "cerrar --verificar --resultado ok")
    assert "it is [root]" in one.log_of("release")[-1]


@pytest.mark.parametrize(
    "flags",
    [
        "--medida nocommand",
        "--minimo m=1",
        "--medida m=x --minimo m=a",
        "--medida m=x --minimo m=2 --maximo m=1",
        "--exige luck",
    ],
)
def test_a_malformed_rule_is_refused(boss, flags):
    boss.fails(2, f"nuevo regla r {flags}")


def test_a_rule_can_demand_a_decision_and_a_lesson(boss, one):
    boss("nuevo regla r --exige decisión --exige leccion")
    boss.jobs("a")
    one("reservar a")
    assert one.fails(3, "cerrar --resultado ok").count("demands") == 2
    one("log decision why")
    one("cerrar --resultado ok --leccion learned")


def test_approval_comes_before_the_act_and_says_what_it_approved(shop, boss, one):
    boss("nuevo regla careful --rige web1 --aprueba ana")
    boss("nuevo persona Luis")
    assert "not yet approved" in one.text("reservar release").partition("\n")[0]
    one("guardia")
    one.fails(3, "guardia --aprobado")
    one("pedir 'drop the old table'")
    assert "release waits for ana since" in boss.text("cola") and "drop the old table" in boss.text("cola")
    for line in (
        "desbloquear release --motivo go",
        "desenlazar release bloqueado_por ana --motivo go --como luis",
        "aprobar release",
        "aprobar release --como luis",
    ):
        boss.fails(3, line)
    one.fails(3, "aprobar release --como ana")
    assert boss("aprobar release --como ana")["texto"] == "drop the old table"
    assert "aprobado [ana]: drop the old table" in one.text("reservar release")
    one("guardia --aprobado")

    one("pedir 'and the new one'")
    boss("rechazar release --como ana --motivo 'far too much'")
    assert "far too much" in one.text("reservar release")
    one("log verificacion ok")
    assert "not yet approved by ana" in one.fails(3, "cerrar --resultado ok")
    boss("aprobar release --como ana")
    one("cerrar --resultado ok")
    boss("reabrir release --motivo again")
    one("reservar release")
    one.fails(3, "guardia --aprobado")


def test_a_sub_agent_cannot_approve_for_its_parent(shop, boss):
    boss("nuevo regla careful --aprueba ana")
    agent = boss.with_env(CLAUDE_CODE_SESSION_ID="parent", TELAR_SESION=None)
    agent("reservar release")
    agent.fails(3, "aprobar release --como ana --sesion other")


def test_a_server_changed_since_it_was_looked_at_stops_the_deploy(shop, boss, one, two, tmp_path):
    site = tmp_path / "site"
    site.mkdir()
    (site / "nginx.conf").write_text("v1")
    one("reservar release")
    one.fails(5, "foto comprobar web1")
    one("foto tomar web1 --ruta site")
    one("foto comprobar web1")
    (site / "nginx.conf").write_text("another's fix")
    assert "content differs" in one.fails(4, "foto comprobar web1")

    boss("nuevo regla 'Check before deploying' --rige deploy --exige foto")
    one("reglas")
    one("log verificacion ok")
    assert "demands a snapshot" in one.fails(3, "cerrar --resultado ok")
    one("foto tomar web1 --ruta site")
    one.fails(3, "cerrar --resultado ok")
    one("foto comprobar web1")
    one("cerrar --resultado ok --leccion 'Others edit nginx.conf by hand'")

    boss.jobs("next --sigue deploy")
    briefing = two.text("reservar next")
    assert "exige: foto" in briefing and "Others edit nginx.conf by hand" in briefing
    two.fails(5, "foto comprobar web1")


def test_a_foto_of_a_command_also_notices_anothers_change_of_facts(shop, boss, one, tmp_path):
    (tmp_path / "state").write_text("v1")
    one("reservar release")
    one.fails(2, "foto tomar web1 -- cat missing")
    one("foto tomar web1 -- cat state")
    os.chdir("/")
    one("anotar web1 uso mine")
    one("foto comprobar web1")
    boss("anotar web1 estado 'Debian 13' --reemplaza 2 --como ana")
    (tmp_path / "state").unlink()
    refusal = one.fails(4, "foto comprobar web1")
    assert "boss changed its facts" in refusal and "cannot be looked at again" in refusal


@pytest.mark.parametrize("line", ["cerrar --resultado done --verificar", "verificar"])
def test_a_message_to_the_holder_outlives_a_write_made_while_its_measures_run(boss, one, line):
    boss.jobs("a")
    boss("nuevo regla Checked --medida 'busy=telar --sesion third nuevo trabajo meanwhile'")
    one("reservar a")
    boss("log encargo 'STOP, do not migrate' --en a")
    run = one.run(line)
    assert run.code == 0 and run.err.count("STOP, do not migrate") == 1
