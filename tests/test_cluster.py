"""Any replica serves any sandbox on any node, and limits are exact across them all."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from playwright.sync_api import expect

from clients.tools import connect, over_http
from harness import Sandbox, ok, until
from harness.accounts import new_account, refused
from harness.books import PER_SECOND, assert_books_balance, credit
from harness.cluster import MAX_SANDBOXES
from harness.waiting import PATIENCE, STALL
from harness.web import start_app, streamed, websocket
from local.client import BUILD_SECONDS, acquire
from test_dashboard import browser, page, press, sign_in  # noqa: F401
from test_executions import GATE, WAIT, look, stream, text
from test_terminal import PROTOCOL, farewell, shown, terminal

# The first test starts the cluster, which on a new machine waits for the default image.
pytestmark = pytest.mark.timeout(BUILD_SECONDS)


@pytest.fixture
def pairs(ingress, replicas):
    """A sandbox on each node, as seen through the two replicas. Each replica is the first of one pair."""
    one, other = ingress.create_on_each()
    return [[replica.view(one) for replica in replicas], [replica.view(other) for replica in replicas[::-1]]]


def crowd(caller, count, path, **options):
    """The replies to one POST, sent many times at once. The ingress spreads them over the replicas."""
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(lambda _: caller.api.post(path, **options), range(count)))


def test_commands_and_their_records_are_the_same_through_every_replica(pairs):
    for here, there in pairs:
        assert here.run("hostname") == there.run("hostname")
        started = here.exec("echo ready; cat; exit 4", background=True, open_stdin=True)
        assert text(there, started, **WAIT)["data"] == "ready\n"
        ok(there.api.post(f"/executions/{started['id']}/stdin?close=true", content="fed"))
        ended = look(here, started, **WAIT)
        assert (ended["exit_code"], ended["stdout"]) == (4, "ready\nfed")

        with stream(here, "echo first; sleep 999") as arriving:
            (_, running), (_, first) = next(arriving), next(arriving)
            assert first == {"data": "first\n"}
            ok(there.api.delete(f"/executions/{running['id']}"))
            assert [(name, data["status"]) for name, data in arriving] == [("exit", "cancelled")]

        here.destroy()
        assert look(there, started) == ended


def test_hanging_up_on_a_replica_cancels_the_command_on_the_node(pairs):
    for here, there in pairs:
        with stream(here, "sleep 999") as arriving:
            _, running = next(arriving)
        assert look(there, running, **WAIT)["status"] == "cancelled"


def test_files_go_in_through_one_replica_and_out_through_the_other(pairs):
    data = random.Random(1).randbytes(12 << 20)
    for here, there in pairs:
        here.write("text", "雪")
        assert there.read("text") == "雪"
        ok(here.request("PUT", "/files/raw", params={"path": "in/big"}, content=iter([data[:5], data[5:]])))
        packed = there.request("GET", "/archive", params={"path": "in", "format": "tar"}).raise_for_status().content
        ok(there.request("PUT", "/archive", params={"path": "out"}, content=packed))
        assert here.request("GET", "/files/raw", params={"path": "out/big"}).content == data


def test_a_terminal_works_through_one_replica_until_its_key_is_revoked_through_the_other(pairs):
    for here, there in pairs:
        key = ok(there.api.post("/keys"))
        with terminal(here, [PROTOCOL, f"sandlot.key.{key['key']}"]) as shell:
            shell.send(b"echo $((6 * 7))-typed\n")
            shown(shell, "42-typed")
            ok(there.api.delete(f"/keys/{key['id']}"))
            assert "revoked" in farewell(shell)["message"]


def test_a_preview_is_served_by_every_replica_until_one_closes_it(pairs, replicas):
    for here, there in pairs:
        url = start_app(here)
        assert there.expose(8000) == url
        assert [ok(replica.fetch(url + "/a?b"))["path"] for replica in replicas] == ["/a?b"] * 2
        with streamed(url + "/events") as lines:
            assert next(lines) == "data: first"
            Sandbox.fetch(url + "/release").raise_for_status()
            assert next(lines) == "data: second"
        with websocket(url) as socket:
            socket.send("echo")
            assert socket.recv(PATIENCE) == "echo"

        ok(there.request("DELETE", "/ports/8000"))
        assert [replica.fetch(url).status_code for replica in replicas] == [404, 404]


def test_mcp_tools_reach_each_node_through_each_replica(pairs, replicas):
    with connect(over_http(replicas[0])) as one, connect(over_http(replicas[1])) as other:
        for sandbox, _ in pairs:
            one("write_file", sandbox_id=sandbox.id, path="note", content=sandbox.id)
            assert other("run_command", sandbox_id=sandbox.id, command="cat note")["stdout"] == sandbox.id
        assert {each["id"] for each in one("list_sandboxes")["data"]} == {sandbox.id for sandbox, _ in pairs}


@pytest.mark.slow
def test_hosted_mcp_servers_and_their_urls_work_through_every_replica_and_on_both_nodes(ingress, cluster):
    local = acquire(ingress, ["filesystem", "localmemory"])
    local.initialize({"notes.txt": "first"})
    children = ingress.spread(lambda: local.fork(count=MAX_SANDBOXES))
    by_node = {ingress.node_of(child.sandbox): child for child in children}
    assert set(by_node) == set(cluster.node_names)

    for node, child in by_node.items():
        # Calls go to the replicas in turn.
        for _ in cluster.replica_urls:
            assert child.call("filesystem", "read_text_file", path="/data/notes.txt") == "first"
        child.initialize({"node.txt": node})
        assert child.dump() == {"notes.txt": b"first", "node.txt": node.encode()}
        ok(child.request("POST", "/reset"))
        assert child.call("filesystem", "list_directory", path="/data") == ""


@pytest.mark.slow
def test_the_dashboard_of_each_replica_shows_and_drives_the_sandboxes_of_both_nodes(pairs, page):  # noqa: F811
    for here, there in pairs:
        sign_in(page, here.server)
        expect(page.locator("tbody tr")).to_have_count(2)
        page.goto(f"{here.server.url}/#/sandboxes/{here.id}")
        page.get_by_label("Command").fill("echo $((6 * 7))-typed | tee typed")
        page.keyboard.press("Enter")
        expect(page.locator(".output").first).to_contain_text("42-typed")
        assert there.read("typed") == "42-typed\n"
        press(page, "Files")
        expect(page.get_by_role("button", name="typed")).to_be_visible()
        page.get_by_role("link", name="Admin").click()
        expect(page.get_by_role("button", name="New account")).to_be_visible()


def test_an_admin_sees_each_node_through_each_replica(ingress, cluster, replicas):
    running, paused = ingress.create_on_each()
    paused.post("/pause")
    for replica in replicas:
        nodes = {node["name"]: node for node in ok(replica.api.get("/admin/nodes"))["data"]}
        for name, counts in zip(cluster.node_names, [(1, 0), (0, 1)], strict=True):
            assert (nodes[name]["running_sandboxes"], nodes[name]["paused_sandboxes"]) == counts
            assert (nodes[name]["backend"], nodes[name]["max_sandboxes"]) == (ingress.backend, MAX_SANDBOXES)
            assert ok(replica.api.get("/admin/host", params={"node": name}))["running_sandboxes"] == counts[0]
            metrics = replica.api.get(f"{replica.url}/metrics", params={"node": name}).text
            assert f'sandlot_sandboxes{{state="running"}} {counts[0]}\n' in metrics
        refused(replica.api.get("/admin/host", params={"node": "nowhere"}), 404, "nowhere")
    refused(new_account(ingress).api.get("/admin/nodes"), 403, "admin")


@pytest.mark.slow
def test_a_sandbox_expires_once_on_either_node_unless_it_was_extended(ingress, cluster):
    user = new_account(ingress, credit_usd=1)
    # Forks stay on their source's node, and their time starts only now.
    families, ttl = [], STALL + 5
    for source in ingress.create_on_each(user):
        extended, expiring = source.fork(count=2, ttl_seconds=ttl)
        extended.post("/extend")
        source.destroy()
        families.append((extended, expiring))

    for extended, expiring in families:
        ended = until(lambda: (now := expiring.get())["deleted_at"] and now, "the sandbox to end")  # noqa: B023
        assert (ended["status"], ended["end_reason"], ended["running_seconds"]) == ("deleted", "expired", ttl)
        assert ended["deleted_at"] >= ended["expires_at"]
        first_deadline = datetime.fromisoformat(extended.created["expires_at"]).timestamp()
        until(lambda: time.time() > first_deadline + 1, "its first deadline to pass")  # noqa: B023
        assert extended.run("echo alive") == "alive"
        extended.destroy()
    assert_books_balance(user)


def test_a_crowd_of_creates_gets_exactly_the_room_that_the_account_has(ingress):
    room = MAX_SANDBOXES + 1
    user = new_account(ingress, credit_usd=1, limits={"max_sandboxes": room})
    # So a node can fill up only together with the account.
    left = room - len(ingress.create_on_each(user))
    records, before = len(user.get("/sandboxes", include_deleted=True)["data"]), credit(user)

    replies = crowd(user, 30, "/sandboxes")

    made = [reply for reply in replies if reply.status_code == 201]
    for reply in replies:
        if reply.status_code != 201:
            refused(reply, 429, f"max_sandboxes = {room}")
    assert len(made) == len(user.get("/sandboxes", include_deleted=True)["data"]) - records == left
    assert credit(user) == before - left * 900 * PER_SECOND


def test_a_crowd_of_extensions_on_both_nodes_spends_exactly_the_credit(ingress):
    user = new_account(ingress, credit_usd=1)
    sandboxes = ingress.create_on_each(user)
    extra = 5 * 900 * PER_SECOND
    ok(ingress.api.post(f"/admin/accounts/{user.id}/credit", json={"credit_usd": (extra - credit(user)) / 1e6}))

    with ThreadPoolExecutor() as threads:
        crowds = threads.map(lambda sandbox: crowd(user, 10, f"{sandbox.path}/extend"), sandboxes)
        statuses = [reply.status_code for replies in crowds for reply in replies]

    assert sorted(statuses) == [200] * 5 + [402] * 15
    assert credit(user) == 0
    assert sum(sandbox.get()["timeout_minutes"] for sandbox in sandboxes) == (2 + 5) * 15
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(Sandbox.destroy, sandboxes * 4))
    assert_books_balance(user)


def test_an_accounts_request_rate_is_shared_by_the_replicas_and_nodes(ingress):
    user = new_account(ingress, credit_usd=1)
    sandboxes = ingress.create_on_each(user)
    limit = 6
    ok(ingress.api.patch(f"/admin/accounts/{user.id}", json={"limits": {"max_requests_per_minute": limit}}))

    began = time.monotonic()
    paths = ["/sandboxes", *(f"{sandbox.path}/files?list=true" for sandbox in sandboxes)]
    statuses = [user.api.get(path).status_code for path in paths * 2 * limit]
    refilled = (time.monotonic() - began) / 60 * limit

    assert set(statuses) == {200, 429}
    assert statuses.count(200) <= limit + refilled


def test_one_idempotency_key_makes_one_sandbox_one_fork_and_one_run(ingress):
    user = new_account(ingress, credit_usd=1)

    replies = crowd(user, 12, "/sandboxes", headers={"idempotency-key": "create"})
    assert sorted(reply.status_code for reply in replies) == [200] * 11 + [201]
    [(made, status)] = {(reply.json()["id"], reply.json()["status"]) for reply in replies}
    assert status == "running"
    sandbox = Sandbox(user, {"id": made})
    for reply in crowd(user, 2, "/sandboxes", json={"name": "other"}, headers={"idempotency-key": "create"}):
        refused(reply, 409, "Idempotency-Key")

    replies = crowd(user, 6, f"{sandbox.path}/fork", headers={"idempotency-key": "fork"})
    assert len({ok(reply)["data"][0]["id"] for reply in replies}) == 1
    assert credit(user) == 1_000_000 - 2 * 900 * PER_SECOND

    body = {"command": "echo ran >> runs; cat runs"}
    replies = crowd(user, 6, f"{sandbox.path}/exec", json=body, headers={"idempotency-key": "run"})
    assert len({ok(reply)["id"] for reply in replies}) == 1
    assert sandbox.read("runs") == "ran\n"


def test_a_retry_through_another_replica_joins_a_stream(pairs):
    here, there = pairs[0]
    command, key = f"echo one; {GATE}; echo two", {"idempotency-key": here.id}
    with stream(here, command, key) as arriving:
        _, started = next(arriving)

    with stream(there, command, key) as arriving:
        assert next(arriving)[1]["id"] == started["id"]
        here.write("go", "")
        *output, (last, _) = arriving
    assert ("".join(data["data"] for _, data in output), last) == ("one\ntwo\n", "exit")
