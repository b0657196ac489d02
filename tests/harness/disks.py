"""File systems of a test's own, on loop devices."""

import contextlib
import os
import shutil
import subprocess

FORMAT = {"ext4": ["mkfs.ext4", "-q", "-m0"], "xfs": ["mkfs.xfs", "-q", "-m", "reflink=1"]}


@contextlib.contextmanager
def mounted(folder, kind, gib):
    image, point = folder / "disk.img", folder / "disk"
    point.mkdir()
    with image.open("wb") as file:
        file.truncate(gib << 30)
    subprocess.run([*FORMAT[kind], image], check=True)
    subprocess.run(["mount", "-o", "loop", image, point], check=True)
    try:
        yield point
    finally:
        subprocess.run(["umount", "--lazy", point], check=True)
        image.unlink()


def fill(path, leave_mib=0):
    """Takes the room that is free now, in one call. What is freed meanwhile stays free."""
    with path.open("ab", buffering=0) as file, contextlib.suppress(OSError):
        os.posix_fallocate(file.fileno(), path.stat().st_size, shutil.disk_usage(path).free - (leave_mib << 20))
