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


def on_gvisor(scratch: Path) -> Iterator[Row]:
    with serving(scratch, "gvisor") as server, Runsc(server.default_root(), scratch).forkable() as bare_fork:
        source = _with_node_server(server)
        one, bare = in_turns(RUNS, lambda: _fork(server, source, 1), lambda: sum(bare_fork(1)))
        yield Row("gVisor: fork until the child answers", one, "Bare snapshot and restore", bare, 0.85)
        sixteen, restores = in_turns(3, lambda: _fork(server, source, 16), lambda: bare_fork(16)[1])
        yield Row("gVisor: fork until 16 children answer", sixteen, "16 bare restores, side by side", restores, 1.1)
        yield Row("gVisor: fork until 16 children answer", sixteen, "One child", one)


def on_vm(backend: str, scratch: Path) -> Iterator[Row]:
    require_kvm(backend, scratch)
    with serving(scratch, backend) as server:
        bare = bare_vm(backend, server, scratch).snapshot_and_restore(VM_RUNS)
        source = _with_node_server(server)
        one = [_fork(server, source, 1) for _ in range(VM_RUNS)]
        sixteen = [_fork(server, source, 16) for _ in range(2)]
        name = name_of(backend, server)
        yield Row(f"{name}: fork until the child answers", one, "Bare snapshot and restore", bare, 1.15)
        yield Row(f"{name}: fork until 16 children answer", sixteen, "One child", one)


def with_files(backend: str, aim: float, scratch: Path) -> Iterator[Row]:
    """The round that is thrown away is the earlier fork, since which nothing has changed."""
    with serving(scratch, backend) as server:
        large, small = (server.create(timeout_minutes=60) for _ in range(2))
        for source, mib in (large, 1024), (small, 1):
            server.run(source, f"yes | head -c {mib}M >file && sync")
        times = in_turns(3, lambda: _fork(server, large, 1, ask=False), lambda: _fork(server, small, 1, ask=False))
        yield Row(f"{name_of(backend, server)}: fork with 1 GiB written", times[0], "With 1 MiB", times[1], aim)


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
