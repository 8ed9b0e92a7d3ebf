"""The board's pages in a real browser: a morning's work, and how everything is reached."""

import pytest
from boards import TEXT_PAGES
from browsers import PHONE, card, press, refresh, send
from checkouts import Checkout
from hook_events import hook
from playwright.sync_api import expect


def test_a_morning_clears_the_inbox(page, boss, two):
    expect(page).to_have_title("(3) Inbox · telar")
    expect(page.get_by_role("region", name="Working now")).to_contain_text("First coat done")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_contain_text("Approved")
    send(page, "Your answer", "Blue", "Answered")
    send(page, "How you know", "I looked", "Kept #2, and dropped #4: Debian 12")
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    page.get_by_role("button", name="Show what changed").click()
    expect(page.locator(".matter")).to_have_count(0)
    page.get_by_text("Message or take back").click()
    send(page, "A message for whoever", "Use matt", "Sent")
    assert "Use matt" in two.run("contexto").out
    send(page, "Why it is taken back", "Wrong wall", "Taken back")
    assert 'ana: "Wrong wall"' in two.fails(3, "log accion more")
    assert boss.queue() == ["drop", "colour", "paint", "release"]
    assert boss("dato web1 estado")["estado"] == "resuelto"
    assert boss("ver paint")["bitacora"][-1]["como"] == "ana"


def test_a_job_is_added_found_from_its_notice_and_put_first(page, boss):
    page.goto("board?etiqueta=other")
    page.get_by_text("Add a job").click()
    press(page.locator("main"), "Add job", "Give the job a title.")
    page.get_by_label("Its tags").fill("ops")
    page.get_by_label("Title").fill("Back up orders")
    press(page.locator("main"), "Add job", "Added: Back up orders")
    expect(page.locator(".job")).to_have_count(0)
    page.get_by_role("status").get_by_role("link").click()
    page.get_by_label("Priority").select_option("0")
    press(page.locator("main"), "Set priority", "Set the priority of: Back up orders")
    expect(page.locator(".chip.p0")).to_be_visible()
    expect(page.get_by_label("Priority")).to_have_value("0")
    assert boss.queue()[0] == "back-up-orders"
    page.get_by_role("link", name="ops").click()
    expect(page.locator(".job")).to_have_count(1)


def test_a_job_left_unfinished_is_put_in_the_queue(page, boss, agent):
    agent("reservar --nuevo 'Fix a typo'")
    hook(agent, "SessionEnd")
    page.goto("board")
    expect(page.get_by_role("region", name="Not on offer")).to_contain_text("left unfinished")
    page.keyboard.press("i")
    left = card(page, "Left unfinished")
    expect(left.get_by_role("button")).to_have_text(["Close as done", "Discard", "Put in the queue"])
    left.get_by_role("textbox").fill("Still wanted")
    press(left, "Put in the queue", "Fix a typo")
    assert "fix-a-typo" in boss.queue()


def test_another_persons_approval_does_not_need_you(page, boss, one):
    boss("nuevo persona Bob")
    one("reservar release")
    one("pedir 'Ship it' --a bob")
    refresh(page)
    others = page.get_by_role("region", name="Waiting for others")
    expect(others).to_contain_text("Ship it")
    expect(others.get_by_role("button")).to_have_count(0)
    expect(page).to_have_title("(3) Inbox · telar")


def test_the_columns_add_up_to_the_list_of_jobs(page, boss, one):
    boss.jobs("whole", "part --parte-de whole", "later --no-antes 7d --bloqueado-por part", "done")
    one.do("done")
    page.goto("board")
    counts = [int(count) for count in page.locator(".column .count").all_text_contents()]
    assert counts == [2, 1, 1, 4, 1, 1]
    assert sum(counts) == boss("listar")["total"]


def test_the_directory_leads_to_resources_procedures_rules_and_people(page, boss):
    boss("editar web1 --alias shopfront --como ana")
    demands = "--aprueba ana --exige decision --medida 'cov=make cov' --minimo cov=80"
    boss(f"nuevo regla 'Keep it tested' --rige web1 {demands}")
    page.keyboard.press("d")
    page.get_by_role("link", name="Web server").click()
    expect(page.locator("#aliases")).to_contain_text("shopfront")
    page.get_by_role("link", name="Directory").click()
    for tab, title in {"Procedures": "Deploy", "People": "Ana", "Rules": "Keep it tested"}.items():
        page.get_by_role("link", name=tab).click()
        expect(page.locator("article h2")).to_have_text([title])
    page.get_by_role("link", name="Keep it tested").click()
    expect(page.locator("#demands .entry")).to_contain_text(
        ["approval of Ana", "A decision", "make cov, must print at least 80"]
    )


def test_a_hit_opens_at_its_line_or_lesson_however_old(page, two):
    old = two("log decision 'Use a roller'")["id"]
    two(f"log decision 'Use a brush' --reemplaza L{old}")
    for number in range(61):
        two(f"log accion 'Stroke {number}'")
    page.keyboard.press("/")
    page.keyboard.type("roller\n")
    hit = card(page, "Use a roller")
    expect(hit).to_contain_text("superseded")
    hit.get_by_role("link", name="paint").click()
    found = page.locator("#found")
    expect(found).to_contain_text("Use a roller")
    expect(found).to_be_in_viewport()
    expect(page.locator("#log")).not_to_contain_text("Use a roller")
    found.get_by_role("link", name="superseded").click()
    expect(found).to_contain_text("Use a brush")

    page.goto("node?nodo=paint&limite=100")
    expect(page.locator("#log .superseded")).to_have_text(["Use a roller"])
    page.goto("search?q=warm+cache")
    page.get_by_role("link", name="Web server").click()
    expect(found).to_contain_text("Warm the cache")


def test_a_commit_or_a_path_finds_its_job_among_those_of_one_title(page, boss, one, tmp_path):
    repo = Checkout.new(tmp_path / "shop")
    worker = one.at(repo.path)
    worker.jobs("Patrol --nombre monday", "Patrol --nombre tuesday")
    worker("reservar tuesday")
    commit = repo.commit("Guard the door", "src/door.py")
    worker("cerrar --resultado Locked")
    page.goto("search?q=patrol")
    assert sorted(page.locator("article .name").all_text_contents()) == ["monday", "tuesday"]
    for query in (commit[:8], "src/door.py"):
        page.goto(f"search?q={query}")
        expect(page.locator("#origins .name")).to_have_text(["tuesday"])


def test_on_a_phone_what_can_be_done_comes_first_and_columns_are_a_tap_away(page, boss):
    boss.jobs(*(f"chore{number}" for number in range(12)))
    page.set_viewport_size(PHONE)
    page.goto("node?nodo=after")
    tops = [page.locator(part).bounding_box()["y"] for part in ("#blockers", "#actions", "#briefing")]
    assert tops == sorted(tops)
    page.goto("board")
    blocked = page.locator("#blocked h2")
    expect(blocked).not_to_be_in_viewport()
    page.get_by_role("navigation", name="Columns").get_by_role("link", name="Blocked").click()
    expect(blocked).to_be_in_viewport()


def test_stored_text_stays_text_and_fits_a_phone(page, boss, two, tmp_path):
    odd = '"><img src=x id=injected></title><script>throw 1</script>{{7*7}}\u202e' + "w" * 150
    two("editar paint web1 --titulo", odd, "--resumen", odd, "--etiqueta", odd)
    two("log decision", f"coat {odd}")
    two("anotar web1 leccion", odd)
    boss("nuevo trabajo --bloqueado-por ana --", odd)
    boss("tablero --html", tmp_path / "page.html")
    page.set_viewport_size(PHONE)
    for address in [*TEXT_PAGES, (tmp_path / "page.html").as_uri()]:
        page.goto(address or "./")
        assert '"><img' in page.locator("main").text_content() and "\u202e" not in page.content(), address
        assert page.locator("#injected").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, address


def test_it_is_light_or_dark_as_the_system_is(page, browser):
    if browser.browser_type.name == "firefox":
        pytest.skip("Playwright cannot change the theme of an ordinary Firefox")
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 245, 242)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 21, 26)")


def test_each_command_of_the_snapshot_has_a_label(page, boss, tmp_path):
    boss("tablero --html", tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    labels = ["Approve", "Reject", "Answer", "This is true", "This is true", "Send message", "Take back"]
    expect(page.locator(".step:has(+ .paste)")).to_have_text(labels)
    expect(page.locator(".paste")).to_have_count(len(labels))
