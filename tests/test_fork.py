"""Forks and named snapshots: a sandbox's memory, processes and disk, copied while it runs."""

import hashlib
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Sandbox, ok, until
from harness.counter import count, start_counter
from harness.disks import mounted
from harness.waiting import CLOCK_SLACK


def test_a_counter_in_memory_goes_on_independently_through_three_generations(sandbox):
    start_counter(sandbox)
    assert count(sandbox) == 1
    family = [sandbox]
    for generation in range(1, 4):
        [child] = family[-1].fork()
        assert count(child) == generation + 1
        family.append(child)

    assert [count(member) for member in family] == [2, 3, 4, 5]
    assert [count(sandbox), count(sandbox), count(family[1])] == [3, 4, 4]


@pytest.mark.slow("qemu")
def test_each_child_has_its_own_identity_and_inherits_the_rest(server):
    source = server.create(env={"COLOUR": "green"}, labels={"run": "7"}, network={"default": "deny"})
    start_counter(source)
    url = source.expose(8000)
    # Long enough that a clock left at the template's or the source's time would show.
    booted = time.time()
    until(lambda: time.time() > booted + 2 * CLOCK_SLACK, "time to pass")

    children = source.fork(count=8, ttl_seconds=1234)

    script = "date +%s.%N; hostname; head -c16 /dev/urandom | base64; echo $COLOUR"
    names, randoms = set(), set()
    for member in [*children, source]:
        before = time.time()
        clock, name, noise, colour = member.run(script).split()
        assert before - CLOCK_SLACK < float(clock) < time.time() + CLOCK_SLACK
        assert colour == "green"
        names.add(name)
        randoms.add(noise)
    assert len(names) == len(randoms) == len({member.id for member in [*children, source]}) == 9
    child = children[0]
    assert child.created["labels"] == {"run": "7"}
    assert child.created["expires_at"] > source.get()["expires_at"]
    assert ok(child.request("GET", "/network"))["default"] == "deny"
    assert ok(child.request("GET", "/ports"))["data"] == []
    assert child.expose(8000) != url


@pytest.mark.slow("qemu")
def test_a_disk_only_fork_has_the_files_and_no_process(sandbox):
    start_counter(sandbox)
    sandbox.run("echo kept > file; echo gone > /dev/shm/memory")

    [child] = sandbox.fork(memory=False)

    assert child.run("cat file; ls /dev/shm; pgrep -c perl || true").split() == ["kept", "0"]
    assert count(sandbox) == 1


@pytest.mark.slow("qemu")
def test_a_grandchild_is_whole_after_its_ancestors_are_gone(sandbox):
    start_counter(sandbox)
    sandbox.run("head -c 3M /dev/urandom > a")
    [child] = sandbox.fork()
    digests = child.run("head -c 3M /dev/urandom > b; sha256sum a b")
    [grandchild] = child.fork()
    sandbox.destroy()
    child.destroy()

    grandchild.post("/pause")
    grandchild.post("/resume")

    assert grandchild.run("sha256sum a b") == digests
    assert count(grandchild) == 1


def test_a_stream_goes_on_through_forks_with_no_gap_and_no_repeat(sandbox):
    command = "i=0; until [ -e stop ]; do echo $((++i)); sleep 0.02; done; echo last $i"
    text, forks = "", 0
    with sandbox.api.stream(
        "POST", sandbox.path + "/exec", json={"command": command, "stream": True, "timeout_ms": 600000}
    ) as reply:
        for line in reply.iter_lines():
            if line.startswith("event:"):
                event = line[6:].strip()
            elif line.startswith("data:") and event == "stdout":
                text += json.loads(line[5:])["data"]
                if forks < 2 and text.count("\n") > 5 * (forks + 1):
                    sandbox.fork()[0].destroy()
                    forks += 1
                    if forks == 2:
                        sandbox.write("stop", "")

    *numbers, last = text.splitlines()
    assert event == "exit"
    assert numbers == [str(number) for number in range(1, int(last.split()[1]) + 1)]


def test_a_command_an_upload_and_a_download_carry_on_through_a_fork(sandbox):
    data = random.Random(1).randbytes(24 << 20)
    raw = {"url": sandbox.path + "/files/raw", "params": {"path": "big"}}

    def upload():
        yield data[: 13 << 20]
        sandbox.fork()[0].destroy()
        yield data[13 << 20 :]

    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(sandbox.run, "touch began; until [ -e stop ]; do sleep 0.1; done; echo done")
        until(lambda: sandbox.exec("test -e began")["exit_code"] == 0, "the command to start")
        ok(sandbox.api.put(**raw, content=upload()))
        with sandbox.api.stream("GET", **raw) as reply:
            chunks = reply.iter_bytes(1 << 20)
            first = b"".join(next(chunks) for _ in range(8))
            sandbox.fork()[0].destroy()
            assert hashlib.sha256(first + b"".join(chunks)).digest() == hashlib.sha256(data).digest()
        sandbox.write("stop", "")
        assert waiting.result() == "done"


@pytest.mark.one_backend
def test_if_some_children_cannot_be_made_none_is_left(new_server):
    server = new_server(max_sandboxes=3)
    source = server.create()

    refusal = ok(source.request("POST", "/fork", json={"count": 5}), 429)

    assert "max_sandboxes" in refusal["error"]["message"]
    assert [sandbox["id"] for sandbox in ok(server.api.get("/sandboxes"))["data"]] == [source.id]
    assert len(list(server.data_dir.glob("slots/*"))) == 1
    assert source.run("echo alive") == "alive"


def test_a_named_snapshot_starts_new_sandboxes_and_rolls_one_back_in_place(server, sandbox):
    url = start_counter(sandbox)
    count(sandbox)
    sandbox.run("echo before > file")
    snapshot = sandbox.post("/snapshots", name="checkpoint")
    sandbox.run("echo after > file; pkill perl")

    restored = sandbox.post("/restore", snapshot_id=snapshot["id"])
    copy = server.create(snapshot_id=snapshot["id"])
    assert [each["name"] for each in ok(server.api.get("/snapshots"))["data"]] == ["checkpoint"]
    ok(server.api.delete(f"/snapshots/{snapshot['id']}"))

    assert restored["id"] == sandbox.id
    assert Sandbox.fetch(url + "/next").text == "2"
    assert [sandbox.run("cat file"), copy.run("cat file"), count(copy)] == ["before", "before", 2]
    ok(server.api.post("/sandboxes", json={"snapshot_id": snapshot["id"]}), 404)


def test_a_snapshot_of_an_idle_sandbox_costs_what_it_used_and_not_its_size(server):
    small, large = (server.create(memory_mib=size).post("/snapshots", name=str(size)) for size in [1024, 4096])

    assert large["size_bytes"] < 2 * small["size_bytes"]
    assert large["size_bytes"] < 400 << 20


@pytest.mark.slow("qemu")
def test_forks_work_on_xfs_with_reflinks(new_server, tmp_path):
    with mounted(tmp_path, "xfs", gib=8) as disk:
        server = new_server(parent=disk)
        source = server.create()
        start_counter(source)
        digest = source.run("head -c 8M /dev/urandom > file; sha256sum file")
        [child] = source.fork()
        source.run("echo changed > file")
        [grandchild] = child.fork()

        assert [count(child), count(grandchild), grandchild.run("sha256sum file")] == [1, 1, digest]
        server.close()
