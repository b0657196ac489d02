"""Whether the clients of one account wait for each other in a cluster's database."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.delay import delayed
from benchmarks.results import NotHere, Row, in_turns
from benchmarks.server import Server, serving
from harness import s3
from harness.cluster import new_keys, replica
from harness.postgres import Postgres
from harness.relay import unused_ports
from harness.waiting import until

DELAY_SECONDS = 0.005
CLIENTS = 16
RUNS = 3
SAMPLE_SECONDS = 3
NODES = ["node-a", "node-b"]


@contextlib.contextmanager
def _cluster(scratch: Path, stand_in: Path) -> Iterator[Server]:
    """One replica and two stand-in nodes. Yields a client of a metered account with the default limits."""
    with contextlib.ExitStack() as closing:
        postgres = closing.enter_context(contextlib.closing(Postgres()))
        port = closing.enter_context(delayed(postgres.port, DELAY_SECONDS))
        bucket = closing.enter_context(contextlib.closing(s3.S3()))
        url, keys = postgres.url(postgres.new_database(), port=port), new_keys()
        ports = dict(zip(NODES, unused_ports(len(NODES)), strict=True))
        environment = {**os.environ, **keys, **bucket.environment(f"http://127.0.0.1:{bucket.port}")}
        for name in NODES:
            flags = [f"--listen=127.0.0.1:{ports[name]}", f"--data-dir={scratch / name}", f"--database-url={url}"]
            flags += [f"--node-name={name}", f"--object-store=s3://{bucket.bucket}"]
            node = closing.enter_context(subprocess.Popen([stand_in, *flags], env=environment))
            closing.callback(node.kill)
        front = replica(ports, keys, database_url=url, public_url="http://localhost")
        closing.enter_context(contextlib.closing(front)).start()
        admin = Server(front.process.pid, front.port, keys["SANDLOT_ADMIN_KEY"], scratch, 0)

        def ready() -> list[str]:
            return sorted(
                node["name"] for node in admin.call("GET", "/v1/admin/nodes")["data"] if node["status"] == "ready"
            )

        until(lambda: ready() == NODES, ready)
        key = admin.call("POST", "/v1/admin/accounts", name="bench", credit_usd=1000)["key"]
        yield Server(front.process.pid, front.port, key, scratch, 0)


def _seconds_for_each(work: Callable[[int], object], clients: int) -> float:
    """Each client repeats its work. Returns the time taken, divided by how often they all did it."""
    began = time.perf_counter()

    def repeat(client: int) -> int:
        count = 0
        while time.perf_counter() - began < SAMPLE_SECONDS:
            work(client)
            count += 1
        return count

    with ThreadPoolExecutor(clients) as threads:
        done = sum(threads.map(repeat, range(clients)))
    return (time.perf_counter() - began) / done


def on_stand_ins(scratch: Path) -> Iterator[Row]:
    stand_in = Path(os.environ["SANDLOT_BINARY"]).parent / "examples/stand_in_node"
    if not s3.WEED:
        raise NotHere(s3.MISSING)
    if not stand_in.exists():
        raise NotHere(f"there is no {stand_in}; `cargo build --release --examples` makes it")
    # A real server makes the default image, which a create looks up.
    with serving(scratch, "gvisor"):
        pass
    with _cluster(scratch, stand_in) as server:
        sandboxes = [server.create() for _ in range(CLIENTS)]
        measures: list[tuple[str, Callable[[int], object], int]] = [
            ("command", lambda client: server.run(sandboxes[client], ["true"]), 8),
            ("create and destroy", lambda _: server.destroy(server.create()), 4),
        ]
        for name, work, gain in measures:
            many, one = in_turns(RUNS, partial(_seconds_for_each, work, CLIENTS), partial(_seconds_for_each, work, 1))
            yield Row(
                f"Cluster: time per {name}, with {CLIENTS} clients of one account", many, "One client", one, 1 / gain
            )
