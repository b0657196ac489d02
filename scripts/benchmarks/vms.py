"""Which bare VM a backend is compared with."""

from pathlib import Path

from benchmarks.bare_firecracker import BareFirecracker
from benchmarks.bare_qemu import BareQemu
from benchmarks.bare_vm import Parts
from benchmarks.results import NotHere
from benchmarks.server import Server, serving

NAMES = {"gvisor": "gVisor", "qemu": "QEMU", "firecracker": "Firecracker"}


def name_of(backend: str, server: Server) -> str:
    return NAMES[backend] + (", emulated" if backend == "qemu" and not server.uses_kvm() else "")


def require_kvm(backend: str, scratch: Path) -> None:
    """Asks a QEMU server, which finds out by booting a guest. /dev/kvm can exist and not work."""
    if backend == "firecracker":
        with serving(scratch, "qemu") as server:
            if not server.uses_kvm():
                raise NotHere("Firecracker needs KVM, which does not work here")


def bare_vm(backend: str, server: Server, scratch: Path) -> BareQemu | BareFirecracker:
    parts = Parts(server, scratch)
    if backend == "qemu":
        return BareQemu(parts, kvm=server.uses_kvm())
    return BareFirecracker(next(server.data_dir.glob("templates/*/firecracker")), parts)
