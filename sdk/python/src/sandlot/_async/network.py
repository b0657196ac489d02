"""A sandbox's way out, and the ways in."""

from typing_extensions import Unpack

from .. import params, types
from .connection import AsyncConnection


class AsyncNetwork:
    def __init__(self, connection: AsyncConnection, sandbox: str) -> None:
        self._connection, self._path = connection, f"{sandbox}/network"

    async def get(self) -> types.NetworkPolicy:
        return types.NetworkPolicy.model_validate(await self._connection.call("GET", self._path))

    async def set(self, **policy: Unpack[params.NetworkPolicy]) -> types.NetworkPolicy:
        """Replaces the rules, and cuts the connections that they forbid. Secrets stay, unless `secrets` is given."""
        return types.NetworkPolicy.model_validate(await self._connection.call("PUT", self._path, policy))

    async def log(self, *, verdict: types.NetworkVerdict | None = None) -> list[types.NetworkLogEntry]:
        """Its connections and unanswered look-ups, oldest first."""
        reply = await self._connection.call("GET", f"{self._path}/log", query={"verdict": verdict})
        return [types.NetworkLogEntry.model_validate(entry) for entry in reply["data"]]


class AsyncPorts:
    """Previews: ports that are published at addresses of their own."""

    def __init__(self, connection: AsyncConnection, sandbox: str) -> None:
        self._connection, self._path = connection, f"{sandbox}/ports"

    async def expose(self, port: int, *, private: bool | None = None) -> types.Preview:
        """Anyone with its `url` can use it, unless it is `private`."""
        reply = await self._connection.call("POST", self._path, {"port": port, "private": private}, is_safe=True)
        return types.Preview.model_validate(reply)

    async def link(self, port: int, **options: Unpack[params.CreateLink]) -> types.PreviewLink:
        """A URL that opens a private preview for a while."""
        reply = await self._connection.call("POST", f"{self._path}/{port:d}/links", options, is_safe=True)
        return types.PreviewLink.model_validate(reply)

    async def close(self, port: int) -> None:
        await self._connection.call("DELETE", f"{self._path}/{port:d}")

    async def list(self) -> list[types.Preview]:
        return [types.Preview.model_validate(each) for each in (await self._connection.call("GET", self._path))["data"]]
