"""Pause, resume and waking, and what a failed snapshot leaves."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import datetime

import pytest

from harness import Sandbox, leaks, ok, until
from harness.accounts import clear_account, new_account, refused
from harness.books import PER_SECOND, credit
from harness.counter import count, start_counter
from harness.disks import mounted
from harness.waiting import CLOCK_SLACK, STALL

DAY = 86_400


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


@pytest.mark.slow("qemu")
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


def seconds_until(moment):
    return datetime.fromisoformat(moment).timestamp() - time.time()


@pytest.mark.one_backend
def test_the_owners_pause_stops_the_clock_and_an_idle_one_does_not(server):
    kept = server.create(ttl_seconds=STALL + 5)
    paused = kept.post("/pause")
    late, forgotten = (server.create(ttl_seconds=STALL + 5, idle_pause_seconds=1) for _ in range(2))
    assert (paused["expires_at"], paused["pause_reason"]) == (None, "requested")
    assert seconds_until(paused["kept_until"]) == pytest.approx(30 * DAY, abs=60)
    until(lambda: late.get()["pause_reason"] == "idle", "the idle pause")
    assert late.get()["expires_at"] == late.created["expires_at"] and late.post("/pause")["expires_at"] is None

    until(lambda: forgotten.get()["end_reason"] == "expired", "the deadline of the one that was not paused by hand")

    assert kept.get() == kept.post("/pause") == paused and late.get()["status"] == "paused"
    extended = kept.post("/extend", additional_seconds=600)
    assert extended["seconds_left"] == paused["seconds_left"] + 600 and extended["kept_until"] > paused["kept_until"]
    asked = time.time()
    resumed = kept.post("/resume")
    assert (resumed["kept_until"], resumed["seconds_left"], resumed["pause_reason"]) == (None, None, None)
    deadline = datetime.fromisoformat(resumed["expires_at"]).timestamp()
    assert asked - 1 < deadline - extended["seconds_left"] < time.time() + 1


@pytest.mark.one_backend
def test_a_visitor_wakes_a_paused_sandbox_but_cannot_use_up_its_time(server):
    sandbox = server.create(ttl_seconds=2 * STALL)
    url = start_counter(sandbox)
    left = sandbox.post("/pause")["seconds_left"]

    assert sandbox.fetch(url + "/next").text == "1"

    until(lambda: sandbox.get()["seconds_left"] == left, "it to be paused again at its deadline")
    until(lambda: sandbox.fetch(url).status_code != 200, "visitors to be turned away")
    assert sandbox.get()["status"] == "paused"
    sandbox.post("/resume")
    assert sandbox.fetch(url + "/next").text == "2"


@pytest.mark.one_backend
def test_the_owners_pause_reserves_no_credit_and_a_resume_needs_it_back(server):
    user = new_account(server, credit_usd=0.1)
    sandbox = user.create(timeout_minutes=60)
    spent = PER_SECOND * sandbox.post("/pause")["running_seconds"]
    assert (credit(user), user.get("/usage")["reserved_usd"]) == (100_000 - spent, 0)
    other = user.create(timeout_minutes=60)

    refused(sandbox.request("POST", "/exec", json={"command": "true"}), 402, "stays paused")

    assert sandbox.get()["status"] == "paused"
    spent = PER_SECOND * other.destroy()["running_seconds"]
    assert sandbox.run("echo awake") == "awake"
    assert credit(user) == pytest.approx(100_000 - spent - 3600 * PER_SECOND, abs=PER_SECOND)
    clear_account(server, user.id)


@pytest.mark.one_backend
def test_a_paused_sandbox_ends_at_kept_until_which_is_never_before_its_deadline(new_server):
    server = new_server(keep_paused="1s")
    long, brief = server.create(timeout_minutes=60), server.create(ttl_seconds=STALL + 2)
    folder = server.pause_and_locate(brief)
    assert long.post("/pause")["kept_until"] == long.created["expires_at"]
    server.kill()
    server.start()

    until(lambda: brief.get()["end_reason"] == "expired", "its end")

    until(lambda: not folder.exists(), "its snapshot to go")
    assert (long.get()["status"], long.get()["expires_at"]) == ("paused", None)


@pytest.mark.slow("qemu")
def test_a_snapshot_that_fills_the_disk_leaves_the_source_running(backend, new_server, tmp_path):
    with mounted(tmp_path, "ext4", gib=4) as disk:
        # No reserve, so that the snapshot is begun and fails midway.
        server = new_server(parent=disk, reserve_disk_mib=0)
        sandbox = server.create()
        start_counter(sandbox)
        # More than the room that is left, with the 64 MiB that the server keeps. A VM's own memory is nearly that much.
        sandbox.run(f"head -c {120 if backend == 'gvisor' else 40}M /dev/urandom > /dev/shm/ballast; sync")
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


@pytest.mark.slow("qemu")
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

    shown = sandbox.get()
    assert (shown["pause_reason"], shown["expires_at"]) == ("server", sandbox.created["expires_at"])
    assert Sandbox.fetch(url + "/next").text == "2"


@pytest.mark.one_backend
def test_a_shutdown_whose_pause_does_not_fit_names_the_sandbox_and_fails(new_server, tmp_path):
    with mounted(tmp_path, "ext4", gib=4) as disk:
        server = new_server(parent=disk, reserve_disk_mib=0, on_shutdown="pause")
        sandbox = server.create()
        # More than the 16 MiB left free plus the 64 MiB that the server gives up when the disk fills.
        sandbox.run("head -c 120M /dev/urandom > /dev/shm/ballast")
        with (disk / "filler").open("wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(disk).free - (16 << 20))

        server.process.terminate()

        assert server.process.wait(300) == 1
        assert f"{sandbox.id} is still running" in server.log()
        (disk / "filler").unlink()
        server.start(on_shutdown="destroy")
        assert sandbox.run("stat -c %s /dev/shm/ballast") == str(120 << 20)
        server.close()


@pytest.mark.one_machine
def test_a_guest_that_is_slow_to_give_its_metrics_holds_nothing_else_up(server, sandbox):
    snapshot = sandbox.post("/snapshots")["id"]
    os.kill(server.slot(sandbox.id)[1]["pid"], signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        metrics = threads.submit(sandbox.request, "GET", "/metrics")
        # Time for it to arrive. It cannot be answered.
        assert not wait([metrics], 1).done

        # A roll-back takes the same turn as commands and pauses, and needs nothing from the stopped guest.
        sandbox.post("/restore", snapshot_id=snapshot)

        assert ok(metrics.result())["status"] == "running"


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


@pytest.mark.one_backend
def test_a_deadline_can_pause_and_the_next_call_gives_another_term(server):
    def paused_by_deadline():
        return until(lambda: (now := sandbox.get())["pause_reason"] == "deadline" and now, "the deadline's pause")

    user = new_account(server, credit_usd=1)
    sandbox = user.create(ttl_seconds=2, on_deadline="pause")
    for terms in [1, 2]:
        paused = paused_by_deadline()
        assert (paused["status"], paused["expires_at"], paused["seconds_left"]) == ("paused", None, 2)
        assert datetime.fromisoformat(paused["kept_until"]).timestamp() > time.time() + 29 * DAY
        # On a busy machine a write may outlast a term, and begin another.
        assert paused["running_seconds"] in range(2 * terms, 2 * STALL, 2)
        assert credit(user) == 1_000_000 - paused["running_seconds"] * PER_SECOND
        sandbox.write(f"term{terms}", "kept")

    sandbox.post("/extend", additional_minutes=10)
    assert sandbox.run("cat term1 term2") == "keptkept"
    clear_account(server, user.id)


@pytest.mark.one_backend
def test_a_deadline_that_passes_while_the_server_is_down_pauses_too(new_server):
    server = new_server(on_shutdown="pause")
    sandbox = server.create(ttl_seconds=3, on_deadline="pause")
    sandbox.write("file", "kept")
    server.stop()
    deadline = datetime.fromisoformat(sandbox.created["expires_at"]).timestamp()
    until(lambda: time.time() > deadline, "the deadline to pass")

    server.start(on_shutdown="destroy")

    assert sandbox.read("file") == "kept"


@pytest.mark.one_backend
def test_a_month_can_be_asked_for_at_once_but_terms_cannot_pass_an_accounts_limit(server):
    created = server.create(ttl_seconds=30 * DAY).created
    assert (created["timeout_minutes"], created["on_deadline"]) == (30 * 24 * 60, "destroy")
    refused(server.api.post("/sandboxes", json={"on_deadline": "sleep"}), 400, "on_deadline")
    limited = new_account(server, credit_usd=1, limits={"max_lifetime_seconds": 3600})
    refused(limited.api.post("/sandboxes", json={"on_deadline": "pause"}), 403, "max_lifetime_seconds")
