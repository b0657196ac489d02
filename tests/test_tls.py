"""HTTPS for the API and previews: from files, from the server's own CA, and behind nginx."""

import contextlib
import re
import shutil
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest

from harness import Sandbox, Server, ok, until
from harness.relay import unused_ports
from harness.waiting import PATIENCE
from harness.web import events, seen_headers, start_app, streamed, websocket

pytestmark = pytest.mark.one_backend
DOMAIN = "previews.test"


def certify(folder, name, hosts=(DOMAIN, f"*.{DOMAIN}")):
    """A self-signed certificate and its key."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    names = ",".join([*(f"DNS:{host}" for host in hosts), "IP:127.0.0.1"])
    request = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", f"/CN={name}"]
    files = ["-addext", f"subjectAltName={names}", "-out", cert, "-keyout", key]
    subprocess.run(["openssl", *request, *files], check=True, capture_output=True)
    return cert, key


def curl(url, ca, *options):
    """The HTTP version and status, with the certificate checked against the URL's own host."""
    command = ["curl", "-sS", "--noproxy", "*", "--connect-to", "::127.0.0.1:", "--cacert", ca, "-o", "/dev/null"]
    return subprocess.check_output([*command, "-w", "%{http_version} %{http_code}", *options, url], text=True)


def presented(server):
    return ssl.get_server_certificate(("127.0.0.1", server.port))


def test_a_wildcard_certificate_serves_both_and_is_replaced_with_no_connection_lost(new_server, tmp_path):
    cert, key = certify(tmp_path, "first")
    server = new_server(preview_domain=DOMAIN, tls_cert=cert, tls_key=key)
    url = start_app(server.create())
    assert re.fullmatch(rf"https://\w+\.{DOMAIN}:{server.port}", url)
    assert curl(url, cert) == curl(f"https://{DOMAIN}:{server.port}/healthz", cert) == "2 200"
    assert curl(url + "/mirror", cert, "--data-binary", f"@{cert}") == "2 200"
    assert curl(url, cert, "--http1.1") == "1.1 200"
    assert seen_headers(Sandbox.fetch(url))["x-forwarded-proto"] == ["https"]

    first = presented(server)
    with websocket(url, ssl=ssl.create_default_context(cafile=cert)) as chat:
        second_cert, second_key = certify(tmp_path, "second")
        shutil.copy(second_cert, cert)
        until(lambda: "is not the key of" in server.log(), "the mismatched pair to be refused")
        assert presented(server) == first
        second_key.replace(key)
        until(lambda: presented(server) != first, "the new certificate")
        assert curl(url, second_cert) == "2 200"
        chat.send("still open")
        assert chat.recv(PATIENCE) == "still open"


def test_an_unusable_certificate_stops_the_start_with_the_reason(backend, tmp_path):
    cert, key = certify(tmp_path, "good")
    narrow_cert, narrow_key = certify(tmp_path, "narrow", [DOMAIN])
    for reason, (tls_cert, tls_key) in {
        "holds no PEM certificate": (key, key),
        "cannot be read": (tmp_path / "missing", key),
        "private key": (cert, cert),
        "is not the key of": (cert, narrow_key),
        f"not a wildcard certificate for *.{DOMAIN}": (narrow_cert, narrow_key),
    }.items():
        server = Server(backend, preview_domain=DOMAIN, tls_cert=tls_cert, tls_key=tls_key)
        with contextlib.closing(server), pytest.raises(AssertionError, match=re.escape(reason)):
            server.start()


def test_the_local_ca_says_how_to_trust_it_and_outlasts_a_restart(new_server):
    server = new_server(tls_local=True)
    ca = server.data_dir / "tls/ca.crt"
    assert f"sudo cp {ca}" in server.log()
    assert ca.with_suffix(".key").stat().st_mode & 0o077 == 0
    trusted = shutil.copy(ca, server.folder)
    server.stop()
    server.start()
    url = server.create().expose(8000)
    assert curl(url, trusted) == "2 502"
    assert (
        curl(f"{server.url}/healthz", trusted) == curl(f"https://localhost:{server.port}/healthz", trusted) == "2 200"
    )

    strict = ssl.create_default_context(cafile=trusted)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    assert httpx.get(f"{server.url}/healthz", verify=strict, trust_env=False, timeout=PATIENCE).status_code == 200


def test_plain_http_beyond_loopback_draws_a_warning(backend, server):
    assert "without TLS" not in server.log()
    with contextlib.closing(Server(backend, listen="0.0.0.0:0")) as exposed:
        # In a network namespace of its own, so that nothing is really exposed.
        command = exposed.command()
        exposed.command = lambda: ["unshare", "--net", *command]
        assert "served without TLS" in exposed.start().log()


@contextlib.contextmanager
def nginx(folder, port, upstream_port, cert, key):
    """With the configuration that the manual gives."""
    manual = (Path(__file__).parents[1] / "docs/previews.md").read_text()
    site = re.search(r"```nginx\n(.*?)```", manual, re.DOTALL)[1]
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}").replace(":7878", f":{upstream_port}")
    site = re.sub(r"\S+/fullchain.pem", str(cert), re.sub(r"\S+/privkey.pem", str(key), site))
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} http {{ {scratch} {site} }}"
    )
    process = subprocess.Popen(["nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf"])
    try:
        until(lambda: process.poll() is not None or (folder / "pid").exists(), "nginx to start")
        assert process.poll() is None
        yield
    finally:
        process.terminate()
        process.wait()


def test_everything_works_behind_nginx(new_server, tmp_path):
    cert, key = certify(tmp_path, "proxy")
    trust = ssl.create_default_context(cafile=cert)
    [port] = unused_ports(1)
    server = new_server(public_url=f"https://api.{DOMAIN}:{port}", preview_domain=DOMAIN)
    sandbox = server.create()
    with nginx(tmp_path, port, server.port, cert, key):
        url = start_app(sandbox)
        assert re.fullmatch(rf"https://\w+\.{DOMAIN}:{port}", url)
        assert curl(url, cert) == curl(f"https://api.{DOMAIN}:{port}/healthz", cert) == "2 200"
        assert Sandbox.fetch(url + "/redirect").headers["location"].startswith(url + "/next")
        with websocket(url, ssl=trust) as chat, streamed(url + "/events") as lines:
            chat.send(next(lines))
            assert chat.recv(PATIENCE) == "data: first"

        headers = {"host": f"api.{DOMAIN}", "x-api-key": server.key}
        base_url = f"https://127.0.0.1:{port}/v1{sandbox.path}"
        with httpx.Client(base_url=base_url, headers=headers, verify=trust, trust_env=False, timeout=PATIENCE) as api:
            assert ok(api.put("/files/raw?path=large", content=bytes(3 << 20)))["bytes"] == 3 << 20
            with api.stream("POST", "/exec", json={"command": "echo early; sleep 999", "stream": True}) as response:
                assert next(event for event in events(response) if event[0] != "start") == (
                    "stdout",
                    {"data": "early\n"},
                )

        sandbox.post("/ports", port=8000, private=True)
        entry = Sandbox.fetch(sandbox.post("/ports/8000/links")["url"], headers={"accept": "text/html"})
        assert entry.headers["set-cookie"].startswith("__Host-") and entry.headers["location"] == url + "/"
