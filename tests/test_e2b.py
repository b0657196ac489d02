"""The E2B door, with E2B's own clients unmodified, and by plain HTTP where they hide too much."""

import os
import re
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import pytest

from clients.cli import Cli
from harness import Sandbox, ok, until
from harness.accounts import clear_account, new_account
from harness.web import start_app

pytestmark = pytest.mark.one_backend
TESTS = Path(__file__).parent
DOOR = TESTS.parent / "crates/server/src/e2b"
SCENARIOS = ["commands", "terminals", "files", "signed_urls", "lifecycle", "refusals", "asynchronous"]


def installed(client):
    """`scripts/setup` puts them there."""
    return Path(os.environ["E2B_CLIENTS"]) / client


def variables(server, home, *flags, **more):
    """What a shell has after `eval "$(sandlot e2b-env)"`, and no proxy or other setting of this machine."""
    key = ok(server.api.post("/keys", json={"name": "e2b"}))["key"]
    exports = Cli(home, SANDLOT_URL=server.url, SANDLOT_API_KEY=key, **more)("e2b-env", *flags)
    shown = subprocess.check_output(["sh", "-c", f"{exports}\nenv"], env={"PATH": os.environ["PATH"]}, text=True)
    return dict(line.split("=", 1) for line in shown.splitlines()) | more


def run_python(version, environment, *scenarios):
    path = f"{installed(f'python-{version}')}:{TESTS}"
    command = [sys.executable, "-B", "-m", "clients.e2b_python", *scenarios]
    done = subprocess.run(command, env=environment | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def door(server, key, **headers):
    headers |= {"x-api-key": key} if key else {}
    return httpx.Client(base_url=server.url, headers=headers, transport=server.transport, trust_env=False, timeout=400)


def create(api, **body):
    return ok(api.post("/v2/sandboxes", json={"templateID": "base", **body}), 201)


def inside(server, made, token=None):
    token = made["envdAccessToken"] if token is None else token
    return door(server, None, **{"e2b-sandbox-id": made["sandboxID"], "x-access-token": token})


def own(server, made):
    return Sandbox(server, {"id": f"sbx_{made['sandboxID']}"})


@pytest.mark.parametrize("version", ["2.68.0", "2.31.0"])
def test_the_python_sdk_works_with_what_e2b_env_prints(server, tmp_path, version):
    run_python(version, variables(server, tmp_path), *SCENARIOS)


def test_the_javascript_sdk_works_with_what_e2b_env_prints(server, tmp_path):
    command = ["node", TESTS / "clients/e2b.mjs", installed("node-2.52.0")]
    done = subprocess.run(command, env=variables(server, tmp_path), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class WildcardDns(socketserver.StreamRequestHandler):
    """Stands in for DNS: a proxy that takes every name to the one port of the test's server."""

    def handle(self):
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(("127.0.0.1", self.server.target)) as target:
            threading.Thread(target=self.copy, args=(target, self.connection), daemon=True).start()
            self.copy(self.connection, target)

    @staticmethod
    def copy(source, target):
        try:
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)
        except OSError:
            return


def test_the_domain_alone_is_enough_with_a_wildcard_certificate(new_server, tmp_path):
    server = new_server(tls_local=True)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), WildcardDns) as proxy:
        proxy.target, proxy.daemon_threads = server.port, True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        environment = variables(server, tmp_path, "--by-domain", SSL_CERT_FILE=str(server.data_dir / "tls/ca.crt"))
        assert (environment["E2B_API_URL"], environment["E2B_DOMAIN"]) == ("", f"sandlot.localhost:{server.port}")
        environment["TEST_PROXY"] = f"http://127.0.0.1:{proxy.server_address[1]}"
        try:
            run_python("2.68.0", environment, "by_domain", "terminals", "signed_urls")
        finally:
            proxy.shutdown()


def test_ports_open_only_for_the_doors_own_sandboxes_and_as_their_settings_say(server):
    api = door(server, server.key)
    public, private = create(api), create(api, network={"allowPublicTraffic": False})

    def visit(sandbox_id, port=8000, token=""):
        url = f"http://{port}-{sandbox_id}.{public['domain']}/"
        return Sandbox.fetch(url, headers={"e2b-traffic-access-token": token})

    assert "port is not open" in ok(visit(public["sandboxID"]), 502)["message"]
    for made in [public, private]:
        start_app(own(server, made))
    assert visit(public["sandboxID"]).status_code == 200
    assert visit(public["sandboxID"], port=77).status_code == 403
    tokens = ["", private["envdAccessToken"], private["trafficAccessToken"]]
    assert [visit(private["sandboxID"], token=token).status_code for token in tokens] == [403, 403, 200]

    # A fork by the REST API runs the same app, and has not asked for open ports.
    [child] = own(server, public).fork()
    assert "was not found" in ok(visit(child.id.removeprefix("sbx_")), 502)["message"]
    ok(api.post(f"/sandboxes/{child.id.removeprefix('sbx_')}/connect"), 404)
    ok(api.post(f"/sandboxes/{public['sandboxID']}/pause"), 204)
    assert "was not found" in ok(visit(public["sandboxID"]), 502)["message"]


def test_every_route_needs_its_credential_and_shows_a_stranger_nothing(server):
    """The routes are read from the door's source, so a new one is checked without being named here."""
    owner, stranger = new_account(server, credit_usd=1), new_account(server, credit_usd=1)
    brief = owner.new_key()
    api = door(server, brief.key.replace("sl_sk_", "e2b_"))
    made, other = create(api), create(door(server, stranger.key))
    secret = ok(api.post("/secrets", json={"name": "owned", "value": "hidden"}), 201)["secretID"]
    snapshot = ok(api.post(f"/sandboxes/{made['sandboxID']}/snapshots", json={"name": "owned"}), 201)["snapshotID"]
    things = {"sandboxes": made["sandboxID"], "secrets": secret, "templates": snapshot, "aliases": "owned"}

    rows = re.findall(r'\(\s*\w+,\s*"(/[^"]*)",\s*(.*)', (DOOR / "mod.rs").read_text())
    assert len(rows) > 20
    for route, handlers in rows:
        path = re.sub(r"(\w+)/\{\w+\}", lambda found: f"{found[1]}/{things.get(found[1], 'x')}", route)
        path = path.replace("{*rest}", "x")
        for method in re.findall(r"\b(get|post|put|delete)\(", handlers) or ["post"]:
            body = {"timeout": 1, "value": "x"} if route.endswith(("timeout", "secrets/{id}")) else {}
            body.pop("timeout" if "secrets" in route else "value", None)
            assert ok(door(server, None).request(method, path, json=body), 401)["code"] == 401
            reply = door(server, stranger.key).request(method, path, json=body)
            if "does not support" not in reply.text:
                assert reply.status_code in ((404,) if "{" in route else (200, 400)), (route, reply.text)
                assert "{" in route or not any(thing in reply.text for thing in things.values())

    calls = set(re.findall(r'\(\s*"(/[^"]*)",', (DOOR / "envd/mod.rs").read_text())) - {"/health"}
    assert len(calls) > 15
    for token in ["", other["envdAccessToken"], owner.key]:
        with inside(server, made, token) as client:
            assert {client.post(call, json={}).status_code for call in calls} == {401}
    with inside(server, made) as client:
        for junk in [b"", b"[]", b"\0\0\0\0\x02[]", b"\0\xff\xff\xff\xff", b'{"path": 1, "process": {"pid": -1}}']:
            assert max(client.post(call, content=junk).status_code for call in calls) < 500
        ok(client.post("/filesystem.Filesystem/MakeDir", json={"path": "audited"}))
        trail = ok(server.api.get("/admin/audit", params={"target": own(server, made).id, "limit": 1}))["data"]
        assert (trail[0]["action"], trail[0]["key_id"]) == ("POST /filesystem.Filesystem/MakeDir", brief.id)
        ok(owner.api.delete(f"/keys/{brief.id}"))
        until(lambda: client.post("/process.Process/List").status_code == 401, "the token to end with its key")
    for account in [owner, stranger]:
        clear_account(server, account.id)


def test_what_sandlot_cannot_do_is_refused_by_name_and_starts_nothing(server):
    api = door(server, server.key)
    for name, body in [
        ("iam", {"iam": {"tokens": {"a": {"audience": "b"}}}}),
        ("egressProxy", {"network": {"egressProxy": {"address": "proxy.test:1080"}}}),
        ("someNewField", {"someNewField": 1}),
    ]:
        assert name in ok(api.post("/v2/sandboxes", json={"templateID": "base", **body}), 400)["message"]
    assert ok(server.api.get("/sandboxes"))["data"] == []
