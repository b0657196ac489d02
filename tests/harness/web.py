"""A web app for a guest, and the clients that previews and terminals are tested with."""

import contextlib
import http.client
import json
import select
import socket
from pathlib import Path

import httpx
from websockets.sync.client import connect

from harness.waiting import PATIENCE

APP = Path(__file__).with_name("web_app.py")


def start_app(sandbox, port=8000, address="127.0.0.1"):
    """Returns its preview URL."""
    sandbox.write("web_app.py", APP.read_text())
    return sandbox.serve(f"exec python3 -S web_app.py {address} {port}", port)


def seen_headers(response):
    """The request's headers as the app saw them: each name in lower case, with all its values."""
    assert response.status_code == 200, response.text
    seen = {}
    for name, value in response.json()["headers"]:
        seen.setdefault(name.lower(), []).append(value)
    return seen


def websocket(url, **options):
    """Opens an http or https URL as a WebSocket on loopback, whatever its host is called."""
    url = httpx.URL(url)
    plain = socket.create_connection(("127.0.0.1", url.port), PATIENCE)
    plain.settimeout(None)
    return connect("ws" + str(url).removeprefix("http"), sock=plain, open_timeout=PATIENCE, **options)


@contextlib.contextmanager
def streamed(url, verify=False, headers=None):
    """The lines of a preview's reply, as they arrive."""
    url = httpx.URL(url)
    headers = {"host": url.netloc.decode(), **(headers or {})}
    options = {"timeout": PATIENCE, "trust_env": False, "verify": verify, "headers": headers}
    with httpx.stream("GET", url.copy_with(host="127.0.0.1"), **options) as response:
        yield (line for line in response.raise_for_status().iter_lines() if line)


@contextlib.contextmanager
def unanswered(server, path, body, headers=None):
    """A POST whose caller hangs up after the block, with no reply. A timeout might hang up before it was let in."""
    headers = {"authorization": f"Bearer {server.key}", "content-type": "application/json", **(headers or {})}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, PATIENCE)) as caller:
        caller.request("POST", path, json.dumps(body).encode(), headers)
        yield
        replies = select.poll()
        replies.register(caller.sock, select.POLLIN)
        assert not replies.poll(0), caller.getresponse().read()


def events(response):
    """The name and payload of each server-sent event."""
    assert response.status_code == 200, response.read()
    name = None
    for line in response.iter_lines():
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield name, json.loads(line.removeprefix("data: "))
