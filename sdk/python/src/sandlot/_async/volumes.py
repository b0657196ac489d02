"""Storage that outlives sandboxes."""

from .. import types
from .._http import route
from ..errors import not_found
from .connection import AsyncConnection
from .files import AsyncFiles


class AsyncVolume:
    """Mount it with `Sandbox.create(volumes=[{"name": volume.name, "path": "/data"}])`. `files` needs no sandbox."""

    def __init__(self, connection: AsyncConnection, reply: object) -> None:
        self.info = types.Volume.model_validate(reply)
        self.id, self.name = self.info.id, self.info.name
        self._connection, self._path = connection, route("v1", "volumes", self.id)
        self.files = AsyncFiles(connection, self._path)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    async def delete(self) -> None:
        """Deletes it and its files. No sandbox may have it mounted."""
        await self._connection.call("DELETE", self._path)


class AsyncVolumes:
    def __init__(self, connection: AsyncConnection) -> None:
        self._connection = connection

    async def create(self, name: str, *, size_gib: int | None = None) -> AsyncVolume:
        body = {"name": name, "size_gib": size_gib, "project_id": self._connection.settings.project}
        return AsyncVolume(self._connection, await self._connection.call("POST", "/v1/volumes", body))

    async def get(self, name: str) -> AsyncVolume:
        """By its name or id."""
        # In a route, a name means a volume of the key's own project.
        if (project := self._connection.settings.project) and not name.startswith("vol_"):
            ids = [volume.id for volume in await self.list() if volume.name == name]
            if not ids:
                raise not_found(f"the project {project!r} has no volume {name!r}")
            name = ids[0]
        return AsyncVolume(self._connection, await self._connection.call("GET", route("v1", "volumes", name)))

    async def delete(self, name: str) -> None:
        await (await self.get(name)).delete()

    async def list(self) -> list[AsyncVolume]:
        found = await self._connection.pages("/v1/volumes", {"project_id": self._connection.settings.project})
        return [AsyncVolume(self._connection, each) for each in found]
