"""One sandbox, through the REST API."""

import re

import httpx

from harness.waiting import PATIENCE, until

KERNEL_THREAD = 0x200000


def ok(response, status=None):
    """The JSON of a reply that must have succeeded, or must have this status."""
    good = response.status_code == status if status else response.is_success
    assert good, f"{response.request.method} {response.request.url.path}: {response.status_code} {response.text[:2000]}"
    return response.json() if response.content else None


class Sandbox:
    def __init__(self, server, created):
        self.server = server
        self.created = created
        self.id = created["id"]
        self.path = f"/sandboxes/{self.id}"

    @property
    def api(self):
        return self.server.api

    def request(self, method, suffix="", **options):
        """Any route below the sandbox, unchecked."""
        return self.api.request(method, self.path + suffix, **options)

    def post(self, suffix, **body):
        return ok(self.request("POST", suffix, json=body))

    def get(self):
        return ok(self.request("GET"))

    def destroy(self):
        return ok(self.request("DELETE"))

    def exec(self, command=None, **body):
        """The execution, whatever its exit code."""
        if command is not None:
            body["command"] = command
        if not body.get("background"):
            body.setdefault("timeout_ms", 300_000)
        return self.post("/exec", **body)

    def run(self, command=None, **body):
        """The stripped output of a command that must succeed."""
        execution = self.exec(command, **body)
        assert execution["exit_code"] == 0, execution
        return execution["stdout"].strip()

    def processes(self):
        """The names of the guest's processes, zombies too, without the agent and the one that asks."""
        # `cat` fails if one ends after it was listed, as the kernel's workers do at any time.
        table = self.exec(argv=["sh", "-c", "exec cat /proc/[0-9]*/stat"])["stdout"]
        rows = re.findall(r"^(\d+) \((.*)\)(?: \S+){6} (\d+)", table, re.MULTILINE)
        names = [name for pid, name, flags in rows if pid != "1" and not int(flags) & KERNEL_THREAD]
        names.remove("cat")
        return names

    def write(self, path, content, **body):
        return ok(self.request("PUT", "/files", json={"path": path, "content": content, **body}))

    def read(self, path):
        return ok(self.request("GET", "/files", params={"path": path}))["content"]

    def expose(self, port):
        return self.post("/ports", port=port)["url"]

    def fork(self, **body):
        return [Sandbox(self.server, child) for child in self.post("/fork", **body)["data"]]

    def serve(self, command, port):
        """Starts a server in the guest and returns its preview URL once it answers."""
        self.exec(command, background=True)
        url = self.expose(port)
        until(lambda: self.fetch(url).status_code < 500, f"`{command}` to listen on port {port}")
        return url

    @staticmethod
    def fetch(url, method="GET", headers=None, **options):
        """Asks a preview URL. Not every resolver knows that `*.localhost` is loopback, so this skips the look-up."""
        url = httpx.URL(url)
        headers = httpx.Headers(headers)
        headers.setdefault("host", url.netloc.decode())
        with httpx.Client(timeout=PATIENCE, trust_env=False, verify=False) as client:
            return client.request(method, url.copy_with(host="127.0.0.1"), headers=headers, **options)
