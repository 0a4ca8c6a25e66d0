"""The web page, in headless Chromium, over servers of two nodes. Screenshots are left in build/screenshots."""

import contextlib
import re
import shutil

import pytest
from nodes import Node, write_key
from paths import BUILD
from playwright.sync_api import expect, sync_playwright
from serving import Scripted, serve, write_model
from test_energy import played_package

from cli import HANG_GUARD_S, wait_until

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 700}
MARKDOWN = """## Two ways

1. **Tensor**: split *each* layer
2. Pipeline: see `--stages`, or [the manual](https://example.org/manual)

```python
print("<b>né</b>")
```

| Nodes | Speed |
|---|---|
| 2 | 1.9 |"""
MARKUP = [
    '<img src="/health" onerror="document.title = `owned`">',
    "<script>document.title = `owned`</script>",
    "[click](javascript:alert(1))",
    '<a href="/metrics" style="position: fixed">&lt;</a>',
]

expect.set_options(timeout=HANG_GUARD_S * 1000)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium-headless-shell", "chromium"])), None)
    if program is None:
        pytest.skip("the page's tests need Chromium; run scripts/system_packages.sh")
    loopback_only = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=loopback_only)


@pytest.fixture
def visit(browser):
    """Opens a server's page. No script may fail, break the content policy or ask for anything from elsewhere."""
    problems = []

    def note_message(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            problems.append(message.text)

    with contextlib.ExitStack() as stack:

        def open_page(server, viewport=DESKTOP, **options):
            page = stack.enter_context(contextlib.closing(browser.new_page(viewport=viewport, **options)))
            page.on("pageerror", problems.append)
            page.on("console", note_message)
            page.on("request", lambda request: request.url.startswith(server.url) or problems.append(request.url))
            page.goto(server.url)
            return page

        yield open_page
    assert problems == []


@pytest.fixture(scope="module")
def steered(tmp_path_factory):
    with Scripted(tmp_path_factory.mktemp("steered"), template="xml", nodes=2) as server:
        yield server


@pytest.fixture
def endless(tmp_path):
    return [write_model(tmp_path / "model"), "--random-weights", "--threads", 1, "--max-tokens", 100_000]


def ask(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")
    return page.locator("article.assistant").last


def answer_to(page, text):
    reply = ask(page, text)
    expect(reply).not_to_have_attribute("aria-busy", "true")
    return reply


def photograph(page, name):
    page.screenshot(path=BUILD / "screenshots" / f"{name}.png")


def test_a_chat_has_markdown_folded_reasoning_a_rate_and_a_memory(steered, visit):
    page = visit(steered)
    steered.will_say(f"Let me think.\n</think>\n\n{MARKDOWN}")
    reply = answer_to(page, "How can a model be split?")
    assert reply.locator("h4, strong, em, li code, td").all_inner_texts() == [
        *("Two ways", "Tensor", "each", "--stages", "2", "1.9")
    ]
    assert reply.locator("pre code").inner_text() == 'print("<b>né</b>")'
    assert reply.get_by_role("link").get_attribute("href") == "https://example.org/manual"
    expect(reply.get_by_text("Let me think.")).to_be_hidden()
    reply.get_by_text("Reasoning").press("Enter")
    expect(reply.get_by_text("Let me think.")).to_be_visible()
    expect(reply).to_contain_text(re.compile(r"\d+ tokens · [\d.]+ tokens/s"))
    expect(page.locator("#nodes .state")).to_have_text(["ready", "ready"])
    expect(page.locator("#layers span")).to_have_text(["Node 0, 50%", "Node 1, 50%"])
    photograph(page, "desktop")

    steered.will_say("</think>Yes.")
    answer_to(page, "Both at once?")
    assert "How can a model be split?" in steered.prompt and MARKDOWN in steered.prompt
    page.get_by_role("button", name="New chat").click()
    steered.will_say("</think>Hello.")
    expect(answer_to(page, "Hello")).to_contain_text("Hello.")
    assert "split" not in steered.prompt and page.locator("article").count() == 2


def test_markup_stays_text_wherever_it_comes_from(steered, visit):
    page, text = visit(steered), "\n\n".join(MARKUP)
    steered.will_say(f"{text}</think>{text}\n\n![picture](http://127.0.0.1:9/picture.png)")
    reply = answer_to(page, text)
    assert reply.locator(".text p").all_inner_texts() == [*(each.replace("`", "") for each in MARKUP), "picture"]
    assert reply.locator(".reasoning div").text_content() == page.locator("article.user").text_content() == text
    assert page.locator("#messages").locator("img, script, [style]").count() == 0
    assert page.locator("#messages a").all_inner_texts() == ["picture"] and "owned" not in page.title()
    assert "script-src 'self';" in steered.fetch("/").headers["content-security-policy"]


def test_a_phone_shows_one_view_at_a_time_in_either_theme(steered, visit):
    page = visit(steered, PHONE, color_scheme="dark")
    steered.will_say(f"</think>{MARKDOWN}\n\n{'word' * 40}")
    answer_to(page, "How can a model be split?")

    def brightness():
        return int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    def overflows(view):
        return page.locator(view).evaluate("(each) => each.scrollWidth > each.clientWidth")

    expect(page.locator("#cluster")).to_be_hidden()
    assert brightness() < 64 and not overflows("html") and not overflows("#messages")
    photograph(page, "phone-chat")
    page.get_by_role("button", name="Cluster").click()
    page.get_by_role("button", name="Light").click()
    expect(page.locator("#nodes .state")).to_have_text(["ready", "ready"])
    assert brightness() > 192 and not overflows("html") and not overflows("#cluster")
    photograph(page, "phone-cluster")


@pytest.mark.parametrize("by", ["button", "key"])
def test_stopping_a_reply_keeps_its_text_and_frees_the_engine(endless, visit, by):
    with serve(*endless, "--nodes", 2, "--temp", 0) as server:
        page = visit(server)
        page.route("**/chat/completions", never_ending)
        reply = ask(page, "Go on")
        expect(reply).to_contain_text("tokens/s")
        page.get_by_role("button", name="Stop").click() if by == "button" else page.keyboard.press("Escape")
        expect(reply).to_contain_text("stopped")
        assert reply.locator(".text").inner_text().strip()
        wait_until(
            lambda: server.json("/v1/cluster")["activity"]["running_requests"] == 0,
            "the engine has dropped the request",
        )
        expect(page.get_by_role("button", name="Send")).to_be_visible()
        expect(page.get_by_label("Message")).to_be_focused()


def never_ending(route):
    letters = {str(token): 100 for token in range(64, 90)}
    route.continue_(post_data=route.request.post_data_json | {"logit_bias": letters})


def test_a_killed_node_is_shown_and_taken_back(tmp_path, endless, visit, monkeypatch):
    key = ["--key-file", write_key(tmp_path / "key")]
    monkeypatch.setenv("YOKE_SYSFS", str(tmp_path))
    with contextlib.ExitStack() as stack:
        stack.enter_context(played_package(tmp_path, 80, wrap_s=1000))
        node = stack.enter_context(Node(tmp_path / "node", *key, "--threads", 1))
        server = stack.enter_context(serve(*endless[:-1], 5, *key, "--peers", node.address, "--pipeline"))
        page = visit(server)
        states = page.locator("#nodes .state")
        expect(states).to_have_text(["ready", "ready"])
        expect(page.locator("#layers small")).to_have_text(["Layers 0", "Layers 1"])
        expect(page.locator("#cables li")).to_have_text([re.compile(r"0 . 1: (shared memory|TCP lo)")])
        expect(page.locator("#nodes li").last).to_contain_text(re.compile(r"Memory\d.* MB.*Power(7\d|8\d) W"))

        node.process.kill()
        expect(states).to_have_text(["ready", "lost"])
        expect(page.locator("#faults li")).to_have_count(1)
        expect(page.locator("#layers span")).to_have_text(["Node 0"])
        expect(answer_to(page, "Still there?")).to_contain_text(re.compile(r"\d tokens"))
        photograph(page, "lost")

        stack.enter_context(Node(tmp_path / "node", *key, "--threads", 1, listen=node.address))
        expect(states).to_have_text(["ready", "ready"])
        server.stop()
        expect(page.locator("#health")).to_have_text("unreachable")


def test_it_asks_for_the_api_key(endless, visit):
    with serve(*endless, "--api-key", "sesame", "--served-model-name", "<i>mine</i>") as server:
        page = visit(server)
        page.get_by_label("API key", exact=True).fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That is not the server's key.")
        page.get_by_label("API key", exact=True).fill("sesame")
        page.keyboard.press("Enter")
        expect(page.locator("#model")).to_have_text("<i>mine</i>")
        page.reload()
        expect(page.locator("#nodes .state")).to_have_text(["ready"])
