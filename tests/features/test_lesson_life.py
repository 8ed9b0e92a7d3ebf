"""A lesson is written, supported, disputed, replaced and withdrawn as one."""

import re

import pytest
from hook_events import bash
from past_work import conversation, crowd, lessons_of, teach

ALWAYS = "Always run make clean before make test"
NEVER = "#1 is wrong: it takes an hour"


@pytest.fixture(autouse=True)
def ana(boss):
    boss("nuevo persona Ana")


def standing(someone):
    return {each["id"]: each["texto"] for each in someone("listar leccion")["lecciones"]}


def inbox(someone):
    return [[lesson["id"] for lesson in matter["lecciones"]] for matter in someone("bandeja")["asuntos"]]


def test_a_lesson_on_three_nodes_has_one_number_and_goes_as_one(boss, one, two):
    for name in ("web1", "db1", "cdn"):
        boss("nuevo recurso", name)
    one("reservar --nuevo first --usa web1 --usa db1 --usa cdn")
    assert one("leccion 'Warm the cache'")["sobre"] == ["web1", "db1", "cdn"]
    assert standing(boss) == {1: "Warm the cache"} and [each["id"] for each in boss("ver cdn")["datos"]] == [1]
    assert [hit["id"] for hit in boss("buscar cache")["resultados"]] == [1]
    two("reservar --nuevo second --usa cdn")
    assert two("leccion 'Purge the cache' --reemplaza 3")["reemplaza"] == [1]
    assert [each["valor"] for each in boss("ver web1")["datos"]] == ["Purge the cache"]
    story = boss.text("ver '#1'")
    assert "replaced by #4 [two in second" in story and "Purge the cache" in story
    two("retractar 4 --motivo wrong")
    assert two("contexto")["antecedentes"] == [] and standing(boss) == {} and boss("doctor")["ok"]
    told = [each["texto"] for each in boss("informe")["retiradas"]]
    assert told == ['#1 "Warm the cache", by #4 "Purge the cache"', '#4 "Purge the cache", because: wrong']


def test_a_lesson_needs_a_job_a_person_or_the_hour_after_closing(boss, one, two):
    one.fails(3, "leccion early")
    teach(two, "theirs")
    one("reservar --nuevo mine")
    one("cerrar --resultado done")
    assert one("leccion late")["de_trabajo"] == "mine"
    one("confirmar 1")
    one("retractar 1 2 --motivo no")
    boss.age(minutes=61)
    one.fails(3, "leccion later")
    assert boss("leccion 'By hand' --como ana")["de_persona"] == "ana"
    assert "By hand" in lessons_of(one("reservar --nuevo next"))


def test_cerrar_confirms_withdraws_and_replaces(boss, one, two):
    for text in ("alpha holds", "beta holds", "gamma holds"):
        teach(one, text)
    two("reservar --nuevo check")
    assert "--leccion" in two.fails(2, "cerrar --resultado x --reemplaza 3")
    two("cerrar --resultado 'Checked them' --confirma 1 --retracta '#2' --reemplaza 3 --leccion 'delta does'")
    assert standing(boss) == {4: "delta does", 1: "alpha holds"}
    assert "withdrawn [two in check" in boss.text("ver '#2'") and "Checked them" in boss.text("ver '#2'")
    text = one.text("reservar --nuevo next")
    assert "confirmed by 1 later job" in text and "sin_comprobar" not in text and "--reemplaza N" in text


def test_the_same_lesson_again_is_more_support(boss, one, two):
    teach(one, "Reload nginx after certbot renew.")
    assert teach(two, "reload nginx  after certbot renew") == teach(one, "Reload nginx after certbot renew") == 1
    [lesson] = boss("listar leccion")["lecciones"]
    assert (lesson["texto"], lesson["confirmaciones"]) == ("Reload nginx after certbot renew.", 2)


def test_a_near_copy_is_kept_and_its_writer_and_the_prune_are_shown_the_other(boss, one, two):
    teach(one, "The staging database is wiped every night at three")
    two("reservar --nuevo b")
    told = two.text("leccion 'The staging database is wiped every night'")
    assert "every night at three" in told and "--reemplaza 1" in told
    assert inbox(boss) == [] and [each["id"] for each in boss("poda")["lecciones_parecidas"]] == [2]
    boss("resolver 1 --motivo fuller --como ana")
    assert list(standing(boss)) == [1]


@pytest.mark.parametrize(("choice", "left"), [(0, [2]), (1, [1]), (2, [2, 1])])
def test_a_lesson_and_one_that_cites_it_come_together_until_a_person_settles_them(boss, one, choice, left):
    teach(one, ALWAYS)
    teach(one, NEVER, "--cuando 'make all'")
    crowd(boss)
    stop = bash(conversation(boss, "s1"), "make all").err
    assert NEVER in stop and ALWAYS in stop
    boss("nuevo trabajo waiting")
    one("reservar waiting")
    one("bloquear --por ana --motivo why")
    question, pair = boss("bandeja")["asuntos"]
    assert (question["tipo"], pair["tipo"]) == ("pregunta", "leccion")
    assert boss.shell(pair["ordenes"][choice]).code == 0
    assert [number for number in standing(boss) if number < 3] == left and inbox(boss) == [[]]


def test_what_was_withdrawn_does_not_come_back_unmarked(boss, one, two):
    teach(one, "The API is paged")
    boss("retractar 1 --motivo 'It never was' --como ana")
    two("reservar --nuevo b")
    for text in (two.text("leccion 'the API is paged.'"), one.text("reservar --nuevo c")):
        assert "withdrawn [ana" in text and "It never was" in text
    assert inbox(boss) == [[2]]


@pytest.mark.parametrize(
    ("text", "cited"),
    [
        ("Lessons #1 and #2 are outdated since 5799cf3", [1, 2]),
        ("Lessons 1 and 2 confirmed: no lag", [1, 2]),
        ("Tried #2: no stampede reported", [2]),
        ("See PR #1, issue #2 and acme/shop#1; it took 2 tries", []),
    ],
)
def test_a_lesson_that_cites_another_is_always_shown_with_it(boss, one, text, cited):
    teach(one, "shopctl drain is needed")
    teach(one, "shopctl flag is risky")
    teach(one, text)
    crowd(boss)
    assert inbox(boss) == [[number, 3] for number in cited]
    assert (text in boss.text("buscar risky")) == (2 in cited)
    assert (text in bash(conversation(boss, "s2"), "shopctl drain", session_id="s2").err) == (1 in cited)


def test_an_agent_only_disputes_what_a_person_wrote_or_confirmed(boss, one, two):
    boss("leccion 'Deploy on Tuesdays' --como ana")
    teach(one, "The port is 22")
    boss("confirmar 2 --como ana")
    two("reservar --nuevo b")
    assert two("retractar 1 --motivo 'Tuesdays are busy'")["objetada"] == "ana"
    assert two("leccion 'The port is 2222' --reemplaza 2")["objeta"] == [2]
    text = one.text("reservar --nuevo c")
    assert all(part in text for part in ("Deploy on Tuesdays", "Tuesdays are busy", "port is 22\n", "port is 2222"))
    one("confirmar 1")
    assert inbox(boss) == [[1], [2, 3]]
    boss("confirmar 1 --como ana")
    boss("resolver 3 --motivo moved --como ana")
    assert inbox(boss) == [] and list(standing(boss)) == [3, 1] and "Disputed" not in boss.text("listar leccion")


def test_a_lesson_that_disputes_a_persons_says_so_until_that_is_settled(boss, one):
    def remarks():
        return [(each["clase"], each["otra"]) for each in boss("buscar quick")["resultados"][0]["reparos"]]

    boss("leccion 'Deploy slowly on Fridays' --como ana")
    one("reservar --nuevo a")
    one("leccion 'It is quick on any day' --reemplaza 1")
    assert remarks() == [("objeta", 1)] and "Deploy slowly" in boss.text("ver '#2'")
    boss("confirmar 1 --como ana")
    assert remarks() == [("objeta", 1)]
    boss("confirmar 2 --como ana")
    assert remarks() == []


def test_correcting_an_objection_does_not_end_the_dispute(boss, one):
    boss("leccion 'Widgets need oil' --como ana")
    one("reservar --nuevo a")
    assert "retractar 1" not in one.text("leccion 'Grease works' --reemplaza 1")
    assert one("leccion 'Silicone is best' --reemplaza 2")["objeta"] == [1]
    assert inbox(boss) == [[1, 3]]


def test_each_objection_is_offered_and_one_that_is_not_chosen_stays_marked(boss, one, two):
    boss("leccion 'Widgets need oil' --como ana")
    for agent, text in ((one, "Grease works"), (two, "Silicone is best")):
        agent("reservar --nuevo", text)
        agent("leccion --reemplaza 1", text)
    assert inbox(boss) == [[1, 2], [1, 3]]
    boss("resolver 2 --motivo tried --como ana")
    assert [(each["clase"], each["otra"]) for each in boss("ver '#3'")["leccion"]["reparos"]] == [("objeta", 2)]
    assert [(each["trabajo"], each["texto"]) for each in boss("informe")["respuestas"]] == [(None, "Grease works")]


def test_a_correction_is_on_each_node_of_a_merge_that_is_later_undone(boss, one):
    for name in ("web1", "db1"):
        boss("nuevo recurso", name)
    one("reservar --nuevo a --usa web1 --usa db1")
    one("leccion 'The disk is full'")
    boss("fusionar web1 db1 --como ana")
    assert [
        each["nodo"]["nombre"] for each in one("cerrar --resultado x --leccion Fine --reemplaza 1")["lecciones"]
    ] == ["db1"]
    assert boss("doctor")["ok"]
    boss("separar web1 --como ana")
    assert [[each["valor"] for each in boss("ver", name)["datos"]] for name in ("web1", "db1")] == [["Fine"], ["Fine"]]


def test_cerrar_takes_one_answer_for_a_lesson_and_says_where_its_reason_is_from(boss, one, two):
    teach(one, "alpha holds")
    two("reservar --nuevo check")
    for both in ("--retracta 1", "--reemplaza 1 --leccion beta"):
        assert "#1" in two.fails(2, f"cerrar --resultado ok --confirma 1 {both}")
    two("cerrar --resultado ok --retracta 1")
    boss("retractar 1 --deshacer --motivo 'It does hold' --como ana")
    verdicts = [(each["clase"], each["motivo"]) for each in boss("ver '#1'")["juicios"]]
    assert verdicts == [("retirado", "on closing, with the result: ok"), ("restaurado", "It does hold")]


def test_search_and_the_report_agree_on_a_replaced_lesson(boss, one):
    one("reservar --nuevo a")
    one("leccion 'The port is 22'")
    one("leccion 'Now it is 2222' --reemplaza 1")
    assert "#1 leccion [replaced by #2]" in boss.text("buscar port")
    report = boss("informe")
    assert [each["lecciones"] for each in report["personas"] if each["quien"] == "one"] == [1]
    assert [each["texto"] for each in report["lecciones"]] == ["Now it is 2222"]


def test_an_agents_confirmation_protects_nothing(boss, one, two):
    teach(one, "The port is 22")
    two("reservar --nuevo b")
    two("confirmar 1")
    three = boss.named("three")
    three("reservar --nuevo c")
    assert three("leccion 'The port is 2222' --reemplaza 1")["reemplaza"] == [1]


def test_a_withdrawal_can_be_undone_and_the_lesson_keeps_its_number(boss, one):
    teach(one, "It is slow", "--cuando 'make all'")
    boss("retractar 1 --motivo oops --como ana")
    assert [each["id"] for each in boss("listar leccion --estado retirado")["lecciones"]] == [1]
    one.fails(3, "retractar 1 --deshacer --motivo mine")
    boss("retractar 1 --deshacer --motivo 'It was right' --como ana")
    [lesson] = boss("listar leccion")["lecciones"]
    assert (lesson["id"], lesson["vuelve_con"]) == (1, ["running `make all`"])
    assert (lesson["de_persona"], lesson["confirmaciones"]) == (None, 0)


def test_an_overruled_lesson_can_come_back_as_it_was_but_not_a_replaced_one(boss, one):
    boss("leccion 'Widgets need oil' --como ana")
    one("reservar --nuevo Widgets")
    one("leccion 'Grease works' --reemplaza 1")
    boss("resolver 2 --motivo tried --como ana")
    one.fails(3, "retractar 1 --deshacer --motivo mine")
    boss("retractar 1 --deshacer --motivo oops --como ana")
    assert standing(boss) == {1: "Widgets need oil", 2: "Grease works"}
    assert boss("ver '#1'")["leccion"]["de_persona"] == "ana" and boss("doctor")["ok"]
    new = boss("leccion 'Wax works' --reemplaza 1 --como ana")["id"]
    assert f"--reemplaza {new}" in boss.fails(4, "retractar 1 --deshacer --motivo oops --como ana")


def test_listar_leccion_keeps_those_since_a_date(boss, one):
    teach(one, "old")
    boss.age(days=10)
    teach(one, "new")
    assert [each["texto"] for each in boss("listar lecciones --desde 7d")["lecciones"]] == ["new"]


def test_the_report_has_the_procedures_that_agents_edited(shop, boss, one):
    boss("editar deploy --cambia-paso 1 mine --como ana")
    one("reservar release")
    one("editar deploy --cambia-paso 2 reload --motivo 'A restart drops carts'")
    [edit] = boss("informe")["procedimientos"]
    assert (edit["trabajo"]["nombre"], edit["quien"]) == ("deploy", "one") and "drops carts" in edit["texto"]


def test_a_superseded_decision_is_marked_and_the_current_one_comes_in_its_place(boss, one):
    boss("nuevo recurso queue1")
    one("reservar --nuevo 'Pick a broker' --usa queue1")
    old = one("log decision 'RabbitMQ, for its routing'")["id"]
    one("cerrar --resultado done")
    one("reservar --nuevo Costs")
    middle = one(f"log decision Kafka --reemplaza L{old}")["id"]
    assert f"L{middle}" in one.fails(4, f"log decision again --reemplaza L{old}")
    one.fails(2, f"log accion x --reemplaza L{middle}")
    last = one(f"log decision 'A plain table' --reemplaza L{middle}")["id"]
    one("cerrar --resultado done")
    boss("nuevo trabajo next --usa queue1")
    for line in ("contexto next", "porque queue1", "buscar routing"):
        text = boss.text(line)
        before_the_first = text.partition("RabbitMQ")[0].splitlines()[-1]
        assert "A plain table" in text and f"superseded by L{last}" in before_the_first, line
    assert boss.text("contexto next").index("A plain table") < boss.text("contexto next").index("RabbitMQ")


def test_the_report_marks_what_no_longer_holds_and_counts_a_lesson_once(boss):
    boss("reservar --nuevo Work")
    old = boss("log decision 'Free text'")["id"]
    new = boss(f"log decision E.164 --reemplaza L{old}")["id"]
    for text in ("Mind the cache", "mind the cache.", "Mind the disk"):
        number = boss("leccion", text)["id"]
    boss("retractar", number, "--motivo", "Wrong")
    boss("retractar", number, "--motivo", "Right", "--deshacer")
    report = boss("informe")
    assert {each["texto"]: each["reemplazada_por"] for each in report["decisiones"]} == {
        "E.164": None,
        "Free text": new,
    }
    assert f"(superseded by L{new}) Free text" in boss.text("informe")
    assert [each["texto"] for each in report["lecciones"]].count("Mind the cache") == 1
    assert report["retiradas"] == []


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Retry limit 1", "Retry limit -1"),
        ("Check that count == total", "Check that count != total"),
        ("Use git branch -d", "Use git branch -D"),
        ("Stage it with git add", "Stage it with git add ."),
        ("Never skip the lint step", "Always run the lint step"),
        ("Always squash", "Never squash"),
    ],
)
def test_like_lessons_are_two_and_only_their_writer_is_asked_to_compare(boss, one, first, second):
    one("reservar --nuevo Work")
    one("leccion", first)
    written = one("leccion", second)
    assert (written["nueva"], written["parecidas"], written["reparos"]) == (True, [{"id": 1, "texto": first}], [])
    assert inbox(boss) == []


def test_a_writer_sees_the_three_most_alike_and_a_command_that_replaces_one(boss, one):
    for ending in ("at night", "on Sundays by the backup job", "every hour of each working day by cron", "weekly now"):
        teach(one, f"The staging database is wiped {ending}")
    teach(one, "Legal must see the terms")
    one("reservar --nuevo Work")
    told = one.text("leccion 'The staging database is never wiped at night'")
    assert re.findall(r"(?m)^ +#(\d):", told) == ["1", "4", "2"]
    assert one.shell(re.search(r"`(telar leccion .* --reemplaza 1)`", told)[1]).code == 0
    assert list(standing(boss)) == [6, 5, 4, 3, 2]


def test_an_upgrade_takes_guessed_opposites_out_of_the_inbox(boss, one):
    teach(one, "Never skip the lint step")
    teach(one, "Always run the lint step")
    boss.sql("INSERT INTO pareja (leccion, clase, otra, alta) VALUES (2, 'opuesta', 1, 1)")
    boss.sql("UPDATE telar SET esquema = 7")
    boss("migrar")
    assert inbox(boss) == [] and boss("ver '#2'")["leccion"]["reparos"] == []


def test_a_lesson_for_later_is_not_yet_told_and_can_be_withdrawn(boss, one):
    boss("nuevo recurso web1")
    one("reservar --nuevo Work --usa web1")
    one("anotar web1 leccion 'The port is 2222' --desde 2099-01-01")
    assert [each["situacion"] for each in boss("listar leccion")["lecciones"]] == ["futura"]
    assert "It holds from 2099" in boss.text("ver '#1'") and lessons_of(one("contexto")) == {}
    assert boss("listar leccion --estado retirado")["lecciones"] == []
    one("retractar 1 --motivo 'The move is off'")
    assert standing(boss) == {}
    one("retractar 1 --deshacer --motivo 'It is on again'")
    assert boss("ver '#1'")["leccion"]["situacion"] == "futura"
