"""A served board, and a real browser on it: Chromium, or Firefox with BOARD_BROWSER=firefox."""

import os
import shutil

import pytest
from boards import ServedBoard
from playwright.sync_api import expect, sync_playwright

PROGRAMS = {
    "chromium": ("chromium", "chromium-browser", "google-chrome"),
    "firefox": ("firefox-esr", "firefox"),
}

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    name = os.environ.get("BOARD_BROWSER", "chromium")
    program = next(filter(None, map(shutil.which, PROGRAMS[name])), None)
    if not program:
        stop = pytest.fail if os.environ.get("REQUIRE_BROWSER") else pytest.skip
        stop(f"the board's browser tests need {name} on PATH")
    with sync_playwright() as driver:
        if name == "firefox":  # this channel drives an ordinary Firefox, over WebDriver BiDi
            yield driver.firefox.launch(executable_path=program, channel="moz-firefox")
        else:
            yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def board(morning, boss):
    with ServedBoard(boss, "--como ana") as served:
        yield served


@pytest.fixture
def page(browser, board):
    """The inbox. No script may fail, or be blocked, and nothing may be fetched from outside."""
    faults = []

    def check_message(message):
        if "Content Security" in message.text.replace("-", " "):
            faults.append(message.text)

    def check_request(request):
        if not request.url.startswith((board.url, "file:")):
            faults.append(request.url)

    opened = browser.new_page(base_url=board.url, viewport={"width": 1280, "height": 900})
    opened.on("pageerror", lambda error: faults.append(error))
    opened.on("console", check_message)
    opened.on("request", check_request)
    opened.goto(board.url)
    yield opened
    opened.close()
    assert faults == []
