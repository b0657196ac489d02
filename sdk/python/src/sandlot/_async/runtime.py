"""What the SDK does in another way under asyncio. `_sync/runtime.py` has the same names."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractContextManager
from typing import TypeVar

import anyio.to_thread
import httpx

from .._http import pool_options

T = TypeVar("T")

sleep = asyncio.sleep

_pools: dict[tuple[asyncio.AbstractEventLoop, bool], tuple[httpx.AsyncClient, AsyncGenerator[None, None]]] = {}


async def in_thread(work: Callable[[], T]) -> T:
    return await anyio.to_thread.run_sync(work)


async def shared_pool(is_direct: bool) -> httpx.AsyncClient:
    """Connections belong to an event loop, so each loop has its own."""
    key = (asyncio.get_running_loop(), is_direct)

    # A loop closes its open generators as it ends, and has no other hook for that.
    async def close_with_the_loop() -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            await _pools.pop(key)[0].aclose()

    if key not in _pools:
        _pools[key] = (httpx.AsyncClient(**pool_options(is_direct)), close_with_the_loop())
        await anext(_pools[key][1])
    return _pools[key][0]


def shielded() -> AbstractContextManager[object]:
    """Lets a clean-up wait, although an anyio scope around it has been cancelled."""
    return anyio.CancelScope(shield=True)


async def notify(callback: Callable[[T], object] | None, value: T) -> None:
    if callback and inspect.isawaitable(outcome := callback(value)):
        await outcome
