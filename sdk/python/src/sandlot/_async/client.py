"""The client, and the collections of sandboxes, snapshots and groups."""

from collections.abc import Mapping

import httpx
from typing_extensions import Unpack

from .. import params, types
from .._http import route
from .._settings import find_settings
from .connection import AsyncConnection
from .images import AsyncImages
from .local import AsyncLocalSandboxes
from .sandbox import AsyncSandbox, AsyncSandboxList, make_copies
from .volumes import AsyncVolumes

DEFAULT_MAX_WAIT = 900


class AsyncClient:
    """One server, key and project. What is not given is found as the CLI finds it.

    `max_wait` is how many seconds a call may spend on waiting out limits, pulls and outages; 0 turns retries off.
    Clients share their connections, so they are cheap and need no closing. `http` takes the place of those.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        project: str | None = None,
        max_wait: float = DEFAULT_MAX_WAIT,
        http: httpx.AsyncClient | None = None,
    ) -> None:
        connection = AsyncConnection(find_settings(url, api_key, project), max_wait, http)
        self.url = connection.settings.url
        self.sandboxes = AsyncSandboxes(connection)
        self.snapshots = AsyncSnapshots(connection)
        self.groups = AsyncGroups(connection)
        self.images = AsyncImages(connection)
        self.volumes = AsyncVolumes(connection)
        self.local = AsyncLocalSandboxes(connection)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.url}>"


class AsyncSandboxes:
    def __init__(self, connection: AsyncConnection) -> None:
        self._connection = connection

    async def create(self, **options: Unpack[params.CreateSandbox]) -> AsyncSandbox:
        """Returns once it takes commands. It lives for 15 minutes, or for `ttl_seconds`."""
        body = {**options, "project_id": options.get("project_id") or self._connection.settings.project}

        async def create(using: AsyncConnection, key: str) -> AsyncSandbox:
            return AsyncSandbox(using, await using.call("POST", "/v1/sandboxes", body, key=key))

        return await self._connection.once(create, undo=AsyncSandbox.destroy)

    async def get(self, sandbox_id: str) -> AsyncSandbox:
        return AsyncSandbox(self._connection, await self._connection.call("GET", route("v1", "sandboxes", sandbox_id)))

    async def warm(self, **options: Unpack[params.FillPool]) -> int:
        """Makes guests ready for `count` creates that are about to come, and says how many are."""
        return types.Pool.model_validate(await self._connection.call("POST", "/v1/pool", options, is_safe=True)).ready

    async def list(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        status: types.Status | None = None,
        parent_id: str | None = None,
        include_deleted: bool = False,
    ) -> AsyncSandboxList:
        """All that match, newest first."""
        labels = labels or {}
        # The server's filter cannot hold a comma, so such a value is compared here.
        label = ",".join(key if "," in value else f"{key}={value}" for key, value in labels.items())
        query = {"label": label or None, "status": status, "parent_id": parent_id, "include_deleted": include_deleted}
        found = await self._connection.pages(
            "/v1/sandboxes", {**query, "project_id": self._connection.settings.project}
        )
        matching = (each for each in found if labels.items() <= each["labels"].items())
        return AsyncSandboxList(AsyncSandbox(self._connection, each) for each in matching)


class AsyncSnapshots:
    """`Sandbox.snapshot` takes one."""

    def __init__(self, connection: AsyncConnection) -> None:
        self._connection = connection

    async def get(self, snapshot_id: str) -> types.Snapshot:
        return types.Snapshot.model_validate(await self._connection.call("GET", route("v1", "snapshots", snapshot_id)))

    async def delete(self, snapshot_id: str) -> None:
        await self._connection.call("DELETE", route("v1", "snapshots", snapshot_id))

    async def list(self, *, sandbox_id: str | None = None) -> list[types.Snapshot]:
        found = await self._connection.pages("/v1/snapshots", {"sandbox_id": sandbox_id})
        return [types.Snapshot.model_validate(each) for each in found]


class AsyncGroups:
    """Sandboxes that reach each other by name. One joins with `create(group=…, hostnames=[…])`."""

    def __init__(self, connection: AsyncConnection) -> None:
        self._connection, self._query = connection, {"project_id": connection.settings.project}

    async def get(self, name: str) -> AsyncSandboxList:
        """Its members, oldest first."""
        reply = await self._connection.call("GET", route("v1", "groups", name), query=self._query)
        return AsyncSandboxList(AsyncSandbox(self._connection, each) for each in reply["sandboxes"])

    async def fork(self, name: str, new_name: str, *, ttl_seconds: int | None = None) -> AsyncSandboxList:
        """Copies all its members at one instant, into a group of their own."""
        body = {"name": new_name, "ttl_seconds": ttl_seconds}
        return await make_copies(self._connection, route("v1", "groups", name, "fork"), body, self._query)

    async def delete(self, name: str) -> None:
        """Destroys every member."""
        await self._connection.call("DELETE", route("v1", "groups", name), query=self._query)

    async def list(self) -> list[types.Group]:
        return [types.Group.model_validate(each) for each in await self._connection.pages("/v1/groups", self._query)]
