"""Each kind of card can be cleared from the inbox, and offers no button that would be refused."""

import pytest
from browsers import card, look_away, press, send, unfold
from checkouts import Checkout
from hook_events import hook
from playwright.sync_api import expect


@pytest.fixture
def morning(shop):
    """A quiet one: each test leaves its own card."""


def only_card(page, label, buttons):
    page.reload()
    expect(page.locator(".matter .kind")).to_have_text([label])
    expect(page.locator(".matter").get_by_role("button")).to_have_text(buttons)
    return page.locator(".matter")


def clear(matter, button, text=None):
    if text:
        matter.get_by_role("textbox").first.fill(text)
    matter.get_by_role("button", name=button).first.click()
    expect(matter.page.get_by_role("status")).to_be_visible()
    look_away(matter.page)
    expect(matter.page.locator(".matter")).to_have_count(0)


@pytest.fixture
def epic(morning, boss, one):
    boss.jobs("epic --encargo 'All of it' --como ana", "part --parte-de epic")
    one.do("part")


def test_a_finished_parent_is_closed(epic, page, boss):
    clear(only_card(page, "Parts all closed", ["Close as done", "Discard"]), "Close as done", "Shipped")
    assert boss.state("epic") == "cerrado"


def test_a_finished_parent_under_a_measure_is_left_to_an_agent(epic, page, boss, one, tmp_path):
    boss("nuevo regla Built --rige epic --medida", f"ran=touch {tmp_path}/ran")
    parent = only_card(page, "Parts all closed", ["Leave it to an agent", "Discard"])
    expect(parent).to_contain_text("the measure ran of built has not been run")
    clear(parent, "Leave it to an agent")
    assert "epic" in boss.queue() and not (tmp_path / "ran").exists()
    assert "and close it" in one.text("reservar epic")
    one("cerrar --verificar --resultado Shipped")


def test_a_finished_parent_under_an_approval_can_be_closed_once_it_is_approved(epic, page, boss):
    boss("nuevo regla 'Ana decides' --rige epic --aprueba ana")
    only_card(page, "Parts all closed", ["Leave it to an agent", "Discard"]).get_by_role("link").click()
    press(page.locator("#actions"), "Approve", "Approved")
    page.goto("./")
    clear(only_card(page, "Parts all closed", ["Close as done", "Discard"]), "Close as done", "Shipped")


def test_a_failing_measure_leaves_with_a_message_and_shows_it_when_it_fails_again(page, boss, one):
    boss("nuevo regla Built --medida built=false")
    one("reservar release")
    one.report(3, "verificar")
    clear(only_card(page, "Failing measure", ["Send message"]), "Send message", "Try make clean")
    expect(page.get_by_role("region", name="Working now")).to_contain_text("sent just now: Try make clean")
    one.report(3, "verificar")
    one("soltar")
    again = only_card(page, "Failing measure", ["Send message", "Discard"])
    expect(again).to_contain_text("Message from ana, sent just now: Try make clean")
    clear(again, "Discard", "It will never build")


def test_a_quiet_agents_card_shows_the_message_and_leaves_when_its_job_is_taken_back(page, boss, one):
    one("reservar release --hasta 5h")
    boss.age(hours=1)
    quiet = only_card(page, "Gone quiet", ["Send message", "Take back"])
    quiet.get_by_role("textbox").fill("Are you there?")
    press(quiet, "Send message", "Sent")
    expect(quiet).to_contain_text("Message from ana, sent just now: Are you there?")
    clear(quiet, "Take back", "No answer")


def test_a_lapsed_lease_is_taken_back(page, boss, one):
    one("reservar release --hasta 1h")
    boss.age(hours=2)
    clear(only_card(page, "Lease lapsed", ["Take back"]), "Take back", "It crashed")


def test_a_job_that_keeps_coming_back_cannot_be_discarded_while_it_is_held(page, one):
    for _ in range(3):
        one("reservar release")
        one("soltar --motivo 'No access'")
    only_card(page, "Given back", ["Send message", "Discard"])
    one("reservar release")
    clear(only_card(page, "Given back", ["Send message"]), "Send message", "Use the bastion")


def test_an_unfinished_job_under_a_rule_is_not_offered_as_done(page, boss, agent):
    boss("nuevo regla 'Say why' --exige decision")
    agent("reservar --nuevo 'Fix a typo'")
    hook(agent, "SessionEnd")
    left = only_card(page, "Left unfinished", ["Discard", "Put in the queue"])
    expect(left).to_contain_text("demands a decision")
    clear(left, "Discard", "Not needed")


def test_an_overdue_question_is_one_card(page, boss, one):
    one("reservar release")
    one("bloquear --por ana --motivo 'Which day?'")
    boss.age(days=5)
    clear(only_card(page, "Question", ["Answer"]), "Answer", "Monday")


def test_a_reminder_that_repeats_leaves_until_its_next_date(page, boss):
    boss("aviso nuevo web1 1d 'Rotate the logs' --cada dia")
    boss.age(days=5)
    clear(only_card(page, "Overdue reminder", ["Done"]), "Done")


@pytest.mark.parametrize("button", ["Withdraw #", "It still holds"])
def test_a_disputed_lesson_is_settled_either_way(page, boss, one, button):
    number = boss("leccion 'Deploy at noon' --como ana")["id"]
    one("reservar release")
    one("retractar --motivo 'Noon is the peak'", number)
    clear(only_card(page, "Lesson", [f"Withdraw #{number}", "It still holds"]), button, "I looked")


@pytest.mark.parametrize("kept", [0, 1])
def test_a_lesson_that_an_agent_would_replace_is_settled_either_way(page, boss, one, kept):
    hers = boss("leccion 'Deploy at noon' --como ana")["id"]
    one("reservar release")
    its = one("leccion 'Deploy at night' --reemplaza", hers)["id"]
    buttons = [f"Keep only #{its}", f"Keep only #{hers}"]
    clear(only_card(page, "Lesson", buttons), buttons[kept], "I looked")


def test_a_withdrawn_lesson_that_is_written_again_is_corrected(page, boss, one):
    one("reservar release")
    boss("retractar --motivo Wrong --como ana", one("leccion 'Deploy at noon'")["id"])
    again = one("leccion 'Deploy at noon'")["id"]
    unfold(only_card(page, "Lesson", [f"Withdraw #{again}", "It still holds"]), "Correct it instead")
    send(page, "What is true", "Deploy at night", "Corrected to: Deploy at night")
    look_away(page)
    expect(page.locator(".matter")).to_have_count(0)


def test_a_lesson_whose_file_was_deleted_is_confirmed(page, one, two, tmp_path):
    repo = Checkout.new(tmp_path / "shop", "src/old.py")
    one.at(repo.path)("reservar --nuevo Learn")
    one.at(repo.path)("cerrar --resultado done --leccion 'Keep src/old.py sorted'")
    two.at(repo.path)("reservar --nuevo Tidy")
    repo.git("rm", "-q", "src/old.py")
    repo.commit("Tidy")
    two.at(repo.path)("cerrar --resultado done")
    page.reload()
    clear(card(page, "Keep src/old.py sorted"), "It still holds")
