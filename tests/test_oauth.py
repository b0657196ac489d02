"""Signing in by OAuth: the official clients with a real browser, and each refusal as bare HTTP."""

import contextlib
import queue
import re
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import httpx2
import pytest
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from playwright.sync_api import expect

from clients.cli import Cli
from clients.oauth import CALLBACK, App
from clients.tools import connect
from harness import ok, until
from harness.accounts import clear_account, new_account, refused
from harness.browser import browser as trusting_browser
from harness.database import POSTGRES, records, stored
from harness.server import ROOT
from harness.waiting import PATIENCE
from test_dashboard import MARKUP, browser, page, press  # noqa: F401

pytestmark = pytest.mark.one_backend

LIST = {"jsonrpc": "2.0", "id": 7, "method": "tools/list"}
CALL = {**LIST, "method": "tools/call", "params": {"name": "list_sandboxes"}}


@pytest.fixture
def person(server):
    person = new_account(server, credit_usd=1)
    yield person
    clear_account(server, person.id)


@pytest.fixture
def app(server):
    return App(server)


def grants(person):
    return [key for key in person.get("/keys")["data"] if key["oauth"]]


def error_of(reply, status=400):
    return ok(reply, status)["error"]


def open_consent(tab, url, person):
    tab.goto(url)
    tab.get_by_label("API key").fill(person.key)
    tab.keyboard.press("Enter")


def let_time_pass(server, seconds):
    """As far as codes, tokens and grants know."""
    for table, time in [("codes", "expires_at"), ("tokens", "expires_at"), ("grants", "refreshed_at")]:
        sql = f"UPDATE oauth_{table} SET {time} = {time} - {seconds * 1000} RETURNING {time}"
        if server.data_dir in POSTGRES:
            records(server.data_dir, sql)
            continue
        with (
            contextlib.closing(sqlite3.connect(server.data_dir / "sandlot.db", timeout=PATIENCE)) as database,
            database,
        ):
            database.execute(sql).fetchall()


def test_the_python_client_signs_in_and_works_in_one_project_until_it_is_revoked(server, person, page):  # noqa: F811
    project = ok(person.api.post("/projects", json={"name": "for the app"}))
    opened = queue.Queue()

    async def open_url(url):
        opened.put(url)

    @contextlib.asynccontextmanager
    async def transport():
        auth = BrowserAuth(MARKUP, open_url=open_url, http_client_factory=lambda: httpx2.AsyncClient(trust_env=False))
        async with (
            httpx2.AsyncClient(auth=auth, timeout=300, trust_env=False) as http,
            streamable_http_client(f"{server.url}/v1/mcp?profile=default", http_client=http) as streams,
        ):
            yield streams

    with connect(transport()) as tools:
        assert "run_command" in tools.listed() and opened.empty()
        creating = tools.start("create_sandbox")
        open_consent(page, opened.get(timeout=PATIENCE), person)
        expect(page.get_by_role("heading", name=f"Let {MARKUP} use")).to_be_visible()
        expect(page.get_by_text("a program on this computer (127.0.0.1)")).to_be_visible()
        page.get_by_label("Project").select_option(label="for the app")
        press(page, "Allow")
        created = creating.result(PATIENCE).structured_content
        assert person.get(f"/sandboxes/{created['sandbox_id']}")["project_id"] == project["id"]
        assert tools("run_command", sandbox_id=created["sandbox_id"], command="echo in")["stdout"] == "in\n"

        page.goto(f"{server.url}/#/keys")
        row = page.get_by_role("row").filter(has_text=MARKUP)
        expect(row).to_contain_text("Project for the app")
        press(row, "Revoke")
        press(page.get_by_role("dialog"), "Revoke")
        expect(page.get_by_text("No app has signed in")).to_be_visible()

        listing = tools.start("list_sandboxes")
        page.goto(opened.get(timeout=PATIENCE))
        press(page, "Deny")
        with pytest.raises(Exception, match="access_denied"):
            listing.result(PATIENCE)
    assert grants(person) == []


@pytest.mark.parametrize(("major", "path"), [("1", "/v1/mcp/"), ("2", "/v1/mcp?profile=default")])
def test_the_typescript_client_signs_in_and_refreshes(server, person, page, major, path):  # noqa: F811
    callback = f"{server.url}/healthz"
    command = ["node", ROOT / "tests/clients/oauth.mjs", major, server.url + path, callback]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
        open_consent(page, client.stdout.readline(), person)
        press(page, "Allow")
        page.wait_for_url(re.compile("/healthz"))
        assert client.communicate(page.url, PATIENCE)[0] == "done\n"
    assert [grant["name"] for grant in grants(person)] == [f"TypeScript {major}"]


@pytest.mark.slow
def test_a_browser_approves_over_https_and_the_grant_survives_a_restart(new_server, tmp_path):
    server = new_server(tls_local=True)
    origin = f"https://sandlot.localhost:{server.port}"
    server.stop()
    server.start(public_url=origin)
    app = App(server, redirect_uris=[f"{origin}/healthz"])

    with trusting_browser(tmp_path, server.data_dir / "tls/ca.crt") as tab:
        tab.open(f"{origin}/oauth/authorize?{app.query(resource=f'{origin}/v1/mcp')}")
        until(lambda: tab.evaluate(f"document.querySelector('input').value = '{server.key}'") == server.key, "the form")
        tab.evaluate("document.querySelector('form').requestSubmit()")
        allow = "document.querySelector('select').form.querySelector('.primary:enabled')"
        until(lambda: tab.evaluate(f"({allow}.click(), true)") is True, "the consent page")
        answer = until(lambda: httpx.URL(tab.evaluate("location.href") or "").params.get("code"), "the redirect")
    tokens = ok(app.exchange(answer))

    server.stop()
    server.start()
    assert app.works(tokens) and app.works(ok(app.refresh(tokens)))
    server.stop()
    server.start(public_url=f"https://moved.localhost:{server.port}")
    assert "another resource" in error_of(app.call(tokens), 401)["message"]
    assert error_of(app.refresh(tokens)) == "invalid_grant"

    assert records(server.data_dir, "SELECT COUNT(*) FROM oauth_grants") == [(1,)]
    let_time_pass(server, 90 * 86_400)
    server.stop()
    server.start()
    until(lambda: [key["name"] for key in ok(server.api.get("/keys"))["data"]] == ["admin"], "the idle grant to go")


def test_only_a_call_that_needs_a_key_is_told_where_to_sign_in(server, app):
    tools = ok(app.http.post("/mcp", json=LIST))["result"]["tools"]
    assert [tool["_meta"]["securitySchemes"][0]["type"] for tool in tools[:2]] == ["noauth", "oauth2"]
    assert not ok(app.http.post("/mcp", json={**CALL, "params": {"name": "get_service_info"}}))["result"]["isError"]
    assert ok(server.api.post("/mcp?auth=required", json=LIST))["result"]["tools"]

    for path, message in [("/mcp", CALL), ("/mcp/", CALL), ("/mcp?auth=required&project=a%20b", LIST)]:
        reply = app.http.post(path, json=message)
        assert ok(reply, 401)["id"] == 7 and "sandlot token create" in reply.text
        resource = ok(app.http.get(re.search('resource_metadata="(.+?)"', reply.headers["www-authenticate"])[1]))
        assert (resource["resource"], resource["authorization_servers"]) == (f"{server.url}/v1{path}", [server.url])
    metadata = ok(app.http.get(f"{server.url}/.well-known/oauth-authorization-server"))
    assert (metadata["issuer"], metadata["code_challenge_methods_supported"]) == (server.url, ["S256"])

    result = ok(app.http.post("/mcp", json=CALL, headers={"user-agent": "openai-mcp/1.0.0"}))["result"]
    assert result["isError"] and "resource_metadata" in result["_meta"]["mcp/www_authenticate"][0]
    # No sign-in could replace a key that is set in a header or a variable.
    for path, headers in [("/mcp", {"x-api-key": "sl_sk_wrong"}), ("/mcp?transport=stdio", {})]:
        assert ok(app.http.post(path, json=CALL, headers=headers))["result"]["isError"]


def test_a_bad_registration_is_refused(server, app):
    uris = ["http://app.localhost/", "javascript:alert(1)", "https://a.localhost/#x", "https://b@a.localhost/", "/"]
    uris += ["javascript://a/%0aalert(1)", "file://localhost/x", "googlechromes://a.localhost/", "cursor:x"]
    for changes, error in [
        *(({"redirect_uris": [uri]}, "invalid_redirect_uri") for uri in uris),
        ({"redirect_uris": []}, "invalid_redirect_uri"),
        ({"redirect_uris": [CALLBACK] * 11}, "invalid_redirect_uri"),
        ({"redirect_uris": [CALLBACK + "x" * 2000]}, "invalid_client_metadata"),
        ({"redirect_uris": CALLBACK}, "invalid_client_metadata"),
        ({"client_name": "x" * 101}, "invalid_client_metadata"),
        ({"client_name": "a\u202eb"}, "invalid_client_metadata"),
        ({"token_endpoint_auth_method": "private_key_jwt"}, "invalid_client_metadata"),
    ]:
        reply = app.http.post(f"{server.url}/oauth/register", json={"redirect_uris": [CALLBACK], **changes})
        assert error_of(reply) == error, changes
    assert error_of(app.http.post(f"{server.url}/oauth/register", json={"x": "x" * 20_000}), 413)


def test_a_bad_authorization_request_is_shown_and_never_redirected_or_approved(server, person, app):
    good = app.http.get(f"{server.url}/oauth/authorize?{app.query()}")
    assert good.status_code == 200 and "frame-ancestors 'none'" in good.headers["content-security-policy"]
    for name, value in [
        ("redirect_uri", "https://other.localhost/callback"),
        ("redirect_uri", CALLBACK + "/more"),
        ("redirect_uri", "https://app.localhost:8443/callback"),
        ("client_id", "client_unknown"),
        ("code_challenge", None),
        ("code_challenge", "short"),
        ("code_challenge_method", "plain"),
        ("response_type", "token"),
        ("resource", "https://other.localhost/v1/mcp"),
        ("resource", f"{server.url}/v1"),
    ]:
        query = app.query(**{name: value})
        reply = app.http.get(f"{server.url}/oauth/authorize?{query}")
        assert (reply.status_code, reply.headers.get("location")) == (400, None) and name in reply.text
        refused(person.api.post("/oauth/consent", json={"query": query}), 400, name)


def test_an_answer_has_the_state_and_issuer_and_loopback_may_use_any_port(server, person):
    app = App(server, redirect_uris=["http://localhost:1/back?own=1"])
    query = app.query(redirect_uri="http://localhost:2/back?own=1", resource=f"{server.url}/v1/mcp/?auth=required")
    common = {"own": "1", "state": "a b&c", "iss": server.url}

    denied = httpx.URL(person.get("/oauth/consent", query=query)["deny_url"])
    allowed = httpx.URL(ok(person.api.post("/oauth/consent", json={"query": query}))["redirect_url"])

    assert (denied.port, dict(denied.params)) == (2, {**common, "error": "access_denied"})
    assert (allowed.port, dict(allowed.params.remove("code"))) == (2, common)


# What each registers, and which of them it then asks for. No request is sent to any.
REAL_CLIENTS = [
    (["https://claude.ai/api/mcp/auth_callback"], None, "claude.ai", False),
    (["https://chatgpt.com/connector_platform_oauth_redirect"], None, "chatgpt.com", False),
    (["http://localhost:3118/callback"], "http://localhost:50123/callback", "localhost", True),
    (["https://vscode.dev/redirect", "http://127.0.0.1/"], "http://127.0.0.1:59656/", "127.0.0.1", True),
    (
        ["cursor://anysphere.cursor-mcp/oauth/callback", "https://www.cursor.com/agents/mcp/oauth/callback"],
        None,
        "cursor://anysphere.cursor-mcp",
        True,
    ),
]


def test_the_redirects_of_real_clients_are_taken_and_shown_for_what_they_are(server, person):
    for registered, asked, shown, is_local in REAL_CLIENTS:
        app = App(server, redirect_uris=registered, application_type="native", scope="openid offline_access")
        app.callback = asked or app.callback
        consent = person.get("/oauth/consent", query=app.query())
        assert (consent["redirect_host"], consent["is_local"]) == (shown, is_local)
        assert consent["deny_url"].startswith(f"{app.callback}?") and app.works(app.sign_in(person))


def test_the_consent_page_hands_a_code_to_a_desktop_app_once(server, person, page):  # noqa: F811
    app = App(server, redirect_uris=["cursor://test/callback"])
    open_consent(page, f"{server.url}/oauth/authorize?{app.query()}", person)
    expect(page.get_by_text("a program on this computer (cursor://test)")).to_be_visible()
    with page.expect_request("cursor://**") as handed:
        press(page, "Allow")
    assert app.works(ok(app.exchange(httpx.URL(handed.value.url).params["code"])))
    expect(page.get_by_text("you can close this page")).to_be_visible()
    expect(page.get_by_role("button")).to_have_count(0)


def test_a_code_needs_its_client_redirect_verifier_and_audience_and_a_replay_revokes(server, person, app):
    code = app.code(person)
    for changes, error in [
        ({"client_id": App(server).id}, "invalid_grant"),
        ({"redirect_uri": CALLBACK + "/more"}, "invalid_grant"),
        ({"code_verifier": "x" * 43}, "invalid_grant"),
        ({"code_verifier": ""}, "invalid_request"),
        ({"resource": "https://other.localhost/v1/mcp"}, "invalid_target"),
        ({"grant_type": "client_credentials"}, "unsupported_grant_type"),
    ]:
        assert error_of(app.exchange(code, **changes)) == error, changes
    assert error_of(app.exchange(code + "0")) == "invalid_grant" and grants(person) == []

    tokens = ok(app.exchange(code))
    # Whoever has only seen the code cannot end the grant with it.
    assert error_of(app.exchange(code, code_verifier="x" * 43)) == "invalid_grant" and app.works(tokens)
    assert error_of(app.exchange(code)) == "invalid_grant"
    assert not app.works(tokens) and error_of(app.refresh(tokens)) == "invalid_grant"

    with ThreadPoolExecutor(4) as threads:
        statuses = sorted(reply.status_code for reply in threads.map(app.exchange, [app.code(person)] * 4))
    assert statuses == [200, 400, 400, 400] and grants(person) == []


def test_a_code_dies_with_its_key_or_its_project(person, app):
    approver = person.new_key()
    ok(person.api.post("/projects", json={"name": "brief"}))
    codes = [app.code(approver), app.code(person, project_id="brief")]
    ok(person.api.delete(f"/keys/{approver.id}"))
    ok(person.api.delete("/projects/brief"))
    assert [error_of(app.exchange(code)) for code in codes] == ["invalid_grant"] * 2


def test_a_client_with_a_secret_must_show_it(server, person):
    app = App(server, token_endpoint_auth_method="client_secret_basic")
    code, secret = app.code(person), app.registration["client_secret"]
    for wrong in [{}, {"client_secret": "wrong"}, {"auth": (app.id, "wrong")}]:
        assert error_of(app.exchange(code, **wrong), 401) == "invalid_client"
    tokens = ok(app.exchange(code, auth=(app.id, secret)))
    assert app.works(ok(app.refresh(tokens, client_secret=secret)))


def test_an_admins_grant_is_for_one_project_and_for_mcp_alone(server, sandbox, app):
    project = ok(server.api.post("/projects", json={"name": f"not-{sandbox.id}"}))
    outside, inside = app.sign_in(server, project_id=project["id"]), app.sign_in(server)

    listed = [key for key in ok(server.api.get("/keys"))["data"] if key["oauth"]]
    assert [(key["admin"], key["project_id"]) for key in listed] == [
        (False, sandbox.created["project_id"]),
        (False, project["id"]),
    ]
    assert "not_found" in app.call(outside, "get_sandbox", sandbox_id=sandbox.id).text
    written = app.call(inside, "write_file", sandbox_id=sandbox.id, path="large", content="x" * 2_000_000)
    assert ok(written)["result"]["structuredContent"]["bytes"] == 2_000_000
    with server.client(inside["access_token"]) as bearer:
        for path in ["/sandboxes", "/keys", "/admin/accounts"]:
            refused(bearer.get(path), 401, "only at /v1/mcp")
        refused(bearer.post("/oauth/consent", json={"query": app.query()}), 401)
    assert "unauthorized" in app.call({"access_token": inside["refresh_token"]}).text
    for key in listed:
        ok(server.api.delete(f"/keys/{key['id']}"))


def test_a_grant_reaches_no_further_and_lasts_no_longer_than_its_approver(person, app):
    ok(person.api.post("/projects", json={"name": "own"}))
    approver = person.new_key(project_id="own", ttl_seconds=600)
    refused(approver.api.post("/oauth/consent", json={"query": app.query(), "project_id": "default"}), 404)

    assert app.sign_in(approver)["expires_in"] <= 600
    [grant] = grants(person)
    assert [grant[field] for field in ("project_id", "expires_at")] == [
        approver.details[field] for field in ("project_id", "expires_at")
    ]


def test_a_grant_is_revoked_from_the_command_line_or_by_its_client(server, person, app, tmp_path):
    cli = Cli(tmp_path, SANDLOT_URL=server.url, SANDLOT_API_KEY=person.key)
    first = app.sign_in(person)
    [line] = (line for line in cli("token", "list").splitlines() if f"OAuth: {CALLBACK}" in line)
    second = app.sign_in(person)

    cli("token", "revoke", line.split()[0])
    assert 'error="invalid_token"' in app.call(first).headers["www-authenticate"]
    assert error_of(app.refresh(first)) == "invalid_grant"

    other = App(server)
    ok(other.post("revoke", token=second["refresh_token"]))
    assert error_of(other.refresh(second)) == "invalid_grant" and app.works(second)
    ok(app.post("revoke", token=second["refresh_token"]))
    assert not app.works(second) and grants(person) == []


@pytest.mark.one_machine
def test_codes_and_tokens_expire_and_a_replaced_refresh_token_revokes(server, person, app):
    unused, first = app.code(person), app.sign_in(person)
    let_time_pass(server, 601)
    assert error_of(app.exchange(unused)) == "invalid_grant" and app.works(first)
    let_time_pass(server, 3000)
    assert not app.works(first)

    second, retried = ok(app.refresh(first)), ok(app.refresh(first))
    assert app.works(second) and app.works(retried)
    let_time_pass(server, 31)
    third = ok(app.refresh(second))
    assert error_of(app.refresh(first)) == "invalid_grant"
    assert not app.works(third) and grants(person) == []

    idle = app.sign_in(person)
    let_time_pass(server, 90 * 86_400)
    assert error_of(app.refresh(idle)) == "invalid_grant"


@pytest.mark.one_machine
def test_little_is_stored_and_no_secret(server, person):
    app = App(server, client_name="Never approved")
    assert app.id.encode() not in stored(server.data_dir)

    code = app.code(person)
    tokens = ok(app.exchange(code))
    for _ in range(12):
        tokens = ok(app.refresh(tokens))
    [grant] = grants(person)
    assert records(server.data_dir, f"SELECT COUNT(*) FROM oauth_tokens WHERE key_id = '{grant['id']}'") == [(20,)]
    kept = stored(server.data_dir) + server.log().encode()
    for secret in [code, tokens["access_token"], tokens["refresh_token"]]:
        assert not [part for part in secret.split("_")[2:] if part.encode() in kept]

    for _ in range(99):
        app.code(person)
    refused(person.api.post("/oauth/consent", json={"query": app.query()}), 429, "100")


@pytest.mark.one_machine
def test_a_server_on_loopback_goes_by_the_name_that_was_called_and_a_token_by_one(server, person, app):
    def issuer(host):
        return ok(app.http.get(f"{server.url}/.well-known/oauth-authorization-server", headers={"host": host}))[
            "issuer"
        ]

    assert issuer(f"localhost:{server.port}") == f"http://localhost:{server.port}"
    assert issuer(f"other.test:{server.port}") == issuer("localhost:1") == server.url
    elsewhere = app.call(app.sign_in(person), "list_sandboxes", {"host": f"localhost:{server.port}"})
    assert "another resource" in error_of(elsewhere, 401)["message"]
