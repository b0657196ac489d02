"""The local-sandbox routes, with the smallest real servers."""

import gzip
import os
import subprocess
import sys
import tarfile
import uuid
from datetime import datetime

import pytest

from clients.cli import logged_in
from harness import Server, ok, until
from harness.server import ROOT
from harness.web import unanswered
from local.client import BUILD_SECONDS, acquire, archive, download, keyless, request

pytestmark = pytest.mark.timeout(BUILD_SECONDS)
one_backend = pytest.mark.one_backend

SERVERS = ["filesystem", "localmemory"]
NOBODY = "00000000-0000-4000-8000-000000000000"


@pytest.fixture
def local(server):
    return acquire(server, SERVERS)


def remember(local, name):
    entity = {"name": name, "entityType": "thing", "observations": []}
    return local.call("localmemory", "create_entities", entities=[entity])


def lifetime(local):
    sandbox = local.sandbox.get()
    if sandbox["expires_at"] is None:
        return None
    return (datetime.fromisoformat(sandbox["expires_at"]) - datetime.fromisoformat(sandbox["ready_at"])).total_seconds()


def execute(local, name, files):
    url = ok(local.request("POST", "/execution-upload-url", json={"execution_name": name}))["upload_url"]
    ok(keyless.put(url, content=archive(files)))
    ok(local.request("POST", "/execute", json={"execution_name": name}))


def status(local, name):
    return ok(local.request("GET", "/execution-status", params={"execution_name": name}))["status"]


def logs(local, name, cursor=0):
    return ok(local.request("GET", "/execution-logs", params={"execution_name": name, "cursor": cursor}))


def outcome(local, name):
    until(lambda: status(local, name) != "running", lambda: logs(local, name), 600)
    return logs(local, name)


@pytest.mark.slow("qemu")
def test_a_rollout_is_set_up_worked_on_forked_dumped_reset_and_released(server, local):
    local.initialize({"task/notes.txt": "first"})
    assert local.call("filesystem", "read_text_file", path="/data/task/notes.txt") == "first"
    local.call("filesystem", "write_file", path="/data/answer.txt", content="42")
    (child,) = local.fork()
    remember(child, "only in the child")
    assert set(child.dump()) == {"task/notes.txt", "answer.txt", "memory.json"}
    dump_url = ok(local.request("GET", "/dump"))["download_url"]

    ok(local.request("POST", "/reset"))
    assert ok(local.request("GET"))["servers"] == local.reply["servers"]
    assert local.record()["tool_calls"] == []
    assert local.call("filesystem", "list_directory", path="/data") == ""

    ok(local.request("DELETE"))
    assert "destroyed" in ok(local.request("GET"), 404)["detail"]
    assert "has ended" in ok(keyless.post(local.url("filesystem"), json={}), 404)["error"]["message"]
    assert download(dump_url) == {"task/notes.txt": b"first", "answer.txt": b"42"}
    assert [each["local_sandbox_id"] for each in ok(request(server, "GET"))["local_sandboxes"]] == [child.id]
    ok(child.request("DELETE"))
    assert list((server.data_dir / "local/uploads").iterdir()) == []


@one_backend
def test_a_local_sandbox_is_an_ordinary_sandbox_too(server):
    ordinary = server.create()
    local = acquire(server, [*SERVERS, "filesystem"], test_account_email="Ada@example.org", unknown_field=1)
    assert list(local.servers) == SERVERS
    assert {uuid.UUID(each).version for each in [local.id, *(entry["id"] for entry in local.servers.values())]} == {4}
    assert {entry["status"] for entry in [local.reply, *local.servers.values()]} == {"occupied"}
    assert local.reply["benchmark"] is None and local.servers["filesystem"]["auth_data"] is None
    where_and_who = "echo $PWD $AGENT_WORKSPACE $(whoami) $(git config user.email)"
    assert local.sandbox.run(where_and_who) == "/data /data user ada@example.org"
    ok(local.request("POST", "/reset"))
    assert local.sandbox.run(where_and_who) == "/data /data user ada@example.org"
    assert local.sandbox.exec("test -e /opt/mcp/browser -o -e /opt/mcp/python")["exit_code"] == 1
    assert ok(request(server, "GET"))["total_count"] == 1
    assert "not a local sandbox" in ok(request(server, "GET", f"/{ordinary.id}"), 404)["detail"]
    ok(request(server, "DELETE", f"/{ordinary.id}"), 404)
    assert ordinary.get()["status"] == "running"


@one_backend
def test_the_lifetime_is_two_hours_unless_it_is_given_or_null(server, local):
    others = [acquire(server, SERVERS, ttl_seconds=seconds) for seconds in (None, "60")]
    others += local.fork() + local.fork(ttl_seconds=None)
    assert [lifetime(each) for each in [local, *others]] == [7200, None, 60, 7200, None]


@one_backend
def test_it_is_paid_for_and_private_like_any_sandbox(server, local):
    poor, rich = (
        ok(server.api.post("/admin/accounts", json={"name": uuid.uuid4().hex, "credit_usd": credit}), 201)["key"]
        for credit in (0.01, 5)
    )
    assert "credit" in ok(request(server, "POST", key=poor, json={"server_names": SERVERS}), 402)["detail"]
    ok(request(server, "GET", key="sk_wrong"), 401)
    for method, suffix in [("GET", ""), ("DELETE", ""), ("GET", "/dump"), ("POST", "/reset"), ("POST", "/fork")]:
        ok(request(server, method, f"/{local.id}{suffix}", key=rich), 404)
    theirs = acquire(server, SERVERS, key=rich)
    assert [each["local_sandbox_id"] for each in ok(request(server, "GET", key=rich))["local_sandboxes"]] == [theirs.id]
    with server.client(rich) as api:
        assert ok(api.get("/usage"))["credit_usd"] == pytest.approx(5 - 2 * 0.09, abs=0.01)
        ok(api.post("/catalogue/prepare", json={}), 403)
    ok(theirs.request("DELETE"))


def acquiring(**body):
    return "POST", "", {"json": {"server_names": SERVERS, **body}}


@one_backend
@pytest.mark.parametrize(
    ("call", "place", "kind", "words"),
    [
        (("POST", "", {}), ["body"], "missing", "required"),
        (("POST", "", {"content": b'{"a" 1}'}), ["body", 5], "json_invalid", "JSON"),
        (("POST", "", {"json": {}}), ["body", "server_names"], "missing", "required"),
        (acquiring(server_names=[]), ["body", "server_names"], "too_short", "at least 1"),
        (acquiring(server_names="all"), ["body", "server_names"], "literal_error", "'ALL'"),
        (acquiring(server_names=["git", "nope"]), ["body", "server_names", 1], "enum", "'filesystem'"),
        (acquiring(benchmark="Atlas"), ["body", "benchmark"], "enum", "'MCP_Mark' or 'Toolathlon'"),
        (acquiring(ttl_seconds=59), ["body", "ttl_seconds"], "greater_than_equal", "60"),
        (acquiring(ttl_seconds=86401), ["body", "ttl_seconds"], "less_than_equal", "86400"),
        (acquiring(ttl_seconds="soon"), ["body", "ttl_seconds"], "int_parsing", "integer"),
        (acquiring(test_account_email="a@b\n[core]"), ["body", "test_account_email"], "value_error", "address"),
        (("POST", f"/{NOBODY}/fork", {"json": {"count": 0}}), ["body", "count"], "greater_than_equal", "1"),
        (("GET", f"/{NOBODY}/dump", {"params": {"region": "mars"}}), ["query", "region"], "enum", "'us' or 'asia'"),
        (("DELETE", f"/{NOBODY}", {"params": {"is_ttl": "maybe"}}), ["query", "is_ttl"], "bool_parsing", "boolean"),
        (("GET", f"/{NOBODY}/execution-logs", {}), ["query", "execution_name"], "missing", "required"),
        (
            ("POST", f"/{NOBODY}/execute", {"json": {"execution_name": "../up"}}),
            ["body", "execution_name"],
            "value_error",
            "slash",
        ),
        (
            ("POST", f"/canvas/{NOBODY}/initialize", {"json": {"courses": [{"name": "Sand"}]}}),
            ["body", "courses", 0, "course_code"],
            "missing",
            "required",
        ),
        (
            ("POST", f"/google_cloud/{NOBODY}/initialize", {"json": {"log_buckets": [{"name": 7}]}}),
            ["body", "log_buckets", 0, "name"],
            "string_type",
            "string",
        ),
        (
            ("POST", f"/poste_email_toolathlon/{NOBODY}/initialize", {"json": {"users": {"a@b.c": {"emails": 1}}}}),
            ["body", "users", "a@b.c", "emails"],
            "list_type",
            "list",
        ),
    ],
)
def test_a_validation_error_is_a_422_that_names_its_place(server, call, place, kind, words):
    method, path, options = call
    (fault,) = ok(request(server, method, path, **options), 422)["detail"]
    assert (fault["loc"], fault["type"], "input" in fault) == (place, kind, True)
    assert words in fault["msg"]


@one_backend
def test_a_bad_archive_is_refused_and_leaves_the_workspace_as_it_was(local):
    assert "upload-url" in ok(local.request("POST", "/initialize"), 400)["detail"]
    local.initialize({"kept": "old", "folder/file": "old"})
    whole = archive({"kept": "new", "filler": os.urandom(100_000)})
    huge = tarfile.TarInfo("zeros")
    huge.size = 3 << 30
    for content, code, words in [
        (whole[:50_000], 400, "cut off"),
        (whole[:-4], 400, "cut off"),
        (b"", 400, "empty"),
        (b"PK\x03\x04", 400, "zip"),
        (archive({"kept": "new", "../outside": ""}), 400, "`..`"),
        (gzip.compress(huge.tobuf() + bytes(1 << 20)), 413, "expands past the limit"),
    ]:
        assert words in ok(local.upload(content), code)["detail"]
        ok(local.request("POST", "/initialize"), 400)
    assert local.dump() == {"kept": b"old", "folder/file": b"old"}
    local.initialize({"kept": "new"})
    assert local.dump() == {"kept": b"new", "folder/file": b"old"}


@one_backend
def test_a_url_that_is_altered_or_used_for_another_purpose_is_refused(server, local):
    upload = ok(local.request("POST", "/upload-url"))["upload_url"]
    dump = ok(local.request("GET", "/dump"))["download_url"]
    mcp = local.url("filesystem")
    tokens = [upload.split("/")[-1], dump.split("/")[-1], mcp.split("/")[-2]]
    for method, url, own in zip(["PUT", "GET", "POST"], [upload, dump, mcp], tokens, strict=True):
        altered = own[:60] + ("A" if own[60] != "A" else "B") + own[61:]
        for token in {altered, own[:-1], *tokens} - {own}:
            response = keyless.request(method, url.replace(own, token), content=archive({"file": ""}))
            assert (response.status_code, "not valid" in response.text) == (403, True)
    assert not any(token in server.log() for token in tokens)


@one_backend
def test_a_named_execution_streams_its_log_follows_a_fork_and_exports_its_folder(local):
    script = (
        "import os, pathlib, time\nprint('é began')\ngo = pathlib.Path(os.environ['AGENT_WORKSPACE'], 'go')\n"
        "while not go.exists(): time.sleep(0.02)\npathlib.Path('score').write_text('1')\nexit(go.read_text() or 0)"
    )
    named = {"json": {"execution_name": "eval 1"}}
    ok(local.request("GET", "/execution-status", params=named["json"]), 404)
    url = ok(local.request("POST", "/execution-upload-url", **named))["upload_url"]
    assert "main.py" in ok(keyless.put(url, content=archive({"task/main.py": script})), 400)["detail"]
    assert "no upload" in ok(local.request("POST", "/execute", **named), 400)["detail"]
    ok(keyless.put(url, content=archive({"main.py": script})))
    assert status(local, "eval 1") == "pending"
    ok(local.request("POST", "/execute", **named))
    until(lambda: logs(local, "eval 1") == {"status": "running", "logs": "é began\n", "cursor": 9}, "the first line")
    ok(local.request("POST", "/execute", **named), 409)

    (child,) = local.fork()
    local.sandbox.write("/data/go", "")
    child.sandbox.write("/data/go", "wrong answer")
    assert (outcome(local, "eval 1")["status"], outcome(child, "eval 1")["status"]) == ("completed", "failed")
    assert logs(child, "eval 1", 9)["logs"].startswith("wrong answer\n")
    artifacts = download(ok(local.request("POST", "/export-artifacts", **named))["download_url"])
    assert artifacts == {"main.py": script.encode(), "score": b"1"}
    child.sandbox.write("/data/go", "")
    ok(child.request("POST", "/execute", **named))
    assert outcome(child, "eval 1") == {"status": "completed", "logs": "é began\n", "cursor": 9}


@one_backend
@pytest.mark.slow
def test_a_named_execution_gets_its_python_and_debian_packages(server):
    local = acquire(server, SERVERS, offline=False)
    script = "import os, six\nos.system('hello')\nprint(six.__version__, os.getuid() != 0)"
    execute(local, "init", {"main.py": script, "requirements.txt": "six==1.16.0\r\n", "packages.txt": "hello # a\r\n"})
    ended = outcome(local, "init")
    assert (ended["status"], ended["logs"].splitlines()[-2:]) == ("completed", ["Hello, world!", "1.16.0 True"]), ended


def make_bundle(folder):
    """A repository with two commits, as `folder/tasks.bundle`. Returns the first, which is the same in every run."""
    repository = folder.parents[1] / "repository"
    (repository / "data").mkdir(parents=True)
    moment = "2026-01-01T00:00:00Z"
    env = {"PATH": os.environ["PATH"], "GIT_AUTHOR_DATE": moment, "GIT_COMMITTER_DATE": moment}

    def git(*words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *identity, *words], cwd=repository, env=env, text=True).strip()

    git("init", "--quiet", "--initial-branch=main")
    for version in ["pinned", "later"]:
        (repository / "data/table.csv").write_text(version)
        git("add", ".")
        git("commit", "--quiet", "--message", version)
    git("bundle", "create", "--quiet", folder / "tasks.bundle", "HEAD", "main")
    return git("rev-parse", "HEAD~1")


@one_backend
@pytest.mark.slow
def test_an_operator_adds_a_benchmark_whose_data_is_fetched_at_its_pin_or_else_imported(new_server, tmp_path):
    benchmarks = tmp_path / "catalogue/benchmarks"
    benchmarks.mkdir(parents=True)
    source = f'[[data]]\ncommit = "{make_bundle(benchmarks)}"\n'
    bundled = f'{source}git = "tasks.bundle"\n'
    (benchmarks / "Mine.toml").write_text(
        f'[servers.localmemory]\nstand_in = "changed"\n{bundled}folder = "data"\n{bundled}to = "repos/tasks"\n'
    )
    # The guest's own loopback, where nothing listens.
    (benchmarks / "Lost.toml").write_text(f'{source}git = "http://127.0.0.1:9/data.git"\n')
    (tmp_path / "catalogue/servers").mkdir()
    (tmp_path / "catalogue/servers/git.toml").write_text('unavailable = "it is not wanted here"\n')
    server = new_server(catalogue_dir=benchmarks.parent)
    cli = logged_in(server, tmp_path)
    assert "not wanted here" in ok(request(server, "POST", json={"server_names": ["git"]}), 422)["detail"][0]["msg"]

    refusal = ok(request(server, "POST", json={"server_names": SERVERS, "benchmark": "Lost"}), 503)["detail"]
    assert "`sandlot env import Lost DIRECTORY`" in refusal
    assert "sandlot env import Lost" in cli.refused("env", "prepare", *SERVERS, "--benchmark", "Lost")
    (tmp_path / "empty").mkdir()
    assert "no file" in cli.refused("env", "import", "Lost", "empty")
    assert "MCP_Atlas" in cli.refused("env", "import", "Unknown", "repository")
    cli("env", "import", "Lost", "repository/data")
    listed = {entry["name"]: entry["data"] for entry in cli.json("env", "ls")["benchmarks"]}
    assert (listed["Lost"], listed["Mine"], listed["Toolathlon"]) == ("imported", "fetched", "empty")
    cli("env", "forget", "Lost")
    assert "imported" not in cli("env", "ls")

    before = len(server.log())
    with unanswered(server, "/local-sandbox", {"server_names": SERVERS, "benchmark": "Mine"}):
        until(lambda: "building a set of servers" in server.log()[before:], server.log, BUILD_SECONDS)
    until(lambda: "a set of servers is built" in server.log(), server.log, BUILD_SECONDS)
    assert ok(request(server, "GET"))["total_count"] == 0
    prepared = cli.run("env", "prepare", *SERVERS, "--benchmark", "Mine")
    assert (prepared.stdout, prepared.stderr) == (b"Ready to acquire\n", b"")

    local = acquire(server, SERVERS, benchmark="Mine")
    assert local.servers["localmemory"]["metadata"]["note"] == "changed"
    local.call("filesystem", "write_file", path="/data/table.csv", content="spoilt")
    ok(local.request("POST", "/reset"))
    assert local.sandbox.run("cat table.csv; echo; git -C repos/tasks log --format=%s") == "pinned\npinned"


@one_backend
def test_a_mistake_in_an_operators_catalogue_stops_the_start_and_names_the_key(backend, tmp_path):
    (tmp_path / "servers").mkdir()
    (tmp_path / "servers/mine.toml").write_text('comand = ["x"]\n')
    server = Server(backend, catalogue_dir=tmp_path)
    try:
        with pytest.raises(AssertionError, match="(?s)servers/mine.toml.*comand"):
            server.start()
    finally:
        server.close()


@one_backend
def test_the_example_harness_grades_its_parallel_rollouts(server):
    env = {"SANDLOT_URL": server.url, "SANDLOT_API_KEY": server.key, "PYTHONPATH": str(ROOT / "sdk/python/src")}
    printed = subprocess.check_output([sys.executable, ROOT / "examples/rollouts.py"], env=env, text=True)
    assert [line.split()[-1] for line in printed.splitlines()] == ["fail", "pass", "fail", "fail"]
    assert ok(request(server, "GET"))["total_count"] == 0
