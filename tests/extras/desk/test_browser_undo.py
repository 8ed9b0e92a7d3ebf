"""A notice offers Undo where an act has a true inverse, and nowhere else."""

import pytest
from browsers import card, look_away, offers_undo, press, send, undo, unfold
from playwright.sync_api import expect


def lesson_of(boss):
    [lesson] = boss("listar leccion --todo")["lecciones"]
    return lesson["texto"], lesson["de_persona"], lesson["confirmaciones"]


def edit(page, job, label, text):
    page.goto(f"node?nodo={job}")
    editor = unfold(page, "Edit its title or request")
    editor.get_by_label(label).fill(text)
    press(editor, "Save changes", "Edited")


def test_a_withdrawal_is_undone_and_the_lesson_is_still_to_be_reviewed(page, boss):
    page.goto("lessons")
    unfold(page, "Correct, withdraw or make a rule")
    send(page, "Why it is wrong", "There is no cache", "Withdrew")
    undo(page, "Brought back")
    assert lesson_of(boss) == ("Warm the cache", None, 0) and not offers_undo(page)
    look_away(page)
    expect(card(page.locator("#new"), "Warm the cache").get_by_role("button", name="Confirm")).to_be_enabled()


def test_bringing_a_lesson_back_is_undone(page, boss):
    boss("retractar --motivo Wrong --como ana", boss("listar leccion")["lecciones"][0]["id"])
    page.goto("lessons")
    press(page.locator("#withdrawn"), "Bring it back", "Brought back")
    undo(page, "Withdrew")
    assert boss("listar leccion")["total"] == 0


def test_making_a_lesson_a_rule_is_undone_whole(page, boss):
    page.goto("lessons")
    press(unfold(page, "Correct, withdraw or make a rule"), "Make it a rule", "Made a rule")
    undo(page, "Retired the rule")
    assert boss.state("warm-the-cache") == "retirado" and lesson_of(boss) == ("Warm the cache", None, 0)


def test_an_undoing_that_gets_half_way_says_so(page, boss):
    page.goto("lessons")
    press(unfold(page, "Correct, withdraw or make a rule"), "Make it a rule", "Made a rule")
    boss("retirar warm-the-cache --motivo Early --como ana")
    undo(page, "It was only partly undone")
    assert lesson_of(boss) == ("Warm the cache", None, 0)


def test_an_edit_is_undone_unless_the_job_has_changed_since(page, boss):
    edit(page, "release", "What is asked", "Ship version 3")
    undo(page, "Put back")
    assert boss("contexto release")["encargo"] == "Ship version 2"
    edit(page, "release", "Title", "Release 3")
    boss("editar release --titulo 'Release 4' --como ana")
    undo(page, "someone got there first")
    assert boss("ver release")["titulo"] == "Release 4"


def test_the_notice_of_an_edit_does_not_hold_a_secret_of_the_earlier_text(page, boss):
    boss("editar release --titulo 'Try tr0ub4dor&3' --como ana")
    boss("boveda guardar root --recurso web1", stdin="tr0ub4dor&3")
    edit(page, "release", "Title", "Try the password")
    assert "tr0ub" not in page.content()


def test_a_priority_is_put_back_unless_it_was_the_parents(page, boss):
    boss.jobs("notes --parte-de release")
    for job in ("notes", "release"):
        page.goto(f"node?nodo={job}")
        page.get_by_label("Priority").select_option("0")
        press(page.locator("#actions"), "Set priority", "Set the priority")
        assert offers_undo(page) == (job == "release")
    undo(page, "Put back")
    expect(page.get_by_label("Priority")).to_have_value("2")
    assert boss("ver release")["prioridad"] == 2


@pytest.mark.parametrize(("button", "told"), [("Discard", "Discarded"), ("Close as done", "Closed")])
def test_ending_a_job_is_undone(page, boss, button, told):
    boss.jobs("chore", "then --bloqueado-por chore")
    page.goto("node?nodo=chore")
    ending = unfold(page, "Close or discard it")
    ending.get_by_role("textbox").fill("A slip")
    press(ending, button, f"{told}: chore")
    undo(page, "Reopened: chore")
    assert "chore" in boss.queue() and boss.state("then") == "bloqueado"


def test_adding_a_job_or_a_rule_and_retiring_one_are_undone(page, boss):
    page.goto("board")
    unfold(page, "Add a job").get_by_label("Title").fill("Oops")
    press(page.locator("main"), "Add job", "Added")
    undo(page, "Discarded: Oops")
    page.goto("list?tipo=regla")
    adding = unfold(page, "Add a rule")
    adding.get_by_label("The rule").fill("Never")
    press(adding, "Add rule", "Made a rule")
    undo(page, "Retired: Never")
    boss("nuevo regla Always")
    page.goto("node?nodo=always")
    unfold(page, "Retire this rule")
    send(page, "Why it no longer applies", "A slip", "Retired")
    undo(page, "Back in force: Always")
    assert boss("ver oops")["descartado"] and (boss.state("never"), boss.state("always")) == ("retirado", "vigente")


def test_a_reminder_is_set_again_as_it_was_unless_it_repeats(page, boss):
    boss("aviso nuevo web1 1d 'Rotate the logs' --cada mes")
    boss("aviso nuevo web1 1d 'Renew it'")
    boss.age(days=3)
    [due] = [each["fecha"] for each in boss("aviso listar")["avisos"] if each["texto"] == "Renew it"]
    page.reload()
    press(card(page, "Rotate the logs"), "Done", "Rotate the logs")
    assert not offers_undo(page)
    press(card(page, "Renew it"), "Done", "Renew it")
    undo(page, "Set the reminder again")
    assert [each["fecha"] for each in boss("aviso listar")["avisos"] if each["texto"] == "Renew it"] == [due]


def test_what_has_no_true_inverse_offers_none(page):
    send(page, "Your answer", "Blue", "Answered")
    assert not offers_undo(page)
    send(page, "How you know", "I looked", "Kept #2")
    assert not offers_undo(page)
    edit(page, "colour", "What is asked", "A first request")
    assert not offers_undo(page)
    page.goto("node?nodo=drop")  # reopening it would lose its request for approval
    unfold(page, "Close or discard it")
    send(page, "Why it will not be done", "Too risky", "Discarded")
    assert not offers_undo(page)
