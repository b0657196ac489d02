"""More is asked than the host has: room for sandboxes, or memory."""

import mmap
from concurrent.futures import ThreadPoolExecutor, wait

import httpx
import pytest

from harness import ok, until
from harness.accounts import new_account, refused
from harness.consistency import assert_consistent, settled
from harness.waiting import STALL

pytestmark = pytest.mark.one_backend


def health(server):
    return server.api.get(f"{server.url}/healthz")


def test_a_create_on_a_full_host_waits_for_room(new_server):
    server = new_server(max_sandboxes=1, queue_time="2m")
    first = server.create()
    with ThreadPoolExecutor() as threads:
        second = threads.submit(server.create)
        assert wait([second], 1).not_done
        refused(first.request("POST", "/fork", json={"count": 2}), 429, "max_sandboxes = 1")
        first.destroy()

        assert second.result().run("echo alive") == "alive"


def test_an_account_at_its_own_limit_is_told_so_and_does_not_queue(new_server):
    server = new_server(max_sandboxes=2, queue_time="2m")
    user = new_account(server, credit_usd=1, limits={"max_sandboxes": 1})
    own = user.create()
    server.create()

    refused(user.api.post("/sandboxes"), 429, "the account", "max_sandboxes = 1")
    refused(own.request("POST", "/fork"), 429, "the account", "max_sandboxes = 1")


def test_a_caller_who_leaves_the_queue_gets_no_sandbox(new_server):
    server = new_server(max_sandboxes=1, queue_time="2m")
    first = server.create()
    with pytest.raises(httpx.ReadTimeout):
        server.api.post("/sandboxes", timeout=httpx.Timeout(60, read=STALL + 1))
    until(lambda: ok(server.api.get("/admin/audit"))["data"][0]["status"] is None, "the server to notice")
    first.destroy()

    assert {server.create().id} == set(settled(server))


def test_a_crowd_past_the_room_gets_429_while_those_inside_are_served(new_server, soak, figure):
    crowd, room = (200, 50) if soak else (40, 8)
    server = new_server(max_sandboxes=room + 1)
    inside = server.create()
    with ThreadPoolExecutor(crowd) as threads:
        creates = [threads.submit(server.api.post, "/sandboxes") for _ in range(crowd)]
        waits = []
        while not all(create.done() for create in creates):
            assert inside.run("echo alive") == "alive"
            ok(reply := health(server))
            waits.append(reply.elapsed.total_seconds())
    figure(f"{crowd} creates with room for {room}: the slowest of {len(waits)} /healthz took {max(waits):.2f} s")

    replies = [create.result() for create in creates]
    made = {reply.json()["id"] for reply in replies if reply.status_code == 201}
    assert len(made) == room and set(settled(server)) == made | {inside.id}
    for reply in replies:
        if reply.status_code != 201:
            refused(reply, 429, "max_sandboxes")
            assert int(reply.headers["retry-after"]) > 0
    assert_consistent(server)


@pytest.mark.soak_only("other tests change how much memory the host has")
def test_admission_follows_the_memory_that_the_host_really_has(new_server):
    server = new_server()
    server.stop()
    with open("/proc/meminfo") as lines:
        available = next(int(line.split()[1]) >> 10 for line in lines if line.startswith("MemAvailable"))
    inside = server.start(reserve_memory_mib=available - 1024).create()

    with mmap.mmap(-1, 2 << 30, mmap.MAP_PRIVATE | mmap.MAP_POPULATE):
        refused(server.api.post("/sandboxes"), 429, "memory available")
        assert inside.run("echo alive") == "alive"

    until(lambda: server.api.post("/sandboxes").status_code == 201, "a create to be let in again")
