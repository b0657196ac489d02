"""Acquiring MCP-Atlas's servers and listing their tools, beside starting the same servers cold in a sandbox."""

import gzip
import io
import json
import tarfile
import time
import tomllib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from benchmarks.results import Row, in_turns
from benchmarks.server import Server, serving
from benchmarks.starts import DEFAULT_POOL

RUNS = 5
CATALOGUE = Path(__file__).parents[2] / "catalogue"
ATLAS = tomllib.loads((CATALOGUE / "benchmarks/MCP_Atlas.toml").read_text())
[NAMES] = ATLAS["sets"]
# The servers that start soonest are the worst cases.
QUICKEST = "code-executor"
# Sets that have no template, as each of Toolathlon's tasks asks for.
SUBSETS = [[QUICKEST, "localmemory"], ["filesystem", "terminal", "git", "localmemory"]]
LIST_TOOLS = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
# Runs in the guest and prints its own time, so the baseline holds neither a create nor a round trip.
COLD_START = """
import json, os, subprocess, sys, time
from concurrent.futures import ThreadPoolExecutor

def list_tools(server):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    child = subprocess.Popen(server["command"], env=os.environ | server["env"], text=True, **pipes)
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
    for message in [{"id": 0, "method": "initialize", "params": hello}, {"method": "notifications/initialized"},
                    {"id": 1, "method": "tools/list"}]:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=child.stdin, flush=True)
        if "id" in message:
            next(line for line in child.stdout if line.startswith("{") and "result" in json.loads(line))
    return child

servers = json.load(sys.stdin)
began = time.perf_counter()
children = list(ThreadPoolExecutor(len(servers)).map(list_tools, servers))
print(time.perf_counter() - began)
for child in children:
    child.kill()
"""


def _launches(names: list[str]) -> list[dict[str, Any]]:
    changes = ATLAS["servers"]
    pairs = [(tomllib.loads((CATALOGUE / f"servers/{name}.toml").read_text()), changes.get(name, {})) for name in names]
    return [base | changed | {"env": base.get("env", {}) | changed.get("env", {})} for base, changed in pairs]


def _prepare(server: Server) -> None:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("table.csv"))
        for source in ATLAS["data"][1:]:
            tar.addfile(tarfile.TarInfo(f"{source['to']}/.git/HEAD"))
    route, key = "/v1/catalogue/benchmarks/MCP_Atlas/data", {"authorization": f"Bearer {server.key}"}
    status, reply = server.send("PUT", route, gzip.compress(packed.getvalue(), mtime=0), key)
    if status != 200:
        raise RuntimeError(f"the import failed: {reply!r}")
    body = json.dumps({"benchmark": "MCP_Atlas"}).encode()
    _, reply = server.send("POST", "/v1/catalogue/prepare", body, key | {"content-type": "application/json"})
    if b"event: done" not in reply:
        raise RuntimeError(f"preparing failed: {reply[-2000:]!r}")


def _acquire(server: Server, names: list[str]) -> Any:
    return server.call("POST", "/local-sandbox", server_names=names, benchmark="MCP_Atlas")


def _list_tools(server: Server, entry: Any) -> None:
    _, reply = server.send("POST", urlsplit(entry["mcp_server_url"]).path, LIST_TOOLS.encode(), {})
    if not json.loads(reply).get("result", {}).get("tools"):
        raise RuntimeError(f"{entry['server_name']} listed no tools: {reply!r}")


def _acquired(server: Server, threads: ThreadPoolExecutor, names: list[str]) -> float:
    began = time.perf_counter()
    sandbox = _acquire(server, names)
    list(threads.map(partial(_list_tools, server), sandbox["servers"]))
    taken = time.perf_counter() - began
    server.destroy(sandbox["local_sandbox_id"])
    # Or the refill would slow the next sample, which may be the baseline's.
    server.settle()
    return taken


def _cold(server: Server, sandbox: str, names: list[str]) -> float:
    body = {"argv": ["python3", "-c", COLD_START], "stdin": json.dumps(_launches(names)), "timeout_ms": 600_000}
    execution = server.call("POST", f"/v1/sandboxes/{sandbox}/exec", **body)
    if execution["exit_code"] != 0:
        raise RuntimeError(f"a cold start failed: {execution['stderr']}")
    server.settle()
    return float(execution["stdout"])


def on_gvisor(scratch: Path) -> Iterator[Row]:
    with (
        serving(scratch, "gvisor") as unpooled,
        serving(scratch, "gvisor", pool=DEFAULT_POOL) as pooled,
        ThreadPoolExecutor(len(NAMES)) as threads,
    ):
        _prepare(unpooled)
        _prepare(pooled)
        cold = partial(_cold, unpooled, _acquire(unpooled, NAMES)["local_sandbox_id"])
        from_pool, restored = partial(_acquired, pooled, threads), partial(_acquired, unpooled, threads)
        ours, baseline = in_turns(RUNS, partial(restored, NAMES), partial(cold, NAMES))
        measure = f"gVisor: acquire {len(NAMES)} MCP servers and list their tools, no pool"
        yield Row(measure, ours, "Cold start", baseline, 0.2)
        ours, baseline = in_turns(RUNS, partial(restored, [QUICKEST]), partial(cold, [QUICKEST]))
        yield Row("gVisor: the same for the quickest alone, no pool", ours, "Cold start", baseline, 1.5)

        # All sets with no template start from one snapshot, which the pool holds from its second use.
        from_pool(SUBSETS[0])
        pooled.pool += 1
        from_pool(SUBSETS[0])
        for names in SUBSETS:
            with_pool, without, baseline = in_turns(RUNS, *(partial(way, names) for way in (from_pool, restored, cold)))
            measure = f"gVisor: the same for {len(names)} of them, with no template"
            yield Row(f"{measure}, from the pool", with_pool, "Cold start", baseline, 1.5)
            yield Row(f"{measure}, no pool", without, "Cold start", baseline)
