"""The database: one table of JSON objects, each of a kind. One names another by a field such as `course_id`."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

Thing = dict[str, Any]
LOCK_SECONDS = 60


def timestamp(text: str | None = None) -> str:
    """A time, or now, as Canvas writes it. Such texts sort by time."""
    time = datetime.fromisoformat(text) if text else datetime.now(UTC)
    return (time.astimezone(UTC) if time.tzinfo else time).strftime("%Y-%m-%dT%H:%M:%SZ")


class Store:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database

    def add(self, kind: str, fields: Thing) -> Thing:
        row = self.database.execute("INSERT INTO things (kind, body) VALUES (?, '{}')", [kind]).lastrowid
        return self.update({"id": row, "created_at": timestamp()} | fields | {"id": row})

    def update(self, thing: Thing, /, **changes: Any) -> Thing:
        thing.update(changes, id=thing["id"], updated_at=timestamp())
        self.database.execute("UPDATE things SET body = ? WHERE id = ?", [json.dumps(thing), thing["id"]])
        return thing

    def all(self, kind: str, /, **where: Any) -> list[Thing]:
        """Oldest first."""
        tests = "".join(
            " AND id = ?" if name == "id" else f" AND json_extract(body, '$.{name}') IS ?" for name in where
        )
        rows = self.database.execute(
            f"SELECT body FROM things WHERE kind = ?{tests} ORDER BY id", [kind, *where.values()]
        )
        return [json.loads(body) for (body,) in rows]

    def first(self, kind: str, /, **where: Any) -> Thing | None:
        return next(iter(self.all(kind, **where)), None)

    def remove(self, kind: str, thing_id: int) -> None:
        """Also removes all that belongs to it."""
        self.database.execute("DELETE FROM things WHERE id = ?", [thing_id])
        query = "SELECT kind, id FROM things WHERE json_extract(body, ?) = ?"
        for child in self.database.execute(query, [f"$.{kind}_id", thing_id]).fetchall():
            self.remove(*child)


@contextlib.contextmanager
def transaction(path: Path) -> Iterator[Store]:
    """One at a time, whichever process asks. An exception undoes it."""
    with contextlib.closing(sqlite3.connect(path, timeout=LOCK_SECONDS, isolation_level=None)) as database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute("BEGIN IMMEDIATE")
        database.execute("CREATE TABLE IF NOT EXISTS things (id INTEGER PRIMARY KEY AUTOINCREMENT, kind, body)")
        database.execute("CREATE INDEX IF NOT EXISTS by_kind ON things (kind)")
        yield Store(database)
        database.execute("COMMIT")
