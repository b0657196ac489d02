"""A random workload, with `kill -9` of the daemon or of a guest's runtime at random moments.

The seed fixes what each client asks and when a kill comes, but not what the server is doing just then.
"""

import contextlib
import json
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness import Sandbox, ok, until
from harness.accounts import Caller, clear_account, new_account
from harness.consistency import assert_consistent, query, settled
from harness.counter import start_counter
from harness.workload import Client
from local.client import HERE, acquire

SEED = int(os.environ.get("SOAK_SEED", "1"))


def kill_a_runtime(server, spared, chance):
    """Returns its sandbox and its slot, or nothing if only the spared ones run."""
    claims = {}
    for path in server.data_dir.glob("slots/*/claim.json"):
        with contextlib.suppress(FileNotFoundError):
            claims[path.parent] = json.loads(path.read_text())
    slots = sorted(slot for slot, claim in claims.items() if claim["sandbox"] not in spared)
    if not slots:
        return None, None
    slot = chance.choice(slots)
    server.kill_runtime(slot, claims[slot])
    return claims[slot]["sandbox"], slot


@pytest.mark.timeout(7200)
@pytest.mark.slow("qemu")
def test_everything_acknowledged_outlives_every_kill(new_server, backend, soak, figure):
    fast = backend == "gvisor"
    kills = (200 if fast else 20) if soak else (8 if fast else 2)
    server = new_server(catalogue_dir=HERE / "catalogue")
    chance = random.Random(SEED)
    clients = [Client(server, new_account(server, credit_usd=1000), f"{SEED} {n}") for n in range(2)]
    witness = server.create(timeout_minutes=180)
    preview = start_counter(witness)
    witness.run("mkfifo fifo")
    ticker = witness.exec("while :; do cat fifo; done", background=True)
    hosted = acquire(server, ["fixture"], ttl_seconds=10800) if fast else None
    daemons = runtimes = 0

    for done in range(1, kills + 1):
        stop, victim, slot = threading.Event(), None, None
        with ThreadPoolExecutor() as threads:
            working = [threads.submit(client.work, stop) for client in clients]
            time.sleep(chance.uniform(0.05, 1.5 if fast else 6))
            if done % 4 == 2:
                victim, slot = kill_a_runtime(server, {witness.id, hosted and hosted.id}, chance)
            if not victim:
                server.kill()
            stop.set()
            for work in working:
                work.result()
        print(f"kill {done}: {victim or 'the daemon'}; failures: {[client.failure for client in clients]}")

        for client in clients:
            if client.failure and not isinstance(client.failure[1], httpx.TransportError):
                assert query(server, f"SELECT account_id FROM sandboxes WHERE id = '{victim}'") == [
                    (client.user.id,)
                ], client.failure
                # The victim may be a sandbox that the call was making.
                assert client.are_together(client.failure[0], victim) or victim not in client.sandboxes, client.failure
        if victim:
            runtimes += 1
            until(lambda slot=slot: not slot.exists(), "the dead guest to be cleared away")
        else:
            daemons += 1
            server.start()
            for client in clients:
                client.user.api.close()
                client.user = Caller(server, client.user.details)
        assert_consistent(server)
        for client in clients:
            client.verify(settled(client.user), victim)
        assert {note for (note,) in query(server, "SELECT note FROM ledger")} >= clients[0].grants | clients[1].grants

        assert Sandbox.fetch(preview + "/next").text == str(done)
        witness.run(f"echo {done} > fifo")
        said = [str(number) for number in range(1, done + 1)]
        until(lambda said=said: ok(server.api.get(f"/executions/{ticker['id']}"))["stdout"].split() == said, "its echo")
        if hosted:
            assert hosted.call("fixture", "count").split()[1] == str(done)

    calls = sum(client.acknowledged for client in clients)
    figure(f"{backend}: {daemons} kills of the daemon, {runtimes} of a runtime, {calls} acknowledged operations")
    for client in clients:
        clear_account(server, client.user.id)
    server.clear()
