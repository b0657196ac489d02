"""A cluster as its users see it: one address, whose requests go to the replicas in turn."""

import contextlib
import itertools
import json
import socket
import time

import httpx

from harness.accounts import clear_account
from harness.endpoint import Endpoint
from harness.relay import Wire
from harness.sandbox import Sandbox, ok
from harness.waiting import until

# How long a fork waits for the children that other nodes start.
SURPLUS_SECONDS = 30


class _ConnectionEach(httpx.BaseTransport):
    """A kept connection would stay with one replica. A shared pool that keeps none closes other threads' new ones."""

    def handle_request(self, request):
        return httpx.HTTPTransport(verify=False, limits=httpx.Limits(max_keepalive_connections=0)).handle_request(
            request
        )


class Replica(Endpoint):
    """One replica, reached directly."""

    def __init__(self, cluster, index):
        self.url, self.key = cluster.replica_urls[index], cluster.key
        self.port = httpx.URL(self.url).port
        self.api = self.client(self.key)

    def view(self, sandbox):
        """The same sandbox, through this replica."""
        return Sandbox(self, sandbox.created)

    def fetch(self, url, **options):
        """Asks a URL that the cluster gave out."""
        url = httpx.URL(url)
        return Sandbox.fetch(url.copy_with(port=self.port), headers={"host": url.netloc.decode()}, **options)


class Ingress(Endpoint):
    """Stands in for a `Server`. `start` makes the cluster, given the public URL."""

    backend = "gvisor"
    transport = _ConnectionEach()

    def __init__(self, start):
        self._turns = itertools.count()
        with contextlib.ExitStack() as closing:
            self.port = closing.enter_context(contextlib.closing(Wire(self._dial))).port
            self.url = f"http://127.0.0.1:{self.port}"
            self.cluster = closing.enter_context(contextlib.closing(start(self.url)))
            self.key = self.cluster.key
            self.api = closing.enter_context(self.client(self.key))
            self.await_nodes()
            self.close = closing.pop_all().close

    def _dial(self):
        urls = self.cluster.replica_urls
        return socket.create_connection(("127.0.0.1", httpx.URL(urls[next(self._turns) % len(urls)]).port))

    def log(self):
        return self.cluster.logs()

    def nodes(self):
        return {node["name"]: node for node in ok(self.api.get("/admin/nodes"))["data"]}

    def await_nodes(self):
        """Until every replica finds every node ready."""
        wanted = dict.fromkeys(self.cluster.node_names, "ready")

        def statuses(url):
            reply = self.api.get(f"{url}/v1/admin/nodes")
            return {node["name"]: node["status"] for node in reply.json()["data"]} if reply.is_success else reply.text

        until(
            lambda: all(statuses(url) == wanted for url in self.cluster.replica_urls),
            lambda: f"the nodes to be ready: {[statuses(url) for url in self.cluster.replica_urls]}",
        )

    def guests(self, node):
        """The runtime's process id for each sandbox that runs on the node, read from its disk."""
        found = {}
        for path in self.cluster.data_dir(node).glob("slots/*/claim.json"):
            with contextlib.suppress(FileNotFoundError):
                claim = json.loads(path.read_text())
                found[claim["sandbox"]] = claim["pid"]
        return found

    def node_of(self, sandbox):
        """Fails unless it runs on exactly one."""
        [node] = (node for node in self.cluster.node_names if sandbox.id in self.guests(node))
        return node

    def create_on(self, node, caller=None, **body):
        """A caller cannot choose the node, so this creates until one lands there: at the latest, the other fills."""
        made = []
        while not made or self.node_of(made[-1]) != node:
            made.append((caller or self).create(**body))
        for elsewhere in made[:-1]:
            elsewhere.destroy()
        return made[-1]

    def create_on_each(self, caller=None, **body):
        return [self.create_on(node, caller, **body) for node in self.cluster.node_names]

    def spread(self, fork):
        """The children that `fork` returns, once all run. Only a fork whose wait ran out may return sooner."""
        began = time.monotonic()
        children = fork()
        waited = time.monotonic() - began

        def all_run():
            return all(ok(self.api.get(f"/sandboxes/{child.id}"))["status"] == "running" for child in children)

        assert waited >= SURPLUS_SECONDS or all_run()
        until(all_run, "every child to run")
        return children

    def other_node(self, node):
        [other] = set(self.cluster.node_names) - {node}
        return other

    def assert_no_leak(self):
        def leaks():
            return {node: found for node in self.cluster.node_names if (found := self.cluster.leaks(node))}

        until(lambda: not leaks(), lambda: f"no leak: {leaks()}", 60)

    def clear(self):
        """Destroys every account's sandboxes and the admin's snapshots, and asserts that no node has a guest."""
        self.await_nodes()
        self.destroy_all()
        for account in ok(self.api.get("/admin/accounts", params={"limit": 100}))["data"]:
            if account["active_sandboxes"]:
                clear_account(self, account["id"])
        self.assert_no_leak()
