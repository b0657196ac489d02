"""Calls to one server: requests, streams of events, and their retries."""

import json
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import IO, Any, TypeVar

import httpx

from .. import errors
from .._http import given, reaching
from .._retries import Retries
from .._settings import Settings, is_loopback
from .runtime import in_thread, shared_pool, shielded, sleep

T = TypeVar("T")
Content = str | bytes | IO[bytes]
Fields = Mapping[str, Any]
Events = AsyncGenerator[tuple[str, Any], None]

CONNECT_SECONDS = 10
# A first create can wait for an image to be built.
REPLY_SECONDS = 1800
# A quiet stream gets a comment every 15 s, but its start can wait for a sandbox to wake.
EVENT_SECONDS = 300
CLEAN_UP_SECONDS = 20
CHUNK_BYTES = 1 << 20
PAGE_SIZE = 100

# Servers that are known to exist, and so are given the time to restart.
_answered: set[str] = set()


@dataclass(frozen=True)
class AsyncConnection:
    settings: Settings
    max_wait: float
    http: httpx.AsyncClient | None
    timeout: float = REPLY_SECONDS

    def hasty(self) -> "AsyncConnection":
        """For cleaning up while an exception is on its way: one try, and a short one."""
        return replace(self, max_wait=0, timeout=CLEAN_UP_SECONDS)

    async def persist(self, attempt: Callable[[], Awaitable[T]], *, is_safe: bool) -> T:
        """Repeats `attempt` for as long as `Retries` allows."""
        retries = Retries(self.max_wait, is_safe=is_safe, has_answered=self.settings.url in _answered)
        while True:
            try:
                return await attempt()
            except (errors.APIError, errors.UnreachableError) as error:
                if (wait := retries.wait_after(error)) is None:
                    raise
            await sleep(wait)

    async def persist_stream(self, attempt: Callable[[], Events], *, is_safe: bool) -> Events:
        """Likewise for a stream, from its start. What the reader raises is no reason to repeat it."""
        retries = Retries(self.max_wait, is_safe=is_safe, has_answered=self.settings.url in _answered)
        while True:
            try:
                async with aclosing(attempt()) as events:
                    async for event in events:
                        yield event
            except (errors.APIError, errors.UnreachableError) as error:
                if (wait := retries.wait_after(error)) is None:
                    raise
                await sleep(wait)

    async def call(
        self,
        method: str,
        path: str,
        body: Fields | None = None,
        *,
        query: Fields | None = None,
        content: Content | None = None,
        is_safe: bool = False,
        key: str | None = None,
    ) -> Any:
        """A call whose reply is JSON. A GET, a PUT and a call with a key are safe to repeat."""
        file = None if content is None or isinstance(content, str | bytes) else content
        start = file.tell() if file and file.seekable() else None

        async def attempt() -> Any:
            if file and start is not None:
                file.seek(start)
            async with aclosing(await self.send(method, path, body, query, content, key)) as response:
                with reaching(self.settings.url):
                    data = await response.aread()
            try:
                return json.loads(data) if data else None
            except ValueError:
                raise errors.SandlotError(f"{self.settings.url} did not answer in JSON; is it Sandlot?") from None

        if file and start is None:  # What a pipe has given cannot be sent again.
            return await attempt()
        return await self.persist(attempt, is_safe=is_safe or method in ("GET", "PUT") or key is not None)

    async def once(
        self, make: Callable[["AsyncConnection", str], Awaitable[T]], undo: Callable[[T], Awaitable[object]]
    ) -> T:
        """Makes something under an idempotency key.

        The server goes on after an interrupt, and nobody would know what it made. So the call is then repeated, to
        learn that and undo it.
        """
        key = uuid.uuid4().hex
        try:
            return await make(self, key)
        except BaseException as error:
            if not isinstance(error, Exception):
                with shielded(), suppress(errors.SandlotError):
                    await undo(await make(self.hasty(), key))
            raise

    async def pages(self, path: str, query: Fields) -> list[Any]:
        found: list[Any] = []
        cursor = None
        while True:
            page = await self.call("GET", path, query={**query, "limit": PAGE_SIZE, "starting_after": cursor})
            found += page["data"]
            if not page["has_more"]:
                return found
            cursor = page["next_cursor"]

    async def chunks(self, path: str, query: Fields | None = None) -> AsyncGenerator[bytes, None]:
        response = await self.persist(lambda: self.send("GET", path, query=query), is_safe=True)
        async with aclosing(response):
            with reaching(self.settings.url):
                async for chunk in response.aiter_bytes():
                    yield chunk

    async def save(self, path: str, query: Fields | None, file: IO[bytes]) -> None:
        async with aclosing(self.chunks(path, query)) as chunks:
            async for chunk in chunks:
                file.write(chunk)

    async def events(
        self,
        method: str,
        path: str,
        body: Fields | None = None,
        *,
        query: Fields | None = None,
        content: Content | None = None,
        key: str | None = None,
    ) -> Events:
        """One try at a stream. It never ends well: the caller leaves at its last event."""
        patient = replace(self, timeout=min(self.timeout, EVENT_SECONDS))
        async with aclosing(await patient.send(method, path, body, query, content, key)) as response:
            name = ""
            with reaching(self.settings.url):
                async for line in response.aiter_lines():
                    field, _, value = line.partition(":")
                    if field == "event":
                        name = value.strip()
                    elif field == "data" and name == "error":
                        raise errors.from_event(json.loads(value))
                    elif field == "data":
                        yield name, json.loads(value)
        raise errors.UnreachableError(f"Sandlot at {self.settings.url} hung up before the end of a stream")

    async def send(
        self,
        method: str,
        path: str,
        body: Fields | None = None,
        query: Fields | None = None,
        content: Content | None = None,
        key: str | None = None,
    ) -> httpx.Response:
        """One try. The caller closes the reply. `path` may be a signed URL, which gets no key."""
        is_own = path.startswith("/")
        url = self.settings.url + path if is_own else path
        bearer = f"Bearer {self.settings.key}" if is_own and self.settings.key else None
        http = self.http or await shared_pool(is_loopback(url))
        request = http.build_request(
            method,
            url,
            params=given(query) if query else None,
            json=body,
            content=content if content is None or isinstance(content, str | bytes) else _read(content),
            headers=given({"authorization": bearer, "idempotency-key": key}),
            timeout=httpx.Timeout(self.timeout, connect=CONNECT_SECONDS),
        )
        with reaching(self.settings.url):
            response = await http.send(request, stream=True)
            _answered.add(self.settings.url)
            if response.is_success:
                return response
            async with aclosing(response):
                await response.aread()
        raise errors.from_response(response)


async def _read(file: IO[bytes]) -> AsyncIterator[bytes]:
    while chunk := await in_thread(lambda: file.read(CHUNK_BYTES)):
        if not isinstance(chunk, bytes):
            raise TypeError("open the file in binary mode")
        yield chunk
