"""The host's data disk fills up, and nothing is lost."""

import contextlib
import hashlib
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Server, disks, ok, until
from harness.accounts import refused
from harness.consistency import assert_consistent, settled

CONTENT = random.Random(1).randbytes(20 << 20)
DIGEST = hashlib.md5(CONTENT).hexdigest()


@pytest.fixture
def disk(tmp_path):
    with disks.mounted(tmp_path, "ext4", 4) as disk:
        yield disk


@pytest.fixture
def server(backend, disk, tmp_path):
    server = Server(backend, parent=disk)
    server.log_file = tmp_path / "log"
    server.log_file.touch()
    with contextlib.closing(server):
        yield server.start()
        print(server.log()[-8000:])
        (disk / "filler").unlink(missing_ok=True)


def health(server):
    return server.api.get(f"{server.url}/healthz")


def upload(sandbox, path):
    return sandbox.request("PUT", "/files/raw", params={"path": path}, content=CONTENT)


def is_held(sandbox):
    reply = sandbox.request("GET", "/files", params={"path": "/etc/hostname"})
    return not reply.is_success and refused(reply, 503, "disk is full")


def stored_digest(sandbox, path):
    """Read from the host's disk, and not from a cache on the way to it."""
    os.sync()
    sandbox.post("/pause")
    sandbox.run("sync; echo 3 2>/dev/null >/proc/sys/vm/drop_caches; true", user="root")
    return sandbox.run(f"md5sum <{path}").split()[0]


@pytest.mark.one_backend
def test_a_full_data_disk_gives_clear_errors_and_recovers(server, disk):
    kept, doomed, paused = server.create(), server.create(), server.create()
    for sandbox in (kept, paused):
        sandbox.write("file", "kept")
    paused.post("/pause")
    disks.fill(disk / "filler")

    refused(health(server), 503, "disk is full")
    refused(server.api.post("/sandboxes"), 503, "disk is full")
    for sandbox, route in [(kept, "/fork"), (kept, "/snapshots"), (paused, "/resume")]:
        refused(sandbox.request("POST", route), 503, "disk is full")
    destroyed = doomed.request("DELETE")
    assert destroyed.is_success or refused(destroyed, 503, "disk is full")
    until(lambda: len(list(server.data_dir.glob("slots/*"))) == 1, "a destroy to need no room")

    (disk / "filler").unlink()
    ok(health(server))
    assert set(settled(server)) == {kept.id, paused.id}
    for sandbox in (kept, paused, kept.fork()[0]):
        assert sandbox.run("cat file") == "kept"
    assert_consistent(server)


@pytest.mark.slow("qemu")
@pytest.mark.parametrize("to_the_last_block", [False, True])
def test_a_write_on_a_full_disk_waits_or_fails_and_what_was_acknowledged_stays(server, disk, to_the_last_block):
    sandbox = server.create()
    ok(upload(sandbox, "before"))
    disks.fill(disk / "filler")
    if to_the_last_block:
        until(lambda: "data disk is full" in server.log(), "the server to give up its ballast")
        os.sync()
        until(lambda: disks.fill(disk / "filler") or is_held(sandbox), "the guest to be held")

    copy = {"command": "dd if=before of=copied bs=1M conv=fsync", "timeout_ms": 300_000}
    with ThreadPoolExecutor() as threads:
        copying = threads.submit(sandbox.request, "POST", "/exec", json=copy)
        uploaded = upload(sandbox, "uploaded")
        # Whatever the host still caches meets the full disk now.
        os.sync()
        (disk / "filler").unlink()
        copied = copying.result()

    assert uploaded.is_success or refused(uploaded, 503, "disk is full")
    if not copied.is_success:
        refused(copied, 503, "disk is full")
        assert sandbox.exec("test -e copied")["exit_code"] == 1, "a command that was refused has run"
    acknowledged = ["before"] + ["uploaded"] * uploaded.is_success
    acknowledged += ["copied"] * (copied.is_success and copied.json()["exit_code"] == 0)
    assert [stored_digest(sandbox, path) for path in acknowledged] == [DIGEST] * len(acknowledged)


@pytest.mark.slow("qemu")
def test_a_guest_that_fills_the_disk_waits_and_leaves_room_for_the_others(server, disk):
    writer, neighbour = server.create(), server.create()
    disks.fill(disk / "filler", leave_mib=300)

    script = """import sys; [sys.stdout.buffer.write(b"x" * 2**20) for _ in range(400)]"""
    writing = writer.exec(f"python3 -c '{script}' >big; sync; md5sum <big", background=True)

    until(lambda: is_held(writer), "the writer to be held")
    assert shutil.disk_usage(disk).free > 32 << 20
    assert neighbour.run("echo kept >file; cat file") == "kept"
    ok(server.api.post("/keys", json={"name": "the database has room"}))
    neighbour.post("/pause")

    (disk / "filler").unlink()
    path = f"/executions/{writing['id']}"
    written = until(lambda: (now := ok(server.api.get(path)))["status"] != "running" and now, "the write to end", 500)
    assert written["stdout"].split()[0] == hashlib.md5(b"x" * (400 << 20)).hexdigest()
