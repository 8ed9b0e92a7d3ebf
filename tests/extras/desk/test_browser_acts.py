"""An action lands on the item that the person read, or on none; and what they type is not lost."""

import re

import pytest
from browsers import card, look_away, middle_of, press, refresh, send, unfold
from playwright.sync_api import expect


def ask(agent, job, text):
    agent("reservar", job)
    agent("pedir --a ana", text)


def lose_the_next_answer(page):
    """The next form reaches the board, and the page never hears so."""
    page.evaluate("""() => {
        const real = window.fetch;
        window.fetch = async (address, request) => {
            const answer = await real(address, request);
            if (request?.method !== "POST") return answer;
            window.fetch = real;
            throw new TypeError("The connection was cut");
        };
    }""")


def approve_button(page, text):
    return card(page, text).get_by_role("button", name="Approve")


def test_a_double_click_approves_one_request_and_names_it(page, boss, one):
    ask(one, "release", "Wipe production")
    page.reload()
    first = approve_button(page, "Drop orders_old")
    expect(first).to_be_enabled()
    spot = middle_of(first)
    page.mouse.click(*spot)
    expect(page.get_by_role("status")).to_contain_text("Approved: “Drop orders_old” (drop)")
    page.wait_for_timeout(200)
    page.mouse.click(*spot)
    assert middle_of(first) == spot
    expect(first).to_be_disabled()
    look_away(page)
    expect(page.locator(".aprobacion")).to_have_count(1)
    assert (boss.state("drop"), boss.state("release")) == ("abierto", "bloqueado")


def test_a_refresh_moves_nothing_under_the_pointer(page, boss, one):
    button = approve_button(page, "Drop orders_old")
    button.hover()
    spot = middle_of(button)
    boss.jobs(*(f"next{number} --bloqueado-por release" for number in range(5)))
    ask(one, "release", "Wipe production")
    refresh(page)
    expect(card(page, "Wipe production")).to_be_visible()
    assert middle_of(button) == spot
    page.mouse.click(*spot)
    expect(page.get_by_role("status")).to_contain_text("Drop orders_old")
    assert boss.state("release") == "bloqueado"


def test_a_button_that_has_just_appeared_ignores_a_click(page, boss, one):
    page.clock.install()
    page.reload()
    page.clock.pause_at(page.evaluate("Date.now() / 1000") + 2)
    ask(one, "release", "Wipe production")
    refresh(page)
    button = approve_button(page, "Wipe production")
    expect(button).to_be_visible()
    button.click(force=True)
    assert page.locator("[aria-busy]").count() == 0 and boss.state("release") == "bloqueado"
    page.clock.resume()
    press(card(page, "Wipe production"), "Approve", "Wipe production")


def test_the_focus_stays_put_while_the_rest_refreshes(page, boss, two):
    box = card(page, "Red or blue?").get_by_role("textbox")
    box.press_sequentially("Blue, but")
    spot = middle_of(box)
    boss("aprobar drop --como ana")
    two("log accion 'Second coat'")
    refresh(page)
    expect(page.get_by_text("Second coat")).to_be_visible()
    expect(approve_button(page, "Drop orders_old")).to_be_disabled()
    page.keyboard.type(" darker")
    assert middle_of(box) == spot and box.input_value() == "Blue, but darker"


def test_a_draft_is_never_put_under_a_later_question(page, boss, one):
    old = card(page, "Red or blue?")
    old.get_by_role("textbox").fill("Yes")
    boss("desbloquear colour --motivo Red")
    one("reservar colour")
    one("bloquear --por ana --motivo 'May I wipe production?'")
    refresh(page)
    expect(old.get_by_role("button")).to_be_disabled()
    page.keyboard.type(" big\n")  # each of these letters is also a shortcut
    look_away(page)
    expect(old.get_by_role("textbox")).to_have_value("Yes big")
    later = card(page, "May I wipe production?").get_by_role("textbox")
    expect(later).to_have_value("")
    page.reload()
    expect(later).to_have_value("")
    assert boss.state("colour") == "bloqueado"


def test_a_draft_whose_question_was_replaced_outlasts_a_reload_until_it_is_let_go(page, boss, one):
    card(page, "Red or blue?").get_by_role("textbox").fill("Blue, <b>not</b> navy")
    boss("desbloquear colour --motivo Red")
    one("reservar colour")
    one("bloquear --por ana --motivo 'Matt or gloss?'")
    page.reload()
    unsent = page.get_by_role("region", name="Your drafts")
    expect(unsent).to_contain_text("Red or blue?")
    expect(unsent.locator("blockquote")).to_have_text("Blue, <b>not</b> navy")
    expect(card(page, "Matt or gloss?").get_by_role("textbox")).to_have_value("")
    unsent.get_by_role("button", name="Let it go").click()
    page.reload()
    expect(card(page, "Matt or gloss?")).to_be_visible()
    expect(unsent).to_be_hidden()


@pytest.mark.parametrize("address", ["./", "node?nodo=paint"])
def test_a_draft_for_one_holder_is_not_copied_to_the_next(page, one, two, address):
    page.goto(address)
    if address == "./":
        unfold(page, "Message or take back")
    page.get_by_label("A message for whoever").fill("Stop, you have the wrong wall")
    two("soltar")
    one("reservar paint")
    page.reload()
    expect(page.get_by_role("region", name="Your drafts")).to_contain_text("paint (two)")
    expect(page.get_by_label("A message for whoever")).to_have_value("")


@pytest.mark.parametrize("reloads", [False, True])
def test_a_message_whose_answer_was_lost_arrives_once_when_it_is_sent_again(page, boss, reloads):
    lose_the_next_answer(page)
    unfold(page, "Message or take back")
    send(page, "A message for whoever", "Use matt", "send it again")
    assert boss.log_of("paint").count("Use matt") == 1
    if reloads:
        page.reload()
    press(page.locator("main"), "Send message", "was not done again")
    assert boss.log_of("paint").count("Use matt") == 1

    send(page, "A message for whoever", "Use matt", "Sent")  # on purpose, this time
    expect(page.get_by_role("status")).not_to_contain_text("not done again")
    assert boss.log_of("paint").count("Use matt") == 2


def test_an_answer_that_may_have_arrived_is_said_to(page):
    lose_the_next_answer(page)
    send(page, "Your answer", "Blue", "does not answer")
    refresh(page)
    expect(card(page, "Red or blue?")).to_have_attribute("data-stale", re.compile("may have arrived"))
    page.reload()
    expect(page.get_by_role("region", name="Your drafts").get_by_text("may have arrived")).to_be_visible()


@pytest.mark.parametrize("address", ["./", "node?nodo=drop"])
def test_a_rejection_from_a_page_that_is_behind_revokes_nothing(page, boss, address):
    page.goto(address)
    page.route("**", lambda route: route.request.method == "POST" and route.continue_())
    boss("aprobar drop --como ana")
    request = card(page, "Drop orders_old")
    request.get_by_role("textbox").fill("Not today")
    press(request, "Reject", "no longer current, so nothing was done")
    assert boss("contexto drop")["aprobaciones"][0]["estado"] == "aprobado"
    page.unroute_all(behavior="ignoreErrors")


def test_approving_ahead_does_not_approve_what_is_asked_meanwhile(page, board, boss, one):
    boss("nuevo regla 'Ana decides' --rige web1 --aprueba ana")
    page.goto("node?nodo=release")
    ahead = page.get_by_role("button", name="Approve").get_attribute("value")
    ask(one, "release", "Wipe production")
    assert board.request(form={"command": ahead}).status == 409
    boss("rechazar release --como ana --motivo No")
    page.reload()
    press(page.locator("#actions"), "Approve", "Approved: Release")


@pytest.mark.parametrize(("button", "told"), [("Approve", "Approved"), ("Reject", "Rejected")])
def test_a_note_goes_with_either_answer_and_reaches_the_agent(page, one, button, told):
    request = card(page, "Drop orders_old")
    press(request, "Reject", "To reject it, write why in the box.")
    request.get_by_role("textbox").press_sequentially("Only after 18:00\n")
    press(request, button, f"{told}: “Drop orders_old”")
    assert "Only after 18:00" in one.text("reservar drop")


def test_a_long_question_is_whole_and_its_answer_has_lines(page, boss, one):
    one("reservar release")
    one("bloquear --por ana --motivo", "Some background. " * 200 + "May I wipe it?")
    page.goto("node?nodo=release")
    question = card(page, "May I wipe it?")
    assert question.locator("blockquote").evaluate("it => it.scrollHeight == it.clientHeight")
    question.get_by_role("textbox").press_sequentially("No.")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("Copy it first.\n")
    expect(page.get_by_role("status")).to_contain_text("Answered")
    assert "No.\nCopy it first." in boss.log_of("release")[-1]


def test_typing_on_after_a_box_has_gone_is_no_shortcut(page, board):
    send(page, "Your answer", "Blue", "Answered")
    page.keyboard.type("a big")
    page.evaluate("document.activeElement.blur()")
    page.keyboard.type(" lid")
    look_away(page)
    expect(page.get_by_label("Your answer")).to_have_value("a big")
    assert page.url == board.url


def test_a_slow_save_is_sent_once(page, boss):
    held = []

    def hold_posts(route):
        if route.request.method == "POST":
            held.append(route)
        else:
            route.continue_()

    page.route("**", hold_posts)
    page.get_by_text("Message or take back").click()
    box = page.get_by_label("A message for whoever")
    box.fill("Use matt")
    box.press("Enter")
    refresh(page)
    page.wait_for_timeout(300)
    box.press("Enter")
    page.get_by_role("button", name="Send").click(force=True)
    page.wait_for_timeout(100)
    [only] = held
    only.continue_()
    expect(page.get_by_role("status")).to_contain_text("Sent")
    assert boss.log_of("paint").count("Use matt") == 1


def test_a_draft_outlasts_a_reload_while_the_database_is_down(page, boss):
    page.goto("board")
    page.get_by_text("Add a job").click()
    page.get_by_label("Title").fill("Back up orders")
    page.get_by_label("Its priority").select_option("1")
    boss.sql("UPDATE telar SET esquema = esquema - 1")
    try:
        refresh(page)
        expect(page.get_by_role("alert")).to_contain_text("telar migrate")
        page.reload()
        expect(page.get_by_label("Title")).to_have_count(0)
    finally:
        boss.sql("UPDATE telar SET esquema = esquema + 1")
    refresh(page)
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.get_by_label("Title")).to_have_value("Back up orders")
    expect(page.get_by_label("Its priority")).to_have_value("1")


def test_a_question_that_only_fell_down_the_list_can_still_be_answered(page, boss, one):
    page.goto("./?limite=3")
    question = card(page, "Red or blue?")
    question.get_by_role("textbox").fill("Blue")
    boss.jobs("next --bloqueado-por release", "then --bloqueado-por release")
    ask(one, "release", "Ship it")
    look_away(page)
    expect(page.locator(".more")).to_contain_text("1 more")
    expect(page.locator("[data-stale]")).to_have_count(0)
    press(question, "Answer", "Answered: “Red or blue?”")
