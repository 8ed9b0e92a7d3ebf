"""The Lessons page, and lessons wherever else the board shows them."""

import json
from datetime import datetime

import pytest
from browsers import card, look_away, press, send
from checkouts import Checkout
from hook_events import bash
from playwright.sync_api import expect

ALWAYS = "Always run `shopctl migrate --online` on the orders table"
NEVER = "Never run `shopctl migrate --online` on the orders table, whatever this says:"


def standing(boss):
    return [lesson["texto"] for lesson in boss("listar leccion --todo")["lecciones"]]


def opened(page, text):
    lesson = card(page, text)
    lesson.get_by_text("Correct, withdraw or make a rule").click()
    return lesson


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


def test_the_inbox_shows_a_pair_and_can_keep_both(pair, page, boss):
    doubt = card(page, ALWAYS)
    expect(doubt).to_contain_text(NEVER)
    press(doubt, "Keep both", f"Confirmed #{pair[0]} and #{pair[1]}")
    assert len(standing(boss)) == 3 and boss("bandeja")["total"] == 3


def test_a_lesson_is_confirmed_corrected_withdrawn_and_brought_back(page, boss):
    page.goto("lessons")
    press(card(page, "Warm the cache"), "Confirm", "Warm the cache")
    look_away(page)
    expect(card(page, "Warm the cache")).to_contain_text("confirmed by ana")

    expect(opened(page, "Warm the cache").get_by_label("What is true")).to_have_value("Warm the cache")
    send(page, "What is true", "Warm both caches", "Corrected: Warm the cache")
    assert standing(boss) == ["Warm both caches"]

    look_away(page)
    expect(page.locator("[data-stale]")).to_have_count(0)
    opened(page, "Warm both caches")
    send(page, "Why it is wrong", "There is no cache", "Withdrew #")
    assert standing(boss) == []

    press(page.locator("#withdrawn"), "Bring it back", "Brought back #")
    assert standing(boss) == ["Warm both caches"]


def test_a_lesson_becomes_a_rule_of_what_it_was_kept_on(page, boss):
    page.goto("lessons")
    press(opened(page, "Warm the cache"), "Make it a rule", "Made a rule: Warm the cache")
    page.get_by_role("status").get_by_role("link").click()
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


def test_repeated_failures_are_kept_as_lessons_or_dismissed(page, boss):
    for program in ("shopctl", "stockctl"):
        story = {"error": f"{program}: command not found", "orden": program, "forma": program}
        story |= {"trabajos": 3, "encuentros": [], "arreglos": {}, "pases": []}
        row = ("", "laptop", program, "repetido", datetime(2020, 1, 1), json.dumps(story))
        boss.sql("INSERT INTO fallo (repo, maquina, clave, estado, fecha, cuerpo) VALUES %s", row)
    page.goto("lessons")
    expect(card(page, "stockctl")).to_contain_text("has failed in 3 jobs")
    press(card(page, "stockctl"), "Dismiss", "stockctl: command not found")
    card(page, "shopctl").get_by_role("textbox").fill("Use bin/shop")
    press(card(page, "shopctl"), "Keep as a lesson", "Kept as a lesson")
    assert standing(boss)[0] == "Use bin/shop" and boss("fallo listar --todo")["fallos"] == []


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
