"""The parts of a request that need no I/O."""

import contextlib
import functools
import math
import ssl
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

import httpx

from .errors import UnreachableError


def route(*parts: str | int) -> str:
    """A path in which each part stays one part, whatever it holds."""
    for part in parts:
        if part in ("", ".", ".."):
            raise ValueError(f"{part!r} is not a name or an id")
    return "".join(f"/{quote(str(part), safe='')}" for part in parts)


def given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def timeout_ms(seconds: float | None) -> int | None:
    if seconds is None:
        return None
    if not 0 < seconds < math.inf:
        raise ValueError(f"timeout must be a positive number of seconds or None, not {seconds}")
    # The server takes nothing shorter.
    return max(math.ceil(seconds * 1000), 1000)


def pool_options(is_direct: bool) -> dict[str, Any]:
    # Each running command holds a connection, so a cap would make them wait for each other.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=64)
    return {"verify": _system_trust(), "trust_env": not is_direct, "limits": limits}


@functools.cache
def _system_trust() -> ssl.SSLContext:
    return ssl.create_default_context()


@contextlib.contextmanager
def reaching(url: str) -> Iterator[None]:
    """Turns httpx's failures into the SDK's."""
    try:
        yield
    except httpx.TransportError as cause:
        was_sent = not isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout)
        what = "lost the connection to" if was_sent else "cannot reach"
        advice = "" if was_sent else ". Start the server, or set SANDLOT_URL"
        error = UnreachableError(f"{what} Sandlot at {url}: {str(cause) or type(cause).__name__}{advice}")
        error.was_sent = was_sent
        raise error from cause
