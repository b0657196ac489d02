"""The account's images."""

import builtins
import json
import tempfile
from collections.abc import Mapping
from contextlib import aclosing
from pathlib import Path
from typing import IO, Any

from typing_extensions import Unpack

from .. import _archives, params, types
from .._archives import LocalPath
from .._http import route
from ..errors import NotFoundError
from .commands import OnText
from .connection import AsyncConnection, Events, Fields
from .runtime import in_thread, notify


async def follow_job(
    connection: AsyncConnection,
    path: str,
    on_log: OnText,
    body: Fields | None = None,
    *,
    query: Fields | None = None,
    file: IO[bytes] | None = None,
    is_safe: bool = False,
) -> Any:
    """The result of a pull, an import, a build or a commit."""

    def attempt() -> Events:
        if file:
            file.seek(0)
        return connection.events("POST", path, body, query=query, content=file)

    async with aclosing(connection.persist_stream(attempt, is_safe=is_safe)) as events:
        while True:
            name, data = await anext(events)
            if name == "result":
                return data
            if name == "log":
                await notify(on_log, types.ImageLog.model_validate(data).data)


class AsyncImages:
    """`on_log` gets a job's progress, in whole lines."""

    def __init__(self, connection: AsyncConnection) -> None:
        self._connection = connection

    async def get(self, name: str) -> types.Image:
        return types.Image.model_validate(await self._connection.call("GET", route("v1", "images", name)))

    async def exists(self, name: str) -> bool:
        try:
            await self.get(name)
        except NotFoundError:
            return False
        return True

    async def pull(self, name: str, *, if_missing: bool = False, on_log: OnText = None) -> types.Image:
        """A create pulls by itself. This pulls ahead, or updates a tag that has moved."""
        body = {"name": name, "if_missing": if_missing, "stream": True}
        reply = await follow_job(self._connection, "/v1/images/pull", on_log, body, is_safe=True)
        return types.Image.model_validate(reply)

    async def build(
        self,
        name: str,
        context: LocalPath | None = None,
        *,
        dockerfile: LocalPath | None = None,
        dockerfile_text: str | None = None,
        target: str | None = None,
        args: Mapping[str, str] | None = None,
        secrets: Mapping[str, str | bytes] | None = None,
        size: str | None = None,
        no_cache: bool = False,
        on_log: OnText = None,
    ) -> types.Image:
        """Builds the directory `context` by its Dockerfile, the file `dockerfile`, or `dockerfile_text`."""
        directory = None if context is None else Path(context)
        recipe: Path | bytes
        if dockerfile is not None and dockerfile_text is not None:
            raise ValueError("give dockerfile or dockerfile_text, not both")
        if dockerfile_text is not None:
            recipe = dockerfile_text.encode()
        elif dockerfile is not None:
            recipe = Path(dockerfile)
        elif directory:
            recipe = directory / "Dockerfile"
        else:
            raise ValueError("give a context, a dockerfile or dockerfile_text")
        query = {
            "name": name,
            "dockerfile": _archives.PACKED_DOCKERFILE,
            "target": target,
            "args": json.dumps(dict(args or {})),
            "size": size,
            "no_cache": no_cache,
            "has_secrets": True if secrets else None,
            "stream": True,
        }
        with tempfile.TemporaryFile() as packed:
            await in_thread(lambda: _archives.pack_context(directory, recipe, secrets or {}, packed))
            reply = await follow_job(self._connection, "/v1/images/build", on_log, query=query, file=packed)
        return types.Image.model_validate(reply)

    async def load(
        self, archive: LocalPath, *, name: str | None = None, on_log: OnText = None
    ) -> builtins.list[types.Image]:
        """Imports a `docker save` or OCI archive. `name` replaces its tags."""
        with open(archive, "rb") as file:
            query = {"name": name, "stream": True}
            reply = await follow_job(self._connection, "/v1/images/import", on_log, query=query, file=file)
        return [types.Image.model_validate(image) for image in reply["data"]]

    async def save(self, name: str, archive: LocalPath) -> None:
        with _archives.replacing(Path(archive)) as file:
            await self._connection.save(route("v1", "images", name, "archive"), None, file)

    async def tag(self, name: str, new_name: str) -> types.Image:
        reply = await self._connection.call("POST", route("v1", "images", name, "tag"), {"name": new_name})
        return types.Image.model_validate(reply)

    async def set_start(self, name: str, **start: Unpack[params.StartCommand]) -> types.Image:
        """Has a command already running in each new sandbox of the image."""
        reply = await self._connection.call("PUT", route("v1", "images", name, "start"), start)
        return types.Image.model_validate(reply)

    async def clear_start(self, name: str) -> None:
        await self._connection.call("DELETE", route("v1", "images", name, "start"), is_safe=True)

    async def delete(self, name: str) -> None:
        await self._connection.call("DELETE", route("v1", "images", name))

    async def prune(self, **options: Unpack[params.PruneImages]) -> types.Pruned:
        return types.Pruned.model_validate(await self._connection.call("POST", "/v1/images/prune", options))

    async def login(self, registry: str, **login: Unpack[params.RegistryLogin]) -> None:
        await self._connection.call("PUT", route("v1", "registries", registry), login)

    async def logout(self, registry: str) -> None:
        await self._connection.call("DELETE", route("v1", "registries", registry))

    async def list(self) -> builtins.list[types.Image]:
        return [types.Image.model_validate(each) for each in (await self._connection.call("GET", "/v1/images"))["data"]]
