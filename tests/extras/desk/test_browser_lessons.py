"""The Lessons page, and lessons wherever else the board shows them."""

import pytest
from browsers import card, look_away, offers_undo, press, send, undo
from checkouts import Checkout
from hook_events import bash, hook
from past_work import conversation, crowd, lessons_of, teach
from playwright.sync_api import expect

ALWAYS = "Always run `shopctl migrate --online` on the orders table"
NEVER = "Never run `shopctl migrate --online` on the orders table, whatever this says:"


def standing(boss):
    return [lesson["texto"] for lesson in boss("listar leccion --todo")["lecciones"]]


def opened(page, text):
    lesson = card(page, text)
    lesson.get_by_text("Correct, withdraw or make a rule").click()
    return lesson


def shell_ended(agent, session, command, error=None):
    """Tell the hook how a shell call ended, as Claude Code does."""
    call = {"tool_name": "Bash", "tool_input": {"command": command}, "cwd": str(agent.folder)}
    if error:
        event, outcome = "PostToolUseFailure", {"error": f"Exit code 1\n{error}"}
    else:
        event, outcome = "PostToolUse", {"tool_response": {"stdout": "", "stderr": ""}}
    assert hook(agent, event, "gancho --cliente claude", session, **call, **outcome).code == 0


@pytest.fixture
def repo(tmp_path):
    return Checkout.new(tmp_path / "shop", "src/old.py")


@pytest.fixture
def pair(morning, one):
    """The numbers of two lessons, of which the later cites the other."""
    numbers = []
    for job, text in {"first": ALWAYS, "second": NEVER}.items():
        one("reservar --nuevo", job)
        numbers.append(one("leccion", " #".join([text, *map(str, numbers)]))["id"])
        one("cerrar --resultado done")
    return numbers


def test_what_is_in_doubt_comes_first_and_a_pair_is_settled(pair, page, boss):
    page.keyboard.press("l")
    expect(page.locator(".heading")).to_have_text(["In doubt 1", "New this week 1", "All 3"])
    doubt = page.locator(".matter")
    expect(doubt.locator(".text")).to_have_text([ALWAYS, f"{NEVER} #{pair[0]}"])
    expect(doubt).to_contain_text("Comes back on running")
    doubt.get_by_role("textbox").fill("I tried it")
    press(doubt, f"Keep only #{pair[1]}", f"Kept #{pair[1]}, and dropped #{pair[0]}")
    assert standing(boss) == [f"{NEVER} #{pair[0]}", "Warm the cache"]


def test_keeping_only_one_is_undone_at_once_or_later_and_vouches_for_no_other(pair, page, boss):
    def keep_the_later():
        page.goto("lessons")
        page.locator(".matter").get_by_role("textbox").fill("I tried it")
        press(page.locator(".matter"), f"Keep only #{pair[1]}", f"Your confirmation of #{pair[1]} stays")

    keep_the_later()
    undo(page, f"Brought back #{pair[0]}")
    assert ALWAYS in standing(boss)
    keep_the_later()
    page.reload()
    overruled = card(page.locator("#withdrawn"), ALWAYS)
    expect(overruled).to_contain_text("overruled")
    press(overruled, "Bring it back", f"Brought back #{pair[0]}")
    back = boss(f"ver '#{pair[0]}'")["leccion"]
    assert (back["situacion"], back["de_persona"], back["confirmaciones"]) == ("en_duda", None, 0)


def test_the_inbox_shows_a_pair_and_can_keep_both(pair, page, boss):
    doubt = card(page, ALWAYS)
    expect(doubt).to_contain_text(NEVER)
    press(doubt, "Keep both", f"Confirmed #{pair[0]} and #{pair[1]}")
    assert len(standing(boss)) == 3 and boss("bandeja")["total"] == 3


def test_a_lesson_is_corrected_withdrawn_and_brought_back(page, boss):
    page.goto("lessons")
    expect(opened(page, "Warm the cache").get_by_label("What is true")).to_have_value("Warm the cache")
    send(page, "What is true", "Warm both caches", "Corrected to: Warm both caches")
    assert standing(boss) == ["Warm both caches"] and not offers_undo(page)

    page.get_by_role("status").get_by_role("link").click()
    opened(page, "Warm both caches")
    send(page, "Why it is wrong", "There is no cache", "Withdrew #")
    assert standing(boss) == []

    page.goto("lessons")
    press(page.locator("#withdrawn"), "Bring it back", "Brought back #")
    assert standing(boss) == ["Warm both caches"]


def test_saving_a_lesson_as_it_was_is_no_correction(page, boss):
    before = boss.dump()
    page.goto("lessons")
    opened(page, "Warm the cache")
    send(page, "What is true", "Warm the cache ", "The lesson says that already")
    assert boss.dump() == before


def test_the_weeks_review_ends_and_an_import_is_one_line(page, boss, two, tmp_path):
    notes = tmp_path / "LESSONS.md"
    notes.write_text("".join(f"- Oil hinge number {number} before winter\n" for number in range(104)))
    boss("importar --tipo leccion", notes)
    two("leccion 'Stir the paint'")
    two("leccion 'Sand it afterwards'")
    page.goto("lessons")
    new = page.locator("#new")
    expect(new.locator(".heading")).to_have_text("New this week 3")
    expect(new.locator(".batch")).to_contain_text(["104 lessons imported from"])
    expect(new.locator(".batch")).to_contain_text("LESSONS.md")

    press(card(new, "Warm the cache"), "Confirm", "Confirmed")
    opened(new, "Stir the paint")
    send(page, "What is true", "Shake the paint", "Corrected")
    look_away(page)
    expect(new.locator("article")).to_have_count(1)
    opened(new, "Sand it afterwards")
    send(page, "Why it is wrong", "Sand it first", "Withdrew")
    look_away(page)
    expect(new.locator(".heading")).to_have_text("New this week 0")
    expect(new.locator("article")).to_have_count(0)

    new.get_by_role("link", name="Read them").click()
    press(card(page, "hinge number 0 "), "Confirm", "Confirmed")
    page.goto("lessons")
    expect(new.locator(".batch")).to_contain_text("103 lessons")


def test_an_old_lesson_that_is_said_again_is_not_new(page, boss, one):
    boss.age(days=8)
    one("reservar release")
    assert not one("leccion 'Warm the cache'")["nueva"]
    page.goto("lessons")
    expect(page.locator(".heading")).to_have_text(["In doubt 0", "New this week 0", "All 1"])


def test_a_lesson_counts_the_agents_that_heeded_it_and_those_that_did_not(page, boss, one):
    def stopped_and_then_runs(name, command):
        agent = conversation(boss, name)
        assert [bash(agent, line, session_id=name).code for line in ("shopctl publish", command)] == [2, 0]
        agent("cerrar --resultado done")

    teach(one, "Always run `shopctl publish --region eu`")
    crowd(boss)
    page.goto("lessons")
    lesson = card(page, "shopctl publish")
    expect(lesson).to_contain_text("It has stopped no call yet.")
    stopped_and_then_runs("mends", "shopctl publish --region eu")
    stopped_and_then_runs("gives-up", "make docs")
    stopped_and_then_runs("insists", "shopctl publish")
    look_away(page)
    expect(lesson).to_contain_text("Stopped 3 calls: 2 heeded, 1 passed over.")
    expect(lesson).not_to_contain_text("no longer stops")
    stopped_and_then_runs("insists-too", "shopctl publish")
    stopped_and_then_runs("insists-again", "shopctl publish")
    look_away(page)
    expect(lesson).to_contain_text("Stopped 5 calls: 2 heeded, 3 passed over. It no longer stops calls like those.")


def test_a_lesson_becomes_a_rule_of_what_it_was_kept_on(page, boss):
    page.goto("lessons")
    lesson = opened(page, "Warm the cache")
    lesson.get_by_label("Who must approve").select_option(label="Ana")
    press(lesson, "Make it a rule", "Made a rule: Warm the cache")
    page.get_by_role("status").get_by_role("link").click()
    expect(page.locator("#demands")).to_contain_text("The approval of Ana")
    expect(page.locator("#rige-sale li")).to_have_text(["Web server"])
    assert standing(boss) == []


def test_a_lesson_shows_its_job_its_use_and_what_changed(page, agent, one, repo):
    worker = agent.at(repo.path)
    worker("reservar --nuevo Gardening")
    author = one.at(repo.path)
    author("reservar --nuevo Migrate")
    author("leccion 'Never run `shopctl purge`, it drops the orders'")
    author("leccion 'Keep src/old.py sorted' --fichero src/old.py")
    author("cerrar --resultado done")
    assert bash(worker, "shopctl purge", cwd=str(repo.path)).code == 2
    repo.git("rm", "-q", "src/old.py")
    repo.commit("Tidy")
    worker("cerrar --resultado done")

    page.goto("lessons")
    expect(card(page, "Keep src/old.py sorted")).to_contain_text("gardening deleted src/old.py")
    expect(page.locator("#all h3")).to_have_text(["Every repository", "shop"])
    page.get_by_label("Words").fill("purge")
    page.keyboard.press("Enter")
    expect(page.locator("article")).to_have_count(1)
    lesson = card(page, "drops the orders")
    expect(lesson).to_contain_text("Comes back on running `shopctl purge`. Stopped 1 call")
    lesson.get_by_role("link", name="learned by one in migrate").click()
    expect(page.locator("#taught article")).to_have_count(2)


def test_failures_that_the_hooks_counted_are_kept_as_lessons_or_dismissed(page, boss, repo):
    pytest_line = "python3 -m pytest tests/test_cart.py"

    def job_that_meets_both(name):
        agent = conversation(boss.at(repo.path), name)
        shell_ended(agent, name, pytest_line, "/usr/bin/python3: No module named pytest")
        shell_ended(agent, name, "bin/test tests/test_cart.py")
        shell_ended(agent, name, "stockctl sync", "bash: stockctl: command not found")
        agent("cerrar --resultado done")

    job_that_meets_both("first")
    job_that_meets_both("second")
    page.goto("lessons")
    expect(page.locator("#failures")).to_have_count(0)
    job_that_meets_both("third")
    page.reload()
    missing = card(page, "No module named pytest")
    expect(missing).to_contain_text(f"{pytest_line} has failed in 3 jobs")
    expect(missing).to_contain_text("What then worked: bin/test tests/test_cart.py")
    press(card(page, "stockctl sync"), "Dismiss", "stockctl: command not found")
    missing.get_by_role("textbox").fill("Use bin/test")
    press(missing, "Keep as a lesson", "Kept as a lesson: Use bin/test")
    look_away(page)
    expect(page.locator("#failures")).to_have_count(0)
    briefing = boss.at(repo.path).named("next")("reservar --nuevo More")
    assert briefing["fallos_repetidos"] == [] and "Use bin/test" in lessons_of(briefing)


def test_one_repositorys_page_leaves_out_anothers_doubts(page, one, repo, tmp_path):
    other = Checkout.new(tmp_path / "bakery")
    one.at(other.path)("reservar --nuevo bake")
    first = one.at(other.path)("leccion", ALWAYS)["id"]
    one.at(other.path)("leccion", f"{NEVER} #{first}")
    one.at(repo.path)("leccion", "Tag before you build")
    page.keyboard.press("l")
    for name, doubts in {"bakery": 1, "shop": 0}.items():
        page.get_by_label("Repository").select_option(label=name)
        with page.expect_navigation():
            page.get_by_role("button", name="Find").click()
        expect(page.locator(".matter")).to_have_count(doubts)
        expect(page.locator("main")).to_contain_text(NEVER if doubts else "Tag before you build")


def test_anothers_newer_lessons_do_not_crowd_out_one_repositorys(page, one, repo, tmp_path):
    other = Checkout.new(tmp_path / "bakery")
    one.at(repo.path)("reservar --nuevo work")
    for checkout, thing in ((repo, "shelves"), (other, "oven")):
        there = one.at(checkout.path)
        there("leccion", f"Clean the {thing} at noon")
        there("retractar", there("leccion", f"Paint the {thing} green")["id"], "--motivo", "Wrong")
    page.keyboard.press("l")
    [key] = page.get_by_label("Repository").select_option(label="shop")
    page.goto(f"{page.url}?repo={key}&limite=1")
    expect(page.locator("#withdrawn")).to_contain_text("Paint the shelves green")
    page.goto(f"{page.url}&q=clean")
    expect(page.locator("main")).to_contain_text("Clean the shelves at noon")
    expect(page.locator("main")).not_to_contain_text("oven")
