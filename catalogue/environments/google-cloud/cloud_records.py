"""The small store of Logging and Compute Engine: JSON objects by kind and name, and Google's form of an error."""

# Its libraries are installed only in guests.
# mypy: disable-error-code="import-not-found"

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from cloud_settings import HOME
from fastapi.responses import JSONResponse

Record = dict[str, Any]
STATUSES = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 409: "ALREADY_EXISTS"}


class Failure(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def answer_failure(_request: object, failure: Failure) -> Any:
    error = {"code": failure.code, "message": str(failure), "status": STATUSES[failure.code]}
    return JSONResponse({"error": error}, failure.code)


def parse_time(text: object) -> datetime:
    try:
        time = datetime.fromisoformat(str(text))
    except ValueError as error:
        raise Failure(400, f"{text!r} is not an RFC 3339 time") from error
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def timestamp(text: object = None) -> str:
    """That time or now. Such texts sort by time."""
    return (parse_time(text) if text else datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


@contextlib.contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with contextlib.closing(sqlite3.connect(HOME / "records.db", timeout=60)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute("CREATE TABLE IF NOT EXISTS records (kind, name, body, UNIQUE (kind, name))")
        yield database


class Records:
    def __init__(self, kind: str) -> None:
        self.kind = kind

    def all(self, prefix: str = "") -> list[Record]:
        """Oldest first."""
        query = "SELECT body FROM records WHERE kind = ? AND substr(name, 1, ?) = ? ORDER BY rowid"
        with transaction() as database:
            return [json.loads(body) for (body,) in database.execute(query, [self.kind, len(prefix), prefix])]

    def get(self, name: str) -> Record:
        with transaction() as database:
            row = database.execute("SELECT body FROM records WHERE kind = ? AND name = ?", [self.kind, name]).fetchone()
        if row is None:
            raise Failure(404, f"The {self.kind} '{name}' was not found")
        return dict(json.loads(row[0]))

    def add(self, name: str, record: Record) -> Record:
        try:
            with transaction() as database:
                database.execute("INSERT INTO records VALUES (?, ?, ?)", [self.kind, name, json.dumps(record)])
        except sqlite3.IntegrityError as error:
            raise Failure(409, f"The {self.kind} '{name}' already exists") from error
        return record

    def update(self, name: str, **changes: Any) -> Record:
        record = self.get(name) | changes
        with transaction() as database:
            update = "UPDATE records SET body = ? WHERE kind = ? AND name = ?"
            database.execute(update, [json.dumps(record), self.kind, name])
        return record

    def remove(self, name: str, is_prefix: bool = False) -> None:
        test = "substr(name, 1, length(:name)) = :name" if is_prefix else "name = :name"
        with transaction() as database:
            delete = f"DELETE FROM records WHERE kind = :kind AND {test}"
            if not database.execute(delete, {"kind": self.kind, "name": name}).rowcount:
                raise Failure(404, f"The {self.kind} '{name.strip()}' was not found")
