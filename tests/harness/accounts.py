"""Callers other than the admin."""

from harness.sandbox import Sandbox, ok


def refused(response, status, *words):
    """The message of a reply that must be this error, and must hold these words."""
    body = ok(response, status)
    assert body["request_id"]
    for word in words:
        assert word in body["error"]["message"], body
    return body["error"]["message"]


class Caller:
    """Whoever holds one key. `details` is the reply that showed the key: an account or a key."""

    def __init__(self, server, details):
        self.server = server
        self.details = details
        self.id = details["id"]
        self.key = details["key"]
        self.api = server.client(self.key)

    def get(self, path, **params):
        return ok(self.api.get(path, params=params))

    def create(self, **body):
        return Sandbox(self, ok(self.api.post("/sandboxes", json=body), 201))

    def new_key(self, **body):
        return Caller(self.server, ok(self.api.post("/keys", json=body), 201))


def new_account(server, name="test", **body):
    return Caller(server, ok(server.api.post("/admin/accounts", json={"name": name, **body}), 201))


def clear_account(server, account_id):
    """Removes the account's sandboxes, snapshots and volumes, whatever has become of its keys and limits."""
    path = f"/admin/accounts/{account_id}"
    ok(server.api.patch(path, json={"limits": {"max_requests_per_minute": None}}))
    caller = Caller(server, ok(server.api.post(f"{path}/keys")))
    with caller.api:
        for route in ["/sandboxes", "/snapshots", "/volumes"]:
            while things := caller.get(route, limit=100)["data"]:
                for thing in things:
                    ok(caller.api.delete(f"{route}/{thing['id']}"))
