"""A client of the local-sandbox routes that checks every reply against Klavis's schemas."""

import base64
import configparser
import contextlib
import io
import itertools
import json
import re
import tarfile
from pathlib import Path

import httpx
import jsonschema

from harness import Sandbox, ok
from harness.waiting import PATIENCE

HERE = Path(__file__).parent
CONTRACT = json.loads((HERE / "replies.json").read_text())
EXPECTED_TOOLS = configparser.ConfigParser(delimiters="=")
EXPECTED_TOOLS.optionxform = str
EXPECTED_TOOLS.read(HERE / "tools.ini")
# A first acquire on a new machine installs its servers.
BUILD_SECONDS = 1800
ACCEPT = {"accept": "application/json, text/event-stream"}
_ids = itertools.count(1)
# It has no key, like the clients of the URLs that a sandbox hands out.
keyless = httpx.Client(timeout=300, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))


def request(server, method, path="", key=None, **options):
    """Any route below /local-sandbox. Its status is left to the caller."""
    headers = {"authorization": f"Bearer {key or server.key}"}
    options.setdefault("timeout", BUILD_SECONDS)
    response = keyless.request(method, f"{server.url}/local-sandbox{path}", headers=headers, **options)
    route = f"{method} /local-sandbox{re.sub('[0-9a-f-]{36}', '{id}', path)}"
    schema = CONTRACT["replies"].get(route, {}).get(str(response.status_code))
    if schema is not None:
        jsonschema.validate(response.json(), schema | {"$defs": CONTRACT["$defs"]})
    elif response.is_error and response.status_code != 422:
        assert list(response.json()) == ["detail"] and isinstance(response.json()["detail"], str), response.text
    return response


def acquire(server, names, *, offline=True, key=None, **body):
    """Unless told otherwise it reaches nothing outside, since real servers have ideas of their own."""
    local = Local(server, ok(request(server, "POST", json={"server_names": names, **body}, key=key), 201), key)
    if offline and key is None:
        ok(local.sandbox.request("PUT", "/network", json={"default": "deny"}))
    return local


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def download(url):
    """The regular files of a dump, by name without the `./` that each must have."""
    response = keyless.get(url)
    assert response.status_code == 200, response.text
    with tarfile.open(fileobj=io.BytesIO(response.content), mode="r:gz") as tar:
        assert all(name == "." or name.startswith("./") for name in tar.getnames()), tar.getnames()
        return {entry.name[2:]: tar.extractfile(entry).read() for entry in tar if entry.isfile()}


@contextlib.contextmanager
def exchange(url, message, headers=None):
    """The JSON-RPC messages of one POST, as they arrive."""
    with keyless.stream("POST", url, json={"jsonrpc": "2.0", **message}, headers=ACCEPT | (headers or {})) as response:
        assert response.status_code == 200, response.read()
        if response.headers["content-type"] == "application/json":
            yield iter([json.loads(response.read())])
        else:
            yield (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))


def rpc(url, method, params=None, headers=None):
    """The response to one request, on a connection of its own and with no handshake."""
    with exchange(url, {"id": next(_ids), "method": method, "params": params or {}}, headers) as messages:
        return list(messages)[-1]


def text_of(response):
    assert "result" in response and not response["result"].get("isError"), response
    return "\n".join(block["text"] for block in response["result"]["content"] if block["type"] == "text")


def type_of(schema):
    kinds = schema.get("type") or [type_of(option) for option in schema.get("anyOf", schema.get("oneOf", []))] or "any"
    return kinds if isinstance(kinds, str) else "|".join(kinds)


def signatures(tools):
    """In the form of tools.ini."""
    return {
        tool["name"]: " ".join(
            f"{name}{'' if name in tool['inputSchema'].get('required', []) else '?'}:{type_of(argument)}"
            for name, argument in tool["inputSchema"].get("properties", {}).items()
        )
        for tool in tools
    }


def acting_as(address, name="Somebody"):
    config = {"email": address, "password": "secret", "name": name}
    return {"x-email-config": base64.b64encode(json.dumps(config).encode()).decode()}


class Local:
    def __init__(self, server, reply, key=None):
        self.server = server
        self.reply = reply
        self.key = key
        self.id = reply["local_sandbox_id"]
        self.servers = {entry["server_name"]: entry for entry in reply["servers"]}
        self.sandbox = Sandbox(server, {"id": self.id})

    def request(self, method, suffix="", **options):
        return request(self.server, method, f"/{self.id}{suffix}", self.key, **options)

    def url(self, name):
        return self.servers[name]["mcp_server_url"]

    def tools(self, name):
        return rpc(self.url(name), "tools/list")["result"]["tools"]

    def attempt(self, name, tool, headers=None, /, **arguments):
        return rpc(self.url(name), "tools/call", {"name": tool, "arguments": arguments}, headers)

    def call(self, name, tool, headers=None, /, **arguments):
        """The text from a call that must succeed."""
        return text_of(self.attempt(name, tool, headers, **arguments))

    def upload(self, content):
        return keyless.put(ok(self.request("POST", "/upload-url"))["upload_url"], content=content, timeout=PATIENCE)

    def initialize(self, files):
        ok(self.upload(archive(files)))
        ok(self.request("POST", "/initialize"))

    def dump(self):
        return download(ok(self.request("GET", "/dump"))["download_url"])

    def initialize_data(self, name, data, status=200):
        return ok(request(self.server, "POST", f"/{name}/{self.servers[name]['id']}/initialize", json=data), status)

    def dump_data(self, name):
        return ok(request(self.server, "GET", f"/{name}/{self.id}/dump"))["data"]

    def fork(self, **body):
        children = ok(self.request("POST", "/fork", json=body), 201)["local_sandboxes"]
        for child in children:
            jsonschema.validate(child, {"$ref": "#/$defs/AcquireLocalSandboxResponse", "$defs": CONTRACT["$defs"]})
        return [Local(self.server, child, self.key) for child in children]

    def record(self, **params):
        return ok(self.request("GET", "/tool-calls", params=params))

    def log(self, name):
        return ok(self.request("GET", f"/servers/{name}/log"))["log"]
