"""Limits that hold from outside the guest, even against its root."""

from pathlib import Path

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


@pytest.mark.slow("qemu")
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

    # One system call fills it all, which no signal interrupts.
    execution = greedy.exec("""python3 -c 'open("/dev/zero", "rb", 0).read(1500 << 20)'""")

    assert execution["out_of_memory"] and "512 MiB" in execution["message"], execution
    until(lambda: greedy.get()["end_reason"] == "out_of_memory", "the host to end it")
    assert sandbox.run("echo unharmed") == "unharmed"


@pytest.mark.slow("qemu")
def test_a_host_that_runs_out_of_memory_is_named_as_the_cause(new_server):
    server = new_server()
    sandbox = server.create(memory_mib=1024)

    with leaks.memory_capped(server.data_dir, 600 << 20):
        execution = sandbox.exec("""python3 -c 'held = [b"x" * (10 << 20) for _ in range(80)]'""")

    assert (execution["exit_code"], execution["out_of_memory"]) == (None, True), execution
    assert "the host ran out of memory" in execution["message"]
    assert "the host ran out of memory" in sandbox.get()["end_detail"]


@pytest.mark.slow
@pytest.mark.one_backend
def test_a_host_that_stays_at_the_end_of_its_memory_ends_its_largest_sandbox(new_server):
    if len(Path("/proc/swaps").read_text().splitlines()) > 1:
        pytest.skip("this host can swap")
    server = new_server()
    small, large = server.create(), server.create(memory_mib=1024)
    large.run("head -c 200M /dev/zero >/dev/shm/held")
    with leaks.memory_capped(server.data_dir, 1024 << 20):
        used_mib = 1024 - ok(server.api.get("/admin/host"))["memory_available_mib"]

    # Enough that the kernel kills nothing.
    with leaks.memory_capped(server.data_dir, (used_mib + 20) << 20):
        until(lambda: large.get()["end_reason"] == "out_of_memory", "the large one to end")

    assert "the host ran out of memory" in large.get()["end_detail"] and "its largest guest" in server.log()
    assert small.run("echo unharmed") == "unharmed"


@pytest.mark.one_backend
def test_a_host_short_of_memory_refuses_creates_and_says_why(new_server):
    server = new_server()
    server.stop()
    server.start(reserve_memory_mib=1 << 30)

    reply = server.api.post("/sandboxes", json={})

    assert "memory available" in ok(reply, 429)["error"]["message"]
    assert int(reply.headers["retry-after"]) > 0
