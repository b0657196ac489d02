# Written by sdk/python/generate.py from _async/local.py. Do not edit.
"""Local sandboxes: sets of MCP servers on one workspace, for benchmarks."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from typing_extensions import Self

from .. import _archives, types
from .._archives import LocalPath
from .._http import given, route
from .connection import Connection
from .runtime import in_thread, shielded
from .sandbox import Sandbox


class LocalSandbox:
    """Leaving a `with` releases it."""

    def __init__(self, connection: Connection, reply: object) -> None:
        self.info = types.LocalSandbox.model_validate(reply)
        self.id = self.info.local_sandbox_id
        self.urls = {server.server_name: server.mcp_server_url for server in self.info.servers}
        """Each server's address, for any MCP client."""
        self._connection, self._path = connection, route("local-sandbox", self.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with shielded():
            self.release()

    def sandbox(self) -> Sandbox:
        """The same machine, for commands, files and network rules."""
        return Sandbox(self._connection, self._connection.call("GET", route("v1", "sandboxes", self.id)))

    def initialize(self, directory: LocalPath) -> None:
        """Lays a directory of this machine over the workspace."""
        with tempfile.TemporaryFile() as archive:
            in_thread(lambda: _archives.pack(Path(directory), archive, compress=True))
            reply = self._connection.call("POST", f"{self._path}/upload-url", is_safe=True)
            self._connection.call("PUT", types.UploadUrl.model_validate(reply).upload_url, content=archive)
        self._connection.call("POST", f"{self._path}/initialize", is_safe=True)

    def dump(self, directory: LocalPath) -> None:
        """Copies the workspace to a directory of this machine."""
        reply = types.DownloadUrl.model_validate(self._connection.call("GET", f"{self._path}/dump"))
        with tempfile.TemporaryFile() as archive:
            self._connection.save(reply.download_url, None, archive)
            in_thread(lambda: _archives.unpack(archive, Path(directory)))

    def initialize_server(self, server: str, data: dict[str, Any]) -> None:
        """Gives the server for mail, Canvas or Google Cloud its data."""
        self._connection.call("POST", route("local-sandbox", server, self.id, "initialize"), data)

    def dump_server(self, server: str) -> Any:
        return (self._connection.call("GET", route("local-sandbox", server, self.id, "dump")))["data"]

    def tool_calls(self) -> list[types.ToolCall]:
        """The record of its servers' calls, oldest first."""
        calls: list[types.ToolCall] = []
        cursor = None
        while True:
            reply = self._connection.call("GET", f"{self._path}/tool-calls", query={"cursor": cursor})
            page = types.ToolCalls.model_validate(reply)
            calls += page.tool_calls
            if not page.has_more:
                return calls
            cursor = page.cursor

    def server_log(self, server: str) -> str:
        reply = self._connection.call("GET", self._path + route("servers", server, "log"))
        return types.ServerLog.model_validate(reply).log

    def fork(self, count: int = 1, *, ttl_seconds: int | None = None) -> "LocalSandboxList":
        """Copies with the servers' memory, and addresses of their own."""
        body = given({"count": count, "ttl_seconds": ttl_seconds})
        return _listed(self._connection, self._connection.call("POST", f"{self._path}/fork", body))

    def reset(self) -> None:
        """Returns its files, its servers and the record to their first state."""
        self._connection.call("POST", f"{self._path}/reset", is_safe=True)

    def release(self) -> None:
        self._connection.call("DELETE", self._path, is_safe=True)


class LocalSandboxList(list[LocalSandbox]):
    """Leaving a `with` releases those that are in it then."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as stack:
            for local in self:
                stack.push(local)


class LocalSandboxes:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def acquire(
        self,
        server_names: Sequence[str] | Literal["ALL"],
        *,
        benchmark: str | None = None,
        test_account_email: str | None = None,
        ttl_seconds: int | None = 7200,
    ) -> LocalSandbox:
        """With `ttl_seconds=None` it lives until it is released. The first acquire of some servers installs them."""
        body = {
            "server_names": server_names if isinstance(server_names, str) else [*server_names],
            **given({"benchmark": benchmark, "test_account_email": test_account_email}),
            "ttl_seconds": ttl_seconds,
        }
        return LocalSandbox(self._connection, self._connection.call("POST", "/local-sandbox", body))

    def get(self, sandbox_id: str) -> LocalSandbox:
        reply = self._connection.call("GET", route("local-sandbox", sandbox_id))
        return LocalSandbox(self._connection, reply)

    def list(self) -> LocalSandboxList:
        return _listed(self._connection, self._connection.call("GET", "/local-sandbox"))


def _listed(connection: Connection, reply: Any) -> LocalSandboxList:
    return LocalSandboxList(LocalSandbox(connection, each) for each in reply["local_sandboxes"])
