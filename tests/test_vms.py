"""What only the VM backends do: a Linux kernel for each sandbox, and memory that is a file."""

import hashlib
import json
import os

import pytest

from harness import until
from harness.runtimes import Runtime, disk_mib, require_vm


@pytest.fixture(autouse=True)
def _vms_only(backend):
    require_vm(backend)


def snapshot_folder(sandbox):
    return sandbox.server.data_dir / "snapshots" / sandbox.post("/snapshots")["id"]


def hold(sandbox, mib):
    """Fills memory with something other than zeros, which a snapshot would leave out."""
    sandbox.run(f"perl -e '$mib = q(x) x (1 << 20); syswrite STDOUT, $mib for 1..{mib}' >/dev/shm/held")


def test_a_guest_runs_its_own_linux_on_a_layered_root(sandbox):
    release, clock = sandbox.run("uname -r; cat /sys/devices/system/clocksource/*0/current_clocksource").split()
    assert release.endswith("cloud-amd64") and clock in ("tsc", "kvm-clock")
    # Renaming a folder of the image is what a plain overlay refuses.
    sandbox.run("perl -e 'rename q(/usr/share/doc), q(/usr/share/moved) or die $!'", user="root")


def test_children_share_the_memory_that_they_have_not_changed(sandbox):
    hold(sandbox, 64)
    children = sandbox.fork(count=2)
    for child in children:
        assert "64+0 records in" in child.exec("dd if=/dev/shm/held of=/dev/null bs=1M")["stderr"]

    for runtime in map(Runtime, children):
        if runtime.slot.joinpath("memory").stat().st_uid != 0:
            pytest.skip("QEMU before 8.2 needs a copy of the memory for each guest")
        assert runtime.memory_mib("Shared_Clean") + runtime.memory_mib("Shared_Dirty") > 64
        assert runtime.memory_mib("Anonymous") < 64 + 32


def test_a_snapshot_holds_the_memory_in_use_and_not_the_whole_size(sandbox):
    idle = snapshot_folder(sandbox) / "memory"
    hold(sandbox, 48)
    busy = snapshot_folder(sandbox) / "memory"

    size_mib = sandbox.created["resources"]["memory_mib"]
    assert idle.stat().st_size == size_mib << 20 and disk_mib(idle) < min(400, size_mib / 2)
    assert 30 < disk_mib(busy) - disk_mib(idle) < 150


def test_a_guest_never_changes_the_snapshot_that_it_started_from(sandbox):
    folder = snapshot_folder(sandbox)

    def state():
        files = {path.name: path.stat() for path in folder.iterdir()}
        return {name: (found.st_mtime_ns, found.st_blocks, found.st_uid) for name, found in files.items()}

    before = state()
    clone = sandbox.server.create(snapshot_id=folder.name)
    clone.run("head -c 1M /dev/urandom | tee /dev/shm/noise >noise && sync")
    clone.fork()
    assert state() == before


def test_memory_made_on_another_cpu_is_left_behind_and_the_disk_boots(sandbox):
    noise = os.urandom(3000).hex()
    sandbox.write("kept", noise)
    sandbox.exec("sleep 600", background=True)
    until(lambda: "sleep" in sandbox.processes(), "the command to start")
    maker = sandbox.server.pause_and_locate(sandbox) / "maker.json"
    edited = json.dumps(json.loads(maker.read_text()) | {"cpu": "another model"})
    # The file is linked to the template's.
    maker.unlink()
    maker.write_text(edited)

    assert sandbox.post("/resume")["memory_lost"] is True

    assert sandbox.run("sha256sum <kept").split()[0] == hashlib.sha256(noise.encode()).hexdigest()
    assert "sleep" not in sandbox.processes()
    assert sandbox.fork()[0].read("kept") == noise


def test_what_a_guest_frees_goes_back_to_the_host(sandbox, backend):
    """Memory on Firecracker, disk on QEMU: neither VMM can do both."""
    runtime = Runtime(sandbox)
    place, used = {
        "firecracker": ("/dev/shm/large", lambda: runtime.memory_mib("Anonymous")),
        "qemu": ("large", lambda: disk_mib(runtime.slot / "disk")),
    }[backend]
    before = used()
    sandbox.run(f"dd if=/dev/zero of={place} bs=1M count=128 && sync")
    full = used()
    assert full > before + 90

    sandbox.run(f"rm {place} && sync")

    until(lambda: used() < full - 64, lambda: f"the host to get some of {used()} MiB back")


def test_the_guest_kernel_reports_no_fault_when_all_its_memory_is_used(server):
    sandbox = server.create(memory_mib=256)

    # The page cache reaches every free page, those that held the initrd too.
    sandbox.run("dd if=/dev/zero of=/tmp/fill bs=4M count=64")

    assert "BUG" not in sandbox.run("dmesg", user="root")
