"""The dashboard, in headless Chromium."""

import os
import re
import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from harness import Sandbox, ok, until
from harness.waiting import PATIENCE

pytestmark = pytest.mark.one_backend
expect.set_options(timeout=PATIENCE * 1000)

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def page(browser):
    """Fails the test on any script error or breach of the content security policy."""
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE * 1000)
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and problems.append(message.text))
        yield page
        assert problems == []


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def sign_in(page, server, key=None):
    page.goto(server.url)
    page.get_by_label("API key").fill(key or server.key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Sandboxes", exact=True)).to_be_visible()


def server_with_terminal(new_server, **flags):
    # Downloads are on for the terminal's package. Naming a runtime keeps the server from fetching one too.
    server = new_server(downloads=True, runsc=os.environ.get("SANDLOT_RUNSC") or shutil.which("runsc"), **flags)
    xterm = server.url + "/dashboard/xterm/xterm.js"
    until(lambda: httpx.get(xterm, timeout=PATIENCE).is_success, "xterm.js to be fetched", 600)
    return server


def test_a_person_signs_in_by_link_and_takes_a_sandbox_through_its_life(new_server, page):
    server = server_with_terminal(new_server, env={"SANDLOT_ADMIN_KEY": None})
    link = re.search(r"http\S+/#/welcome/\S+", server.log())[0]
    dialog = page.get_by_role("dialog")

    page.goto(link)
    expect(page.get_by_text(f"claude mcp add --transport http sandlot {server.url}/v1/mcp")).to_be_visible()
    assert "welcome" not in page.url
    ok(server.client(link.rpartition("/")[2]).get("/account"), 401)

    page.get_by_role("link", name="Keys").click()
    press(page, "New key")
    dialog.get_by_label("Name").fill("agent")
    press(dialog, "Create")
    server.api = server.client(dialog.locator("pre").inner_text())
    press(dialog, "Done")

    page.get_by_role("link", name="Sandboxes").click()
    press(page, "Create a sandbox")
    page.wait_for_url(re.compile("sbx_"))
    [created] = ok(server.api.get("/sandboxes"))["data"]
    sandbox = Sandbox(server, created)

    press(page, "Terminal")
    screen = page.frame_locator("iframe").locator(".xterm-rows")
    expect(screen).to_contain_text("$")
    page.keyboard.type("echo $((6 * 7))-typed | tee typed\n")
    expect(screen).to_contain_text("42-typed")
    assert sandbox.read("typed") == "42-typed\n"

    press(page, "Files")
    expect(page.get_by_role("button", name="typed")).to_be_visible()
    probe = (
        b"<h1>From the guest</h1><script>document.title = String(localStorage.length + document.cookie.length)</script>"
    )
    page.locator("input[type=file]").set_input_files({"name": "index.html", "mimeType": "text/html", "buffer": probe})
    with page.expect_download() as download:
        press(page.get_by_role("row").filter(has_text="index.html"), "Download")
    assert download.value.path().read_bytes() == probe

    press(page, "Commands")
    page.get_by_label("Command").fill("python3 -u -m http.server 8000")
    page.keyboard.press("Enter")
    expect(page.locator(".output").first).to_contain_text("Serving HTTP")

    press(page, "Previews")
    page.get_by_label("Port").fill("8000")
    press(page, "Expose")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name=".localhost").click()
    expect(opened.value.get_by_role("heading")).to_have_text("From the guest")
    expect(opened.value).to_have_title("0")
    assert opened.value.evaluate("opener") is None
    opened.value.close()

    press(page, "Fork")
    press(dialog, "Fork")
    expect(dialog).to_be_hidden()
    page.get_by_role("link", name="← Sandboxes").click()
    source, child = page.locator("tbody tr").nth(0), page.locator("tbody tr").nth(1)
    expect(child.get_by_label("fork, level 1")).to_be_visible()
    expect(source).to_contain_text(sandbox.id)

    press(source, "Destroy")
    press(dialog, "Destroy")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.goto(f"{server.url}/#/sandboxes/{sandbox.id}")
    expect(page.get_by_text("This sandbox has ended: destroyed")).to_be_visible()


def test_text_from_a_guest_stays_text(server, page):
    sandbox = server.create(name=MARKUP, labels={"label": MARKUP})
    sandbox.write(MARKUP, MARKUP)
    sandbox.run(f"echo '{MARKUP}'")
    sign_in(page, server)

    expect(page.get_by_text(f"label={MARKUP}")).to_be_visible()
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator(".output")).to_have_text(MARKUP)
    press(page, "Files")
    press(page, MARKUP)
    expect(page.get_by_role("dialog").locator("pre")).to_have_text(MARKUP)

    assert page.locator("img[src=x]").count() == 0
    assert (
        page.evaluate("() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.name } }")
        == "TypeError"
    )


def test_an_admin_funds_an_account_whose_owner_sees_no_admin_page(server, page):
    sign_in(page, server)
    dialog = page.get_by_role("dialog")
    page.get_by_role("link", name="Admin").click()
    press(page, "New account")
    dialog.get_by_label("Name").fill("dashboard-team")
    press(dialog, "Create")
    key = dialog.locator("pre").inner_text()
    press(dialog, "Done")
    press(page.get_by_role("row").filter(has_text="dashboard-team"), "Grant credit")
    dialog.get_by_label("USD to add").fill("2.5")
    # The server carries the grant out, and the reply never reaches the page.
    page.route("**/credit", lambda route: route.fetch().ok and route.abort(), times=1)
    press(dialog, "Grant")
    expect(dialog.get_by_role("alert")).to_contain_text("cannot be reached")
    press(dialog, "Grant")
    expect(dialog).to_be_hidden()
    press(page, "Sign out")

    sign_in(page, server, key)
    page.get_by_role("link", name="Usage").click()
    expect(page.locator(".figures")).to_contain_text("$12.50")
    assert page.get_by_role("link", name="Admin").count() == 0

    page.get_by_role("link", name="Keys").click()
    press(page, "Revoke")
    press(dialog, "Revoke")
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert").first).to_contain_text("key")


def test_a_thousand_sandboxes_are_all_searched_and_only_a_screenful_drawn(server, sandbox, page):
    def list_page(route):
        """Pages of copies of a real sandbox: this machine is too small to run a thousand."""
        start = int(httpx.URL(route.request.url).params.get("starting_after", 0))
        data = [{**sandbox.created, "id": f"sbx_{number:04}"} for number in range(start, start + 100)]
        route.fulfill(json={"data": data, "has_more": start < 900, "next_cursor": start + 100})

    page.route(re.compile(r"/v1/sandboxes\?"), list_page)
    sign_in(page, server)

    expect(page.get_by_text("1000 sandboxes")).to_be_visible()
    expect(page.locator("tbody tr")).to_have_count(200)
    page.get_by_label("Search").fill("sbx_0987")
    expect(page.locator("tbody tr")).to_have_count(1)


def test_pausing_from_the_files_tab_holds_and_a_link_cannot_swap_the_account(server, sandbox, page):
    sign_in(page, server)
    page.goto(f"{server.url}/#/sandboxes/{sandbox.id}/files")
    expect(page.get_by_text("This directory is empty")).to_be_visible()

    press(page, "Pause")
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    expect(page.get_by_text("Kept until")).to_be_visible()
    for tab, text in [("Metrics", "0 B of"), ("Network", "No connections yet"), ("Snapshots", "No snapshots")]:
        press(page, tab)
        expect(page.get_by_text(text).first).to_be_visible()
    assert sandbox.get()["status"] == "paused"

    page.goto(f"{server.url}/#/welcome/another-key")
    expect(page.get_by_text("signed in already")).to_be_visible()
    assert page.evaluate("localStorage.getItem('sandlot.key')") == server.key


def test_the_reference_lists_every_route(server, page):
    document = httpx.get(server.url + "/openapi.json", timeout=PATIENCE).json()
    sign_in(page, server)

    page.get_by_role("link", name="API reference").click()

    expect(page.locator(".route")).to_have_count(sum(map(len, document["paths"].values())))
    page.get_by_text("/v1/sandboxes/{id}/exec", exact=True).click()
    expect(page.locator(".route[open]")).to_contain_text("timeout_ms")
