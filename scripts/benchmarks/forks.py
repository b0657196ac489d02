"""From the fork call to the child's Node server answering through its preview."""

import shlex
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.bare_oci import NODE_SERVER, Runsc
from benchmarks.bare_qemu import BareQemu
from benchmarks.results import Row
from benchmarks.server import CACHE_DIR, Server, serving
from benchmarks.starts import in_turns

RUNS = 10
QEMU_RUNS = 5


def _with_node_server(server: Server, **size: Any) -> str:
    sandbox = server.create(timeout_minutes=60, **size)
    server.call(
        "POST", f"/v1/sandboxes/{sandbox}/exec", command=f"exec node -e {shlex.quote(NODE_SERVER)}", background=True
    )
    for _ in range(600):
        if server.preview(sandbox, 8000) == 200:
            return sandbox
        time.sleep(0.1)
    raise RuntimeError("the Node server never answered")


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


def _rows(backend: str, one: list[float], sixteen: list[float], bare: list[float]) -> Iterator[Row]:
    yield Row(f"{backend}: fork until the child answers", one, "Bare snapshot and restore", bare, 1.3)
    yield Row(f"{backend}: fork until 16 children answer", sixteen, "One child", one, 8)


def on_gvisor(scratch: Path) -> Iterator[Row]:
    with serving(scratch, "gvisor") as server, Runsc(server.default_root(), scratch).forkable() as bare_fork:
        source = _with_node_server(server)
        one, bare = in_turns(RUNS, lambda: _fork(server, source, 1), bare_fork)
        yield from _rows("gVisor", one, [_fork(server, source, 16) for _ in range(3)], bare)


def on_qemu(scratch: Path) -> Iterator[Row]:
    with serving(scratch, "qemu") as server:
        bare = BareQemu(CACHE_DIR, server.default_root(), scratch, kvm=server.uses_kvm()).snapshot_and_restore(
            QEMU_RUNS
        )
        source = _with_node_server(server)
        one = [_fork(server, source, 1) for _ in range(QEMU_RUNS)]
        yield from _rows("QEMU", one, [_fork(server, source, 16) for _ in range(2)], bare)


def by_size(scratch: Path) -> Iterator[Row]:
    for backend, name in [("gvisor", "gVisor"), ("qemu", "QEMU")]:
        with serving(scratch, backend) as server:
            sources = [server.create(memory_mib=size) for size in (4096, 1024)]
            large, small = ([_fork(server, source, 1, ask=False) for _ in range(QEMU_RUNS)] for source in sources)
            yield Row(f"{name}: fork an idle sandbox of 4 GiB", large, "One of 1 GiB", small)
            large, small = (
                [server.call("POST", f"/v1/sandboxes/{source}/snapshots")["size_bytes"]] for source in sources
            )
            yield Row(f"{name}: its snapshot on disk", large, "One of 1 GiB", small, unit="MiB")
