"""Runs the chosen measures, one after another, and prints one table."""

import argparse
import os
import platform
import re
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import (
    chart,
    cluster,
    crowded,
    e2b,
    forks,
    idle,
    interpreter,
    layers,
    local,
    pulls,
    starts,
    traffic,
    volumes,
    writers,
)
from benchmarks.results import HEADER, NotHere, Row

# Not /tmp, which is often in memory, where durability is free, and `nodev`, where Firecracker cannot run.
SCRATCH = os.environ.get("TMPDIR", "/var/tmp")
MEASURES: dict[str, Callable[[Path], Iterator[Row]]] = {
    "create": starts.on_gvisor,
    "create-qemu": partial(starts.on_vm, "qemu"),
    "create-firecracker": partial(starts.on_vm, "firecracker"),
    "hundred": starts.a_hundred,
    "fork": forks.on_gvisor,
    "fork-qemu": partial(forks.on_vm, "qemu"),
    "fork-firecracker": partial(forks.on_vm, "firecracker"),
    "fork-files": partial(forks.with_files, "gvisor", 3),
    "fork-files-qemu": partial(forks.with_files, "qemu", 1.5),
    "fork-size": forks.by_size,
    "files": traffic.files,
    "previews": traffic.previews,
    "volumes": volumes.on_gvisor,
    "crowded": crowded.on_gvisor,
    "idle": idle.on_gvisor,
    "pull": pulls.on_gvisor,
    "layers": partial(layers.on_backend, "gvisor"),
    "layers-firecracker": partial(layers.on_backend, "firecracker"),
    "local": local.on_gvisor,
    "interpreter": interpreter.on_gvisor,
    "e2b": e2b.on_gvisor,
    "cluster": cluster.on_gvisor,
    "writers": writers.on_stand_ins,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"any of {', '.join(MEASURES)}; all by default")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the ratios that have an aim, as SVG")
    arguments = parser.parse_args()
    chosen = arguments.measures or list(MEASURES)
    if unknown := set(chosen) - set(MEASURES):
        parser.error(f"no measure is called {', '.join(unknown)}")
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{os.cpu_count()} cores of {model[1] if model else 'a CPU'}, Linux {platform.release()}", end=", ")
    disk = subprocess.check_output(["findmnt", "-no", "FSTYPE", "--target", SCRATCH], text=True).split()[-1]
    print(f"{disk}, load {os.getloadavg()[0]:.1f} at the start\n\n{HEADER}")
    rows, skipped, failed = [], [], []
    for name in chosen:
        with tempfile.TemporaryDirectory(prefix="sandlot-bench-", dir=SCRATCH) as scratch:
            try:
                for row in MEASURES[name](Path(scratch).resolve()):
                    print(row, flush=True)
                    rows.append(row)
            except NotHere as reason:
                skipped.append(f"\nSkipped {name}: {reason}.")
            except Exception:  # The other measures are still worth having.
                traceback.print_exc()
                failed.append(name)
    print("".join(skipped))
    if arguments.chart:
        arguments.chart.write_text(chart.draw([row for row in rows if row.aim]))
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
