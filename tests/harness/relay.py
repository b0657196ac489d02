"""Passes TCP connections on: into a test's network namespace, or over a wire that the test can cut."""

import contextlib
import ctypes
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

CLONE_NEWNET = 0x40000000


def unused_ports(count):
    """Below those that the kernel hands out, so that no connection takes one while its server is down."""
    ports = []
    for port in random.SystemRandom().sample(range(10_000, 30_000), 1000):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.append(port)
        if len(ports) == count:
            return ports
    raise AssertionError("too few ports are unused")


def within(namespace, make):
    """Calls `make` on a thread that has entered the namespace, if there is one, and ends with the call."""

    def enter_and_make():
        with open(namespace) as handle:
            assert ctypes.CDLL(None).setns(handle.fileno(), CLONE_NEWNET) == 0
        return make()

    if namespace is None:
        return make()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(enter_and_make).result()


class Relay:
    """Makes a loopback port of a namespace reachable from the test itself."""

    def __init__(self, namespace):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self._accept, args=[namespace], daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self, namespace):
        # Only this thread enters the namespace. The listener stays where it was made.
        with open(namespace) as handle:
            assert ctypes.CDLL(None).setns(handle.fileno(), CLONE_NEWNET) == 0
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=[self.listener.accept()[0]], daemon=True).start()

    def _join(self, outside):
        with outside, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as inside:
            back = threading.Thread(target=_copy, args=[inside, outside], daemon=True)
            back.start()
            _copy(outside, inside)
            back.join()


class Wire:
    """Joins each connection to a loopback port of `namespace` to one that `dial` makes.

    While `whole` is cleared nothing passes, not even a close. What was sent arrives afterwards, as TCP would have it.
    """

    def __init__(self, dial, namespace=None):
        self.whole = threading.Event()
        self.whole.set()
        self.listener = within(namespace, lambda: socket.create_server(("127.0.0.1", 0), backlog=1024))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self._accept, args=[dial], daemon=True).start()

    def close(self):
        self.whole.set()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self, dial):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=[self.listener.accept()[0], dial], daemon=True).start()

    def _join(self, near, dial):
        self.whole.wait()
        with near, contextlib.suppress(OSError), dial() as far:
            back = threading.Thread(target=_copy, args=[far, near, self.whole.wait], daemon=True)
            back.start()
            _copy(near, far, self.whole.wait)
            back.join()


def _copy(source, target, hold=lambda: None):
    with contextlib.suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            hold()
            target.sendall(data)
    hold()
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)
