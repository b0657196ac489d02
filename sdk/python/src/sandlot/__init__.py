"""Sandlot's Python SDK.

    with Sandbox.create() as sandbox:
        print(sandbox.run("uname -a").stdout)

Each class has a twin for asyncio, whose name begins with `Async`. Replies are in `sandlot.types`, and the options of
requests in `sandlot.params`.
"""

from . import params, types
from ._async.client import AsyncClient
from ._async.commands import AsyncCommand
from ._async.local import AsyncLocalSandbox, AsyncLocalSandboxList
from ._async.sandbox import AsyncSandbox, AsyncSandboxList
from ._async.volumes import AsyncVolume
from ._results import Cell, Listing, Output, Result
from ._sync.client import Client
from ._sync.commands import Command
from ._sync.local import LocalSandbox, LocalSandboxList
from ._sync.sandbox import Sandbox, SandboxList
from ._sync.volumes import Volume
from .errors import (
    APIError,
    AuthenticationError,
    CommandError,
    CommandLostError,
    ConflictError,
    ForbiddenError,
    InsufficientCreditsError,
    InvalidRequestError,
    NotFoundError,
    RateLimitError,
    SandboxEndedError,
    SandlotError,
    ServerError,
    UnreachableError,
)

__all__ = [
    "APIError",
    "AsyncClient",
    "AsyncCommand",
    "AsyncLocalSandbox",
    "AsyncLocalSandboxList",
    "AsyncSandbox",
    "AsyncSandboxList",
    "AsyncVolume",
    "AuthenticationError",
    "Cell",
    "Client",
    "Command",
    "CommandError",
    "CommandLostError",
    "ConflictError",
    "ForbiddenError",
    "InsufficientCreditsError",
    "InvalidRequestError",
    "Listing",
    "LocalSandbox",
    "LocalSandboxList",
    "NotFoundError",
    "Output",
    "RateLimitError",
    "Result",
    "Sandbox",
    "SandboxEndedError",
    "SandboxList",
    "SandlotError",
    "ServerError",
    "UnreachableError",
    "Volume",
    "params",
    "types",
]
