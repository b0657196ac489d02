# Written by sdk/python/generate.py from _async/interpreter.py. Do not edit.
"""Cells of code, and the contexts that keep their state."""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from typing_extensions import Unpack

from .. import params, types
from .._http import route
from .._results import Cell
from .connection import Connection, Events, Fields
from .runtime import notify


def run_cell(
    connection: Connection, sandbox: str, body: Fields, callbacks: Mapping[str, Callable[[Any], object] | None]
) -> Cell:
    def attempt() -> Events:
        return connection.events("POST", f"{sandbox}/code", {**body, "stream": True})

    with closing(connection.persist_stream(attempt, is_safe=False)) as events:
        while True:
            name, data = next(events)
            if name == "exit":
                return Cell.model_validate(data)
            if name in callbacks:
                notify(callbacks[name], data["data"])


class Contexts:
    """`run_code` makes a context when it first names one. These are for one with its own user, `cwd` or `env`."""

    def __init__(self, connection: Connection, sandbox: str) -> None:
        self._connection, self._path = connection, f"{sandbox}/contexts"

    def create(self, **options: Unpack[params.CreateContext]) -> types.CodeContext:
        return types.CodeContext.model_validate(self._connection.call("POST", self._path, options))

    def restart(self, name: str) -> None:
        self._connection.call("POST", self._path + route(name, "restart"))

    def delete(self, name: str) -> None:
        self._connection.call("DELETE", self._path + route(name))

    def list(self) -> list[types.CodeContext]:
        reply = self._connection.call("GET", self._path)
        return [types.CodeContext.model_validate(each) for each in reply["data"]]
