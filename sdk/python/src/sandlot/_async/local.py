"""Local sandboxes: sets of MCP servers on one workspace, for benchmarks."""

import tempfile
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Literal

from typing_extensions import Self

from .. import _archives, types
from .._archives import LocalPath
from .._http import given, route
from .connection import AsyncConnection
from .runtime import in_thread, shielded
from .sandbox import AsyncSandbox


class AsyncLocalSandbox:
    """Leaving a `with` releases it."""

    def __init__(self, connection: AsyncConnection, reply: object) -> None:
        self.info = types.LocalSandbox.model_validate(reply)
        self.id = self.info.local_sandbox_id
        self.urls = {server.server_name: server.mcp_server_url for server in self.info.servers}
        """Each server's address, for any MCP client."""
        self._connection, self._path = connection, route("local-sandbox", self.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with shielded():
            await self.release()

    async def sandbox(self) -> AsyncSandbox:
        """The same machine, for commands, files and network rules."""
        return AsyncSandbox(self._connection, await self._connection.call("GET", route("v1", "sandboxes", self.id)))

    async def initialize(self, directory: LocalPath) -> None:
        """Lays a directory of this machine over the workspace."""
        with tempfile.TemporaryFile() as archive:
            await in_thread(lambda: _archives.pack(Path(directory), archive, compress=True))
            reply = await self._connection.call("POST", f"{self._path}/upload-url", is_safe=True)
            await self._connection.call("PUT", types.UploadUrl.model_validate(reply).upload_url, content=archive)
        await self._connection.call("POST", f"{self._path}/initialize", is_safe=True)

    async def dump(self, directory: LocalPath) -> None:
        """Copies the workspace to a directory of this machine."""
        reply = types.DownloadUrl.model_validate(await self._connection.call("GET", f"{self._path}/dump"))
        with tempfile.TemporaryFile() as archive:
            await self._connection.save(reply.download_url, None, archive)
            await in_thread(lambda: _archives.unpack(archive, Path(directory)))

    async def initialize_server(self, server: str, data: dict[str, Any]) -> None:
        """Gives the server for mail, Canvas or Google Cloud its data."""
        await self._connection.call("POST", route("local-sandbox", server, self.id, "initialize"), data)

    async def dump_server(self, server: str) -> Any:
        return (await self._connection.call("GET", route("local-sandbox", server, self.id, "dump")))["data"]

    async def tool_calls(self) -> list[types.ToolCall]:
        """The record of its servers' calls, oldest first."""
        calls: list[types.ToolCall] = []
        cursor = None
        while True:
            reply = await self._connection.call("GET", f"{self._path}/tool-calls", query={"cursor": cursor})
            page = types.ToolCalls.model_validate(reply)
            calls += page.tool_calls
            if not page.has_more:
                return calls
            cursor = page.cursor

    async def server_log(self, server: str) -> str:
        reply = await self._connection.call("GET", self._path + route("servers", server, "log"))
        return types.ServerLog.model_validate(reply).log

    async def fork(self, count: int = 1, *, ttl_seconds: int | None = None) -> "AsyncLocalSandboxList":
        """Copies with the servers' memory, and addresses of their own."""
        body = given({"count": count, "ttl_seconds": ttl_seconds})
        return _listed(self._connection, await self._connection.call("POST", f"{self._path}/fork", body))

    async def reset(self) -> None:
        """Returns its files, its servers and the record to their first state."""
        await self._connection.call("POST", f"{self._path}/reset", is_safe=True)

    async def release(self) -> None:
        await self._connection.call("DELETE", self._path, is_safe=True)


class AsyncLocalSandboxList(list[AsyncLocalSandbox]):
    """Leaving a `with` releases those that are in it then."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        async with AsyncExitStack() as stack:
            for local in self:
                stack.push_async_exit(local)


class AsyncLocalSandboxes:
    def __init__(self, connection: AsyncConnection) -> None:
        self._connection = connection

    async def acquire(
        self,
        server_names: Sequence[str] | Literal["ALL"],
        *,
        benchmark: str | None = None,
        test_account_email: str | None = None,
        ttl_seconds: int | None = 7200,
    ) -> AsyncLocalSandbox:
        """With `ttl_seconds=None` it lives until it is released. The first acquire of some servers installs them."""
        body = {
            "server_names": server_names if isinstance(server_names, str) else [*server_names],
            **given({"benchmark": benchmark, "test_account_email": test_account_email}),
            "ttl_seconds": ttl_seconds,
        }
        return AsyncLocalSandbox(self._connection, await self._connection.call("POST", "/local-sandbox", body))

    async def get(self, sandbox_id: str) -> AsyncLocalSandbox:
        reply = await self._connection.call("GET", route("local-sandbox", sandbox_id))
        return AsyncLocalSandbox(self._connection, reply)

    async def list(self) -> AsyncLocalSandboxList:
        return _listed(self._connection, await self._connection.call("GET", "/local-sandbox"))


def _listed(connection: AsyncConnection, reply: Any) -> AsyncLocalSandboxList:
    return AsyncLocalSandboxList(AsyncLocalSandbox(connection, each) for each in reply["local_sandboxes"])
