"""The board's graph tells the truth about what blocks what."""

import random

import pytest
from browsers import PHONE
from playwright.sync_api import expect

# Walks along each arrow as the browser draws it, and names each unrelated box that it enters.
CROSSINGS = """() => {
  const found = new Set();
  for (const edge of document.querySelectorAll(".edge")) {
    const ends = [`box-${edge.dataset.from}`, `box-${edge.dataset.to}`];
    const others = [...edge.ownerSVGElement.querySelectorAll(".box")]
      .filter((box) => !ends.includes(box.id))
      .map((box) => [box.id, box.querySelector("rect").getBoundingClientRect()]);
    const toScreen = edge.getScreenCTM();
    for (let along = 0; along < edge.getTotalLength(); along += 4) {
      const { x, y } = edge.getPointAtLength(along).matrixTransform(toScreen);
      for (const [id, box] of others) {
        if (box.left < x && x < box.right && box.top < y && y < box.bottom) found.add(`${ends} in ${id}`);
      }
    }
  }
  return [...found];
}"""


def box(page, name):
    return page.locator(".box", has_text=f"· {name}")


def arrows(page, kind):
    titles = page.locator(f".edge.{kind} title").all_text_contents()
    return sorted(title.partition(":")[0] for title in titles)


@pytest.fixture
def chain(morning, boss, one):
    """Six jobs, each waiting for the one before. The last has a part, and a blocker that closed."""
    boss.jobs("c1", *(f"c{number} --bloqueado-por c{number - 1}" for number in range(2, 7)))
    boss.jobs("part --parte-de c6", "past")
    boss("enlazar c6 bloqueado_por past")
    one.do("past")


def test_a_blocker_is_drawn_before_what_waits_for_it(page):
    page.keyboard.press("g")
    lefts = [box(page, name).bounding_box()["x"] for name in ("ana", "drop", "after", "last")]
    assert lefts == sorted(set(lefts))
    assert len(arrows(page, "bloqueado_por")) == 4


def test_a_jobs_graph_has_the_whole_way_and_opens_on_it_on_a_phone(chain, page):
    page.set_viewport_size(PHONE)
    page.goto("graph?nodo=part")
    assert arrows(page, "bloqueado_por") == [f"c{at} → c{at + 1}" for at in range(1, 6)]
    assert arrows(page, "inherited") == ["c5 → part"]
    assert arrows(page, "ended") == ["past → c6"]
    expect(box(page, "past")).to_contain_text("closed")
    expect(page.locator(".box.centre")).to_contain_text("· part")
    expect(page.locator(".box.centre")).to_be_in_viewport(ratio=0.99)
    expect(page.locator("#cut")).to_have_count(0)


def test_a_graph_that_is_cut_says_where(chain, page):
    page.goto("graph?nodo=c6&limite=3")
    expect(box(page, "c4").locator(".cut")).to_be_visible()
    page.locator("#cut").get_by_role("link", name="c4").click()
    expect(box(page, "c1")).to_be_visible()


@pytest.mark.parametrize("jobs", [8, 30], ids=["across the page", "down the page"])
def test_no_arrow_crosses_an_unrelated_box(page, boss, jobs):
    chance = random.Random(jobs)
    for number in range(jobs):
        blockers = chance.sample(range(number), min(number, 2)) if number > 3 else []
        boss(f"nuevo trabajo j{number}", *(f"--bloqueado-por=j{other}" for other in blockers))
    page.goto("graph")
    assert page.locator(".edge").count() == 2 * (jobs - 4) + 4
    assert page.evaluate(CROSSINGS) == []
