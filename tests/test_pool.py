"""The pool of ready guests, and the freezer."""

import contextlib
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from clients.cli import logged_in
from harness import leaks, ok, until
from harness.accounts import new_account, refused
from harness.images import Layout, busybox_binary, entry, layer, load


def pooled(server, count):
    """The slots of the pool, once it has this many."""
    until(lambda: ok(server.api.get("/admin/host"))["pooled_sandboxes"] == count, f"a pool of {count}")
    return {path for path in server.data_dir.glob("slots/*") if not (path / "claim.json").exists()}


@pytest.mark.slow("qemu")
def test_a_create_claims_a_ready_guest_once_and_the_pool_refills(new_server):
    server = new_server(pool=2)
    ready = pooled(server, 2)

    first = server.create()
    slot = server.slot(first.id)[0]
    first.run("touch /tmp/used")
    first.destroy()

    assert slot in ready
    assert not slot.exists()
    assert len(pooled(server, 2)) == 2
    others = [server.create() for _ in range(3)]
    assert [other.run("ls /tmp") for other in others] == [""] * 3
    assert len({other.run("hostname") for other in others}) == 3


@pytest.mark.one_backend
def test_a_pool_member_that_died_does_not_fail_a_create(new_server):
    server = new_server(pool=1)
    [member] = pooled(server, 1)
    for pid in leaks.processes(server.data_dir, member.name):
        # Some die with the first.
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    assert server.create().run("echo alive") == "alive"
    assert not member.exists()


@pytest.mark.one_backend
def test_the_pool_follows_demand_for_another_size_and_for_a_snapshot(new_server):
    server = new_server(pool=1)
    source, _ = (server.create(memory_mib=512) for _ in range(2))
    ready = pooled(server, 2)
    assert server.slot(server.create(memory_mib=512).id)[0] in ready

    snapshot = source.post("/snapshots", name="prepared")["id"]
    for _ in range(2):
        server.create(snapshot_id=snapshot)
    pooled(server, 3)
    ok(server.api.delete(f"/snapshots/{snapshot}"))
    assert len(pooled(server, 2)) == 2


def cpu_share(server, slot):
    """In tenths of what one CPU of a sandbox gets."""
    for group in leaks.cgroups(server.data_dir):
        for file, one_cpu in [(group / "cpu.weight", 100), (group / "cpu.shares", 1024)]:
            if group.name == slot.name and file.exists():
                return round(10 * int(file.read_text()) / one_cpu)
    raise AssertionError(f"{slot} has no control group")


@pytest.mark.one_backend
def test_a_burst_grows_the_pool_and_a_shortage_of_memory_shrinks_it(new_server):
    server = new_server(pool=1, reserve_memory_mib=1024)
    pooled(server, 1)
    with ThreadPoolExecutor(6) as threads:
        burst = list(threads.map(lambda _: server.create(), range(6)))
    for sandbox in burst:
        sandbox.destroy()

    # A refill may get in between two of the creates.
    until(lambda: ok(server.api.get("/admin/host"))["pooled_sandboxes"] >= 3, "the pool to grow")
    with leaks.memory_capped(server.data_dir, 1024 << 20):
        pooled(server, 1)


@pytest.mark.one_backend
def test_a_sandboxs_share_of_the_cpu_follows_its_size_and_a_refill_gets_less(new_server):
    server = new_server(pool=1)
    [member] = pooled(server, 1)
    assert cpu_share(server, member) == 1

    for sandbox in [server.create(), server.create(cpus=1)]:
        assert cpu_share(server, server.slot(sandbox.id)[0]) == 10 * sandbox.get()["resources"]["cpus"]


@pytest.mark.one_backend
def test_the_pool_follows_demand_for_another_image(new_server, tmp_path):
    server = new_server(pool=1)
    load(server.api, Layout(tmp_path / "layout").of(layer(entry("echo", busybox_binary(), mode=0o755))), "bare")
    default = pooled(server, 1)
    for _ in range(2):
        server.create(image="bare")

    [member] = pooled(server, 2) - default
    sandbox = server.create(image="bare")

    assert server.slot(sandbox.id)[0] == member
    assert sandbox.run(argv=["/echo", "hello"]) == "hello"


@pytest.mark.slow("qemu")
def test_a_pooled_copy_of_a_snapshot_stands_still_and_a_pause_earns_none(new_server):
    server = new_server(pool=1)
    source = server.create()
    snapshot = source.post("/snapshots", name="prepared")["id"]
    source.post("/pause")
    source.fork(count=2)
    default = pooled(server, 1)

    for _ in range(2):
        server.create(snapshot_id=snapshot)

    [copy] = pooled(server, 2) - default
    until(lambda: is_frozen(server, copy), "the kernel to finish freezing it")
    assert server.slot(server.create(snapshot_id=snapshot).id)[0] == copy


def is_frozen(server, slot):
    """A VM is held by its control group, and gVisor's kernel by a signal."""
    if server.backend == "gvisor":
        return "T (stopped)" in Path(f"/proc/{(slot / 'runsc.pid').read_text()}/status").read_text()
    groups = [group for group in leaks.cgroups(server.data_dir) if group.name == slot.name]
    states = [Path(group, name) for group in groups for name in ["freezer.state", "cgroup.freeze"]]
    return any(state.exists() and state.read_text().strip() in ["FROZEN", "1"] for state in states)


@pytest.mark.one_backend
def test_gvisor_is_frozen_only_while_it_has_no_user_process(server, sandbox):
    if server.backend != "gvisor":
        pytest.skip("only gVisor guests are frozen")
    slot = server.slot(sandbox.id)[0]
    until(lambda: is_frozen(server, slot), "an idle guest to be frozen")

    sandbox.run("(sleep 3; touch woke) >/dev/null 2>&1 &")
    until(lambda: is_frozen(server, slot), "it to be frozen again")

    assert sandbox.run("ls") == "woke"


@pytest.mark.one_backend
def test_processes_outlive_any_number_of_freezes(server, sandbox):
    if server.backend != "gvisor":
        pytest.skip("only gVisor guests are frozen")
    slot = server.slot(sandbox.id)[0]
    for _ in range(3):
        until(lambda: is_frozen(server, slot), "an idle guest to be frozen")
        # This thaws it without starting a process.
        sandbox.write("file", "")

    assert sandbox.run("for i in $(seq 50); do /bin/echo $i; done | wc -l") == "50"


@pytest.mark.one_backend
def test_a_run_can_ask_ahead_for_copies_of_a_snapshot_or_a_size(new_server, tmp_path):
    server = new_server(pool=1)
    source = server.create()
    source.write("file", "prepared")
    snapshot = source.post("/snapshots")["id"]

    assert ok(server.api.post("/pool", json={"snapshot_id": snapshot, "count": 4}))["ready"] == 4
    assert logged_in(server, tmp_path)("warm", "2", "--memory", "512M") == "2 of 2 are ready"

    ready = pooled(server, 7)
    copies = [server.create(snapshot_id=snapshot) for _ in range(4)]
    assert {server.slot(each.id)[0] for each in [*copies, server.create(memory_mib=512)]} <= ready
    assert [copy.run("cat file") for copy in copies] == ["prepared"] * 4


@pytest.mark.one_backend
def test_asking_ahead_is_refused_with_the_cause(server):
    refused(server.api.post("/pool", json={"count": 1}), 409, "--pool 0")
    refused(server.api.post("/pool", json={"count": 0}), 400, "count")
    refused(server.api.post("/pool", json={"count": 1, "snapshot_id": "snap_none"}), 404, "snap_none")
    refused(new_account(server, limits={"max_sandboxes": 2}).api.post("/pool", json={"count": 3}), 429, "max_sandboxes")


@pytest.mark.slow("qemu")
def test_a_starved_command_is_told_how_long_it_waited_for_a_cpu(server, sandbox):
    if ok(sandbox.request("GET", "/metrics"))["cpu_wait_seconds"] is None:
        pytest.skip("this kernel does not count CPU pressure")
    slot = server.slot(sandbox.id)[0]
    busy = sandbox.exec("while ! test -e done; do :; done", background=True)["id"]

    # The guest gets one core, and shares it with a process of the host.
    core = {min(os.sched_getaffinity(0))}
    for pid in leaks.processes(server.data_dir, slot.name):
        for thread in Path(f"/proc/{pid}/task").glob("*"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), core)
    with subprocess.Popen(["timeout", "120", "taskset", "-c", str(*core), "sha1sum", "/dev/zero"]) as rival:
        until(lambda: ok(sandbox.request("GET", "/metrics"))["cpu_wait_seconds"] > 0.5, "the wait to be counted")
        rival.terminate()
    # What was counted before a pause stays counted.
    sandbox.post("/pause")
    sandbox.write("done", "")

    ended = until(lambda: (now := ok(server.api.get(f"/executions/{busy}")))["finished_at"] and now, "its end")
    assert 400 <= ended["cpu_wait_ms"] <= ended["duration_ms"]
