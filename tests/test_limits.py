"""Limits that hold from outside the guest, even against its root."""

import pytest

from harness import leaks, ok, until


def host_setting(server, sandbox, *names):
    """The first of these control group files that the host's cgroup version has."""
    slot = server.slot(sandbox.id)[0].name
    files = [group / name for name in names for group in leaks.cgroups(server.data_dir) if group.name == slot]
    return next(file.read_text().split()[0] for file in files if file.exists())


def test_a_guest_sees_its_own_size_and_the_host_holds_it_to_that(server):
    sandbox = server.create(cpus=1, memory_mib=512, disk_gib=1)

    cpus, memory_kib = sandbox.run("nproc; awk '/MemTotal/ {print $2}' /proc/meminfo").split()

    assert cpus == "1"
    assert 400 << 10 < int(memory_kib) <= 512 << 10
    assert host_setting(server, sandbox, "cpu.max", "cpu.cfs_quota_us") == "100000"
    assert 512 << 20 < int(host_setting(server, sandbox, "memory.max", "memory.limit_in_bytes")) < 1536 << 20
    assert int(host_setting(server, sandbox, "pids.max")) < 10_000


def test_root_cannot_write_past_the_disk_size(server):
    sandbox = server.create(cpus=1, memory_mib=512, disk_gib=1)

    execution = sandbox.exec("dd if=/dev/zero of=/big bs=4M count=400", user="root")

    assert "No space left" in execution["stderr"]
    assert 800 << 20 < int(sandbox.run("stat -c %s /big")) <= 1 << 30
    assert sandbox.run("rm /big && echo room > /file && cat /file", user="root") == "room"


@pytest.mark.one_backend
def test_memory_that_the_agent_cannot_take_back_ends_only_that_sandbox(server, sandbox):
    if server.backend != "gvisor":
        pytest.skip("a VM cannot touch more memory than it was given")
    greedy = server.create(cpus=1, memory_mib=512, disk_gib=1)

    # One system call that fills it all: MAP_PRIVATE, MAP_ANONYMOUS and MAP_POPULATE, which a current
    # gVisor ignores above 1 GiB.
    script = 'python3 -c "import mmap; mmap.mmap(-1, 1 << 30, flags=0x8022)"'
    greedy.request("POST", "/exec", json={"command": script, "user": "root"})

    until(lambda: greedy.get()["end_reason"] == "out_of_memory", "the host to end it")
    assert sandbox.run("echo unharmed") == "unharmed"


@pytest.mark.one_backend
def test_a_host_short_of_memory_refuses_creates_and_says_why(new_server):
    server = new_server()
    server.stop()
    server.start(reserve_memory_mib=1 << 30)

    reply = server.api.post("/sandboxes", json={})

    assert "memory available" in ok(reply, 429)["error"]["message"]
    assert int(reply.headers["retry-after"]) > 0
