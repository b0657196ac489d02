"""Volumes: storage that outlives sandboxes, that many mount at once, and that leads nowhere on the host."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from clients.cli import logged_in
from harness import Server, leaks, ok, until
from harness.accounts import clear_account, new_account, refused
from harness.images import Layout, busybox, layer, load, route
from harness.runtimes import on_legacy_gvisor
from harness.volumes import Volume
from harness.waiting import STALL
from test_images_layers import LARGE, padding
from test_stored_work import back_up

GIB = 1 << 30
# Holds a file and a working directory on the volume, and runs each line that is sent to it there.
HOLDER = """cd /data/work && exec 3>>log 4<kept && while :; do
    until [ -e /tmp/order ]; do sleep 0.05; done; . /tmp/order >/tmp/out 2>&1; rm /tmp/order; done"""


@pytest.fixture
def volume(server):
    return Volume(server)


def start_holder(sandbox):
    sandbox.run("mkdir /data/work; printf 'one\\ntwo\\nthree\\n' >/data/work/kept")
    sandbox.exec(HOLDER, background=True)
    assert order(sandbox, "read line <&4; echo $line") == "one"


def order(sandbox, command):
    sandbox.write("/tmp/order", command)
    return sandbox.run("while [ -e /tmp/order ]; do sleep 0.05; done; cat /tmp/out")


@pytest.mark.one_backend
def test_files_are_put_and_fetched_with_no_sandbox(server, volume):
    content = os.urandom(3 << 20)
    ok(volume.request("PUT", "/files/raw", params={"path": "/deep/er/blob"}, content=content))
    assert volume.request("GET", "/files/raw", params={"path": "deep/er/blob"}).content == content
    volume.write("note", "première", mode="640")
    volume.write("note", "seconde")
    for status in [201, 200]:
        made = ok(volume.request("POST", "/files/mkdir", json={"path": "a/b"}), status)
        assert (made["type"], made["path"]) == ("dir", "/a/b")
    assert ok(volume.request("POST", "/files/move", json={"from": "note", "to": "new/note"}))["path"] == "/new/note"

    found = ok(volume.request("GET", "/files/stat", params={"path": "new/note"}))
    assert (found["name"], found["type"], found["size_bytes"], found["mode"]) == ("note", "file", 7, "0640")
    page = ok(volume.request("GET", "/files", params={"path": "new/note", "offset": 1, "limit": 4}))
    assert (page["content"], page["next_offset"]) == ("econ", 5)
    assert volume.names(recursive=True) == ["a", "a/b", "deep", "deep/er", "deep/er/blob", "new", "new/note"]
    assert len(content) < ok(volume.request("GET"))["used_bytes"] < GIB // 8

    refused(volume.request("DELETE", "/files", params={"path": "deep"}), 409, "not empty")
    ok(volume.request("DELETE", "/files", params={"path": "deep", "recursive": True}))
    for path, status, words in [("deep", 404, "deep"), ("a", 400, "directory"), ("../x", 400, ".."), ("", 400, "path")]:
        refused(volume.request("GET", "/files", params={"path": path}), status, words)
    refused(volume.request("PUT", "/files", json={"path": "a", "content": ""}), 400, "directory")
    refused(volume.request("DELETE", "/files", params={"path": "/", "recursive": True}), 400, "top")
    assert volume.names() == ["a", "new"]


@pytest.mark.one_backend
def test_the_file_routes_answer_as_a_sandboxes_do(server, volume):
    def answer(target, method, suffix, **fields):
        reply = target.request(method, suffix, **{"params" if method in ("GET", "DELETE") else "json": fields})
        body = reply.json()
        entries = [(each.get("type"), each.get("target_type")) for each in body.get("entries", [body])]
        return reply.status_code, body.get("error", {}).get("code"), entries

    sandbox = server.create(volumes=[volume.at()])
    tree = r"mkdir -p t/dir/full; printf '\377' >t/file; ln -s dir t/link; ln -s none t/dangling; ln -s ../t/file t/up"
    sandbox.run(f"{tree}; cd /data; {tree}")

    for method, suffix, fields in [
        ("GET", "/files", {"path": "t", "list": True}),
        *(("GET", "/files/stat", {"path": f"t/{name}"}) for name in ["link", "up", "dangling", "none", "file/below"]),
        *(("GET", "/files", {"path": f"t/{name}"}) for name in ["file", "dir", "none"]),
        ("GET", "/files", {"path": "t/file", "list": True}),
        ("GET", "/files", {"path": "t/file", "offset": 2**63}),
        ("PUT", "/files", {"path": "t/dir", "content": ""}),
        *(("POST", "/files/mkdir", {"path": f"t/{name}"}) for name in ["new/er", "new", "file", "file/below"]),
        *(("POST", "/files/move", {"from": "t/file", "to": to}) for to in ["", "t/dir", "t/made/file", "t/again"]),
        ("POST", "/files/move", {"from": "t/new", "to": "t/dir"}),
        *(("DELETE", "/files", {"path": f"t/{name}"}) for name in ["dir", "link", "none"]),
    ]:
        assert answer(volume, method, suffix, **fields) == answer(sandbox, method, suffix, **fields), (suffix, fields)


@pytest.mark.one_backend
def test_bad_input_names_its_cause_and_starts_nothing(server, volume):
    other = Volume(server, "other")
    for body, status, words in [
        ({"name": "data"}, 409, "already"),
        ({"name": "../up"}, 400, "name"),
        ({"name": "vol_1"}, 400, "name"),
        ({"name": "new", "size_gib": 0}, 400, "size_gib"),
        ({"name": "new", "project_id": "none"}, 404, "project"),
    ]:
        refused(server.api.post("/volumes", json=body), status, words)
    for mounts, status, words in [
        ([{"name": "missing", "path": "/data"}], 404, "missing"),
        ([volume.at("/")], 400, "cover"),
        ([volume.at("//.")], 400, "cover"),
        ([volume.at("data")], 400, "absolute"),
        ([volume.at("/data/..")], 400, ".."),
        ([volume.at("/proc/x")], 400, "/proc"),
        ([volume.at("/a"), other.at("/a/b")], 400, "overlap"),
        ([volume.at("/a/"), other.at("/a")], 400, "overlap"),
        ([volume.at("/a"), volume.at("/b")], 400, "twice"),
        ([volume.at(f"/{number}") for number in range(9)], 400, "at most 8"),
    ]:
        refused(server.api.post("/sandboxes", json={"volumes": mounts}), status, words)
    # Only the guest knows this.
    refused(server.api.post("/sandboxes", json={"volumes": [volume.at("/etc/passwd")]}), 409, "not a directory")

    assert ok(server.api.get("/sandboxes"))["data"] == []
    assert [each["name"] for each in ok(server.api.get("/volumes"))["data"]] == ["other", "data"]
    assert len(list(server.data_dir.glob("volumes/*.img"))) == 2


@pytest.mark.slow("qemu")
def test_sandboxes_see_each_others_closed_files_and_the_volume_outlives_them(server, volume):
    second = Volume(server, "second")
    volume.write("file", "from the API")
    writer = server.create(volumes=[volume.at(), second.at("/mnt/second")])
    reader = server.create(volumes=[volume.at("/in", read_only=True)])
    assert reader.get()["volumes"] == [{"name": "data", "path": "/in", "read_only": True}]

    assert reader.run("ls /in; cat /in/file; test ! -e /in/new") == "file\nfrom the API"
    writer.run("echo a longer text than before >/data/file; echo new >/data/new; echo apart >/mnt/second/file")
    assert reader.run("ls /in; cat /in/file /in/new") == "file\nnew\na longer text than before\nnew"
    writer.run("echo short >/data/draft; mv /data/draft /data/file; rm /data/new; mkdir /data/new")
    assert reader.run("cat /in/file; test -d /in/new; ls /in") == "short\nfile\nnew"

    writer.post("/pause")
    reader.destroy()
    refused(volume.request("DELETE"), 409, "in use", writer.id)
    writer.destroy()
    assert (volume.read("file"), second.read("file")) == ("short\n", "apart\n")
    ok(volume.request("DELETE"))
    refused(volume.request("GET"), 404)
    assert not (server.data_dir / "volumes" / f"{volume.id}.img").exists()


@pytest.mark.slow("qemu")
def test_ordinary_programs_work_on_a_volume(server, volume):
    sandbox = server.create(volumes=[volume.at()])
    script = """set -e; mkdir /data/work; cd /data/work
        git init -q .; seq 300 | xargs touch; git add .; git -c user.name=a -c user.email=a@b commit -qm first
        echo changed >7; git status --short; ls | wc -l
        cp /bin/echo .; ./echo runs; ln echo hard; ln -s hard soft; stat -L -c %h soft
        chmod 604 1; touch -d @1000000000 1; truncate -s 5000 2; stat -c '%a %Y' 1; stat -c %s 2
        exec 5<>gone; rm gone; echo still >&5; exec 5>&-; mkfifo pipe; echo piped >pipe & cat pipe
        python3 -c 'import sqlite3; db = sqlite3.connect("db"); db.execute("pragma journal_mode=wal")
db.execute("create table t as select 42"); print(*db.execute("select * from t").fetchone())'
        test "$(stat -c %u 1)" = "$(id -u)"; cd /; rm -r /data/work"""

    assert sandbox.run(script).split() == ["M", "7", "300", "runs", "2", "604", "1000000000", "5000", "piped", "42"]
    sandbox.write("/data/by/api", "written")
    assert volume.read("by/api") == "written" and volume.names() == ["by"]
    sandbox.run("echo secret >/data/roots; chmod 600 /data/roots", user="root")
    assert "Permission denied" in sandbox.exec("cat /data/roots", user="nobody")["stderr"]


@pytest.mark.slow("qemu")
def test_a_fork_shares_it_a_roll_back_leaves_it_and_open_files_survive(server, volume):
    parent = server.create(volumes=[volume.at()])
    start_holder(parent)
    snapshot = parent.post("/snapshots")["id"]

    [child] = parent.fork()
    assert order(child, "read line <&4; echo $line; echo child >made; pwd -P") == "two\n/data/work"
    assert order(parent, "read line <&4; echo $line; cat made; echo parent >&3") == "two\nchild"
    parent.post("/pause")
    assert order(parent, "read line <&4; echo $line; echo woken >&3; ls") == "three\nkept\nlog\nmade"
    assert volume.read("work/log") == "parent\nwoken\n"

    parent.post("/restore", snapshot_id=snapshot)
    assert order(parent, "read line <&4; echo $line; cat log made") == "two\nparent\nwoken\nchild"
    copy = server.create(snapshot_id=snapshot)
    assert copy.get()["volumes"] == parent.get()["volumes"] and copy.read("/data/work/made") == "child\n"

    refused(server.api.post("/sandboxes", json={"snapshot_id": snapshot, "volumes": []}), 400, "fixed by the snapshot")
    refused(server.create().request("POST", "/restore", json={"snapshot_id": snapshot}), 409, "other volumes")
    for sandbox in [parent, child, copy]:
        sandbox.destroy()
    ok(volume.request("DELETE"))
    Volume(server)
    refused(server.api.post("/sandboxes", json={"snapshot_id": snapshot}), 404, "volume data", "deleted")


@pytest.mark.slow("qemu")
def test_an_image_of_several_mounted_layers_takes_a_volume(server, volume, tmp_path):
    layers = [busybox(), layer(padding("base", 2 * LARGE)), layer(padding("top"))]
    load(server.api, Layout(tmp_path / "layout").of(*layers), "stacked")
    parent = server.create(image="stacked", volumes=[volume.at()])
    start_holder(parent)

    [child] = parent.fork()
    parent.post("/pause")

    assert order(child, "read line <&4; echo $line; ls /padding; echo child >made") == "two\nbase\ntop"
    assert order(parent, "read line <&4; echo $line; cat made") == "two\nchild"
    server.destroy_all()
    ok(server.api.delete(route("stacked")))


@pytest.mark.slow("qemu")
def test_a_sandbox_wakes_although_what_it_held_was_moved_or_deleted(server, volume):
    sandbox = server.create(volumes=[volume.at()])
    start_holder(sandbox)
    sandbox.post("/pause")
    ok(volume.request("POST", "/files/move", json={"from": "work/log", "to": "rotated"}))
    ok(volume.request("DELETE", "/files", params={"path": "work", "recursive": True}))
    volume.write("work", "a file where a directory was")

    assert order(sandbox, "echo follows >&3; echo lost >new || echo refused").endswith("refused")
    sandbox.post("/pause")
    assert order(sandbox, "echo again >&3; cat /data/work") == "a file where a directory was"
    assert volume.read("rotated") == "follows\nagain\n" and volume.names() == ["rotated", "work"]

    # gVisor cannot save a guest that has seen that what it holds is gone.
    paused = sandbox.request("POST", "/pause")
    if server.backend == "gvisor":
        refused(paused, 409, "deleted or replaced", "still runs")
        order(sandbox, "exec 3>&- 4<&-; cd /")
        paused = sandbox.request("POST", "/pause")
    assert ok(paused)["status"] == "paused"
    assert sandbox.run("ls /data") == "rotated\nwork"


@pytest.mark.slow("qemu")
def test_a_file_that_a_sandbox_deleted_and_still_holds_survives_a_fork(server, volume):
    parent = server.create(volumes=[volume.at()])
    if on_legacy_gvisor(parent):
        pytest.skip("gVisor's releases of 2024 cannot save a deleted file")
    start_holder(parent)
    order(parent, "rm kept log; mkdir ../other; cd ../other; rmdir ../other")
    ok(volume.request("DELETE", "/files", params={"path": "work"}))
    volume.write("other", "someone else's")
    changed = ok(volume.request("GET", "/files/stat", params={"path": "/"}))

    [child] = parent.fork()

    assert order(child, "read line <&4; echo $line") == order(parent, "read line <&4; echo $line") == "two"
    assert volume.names() == ["other"] and ok(volume.request("GET", "/files/stat", params={"path": "/"})) == changed
    if server.backend == "gvisor":
        child.post("/pause")
        assert order(child, "read line <&4; echo $line") == "three"
        # To save this, gVisor would take more memory than the sandbox may have.
        order(child, "exec 5>/data/large; truncate -s 300M /data/large; rm /data/large")
        refused(child.request("POST", "/pause"), 409, "deleted files", "still runs")
        order(child, "exec 5>&-")
        child.post("/pause")


@pytest.mark.one_backend
def test_a_process_that_holds_a_replaced_file_puts_off_a_deadlines_pause_but_not_a_shutdowns(new_server):
    server = new_server(on_shutdown="pause")
    if server.backend != "gvisor":
        pytest.skip("a VM can always be saved")
    volume = Volume(server)
    sandbox = server.create(volumes=[volume.at()], on_deadline="pause", ttl_seconds=STALL)
    start_holder(sandbox)
    sandbox.exec("exec tail -f /dev/null", background=True)
    volume.write("work/kept", "replaced")
    assert sandbox.run("echo work >own; cat /data/work/kept") == "replaced"
    deadline = sandbox.get()["expires_at"]

    until(lambda: sandbox.get()["expires_at"] not in (deadline, None), "a later deadline")
    billed = sandbox.get()["running_seconds"]
    until(lambda: sandbox.get()["running_seconds"] > billed, "the time to be billed")
    assert order(sandbox, "read line <&4; echo $line") == "two"

    server.stop()
    server.start(on_shutdown="destroy")
    assert sandbox.get()["status"] == "paused"
    assert sandbox.read("own") == "work\n" and sandbox.processes() == ["tail"]


@pytest.mark.slow("qemu")
def test_a_busy_writer_loses_and_repeats_nothing_through_pauses_and_kills(new_server):
    server = new_server()
    volume = Volume(server)
    sandbox = server.create(volumes=[volume.at()])
    script = """import os
os.chdir("/data")
with open("log", "a", buffering=1) as log:
    for number in range(10**9):
        os.mkdir("a"); os.rename("a", "b"); os.rmdir("b")
        print(number, file=log)
        if os.path.exists("stop"):
            break
    os.fsync(log)"""
    writer = sandbox.exec(argv=["python3", "-c", script], background=True)

    def lines():
        return volume.read("log").split() if "log" in volume.names() else []

    def restart():
        server.kill()
        server.start()

    for interrupt in [lambda: sandbox.post("/pause") and sandbox.post("/resume"), restart] * 2 + [lambda: None]:
        before = len(lines())
        until(lambda before=before: len(lines()) > before, lambda: server.api.get(f"/executions/{writer['id']}").text)
        interrupt()
    volume.write("stop", "")
    until(lambda: ok(server.api.get(f"/executions/{writer['id']}"))["exit_code"] == 0, "the writer to sync and end")
    written = sandbox.run("wc -l </data/log")

    slot = server.slot(sandbox.id)
    server.kill()
    server.kill_runtime(*slot)
    server.start()
    assert lines() == [str(number) for number in range(int(written))]


@pytest.mark.slow("qemu")
def test_a_full_volume_is_enospc_and_has_room_again_after_a_deletion(server, volume):
    sandbox = server.create(volumes=[volume.at()])
    assert 0.8 * GIB < int(sandbox.run("df -B1 --output=avail /data | tail -1")) < GIB
    sandbox.run("fallocate -l $(($(df -B1 --output=avail /data | tail -1) - 1000000)) /data/large")

    assert "No space left on device" in sandbox.exec("head -c 4000000 /dev/zero >/data/more")["stderr"]
    refused(volume.request("PUT", "/files", json={"path": "api", "content": "x" * (2 << 20)}), 409, "volume is full")
    assert volume.names() == ["large", "more"]
    ok(volume.request("DELETE", "/files", params={"path": "large"}))
    until(lambda: sandbox.exec("head -c 4000000 /dev/zero >/data/more")["exit_code"] == 0, "room")


@pytest.mark.slow("qemu")
def test_a_guests_root_reaches_nothing_on_the_host_and_read_only_holds(server, volume, tmp_path):
    (tmp_path / "outside").write_text("the host's")
    locked = Volume(server, "locked")
    locked.write("file", "as it was")
    sandbox = server.create(user="root", volumes=[volume.at(), locked.at("/locked", read_only=True)])
    sandbox.run(f"cd /data; ln -s {tmp_path} absolute; ln -s {'../' * 12}{tmp_path} relative; ln -s . inside")
    sandbox.run("cp /usr/bin/id /data/id; chmod 4755 /data/id")

    for link in ["absolute", "relative"]:
        assert sandbox.exec(f"cat /data/{link}/outside")["exit_code"] != 0
        for method, suffix, options in [
            ("GET", "/files", {"params": {"path": f"{link}/outside"}}),
            ("GET", "/files", {"params": {"path": link, "list": True}}),
            ("PUT", "/files", {"json": {"path": f"{link}/outside", "content": ""}}),
            ("DELETE", "/files", {"params": {"path": f"{link}/outside"}}),
            ("POST", "/files/move", {"json": {"from": "id", "to": f"{link}/id"}}),
        ]:
            refused(volume.request(method, suffix, **options), 400, "out of the volume")
        ok(volume.request("DELETE", "/files", params={"path": link, "recursive": True}))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("outside", "the host's")]
    assert volume.names(path="inside") == ["id", "inside"]
    assert "not permitted" in sandbox.exec("mknod /data/null c 1 3")["stderr"]
    assert sandbox.run("/data/id -u", user="nobody") == "65534"
    assert not [point for point in leaks.mounts(server.data_dir) if "volumes" in point]

    sandbox.run("mount -o remount,bind,rw /locked; mount -o remount,rw /locked; true")
    for change in ["echo x >file", "echo x >>file", "touch new", "rm file", "mv file new", "chmod 0 file", "mkdir new"]:
        assert "Read-only file system" in sandbox.exec(change, cwd="/locked")["stderr"], change
    assert (locked.names(), locked.read("file")) == (["file"], "as it was")

    if server.backend == "gvisor":
        commands = {}
        for pid in leaks.processes(server.data_dir):
            with contextlib.suppress(OSError):
                commands[pid] = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
        [file_server] = (Path(f"/proc/{pid}") for pid, words in commands.items() if "serve-volumes" in words)
        assert not any("gofer" in words for words in commands.values())
        assert "Uid:\t0" not in (file_server / "status").read_text() and os.listdir(file_server / "root") == []


@pytest.mark.one_backend
def test_a_volume_belongs_to_a_project_and_counts_in_the_quota(server):
    user = new_account(server, credit_usd=1, limits={"max_stored_bytes": 2 * GIB + (1 << 20)})
    project = ok(user.api.post("/projects", json={"name": "other"}))["id"]
    own, others = Volume(user), Volume(user.new_key(project_id=project))
    others.write("file", "the other project's")

    assert user.get("/account")["stored_bytes"] == 2 * GIB
    refused(user.api.post("/volumes", json={"name": "third"}), 429, "max_stored_bytes")
    assert own.names() == [] and len(user.get(f"/volumes/{others.id}/files", list=True)["entries"]) == 1
    assert [each["id"] for each in user.get("/volumes", project_id="other")["data"]] == [others.id]
    refused(user.api.post("/sandboxes", json={"volumes": [{"name": others.id, "path": "/data"}]}), 404, "project")
    refused(user.api.delete(f"/projects/{project}"), 409, "volumes")
    ok(others.request("DELETE"))
    assert user.get("/account")["stored_bytes"] == GIB
    clear_account(server, user.id)


@pytest.mark.one_backend
def test_the_command_line(server, tmp_path):
    cli = logged_in(server, tmp_path)
    (tmp_path / "set" / "part").mkdir(parents=True)
    (tmp_path / "set" / "part" / "rows").write_text("1,2")

    assert cli("volume", "create", "data", "--size", "2G") == "data"
    cli("volume", "upload", "data", "set")
    cli("run", "--volume", "data:/data", "--", "cp", "/data/part/rows", "/data/result")
    sandbox = cli("create", "--volume", "data:/in:ro")
    assert "data:/in:ro" in cli("get", sandbox)
    cli("volume", "download", "data", "result", "fetched")
    assert (tmp_path / "fetched").read_text() == cli("volume", "download", "data", "part/rows") == "1,2"
    cli("volume", "rm-file", "data", "part", "-r")
    assert [entry["name"] for entry in cli.json("volume", "files", "data")["entries"]] == ["result"]
    assert "2 GiB" in cli("volume", "ls") and "Used" in cli("volume", "get", "data", "--project", "default")

    assert "in use" in cli.refused("volume", "rm", "data")
    assert "NAME:PATH" in cli.refused("create", "--volume", "data", code=2)
    cli("rm", sandbox)
    assert cli("volume", "rm", "data") == "data"


@pytest.mark.slow
@pytest.mark.one_backend
def test_an_image_with_a_start_command_and_a_commit_work_with_a_volume(server, volume, tmp_path):
    load(server.api, Layout(tmp_path / "layout").of(busybox()), "started")
    ok(server.api.put(f"{route('started')}/start", json={"command": "echo up >/mark"}))
    volume.write("file", "mounted")
    sandbox = server.create(image="started", volumes=[volume.at()])
    assert sandbox.run("cat /mark /data/file") == "up\nmounted"

    sandbox.post("/image", name="committed")
    assert server.create(image="committed").run("cat /mark; ls /data 2>/dev/null; true") == "up"
    server.destroy_all()
    for image in ["started", "committed"]:
        ok(server.api.delete(route(image)))


@pytest.mark.slow
@pytest.mark.one_backend
def test_twenty_sandboxes_read_one_data_set_that_is_stored_once(new_server, backend):
    server = new_server(pool=2)
    user = new_account(server, credit_usd=5)
    volume, data = Volume(user), os.urandom(64 << 20)
    ok(volume.request("PUT", "/files/raw", params={"path": "set"}, content=data))

    with ThreadPoolExecutor(4) as threads:
        sandboxes = list(threads.map(lambda _: user.create(volumes=[volume.at(read_only=True)]), range(20)))
        before = user.get("/account")["stored_bytes"]
        digests = list(threads.map(lambda sandbox: sandbox.run("md5sum /data/set").split()[0], sandboxes))

    assert set(digests) == {hashlib.md5(data).hexdigest()}
    assert [each["status"] for each in user.get("/sandboxes", limit=100)["data"]] == ["running"] * 20
    # No sandbox has a copy on its disk or in its memory.
    assert user.get("/account")["stored_bytes"] < before + len(data)
    # A VM's own memory is larger than the data.
    if backend == "gvisor":
        assert sandboxes[0].post("/snapshots")["size_bytes"] < len(data)
    assert len(data) < ok(volume.request("GET"))["used_bytes"] < 2 * len(data)


@pytest.mark.slow
@pytest.mark.one_backend
def test_a_backup_has_the_volume_and_a_paused_sandbox_keeps_its_open_files(new_server, backend, tmp_path):
    server = new_server(database_url=None)
    volume = Volume(server)
    paused, busy = (server.create(volumes=[volume.at()]) for _ in range(2))
    start_holder(paused)
    paused.post("/pause")
    # It replaces no file: one that is still open would be an orphan in the copy, which `e2fsck -n` takes for damage.
    busy.exec("while :; do date >>/data/now; done", background=True)
    until(lambda: "now" in volume.names(), "the writer to begin")

    made = back_up(server, tmp_path / "backup")
    assert made.returncode == 0, made
    busy.run("echo thawed >/data/late")
    server.close()

    [image] = tmp_path.glob("backup/volumes/*")
    subprocess.run(["e2fsck", "-fn", image], check=True)
    with contextlib.closing(Server(backend, database_url=None, env=server.env)) as restored:
        restored.key = server.key
        shutil.move(tmp_path / "backup", restored.data_dir)
        paused.server = volume.owner = restored.start()
        assert "now" in volume.names() and "late" not in volume.names()
        assert order(paused, "read line <&4; echo $line") == "two"


@pytest.mark.slow
@pytest.mark.one_backend
def test_a_volume_that_a_killed_backup_left_frozen_is_thawed(new_server):
    server = new_server()
    volume = Volume(server)
    sandbox = server.create(volumes=[volume.at()])
    image = server.data_dir / "volumes" / f"{volume.id}.img"
    device = os.stat(f"/dev/{leaks.loop_devices(server.data_dir / 'volumes')[0]}").st_rdev

    def is_on_volume(descriptor):
        # The server opens and closes others meanwhile.
        with contextlib.suppress(FileNotFoundError):
            return descriptor.stat().st_dev == device

    top = next(filter(is_on_volume, Path(f"/proc/{server.process.pid}/fd").iterdir()))
    image.with_suffix(".frozen").write_text("x")
    descriptor = os.open(top, os.O_RDONLY)
    fcntl.ioctl(descriptor, 0xC0045877, 0)  # FIFREEZE
    os.close(descriptor)
    server.kill()
    server.start()

    sandbox.run("echo thawed >/data/file")
    assert volume.read("file") == "thawed\n"
