"""Directories of this machine as tar archives."""

import contextlib
import io
import itertools
import os
import posixpath
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from ._retries import log
from .errors import SandlotError

LocalPath = str | os.PathLike[str]

# The server knows these names.
PACKED_DOCKERFILE = ".sandlot-dockerfile"
PACKED_SECRETS = ".sandlot-secrets"

_GLOB_PARTS = re.compile(r"\*\*/|\*\*|\\.|\[[^\]]+\]|.")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def pack(directory: Path, output: IO[bytes], *, compress: bool = False) -> None:
    with tarfile.open(fileobj=output, mode="w:gz" if compress else "w") as archive:
        for entry in sorted(directory.iterdir()):
            archive.add(entry, entry.name)
    output.seek(0)


def unpack(source: IO[bytes], directory: Path) -> None:
    """The archive is a sandbox's, so nothing in it may reach or point outside the directory.

    tarfile's own filter would do, but Debian 12's Python and early releases of 3.10 lack it.
    """
    source.seek(0)
    directory.mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=source) as archive:
        for member in archive:
            name = Path(member.name)
            if not name.parts:
                continue
            if not _is_downward(name) or any((directory / above).is_symlink() for above in name.parents[:-1]):
                raise SandlotError(f"{member.name!r} would be written outside {directory}, or through a link")
            if not (member.isdir() or member.isfile() or (member.issym() and _stays_inside(name, member.linkname))):
                log.warning("Sandlot left out %r, which is special or leads out of %s", member.name, directory)
                continue
            path = directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if member.isdir():
                path.mkdir(exist_ok=True)
                continue
            path.unlink(missing_ok=True)
            if member.issym():
                path.symlink_to(member.linkname)
            elif content := archive.extractfile(member):
                with path.open("xb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(safe_mode(member.mode))
                os.utime(path, (member.mtime, member.mtime))


def safe_mode(mode: int) -> int:
    """For a file from a sandbox: no setuid, and only its owner may write."""
    return mode & 0o755 | 0o600


def _is_downward(path: Path) -> bool:
    return not path.anchor and ".." not in path.parts


def _stays_inside(link: Path, target: str) -> bool:
    # A `..` counts only at the start, since a later one could follow another link.
    parts = Path(target).parts
    rest = tuple(itertools.dropwhile(lambda part: part == "..", parts))
    return _is_downward(Path(*rest)) and len(parts) - len(rest) < len(link.parts)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".sandlot-download-") as beside:
        with open(Path(beside, "file"), "wb") as file:
            yield file
        os.replace(file.name, path)


def pack_context(
    directory: Path | None, dockerfile: Path | bytes, secrets: Mapping[str, str | bytes], output: IO[bytes]
) -> None:
    """A build's context, without what its ignore file excludes. The server applies the same rules again."""
    ignore_files = [Path(f"{dockerfile}.dockerignore")] if isinstance(dockerfile, Path) else []
    ignore_files += [directory / ".dockerignore"] if directory else []
    ignored = next((path.read_bytes() for path in ignore_files if path.exists()), b"")
    rules = _ignore_rules(ignored.decode("utf-8-sig", "replace"))
    has_exceptions = not all(excludes for _, excludes in rules)
    extras: dict[str, str | bytes] = {
        PACKED_DOCKERFILE: dockerfile.read_bytes() if isinstance(dockerfile, Path) else dockerfile,
        f"{PACKED_DOCKERFILE}.dockerignore": ignored,
    }
    for name, value in secrets.items():
        if name in ("", ".", "..") or "/" in name:
            raise ValueError(f"{name!r} cannot be the id of a secret")
        extras[f"{PACKED_SECRETS}/{name}"] = value

    with tarfile.open(fileobj=output, mode="w") as archive:
        for name, value in extras.items():
            data = value.encode() if isinstance(value, str) else value
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o600
            archive.addfile(member, io.BytesIO(data))
        pending = [(directory, "")] if directory else []
        while pending:
            here, prefix = pending.pop()
            for entry in sorted(here.iterdir()):
                name = prefix + entry.name
                is_excluded = next((excludes for rule, excludes in reversed(rules) if rule.fullmatch(name)), False)
                if not is_excluded and (entry.is_symlink() or entry.is_dir() or entry.is_file()):
                    # Or a second name of a file would be a hard link, which a COPY of that name alone cannot follow.
                    archive.inodes.clear()  # type: ignore[attr-defined]
                    archive.add(entry, name, recursive=False)
                if entry.is_dir() and not entry.is_symlink() and (not is_excluded or has_exceptions):
                    pending.append((entry, f"{name}/"))
    output.seek(0)


def _ignore_rules(text: str) -> list[tuple[re.Pattern[str], bool]]:
    """Each rule matches a path and all below it, and says whether that excludes it."""
    rules = []
    for line in text.splitlines():
        pattern = posixpath.normpath("/" + line.strip().removeprefix("!").strip().lstrip("/"))[1:]
        if pattern and not line.startswith("#"):
            try:
                rule = re.compile("".join(map(_regex, _GLOB_PARTS.findall(pattern))) + "(?:/.*)?", re.DOTALL)
            except re.error:
                raise ValueError(f".dockerignore: {pattern!r} is not a valid pattern") from None
            rules.append((rule, not line.strip().startswith("!")))
    return rules


def _regex(part: str) -> str:
    if part.startswith("[") and len(part) > 1:
        return re.sub(r"^\[!", "[^", part)
    return _WILDCARDS.get(part) or re.escape(part[-1])
