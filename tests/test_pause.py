"""Pause, resume and waking, and what a failed snapshot leaves."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Sandbox, leaks, ok, until
from harness.counter import count, start_counter
from harness.disks import mounted
from harness.waiting import CLOCK_SLACK, STALL


def test_a_paused_sandbox_holds_nothing_and_resumes_with_the_right_clock(server, sandbox):
    start_counter(sandbox)
    count(sandbox)

    assert sandbox.post("/pause")["status"] == "paused"
    paused = time.time()
    server.assert_no_leak()
    until(lambda: time.time() > paused + 2 * CLOCK_SLACK, "time to pass")
    assert sandbox.post("/resume")["status"] == "running"

    before = time.time()
    assert before - CLOCK_SLACK < float(sandbox.run("date +%s.%N")) < time.time() + CLOCK_SLACK
    assert count(sandbox) == 2


@pytest.mark.slow("qemu")
def test_writes_without_sync_survive_twenty_pauses(sandbox):
    for round in range(20):
        sandbox.run(f"echo {round} >> log")
        sandbox.post("/pause")

    assert sandbox.read("log").split() == [str(round) for round in range(20)]


def test_a_command_a_file_call_and_a_preview_request_each_wake_it(sandbox):
    url = start_counter(sandbox)
    for wake in [
        lambda: sandbox.run("true"),
        lambda: sandbox.read("counter.pl"),
        lambda: Sandbox.fetch(url).raise_for_status(),
    ]:
        sandbox.post("/pause")
        wake()
        assert sandbox.get()["status"] == "running"


@pytest.mark.one_machine
def test_an_idle_sandbox_pauses_by_itself_but_not_during_a_call(server):
    sandbox = server.create(idle_pause_seconds=1)

    with sandbox.api.stream(
        "POST", sandbox.path + "/exec", json={"command": "echo a; sleep 3; echo b; sleep 60", "stream": True}
    ) as reply:
        # A resume would be in another slot.
        slots = (server.slot(sandbox.id)[0] for line in reply.iter_lines() if line.startswith("data:"))
        assert next(slots) == next(slots)
    until(lambda: sandbox.get()["status"] == "paused", "the idle pause")
    assert sandbox.run("echo awake") == "awake"


@pytest.mark.one_backend
@pytest.mark.one_machine
def test_the_deadline_holds_while_paused(server):
    sandbox = server.create(ttl_seconds=STALL + 8)
    folder = server.pause_and_locate(sandbox)

    until(lambda: sandbox.get()["status"] == "deleted", "expiry")

    assert sandbox.get()["end_reason"] == "expired"
    until(lambda: not folder.exists(), "its snapshot to go")


def test_a_snapshot_that_fills_the_disk_leaves_the_source_running(new_server, tmp_path):
    with mounted(tmp_path, "ext4", gib=4) as disk:
        # No reserve, so that the snapshot is begun and fails midway.
        server = new_server(parent=disk, reserve_disk_mib=0)
        sandbox = server.create()
        start_counter(sandbox)
        sandbox.run("head -c 40M /dev/urandom > /dev/shm/ballast; sync")
        with (disk / "filler").open("wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(disk).free - (16 << 20))

        for route in ["/pause", "/fork", "/snapshots"]:
            assert "disk" in ok(sandbox.request("POST", route, json={}), 503)["error"]["message"]
            assert sandbox.get()["status"] == "running"
            assert list(server.data_dir.glob("snapshots/*")) == []
        assert ok(server.api.get("/snapshots"))["data"] == []
        assert count(sandbox) == 1

        (disk / "filler").unlink()
        assert count(sandbox.fork()[0]) == 2
        server.close()


def test_a_daemon_killed_during_a_snapshot_leaves_the_source_running(new_server):
    server = new_server()
    sandbox = server.create()
    start_counter(sandbox)
    sandbox.run("head -c 200M /dev/zero | tr '\\0' x > /dev/shm/ballast")

    with ThreadPoolExecutor() as threads:
        attempt = threads.submit(sandbox.request, "POST", "/snapshots", json={"name": "cut"})
        while not any(
            path.stat().st_blocks > 2048 and path.stat().st_nlink == 1
            for path in server.data_dir.glob("snapshots/.*/*")
        ):
            assert not attempt.done(), "the snapshot ended before it could be interrupted"
        server.kill()
    server.start()

    before = time.time()
    assert before - CLOCK_SLACK < float(sandbox.run("date +%s.%N")) < time.time() + CLOCK_SLACK
    assert count(sandbox) == 1
    assert ok(server.api.get("/snapshots"))["data"] == []
    assert list(server.data_dir.glob("snapshots/*")) == []


@pytest.mark.one_machine
def test_memory_that_cannot_be_restored_gives_a_cold_disk_or_a_clear_error(server, sandbox):
    start_counter(sandbox)
    sandbox.run("echo kept > file")
    folder = server.pause_and_locate(sandbox)
    state = folder / ("checkpoint.img" if server.backend == "gvisor" else "state")
    whole = state.read_bytes()
    state.write_bytes(b"of another release")

    reply = sandbox.request("POST", "/resume")

    if server.backend == "gvisor":
        assert "cannot be restored" in ok(reply, 409)["error"]["message"]
        assert sandbox.get()["status"] == "paused"
        state.write_bytes(whole)
        assert count(sandbox) == 1
    else:
        assert ok(reply)["memory_lost"] is True
        assert sandbox.run("cat file; pgrep -c perl || true").split() == ["kept", "0"]


def test_shutdown_pauses_and_a_restarted_host_resumes(new_server):
    server = new_server(on_shutdown="pause")
    sandbox = server.create()
    url = start_counter(sandbox)
    count(sandbox)

    server.stop()
    # Nothing but the data folder is left, as after a restart of the host.
    assert leaks.find(server.data_dir) == {}
    server.start(on_shutdown="destroy")

    assert sandbox.get()["status"] == "paused"
    assert Sandbox.fetch(url + "/next").text == "2"


@pytest.mark.one_machine
def test_a_runtime_killed_during_a_fork_ends_the_sandbox_with_a_reason(server, sandbox):
    pid = server.slot(sandbox.id)[1]["pid"]
    os.kill(pid, signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        attempt = threads.submit(sandbox.request, "POST", "/fork", json={})
        until(lambda: list(server.data_dir.glob("snapshots/.*")), "the snapshot to begin")
        os.kill(pid, signal.SIGKILL)

        assert not attempt.result().is_success
    until(lambda: sandbox.get()["end_reason"] == "crashed", "the crash to be noticed")
