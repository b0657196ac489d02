"""What 100 sandboxes cost while they do nothing."""

import contextlib
import json
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bare_oci import Runsc
from benchmarks.results import Row
from benchmarks.server import serving

COUNT = 100
WATCH_SECONDS = 10


def _stat(pid: int) -> list[str]:
    """The fields after the name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _with_descendants(pids: list[int]) -> list[int]:
    parents = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            parents[pid] = int(_stat(pid)[1])
    found = set(pids)
    while more := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= more
    return list(found)


def _cost(roots: list[int]) -> tuple[float, float]:
    """PSS for each sandbox, and the share of a core for all."""
    time.sleep(3)
    pids = _with_descendants(roots)

    def ticks() -> int:
        return sum(int(field) for pid in pids for field in _stat(pid)[11:13])

    before = ticks()
    time.sleep(WATCH_SECONDS)
    cores = (ticks() - before) / os.sysconf("SC_CLK_TCK") / WATCH_SECONDS
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines())
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith("Pss:")) / COUNT, cores


def on_gvisor(scratch: Path) -> Iterator[Row]:
    with serving(scratch, "gvisor") as server:
        runsc = Runsc(server.default_root(), scratch)
        # All are killed before any is deleted, since each deletion waits for its process to go.
        with contextlib.ExitStack() as deleting, contextlib.ExitStack() as killing:
            pids = []
            for _ in range(COUNT):
                pids.append(deleting.enter_context(runsc.running(["sleep", "infinity"]))[1])
                killing.callback(os.kill, pids[-1], signal.SIGKILL)
                # Idle, a hundred of these fill two cores. Sandlot freezes its own too.
                time.sleep(0.1)
                for pid in _with_descendants(pids[-1:]):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGSTOP)
            bare = _cost(pids)
        for _ in range(COUNT):
            server.create()
        guests = [json.loads(claim.read_text())["pid"] for claim in server.data_dir.glob("slots/*/claim.json")]
        ours = _cost([server.pid, *guests])
    yield Row(
        "gVisor: memory of an idle sandbox, daemon included", [ours[0]], "A stopped `runsc`", [bare[0]], 1.3, "MiB"
    )
    yield Row("gVisor: CPU of 100 idle sandboxes, daemon included", [ours[1]], "One core", [1.0], 0.05, "%")
