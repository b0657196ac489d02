"""What the bare virtual machines share."""

import contextlib
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.server import CACHE_DIR, Server

DEADLINE_SECONDS = 900
CONSOLE_DONE = "the command has ended"
KERNEL_ARGUMENTS = "console=ttyS0 quiet panic=-1 pci=off swiotlb=noforce transparent_hugepage=madvise cryptomgr.notests"


def wait(condition: Callable[[], bool], vmm: "subprocess.Popen[Any]") -> None:
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not condition():
        if vmm.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"the bare VM did not get there (exit status {vmm.poll()})")
        time.sleep(0.002)


def answers(address: tuple[str, int]) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(address, 2) as connection:
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return connection.recv(4096).startswith(b"HTTP/1.1 200")
    return False


def copy(source: Path, target: Path) -> None:
    subprocess.run(["cp", "--reflink=auto", source, target], check=True)


def _cpio_entry(name: str, mode: int, contents: bytes) -> bytes:
    fields = [0, mode, 0, 0, 1, 0, len(contents), 0, 0, 0, 0, len(name) + 1, 0]
    head = ("070701" + "".join(f"{field:08x}" for field in fields) + name + "\0").encode()
    return b"".join(part + bytes(-len(part) % 4) for part in (head, contents))


class Parts:
    """The kernel, image and size of a VM server's default sandbox, with `bare_init.c` in the agent's place."""

    def __init__(self, server: Server, scratch: Path) -> None:
        sandbox = server.call("POST", "/v1/sandboxes")
        server.destroy(sandbox["id"])
        self.cpus, self.memory_mib = (int(sandbox["resources"][name]) for name in ("cpus", "memory_mib"))
        self.root, self.scratch, self.kernel = server.default_root(), scratch, CACHE_DIR / "kernel-1/vmlinux"
        self.initrd, self.blank_disk, init = scratch / "initrd", scratch / "blank-disk", scratch / "init"
        subprocess.run(["gcc", "-static", "-O", "-o", init, Path(__file__).with_name("bare_init.c")], check=True)
        added = _cpio_entry("init", 0o100755, init.read_bytes()) + _cpio_entry("TRAILER!!!", 0, b"")
        self.initrd.write_bytes(self.kernel.with_name("modules.cpio").read_bytes() + added)
        self.blank_disk.touch()
        subprocess.run(["mkfs.ext4", "-qF", "-E", "lazy_journal_init=1", self.blank_disk, "10G"], check=True)
