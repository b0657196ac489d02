"""Acquiring MCP-Atlas's servers and listing their tools, beside starting the same servers cold in a sandbox."""

import gzip
import io
import json
import tarfile
import time
import tomllib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from benchmarks.results import Row, in_turns
from benchmarks.server import Server, serving

RUNS = 10
CATALOGUE = Path(__file__).parents[2] / "catalogue"
NAMES = ["filesystem", "git", "terminal", "arxiv", "code-executor", "localmemory", "desktop-commander", "code-runner"]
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


def _launches() -> list[dict[str, Any]]:
    changes = tomllib.loads((CATALOGUE / "benchmarks/MCP_Atlas.toml").read_text())["servers"]
    pairs = [(tomllib.loads((CATALOGUE / f"servers/{name}.toml").read_text()), changes.get(name, {})) for name in NAMES]
    return [base | changed | {"env": base.get("env", {}) | changed.get("env", {})} for base, changed in pairs]


def _import_data(server: Server) -> None:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("table.csv"))
    route, key = "/v1/catalogue/benchmarks/MCP_Atlas/data", {"authorization": f"Bearer {server.key}"}
    status, reply = server.send("PUT", route, gzip.compress(packed.getvalue(), mtime=0), key)
    if status != 200:
        raise RuntimeError(f"the import failed: {reply!r}")


def on_gvisor(scratch: Path) -> Iterator[Row]:
    with serving(scratch, "gvisor") as server, ThreadPoolExecutor(len(NAMES)) as threads:
        _import_data(server)

        def acquire() -> Any:
            return server.call("POST", "/local-sandbox", server_names=NAMES, benchmark="MCP_Atlas")

        def list_tools(entry: Any) -> None:
            _, reply = server.send("POST", urlsplit(entry["mcp_server_url"]).path, LIST_TOOLS.encode(), {})
            if not json.loads(reply).get("result", {}).get("tools"):
                raise RuntimeError(f"{entry['server_name']} listed no tools: {reply!r}")

        def restored() -> float:
            server.settle()
            began = time.perf_counter()
            acquired = acquire()
            list(threads.map(list_tools, acquired["servers"]))
            taken = time.perf_counter() - began
            server.destroy(acquired["local_sandbox_id"])
            return taken

        def cold() -> float:
            sandbox = acquire()["local_sandbox_id"]
            server.settle()
            body = {"argv": ["python3", "-c", COLD_START], "stdin": json.dumps(_launches()), "timeout_ms": 600_000}
            execution = server.call("POST", f"/v1/sandboxes/{sandbox}/exec", **body)
            server.destroy(sandbox)
            if execution["exit_code"] != 0:
                raise RuntimeError(f"a cold start failed: {execution['stderr']}")
            return float(execution["stdout"])

        ours, baseline = in_turns(RUNS, restored, cold)
        yield Row(f"gVisor: acquire {len(NAMES)} MCP servers and list their tools", ours, "Cold start", baseline, 0.3)
