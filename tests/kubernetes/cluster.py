"""Sandlot on Kubernetes, with the interface of `harness.cluster.ProcessCluster`."""

import contextlib
import itertools
import os
import shutil
from pathlib import Path

from harness import until
from harness.cluster import LEASE_SECONDS, MAX_SANDBOXES, new_keys
from harness.database import POSTGRES
from harness.postgres import Postgres
from harness.s3 import S3

from . import images, network
from .bare import NAMES, BareCluster, is_ready
from .release import START_SECONDS, Release
from .route import Route

CACHE = Path(os.environ.get("SANDLOT_CACHE_DIR", "/var/cache/sandlot"))


class KubernetesCluster:
    """The replicas run on the two nodes. While one is drained or cut off, both URLs lead to the other."""

    lease_seconds = LEASE_SECONDS
    node_names = NAMES

    def __init__(self, public_url):
        keys = new_keys()
        self.key = keys["SANDLOT_ADMIN_KEY"]
        self._upgrades = itertools.count(1)
        self._killed = []
        with contextlib.ExitStack() as closing:

            def own(thing):
                return closing.enter_context(contextlib.closing(thing))

            self.bare = own(BareCluster())
            self.postgres, self.s3 = own(Postgres()), own(S3(network.HUB))
            database = self._open_database()
            for name in NAMES:
                POSTGRES[self.data_dir(name)] = database
                # The nodes can download nothing.
                shutil.copytree(CACHE, self.data_dir(name).with_name("cache"), symlinks=True, copy_function=_share)
            self.release = Release(self.bare, self._values(public_url))
            credentials = {name: value for name, value in self.s3.environment().items() if "ACCESS_KEY" in name}
            self.release.install({**keys, **credentials, "SANDLOT_DATABASE_URL": database})
            self._routes = [own(Route()) for _ in range(2)]
            self.replica_urls = [route.url for route in self._routes]
            self._spread_replicas()
            closing.callback(self._assert_no_panic)
            self.close = closing.pop_all().close

    def _open_database(self):
        """To the cluster's network. Returns its URL."""
        settings = {"postgresql.conf": "listen_addresses = '*'", "pg_hba.conf": "host all all all scram-sha-256"}
        for file, line in settings.items():
            with (self.postgres.folder / "data" / file).open("a") as contents:
                print(line, file=contents)
        self.restart_database()
        return self.postgres.url(self.postgres.new_database(), host=network.HUB)

    def _values(self, public_url):
        settings = {"backend": "gvisor", "pool": 0, "max_sandboxes": MAX_SANDBOXES}
        settings |= {"downloads": False, "mirrors": False, "listed_registries_only": True}
        return {
            "image": {"repository": images.SANDLOT, "tag": images.TAG, "pullPolicy": "Never"},
            "publicUrl": public_url,
            "previewDomain": "localhost",
            "objectStore": {"url": f"s3://{self.s3.bucket}/cluster", "endpoint": self.s3.url},
            "node": {"lease": f"{LEASE_SECONDS}s", "settings": settings},
        }

    def _route(self, avoiding=None):
        """Gives each URL a ready replica that is not on that node, and if it can, one of its own."""
        pods = [pod for pod in self.release.pods("api") if is_ready(pod) and pod["spec"]["nodeName"] != avoiding]
        assert pods, f"no replica is ready:\n{self.logs()}"
        pods.sort(key=lambda pod: pod["spec"]["nodeName"])
        for route, pod in zip(self._routes, itertools.cycle(pods)):
            route.lead_to(pod)

    def _spread_replicas(self):
        """One on each node. The scheduler prefers that, but moves none back after a drain."""

        def spread():
            self.release.wait()
            first, second = self.release.pods("api")
            if first["spec"]["nodeName"] != second["spec"]["nodeName"]:
                return True
            self.release.keep_logs()
            self.release.kubectl("delete", "pod", second["metadata"]["name"])

        until(spread, "a replica on each node")
        self._route()

    def data_dir(self, name):
        return self.bare.hosts[name].folder / "lib/sandlot/data"

    def leaks(self, name):
        """What is left of sandboxes on the node, by kind. A guest's processes would keep its groups there."""
        host = self.bare.hosts[name]
        points = host.run("findmnt", "--list", "--output=TARGET").split()
        found = {
            "cgroups": host.groups("sandlot/*/*/"),
            "mounts": [point for point in points if point.startswith("/var/lib/sandlot/data/")],
            "folders": sorted(self.data_dir(name).glob("slots/*")),
        }
        return {kind: things for kind, things in found.items() if things}

    def kill_container(self, pod):
        container = pod["status"]["containerStatuses"][0]["containerID"]
        kill = ["ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=KILL", container.split("//")[1]]
        self.bare.hosts[pod["spec"]["nodeName"]].run(*kill)
        self._killed.append(container)

    def wait_for_restarts(self):
        def containers():
            pods = self.release.get("pods")["items"]
            return {each.get("containerID") for pod in pods for each in pod["status"].get("containerStatuses", [])}

        until(lambda: containers().isdisjoint(self._killed), "the killed containers to be replaced", START_SECONDS)
        self.release.wait()

    def kill_replica(self, index):
        self.kill_container(self._routes[index].pod)
        # kubelet starts it again at once, which the test is not to see yet.
        self._routes[index].lead_to(None)

    def restore_replicas(self):
        self.wait_for_restarts()
        self._spread_replicas()

    def upgrade_nodes(self):
        before = {pod["metadata"]["uid"] for pod in self.release.pods("node")}
        self.release.upgrade(f"--set-string=node.podAnnotations.upgrade={next(self._upgrades)}")
        assert before.isdisjoint(pod["metadata"]["uid"] for pod in self.release.pods("node"))

    def drain(self, name):
        self._route(avoiding=name)
        self.release.keep_logs()
        self.release.kubectl("drain", name, "--ignore-daemonsets", "--timeout=300s")
        self.release.wait()
        self._route(avoiding=name)
        # `kubectl drain` does not know of sandboxes.
        slots = self.data_dir(name) / "slots"
        until(lambda: not any(slots.glob("*/claim.json")), lambda: f"{name} to be emptied:\n{self.logs()}")

    def undrain(self, name):
        self.release.kubectl("uncordon", name)
        self._spread_replicas()

    def partition(self, name):
        self._route(avoiding=name)
        network.set_connected(name, False)

    def heal(self, name):
        network.set_connected(name, True)
        self.bare.wait_for_hosts()
        self._spread_replicas()

    def restart_database(self):
        self.postgres.crash()
        self.postgres.start()

    def logs(self):
        return self.release.logs()

    def _assert_no_panic(self):
        for log in self.release.keep_logs():
            assert "panicked at" not in (text := log.read_text(errors="replace")), text


def _share(source, target):
    """Links what is large, which is never changed in place. Locks and records must be each node's own."""
    if os.path.getsize(source) > 1 << 20:
        with contextlib.suppress(OSError):
            return os.link(source, target)
    shutil.copy2(source, target)
