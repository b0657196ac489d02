"""How soon a new sandbox answers. Samples of Sandlot and of its baseline take turns."""

import functools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.bare_oci import Runsc, runc
from benchmarks.results import Row, in_turns, seconds
from benchmarks.server import Server, serving
from benchmarks.vms import bare_vm, name_of, require_kvm

RUNS = 30
VM_RUNS = 7
DEFAULT_POOL = 3
# What gVisor itself takes to run a program. A process's first spawn costs more, so the second counts.
SPAWN = """
import os, time
for _ in range(2):
    began = time.perf_counter()
    os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)
print(time.perf_counter() - began)
"""


def create_and_run(server: Server, *, shell: bool = False) -> float:
    """The baselines start no shell, so by default neither does this."""
    server.settle()
    began = time.perf_counter()
    sandbox = server.create()
    server.run(sandbox, "true" if shell else ["true"])
    taken = time.perf_counter() - began
    server.destroy(sandbox)
    server.settle()
    return taken


def on_gvisor(scratch: Path) -> Iterator[Row]:
    with (
        serving(scratch, "gvisor", pool=DEFAULT_POOL) as pooled,
        serving(scratch, "gvisor") as unpooled,
        runc(pooled.default_root(), scratch) as runc_run,
    ):
        runsc = Runsc(pooled.default_root(), scratch)
        bundle = runsc.bundle(["true"])
        with_pool, with_shell, without, container, bare = in_turns(
            RUNS,
            lambda: create_and_run(pooled),
            lambda: create_and_run(pooled, shell=True),
            lambda: create_and_run(unpooled),
            lambda: seconds(runc_run),
            lambda: seconds(lambda: runsc.run(bundle)),
        )
        yield Row("gVisor: create and `true`, from the pool", with_pool, "`runc run true`", container)
        yield Row("gVisor: create and `true`, from the pool", with_pool, "`runsc run true`", bare)
        yield Row("gVisor: the same through `bash -c`", with_shell, "`runc run true`", container, 0.35)
        yield Row("gVisor: create and `true`, no pool", without, "`runsc run true`", bare, 1.1)

        sandbox = unpooled.create()
        with runsc.running(["sleep", "infinity"]) as (name, _):
            ours, through_shell, inside, theirs = in_turns(
                RUNS,
                lambda: seconds(lambda: unpooled.run(sandbox, ["true"])),
                lambda: seconds(lambda: unpooled.run(sandbox, "true")),
                lambda: float(unpooled.run(sandbox, ["python3", "-S", "-c", SPAWN])),
                lambda: seconds(lambda: runsc.exec(name, "true")),
            )
        yield Row("gVisor: a command's round trip", ours, "`runsc exec true`", theirs, 0.3)
        yield Row("gVisor: the same through `bash -c`", through_shell, "`runsc exec true`", theirs)
        yield Row("gVisor: `true` alone, timed inside the guest", inside, "`runsc exec true`", theirs)


def on_vm(backend: str, scratch: Path) -> Iterator[Row]:
    require_kvm(backend, scratch)
    with serving(scratch, backend, pool=1) as pooled, serving(scratch, backend) as unpooled:
        bare = bare_vm(backend, unpooled, scratch)
        with_pool, without, cold = in_turns(
            VM_RUNS, lambda: create_and_run(pooled), lambda: create_and_run(unpooled), bare.cold_boot
        )
        # The aims are for emulation, where a boot is slow.
        aims = (None, None) if pooled.uses_kvm() else (0.02, 0.1)
        name = name_of(backend, pooled)
    yield Row(f"{name}: create and `true`, from the pool", with_pool, "Its cold boot", cold, aims[0])
    yield Row(f"{name}: create and `true`, no pool", without, "Its cold boot", cold, aims[1])


def _hundred(work: Callable[[], float], gap: float | None) -> list[float]:
    """Each one's own time. With no gap they run in turn; otherwise one starts every `gap` seconds."""
    if gap is None:
        return [work() for _ in range(100)]
    with ThreadPoolExecutor(100) as threads:
        started = []
        for _ in range(100):
            started.append(threads.submit(work))
            time.sleep(gap)
        return [each.result() for each in started]


def _create_and_node(server: Server) -> float:
    """As in ComputeSDK's benchmark, the sandbox is destroyed at once, off the clock."""
    began = time.perf_counter()
    sandbox = server.create()
    server.run(sandbox, ["node", "-v"])
    taken = time.perf_counter() - began
    server.destroy(sandbox)
    return taken


def a_hundred(scratch: Path) -> Iterator[Row]:
    for mode, gap, aim in [("in turn", None, 1.4), ("staggered by 200 ms", 0.2, 1.0), ("at once", 0.0, 1.2)]:
        with serving(scratch, "gvisor", pool=DEFAULT_POOL) as pooled, serving(scratch, "gvisor") as unpooled:
            pooled.settle()
            runsc = Runsc(pooled.default_root(), scratch)
            bare_run = functools.partial(runsc.run, runsc.bundle(["node", "-v"]))
            bare = _hundred(functools.partial(seconds, bare_run), gap)
            without = _hundred(functools.partial(_create_and_node, unpooled), gap)
            with_pool = _hundred(functools.partial(_create_and_node, pooled), gap)
            if gap == 0:
                time.sleep(60)
                later = _hundred(functools.partial(_create_and_node, pooled), gap)
        name, baseline = f"gVisor: create and `node -v`, 100 {mode}", "`runsc run node -v`, likewise"
        yield Row(f"{name}, pool of {DEFAULT_POOL}", with_pool, baseline, bare, aim)
        yield Row(f"{name}, no pool", without, baseline, bare)
    yield Row("gVisor: the same 100 at once a minute later, with the pool", later, baseline, bare, 0.6)
