import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.samples import rows, saved

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on the PATH")


@pytest.fixture
def page(server):
    """A page that must ask nothing of any other host, and raise no error or dialog."""
    faults = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(base_url=server.url)
        page.on(
            "request",
            lambda r: (
                r.url.removeprefix("blob:").startswith((server.url, "data:"))
                or faults.append(r.url)
            ),
        )
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        yield page
    assert faults == []


def upload(name, data):
    return {"name": name, "mimeType": "image/png", "buffer": data}


def test_picked_images_show_predictions_codes_and_errors(page, images):
    page.goto("/")
    expect(page.locator("#drop")).to_be_visible()
    page.set_input_files("#files", [upload(f"{i}.png", saved(images[i])) for i in range(3)])
    expect(page.locator("article h2")).to_have_text(["across", "down", "ring"])
    expect(page.locator("article").first).to_contain_text("gain: 0.")
    expect(page.locator("article canvas")).to_have_count(6)
    page.set_input_files("#files", [upload("<i>bad</i>.png", b"junk")])
    expect(page.locator("#error")).to_contain_text("<i>bad</i>.png: not an image")
    page.click("text=Training report")
    expect(page.locator("h1")).to_have_text("Predicting label")


def test_a_typed_row_shows_its_class_as_text(page):
    page.goto("/")
    page.select_option("#model", "rows")
    page.fill("#values", ", ".join(map(str, rows(6)[0][4])))
    page.click("button")
    expect(page.locator("article h2")).to_have_text("<script>alert(1)</script>")


def test_the_api_docs_need_no_cdn(page):
    page.goto("/docs")
    expect(page.get_by_text("Codes for a batch")).to_be_visible(timeout=30_000)
