"""Forks of a VM share a large disk, also where the host has no reflinks."""

import json
import os
import signal
from pathlib import Path

import pytest

from harness import until
from harness.disks import fill, mounted
from harness.runtimes import Runtime, disk_mib, require_vm

LARGE_MIB = 48
# Perl writes quickly under emulation, and no two mebibytes are the same.
FILL = f"perl -e 'syswrite STDOUT, sprintf(q(%16d), $_) x 65536 for 1..{LARGE_MIB}' >large && sync"


@pytest.fixture
def on_ext4(backend, new_server, tmp_path):
    require_vm(backend)
    with mounted(tmp_path, "ext4", gib=8) as disk:
        server = new_server(parent=disk)
        yield server
        server.close()


def with_large_file(server):
    sandbox = server.create()
    sandbox.run(FILL)
    return sandbox


def on_disk(sandbox, name="large"):
    """Its checksum, read past the guest's cache."""
    return sandbox.run(f"sync && dd if={name} iflag=direct bs=1M status=none | cksum")


def stored_mib(*sandboxes):
    """A file that several of them share counts once."""
    paths = [path for sandbox in sandboxes for path in Runtime(sandbox).slot.glob("stack/*")]
    return sum(map(disk_mib, {path.stat().st_ino: path for path in paths}.values()))


def disk_server(sandbox):
    """Its folder in /proc."""
    stack = Runtime(sandbox).slot / "stack"
    found = (proc for proc in Path("/proc").glob("[0-9]*") if os.access(proc / "root/disk.map", os.F_OK))
    return next(proc for proc in found if (proc / "root").samefile(stack))


def test_forks_share_a_large_disk_and_each_keeps_its_own_changes(on_ext4):
    parent = with_large_file(on_ext4)
    original = on_disk(parent)
    first, second = parent.fork(count=2)
    assert not any((Runtime(each).slot / "disk").exists() for each in [parent, first, second])
    assert LARGE_MIB < stored_mib(parent, first, second) < 1.5 * LARGE_MIB

    for sandbox in parent, first:
        sandbox.run(f"echo {sandbox.id} | dd of=large bs=1M seek=7 conv=notrunc")
    changed = [on_disk(parent), on_disk(first)]
    assert len({original, *changed}) == 3 and on_disk(second) == original

    on_ext4.kill()
    on_ext4.start()
    [grandchild] = first.fork()
    first.destroy()
    assert [on_disk(parent), on_disk(grandchild), on_disk(second)] == [*changed, original]


@pytest.mark.slow("qemu")
def test_a_kept_snapshot_of_a_shared_disk_is_one_plain_file_that_boots(on_ext4):
    [child] = with_large_file(on_ext4).fork()
    child.run("echo child >>large")
    expected = on_disk(child)
    assert stored_mib(child) > LARGE_MIB

    folder = on_ext4.pause_and_locate(child)
    assert [path.name for path in folder.glob("disk*")] == ["disk"]
    maker = json.loads((folder / "maker.json").read_text()) | {"cpu": "another model"}
    (folder / "maker.json").unlink()
    (folder / "maker.json").write_text(json.dumps(maker))

    assert child.post("/resume")["memory_lost"] is True
    assert on_disk(child) == expected


@pytest.mark.slow("qemu")
def test_only_an_unprivileged_server_can_reach_the_shared_layers(on_ext4):
    [child] = with_large_file(on_ext4).fork()
    runtime = Runtime(child)
    user = runtime.fields()["Uid"]
    server = disk_server(child)
    status = dict(line.split(":\t", 1) for line in (server / "status").read_text().splitlines() if ":\t" in line)
    assert status["Uid"].split() == user and int(status["CapPrm"], 16) == 0
    shared = [path.stat() for path in runtime.slot.glob("stack/*") if path.stat().st_nlink > 1]
    assert shared and all(layer.st_uid == 0 and not layer.st_mode & 0o022 for layer in shared)
    with pytest.raises(PermissionError):
        (runtime.proc / "root/disk").stat()


@pytest.mark.slow("qemu")
def test_what_a_guest_deletes_goes_back_to_the_host_once_no_fork_has_it(on_ext4, backend):
    if backend == "firecracker":
        pytest.skip("Firecracker does not pass on what a guest deletes")
    parent = with_large_file(on_ext4)
    parent.run("cp /usr/bin/bash kept")
    expected = on_disk(parent, "kept")
    parent.fork()[0].destroy()
    assert stored_mib(parent) > LARGE_MIB

    parent.run("rm large && sync")

    until(lambda: stored_mib(parent) < LARGE_MIB / 2, "the host to get the space back")
    assert on_disk(parent, "kept") == expected


@pytest.mark.slow("qemu")
def test_a_guest_whose_disk_server_is_killed_ends_with_the_cause_and_its_parent_runs_on(on_ext4):
    parent = with_large_file(on_ext4)
    expected = on_disk(parent)
    [child] = parent.fork()

    os.kill(int(disk_server(child).name), signal.SIGKILL)

    until(lambda: child.get()["end_reason"] == "crashed", "the child to end")
    assert "serves its disk" in str(child.get()) and on_disk(parent) == expected


@pytest.mark.slow("qemu")
def test_a_full_host_disk_costs_a_shared_disk_no_write(on_ext4, backend):
    if backend == "firecracker":
        pytest.skip("Firecracker fails a write that meets the full disk before the server has held its guest")
    [child] = with_large_file(on_ext4).fork()
    expected, filler = on_disk(child), on_ext4.folder / "filler"
    copying = child.exec("for _ in $(seq 6); do dd if=large of=copy bs=1M oflag=direct || exit; done", background=True)

    fill(filler)
    until(lambda: child.request("GET", "/files", params={"path": "/etc/hostname"}).status_code == 503, "a hold")
    filler.unlink()

    finished = f"/executions/{copying['id']}"
    until(lambda: on_ext4.api.get(finished).json().get("exit_code") == 0, "the copies to be made")
    assert on_disk(child, "copy") == expected
