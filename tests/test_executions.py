"""Executions as records: background work, output by offset, hang-ups, retries and restarts."""

import base64
import contextlib
import hashlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ok, until
from harness.waiting import STALL
from harness.web import events, unanswered

pytestmark = pytest.mark.slow("qemu")

WAIT = {"wait_ms": 120_000}
# Goes on when the test makes the file `go`.
GATE = "until [ -e go ]; do sleep 0.1; done"


def look(sandbox, execution, suffix="", **params):
    return ok(sandbox.api.get(f"/executions/{execution['id']}{suffix}", params=params))


def text(sandbox, execution, **params):
    return look(sandbox, execution, "/output", encoding="utf8", **params)


def listed(sandbox, **params):
    return ok(sandbox.request("GET", "/executions", params=params))


@contextlib.contextmanager
def stream(sandbox, command, headers=None, **body):
    body = {"command": command, "stream": True, "timeout_ms": 300_000, **body}
    with sandbox.api.stream("POST", sandbox.path + "/exec", json=body, headers=headers) as response:
        yield events(response)


def test_a_background_command_is_fed_read_and_waited_for(sandbox):
    started = sandbox.exec("echo ready; cat; echo done >&2; exit 4", background=True, open_stdin=True, stdin="a")
    assert (started["status"], started["exit_code"], started["finished_at"]) == ("running", None, None)
    assert text(sandbox, started, offset=6, **WAIT) == {
        "data": "a",
        "offset": 6,
        "next_offset": 7,
        "total_bytes": 7,
        "eof": False,
    }

    path = f"/executions/{started['id']}"
    assert ok(sandbox.api.post(path + "/stdin?close=true", content=b"\xff")) == {"bytes": 1, "closed": True}
    ended = look(sandbox, started, **WAIT)
    assert (ended["status"], ended["exit_code"], ended["stderr"], ended["lossy"]) == ("completed", 4, "done\n", True)
    exact = sandbox.api.get(path + "/output", params={"offset": 6})
    assert (exact.content, exact.headers["x-sandlot-eof"]) == (b"a\xff", "true")
    assert sandbox.api.post(path + "/stdin", content="late").status_code == 409


def test_a_background_command_is_followed_through_a_pause_and_a_killed_daemon(new_server):
    server = new_server()
    sandbox = server.create()
    started = sandbox.exec(f"echo one; {GATE}; echo two; exit 5", background=True)
    assert text(sandbox, started, **WAIT)["data"] == "one\n"
    sandbox.post("/pause")
    server.kill()
    server.start()
    assert look(sandbox, started)["stdout"] == "one\n"
    assert sandbox.get()["status"] == "paused"

    sandbox.post("/resume")
    server.kill()
    server.start()
    sandbox.write("go", "")
    ended = look(sandbox, started, **WAIT)
    assert (ended["exit_code"], ended["stdout"]) == (5, "one\ntwo\n")


def test_a_call_ends_with_its_output_and_the_reason_when_the_sandbox_does(sandbox):
    with ThreadPoolExecutor() as pool:
        call = pool.submit(sandbox.exec, "echo so far; sleep 999")
        [running] = until(lambda: listed(sandbox)["data"], "the command to start")
        text(sandbox, running, **WAIT)
        sandbox.destroy()
        ended = call.result()
    assert (ended["status"], ended["exit_code"], ended["stdout"]) == ("cancelled", None, "so far\n")
    assert "destroyed" in ended["message"]
    assert look(sandbox, ended) == ended


@pytest.mark.one_backend
def test_expiry_ends_a_stream_with_the_reason(server):
    sandbox = server.create(ttl_seconds=STALL + 5)
    with stream(sandbox, "echo so far; sleep 999") as received:
        *_, (name, ended) = received
    assert (name, ended["stdout"]) == ("exit", "so far\n") and "expired" in ended["message"]


@pytest.mark.one_backend
def test_hanging_up_cancels_a_command_unless_it_is_in_the_background(sandbox):
    with stream(sandbox, "sleep 999", background=True) as received:
        _, background = next(received)
    with stream(sandbox, "sleep 999") as received:
        _, streamed = next(received)
    with unanswered(sandbox.server, f"/v1{sandbox.path}/exec", {"command": "sleep 998"}):
        [blocking] = until(lambda: [each for each in listed(sandbox)["data"] if "998" in each["command"]], "its record")

    for execution in [streamed, blocking]:
        ended = look(sandbox, execution, **WAIT)
        assert (ended["status"], ended["message"]) == ("cancelled", "its caller hung up")
    assert look(sandbox, background)["status"] == "running"
    assert ok(sandbox.api.delete(f"/executions/{background['id']}"))["status"] == "cancelled"


@pytest.mark.one_backend
def test_revoking_a_key_ends_its_stream(server, sandbox):
    key = ok(server.api.post("/keys", json={"name": "brief"}))
    with stream(sandbox, "sleep 999", {"authorization": f"Bearer {key['key']}"}) as received:
        _, started = next(received)
        ok(server.api.delete(f"/keys/{key['id']}"))
        assert [(name, payload["error"]["type"]) for name, payload in received] == [("error", "unauthorized")]
    assert look(sandbox, started, **WAIT)["status"] == "cancelled"


@pytest.mark.one_backend
def test_revoking_a_key_ends_its_wait_and_its_stdin_upload(server, sandbox):
    key = ok(server.api.post("/keys", json={"name": "brief"}))
    execution = sandbox.exec("cat", background=True, open_stdin=True)
    path = f"/executions/{execution['id']}"

    def lines():
        yield b"before\n"
        until(lambda: look(sandbox, execution)["stdout"], "the first line")
        ok(server.api.delete(f"/keys/{key['id']}"))
        yield b"after\n"

    with server.client(key["key"]) as brief, ThreadPoolExecutor() as threads:
        waiting = threads.submit(brief.get, path, params=WAIT)
        ok(brief.post(f"{path}/stdin", content=lines()), 401)
        ok(waiting.result(), 401)
    assert look(sandbox, execution)["stdout"] == "before\n"


@pytest.mark.one_backend
def test_stopping_a_finished_command_kills_what_it_left_running(sandbox):
    finished = sandbox.exec("sleep 999 & echo $!")
    is_alive = f"kill -0 {finished['stdout']}"
    assert sandbox.exec(is_alive)["exit_code"] == 0
    assert ok(sandbox.api.delete(f"/executions/{finished['id']}"))["status"] == "completed"
    until(lambda: sandbox.exec(is_alive)["exit_code"] != 0, "the leftover to die")


@pytest.mark.one_backend
def test_a_slow_reader_of_a_stream_loses_nothing(sandbox):
    command = "seq 1000000 | tee sent"
    received = hashlib.sha256()
    with stream(sandbox, command, encoding="base64") as arriving:
        next(arriving)
        time.sleep(1)
        for name, payload in arriving:
            if name == "stdout":
                received.update(base64.b64decode(payload["data"]))
    assert (name, payload["stdout_bytes"], payload["truncated"]) == ("exit", 6_888_896, True)
    assert received.hexdigest() == sandbox.run("sha256sum sent").split()[0]


@pytest.mark.one_backend
def test_unicode_line_ends_do_not_cut_an_event(sandbox):
    written = "a\x85b\u2028c\u2029d\r"
    with stream(sandbox, "cat", stdin=written) as received:
        assert "".join(payload["data"] for name, payload in received if name == "stdout") == written


@pytest.mark.one_backend
def test_a_background_command_runs_on_when_its_reader_leaves(sandbox):
    with stream(sandbox, f"{GATE}; head -c 8M /dev/zero", background=True) as received:
        _, started = next(received)
    sandbox.write("go", "")
    assert look(sandbox, started, **WAIT)["exit_code"] == 0


@pytest.mark.one_backend
def test_pages_of_text_skip_the_gap_and_never_split_a_character(sandbox):
    execution = sandbox.exec("yes 語 | tr -d '\\n' | head -c 3000000")
    pages = [text(sandbox, execution, limit=200_000)]
    while not pages[-1]["eof"]:
        pages.append(text(sandbox, execution, limit=200_000, offset=pages[-1]["next_offset"]))
    assert {character for page in pages for character in page["data"]} == {"語"}
    assert sum(after["offset"] > before["next_offset"] for before, after in zip(pages, pages[1:], strict=False)) == 1
    assert pages[-1]["next_offset"] == 3_000_000


@pytest.mark.one_backend
def test_one_idempotency_key_runs_one_command(new_server):
    server = new_server()
    sandbox = server.create()
    body, key = {"command": f"echo ran >> runs; {GATE}; cat runs"}, {"idempotency-key": "once"}

    def attempt(**options):
        return sandbox.request("POST", "/exec", **{"json": body, "headers": key, **options})

    with unanswered(server, f"/v1{sandbox.path}/exec", body, key):
        until(lambda: sandbox.exec("test -e runs")["exit_code"] == 0, "the command to start")
    server.kill()
    server.start()
    with ThreadPoolExecutor() as pool:
        retries = [pool.submit(attempt) for _ in range(4)]
        sandbox.write("go", "")
        [(_, stdout)] = {(ok(retry.result())["id"], retry.result().json()["stdout"]) for retry in retries}
    assert stdout == "ran\n"
    assert attempt(json={"command": "true"}).status_code == 409

    body, key = {"command": "echo here", "cwd": "later", "stream": True}, {"idempotency-key": "refused first"}
    assert attempt().status_code == 400
    sandbox.run("mkdir later")
    first, replay = ([event for event in events(attempt()) if event[0] != "start"] for _ in range(2))
    assert first == replay and first[0] == ("stdout", {"data": "here\n"})


@pytest.mark.one_backend
def test_a_sandboxs_executions_are_listed_newest_first_also_after_its_end(sandbox):
    sandbox.exec("sleep 999", background=True)
    sandbox.exec(argv=["echo", "it's", "a b"])
    assert sandbox.request("POST", "/exec", json={"argv": ["no-such-program"], "background": True}).status_code == 400
    last = sandbox.exec("echo last")
    assert [each["command"] for each in listed(sandbox, status="running")["data"]] == ["sleep 999"]

    sandbox.destroy()
    first = listed(sandbox, limit=2)
    assert [each["command"] for each in first["data"]] == ["echo last", "echo 'it'\\''s' 'a b'"]
    assert (first["has_more"], first["data"][0]["stdout"], first["data"][0]["stdout_bytes"]) == (True, "", 5)
    rest = listed(sandbox, starting_after=first["next_cursor"])
    assert ([each["status"] for each in rest["data"]], rest["has_more"]) == (["cancelled"], False)
    assert look(sandbox, last) == last


@pytest.mark.one_backend
def test_following_a_command_is_not_activity_but_waiting_for_it_is(server):
    sandbox = server.create(idle_pause_seconds=1)
    started = sandbox.exec("while :; do echo tick; sleep 0.2; done", background=True)
    until(lambda: look(sandbox, started) and sandbox.get()["status"] == "paused", "the idle pause")
    written = look(sandbox, started)["stdout_bytes"]
    assert text(sandbox, started, offset=written, **WAIT)["data"].startswith("tick")


@pytest.mark.one_backend
def test_a_restore_rewinds_commands_that_the_snapshot_holds_and_ends_the_others(sandbox):
    older = sandbox.exec(f"echo before; {GATE}; echo after; sleep 999", background=True)
    text(sandbox, older, **WAIT)
    snapshot = sandbox.post("/snapshots", name="before")
    newer = sandbox.exec("touch go; sleep 999", background=True)
    assert text(sandbox, older, offset=7, **WAIT)["data"] == "after\n"

    sandbox.post("/restore", snapshot_id=snapshot["id"])
    ended = look(sandbox, newer, **WAIT)
    assert ended["status"] == "cancelled" and "restored" in ended["message"]
    until(lambda: look(sandbox, older)["stdout"] == "before\n", "the output to rewind")
    assert look(sandbox, older)["status"] == "running"


@pytest.mark.one_backend
def test_shutdown_tells_a_stream_where_its_command_goes_on(new_server):
    server = new_server(on_shutdown="pause")
    sandbox = server.create()
    with stream(sandbox, f"{GATE}; echo survived") as received:
        _, started = next(received)
        server.stop()
        [(name, failure)] = received
    assert (name, failure["error"]["type"]) == ("error", "service_unavailable")
    assert started["id"] in failure["error"]["message"]
    server.start(on_shutdown="destroy")
    sandbox.write("go", "")
    assert look(sandbox, started, **WAIT)["stdout"] == "survived\n"


@pytest.mark.one_backend
def test_a_bad_request_names_its_field_and_runs_nothing(sandbox):
    for field, body in [
        ("command", {}),
        ("command", {"command": ""}),
        ("command", {"command": "a\0b"}),
        ("command", {"command": "x" * ((1536 << 10) + 1)}),
        ("argv", {"command": "true", "argv": ["true"]}),
        ("argv", {"argv": []}),
        ("argv[1]", {"argv": ["echo", 1]}),
        ("timeout_ms", {"command": "true", "timeout_ms": 999}),
        ("timeout_ms", {"command": "true", "timeout_ms": 600_001}),
        ("env", {"command": "true", "env": {"A=B": "c"}}),
        ("stdin", {"command": "true", "stdin": "!", "encoding": "base64"}),
        ("timeout", {"command": "true", "timeout": 5}),
    ]:
        error = ok(sandbox.request("POST", "/exec", json=body), 400)["error"]
        assert error["type"] == "invalid_request" and field in error["message"], body
    assert listed(sandbox)["data"] == []


def test_a_roll_back_brings_back_the_commands_that_ended_since_its_snapshot(sandbox):
    earlier = sandbox.exec("echo earlier")
    stopped = sandbox.exec("echo started; exec sleep 600", background=True)
    completed = sandbox.exec(f"{GATE}; cat go", background=True)
    snapshot = sandbox.post("/snapshots")["id"]
    sandbox.run("echo first > next; mv next go")
    assert look(sandbox, completed, **WAIT)["stdout"] == "first\n"
    assert ok(sandbox.api.delete(f"/executions/{stopped['id']}"))["status"] == "cancelled"

    sandbox.post("/restore", snapshot_id=snapshot)

    assert [look(sandbox, each)["status"] for each in (stopped, completed)] == ["running", "running"]
    assert look(sandbox, earlier) == earlier
    sandbox.run("echo second > next; mv next go")
    assert look(sandbox, completed, **WAIT)["stdout"] == "second\n"
    again = ok(sandbox.api.delete(f"/executions/{stopped['id']}"))
    assert (again["status"], again["stdout"]) == ("cancelled", "started\n") and "sleep" not in sandbox.processes()
