"""The official MCP clients and the conformance tool, against every way in."""

import json
import os
import subprocess

import pytest
from mcp import MCPError

from clients.tools import connect, over_http, over_stdio, reach
from harness import Sandbox, binary, ok, until
from harness.server import ROOT

APP = """
from http.server import BaseHTTPRequestHandler, HTTPServer
import six

class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(six.b("served with six " + six.__version__))

HTTPServer(("127.0.0.1", 8000), Page).serve_forever()
"""
# Serves the file `page`. Perl starts in a fraction of the time that Python and Node take in a guest.
SMALL_SERVER = r"""
use IO::Socket::INET;
$listener = IO::Socket::INET->new(LocalPort => 8000, Listen => 8);
while ($client = $listener->accept) {
    1 while <$client> =~ /\S/;
    open PAGE, "page";
    print $client "HTTP/1.0 200 OK\r\n\r\n", <PAGE>;
    close $client;
}
"""


def page_at(url):
    return until(lambda: (reply := Sandbox.fetch(url)).status_code == 200 and reply, f"a page at {url}").text


def finish(tools, execution):
    while execution["status"] == "running":
        execution = tools("get_execution", execution_id=execution["execution_id"], wait_ms=50_000)
    return execution


@pytest.mark.slow("qemu")
def test_an_agent_builds_serves_forks_and_destroys_a_web_app_from_the_pool(new_server):
    server = new_server(pool=1)
    until(lambda: ok(server.api.get("/admin/host"))["pooled_sandboxes"], "the pool to fill")
    [pooled] = server.data_dir.glob("slots/*")
    with connect(over_http(server)) as tools:
        box = {"sandbox_id": tools("create_sandbox", name="web app")["sandbox_id"]}
        assert server.slot(box["sandbox_id"])[0] == pooled
        tools("write_file", **box, path="app.py", content=APP)
        install = tools("run_command", **box, command="pip install --user --break-system-packages six==1.16.0")
        assert finish(tools, install)["exit_code"] == 0, install
        assert tools("run_command", **box, command="python3 app.py & echo started")["stdout"] == "started\n"
        url = tools("expose_port", **box, port=8000)["url"]
        assert page_at(url) == "served with six 1.16.0"
        copy = {"sandbox_id": tools("fork_sandbox", **box)["sandbox_id"]}
        assert page_at(tools("expose_port", **copy, port=8000)["url"]) == "served with six 1.16.0"
        for each in (box, copy):
            tools("destroy_sandbox", **each)
            assert tools("get_sandbox", **each)["end_reason"] == "destroyed"
    assert Sandbox.fetch(url).status_code == 404


@pytest.mark.one_backend
@pytest.mark.parametrize("transport", ["http", "stdio", "node"])
@pytest.mark.parametrize(("profile", "mode"), [("default", "legacy"), ("cps", "auto")])
def test_the_python_client_does_the_typical_flow(server, tmp_path, profile, transport, mode):
    run, expose, destroy = {
        "default": ["run_command", "expose_port", "destroy_sandbox"],
        "cps": ["run", "expose", "destroy"],
    }[profile]
    serve = "perl serve.pl & cat page"
    # U+2028 ends a line for some readers, and JSON does not escape it.
    page = "héllo\u2028雪"
    with connect(reach(server, tmp_path, transport, profile), mode) as tools:
        assert ("get_service_info" in tools.listed()) == ((profile, transport) == ("default", "http"))
        box = {"sandbox_id": tools("create_sandbox")["sandbox_id"]}
        tools("write_file", **box, path="page", content=page)
        tools("write_file", **box, path="serve.pl", content=SMALL_SERVER)
        ran = tools(run, **box, command=["sh", "-c", serve] if profile == "cps" else serve)
        assert (ran["exit_code"], ran["stdout"], ran["stderr"]) == (0, page, "")
        assert tools("read_file", **box, path="page")["content"] == page
        assert page_at(tools(expose, **box, port=8000)["url"]) == page
        tools(destroy, **box)
        assert tools.refused("read_file", **box, path="page")["type"] == "not_found"


@pytest.mark.one_backend
@pytest.mark.parametrize(("major", "era"), [("1", "handshake"), ("2", "2026-07-28")])
def test_the_typescript_client_does_the_typical_flow(server, major, era):
    env = {**os.environ, "SANDLOT_URL": server.url, "SANDLOT_API_KEY": server.key}
    flow = ["node", ROOT / "tests/clients/typescript.mjs", major, binary(), SMALL_SERVER]
    assert subprocess.run(flow, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines() == [
        f"default over http: 18 tools, {era}",
        f"default over stdio: 17 tools, {era}",
        f"cps over http: 8 tools, {era}",
        f"cps over stdio: 8 tools, {era}",
    ]


@pytest.mark.one_backend
@pytest.mark.parametrize(
    ("transport", "mode"), [("http", "auto"), ("http", "legacy"), ("stdio", "auto"), ("node", "legacy")]
)
def test_a_long_call_reports_progress_and_cancelling_it_stops_its_command(sandbox, tmp_path, transport, mode):
    reports = []

    async def record(progress, total, message):
        reports.append(message)

    with connect(reach(sandbox.server, tmp_path, transport), mode) as tools:
        call = tools.start("run_command", record, sandbox_id=sandbox.id, command="sleep 500")
        until(lambda: reports and ok(sandbox.request("GET", "/executions"))["data"], "progress")
        call.cancel()
        if (transport, mode) != ("http", "legacy"):
            until(lambda: statuses(sandbox) == ["cancelled"], "the command to be stopped")
            assert tools("run_command", sandbox_id=sandbox.id, command="echo on")["stdout"] == "on\n"
    # Without a session, only hanging up tells the server.
    until(lambda: "cancelled" in statuses(sandbox), "the command to be stopped")
    assert reports[0] == "Run a command"


def statuses(sandbox):
    return [execution["status"] for execution in ok(sandbox.request("GET", "/executions"))["data"]]


@pytest.mark.one_backend
def test_clients_carry_on_across_a_restart_of_the_server(new_server, tmp_path):
    server = new_server(on_shutdown="keep")
    sandbox = server.create()
    sandbox.write("note", "kept")
    read = {"sandbox_id": sandbox.id, "path": "note"}
    with (
        connect(over_http(server), "legacy") as http,
        connect(reach(server, tmp_path, "stdio")) as stdio,
        connect(reach(server, tmp_path, "node"), "legacy") as node,
    ):
        assert [tools("read_file", **read)["content"] for tools in (http, stdio, node)] == ["kept"] * 3
        server.stop()
        assert "cannot reach the server" in stdio.refused("read_file", **read)["message"]
        with pytest.raises(MCPError, match="did not answer"):
            node("read_file", **read)
        with connect(over_stdio(server, tmp_path)) as started_meanwhile:
            assert "run_command" in started_meanwhile.listed()
        server.start()
        assert [tools("read_file", **read)["content"] for tools in (http, stdio, node)] == ["kept"] * 3


# The others need tools, prompts or resources that only the conformance tool's own test server has.
SCENARIOS = [
    ("server-initialize", "2025-11-25"),
    ("ping", "2025-11-25"),
    ("tools-list", "2025-11-25"),
    ("tools-list", "2026-07-28"),
    ("server-sse-multiple-streams", "2026-07-28"),
    ("dns-rebinding-protection", "2025-11-25"),
    ("dns-rebinding-protection", "2026-07-28"),
    ("server-stateless", "2026-07-28"),
    ("http-header-validation", "2026-07-28"),
    ("caching", "2026-07-28"),
]
# Checks within those scenarios that need the same.
NOT_FOR_ANY_SERVER = {
    "sep-2549-prompts-list-caching-hints",
    "sep-2549-resources-list-caching-hints",
    "sep-2549-resources-templates-list-caching-hints",
    "sep-2575-http-server-no-independent-requests-on-stream",
    "sep-2575-missing-capability-http-400",
    "sep-2575-server-no-log-without-loglevel",
    "sep-2575-server-rejects-undeclared-capability",
}


@pytest.mark.one_backend
@pytest.mark.parametrize(("scenario", "revision"), SCENARIOS)
def test_the_conformance_scenario_passes(server, tmp_path, scenario, revision):
    command = ["node", ROOT / "tests/clients/conformance.mjs", "server", "--url", f"{server.url}/v1/mcp"]
    command += ["--scenario", scenario, "--spec-version", revision, "--output-dir", tmp_path]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    (report,) = tmp_path.glob("*/checks.json")
    checks = [check for check in json.loads(report.read_text()) if check["id"] not in NOT_FOR_ANY_SERVER]
    assert [
        (check["id"], check.get("errorMessage")) for check in checks if check["status"] in ("FAILURE", "WARNING")
    ] == []
    assert any(check["status"] == "SUCCESS" for check in checks), done
