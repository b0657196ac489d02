"""How soon a new sandbox answers. Samples of Sandlot and of its baseline take turns."""

import functools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.bare_oci import Runsc, runc
from benchmarks.bare_qemu import BareQemu
from benchmarks.results import Row, seconds
from benchmarks.server import CACHE_DIR, Server, serving

RUNS = 30
QEMU_RUNS = 7
DEFAULT_POOL = 3


def create_and_run(server: Server) -> float:
    server.settle()
    began = time.perf_counter()
    sandbox = server.create()
    server.run(sandbox, "true")
    taken = time.perf_counter() - began
    server.destroy(sandbox)
    server.settle()
    return taken


def in_turns(runs: int, *samplers: Callable[[], float]) -> list[list[float]]:
    """One list of samples for each sampler, after a round that warms the caches."""
    rounds = [[sample() for sample in samplers] for _ in range(runs + 1)]
    return [list(samples) for samples in zip(*rounds[1:], strict=True)]


def on_gvisor(scratch: Path) -> Iterator[Row]:
    with (
        serving(scratch, "gvisor", pool=DEFAULT_POOL) as pooled,
        serving(scratch, "gvisor") as unpooled,
        runc(pooled.default_root(), scratch) as runc_run,
    ):
        runsc = Runsc(pooled.default_root(), scratch)
        bundle = runsc.bundle(["true"])
        with_pool, without, container, bare = in_turns(
            RUNS,
            lambda: create_and_run(pooled),
            lambda: create_and_run(unpooled),
            lambda: seconds(runc_run),
            lambda: seconds(lambda: runsc.run(bundle)),
        )
        yield Row("gVisor: create and `true`, from the pool", with_pool, "`runsc run true`", bare, 0.25)
        yield Row("The same", with_pool, "`runc run true`", container, 0.6)
        yield Row("gVisor: create and `true`, no pool", without, "`runsc run true`", bare, 1.3)

        sandbox = unpooled.create()
        with runsc.running(["sleep", "infinity"]) as (name, _):
            ours, theirs = in_turns(
                RUNS,
                lambda: seconds(lambda: unpooled.run(sandbox, "true")),
                lambda: seconds(lambda: runsc.exec(name, "/bin/true")),
            )
        yield Row("gVisor: a command's round trip", ours, "`runsc exec true`", theirs, 0.3)


def on_qemu(scratch: Path) -> Iterator[Row]:
    with serving(scratch, "qemu", pool=1) as pooled, serving(scratch, "qemu") as unpooled:
        bare = BareQemu(CACHE_DIR, pooled.default_root(), scratch, kvm=pooled.uses_kvm())
        with_pool, without, cold = in_turns(
            QEMU_RUNS, lambda: create_and_run(pooled), lambda: create_and_run(unpooled), bare.cold_boot
        )
    yield Row("QEMU: create and `true`, from the pool", with_pool, "A cold boot", cold, 0.02)
    yield Row("QEMU: create and `true`, no pool", without, "A cold boot", cold, 0.1)


def _hundred(work: Callable[[], object], gap: float | None) -> list[float]:
    """Each one's own time. With no gap they run in turn; otherwise one starts every `gap` seconds."""
    if gap is None:
        return [seconds(work) for _ in range(100)]
    with ThreadPoolExecutor(100) as threads:
        started = []
        for _ in range(100):
            started.append(threads.submit(seconds, work))
            time.sleep(gap)
        return [each.result() for each in started]


def _create_and_node(server: Server) -> None:
    server.run(server.create(), "node -v")


def a_hundred(scratch: Path) -> Iterator[Row]:
    for mode, gap, aim in [("in turn", None, 1.4), ("200 ms apart", 0.2, 1.0), ("at once", 0.0, 1.4)]:
        with serving(scratch, "gvisor", pool=DEFAULT_POOL) as server:
            server.settle()
            runsc = Runsc(server.default_root(), scratch)
            bare = _hundred(functools.partial(runsc.run, runsc.bundle(["node", "-v"])), gap)
            ours = _hundred(functools.partial(_create_and_node, server), gap)
        yield Row(f"gVisor: create and `node -v`, 100 {mode}", ours, "`runsc run node -v`, likewise", bare, aim)
