"""A sandbox with a volume beside one without, and the volume beside the sandbox's own disk."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.results import Row, in_turns, seconds
from benchmarks.server import Server, serving

RUNS = 7
MOUNTS = [{"name": "bench", "path": "/data"}]
PLACES = ["/data", "/var/tmp"]
LARGE_MIB = 1024
REPOSITORY = """git init -q repository && cd repository
python3 -c 'import os
for number in range(10000):
    os.makedirs(f"{number // 100}", exist_ok=True)
    open(f"{number // 100}/{number}", "w").write(str(number % 100))'
git add . && git -c user.name=bench -c user.email=bench@localhost commit -qm all
# Git reads again every file that is as new as its index.
sleep 1 && git status"""


def _create(server: Server, **body: Any) -> float:
    """Until the first command has answered."""
    server.settle()
    began = time.perf_counter()
    sandbox = server.create(**body)
    server.run(sandbox, ["true"])
    taken = time.perf_counter() - began
    server.destroy(sandbox)
    return taken


def _fork(server: Server, source: str) -> float:
    server.settle()
    began = time.perf_counter()
    [child] = server.call("POST", f"/v1/sandboxes/{source}/fork")["data"]
    server.run(child["id"], ["true"])
    taken = time.perf_counter() - began
    server.destroy(child["id"])
    return taken


def on_gvisor(scratch: Path) -> Iterator[Row]:
    with serving(scratch, "gvisor", pool=1) as server:
        server.call("POST", "/v1/volumes", name="bench", size_gib=2)
        # The pool keeps guests for volumes once they have been asked for twice, beside its one of the default kind.
        mounted, _ = (server.create(volumes=MOUNTS, timeout_minutes=60) for _ in range(2))
        server.pool = 2
        with_one, without = in_turns(RUNS, partial(_create, server, volumes=MOUNTS), partial(_create, server))
        yield Row("gVisor: create with a volume, from the pool", with_one, "Without", without, 2)

        def timed(command: str, place: str) -> float:
            return seconds(lambda: server.run(mounted, f"cd {place} && {command}"))

        server.pool = 1
        fill = f"dd if=/dev/zero of=large bs=1M count={LARGE_MIB} conv=fsync"
        timed(fill, PLACES[0])
        plain = server.create(timeout_minutes=60)
        with_one, without = in_turns(RUNS, partial(_fork, server, mounted), partial(_fork, server, plain))
        yield Row("gVisor: fork with 1 GiB on a volume", with_one, "Without a volume", without, 1.2)

        timed(fill, PLACES[1])
        volume, own = in_turns(RUNS, *(partial(timed, "dd if=large of=/dev/null bs=1M", place) for place in PLACES))
        yield Row("gVisor: read 1 GiB from a volume", volume, "From its own disk", own, 2)

        for place in PLACES:
            timed(REPOSITORY, place)
        volume, own = in_turns(RUNS, *(partial(timed, "git -C repository status", place) for place in PLACES))
        yield Row("gVisor: `git status` of 10,000 files on a volume", volume, "On its own disk", own, 3)
