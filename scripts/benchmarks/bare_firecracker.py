"""Firecracker with no Sandlot and no jailer: the same kernel and image, and the least that runs a command in them."""

import contextlib
import http.client
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.bare_oci import CLONE_NEWNET, LIBC, NODE_SERVER, checked
from benchmarks.bare_vm import CONSOLE_DONE, KERNEL_ARGUMENTS, Parts, answers, copy, wait

# The first is fixed by `bare_init.c`.
GUEST, HOST = "10.0.2.15", "10.0.2.2/24"


class _Guest:
    """One Firecracker process, in a network namespace that `network` runs its work in."""

    def __init__(self, program: Path, folder: Path, network: ThreadPoolExecutor) -> None:
        self.folder, self.network = folder, network
        with (folder / "console").open("w") as console:
            command = [str(program), "--api-sock", "api", "--level", "Warn"]
            start = network.submit(subprocess.Popen, command, cwd=folder, stdin=subprocess.DEVNULL, stdout=console)
            self.process: subprocess.Popen[Any] = start.result()

    def call(self, method: str, route: str, **body: Any) -> None:
        with socket.socket(socket.AF_UNIX) as api:
            wait(lambda: api.connect_ex(str(self.folder / "api")) == 0, self.process)
            connection = http.client.HTTPConnection("localhost")
            connection.sock = api
            connection.request(method, route, json.dumps(body), {"content-type": "application/json"})
            if (reply := connection.getresponse()).status >= 300:
                raise RuntimeError(f"{route}: {reply.read()!r}")

    def wait_for_an_answer(self) -> None:
        self.network.submit(wait, lambda: answers((GUEST, 8000)), self.process).result()


class BareFirecracker:
    """Results are seconds. Making a guest's folder and network is not timed."""

    def __init__(self, program: Path, parts: Parts) -> None:
        self.program, self.parts = program, parts

    def cold_boot(self) -> float:
        """From starting Firecracker to the end of `true`."""
        with self._guest() as (guest, began):
            self._boot(guest, "true")
            wait(lambda: CONSOLE_DONE in (guest.folder / "console").read_text(errors="replace"), guest.process)
            return time.perf_counter() - began

    def snapshot_and_restore(self, runs: int) -> list[float]:
        """From stopping a guest that runs a Node server to that server answering in a copy of the guest."""
        with self._guest() as (source, _):
            self._boot(source, f'node -e "{NODE_SERVER}"')
            source.wait_for_an_answer()
            return [self._fork(source) for _ in range(runs)]

    def _fork(self, source: _Guest) -> float:
        with self._guest() as (child, began):
            source.call("PATCH", "/vm", state="Paused")
            # Each difference goes into the same sparse file, which so holds all that the guest has written.
            source.call("PUT", "/snapshot/create", snapshot_type="Diff", snapshot_path="state", mem_file_path="memory")
            for file in ("memory", "disk", "state"):
                copy(source.folder / file, child.folder / file)
            source.call("PATCH", "/vm", state="Resumed")
            memory = {"backend_type": "File", "backend_path": "memory"}
            child.call("PUT", "/snapshot/load", snapshot_path="state", mem_backend=memory, resume_vm=True)
            child.wait_for_an_answer()
            return time.perf_counter() - began

    def _boot(self, guest: _Guest, command: str) -> None:
        parts = self.parts
        copy(parts.blank_disk, guest.folder / "disk")
        line = f"{KERNEL_ARGUMENTS} reboot=k i8042.noaux i8042.nomux i8042.dumbkbd -- {command}"
        guest.call(
            "PUT", "/boot-source", kernel_image_path=str(parts.kernel), initrd_path=str(parts.initrd), boot_args=line
        )
        guest.call(
            "PUT", "/machine-config", vcpu_count=parts.cpus, mem_size_mib=parts.memory_mib, track_dirty_pages=True
        )
        for name, path in [("root", str(parts.root)), ("disk", "disk")]:
            drive = {"drive_id": name, "path_on_host": path, "is_root_device": False, "is_read_only": name == "root"}
            guest.call("PUT", f"/drives/{name}", **drive)
        guest.call("PUT", "/network-interfaces/link", iface_id="link", host_dev_name="tap0")
        guest.call("PUT", "/actions", action_type="InstanceStart")

    @contextlib.contextmanager
    def _guest(self) -> Iterator[tuple[_Guest, float]]:
        with (
            tempfile.TemporaryDirectory(dir=self.parts.scratch) as folder,
            ThreadPoolExecutor(1, initializer=lambda: checked(LIBC.unshare(CLONE_NEWNET))) as network,
        ):
            # A copy remembers its source's neighbour, so every host end has the same hardware address.
            steps = f"tuntap add tap0 mode tap\naddress add {HOST} dev tap0\nlink set tap0 address 02:00:00:00:00:01 up"
            network.submit(subprocess.run, ["ip", "-batch", "-"], input=steps, text=True, check=True).result()
            began = time.perf_counter()
            guest = _Guest(self.program, Path(folder), network)
            with guest.process:
                try:
                    yield guest, began
                finally:
                    guest.process.kill()
