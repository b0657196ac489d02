"""QEMU with no Sandlot: the same kernel, image and machine, and the least that runs a command in them."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.bare_oci import NODE_SERVER
from benchmarks.bare_vm import CONSOLE_DONE, KERNEL_ARGUMENTS, Parts, answers, copy, wait

# Where Sandlot puts it too: `-initrd` would overwrite the ACPI tables.
INITRD_ADDRESS = "0x6000000"


def _emulation_arguments() -> str:
    """On a busy host an emulated kernel hangs unless it is told its counter's rate: half the host's BogoMIPS."""
    line = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("bogomips"))
    return f" tsc_early_khz={float(line.split()[-1]) * 500:.0f} tsc=reliable no_timer_check mitigations=off"


class _Guest:
    """One QEMU process, whose files are `memory` and `disk` in its folder."""

    def __init__(self, process: "subprocess.Popen[bytes]", folder: Path, port: int, monitor: socket.socket) -> None:
        self.process, self.folder, self.port = process, folder, port
        self.began = time.perf_counter()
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
        return answers(("127.0.0.1", self.port))


class BareQemu:
    """Results are seconds."""

    def __init__(self, parts: Parts, *, kvm: bool) -> None:
        self.parts, self.kvm = parts, kvm

    def cold_boot(self) -> float:
        """From starting QEMU to the end of `true`."""
        with self._boot("true") as guest:
            wait(lambda: CONSOLE_DONE in (guest.folder / "console").read_text(errors="replace"), guest.process)
            return time.perf_counter() - guest.began

    def snapshot_and_restore(self, runs: int) -> list[float]:
        """From stopping a guest that runs a Node server to that server answering in a copy of the guest."""
        with self._boot(f'node -e "{NODE_SERVER}"') as source:
            wait(source.answers, source.process)
            return [self._fork(source) for _ in range(runs)]

    def _fork(self, source: _Guest) -> float:
        with tempfile.TemporaryDirectory(dir=self.parts.scratch) as name:
            folder = Path(name)
            began = time.perf_counter()
            source.call("stop")
            source.call("migrate", uri="exec:cat >state")
            wait(lambda: source.call("query-migrate")["status"] == "completed", source.process)
            for file in ("memory", "disk", "state"):
                copy(source.folder / file, folder / file)
            source.call("cont")
            with self._start(folder, ["-incoming", "defer"], shared=False) as child:
                child.call("migrate-incoming", uri="exec:cat state")
                wait(lambda: child.call("query-status")["status"] != "inmigrate", child.process)
                child.call("cont")
                wait(child.answers, child.process)
                return time.perf_counter() - began

    @contextlib.contextmanager
    def _boot(self, command: str) -> Iterator[_Guest]:
        with tempfile.TemporaryDirectory(dir=self.parts.scratch) as name:
            folder = Path(name)
            copy(self.parts.blank_disk, folder / "disk")
            (folder / "memory").touch()
            os.truncate(folder / "memory", self.parts.memory_mib << 20)
            line = f"{KERNEL_ARGUMENTS} reboot=t" + ("" if self.kvm else _emulation_arguments())
            size = self.parts.initrd.stat().st_size
            line += f" initrdmem={INITRD_ADDRESS},{size} memmap={(size >> 20) + 1}M${INITRD_ADDRESS} -- {command}"
            loader = f"loader,file={self.parts.initrd},addr={INITRD_ADDRESS},force-raw=on"
            boot = ["-kernel", str(self.parts.kernel), "-append", line, "-device", loader]
            with self._start(folder, boot, shared=True) as guest:
                yield guest

    @contextlib.contextmanager
    def _start(self, folder: Path, more: list[str], *, shared: bool) -> Iterator[_Guest]:
        with socket.create_server(("127.0.0.1", 0)) as unused:
            port = unused.getsockname()[1]
        ours, theirs = socket.socketpair()
        memory = f"size={self.parts.memory_mib}M,mem-path=memory,share={'on' if shared else 'off'}"
        options = [
            ("-machine", "microvm,acpi=on,pit=on,pic=on,rtc=on,memory-backend=memory"),
            ("-accel", "kvm" if self.kvm else "tcg,tb-size=256"),
            ("-cpu", "host" if self.kvm else "max,svm=off,la57=off,erms=off,fsrm=off"),
            ("-smp", str(self.parts.cpus)),
            ("-m", str(self.parts.memory_mib)),
            ("-object", f"memory-backend-file,id=memory,{memory}"),
            ("-global", "virtio-mmio.force-legacy=false"),
            ("-chardev", f"socket,id=monitor,fd={theirs.fileno()}"),
            ("-mon", "chardev=monitor,mode=control"),
            ("-serial", "file:console"),
            ("-drive", f"id=root,file={self.parts.root},if=none,format=raw,readonly=on,file.locking=off"),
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
