"""Who can use the link between a cluster's replicas and its nodes."""

import contextlib
import socket
import ssl
import subprocess

import pytest

from harness.cluster import new_keys, node, replica
from harness.hosts import FIRST, PRIVATE, SERVER
from harness.outbound import greeting, log
from harness.relay import Wire
from harness.waiting import PATIENCE
from test_serve import refusal

pytest_plugins = ["harness.outbound"]
pytestmark = [pytest.mark.one_backend, pytest.mark.one_machine]


class Link:
    """One node, whose only neighbours are the test hosts, and one replica."""

    def __init__(self, hosts, postgres, store, closing):
        def own(thing):
            return closing.enter_context(contextlib.closing(thing))

        keys, database = new_keys(), postgres.new_database()
        self.flags = {"database_url": postgres.socket_url(database), "public_url": "http://localhost"}
        wire = own(Wire(lambda: socket.create_connection(("127.0.0.1", store.port)), hosts.netns))
        options = {"allow_private": PRIVATE, **hosts.server_options(), **self.flags}
        options["object_store"] = f"s3://{store.bucket}/{database}"
        self.node = own(node("only", keys, store.environment(f"http://127.0.0.1:{wire.port}"), **options)).start()
        self.replica = own(replica({"only": self.node.port}, keys, **self.flags))
        self.key = self.replica.key = keys["SANDLOT_ADMIN_KEY"]
        closing.callback(self.replica.start().destroy_all)


@pytest.fixture
def link(processes, hosts):
    """It borrows the shared cluster's servers, since a new S3 server takes no writes for 15 s."""
    with contextlib.ExitStack() as closing:
        yield Link(hosts, processes.postgres, processes.s3, closing)


def ask(link, tls=None):
    """The first bytes of the node's answer to a request with the admin's key."""
    plain = socket.create_connection(("127.0.0.1", link.node.port), PATIENCE)
    with tls.wrap_socket(plain) if tls else plain as connection:
        request = f"GET /v1/sandboxes HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {link.key}\r\n\r\n"
        connection.sendall(request.encode())
        return connection.recv(100)


def test_a_node_answers_only_those_who_have_the_clusters_key(link, tmp_path):
    sandbox = link.replica.create()

    assert b"HTTP" not in ask(link)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    with pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"):
        ask(link, tls)
    own = ["-newkey", "ed25519", "-nodes", "-subj", "/CN=sandlot", "-keyout", "own.pem", "-out", "own.pem"]
    subprocess.run(["openssl", "req", "-x509", *own], cwd=tmp_path, check=True, capture_output=True)
    tls.load_cert_chain(tmp_path / "own.pem")
    with pytest.raises(ssl.SSLError, match="ALERT"):
        ask(link, tls)

    with contextlib.closing(replica({"only": link.node.port}, new_keys(), **link.flags)) as stranger:
        assert "SANDLOT_CLUSTER_KEY" in refusal(stranger)
    assert sandbox.run("echo served") == "served"


def test_a_guest_is_refused_the_links_port_on_every_address(link, hosts):
    port = link.node.port
    hosts.greet_on(port)
    sandbox = link.replica.create(network={"default": "allow", "allow": ["*"]})

    assert [greeting(sandbox, host, port) for host in [SERVER, PRIVATE, FIRST, "first.test"]] == [None] * 4

    assert hosts.connections == []
    assert [entry["port"] for entry in log(sandbox, verdict="refused")] == [port] * 4
    assert [greeting(sandbox, host) for host in [PRIVATE, FIRST]] == [PRIVATE, FIRST]
