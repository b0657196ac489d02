"""What can be seen only where KVM works. `scripts/test nested` runs these."""

import shutil

import pytest

from harness.runtimes import Runtime

FIRECRACKER_DIR = "SANDLOT_FIRECRACKER_DIR"


def test_a_guest_really_runs_under_kvm(sandbox):
    assert "anon_inode:kvm-vm" in [name for name, _ in Runtime(sandbox).descriptors()]
    assert "kvm-clock" in sandbox.run("cat /sys/devices/system/clocksource/*0/available_clocksource")


def test_auto_takes_firecracker_if_it_is_there_and_otherwise_qemu(new_server, backend):
    if backend == "qemu" and shutil.which("firecracker"):
        pytest.skip("Firecracker is on PATH, so auto never takes QEMU here")

    server = new_server(backend="auto", env={FIRECRACKER_DIR: None} if backend == "qemu" else {})

    assert "KVM boots a guest" in server.log()
    assert ("downloads are off" in server.log()) == (backend == "qemu")
    assert server.create().get()["backend"] == backend


def test_a_sandbox_paused_on_qemu_keeps_its_files_when_the_host_gets_firecracker(new_server, backend):
    if backend != "firecracker":
        pytest.skip("runs with the tests of Firecracker")
    server = new_server(backend="qemu", on_shutdown="pause")
    sandbox = server.create(timeout_minutes=60)
    sandbox.write("kept", "written on QEMU")
    server.stop()

    server.start(backend="firecracker", on_shutdown="destroy")

    assert sandbox.read("kept") == "written on QEMU"
    assert (sandbox.get()["backend"], sandbox.get()["memory_lost"]) == ("firecracker", True)
