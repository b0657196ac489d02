"""Accounts, keys, projects, credit and limits. None of this depends on the backend."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Sandbox, binary, database, ok, until
from harness.accounts import Caller, clear_account, new_account, refused
from harness.ingress import Ingress

pytestmark = pytest.mark.one_backend

# What the default size costs, in millionths of a dollar.
PER_SECOND = 25


@pytest.fixture
def account(server):
    """Makes accounts on the shared server, with a dollar each unless told otherwise."""
    made = []

    def make(credit_usd=1, **limits):
        made.append(new_account(server, credit_usd=credit_usd, limits=limits))
        return made[-1]

    yield make
    for each in made:
        clear_account(server, each.id)


def micros(usd):
    return round(usd * 1e6)


def credit(caller):
    return micros(caller.get("/account")["credit_usd"])


def ids(caller, route, **params):
    return [thing["id"] for thing in caller.get(route, **params)["data"]]


def test_a_create_and_an_extension_reserve_their_time_and_a_destroy_returns_the_rest(account):
    user = account()
    sandbox = user.create(timeout_minutes=60)
    assert credit(user) == 1_000_000 - 3600 * PER_SECOND
    sandbox.post("/extend", additional_minutes=10)
    assert credit(user) == 1_000_000 - 4200 * PER_SECOND
    assert 0 < micros(user.get("/usage")["reserved_usd"]) <= 4200 * PER_SECOND

    ended = sandbox.destroy()
    cost = ended["running_seconds"] * PER_SECOND
    assert micros(ended["cost_usd"]) == cost > 0
    usage = user.get("/usage", days=2)
    assert (micros(usage["credit_usd"]), micros(usage["spent_usd"])) == (1_000_000 - cost, cost)
    assert (usage["sandbox_seconds"], usage["reserved_usd"], usage["recent"]) == (ended["running_seconds"], 0, [ended])
    assert len(usage["daily"]) == 2 and sum(micros(day["spent_usd"]) for day in usage["daily"]) == cost
    assert ended["deleted_at"][:10] in [day["date"] for day in usage["daily"]]

    entries = user.get("/ledger")["data"][::-1]
    assert [(entry["kind"], entry["amount_micro_usd"]) for entry in entries] == [
        ("grant", 1_000_000),
        ("reserve", -3600 * PER_SECOND),
        ("reserve", -600 * PER_SECOND),
        ("refund", 4200 * PER_SECOND - cost),
    ]
    assert user.get("/ledger", limit=1, starting_after="3")["data"] == [entries[1]]


def test_too_little_credit_is_refused_with_the_price_and_a_grant_mends_it(server, account):
    user = account(credit_usd=0.05)
    refused(user.api.post("/sandboxes", json={"timeout_minutes": 60}), 402, "0.09", "0.05")
    assert ids(user, "/sandboxes", include_deleted=True) == []
    sandbox = user.create()
    refused(sandbox.request("POST", "/extend", json={"additional_minutes": 60}), 402)
    refused(sandbox.request("POST", "/fork", json={"count": 2}), 402, "0.045")
    assert (credit(user), sandbox.get()["expires_at"]) == (27_500, sandbox.created["expires_at"])

    grants = f"/admin/accounts/{user.id}/credit"
    refused(server.api.post(grants, json={"credit_usd": -1}), 400, "credit_usd")
    assert ok(server.api.post(grants, json={"credit_usd": 0.0625, "note": "more"}))["credit_usd"] == 0.09
    sandbox.post("/extend", additional_minutes=60)
    assert credit(user) == 0


def test_paused_time_is_free(account):
    user = account()
    sandbox = user.create()
    at_pause = sandbox.post("/pause")
    clock = user.create()
    until(lambda: clock.get()["running_seconds"] > 2, "two seconds to pass")
    assert sandbox.destroy()["cost_usd"] == at_pause["cost_usd"]


def test_an_unmetered_account_has_usage_but_no_credit(server, sandbox):
    own = ok(server.api.get("/account"))
    assert (own["credit_usd"], own["current_key"]["admin"], own["active_sandboxes"]) == (None, True, 1)
    assert own["sandbox_seconds"] > 0 and own["recent"][0]["id"] == sandbox.id
    refused(server.api.post(f"/admin/accounts/{own['id']}/credit", json={"credit_usd": 1}), 409, "unmetered")


def test_a_crowd_of_creates_gets_exactly_the_room_that_the_account_has(account):
    user = account(max_sandboxes=5)
    with ThreadPoolExecutor(40) as threads:
        replies = list(threads.map(lambda _: user.api.post("/sandboxes"), range(200)))
    refusals = [reply for reply in replies if reply.status_code != 201]
    assert len(refusals) == 195
    for reply in refusals:
        refused(reply, 429, "max_sandboxes = 5")
        assert int(reply.headers["retry-after"]) > 0
    assert len(ids(user, "/sandboxes", include_deleted=True)) == 5
    assert credit(user) == 1_000_000 - 5 * 900 * PER_SECOND

    first, second, *_ = (Sandbox(user, reply.json()) for reply in replies if reply.status_code == 201)
    first.destroy()
    refused(second.request("POST", "/fork", json={"count": 2}), 429, "max_sandboxes")
    second.fork()


def test_the_lifetime_limit_counts_extensions_and_shortens_the_default(account):
    user = account(max_lifetime_seconds=600)
    refused(user.api.post("/sandboxes", json={"ttl_seconds": 601}), 403, "max_lifetime_seconds")
    sandbox = user.create()
    assert sandbox.created["timeout_minutes"] == 10
    refused(sandbox.request("POST", "/extend", json={"additional_seconds": 1}), 403, "max_lifetime_seconds")
    refused(sandbox.request("POST", "/fork", json={"ttl_seconds": 601}), 403, "max_lifetime_seconds")


def test_without_root_access_no_spelling_of_root_works_until_an_admin_allows_it(server, account):
    user = account(allow_root=False)
    refused(user.api.post("/sandboxes", json={"user": "root"}), 403, "allow_root")
    sandbox = user.create()
    for root in ["root", "0", "00", "+0", " root", "0:1000", "user:root"]:
        refused(sandbox.request("POST", "/exec", json={"command": "id", "user": root}), 403, "allow_root")
    refused(sandbox.request("GET", "/files", params={"path": "/etc/shadow", "user": "root"}), 403, "allow_root")
    assert sandbox.run("whoami") == "user"

    ok(server.api.patch(f"/admin/accounts/{user.id}", json={"limits": {"allow_root": True}}))
    assert sandbox.run("whoami", user="root") == "root"


def test_snapshots_count_against_stored_bytes_until_they_are_deleted(server, account):
    user = account()
    sandbox = user.create()
    # Memory, so that the snapshot dwarfs the sandbox's own files, which count too from whenever they are measured.
    sandbox.run("head -c 48M /dev/urandom >/dev/shm/held")
    snapshot = sandbox.post("/snapshots")
    stored = user.get("/account")["stored_bytes"]
    assert stored >= snapshot["size_bytes"] > 0
    limit = {"max_stored_bytes": stored + snapshot["size_bytes"] // 2}
    ok(server.api.patch(f"/admin/accounts/{user.id}", json={"limits": limit}))

    refused(sandbox.request("POST", "/snapshots"), 429, "max_stored_bytes")
    assert ids(user, "/snapshots") == [snapshot["id"]]
    ok(user.api.delete(f"/snapshots/{snapshot['id']}"))
    sandbox.post("/snapshots")


def test_the_request_rate_is_per_account_and_says_when_to_come_back(account):
    user, other = account(max_requests_per_minute=3), account()
    second_key = user.new_key()
    for caller in [user, second_key]:
        caller.get("/sandboxes")
    reply = second_key.api.get("/sandboxes")
    refused(reply, 429, "max_requests_per_minute = 3")
    assert 1 <= int(reply.headers["retry-after"]) <= 20
    other.get("/sandboxes")


def test_an_admin_lists_and_changes_accounts_and_sees_the_host(server, account, backend):
    older, newer = account(max_sandboxes=1), account()
    page = ok(server.api.get("/admin/accounts", params={"limit": 1}))
    assert [each["id"] for each in page["data"]] == [newer.id] and "key" not in page["data"][0]
    assert ok(server.api.get("/admin/accounts", params={"starting_after": newer.id}))["data"][0]["id"] == older.id

    changes = {"name": "renamed", "limits": {"max_stored_bytes": None}}
    changed = ok(server.api.patch(f"/admin/accounts/{older.id}", json=changes))
    assert (changed["name"], changed["limits"]) == ("renamed", {**older.details["limits"], "max_stored_bytes": None})
    for field, body in [
        ("name", {}),
        ("name", {"name": " "}),
        ("credit_usd", {"name": "a", "credit_usd": -1}),
        ("credit_usd", {"name": "a", "credit_usd": 1e300}),
        ("max_requests_per_minute", {"name": "a", "limits": {"max_requests_per_minute": 0}}),
    ]:
        refused(server.api.post("/admin/accounts", json=body), 400, field)

    older.create()
    # A cluster answers for one node, and either may have got the sandbox.
    queries = [{"node": name} for name in server.nodes()] if isinstance(server, Ingress) else [{}]
    hosts = [ok(server.api.get("/admin/host", params=query)) for query in queries]
    assert sum(host["running_sandboxes"] for host in hosts) == 1
    for host in hosts:
        assert (host["backend"], host["paused_sandboxes"]) == (backend, 0)
        assert host["memory_available_mib"] > 0 and host["max_sandboxes"] > 0


def test_a_key_stops_working_once_revoked_or_expired(account):
    user = account()
    lasting, brief = user.new_key(name="laptop"), user.new_key(ttl_seconds=1)
    shown = lasting.get("/account")["current_key"]
    assert shown == {name: value for name, value in lasting.details.items() if name != "key"}
    assert shown in user.get("/keys")["data"] and lasting.key.endswith(shown["hint"])

    ok(user.api.delete(f"/keys/{lasting.id}"))
    refused(lasting.api.get("/account"), 401)
    until(lambda: brief.api.get("/account").status_code == 401, "the key to expire")
    assert ids(user, "/keys") == [user.get("/account")["current_key"]["id"]]


def test_a_key_that_is_revoked_while_its_request_arrives_changes_nothing(account):
    user = account()
    sandbox = user.create()

    def slow_body(key):
        yield b"{"
        time.sleep(0.5)  # Nothing shows that the server has let the request in.
        ok(user.api.delete(f"/keys/{key.id}"))
        yield b"}"

    maker, uploader = user.new_key(), user.new_key()
    refused(maker.api.post("/keys", content=slow_body(maker)), 401, "revoked")
    upload = f"/sandboxes/{sandbox.id}/files/raw?path=late"
    refused(uploader.api.put(upload, content=slow_body(uploader)), 401, "revoked")
    assert len(ids(user, "/keys")) == 1
    sandbox.run("test ! -e late")


def test_the_configured_admin_key_cannot_be_revoked(server):
    own = ok(server.api.get("/account"))["current_key"]
    refused(server.api.delete(f"/keys/{own['id']}"), 409, "SANDLOT_ADMIN_KEY")


def test_a_new_account_is_told_when_its_first_key_expires(server):
    admin = Caller(server, ok(server.api.post("/keys", json={"admin": True, "ttl_seconds": 3600})))
    made = ok(admin.api.post("/admin/accounts", json={"name": "brief"}), 201)
    assert made["expires_at"] == admin.details["expires_at"]


def test_a_key_cannot_make_or_revoke_one_that_outlives_or_outranks_it(server, account):
    user = account()
    hour = user.new_key(ttl_seconds=3600)
    refused(hour.api.post("/keys", json={"ttl_seconds": 3601}), 403, "outlives")
    assert hour.new_key().details["expires_at"] == hour.details["expires_at"]
    refused(hour.api.delete(f"/keys/{hour.details['created_by']}"), 403, "outlives")
    refused(user.api.post("/keys", json={"admin": True}), 403, "admin")

    ordinary = Caller(server, ok(server.api.post("/keys")))
    refused(ordinary.api.get("/admin/accounts"), 403, "admin")
    refused(ordinary.api.delete(f"/keys/{ordinary.details['created_by']}"), 403, "admin")
    # Nor by way of a new key for its own account.
    brief_admin = Caller(server, ok(server.api.post("/keys", json={"admin": True, "ttl_seconds": 3600})))
    reissued = ok(brief_admin.api.post(f"/admin/accounts/{brief_admin.get('/account')['id']}/keys"))
    assert (reissued["expires_at"], reissued["admin"]) == (brief_admin.details["expires_at"], False)


def test_a_project_key_sees_and_makes_only_what_is_in_its_project(account):
    user = account()
    project = ok(user.api.post("/projects", json={"name": "ci"}), 201)
    refused(user.api.post("/projects", json={"name": "ci"}), 409, "ci")
    limited = user.new_key(project_id="ci")
    outside, inside = user.create(), limited.create()

    assert inside.created["project_id"] == project["id"] != outside.created["project_id"]
    assert ids(limited, "/sandboxes") == ids(user, "/sandboxes", project_id="ci") == [inside.id]
    assert ids(user, "/sandboxes") == [inside.id, outside.id]
    assert [each["id"] for each in limited.get("/usage")["recent"]] == [inside.id]
    assert (ids(limited, "/projects"), ids(limited, "/keys")) == ([project["id"]], [limited.id])
    assert limited.new_key().details["project_id"] == project["id"]
    for route in ["/sandboxes", "/keys"]:
        refused(limited.api.post(route, json={"project_id": "default"}), 404, "project")
    refused(limited.api.post("/projects", json={"name": "another"}), 403, "limited")

    refused(user.api.delete("/projects/default"), 409, "default")
    refused(user.api.delete("/projects/ci"), 409, "sandboxes")
    inside.destroy()
    ok(user.api.delete("/projects/ci"))
    refused(limited.api.get("/sandboxes"), 401)
    assert ok(user.api.post("/projects", json={"name": "ci"}))["id"] != project["id"]


def test_idempotency_keys_of_two_accounts_do_not_meet(account):
    replies = [account().api.post("/sandboxes", headers={"idempotency-key": "same"}) for _ in range(2)]
    assert len({ok(reply, 201)["id"] for reply in replies}) == 2


def test_the_first_key_is_shown_once_no_key_is_stored_and_root_can_recover_one(new_server):
    server = new_server(env={"SANDLOT_ADMIN_KEY": None}, log="debug")
    # The other is in the dashboard's link.
    first, link = dict.fromkeys(re.findall(r"sl_sk_\w+", server.log()))
    server.api = server.client(first)
    user = new_account(server, credit_usd=2.5)
    revoked = user.new_key()
    ok(user.api.delete(f"/keys/{revoked.id}"))

    command = [binary(), "account", "recover", "--data-dir", server.data_dir]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    [recovered] = set(re.findall(r"sl_sk_\w+", printed))
    ok(server.client(recovered).get("/admin/host"))

    server.kill()
    stored = database.stored(server.data_dir)
    assert not [key for key in [first, link, recovered, user.key, revoked.key] if key.encode() in stored]
    server.start()
    assert set(re.findall(r"sl_sk_\w+", server.log())) == {first, link}
    assert server.log().rindex(first) < server.log().rindex("Sandlot is ready")
    assert credit(user) == 2_500_000
    refused(revoked.api.get("/account"), 401)

    # A key in the settings takes the place of the one that was there before, and of no other.
    for key in ["the first configured key", "the second configured key"]:
        server.stop()
        server.env["SANDLOT_ADMIN_KEY"] = f" {key.replace(' ', '-')}\n"
        server.start()
    statuses = [
        server.client(key).get("/admin/host")
        for key in ["the-first-configured-key", "the-second-configured-key", first]
    ]
    assert [reply.status_code for reply in statuses] == [401, 200, 200]
