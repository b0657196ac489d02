"""`/v1/mcp` as bare HTTP."""

import json

import pytest

from harness import ok

pytestmark = pytest.mark.one_backend

LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_each_handshake_revision_is_agreed_without_a_key_or_a_session(server, revision):
    params = {"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    with server.client(None) as anyone:
        reply = anyone.post("/mcp", json={**LIST, "method": "initialize", "params": params})
    assert ok(reply)["result"]["protocolVersion"] == revision
    assert "mcp-session-id" not in reply.headers


@pytest.mark.parametrize(
    ("accept", "media_type"),
    [
        ("application/json, text/event-stream", "text/event-stream"),
        ("text/event-stream", "text/event-stream"),
        ("application/json", "application/json"),
        ("*/*", "application/json"),
    ],
)
def test_the_reply_is_a_stream_where_the_client_asks_for_one(server, accept, media_type):
    reply = server.api.post("/mcp", json=LIST, headers={"accept": accept})
    assert reply.headers["content-type"].startswith(media_type)
    assert "run_command" in reply.text


def test_a_reply_is_one_line_for_any_line_reader(server):
    name = "a\x85b\u2028c\u2029d"
    call = {**LIST, "method": "tools/call", "params": {"name": name}}
    for accept in ("text/event-stream", "application/json"):
        (line,) = server.api.post("/mcp", json=call, headers={"accept": accept}).text.strip().splitlines()
        assert name in json.loads(line.removeprefix("data: "))["error"]["message"]


@pytest.mark.parametrize("method", ["GET", "DELETE"])
def test_other_methods_get_a_clear_405(server, method):
    reply = server.api.request(method, "/mcp")
    assert "only POST" in ok(reply, 405)["error"]["message"]
    assert reply.headers["allow"] == "POST"


def test_pages_of_other_origins_and_rebound_names_are_refused(new_server):
    server = new_server(public_url="https://sandlot.test")
    for headers, status in [
        ({"origin": server.url}, 200),
        ({"host": "localhost:9000"}, 200),
        ({"host": "Sandlot.test", "origin": "https://sandlot.test"}, 200),
        ({"origin": "https://sandlot.test"}, 200),
        ({"host": "rebound.test", "origin": "http://rebound.test"}, 403),
        ({"host": "rebound.test", "authorization": "Bearer wrong"}, 403),
        ({"host": "another-name.test"}, 200),
        ({"origin": "https://other.test"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": f"http://preview.localhost:{server.port}"}, 403),
        ({"origin": f"http://127.0.0.1:{server.port - 1}"}, 403),
    ]:
        assert server.api.post("/mcp", json=LIST, headers=headers).status_code == status, headers


def test_a_malformed_request_is_told_what_is_wrong(server):
    assert ok(server.api.post("/mcp", content="{"), 400)["error"]["code"] == -32700
    assert ok(server.api.post("/mcp", json=[LIST]), 400)["error"]["code"] == -32600
    assert "profile" in ok(server.api.post("/mcp?profile=nope", json=LIST), 400)["error"]["message"]
    unknown = ok(server.api.post("/mcp", json={**LIST, "method": "tools/call", "params": {"name": "run"}}))
    assert unknown["error"]["code"] == -32602 and "run_command" in unknown["error"]["message"]


def test_a_large_call_needs_a_key(sandbox):
    arguments = {"sandbox_id": sandbox.id, "path": "large", "content": "x" * 5_000_000}
    call = {**LIST, "method": "tools/call", "params": {"name": "write_file", "arguments": arguments}}
    assert ok(sandbox.api.post("/mcp", json=call))["result"]["structuredContent"]["bytes"] == 5_000_000
    with sandbox.server.client(None) as anyone:
        assert "API key" in ok(anyone.post("/mcp", json=call), 413)["error"]["message"]


def test_a_trailing_slash_changes_nothing(sandbox):
    call = {**LIST, "method": "tools/call", "params": {"name": "get_sandbox", "arguments": {"sandbox_id": sandbox.id}}}
    assert ok(sandbox.api.post("/mcp/", json=call))["result"]["structuredContent"]["status"] == "running"
    assert "only POST" in ok(sandbox.api.get("/mcp/"), 405)["error"]["message"]
