"""Gives /data a benchmark's first contents. Runs as root in a build sandbox, and removes its own folder.

That folder holds either import.tar.gz or sources.json, the `data` entries of the benchmark's manifest.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

WORKSPACE = Path("/data")
# Gives up on a transfer that stays below one byte a second for a minute.
GIT = ["git", "-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=60", "-c", "advice.detachedHead=false"]


def fetch(git: str, commit: str, folder: str | None, to: str | None) -> None:
    target = WORKSPACE / (to or "")
    print(f"Fetching {git} at {commit}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        # Tasks read a repository's history, but of a folder only the files matter.
        partial = ["--filter=blob:none"] if folder else []
        subprocess.run([*GIT, "clone", "--quiet", "--no-checkout", *partial, "--", git, scratch], check=True)
        paths = ["--", folder] if folder else []
        subprocess.run([*GIT, "checkout", "--quiet", commit, *paths], cwd=scratch, check=True)
        shutil.copytree(Path(scratch, folder or ""), target, symlinks=True, dirs_exist_ok=True)
    target.chmod(0o755)


def main() -> None:
    here = Path(__file__).parent
    os.chdir(here)
    os.environ["GIT_TERMINAL_PROMPT"] = "0"
    WORKSPACE.mkdir(exist_ok=True)
    try:
        if Path("import.tar.gz").exists():
            subprocess.run(["tar", "--extract", "--file=import.tar.gz", "--directory", WORKSPACE], check=True)
        else:
            for source in json.loads(Path("sources.json").read_text()):
                fetch(**source)
        subprocess.run(["chown", "--recursive", "--no-dereference", "user:user", WORKSPACE], check=True)
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.cmd[0]} exited with status {error.returncode}")
    shutil.rmtree(here)


if __name__ == "__main__":
    main()
