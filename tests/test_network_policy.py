"""Allow and deny lists, the account's ceiling, and the connection log."""

import json

import pytest

from harness import Sandbox, database, ok, until
from harness.hosts import FIRST, SECOND
from harness.outbound import address_of, cli, curl, greeting, log, set_policy

pytest_plugins = ["harness.outbound"]


def hold_open(sandbox, host):
    """Starts a command that lasts as long as its connection, and waits for the greeting."""
    execution = sandbox.exec(argv=["bash", "-c", 'cat <"/dev/tcp/$0/7"', host], background=True)
    until(lambda: any(entry["name"] == host and entry["bytes_received"] for entry in log(sandbox)), "the greeting")
    return f"/executions/{execution['id']}"


@pytest.mark.slow("qemu")
def test_an_allow_list_holds_names_wildcards_addresses_and_ports(isolated, hosts):
    sandbox = isolated.create(network={"allow": ["*.first.test:443", "neighbour.test:7", f"{SECOND}/32:80"]})
    assert curl(sandbox, "https://api.first.test/") == FIRST
    assert greeting(sandbox, "neighbour.test") == FIRST
    assert curl(sandbox, f"http://{SECOND}/") == SECOND
    allowed = len(hosts.connections)

    assert curl(sandbox, "http://api.first.test/") is None
    assert curl(sandbox, "https://first.test/") is None
    assert curl(sandbox, "https://neighbour.test/") is None
    assert greeting(sandbox, SECOND) is None
    assert len(hosts.connections) == allowed
    assert set(hosts.lookups) == {"api.first.test", "neighbour.test"}
    refused = [(entry["kind"], entry["name"], entry["port"]) for entry in log(sandbox, verdict="refused")]
    assert refused == [
        ("connection", "api.first.test", 80),
        ("lookup", "first.test", None),
        ("connection", "neighbour.test", 443),
        ("connection", None, 7),
    ]


@pytest.mark.one_backend
def test_claiming_a_name_gains_nothing_and_a_shared_address_does_not_open_its_other_sites(isolated, hosts):
    sandbox = isolated.create(network={"allow": ["first.test"]})
    assert curl(sandbox, "--resolve", f"first.test:443:{SECOND}", "https://first.test/") is None
    assert curl(sandbox, "-H", "Host: first.test", f"http://{SECOND}/") is None
    assert hosts.connections == []
    assert curl(sandbox, "--connect-to", "::first.test:", "https://neighbour.test/") is None

    set_policy(sandbox, deny=["neighbour.test"])
    assert curl(sandbox, "-H", "Host: neighbour.test", "http://first.test/") is None
    assert curl(sandbox, "-X", "PROPFIND", "-H", "Host: neighbour.test", "http://first.test/") is None
    assert log(sandbox)[-1]["verdict"] == "refused"
    assert hosts.requests == []
    assert curl(sandbox, "https://first.test/") == FIRST


@pytest.mark.one_backend
def test_a_rule_follows_its_name_to_a_new_address_but_not_to_a_denied_one(isolated, hosts):
    sandbox = isolated.create(network={"allow": ["first.test"]})
    remembered = address_of(sandbox, "first.test")
    hosts.names["first.test"] = SECOND
    until(lambda: greeting(sandbox, remembered) == SECOND, "the old answer to lead to the new address")
    set_policy(sandbox, allow=["first.test"], deny=[SECOND])
    assert greeting(sandbox, remembered) is None


def test_a_change_cuts_only_the_connections_that_it_forbids(isolated, hosts):
    sandbox = isolated.create()
    kept, cut = hold_open(sandbox, "first.test"), hold_open(sandbox, "neighbour.test")
    silent = sandbox.exec(argv=["bash", "-c", "cat </dev/tcp/neighbour.test/80"], background=True)
    until(lambda: (FIRST, 80) in hosts.connections, "a connection on which neither side speaks")
    set_policy(sandbox, deny=["neighbour.test"])
    for execution in (cut, f"/executions/{silent['id']}"):
        assert "reset" in ok(sandbox.api.get(execution, params={"wait_ms": 50_000}))["stderr"]
    assert ok(sandbox.api.get(kept))["status"] == "running"
    assert [(entry["verdict"], entry["ended_at"] is None) for entry in log(sandbox)] == [
        ("allowed", True),
        ("cut", False),
        ("cut", False),
    ]


@pytest.mark.one_backend
def test_a_failed_command_says_what_was_refused(isolated):
    sandbox = isolated.create(network={"allow": ["first.test:80"]})
    for command, refused in [
        ("curl https://second.test/", "second.test"),
        ("git ls-remote https://first.test/repository", "first.test:443"),
        ("pip download --retries 0 --index-url https://api.first.test/ six", "api.first.test"),
        (f"node -e 'fetch(`http://{SECOND}/`)'", f"{SECOND}:80"),
    ]:
        execution = sandbox.exec(command)
        assert execution["exit_code"] != 0
        assert f"{refused} (the sandbox's network policy does not allow it)" in execution["message"]
    assert sandbox.exec("curl https://second.test/; true")["message"] is None
    assert sandbox.exec("curl http://first.test/; false")["message"] is None


@pytest.mark.slow("qemu")
def test_the_policy_and_old_dns_answers_carry_over_to_forks_and_across_a_pause(isolated):
    sandbox = isolated.create(network={"allow": ["*.test"], "deny": ["second.test"]})
    address_of(sandbox, "first.test")
    stand_in = address_of(sandbox, "neighbour.test")
    assert greeting(sandbox, "second.test") is None
    (child,) = sandbox.fork()
    sandbox.post("/pause")
    assert [entry["name"] for entry in log(sandbox)] == ["second.test"]
    set_policy(sandbox, allow=["neighbour.test", "second.test"])
    assert sandbox.get()["status"] == "paused"

    assert [greeting(child, host) for host in (stand_in, "second.test")] == [FIRST, None]
    assert [greeting(sandbox, host) for host in (stand_in, "second.test")] == [FIRST, SECOND]
    sandbox.destroy()
    assert [entry["name"] for entry in log(sandbox)] == ["second.test", "neighbour.test", "second.test"]


@pytest.mark.one_backend
def test_the_log_outlives_a_crash_of_the_server_and_of_the_sandbox(new_server, hosts):
    def saved():
        return str(database.records(server.data_dir, "SELECT entries FROM network_log_batches"))

    def summary():
        return [(entry["name"], entry["verdict"], entry["ended_at"] is not None) for entry in log(sandbox)]

    server = new_server(**hosts.server_options())
    sandbox = server.create(network={"deny": ["second.test"]})
    hold_open(sandbox, "first.test")
    assert greeting(sandbox, "second.test") is None
    until(lambda: "second.test" in saved(), "the log to be saved")
    assert summary() == [("first.test", "allowed", False), ("second.test", "refused", True)]
    server.kill()
    server.start()
    before = [("first.test", "allowed", True), ("second.test", "refused", True)]
    assert summary() == before

    assert greeting(sandbox, "missing.test") is None
    until(lambda: "missing.test" in saved(), "the log to be saved again")
    server.kill_runtime(*server.slot(sandbox.id))
    until(lambda: sandbox.get()["status"] != "running", "the crash to be noticed")
    assert summary()[:3] == [*before, ("missing.test", "failed", True)]
    assert log(sandbox)[0]["bytes_received"] == len(FIRST) + 1


@pytest.mark.one_backend
def test_a_flood_of_refusals_leaves_a_bounded_log_in_the_database(isolated):
    def stored(table):
        rows = database.records(isolated.data_dir, f"SELECT entries FROM {table} WHERE sandbox_id = '{sandbox.id}'")
        return [entry for (entries,) in rows for entry in json.loads(entries)]

    sandbox = isolated.create(network={"allow": ["first.test"]})
    assert greeting(sandbox, "first.test") == FIRST
    flood = f"import socket\nfor _ in range(1200): socket.socket().connect_ex(('{SECOND}', 7))"
    sandbox.run(argv=["python3", "-c", flood])
    until(lambda: len(stored("network_logs")) == 1001, "the batches to be merged")
    assert len(stored("network_log_batches")) <= 200
    assert [entry["verdict"] for entry in log(sandbox)] == ["allowed"] + ["refused"] * 1000


@pytest.mark.one_backend
def test_an_accounts_ceiling_binds_its_sandboxes_and_only_an_admin_moves_it(isolated):
    account = ok(isolated.api.post("/admin/accounts", json={"name": "tenant", "credit_usd": 5}))
    ceiling = f"/admin/accounts/{account['id']}/network"
    admin = isolated.api
    with isolated.client(account["key"]) as isolated.api:
        try:
            sandbox = Sandbox(isolated, ok(isolated.api.post("/sandboxes", json={"network": {"allow": ["*"]}})))
            held = hold_open(sandbox, "second.test")
            ok(admin.put(ceiling, json={"allow": ["first.test"]}))
            assert ok(sandbox.api.get(held, params={"wait_ms": 50_000}))["exit_code"] == 1

            set_policy(sandbox, default="allow", allow=["second.test"])
            assert [greeting(sandbox, host) for host in ("first.test", "second.test")] == [FIRST, None]
            assert "account's network policy" in log(sandbox)[-1]["reason"]
            assert isolated.api.put(ceiling, json={}).status_code == 403
            assert ok(isolated.api.get("/account/network"))["allow"] == ["first.test"]
            for method, suffix in [("GET", "/network"), ("PUT", "/network"), ("GET", "/network/log")]:
                assert admin.request(method, sandbox.path + suffix).status_code == 404
        finally:
            isolated.clear()
            isolated.api = admin


@pytest.mark.one_backend
def test_a_malformed_policy_is_refused_with_its_field_and_the_old_one_stays(isolated):
    sandbox = isolated.create(network={"allow": [" First.TEST. "]})
    secret = {"env": "TOKEN", "value": "hunter2", "hosts": ["first.test"]}
    for policy, named in [
        ({"default": "maybe"}, "default"),
        ({"alow": []}, "alow"),
        ({"allow": ["first.test", "https://second.test/"]}, "allow[1]"),
        ({"deny": ["10.0.0.0/33"]}, "deny[0]"),
        ({"deny": ["first.test:0"]}, "ports"),
        ({"allow": ["a.test"] * 1001}, "1000"),
        ({"secrets": [{**secret, "env": "A B"}]}, "secrets[0].env"),
        ({"secrets": [secret, secret]}, "secrets[1].env"),
        ({"secrets": [{**secret, "value": "hunter2\r\nX: y"}]}, "secrets[0].value"),
        ({"secrets": [{**secret, "value": None}]}, "secrets[0].value"),
        ({"secrets": [{**secret, "hosts": []}]}, "secrets[0].hosts"),
        ({"secrets": [{**secret, "hosts": ["*"]}]}, "secrets[0].hosts[0]"),
        ({"secrets": [{**secret, "hosts": [FIRST]}]}, "secrets[0].hosts[0]"),
    ]:
        for reply in [
            sandbox.request("PUT", "/network", json=policy),
            isolated.api.post("/sandboxes", json={"network": policy}),
        ]:
            assert named in ok(reply, 400)["error"]["message"]
            assert "hunter2" not in reply.text
    assert ok(sandbox.request("GET", "/network")) == {
        "default": "deny",
        "allow": ["first.test"],
        "deny": [],
        "secrets": [],
    }
    assert [greeting(sandbox, host) for host in ("first.test", "second.test")] == [FIRST, None]
    assert len(ok(isolated.api.get("/sandboxes"))["data"]) == 1


@pytest.mark.one_backend
def test_the_command_line_sets_a_policy_and_shows_the_log(isolated, hosts):
    created = cli(isolated, "create", "--allow", "second.test").strip()
    sandbox = Sandbox(isolated, ok(isolated.api.get(f"/sandboxes/{created}")))
    assert curl(sandbox, "https://first.test/") is None
    cli(isolated, "network", "set", created, "--allow", "first.test:443")
    shown = cli(isolated, "network", "set", created, "--secret", "TOKEN@first.test", TOKEN="real-value")
    assert shown.split() == ["default", "deny", "allow", "first.test:443", "secrets", "TOKEN@first.test"]
    sandbox.run('curl -sSf -H "X-Key: $TOKEN" https://first.test/')
    assert hosts.requests[-1].headers["x-key"] == "real-value"

    _, refused, allowed = cli(isolated, "network", "log", created).splitlines()
    assert {"first.test", "refused"} <= set(refused.split())
    assert {"first.test:443", FIRST, "allowed"} <= set(allowed.split())
    assert len(json.loads(cli(isolated, "network", "log", created, "--refused", "--json"))) == 1
