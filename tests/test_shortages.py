"""The soak's workload, while the host's disk or memory runs out at random moments."""

import contextlib
import os
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Server, disks, leaks, until
from harness.accounts import new_account
from harness.consistency import assert_consistent, settled
from harness.workload import Client

SEED = int(os.environ.get("SOAK_SEED", "1"))
# Room for the workload's guests, and far less than the greedy one wants.
MEMORY_CAP = 1200 << 20


def exhaust_memory(server):
    greedy = server.create(memory_mib=4096)
    with leaks.memory_capped(server.data_dir, MEMORY_CAP):
        execution = greedy.exec("""python3 -c 'held = [b"x" * (10 << 20) for _ in range(300)]'""")
    assert "the host ran out of memory" in execution["message"], execution


@pytest.mark.timeout(3600)
@pytest.mark.slow
@pytest.mark.one_backend
def test_everything_acknowledged_outlives_a_full_disk_and_exhausted_memory(backend, tmp_path, soak, figure):
    rounds, chance = 30 if soak else 6, random.Random(SEED)
    with disks.mounted(tmp_path, "ext4", 8) as disk, contextlib.closing(Server(backend, parent=disk)) as server:
        server.log_file = tmp_path / "log"
        server.log_file.touch()
        server.start()
        clients = [Client(server, new_account(server, credit_usd=1000), f"{SEED} {n}") for n in range(2)]

        for number in range(rounds):
            stop, is_disk = threading.Event(), number % 3 != 2
            with ThreadPoolExecutor() as threads:
                working = [threads.submit(client.work, stop) for client in clients]
                try:
                    time.sleep(chance.uniform(0.05, 2))
                    if is_disk:
                        disks.fill(disk / "filler")
                        time.sleep(chance.uniform(0.05, 2))
                        # Whatever the host still caches meets the full disk now.
                        os.sync()
                    else:
                        exhaust_memory(server)
                finally:
                    (disk / "filler").unlink(missing_ok=True)
                    stop.set()
                for work in working:
                    work.result()

            until(lambda: server.api.get(f"{server.url}/healthz").is_success, "the server to recover")
            for client in clients:
                # A write that meets the full disk before its guest is held is refused by the guest itself.
                excuse = "disk is full|disk_full" if is_disk else "of memory available"
                assert not client.failure or re.search(excuse, str(client.failure[1])), client.failure
                client.verify(settled(client.user), victim=None)
            assert_consistent(server)

        calls = sum(client.acknowledged for client in clients)
        figure(f"{backend}: {rounds} shortages of disk or memory, {calls} acknowledged operations")
