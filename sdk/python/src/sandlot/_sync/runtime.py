"""What the SDK does in another way without asyncio. `_async/runtime.py` has the same names."""

import atexit
import contextlib
import functools
import os
import time
from collections.abc import Callable
from typing import TypeVar

import httpx

from .._http import pool_options

T = TypeVar("T")

sleep = time.sleep
shielded = contextlib.nullcontext


def in_thread(work: Callable[[], T]) -> T:
    return work()


def shared_pool(is_direct: bool) -> httpx.Client:
    return _pool_of(os.getpid(), is_direct)


# By process, because a forked worker must not read from its parent's connections.
@functools.cache
def _pool_of(pid: int, is_direct: bool) -> httpx.Client:
    pool = httpx.Client(**pool_options(is_direct))
    atexit.register(pool.close)
    return pool


def notify(callback: Callable[[T], object] | None, value: T) -> None:
    if callback:
        callback(value)
