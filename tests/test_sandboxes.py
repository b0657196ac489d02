"""Creating, listing, extending and ending sandboxes. Forks, pauses and restarts have files of their own."""

import json
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from harness import Sandbox, ok, until
from harness.accounts import refused
from harness.waiting import STALL

one_backend = pytest.mark.one_backend


def seconds(sandbox, start, end):
    return (datetime.fromisoformat(sandbox[end]) - datetime.fromisoformat(sandbox[start])).total_seconds()


def listed(server, **params):
    return [sandbox["id"] for sandbox in ok(server.api.get("/sandboxes", params=params))["data"]]


def unique_label():
    """The server is shared, and remembers the sandboxes of earlier tests."""
    value = uuid.uuid4().hex
    return {"test": value}, f"test={value}"


def test_a_sandbox_is_ready_when_created_and_stays_readable_once_destroyed(server, backend):
    sandbox = server.create(name="first")
    created = sandbox.created
    expected = {"object": "sandbox", "name": "first", "status": "running", "size": "small", "backend": backend}
    expected |= {"timeout_minutes": 15, "user": "user", "usd_per_hour": 0.09, "deleted_at": None, "end_reason": None}
    assert {key: created[key] for key in expected} == expected
    assert created["resources"]["memory_mib"] == 4096
    assert seconds(created, "created_at", "ready_at") >= 0
    assert seconds(created, "ready_at", "expires_at") == 900
    assert sandbox.run("whoami; pwd") == "user\n/workspace"

    destroyed = sandbox.destroy()
    server.assert_no_leak()
    assert (destroyed["status"], destroyed["end_reason"]) == ("deleted", "destroyed")
    assert destroyed["running_seconds"] >= 1 and destroyed["cost_usd"] > 0
    assert sandbox.destroy() == destroyed == sandbox.get()
    for suffix in ["/extend", "/fork", "/pause", "/resume", "/snapshots"]:
        refused(sandbox.request("POST", suffix), 404, "destroyed")
    refused(sandbox.request("POST", "/exec", json={"command": "true"}), 404, "destroyed")


@one_backend
def test_a_bad_create_names_the_field_and_makes_nothing(server):
    before = listed(server, include_deleted=True)
    for field, values in {
        "size": ["huge", "", 1],
        "name": ["x" * 257, "two\nlines"],
        "timeout_minutes": [0, 43201, -1, 1.5, "soon"],
        "ttl_seconds": [0, 2592001],
        "cpus": [0, 9],
        "memory_mib": [127, 16385],
        "disk_gib": [0, 41],
        "user": ["", "a\0b"],
        "env": [{"A=B": ""}, {"": ""}, {"A": "\0"}, {"A": 1}, {"A": "x" * 200_000}],
        "labels": [{"a b": ""}, {"a": "x" * 257}, {str(n): "" for n in range(33)}, ["a"]],
        "idle_pause_seconds": [0, 86401],
        "timeout": [5],
    }.items():
        for value in values:
            refused(server.api.post("/sandboxes", json={field: value}), 400, field)
    refused(server.api.post("/sandboxes", json={"timeout_minutes": 1, "ttl_seconds": 60}), 400, "not both")
    refused(server.api.post("/sandboxes", json={"snapshot_id": "snap_none"}), 404, "snapshot")
    refused(server.api.post("/sandboxes", json={"project_id": "none"}), 404, "project")
    assert listed(server, include_deleted=True) == before


@one_backend
def test_a_bad_call_on_a_sandbox_names_the_field_and_changes_nothing(server, sandbox):
    for suffix, field, values in [
        ("/extend", "additional_minutes", [0, 43201]),
        ("/extend", "additional_seconds", [0, 2592001]),
        ("/fork", "count", [0, 101]),
        ("/fork", "ttl_seconds", [0, 2592001]),
        ("/snapshots", "name", ["x" * 257]),
        ("/restore", "snapshot_id", [None]),
    ]:
        for value in values:
            refused(sandbox.request("POST", suffix, json={field: value}), 400, field)
    for field, value in [("limit", 0), ("limit", 101), ("status", "up"), ("label", "=x"), ("starting_after", "none")]:
        refused(server.api.get("/sandboxes", params={field: value}), 400, field)
    refused(server.api.get("/sandboxes/sbx_none"), 404, "sbx_none")
    assert sandbox.get()["expires_at"] == sandbox.created["expires_at"]
    assert listed(server) == [sandbox.id]


@one_backend
def test_a_sandbox_has_the_user_variables_and_size_that_it_was_given(server):
    sandbox = server.create(user="root", env={"A": "sandbox", "B": "sandbox"}, memory_mib=512, cpus=1)
    assert sandbox.run('echo "$(whoami) $A $B"', env={"B": "call"}) == "root sandbox call"
    assert sandbox.created["resources"] == {"cpus": 1, "memory_mib": 512, "disk_gib": 10}
    assert (sandbox.created["size"], sandbox.created["usd_per_hour"]) == ("custom", 0.09)


@one_backend
def test_a_list_is_newest_first_in_pages_and_filtered_by_label_status_and_parent(server):
    labels, label = unique_label()
    first = server.create(labels={**labels, "role": "it's a=b"})
    second, third = first.fork(count=2)
    fourth = server.create(labels=labels)
    second.destroy()
    third.post("/pause")

    assert listed(server) == [fourth.id, third.id, first.id]
    everything = {"label": label, "include_deleted": True}
    page = ok(server.api.get("/sandboxes", params={**everything, "limit": 2}))
    assert [each["id"] for each in page["data"]] == [fourth.id, third.id] and page["has_more"]
    page = ok(server.api.get("/sandboxes", params={**everything, "limit": 2, "starting_after": page["next_cursor"]}))
    assert [each["id"] for each in page["data"]] == [second.id, first.id]
    assert (page["has_more"], page["next_cursor"]) == (False, None)

    assert listed(server, label=f"{label},role=it's a=b") == listed(server, label="role") == [third.id, first.id]
    assert listed(server, label="role=other") == []
    assert listed(server, status="paused") == [third.id]
    assert listed(server, status="deleted", label=label) == [second.id]
    assert listed(server, parent_id=first.id, include_deleted=True) == [third.id, second.id]


@one_backend
def test_an_extension_adds_to_the_deadline_up_to_a_month_ahead(sandbox):
    assert seconds(sandbox.post("/extend"), "ready_at", "expires_at") == 45 * 60
    extended = sandbox.post("/extend", additional_seconds=1)
    assert (seconds(extended, "ready_at", "expires_at"), extended["timeout_minutes"]) == (45 * 60 + 1, 46)
    sandbox.post("/extend", additional_minutes=29 * 1440)
    refused(sandbox.request("POST", "/extend", json={"additional_minutes": 1440}), 400, "30 days")


@pytest.mark.slow("qemu")
def test_expiry_ends_a_command_with_its_output_so_far_and_the_reason(server, backend):
    sandbox = server.create(ttl_seconds=STALL + (4 if backend == "gvisor" else 10))
    reply = sandbox.request("POST", "/exec", json={"command": "echo so far; sleep 300", "timeout_ms": 300_000})
    assert "so far" in reply.text and "expired" in reply.text
    ended = until(lambda: (now := sandbox.get())["deleted_at"] and now, "the sandbox to end")
    assert (ended["status"], ended["end_reason"]) == ("deleted", "expired")
    assert seconds(ended, "expires_at", "deleted_at") >= 0
    assert ended["running_seconds"] == seconds(ended, "ready_at", "expires_at")


@pytest.mark.slow("qemu")
def test_a_sandbox_destroyed_while_it_starts_leaves_nothing(server):
    with ThreadPoolExecutor(1) as thread:
        # No other test uses this size, so it has to boot.
        creating = thread.submit(server.api.post, "/sandboxes", json={"memory_mib": 300})
        [starting] = until(lambda: listed(server, status="provisioning"), "the create to begin")
        destroyed = ok(server.api.delete(f"/sandboxes/{starting}"))
        refused(creating.result(), 404, "destroyed")
    assert (destroyed["status"], destroyed["ready_at"], destroyed["cost_usd"]) == ("deleted", None, 0)
    # The boot was a template's, and goes on for the next sandbox of that size.
    assert server.create(memory_mib=300).run("echo alive") == "alive"


@one_backend
def test_twenty_creates_with_one_idempotency_key_make_one_sandbox(server):
    key = {"idempotency-key": str(uuid.uuid4())}
    with ThreadPoolExecutor(20) as threads:
        replies = list(threads.map(lambda _: server.api.post("/sandboxes", json={"name": "a"}, headers=key), range(20)))
    assert sorted(reply.status_code for reply in replies) == [200] * 19 + [201]
    assert list({reply.json()["id"] for reply in replies}) == listed(server)
    assert {reply.json()["status"] for reply in replies} == {"running"}
    refused(server.api.post("/sandboxes", json={"name": "b"}, headers=key), 409, "Idempotency-Key")


@one_backend
def test_a_fork_is_made_once_for_its_idempotency_key_and_a_refusal_does_not_use_the_key_up(server, sandbox):
    def fork(count):
        return sandbox.request("POST", "/fork", json={"count": count}, headers={"idempotency-key": sandbox.id})

    refused(fork(0), 400, "count")
    children = [child["id"] for child in ok(fork(2), 201)["data"]]
    sandbox.destroy()
    assert [child["id"] for child in ok(fork(2), 200)["data"]] == children
    refused(fork(1), 409, "Idempotency-Key")
    assert listed(server) == children[::-1]


@one_backend
def test_a_crowd_of_creates_gets_exactly_the_room_that_the_host_has(new_server):
    server = new_server(max_sandboxes=3)
    with ThreadPoolExecutor(20) as threads:
        replies = list(threads.map(lambda _: server.api.post("/sandboxes"), range(20)))
    made = [Sandbox(server, reply.json()) for reply in replies if reply.status_code == 201]
    assert len(made) == len(listed(server, include_deleted=True)) == 3
    for reply in replies:
        if reply.status_code != 201:
            refused(reply, 429, "max_sandboxes = 3")

    # A paused sandbox takes no room, and stays paused while there is none.
    made[0].post("/pause")
    newcomer = server.create()
    refused(made[0].request("POST", "/resume"), 429, "max_sandboxes")
    newcomer.destroy()
    assert made[0].run("echo awake") == "awake"


@one_backend
def test_a_create_whose_caller_hangs_up_finishes_and_its_retry_finds_it(server):
    key, body = str(uuid.uuid4()), json.dumps({"memory_mib": 301})
    head = f"POST /v1/sandboxes HTTP/1.1\r\nHost: 127.0.0.1:{server.port}\r\nAuthorization: Bearer {server.key}\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(f"{head}Idempotency-Key: {key}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        [started] = until(lambda: listed(server), "the create to begin")

    retried = ok(server.api.post("/sandboxes", content=body, headers={"idempotency-key": key}), 200)
    assert [retried["id"]] == [started] == listed(server)
    assert Sandbox(server, retried).run("echo alive") == "alive"


def test_metrics_follow_what_the_sandbox_uses_and_do_not_wake_it(sandbox):
    before = ok(sandbox.request("GET", "/metrics"))
    sandbox.run("head -c 32M /dev/urandom > disk; head -c 32M /dev/zero > /dev/shm/memory; sync")
    after = ok(sandbox.request("GET", "/metrics"))
    assert after["cpu_seconds"] > before["cpu_seconds"]
    assert after["disk_bytes"] - before["disk_bytes"] >= 30 << 20
    assert after["memory_bytes"] >= 30 << 20

    sandbox.post("/pause")
    paused = ok(sandbox.request("GET", "/metrics"))
    assert (paused["status"], paused["memory_bytes"], sandbox.get()["status"]) == ("paused", 0, "paused")
    assert paused["disk_bytes"] >= 30 << 20


@one_backend
def test_a_paused_sandbox_is_forked_without_waking_and_can_be_rolled_back(sandbox):
    sandbox.write("state", "old")
    snapshot = sandbox.post("/snapshots")
    sandbox.write("state", "new")
    assert sandbox.post("/pause")["paused_at"] == sandbox.post("/pause")["paused_at"]

    [child] = sandbox.fork()
    assert (child.read("state"), child.created["parent_id"], sandbox.get()["status"]) == ("new", sandbox.id, "paused")
    assert sandbox.post("/restore", snapshot_id=snapshot["id"])["status"] == "running"
    assert sandbox.read("state") == "old"


@one_backend
def test_a_snapshot_carries_its_settings_fixes_its_size_and_outlives_its_source(server, sandbox):
    source = server.create(memory_mib=512, cpus=1, env={"A": "source", "B": "source"}, labels={"from": "source"})
    older, newer = source.post("/snapshots", name="older"), source.post("/snapshots")
    source.destroy()

    copy = server.create(snapshot_id=older["id"], env={"B": "copy"}, memory_mib=512)
    assert copy.run("echo $A $B") == "source copy"
    assert (copy.created["labels"], copy.created["snapshot_id"]) == ({"from": "source"}, older["id"])
    refused(server.api.post("/sandboxes", json={"snapshot_id": older["id"], "memory_mib": 1024}), 400, "memory_mib")
    refused(sandbox.request("POST", "/restore", json={"snapshot_id": older["id"]}), 409, "size")

    # A cursor works after its snapshot is deleted, so a client can delete as it lists.
    page = ok(server.api.get("/snapshots", params={"limit": 1}))
    assert page["data"] == [newer]
    ok(server.api.delete(f"/snapshots/{newer['id']}"))
    assert ok(server.api.get("/snapshots", params={"starting_after": page["next_cursor"]}))["data"] == [older]
    refused(server.api.get(f"/snapshots/{newer['id']}"), 404, "snapshot")
