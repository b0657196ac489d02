"""The script that builds the catalogue's environments, in a sandbox as it runs there."""

import pytest

from harness.server import ROOT

pytestmark = pytest.mark.one_backend

UNPACK_TWO = """
import subprocess, install
from pathlib import Path

for name in ("first", "second"):
    for number in range(100):
        folder = Path(name, "opt/shared", str(number))
        folder.mkdir(parents=True)
        (folder / name).touch()
    Path(name, "DEBIAN").mkdir()
    Path(name, "DEBIAN/control").write_text(f"Package: {name}\\nVersion: 1\\nArchitecture: all\\n")
    subprocess.run(["dpkg-deb", "--build", name, "."], check=True)
install.unpack_packages(Path("."))
"""


def test_folders_that_debian_packages_share_keep_their_mode(sandbox):
    sandbox.write("install.py", (ROOT / "catalogue/install.py").read_text())
    sandbox.run(argv=["python3", "-c", UNPACK_TWO], user="root")
    assert sandbox.run("find /opt/shared -type d -printf '%m\\n'", user="root").split() == ["755"] * 101
    assert sandbox.run("find /opt/shared -type f | wc -l") == "200"
