import random
from collections import Counter
from datetime import datetime, timedelta

import pytest
from harness import race

import telar


@pytest.fixture
def working(shop, boss, one, two):
    boss.jobs("other")
    one("reservar release --hasta 400d")
    two("reservar other --hasta 400d")


def said(agent, question):
    answer = agent(f"dato web1 {question}")
    return answer["estado"], [value["valor"] for value in answer["valores"]]


def source(agent, name, text, flags="--autoridad web"):
    agent(f"fuente {name} --fichero - {flags}", stdin=text)


def test_a_slot_holds_one_value_and_some_lines_accumulate(working, one):
    assert '#2 "Debian 12"' in one.fails(4, "anotar web1 estado 'Debian 13'")
    one("anotar web1 estado 'Debian  12'")
    one("anotar web1 estado 'rack 4' --aspecto ubicación")
    assert "--reemplaza 1" in one.text("anotar web1 acceso https://web1")
    assert said(one, "acceso") == ("resuelto", ["ssh ops@web1", "https://web1"])
    one("anotar web1 estado 'Debian 13' --reemplaza 2")
    assert said(one, "estado") == ("resuelto", ["Debian 13"])
    assert "already replaced" in one.fails(4, "anotar web1 estado 'Debian 14' --reemplaza 2")
    one("retractar 7 --motivo wrong")
    assert said(one, "estado") == ("desconocido", [])


def test_the_vocabulary_is_closed_until_it_is_extended(working, boss, one):
    assert "telar vocabulario" in one.fails(2, "anotar web1 tarifa 40")
    one.fails(2, "anotar web1 acceso x --aspecto ftp")
    boss.fails(3, "vocabulario tarifa")
    assert one("vocabulario Tarifa --aspecto mensual")["predicados"]["tarifa"] == ["mensual"]
    one("anotar web1 tarifa 40 --aspecto mensual")
    assert "Under other aspects" in boss.text("dato web1 tarifa") and "mensual" in boss.text("vocabulario")


@pytest.mark.parametrize("aspects", [("--aspecto ssh", "--aspecto api"), ("", ""), ("--aspecto ssh", "")])
def test_two_ssh_lines_that_differ_only_in_the_port_raise_a_doubt(working, one, two, aspects):
    one("retractar 1 --motivo x")
    one("anotar web1 estado 'rack 4' --aspecto ubicacion")
    ids = [
        one(f"anotar web1 acceso 'ssh -p {port} ops@web1' {aspect}")["id"]
        for port, aspect in zip((22, 2222), aspects, strict=True)
    ]

    def alike():
        return [
            [value["id"] for value in each["valores"]]
            for each in one("dudas web1")["dudas"]
            if each["tipo"] == "casi_iguales"
        ]

    assert alike() == [ids]
    for number in ids:
        two("confirmar", number)
    assert alike() == []


def test_the_age_shown_is_that_of_the_value_shown(working, boss, one):
    boss.age(days=2)
    assert "2 d ago" in one.text("dato web1 estado")
    one("anotar web1 estado 'Debian 13' --reemplaza 2")
    boss.age(seconds=90)
    for line in ("dato web1 estado", "ver web1", "contexto"):
        shown = next(each for each in one.text(line).splitlines() if "Debian" in each)
        assert 90 <= int(shown.partition(", ")[2].partition(" s ago]: Debian 13")[0]) < 110


def test_januarys_tariff_recorded_in_march(working, boss, one):
    one("vocabulario tarifa")
    one("anotar web1 tarifa 40 --desde 2026-01-01")
    one("anotar web1 tarifa 45 --desde 2026-06-01 --reemplaza 4")
    for fact, learned in ((4, "2026-03-10"), (5, "2026-07-10")):
        boss.sql("UPDATE cambio SET fecha = %s WHERE id = (SELECT alta FROM dato WHERE id = %s)", learned, fact)
    assert said(one, "tarifa --en 15/01/2026 --sabido-en 15/02/2026") == ("desconocido", [])
    assert said(one, "tarifa --en 15/01/2026 --sabido-en 15/04/2026") == ("resuelto", ["40"])
    assert said(one, "tarifa --en 15/06/2026 --sabido-en 20/06/2026") == ("resuelto", ["40"])
    assert [said(one, f"tarifa --en {day}")[1] for day in ("31/12/2025", "31/05/2026", "01/06/2026")] == [
        [],
        ["40"],
        ["45"],
    ]
    one("anotar web1 tarifa 35 --desde 2025-01-01 --hasta 2025-12-31")
    assert said(one, "tarifa --en 31/12/2025")[1] == ["35"]


def test_five_witnesses_are_one_source_and_do_not_outvote_an_observation(working, boss, one):
    source(one, "p1", "It runs Debian 11.")
    source(one, "p2", "They say: it runs Debian 11", "--autoridad web --copia-de p1")
    source(one, "p3", "We read that it runs Debian 11", "--autoridad web --copia-de p2")
    source(one, "p4", "it  runs debian 11.\r\n".encode("utf-16"))
    source(one, "p5", "We read that it runs Debian 11")
    source(one, "p6", "Our own scan: runs Debian 11")
    assert (
        "more authority"
        in one.run("anotar web1 estado 'Debian 11' --fuente p1 --cita 'runs Debian 11' --reemplaza 2").err
    )
    for page in ("p2", "p3", "p4", "p5"):
        one(f"anotar web1 estado 'Debian 11' --fuente {page} --cita 'runs Debian 11'")

    def values():
        return [
            (each["valor"], each["evidencia"], each["fuentes_independientes"])
            for each in one("dato web1 estado")["valores"]
        ]

    assert values() == [("Debian 12", "sin_comprobar", 1), ("Debian 11", "citada", 1)]
    one("anotar web1 estado 'Debian 11' --fuente p6 --cita 'runs Debian 11'")
    assert values()[1] == ("Debian 11", "citada", 2)
    for line in ("dato web1 estado", "ver web1", "contexto", "dudas", "buscar Debian"):
        assert all(each in one.text(line) for each in ("UNKNOWN_CONTRADICTED", "Debian 11", "Debian 12"))
    one.fails(3, "retractar 2 --motivo outvoted")
    one.fails(3, "resolver 2 --motivo mine")
    boss("resolver 2 --como ana --motivo 'I installed it'")
    assert said(one, "estado") == ("resuelto", ["Debian 12"])
    assert [each for each in one("dudas")["dudas"] if each["tipo"] == "contradiccion"] == []
    boss.fails(4, "resolver 2 --como ana --motivo again")


def test_evidence_rises_from_a_quote_to_a_confirmation_which_protects(working, boss, one, two):
    source(one, "note", "The port is “2222”,\nsince May.", "--autoridad observacion")
    quotes = ('port is "2222", since may', 'port is "222')
    assert [one("anotar web1 uso x --fuente note --cita", quote)["evidencia"] for quote in quotes] == [
        "citada",
        "no_verificada",
    ]
    one.fails(2, "anotar web1 uso x --cita 'no source'")
    one.fails(4, "fuente note --fichero - --autoridad web", stdin="other")
    one.fails(3, "confirmar 4")
    two("confirmar 4")
    assert one("anotar web1 uso y --reemplaza 4")["estado"] == "UNKNOWN_CONTRADICTED"
    assert two("anotar web1 uso z --reemplaza 6")["reemplaza"] == []
    two("retractar 7 --motivo mine")
    one("retractar 6 --motivo mine")
    assert said(one, "uso") == ("resuelto", ["x"])
    assert boss("anotar web1 uso y --reemplaza 4 --como ana")["reemplaza"] == [4, 5]


def test_dudas_has_past_contradictions_stale_facts_and_empty_slots(working, boss, one):
    one("anotar web1 estado up --aspecto salud --desde 2020-01-01 --hasta 2020-12-31")
    one("anotar web1 estado down --desde 2020-06-01 --hasta 2020-06-02 --contradice 4")
    assert [(each["tipo"], each["pregunta"]) for each in boss("dudas")["dudas"]] == [
        ("contradiccion", "Which health is true on 2020-06-01?"),
        ("vacio", "Nothing is known of its usage."),
    ]
    boss.age(days=181)
    one("confirmar 1")
    assert [each["valores"][0]["id"] for each in boss("dudas")["dudas"] if each["tipo"] == "antigua"] == [2, 3]


def test_cambios_tells_what_was_answered_and_what_was_discarded(working, boss, one, two):
    boss.age(hours=3)
    one("anotar web1 estado 'Debian 13' --reemplaza 2")
    one("retractar 1 --motivo 'port closed'")
    one("bloquear --por ana --motivo 'Which day?'")
    boss("desbloquear release --motivo Tuesday")
    two("descartar --motivo 'not needed'")
    told = boss.text("cambios --desde 1h")
    for each in (
        "learned #4 estado: Debian 13",
        "reemplazado #2 for #4: Debian 12",
        "withdrew #1 acceso: ssh ops@web1",
        "port closed",
        "Tuesday",
        "other discarded",
        "not needed",
    ):
        assert each in told
    assert "ana@example.com" not in told and "ana@example.com" in boss.text("cambios --desde 4h")


def test_two_agents_that_write_one_slot_at_once_cannot_both_pass(working, one, two):
    for flags in ("--aspecto salud", "--reemplaza 2"):
        runs = race((agent, f"anotar web1 estado value-{n} {flags}") for n, agent in enumerate([one, two] * 4))
        assert Counter(run.code for run in runs) == {0: 1, 4: 7}


def day(number):
    return None if number is None else datetime(2026, 1, 1) + timedelta(days=number)


@pytest.mark.parametrize("seed", range(40))
def test_the_resolver_agrees_with_a_day_by_day_replay(seed):
    """The replay keeps, for each assertion, the plain set of days on which it holds."""
    rng, facts, days, history = random.Random(seed), {}, {}, {}
    for today in range(1, 13):
        start = rng.randrange(12)
        end = rng.choice([None, rng.randrange(start + 1, 14)])
        period, old = set(range(start, end or 14)), rng.choice([None, *facts])
        act = rng.choice(["assert", "assert", "reemplazado", "descartado", "withdraw"]) if old else "assert"
        if act in ("assert", "reemplazado"):
            dated = act == "reemplazado" or rng.random() < 0.8
            fact = telar.Fact(today, 1, "estado", "", rng.choice("abc"), day(today))
            facts[today] = fact._replace(desde=day(start), hasta=day(end)) if dated else fact
            days[today] = period if dated else set(range(today, 14))
        if act == "withdraw":
            facts[old], days[old] = facts[old]._replace(retirado=facts[old].retirado or day(today)), set()
        elif act != "assert" and (facts[old].desde or start > old):  # the other case has a test of its own
            ruling = telar.Ruling(act, day(today), day(start), day(end) if act == "descartado" else None)
            facts[old] = facts[old]._replace(juicios=(*facts[old].juicios, ruling))
            days[old] = days[old] - (period if act == "descartado" else set(range(start, 14)))
        history[today] = dict(days)
    for known, then in history.items():
        for at in range(14):
            expected = {facts[number].valor for number, held in then.items() if at in held}
            values = telar.resolve(facts.values(), day(at), day(known))
            assert sorted(value["valor"] for value in values) == sorted(expected)
            assert all((value["estado"] == "UNKNOWN_CONTRADICTED") == (len(expected) > 1) for value in values)


def test_an_undated_fact_claims_no_past_unless_it_is_said_to_have_ended_in_it(working, one):
    assert said(one, "estado --en 2020-01-01") == ("desconocido", [])
    one("anotar web1 estado 'Debian 13' --reemplaza 2 --desde 2021-01-01")
    assert [said(one, f"estado --en {year}-06-01")[1] for year in (2020, 2021)] == [["Debian 12"], ["Debian 13"]]
