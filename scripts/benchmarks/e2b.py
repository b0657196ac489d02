"""A create and a command through E2B's Python SDK, beside the same through the REST API."""

import importlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from benchmarks.results import Row, in_turns
from benchmarks.server import serving
from benchmarks.starts import DEFAULT_POOL, RUNS

SDK = "python-2.68.0"
# What the SDK makes of the command `true`.
ARGV = ["/bin/bash", "-l", "-c", "true"]


def on_gvisor(scratch: Path) -> Iterator[Row]:
    sys.path.append(str(Path(os.environ["E2B_CLIENTS"]) / SDK))
    sdk: Any = importlib.import_module("e2b")
    with serving(scratch, "gvisor", pool=DEFAULT_POOL) as server:
        url = f"http://127.0.0.1:{server.port}"
        # The default domain is E2B's cloud.
        options = {"api_key": server.key, "api_url": url, "sandbox_url": url, "domain": "localhost"}
        # The SDK is built on httpx, so the baseline pays for that library too.
        rest = httpx.Client(base_url=f"{url}/v1", headers={"x-api-key": server.key}, trust_env=False, timeout=600)

        def through_sdk() -> float:
            server.settle()
            began = time.perf_counter()
            with sdk.Sandbox.create(**options) as sandbox:
                sandbox.commands.run("true")
                return time.perf_counter() - began

        def through_rest() -> float:
            server.settle()
            began = time.perf_counter()
            sandbox = rest.post("/sandboxes").raise_for_status().json()["id"]
            execution = rest.post(f"/sandboxes/{sandbox}/exec", json={"argv": ARGV}).raise_for_status().json()
            taken = time.perf_counter() - began
            if execution["exit_code"] != 0:
                raise RuntimeError(f"{ARGV}: {execution}")
            server.destroy(sandbox)
            return taken

        with rest:
            ours, baseline = in_turns(RUNS, through_sdk, through_rest)
        yield Row("gVisor: create and `true` through E2B's SDK", ours, "The same through REST", baseline, 1.5)
