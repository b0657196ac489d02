"""What `scripts/setup` asks of apt on each distribution. The package tools are mocks, so nothing is installed."""

import shutil
import subprocess
from pathlib import Path

import pytest

SETUP = Path(__file__).parents[1] / "scripts/setup"
# A package is installed if a file of its name lies beside the mocks.
MOCKS = {
    "apt-get": """
        echo "$*" >>"$HOME/calls"
        [ "$1" = install ] || exit 0
        for word; do : >"$HOME/installed-$word"; done
        [ ! -e "$HOME/installed-qemu-system-x86" ] || ln -sf cargo "$HOME/qemu-system-x86_64"
    """,
    "dpkg-query": """
        [ -e "$HOME/installed-$4" ] || exit 1
        if [ "$3" = '${Version}' ]; then echo 0.0~20240729.0-4; else echo installed; fi
    """,
    "cargo": "echo cargo 99.0.0",
}


@pytest.mark.parametrize(
    ("release", "gets_runsc"),
    [
        ('ID=ubuntu\nVERSION_ID="22.04"\nVERSION_CODENAME=jammy', False),
        ('ID=ubuntu\nVERSION_ID="24.04"\nVERSION_CODENAME=noble', False),
        ('ID=debian\nVERSION_ID="13"\nVERSION_CODENAME=trixie', True),
        ("ID=debian\nVERSION_CODENAME=forky", True),
    ],
    ids=["ubuntu-22.04", "ubuntu-24.04", "debian-13", "debian-testing"],
)
def test_only_debian_gets_its_runsc_and_a_second_run_asks_nothing_of_apt(tmp_path, release, gets_runsc):
    for name, script in MOCKS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)
    for name in ["bash", "cut", "dirname", "dpkg", "env", "grep", "id", "ln", "mount", "sed", "sh"]:
        (tmp_path / name).symlink_to(shutil.which(name))
    (tmp_path / "os-release").write_text(release)

    def calls_of_a_run():
        (tmp_path / "calls").write_text("")
        script = 'mount --bind "$HOME/os-release" /etc/os-release && exec "$0" serve'
        command = [shutil.which("unshare"), "--mount", "sh", "-c", script, SETUP]
        subprocess.run(command, env={"PATH": str(tmp_path), "HOME": str(tmp_path)}, check=True)
        return (tmp_path / "calls").read_text().split()

    first = calls_of_a_run()
    assert first.count("update") == 1
    assert {"mmdebstrap", "qemu-system-x86"} <= set(first)
    assert ("runsc" in first) == gets_runsc
    assert calls_of_a_run() == []
