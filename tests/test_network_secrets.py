"""Secrets reach their hosts, and nothing else."""

import mmap
import os
import secrets
import subprocess
import zipfile

import pytest

from harness import ok, until
from harness.hosts import FIRST
from harness.outbound import curl, log, set_policy

pytest_plugins = ["harness.outbound"]


@pytest.fixture
def value(hosts):
    hosts.password = "real-" + secrets.token_hex(16)
    return hosts.password


@pytest.fixture
def keeper(isolated, value):
    secret = {"env": "TOKEN", "value": value, "hosts": ["first.test", "uncertified.test"]}
    return isolated.create(network={"secrets": [secret]}, memory_mib=512)


def key_seen(sandbox, hosts, url="https://first.test/"):
    sandbox.run(f'curl -sSf -H "X-Key: $TOKEN" {url}')
    return hosts.requests[-1].headers.get("x-key")


def holds(path, text):
    """Reads only the parts of a sparse file that hold data."""
    with open(path, "rb") as file:
        size, end = os.fstat(file.fileno()).st_size, 0
        while end < size:
            try:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            except OSError:
                return False
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            with mmap.mmap(file.fileno(), end - start, offset=start, prot=mmap.PROT_READ) as data:
                if data.find(text.encode()) >= 0:
                    return True
    return False


@pytest.mark.slow("qemu")
def test_curl_git_pip_and_node_authenticate_with_a_placeholder(keeper, hosts, value):
    private = hosts.files / "private"
    subprocess.run(["git", "init", "-q", "-b", "main", private / "repository"], check=True)
    git = ["git", "-C", private / "repository", "-c", "user.name=Test", "-c", "user.email=test@first.test"]
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Private work"], check=True)
    subprocess.run([*git, "update-server-info"], check=True)
    (private / "tool").mkdir(exist_ok=True)
    (private / "tool/index.html").write_text('<a href="tool-1.0-py3-none-any.whl">tool</a>')
    with zipfile.ZipFile(private / "tool/tool-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tool-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tool\nVersion: 1.0\n")
        wheel.writestr("tool-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")

    assert key_seen(keeper, hosts) == value
    keeper.run('git clone "https://me:$TOKEN@first.test/private/repository/.git" clone')
    assert keeper.run("git -C clone log -1 --format=%s") == "Private work"
    keeper.run('pip download --index-url "https://me:$TOKEN@first.test/private/" tool && test -s tool-1.0-*.whl')
    request = "{method: 'POST', body: 'x'.repeat(1e6), headers: {authorization: 'Bearer ' + process.env.TOKEN}}"
    script = f"fetch('https://first.test/', {request}).then((r) => r.text()).then((t) => console.log(t.length))"
    assert keeper.run(argv=["node", "-e", script]) == "1000000"
    assert hosts.requests[-1].headers["authorization"] == f"Bearer {value}"


@pytest.mark.one_backend
def test_the_value_goes_only_to_its_host_over_verified_tls(keeper, hosts, value):
    placeholder = keeper.run("echo $TOKEN")
    assert key_seen(keeper, hosts, "https://neighbour.test/") == placeholder
    assert not log(keeper)[-1]["intercepted"]
    assert key_seen(keeper, hosts, "http://first.test/") == placeholder
    key = ["-H", f"X-Key: {placeholder}"]
    assert curl(keeper, *key, "--connect-to", "::first.test:", "https://neighbour.test/") == FIRST
    assert curl(keeper, "--data", placeholder, "https://first.test/") == placeholder
    seen = len(hosts.requests)

    assert curl(keeper, *key, "-H", "Host: neighbour.test", "https://first.test/") is None
    assert curl(keeper, *key, "--request-target", "https://neighbour.test/", "https://first.test/") is None
    assert curl(keeper, *key, "-X", "TRACE", "https://first.test/") is None
    assert curl(keeper, *key, "--insecure", "https://uncertified.test/") is None
    assert "certificate is not trusted" in log(keeper)[-1]["reason"]
    assert len(hosts.requests) == seen
    assert value not in str(hosts.requests)


@pytest.mark.one_backend
def test_a_websocket_carries_the_secret_and_a_removed_secret_leaves_open_connections(keeper, hosts, value):
    script = """
import http.client, os, time
def connect(**headers):
    connection = http.client.HTTPSConnection("first.test")
    connection.request("GET", "/", headers={"X-Key": os.environ["TOKEN"], **headers})
    return connection
upgraded = connect(Connection="Upgrade", Upgrade="websocket").sock
assert upgraded.recv(999).startswith(b"HTTP/1.1 101")
upgraded.sendall(b"\\x81\\x05frame")
assert upgraded.recv(999) == b"\\x81\\x05frame"
kept = connect()
kept.getresponse().read()
print(flush=True)
while not os.path.exists("removed"):
    time.sleep(0.05)
kept.request("GET", "/", headers={"X-Key": os.environ["TOKEN"]})
kept.getresponse().read()
"""
    placeholder = keeper.run("echo $TOKEN")
    execution = f"/executions/{keeper.exec(argv=['python3', '-c', script], background=True)['id']}"
    until(lambda: (now := ok(keeper.api.get(execution)))["stdout"] or now["stderr"], "both connections")
    set_policy(keeper, secrets=[])
    keeper.write("removed", "")
    ended = ok(keeper.api.get(execution, params={"wait_ms": 50_000}))
    assert ended["exit_code"] == 0, ended
    assert [request.headers["x-key"] for request in hosts.requests] == [value, value, placeholder]
    assert keeper.run("echo $TOKEN") == ""


@pytest.mark.slow("qemu")
def test_the_value_is_in_no_snapshot_database_log_or_reply(keeper, isolated, hosts, value):
    assert key_seen(keeper, hosts) == value
    placeholder = keeper.run("echo $TOKEN; sleep 600 &")
    keeper.post("/pause")
    # What a snapshot shares with the cache, such as the image, is older than the secret.
    born = hosts.ca.stat().st_mtime
    files = [path for path in isolated.folder.rglob("*") if path.is_file() and path.stat().st_mtime > born]
    assert [path for path in files if holds(path, value)] == []
    assert any(holds(path, placeholder) for path in files if "snapshots" in path.parts)
    for suffix in ["", "/network", "/network/log", "/executions"]:
        assert value not in str(ok(keeper.request("GET", suffix)))
    assert key_seen(keeper, hosts) == value


@pytest.mark.one_backend
def test_new_hosts_need_the_value_again(keeper, hosts, value):
    shown = ok(keeper.request("GET", "/network"))
    assert set_policy(keeper, **shown) == shown
    assert set_policy(keeper, deny=["second.test"])["secrets"] == shown["secrets"]
    moved = {"env": "TOKEN", "hosts": ["first.test", "neighbour.test"]}
    assert (
        "secrets[0].value" in ok(keeper.request("PUT", "/network", json={"secrets": [moved]}), 400)["error"]["message"]
    )
    assert key_seen(keeper, hosts) == value

    set_policy(keeper, secrets=[{**moved, "value": " another\n"}])
    assert key_seen(keeper, hosts, "https://neighbour.test/") == "another"


@pytest.mark.one_backend
def test_forks_inherit_secrets_and_named_snapshots_keep_only_the_rules(keeper, isolated, hosts, value):
    set_policy(keeper, deny=["second.test"])
    placeholder = keeper.run("echo $TOKEN")
    (child,) = keeper.fork()
    snapshot = keeper.post("/snapshots", name="keeper")
    keeper.destroy()
    assert key_seen(child, hosts) == value

    restored = isolated.create(snapshot_id=snapshot["id"])
    assert ok(restored.request("GET", "/network")) == {
        "default": "allow",
        "allow": [],
        "deny": ["second.test"],
        "secrets": [],
    }
    curl(restored, "-H", f"X-Key: {placeholder}", "https://first.test/")
    assert hosts.requests[-1].headers["x-key"] == placeholder


@pytest.mark.one_backend
def test_a_secret_still_works_after_the_server_restarts(new_server, hosts, value):
    server = new_server(**hosts.server_options())
    sandbox = server.create(network={"secrets": [{"env": "TOKEN", "value": value, "hosts": ["*.first.test"]}]})
    server.kill()
    server.start()
    assert key_seen(sandbox, hosts, "https://api.first.test/") == value


@pytest.mark.one_backend
def test_giving_only_secrets_keeps_the_rules_of_the_snapshot_and_of_the_sandbox(isolated, value):
    rules = {"default": "deny", "allow": ["first.test"], "deny": []}
    snapshot = isolated.create(network=rules, memory_mib=512).post("/snapshots", name="closed")
    secret = {"env": "TOKEN", "hosts": ["first.test"]}
    restored = isolated.create(snapshot_id=snapshot["id"], network={"secrets": [{**secret, "value": value}]})
    assert ok(restored.request("GET", "/network")) == {**rules, "secrets": [secret]}
    assert set_policy(restored, secrets=[]) == {**rules, "secrets": []}
    assert curl(restored, "https://second.test/") is None
