"""Builds or pulls each image of a run once, however many samples ask for it."""

import asyncio
import hashlib
import logging
import re
import socket
import uuid
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from .. import AsyncClient, InvalidRequestError, NotFoundError, types
from .errors import ComposeError
from .plan import Member, Plan
from .schema import Build

log = logging.getLogger("sandlot")

# Of a failed build's log.
QUOTED_CHARACTERS = 4000


class Images:
    """Lives for one run. The next run builds again, which the server's cache makes quick if nothing has changed."""

    def __init__(self) -> None:
        self._ready: dict[str, types.Image] = {}
        self._entrypoints: dict[str, list[str]] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(self, client: AsyncClient, plan: Plan, member: Member) -> types.Image:
        # A service may use the image that another builds.
        builders = (each.service.build for each in plan.members if each.service.image == member.service.image)
        build = member.service.build or next(filter(None, builders), None)
        name = _name_of(build, plan.directory) if build else str(member.service.image)
        async with self._locks[name]:
            if name not in self._ready:
                lines: list[str] = []
                try:
                    self._ready[name] = await _obtain(client, name, build, plan.directory, lines)
                except (InvalidRequestError, NotFoundError, FileNotFoundError) as error:
                    key = f"services.{member.name}.{'build' if build else 'image'}"
                    raise ComposeError(f"{key}: {error}\n{''.join(lines)[-QUOTED_CHARACTERS:]}".strip()) from error
        return self._ready[name]

    async def argv(self, client: AsyncClient, image: types.Image, member: Member) -> list[str]:
        """What Docker would start in the service's container."""
        entrypoint, command = member.service.entrypoint, member.service.command
        if entrypoint is not None or not image.entrypoint:
            return [*(entrypoint or []), *(command or [])]
        if command is None:
            return image.entrypoint
        async with self._locks[image.id]:
            if image.id not in self._entrypoints:
                self._entrypoints[image.id] = await _entrypoint_alone(client, image)
        return [*self._entrypoints[image.id], *command]


def _name_of(build: Build, directory: Path) -> str:
    """The same in every run, so that an edit replaces the image and adds no name to the account's."""
    context = (directory / build.context).resolve()
    identity = (socket.gethostname(), str(context), build.dockerfile, build.target, sorted(build.args.items()))
    words = re.findall("[a-z0-9]+", f"{context.parent.name} {context.name}"[-60:].lower())
    return f"evaluation/{'-'.join(words) or 'task'}:{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}"


async def _obtain(
    client: AsyncClient, name: str, build: Build | None, directory: Path, lines: list[str]
) -> types.Image:
    if not build:
        if await client.images.exists(name):
            return await client.images.get(name)
        log.info("Sandlot is pulling %s", name)
        return await client.images.pull(name, if_missing=True)
    log.info("Sandlot is building %s", name)
    context = directory / build.context
    return await client.images.build(
        name,
        context,
        dockerfile=context / build.dockerfile,
        target=build.target,
        args=build.args,
        no_cache=build.no_cache,
        on_log=lines.append,
    )


async def _entrypoint_alone(client: AsyncClient, image: types.Image) -> list[str]:
    """The API gives ENTRYPOINT and CMD as one list. A build that sets a CMD of one word shows where the first ends."""
    name = f"evaluation/entrypoint:{uuid.uuid4().hex}"
    try:
        probe = await client.images.build(name, dockerfile_text=f'FROM {image.name}\nCMD ["end"]\n')
    finally:
        with suppress(NotFoundError):
            await client.images.delete(name)
    return probe.entrypoint[:-1]
