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


def fill(path):
    """Takes all the room that is left, at once."""
    with path.open("ab", buffering=0) as file:
        for size in (1 << power for power in range(32, 11, -1)):
            with contextlib.suppress(OSError):
                os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size)


def leave(path, mib):
    """Takes all the room but this much."""
    with path.open("wb", buffering=0) as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(path).free - (mib << 20))
