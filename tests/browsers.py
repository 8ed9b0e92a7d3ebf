"""What a person does on the board's pages."""

from playwright.sync_api import expect

PHONE = {"width": 360, "height": 700}


def refresh(page):
    """Come back to the tab, which makes the page refresh without waiting for its turn."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def look_away(page):
    """Take the pointer and the focus off the page's contents, so that they may move."""
    page.mouse.move(1, 1)
    page.keyboard.press("Escape")
    refresh(page)


def press(within, button, told):
    within.get_by_role("button", name=button).first.click()
    expect(within.page.locator("#notices")).to_contain_text(told)


def send(page, hint, text, told):
    box = page.get_by_label(hint).filter(visible=True).first
    box.fill(text)
    box.press("Enter")
    expect(page.locator("#notices")).to_contain_text(told)


def card(page, text):
    return page.locator("article", has_text=text).filter(visible=True).first


def middle_of(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def unfold(within, summary):
    """Open a fold, and return it."""
    heading = within.locator("summary", has_text=summary).filter(visible=True).first
    heading.click()
    return heading.locator("..")


def undo(page, told):
    press(page.get_by_role("status"), "Undo", told)


def offers_undo(page):
    return page.get_by_role("status").get_by_role("button", name="Undo").count() == 1
