"""What a person said on a job holds, whatever its agents do next."""

import pytest
from hook_events import bash


@pytest.fixture
def ana(boss):
    boss("nuevo persona Ana")
    boss.jobs("buy")
    return boss


def ask(agent, question):
    agent("reservar buy")
    agent("bloquear --por ana --motivo", question)


def test_a_condition_a_rejection_and_every_answer_stay_with_their_questions(ana, one):
    one("reservar buy")
    one("pedir 'Buy a laptop' --a ana")
    ana("rechazar buy --como ana --motivo 'too dear'")
    one("reservar buy")
    one("pedir 'Buy a cheaper one' --a ana")
    ana("aprobar buy --como ana --motivo 'only with the company card'")
    for question, answer in (("Which colour?", "grey"), ("Which size?", "small"), ("Which shop?", "Ben's")):
        ask(one, question)
        ana("desbloquear buy --como ana --motivo", answer)
    briefing = one.text("reservar buy")
    assert 'rejected "Buy a laptop": too dear' in briefing
    assert 'approved "Buy a cheaper one": only with the company card' in briefing
    assert 'answered "Which colour?": grey' in briefing
    assert briefing.count("Ben's") == 1
    assert [(said["pregunta"], said["texto"]) for said in one("contexto")["indicaciones"]] == [
        ("Buy a laptop", "too dear"),
        ("Buy a cheaper one", "only with the company card"),
        ("Which colour?", "grey"),
        ("Which size?", "small"),
        ("Which shop?", "Ben's"),
    ]


def test_a_persons_other_words_outlast_an_agents_steps_and_its_new_encargo(ana, one):
    ana("log encargo 'Keep the receipt' --en buy --como ana")
    ana("log accion 'I told finance' --en buy --como ana")
    ana("editar buy --prioridad 1 --motivo 'Ben starts on Monday' --como ana")
    one("reservar buy")
    one("editar buy --encargo 'Order it online'")
    one("log accion ordered")
    briefing = one.text("contexto")
    assert [word for word in ("Keep the receipt", "I told finance", "Ben starts") if word not in briefing] == []
    ana("editar buy --encargo 'Rent one' --como ana")
    assert "Keep the receipt" not in one.text("contexto")


def test_it_is_not_crowded_out_by_a_long_briefing(ana, one):
    ask(one, "Which colour?")
    ana("desbloquear buy --como ana --motivo grey")
    one("reservar buy")
    for _ in range(12):
        one("log decision", "A long decision. " * 100)
    ana("log encargo --en buy", "A long request. " * 1000)
    assert 'answered "Which colour?": grey' in one.text("contexto")


def test_a_condition_on_an_approval_reaches_whoever_holds_the_job(ana, agent):
    ana("nuevo regla 'Ask first' --aprueba ana")
    agent("reservar buy")
    ana("aprobar buy --como ana --motivo 'only with the company card'")
    assert "only with the company card" in bash(agent, "make").err


@pytest.mark.parametrize("putting_off", ["--aparcar", "--no-antes 7d"])
def test_an_agents_wait_does_not_end_a_deferral(ana, one, putting_off):
    one("reservar buy")
    ana(f"editar buy {putting_off} --como ana")
    one("bloquear --hasta 1s --motivo CI")
    ana.age(minutes=1)
    assert one.queue() == []
    assert "does not wait" in one.fails(4, "desbloquear buy --motivo done")
    assert one.queue() == []


def test_the_end_of_a_longer_wait_brings_the_deferral_back(ana, one):
    one("reservar buy")
    start = ana("editar buy --no-antes 2d --como ana")["no_antes"]
    one("bloquear --hasta 7d --motivo delivery")
    assert one("desbloquear buy --motivo arrived")["trabajo"]["no_antes"] == start
    assert one.queue() == []
