"""Walks every operation in the OpenAPI document with keys that must not get through.

A new route is checked without being named here. It fails these tests if it needs no key, takes a kind of id that
`Owner` has none of, or refuses the sample request before it gets to its access check.
"""

import re
from typing import NamedTuple

import pytest

from clients.oauth import App
from harness import Sandbox, ok
from harness.accounts import clear_account, new_account, refused
from local.client import BUILD_SECONDS, acquire, archive

pytestmark = [pytest.mark.one_backend, pytest.mark.timeout(BUILD_SECONDS)]

KEYLESS = {"GET /healthz", "GET /llms.txt", "GET /openapi.json"}
ADMINISTRATIVE = re.compile(r"\w+ /v1/(admin|catalogue)/.*|GET /metrics")
# What a key that is limited to a sandbox may do there.
WORK = re.compile(
    r"\w+ /v1/executions/.*"
    r"|\w+ /v1/sandboxes/\{id\}"
    r"(/(exec|executions|processes|terminal|code|contexts|tunnel|ssh|files|archive|ports)\b.*)?"
    r"|\w+ /local-sandbox/.*\{id\}(?!/reset|/fork).*"
)
SERVERS = ["filesystem", "localmemory"]
# It names a registry and not a thing of anyone's: each caller saves credentials of their own.
OWN_NAMESPACE = {"PUT /v1/registries/{name}"}
# Refused only once the access check has passed, which spares each test a copy of the default image.
BODIES = {"POST /v1/sandboxes/{id}/image": {"name": "default"}}
WEBSOCKET = {"connection": "upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
WEBSOCKET |= {"sec-websocket-key": "c2l4dGVlbiBieXRlcyAuLg=="}


class Owner:
    """An account with one of everything, in a project of its own. `things` is by the collection's name in a path."""

    def __init__(self, server, door):
        self.account = account = new_account(server, credit_usd=5)
        project = ok(account.api.post("/projects", json={"name": "owned-project"}))["id"]
        if door == "local-sandbox":
            sandbox = Sandbox(account, {"id": acquire(server, SERVERS, key=account.new_key(project_id=project).key).id})
            ok(sandbox.request("PUT", "/network", json={"default": "deny"}))
        else:
            sandbox = account.create(project_id=project)
            account.create(project_id=project, group="owned-group")
        self.sandbox = sandbox
        sandbox.expose(8000)
        sandbox.write("file", "")
        registry = f"127.0.0.1:{server.port}"
        ok(account.api.put(f"/registries/{registry}", json={"username": "owner", "password": "secret"}))
        context = archive({"Dockerfile": "FROM scratch\nCOPY Dockerfile /\n"})
        ok(account.api.post("/images/build", params={"name": "owned-image"}, content=context))
        self.things = {
            "accounts": account.id,
            "projects": project,
            "keys": account.new_key().id,
            "sandboxes": sandbox.id,
            "groups": "owned-group",
            "local-sandbox": sandbox.id,
            "poste_email_toolathlon": sandbox.id,
            "canvas": sandbox.id,
            "google_cloud": sandbox.id,
            "benchmarks": "owned-benchmark",
            "snapshots": sandbox.post("/snapshots")["id"],
            "executions": sandbox.exec("sleep 600", background=True)["id"],
            "images": "owned-image",
            "volumes": ok(account.api.post("/volumes", json={"name": "owned", "project_id": project}))["id"],
            "registries": registry,
        }
        # For the fields that a request must have. The image's name is on the server itself, in case it is ever pulled.
        self.samples = {"snapshot_id": self.things["snapshots"], "port": 8000, "path": "file", "credit_usd": 1}
        self.samples |= {"name": f"{registry}/sample", "content": "", "username": "other", "password": "other"}
        self.samples |= {"server_names": SERVERS, "server_name": SERVERS[0], "execution_name": "sample", "count": 1}
        self.samples |= {"from": "file", "to": "moved", "signal": "SIGCONT", "pid": 1}
        self.samples |= {"code": "true", "context": "bash"}
        self.samples |= {"query": App(server).query()}

    def state(self):
        """All that the owner can list, without the figures that move with time."""
        routes = ["/sandboxes", "/snapshots", "/keys", "/projects", "/images", "/registries", "/ledger", "/volumes"]
        routes += [self.sandbox.path + suffix for suffix in ["/executions", "/ports"]]
        moving = {"running_seconds", "cost_usd", "duration_ms"}
        lists = [self.account.get(route)["data"] for route in routes]
        state = [[{name: thing[name] for name in thing.keys() - moving} for thing in things] for things in lists]
        return state, self.account.get(f"{self.sandbox.path}/files", list=True)


class Operation(NamedTuple):
    method: str
    path: str
    spec: dict
    document: dict

    def __str__(self):
        return f"{self.method} {self.path}"

    @property
    def collection(self):
        """What its first id names, if it takes one."""
        found = re.search(r"([\w-]+)/\{", self.path)
        return found and found[1]

    def send(self, client, owner):
        """The status and text of the reply to the smallest valid request on the owner's things."""
        path = re.sub(r"\{\w+\}", lambda _: owner.things[self.collection], self.path, count=1)
        path = re.sub(r"\{(\w+)\}", lambda name: str(owner.samples[name[1]]), path)
        query = [each for each in self.spec.get("parameters", []) if each["in"] == "query"]
        needed = [each["name"] for each in query if each["required"] or each["name"] == "path"]
        options = {"params": {name: owner.samples[name] for name in needed}}
        if self.collection == "groups":
            options["params"]["project_id"] = owner.things["projects"]
        if body := self.spec.get("requestBody", {}).get("content", {}).get("application/json"):
            # A body that may be left out has no single schema, and gets an empty object.
            schema = self.document["components"]["schemas"].get(body["schema"].get("$ref", "").split("/")[-1], {})
            options["json"] = {name: owner.samples[name] for name in schema.get("required", [])}
            options["json"] |= BODIES.get(str(self), {})
            if "command" in schema.get("properties", {}):
                options["json"]["command"] = "true"
        if "101" in self.spec["responses"]:
            options["headers"] = WEBSOCKET
        with client.stream(self.method, client.base_url.join(path), **options) as reply:
            if reply.headers.get("content-type") == "text/event-stream":
                return reply.status_code, ""
            return reply.status_code, "" if reply.status_code == 101 else re.sub(
                r"req_\w+", "", reply.read().decode(errors="replace")
            )


@pytest.fixture(params=["v1", "local-sandbox"])
def door(request):
    return request.param


@pytest.fixture
def operations(server, door):
    """Those of the door that need a key. The ones that destroy come last, the longest paths first."""
    document = ok(server.api.get(f"{server.url}/openapi.json"))
    paths = document["paths"].items()
    found = [Operation(method.upper(), path, spec, document) for path, item in paths for method, spec in item.items()]
    keyless = [each for each in found if each.spec.get("security") in ([], [{}])]
    assert {str(each) for each in keyless} <= KEYLESS

    keyed = [each for each in found if each not in keyless]
    keyed = [each for each in keyed if each.path.startswith("/local-sandbox") == (door == "local-sandbox")]
    assert len(keyed) > 10
    order = {"sandboxes": 1, "local-sandbox": 1, "projects": 2}
    return sorted(
        keyed,
        key=lambda each: (each.method == "DELETE", order.get(each.collection, 0), -len(each.path)),
    )


@pytest.fixture
def owner(server, door):
    owner = Owner(server, door)
    yield owner
    clear_account(server, owner.account.id)


def answered_otherwise(operations, client, owner, *statuses):
    replies = {str(each): each.send(client, owner) for each in operations}
    return {name: reply for name, reply in replies.items() if reply[0] not in statuses}


def not_reached(operations, client, outsider, owner):
    """Where `client` fares no better than an outsider. A sample request need not succeed, only find its target."""
    replies = {str(each): (each.send(outsider, owner), each.send(client, owner)) for each in operations}
    return {name: reply for name, (refusal, reply) in replies.items() if reply == refusal or reply[0] in (401, 403)}


def test_nothing_works_without_a_key_in_force(server, operations, owner):
    revoked = owner.account.new_key()
    ok(revoked.api.delete(f"/keys/{revoked.id}"))
    for key in [None, "sl_sk_unknown", revoked.key]:
        with server.client(key) as client:
            assert answered_otherwise(operations, client, owner, 401) == {}


def test_an_accounts_things_do_not_exist_for_anyone_else(server, operations, owner):
    administrative = [each for each in operations if ADMINISTRATIVE.fullmatch(str(each))]
    ordinary = [each for each in operations if each not in administrative]
    by_id = [each for each in ordinary if each.collection and str(each) not in OWN_NAMESPACE]
    lists = [each for each in ordinary if each.method == "GET" and not each.collection]
    stranger = new_account(server, credit_usd=1)
    neighbour = owner.account.new_key(project_id="default")
    before = owner.state()

    for caller in [stranger, owner.account]:
        assert answered_otherwise(administrative, caller.api, owner, 403) == {}
    # An admin is a stranger too.
    for client in [stranger.api, server.api]:
        assert answered_otherwise(by_id, client, owner, 404) == {}
        for each in lists:
            status, text = each.send(client, owner)
            assert status == 200 and not [thing for thing in owner.things.values() if thing in text], each
        for route, field, collection in [
            ("/sandboxes", "snapshot_id", "snapshots"),
            ("/sandboxes", "project_id", "projects"),
            ("/sandboxes", "image", "images"),
            ("/keys", "project_id", "projects"),
            ("/keys", "sandbox_id", "sandboxes"),
        ]:
            refused(client.post(route, json={field: owner.things[collection]}), 404)
    assert stranger.get("/usage")["sandbox_seconds"] == 0
    for each in operations:
        if str(each) in OWN_NAMESPACE:
            assert each.send(stranger.api, owner)[0] == 200

    # Images and registries belong to the whole account; the rest is closed to its other projects.
    of_the_project = [each for each in by_id if each.collection not in ("images", "registries")]
    assert answered_otherwise(of_the_project, neighbour.api, owner, 403, 404) == {}
    changing_images = [each for each in by_id if each.collection == "images" and each.method != "GET"]
    assert answered_otherwise(changing_images, neighbour.api, owner, 403) == {}
    assert owner.state() == before

    # The same requests find their target when the owner sends them, so the refusals above were about access.
    assert not_reached(by_id, owner.account.api, server.api, owner) == {}


def test_a_key_for_one_sandbox_works_there_and_cannot_lift_its_limits(server, operations, owner):
    work = [each for each in operations if WORK.fullmatch(str(each))]
    rest = [each for each in operations if each not in work]
    agent = owner.account.new_key(sandbox_id=owner.sandbox.id)
    sibling = owner.account.create(project_id=owner.things["projects"])
    other_agent = owner.account.new_key(sandbox_id=sibling.id)
    before = owner.state()

    assert answered_otherwise(rest, agent.api, owner, 403) == {}
    assert answered_otherwise(work, other_agent.api, owner, 404) == {}
    assert owner.state() == before

    assert not_reached(work, agent.api, other_agent.api, owner) == {}
    assert agent.get(owner.sandbox.path)["end_reason"] == "destroyed"
