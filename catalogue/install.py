"""Builds the environment in this script's folder. Runs as root in a build sandbox.

Environments are built side by side and stacked in any combination, so none may write a file that another
writes too. Hence Debian packages are unpacked, not installed: dpkg's database and /etc/passwd stay as they are.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path


def run(*argv: str) -> None:
    status = subprocess.call(argv, stdin=subprocess.DEVNULL)
    if status != 0:
        sys.exit(f"{' '.join(argv)} exited with status {status}")


def unpack_package(package: Path) -> None:
    with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as contents:
        skipped = [f"--exclude=./usr/share/{folder}" for folder in ("man", "locale", "icons")]
        tar = ["tar", "--extract", "--keep-directory-symlink", "--no-overwrite-dir", "--directory=/", *skipped]
        subprocess.run(tar, stdin=contents.stdout, check=True)
    if contents.returncode != 0:
        sys.exit(f"{package.name} cannot be unpacked")


def unpack_packages(folder: Path) -> None:
    # In turn: a folder has mode 700 while tar fills it, and a second tar that finds it so would put that back.
    for package in sorted(folder.glob("*.deb")):
        unpack_package(package)


def unpack_debian(packages: list[str], scratch: Path) -> None:
    for folder in ("lists/partial", "cache/archives/partial"):
        (scratch / folder).mkdir(parents=True)
    apt = ["apt-get", "-q", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}/cache"]
    run(*apt, "update", "-o", "Acquire::Languages=none")
    run(*apt, "install", "--yes", "--download-only", "--no-install-recommends", "--", *packages)
    unpack_packages(scratch / "cache/archives")


def install_python() -> None:
    run("python3", "-m", "venv", "--without-pip", "venv")
    # Compiling every module takes longer than the rest; `setup` imports those that are used.
    options = ["--require-hashes", "--no-deps", "--no-compile", "--no-cache-dir", "--progress-bar=off"]
    run("python3", "-m", "pip", "--python", "venv/bin/python", "install", *options, "-r", "requirements.txt")


def main() -> None:
    os.chdir(Path(__file__).parent)
    manifest = Path("environment.toml")
    settings = tomllib.loads(manifest.read_text("utf-8-sig")) if manifest.exists() else {}
    scratch = Path(tempfile.mkdtemp())
    scratch.chmod(0o755)
    if settings.get("debian"):
        unpack_debian(settings["debian"], scratch)
    if Path("requirements.txt").exists():
        install_python()
    if Path("package-lock.json").exists():
        run("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--cache", str(scratch / "npm"))
    for command in settings.get("setup", []):
        run(*command)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
