"""The E2B door by plain HTTP, and a sample request for each of its routes."""

import re
from pathlib import Path
from typing import NamedTuple

import httpx

from harness.sandbox import Sandbox, ok

SOURCE = Path(__file__).parents[2] / "crates/server/src/e2b"
METHOD = r"\b(get|post|put|patch|delete)\("


def door(server, key, **headers):
    headers |= {"x-api-key": key} if key else {}
    return httpx.Client(base_url=server.url, headers=headers, transport=server.transport, trust_env=False, timeout=400)


def create(api, **body):
    return ok(api.post("/v2/sandboxes", json={"templateID": "base", **body}), 201)


def inside(server, made, token=None):
    token = made["envdAccessToken"] if token is None else token
    return door(server, None, **{"e2b-sandbox-id": made["sandboxID"], "x-access-token": token})


def own(server, made):
    return Sandbox(server, {"id": f"sbx_{made['sandboxID']}"})


NETWORK = {"allowOut": ["192.0.2.1"], "denyOut": ["192.0.2.0/24"]}
STEP = {"type": "ENV", "args": ["A", "b"], "filesHash": "0", "force": False}
PROCESS = {"process": {"pid": 1}, "input": {"stdin": ""}, "pty": {"size": {"cols": 1, "rows": 1}}, "signal": "SIGCONT"}
# By the first pattern that a route's path matches.
BODIES = {
    "/sandboxes$": {"templateID": "owned", "timeout": 1, "metadata": {}, "envVars": {}, "network": NETWORK},
    "/(timeout|connect|resume|fork)$": {"timeout": 600},
    "/network$": NETWORK,
    "/snapshots$": {"name": "sample"},
    "/secrets": {"name": "sample", "value": "sample", "metadata": {}},
    "/templates/tags": {"name": "built", "tags": ["sample"]},
    "/v3/templates": {"name": "sample", "tags": ["sample"], "cpuCount": 1, "memoryMB": 256},
    "/builds/": {"fromTemplate": "missing", "steps": [STEP], "startCmd": "true", "readyCmd": "true", "force": False},
    "/volumes$": {"name": "sample"},
    "/volumecontent/": {"uid": 1, "gid": 1, "mode": 0o644},
    "/execute": {"code": "true", "language": "bash", "env_vars": {}},
    "/contexts$": {"language": "bash", "cwd": "/tmp"},
    "/process.": PROCESS,
    "/filesystem.": {"path": "a", "source": "a", "destination": "b", "depth": 1, "recursive": True, "watcherId": "0:"},
    "": {},
}
QUERY = {"path": "file", "username": "user", "limit": 1, "nextToken": "~", "depth": 1, "logsOffset": 0, "force": True}


class Route(NamedTuple):
    method: str
    path: str
    # It takes a sandbox's token, and not a key.
    is_inside: bool

    @property
    def body(self):
        if self.method != "GET":
            return next(body for pattern, body in BODIES.items() if re.search(pattern, self.path))

    @property
    def takes_token(self):
        return self.is_inside or "volumecontent" in self.path or (self.method == "PUT" and "/files/" in self.path)

    def parameters(self, things):
        """`things` has an id for each collection, by the word that comes before that id in a path."""
        return {name: things.get(word, "x") for word, name in re.findall(r"(\w+)\}?/(?=\{(\w+)\})", self.path)}

    def send(self, client, things):
        path = self.path.format(**self.parameters(things))
        return client.request(self.method, path, json=self.body, params=QUERY)


def routes():
    """They are read from the door's source, so a new one is checked without being named. Deletions come last."""
    found = []
    for file, is_inside in [("mod.rs", False), ("envd/mod.rs", True)]:
        table = (SOURCE / file).read_text().split("fn routes()")[1].split("];")[0]
        rows = re.split(r'"(/[^"]*)",', table)[1:]
        for path, handlers in zip(rows[::2], rows[1::2], strict=True):
            methods = re.findall(METHOD, handlers) or ["post"]
            found += [Route(method.upper(), path.replace("*", ""), is_inside) for method in methods]
    assert len(found) > 70
    return sorted(found, key=lambda route: route.method == "DELETE")


def one_of_everything(api):
    """A sandbox's reply, a volume's token, and the `things` of `Route.parameters`."""
    made = create(api, timeout=3600, network={"allowPublicTraffic": False})
    ok(api.post(f"/sandboxes/{made['sandboxID']}/snapshots", json={"name": "owned"}), 201)
    volume = ok(api.post("/volumes", json={"name": "owned"}), 201)
    things = {"sandboxes": made["sandboxID"], "templates": "built", "aliases": "owned", "contexts": "python"}
    things |= {"volumes": volume["volumeID"], "volumecontent": volume["volumeID"], "files": "0"}
    things["secrets"] = ok(api.post("/secrets", json={"name": "owned", "value": "hidden"}), 201)["secretID"]
    things["builds"] = ok(api.post("/v3/templates", json={"name": "built"}), 202)["buildID"]
    return made, volume["token"], things
