"""A conversation's first briefing has the lessons whole, and its later ones only what is new."""

import pytest
from checkouts import Checkout
from hook_events import bash, hook
from past_work import MIGRATE, PUBLISH, chores, lessons_of, plan, teach


def started(boss, client="claude"):
    agent = boss.with_env(TELAR_SESION=None, CLAUDE_CODE_SESSION_ID="s1")
    if client:
        hook(agent, "SessionStart", f"gancho --cliente {client}", source="startup")
    return agent


def next_briefing(agent, flags=""):
    agent("cerrar --resultado done")
    return agent.text(f"reservar --nuevo Next {flags}")


def test_what_was_written_here_comes_before_what_was_imported_and_the_rest_is_counted(boss, one):
    teach(one, MIGRATE)
    plan(boss, *chores(200, leccion="Mind the {}"))
    teach(one, PUBLISH)
    text = boss.text("reservar --nuevo Unrelated")
    shown = text.count(" lección [")
    assert text.index(PUBLISH) < text.index(MIGRATE) < text.index("Mind the")
    assert 5000 < len(text) < 8000 and f"and {202 - shown} more lessons" in text


def test_linked_then_alike_then_confirmed_then_recent_then_those_that_no_call_brings(boss, one):
    boss("nuevo recurso web1")
    one("reservar --nuevo Earlier")
    one("anotar web1 leccion Linked")
    older = ["Zebra crossings peel", "Confirmed", "Brought by nothing", "Brought by `shopctl publish`"]
    recent = [f"Recent {letter}" for letter in "bcdfghjklm"]
    for text in older + recent:
        one("leccion", text)
    boss("reservar --nuevo Check")
    boss("cerrar --resultado done --confirma 3")
    told = lessons_of(boss("reservar --nuevo 'Paint the zebra crossings' --usa web1"))
    assert list(told) == ["Linked", *older[:2], *reversed(recent), *older[2:]]


def test_another_repositorys_lessons_stay_there_and_the_teams_come(boss, one, tmp_path):
    shop, blog = (Checkout.new(tmp_path / name).path for name in ("shop", "blog"))
    one.at(shop)("reservar --nuevo Earlier")
    one.at(shop)("leccion", MIGRATE)
    one.at(shop)("leccion --equipo", PUBLISH)
    briefing = boss.at(blog)("reservar --nuevo Unrelated")
    assert (list(lessons_of(briefing)), briefing["lecciones_omitidas"]) == ([PUBLISH], 0)


def test_only_a_very_long_lesson_is_cut_and_then_it_has_not_been_told(boss, one):
    long = "The build is slow. " * 70 + "So set SHOP_FAST for shopctl build"
    teach(one, long)
    teach(one, "shopctl purge is final. " + "Really. " * 400)
    agent = started(boss)
    text = agent.text("reservar --nuevo Unrelated")
    assert long in text and "telar ver '#2'" in text
    assert [bash(agent, f"shopctl {verb}").code for verb in ("build", "purge")] == [0, 2]


def test_a_long_request_leaves_lessons_out_whole_and_those_are_still_to_tell(boss, one):
    one("reservar --nuevo Earlier")
    lessons = [f"shopctl step{letter} is slow. {'Really. ' * 100}End of {letter}" for letter in "abcdef"]
    for lesson in lessons:
        one("leccion", lesson)
    agent = started(boss)
    text = agent.text("reservar --nuevo Unrelated --encargo", "Do this. " * 1000)
    assert len(text) <= 9000 and lessons[-1] in text and "stepa" not in text
    assert text.count("is slow") == text.count("End of")
    assert [bash(agent, f"shopctl step{letter}").code for letter in "fa"] == [0, 2]


@pytest.mark.parametrize("client", ["claude", "codex"])
def test_a_later_briefing_adds_only_what_is_new_or_linked(boss, one, client):
    boss("nuevo recurso web1")
    boss("anotar web1 leccion 'Drain it first'")
    teach(one, MIGRATE)
    agent = started(boss, client)
    assert MIGRATE in agent.text("reservar --nuevo First --usa web1")
    teach(one, PUBLISH)
    text = next_briefing(agent, "--usa web1")
    assert PUBLISH in text and "Drain it first" in text and MIGRATE not in text
    assert MIGRATE in agent.text("contexto")
    agent("cerrar --resultado done")
    assert lessons_of(agent("reservar --nuevo Third"))[MIGRATE]["ya_dicha"]
    agent("cerrar --resultado done")
    hook(agent, "SessionStart", f"gancho --cliente {client}", source="compact")
    assert MIGRATE in agent.text("reservar --nuevo Fourth")


@pytest.mark.parametrize("client", [None, "copilot", "gemini"])
def test_they_all_come_again_where_the_context_may_be_another(boss, one, client):
    teach(one, MIGRATE)
    agent = started(boss, client)
    agent("reservar --nuevo First")
    assert MIGRATE in next_briefing(agent)
