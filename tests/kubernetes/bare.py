"""A two-node Kubernetes with the images loaded and nothing installed."""

import contextlib
import shutil
import tempfile
from pathlib import Path

from harness import until

from . import images, network
from .control_plane import ControlPlane
from .host import Host

NAMES = ["node-a", "node-b"]


def is_ready(thing):
    """Of a node or a pod."""
    conditions = {each["type"]: each["status"] for each in thing["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in thing["metadata"]


class BareCluster:
    def __init__(self):
        with contextlib.ExitStack() as closing:
            # Not in /tmp, which may be in memory.
            self.folder = Path(tempfile.mkdtemp(prefix="sandlot-kubernetes-", dir="/var/tmp"))
            closing.callback(shutil.rmtree, self.folder)
            network.make()
            closing.callback(network.remove)
            images.write(self.folder)
            self.control = closing.enter_context(contextlib.closing(ControlPlane(self.folder / "control")))
            self.control.start()
            self.hosts = {}
            for number, name in enumerate(NAMES):
                self.hosts[name] = closing.enter_context(contextlib.closing(Host(self.folder / name, number)))
                self.hosts[name].start(self.control.kubeconfig, len(NAMES))
            self.wait_for_hosts()
            self.close = closing.pop_all().close

    def wait_for_hosts(self):
        def all_ready():
            assert all(host.is_up() for host in self.hosts.values()), self.logs()
            nodes = self.control.get("nodes")["items"]
            tainted = [taint for node in nodes for taint in node["spec"].get("taints", [])]
            tainted = [taint for taint in tainted if taint["key"] != "node.kubernetes.io/unschedulable"]
            return sum(map(is_ready, nodes)) == len(self.hosts) and not tainted

        until(all_ready, lambda: f"the hosts to be ready:\n{self.logs()}", 600)

    def logs(self):
        return "\n".join(part.logs() for part in [self.control, *self.hosts.values()])
