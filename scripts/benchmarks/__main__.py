"""Runs the chosen measures, one after another, and prints one table."""

import argparse
import os
import platform
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import forks, idle, local, pulls, starts
from benchmarks.results import HEADER, Row

MEASURES: dict[str, Callable[[Path], Iterator[Row]]] = {
    "create": starts.on_gvisor,
    "create-qemu": starts.on_qemu,
    "hundred": starts.a_hundred,
    "fork": forks.on_gvisor,
    "fork-qemu": forks.on_qemu,
    "fork-size": forks.by_size,
    "idle": idle.on_gvisor,
    "pull": pulls.on_gvisor,
    "local": local.on_gvisor,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"any of {', '.join(MEASURES)}; all by default")
    chosen = parser.parse_args().measures or list(MEASURES)
    if unknown := set(chosen) - set(MEASURES):
        parser.error(f"no measure is called {', '.join(unknown)}")
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{os.cpu_count()} cores of {model[1] if model else 'a CPU'}, Linux {platform.release()}", end=", ")
    print(f"load {os.getloadavg()[0]:.1f} at the start\n\n{HEADER}")
    for name in chosen:
        with tempfile.TemporaryDirectory(prefix="sandlot-bench-") as scratch:
            for row in MEASURES[name](Path(scratch).resolve()):
                print(row, flush=True)


if __name__ == "__main__":
    main()
