"""Sandboxes outlive the daemon."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Sandbox, leaks, ok, until
from harness.counter import count, start_counter


@pytest.mark.slow("qemu")
def test_sandboxes_are_adopted_or_reaped_with_a_reason_after_a_kill(new_server):
    server = new_server()
    busy, idle, dying, rebooted = (server.create() for _ in range(4))
    url = start_counter(busy)
    count(busy)
    idle.write("file", "kept")
    extended = idle.post("/extend", additional_minutes=30)["expires_at"]
    expiring = server.create(ttl_seconds=5)

    server.kill()
    server.kill_runtime(*server.slot(dying.id))
    folder, claim = server.slot(rebooted.id)
    (folder / "claim.json").write_text(json.dumps({**claim, "boot_id": "an earlier boot"}))
    server.start()

    assert Sandbox.fetch(url + "/next").text == "2"
    assert [idle.read("file"), idle.get()["expires_at"]] == ["kept", extended]
    assert count(busy.fork()[0]) == 3
    ended = [dying, rebooted, expiring]
    until(lambda: all(sandbox.get()["end_reason"] for sandbox in ended), "three sandboxes to end")
    assert [sandbox.get()["end_reason"] for sandbox in ended] == ["crashed", "host_restarted", "expired"]
    server.clear()


def test_a_kill_during_creates_leaks_nothing(new_server):
    server = new_server()
    with ThreadPoolExecutor(6) as threads:
        for _ in range(6):
            threads.submit(server.create)
        until(lambda: len(leaks.mounts(server.data_dir)) >= 2, "the creates to begin")
        server.kill()
    server.start()

    listed = ok(server.api.get("/sandboxes"))["data"]
    assert all(Sandbox(server, sandbox).run("echo alive") == "alive" for sandbox in listed)
    until(lambda: len(list(server.data_dir.glob("slots/*"))) == len(listed), "the unfinished ones to be reaped")
    server.clear()


@pytest.mark.one_backend
def test_on_shutdown_keep_leaves_them_running_and_destroy_does_not(new_server):
    server = new_server(on_shutdown="keep")
    sandbox = server.create()
    pid = server.slot(sandbox.id)[1]["pid"]

    server.stop()
    assert pid in leaks.processes(server.data_dir)
    server.start(on_shutdown="destroy")
    assert sandbox.run("echo alive") == "alive"
    server.stop()
    assert leaks.find(server.data_dir) == {}
    server.start()

    assert sandbox.get()["status"] == "deleted"


def test_a_killed_runtime_ends_its_sandbox_and_the_command_in_it(server, sandbox):
    with ThreadPoolExecutor() as threads:
        command = threads.submit(
            sandbox.request, "POST", "/exec", json={"command": "touch began; sleep 500", "timeout_ms": 600000}
        )
        until(lambda: sandbox.exec("test -e began")["exit_code"] == 0, "the command to start")
        server.kill_runtime(*server.slot(sandbox.id))

        assert "crashed" in command.result().text
    # Calls hear of an ending before it is stored.
    assert until(lambda: sandbox.get()["end_reason"], "the ending to be stored") == "crashed"


def test_a_guest_that_does_not_answer_holds_up_neither_a_restart_nor_its_destruction(server, sandbox):
    os.kill(server.slot(sandbox.id)[1]["pid"], signal.SIGSTOP)
    server.kill()
    server.start()

    assert sandbox.destroy()["status"] == "deleted"
    assert leaks.processes(server.data_dir) == []
