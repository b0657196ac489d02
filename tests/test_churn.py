"""Many sandboxes come and go, and the host and the daemon end as they began."""

import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import ok, until
from harness.consistency import query

CONCURRENCY = 32
# More emulated VMs than this can outwait the queue for a restore, and rightly get 429.
VM_CONCURRENCY = 8
RETENTION_SECONDS = 1
# Its five connections open when first needed, each with the file and the journal.
DATABASE_DESCRIPTORS = 13
# The allocator keeps some of what a burst frees.
MEMORY_SLACK_MIB = 16


def cycle(server, number):
    sandbox = server.create()
    sandbox.write("in", str(number))
    assert sandbox.run("cp in out; sleep 600 & seq 2000").endswith("2000")
    assert sandbox.read("out") == str(number)
    if number % 10 == 0:
        assert sandbox.fetch(sandbox.expose(8000)).status_code == 502
        sandbox.post("/pause")
        assert sandbox.fork()[0].destroy()["status"] == "deleted"
    assert sandbox.destroy()["status"] == "deleted"


def churn(server, cycles):
    with ThreadPoolExecutor(CONCURRENCY if server.backend == "gvisor" else VM_CONCURRENCY) as threads:
        list(threads.map(lambda number: cycle(server, number), range(cycles)))
    server.api.close()
    server.api = server.client(server.key)
    server.assert_no_leak()


def memory_mib(pid):
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def descriptors(pid):
    listed = subprocess.run(
        ["find", f"/proc/{pid}/fd", "-type", "l", "-printf", "%l\n"], capture_output=True, text=True
    )
    names = sorted(listed.stdout.splitlines())
    assert sum("sandlot.db" in name for name in names) <= DATABASE_DESCRIPTORS
    return [name for name in names if "sandlot.db" not in name]


def children(pid):
    return subprocess.run(["ps", "-o", "stat=,args=", "--ppid", str(pid)], capture_output=True, text=True).stdout


def files(server):
    names = (os.path.join(folder, name) for folder, below, names in os.walk(server.data_dir) for name in below + names)
    return {name for name in names if "sandlot.db" not in name}


@pytest.mark.timeout(7200)
@pytest.mark.slow
def test_cycles_of_create_work_and_destroy_leave_nothing(new_server, backend, soak, figure):
    if backend != "gvisor" and not soak:
        pytest.skip("a VM makes this take minutes; scripts/soak runs it")
    cycles = 2000 if soak and backend == "gvisor" else 64
    server = new_server(retention=f"{RETENTION_SECONDS}s")
    churn(server, 1)
    server.stop()
    time.sleep(RETENTION_SECONDS)
    server.start()
    until(lambda: not query(server, "SELECT 1 FROM sandboxes"), "the first record to be purged")
    pid, files_before = server.process.pid, files(server)
    churn(server, 1)
    held_before = descriptors(pid)
    churn(server, max(cycles // 10, CONCURRENCY))
    memory = [memory_mib(pid)]

    for _ in range(parts := 4 if cycles > 64 else 1):
        churn(server, cycles // parts)
        memory.append(memory_mib(pid))

    until(lambda: len(descriptors(pid)) <= len(held_before), lambda: f"{descriptors(pid)} to be {held_before}")
    assert children(pid) == ""
    figure(f"{backend}: {cycles} cycles; descriptors {len(held_before)}, then {len(descriptors(pid))}")
    figure(f"{backend}: the daemon's heap in MiB: {', '.join(f'{each:.0f}' for each in memory)}")
    assert memory[-1] <= memory[0] + MEMORY_SLACK_MIB

    # Old records go once a minute, and at a start.
    if not soak:
        server.stop()
        time.sleep(RETENTION_SECONDS)
        server.start()
    tables = ["sandboxes", "executions", "previews", "audit"]
    until(lambda: not any(query(server, f"SELECT 1 FROM {table}") for table in tables), "the records to be purged")
    until(lambda: files(server) <= files_before, lambda: f"these to go: {sorted(files(server) - files_before)[:9]}")
    assert ok(server.api.get("/usage"))["sandbox_seconds"] > 0
