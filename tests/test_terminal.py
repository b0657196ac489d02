"""The terminal: a shell on a pseudo-terminal, over a WebSocket."""

import base64
import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.exceptions import InvalidStatus

from harness import ok, until
from harness.waiting import PATIENCE
from harness.web import websocket

PROTOCOL = "sandlot.terminal.v1"


def terminal(sandbox, subprotocols=None, **query):
    headers = None if subprotocols else {"authorization": f"Bearer {sandbox.server.key}"}
    url = httpx.URL(f"{sandbox.server.url}/v1{sandbox.path}/terminal", params=query)
    return websocket(url, subprotocols=subprotocols, additional_headers=headers)


def shown(socket, pattern):
    screen = b""
    while not (found := re.search(pattern, screen.decode(errors="replace"))):
        screen += socket.recv(PATIENCE)
    return found


def farewell(socket):
    while isinstance(message := socket.recv(PATIENCE), bytes):
        pass
    return json.loads(message)


def test_a_shell_resizes_takes_ctrl_c_and_outlives_a_fork_and_a_pause(sandbox):
    with terminal(sandbox, cols=100, rows=30) as shell:
        shell.send(b"kept=yes; stty size\n")
        shown(shell, "30 100")
        shell.send(json.dumps({"type": "resize", "cols": 120, "rows": 40}))
        shell.send(b"sh -c 'stty size; exec sleep 999'\n")
        shown(shell, "40 120")
        shell.send(b"\x03")
        shown(shell, r"\$ ")

        sandbox.fork()
        sandbox.post("/pause")
        shell.send(b"echo kept:$kept; exit 7\n")
        shown(shell, "kept:yes")
        assert farewell(shell) == {"type": "exit", "exit_code": 7}


@pytest.mark.slow("qemu")
def test_pauses_while_typing_lose_and_double_no_key(sandbox):
    with terminal(sandbox) as shell, ThreadPoolExecutor() as threads:
        shell.send(b"echo ready$?; sed /^end/q > typed; echo survived$?\n")
        shown(shell, "ready0")
        pausing = threads.submit(lambda: [sandbox.post("/pause") for _ in range(15)])
        typed = 0
        while not pausing.done():
            for _ in range(20):
                shell.send(f"{typed}\n".encode())
                typed += 1
            shown(shell, rf"\b{typed - 1}\r")
        pausing.result()
        shell.send(b"end\n")
        shown(shell, "survived0")
    assert sandbox.read("typed").split() == [*map(str, range(typed)), "end"]


@pytest.mark.one_backend
def test_a_browser_gives_its_key_as_a_subprotocol(server, sandbox):
    encoded = base64.urlsafe_b64encode(server.key.encode()).decode().rstrip("=")
    for offer in [f"sandlot.key.{server.key}", f"sandlot.key64.{encoded}"]:
        with terminal(sandbox, [PROTOCOL, offer], command="echo $TERM") as shell:
            assert shell.subprotocol == PROTOCOL
            shown(shell, "xterm-256color")
    with pytest.raises(InvalidStatus, match="401"), terminal(sandbox, [PROTOCOL, "sandlot.key.wrong"]):
        pass
    assert "WebSocket" in ok(sandbox.request("GET", "/terminal"), 400)["error"]["message"]


@pytest.mark.one_backend
def test_a_terminal_ends_with_its_connection_its_key_or_its_sandbox(server, sandbox):
    with terminal(sandbox, command="echo pid $$ here; exec sleep 999") as shell:
        pid = shown(shell, r"pid (\d+) here")[1]
    until(lambda: sandbox.exec(f"kill -0 {pid}")["exit_code"] != 0, "the shell to die")

    key = ok(server.api.post("/keys", json={"name": "brief"}))
    with terminal(sandbox, [PROTOCOL, f"sandlot.key.{key['key']}"]) as shell:
        ok(server.api.delete(f"/keys/{key['id']}"))
        assert "revoked" in farewell(shell)["message"]
    with terminal(sandbox) as shell:
        sandbox.destroy()
        assert "destroyed" in farewell(shell)["message"]
