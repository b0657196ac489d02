"""A replica or node with bad settings does not start, and names the one at fault."""

import contextlib
import socket

import pytest

from harness import Server, s3
from harness.cluster import new_keys, node, replica
from harness.relay import Wire, unused_ports
from test_serve import refusal

KEYS = {"SANDLOT_CLUSTER_KEY": None}, {"SANDLOT_CLUSTER_KEY": "k" * 31}
BOTH = [{"database_url": None}, {"role": "boss"}, *KEYS]
NODE = [
    {"SANDLOT_ADMIN_KEY": None},
    {"object_store": None},
    {"object_store": "ftp://bucket"},
    {"node_name": ""},
    {"node_lease": "2s"},
]
API = [{"nodes": None}, {"nodes": "no-address"}, {"nodes": "a=127.0.0.1"}, {"node_service": "beside-nodes"}]


@pytest.mark.parametrize(
    ("role", "fault"), [("node", fault) for fault in BOTH + NODE] + [("api", fault) for fault in BOTH + API], ids=str
)
def test_a_bad_setting_is_named(role, fault):
    # Nothing listens there: a setting is checked before anything is dialled.
    [port] = unused_ports(1)
    flags = {"database_url": f"postgres://127.0.0.1:{port}/none", "public_url": "http://localhost"}
    store = {"AWS_ENDPOINT": f"http://127.0.0.1:{port}", "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    member = node("a", new_keys(), store, **flags) if role == "node" else replica({"a": port}, new_keys(), **flags)
    [name] = fault
    (member.env if name.isupper() else member.flags).update(fault)
    member.env["KUBERNETES_SERVICE_HOST"] = None

    with contextlib.closing(member):
        said = refusal(member)

    assert (name if name.isupper() else "--" + name.replace("_", "-")) in said
    assert "unexpected argument" not in said and "panicked" not in said


@pytest.mark.slow
@pytest.mark.one_backend
def test_a_cluster_and_a_single_server_refuse_each_others_database(new_server, backend, postgres):
    singles, clusters = (postgres.url(postgres.new_database()) for _ in range(2))
    ports, flags = {"a": unused_ports(1)[0]}, {"public_url": "http://localhost"}
    new_server(database_url=singles).stop()
    with contextlib.closing(replica(ports, new_keys(), database_url=clusters, **flags)) as member:
        member.start().stop()

        member.flags["database_url"] = singles
        assert "belongs to a single server" in refusal(member)
    with contextlib.closing(Server(backend, database_url=clusters)) as server:
        assert "belongs to a cluster" in refusal(server)


@pytest.mark.slow
@pytest.mark.skipif(not s3.WEED, reason=s3.MISSING)
def test_a_node_that_may_not_list_its_bucket_does_not_start(postgres):
    class WithoutListBucket(socket.socket):
        """Amazon's S3 then answers 403 for a missing key. SeaweedFS does not, so its status is changed on the way."""

        def recv(self, size):
            return super().recv(size).replace(b"HTTP/1.1 404 Not Found", b"HTTP/1.1 403 Forbidden")

    def dial():
        link = WithoutListBucket()
        link.connect(("127.0.0.1", store.port))
        return link

    flags = {"database_url": postgres.url(postgres.new_database()), "public_url": "http://localhost"}
    with contextlib.closing(s3.S3()) as store, contextlib.closing(Wire(dial)) as wire:
        environment = store.environment(f"http://127.0.0.1:{wire.port}")
        with contextlib.closing(node("a", new_keys(), environment, **flags)) as member:
            assert "s3:ListBucket" in refusal(member)
            member.env |= store.environment()
            member.start()
