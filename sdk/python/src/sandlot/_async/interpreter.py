"""Cells of code, and the contexts that keep their state."""

from collections.abc import Callable, Mapping
from contextlib import aclosing
from typing import Any

from typing_extensions import Unpack

from .. import params, types
from .._http import route
from .._results import Cell
from .connection import AsyncConnection, Events, Fields
from .runtime import notify


async def run_cell(
    connection: AsyncConnection, sandbox: str, body: Fields, callbacks: Mapping[str, Callable[[Any], object] | None]
) -> Cell:
    def attempt() -> Events:
        return connection.events("POST", f"{sandbox}/code", {**body, "stream": True})

    async with aclosing(connection.persist_stream(attempt, is_safe=False)) as events:
        while True:
            name, data = await anext(events)
            if name == "exit":
                return Cell.model_validate(data)
            if name in callbacks:
                await notify(callbacks[name], data["data"])


class AsyncContexts:
    """`run_code` makes a context when it first names one. These are for one with its own user, `cwd` or `env`."""

    def __init__(self, connection: AsyncConnection, sandbox: str) -> None:
        self._connection, self._path = connection, f"{sandbox}/contexts"

    async def create(self, **options: Unpack[params.CreateContext]) -> types.CodeContext:
        return types.CodeContext.model_validate(await self._connection.call("POST", self._path, options))

    async def restart(self, name: str) -> None:
        await self._connection.call("POST", self._path + route(name, "restart"))

    async def delete(self, name: str) -> None:
        await self._connection.call("DELETE", self._path + route(name))

    async def list(self) -> list[types.CodeContext]:
        reply = await self._connection.call("GET", self._path)
        return [types.CodeContext.model_validate(each) for each in reply["data"]]
