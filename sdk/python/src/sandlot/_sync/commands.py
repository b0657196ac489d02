# Written by sdk/python/generate.py from _async/commands.py. Do not edit.
"""Commands: starting them, following their output and waiting for their end."""

import base64
import shlex
import time
import uuid
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from typing_extensions import Self, TypedDict

from .. import types
from .._http import given, route, timeout_ms
from .._results import Output, OutputCursor, Result, missing_program, result_of
from ..errors import APIError, SandlotError
from .connection import Connection, Content, Events
from .runtime import notify, shielded

CommandLine = str | Sequence[str]
OnText = Callable[[str], object] | None

# The server's limits.
MAX_COMMAND_BYTES = 1536 << 10
MAX_STDIN_BYTES = 64 << 20
MAX_FOREGROUND_MS = 600_000

MAX_OUTPUT_BYTES = 64 << 20
POLL_SECONDS = 30


class CommandOptions(TypedDict, total=False):
    timeout: float | None
    """Seconds until all its processes are killed: up to a day. There is no limit by default."""
    cwd: str | None
    env: Mapping[str, str] | None
    user: str | None
    stdin: str | bytes | None
    """Up to 64 MiB. For more, use `open_stdin` and `write`."""


class Command:
    """A command that has started. Iterate over it for its output. Leaving a `with` kills it if it still runs."""

    def __init__(self, connection: Connection, info: types.Execution, events: Events | None = None) -> None:
        self._connection, self._events = connection, events
        self._path = route("v1", "executions", info.id)
        self._cursors = {"stdout": OutputCursor("stdout"), "stderr": OutputCursor("stderr")}
        self._unread: deque[Output] = deque()
        self._is_read = self._is_detached = False
        self.id = info.id
        self.info = info
        """As it was last seen."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.info.command[:60]!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with shielded():
            self._hang_up()
            if self._is_detached or self.info.status != "running":
                return
            if kind is None:
                self.kill()
            else:
                with suppress(SandlotError):
                    self._connection.hasty().call("DELETE", self._path)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Output:
        while not self._unread:
            if self._is_read:
                raise StopIteration
            self._connection.persist(self._read_event, is_safe=True)
        return self._unread.popleft()

    def _read_event(self) -> None:
        # Put back only after a success, so that a failure or an interrupt leads to a new connection.
        events, self._events = self._events, None
        if events is None:
            events = self._connection.events("GET", f"{self._path}/events", query={"encoding": "base64"})
            for cursor in self._cursors.values():
                cursor.rewind()
        name, data = next(events)
        self._events = events
        if name in self._cursors:
            self._unread += self._cursors[name].take(types.OutputChunk.model_validate(data))
        elif name == "exit":
            self.info, self._is_read = types.Execution.model_validate(data), True
            self._unread += [rest for cursor in self._cursors.values() for rest in cursor.finish()]
            # Reading to the end lets the connection be used again.
            with suppress(SandlotError):
                next(events)
            self._hang_up()

    def _hang_up(self) -> None:
        events, self._events = self._events, None
        if events:
            events.close()

    def detach(self) -> None:
        """Lets it run on after its `with`."""
        self._is_detached = True

    def wait(self, timeout: float | None = None) -> Result:
        """Its result, with the first and last 512 KiB of each stream. After a `TimeoutError` it still runs."""
        self._hang_up()  # Or output that nobody reads would hold it back.
        deadline = None if timeout is None else time.monotonic() + timeout
        while not self._is_read:
            left = POLL_SECONDS if deadline is None else min(max(deadline - time.monotonic(), 0), POLL_SECONDS)
            reply = self._connection.call("GET", self._path, query={"wait_ms": int(left * 1000)})
            self.info = types.Execution.model_validate(reply)
            if self.info.status != "running":
                break
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError(f"{self.info.command!r} is still running after {timeout} s")
        return result_of(self.info)

    def refresh(self) -> types.Execution:
        """Its status and its output so far."""
        self.info = types.Execution.model_validate(self._connection.call("GET", self._path))
        return self.info

    def write(self, data: Content, *, close: bool = False) -> None:
        """Adds to the input of a command that was started with `open_stdin`. `close` then ends the input."""
        self._connection.call("POST", f"{self._path}/stdin", query={"close": close}, content=data)

    def close_stdin(self) -> None:
        self.write(b"", close=True)

    def signal(self, signal: str | int) -> None:
        """Sends a signal, such as `"SIGINT"`, to its process group."""
        # By name if it has one, since this machine's numbers may not be Linux's.
        self._connection.call("POST", f"{self._path}/signal", {"signal": getattr(signal, "name", signal)})

    def kill(self) -> None:
        """Kills every process that it started, also after it has ended itself."""
        self._hang_up()
        self.info = types.Execution.model_validate(self._connection.call("DELETE", self._path, is_safe=True))


def launch(
    connection: Connection,
    sandbox_id: str,
    command: CommandLine,
    options: CommandOptions,
    *,
    open_stdin: bool = False,
    is_streamed: bool,
) -> Command:
    path = route("v1", "sandboxes", sandbox_id)
    body = _request(command, options, open_stdin, is_streamed)
    if isinstance(command, str) and len(command.encode()) > MAX_COMMAND_BYTES:
        script = f"/tmp/.sandlot-command-{uuid.uuid4().hex}"
        query = {"path": script, "mode": "600", "user": options.get("user")}
        connection.call("PUT", f"{path}/files/raw", query=query, content=f"rm -f {script}; {command}")
        body["command"] = f". {script}"

    def start(using: Connection, key: str) -> Command:
        def attempt() -> Command:
            events = using.events("POST", f"{path}/exec", body, key=key)
            _, started = next(events)
            return Command(using, types.Execution.model_validate(started), events)

        if is_streamed:
            return using.persist(attempt, is_safe=True)
        started = using.call("POST", f"{path}/exec", body, key=key)
        return Command(using, types.Execution.model_validate(started))

    return connection.once(start, undo=Command.kill)


def _request(command: CommandLine, options: CommandOptions, open_stdin: bool, is_streamed: bool) -> dict[str, Any]:
    if unknown := options.keys() - CommandOptions.__annotations__.keys():
        raise TypeError(f"a command has no option {min(unknown)!r}")
    stdin, limit = options.get("stdin"), timeout_ms(options.get("timeout"))
    stdin = stdin.encode() if isinstance(stdin, str) else stdin
    if stdin and len(stdin) > MAX_STDIN_BYTES:
        raise ValueError("stdin is over 64 MiB: start the command with open_stdin=True, and write() to it")
    body = {
        **({"command": command} if isinstance(command, str) else {"argv": list(command)}),
        "cwd": options.get("cwd"),
        "user": options.get("user"),
        "env": dict(options.get("env") or {}),
        "stdin": base64.b64encode(stdin).decode() if stdin else None,
        "open_stdin": open_stdin,
        "encoding": "base64",
        "timeout_ms": limit,
        "stream": is_streamed,
        "background": not is_streamed or limit is None or limit > MAX_FOREGROUND_MS,
    }
    return given(body)


def run(
    connection: Connection,
    sandbox_id: str,
    command: CommandLine,
    options: CommandOptions,
    callbacks: Mapping[str, OnText],
    max_output: int,
) -> Result:
    try:
        running = launch(connection, sandbox_id, command, options, is_streamed=True)
    except APIError as error:
        if error.code != "program_not_found":
            raise
        result = missing_program(sandbox_id, command if isinstance(command, str) else shlex.join(command), error)
        notify(callbacks["stderr"], result.stderr)
        return result
    # A stream leaves this once it has a gap or is too long. The server's excerpt then stands for it.
    whole = {"stdout": bytearray(), "stderr": bytearray()}
    with running:
        for output in running:
            if output.stream in whole:
                whole[output.stream] += output.data
                if output.skipped or len(whole[output.stream]) > max_output:
                    del whole[output.stream]
            if output.text:
                notify(callbacks[output.stream], output.text)
    result = result_of(running.info)
    texts = {stream: data.decode(errors="replace") for stream, data in whole.items()}
    is_lossy = result.lossy or any(text.encode() != whole[stream] for stream, text in texts.items())
    return result.model_copy(update={**texts, "truncated": result.truncated and len(whole) < 2, "lossy": is_lossy})
