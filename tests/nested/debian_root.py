"""The files of a fresh Debian 13 with systemd. They are made once for each recipe, and kept between runs."""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

KEPT = Path("/var/cache/sandlot-dev")
REQUIREMENTS = Path(__file__).parents[1] / "requirements.txt"
PACKAGES = [
    # What a cloud's image has.
    *["ca-certificates", "curl", "dbus", "e2fsprogs", "iproute2", "linux-image-cloud-amd64", "openssh-server"],
    *["procps", "python3", "sudo", "systemd-sysv", "udev"],
    # What `sandlot doctor` asks for. The host has no network to get them later.
    *["mmdebstrap", "runsc"],
    *["docker-cli", "docker.io"],
    # The tests that run inside make images of it.
    "busybox-static",
]
# For the tests that run inside, in the versions that the suite pins.
LIBRARIES = ["cryptography", "httpx", "pytest", "pytest-timeout", "websockets"]
PYTHON = "3.13"


def debian_root():
    """The first call on a machine needs Debian's archive, and takes minutes."""
    recipe = hashlib.sha256(Path(__file__).read_bytes() + REQUIREMENTS.read_bytes()).hexdigest()[:12]
    root = KEPT / f"systemd-host-{recipe}"
    if not root.exists():
        for outdated in KEPT.glob("systemd-host-*"):
            shutil.rmtree(outdated)
        draft = root.with_suffix(".draft")
        _bootstrap(draft)
        draft.rename(root)
    return root


def _bootstrap(root):
    slim = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale", "man")]
    subprocess.run(
        ["mmdebstrap", "--variant=apt", f"--include={','.join(PACKAGES)}", *slim, "trixie", root], check=True
    )
    libraries = f"usr/local/lib/python{PYTHON}/dist-packages"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"]
    pip += [f"--python-version={PYTHON}", f"--target={root / libraries}", f"--constraint={REQUIREMENTS}"]
    subprocess.run([*pip, *LIBRARIES], check=True)
    subprocess.run(["chroot", root, "/usr/bin/python3", "-m", "compileall", "-qq", libraries], check=True)
