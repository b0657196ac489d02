# Written by sdk/python/generate.py from _async/volumes.py. Do not edit.
"""Storage that outlives sandboxes."""

from .. import types
from .._http import route
from ..errors import not_found
from .connection import Connection
from .files import Files


class Volume:
    """Mount it with `Sandbox.create(volumes=[{"name": volume.name, "path": "/data"}])`. `files` needs no sandbox."""

    def __init__(self, connection: Connection, reply: object) -> None:
        self.info = types.Volume.model_validate(reply)
        self.id, self.name = self.info.id, self.info.name
        self._connection, self._path = connection, route("v1", "volumes", self.id)
        self.files = Files(connection, self._path)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def delete(self) -> None:
        """Deletes it and its files. No sandbox may have it mounted."""
        self._connection.call("DELETE", self._path)


class Volumes:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def create(self, name: str, *, size_gib: int | None = None) -> Volume:
        body = {"name": name, "size_gib": size_gib, "project_id": self._connection.settings.project}
        return Volume(self._connection, self._connection.call("POST", "/v1/volumes", body))

    def get(self, name: str) -> Volume:
        """By its name or id."""
        # In a route, a name means a volume of the key's own project.
        if (project := self._connection.settings.project) and not name.startswith("vol_"):
            ids = [volume.id for volume in self.list() if volume.name == name]
            if not ids:
                raise not_found(f"the project {project!r} has no volume {name!r}")
            name = ids[0]
        return Volume(self._connection, self._connection.call("GET", route("v1", "volumes", name)))

    def delete(self, name: str) -> None:
        (self.get(name)).delete()

    def list(self) -> list[Volume]:
        found = self._connection.pages("/v1/volumes", {"project_id": self._connection.settings.project})
        return [Volume(self._connection, each) for each in found]
