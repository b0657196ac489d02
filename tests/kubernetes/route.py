"""A loopback URL for one replica, which stays the same when the pod behind it changes."""

import contextlib
import socket
import threading
import weakref

from harness import until
from harness.relay import Wire

PORT = 7878
GRACE_SECONDS = 5


class Route:
    def __init__(self):
        self.pod = None
        self._connections, self._lock = weakref.WeakKeyDictionary(), threading.Lock()
        self._wire = Wire(self._dial)
        self.url = f"http://127.0.0.1:{self._wire.port}"

    def lead_to(self, pod):
        """With None it leads nowhere. As at a load balancer, connections to the last pod get a while to end."""
        with self._lock:
            self.pod = pod
            old = [each for each, address in self._connections.items() if address != _address(pod)]
        # An idle one that its client keeps would never end.
        with contextlib.suppress(AssertionError):
            until(lambda: all(each.fileno() < 0 for each in old), "connections to end", GRACE_SECONDS if pod else 0)
        for each in old:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _dial(self):
        with self._lock:
            if not self.pod:
                raise ConnectionRefusedError
            connection, address = socket.socket(), _address(self.pod)
            self._connections[connection] = address
        connection.connect((address, PORT))
        return connection

    def close(self):
        self.lead_to(None)
        self._wire.close()


def _address(pod):
    return pod and pod["status"]["podIP"]
