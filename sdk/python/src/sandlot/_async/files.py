"""Files and directories, of a sandbox or a volume."""

import posixpath
import tempfile
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

from .. import _archives, types
from .._archives import LocalPath
from .._http import given
from .._results import Listing
from .._retries import log
from ..errors import SandlotError
from .connection import AsyncConnection, Content, Events
from .runtime import in_thread


class AsyncFiles:
    """Failures are Python's own, such as `FileNotFoundError`. `user` is whose rights apply in a sandbox."""

    def __init__(self, connection: AsyncConnection, owner: str) -> None:
        self._connection, self._owner, self._path = connection, owner, f"{owner}/files"

    async def read(self, path: str, *, user: str | None = None) -> str:
        """The file as UTF-8, with its line ends as they are."""
        return (await self.read_bytes(path, user=user)).decode()

    async def read_bytes(self, path: str, *, user: str | None = None) -> bytes:
        async with self.stream(path, user=user) as chunks:
            return b"".join([chunk async for chunk in chunks])

    @asynccontextmanager
    async def stream(self, path: str, *, user: str | None = None) -> AsyncIterator[AsyncIterator[bytes]]:
        """The file in pieces, for one that may be larger than memory."""
        async with aclosing(self._connection.chunks(f"{self._path}/raw", {"path": path, "user": user})) as chunks:
            yield chunks

    async def write(self, path: str, content: Content, *, mode: int | None = None, user: str | None = None) -> None:
        """Writes text, bytes or an open binary file, and makes missing parents. `mode` is such as `0o755`."""
        query = {"path": path, "mode": None if mode is None else f"{mode:o}", "user": user}
        await self._connection.call("PUT", f"{self._path}/raw", query=query, content=content)

    async def list(self, path: str = ".", *, recursive: bool = False, user: str | None = None) -> Listing:
        query = {"path": path, "list": True, "recursive": recursive, "user": user}
        reply = types.FileListing.model_validate(await self._connection.call("GET", self._path, query=query))
        listing = Listing(reply.entries)
        if reply.truncated:
            listing.truncated = True
            log.warning("Sandlot listed only the first %d entries of %r", len(listing), path)
        return listing

    async def stat(self, path: str, *, user: str | None = None) -> types.FileEntry:
        """A link is described, not followed."""
        reply = await self._connection.call("GET", f"{self._path}/stat", query={"path": path, "user": user})
        return types.FileEntry.model_validate(reply)

    async def exists(self, path: str, *, user: str | None = None) -> bool:
        try:
            await self.stat(path, user=user)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    async def mkdir(self, path: str, *, user: str | None = None) -> None:
        """Makes its parents too. It may exist already."""
        await self._connection.call("POST", f"{self._path}/mkdir", given({"path": path, "user": user}), is_safe=True)

    async def move(self, source: str, target: str, *, user: str | None = None) -> None:
        """`target` is the new path itself. A file there is replaced."""
        await self._connection.call("POST", f"{self._path}/move", given({"from": source, "to": target, "user": user}))

    async def remove(self, path: str, *, recursive: bool = False, user: str | None = None) -> None:
        await self._connection.call("DELETE", self._path, query={"path": path, "recursive": recursive, "user": user})

    async def upload(self, local: LocalPath, path: str, *, user: str | None = None) -> None:
        """Copies a file of this machine to `path`, or lays a directory's contents over `path`. Modes are kept."""
        source = Path(local)
        if source.is_dir():
            await self._upload_directory(source, path, user)
        else:
            with source.open("rb") as file:
                await self.write(path, file, mode=source.stat().st_mode & 0o777, user=user)

    async def download(self, path: str, local: LocalPath, *, user: str | None = None) -> None:
        """The reverse of `upload`. A link that would lead out of `local` is left out, with a warning."""
        entry = await self.stat(path, user=user)
        if "dir" in (entry.type, entry.target_type):
            await self._download_directory(path, Path(local), user)
        else:
            with _archives.replacing(Path(local)) as file:
                await self._connection.save(f"{self._path}/raw", {"path": path, "user": user}, file)
            if entry.type == "file":
                Path(local).chmod(_archives.safe_mode(int(entry.mode, 8)))

    # A volume has no routes for archives, so its directories go file by file, and without their links.
    async def _upload_directory(self, source: Path, path: str, user: str | None) -> None:
        await self.mkdir(path, user=user)
        for entry in sorted(source.iterdir()):
            if entry.is_symlink() or not (entry.is_file() or entry.is_dir()):
                log.warning("Sandlot left out %s, which is no plain file or directory", entry)
            else:
                await self.upload(entry, posixpath.join(path, entry.name), user=user)

    async def _download_directory(self, path: str, target: Path, user: str | None) -> None:
        listing = await self.list(path, user=user)
        if listing.truncated:
            raise SandlotError(f"{path!r} has too many entries to list: download it from a sandbox that mounts it")
        target.mkdir(parents=True, exist_ok=True)
        for entry in listing:
            if entry.type in ("file", "dir") and (target / entry.name).parent == target:
                await self.download(posixpath.join(path, entry.name), target / entry.name, user=user)
            else:
                log.warning("Sandlot left out %r, which is no plain file or directory", entry.name)


class AsyncSandboxFiles(AsyncFiles):
    """A relative path starts in the sandbox's working directory, and `~` is the user's home."""

    async def unpack(self, archive: Content, path: str, *, user: str | None = None) -> None:
        """Lays a tar or tar.gz over a directory, which is made if it is missing."""
        await self._connection.call(
            "PUT", f"{self._owner}/archive", query={"path": path, "user": user}, content=archive
        )

    @asynccontextmanager
    async def watch(
        self, path: str = ".", *, recursive: bool = False, user: str | None = None
    ) -> AsyncIterator[AsyncIterator[types.FileChange]]:
        """The changes in a directory, from the moment that the `with` is entered."""
        query = {"path": path, "recursive": recursive, "user": user}

        async def attempt() -> Events:
            events = self._connection.events("GET", f"{self._path}/watch", query=query)
            await anext(events)
            return events

        async with aclosing(await self._connection.persist(attempt, is_safe=True)) as events:
            yield (types.FileChange.model_validate(data) async for name, data in events if name == "change")

    async def _upload_directory(self, source: Path, path: str, user: str | None) -> None:
        with tempfile.TemporaryFile() as archive:
            await in_thread(lambda: _archives.pack(source, archive))
            await self.unpack(archive, path, user=user)

    async def _download_directory(self, path: str, target: Path, user: str | None) -> None:
        with tempfile.TemporaryFile() as archive:
            await self._connection.save(
                f"{self._owner}/archive", {"path": path, "format": "tar", "user": user}, archive
            )
            await in_thread(lambda: _archives.unpack(archive, target))
