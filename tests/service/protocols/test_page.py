import re
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.processes import ROOT, serving
from tests.samples import rows, saved, write_folder
from tests.service.browser import browsing, needs_chromium
from tests.service.callers import fault, faulty

pytestmark = needs_chromium
expect.set_options(timeout=30_000)

FILES, FOLDER = ".drop input:not([webkitdirectory])", ".drop input[webkitdirectory]"


@contextmanager
def opened(server, path="/", **options):
    """A page that must ask nothing of any other host, and raise no error or dialog."""
    faults, own = [], (server.url, f"blob:{server.url}", "data:")
    with browsing(base_url=server.url, **options) as page:
        page.on("request", lambda r: r.url.startswith(own) or faults.append(r.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        page.goto(path)
        yield page
    assert faults == []


@pytest.fixture
def page(server):
    with opened(server) as page:
        yield page


def upload(name, data):
    return {"name": name, "mimeType": "image/png", "buffer": data}


def test_every_kind_of_model_gives_a_result_in_one_click(own_store):
    for fixture in (ROOT / "tests/fixtures/format-2").glob("*/1"):
        own_store.publish(fixture.parent.name, {f.name: f.read_bytes() for f in fixture.iterdir()})
    with serving(own_store.root) as server, opened(server) as page:
        for name in own_store.names():
            page.select_option("#model", name)
            page.click("#sample")
            expect(page.locator("#status")).to_have_text(f"1 of 1, by {name}:1")
            expect(page.locator("article h2")).to_have_count(1)


def test_a_card_says_whether_its_image_is_known_by_the_pages_threshold(server, shapes):
    blank = saved(np.full((20, 20, 3), 255, np.uint8))
    novelty = shapes.classify([blank])[0]["novelty"]
    for path, verdict in (("/", ".unknown"), ("/?novelty=1", ".known")):
        with opened(server, path) as page:
            page.set_input_files(FILES, upload("blank.png", blank))
            expect(page.locator(verdict)).to_contain_text(f"(novelty {novelty:.2f})")


def test_a_bad_file_costs_no_other_its_answer_and_can_be_picked_again(page, images):
    files = [upload(f"{i}.png", saved(images[i])) for i in range(3)]
    page.set_input_files(FILES, [upload("<i>bad</i>.png", b"junk"), *files])
    expect(page.locator("article h2")).to_have_text(["across", "down", "ring"])
    expect(page.locator("article:has(.failure)")).to_have_text(
        "<i>bad</i>.pngThis is not an image."
    )
    assert page.input_value(FILES) == ""
    page.set_input_files(FILES, files[0])
    expect(page.locator("article")).to_contain_text(["gain: 0."])
    page.click("summary")
    expect(page.locator("canvas").first).to_be_visible()
    page.click("text=Training report")
    expect(page.locator("h1")).to_contain_text("label")


@pytest.mark.parametrize("how", ["picked", "dropped"])
def test_each_image_of_a_folder_is_most_like_one_of_its_class_on_a_dark_phone(
    server, tmp_path, how
):
    folder = write_folder(tmp_path / "toys", 120, seed=3)
    (folder / ".DS_Store").touch()
    with opened(server, viewport={"width": 360, "height": 700}, color_scheme="dark") as page:
        if how == "picked":
            page.set_input_files(FOLDER, folder)
        else:
            expect(page.locator(".drop")).to_be_visible()
            box, browser = page.locator(".drop").bounding_box(), page.context.new_cdp_session(page)
            data = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
            for step in ("dragEnter", "dragOver", "drop"):
                event = {"type": step, "x": box["x"] + 9, "y": box["y"] + 9, "data": data}
                browser.send("Input.dispatchDragEvent", event)
        expect(page.locator("#status")).to_have_text("120 of 120, by shapes:1")
        for card in page.locator("article").all_inner_texts():
            (own, own_file), (like, like_file) = re.findall(r"toys/(\w+)/(\S+)", card)
            assert own == like
            assert own_file != like_file
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_each_view_has_its_place(page, images):
    page.select_option("#model", "stereo")
    expect(page.locator(".drop")).to_have_count(2)
    files = [upload(f"{i}.png", saved(images[i])) for i in range(2)]
    page.locator(FILES).first.set_input_files(files)
    expect(page.locator("#status")).to_contain_text("Each view needs as many images: 2 for")
    page.locator(FILES).last.set_input_files(files)
    expect(page.locator("article h2")).to_have_count(2)
    expect(page.locator(".views img")).to_have_count(4)


def test_a_pasted_row_shows_its_class_as_text(page):
    page.select_option("#model", "rows")
    page.context.grant_permissions(["clipboard-write"])
    page.evaluate("text => navigator.clipboard.writeText(text)", ", ".join(map(str, rows(6)[0][4])))
    page.locator("#cells input").first.press("Control+v")
    page.click("text=Classify")
    expect(page.locator("article h2")).to_have_text("<script>alert(1)</script>")


def test_a_slow_answer_shows_progress_and_stays_with_its_model(own_store, tmp_path):
    with faulty(own_store.root, tmp_path) as server, opened(server) as page:
        with fault(tmp_path / "inference"):
            page.click("#sample")
            expect(page.locator("#progress")).to_be_visible()
            page.select_option("#model", "rows")
        page.click("#sample")
        expect(page.locator("#status")).to_have_text("1 of 1, by rows:1")
        expect(page.locator("article")).to_contain_text(["This row"])


def test_an_open_page_follows_a_promotion_and_an_outage(own_store):
    with serving(own_store.root) as server, opened(server) as page:
        page.click("#sample")
        expect(page.locator("#status")).to_have_text("1 of 1, by shapes:1")
        page.context.set_offline(True)
        expect(page.locator("#error")).to_have_text("The service cannot be reached.")
        own_store.promote("shapes", 2)
        page.context.set_offline(False)
        expect(page.locator("#status")).to_have_text("1 of 1, by shapes:2")
        expect(page.locator("#error")).to_be_empty()


def test_the_api_docs_need_no_cdn_and_their_first_body_works(server):
    with opened(server, "/docs") as page:
        page.click("text=Codes for a batch")
        page.click("text=Try it out")
        with page.expect_response("**/encode") as answer:
            page.click("text=Execute")
        assert answer.value.status == 200


@pytest.mark.parametrize(("default", "count"), [("stereo", 5), ("rows", 4)])
def test_every_example_in_the_api_docs_works(own_store, default, count):
    own_store.set_default(default)
    statuses = []
    with serving(own_store.root) as server:
        for path, operations in server.http.get("/openapi.json").json()["paths"].items():
            if not (post := operations.get("post")):
                continue
            named = {each["name"]: each.get("example") for each in post.get("parameters", ())}
            if body := post["requestBody"]["content"]["application/json"].get("example"):
                statuses.append(server.http.post(path.format(**named), json=body).status_code)
    assert statuses == [200] * count
