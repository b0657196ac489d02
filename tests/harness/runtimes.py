"""What the kernel says about the process that runs a sandbox."""

import contextlib
import os
from pathlib import Path

import pytest


class Runtime:
    def __init__(self, sandbox):
        self.slot, claim = sandbox.server.slot(sandbox.id)
        self.pid = claim["pid"]
        self.proc = Path(f"/proc/{self.pid}")

    def fields(self, file="status"):
        """A file of `Name: value` lines in its /proc folder."""
        pairs = (line.partition(":") for line in (self.proc / file).read_text().splitlines())
        return {name: value.split() for name, _, value in pairs}

    def memory_mib(self, field):
        return int(self.fields("smaps_rollup")[field][0]) / 1024

    def namespace(self, kind):
        return os.readlink(self.proc / "ns" / kind)

    def descriptors(self):
        """What each open descriptor names, and its `stat`."""
        found = []
        for descriptor in (self.proc / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                found.append((os.readlink(descriptor), descriptor.stat()))
        return found


def require_vm(backend):
    if backend == "gvisor":
        pytest.skip("only for the VM backends")


def on_legacy_gvisor(sandbox):
    """Whether it runs on a release of 2024, such as Debian's."""
    return sandbox.get()["backend"] == "gvisor" and not (Runtime(sandbox).slot / "gvisor_sentry").exists()


def require_current_runtime(sandbox):
    if on_legacy_gvisor(sandbox):
        pytest.skip("Debian's gVisor lacks this; SANDLOT_RUNSC can name a current one")


def disk_mib(path):
    return path.stat().st_blocks / 2048
