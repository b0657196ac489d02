"""Groups: members reach each other by name, nothing else does, and a group is forked or destroyed as a whole."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from clients.cli import logged_in
from harness import Sandbox, ok, until
from harness.accounts import clear_account, new_account, refused
from harness.images import Layout, busybox, entry, folder, layer, load
from harness.waiting import STALL

one_backend = pytest.mark.one_backend
OFFLINE = {"default": "deny"}

# It speaks first, as a mail or MySQL server does, and then answers each line with how many it has had in all.
GREETER = r"""
use IO::Socket::INET;
my $listener = IO::Socket::INET->new(LocalAddr => $ARGV[0], Listen => 16, ReuseAddr => 1) or die $!;
$SIG{PIPE} = "IGNORE";
open my $ready, ">", "listening";
my $count = 0;
while (1) {
    my $client = $listener->accept or next;
    print $client "$ARGV[1] $count\n";
    print $client ++$count, "\n" while <$client>;
}
"""


def greet(sandbox, word, address="127.0.0.1"):
    sandbox.write("greeter.pl", GREETER)
    sandbox.exec(argv=["perl", "greeter.pl", f"{address}:7000", word], background=True)
    sandbox.run("until [ -e listening ]; do sleep 0.05; done")
    return sandbox


def greeting(sandbox, host):
    """The first word from port 7000 of the host, or nothing if that cannot be reached."""
    return sandbox.exec(f"read -r word _ < /dev/tcp/{host}/7000 && echo $word")["stdout"].strip()


def fork(server, group, name, **body):
    copies = ok(server.api.post(f"/groups/{group}/fork", json={"name": name, **body}), 201)["data"]
    return [Sandbox(server, each) for each in copies]


@pytest.mark.slow("qemu")
def test_members_reach_each_other_by_name_with_the_internet_denied(server):
    app = server.create(group="shop", hostnames=["app"], network=OFFLINE)
    assert app.exec("getent hosts db")["exit_code"] != 0
    db = server.create(group="shop", hostnames=["DB", "my_service", "api.internal.", "db"], network=OFFLINE)
    assert (db.created["group"], db.created["hostnames"]) == ("shop", ["db", "my_service", "api.internal"])
    greet(db, "from-db", "db")
    greet(app, "from-app", "0.0.0.0")

    assert [greeting(app, name) for name in ["db", "my_service", "API.internal"]] == ["from-db"] * 3
    assert [greeting(db, name) for name in ["app", "db"]] == ["from-app", "from-db"]

    def reasons():
        return [each["reason"] for each in ok(app.request("GET", "/network/log"))["data"] if each["port"] == 7001]

    app.run(": < /dev/tcp/db/7001")
    until(lambda: reasons() == ["nothing is listening on port 7001"], reasons)

    # A change of the rules must not lose the group.
    ok(app.request("PUT", "/network", json={"deny": ["*"]}))
    db.post("/pause")
    assert greeting(app, "db") == "from-db"
    assert db.get()["status"] == "running"


@one_backend
def test_a_connection_to_a_new_member_waits_for_its_server(server):
    app, db = server.create(group="shop"), server.create(group="shop", hostnames=["db"])
    script = "until : </dev/tcp/db/7000; do :; done; exec 3<>/dev/tcp/db/7000; echo early >&3; touch sent"
    app.exec(f"{script}; head -n 2 <&3 >draft; mv draft heard", background=True)
    app.run("until [ -e sent ]; do sleep 0.05; done")

    greet(db, "late")

    assert app.run("until [ -e heard ]; do sleep 0.05; done; cat heard") == "late 0\n1"


@one_backend
def test_nothing_outside_the_project_and_group_reaches_a_member(server):
    user = new_account(server, credit_usd=5)
    ok(user.api.post("/projects", json={"name": "other"}))
    db = greet(user.create(group="shop", hostnames=["db"]), "private")
    app = user.create(group="shop", network=OFFLINE)
    address = app.run("getent hosts db").split()[0]
    assert greeting(app, address) == "private"

    # These two hold the address that the name had.
    [child] = app.fork()
    revived = user.create(snapshot_id=app.post("/snapshots")["id"])
    assert [(each.created["group"], each.created["hostnames"]) for each in [child, revived]] == [(None, [])] * 2
    outsiders = [child, revived, user.create(group="blog", network=OFFLINE)]
    outsiders += [user.create(group="shop", project_id="other", network=OFFLINE)]
    outsiders += [server.create(group="shop", network=OFFLINE)]
    for outsider in outsiders:
        assert (greeting(outsider, "db"), greeting(outsider, address)) == ("", "")

    assert [each["id"] for each in user.get("/groups/shop")["sandboxes"]] == [db.id, app.id]
    first = user.get("/groups", limit=2)
    rest = user.get("/groups", starting_after=first["next_cursor"])
    assert [each["name"] for each in first["data"] + rest["data"]] == ["blog", "shop", "shop"]

    ok(user.api.delete("/groups/shop"))
    assert [each.get()["end_reason"] for each in [db, app, *outsiders]] == ["destroyed"] * 2 + [None] * 5
    refused(user.api.get("/groups/shop"), 404, "shop")
    clear_account(server, user.id)


@one_backend
def test_bad_input_names_its_cause_and_starts_nothing(server):
    def create(**body):
        return server.api.post("/sandboxes", json=body)

    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(lambda _: create(group="shop", hostnames=["db"]), range(4)))
    [winner] = [reply.json()["id"] for reply in replies if reply.status_code == 201]
    for reply in replies:
        if reply.status_code != 201:
            refused(reply, 409, '"db" is taken', winner)

    for group in ["", "a b", "a/b", "-a", "..", "x" * 64, "é"]:
        refused(create(group=group), 400, "group must be")
    for name in ["", "a b", "db:5432", "10.0.0.1", "*.db", "a..b", "x" * 64, "localhost", "app.localhost"]:
        refused(create(group="shop", hostnames=[name]), 400, "hostnames")
    refused(create(group="shop", hostnames=[f"host{n}" for n in range(17)]), 400, "at most 16")
    refused(create(hostnames=["db"]), 400, "must go with a group")
    for missing in ["none", "a%00b"]:
        refused(server.api.post(f"/groups/{missing}/fork", json={"name": "copy"}), 404, "no group")
        refused(server.api.delete(f"/groups/{missing}"), 404, "no group")
    refused(server.api.post("/groups/shop/fork", json={"name": "shop"}), 409, "exists already")
    refused(server.api.post("/groups/shop/fork", json={"name": "a b"}), 400, "name must be")
    refused(server.api.post("/groups/shop/fork", json={"name": "copy", "ttl_seconds": 0}), 400, "ttl_seconds")
    assert [each["id"] for each in ok(server.api.get("/sandboxes"))["data"]] == [winner]

    ok(server.api.delete(f"/sandboxes/{winner}"))
    assert ok(create(group="shop", hostnames=["db"]))["hostnames"] == ["db"]


# It talks to the greeter without a pause. At each new connection it notes the count that it last heard, and the
# count that the greeter has.
TALKER = r"""
use IO::Socket::INET;
$SIG{PIPE} = "IGNORE";
my $heard = 0;
while (1) {
    select undef, undef, undef, 0.02;
    my $db = IO::Socket::INET->new("db:7000") or next;
    my ($has) = <$db> =~ /(\d+)\n/ or next;
    open my $notes, ">>", "notes"; print $notes "$heard $has\n"; close $notes;
    $heard = $has;
    $heard = $1 while print($db "next\n") && <$db> =~ /(\d+)\n/;
}
"""


@pytest.mark.slow("qemu")
def test_a_fork_of_a_group_is_from_one_instant(server):
    def notes(sandbox, count):
        lines = sandbox.run(f'until [ "$(cat notes | wc -l)" -ge {count} ]; do sleep 0.05; done; cat notes')
        return [tuple(map(int, line.split())) for line in lines.splitlines()]

    db = greet(server.create(group="first", hostnames=["db"]), "db")
    app = server.create(group="first", hostnames=["app"])
    app.exec(argv=["perl", "-e", TALKER], background=True)
    notes(app, 1)

    copies = fork(server, "first", "second", ttl_seconds=600)

    shown = [(each.created["parent_id"], each.created["group"], each.created["hostnames"]) for each in copies]
    assert shown == [(db.id, "second", ["db"]), (app.id, "second", ["app"])]
    for talker in [app, copies[1]]:
        heard, has = notes(talker, 2)[1]
        # One line may have been on its way. Saved one after the other, the two would be hundreds apart.
        assert heard > 0 and has - heard in (0, 1)


@one_backend
def test_a_paused_member_is_copied_and_stays_paused_and_a_retry_makes_no_second_copy(server):
    db = greet(server.create(group="first", hostnames=["db"]), "kept")
    server.create(group="first")
    db.post("/pause")
    request = {"json": {"name": "second"}, "headers": {"idempotency-key": db.id}}

    made = ok(server.api.post("/groups/first/fork", **request), 201)["data"]

    again = ok(server.api.post("/groups/first/fork", **request), 200)["data"]
    assert [each["id"] for each in again] == [each["id"] for each in made]
    assert greeting(Sandbox(server, made[1]), "db") == "kept"
    assert db.get()["status"] == "paused"


@one_backend
def test_a_fork_that_passes_the_accounts_limit_makes_no_copy(server):
    user = new_account(server, credit_usd=5, limits={"max_sandboxes": 3})
    members = [user.create(group="first") for _ in range(2)]

    refused(user.api.post("/groups/first/fork", json={"name": "second"}), 429, "max_sandboxes")

    assert {each["id"] for each in user.get("/sandboxes", include_deleted=True)["data"]} == {m.id for m in members}
    clear_account(server, user.id)


@one_backend
@pytest.mark.slow
def test_members_do_not_keep_each_other_awake_for_ever(server):
    # With equal terms both could pause at once, and neither would wake the other.
    terms, options = {"one": STALL, "other": 2 * STALL - 3}, {"group": "chatty", "on_deadline": "pause"}
    members = [greet(server.create(hostnames=[name], ttl_seconds=terms[name], **options), name) for name in terms]
    for member, peer in zip(members, ["other", "one"], strict=True):
        member.exec(f"while sleep 0.1; do read -r _ < /dev/tcp/{peer}/7000; done", background=True)

    until(lambda: {each.get()["pause_reason"] for each in members} == {"deadline"}, "both to stay paused")

    assert members[0].get()["running_seconds"] > 1.5 * STALL, "the other has woken it for a second term"
    assert greeting(members[0], "other") == "other"


@one_backend
def test_a_group_outlives_a_kill_and_a_restart_of_the_server(new_server):
    server = new_server(on_shutdown="pause")
    db = greet(server.create(group="shop", hostnames=["db"]), "still-here")
    app = server.create(group="shop", network=OFFLINE)
    address = app.run("getent hosts db").split()[0]

    for end in [server.kill, server.stop]:
        end()
        server.start()
        assert (greeting(app, address), greeting(app, "db")) == ("still-here", "still-here")

    assert db.get()["status"] == "running"
    server.destroy_all()


@one_backend
def test_the_command_line_makes_lists_forks_and_destroys_groups(server, tmp_path):
    cli = logged_in(server, tmp_path)
    first = cli("create", "--group", "shop", "--hostname", "db", "--hostname", "cache", "--on-deadline", "pause")
    assert re.search(r"Group +shop\nHost names +db, cache\n", cli("get", first))
    assert '--hostname: "a b" is not' in cli.refused("create", "--group", "shop", "--hostname", "a b")

    [copy] = cli.json("group", "fork", "shop", "trial", "--ttl", "30d")

    assert (copy["on_deadline"], copy["timeout_minutes"]) == ("pause", 30 * 24 * 60)
    assert re.findall(r"(\w+) +1 +db,cache", cli("group", "ls")) == ["shop", "trial"]
    assert copy["id"] in cli("group", "get", "trial")
    assert cli("group", "rm", "shop") == "shop"
    assert cli("ls", "--quiet") == copy["id"]


def postgres_layer():
    """This machine's PostgreSQL with its libraries, so that the test downloads nothing."""
    home = max(Path("/usr/lib/postgresql").iterdir(), key=lambda version: int(version.name))
    programs = [home / name for name in ["bin/initdb", "bin/postgres", "lib/plpgsql.so", "lib/dict_snowball.so"]]
    linked = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=True).stdout
    files = {*programs, *map(Path, re.findall(r"(/\S+) \(0x", linked)), Path("/usr/share/zoneinfo/UTC")}
    files |= {path for path in Path("/usr/share/postgresql", home.name).rglob("*") if path.is_file()}
    entries = [entry(str(path).lstrip("/"), path.read_bytes(), mode=0o755) for path in sorted(files)]
    return home / "bin", layer(folder("data", uid=1234, mode=0o700), *entries)


# A guest book that keeps one connection to PostgreSQL open, and makes another when that breaks.
WEB_APP = r"""
import json, socket, struct
from http.server import BaseHTTPRequestHandler, HTTPServer

def exchange(request):
    database.write(request)
    database.flush()
    rows = []
    while True:
        kind, length = struct.unpack("!cI", database.read(5))
        body = database.read(length - 4)
        assert kind != b"E", body
        if kind == b"D":
            rows.append(body[6:].decode())
        if kind == b"Z":
            return rows

def framed(body):
    return struct.pack("!I", len(body) + 4) + body

def query(sql):
    global database
    try:
        exchange(b"Q" + framed(b"SELECT 1\0"))
    except (NameError, OSError, struct.error):
        database = socket.create_connection(("db", 5432)).makefile("rwb")
        exchange(framed(b"\0\3\0\0user\0app\0database\0postgres\0\0"))
    return exchange(b"Q" + framed(sql.encode() + b"\0"))

class Book(BaseHTTPRequestHandler):
    def do_GET(self):
        query("CREATE TABLE IF NOT EXISTS guests (id serial, name text)")
        if self.path[1:].isalpha():
            query(f"INSERT INTO guests (name) VALUES ('{self.path[1:]}')")
        body = json.dumps(query("SELECT name FROM guests ORDER BY id")).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

HTTPServer(("127.0.0.1", 8000), Book).serve_forever()
"""


@pytest.mark.slow
def test_a_web_app_and_postgresql_are_forked_as_a_group_and_the_copies_diverge(server, tmp_path):
    def sign(sandbox, name=""):
        return json.loads(sandbox.fetch(f"{sandbox.expose(8000)}/{name}").raise_for_status().text)

    programs, files = postgres_layer()
    load(server.api, Layout(tmp_path / "layout").of(busybox(), files, Env=[f"PATH={programs}:/bin"], User="app"), "pg")
    db = server.create(image="pg", group="main", hostnames=["db"], network=OFFLINE)
    db.run("initdb --no-sync --no-locale --auth trust /data")
    db.exec("exec postgres -D /data -k /tmp", background=True)
    app = server.create(group="main", network=OFFLINE)
    app.write("app.py", WEB_APP)
    app.serve("exec python3 app.py", 8000)
    assert sign(app, "before") == ["before"]

    [_, left], [_, right] = fork(server, "main", "left"), fork(server, "main", "right")

    for sandbox, name in [(app, "main"), (left, "left"), (right, "right")]:
        assert sign(sandbox, name) == ["before", name]
    ok(server.api.delete("/groups/main"))
    assert [sign(left), sign(right)] == [["before", "left"], ["before", "right"]]
    server.destroy_all()
    ok(server.api.delete("/images/pg"))
