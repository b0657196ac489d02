"""runc and runsc with no Sandlot, on the same image."""

import contextlib
import ctypes
import json
import os
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.results import seconds
from benchmarks.server import CACHE_DIR

NODE_SERVER = "require('http').createServer((_, reply) => reply.end('up')).listen(8000)"
GUEST = "192.168.127.2"
CLONE_NEWNS, CLONE_NEWNET, MS_REC_SLAVE = 0x20000, 0x40000000, 0x84000
LIBC = ctypes.CDLL(None, use_errno=True)


def _name() -> str:
    return f"bench-{secrets.token_hex(6)}"


def _run(*words: object, **options: Any) -> None:
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run([str(word) for word in words], check=True, **{**quiet, **options})


def checked(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), "a system call failed")


def enter(namespace: Path) -> None:
    with namespace.open() as handle:
        checked(LIBC.setns(handle.fileno(), CLONE_NEWNET))


def _bundle(folder: Path, argv: list[str], **more: Any) -> Path:
    folder.mkdir()
    process = {"args": argv, "cwd": "/", "env": ["PATH=/usr/bin"], "user": {"uid": 0, "gid": 0}}
    (folder / "config.json").write_text(json.dumps({"ociVersion": "1.0.2", "process": process, **more}))
    return folder


@contextlib.contextmanager
def runc(root: Path, scratch: Path) -> Iterator[Callable[[], None]]:
    """Gives a function that does `runc run true`, with the usual namespaces and no network."""
    mounted = scratch / "root"
    mounted.mkdir()
    _run("mount", "-t", "erofs", "-o", "ro,loop", root, mounted)
    try:
        namespaces = [{"type": kind} for kind in ["pid", "network", "ipc", "uts", "mount"]]
        mounts = [
            {"destination": at, "type": kind, "source": kind} for at, kind in [("/proc", "proc"), ("/dev", "tmpfs")]
        ]
        bundle = _bundle(
            scratch / "runc", ["true"], root={"path": str(mounted)}, mounts=mounts, linux={"namespaces": namespaces}
        )
        yield lambda: _run("runc", "--root", scratch / "runc-state", "run", "--bundle", bundle, _name())
    finally:
        _run("umount", mounted)


class Runsc:
    """At its quickest: no gofer, a write layer in memory, no control group, and no network unless one is needed."""

    def __init__(self, root: Path, scratch: Path) -> None:
        self.scratch = scratch
        pinned = next(CACHE_DIR.glob("runtimes/gvisor-*/runsc"), "runsc")
        self.command = [
            # The one that the server chooses.
            os.environ.get("SANDLOT_RUNSC", str(pinned)),
            f"--root={scratch}/runsc",
            "--ignore-cgroups",
            "--directfs=false",
            "--net-disconnect-ok",
        ]
        hints = {"type": "erofs", "source": str(root), "overlay": "memory"}
        self.annotations = {f"dev.gvisor.spec.rootfs.{key}": value for key, value in hints.items()}

    def bundle(self, argv: list[str]) -> Path:
        linux = {"namespaces": [{"type": "network", "path": "/proc/self/ns/net"}]}
        return _bundle(
            self.scratch / _name(), argv, root={"path": str(self.scratch)}, annotations=self.annotations, linux=linux
        )

    def run(self, bundle: Path) -> None:
        _run(*self.command, "--network=none", "run", "--bundle", bundle, _name())

    @contextlib.contextmanager
    def running(self, argv: list[str]) -> Iterator[tuple[str, int]]:
        """Gives the container's name and process id."""
        name, bundle = _name(), self.bundle(argv)
        _run(*self.command, "--network=none", "run", "--detach", "--bundle", bundle, "--pid-file", bundle / "pid", name)
        try:
            yield name, int((bundle / "pid").read_text())
        finally:
            _run(*self.command, "delete", "--force", name)

    def exec(self, name: str, *argv: str) -> None:
        _run(*self.command, "--network=none", "exec", name, *argv)

    @contextlib.contextmanager
    def forkable(self) -> Iterator[Callable[[int], tuple[float, float]]]:
        """Gives a function that times a checkpoint of a Node server, and restores side by side until all answer."""
        bundle = self.bundle(["node", "-e", NODE_SERVER])

        def fork(count: int) -> tuple[float, float]:
            image = self.scratch / _name()
            save = [*self.command, "checkpoint", "--leave-running", "--compression=none", "--image-path", image]
            restore = ["restore", "--image-path", image, "--bundle", bundle]
            with contextlib.ExitStack() as copies, ThreadPoolExecutor(count) as threads:
                starts = [copies.enter_context(self._networked())[1] for _ in range(count)]
                saving = seconds(lambda: _run(*save, source))
                restoring = seconds(lambda: list(threads.map(lambda start: start(*restore), starts)))
            shutil.rmtree(image)
            return saving, restoring

        with self._networked() as (source, boot):
            boot("run", "--bundle", bundle)
            yield fork

    @contextlib.contextmanager
    def _networked(self) -> Iterator[tuple[str, Callable[..., float]]]:
        """Makes a network, untimed. The function that it gives times a runsc command until the server answers."""
        name = _name()
        inside, outside = self.scratch / f"{name}.in", self.scratch / f"{name}.out"
        for namespace in inside, outside:
            namespace.touch()
            _run("unshare", f"--net={namespace}", "true")
        _run(
            "nsenter", f"--net={outside}", "ip", "link", "add", "eth0", "type", "veth", "peer", "eth0", "netns", inside
        )
        for namespace, address in (inside, GUEST), (outside, "192.168.127.1"):
            for words in (
                ["address", "add", f"{address}/30", "dev", "eth0"],
                ["link", "set", "eth0", "up"],
                ["link", "set", "lo", "up"],
            ):
                _run("nsenter", f"--net={namespace}", "ip", *words)

        def confine() -> None:
            enter(inside)
            # See crates/node/src/backend/gvisor/namespace.rs.
            checked(LIBC.unshare(CLONE_NEWNS) or LIBC.mount(None, b"/", None, MS_REC_SLAVE, None))
            checked(LIBC.mount(b"none", b"/proc/sys/net/core", b"tmpfs", 0, None))

        def start(*words: object) -> float:
            def work() -> None:
                _run(*self.command, *words, "--detach", name, preexec_fn=confine)
                client.submit(_wait_for_an_answer).result()

            return seconds(work)

        try:
            with ThreadPoolExecutor(1, initializer=enter, initargs=(outside,)) as client:
                yield name, start
        finally:
            _run(*self.command, "delete", "--force", name)
            _run("umount", inside, outside)


def _wait_for_an_answer() -> None:
    for _ in range(10_000):
        with contextlib.suppress(ConnectionError), socket.create_connection((GUEST, 8000), 60) as connection:
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            if connection.recv(4096).startswith(b"HTTP/1.1 200"):
                return
        time.sleep(0.002)
    raise RuntimeError("the bare Node server never answered")
