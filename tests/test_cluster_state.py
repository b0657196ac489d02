"""Where a cluster puts a sandbox, and how snapshots, images and paused sandboxes reach the other node."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Sandbox, ok, until
from harness.accounts import refused
from harness.cluster import MAX_SANDBOXES
from harness.counter import count, start_counter
from harness.database import records
from harness.images import Layout, busybox, entry, layer, load, route
from local.client import archive
from test_executions import GATE, WAIT, look, text


def fill(ingress, node):
    """Takes the rest of its room."""
    source = ingress.create_on(node)
    source.fork(count=MAX_SANDBOXES - len(ingress.guests(node)))
    assert len(ingress.guests(node)) == MAX_SANDBOXES


@pytest.mark.slow
def test_a_crowd_of_creates_gets_exactly_the_room_that_the_nodes_have(ingress, cluster):
    room = MAX_SANDBOXES * len(cluster.node_names)
    with ThreadPoolExecutor(room + 6) as threads:
        replies = list(threads.map(lambda _: ingress.api.post("/sandboxes"), range(room + 6)))

    made = [Sandbox(ingress, reply.json()) for reply in replies if reply.status_code == 201]
    for reply in replies:
        if reply.status_code != 201:
            refused(reply, 429, "max_sandboxes")
            assert int(reply.headers["retry-after"]) > 0
    assert len(made) == room
    for node in cluster.node_names:
        next(sandbox for sandbox in made if sandbox.id in ingress.guests(node)).destroy()
        assert ingress.node_of(ingress.create()) == node


def test_a_create_prefers_the_node_that_has_its_template_even_if_that_is_the_busier(ingress):
    # No other test uses this size.
    first = ingress.create(memory_mib=333)

    assert [ingress.node_of(ingress.create(memory_mib=333)) for _ in range(3)] == [ingress.node_of(first)] * 3


@pytest.mark.slow
def test_a_large_fork_puts_the_surplus_on_the_other_node_or_else_makes_nothing(ingress):
    source = ingress.create()
    home = ingress.node_of(source)
    start_counter(source)
    count(source)

    refused(source.request("POST", "/fork", json={"count": 2 * MAX_SANDBOXES}), 429, "max_sandboxes")
    assert [each["id"] for each in ok(ingress.api.get("/sandboxes"))["data"]] == [source.id]
    children = ingress.spread(lambda: source.fork(count=MAX_SANDBOXES + 1))

    assert (len(ingress.guests(home)), len(ingress.guests(ingress.other_node(home)))) == (MAX_SANDBOXES, 2)
    assert [count(child) for child in children] == [2] * len(children)
    assert {child.get()["parent_id"] for child in children} == {source.id}


def test_a_snapshot_and_a_paused_sandbox_use_the_other_node_when_theirs_is_full(ingress):
    sandbox = ingress.create(env={"COLOUR": "green"}, network={"default": "deny"})
    home = ingress.node_of(sandbox)
    url = start_counter(sandbox)
    count(sandbox)
    snapshot = sandbox.post("/snapshots")["id"]
    started = sandbox.exec(f"echo one; {GATE}; echo two", background=True)
    text(sandbox, started, **WAIT)
    count(sandbox)
    sandbox.post("/pause")
    fill(ingress, home)

    copy = ingress.create(snapshot_id=snapshot)
    assert Sandbox.fetch(url + "/next").text == "3"

    assert {ingress.node_of(copy), ingress.node_of(sandbox)} == {ingress.other_node(home)}
    assert count(copy) == 2
    assert sandbox.run("touch go; echo $COLOUR") == "green"
    assert look(sandbox, started, **WAIT)["stdout"] == "one\ntwo\n"
    assert ok(sandbox.request("GET", "/network"))["default"] == "deny"
    sandbox.post("/restore", snapshot_id=snapshot)
    assert Sandbox.fetch(url + "/next").text == "2"

    ok(ingress.api.delete(f"/snapshots/{snapshot}"))
    refused(ingress.api.post("/sandboxes", json={"snapshot_id": snapshot}), 404, "snapshot")


@pytest.mark.slow
def test_an_imported_image_runs_on_both_nodes_until_it_is_removed(ingress, tmp_path):
    load(ingress.api, Layout(tmp_path / "layout").of(busybox(), Env=["PATH=/bin", "FROM=image"]), "imported")

    sandboxes = ingress.create_on_each(image="imported")

    assert [sandbox.run("echo $FROM") for sandbox in sandboxes] == ["image"] * 2
    for sandbox in sandboxes:
        refused(ingress.api.delete(route("imported")), 409)
        sandbox.destroy()
    ok(ingress.api.delete(route("imported")))
    refused(ingress.api.post("/sandboxes", json={"image": "imported"}), 404, "imported")


@pytest.mark.slow
def test_a_shared_layer_is_in_the_bucket_and_on_each_node_once(ingress, processes, tmp_path):
    base, ids = [busybox(), layer(entry("base", b"x" * (20 << 20)))], []
    for name in ["first", "second"]:
        ids.append(load(ingress.api, Layout(tmp_path / name).of(*base, layer(entry("own", name))), name)["id"])
        assert [sandbox.read("/own") for sandbox in ingress.create_on_each(image=name)] == [name] * 2

    folders = [processes.data_dir(node) for node in processes.node_names]
    rows = records(folders[0], "SELECT folder, object_key FROM shelf_files WHERE name LIKE '%.erofs'")
    assert len({key for image, key in rows if image in ids}) == 4
    for folder in folders:
        assert len({path.stat().st_ino for image in ids for path in folder.glob(f"images/{image}/*.erofs")}) == 4
    ingress.clear()
    ok(ingress.api.delete(route("first")))
    assert [sandbox.run("wc -c </base") for sandbox in ingress.create_on_each(image="second")] == [str(20 << 20)] * 2


@pytest.mark.slow
def test_a_built_image_has_its_start_command_up_on_both_nodes_and_only_one_has_run_it(ingress, tmp_path):
    load(ingress.api, Layout(tmp_path / "layout").of(busybox()), "base")
    context = archive({"Dockerfile": "FROM base\nRUN mkdir /www && echo built >/www/page\n"})
    ok(ingress.api.post("/images/build", params={"name": "built"}, content=context))
    command = "head -c 32 /dev/urandom | md5sum >/www/run; httpd -f -p 8000 -h /www"
    ok(ingress.api.put(f"{route('built')}/start", json={"command": command, "ready_port": 8000}))

    sandboxes = ingress.create_on_each(image="built")

    assert [sandbox.run("wget -qO- 127.0.0.1:8000/page") for sandbox in sandboxes] == ["built"] * 2
    [first, second] = [sandbox.run("cat /www/run") for sandbox in sandboxes]
    assert first == second != "", "the second node ran the start command again"

    ok(ingress.api.delete(f"{route('built')}/start"))
    ok(ingress.api.put(f"{route('built')}/start", json={"command": command, "ready_port": 8000}))
    [again] = {sandbox.run("cat /www/run") for sandbox in ingress.create_on_each(image="built")}
    assert again != first


@pytest.mark.slow
def test_the_bucket_and_the_nodes_let_go_of_what_was_deleted_and_keep_the_rest(ingress, processes, tmp_path):
    folders = [processes.data_dir(node) for node in processes.node_names]

    def objects_of(*names):
        """Less the image and runtime, which other snapshots share."""
        files = records(folders[0], "SELECT folder, object_key FROM shelf_files WHERE NOT is_common")
        return {key for folder, key in files if folder in names and key}

    def held(objects):
        listed = processes.s3.keys()
        return {key for key in objects if any(name.endswith(key) for name in listed)}

    def copies(*names):
        return [path for folder in folders for name in names for path in folder.glob(f"*/{name}")]

    image = load(ingress.api, Layout(tmp_path / "layout").of(busybox(), Env=["PATH=/bin"]), "brief")["id"]
    sandbox = ingress.create()
    start_counter(sandbox)
    kept, deleted = (sandbox.post("/snapshots")["id"] for _ in range(2))
    for origin in [{"image": "brief"}, {"snapshot_id": deleted}]:
        for each in ingress.create_on_each(**origin):
            each.destroy()
    sandbox.post("/pause")
    [(paused,)] = records(folders[0], f"SELECT pause_snapshot_id FROM sandboxes WHERE id = '{sandbox.id}'")
    needed = objects_of(kept)
    spare = objects_of(deleted, paused) - needed
    assert spare and held(needed | spare) == needed | spare
    assert len(copies(image)) == len(copies(deleted)) == 2

    sandbox.destroy()
    ok(ingress.api.delete(f"/snapshots/{deleted}"))
    ok(ingress.api.delete(route("brief")))

    def left():
        return [*held(spare), *objects_of(image), *copies(image, deleted, paused)]

    until(lambda: not left(), lambda: f"these to go: {left()}", 240)
    assert held(needed) == needed
    assert [count(copy) for copy in ingress.create_on_each(snapshot_id=kept)] == [1, 1]
