"""Finding things: by number, by tag and down a long list; and how a found text reads."""

import pytest
from browsers import card, press, unfold
from past_work import plan
from playwright.sync_api import expect


def search(page, query):
    page.get_by_role("searchbox", name="Search").fill(query)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_a_replaced_lesson_leads_to_the_lesson_that_replaced_it(page, two):
    old = two("leccion 'Use a roller'")["id"]
    new = two("leccion 'Use a brush' --reemplaza", old)["id"]
    for query in ("roller", f"#{old}"):
        search(page, query)
        card(page, "Use a roller").get_by_role("link", name=f"replaced by #{new}").click()
        expect(page.locator("#found h2")).to_have_text(f"Lesson #{new}")
        expect(page.locator("#found")).to_contain_text("Use a brush")


def test_a_number_finds_its_job_its_lesson_or_its_line(page, boss, two):
    lesson = two("leccion 'Stir the paint'")["id"]
    line = two("log decision 'Two coats'")["id"]
    job = boss("ver release")["id"]
    found = page.get_by_role("region", name="With that number")
    for query, text in {f"#{lesson}": "Stir the paint", f"L{line}": "Two coats", f"{job}": "Release"}.items():
        search(page, query)
        expect(found.locator("article").first).to_contain_text(text)
    search(page, f"#{job}")
    expect(found).to_contain_text("Release")
    search(page, "#999")
    expect(page.get_by_text("Nothing was found")).to_be_visible()
    page.goto(f"lessons?q=%23{lesson}")
    expect(page.locator("article")).to_contain_text(["Stir the paint"])


def test_commas_part_a_new_jobs_tags_and_every_tag_leads_to_its_jobs(page, boss):
    boss.jobs("odd --etiqueta 'red, blue'")
    page.goto("board")
    adding = unfold(page, "Add a job")
    adding.get_by_label("Title").fill("Back up")
    adding.get_by_label("Its tags").fill("web, ops")
    press(adding, "Add job", "Added")
    assert boss("ver back-up")["etiquetas"] == ["web", "ops"]
    page.goto("board?etiqueta=web,+ops")
    expect(page.locator(".job h3")).to_have_text(["Back up"])
    page.goto("node?nodo=odd")
    page.get_by_role("link", name="red, blue").click()
    expect(page.locator(".job h3")).to_have_text(["odd"])


@pytest.mark.parametrize(("address", "listed"), [("search?q=sweep", "#hits"), ("board", "#ready")])
def test_show_more_goes_on_from_the_last_one_read(page, boss, address, listed):
    plan(boss, *({"titulo": f"Sweep yard {n}", "encargo": f"Sweep corner {n}"} for n in range(40)))
    page.goto(address)
    cards = page.locator(f"{listed} article")
    read = cards.all_text_contents()
    more = page.locator(listed).get_by_role("link", name="Show more")
    more.scroll_into_view_if_needed()
    last = cards.nth(len(read) - 1)
    place = last.bounding_box()["y"]
    more.click()
    expect(cards.nth(len(read))).to_be_in_viewport()
    assert cards.all_text_contents()[: len(read)] == read
    assert last.bounding_box()["y"] == pytest.approx(place, abs=1)


def test_an_imported_lessons_bold_is_bold_wherever_it_shows(page, boss, tmp_path):
    notes = tmp_path / "LESSONS.md"
    long_tail = "It takes a while. " * 7 + "**Never skip the second rinse, whatever the label on the tin says**."
    notes.write_text(f"- Rinse the **roller** twice. {long_tail}\n")
    boss("importar --tipo leccion", notes)
    page.goto("lessons")
    expect(page.locator("#all .gist").first).to_contain_text("Rinse the roller twice")
    assert "**" not in page.locator("main").inner_text()
    search(page, "roller")
    expect(card(page, "Rinse the roller twice")).not_to_contain_text("**")
    card(page, "Rinse the roller twice").get_by_role("link").click()
    expect(page.locator("#found .text b").first).to_have_text("roller")


def test_no_other_markup_is_read_and_stars_that_are_code_stay(page, two):
    code = "Lint src/**/*.py and lib/**/x, __init__.py, f(**a, **b), x**2 + y**2 and `echo **a**`."
    markup = "<img src=x id=injected> [a](javascript:alert(1)) &amp;"
    two("leccion", f"{code} **{markup}\u202e**")
    page.goto("lessons")
    text = card(page, "Lint src").locator(".text").first
    expect(text).to_have_text(f"{code} {markup}\\u202e")
    assert text.locator("*").evaluate_all("all => all.map(each => each.tagName)") == ["B"]
