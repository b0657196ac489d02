"""Binaries of earlier releases, built from this repository's history."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.server import ROOT

FIRST_RELEASE = "14de64c"
CACHE = Path("/var/cache/sandlot-dev/releases")


def first_release():
    """`SANDLOT_OLD_BINARY`, or else a debug build, which takes minutes once."""
    if named := os.environ.get("SANDLOT_OLD_BINARY"):
        return Path(named).resolve()
    built = CACHE / FIRST_RELEASE
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not built.exists():
            _build(FIRST_RELEASE, built)
    return built


def _build(commit, to):
    # The suite runs as root, and the checkout may be another user's.
    source = subprocess.run(["git", "-c", "safe.directory=*", "-C", ROOT, "archive", commit], capture_output=True)
    if source.returncode != 0:
        pytest.skip(f"this checkout's history lacks {commit}: fetch it, or name its binary in SANDLOT_OLD_BINARY")
    with tempfile.TemporaryDirectory(dir=CACHE) as directory:
        subprocess.run(["tar", "-x", "-C", directory], input=source.stdout, check=True)
        # As the checkout's owner, who has the Rust toolchain.
        owner = ROOT.owner()
        subprocess.run(["chown", "-R", owner, directory], check=True)
        env = {**os.environ, "CARGO_TARGET_DIR": f"{directory}/target", "HOME": os.path.expanduser(f"~{owner}")}
        subprocess.run(["cargo", "build", "--workspace", "--locked"], cwd=directory, env=env, user=owner, check=True)
        shutil.move(f"{directory}/target/debug/sandlot", to)
