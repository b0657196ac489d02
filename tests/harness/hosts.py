"""A network namespace for a server, whose only neighbours are test hosts.

Two namespaces share one link and have no other route, so no packet can leave the pair. The test hosts run as threads
of the test, on sockets made in their namespace, and note what they are asked.
"""

import base64
import contextlib
import datetime
import http.server
import ipaddress
import shutil
import socket
import ssl
import struct
import subprocess
import tempfile
import threading
import urllib.parse
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness.relay import within

# The retired range of 6to4 relays counts as public, and belongs to nobody.
SERVER, FIRST, SECOND, DNS = (f"192.88.99.{last}" for last in (1, 10, 11, 53))
PRIVATE_SERVER, PRIVATE = "10.77.0.1", "10.77.0.10"
# It speaks first, saying which address it was reached at, and then echoes.
GREETER_PORT = 7
PROXY_PORT = 3128

NAMES = {
    "first.test": FIRST,
    "neighbour.test": FIRST,
    "api.first.test": FIRST,
    "uncertified.test": FIRST,
    "second.test": SECOND,
    "mirror.test": PRIVATE,
    "intranet.test": PRIVATE,
    "server.test": SERVER,
    "loopback.test": "127.0.0.1",
}
# Only the proxy knows it.
BEHIND_PROXY = "far.test"
CERTIFIED = [name for name in [*NAMES, BEHIND_PROXY] if name != "uncertified.test"]


class Request(NamedTuple):
    host: str
    path: str
    headers: dict


class Hosts:
    """`names` can be changed, and files put in `files` are served. Below /private/ they need `password`.

    `rule(request)` sees each web request first, and returns something true if it has answered it.
    """

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="sandlot-hosts-"))
        self.netns = self.folder / "server.netns"
        self.ca = self.folder / "ca.pem"
        self.files = self.folder / "files"
        self.files.mkdir()
        self._hosts_netns = self.folder / "hosts.netns"
        self._sockets = []
        self.reset()
        try:
            self._wire()
            self._serve()
        except BaseException:
            self.close()
            raise

    def reset(self):
        self.names = dict(NAMES)
        self.password = None
        self.rule = lambda request: False
        self.lookups, self.connections, self.requests, self.proxied = [], [], [], []

    def server_options(self, **env):
        """For a `Server` that lives beside these hosts and trusts them."""
        proxies = [case(f"{kind}_proxy") for kind in ("http", "https", "all", "no") for case in (str.lower, str.upper)]
        env = {**dict.fromkeys(proxies), "SSL_CERT_FILE": str(self.ca), "SSL_CERT_DIR": None, **env}
        return {"netns": self.netns, "dns_server": f"{DNS}:53", "env": env}

    def at(self, address, work):
        """Does `work` on the machine that has this address: the server's, or the test hosts'."""
        return within(self._hosts_netns if address in (FIRST, SECOND, DNS, PRIVATE) else self.netns, work)

    def greet_on(self, port):
        """One more port that acts as the greeter's."""
        self._listen(self._hosts_netns, port, _greet)

    def close(self):
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
        for namespace in (self.netns, self._hosts_netns):
            subprocess.run(["umount", "--lazy", namespace], check=False)
        shutil.rmtree(self.folder)

    def _wire(self):
        for namespace in (self.netns, self._hosts_netns):
            namespace.touch()
            subprocess.run(["unshare", f"--net={namespace}", "true"], check=True)
        pair = f"link add lan type veth peer name lan netns {self._hosts_netns}"
        for namespace, first, addresses in [
            (self.netns, [pair], [SERVER, PRIVATE_SERVER]),
            (self._hosts_netns, [], [FIRST, SECOND, DNS, PRIVATE]),
        ]:
            lines = [
                *first,
                *(f"address add {each}/24 dev lan" for each in addresses),
                "link set lan up",
                "link set lo up",
            ]
            command = ["nsenter", f"--net={namespace}", "ip", "-batch", "-"]
            subprocess.run(command, input="\n".join(lines) + "\n", text=True, check=True)

    def _serve(self):
        tls = _certify(self.ca, self.folder / "leaf.pem")
        self._listen(self._hosts_netns, 80, lambda client: _Site(client, None, self))
        self._listen(self._hosts_netns, 443, lambda client: self._secure_site(tls, client))
        self._listen(self._hosts_netns, GREETER_PORT, _greet)
        self._listen(self._hosts_netns, PROXY_PORT, self._proxy)
        # What a sandbox must never reach: a service of the server's own host.
        self._listen(self.netns, GREETER_PORT, _greet)
        dns = within(self._hosts_netns, lambda: socket.socket(type=socket.SOCK_DGRAM))
        dns.bind((DNS, 53))
        self._sockets.append(dns)
        _in_background(self._answer_lookups, dns)

    def _listen(self, namespace, port, serve):
        listener = within(namespace, lambda: socket.create_server(("0.0.0.0", port)))
        self._sockets.append(listener)

        def serve_and_close(client):
            with client:
                serve(client)

        def accept():
            while True:
                client, _ = listener.accept()
                self.connections.append(client.getsockname())
                _in_background(serve_and_close, client)

        _in_background(accept)

    def _secure_site(self, tls, client):
        with tls.wrap_socket(client, server_side=True) as secured:
            _Site(secured, None, self)

    def _proxy(self, client):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := client.recv(1)):
            head += byte
        method, target, _ = head.decode().split(" ", 2)
        if base64.b64encode(b"proxy:pass") not in head:
            return client.sendall(b"HTTP/1.1 407 Who are you\r\n\r\n")
        self.proxied.append(f"{method} {target}")
        url = urllib.parse.urlsplit(f"//{target}" if method == "CONNECT" else target)
        address = ipaddress.ip_address({**self.names, BEHIND_PROXY: SECOND}.get(url.hostname, url.hostname))
        with within(self._hosts_netns, lambda: socket.create_connection((str(address), url.port))) as server:
            if method == "CONNECT":
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                server.sendall(head)
            _in_background(_copy, client, server)
            _copy(server, client)

    def _answer_lookups(self, dns):
        while (received := dns.recvfrom(512))[0]:
            query, asker = received
            labels, at = [], 12
            while length := query[at]:
                labels.append(query[at + 1 : at + 1 + length].decode())
                at += 1 + length
            name, (kind,) = ".".join(labels), struct.unpack_from("!H", query, at + 1)
            self.lookups.append(name)
            address = self.names.get(name)
            data = address and {1: socket.inet_aton(address), 16: b"\x05hello"}.get(kind)
            answer = struct.pack("!HHHIH", 0xC00C, kind, 1, 60, len(data)) + data if data else b""
            header = query[:2] + struct.pack("!5H", 0x8180 if address else 0x8183, 1, bool(data), 0, 0)
            dns.sendto(header + query[12 : at + 5] + answer, asker)


class _Site(http.server.BaseHTTPRequestHandler):
    """Serves files and /zeroes/N, echoes after an upgrade, and answers anything else with the address reached."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        hosts, path = self.server, urllib.parse.urlsplit(self.path).path
        headers = {name.lower(): value for name, value in self.headers.items()}
        hosts.requests.append(Request(headers.get("host"), path, headers))
        body = self.rfile.read(int(headers.get("content-length", 0)))
        if hosts.rule(self):
            return
        credentials = "Basic " + base64.b64encode(f"me:{hosts.password}".encode()).decode()
        file = hosts.files / (path.lstrip("/") + ("index.html" if path.endswith("/") else ""))
        if headers.get("upgrade") == "websocket":
            self.wfile.write(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
            self.close_connection = True
            _copy(self.connection, self.connection)
        elif path.startswith("/zeroes/"):
            self.reply(200, bytes(int(path.rsplit("/", 1)[1])))
        elif not path.startswith("/private/"):
            self.reply(200, body or self.connection.getsockname()[0].encode())
        elif headers.get("authorization") != credentials:
            self.reply(401, b"", {"WWW-Authenticate": 'Basic realm="test"'})
        elif file.is_file():
            self.reply(200, file.read_bytes(), {"Content-Type": "text/html"} if file.suffix == ".html" else {})
        else:
            self.reply(404, b"")

    do_POST = do_TRACE = do_GET

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
        return True

    def log_message(self, *_):
        pass


def _greet(client):
    client.sendall(client.getsockname()[0].encode() + b"\n")
    _copy(client, client)


def _copy(source, target):
    while data := source.recv(1 << 16):
        target.sendall(data)
    target.shutdown(socket.SHUT_WR)


def _in_background(work, *arguments):
    def run():
        # Refused and cut connections are what these tests are about.
        with contextlib.suppress(OSError):
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()


def _certify(ca_file, leaf_file):
    """Writes an authority, and returns a server context with its certificate for the test hosts."""
    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)

    def sign(common_name, owner, *extensions):
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={name}") for name in (common_name, "Test hosts CA"))
        builder = x509.CertificateBuilder(issuer, subject, owner.public_key(), x509.random_serial_number())
        builder = builder.not_valid_before(now - day).not_valid_after(now + day)
        for extension in [
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(owner.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
        ]:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    signs_certificates = x509.KeyUsage(*[False] * 5, True, True, False, False)
    ca_file.write_bytes(sign("Test hosts CA", ca_key, x509.BasicConstraints(True, None), signs_certificates))
    leaf = sign("Test hosts", key, x509.SubjectAlternativeName([x509.DNSName(name) for name in CERTIFIED]))
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    leaf_file.write_bytes(leaf + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(leaf_file)
    return context
