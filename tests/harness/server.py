"""The real `sandlot serve`, on a port and in a folder of its own."""

import contextlib
import json
import os
import re
import secrets
import select
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from harness import leaks
from harness.database import POSTGRES
from harness.endpoint import Endpoint
from harness.relay import Relay
from harness.waiting import until

ROOT = Path(__file__).parents[2]
# The first start on a machine builds the default image.
START_SECONDS = 1800
# The settings that say where things are on this machine. Any other would change what is tested.
PASSED = ["SANDLOT_CACHE_DIR", "SANDLOT_FIRECRACKER_DIR", "SANDLOT_KVM_PROBE_TIME", "SANDLOT_RUNSC", "SANDLOT_SIZES"]


def binary():
    return Path(os.environ.get("SANDLOT_BINARY", ROOT / "target/debug/sandlot")).resolve()


class Server(Endpoint):
    """Keywords become flags: `pool=2` is `--pool=2`, a list repeats its flag, and None leaves it out.

    `netns` is the file of a network namespace to run in, `parent` the folder that gets the data
    folder, `env` more variables, and `verify` what httpx should trust under TLS. Set `program` to run another binary.
    """

    # With `--postgres`, where every server gets its database.
    postgres = None
    program = None

    def __init__(self, backend, *, netns=None, parent=None, env=None, verify=False, **flags):
        self.backend = backend
        self.folder = Path(tempfile.mkdtemp(prefix="sandlot-", dir=parent)).resolve()
        self.data_dir = self.folder / "data"
        self.key = "sk_test_" + secrets.token_hex(16)
        self.env = {"SANDLOT_ADMIN_KEY": self.key, **(env or {})}
        self.netns = netns
        self.relay = Relay(netns) if netns else None
        self.port = self.relay.port if netns else 0
        self.verify = verify
        # With no pool, a server without sandboxes must hold nothing at all.
        self.flags = {"backend": backend, "data_dir": self.data_dir, "pool": 0, "on_shutdown": "destroy"}
        # No test reaches out for a runtime or an image.
        self.flags |= {"downloads": False, "listed_registries_only": True, **flags}
        if netns:
            self.flags.setdefault("mirrors", False)
        if self.postgres and "database_url" not in flags:
            self.flags["database_url"] = self.postgres.socket_url(self.postgres.new_database())
        if self.flags.get("database_url"):
            POSTGRES[self.data_dir] = self.flags["database_url"]
        self.process = None
        self.api = None
        self.log_file = self.folder / "log"
        self.log_file.touch()

    def command(self):
        words = ["nsenter", f"--net={self.netns}"] if self.netns else []
        words += [str(self.program or binary()), "serve"]
        for name, value in {"listen": f"127.0.0.1:{self.port}", **self.flags}.items():
            for each in value if isinstance(value, list) else [] if value is None else [value]:
                words.append(f"--{name.replace('_', '-')}={str(each).lower() if isinstance(each, bool) else each}")
        return words

    def environment(self):
        kept = {name: value for name, value in os.environ.items() if name in PASSED or not name.startswith("SANDLOT_")}
        return {name: value for name, value in {**kept, **self.env}.items() if value is not None}

    def start(self, **flags):
        """Also after `stop` or `kill`, on the same port and data, with any flags changed."""
        self.flags.update(flags)
        before = len(self.log())
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                self.command(),
                env=self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
            )

        def ready():
            assert self.process.poll() is None, f"the server did not start:\n{self.log()[before:]}"
            return re.search(r"Sandlot is ready, listening on (https?)://\S+:(\d+)", self.log()[before:])

        scheme, port = until(ready, self.log, START_SECONDS).groups()
        self.port = int(port)
        self.url = f"{scheme}://127.0.0.1:{port}"
        if self.api:
            self.api.close()
        self.api = self.client(self.key)
        return self

    def refusal(self):
        """What `serve` says when it will not start."""
        done = subprocess.run(self.command(), env=self.environment(), capture_output=True, text=True, timeout=300)
        assert done.returncode != 0, done
        return done.stderr

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(300) == 0, self.log()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def log(self):
        if self.log_file.exists():
            self._log = self.log_file.read_text(errors="replace")
        return self._log

    def slot(self, sandbox_id):
        """The folder of a running sandbox, and what its claim says (`pid` is its runtime's)."""
        claims = {path.parent: json.loads(path.read_text()) for path in self.data_dir.glob("slots/*/claim.json")}
        return next((folder, claim) for folder, claim in claims.items() if claim["sandbox"] == sandbox_id)

    def kill_runtime(self, folder, claim):
        """Takes what `slot` returns, and waits for the death."""
        with contextlib.suppress(ProcessLookupError), open(os.pidfd_open(claim["pid"])) as process:
            signal.pidfd_send_signal(process.fileno(), signal.SIGKILL)
            until(lambda: self._thaw(folder.name) or select.select([process], [], [], 0)[0], "the runtime to die")

    def _thaw(self, slot=None):
        """Under cgroup v1 a frozen process dies only when it is thawed."""
        for group in leaks.cgroups(self.data_dir):
            if slot in (None, group.name) and (group / "freezer.state").exists():
                # The server may be removing the group.
                with contextlib.suppress(OSError):
                    (group / "freezer.state").write_text("THAWED")

    def pause_and_locate(self, sandbox):
        """Pauses it and returns its snapshot's folder. A shared server also has prepared templates there."""
        before = set(self.data_dir.glob("snapshots/*"))
        sandbox.post("/pause")
        [folder] = set(self.data_dir.glob("snapshots/*")) - before
        return folder

    def clear(self):
        """Destroys the admin's sandboxes and snapshots, and asserts that nothing of any sandbox is left."""
        self.destroy_all()
        if self.flags["pool"] == 0:
            self.assert_no_leak()

    def assert_no_leak(self):
        daemon = self.process.pid if self.is_running() else None
        until(
            lambda: not leaks.find(self.data_dir, daemon), lambda: f"no leak: {leaks.find(self.data_dir, daemon)}", 60
        )

    def close(self):
        """Ends every account's sandboxes and the server, and asserts that the host is clean."""
        if not self.folder.exists():
            return
        try:
            if self.is_running() and self.flags.get("on_shutdown") == "destroy":
                self.stop()
            elif self.api:
                self.kill()
                self.start(on_shutdown="destroy", pool=0).stop()
            self.assert_no_leak()
            assert "panicked at" not in self.log(), self.log()
        finally:
            self._remove()

    def _remove(self):
        if self.is_running():
            self.kill()
        if self.api:
            self.api.close()
        if self.relay:
            self.relay.close()
        for pid in leaks.processes(self.data_dir):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._thaw()
        for point in leaks.mounts(self.data_dir):
            subprocess.run(["umount", "--lazy", point], check=False)
        shutil.rmtree(self.folder, ignore_errors=True)
