import pytest

from npga.errors import InputError
from npga_service.settings import Settings
from tests.processes import serving
from tests.service.browser import browsing, needs_chromium
from tests.service.callers import PNG

CALL = """async ([url, bytes, key]) => {
  const headers = { authorization: `Bearer ${key}`, "content-type": "image/png" };
  try {
    const answer = await fetch(url, { method: "POST", headers, body: new Uint8Array(bytes) });
    return [answer.status, answer.headers.get("npga-model")];
  } catch {
    return "blocked";
  }
}"""


@needs_chromium
def test_only_listed_origins_can_call_from_a_browser(store, server):
    other = server.url.replace("127.0.0.1", "localhost")
    origins = f"https://example.org, {server.url}/"
    with serving(store.root, cors_origins=origins, api_key="secret") as open_, browsing() as page:

        def call(origin, target, key="secret"):
            page.goto(f"{origin}/healthz")
            return page.evaluate(CALL, [f"{target}/encode", list(PNG), key])

        assert call(server.url, open_.url) == [200, "shapes:1"]
        assert call(server.url, open_.url, "wrong") == [401, None]
        assert call(other, open_.url) == "blocked"
        assert call(other, server.url) == "blocked"


def test_origins_are_read_as_browsers_write_them():
    given = "HTTPS://App.example.org:443/,http://localhost:8080"
    wanted = ("https://app.example.org", "http://localhost:8080")
    assert Settings.read(cors_origins=given).cors_origins == wanted
    for wrong in ("example.org", "https://example.org/app", "https://*.example.org", '["*"]'):
        with pytest.raises(InputError, match=r"NPGA_CORS_ORIGINS.*give origins"):
            Settings.read(cors_origins=wrong)
