"""Replies to which the SDK adds something."""

import base64
import codecs
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Literal

from . import types
from .errors import APIError, CommandLostError

Stream = Literal["stdout", "stderr"]


class Result(types.Execution):
    """A command that has ended. `exit_code` is 124 after a timeout, and 128 plus the number of a fatal signal."""

    exit_code: int

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def __repr_args__(self) -> list[tuple[str, object]]:
        unusual = [name for name in ("message", "truncated") if getattr(self, name)]
        return [(name, getattr(self, name)) for name in ("exit_code", "stdout", "stderr", *unusual)]


def result_of(execution: types.Execution) -> Result:
    # Or `if result.exit_code:` would take the loss for a success.
    if execution.exit_code is None:
        raise CommandLostError(execution)
    return Result(**dict(execution))


def missing_program(sandbox_id: str, command: str, error: APIError) -> Result:
    """What a shell would have given. Nothing ran, so there is no id."""
    now, stderr = datetime.now(timezone.utc), f"{error}\n"
    return Result(
        id="",
        object="execution",
        sandbox_id=sandbox_id,
        command=command,
        background=False,
        status="completed",
        exit_code=127,
        out_of_memory=False,
        stdout="",
        stderr=stderr,
        stdout_bytes=0,
        stderr_bytes=len(stderr.encode()),
        truncated=False,
        lossy=False,
        duration_ms=0,
        started_at=now,
        finished_at=now,
    )


@dataclass(frozen=True)
class Output:
    """A piece of a command's output. `data` is exact, and `text` never splits a character.

    `skipped` counts the bytes before it that the server no longer had.
    """

    stream: Stream
    data: bytes
    text: str
    skipped: int = 0


class OutputCursor:
    """How far one stream has been read. A new connection repeats it from the start, and that part is dropped."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._delivered = self._received = 0

    def rewind(self) -> None:
        self._received = 0

    def take(self, chunk: types.OutputChunk) -> list[Output]:
        data = base64.b64decode(chunk.data)
        start = self._received + (chunk.skipped or 0)
        self._received = start + len(data)
        if self._received <= self._delivered:
            return []
        data, skipped = data[max(self._delivered - start, 0) :], max(start - self._delivered, 0)
        self._delivered = self._received
        return [Output(self._stream, data, self._decoder.decode(data), skipped)]

    def finish(self) -> list[Output]:
        rest = self._decoder.decode(b"", final=True)
        return [Output(self._stream, b"", rest)] if rest else []


class Cell(types.Cell):
    """A cell that has ended. An exception in it is in `error`, and is not raised."""

    @property
    def text(self) -> str | None:
        """The value of its last expression, as the kernel prints it."""
        return None if self.main_result is None else self.results[self.main_result].get("text/plain")


class Listing(list[types.FileEntry]):
    """A directory's entries. `truncated` says that it has more than one listing can hold."""

    truncated = False
