"""The official Python MCP client, behind a blocking interface."""

import contextlib
import functools
import io
import json
import tarfile

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from harness import binary
from harness.waiting import PATIENCE

REVISIONS = {"auto": "2026-07-28", "legacy": "2025-11-25"}


class Tools:
    def __init__(self, portal, client):
        self.portal = portal
        self.client = client

    def listed(self):
        return {tool.name: tool for tool in self.portal.call(self.client.list_tools).tools}

    def start(self, tool, on_progress=None, /, **arguments):
        """A future of the whole result. Cancelling it cancels the call."""
        call = functools.partial(self.client.call_tool, tool, arguments, 300, on_progress)
        return self.portal.start_task_soon(call)

    def __call__(self, tool, /, **arguments):
        """The object from a call that must succeed."""
        result = self.start(tool, **arguments).result()
        assert not result.is_error, result
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    def refused(self, tool, /, **arguments):
        """The `type` and `message` from a call that must fail."""
        result = self.start(tool, **arguments).result()
        assert result.is_error, result
        return result.structured_content["error"]


@contextlib.contextmanager
def connect(target, mode="auto"):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(target, mode=mode, read_timeout_seconds=PATIENCE)) as client,
    ):
        assert client.protocol_version == REVISIONS[mode]
        yield Tools(portal, client)


@contextlib.asynccontextmanager
async def over_http(server, query="", key=None):
    """With the admin's key by default, and with none if `key` is empty."""
    key = server.key if key is None else key
    headers = {"authorization": f"Bearer {key}"} if key else {}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=300, trust_env=False) as http,
        streamable_http_client(f"{server.url}/v1/mcp{query}", http_client=http) as streams,
    ):
        yield streams


def over_stdio(server, home, *flags, command=None, **variables):
    """`sandlot mcp`, unless `command` names another stdio server."""
    program, *words = command or [binary(), "mcp"]
    env = {"HOME": str(home), "SANDLOT_URL": server.url, "SANDLOT_API_KEY": server.key, **variables}
    return StdioServerParameters(command=str(program), args=[*map(str, words), *flags], env=env)


def unpack_relay(server, folder):
    """The command that runs the server's `mcp.tgz`, without the time that npx takes."""
    with tarfile.open(fileobj=io.BytesIO(server.api.get(f"{server.url}/mcp.tgz").content)) as package:
        package.extractall(folder, filter="data")
    return ["node", folder / "package/relay.mjs"]


def reach(server, home, transport, profile="default"):
    """One of the three ways in: `http`, `stdio` or `node`."""
    if transport == "http":
        return over_http(server, f"?profile={profile}")
    command = unpack_relay(server, home) if transport == "node" else None
    return over_stdio(server, home, "--profile", profile, command=command)
