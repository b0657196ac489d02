"""Makes a loopback port of a test's network namespace reachable from the test itself."""

import contextlib
import ctypes
import socket
import threading

CLONE_NEWNET = 0x40000000


class Relay:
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


def _copy(source, target):
    with contextlib.suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)
