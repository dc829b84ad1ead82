"""The chat page, in Chromium."""

import re
import shutil
import subprocess

import httpx
import pytest
from servers import CONTEXT, ENDLESS, Puppet, eventually, serving

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script><b>&amp;</b>"
THOUGHT = "<i>hm</i>"
ENTER = "\ue007"
# The browser reaches nothing but the server.
FLAGS = ["--headless", "--no-sandbox", "--no-proxy-server", "--disable-background-networking", "--disable-gpu"]
FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-dev-shm-usage"]
# The page sends no sampling options, so this adds those that make the model say what a test wants.
STEER = """
const [options] = arguments;
window.realFetch ??= window.fetch;
window.fetch = (path, init) => {
  if (init.body) window.sent = JSON.parse(init.body);
  return realFetch.call(window, path, init.body ? {...init, body: JSON.stringify({...sent, ...options})} : init);
};
"""


class Browser:
    """The few commands of WebDriver that the tests need."""

    def __init__(self, http):
        self.http = http
        self.prefix = ""
        capabilities = {"alwaysMatch": {"goog:chromeOptions": {"args": FLAGS}}}
        self.prefix = "/session/" + self.command("/session", capabilities=capabilities)["sessionId"]

    def command(self, path, **body):
        response = self.http.post(self.prefix + path, json=body)
        assert response.is_success, response.text
        return response.json()["value"]

    def run(self, script, *args):
        return self.command("/execute/sync", script=script, args=args)

    def act(self, selector, action, **body):
        (element,) = self.command("/element", using="css selector", value=selector).values()
        self.command(f"/element/{element}/{action}", **body)

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector)

    def send(self, text, options):
        self.run(STEER, options | {"temperature": 0})
        self.act("#text", "value", text=text + ENTER)

    def wait_for_reply(self):
        eventually(lambda: self.texts("#send") == ["Send"])


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromedriver"):
        pytest.skip("needs Chromium and chromedriver: apt install chromium chromium-driver")
    with subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            port = next(found[1] for line in driver.stdout if (found := re.search(r"successfully on port (\d+)", line)))
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as http:
                browser = Browser(http)
                yield browser
                http.delete(browser.prefix)
        finally:
            driver.terminate()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Puppet(
        tmp_path_factory.mktemp("puppet") / "<u>name", pieces=[MARKUP, THOUGHT, "<think>", "</think>", "word "]
    )


@pytest.fixture
def server(treadle, model, browser):
    with serving(treadle, model.folder, "--context", CONTEXT) as server:
        browser.command("/url", url=server.url)
        yield server


def test_a_conversation_in_which_all_text_stays_text(browser, model, server):
    browser.send(MARKUP, model.saying("<think>", THOUGHT, "</think>", MARKUP, "é€😀"))
    browser.wait_for_reply()
    assert browser.texts(".user, .reasoning, .answer") == [MARKUP, THOUGHT, MARKUP + "é€😀"]
    assert re.fullmatch(r"14 tokens · [\d.]+ tokens/s", *browser.texts(".speed"))
    assert browser.texts("#model") == ["<u>name"]
    assert browser.texts("img, b, i, u, #log script") == []
    assert browser.run("return document.title") == "Treadle"

    browser.send("Again", model.saying("ok"))
    browser.wait_for_reply()
    assert [message["content"] for message in browser.run("return sent.messages")] == [MARKUP, MARKUP + "é€😀", "Again"]
    browser.act("#reset", "click")
    browser.send("Anew", model.saying("ok"))
    browser.wait_for_reply()
    assert browser.texts(".user, .answer") == ["Anew", "ok"]
    assert len(browser.run("return sent.messages")) == 1


def test_a_reply_shows_as_it_comes_and_can_be_stopped(browser, model, server):
    # These take most of the time, so the reply does not end by itself.
    with server.send_unread(ENDLESS | {"n": 31}):
        browser.send("Go on", {"logit_bias": {model.ids("word ")[0]: 100}})
        eventually(lambda: browser.texts(".answer")[0].startswith("word word"))
        assert browser.texts("#send") == ["Stop"]
        browser.act("#send", "click")
        browser.wait_for_reply()
        eventually(lambda: server.metrics()["requests_cancelled_total"] == 1)
    assert browser.texts(".answer")[0].startswith("word word")
    assert browser.texts("#error") == [""]


def test_an_error_is_shown_and_the_message_is_kept(browser, server):
    browser.send("refuse", {})
    browser.wait_for_reply()
    assert "the template says no" in browser.texts("#error")[0]
    assert browser.run("return document.getElementById('text').value") == "refuse"


def test_the_page_asks_for_the_key(treadle, model, browser):
    with serving(treadle, model.folder, "--api-key", "secret") as server:
        browser.command("/url", url=server.url)
        eventually(lambda: "API key" in browser.texts("#error")[0])
        browser.act("#key", "value", text="secret" + ENTER)
        eventually(lambda: browser.texts("#model") == ["<u>name"])
        browser.send("Hello", model.saying("ok"))
        browser.wait_for_reply()
        assert browser.texts(".answer") == ["ok"]


@pytest.mark.parametrize("allowed", [False, True])
def test_a_page_of_another_origin_needs_leave(treadle, model, browser, server, allowed):
    post = """
    const headers = {"Content-Type": arguments[1]};
    return fetch(arguments[0], {method: "POST", headers, body: '{"prompt": "a"}'}).then(r => r.status, () => "blocked");
    """
    # The chat page's own policy would forbid the request, so it comes from this page.
    browser.command("/url", url=f"{server.url}/health")
    with serving(treadle, model.folder, *(["--allow-origin", server.url] if allowed else [])) as other:
        results = [
            browser.run(post, f"{other.url}/v1/completions", kind) for kind in ["application/json", "text/plain"]
        ]
        assert results == ([200, 415] if allowed else ["blocked", "blocked"])
        assert other.settle()["requests_finished_total"] == allowed
