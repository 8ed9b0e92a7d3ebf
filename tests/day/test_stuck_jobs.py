"""A job that keeps failing gives way."""

import pytest


@pytest.fixture(autouse=True)
def plan(boss):
    boss("nuevo persona Ana")
    boss.jobs("hard --prioridad 0", "easy --prioridad 3")


def let_go(boss, times, line="soltar --motivo 'The API is down'"):
    for number in range(times):
        agent = boss.named(f"agent{number}")
        agent("reservar hard --hasta 1h")
        agent(line) if line else boss.age(hours=2)


@pytest.mark.parametrize("line", ["soltar --motivo 'The API is down'", None])
def test_after_three_holders_it_comes_last_and_says_why(boss, one, two, line):
    let_go(boss, 2, line)
    assert boss.queue() == ["hard", "easy"]
    let_go(boss, 1, line)
    assert boss.queue() == ["easy", "hard"]
    assert "comes last: 3 holders in a row let it go" in boss.text("cola")
    assert boss("cola")["trabajos"][1]["atascado"] == {"veces": 3, "motivo": line and "The API is down"}
    assert [agent("reservar")["trabajo"]["nombre"] for agent in (one, two)] == ["easy", "hard"]


@pytest.mark.parametrize("line", ["log encargo 'Use the mock' --en hard", "editar hard --titulo Harder --como ana"])
def test_a_message_or_an_edit_restores_its_place(boss, line):
    let_go(boss, 3)
    boss(line)
    let_go(boss, 2)
    assert boss.queue() == ["hard", "easy"]
    let_go(boss, 1)
    assert boss.queue() == ["easy", "hard"]


def test_its_holders_own_edit_restores_nothing(boss, one):
    let_go(boss, 2)
    one("reservar hard")
    one("editar hard --resumen 'It is hard'")
    one("soltar")
    assert boss.queue() == ["easy", "hard"]


@pytest.mark.parametrize("wait", ["bloquear --por ana --motivo Which?", "bloquear --hasta 1h --motivo CI"])
def test_waiting_is_no_failure(boss, wait):
    for _ in range(4):
        let_go(boss, 1, wait)
        boss("desbloquear hard --motivo Done")
    assert boss.queue() == ["hard", "easy"]
