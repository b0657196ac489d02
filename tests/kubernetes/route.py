"""A loopback URL for one replica, which stays the same when the pod behind it changes."""

import contextlib
import socket
import threading
import weakref

from harness.relay import Wire

PORT = 7878


class Route:
    def __init__(self):
        self.pod = None
        self._connections, self._lock = weakref.WeakSet(), threading.Lock()
        self._wire = Wire(self._dial)
        self.url = f"http://127.0.0.1:{self._wire.port}"

    def lead_to(self, pod):
        """With None it leads nowhere. Connections to another pod are cut, as a load balancer would cut them."""
        with self._lock:
            if _address(pod) != _address(self.pod):
                for connection in self._connections:
                    with contextlib.suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)
            self.pod = pod

    def _dial(self):
        if not (address := _address(self.pod)):
            raise ConnectionRefusedError
        connection = socket.create_connection((address, PORT))
        with self._lock:
            self._connections.add(connection)
        return connection

    def close(self):
        self.lead_to(None)
        self._wire.close()


def _address(pod):
    return pod and pod["status"]["podIP"]
