"""Editing, discarding and reopening a job; making and retiring a rule."""

import pytest
from browsers import card, look_away, press, send, unfold
from checkouts import Checkout
from playwright.sync_api import expect


def test_a_jobs_title_and_request_are_edited_and_the_agent_gets_them(page, one):
    page.goto("node?nodo=release")
    editor = unfold(page, "Edit its title or request")
    expect(editor.get_by_label("What is asked")).to_have_value("Ship version 2")
    editor.get_by_label("Title").fill("Release 3")
    editor.get_by_label("What is asked").fill("Ship version 3\nand tag it")
    press(editor, "Save changes", "Edited: Release 3")
    expect(page.locator("h1")).to_have_text("Release 3")
    expect(page.locator("#asked")).to_contain_text("Ship version 3")
    assert one("reservar release")["encargo"] == "Ship version 3\nand tag it"


def test_only_what_was_changed_is_saved(page, boss):
    log = boss.log_of("release")
    page.goto("node?nodo=release")
    editor = unfold(page, "Edit its title or request")
    press(editor, "Save changes", "as they were")
    editor.get_by_label("What is asked").fill("")
    press(editor, "Save changes", "not left empty")
    editor.get_by_label("What is asked").fill("Ship version 2")
    editor.get_by_label("Title").fill("Release it")
    press(editor, "Save changes", "Edited")
    assert boss("ver release")["version"] == 2 and boss.log_of("release") == log


def test_a_draft_is_not_saved_over_anothers_edit(page, boss):
    page.goto("node?nodo=release")
    editor = unfold(page, "Edit its title or request")
    editor.get_by_label("What is asked").fill("Ship version 3")
    boss("editar release --encargo 'Ship nothing' --como ana")
    look_away(page)
    expect(editor.locator("[data-stale] button")).to_be_disabled()
    page.reload()
    expect(page.get_by_role("region", name="Your drafts")).to_contain_text("Ship version 3")
    expect(page.get_by_label("What is asked")).to_have_value("Ship nothing")


def test_a_job_is_discarded_and_later_reopened(page, boss):
    boss.jobs("notes --parte-de release")
    page.goto("node?nodo=release")
    unfold(page, "Close or discard it")
    send(page, "Why it will not be done", "Cancelled", "It leaves 1 part open.")
    assert boss("ver release")["descartado"]
    unfold(page, "Reopen it")
    send(page, "Why it is not done after all", "It is back on", "Reopened: Release")
    assert not boss("ver release")["descartado"]


def test_a_held_job_must_be_taken_back_before_it_is_discarded(page):
    page.goto("node?nodo=paint")
    ending = unfold(page, "Close or discard it")
    expect(ending).to_contain_text("Take it back first")
    send(page, "Why it is taken back", "Cancelled", "Taken back")
    look_away(page)
    expect(ending.get_by_role("button")).to_have_text(["Close as done", "Discard"])


@pytest.mark.parametrize("address", ["list?tipo=regla", "node?nodo=web1"])
def test_a_rule_is_made_with_its_approver_and_retired(page, one, address):
    page.goto(address)
    adding = unfold(page, "Add a rule")
    adding.get_by_label("The rule").fill("Ask before a restart")
    if address.startswith("list"):
        adding.get_by_label("What it governs").fill("web1")
    adding.get_by_label("Who must approve").select_option(label="Ana")
    adding.get_by_label("What a job needs").select_option(label="A decision in its log")
    press(adding, "Add rule", "Made a rule: Ask before a restart")
    one("reservar release")
    one("log verificacion 'It answers 200'")
    refusal = one.fails(3, "cerrar --resultado done")
    assert "approved by ana" in refusal and "demands a decision" in refusal

    page.get_by_role("status").get_by_role("link").click()
    expect(page.locator("#rige-sale li")).to_have_text(["Web server"])
    unfold(page, "Retire this rule")
    send(page, "Why it no longer applies", "We trust them", "Retired: Ask before a restart")
    one("cerrar --resultado done")

    page.goto("list?tipo=regla")
    page.locator("#retired").get_by_role("link").click()
    unfold(page, "Put it back in force")
    send(page, "Why it applies again", "We did not", "Back in force")
    assert one("ver ask-before-a-restart")["estado"] == "vigente"


def test_a_rule_of_one_repository_says_so(page, boss, one, tmp_path):
    worker = one.at(Checkout.new(tmp_path / "shop").path)
    worker("reservar --nuevo Build")
    boss("nuevo regla 'Tag first' --como ana --de-leccion", worker("leccion 'Tag before you build'")["id"])
    boss("nuevo regla 'Be kind'")
    page.goto("list?tipo=regla")
    expect(card(page, "Be kind").locator(".reach")).to_have_text("governs every job")
    card(page, "Tag first").get_by_role("link").click()
    expect(page.locator(".facts .reach")).to_have_text("governs every job of the repository shop")
