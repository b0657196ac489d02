"""What a server holds on the host, read from the kernel and the disk and not from the server."""

import contextlib
import hashlib
import os
from pathlib import Path

from harness.database import records

CGROUPS = Path("/sys/fs/cgroup")
RECORDED = """SELECT id FROM snapshots UNION SELECT id FROM templates
    UNION SELECT pause_snapshot_id FROM sandboxes WHERE ended_at IS NULL"""


def _read(path):
    # Processes and devices come and go while they are listed.
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def group_name(data_dir):
    return "sandlot/" + hashlib.sha256(bytes(data_dir)).hexdigest()[:12]


def cgroups(data_dir):
    name = group_name(data_dir)
    return sorted([*CGROUPS.glob(f"{name}/*/"), *CGROUPS.glob(f"*/{name}/*/")])


@contextlib.contextmanager
def memory_capped(data_dir, size):
    """Stands for a host with little memory: all of the server's guests together get this many bytes."""
    unified = CGROUPS / group_name(data_dir) / "memory.max"
    cap = unified if unified.exists() else CGROUPS / "memory" / group_name(data_dir) / "memory.limit_in_bytes"
    before = cap.read_text()
    cap.write_text(str(size))
    try:
        yield
    finally:
        cap.write_text(before)


def processes(data_dir, slot=""):
    """Those of the server's guests, or of one slot."""
    name = f"{group_name(data_dir)}/{slot}"

    def is_member(pid):
        # Only the dead can be in a deleted group, until the host's init collects them.
        return any(name in line and "(deleted)" not in line for line in _read(f"/proc/{pid}/cgroup").splitlines())

    return [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and is_member(pid)]


def mounts(data_dir):
    points = (line.split()[4] for line in _read("/proc/self/mountinfo").splitlines())
    return [point for point in points if point.startswith(f"{data_dir}/")]


def loop_devices(data_dir):
    backing = {path.parts[3]: _read(path) for path in Path("/sys/block").glob("loop*/loop/backing_file")}
    return [device for device, file in backing.items() if file.startswith(f"{data_dir}/")]


def namespace_holders(pid):
    """The daemon's descriptors that keep a network namespace other than its own alive."""
    held = set()
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with contextlib.suppress(OSError):
            held.add(os.readlink(descriptor))
    tables = ["tcp", "tcp6", "udp", "udp6", "unix", "netlink"]
    own = {word for table in tables for word in _read(f"/proc/{pid}/net/{table}").split()}
    sockets = [name for name in held if name.startswith("socket:") and name[8:-1] not in own]
    return sockets + [name for name in held if name.startswith("net:") and name != os.readlink(f"/proc/{pid}/ns/net")]


def unrecorded_snapshots(data_dir):
    folders = {path.name for path in (data_dir / "snapshots").glob("*")}
    if not folders:
        return []
    return sorted(folders - {row[0] for row in records(data_dir, RECORDED)})


def find(data_dir, daemon=None):
    """Everything that is left of sandboxes, by kind. Empty for a server that has none and no pool."""
    found = {
        "processes": processes(data_dir),
        "cgroups": cgroups(data_dir),
        "mounts": mounts(data_dir),
        "loop devices": loop_devices(data_dir),
        "namespaces": namespace_holders(daemon) if daemon else [],
        "folders": sorted((data_dir / "slots").glob("*")),
        "snapshots": unrecorded_snapshots(data_dir),
    }
    return {kind: things for kind, things in found.items() if things}
