"""Each area of the Python SDK. Its sync form is made from the async one, so this covers both."""

import errno
import hashlib
import io
import os
import pickle
import signal

import pytest

import sandlot
from clients.python_sdk import box, client, no_settings  # noqa: F401
from harness import Sandbox, ok, until
from harness.images import busybox_binary, write

pytestmark = pytest.mark.one_backend
MIB = 1 << 20


def test_a_command_gives_its_output_and_exit_code_and_raises_only_with_check(box):
    result = box.run("cat; pwd; echo $A $USER >&2; exit 3", stdin="雪\n", cwd="/tmp", env={"A": "b"}, user="root")
    assert (result.stdout, result.stderr, result.exit_code, result.ok) == ("雪\n/tmp\n", "b root\n", 3, False)
    assert box.run(["echo", "$A; b"], check=True).stdout == "$A; b\n"
    with pytest.raises(sandlot.CommandError, match="exited with 4\noops") as failure:
        box.run("echo oops >&2; exit 4", check=True)
    assert pickle.loads(pickle.dumps(failure.value)).result.exit_code == 4
    late = box.run("sleep 600", timeout=0.1)
    assert (late.status, late.exit_code) == ("timeout", 124)
    assert box.run("echo a", timeout=3600).stdout == "a\n"
    with pytest.raises(TypeError, match="'timeout_ms'"):
        box.run("true", timeout_ms=5)


def test_a_missing_program_exits_with_127_and_a_missing_directory_is_called_one(box):
    for command in ["no-such-program a", ["no-such-program", "a"]]:
        result = box.run(command)
        assert result.exit_code == 127 and "no-such-program" in result.stderr
    with pytest.raises(FileNotFoundError, match="directory"):
        box.run("true", cwd="/missing")
    with pytest.raises(PermissionError):
        box.run(["/etc/passwd"])


def test_large_input_arguments_commands_and_output_arrive_whole(box):
    data = os.urandom(MIB) * 50
    assert box.run("sha256sum", stdin=data).stdout.split()[0] == hashlib.sha256(data).hexdigest()
    with pytest.raises(ValueError, match="open_stdin"):
        box.run("cat", stdin=bytes(64 * MIB + 1))
    assert box.run(["printf", "%s", *["x" * 65536] * 17]).stdout == "x" * 65536 * 17

    text = "é" * MIB
    result = box.run(f"cat <<'END'\n{text}\nEND\ncat; find /tmp -name '*command*'; exit 7", stdin="input")
    assert (result.exit_code, result.truncated) == (7, False) and result.stdout == f"{text}\ninput"

    pieces = []
    cut = box.run("head -c 3000000 /dev/zero; echo a >&2", max_output=2 * MIB, on_stdout=pieces.append)
    assert (cut.truncated, cut.stderr, sum(map(len, pieces))) == (True, "a\n", 3_000_000)
    assert len(cut.stdout) < 2 * MIB


def test_a_stream_has_exact_bytes_and_whole_characters_while_its_command_runs(box):
    with box.stream(r"printf 'a\xc3'; read; printf '\xa9\xff\xc3'", open_stdin=True) as command:
        first = next(command)
        assert (first.stream, first.data, first.text) == ("stdout", b"a\xc3", "a")
        command.write("\n")
        rest = list(command)
        assert b"".join(piece.data for piece in rest) == b"\xa9\xff\xc3"
        assert "".join(piece.text for piece in rest) == "é\ufffd\ufffd"
        assert command.wait().ok


def test_leaving_a_stream_kills_its_command_but_a_finished_one_keeps_its_children(box):
    with box.stream("yes") as command:
        next(command)
    assert command.info.status == "cancelled" and box.processes() == []
    pid = box.run("sleep 600 >/dev/null 2>&1 & echo $!").stdout
    assert box.run(f"kill {pid}").ok


def test_a_background_command_takes_input_and_signals_and_can_be_found_again(box):
    counter = box.start("wc -c", open_stdin=True)
    counter.write(io.BytesIO(bytes(3 * MIB)))
    with pytest.raises(TimeoutError):
        counter.wait(timeout=0.1)
    counter.close_stdin()
    assert box.command(counter.id).wait().stdout == f"{3 * MIB}\n"

    sleeper, other = box.start(["sleep", "600"]), box.start(["sleep", "600"])
    assert {process.pid for process in box.processes()} == {sleeper.info.pid, other.info.pid}
    sleeper.signal(signal.SIGINT)
    box.signal(other.info.pid)
    assert (sleeper.wait().exit_code, other.wait().signal) == (130, "SIGTERM")


def test_a_command_whose_sandbox_ends_has_no_exit_code(box):
    with pytest.raises(sandlot.CommandLostError) as lost:
        box.run("echo begun; sleep 600", on_stdout=lambda _: box.destroy())
    assert lost.value.execution.stdout == "begun\n"
    with pytest.raises(sandlot.SandboxEndedError, match="destroyed"):
        box.run("true")


def test_files_behave_and_fail_as_pythons_own(box):
    files, name = box.files, "a b/雪 &?#%+.txt"
    files.write(name, "one\r\n", mode=0o640)
    assert (files.read(name), files.stat(name).mode[-3:]) == ("one\r\n", "640")
    files.move(name, "a b/c/moved")
    files.mkdir("a b/empty")
    assert sorted(entry.name for entry in files.list("a b", recursive=True)) == ["c", "c/moved", "empty"]
    assert (files.exists("a b/c"), files.exists(name), files.exists("a b/c/moved/x")) == (True, False, False)
    files.write("binary", b"\xff")
    files.write("empty", "")
    assert (files.read_bytes("binary"), files.read("empty")) == (b"\xff", "")

    for kind, number, call in [
        (FileNotFoundError, errno.ENOENT, lambda: files.read(name)),
        (IsADirectoryError, errno.EISDIR, lambda: files.read("a b")),
        (NotADirectoryError, errno.ENOTDIR, lambda: files.list("binary")),
        (PermissionError, errno.EACCES, lambda: files.write("/etc/new", bytes(20 * MIB))),
        (FileExistsError, errno.EEXIST, lambda: files.mkdir("binary")),
        (OSError, errno.ENOTEMPTY, lambda: files.remove("a b")),
    ]:
        with pytest.raises(kind) as failure:
            call()
        error = failure.value
        assert isinstance(error, sandlot.APIError) and error.errno == number and error.request_id
        assert "folder" not in str(error)
        assert (copy := pickle.loads(pickle.dumps(error))).code == error.code and str(copy) == str(error)
    with pytest.raises(UnicodeDecodeError):
        files.read("binary")
    files.write("/etc/new", "", user="root")

    with files.watch("a b", recursive=True) as changes:
        files.remove("a b/c", recursive=True)
        assert next(change for change in changes if change.type == "remove").name.startswith("c")


def test_directories_go_in_and_come_out_but_no_link_leads_out_of_a_download(box, tmp_path, caplog):
    write(tmp_path / "in", {"run.sh": "#!/bin/sh\necho ran", "deep/data": b"\x00\xff"})
    (tmp_path / "in/run.sh").chmod(0o755)
    box.files.upload(tmp_path / "in", "app")
    box.files.upload(tmp_path / "in/run.sh", "single")
    assert (
        box.run("app/run.sh; ./single; cd app; ln -s deep near; ln -s /etc far; ln -s ../.. up").stdout == "ran\n" * 2
    )

    box.files.download("app", tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == ["deep", "near", "run.sh"] and "'far'" in caplog.text
    assert (tmp_path / "out/near/data").read_bytes() == b"\x00\xff"
    box.files.download("single", tmp_path / "copy")
    assert os.access(tmp_path / "copy", os.X_OK)
    with pytest.raises(PermissionError):
        box.files.download("/etc/shadow", tmp_path / "copy")
    assert (tmp_path / "copy").read_text().endswith("ran") and not list(tmp_path.glob(".sandlot*"))


def test_cells_keep_their_state_and_stream_their_output(box):
    box.contexts.create(name="mine", language="bash", cwd="/tmp")
    box.run_code("a=42", context="mine")
    pieces = []
    cell = box.run_code("echo $a $PWD; false", context="mine", on_stdout=pieces.append)
    assert ("".join(pieces), cell.stdout, cell.error.name, cell.text) == ("42 /tmp\n", "42 /tmp\n", "ExitStatus", None)
    box.contexts.restart("mine")
    assert box.run_code("echo $a", context="mine").stdout == "\n"
    box.contexts.delete("mine")
    assert box.contexts.list() == []


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_python_cell_gives_its_value(client):
    shown = []
    with client.sandboxes.create(image="interpreter") as sandbox:
        assert sandbox.run_code("a = 6\na * 7", on_result=shown.append).text == "42"
    assert shown == [{"text/plain": "42"}]


def test_forks_snapshots_and_pauses_keep_the_state_and_with_destroys(client):
    labels = {"run": "a,b=c"}
    with client.sandboxes.create(labels=labels) as sandbox, client.sandboxes.create(labels={"run": "a"}):
        sandbox.files.write("state", "first")
        snapshot = sandbox.snapshot("first")
        sandbox.files.write("state", "second")
        with pytest.raises(ZeroDivisionError), sandbox.fork(2) as forks:
            assert [fork.files.read("state") for fork in forks] == ["second"] * 2
            assert len(client.sandboxes.list(labels=labels)) == 3
            raise ZeroDivisionError
        assert client.sandboxes.list(parent_id=sandbox.id) == []
        sandbox.restore(snapshot.id)
        deadline = sandbox.info.expires_at
        sandbox.extend(60)
        assert (sandbox.info.expires_at - deadline).total_seconds() == 60
        sandbox.pause()
        assert client.sandboxes.get(sandbox.id).info.status == sandbox.metrics().status == "paused"
        sandbox.resume()
        assert sandbox.files.read("state") == "first"
    assert client.sandboxes.list() == []
    assert client.snapshots.list() == [client.snapshots.get(snapshot.id)] == [snapshot]
    client.snapshots.delete(snapshot.id)
    with pytest.raises(sandlot.NotFoundError) as failure:
        client.sandboxes.create(snapshot_id=snapshot.id)
    assert failure.value.code == "snapshot_not_found"
    with pytest.raises(ValueError, match="memory_mb"):
        client.sandboxes.create(memory_mb=512)


def test_a_group_is_reached_by_name_through_a_preview_and_forked_whole(client, server):
    web = client.sandboxes.create(group="shop", hostnames=["web"], network={"default": "deny"})
    app = client.sandboxes.create(group="shop", network={"default": "deny"})
    web.files.write("index.html", "hello")
    web.start("python3 -m http.server 8000")
    until(lambda: app.run("curl -s web:8000").stdout == "hello", "the server")

    preview = web.ports.expose(8000)
    assert Sandbox.fetch(preview.url).text == "hello"
    web.ports.expose(8000, private=True)
    assert Sandbox.fetch(preview.url).status_code == 401
    assert web.ports.link(8000, ttl_seconds=60).url.startswith(preview.url)
    assert [each.private for each in web.ports.list()] == [True]
    web.ports.close(8000)
    assert web.ports.list() == []

    app.network.set(default="deny", deny=["ads.test"])
    assert app.network.get().deny == ["ads.test"] and not app.run("getent hosts ads.test").ok
    assert "ads.test" in [entry.name for entry in app.network.log(verdict="refused")]

    with client.groups.fork("shop", "trial") as copies:
        assert [each.id for each in client.groups.get("trial")] == [each.id for each in copies]
        assert copies[0].info.hostnames == ["web"]
    assert [group.name for group in client.groups.list()] == ["shop"]
    client.groups.delete("shop")
    assert client.sandboxes.list() == []


def test_a_volume_of_the_clients_project_is_filled_with_no_sandbox_and_mounted(server, tmp_path, monkeypatch):
    monkeypatch.setattr("sandlot._sync.connection.PAGE_SIZE", 1)
    project = ok(server.api.post("/projects", json={"name": "sdk"}), 201)
    client = sandlot.Client(server.url, server.key, project="sdk")
    write(tmp_path / "in", {"deep/data": "kept"})
    client.volumes.create("data").files.upload(tmp_path / "in", "set")
    client.volumes.create("other")
    assert sorted(volume.name for volume in client.volumes.list()) == ["data", "other"]
    with client.sandboxes.create(volumes=[{"name": "data", "path": "/data"}]) as sandbox:
        assert sandbox.info.project_id == project["id"]
        sandbox.run("cp /data/set/deep/data /data/copy", check=True)
        with pytest.raises(sandlot.ConflictError):
            client.volumes.delete("data")
    client.volumes.get("data").files.download(".", tmp_path / "out")
    assert (tmp_path / "out/copy").read_text() == (tmp_path / "out/set/deep/data").read_text() == "kept"
    client.volumes.delete("data")
    with pytest.raises(sandlot.NotFoundError):
        client.volumes.get("data")


def test_an_image_is_built_tagged_saved_loaded_and_committed(client, tmp_path):
    images, log = client.images, []
    write(tmp_path / "context", {"kept": "a", "secret.env": "b", ".dockerignore": "\ufeff*.env\r\n"})
    (tmp_path / "context/bin").mkdir()
    (tmp_path / "context/bin/sh").symlink_to("busybox")
    (tmp_path / "context/bin/busybox").write_bytes(busybox_binary())
    (tmp_path / "context/bin/busybox").chmod(0o755)
    steps = "FROM scratch\nCOPY . /\nARG A\nRUN --mount=type=secret,id=s echo $A $(wc -c </run/secrets/s) >/made"
    options = {"args": {"A": "x"}, "secrets": {"s": "hidden"}, "on_log": log.append}
    images.build("team/app:v1", tmp_path / "context", dockerfile_text=steps, **options)
    assert "COPY" in "".join(log)
    images.save("team/app:v1", tmp_path / "app.tar")
    assert [image.name for image in images.load(tmp_path / "app.tar", name="loaded")] == ["loaded:latest"]
    with client.sandboxes.create(image="team/app:v1") as sandbox:
        assert sandbox.run("cat /made /kept; echo /*.env").stdout == "x 6\na/*.env\n"
        committed = sandbox.commit("committed")
    assert images.tag("committed", "tagged").id == committed.id == images.get("tagged").id
    with pytest.raises(sandlot.InvalidRequestError, match="line 2"):
        images.build("broken", dockerfile_text="FROM scratch\nNONSENSE")
    for name in ["tagged:latest", "committed:latest", "loaded:latest", "team/app:v1"]:
        assert images.exists(name) and name in [image.name for image in images.list()]
        images.delete(name)
        assert not images.exists(name)
    images.prune()


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_local_sandbox_is_found_reset_and_given_data(client):
    """examples/rollouts.py, which `test_local.py` runs, has the rest."""
    server = "poste_email_toolathlon"
    with client.local.acquire([server]) as local:
        assert [each.urls for each in client.local.list()] == [client.local.get(local.id).urls] == [local.urls]
        mail = {"subject": "Hello", "from_addr": "a@example.com", "to_addr": "b@example.com"}
        local.initialize_server(server, {"users": {"b@example.com": {"emails": [mail]}}})
        assert local.dump_server(server)["users"]["b@example.com"]["emails"][0]["subject"] == "Hello"
        local.sandbox().files.write("/data/left", "")
        local.reset()
        assert not local.sandbox().files.exists("/data/left")
        with pytest.raises(sandlot.APIError, match="nonsense"):
            local.server_log("nonsense")
    assert client.local.list() == []
