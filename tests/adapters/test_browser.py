"""The board, in a real Chromium."""

import os
import shutil

import pytest
from boards import PAGES, ServedBoard
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(
    not (CHROMIUM or os.environ.get("REQUIRE_BROWSER")), reason="the board's browser tests need Chromium on PATH"
)
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def board(morning, boss):
    with ServedBoard(boss, "--como ana") as served:
        yield served


@pytest.fixture
def page(browser, board):
    """No script fails, the content policy blocks nothing of the page's own, and nothing is fetched from outside."""
    faults, opened = [], browser.new_page(base_url=board.url)
    opened.on("pageerror", faults.append)
    opened.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    opened.on("request", lambda request: request.url.startswith((board.url, "file:")) or faults.append(request.url))
    opened.goto(board.url)
    yield opened
    opened.close()
    assert faults == []


def send(page, hint, text, told):
    box = page.get_by_label(hint).first
    box.fill(text)
    box.press("Enter")
    expect(page.locator("#notices")).to_contain_text(told)


def test_a_morning_clears_the_inbox(page, boss, two):
    expect(page).to_have_title("(3) Inbox · telar")
    expect(page.get_by_role("region", name="Working now")).to_contain_text("First coat done")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_contain_text("Approved")
    send(page, "Your answer", "Blue", "Answered")
    send(page, "How you know", "I looked", "Resolved")
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    page.get_by_text("Message or take back").click()
    send(page, "A message for whoever", "Use matt", "Sent")
    assert "Use matt" in two.run("contexto").out
    send(page, "Why it is taken back", "Wrong wall", "Taken back")
    assert 'ana: "Wrong wall"' in two.fails(3, "log accion more")
    assert boss.queue() == ["drop", "colour", "paint", "release"]
    assert boss("dato web1 estado")["estado"] == "resuelto"
    assert boss("ver paint")["bitacora"][-1]["como"] == "ana"


def test_reject_add_reprioritise_and_withdraw(page, boss):
    send(page, "Why not", "Back it up first", "Rejected")
    page.locator("main").focus()
    page.keyboard.press("b")
    page.get_by_text("Add a job").click()
    page.get_by_label("Its tag").fill("ops")
    send(page, "Title", "Back up orders", "Added")
    page.locator(".job").get_by_role("link", name="ops").click()
    expect(page.locator(".job")).to_have_count(1)
    page.get_by_role("link", name="Back up orders").click()
    page.get_by_label("Priority").select_option("0")
    page.get_by_role("button", name="Set priority").click()
    expect(page.locator(".chip.p0")).to_be_visible()
    page.locator("main").focus()
    page.keyboard.press("/")
    page.keyboard.type("warm cache\n")
    page.get_by_role("link", name="Web server").click()
    page.get_by_text("Withdraw this lesson").click()
    send(page, "Why it is wrong", "There is no cache", "Withdrawn")
    assert boss.queue()[0] == "back-up-orders" and boss("buscar --lecciones")["resultados"] == []


def test_a_refresh_and_a_refusal_keep_what_is_being_typed(page, boss, two):
    box = page.locator(".pregunta").get_by_label("Your answer").element_handle()
    box.type("Blue, but")
    boss.jobs("urgent --bloqueado-por ana", *(f"w{n} --bloqueado-por urgent" for n in range(5)))
    two("log accion 'Second coat'")
    expect(page.get_by_text("Second coat")).to_be_visible()
    expect(page.locator(".matter").first).to_contain_text("urgent")
    page.keyboard.type(" darker")
    boss("desbloquear colour --motivo Red")
    expect(page.locator(".gone")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("no longer stands")
    assert box.input_value() == "Blue, but darker"


def test_when_the_database_fails_the_page_says_so_and_then_recovers(page, boss):
    page.get_by_label("Your answer").fill("Blue")
    boss.sql("UPDATE telar SET esquema = esquema - 1")
    try:
        expect(page.get_by_role("alert")).to_contain_text("telar migrar")
    finally:
        boss.sql("UPDATE telar SET esquema = esquema + 1")
    expect(page.get_by_role("alert")).to_have_count(0)
    page.get_by_role("link", name="Board").click()
    page.get_by_role("link", name="Inbox").click()
    expect(page.get_by_label("Your answer")).to_have_value("Blue")


def test_stored_text_stays_text_and_fits_a_phone(page, boss, two, tmp_path):
    odd = '"><img src=x id=injected></title><script>throw 1</script>{{7*7}}\u202e' + "w" * 150
    two("editar paint web1 --titulo", odd, "--resumen", odd, "--etiqueta", odd)
    two("log decision", f"coat {odd}")
    two("anotar web1 leccion", odd)
    boss("nuevo trabajo --bloqueado-por ana --", odd)
    boss("tablero --html", tmp_path / "page.html")
    page.set_viewport_size({"width": 360, "height": 700})
    for address in [*PAGES[:-3], (tmp_path / "page.html").as_uri()]:
        page.goto(address or "./")
        assert '"><img' in page.locator("main").text_content() and "\u202e" not in page.content(), address
        assert page.locator("#injected").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, address


def test_the_graph_draws_a_blocker_before_what_waits_in_light_and_dark(page):
    page.get_by_role("link", name="Graph").click()
    boxes = [
        page.locator(".box", has_text=f"· {name}").bounding_box()["x"] for name in ("ana", "drop", "after", "last")
    ]
    assert boxes == sorted(set(boxes)) and page.locator(".edge.bloqueado_por").count() == 4
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 245, 242)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 21, 26)")
