"""What a cluster adds to a create and its first command."""

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.results import NotHere, Row, in_turns
from benchmarks.server import Server, serving
from benchmarks.starts import DEFAULT_POOL, RUNS, create_and_run
from harness import s3
from harness.cluster import ProcessCluster

AIM = 1.5


@contextlib.contextmanager
def _clustered(pool: int) -> Iterator[Server]:
    """The first of its two replicas."""
    with contextlib.closing(ProcessCluster("http://localhost", wired=False, pool=pool)) as cluster:
        replica = cluster.replicas[0]
        yield Server(replica.process.pid, replica.port, cluster.key, replica.data_dir, pool, cluster.node_names)


def on_gvisor(scratch: Path) -> Iterator[Row]:
    if not s3.WEED:
        raise NotHere(s3.MISSING)
    for pool, how in [(DEFAULT_POOL, "from the pool"), (0, "no pool")]:
        with _clustered(pool) as cluster, serving(scratch, "gvisor", pool=pool) as alone:
            ours, theirs = in_turns(RUNS, partial(create_and_run, cluster), partial(create_and_run, alone))
        yield Row(f"gVisor: create and `true` through a cluster, {how}", ours, "One machine", theirs, AIM)
