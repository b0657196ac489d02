"""E2B's network rules and secrets, against the test hosts."""

import secrets

import pytest

from harness import ok
from harness.e2b import create, door, own
from harness.hosts import FIRST, SECOND
from harness.outbound import curl, greeting

pytest_plugins = ["harness.outbound"]
pytestmark = pytest.mark.one_backend


def test_what_is_allowed_wins_over_what_is_denied_and_an_update_replaces_both(isolated):
    api = door(isolated, isolated.key)
    made = create(api, allow_internet_access=False)
    sandbox, route = own(isolated, made), f"/sandboxes/{made['sandboxID']}"

    def reached():
        return [greeting(sandbox, host) for host in ["first.test", "second.test"]]

    assert reached() == [None, None]
    for rules, expected in [
        ({"allowOut": [FIRST], "denyOut": [f"{FIRST}/24"]}, [FIRST, None]),
        ({"allowOut": ["second.test"], "denyOut": ["0.0.0.0/0"]}, [None, SECOND]),
        ({}, [FIRST, SECOND]),
    ]:
        ok(api.put(f"{route}/network", json=rules), 204)
        assert reached() == expected
        assert ok(api.get(route))["network"].get("allowOut") == rules.get("allowOut")


def test_a_rule_sets_a_header_from_a_secret_that_the_guest_never_sees(isolated, hosts):
    api, value = door(isolated, isolated.key), secrets.token_hex(16)
    ok(api.post("/secrets", json={"name": "Token", "value": "stale"}), 201)
    ok(api.post("/secrets", json={"name": "token", "value": "twice"}), 409)
    secret = ok(api.post("/secrets/token", json={"value": value}))
    assert secret["currentVersion"] == 2
    headers = {"Authorization": f"Bearer {secret['placeholder']}", "X-Plain": "1"}
    network = {"rules": {"first.test": [{"transform": {"headers": headers}}]}}
    made = create(api, network=network)
    sandbox = own(isolated, made)

    assert curl(sandbox, "-H", "X-Plain: mine", "https://first.test/") == FIRST
    assert (hosts.requests[-1].headers["authorization"], hosts.requests[-1].headers["x-plain"]) == (
        f"Bearer {value}",
        "1",
    )
    assert curl(sandbox, "https://second.test/") and "authorization" not in hosts.requests[-1].headers
    shown = [sandbox.run("env"), api.get(f"/sandboxes/{made['sandboxID']}").text, api.get("/secrets").text]
    assert value not in "".join(shown)
    ok(api.delete("/secrets/token"), 204)
    assert "token" in ok(api.post("/sandboxes", json={"templateID": "base", "network": network}), 400)["message"]
