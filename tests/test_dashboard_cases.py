"""The dashboard when things are many, slow, refused, out of reach or changing under the pointer."""

import datetime
import os
import re
import subprocess
import tempfile
from decimal import Decimal

import pytest
from playwright.sync_api import expect

from harness import ok, until
from harness.accounts import Caller, clear_account, new_account
from harness.volumes import Volume
from local.client import archive
from test_dashboard import browser, page, press, server_with_terminal, sign_in  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.one_backend

LONG = "W" * 200
NOBODY = 65534


@pytest.fixture
def user(server):
    user = new_account(server, credit_usd=10)
    yield user
    clear_account(server, user.id)


@pytest.fixture
def dialog(page):
    return page.get_by_role("dialog")


def visit(page, server, path, key=None):
    sign_in(page, server, key)
    page.goto(f"{server.url}/#/{path}")


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def command(page, text):
    return page.locator(".command").filter(has=page.locator("code", has_text=text))


def status(sandbox, execution):
    return ok(sandbox.api.get(f"/executions/{execution['id']}"))["status"]


def gate(name):
    return f"until [ -e {name} ]; do sleep 0.1; done"


def hold(page, pattern):
    """Keeps the next such request back. Returns a function that waits for it and gives its route."""
    held = []
    page.route(pattern, lambda route: held.append(route), times=1)
    return lambda: until(lambda: page.evaluate("1") and held, f"a request to {pattern}")[0]


@pytest.mark.slow
def test_an_admin_edits_an_account_and_rescues_one_that_was_warned_of_its_last_key(server, user, page, dialog):
    visit(page, server, "keys", user.key)
    other_tab = page.context.new_page()
    other_tab.goto(f"{server.url}/#/connect")
    expect(other_tab.get_by_role("heading", name="Connect")).to_be_visible()
    press(page, "Revoke")
    expect(dialog).to_contain_text("the account's last key")
    press(dialog, "Revoke")
    for tab in [page, other_tab]:
        expect(tab.get_by_role("alert").first).to_contain_text("your key was revoked or has expired")
    other_tab.close()

    visit(page, server, "admin")
    press(row(page, user.id), "Edit")
    dialog.get_by_label("Name").fill("renamed")
    dialog.get_by_label("Sandboxes at once").fill("500")
    dialog.get_by_label("Requests a minute").fill("")
    press(dialog, "Save")
    expect(row(page, user.id)).to_contain_text(re.compile("renamed.*0 of 500"))
    press(row(page, user.id), "New key")
    press(dialog, "Create")
    limits = ok(server.client(dialog.locator("pre").inner_text()).get("/account"))["limits"]
    assert limits == {**user.details["limits"], "max_sandboxes": 500, "max_requests_per_minute": None}


@pytest.mark.slow
def test_a_server_outlasts_a_hundred_commands_and_the_ledger_goes_on(server, user, page):
    sandbox = user.create()
    running = sandbox.exec("sleep 600", background=True)
    for number in range(101):
        sandbox.run(f"echo {number}.")
        ok(server.api.post(f"/admin/accounts/{user.id}/credit", json={"credit_usd": 1}))
    visit(page, server, f"sandboxes/{sandbox.id}", user.key)

    expect(page.locator(".command")).to_have_count(101)
    press(command(page, "sleep 600"), "Stop")
    until(lambda: status(sandbox, running) == "cancelled", "the command to stop")
    press(page, "Show older")
    expect(command(page, "echo 0.")).to_be_visible()

    page.get_by_role("link", name="Usage").click()
    expect(page.locator("tbody tr")).to_have_count(100)
    press(page, "Show older")
    expect(page.locator("tbody tr")).to_have_count(103)
    expect(page.get_by_role("button", name="Show older")).to_be_hidden()


def test_the_button_under_the_pointer_stays_there_while_rows_arrive(server, sandbox, page, dialog):
    meant = sandbox.exec("sleep 600", background=True)
    visit(page, server, f"sandboxes/{sandbox.id}")
    page.get_by_role("button", name="Stop").hover()
    other = sandbox.exec("sleep 601", background=True)
    expect(command(page, "sleep 601")).to_be_visible()
    page.mouse.down()
    page.mouse.up()
    until(lambda: status(sandbox, meant) == "cancelled", "the command to stop")
    assert status(sandbox, other) == "running"
    expect(page.locator(".command").first).to_contain_text("sleep 601")

    page.get_by_role("link", name="← Sandboxes").click()
    row(page, sandbox.id).get_by_role("button", name="Destroy").hover()
    expect(row(page, server.create().id)).to_be_visible()
    page.mouse.down()
    page.mouse.up()
    expect(dialog).to_contain_text(sandbox.id)


@pytest.mark.slow
def test_output_carries_on_after_going_offline_a_roll_back_and_a_restart(new_server, page):
    server = new_server(on_shutdown="keep")
    sandbox = server.create()
    sandbox.exec(f"echo begun; for n in 1 2 3; do {gate('$n')}; cat $n; done", background=True)
    snapshot = sandbox.post("/snapshots")["id"]
    visit(page, server, f"sandboxes/{sandbox.id}")
    output = page.locator(".output")
    expect(output).to_have_text("begun")

    def say(number, text):
        sandbox.write(str(number), text + "\n")

    page.context.set_offline(True)
    expect(page.locator(".command")).to_contain_text("cannot be reached")
    say(1, "while offline")
    page.context.set_offline(False)
    expect(output).to_have_text("begun while offline")

    sandbox.post("/restore", snapshot_id=snapshot)
    say(1, "one")
    expect(output).to_have_text("begun one")

    server.stop()
    expect(page.get_by_role("alert").first).to_contain_text("cannot be reached")
    server.start()
    say(2, "two")
    say(3, "three")
    expect(output).to_have_text("begun one two three")
    expect(page.get_by_text("exit 0")).to_be_visible()
    expect(page.get_by_text("cannot be reached")).to_have_count(0)

    sandbox.post("/restore", snapshot_id=snapshot)
    say(1, "again")
    expect(output).to_have_text("begun again")


def test_a_terminal_is_the_same_shell_with_focus_after_a_reload_another_tab_and_a_restart(new_server, page):
    server = server_with_terminal(new_server, on_shutdown="keep")
    sandbox = server.create()
    visit(page, server, f"sandboxes/{sandbox.id}/terminal")
    screen = page.frame_locator("iframe").locator(".xterm-rows")

    def echo(word, expected):
        page.keyboard.type(f"echo {word}=${{mark-none}}\n")
        expect(screen).to_contain_text(f"{word}={expected}")

    expect(screen).to_contain_text("$")
    # It asks where the cursor is, as editors do. The answer must not be typed again when the screen is replayed.
    page.keyboard.type("mark=same; read -rsdR -p $'\\e[6n'; echo $mark-asked\n")
    expect(screen).to_contain_text("same-asked")

    page.reload()
    expect(screen).to_contain_text("same-asked")
    echo("reloaded", "same")

    press(page, "Network")
    press(page, "Terminal")
    echo("returned", "same")

    server.stop()
    expect(screen).to_contain_text("Connecting again")
    # A key that comes before the replay must not let that answer through.
    screen.evaluate("setInterval(() => dispatchEvent(new KeyboardEvent('keydown')))")
    server.start()
    expect(screen).not_to_contain_text("Connecting again")
    echo("restarted", "same")
    assert len(ok(sandbox.request("GET", "/processes"))["data"]) == 1

    page.keyboard.type("exit 3\n")
    expect(screen).to_contain_text("The shell exited with 3")
    page.keyboard.press("Enter")
    expect(screen).to_contain_text(re.compile(r"for a new one.*\$"))
    echo("anew", "none")


def test_volumes_and_groups_are_shown_with_their_sandboxes_and_removed_only_when_asked(server, user, page, dialog):
    project = ok(user.api.post("/projects", json={"name": "other"}))
    namesake = Volume(user)
    visit(page, server, "volumes", user.key)
    press(page, "New volume")
    dialog.get_by_label("Name").fill("data")
    dialog.get_by_label("Project").select_option(label="other")
    press(dialog, "Create")
    expect(row(page, "other")).to_contain_text("1 GiB")
    member = {"name": "store", "group": "shop", "hostnames": ["db"], "volumes": [namesake.at(read_only=True)]}
    user.create(project_id=project["id"], **member)

    expect(row(page, "other").get_by_role("link", name="store")).to_be_visible()
    expect(row(page, namesake.id).get_by_role("link")).to_have_count(0)
    press(row(page, "other"), "Delete")
    expect(dialog).to_contain_text("cannot be deleted while it is mounted by store")
    press(dialog, "Done")
    page.get_by_role("link", name="store").click()
    expect(page.locator(".facts")).to_contain_text(re.compile("shop, as db.*data at /data, read-only"))

    page.get_by_role("link", name="shop").click()
    press(row(page, "shop"), "Fork")
    dialog.get_by_label("The new group's name").fill("trial")
    press(dialog, "Fork")
    expect(row(page, "trial")).to_contain_text(re.compile("other.*store.*running.*db"))
    for group in ["shop", "trial"]:
        press(row(page, group), "Destroy")
        expect(dialog).to_contain_text(re.compile(f"{group} of the project other.*store \\(sbx_"))
        press(dialog, "Destroy")
        expect(dialog).to_be_hidden()
    assert user.get("/sandboxes")["data"] == []

    page.get_by_role("link", name="Volumes").click()
    press(row(page, "other"), "Delete")
    expect(dialog).to_contain_text("gone for good")
    press(dialog, "Delete")
    expect(row(page, "other")).to_have_count(0)
    press(row(page, namesake.id), "New sandbox")
    expect(page.locator(".facts")).to_contain_text("data at /mnt/data")


def test_a_reload_shows_both_streams_in_order_and_as_a_terminal_would(server, sandbox, page):
    steps = [
        r"printf 'first\n\033[3'",
        r"printf 'warning\n' >&2",
        r"printf '1mred\033[0m\033]0;title\007\033(B\n 10%% of it\r100%%\033[K\nold\n\033[1A\033[2Knew\nab\bc\n'",
    ]
    sandbox.exec("; ".join(f"{step}; {gate(number)}" for number, step in enumerate(steps)), background=True)
    visit(page, server, f"sandboxes/{sandbox.id}")
    output = page.locator(".output")
    for number, text in enumerate(["first", "warning", "new"]):
        expect(output).to_contain_text(text)
        sandbox.write(str(number), "")
    expect(page.get_by_text("exit 0")).to_be_visible()
    live = output.text_content()

    page.reload()

    expect(output.locator(".stderr")).to_have_text("warning")
    assert output.text_content() == live == "first\nwarning\nred\n100%\nnew\nac\n"


@pytest.mark.slow
def test_a_flood_of_output_is_read_around_its_gap_and_only_its_end_is_drawn(server, sandbox, page):
    execution = sandbox.exec("yes é | head -c 3000000; echo last >&2")
    path = f"/executions/{execution['id']}/transcript"
    whole = ok(server.api.get(path))
    stdout = [piece for piece in whole["data"] if piece["stream"] == "stdout"]
    assert sum(len(piece["data"].encode()) + piece["skipped"] for piece in stdout) in range(2_999_998, 3_000_001)
    assert any(piece["skipped"] for piece in stdout) and not any("\ufffd" in piece["data"] for piece in stdout)
    assert (whole["stdout_offset"], whole["stderr_offset"], whole["eof"]) == (3_000_000, 5, True)
    assert ok(server.api.get(path, params={"stdout_offset": 3_000_000, "stderr_offset": 5}))["data"] == []
    assert ok(server.api.get(path, params={"stderr_offset": 6})) == {**whole, "restarted": True}

    visit(page, server, f"sandboxes/{sandbox.id}")
    expect(page.locator(".output")).to_contain_text("Only the last 5000 lines")
    expect(page.locator(".output .stderr")).to_have_text("last")


def test_files_are_replaced_only_when_asked_all_listed_and_never_those_of_another_directory(
    server, sandbox, page, dialog
):
    sandbox.run("echo old > kept; mkdir -m 0 closed; mkdir many; cd many; touch $(seq 450)")
    visit(page, server, f"sandboxes/{sandbox.id}/files")
    expect(row(page, "kept")).to_be_visible()
    picker, file = page.locator("input[type=file]"), {"name": "kept", "mimeType": "text/plain", "buffer": b"new"}

    picker.set_input_files(file)
    press(dialog, "Cancel")
    expect(dialog).to_be_hidden()
    upload = hold(page, "**/files/raw?*")
    picker.set_input_files(file)
    press(dialog, "Replace")
    expect(page.get_by_role("progressbar", name="Upload of kept")).to_be_visible()
    assert sandbox.read("kept") == "old\n"
    upload().continue_()
    expect(page.get_by_text("Uploaded kept.")).to_be_visible()
    assert sandbox.read("kept") == "new"

    press(page, "closed/")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("denied", re.I))
    expect(page.locator("tbody tr")).to_have_count(0)

    press(page, "workspace/")
    press(page, "many/")
    for count in [400, 450]:
        page.get_by_text("Show more").click()
        expect(page.locator("tbody tr")).to_have_count(count)


def test_a_dialog_cannot_be_cancelled_while_it_waits_and_no_error_is_lost(server, user, page, dialog):
    visit(page, server, "admin")
    press(row(page, user.id), "Grant credit")
    dialog.get_by_label("USD to add").fill("-1000")
    grant = hold(page, "**/credit")
    press(dialog, "Grant")
    expect(dialog.get_by_role("button", name="Cancel")).to_be_disabled()
    page.keyboard.press("Escape")
    page.keyboard.press("Escape")
    page.go_back()
    grant().continue_()
    expect(dialog.get_by_role("alert")).to_contain_text("credit_usd")
    press(dialog, "Cancel")

    page.get_by_role("link", name="Images").click()
    press(page, "Pull an image")
    dialog.get_by_label("Reference").fill("not a reference")
    pull = hold(page, "**/pull")
    press(dialog, "Pull")
    press(dialog, "Continue in the background")
    expect(page.locator("dialog")).to_have_count(0)
    pull().continue_()
    expect(page.locator(".toast.bad")).to_be_visible()


@pytest.mark.slow
def test_a_question_says_which_thing_and_what_will_happen(server, user, page, dialog):
    context = archive({"Dockerfile": "FROM scratch\nCOPY Dockerfile /\n"})
    ok(user.api.post("/images/build", params={"name": "mine"}, content=context))
    source = user.create(name="twin", image="mine")
    [fork] = source.fork()
    source.expose(8000)
    visit(page, server, "images", user.key)
    press(row(page, "mine"), "Remove")
    expect(dialog).to_contain_text("cannot be removed while sandbox sbx_")
    press(dialog, "Done")

    page.goto(f"{server.url}/#/sandboxes/{source.id}/previews")
    press(page, "Close")
    expect(dialog).to_contain_text("Its URL and every link to it stop working")
    assert user.get(f"{source.path}/ports")["data"]
    press(dialog, "Close")
    expect(page.get_by_text("No port is published")).to_be_visible()

    page.get_by_role("link", name="← Sandboxes").click()
    press(row(page, fork.id), "Destroy")
    expect(dialog).to_contain_text(re.compile(f"{fork.id}.*forked from {source.id}"))
    press(dialog, "Destroy")
    expect(page.locator("tbody tr")).to_have_count(1)
    source.destroy()

    page.get_by_role("link", name="Images").click()
    press(row(page, "mine"), "Remove")
    expect(dialog).to_contain_text("deleted for good")
    press(dialog, "Remove")
    expect(row(page, "mine")).to_have_count(0)


@pytest.mark.slow
def test_a_key_that_expires_offers_only_what_can_work_and_says_when(server, page, dialog):
    brief = Caller(server, ok(server.api.post("/keys", json={"name": "brief", "admin": True, "ttl_seconds": 9000})))
    visit(page, server, "keys", brief.key)
    expect(page.get_by_text("Your key expires at")).to_be_visible()
    expect(row(page, "brief").get_by_role("button", name="Revoke")).to_be_visible()
    expect(row(page, "Never").get_by_role("button")).to_have_count(0)

    press(page, "New key")
    expect(dialog.locator("option")).to_have_text([re.compile("With your own key, at"), "In an hour"])
    dialog.get_by_label("Name").fill("child")
    press(dialog, "Create")
    expect(dialog.filter(has_text="Copy it now")).to_contain_text(re.compile("It expires at .*, in 2h"))
    press(dialog, "Done")

    page.get_by_role("link", name="Admin").click()
    press(page, "New account")
    expect(dialog).to_contain_text("Its key will expire with yours")
    dialog.get_by_label("Name").fill("short-lived")
    press(dialog, "Create")
    expect(dialog.filter(has_text="Copy it now")).to_contain_text(re.compile("It expires at .*, in 2h"))


def test_a_welcome_link_waits_for_a_server_that_is_away(server, user, page):
    link = f"{server.url}/#/welcome/{user.new_key().key}"
    page.route("**/v1/account", lambda route: route.abort(), times=1)
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    press(page, "Retry")
    press(page, "Sign out")
    page.goto(link)
    expect(page.get_by_role("alert").first).to_contain_text("has been used")


@pytest.mark.slow
def test_money_adds_up_and_the_ledger_names_the_sandbox(server, user, page):
    sandbox = user.create(name="the spender")
    sandbox.run("true")
    sandbox.destroy()
    visit(page, server, "usage", user.key)

    expect(row(page, "refund").get_by_role("link", name="the spender")).to_be_visible()
    expect(page.locator(".figures dd")).to_have_count(4)
    credit, reserved, spent = (Decimal(text[1:]) for text in page.locator(".figures dd").all_inner_texts()[:3])
    assert credit + reserved + spent == 10 and 0 < spent < Decimal("0.005")


@pytest.mark.slow
def test_a_long_name_a_phone_a_wrong_clock_and_the_keyboard(server, page, dialog):
    name = LONG[:63]
    shared = {"group": name, "hostnames": [name], "volumes": [Volume(server, name).at(f"/{LONG}")]}
    sandbox = server.create(name=LONG, labels={"label": LONG}, timeout_minutes=30, **shared)
    page.clock.set_system_time(datetime.datetime.now() + datetime.timedelta(days=2))
    out_of_reach = """() => [...document.querySelectorAll("a, button:not(.skip)")]
        .filter((each) => each.getBoundingClientRect().right > innerWidth).map((each) => each.textContent)"""
    sign_in(page, server)
    expect(row(page, LONG)).to_contain_text(re.compile(r"2\dm \d+s"))

    row(page, LONG).get_by_role("button", name="Pause").focus()
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Resume")).to_be_focused()
    for key in ["Tab", "Enter", "Escape"]:
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Fork")).to_be_focused()

    pages = {"groups": "Destroy", "volumes": "Delete", "sandboxes": "Destroy", f"sandboxes/{sandbox.id}": "Snapshots"}
    for path, last in pages.items():
        page.goto(f"{server.url}/#/{path}")
        expect(page.get_by_role("button", name=last)).to_be_visible()
        for width in [1280, 1130, 900, 360]:
            page.set_viewport_size({"width": width, "height": 720})
            assert page.evaluate(out_of_reach) == [], (path, width)
    press(page, "Destroy")
    expect(dialog.get_by_role("button", name="Destroy")).to_be_in_viewport()


@pytest.mark.slow
def test_connects_lines_work_as_pasted_by_a_new_user(server, user, page):
    visit(page, server, "connect", user.key)
    press(page, "Make a key and fill it in")
    expect(page.get_by_text("It never expires.")).to_be_visible()
    lines = page.locator("pre", has_text="install.sh").inner_text()

    with tempfile.TemporaryDirectory() as home:
        os.chown(home, NOBODY, NOBODY)
        options = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "env": {"HOME": home, "PATH": "/usr/bin:/bin"}}
        assert user.id in subprocess.check_output(["sh", "-ec", f"{lines}\nsandlot account"], text=True, **options)


@pytest.mark.slow
def test_a_route_of_the_reference_has_a_link_headers_errors_and_an_example_that_runs(server, sandbox, page):
    visit(page, server, "reference")
    page.get_by_text("/v1/sandboxes/{id}/exec", exact=True).click()
    page.wait_for_url(f"{server.url}/#/reference/exec")
    page.reload()

    route = page.locator(".route[open]")
    expect(route.locator("summary")).to_be_in_viewport()
    for text in ["Authorization", "Idempotency-Key", "Retry-After", "402 insufficient_credits"]:
        expect(route).to_contain_text(text)
    example = route.locator("pre").inner_text().replace("/ID/", f"/{sandbox.id}/")
    environment = {"PATH": os.environ["PATH"], "SANDLOT_API_KEY": server.key}
    assert '"stdout":"hello\\n"' in subprocess.check_output(["sh", "-c", example], env=environment, text=True)
