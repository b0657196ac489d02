"""From the fork call to the child's Node server answering through its preview."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.bare_oci import NODE_SERVER, Runsc
from benchmarks.results import Row, in_turns
from benchmarks.server import Server, serving
from benchmarks.vms import bare_vm, name_of, require_kvm

RUNS = 10
VM_RUNS = 5


def _with_node_server(server: Server, **size: Any) -> str:
    sandbox = server.create(timeout_minutes=60, **size)
    server.start(sandbox, ["node", "-e", NODE_SERVER], 8000)
    server.preview(sandbox, 8000)
    return sandbox


def _fork(server: Server, source: str, count: int, *, ask: bool = True) -> float:
    server.settle()
    with ThreadPoolExecutor(count) as threads:
        began = time.perf_counter()
        children = [child["id"] for child in server.call("POST", f"/v1/sandboxes/{source}/fork", count=count)["data"]]
        if ask and set(threads.map(lambda child: server.preview(child, 8000), children)) != {200}:
            raise RuntimeError("a child's server did not answer")
        taken = time.perf_counter() - began
        list(threads.map(server.destroy, children))
    server.settle()
    return taken


def _rows(
    backend: str, one: list[float], sixteen: list[float], bare: list[float], aims: tuple[float, float]
) -> Iterator[Row]:
    yield Row(f"{backend}: fork until the child answers", one, "Bare snapshot and restore", bare, aims[0])
    yield Row(f"{backend}: fork until 16 children answer", sixteen, "One child", one, aims[1])


def on_gvisor(scratch: Path) -> Iterator[Row]:
    with serving(scratch, "gvisor") as server, Runsc(server.default_root(), scratch).forkable() as bare_fork:
        source = _with_node_server(server)
        one, bare = in_turns(RUNS, lambda: _fork(server, source, 1), bare_fork)
        yield from _rows("gVisor", one, [_fork(server, source, 16) for _ in range(3)], bare, (1.15, 6))


def on_vm(backend: str, scratch: Path) -> Iterator[Row]:
    require_kvm(backend, scratch)
    with serving(scratch, backend) as server:
        bare = bare_vm(backend, server, scratch).snapshot_and_restore(VM_RUNS)
        source = _with_node_server(server)
        one = [_fork(server, source, 1) for _ in range(VM_RUNS)]
        sixteen = [_fork(server, source, 16) for _ in range(2)]
        yield from _rows(name_of(backend, server), one, sixteen, bare, (1.3, 8))


def by_size(scratch: Path) -> Iterator[Row]:
    for backend in ["gvisor", "qemu"]:
        with serving(scratch, backend) as server:
            name = name_of(backend, server)
            sources = [server.create(memory_mib=size) for size in (4096, 1024)]
            large, small = ([_fork(server, source, 1, ask=False) for _ in range(VM_RUNS)] for source in sources)
            yield Row(f"{name}: fork an idle sandbox of 4 GiB", large, "One of 1 GiB", small)
            large, small = (
                [server.call("POST", f"/v1/sandboxes/{source}/snapshots")["size_bytes"]] for source in sources
            )
            yield Row(f"{name}: its snapshot on disk", large, "One of 1 GiB", small, unit="MiB")
