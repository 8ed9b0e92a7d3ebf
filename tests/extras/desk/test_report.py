"""`telar informe`."""

import json

import pytest
from checkouts import Checkout
from hook_events import bash
from markdown_it import MarkdownIt
from past_work import conversation
from trackers import issue


def told(entries):
    return [(each["trabajo"]["nombre"], each["clase"], each["texto"], each["quien"]) for each in entries]


@pytest.fixture
def week(shop, boss, one, two):
    boss.jobs("old")
    one.do("old", "log decision ancient")
    boss.age(days=10)
    boss("importar -", stdin=json.dumps([issue("b-1", status="closed", close_reason="Long ago"), issue("b-2")]))
    boss("nuevo recurso db1")
    boss.jobs("epic --etiqueta ops", "a --parte-de epic --usa web1 --usa db1", "b --parte-de epic", "c")
    one.do("a", "log decision 'Use certbot'", close="--leccion 'Reload after'")
    two("reservar c")
    two("soltar --motivo 'No access'")
    two("reservar b --hasta 1h")
    boss.age(hours=2)
    boss("descartar c --motivo 'Not needed' --como ana")


def test_a_week_from_the_records(week, boss):
    report = boss("informe")
    assert told(report["cerrados"]) == [("a", "cerrado", "done", "one"), ("c", "descartado", "Not needed", "ana")]
    assert told(report["decisiones"]) == [("a", "decision", "Use certbot", "one")]
    assert told(report["lecciones"]) == [("a", "leccion", "Reload after", "one")]
    assert told(report["tropiezos"]) == [("c", "soltar", "No access", "two"), ("b", "caducada", None, "two")]
    assert [(each["nombre"], each["partes"]) for each in report["padres"]] == [("epic", {"total": 2, "cerradas": 1})]
    assert [list(each.values()) for each in report["personas"]] == [
        ["one", 1, 1, 1, 1],
        ["ana", 0, 1, 0, 0],
        ["two", 2, 0, 0, 0],
    ]
    page = boss.text("informe")
    assert "imported 2 nodes" in page and "Long ago" not in page and "ancient" not in page
    assert "ancient" in boss.text("informe --desde 30d") and "1 more" in boss.text("informe --limite 1")


def test_it_takes_the_filters_of_the_queue(week, boss):
    page = boss.text("informe --etiqueta ops")
    assert "Use certbot" in page and "lapse" in page and "No access" not in page and "Not needed" not in page
    boss.fails(5, "informe --usa nowhere")


def test_a_lesson_that_agents_heed_is_offered_as_a_rule(shop, boss):
    boss("anotar web1 leccion --como ana", "Run `shopctl migrate` with --online; it's slow")
    for turn in range(3):
        assert [each["regla"] for each in boss("informe")["recordadas"]] == [None][:turn]
        agent = conversation(boss, f"s{turn}")
        assert bash(agent, "shopctl migrate x.sql", session_id=f"s{turn}").code == 2
        assert bash(agent, "shopctl migrate x.sql --online", session_id=f"s{turn}").code == 0
        agent("cerrar --resultado ok")
    assert "3 heeded, 0 passed over" in boss.text("informe")
    (lesson,) = boss("informe")["recordadas"]
    assert (lesson["veces"], lesson["paradas"]) == (3, 3) and lesson["regla"] in boss.text("informe")
    assert boss.shell(lesson["regla"]).code == 0
    assert [rule["titulo"] for rule in boss("reglas release")["reglas"]] == [lesson["texto"]]
    assert boss("informe")["recordadas"][0]["regla"] is None


@pytest.mark.parametrize("text", ["<img src=x> &amp; ![a](b) `c` **d** _e_ ~~f~~ | g \\", "# a\n\n## b\n- c", "1. a"])
def test_stored_text_stays_text(boss, text):
    boss("nuevo trabajo --nombre a --", text)
    writer = boss.named(" ".join(text.split()))
    writer("reservar a")
    writer("cerrar --resultado", text, "--leccion", text)
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(boss.text("informe"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "strong_open", "strong_close"}
    assert sum(token.type == "heading_open" for token in tokens) == 4
    assert "".join(child.content for child in inline).count(" ".join(text.split())) == 7


def test_what_people_settled(morning, boss):
    boss("aprobar drop --como ana")
    boss("desbloquear colour --motivo Blue --como ana")
    boss("resolver 2 --motivo seen --como ana")
    assert told(boss("informe")["respuestas"]) == [
        ("drop", "aprobar", "Drop orders_old", "ana"),
        ("colour", "desbloquear", "Blue", "ana"),
        ("web1", "resolver", "Debian 12", "ana"),
    ]


def test_a_closed_job_has_its_branch_commits_and_time_and_lessons_are_brief(boss, one, tmp_path):
    repo = Checkout.new(tmp_path / "shop")
    agent = one.at(repo.path)
    agent.jobs("a", "idle")
    agent.do("idle", *(f"leccion 'Lesson number {number} {'x' * 300}'" for number in range(20)))
    repo.git("checkout", "-b", "topic")
    agent("reservar a")
    sha = repo.commit("Work", "app.py")
    boss.age(minutes=12)
    agent("cerrar --resultado done")
    idle, worked = boss("informe")["cerrados"]
    assert (idle["sin_cambios"], idle["rama"], idle["commits"]) == (True, None, [])
    assert (worked["sin_cambios"], worked["rama"], worked["commits"]) == (False, "topic", [sha])
    page = boss.text("informe")
    assert f"in review · branch topic · 1 commit ({sha[:7]}) · took 12m" in page
    assert "changed nothing" in page
    assert page.count("Lesson number") == 3
    assert page.index("## Closed") < page.index("## Lessons")
    assert boss.text("informe --limite 0").count("**idle**: Lesson number") == 20
