"""A sandbox."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any

from typing_extensions import Self, Unpack

from .. import params, types
from .._http import given, route, timeout_ms
from .._results import Cell, Result
from ..errors import CommandError
from . import commands
from .commands import AsyncCommand, CommandLine, CommandOptions, OnText
from .connection import AsyncConnection, Fields
from .files import AsyncSandboxFiles
from .images import follow_job
from .interpreter import AsyncContexts, run_cell
from .network import AsyncNetwork, AsyncPorts
from .runtime import shielded

if TYPE_CHECKING:
    from .client import AsyncClient


class AsyncSandbox:
    """A machine with its own kernel. Leaving a `with` destroys it; otherwise it lives until its deadline."""

    def __init__(self, connection: AsyncConnection, reply: object) -> None:
        self.info = types.Sandbox.model_validate(reply)
        """As it was last seen. `refresh` asks again."""
        self.id = self.info.id
        self._connection, self._path = connection, route("v1", "sandboxes", self.id)
        self.files = AsyncSandboxFiles(connection, self._path)
        self.network = AsyncNetwork(connection, self._path)
        self.ports = AsyncPorts(connection, self._path)
        self.contexts = AsyncContexts(connection, self._path)

    @staticmethod
    async def create(**options: Unpack[params.CreateSandbox]) -> "AsyncSandbox":
        """Starts one on the server that the CLI would use. It lives for 15 minutes, or for `ttl_seconds`."""
        return await _default_client().sandboxes.create(**options)

    @staticmethod
    async def get(sandbox_id: str) -> "AsyncSandbox":
        return await _default_client().sandboxes.get(sandbox_id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with shielded():
            await self.destroy()

    async def run(
        self,
        command: CommandLine,
        *,
        check: bool = False,
        on_stdout: OnText = None,
        on_stderr: OnText = None,
        max_output: int = commands.MAX_OUTPUT_BYTES,
        **options: Unpack[CommandOptions],
    ) -> Result:
        """Runs a shell command line, or a list of a program and its arguments, to its end. An interrupt kills it.

        A failure is a result, or with `check` a `CommandError`. A missing program has the exit code 127. Of a stream
        with over `max_output` bytes, the result has the first and last 512 KiB, and says `truncated`.
        """
        callbacks = {"stdout": on_stdout, "stderr": on_stderr}
        result = await commands.run(self._connection, self.id, command, options, callbacks, max_output)
        if check and not result.ok:
            raise CommandError(result)
        return result

    async def start(
        self, command: CommandLine, *, open_stdin: bool = False, **options: Unpack[CommandOptions]
    ) -> AsyncCommand:
        """Starts a command in the background. The server keeps the first and last 512 KiB of each stream."""
        return await commands.launch(
            self._connection, self.id, command, options, open_stdin=open_stdin, is_streamed=False
        )

    @asynccontextmanager
    async def stream(
        self, command: CommandLine, *, open_stdin: bool = False, **options: Unpack[CommandOptions]
    ) -> AsyncIterator[AsyncCommand]:
        """Starts a command that waits for its output to be read, so none is lost. Leaving early kills it."""
        async with await commands.launch(
            self._connection, self.id, command, options, open_stdin=open_stdin, is_streamed=True
        ) as running:
            yield running

    async def command(self, execution_id: str) -> AsyncCommand:
        """A command that was started earlier, perhaps by another program."""
        reply = await self._connection.call("GET", route("v1", "executions", execution_id))
        return AsyncCommand(self._connection, types.Execution.model_validate(reply))

    async def processes(self) -> list[types.Process]:
        """The first process of each running command and terminal."""
        reply = await self._connection.call("GET", f"{self._path}/processes")
        return [types.Process.model_validate(each) for each in reply["data"]]

    async def signal(self, pid: int, signal: str | int = "SIGTERM") -> None:
        """Signals one of `processes`, such as a command that a fork has copied."""
        body = {"signal": getattr(signal, "name", signal)}
        await self._connection.call("POST", self._path + route("processes", pid, "signal"), body)

    async def run_code(
        self,
        code: str,
        *,
        language: types.Language | None = None,
        context: str | None = None,
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        on_stdout: OnText = None,
        on_stderr: OnText = None,
        on_result: Callable[[dict[str, Any]], object] | None = None,
    ) -> Cell:
        """Runs a cell in a context that keeps its variables, for 60 s by default.

        Python and JavaScript need the image `interpreter`.
        """
        body = {"code": code, "language": language, "context": context, "timeout_ms": timeout_ms(timeout)}
        callbacks = {"stdout": on_stdout, "stderr": on_stderr, "result": on_result}
        return await run_cell(self._connection, self._path, given({**body, "env": dict(env or {})}), callbacks)

    async def fork(self, count: int = 1, *, memory: bool = True, ttl_seconds: int | None = None) -> "AsyncSandboxList":
        """Copies with its files and, with `memory`, its running processes. They outlive it."""
        body = {"count": count, "memory": memory, "ttl_seconds": ttl_seconds}
        return await make_copies(self._connection, f"{self._path}/fork", body)

    async def snapshot(self, name: str | None = None) -> types.Snapshot:
        """Keeps its memory and disk until the snapshot is deleted, for `restore` and `create(snapshot_id=…)`."""
        reply = await self._connection.call("POST", f"{self._path}/snapshots", {"name": name})
        return types.Snapshot.model_validate(reply)

    async def restore(self, snapshot_id: str) -> None:
        """Rolls it back. It keeps its id and its previews."""
        await self._change("POST", "/restore", {"snapshot_id": snapshot_id})

    async def commit(self, name: str, *, on_log: OnText = None) -> types.Image:
        """Keeps its disk as an image."""
        reply = await follow_job(self._connection, f"{self._path}/image", on_log, {"name": name, "stream": True})
        return types.Image.model_validate(reply)

    async def pause(self) -> None:
        """Puts it on disk and stops its clock. The next command or file call wakes it."""
        await self._change("POST", "/pause")

    async def resume(self) -> None:
        await self._change("POST", "/resume")

    async def extend(self, seconds: int) -> None:
        """Moves its deadline on."""
        await self._change("POST", "/extend", {"additional_seconds": seconds}, is_safe=False)

    async def destroy(self) -> None:
        """It may have ended already."""
        await self._change("DELETE")

    async def refresh(self) -> types.Sandbox:
        await self._change("GET")
        return self.info

    async def metrics(self) -> types.Metrics:
        return types.Metrics.model_validate(await self._connection.call("GET", f"{self._path}/metrics"))

    async def _change(self, method: str, action: str = "", body: Fields | None = None, *, is_safe: bool = True) -> None:
        reply = await self._connection.call(method, self._path + action, body, is_safe=is_safe)
        self.info = types.Sandbox.model_validate(reply)


class AsyncSandboxList(list[AsyncSandbox]):
    """Leaving a `with` destroys those that are in it then."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.destroy()

    async def destroy(self) -> None:
        """One failure does not spare the rest."""
        async with AsyncExitStack() as stack:
            for sandbox in self:
                stack.push_async_exit(sandbox)


async def make_copies(
    connection: AsyncConnection, path: str, body: Fields, query: Fields | None = None
) -> AsyncSandboxList:
    async def fork(using: AsyncConnection, key: str) -> AsyncSandboxList:
        reply = await using.call("POST", path, body, query=query, key=key)
        return AsyncSandboxList(AsyncSandbox(using, each) for each in reply["data"])

    return await connection.once(fork, undo=AsyncSandboxList.destroy)


def _default_client() -> "AsyncClient":
    from .client import AsyncClient  # That module imports this one.

    return AsyncClient()
