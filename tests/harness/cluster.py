"""A cluster of plain processes: replicas of the API and nodes, with real PostgreSQL and S3."""

import contextlib
import secrets
import socket
from concurrent.futures import ThreadPoolExecutor

from harness import leaks
from harness.database import POSTGRES
from harness.postgres import Postgres
from harness.relay import Wire, unused_ports
from harness.s3 import S3
from harness.server import Server
from harness.waiting import until

# Long enough that a busy machine does not lose a node by chance.
LEASE_SECONDS = 15
MAX_SANDBOXES = 8


def new_keys():
    return {"SANDLOT_CLUSTER_KEY": secrets.token_hex(32), "SANDLOT_ADMIN_KEY": "sk_test_" + secrets.token_hex(16)}


class Member(Server):
    """A server with a role, which keeps its port from one start to the next."""

    def __init__(self, backend, **options):
        super().__init__(backend, **options)
        self.port = self.port or unused_ports(1)[0]

    def leaks(self):
        """What it holds of guests. A copy of a snapshot that another node deleted may stay for a minute."""
        found = leaks.find(self.data_dir, self.process.pid if self.is_running() else None)
        return {kind: things for kind, things in found.items() if kind != "snapshots"}

    def close(self):
        """It ends no sandbox, so the cluster must have none by now."""
        try:
            if self.is_running():
                self.stop()
            until(lambda: not self.leaks(), lambda: f"no leak: {self.leaks()}", 60)
            assert "panicked at" not in self.log(), self.log()
        finally:
            self._remove()


def node(name, keys, store, **options):
    """`store` is what `S3.environment` gives."""
    env = {**options.pop("env", {}), **keys, **store}
    flags = {"role": "node", "node_name": name, "object_store": f"s3://{S3.bucket}/cluster", "on_shutdown": "keep"}
    flags |= {"node_lease": f"{LEASE_SECONDS}s", "max_sandboxes": MAX_SANDBOXES}
    return Member("gvisor", env=env, **flags | options)


def replica(ports, keys, **options):
    """`ports` has each node's by its name. It gets neither the admin's key nor anything about guests."""
    flags = dict.fromkeys(["data_dir", "pool", "on_shutdown", "listed_registries_only"])
    flags |= {"role": "api", "nodes": ",".join(f"{name}=127.0.0.1:{port}" for name, port in ports.items())}
    return Member(None, env={**keys, "SANDLOT_ADMIN_KEY": None}, **flags | options)


class ProcessCluster:
    """Each node's links pass through wires, for `partition` to cut, unless `wired` is false.

    Other keywords are flags of the nodes.
    """

    lease_seconds = LEASE_SECONDS
    node_names = ["node-a", "node-b"]

    def __init__(self, public_url, *, wired=True, **flags):
        self.keys = keys = new_keys()
        self.key = keys["SANDLOT_ADMIN_KEY"]
        self.nodes, self._wires = {}, {name: [] for name in self.node_names}
        with contextlib.ExitStack() as closing:

            def own(thing):
                return closing.enter_context(contextlib.closing(thing))

            def through_wire(name, port):
                if not wired:
                    return port
                self._wires[name].append(own(Wire(lambda: socket.create_connection(("127.0.0.1", port)))))
                return self._wires[name][-1].port

            self.postgres, self.s3 = own(Postgres()), own(S3())
            database, ports = self.postgres.new_database(), {}
            self.database_url = direct = self.postgres.url(database)
            for name in self.node_names:
                url = self.postgres.url(database, port=through_wire(name, self.postgres.port))
                store = self.s3.environment(f"http://127.0.0.1:{through_wire(name, self.s3.port)}")
                self.nodes[name] = node(name, keys, store, database_url=url, public_url=public_url, **flags)
                POSTGRES[self.data_dir(name)] = direct
                ports[name] = through_wire(name, self.nodes[name].port)
                own(self.nodes[name])
            self.replicas = [own(replica(ports, keys, database_url=direct, public_url=public_url)) for _ in range(2)]
            # All at once, as on Kubernetes.
            _at_once(Server.start, [*self.nodes.values(), *self.replicas])
            self.replica_urls = [each.url for each in self.replicas]
            self.close = closing.pop_all().close

    def data_dir(self, name):
        return self.nodes[name].data_dir

    def leaks(self, name):
        return self.nodes[name].leaks()

    def kill_replica(self, index):
        self.replicas[index].kill()

    def restore_replicas(self):
        _at_once(Server.start, [each for each in self.replicas if not each.is_running()])

    def upgrade_nodes(self):
        for each in self.nodes.values():
            each.stop()
            each.start()

    def drain(self, name):
        # What a stop does is chosen at the start.
        self.nodes[name].stop()
        self.nodes[name].start(on_shutdown="pause").stop()

    def undrain(self, name):
        self.nodes[name].start(on_shutdown="keep")

    def partition(self, name):
        for wire in self._wires[name]:
            wire.whole.clear()

    def heal(self, name):
        for wire in self._wires[name]:
            wire.whole.set()

    def restart_database(self):
        self.postgres.crash()
        self.postgres.start()

    def logs(self):
        members = self.nodes | {f"replica {index}": each for index, each in enumerate(self.replicas)}
        return "\n".join(f"== {name}\n{each.log()[-6000:]}" for name, each in members.items())


def _at_once(work, members):
    with ThreadPoolExecutor() as threads:
        list(threads.map(work, members))
