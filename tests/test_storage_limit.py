"""What counts against `max_stored_bytes`, and what happens to an account that passes it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ok, until
from harness.accounts import clear_account, new_account, refused
from harness.ingress import Ingress

MIB = 1 << 20


@pytest.fixture
def limited(server):
    made = []

    def make(mib):
        made.append(new_account(server, credit_usd=5, limits={"max_stored_bytes": mib * MIB}))
        return made[-1]

    yield make
    for each in made:
        clear_account(server, each.id)


def stored(user):
    return user.get("/account")["stored_bytes"]


@pytest.mark.slow("qemu")
def test_paused_sandboxes_count_and_the_limit_refuses_new_work_but_keeps_the_old(server, limited):
    user = limited(40)
    sandboxes = [user.create() for _ in range(3)]
    for sandbox in sandboxes:
        sandbox.run("head -c 50M /dev/urandom > /dev/shm/work")

    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(lambda sandbox: sandbox.request("POST", "/pause"), sandboxes))

    # One pause may pass the limit, on each of a cluster's two nodes.
    allowed = [[200, 429, 429], [200, 200, 429]] if isinstance(server, Ingress) else [[200, 429, 429]]
    assert sorted(reply.status_code for reply in replies) in allowed
    paused = next(sandbox for sandbox in sandboxes if sandbox.get()["status"] == "paused")
    assert stored(user) > 50 * MIB
    refused(user.api.post("/sandboxes"), 429, "max_stored_bytes")
    refused(paused.request("POST", "/fork"), 429, "max_stored_bytes")
    assert server.create().run("echo unaffected") == "unaffected"
    for sandbox in sandboxes:
        assert sandbox.run("stat -c %s /dev/shm/work") == str(50 * MIB)
    paused.post("/pause")
    paused.destroy()
    user.create()


@pytest.mark.slow("qemu")
def test_a_sandbox_that_writes_past_the_limit_is_paused_and_its_owner_gets_back_in(limited):
    user = limited(40)
    writer, quiet = user.create(memory_mib=256), user.create()
    writer.write("work", "kept")
    # Bounded, and more than its memory, so that the host cannot hold it all back in its cache.
    fill = "for n in $(seq 40); do head -c 16M /dev/zero | tr '\\0' x > fill$n; sync; sleep 0.2; done; sleep 600"

    execution = writer.exec(fill)

    assert execution["status"] == "running" and "max_stored_bytes" in execution["message"]
    shown = writer.get()
    assert (shown["status"], shown["pause_reason"], shown["expires_at"]) == ("paused", "storage_limit", None)
    assert shown["kept_until"] and quiet.get()["status"] == "running"
    refused(user.api.post("/sandboxes"), 429, "max_stored_bytes")
    path = f"/executions/{execution['id']}"
    refused(user.api.get(path, params={"wait_ms": 1000}), 429, "is paused", "max_stored_bytes")
    assert writer.get()["status"] == "paused"

    assert ok(user.api.delete(path))["status"] == "cancelled"
    assert writer.read("work") == "kept"
    # It was woken over the limit, so it may be put away again.
    writer.post("/pause")
    writer.run("rm fill*; sync")
    until(lambda: user.api.post("/sandboxes").is_success, lambda: f"the space to come back: {stored(user)}")


@pytest.mark.one_backend
def test_one_accounts_output_pushes_out_only_its_own(server, sandbox, limited):
    others = sandbox.exec("echo mine")
    user = limited(16)
    noisy = user.create()
    first = noisy.exec("echo first")

    for _ in range(18):
        last = noisy.exec("head -c 1M /dev/zero | tr '\\0' x | tee /dev/stderr")

    until(lambda: user.api.get(f"/executions/{first['id']}").status_code == 404, "the oldest output to go")
    assert len(user.get(f"/executions/{last['id']}")["stdout"]) == MIB
    assert ok(server.api.get(f"/executions/{others['id']}"))["stdout"] == "mine\n"
