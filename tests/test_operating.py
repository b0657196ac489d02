"""What an operator sees: metrics, the log and the audit trail."""

import json

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from clients.tools import connect, over_http
from harness import ok, until
from harness.accounts import new_account, refused
from harness.web import unanswered

pytestmark = pytest.mark.one_backend


def scrape(server):
    reply = server.api.get(f"{server.url}/metrics").raise_for_status()
    samples = (sample for family in text_string_to_metric_families(reply.text) for sample in family.samples)
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


def trail(server, **params):
    return ok(server.api.get("/admin/audit", params=params))["data"][::-1]


def test_metrics_count_sandboxes_endings_and_requests_by_route(new_server):
    server = new_server(max_sandboxes=2, queue_time="0s")
    paused, crashed = server.create(), server.create()
    refused(server.api.post("/sandboxes"), 429)
    paused.post("/pause")
    server.kill_runtime(*server.slot(crashed.id))
    until(lambda: ("sandlot_sandboxes_ended_total", "crashed") in scrape(server), "the crash to be counted")
    running = server.create()
    running.fetch(running.expose(80))
    server.api.request("BREW", "/a-path-of-my-own")

    metrics = scrape(server)

    assert [metrics["sandlot_sandboxes", state] for state in ("running", "paused", "pooled")] == [1, 1, 0]
    assert [metrics["sandlot_requests_total", "POST", "/v1/sandboxes", code] for code in ("201", "429")] == [3, 1]
    assert metrics["sandlot_request_duration_seconds_count", "POST", "/v1/sandboxes/{id}/pause"] == 1
    assert metrics["sandlot_requests_total", "other", "(unknown)", "404"] == 1
    assert metrics["sandlot_preview_requests_total", "5xx"] == metrics["sandlot_creates_refused_total",] == 1
    assert metrics["process_resident_memory_bytes",] > 1 << 20
    assert running.id not in str(metrics)


def test_the_trail_says_who_did_what_and_survives_a_kill(new_server):
    server = new_server()
    user = new_account(server, credit_usd=1)
    sandbox = user.create(env={"TOKEN": "a-secret"})
    command = sandbox.request("POST", "/exec", json={"command": "echo a-secret"})
    sandbox.get()
    (child,) = sandbox.fork()
    refused(user.api.post("/admin/accounts", json={"name": "mine"}), 403)
    with connect(over_http(server, key=user.key)) as tools:
        tools("get_sandbox", sandbox_id=child.id)
        tools("destroy_sandbox", sandbox_id=child.id)
        made = tools("create_sandbox")["id"]
    server.kill()
    server.start()

    entries = trail(server, account_id=user.id)

    assert [(each["action"], each["target"], each["created"], each["status"]) for each in entries] == [
        ("POST /v1/sandboxes", None, [sandbox.id], 201),
        ("POST /v1/sandboxes/{id}/exec", sandbox.id, [], 200),
        ("POST /v1/sandboxes/{id}/fork", sandbox.id, [child.id], 201),
        ("POST /v1/admin/accounts", None, [], 403),
        ("MCP destroy_sandbox", child.id, [], 200),
        ("MCP create_sandbox", None, [made], 200),
    ]
    assert entries[1]["request_id"] == command.headers["x-request-id"]
    key = ok(server.client(user.key).get("/keys"))["data"][0]["id"]
    assert {(each["key_id"], each["address"]) for each in entries} == {(key, "127.0.0.1")}
    assert trail(server, target=child.id) == [entries[2], entries[4]]
    assert trail(server, limit=2, starting_after=entries[2]["id"]) == entries[:2]
    assert "a-secret" not in str(trail(server)) and user.key not in str(trail(server))


def test_a_call_whose_caller_left_is_in_the_trail_too(server, sandbox):
    with unanswered(server, f"/v1{sandbox.path}/exec", {"command": "sleep 60"}):
        until(lambda: ok(sandbox.request("GET", "/executions"))["data"], "the command to start")

    until(lambda: [each["status"] for each in trail(server, target=sandbox.id)] == [201, None], "its entry")


def test_a_json_log_line_names_the_request_that_caused_it(new_server):
    server = new_server(log_json=True)

    destroyed = server.create().request("DELETE")

    lines = [json.loads(line) for line in server.log().splitlines() if line.startswith("{")]
    (ended,) = (line for line in lines if "sandbox ended" in str(line))
    assert ended["span"]["id"] == destroyed.headers["x-request-id"]


def test_a_fault_of_the_host_never_looks_like_a_commands_own_failure(server, sandbox):
    own = sandbox.exec("kill -9 $$")
    background = sandbox.exec("sleep 600", background=True)
    server.kill_runtime(*server.slot(sandbox.id))
    until(lambda: sandbox.get()["deleted_at"], "the sandbox to end")

    lost = ok(server.api.get(f"/executions/{background['id']}"))

    assert (own["status"], own["exit_code"]) == ("completed", 137)
    assert lost["status"] != "completed" and lost["exit_code"] is None and "crashed" in str(lost)
    refused(sandbox.request("POST", "/exec", json={"command": "true"}), 404, "crashed")
