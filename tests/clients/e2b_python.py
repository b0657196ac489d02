"""What users do with E2B's Python SDK, whichever version is on the path. The arguments name the scenarios to run."""

import asyncio
import io
import os
import sys
import tempfile
import time
import traceback
from datetime import UTC, datetime
from pathlib import Path

import e2b
import httpx
import pytest
from e2b import AsyncSandbox, PtySize, Sandbox, SandboxQuery, SandboxState, Template, Volume

from harness.waiting import until

# Without this the SDK would call E2B's cloud.
assert os.environ["E2B_DOMAIN"].split(":")[0].endswith("localhost")
IS_CURRENT = hasattr(Sandbox, "fork")
OPTIONS = {"proxy": os.environ["TEST_PROXY"]} if "TEST_PROXY" in os.environ else {}


def commands(sandbox):
    run = sandbox.commands.run
    shown = run("echo $USER $PWD $SHARED $OWN $E2B_SANDBOX_ID; echo 雪 >&2", envs={"OWN": "own"})
    assert (shown.stdout, shown.stderr) == (f"user /home/user shared own {sandbox.sandbox_id}\n", "雪\n")
    assert run("whoami; pwd", user="root", cwd="/tmp").stdout == "root\n/tmp\n"
    assert run("seq 400000").stdout == "".join(f"{number}\n" for number in range(1, 400001))
    with pytest.raises(e2b.CommandExitException) as failed:
        run("no-such-program")
    assert failed.value.exit_code == 127
    with pytest.raises(e2b.TimeoutException):
        run("sleep 600", timeout=1)
    with pytest.raises(e2b.InvalidArgumentException, match="missing"):
        run("true", cwd="missing")

    first = run("cat", background=True, stdin=True)
    assert [each.args for each in sandbox.commands.list() if each.pid == first.pid] == [["-l", "-c", "cat"]]
    second = sandbox.commands.connect(first.pid)
    sandbox.commands.send_stdin(first.pid, "one ")
    if IS_CURRENT:
        sandbox.commands.stream_input(first.pid, [b"t", b"wo"])
    else:
        sandbox.commands.send_stdin(first.pid, "two")
    sandbox.commands.close_stdin(first.pid)
    assert first.wait().stdout == second.wait().stdout == "one two"

    sleeper = run("sleep 600", background=True)
    assert sleeper.kill()
    with pytest.raises(e2b.CommandExitException, match="-1"):
        sleeper.wait()
    assert not sandbox.commands.kill(sleeper.pid)
    with pytest.raises(e2b.NotFoundException):
        sandbox.commands.connect(sleeper.pid)


def terminals(sandbox):
    terminal = sandbox.pty.create(PtySize(rows=24, cols=80), envs={"WORD": "kept"})
    terminal.disconnect()
    again, screen = sandbox.pty.connect(terminal.pid), []
    sandbox.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
    sandbox.pty.send_stdin(terminal.pid, b"echo $WORD $(stty size); exit\n")
    assert again.wait(on_pty=screen.append).exit_code == 0 and b"kept 30 100" in b"".join(screen)


def files(sandbox):
    files, data = sandbox.files, os.urandom(3 << 20)
    assert files.write("a/雪.txt", "text").path == "/home/user/a/雪.txt"
    files.write_files([{"path": "a/b/one", "data": data}, {"path": "/tmp/empty", "data": ""}])
    files.write("a/zipped", io.BytesIO(data), gzip=True, use_octet_stream=True)
    assert files.read("a/b/one", format="bytes") == files.read("a/zipped", format="bytes") == data
    assert (files.read("a/雪.txt"), files.read("/tmp/empty")) == ("text", "")
    info = files.get_info("a/雪.txt")
    assert (info.name, info.size, info.owner, info.permissions) == ("雪.txt", 4, "user", "-rw-r--r--")
    assert [each.name for each in files.list("a")] == ["b", "zipped", "雪.txt"]
    assert "/home/user/a/b/one" in [each.path for each in files.list("a", depth=2)]
    assert (files.make_dir("new"), files.make_dir("new")) == (True, False)

    watch = files.watch_dir("new", recursive=True)
    assert files.rename("a/b", "new/b").path == "/home/user/new/b"
    assert [(each.type.value, each.name) for each in watch.get_new_events()][0] == ("create", "b")
    watch.stop()
    files.remove("new")
    files.remove("new")
    assert not files.exists("new")
    for call in [files.read, files.get_info, files.list, files.watch_dir]:
        with pytest.raises(e2b.FileNotFoundException):
            call("new")
    files.write("/etc/new/mine", "")
    files.write("/etc/roots", "", user="root")
    assert [files.get_info(f"/etc/{name}").owner for name in ["new", "new/mine", "roots"]] == ["user", "user", "root"]


def signed_urls(sandbox):
    with httpx.Client(**OPTIONS) as web:
        written = web.post(sandbox.upload_url("up load"), files={"file": b"sent"}).json()
        assert written == [{"name": "up load", "path": "/home/user/up load", "type": "file"}]
        url = sandbox.download_url("up load", use_signature_expiration=600)
        assert web.get(url).text == "sent"
        for refused in [url.replace("up%20load", ".profile"), url + "&username=root"]:
            assert web.get(refused).status_code == 401
        assert web.post(url, files={"file": b"other"}).status_code == 401
        assert "expired" in web.get(sandbox.download_url("up load", use_signature_expiration=-60)).json()["message"]


def listed(**query):
    pages, found = Sandbox.list(SandboxQuery(**query), limit=1), []
    while pages.has_next:
        found += [each.sandbox_id for each in pages.next_items()]
    return found


def lifecycle(sandbox):
    def seconds_left():
        return (sandbox.get_info().end_at - datetime.now(UTC)).total_seconds()

    sandbox.set_timeout(200)
    assert 100 < seconds_left() <= 200
    [sample] = sandbox.get_metrics()
    assert 0 < sample.mem_used < sample.mem_total
    waiting = sandbox.commands.run("read word; echo $word", background=True, stdin=True, timeout=0)
    waiting.disconnect()
    sandbox.files.write("kept", "before")
    snapshot = sandbox.create_snapshot(name="saved")
    assert [each.snapshot_id for each in sandbox.list_snapshots().next_items()] == [snapshot.snapshot_id]

    sandbox.pause()
    assert not sandbox.is_running()
    assert listed(state=[SandboxState.PAUSED]) == listed(metadata={"a b": "c&d=%"}) == [sandbox.sandbox_id]
    resumed = Sandbox.connect(sandbox.sandbox_id, timeout=900)
    assert resumed.is_running() and 800 < seconds_left() <= 900

    copies = [Sandbox.create("saved"), *(sandbox.fork() if IS_CURRENT else [])]
    assert listed() == [each.sandbox_id for each in [*reversed(copies), sandbox]]
    for copy in copies:
        reader = copy.commands.connect(waiting.pid)
        copy.commands.send_stdin(waiting.pid, "copied\n")
        assert (reader.wait().stdout, copy.files.read("kept")) == ("copied\n", "before")
        running = copy.commands.run("sleep 600", background=True)
        assert (copy.kill(), copy.kill(), copy.is_running()) == (True, False, False)
        with pytest.raises(e2b.TimeoutException):
            running.wait()
    assert [Sandbox.delete_snapshot(snapshot.snapshot_id) for _ in range(2)] == [True, False]


def sudo(sandbox):
    assert sandbox.commands.run("sudo id -u").stdout == "0\n"


def metadata(sandbox):
    files, given = sandbox.files, {"author": "a b", "stage": "1"}
    assert files.write("noted/file", "", metadata=given).metadata == given
    assert files.rename("noted/file", "noted/moved").metadata == files.list("noted")[0].metadata == given
    files.write("noted/moved", "again")
    assert files.get_info("noted/moved").metadata is None


def volumes(_):
    volume = Volume.create("data")
    assert [each.name for each in Volume.list()] == ["data"]
    made = volume.make_dir("/a/b", force=True, uid=1000, gid=1000, mode=0o750)
    assert (made.path, made.uid, made.mode) == ("/a/b", 1000, 0o750)
    assert volume.write_file("/a/b/in", "雪").size == 3
    with pytest.raises(Exception, match="already exists"):
        volume.write_file("/a/b/in", "other")
    with pytest.raises(e2b.NotFoundException):
        volume.write_file("/missing/file", "")
    with Sandbox.create(volume_mounts={"/data": volume}) as sandbox:
        sandbox.commands.run("cp /data/a/b/in /data/a/b/out")
        assert sandbox.get_info().volume_mounts == [{"name": "data", "path": "/data"}]
    assert Volume.connect(volume.volume_id).read_file("/a/b/out") == "雪"
    assert [each.path for each in volume.list("/a", depth=2)] == ["/a/b", "/a/b/in", "/a/b/out"]
    assert volume.update_metadata("/a/b/in", mode=0o600).mode == 0o600
    volume.remove("/a")
    assert not volume.exists("/a")
    assert [Volume.destroy(volume.volume_id) for _ in range(2)] == [True, False]


def copying(folder):
    (Path(folder) / "src").mkdir()
    for name in ["src/one.txt", "src/other.bin", "a $b"]:
        (Path(folder) / name).write_text(name)
    return (
        Template(file_context_path=folder).from_base_image().copy("src/*.txt", "app").copy("a $b", "/opt/", mode=0o600)
    )


def copying_template(_):
    with tempfile.TemporaryDirectory() as folder:
        Template.build(copying(folder), "copied")
    with Sandbox.create("copied") as sandbox:
        assert sandbox.files.read("app/one.txt") == "src/one.txt"
    assert Template.delete("copied")


def bare_template(_):
    Template.build(Template().from_image("bare").run_cmd("sudo touch /made && pgrep -V"), "filled")
    with Sandbox.create("filled") as sandbox:
        assert sandbox.commands.run("echo $USER $PWD $(sudo stat -c %U /made)").stdout == "user /home/user root\n"


def templates(_):
    awkward, log = "a \"b\" \\ 'c'\n$(d) 雪", []
    with tempfile.TemporaryDirectory() as folder:
        template = copying(folder).set_envs({"AWKWARD": awkward, "PATH": "/own:$PATH"})
        template = template.run_cmd("echo built by $(whoami) in $PWD").run_cmd("touch /made", user="root")
        template = template.set_user("other").set_workdir("/work dir")
        start = 'echo $(whoami) $PWD "$AWKWARD" >started; exec sleep 600'
        template = template.set_start_cmd(start, e2b.wait_for_file("started"))
        built = Template.build(template, "App", tags=["default", "v1"], memory_mb=512, on_build_logs=log.append)
    assert "built by user in /home/user" in [each.message for each in log]
    with Sandbox.create("app:v1") as sandbox:
        shown = sandbox.commands.run("whoami; cat started; echo ${AWKWARD-unset} ${PATH%%:*}; pgrep -c sleep").stdout
        assert shown == f"other\nother /work dir {awkward}\nunset /own\n1\n"
        shown = sandbox.commands.run("stat -c '%n %U %a' /home/user/app/* /opt/a* /made", user="root").stdout
        assert shown == "/home/user/app/one.txt user 644\n/opt/a $b user 600\n/made root 644\n"
        assert sandbox.get_info().memory_mb == 512

    # An inherited start command keeps its user, its directory and its variables.
    Template.build(Template().from_template("app").set_user("root").set_workdir("/elsewhere"), "child")
    with Sandbox.create("child") as sandbox:
        assert sandbox.files.read("/work dir/started") == f"other /work dir {awkward}\n"
    assert Template.delete("child")

    # A build that fails moves no tag.
    with pytest.raises(e2b.BuildException, match="step 2: .*exit code 3"):
        Template.build(Template().from_template("app").run_cmd("test -e /made").run_cmd("exit 3"), "app")
    assert Template.get_info("app").default_build.build_id == built.build_id
    assert [each.status.value for each in Template.list_builds("app").next_items()] == ["error", "ready"]
    assert Template.assign_tags("app:v1", "stable").build_id == built.build_id
    Template.remove_tags("app", "v1")
    assert [each.tag for each in Template.get_tags("app")] == ["default", "stable"]
    assert [Template.exists(name) for name in ["app", "app:stable", "app:v1"]] == [True, True, False]
    assert [each.template_id for each in Template.list().next_items()] == ["app"]
    assert [Template.delete("app"), Template.delete("app"), Template.exists("app")] == [True, False, False]


def refusals(_):
    with pytest.raises(e2b.AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 40)
    for words, call in [
        ("not found", lambda: Sandbox.create("no-such-template")),
        ("iam|mcp|MCP", lambda: Sandbox.create(mcp={"duckduckgo": {}})),
        ("maskRequestHost", lambda: Sandbox.create(network={"mask_request_host": "no host"})),
    ]:
        with pytest.raises(e2b.SandboxException, match=words):
            call()


def asynchronous(sandbox):
    async def work():
        joined, changes = await AsyncSandbox.connect(sandbox.sandbox_id), asyncio.Queue()
        watch = await joined.files.watch_dir("/tmp", changes.put_nowait)
        assert (await joined.commands.run("touch /tmp/seen; echo done")).stdout == "done\n"
        assert (await asyncio.wait_for(changes.get(), 120)).name == "seen"
        await watch.stop()

    asyncio.run(work())


def by_domain(sandbox):
    sandbox.files.write("page", "served")
    sandbox.commands.run("python3 -m http.server 8000", background=True)
    with httpx.Client(**OPTIONS) as web:
        until(lambda: web.get(f"https://{sandbox.get_host(8000)}/page").text == "served", "the app")


def main(names):
    failures = 0
    with Sandbox.create(timeout=600, envs={"SHARED": "shared"}, metadata={"a b": "c&d=%"}, **OPTIONS) as sandbox:
        for name in names:
            began = time.monotonic()
            try:
                globals()[name](sandbox)
            except (Exception, pytest.fail.Exception):
                failures += 1
                traceback.print_exc()
            print(f"{name}: {time.monotonic() - began:.1f} s", file=sys.stderr)
    return failures


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
