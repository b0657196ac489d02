"""Headless Chromium that trusts one more CA and can reach nothing but `*.localhost`."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess

import httpx
from websockets.sync.client import connect

from harness.waiting import PATIENCE, until

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--no-proxy-server",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-port=0",
]
RESOLVER = "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND"


class Tab:
    def __init__(self, socket):
        self.socket = socket
        self.ids = itertools.count(1)
        self.events = []

    def call(self, method, **params):
        number = next(self.ids)
        self.socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (reply := json.loads(self.socket.recv(PATIENCE))).get("id") != number:
            self.events.append(reply)
        return reply.get("result", {})

    def open(self, url):
        loaded = self.call("Page.navigate", url=url)
        assert "errorText" not in loaded, loaded

    def has_logged(self, text):
        # It repeats what the console already holds.
        self.call("Runtime.enable")
        return any(event.get("method") == "Runtime.consoleAPICalled" and text in str(event) for event in self.events)

    def evaluate(self, script):
        """None if the script throws, as it may while a page loads."""
        return self.call("Runtime.evaluate", expression=script, returnByValue=True).get("result", {}).get("value")


@contextlib.contextmanager
def browser(home, ca):
    """One tab. `home` is an empty folder."""
    database = home / ".pki/nssdb"
    database.mkdir(parents=True)
    for action in [["-N", "--empty-password"], ["-A", "-n", "test", "-t", "C,,", "-i", ca]]:
        subprocess.run(["certutil", "-d", f"sql:{database}", *action], check=True)
    profile = home / "profile"
    command = [shutil.which("chromium") or "chromium", *FLAGS, RESOLVER, f"--user-data-dir={profile}"]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": "/tmp"}
    process = subprocess.Popen([*command, "about:blank"], env=environment, start_new_session=True)
    try:
        announced = profile / "DevToolsActivePort"
        port = until(lambda: announced.exists() and announced.read_text().split(), "Chromium to start")[0]
        tab = httpx.put(f"http://127.0.0.1:{port}/json/new", trust_env=False, timeout=PATIENCE).json()
        with connect(tab["webSocketDebuggerUrl"], proxy=None, open_timeout=PATIENCE) as socket:
            yield Tab(socket)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
