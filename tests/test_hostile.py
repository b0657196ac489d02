"""A guest or a caller that floods, stalls or lies costs only itself."""

import contextlib
import socket
import time

import pytest

from harness import ok, until
from harness.hosts import FIRST, GREETER_PORT
from harness.waiting import PATIENCE
from harness.web import start_app, websocket

pytest_plugins = ["harness.outbound"]

# Bounded: each of its loops ends by itself. It then holds its connections, half-spoken, until it is destroyed.
FLOOD = rf"""
use IO::Socket::INET;
$SIG{{PIPE}} = "IGNORE";
my $dns = IO::Socket::INET->new(Proto => "udp", PeerAddr => "192.168.127.1:53") or die $!;
for my $n (1 .. 3000) {{
    $dns->send(pack("n6 (C/a)3 n2", $n, 0x100, 1, 0, 0, 0, "name$n", "test", "", 1, 1));
    $dns->send(pack "C*", map {{ rand 256 }} 0 .. rand 100);
}}
my @held;
for my $peer (("{FIRST}:{GREETER_PORT}", "{FIRST}:443", "192.168.127.1:53", "192.168.127.2:77") x 200) {{
    my $socket = IO::Socket::INET->new(PeerAddr => $peer, Timeout => 1) or next;
    syswrite $socket, "\x16\x03";
    push @held, $socket;
}}
open my $done, ">", "flooded";
print $done scalar @held;
close $done;
sleep 600;
"""

# Root takes copies of the agent's connections, and answers in its place.
FORGE = r"""
import ctypes, os, socket
libc, agent = ctypes.CDLL(None), os.pidfd_open(1)
for name in os.listdir("/proc/1/fd"):
    try:
        link = socket.socket(fileno=libc.syscall(438, agent, int(name), 0))
        if link.family == socket.AF_INET and link.getsockname()[1] == 77 and link.getpeername():
            link.settimeout(60)
            link.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 999999999999\r\n\r\n")
            for _ in range(100):
                link.sendall(bytes(1 << 20))
            print("heard out")
    except ConnectionError:
        print("cut off")
    except (OSError, ValueError):
        pass
"""


@pytest.mark.slow("qemu")
def test_a_flood_of_questions_and_connections_leaves_the_neighbour_its_network(isolated):
    hostile, neighbour = isolated.create(), isolated.create()
    hostile.write("flood.pl", FLOOD)
    flood = hostile.exec("perl flood.pl", background=True)

    def flooded():
        execution = ok(isolated.api.get(f"/executions/{flood['id']}"))
        assert execution["status"] == "running", execution
        assert FIRST in neighbour.run(f"exec 3<>/dev/tcp/first.test/{GREETER_PORT}; head -1 <&3")
        return hostile.exec("cat flooded")["stdout"]

    assert int(until(flooded, "the flood to end", 400)) > 200
    assert flooded()
    assert hostile.destroy()["status"] == "deleted"


def test_a_guest_that_forges_its_agents_replies_is_cut_off(server, backend):
    if backend == "gvisor":
        pytest.skip("gVisor gives root no way to take another process's socket")
    hostile, neighbour = server.create(), server.create()

    hostile.write("forge.py", FORGE)

    hostile.request("POST", "/exec", json={"command": "python3 forge.py >said; touch done", "user": "root"})

    until(lambda: hostile.request("GET", "/files", params={"path": "done"}).is_success, "the forger to finish")
    assert set(hostile.read("said").splitlines()) == {"cut off"}
    assert neighbour.run("echo alive") == "alive"
    assert hostile.destroy()["status"] == "deleted"


def connect(server, opening):
    caller = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
    with contextlib.suppress(ConnectionError):
        caller.sendall(opening)
    return caller


def rest(caller):
    """What arrives until the server hangs up."""
    received = b""
    with caller, contextlib.suppress(ConnectionResetError):
        while piece := caller.recv(65536):
            received += piece
    return received


@pytest.mark.one_backend
def test_an_oversized_head_is_cut_off_and_silent_callers_hold_nobody_up(server):
    with contextlib.ExitStack() as silent:
        for _ in range(500):
            silent.enter_context(connect(server, b"GET /healthz HTTP/1.1\r\nHost: loc"))

        huge = connect(server, b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nX: " + b"x" * (1 << 20))

        assert rest(huge).startswith(b"HTTP/1.1 431")
        assert server.create().run("echo alive") == "alive"


@pytest.mark.one_backend
@pytest.mark.soak_only("it waits for minutes")
def test_slow_requests_are_cut_off_and_an_idle_websocket_is_not(server, sandbox):
    head = f"POST /v1/sandboxes HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.key}\r\n"
    with websocket(start_app(sandbox), ping_interval=None) as idle:
        began = time.monotonic()
        slow_head = connect(server, head.encode())
        slow_body = connect(server, f"{head}Content-Length: 9\r\n\r\n{{".encode())

        assert b"60 s" in rest(slow_body)
        assert not rest(slow_head).startswith(b"HTTP/1.1 2") and time.monotonic() - began >= 75
        time.sleep(max(0, began + 150 - time.monotonic()))

        idle.send("still here")
        assert idle.recv(PATIENCE) == "still here"
