"""File systems of a test's own, on loop devices."""

import contextlib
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
