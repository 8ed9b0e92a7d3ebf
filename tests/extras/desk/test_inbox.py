"""`telar bandeja`, and the order of `dudas`."""

import json
import time

from harness import finish
from trackers import issue


def matters(agent, flags=""):
    return [(each["tipo"], each["nodo"]["nombre"]) for each in agent(f"bandeja {flags}")["asuntos"]]


def settle_all(agent):
    """Paste the first command of each matter."""
    for each in agent("bandeja")["asuntos"]:
        run = agent.shell(each["ordenes"][0].replace("…", "seen"))
        assert run.code == 0, run


def test_the_most_costly_comes_first_and_its_command_settles_it(morning, boss):
    boss.jobs("big --bloqueado-por colour", "a --parte-de big", "b --parte-de big")
    assert matters(boss) == [("pregunta", "colour"), ("aprobacion", "drop"), ("contradiccion", "web1")]
    found = boss("bandeja")["asuntos"]
    assert [(each["retiene"], each["texto"]) for each in found] == [
        (4, "Red or blue?"),
        (3, "Drop orders_old"),
        (1, None),
    ]
    assert boss("bandeja --limite 1")["total"] == 3
    settle_all(boss)
    assert matters(boss) == [] and {"drop", "colour"} <= set(boss.queue())


def test_one_part_does_not_hold_up_its_siblings(shop, boss):
    boss.jobs("epic", "a --parte-de epic --bloqueado-por ana", "b --parte-de epic")
    assert [each["retiene"] for each in boss("bandeja")["asuntos"]] == [2]


def test_what_is_asked_of_another_is_left_out(morning, boss):
    boss("nuevo persona luis")
    (only,) = boss("bandeja --para luis")["asuntos"]
    assert only["tipo"] == "contradiccion" and only["ordenes"][0].endswith("--como luis")
    boss.fails(5, "bandeja --para nobody")


def test_a_lease_goes_quiet_and_then_lapses(shop, boss, one):
    one("reservar release --hasta 2h")
    one("log accion 'Half migrated'")
    assert matters(boss) == []
    boss.age(hours=1)
    assert matters(boss) == [("callada", "release")]
    boss.age(hours=2)
    assert matters(boss) == [("caducada", "release")] and "Half migrated" in boss.text("bandeja")
    settle_all(boss)
    assert matters(boss) == []


def test_a_job_that_keeps_coming_back_until_a_person_writes_on_it(shop, boss, one):
    for turn in range(3):
        assert matters(boss) == []
        one("reservar release")
        one("soltar --motivo", f"try {turn}")
    assert matters(boss) == [("devuelto", "release")] and "try 2" in boss.text("bandeja")
    settle_all(boss)
    assert matters(boss) == []


def test_a_measure_is_there_while_it_fails(shop, boss, one):
    boss("nuevo regla built --medida 'built=test -e done'")
    one("reservar release")
    one.report(3, "verificar")
    assert matters(boss) == [("medida", "release")]
    one.shell("touch done")
    one("verificar")
    assert matters(boss) == []


def test_a_persons_message_leaves_a_measure_to_the_agent_until_it_fails_again(shop, boss, one, two):
    boss("nuevo regla built --medida 'built=test -e done'")
    one("reservar release")
    one.report(3, "verificar")
    two("log encargo 'Good luck' --en release")
    assert matters(boss) == [("medida", "release")]
    settle_all(boss)
    assert matters(boss) == []
    one.report(3, "verificar")
    assert matters(boss) == [("medida", "release")]


def test_a_question_stands_for_its_own_reminder_and_no_other(shop, boss, one):
    boss.jobs("first", "second")
    for job, blocker in {"release": "ana", "second": "first"}.items():
        one("reservar", job)
        one("bloquear --motivo Waiting --por", blocker)
    boss("aviso nuevo release 1d 'Tell the shops'")
    boss.age(days=5)
    texts = [each["texto"] for each in boss("bandeja")["asuntos"]]
    assert texts == ["Waiting", "Tell the shops", "Chase first: Waiting"]


def test_a_finished_parent_and_an_overdue_reminder(shop, boss, one):
    boss.jobs("epic", "a --parte-de epic", "b --parte-de epic")
    boss("aviso nuevo web1 2d 'Renew it'")
    one.do("a")
    assert matters(boss) == []
    one.do("b")
    boss.age(days=3)
    assert matters(boss) == [("completo", "epic"), ("aviso", "web1")]
    settle_all(boss)
    assert matters(boss) == [] and boss("doctor")["ok"]


def test_look_alikes_are_one_count_and_bury_nothing(morning, boss):
    boss("importar -", stdin=json.dumps([issue(f"b-{n}", title="Patrol the yard") for n in range(60)]))
    doubts = boss("dudas")
    assert doubts["dudas"][0]["tipo"] == "contradiccion" and len(doubts["dudas"]) < 10 < 59 < doubts["total"]
    assert len(boss("dudas --limite 0")["dudas"]) == doubts["total"]
    assert (boss("bandeja")["total"], boss("bandeja")["dudas"]) == (3, doubts["total"] - 1)


def test_among_many_nodes_the_count_says_that_it_is_not_all(morning, boss, monkeypatch):
    monkeypatch.setattr("telar_extras.desk.inbox.MOST_COMPARED", 3)
    assert "At least 1 lesser doubt" in boss.text("bandeja")


def test_waiting_tells_only_of_what_is_new_and_misses_nothing_between_runs(morning, boss):
    boss.fails(5, "bandeja --esperar --tiempo 1s")
    waiting = boss.spawn("bandeja --esperar --json")
    time.sleep(1.5)
    assert waiting.poll() is None
    boss.jobs("first --bloqueado-por ana")
    assert [each["nodo"]["nombre"] for each in json.loads(finish(waiting).out)["asuntos"]] == ["first"]
    boss.jobs("second --bloqueado-por ana")
    assert matters(boss, "--esperar --tiempo 5s") == [("pregunta", "second")]


def test_a_command_that_has_gone_stale_does_not_act_on_what_came_since(morning, boss, one):
    boss.age(hours=30)
    stale = {each["tipo"]: each["ordenes"][0] for each in boss("bandeja")["asuntos"]}
    boss("rechazar drop --motivo no --como ana")
    one("reservar drop")
    one("pedir 'Drop everything' --a ana")
    one("reservar paint")
    assert [boss.shell(stale[each]).code for each in ("aprobacion", "caducada")] == [4, 4]
    assert boss.state("drop") == "bloqueado" and one("guardia")["nombre"] == "paint"
