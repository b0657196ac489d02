"""A control group in every hierarchy, which a host of the cluster takes for the top."""

import contextlib
from pathlib import Path

from harness import until


def hierarchies():
    """The mount point, type and options of each."""
    mounts = (line.split()[1:4] for line in Path("/proc/self/mounts").read_text().splitlines())
    return [(Path(point), kind, options) for point, kind, options in mounts if kind in ("cgroup", "cgroup2")]


def make(name):
    """Returns its folders."""
    groups = [point / name for point, _, _ in hierarchies()]
    for group in groups:
        group.mkdir()
        # Under v1, a new set has no CPU or memory and takes no process.
        if (group / "tasks").exists() and (group / "cpuset.cpus").exists():
            for file in ("cpuset.cpus", "cpuset.mems"):
                (group / file).write_text((group.parent / file).read_text())
    return groups


def remove(name):
    """Waits for its processes, which must have been killed."""

    def left():
        return [group for point, _, _ in hierarchies() for group in (point / name).glob("**/")]

    def removed():
        # A group can be gone, or still in use.
        with contextlib.suppress(OSError):
            groups = left()
            # Under v1, a frozen process dies only when it is thawed.
            for state in filter(Path.exists, (group / "freezer.state" for group in groups)):
                state.write_text("THAWED")
            for group in sorted(groups, reverse=True):
                group.rmdir()
            return True

    until(removed, lambda: f"these to empty: {left()}")
