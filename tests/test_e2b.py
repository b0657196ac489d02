"""The E2B door, with E2B's own clients unmodified, and by plain HTTP where they hide too much."""

import contextlib
import os
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from clients.cli import Cli
from harness import Sandbox, ok, until
from harness.accounts import clear_account, new_account
from harness.e2b import create, door, inside, own
from harness.images import build
from harness.runtimes import require_current_runtime
from harness.waiting import STALL
from harness.web import start_app

pytestmark = pytest.mark.one_backend
TESTS = Path(__file__).parent
SCENARIOS = ["commands", "terminals", "files", "signed_urls", "lifecycle", "refusals", "asynchronous", "volumes"]


def installed(client):
    """`scripts/setup` puts them there."""
    return Path(os.environ["E2B_CLIENTS"]) / client


def variables(server, home, *flags, **more):
    """What a shell has after `eval "$(sandlot e2b-env)"`, and no proxy or other setting of this machine."""
    key = ok(server.api.post("/keys", json={"name": "e2b"}))["key"]
    exports = Cli(home, SANDLOT_URL=server.url, SANDLOT_API_KEY=key, **more)("e2b-env", *flags)
    shown = subprocess.check_output(["sh", "-c", f"{exports}\nenv"], env={"PATH": os.environ["PATH"]}, text=True)
    return dict(line.split("=", 1) for line in shown.splitlines()) | more


def run_python(version, environment, *scenarios, script="e2b_python"):
    path = f"{installed(f'python-{version}')}:{installed('interpreter-2.11.15')}:{TESTS}"
    command = [sys.executable, "-B", "-m", f"clients.{script}", *scenarios]
    done = subprocess.run(command, env=environment | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("version", ["2.68.0", "2.31.0"])
def test_the_python_sdk_works_with_what_e2b_env_prints(server, tmp_path, version):
    run_python(version, variables(server, tmp_path), *SCENARIOS)


def test_the_python_sdk_builds_tags_and_deletes_templates(new_server, tmp_path):
    run_python("2.68.0", variables(new_server(), tmp_path), "templates")


@pytest.mark.slow
def test_a_build_adds_the_user_and_the_tools_that_its_base_lacks(new_server, tmp_path):
    server = new_server()
    require_current_runtime(server.create())
    strip = "userdel --remove user && SUDO_FORCE_REMOVE=yes apt-get purge -y sudo procps"
    ok(build(server.api, f"FROM default\nUSER root\nRUN {strip}", name="bare"))
    run_python("2.68.0", variables(server, tmp_path), "bare_template")


def test_user_has_sudo_and_files_have_metadata(server, tmp_path):
    require_current_runtime(server.create())
    run_python("2.68.0", variables(server, tmp_path), "sudo", "metadata")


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


@contextlib.contextmanager
def wildcard_dns(port):
    """Gives the proxy's URL."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), WildcardDns) as proxy:
        proxy.target, proxy.daemon_threads = port, True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()


def test_the_domain_alone_is_enough_with_a_wildcard_certificate(new_server, tmp_path):
    server = new_server(tls_local=True)
    environment = variables(server, tmp_path, "--by-domain", SSL_CERT_FILE=str(server.data_dir / "tls/ca.crt"))
    assert (environment["E2B_API_URL"], environment["E2B_DOMAIN"]) == ("", f"sandlot.localhost:{server.port}")
    with wildcard_dns(server.port) as proxy:
        run_python("2.68.0", environment | {"TEST_PROXY": proxy}, "by_domain", "terminals", "signed_urls")


def test_ports_open_only_for_the_doors_own_sandboxes_and_as_their_settings_say(server):
    api = door(server, server.key)
    public = create(api, network={"maskRequestHost": "app.test:${PORT}"})
    private = create(api, network={"allowPublicTraffic": False})

    def visit(sandbox_id, port=8000, token=""):
        url = f"http://{port}-{sandbox_id}.{public['domain']}/"
        return Sandbox.fetch(url, headers={"e2b-traffic-access-token": token})

    assert "port is not open" in ok(visit(public["sandboxID"]), 502)["message"]
    for made in [public, private]:
        start_app(own(server, made))
    assert "app.test:8000" in visit(public["sandboxID"]).text
    assert visit(public["sandboxID"], port=77).status_code == 403
    tokens = ["", private["envdAccessToken"], private["trafficAccessToken"]]
    assert [visit(private["sandboxID"], token=token).status_code for token in tokens] == [403, 403, 200]

    # A fork by the REST API runs the same app, and has not asked for open ports.
    [child] = own(server, public).fork()
    assert "was not found" in ok(visit(child.id.removeprefix("sbx_")), 502)["message"]
    ok(api.post(f"/sandboxes/{child.id.removeprefix('sbx_')}/connect"), 404)
    ok(api.post(f"/sandboxes/{public['sandboxID']}/pause"), 204)
    refusal = ok(visit(public["sandboxID"]), 502)
    assert (refusal["message"], refusal["sandboxId"]) == ("The sandbox was not found", public["sandboxID"])


def test_an_account_that_may_not_use_root_gets_no_sudo_and_no_builds(server):
    account = new_account(server, credit_usd=1, limits={"allow_root": False})
    api = door(server, account.key)
    made = create(api)
    ok(inside(server, made).post("/files", params={"path": "/etc/sudoers.d/e2b"}, content="mine"), 403)
    assert own(account, made).exec("test -e /etc/sudoers.d/e2b || sudo -n true")["exit_code"] != 0
    assert "root" in ok(api.post("/v3/templates", json={"name": "mine"}), 403)["message"]
    clear_account(server, account.id)


def test_a_deadline_pauses_a_sandbox_that_asks_and_use_wakes_only_one_that_asks_for_that_too(server):
    api = door(server, server.key)
    plain, waking = create(api, autoPause=True), create(api, autoPause=True, autoResume={"enabled": True})
    start_app(own(server, waking))

    def state(made):
        return ok(api.get(f"/sandboxes/{made['sandboxID']}"))["state"]

    ok(api.post(f"/sandboxes/{plain['sandboxID']}/timeout", json={"timeout": 0}), 204)
    until(lambda: state(plain) == "paused", "the deadline to pause it")
    assert "was not found" in ok(inside(server, plain).post("/process.Process/List"), 502)["message"]
    ok(api.post(f"/sandboxes/{plain['sandboxID']}/connect"), 201)
    assert state(plain) == "running"

    visit = f"http://8000-{waking['sandboxID']}.{waking['domain']}/"
    for use in [lambda: Sandbox.fetch(visit), lambda: inside(server, waking).post("/process.Process/List")]:
        ok(api.post(f"/sandboxes/{waking['sandboxID']}/timeout", json={"timeout": 0}), 204)
        until(lambda: state(waking) == "paused", "the deadline to pause it")
        assert (use().status_code, state(waking)) == (200, "running")
        ok(api.post(f"/sandboxes/{waking['sandboxID']}/connect"))


def test_calls_with_no_token_cannot_keep_a_sandbox_running(server):
    api = door(server, server.key)
    made = create(api, timeout=STALL, autoPause=True, autoResume={"enabled": True})
    ok(api.post(f"/sandboxes/{made['sandboxID']}/pause"), 204)
    visitor = door(server, None, **{"e2b-sandbox-id": made["sandboxID"]})
    ok(visitor.get("/contexts"))
    until(lambda: own(server, made).get()["status"] == "paused", "its deadline")
    until(lambda: visitor.get("/contexts").status_code == 409, "visitors to be turned away")
    ok(inside(server, made).get("/contexts"))


def test_a_restart_fails_the_builds_that_it_cuts_short(new_server):
    server = new_server()
    api = door(server, server.key)
    route = "/templates/slow/builds/" + ok(api.post("/v3/templates", json={"name": "slow"}), 202)["buildID"]
    steps = [{"type": "RUN", "args": ["echo $((6 * 7))nd; sleep 600"]}]
    assert api.post(f"/v2{route}", json={"steps": steps}).status_code == 202
    until(lambda: "42nd" in ok(api.get(f"{route}/status"))["logs"], "the step to run")
    server.kill()
    server.start()
    status = ok(door(server, server.key).get(f"{route}/status"))
    assert status["status"] == "error" and "server stopped" in status["reason"]["message"]


def test_what_sandlot_cannot_do_is_refused_by_name_and_starts_nothing(server):
    api = door(server, server.key)
    for name, body in [
        ("iam", {"iam": {"tokens": {"a": {"audience": "b"}}}}),
        ("egressProxy", {"network": {"egressProxy": {"address": "proxy.test:1080"}}}),
        ("autoPauseMemory", {"autoPause": True, "autoPauseMemory": False}),
        ("someNewField", {"someNewField": 1}),
    ]:
        assert name in ok(api.post("/v2/sandboxes", json={"templateID": "base", **body}), 400)["message"]
    assert ok(server.api.get("/sandboxes"))["data"] == []
