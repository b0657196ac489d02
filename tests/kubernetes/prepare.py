"""Makes what needs package registries, which the cluster cannot reach. It is all kept for later runs."""

import contextlib

from harness import Server
from local.client import acquire

from . import images

# Those that tests/test_cluster.py hosts.
MCP_SERVERS = ["filesystem", "localmemory"]

if __name__ == "__main__":
    print("Preparing the container's and the guests' images. The first time, this takes minutes.", flush=True)
    images.base_layer()
    with contextlib.closing(Server("gvisor")) as server:
        acquire(server.start(), MCP_SERVERS)
