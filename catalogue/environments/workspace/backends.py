"""For servers whose tools work on a daemon in the sandbox: starting it, and serving the data routes."""

import fcntl
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

START_SECONDS = 240


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start(home: Path, port: int, argv: list[str], stale: Path | None = None) -> None:
    """Starts the daemon unless its port answers, and waits for that. `stale` is a file that would stop its start."""
    with (home / "daemons.log").open("a") as log, (home / "start.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if listening(port):
            return
        if stale:
            stale.unlink(missing_ok=True)
        daemon = subprocess.Popen(
            argv, cwd=home, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        deadline = time.monotonic() + START_SECONDS
        while not listening(port):
            if daemon.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"Nothing listens on port {port}:\n{Path(log.name).read_text()[-2000:]}")
            time.sleep(0.05)


def exchange(action: str, file: str, initialize: Callable[[Any], None], dump: Callable[[], object]) -> None:
    """Writes a dump to the file, or initializes from it and removes it. A ValueError becomes the caller's 400."""
    path = Path(file)
    if action == "dump":
        path.write_text(json.dumps(dump()))
        return
    data = json.loads(path.read_text())
    path.unlink()
    try:
        initialize(data)
    except ValueError as error:
        print(error, file=sys.stderr)
        sys.exit(os.EX_DATAERR)
