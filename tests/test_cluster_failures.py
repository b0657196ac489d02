"""A cluster loses nothing that it has acknowledged, but what ran on a lost node."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import httpx
import pytest

from harness import Sandbox, ok, until
from harness.accounts import new_account, refused
from harness.books import assert_books_balance, credit
from harness.cluster import MAX_SANDBOXES, node
from harness.counter import count, start_counter
from harness.database import records
from harness.waiting import PATIENCE
from local.client import BUILD_SECONDS, acquire, archive, download
from test_executions import GATE, WAIT, look, stream, text
from test_serve import refusal


class Work:
    """A sandbox with a count in its memory, a preview, and a command that is under way."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.url = start_counter(sandbox)
        self.count = count(sandbox)
        self.command = sandbox.exec(f"echo one; {GATE}; echo two; exit 5", background=True)
        assert text(sandbox, self.command, **WAIT)["data"] == "one\n"

    def assert_goes_on(self):
        self.count += 1
        assert Sandbox.fetch(self.url + "/next").text == str(self.count)
        self.sandbox.write("go", "")
        ended = look(self.sandbox, self.command, **WAIT)
        assert (ended["exit_code"], ended["stdout"]) == (5, "one\ntwo\n")


@pytest.fixture
def user(ingress):
    return new_account(ingress, credit_usd=5)


@contextlib.contextmanager
def broken(harm, mend, *arguments):
    try:
        harm(*arguments)
        yield
    finally:
        mend(*arguments)


@contextlib.contextmanager
def repeating(*calls):
    """Makes each call again and again, from before the block until after it. One that raises fails the test."""
    over, under_way = threading.Event(), threading.Barrier(len(calls) + 1, timeout=PATIENCE)

    def repeat(call):
        try:
            call()
        finally:
            under_way.wait()
        while not over.wait(0.05):
            call()

    with ThreadPoolExecutor(len(calls)) as threads:
        repeats = [threads.submit(repeat, call) for call in calls]
        try:
            under_way.wait()
            yield
        finally:
            over.set()
    for each in repeats:
        each.result()


def ended(sandbox):
    return until(lambda: (now := sandbox.get())["deleted_at"] and now, lambda: f"it to end: {sandbox.get()}")


def let_pass(seconds):
    later = time.monotonic() + seconds
    until(lambda: time.monotonic() > later, "time to pass", seconds + 1)


def settle(user):
    for each in user.get("/sandboxes", limit=100)["data"]:
        Sandbox(user, each).destroy()
    assert_books_balance(user)


def test_a_killed_replica_takes_nothing_with_it(ingress, cluster, replicas):
    doomed, survivor = replicas
    works = [Work(doomed.view(sandbox)) for sandbox in ingress.create_on_each()]
    expiring = doomed.create(ttl_seconds=3)
    # No other test uses this size, so it has to boot.
    body = {"memory_mib": 334, "labels": {"create": "cut"}}
    create = {"url": "/sandboxes", "json": body, "headers": {"idempotency-key": expiring.id}}
    command, key = f"echo ran >> runs; {GATE}; cat runs", {"idempotency-key": works[0].sandbox.id}

    with stream(works[0].sandbox, command, key) as arriving, ThreadPoolExecutor() as threads:
        _, started = next(arriving)
        threads.submit(doomed.api.post, **create)
        [begun] = until(lambda: ok(survivor.api.get("/sandboxes?label=create"))["data"], "the create to begin")
        with broken(lambda: cluster.kill_replica(0), cluster.restore_replicas):
            with pytest.raises(httpx.TransportError):
                list(arriving)
            assert ok(survivor.api.post(**create), 200)["id"] == begun["id"]
            assert Sandbox(survivor, begun).run("echo alive") == "alive"
            with stream(survivor.view(works[0].sandbox), command, key) as joined:
                assert next(joined)[1]["id"] == started["id"]
                survivor.view(works[0].sandbox).write("go", "")
                assert list(joined)[-1][1]["stdout"] == "ran\n"
            for work in works:
                work.count += 1
                assert survivor.fetch(work.url + "/next").text == str(work.count)
            assert ended(survivor.view(expiring))["end_reason"] == "expired"

    for work in works:
        work.assert_goes_on()


@pytest.mark.slow
def test_an_upgrade_of_the_nodes_leaves_sandboxes_running_and_holds_their_calls(ingress, cluster, user):
    works = [Work(sandbox) for sandbox in ingress.create_on_each(user)]
    paused = Work(user.create())
    paused.sandbox.post("/pause")
    guests = [ingress.guests(name) for name in cluster.node_names]

    with repeating(*(lambda work=work: work.sandbox.read("counter.pl") for work in works)):
        cluster.upgrade_nodes()

    ingress.await_nodes()
    assert [ingress.guests(name) for name in cluster.node_names] == guests
    assert paused.sandbox.get()["status"] == "paused"
    for work in [*works, paused]:
        work.assert_goes_on()
    settle(user)


def test_a_drain_moves_sandboxes_to_the_other_node(ingress, cluster, user):
    drained, other = cluster.node_names
    running, paused = (Work(ingress.create_on(drained, user)) for _ in range(2))
    snapshot = paused.sandbox.post("/snapshots")["id"]
    paused.sandbox.post("/pause")
    finished = running.sandbox.exec("echo before")

    with broken(cluster.drain, cluster.undrain, drained):
        until(lambda: not ingress.guests(drained), "the node to empty")
        assert ingress.nodes()[drained]["status"] != "ready"
        assert paused.sandbox.get()["status"] == "paused"
        for work in [running, paused]:
            work.assert_goes_on()
        assert look(running.sandbox, finished) == finished
        made = [user.create(), user.create(snapshot_id=snapshot)]
        assert count(made[1]) == 2
        assert {ingress.node_of(each) for each in [running.sandbox, paused.sandbox, *made]} == {other}

    ingress.await_nodes()
    assert not ingress.guests(drained)
    assert running.sandbox.get()["expires_at"] == running.sandbox.created["expires_at"]
    running.assert_goes_on()
    assert ingress.create_on(drained, user).run("echo back") == "back"
    ok(user.api.delete(f"/snapshots/{snapshot}"))
    settle(user)


def test_a_partitioned_node_loses_only_what_ran_on_it_and_revives_nothing(ingress, cluster, user):
    lost, other = cluster.node_names
    running, survivor = (Work(sandbox) for sandbox in ingress.create_on_each(user))
    paused = Work(ingress.create_on(lost, user))
    snapshot = running.sandbox.post("/snapshots")["id"]
    paused.sandbox.post("/pause")
    [expiring] = running.sandbox.fork(ttl_seconds=cluster.lease_seconds)

    with ThreadPoolExecutor() as threads, broken(cluster.partition, cluster.heal, lost):
        cut = time.time()
        assert expiring.id in ingress.guests(lost)
        waiting = threads.submit(running.sandbox.request, "POST", "/exec", json={"command": "true"})
        survivor.assert_goes_on()

        end = ended(running.sandbox)
        assert (end["status"], end["end_reason"]) == ("failed", "node_lost")
        assert end["running_seconds"] <= cut - datetime.fromisoformat(end["ready_at"]).timestamp() + 1
        assert ingress.nodes()[lost]["status"] == "lost"
        assert waiting.result(PATIENCE).status_code in (404, 503)
        refused(running.sandbox.request("POST", "/exec", json={"command": "true"}), 404, "node_lost")
        assert Sandbox.fetch(running.url).status_code == 404
        assert look(running.sandbox, running.command)["status"] == "cancelled"
        until(lambda: expiring.id not in ingress.guests(lost), "the node to enforce the deadline by itself")

        paused.assert_goes_on()
        copy = user.create(snapshot_id=snapshot)
        assert count(copy) == 2
        assert {ingress.node_of(paused.sandbox), ingress.node_of(copy)} == {other}
        ends, left = [end, ended(expiring)], credit(user)

    ingress.await_nodes()
    until(lambda: not ingress.guests(lost), "the node to destroy what was ended")
    assert ([running.sandbox.get(), expiring.get()], credit(user)) == (ends, left)
    for work in [paused, survivor]:
        work.assert_goes_on()
    assert ingress.create_on(lost, user).run("echo back") == "back"
    ok(user.api.delete(f"/snapshots/{snapshot}"))
    settle(user)


@pytest.mark.slow
def test_a_restart_of_the_database_loses_nothing(ingress, cluster, user):
    works = [Work(sandbox) for sandbox in ingress.create_on_each(user)]
    paused = Work(user.create())
    paused.sandbox.post("/pause")
    answered = {work.sandbox: [] for work in works}

    def extend(sandbox):
        answered[sandbox].append(sandbox.request("POST", "/extend", json={"additional_seconds": 1}).status_code)

    with repeating(*(lambda sandbox=sandbox: extend(sandbox) for sandbox in answered)):
        cluster.restart_database()
        ingress.await_nodes()

    for sandbox, statuses in answered.items():
        assert set(statuses) <= {200, 503}
        before, after = (datetime.fromisoformat(each["expires_at"]) for each in [sandbox.created, sandbox.get()])
        assert statuses.count(200) <= (after - before).total_seconds() <= len(statuses)
    for work in [*works, paused]:
        work.assert_goes_on()
    settle(user)


@pytest.mark.slow
def test_a_database_that_is_away_for_longer_than_a_lease_loses_no_node(ingress, processes, user):
    works = [Work(sandbox) for sandbox in ingress.create_on_each(user)]

    with broken(processes.postgres.crash, processes.postgres.start):
        let_pass(processes.lease_seconds + 2)

    ingress.await_nodes()
    let_pass(processes.lease_seconds / 2)
    for work in works:
        work.assert_goes_on()
    settle(user)


@pytest.mark.slow
def test_a_partition_shorter_than_the_lease_loses_nothing(ingress, cluster, user):
    name = cluster.node_names[0]
    work = Work(ingress.create_on(name, user))

    with broken(cluster.partition, cluster.heal, name):
        let_pass(cluster.lease_seconds / 5)

    let_pass(cluster.lease_seconds)
    work.assert_goes_on()
    settle(user)


@pytest.mark.slow
def test_a_node_that_is_cut_off_while_it_writes_does_not_hold_up_the_other(ingress, cluster, user):
    lost = cluster.node_names[0]
    busy, survivor = ingress.create_on_each(user)

    def write():
        busy.request("POST", "/extend", json={"additional_seconds": 1})

    with contextlib.ExitStack() as mending:
        with repeating(*[write] * 8):
            mending.enter_context(broken(cluster.partition, cluster.heal, lost))
            assert ended(busy)["end_reason"] == "node_lost"
        survivor.post("/extend")
        assert user.create().run("echo alive") == survivor.run("echo alive")
        end = busy.get()

    ingress.await_nodes()
    until(lambda: not ingress.guests(lost), "the node to destroy what was ended")
    assert busy.get() == end
    settle(user)


@pytest.mark.slow
def test_a_killed_node_adopts_its_guests_within_its_lease_and_destroys_them_after_it(ingress, processes, user):
    name = processes.node_names[0]
    member, work = processes.nodes[name], Work(ingress.create_on(name, user))
    member.kill()
    member.start()
    ingress.await_nodes()
    work.assert_goes_on()

    with broken(member.kill, member.start):
        end = ended(work.sandbox)
        assert end["end_reason"] == "node_lost"
        assert work.sandbox.id in ingress.guests(name)

    until(lambda: not ingress.guests(name), "the node to destroy what was ended")
    assert work.sandbox.get() == end
    settle(user)


@pytest.mark.slow
def test_a_drain_that_just_fills_the_other_node_wakes_every_sandbox_without_a_call(ingress, cluster):
    drained, other = cluster.node_names
    moving, staying = ingress.create_on_each()
    start_counter(moving)
    moved = [moving, *moving.fork(count=4)]
    staying.fork(count=MAX_SANDBOXES - len(moved) - 1)
    assert len(ingress.guests(drained)) == len(moved)

    with broken(cluster.drain, cluster.undrain, drained):
        until(lambda: {each.get()["status"] for each in moved} == {"running"}, "all to wake")
        assert (len(ingress.guests(drained)), len(ingress.guests(other))) == (0, MAX_SANDBOXES)
        assert [count(each) for each in moved] == [1] * len(moved)


@pytest.mark.slow
@pytest.mark.timeout(BUILD_SECONDS)
def test_a_local_sandbox_keeps_its_servers_upload_and_dump_through_a_drain(ingress, cluster):
    local = acquire(ingress, ["filesystem", "localmemory"])
    home = ingress.node_of(local.sandbox)
    local.call("filesystem", "write_file", path="/data/before", content="1")
    dump_url = ok(local.request("GET", "/dump"))["download_url"]
    ok(local.upload(archive({"uploaded": "2"})))

    with broken(cluster.drain, cluster.undrain, home):
        ok(local.request("POST", "/initialize"))
        assert ingress.node_of(local.sandbox) != home
        assert local.call("filesystem", "read_text_file", path="/data/uploaded") == "2"
        assert download(dump_url) == {"before": b"1"}
        assert local.dump() == {"before": b"1", "uploaded": b"2"}


@pytest.mark.slow
def test_a_pause_that_the_bucket_missed_is_made_up_for_and_a_restart_needs_no_bucket(ingress, processes, user):
    name = processes.node_names[0]
    running, paused = (Work(ingress.create_on(name, user)) for _ in range(2))
    pause = f"SELECT pause_snapshot_id FROM sandboxes WHERE id = '{paused.sandbox.id}'"

    with broken(processes.s3.crash, processes.s3.start):
        refused(running.sandbox.request("POST", "/snapshots"), 503)
        refused(paused.sandbox.request("POST", "/pause"), 503)
        assert (user.get("/snapshots")["data"], paused.sandbox.get()["status"]) == ([], "paused")
        processes.upgrade_nodes()
        assert count(running.sandbox) == 2
        running.count += 1

    running.assert_goes_on()
    shelved = f"SELECT 1 FROM shelf_files WHERE folder = ({pause})"
    until(lambda: records(processes.data_dir(name), shelved), "the pause to reach the bucket", 240)
    with broken(processes.nodes[name].kill, processes.nodes[name].start):
        assert ended(running.sandbox)["end_reason"] == "node_lost"
        paused.assert_goes_on()
    settle(user)


@pytest.mark.slow
def test_another_data_folder_takes_a_nodes_name_only_once_it_is_lost_and_so_fences_it(ingress, processes, user):
    name = processes.node_names[0]
    first, sandbox = processes.nodes[name], ingress.create_on(name, user)
    flags = {"database_url": processes.database_url, "public_url": ingress.url}

    with contextlib.closing(node(name, processes.keys, processes.s3.environment(), **flags)) as second:
        assert "another data directory" in refusal(second)
        with broken(processes.partition, processes.heal, name):
            end = ended(sandbox)
            second.start()
        until(lambda: not ingress.guests(name), "the first to destroy its guest")
        assert sandbox.get() == end
        until(lambda: "has taken this node's name" in first.log(), "the first to say why")
        first.kill()
        assert "another data directory" in refusal(first)
        # A stop would extend its lease.
        second.kill()

    until(lambda: ingress.nodes()[name]["status"] == "lost", "the name to be free")
    first.start()
    ingress.await_nodes()
    assert ingress.create_on(name, user).run("echo back") == "back"
    settle(user)


def test_a_node_refuses_a_database_that_is_older_than_its_directory(ingress, processes):
    name = processes.node_names[0]
    node, sandbox = processes.nodes[name], ingress.create_on(name)
    database = processes.database_url.rsplit("/", 1)[1]
    node.stop()
    processes.postgres.sql("UPDATE data_directories SET generation = generation - 1000000", database)
    try:
        assert "is older than the directory" in node.refusal()
    finally:
        processes.postgres.sql("UPDATE data_directories SET generation = generation + 1000000", database)
        node.start()
    assert sandbox.run("echo alive") == "alive"
