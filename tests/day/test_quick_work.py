"""A small fix costs one command, and waiting for CI asks nobody."""

import pytest
from harness import names
from hook_events import bash, hook


def test_the_refusals_remedy_makes_a_job_and_takes_it(boss, agent):
    assert 'telar reservar --nuevo "…"' in bash(agent, "make").err
    boss("nuevo recurso web1")
    taken = agent("reservar --nuevo 'Fix a typo' --nombre typo --usa web1 --etiqueta docs --prioridad 1 --encargo teh")
    job = taken["trabajo"]
    assert (job["nombre"], job["etiquetas"], job["prioridad"], taken["encargo"]) == ("typo", ["docs"], 1, "teh")
    assert names(taken["recursos"]) == ["web1"] and bash(agent, "make").code == 0
    agent.fails(4, "reservar --nuevo Second")
    assert agent.run("cerrar --resultado Fixed").err == "" and boss("listar")["total"] == 1


@pytest.mark.parametrize("line", ["reservar a --nuevo b", "reservar --encargo x", "reservar --nuevo b --aviso 1"])
def test_flags_for_a_new_job_and_for_an_old_one_do_not_mix(boss, line):
    boss.jobs("a")
    assert "--nuevo" in boss.fails(2, line)


def test_a_quick_job_that_its_agent_left_waits_in_the_inbox_until_a_person_offers_it(boss, agent):
    boss("nuevo persona Ana")
    agent("reservar --nuevo typo")
    hook(agent, "Stop", last_assistant_message="Half done")
    hook(agent, "SessionEnd")
    assert boss.queue() == [] and boss("cola")["total"] == 0
    boss.fails(5, "reservar")
    [matter] = boss("bandeja")["asuntos"]
    assert matter["tipo"] == "dejado" and "Half done" in matter["texto"]
    assert boss.shell(matter["ordenes"][-1]).code == 0
    assert boss.queue() == ["typo"] and boss("bandeja")["asuntos"] == [] and boss("doctor")["ok"]


def test_a_quick_job_is_not_offered_when_its_lease_lapses_but_is_when_it_is_given_back(boss, one):
    one("reservar --nuevo typo --hasta 1h")
    boss.age(hours=2)
    assert boss.queue() == [] and [each["tipo"] for each in boss("bandeja")["asuntos"]] == ["caducada"]
    one("reservar typo")
    one("soltar")
    assert boss.queue() == ["typo"]


@pytest.mark.parametrize("by_script", [True, False])
def test_a_job_waits_for_something_outside_with_no_question(boss, one, by_script):
    one("reservar --nuevo ship")
    one.fails(2, "bloquear --motivo 'For what?'")
    one("bloquear --hasta 30m --motivo 'CI is running'")
    assert boss.queue() == [] and boss("bandeja")["asuntos"] == [] and boss("cola")["avisos"] == []
    assert boss("informe")["tropiezos"] == []
    if by_script:
        boss("desbloquear ship --motivo 'CI passed'")
    else:
        boss.age(minutes=31)
    text = one.text("reservar")
    assert "CI is running" in text and ("CI passed" in text) == by_script


def test_desbloquear_does_not_end_a_persons_deferral(boss):
    boss.jobs("later --no-antes 7d")
    boss.fails(4, "desbloquear later --motivo now")
