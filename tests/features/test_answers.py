"""Nothing passes unapproved, and a person's answer lands on what they read."""

import json

import pytest
from hook_events import bash


@pytest.fixture
def ana(boss):
    boss("nuevo persona ana")
    boss.jobs("drop")
    return boss.named("terminal")


def inbox_command(ana, verb):
    [matter] = ana("bandeja")["asuntos"]
    [line] = [line for line in matter["ordenes"] if line.startswith(f"telar {verb}")]
    return line.removeprefix("telar ").replace("…", "no")


def test_what_was_asked_and_refused_does_not_pass_until_it_is_granted(ana, one):
    one("reservar drop")
    one("guardia --aprobado")
    one("pedir 'Drop orders' --a ana")
    ana("rechazar drop --motivo 'Back it up' --como ana")
    one("reservar drop")
    assert "telar pedir" in one.fails(3, "guardia --aprobado")
    one("pedir 'Back up, then drop' --a ana")
    ana("aprobar drop --como ana")
    one("reservar drop")
    one("guardia --aprobado")


def test_a_stale_rejection_lands_on_nothing(ana, one):
    one("reservar drop")
    one("pedir 'Restart staging' --a ana")
    stale = inbox_command(ana, "rechazar")
    ana(inbox_command(ana, "aprobar"))
    ana.fails(4, stale)
    one("reservar drop")
    one("guardia --aprobado")
    one("pedir 'Wipe production' --a ana")
    ana.fails(4, stale)
    assert ana(inbox_command(ana, "rechazar"))["texto"] == "Wipe production"


def test_a_stale_answer_lands_on_nothing(ana, one):
    one("reservar drop")
    one("bloquear --por ana --motivo 'May I restart staging?'")
    stale = inbox_command(ana, "desbloquear")
    ana(stale)
    one("reservar drop")
    one("bloquear --por ana --motivo 'May I wipe production?'")
    ana.fails(4, stale)
    assert ana.state("drop") == "bloqueado"
    ana(inbox_command(ana, "desbloquear"))
    assert ana.state("drop") == "abierto"


def test_a_holder_whose_approval_is_withdrawn_is_stopped_at_its_next_call(ana, agent):
    agent("reservar drop")
    agent("pedir 'Drop orders' --a ana")
    ana("aprobar drop --como ana")
    agent("reservar drop")
    assert bash(agent, "./drop.sh").code == 0
    ana("rechazar drop --motivo 'The backup failed' --como ana")
    stop = bash(agent, "./drop.sh")
    assert stop.code == 2 and "The backup failed" in stop.err
    assert "approval" in agent.run("log accion waiting").err
    agent.fails(3, "guardia --aprobado")


def test_a_message_to_a_closed_job_is_refused(ana, one):
    one.do("drop")
    assert "telar reabrir" in ana.fails(4, "log encargo 'Also the index' --en drop --como ana")
    assert "Also the index" not in ana.log_of("drop")


@pytest.mark.parametrize(
    "requirement",
    [
        "nuevo regla r --rige db --aprueba ana",
        "nuevo regla r --medida ok=true",
        "nuevo regla r --rige db --exige leccion",
        "nuevo procedimiento p --paso a --comprobacion b",
    ],
)
def test_an_import_closes_a_job_past_its_rules_only_for_a_person(ana, one, requirement):
    def update(flags="", **more):
        plan = {"titulo": "Wipe", "nombre": "wipe", "usa": "db", **more}
        return one(f"importar - --actualizar {flags}", stdin=json.dumps(plan))

    one("nuevo recurso db")
    update()
    if one(requirement)["tipo"] == "procedimiento":
        one("enlazar wipe sigue p")
    report = update(cerrado=True, resultado="Wiped", prioridad=1)
    assert [(each["campos"], "--como" in each["motivo"]) for each in report["conflictos"]] == [(["estado"], True)]
    assert one.queue()[0] == "wipe" and "Wiped" not in one.log_of("wipe")
    update("--como ana", cerrado=True, resultado="Wiped", prioridad=1)
    assert one.state("wipe") == "cerrado" and one("ver wipe --historia")["historia"][-1]["persona"]["nombre"] == "ana"


def test_a_resource_tagged_memoria_still_stops_a_call_for_its_rules(ana, agent):
    ana("nuevo recurso redis1 --etiqueta memoria")
    ana("nuevo regla 'Never flush' --rige redis1")
    agent("reservar drop")
    assert "Never flush" in bash(agent, "ssh redis1 flushall").err
    assert [each["nombre"] for each in ana("nuevo trabajo 'Resize redis1'")["mencionados"]] == ["redis1"]
