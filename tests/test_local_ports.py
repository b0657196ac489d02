"""The addresses in `auth_data` work for the harness that acquired the sandbox, and for nobody else."""

import contextlib
import http.client
import imaplib
import json
import smtplib
import socket

import pytest

from harness import Server, ok, until
from harness.cluster import MAX_SANDBOXES
from harness.hosts import FIRST, GREETER_PORT, PRIVATE, PRIVATE_SERVER, SECOND, SERVER
from harness.outbound import greeting, log
from local.client import BUILD_SECONDS, Local, acquire, keyless, request
from test_cluster_failures import broken

pytest_plugins = ["harness.outbound"]
pytestmark = [pytest.mark.one_backend, pytest.mark.one_machine, pytest.mark.timeout(BUILD_SECONDS)]

MAIL = "poste_email_toolathlon"
WITH_MAIL = ["powerpoint", MAIL]
WAIT = 120
# Enough for three sandboxes with mail.
PORTS = "61000-61005"


def access_of(local):
    return local.servers[MAIL]["auth_data"]


def is_forwarded(local):
    return access_of(local) != access_of(local) | access_of(local)["in_sandbox"]


def send_and_count(local):
    """With the keys that Toolathlon's scripts read."""
    access = access_of(local)
    with smtplib.SMTP(access["smtp_server"], access["smtp_port"], timeout=WAIT) as smtp:
        smtp.login(access["email"], access["password"])
        smtp.sendmail(access["email"], access["email"], "Subject: From the harness\r\n\r\nHello")
    with imaplib.IMAP4(access["imap_server"], access["imap_port"], timeout=WAIT) as imap:
        imap.login(access["email"], access["password"])
        return int(imap.select()[1][0])


def is_greeted(local, source, host=None):
    address = (host or access_of(local)["imap_server"], access_of(local)["imap_port"])
    with contextlib.suppress(ConnectionError), socket.create_connection(address, WAIT, (source, 0)) as connection:
        return connection.recv(4) == b"* OK"
    return False


def again(local):
    return Local(local.server, ok(local.request("GET")))


def test_a_harness_on_loopback_keeps_its_ports_through_a_restart_and_a_reset(new_server):
    server = new_server()
    local = acquire(server, WITH_MAIL)
    assert send_and_count(local) == 1 and "From the harness" in local.call(MAIL, "get_emails")
    assert is_greeted(local, "127.0.0.1") and not is_greeted(local, "127.0.0.2")
    [child] = local.fork()
    assert [send_and_count(each) for each in (child, child, local)] == [2, 3, 2]

    local.sandbox.post("/pause")
    server.kill()
    with socket.create_server(("127.0.0.1", access_of(child)["imap_port"])):
        server.start()
        assert send_and_count(again(child)) == 4
    assert again(local).servers == local.servers
    assert send_and_count(local) == 3
    ok(local.request("POST", "/reset"))
    assert send_and_count(local) == 1

    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", access_of(local)["imap_port"])) != 0

    ok(local.request("DELETE"))
    until(is_closed, server.log)


class Remote:
    """A server on every address of its namespace, and calls to it from the test hosts."""

    def __init__(self, server, hosts):
        self.server, self.hosts = server, hosts

    def post(self, source, path, body, *, to=SERVER, status=201, **headers):
        def call():
            connection = http.client.HTTPConnection(to, self.server.port, BUILD_SECONDS, (source, 0))
            sent = {name.replace("_", "-"): value for name, value in headers.items()}
            with contextlib.closing(connection):
                sent["authorization"] = f"Bearer {self.server.key}"
                connection.request("POST", f"/local-sandbox{path}", json.dumps(body), sent)
                response = connection.getresponse()
                return response.status, json.load(response)

        answered, reply = self.hosts.at(source, call)
        assert answered == status, reply
        return reply

    def acquire(self, source, **options):
        return Local(self.server, self.post(source, "", {"server_names": WITH_MAIL}, **options))

    def fork(self, parent, source, **options):
        return Local(self.server, self.post(source, f"/{parent.id}/fork", {}, **options)["local_sandboxes"][0])

    def admitted(self, local, host=None):
        sources = [FIRST, SECOND, PRIVATE, SERVER]
        return [each for each in sources if self.hosts.at(each, lambda each=each: is_greeted(local, each, host))]


@pytest.fixture
def remote(server, hosts):
    # Nothing can be installed beside the test hosts, so the shared server fills the cache.
    acquire(server, WITH_MAIL)
    # The operator has even opened the ports to guests by mistake.
    opened = [f"{SERVER}:{GREETER_PORT},{PORTS}"]
    with contextlib.closing(Server("gvisor", local_ports=PORTS, allow_private=opened, **hosts.server_options())) as own:
        yield Remote(own.start(listen=f"0.0.0.0:{own.port}", trusted_proxy=[PRIVATE, "127.0.0.1"]), hosts)
        print(own.log()[-8000:])


def test_a_harness_on_another_machine_reaches_its_mail_and_no_other_host_or_guest_does(remote, hosts):
    local = remote.acquire(FIRST)
    assert access_of(local)["imap_server"] == SERVER
    assert hosts.at(FIRST, lambda: send_and_count(local)) == 1
    assert remote.admitted(local) == [FIRST] and remote.admitted(local, PRIVATE_SERVER) == []

    # This harness has the very address that guests' connections come from.
    beside = remote.fork(local, SERVER)
    assert remote.admitted(beside) == [SERVER]
    guest, port = local.sandbox, access_of(beside)["imap_port"]
    assert greeting(guest, SERVER) == SERVER and greeting(guest, SERVER, port) is None
    # A NAT or another node could lead back here from any address.
    hosts.greet_on(port)
    assert greeting(guest, SECOND) == SECOND and greeting(guest, SECOND, port) is None
    assert [PORTS in entry["reason"] for entry in log(guest, verdict="refused")] == [True, True]

    refusal = remote.post(FIRST, f"/{local.id}/fork", {"count": 2}, status=503)
    assert "--local-ports" in refusal["detail"] and ok(request(remote.server, "GET"))["total_count"] == 2


@pytest.mark.slow
def test_only_a_trusted_proxy_is_believed_and_a_restart_keeps_the_ports_within_the_range(remote):
    forged = remote.acquire(FIRST, x_forwarded_for=SECOND)
    assert not is_forwarded(forged)
    proxied = remote.fork(forged, PRIVATE, to=PRIVATE_SERVER, x_forwarded_for=f"{FIRST}, {SECOND}")
    assert access_of(proxied)["imap_server"] == PRIVATE_SERVER
    same_host = remote.fork(forged, "127.0.0.1", to="127.0.0.1", x_forwarded_for=FIRST, host=f"{SERVER}:443")
    assert access_of(same_host)["imap_server"] == SERVER
    remote.server.kill()
    remote.server.start()
    assert (remote.admitted(proxied), remote.admitted(same_host)) == ([SECOND], [FIRST])
    assert greeting(forged.sandbox, SERVER, access_of(same_host)["imap_port"]) is None
    assert [PORTS in entry["reason"] for entry in log(forged.sandbox, verdict="refused")] == [True]

    remote.server.kill()
    remote.server.start(local_ports="none")
    assert remote.admitted(proxied) == [] and not is_forwarded(again(proxied))


@pytest.mark.slow
def test_in_a_cluster_the_ports_follow_a_sandbox_from_node_to_node(ingress, processes):
    def courses(local):
        access = local.servers["canvas"]["auth_data"]
        headers = {"authorization": f"Bearer {access['access_token']}"}
        listed = ok(keyless.get(f"{access['base_url']}/api/v1/accounts/1/courses", headers=headers))
        return [course["name"] for course in listed]

    local = acquire(ingress, ["canvas"])
    local.initialize_data("canvas", {"courses": [{"name": "Sandcastles", "course_code": "S1"}]})
    children = ingress.spread(lambda: local.fork(count=MAX_SANDBOXES))
    by_node = {ingress.node_of(child.sandbox): child for child in children}
    assert set(by_node) == set(processes.node_names)
    for node, child in by_node.items():
        child.initialize_data("canvas", {"courses": [{"name": node, "course_code": "S1"}]})
    assert [courses(child) for child in by_node.values()] == [[node] for node in by_node]
    for child in children:
        ok(child.request("DELETE"))

    home = ingress.node_of(local.sandbox)
    processes.upgrade_nodes()
    ingress.await_nodes()
    assert courses(local) == ["Sandcastles"]
    with broken(processes.drain, processes.undrain, home):
        assert courses(again(local)) == ["Sandcastles"] and ingress.node_of(local.sandbox) != home
