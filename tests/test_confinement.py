"""The process that runs a sandbox is itself confined. These tests read that from /proc, on the host."""

import contextlib
import os
import shutil
import signal
import stat
import subprocess
import time
from pathlib import Path

import pytest

from harness import leaks, until
from harness.runtimes import Runtime, require_vm

NO_CAPABILITIES = ["0000000000000000"]
# Every plain file in the root of a restored runtime.
JAILED_FILES = {
    "firecracker": {"changes", "disk", "firecracker", "firecracker.pid", "memory", "new-state", "root", "state"},
    "qemu": {"disk", "memory", "root", "state"},
    "gvisor": set(),
}


@pytest.fixture
def pair(sandbox):
    """A sandbox and its fork, which have more in common than any other two."""
    return Runtime(sandbox), Runtime(sandbox.fork()[0])


def identity(found):
    return found.st_dev, found.st_ino


def files_under(folder, skip=()):
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if Path(parent, name) not in skip]
        for name in names:
            if stat.S_ISREG((found := Path(parent, name).lstat()).st_mode):
                yield Path(parent, name), found


def test_a_runtime_has_no_privileges_and_a_seccomp_filter(server, pair):
    for runtime in pair:
        status = runtime.fields()
        assert "0" not in status["Uid"] + status["Gid"] + status["Groups"]
        assert [status[kind] for kind in ("CapPrm", "CapEff", "CapAmb")] == [NO_CAPABILITIES] * 3
        for thread in (runtime.proc / "task").iterdir():
            # A worker thread may have ended since the listing.
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                status = runtime.fields(f"task/{thread.name}/status")
                assert (status["Seccomp"], status["NoNewPrivs"]) == (["2"], ["1"]), status["Name"]
        for pid in leaks.processes(server.data_dir, runtime.slot.name):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                assert "\nUid:\t0\t" not in Path(f"/proc/{pid}/status").read_text()
        assert b"SANDLOT" not in (runtime.proc / "environ").read_bytes()


def test_no_two_runtimes_share_a_user_or_a_namespace(pair, backend):
    # gVisor's kernel is `nobody` in a user namespace of its own.
    kinds = ["mnt", "net", *(["user", "ipc"] if backend == "gvisor" else [])]
    for kind in kinds:
        assert len({os.readlink(f"/proc/self/ns/{kind}"), *(runtime.namespace(kind) for runtime in pair)}) == 3, kind
    if backend != "gvisor":
        assert set(pair[0].fields()["Uid"]).isdisjoint(pair[1].fields()["Uid"])


def test_a_runtime_reaches_no_file_of_the_daemon_and_can_write_none_of_another_sandbox(server, pair):
    everything = {identity(found): path for path, found in files_under(server.data_dir)}
    for runtime, other in [pair, reversed(pair)]:
        root = runtime.proc / "root"
        assert set(os.listdir(root)).isdisjoint({"home", "sys", "tmp", "var"})
        # QEMU's libraries, and gVisor's own empty /proc.
        visible = list(files_under(root, skip=[root / "usr", root / "proc"]))
        # gVisor takes a copy of the host's time zone, if it has one.
        names = {str(path.relative_to(root)) for path, _ in visible} - {"etc/localtime"}
        assert names == JAILED_FILES[server.backend]
        own = {identity(found) for _, found in files_under(runtime.slot, skip=[runtime.slot / "jail"])}
        others = {identity(found) for _, found in files_under(other.slot)}
        uid = int(runtime.fields()["Uid"][0])
        for name, found in visible + runtime.descriptors():
            # The jailer makes these two for this jail alone.
            if identity(found) in everything and name not in (root / "firecracker", root / "firecracker.pid"):
                assert identity(found) in own, f"{name} is {everything[identity(found)]}"
            if identity(found) in others:
                assert found.st_uid != uid and not found.st_mode & 0o022, f"{name} is shared and writable"


@pytest.mark.one_backend
def test_no_user_of_the_host_reaches_a_slot_whatever_the_data_directorys_mode(server, sandbox):
    assert stat.S_IMODE(Runtime(sandbox).slot.parent.stat().st_mode) == 0o700


def test_a_vmm_sees_only_the_devices_it_needs_and_no_writable_part_of_the_host(backend, request):
    require_vm(backend)
    runtime = Runtime(request.getfixturevalue("sandbox"))
    devices = {path.name for path in (runtime.proc / "root/dev").rglob("*") if not path.is_dir()}
    assert "tun" in devices and devices <= {"kvm", "null", "tun", "urandom", "userfaultfd"}
    mounts = [line.split() for line in (runtime.proc / "mountinfo").read_text().splitlines()]
    assert {mount[4] for mount in mounts if "ro" not in mount[5].split(",")} <= {"/", "/dev"}
    assert str(runtime.slot.name) in next(mount[3] for mount in mounts if mount[4] == "/")


def test_a_flooded_console_is_cut_back(sandbox, backend):
    console = Runtime(sandbox).slot / "console.log"
    # A serial port is slow, so start close to the limit of 1 MiB.
    with console.open("ab") as log:
        log.write(b"earlier output\n" * (((1 << 20) - console.stat().st_size) // 15 - 1))

    sandbox.run("yes flood | head -c 20000 >/proc/1/fd/2", user="root")

    if backend == "gvisor":
        assert b"flood" not in console.read_bytes()
    else:
        until(lambda: console.stat().st_size < 64 << 10, "the console to be trimmed")
        # A trim empties the file before it writes the tail back.
        until(lambda: b"flood" in console.read_bytes(), "its tail to be kept")
    assert sandbox.run("echo alive") == "alive"


def test_a_vms_console_is_bounded_while_the_server_is_down(backend, new_server):
    require_vm(backend)
    server = new_server(on_shutdown="keep")
    sandbox = server.create()
    console = Runtime(sandbox).slot / "console.log"
    sandbox.exec("exec yes flood >/proc/1/fd/2", user="root", background=True)
    server.kill()
    # A serial port is slow, so start close to the bound of 2 MiB.
    with console.open("ab") as log:
        log.write(bytes((2 << 20) - (64 << 10) - console.stat().st_size))

    until(lambda: console.stat().st_size >= 2 << 20, "the guest to fill its console")

    assert shutil.disk_usage(console).free == 0 and console.stat().st_size == 2 << 20
    server.start()
    assert sandbox.run("pkill yes; echo alive", user="root") == "alive"


def test_a_kernel_panic_ends_the_sandbox_with_the_end_of_its_console(backend, request):
    require_vm(backend)
    sandbox = request.getfixturevalue("sandbox")
    sandbox.request("POST", "/exec", json={"command": "echo c >/proc/sysrq-trigger", "user": "root"})

    until(lambda: sandbox.get().get("end_reason") == "crashed", "the sandbox to end")
    assert "Kernel" in sandbox.get()["end_detail"]


@pytest.mark.one_backend
def test_a_silent_guest_is_not_ended_while_its_disk_still_grows(new_server):
    sandbox = new_server(unresponsive_after="4s").create()
    sandbox.exec("sleep 600", background=True)
    runtime = Runtime(sandbox)
    [disk] = [file for name in ["write-layer", "disk", "disk.img"] if (file := runtime.slot / name).is_file()]

    os.kill(runtime.pid, signal.SIGSTOP)
    # For longer than the 5 s until it is next asked, and the 4 s after.
    for step in range(1, 12):
        subprocess.run(["fallocate", "--keep-size", "--length", f"{step * 16}M", disk], check=True)
        time.sleep(1)
    os.kill(runtime.pid, signal.SIGCONT)

    assert sandbox.run("echo alive") == "alive"


@pytest.mark.slow("qemu")
def test_a_runtime_that_stops_answering_is_killed_and_its_console_quoted(new_server):
    sandbox = new_server(unresponsive_after="10s").create()
    sandbox.exec("sleep 600", background=True)
    runtime = Runtime(sandbox)
    with (runtime.slot / "console.log").open("a") as console:
        console.write("its last words\n")

    os.kill(runtime.pid, signal.SIGSTOP)

    until(lambda: sandbox.get().get("end_reason") == "unresponsive", "the sandbox to end")
    assert "its last words" in sandbox.get()["end_detail"]
    sandbox.server.assert_no_leak()
