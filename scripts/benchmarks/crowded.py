"""A server with a long history and many live sandboxes, beside a new one."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.results import Row, in_turns, seconds
from benchmarks.server import Server, serving

LIVE, ENDED = 200, 100_000
RUNS, READS = 30, 300


def _add_history(server: Server) -> None:
    """Copies the records of one real, ended sandbox and its command, since making them all would take hours."""
    sandbox = server.create(labels={"run": "old"})
    server.run(sandbox, "true")
    server.destroy(sandbox)
    changes = {"id": "id || n", "sandbox_id": "sandbox_id || n", "ordinal": "ordinal - n"}
    numbers = f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {ENDED})"
    with contextlib.closing(sqlite3.connect(server.data_dir / "sandlot.db", 60)) as database:
        for table, key in [("sandboxes", "id"), ("sandbox_labels", "sandbox_id"), ("executions", "sandbox_id")]:
            columns = [column[1] for column in database.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(changes.get(column, column) for column in columns)
            database.execute(
                f"{numbers} INSERT INTO {table} SELECT {values} FROM {table}, numbers WHERE {key} = ?", [sandbox]
            )
            database.commit()
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _create(server: Server) -> float:
    server.settle()
    made: list[str] = []
    taken = seconds(lambda: made.append(server.create()))
    server.destroy(made[0])
    server.settle()
    return taken


def _read(server: Server, route: str) -> Callable[[], float]:
    return lambda: seconds(lambda: server.call("GET", route))


def on_gvisor(scratch: Path) -> Iterator[Row]:
    yield from _measure(scratch, pool=0)
    yield from _measure(scratch, pool=3)


def _measure(scratch: Path, pool: int) -> Iterator[Row]:
    with serving(scratch, "gvisor", pool=pool) as crowded, serving(scratch, "gvisor", pool=pool) as empty:
        _add_history(crowded)
        live = [crowded.create(timeout_minutes=60) for _ in range(LIVE)]
        name = f"with {LIVE} live and {ENDED:,} ended"
        ours, theirs = in_turns(RUNS, lambda: _create(crowded), lambda: _create(empty))
        yield Row(f"Create{' from the pool' if pool else ', no pool'}, {name}", ours, "An empty server", theirs, 1.3)
        if not pool:
            return
        # A page of one, so that both servers send as much.
        only = empty.create(labels={"run": "old"})
        empty.settle()
        by_label = "?limit=1&include_deleted=true&label=run%3Dold"
        for verb, routes in [
            ("Get", [f"/{live[0]}", f"/{only}"]),
            ("List", ["?limit=1"] * 2),
            ("List by an ended sandbox's label", [by_label] * 2),
        ]:
            readers = [
                _read(server, f"/v1/sandboxes{route}") for server, route in zip((crowded, empty), routes, strict=True)
            ]
            ours, theirs = in_turns(READS, *readers)
            yield Row(f"{verb}, {name}", ours, "A server with one sandbox", theirs, 1.3)
