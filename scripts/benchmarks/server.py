"""A Sandlot server to measure, and a client that adds as little as it can."""

import contextlib
import http.client
import json
import os
import re
import secrets
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

CACHE_DIR = Path(os.environ.get("SANDLOT_CACHE_DIR", "/var/cache/sandlot"))
DEADLINE_SECONDS = 1800


class Server:
    def __init__(self, pid: int, port: int, key: str, data_dir: Path, pool: int, nodes: Sequence[str] = ()) -> None:
        """`nodes` are the names of those behind it, if it is a replica of a cluster."""
        self.pid, self.port, self.key, self.data_dir, self.pool = pid, port, key, data_dir, pool
        self._hosts = [f"/v1/admin/host?node={node}" for node in nodes] or ["/v1/admin/host"]
        self._per_thread = threading.local()

    def send(self, method: str, path: str, body: bytes | None, headers: dict[str, str]) -> tuple[int, bytes]:
        """On this thread's kept connection, unless it has been idle so long that the server may close it."""
        if time.monotonic() - getattr(self._per_thread, "used", 0.0) > 10:
            self._per_thread.connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE_SECONDS)
        self._per_thread.connection.request(method, path, body, headers)
        reply = self._per_thread.connection.getresponse()
        self._per_thread.used = time.monotonic()
        return reply.status, reply.read()

    def call(self, method: str, path: str, **body: Any) -> Any:
        """`path` is whole, as in `/v1/sandboxes`."""
        headers = {"authorization": f"Bearer {self.key}", "content-type": "application/json"}
        status, reply = self.send(
            method, path, json.dumps(body).encode() if method in ("POST", "PUT") else None, headers
        )
        if status >= 300:
            raise RuntimeError(f"{method} {path}: {status} {reply!r}")
        return json.loads(reply) if reply else None

    def create(self, **body: Any) -> str:
        return str(self.call("POST", "/v1/sandboxes", **body)["id"])

    def run(self, sandbox: str, command: str | list[str]) -> str:
        """A string goes through the shell, and a list does not."""
        form = "command" if isinstance(command, str) else "argv"
        execution = self.call("POST", f"/v1/sandboxes/{sandbox}/exec", **{form: command}, timeout_ms=600_000)
        if execution["exit_code"] != 0:
            raise RuntimeError(f"{command}: {execution}")
        return str(execution["stdout"])

    def start(self, sandbox: str, argv: list[str], port: int) -> None:
        """Starts a server in the guest, and waits until it listens."""
        self.call("POST", f"/v1/sandboxes/{sandbox}/exec", argv=argv, background=True)
        self.run(sandbox, f"until (: </dev/tcp/127.0.0.1/{port}); do sleep 0.2; done")

    def destroy(self, sandbox: str) -> None:
        self.call("DELETE", f"/v1/sandboxes/{sandbox}")

    def preview(self, sandbox: str, port: int) -> int:
        """Exposes the port, asks for `/`, and returns the status."""
        url = self.call("POST", f"/v1/sandboxes/{sandbox}/ports", port=port)["url"]
        return self.send("GET", "/", None, {"host": urlsplit(url).netloc})[0]

    def settle(self) -> None:
        """Waits until every pool is full and the last sample's clean-up is over."""
        deadline = time.monotonic() + DEADLINE_SECONDS
        while any(self.call("GET", host)["pooled_sandboxes"] < self.pool for host in self._hosts):
            if time.monotonic() > deadline:
                raise RuntimeError("the pool did not fill")
            time.sleep(0.05)
        time.sleep(0.3)

    def uses_kvm(self) -> bool:
        return "emulat" not in self.call("GET", "/v1/admin/host")["backend_reason"]

    def default_root(self) -> Path:
        """The EROFS file that its default sandboxes run on, for the bare runtimes."""
        return next(self.data_dir.glob("templates/*/root*"))


@contextlib.contextmanager
def serving(scratch: Path, backend: str, *flags: str, pool: int = 0) -> Iterator[Server]:
    folder = scratch / secrets.token_hex(4)
    folder.mkdir()
    key, log = "sk_bench_" + secrets.token_hex(16), folder / "log"
    command = [os.environ["SANDLOT_BINARY"], "serve", "--listen=127.0.0.1:0", f"--data-dir={folder / 'data'}"]
    command += [f"--backend={backend}", f"--pool={pool}", "--on-shutdown=destroy", *flags]
    command += ["--downloads=false"] * (backend != "firecracker")
    environment = {**os.environ, "SANDLOT_ADMIN_KEY": key}
    with log.open("w") as output, subprocess.Popen(command, env=environment, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + DEADLINE_SECONDS
            while not (ready := re.search(r"listening on http://\S+:(\d+)", log.read_text())):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the server did not start:\n{log.read_text()}")
                time.sleep(0.05)
            yield Server(process.pid, int(ready[1]), key, folder / "data", pool)
        finally:
            process.terminate()
