"""Previews: a port of a sandbox at an unguessable address."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from harness import Sandbox, ok, until
from harness.waiting import PATIENCE
from harness.web import seen_headers, start_app, streamed, websocket

pytestmark = pytest.mark.slow("qemu")

fetch = Sandbox.fetch
BROWSER = {"accept": "text/html"}


def test_loopback_servers_of_both_families_work_and_a_silent_port_lists_them(sandbox):
    assert fetch(start_app(sandbox, 8004, "127.0.0.1")).status_code == 200
    assert fetch(start_app(sandbox, 8006, "::1")).status_code == 200

    silent = sandbox.expose(3000)
    for headers, content_type in [({}, "text/plain"), (BROWSER, "text/html")]:
        page = fetch(silent, headers=headers)
        assert (page.status_code, page.headers["x-sandlot-error"]) == (502, "not_listening")
        assert page.headers["content-type"].startswith(content_type)
        assert "Nothing is listening on port 3000" in page.text and "listener: 8004, 8006." in page.text


# Node waits with epoll, and dies of a reset on an upgraded connection that has no error handler.
EVERYWHERE = """
require("http").createServer((request, reply) => {
  if (request.url === "/close") reply.setHeader("Connection", "close");
  reply.end(request.socket.remoteAddress);
}).on("upgrade", (request, socket) => {
  const key = request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
  const accept = require("crypto").createHash("sha1").update(key).digest("base64");
  const head = ["HTTP/1.1 101 OK", "Connection: Upgrade", "Upgrade: websocket", `Sec-WebSocket-Accept: ${accept}`];
  socket.resume().write(head.join("\\r\\n") + "\\r\\n\\r\\n");
}).listen(8000, "0.0.0.0");
"""


@pytest.mark.one_backend
def test_a_server_on_every_address_is_dialled_directly_and_outlives_busy_forks(sandbox, backend):
    sandbox.write("app.js", EVERYWHERE)
    url = sandbox.serve("exec node app.js", 8000)
    peer = "192.168.127.1" if backend == "gvisor" else "127.0.0.1"
    # A connection that the agent made while the server was starting may still be kept.
    until(lambda: fetch(url + "/close").text == peer, f"a connection from {peer}")
    assert fetch(sandbox.expose(77)).headers["x-sandlot-error"] == "not_listening", "the agent's port"

    for _ in range(3):
        with websocket(url, close_timeout=0), ThreadPoolExecutor(4) as visitors:
            statuses = visitors.map(lambda _: fetch(url).status_code, range(60))
            [child] = sandbox.fork()
            assert set(statuses) == {200}
        assert fetch(child.expose(8000)).status_code == fetch(url).status_code == 200


def test_headers_pass_unchanged_and_none_of_our_credentials_do(server, sandbox):
    url = start_app(sandbox)
    own = [("x-many", "1"), ("x-many", "2"), ("cookie", "a=1;b=2"), ("authorization", "Bearer the-apps-own")]
    reply = fetch(url + "/a%2Fb//c?x=%20+&x", "OPTIONS", [*own, ("origin", "https://elsewhere.test")])
    seen = seen_headers(reply)
    assert (reply.json()["method"], reply.json()["path"]) == ("OPTIONS", "/a%2Fb//c?x=%20+&x")
    assert [(name, value) for name in dict(own) for value in seen[name]] == own
    assert seen["origin"] == [reply.headers["access-control-allow-origin"]] == ["https://elsewhere.test"]
    assert reply.headers.get_list("set-cookie") == ["a=1; Path=/", "b=2; HttpOnly"]
    assert (seen["host"], seen["x-forwarded-host"]) == (["localhost:8000"], [url.removeprefix("http://")])

    ours = {"authorization": f"Bearer {server.key}", "x-api-key": server.key, "x-sandlot-token": server.key}
    reply = fetch(f"{url}/?a&sandlot_token={server.key}", headers={**ours, "cookie": "sandlot_preview=x; mine=1"})
    assert server.key not in reply.text
    assert (reply.json()["path"], seen_headers(reply)["cookie"]) == ("/?a", ["mine=1"])


def test_websockets_and_events_are_tunnelled_and_die_with_the_port(sandbox):
    url = start_app(sandbox)
    with websocket(url, subprotocols=["first", "chat.v2"]) as chat:
        assert chat.subprotocol == "chat.v2"
        with streamed(url + "/events") as lines:
            assert next(lines) == "data: first"
            fetch(url + "/release")
            assert list(lines) == ["data: second"]
        for message in ["héllo", b"\0\xff"]:
            chat.send(message)
            assert chat.recv(PATIENCE) == message

        with streamed(url + "/events") as lines:
            next(lines)
            assert ok(sandbox.request("DELETE", "/ports/8000")) == {"port": 8000, "closed": True}
            with pytest.raises(httpx.TransportError):
                next(lines)
        with pytest.raises(ConnectionClosed):
            chat.recv(PATIENCE)


def test_a_url_is_stable_until_closed_and_belongs_to_one_sandbox(sandbox):
    url = start_app(sandbox)
    assert re.fullmatch(r"http://[0-9a-f]{32}\.localhost:\d+", url)
    assert sandbox.expose(8000) == url
    assert [(port["port"], port["url"]) for port in ok(sandbox.request("GET", "/ports"))["data"]] == [(8000, url)]

    [child] = sandbox.fork()
    assert ok(child.request("GET", "/ports"))["data"] == []
    childs = child.expose(8000)
    assert childs != url and fetch(childs).status_code == fetch(url).status_code == 200

    ok(sandbox.request("DELETE", "/ports/8000"))
    assert sandbox.request("DELETE", "/ports/8000").status_code == 404
    assert sandbox.expose(8000) != url
    child.destroy()
    assert fetch(url).status_code == fetch(childs).status_code == 404


@pytest.mark.one_backend
def test_a_preview_host_never_reaches_the_api(server, sandbox):
    url = start_app(sandbox)
    key = {"authorization": f"Bearer {server.key}"}
    assert fetch(url + "/v1/sandboxes", headers=key).json()["path"] == "/v1/sandboxes"
    unknown = fetch(f"http://unknown.localhost:{server.port}/v1/sandboxes", headers=key)
    assert (unknown.status_code, unknown.headers["x-sandlot-error"]) == (404, "not_found")


@pytest.mark.one_backend
def test_a_request_from_the_previews_own_page_looks_local_throughout(sandbox):
    url = start_app(sandbox)
    reply = fetch(url, "POST", {"origin": url, "referer": url + "/form?a=1"})
    seen = seen_headers(reply)
    assert seen["origin"] == ["http://localhost:8000"] and seen["referer"] == ["http://localhost:8000/form?a=1"]
    assert seen["host"] == seen["x-forwarded-host"] == ["localhost:8000"]
    assert seen["x-sandlot-preview-url"] == [reply.headers["access-control-allow-origin"]] == [url]
    assert fetch(url + "/redirect").headers["location"] == url + "/next?a=%2F"


@pytest.mark.one_backend
def test_connections_to_the_app_are_reused_and_carry_large_bodies(sandbox):
    url = start_app(sandbox)
    assert len({fetch(url).json()["connection"] for _ in range(10)}) < 5
    body = os.urandom(8 << 20)
    assert fetch(url + "/mirror", "POST", content=body).content == body
    assert fetch(url + "/mirror", "POST", content=iter([b"in ", b"chunks"])).text == "in chunks"
    with ThreadPoolExecutor(16) as pool:
        replies = pool.map(lambda number: fetch(f"{url}/{number}").json()["path"], range(48))
        assert list(replies) == [f"/{number}" for number in range(48)]
    broken = fetch(url + "/hang-up")
    assert (broken.status_code, broken.headers["x-sandlot-error"]) == (502, "bad_reply")


@pytest.mark.one_backend
def test_an_open_connection_holds_off_the_idle_pause_and_a_kept_one_does_not(server):
    sandbox = server.create(idle_pause_seconds=1)
    url = start_app(sandbox)
    with websocket(url) as chat:
        time.sleep(3)
        chat.send("still here")
        assert (chat.recv(PATIENCE), sandbox.get()["status"]) == ("still here", "running")
    until(lambda: sandbox.get()["status"] == "paused", "the idle pause")
    assert fetch(url + "/mirror", "POST", content="awake").text == "awake"


@pytest.mark.one_backend
def test_a_private_preview_needs_a_key_or_a_link(server, sandbox):
    url = start_app(sandbox)
    assert sandbox.request("POST", "/ports/8000/links").status_code == 409
    with websocket(url) as opened_while_public:
        assert sandbox.post("/ports", port=8000, private=True)["url"] == url
        with pytest.raises(ConnectionClosed):
            opened_while_public.recv(PATIENCE)
    assert sandbox.post("/ports", port=8000)["private"]
    assert fetch(url).status_code == 401
    with pytest.raises(InvalidStatus), websocket(url):
        pass

    stranger = ok(server.api.post("/admin/accounts", json={"name": "stranger", "credit_usd": 1}))["key"]
    assert fetch(url, headers={"x-sandlot-token": stranger}).status_code == 401
    assert "authorization" not in seen_headers(fetch(url, headers={"authorization": f"Bearer {server.key}"}))
    link = sandbox.post("/ports/8000/links")
    for token in [server.key, link["token"]]:
        seen = seen_headers(fetch(url, headers={"x-sandlot-token": token, "authorization": "Basic YTpi"}))
        assert seen["authorization"] == ["Basic YTpi"] and "x-sandlot-token" not in seen
    assert fetch(link["url"]).json()["path"] == "/"

    entry = fetch(f"{url}/page?a=1&sandlot_token={link['token']}", headers=BROWSER)
    assert (entry.status_code, entry.headers["location"]) == (303, f"{url}/page?a=1")
    cookie = {"cookie": entry.headers["set-cookie"].split(";")[0]}
    assert "cookie" not in seen_headers(fetch(url, headers=cookie))
    with websocket(url, origin=url, additional_headers=cookie) as chat:
        chat.send("in")
        assert chat.recv(PATIENCE) == "in"

    other = sandbox.post("/ports", port=8001, private=True)["url"]
    assert fetch(other, headers=cookie).status_code == 401
    assert fetch(url, "POST", {**cookie, "origin": other}).status_code == 401
    later = "f" + link["token"]
    assert fetch(url, headers={"x-sandlot-token": later}).status_code == 401
    brief = sandbox.post("/ports/8000/links", ttl_seconds=1)
    until(lambda: fetch(brief["url"]).status_code == 401, "the link to expire")


@pytest.mark.one_backend
def test_revoking_a_key_ends_its_links_and_their_connections_and_no_others(server, sandbox):
    url = start_app(sandbox)
    sandbox.post("/ports", port=8000, private=True)
    key = ok(server.api.post("/keys", json={"sandbox_id": sandbox.id}))
    with server.client(key["key"]) as maker:
        link = ok(maker.post(f"{sandbox.path}/ports/8000/links"))
    cookie = {"cookie": fetch(link["url"], headers=BROWSER).headers["set-cookie"].split(";")[0]}
    others = sandbox.post("/ports/8000/links")
    with (
        websocket(url, additional_headers=cookie) as by_link,
        websocket(url, additional_headers={"x-sandlot-token": key["key"]}) as by_key,
        websocket(others["url"]) as unaffected,
        streamed(url + "/events", headers=cookie) as lines,
    ):
        assert next(lines) == "data: first"
        ok(server.api.delete(f"/keys/{key['id']}"))
        for chat in (by_link, by_key):
            with pytest.raises(ConnectionClosed):
                chat.recv(PATIENCE)
        with pytest.raises(httpx.TransportError):
            next(lines)
        unaffected.send("still here")
        assert unaffected.recv(PATIENCE) == "still here"

    assert fetch(link["url"]).status_code == 401
    for headers in [cookie, {"x-sandlot-token": link["token"]}]:
        assert fetch(url, headers=headers).status_code == 401
    assert fetch(link["url"].replace(key["id"], key["created_by"])).status_code == 401
    assert fetch(others["url"]).status_code == 200


@pytest.mark.one_backend
def test_previews_outlive_the_daemon_and_their_secrets_stay_out_of_its_log(new_server):
    server = new_server(env={"SANDLOT_LOG": "debug"})
    sandbox = server.create()
    url = start_app(sandbox)
    sandbox.post("/ports", port=8000, private=True)
    link = sandbox.post("/ports/8000/links")
    server.kill()
    server.start()
    assert (fetch(url).status_code, fetch(link["url"]).status_code) == (401, 200)
    assert "/v1/sandboxes/{id}/ports" in server.log()
    for secret in [httpx.URL(url).host.split(".")[0], link["token"], server.key]:
        assert secret not in server.log()


@pytest.mark.one_backend
def test_a_bad_port_is_refused_and_so_is_one_too_many(sandbox):
    for body in [{}, {"port": 0}, {"port": 65536}, {"port": "80"}]:
        assert "port" in ok(sandbox.request("POST", "/ports", json=body), 400)["error"]["message"]
    for port in range(1, 33):
        sandbox.expose(port)
    assert "32" in ok(sandbox.request("POST", "/ports", json={"port": 33}), 429)["error"]["message"]
