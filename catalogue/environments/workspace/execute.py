"""Runs a named execution: execute.py FOLDER LOG STATE.

Root, where the account allows it, only installs packages.txt; the rest runs as `user`. At the end
STATE says `completed` or `failed`, so the outcome outlives the agent's memory of this process.
"""

import os
import pwd
import subprocess
import sys
from pathlib import Path


def lines_of(file: Path) -> list[str]:
    lines = file.read_text("utf-8-sig").splitlines() if file.exists() else []
    return [entry for line in lines if (entry := line.partition("#")[0].strip())]


def install_packages(packages: list[str]) -> None:
    if os.getuid() != 0:
        raise PermissionError("packages.txt needs root, which this account may not use")
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    apt = ["apt-get", "-q", "-o", "DPkg::Lock::Timeout=600"]
    subprocess.run([*apt, "update"], env=env, check=True)
    subprocess.run([*apt, "install", "--yes", "--no-install-recommends", "--", *packages], env=env, check=True)


def become_user() -> None:
    user = pwd.getpwnam("user")
    if os.getuid() == 0:
        os.initgroups(user.pw_name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
    os.environ.update(HOME=user.pw_dir, USER=user.pw_name, LOGNAME=user.pw_name)


def execute(folder: Path) -> None:
    if packages := " ".join(lines_of(folder / "packages.txt")).split():
        install_packages(packages)
    become_user()
    os.chdir(folder)
    python = sys.executable
    if lines_of(folder / "requirements.txt"):
        # Beside the folder, so that it is not among the artifacts.
        venv = folder.with_name(f".{folder.name}.venv")
        subprocess.run([python, "-m", "venv", "--clear", "--without-pip", "--system-site-packages", venv], check=True)
        python = str(venv / "bin/python")
        subprocess.run([python, "-m", "pip", "install", "--progress-bar=off", "-r", "requirements.txt"], check=True)
    subprocess.run([python, "-u", "main.py"], check=True)


def main() -> None:
    folder, log, state = map(Path, sys.argv[1:])
    with log.open("a") as output:
        os.dup2(output.fileno(), sys.stdout.fileno())
        os.dup2(output.fileno(), sys.stderr.fileno())
    outcome = "failed"
    try:
        execute(folder)
        outcome = "completed"
    except subprocess.CalledProcessError as error:
        print(f"{' '.join(map(str, error.cmd))} exited with status {error.returncode}", file=sys.stderr)
    except (OSError, ValueError) as error:
        print(error, file=sys.stderr)
    become_user()
    state.write_text(outcome)
    sys.exit(outcome != "completed")


if __name__ == "__main__":
    main()
