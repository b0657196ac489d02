"""The bridge, in front of a fixture server that an operator's catalogue adds."""

import contextlib
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from clients.tools import connect
from harness import Server, ok, until
from harness.server import ROOT
from local.client import ACCEPT, BUILD_SECONDS, HERE, acquire, exchange, keyless, request, rpc, text_of

pytestmark = [pytest.mark.one_backend, pytest.mark.timeout(BUILD_SECONDS)]

STATELESS = "2026-07-28"


@pytest.fixture
def server(shared_servers, backend):
    name = f"{backend} with the fixture catalogue"
    if name not in shared_servers:
        shared_servers[name] = Server(backend, catalogue_dir=HERE / "catalogue").start()
    server = shared_servers[name]
    before = len(server.log())
    yield server
    print(server.log()[before:][-8000:])
    server.clear()


@pytest.fixture
def local(server):
    return acquire(server, ["fixture", "queued"])


def waiting_call(name, request_id=1, **meta):
    params = {"name": "wait_for", "arguments": {"path": f"/data/{name}"}, "_meta": {"progressToken": "mine", **meta}}
    return {"id": request_id, "method": "tools/call", "params": params}


def stateless(method, name=None):
    """The headers and `_meta` of a request of the newest revision."""
    headers = {"mcp-protocol-version": STATELESS, "mcp-method": method} | ({"mcp-name": name} if name else {})
    prefix = "io.modelcontextprotocol"
    return headers, {f"{prefix}/protocolVersion": STATELESS, f"{prefix}/clientCapabilities": {}}


def test_official_clients_of_both_eras_share_one_child_that_never_sees_their_handshakes(local):
    seen = []
    for mode in ["auto", "legacy", "auto"]:
        with connect(local.url("fixture"), mode) as tools:
            assert "count" in tools.listed()
            seen.append(tools.start("count").result().content[0].text.split())
    assert seen == [[seen[0][0], number] for number in "123"]
    assert local.log("fixture").splitlines() == ["Welcome to the fixture server", "heard notifications/initialized"]


def test_two_clients_with_the_same_id_and_progress_token_each_get_their_own(local):
    url = local.url("fixture")
    with exchange(url, waiting_call("first")) as first, exchange(url, waiting_call("second")) as second:
        for name, messages in [("second", second), ("first", first)]:
            assert next(messages)["params"] == {"progressToken": "mine", "progress": 1, "message": name}
            local.sandbox.write(f"/data/{name}", "")
            (response,) = messages
            assert (response["id"], text_of(response)) == (1, name)


def test_values_and_errors_pass_through_unchanged(local):
    odd = {"z": 2**100, "a": [0.1, None, "two\nlines \u2028 \ud83d"]}
    body = {"jsonrpc": "2.0", "id": "é", "method": "tools/call", "params": {"name": "echo", "arguments": odd}}
    echoed = keyless.post(local.url("fixture"), content=json.dumps(body, indent=2), headers=ACCEPT).json()
    assert (echoed["id"], list(echoed["result"]["structuredContent"].items())) == ("é", list(odd.items()))
    error = {"code": 7, "message": "no", "data": {"why": [1]}}
    assert local.attempt("fixture", "refuse", **error)["error"] == error


def test_a_crash_fails_its_calls_at_once_without_a_replay_and_the_server_comes_back(local):
    before = local.call("fixture", "count").split()[0]
    with exchange(local.url("fixture"), waiting_call("never")) as bystander:
        next(bystander)
        assert "exited with status 3" in local.attempt("fixture", "crash")["error"]["message"]
        assert "was not repeated" in next(bystander)["error"]["message"]
    after, number = local.call("fixture", "count").split()
    assert (after != before, number) == (True, "1")
    assert local.dump() == {"begun": b"never\n", "crashes": b"crash\n"}
    assert "about to crash\n[sandlot] the server exited with status 3\n" in local.log("fixture")


def test_calls_to_a_serial_server_take_turns_while_its_other_requests_do_not_wait(local):
    url = local.url("queued")
    with exchange(url, waiting_call("first")) as first:
        next(first)
        # Its reply has begun, so the bridge has held it for seconds.
        with exchange(url, waiting_call("second")) as second:
            assert local.tools("queued")
            assert local.sandbox.read("/data/begun") == "first\n"
            local.sandbox.run("touch first second")
            assert [text_of(list(messages)[-1]) for messages in (first, second)] == ["first", "second"]


def test_each_era_cancels_in_its_own_way(local):
    url = local.url("fixture")
    hello = {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    greeted = keyless.post(url, json={"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello})
    assert ok(greeted)["result"]["protocolVersion"] == "2025-03-26"
    session = {"mcp-session-id": greeted.headers["mcp-session-id"]}
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    with exchange(url, waiting_call("never"), session) as mine, exchange(url, waiting_call("spared")) as other:
        next(mine), next(other)
        ok(keyless.post(url, json=cancel, headers=session), 202)
        assert "cancelled" in next(mine)["error"]["message"]
        local.sandbox.write("/data/spared", "")
        assert text_of(next(other)) == "spared"

    headers, meta = stateless("tools/call", "wait_for")
    with exchange(url, waiting_call("never", **meta), headers) as messages:
        next(messages)
    until(lambda: local.log("fixture").count("heard notifications/cancelled") == 2, "the server to hear of both")


def test_listeners_of_both_eras_hear_of_a_changed_resource(local):
    url = local.url("fixture")
    headers, meta = stateless("subscriptions/listen")
    params = {"_meta": meta, "notifications": {"resourceSubscriptions": ["test://b"]}}
    with (
        keyless.stream("GET", url, headers=ACCEPT) as old,
        exchange(url, {"id": 5, "method": "subscriptions/listen", "params": params}, headers) as new,
    ):
        assert next(new)["params"]["notifications"] == params["notifications"]
        for uri in ["test://a", "test://b"]:
            local.call("fixture", "touch", uri=uri)
        assert next(new)["params"] == {"uri": "test://b", "_meta": {"io.modelcontextprotocol/subscriptionId": 5}}
        assert "test://a" in next(line for line in old.iter_lines() if line.startswith("data:"))


def test_a_large_result_arrives_and_an_oversized_one_fails_its_call_alone(local):
    pid = local.call("fixture", "count").split()[0]
    assert len(local.call("fixture", "repeat", times=15 << 20)) == 15 << 20
    assert "limit of 16 MiB" in local.attempt("fixture", "repeat", times=17 << 20)["error"]["message"]
    assert local.call("fixture", "count") == f"{pid} 2"
    large = local.record()["tool_calls"][1]
    assert large["truncated"] and len(large["result"]) == 32 << 10


@pytest.mark.parametrize(
    ("body", "code"),
    [(b"{", -32700), (b"[]", -32600), (b"{}", -32600), (b'{"id": 1, "method": "ping", "params": 1}', -32600)],
)
def test_a_malformed_message_is_refused(local, body, code):
    assert ok(keyless.post(local.url("fixture"), content=body, headers=ACCEPT), 400)["error"]["code"] == code


def test_a_call_in_flight_goes_on_through_a_fork_and_a_pause_and_ends_at_a_reset(local):
    url = local.url("fixture")
    with exchange(url, waiting_call("go")) as messages, contextlib.ExitStack() as later:
        next(messages)
        doomed = later.enter_context(exchange(url, waiting_call("never")))
        next(doomed)
        (child,) = local.fork()
        local.sandbox.post("/pause")
        local.sandbox.write("/data/go", "")
        assert [text_of(response) for response in messages] == ["go"]
        ok(local.request("POST", "/reset"))
        assert "no longer holds" in next(doomed)["error"]["message"]
    assert local.dump() == {}
    assert child.sandbox.read("/data/begun") == "go\nnever\n"


def test_the_servers_state_urls_and_record_survive_a_fork_a_pause_and_restarts_of_the_daemon(local, server):
    pid = local.call("fixture", "count").split()[0]
    local.attempt("queued", "test_error_handling", why="test")
    (child,) = local.fork()
    local.sandbox.post("/pause")
    with connect(child.url("fixture"), "legacy") as tools:
        assert "count" in tools.listed()
        server.kill()
        server.start()
        assert tools.start("count").result().content[0].text == f"{pid} 2"
    assert [local.call("fixture", "count") for _ in range(2)] == [f"{pid} 2", f"{pid} 3"]

    record = local.record()
    summary = [
        (call["server_name"], call["tool"], call["arguments"], call["is_error"]) for call in record["tool_calls"]
    ]
    counted = ("fixture", "count", {}, False)
    assert summary == [counted, ("queued", "test_error_handling", {"why": "test"}, True), counted, counted]
    assert record["tool_calls"][-1]["result"]["content"][0]["text"] == f"{pid} 3"
    assert local.record(cursor=record["cursor"])["tool_calls"] == []
    assert [call["number"] for call in child.record(cursor=1)["tool_calls"]] == [1, 2]


def test_many_parallel_calls_each_run_once(local):
    with ThreadPoolExecutor(16) as threads:
        replies = list(threads.map(lambda _: local.call("queued", "count"), range(204)))
    assert sorted(int(reply.split()[1]) for reply in replies) == list(range(1, 205))
    first = local.record()
    assert first["has_more"] and len(first["tool_calls"] + local.record(cursor=first["cursor"])["tool_calls"]) == 204


def test_a_server_that_cannot_start_fails_the_acquire_with_its_log(server):
    refusal = ok(request(server, "POST", json={"server_names": ["fixture", "broken"]}), 503)["detail"]
    assert "broken did not start" in refusal and "No module named 'no_such_module'" in refusal
    assert ok(request(server, "GET"))["total_count"] == 0


# A child is told that its client has no roots: some servers would swap their allowed folders for a client's.
NEED_ROOTS = {"input-required-result-basic-list-roots", "input-required-result-multiple-input-requests"}


@pytest.mark.parametrize(("revision", "exceptions"), [("2025-11-25", set()), (STATELESS, NEED_ROOTS)])
def test_the_conformance_suite_passes_through_the_bridge(local, tmp_path, revision, exceptions):
    tool = ["node", ROOT / "tests/clients/conformance.mjs"]
    required = (ROOT / f"node_modules/@modelcontextprotocol/conformance/requirements/{revision}.yaml").read_text()
    scenarios = required.partition("\nserver:\n")[2].partition("\n\n")[0].replace("- ", "").split()
    command = [*tool, "server", "--url", local.url("fixture"), "--requirements", revision, "--output-dir", tmp_path]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    failures = {}
    for scenario in scenarios:
        (report,) = tmp_path.glob(f"server-{scenario}-2*/checks.json")
        checks = json.loads(report.read_text())
        if failed := [(check["id"], check.get("errorMessage")) for check in checks if check["status"] == "FAILURE"]:
            failures[scenario] = failed
    assert len(scenarios) >= 30, done
    assert set(failures) == exceptions, failures
    assert rpc(local.url("fixture"), "ping")["result"] == {}
