import pytest
from harness import names


@pytest.mark.parametrize(
    "line",
    [
        "log accion x",
        "log decision x --en release",
        "editar web1 --resumen x",
        "retirar web1 --motivo x",
        "desenlazar deploy usa web1 --motivo x",
        "anotar web1 uso x",
        "retractar 1 --motivo x",
        "descartar release --motivo x",
        "cerrar --resultado x",
        "renovar",
        "bloquear --por ana --motivo x",
        "guardia",
    ],
)
def test_working_needs_a_job(shop, one, line):
    before = one.dump()
    assert "telar reservar" in one.fails(3, line)
    assert one.dump() == before


def test_only_a_caller_that_may_be_a_person_is_told_of_como(shop, one):
    assert "--como" in one.fails(3, "anotar web1 uso x")
    assert "--como" not in one.with_env(CLAUDE_CODE_SESSION_ID="s1").fails(3, "anotar web1 uso x")


def test_adding_is_free(shop, one):
    one("nuevo trabajo Idea")
    one("enlazar idea usa web1")
    one("log encargo 'and the docs' --en release")
    one("aviso nuevo web1 7d look")
    assert one("contexto release")["encargo"] == "Ship version 2\n\nand the docs"


def test_rules_come_through_parents_procedures_and_resources(shop, boss, one):
    boss("nuevo recurso rack")
    boss("nuevo recurso elsewhere")
    boss("enlazar web1 parte_de rack")
    boss.jobs("step --parte-de release")
    boss("nuevo regla everywhere")
    for target in ("step", "release", "deploy", "web1", "rack", "elsewhere"):
        boss(f"nuevo regla on-{target} --rige {target}")
    assert names(one("reservar step")["reglas"]) == [
        "everywhere",
        "on-step",
        "on-release",
        "on-deploy",
        "on-web1",
        "on-rack",
    ]


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ("nuevo regla fresh", "fresh"),
        ("nuevo regla fresh --rige web1", "fresh"),
        ("editar known --titulo 'Never on Fridays' --como ana", "known"),
        ("enlazar release usa db", "on-db"),
    ],
)
def test_a_rule_added_or_changed_stops_the_holder_until_it_is_shown(shop, boss, one, change, rule):
    boss("nuevo regla known")
    boss("nuevo recurso db")
    boss("nuevo regla on-db --rige db")
    one("reservar release")
    one("log accion fine")
    boss(change)
    for line in ("log accion x", "guardia", "cerrar --resultado x", "renovar"):
        refusal = one.fails(3, line)
        assert rule in refusal and "telar reglas" in refusal
    boss("reglas release")  # another's reading loads nothing
    one.fails(3, "guardia")
    assert rule in names(one("reglas")["reglas"])
    one("log accion again")


def test_giving_back_works_with_unread_rules(shop, boss, one):
    one("reservar release")
    boss("nuevo regla fresh")
    one("soltar")
    assert boss.queue() == ["release"]


@pytest.mark.parametrize(
    "line",
    [
        "editar general --motivo x",
        "retirar general --motivo x",
        "enlazar general rige web1",
        "desenlazar local rige web1 --motivo x",
        "desenlazar deploy usa web1 --motivo x",
        "desenlazar release sigue deploy --motivo x",
    ],
)
def test_weakening_a_rule_is_a_persons_act(shop, boss, one, line):
    boss("nuevo regla general")
    boss("nuevo regla local --rige web1")
    one("reservar release")
    assert f"{line} --como ana" in one.fails(3, line)
    assert names(one("reglas")["reglas"]) == ["general", "local"]
    boss(f"{line} --como ana")


def test_losing_its_last_link_does_not_widen_a_rule(shop, boss):
    boss("nuevo regla local --rige web1")
    boss("desenlazar local rige web1 --motivo x --como ana")
    assert boss("reglas release")["reglas"] == []


def test_retiring_a_resource_does_not_shed_its_rules(shop, boss, one):
    boss("nuevo regla local --rige web1")
    one("reservar release")
    one("retirar web1 --motivo gone")
    assert names(one("reglas")["reglas"]) == ["local"]
    assert "recurso web1 [retirado]" in one.text("contexto")


def test_a_typo_can_be_mended_for_an_hour_and_until_another_uses_it(boss, one):
    for name in ("fresh", "linked", "briefed", "old"):
        boss("nuevo recurso", name, "--acceso", "shh")
    boss.jobs("job --usa briefed", "oops")
    one("nuevo trabajo other --usa linked")
    one("reservar job")
    boss("editar fresh --titulo Fresh")
    boss("anotar fresh acceso ssh --reemplaza 1")
    boss("retirar fresh --motivo typo")
    assert boss("retirar oops --motivo typo")["descartado"]
    boss.fails(3, "editar linked --titulo x")
    boss.fails(3, "editar briefed --titulo x")
    boss.fails(3, "retractar 3 --motivo x")
    boss.age(minutes=61)
    boss.fails(3, "editar old --titulo x")
