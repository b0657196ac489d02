"""Files and previews, beside the plainest way of getting the same bytes to the same guest."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from benchmarks.bare_oci import GUEST, NODE_SERVER, enter
from benchmarks.results import Row, in_turns, seconds
from benchmarks.server import DEADLINE_SECONDS, Server, serving

RUNS = 5
MIB, GIB = 1 << 20, 1 << 30
REQUESTS, CONNECTIONS = 20_000, 8
NGINX_PORT = 8080
# One connection at a time: `i` and bytes to store, or `o` to have them back.
COPIER = """
import socket
listener, buffer = socket.create_server(("", 9000)), memoryview(bytearray(1 << 20))
while True:
    with listener.accept()[0] as peer:
        if (order := peer.recv(1)) == b"i":
            with open("plain", "wb", buffering=0) as file:
                while count := peer.recv_into(buffer):
                    file.write(buffer[:count])
        elif order == b"o":
            with open("plain", "rb", buffering=0) as file:
                while count := file.readinto(buffer):
                    peer.sendall(buffer[:count])
"""
NGINX = f"""
daemon off; pid nginx.pid; error_log stderr; worker_processes auto;
events {{}}
http {{
    access_log off;
    upstream guest {{ server {GUEST}:8000; keepalive 32; keepalive_requests {REQUESTS}; }}
    server {{
        listen 127.0.0.1:{NGINX_PORT};
        keepalive_requests {REQUESTS};
        location / {{ proxy_pass http://guest; proxy_http_version 1.1; proxy_set_header Connection ""; }}
    }}
}}
"""

T = TypeVar("T")


def _beside(server: Server, sandbox: str, work: Callable[[], T]) -> T:
    """Runs `work` in the network namespace at the host's end of the sandbox's link."""
    claims = server.data_dir.glob("slots/*/claim.json")
    slot = next(claim.parent for claim in claims if json.loads(claim.read_text())["sandbox"] == sandbox)
    with ThreadPoolExecutor(1, initializer=enter, initargs=(slot / "gateway.netns",)) as thread:
        return thread.submit(work).result()


def _gibibyte() -> Iterator[bytes]:
    return iter([bytes(range(256)) * (MIB // 256)] * (GIB // MIB))


def _drain(read_into: Callable[[bytearray], int], expected: int) -> None:
    buffer = bytearray(MIB)
    if (total := sum(iter(lambda: read_into(buffer), 0))) != expected:
        raise RuntimeError(f"{total} bytes came, not {expected}")


def _plain(inward: bool) -> None:
    with socket.create_connection((GUEST, 9000)) as peer:
        peer.sendall(b"i" if inward else b"o")
        for piece in _gibibyte() if inward else []:
            peer.sendall(piece)
        peer.shutdown(socket.SHUT_WR)
        _drain(peer.recv_into, 0 if inward else GIB)


def _through_api(server: Server, sandbox: str, inward: bool) -> None:
    route, headers = f"/v1/sandboxes/{sandbox}/files/raw?path=ours", {"authorization": f"Bearer {server.key}"}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, DEADLINE_SECONDS)) as connection:
        if inward:
            connection.request("PUT", route, _gibibyte(), {**headers, "content-length": str(GIB)})
        else:
            connection.request("GET", route, headers=headers)
        reply = connection.getresponse()
        if reply.status >= 300:
            raise RuntimeError(f"{reply.status}: {reply.read()!r}")
        if not inward:
            _drain(reply.readinto, GIB)


def files(scratch: Path) -> Iterator[Row]:
    with serving(scratch, "gvisor") as server:
        sandbox = server.create(timeout_minutes=60)
        server.start(sandbox, ["python3", "-c", COPIER], 9000)

        def timed(name: str, inward: bool, copy: Callable[[], None]) -> Callable[[], float]:
            def sample() -> float:
                server.run(sandbox, f"rm -f {name}" if inward else f"cat {name} >/dev/null")
                return seconds(copy)

            return sample

        def row(inward: bool) -> Row:
            ours = timed("ours", inward, lambda: _through_api(server, sandbox, inward))
            plain = timed("plain", inward, lambda: _beside(server, sandbox, lambda: _plain(inward)))
            samples, baseline = in_turns(RUNS, ours, plain)
            return Row(f"gVisor: 1 GiB {'in' if inward else 'out'}", samples, "A plain TCP copy", baseline, 1.3, "s")

        yield row(True)
        yield row(False)


def _requests(port: int, host: str) -> float:
    load = ["ab", "-q", "-k", f"-n{REQUESTS}", f"-c{CONNECTIONS}", "-H", f"Host: {host}", f"http://127.0.0.1:{port}/"]
    report = subprocess.run(load, capture_output=True, text=True, check=True).stdout
    taken = re.search(r"Time taken for tests:\s+(\S+)", report)
    kept = int(re.findall(r"Keep-Alive requests:\s+(\d+)", report)[0])
    if not taken or "Non-2xx" in report or not re.search(r"Failed requests:\s+0\n", report) or kept < REQUESTS:
        raise RuntimeError(report)
    return float(taken[1])


def previews(scratch: Path) -> Iterator[Row]:
    with serving(scratch, "gvisor") as server:
        sandbox = server.create(timeout_minutes=60)
        server.start(sandbox, ["node", "-e", NODE_SERVER], 8000)
        host = urlsplit(server.call("POST", f"/v1/sandboxes/{sandbox}/ports", port=8000)["url"]).netloc
        (scratch / "nginx.conf").write_text(NGINX)
        _beside(server, sandbox, lambda: subprocess.run(["ip", "link", "set", "lo", "up"], check=True))
        with _beside(server, sandbox, lambda: subprocess.Popen(["nginx", "-p", scratch, "-c", "nginx.conf"])) as nginx:
            try:
                ours, theirs = in_turns(
                    RUNS,
                    lambda: _requests(server.port, host),
                    lambda: _beside(server, sandbox, lambda: _requests(NGINX_PORT, host)),
                )
            finally:
                nginx.terminate()
    yield Row(f"gVisor: {REQUESTS:,} preview requests", ours, "nginx to the same server", theirs, 1.5, "s")
