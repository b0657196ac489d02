"""QEMU with no Sandlot: the same kernel, image and machine, and the least that runs a command in them."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

DEADLINE_SECONDS = 300
NODE_SERVER = "require('http').createServer((_, reply) => reply.end('up')).listen(8000)"
# Where Sandlot puts it too: `-initrd` would overwrite the ACPI tables.
INITRD_ADDRESS = "0x6000000"
CONSOLE_DONE = "the command has ended"


def _wait(condition: Callable[[], bool], qemu: "subprocess.Popen[bytes]") -> None:
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not condition():
        if qemu.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"bare QEMU did not get there (exit status {qemu.poll()})")
        time.sleep(0.002)


def _cpio_entry(name: str, mode: int, contents: bytes) -> bytes:
    fields = [0, mode, 0, 0, 1, 0, len(contents), 0, 0, 0, 0, len(name) + 1, 0]
    head = ("070701" + "".join(f"{field:08x}" for field in fields) + name + "\0").encode()
    return b"".join(part + bytes(-len(part) % 4) for part in (head, contents))


def _copy(source: Path, target: Path) -> None:
    subprocess.run(["cp", "--reflink=auto", source, target], check=True)


def _emulation_arguments() -> str:
    """On a busy host an emulated kernel hangs unless it is told its counter's rate: half the host's BogoMIPS."""
    line = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("bogomips"))
    return f" tsc_early_khz={float(line.split()[-1]) * 500:.0f} tsc=reliable no_timer_check mitigations=off"


class _Guest:
    """One QEMU process, whose files are `memory` and `disk` in its folder."""

    def __init__(self, process: "subprocess.Popen[bytes]", folder: Path, port: int, monitor: socket.socket) -> None:
        self.process, self.folder, self.port = process, folder, port
        self.monitor = monitor.makefile("rw")
        self.call("qmp_capabilities")
        self.call("migrate-set-capabilities", capabilities=[{"capability": "x-ignore-shared", "state": True}])

    def call(self, command: str, **arguments: Any) -> Any:
        print(json.dumps({"execute": command, "arguments": arguments}), file=self.monitor, flush=True)
        for reply in map(json.loads, self.monitor):
            if "error" in reply:
                raise RuntimeError(f"{command}: {reply['error']}")
            if "return" in reply:
                return reply["return"]
        raise RuntimeError(f"QEMU ended during {command}")

    def answers(self) -> bool:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 2) as connection:
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return connection.recv(4096).startswith(b"HTTP/1.1 200")
        return False


class BareQemu:
    """`root` is an image's EROFS file and `scratch` a folder on the server's data disk. Results are seconds.

    The cache holds the guest kernel once a server has run on QEMU.
    """

    def __init__(
        self, cache_dir: Path, root: Path, scratch: Path, *, kvm: bool, cpus: int = 2, memory_mib: int = 4096
    ) -> None:
        self.root, self.scratch, self.kvm, self.cpus, self.memory_mib = root, scratch, kvm, cpus, memory_mib
        self.kernel = cache_dir / "kernel-1/vmlinux"
        self.initrd, self.blank_disk, init = scratch / "initrd", scratch / "blank-disk", scratch / "init"
        subprocess.run(["gcc", "-static", "-O", "-o", init, Path(__file__).with_name("bare_init.c")], check=True)
        added = _cpio_entry("init", 0o100755, init.read_bytes()) + _cpio_entry("TRAILER!!!", 0, b"")
        self.initrd.write_bytes(self.kernel.with_name("modules.cpio").read_bytes() + added)
        self.blank_disk.touch()
        subprocess.run(["mkfs.ext4", "-qF", "-E", "lazy_journal_init=1", self.blank_disk, "10G"], check=True)

    def cold_boot(self) -> float:
        """From starting QEMU to the end of `true`."""
        began = time.perf_counter()
        with self._boot("true") as guest:
            _wait(lambda: CONSOLE_DONE in (guest.folder / "console").read_text(errors="replace"), guest.process)
            return time.perf_counter() - began

    def snapshot_and_restore(self, runs: int) -> list[float]:
        """From stopping a guest that runs a Node server to that server answering in a copy of the guest."""
        with self._boot(f'node -e "{NODE_SERVER}"') as source:
            _wait(source.answers, source.process)
            return [self._fork(source) for _ in range(runs)]

    def _fork(self, source: _Guest) -> float:
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            folder = Path(name)
            began = time.perf_counter()
            source.call("stop")
            source.call("migrate", uri="exec:cat >state")
            _wait(lambda: source.call("query-migrate")["status"] == "completed", source.process)
            for file in ("memory", "disk", "state"):
                _copy(source.folder / file, folder / file)
            source.call("cont")
            with self._start(folder, ["-incoming", "defer"], shared=False) as child:
                child.call("migrate-incoming", uri="exec:cat state")
                _wait(lambda: child.call("query-status")["status"] != "inmigrate", child.process)
                child.call("cont")
                _wait(child.answers, child.process)
                return time.perf_counter() - began

    @contextlib.contextmanager
    def _boot(self, command: str) -> Iterator[_Guest]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            folder = Path(name)
            _copy(self.blank_disk, folder / "disk")
            (folder / "memory").touch()
            os.truncate(folder / "memory", self.memory_mib << 20)
            line = "console=ttyS0 quiet panic=-1 reboot=t pci=off swiotlb=noforce transparent_hugepage=madvise"
            line += " cryptomgr.notests" + ("" if self.kvm else _emulation_arguments())
            line += f" initrdmem={INITRD_ADDRESS},{self.initrd.stat().st_size} -- {command}"
            loader = f"loader,file={self.initrd},addr={INITRD_ADDRESS},force-raw=on"
            boot = ["-kernel", str(self.kernel), "-append", line, "-device", loader]
            with self._start(folder, boot, shared=True) as guest:
                yield guest

    @contextlib.contextmanager
    def _start(self, folder: Path, more: list[str], *, shared: bool) -> Iterator[_Guest]:
        with socket.create_server(("127.0.0.1", 0)) as unused:
            port = unused.getsockname()[1]
        ours, theirs = socket.socketpair()
        memory = f"size={self.memory_mib}M,mem-path=memory,share={'on' if shared else 'off'}"
        options = [
            ("-machine", "microvm,acpi=on,pit=on,pic=on,rtc=on,memory-backend=memory"),
            ("-accel", "kvm" if self.kvm else "tcg,tb-size=256"),
            ("-cpu", "host" if self.kvm else "max,svm=off,la57=off,erms=off,fsrm=off"),
            ("-smp", str(self.cpus)),
            ("-m", str(self.memory_mib)),
            ("-object", f"memory-backend-file,id=memory,{memory}"),
            ("-global", "virtio-mmio.force-legacy=false"),
            ("-chardev", f"socket,id=monitor,fd={theirs.fileno()}"),
            ("-mon", "chardev=monitor,mode=control"),
            ("-serial", "file:console"),
            ("-drive", f"id=root,file={self.root},if=none,format=raw,readonly=on,file.locking=off"),
            ("-device", "virtio-blk-device,drive=root"),
            ("-drive", "id=disk,file=disk,if=none,format=raw,cache=unsafe"),
            ("-device", "virtio-blk-device,drive=disk"),
            ("-netdev", f"user,id=link,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:8000"),
            ("-device", "virtio-net-device,netdev=link"),
        ]
        words = ["qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"]
        words += [word for option in options for word in option] + more
        with ours, theirs, subprocess.Popen(words, cwd=folder, pass_fds=[theirs.fileno()]) as process:
            theirs.close()
            try:
                yield _Guest(process, folder, port, ours)
            finally:
                process.kill()
