"""Describing, making, moving and watching files, and the codes of errors."""

import contextlib
import json

import pytest

from clients.cli import logged_in
from harness import ok, until


def stat(sandbox, path, **query):
    return sandbox.request("GET", "/files/stat", params={"path": path, **query})


def move(sandbox, source, to, **body):
    return sandbox.request("POST", "/files/move", json={"from": source, "to": to, **body})


def code(response):
    return response.status_code, response.json()["error"]["code"]


@contextlib.contextmanager
def watching(sandbox, path, **query):
    """Gives a function that returns the changes up to and including a given one, or else the error."""
    with sandbox.api.stream("GET", f"{sandbox.path}/files/watch", params={"path": path, **query}) as reply:
        assert reply.status_code == 200
        events = (json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data:"))
        assert next(events)["path"].endswith(path)

        def changes_until(last):
            seen = []
            for event in events:
                seen.append(event["error"]["code"] if "error" in event else f"{event['type']} {event['name']}")
                if seen[-1] == last:
                    return seen
            raise AssertionError(seen)

        yield changes_until


def test_stat_mkdir_and_move_answer_with_the_entry(sandbox):
    made = ok(sandbox.request("POST", "/files/mkdir", json={"path": "a/b"}), 201)
    assert (made["name"], made["path"], made["type"], made["owner"]) == ("b", "/workspace/a/b", "dir", "user")
    ok(sandbox.request("POST", "/files/mkdir", json={"path": "a/b"}), 200)
    sandbox.run("printf four > a/b/f; chmod 750 a/b/f; ln -s b a/link; ln -s nowhere a/dangling")
    link, dangling = ok(stat(sandbox, "a/link")), ok(stat(sandbox, "a/dangling"))
    assert (link["type"], link["target"], link["target_type"]) == ("symlink", "b", "dir")
    assert "target_type" not in dangling

    # /dev/shm is another file system, so the first two moves copy.
    ok(move(sandbox, "a", "/dev/shm/new/a"))
    ok(move(sandbox, "/dev/shm/new/a", "~/back"))
    moved = ok(move(sandbox, "~/back/link/f", "g"))
    assert (moved["path"], moved["mode"], moved["size_bytes"]) == ("/workspace/g", "0750", 4)
    assert sandbox.run("ls -A . /dev/shm/new ~/back/b | xargs") == ".: g /dev/shm/new: /home/user/back/b:"
    assert ok(move(sandbox, "/etc/apt", "/etc/moved", user="root"))["owner"] == "root"
    assert sandbox.run("ls /etc/moved")


@pytest.mark.one_backend
def test_errors_have_a_code_and_a_refused_move_loses_nothing(server, sandbox):
    sandbox.run("mkdir -p full/inner; printf '\\377' > file")

    def read(path):
        return sandbox.request("GET", "/files", params={"path": path})

    def execute(**body):
        return sandbox.request("POST", "/exec", json=body)

    assert code(stat(sandbox, "missing")) == code(read("missing")) == (404, "file_not_found")
    assert code(move(sandbox, "missing", "new/place")) == (404, "file_not_found")
    assert code(read("full")) == code(move(sandbox, "file", "full")) == (400, "is_a_directory")
    assert code(read("file/below")) == (400, "not_a_directory")
    assert code(sandbox.request("GET", "/files/watch", params={"path": "file"})) == (400, "not_a_directory")
    assert code(read("file")) == (400, "not_utf8")
    assert code(read("/etc/shadow")) == code(move(sandbox, "/etc/passwd", "/dev/shm/p")) == (403, "permission_denied")
    assert code(sandbox.request("POST", "/files/mkdir", json={"path": "file"})) == (409, "file_exists")
    assert code(sandbox.request("DELETE", "/files", params={"path": "full"})) == (409, "directory_not_empty")
    assert code(move(sandbox, "full", "full/new/deeper")) == (400, "invalid_request")
    assert code(execute(argv=["no-such-program"])) == (400, "program_not_found")
    assert code(execute(argv=["/etc/passwd"])) == (400, "permission_denied")
    assert code(execute(command="true", cwd="missing")) == (400, "cwd_not_found")
    assert code(execute(command="true", user="nobody-here")) == (400, "unknown_user")
    assert sandbox.run("find . /dev/shm -mindepth 1 | sort | xargs") == "./file ./full ./full/inner"
    assert code(server.api.get("/executions/exec_0")) == (404, "execution_not_found")
    assert code(server.api.get("/sandboxes/sbx_0")) == (404, "sandbox_not_found")
    assert code(server.api.get("/no-route")) == (404, "not_found")
    sandbox.destroy()
    assert code(read("file")) == (404, "sandbox_ended")


@pytest.mark.slow("qemu")
def test_a_watch_follows_new_directories_and_lasts_through_a_pause(sandbox):
    sandbox.run("mkdir -p top/old")
    with watching(sandbox, "top", recursive=True) as deep, watching(sandbox, "top") as flat:
        sandbox.write("top/old/upload", "text")
        assert deep("write old/upload") == ["create old/upload", "attributes old/upload", "write old/upload"]
        sandbox.run("mkdir -p top/new/er; echo x > top/new/er/f")
        assert "create new/er" in deep("write new/er/f")
        sandbox.post("/pause")
        sandbox.run("mv top/new top/moved")
        assert "rename new" in deep("create moved/er/f")
        sandbox.run("rm top/moved/er/f")
        deep("remove moved/er/f")
        assert flat("create moved") == ["create new", "rename new", "create moved"]
        sandbox.run("rm -r top")
        assert "remove old" in flat("file_not_found")
    until(lambda: "inotify" not in sandbox.run("ls -l /proc/1/fd", user="root"), "the watches to end")


@pytest.mark.one_backend
def test_the_command_line_makes_moves_describes_and_watches(server, sandbox, tmp_path):
    cli = logged_in(server, tmp_path)
    assert cli("file", "mkdir", sandbox.id, "a") == "/workspace/a"
    with cli.start("file", "watch", sandbox.id, ".") as watch:
        assert b"Watching /workspace" in watch.stderr.readline()
        assert cli("file", "mv", sandbox.id, "a", "b") == "/workspace/b"
        assert [watch.stdout.readline() for _ in range(2)] == [b"rename a\n", b"create b\n"]
        watch.kill()
    assert cli.json("file", "stat", sandbox.id, "b")["type"] == "dir"
