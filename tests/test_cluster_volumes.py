"""A project's volumes live on one node of a cluster, and the sandboxes that mount them run there."""

import pytest

from harness import ok, until
from harness.accounts import clear_account, new_account, refused
from harness.volumes import Volume
from test_groups import fork, greet, greeting
from test_volumes import order, start_holder


def test_every_call_and_every_sandbox_goes_to_the_volumes_node(ingress):
    user = new_account(ingress, credit_usd=5)
    ok(user.api.post("/projects", json={"name": "team"}))
    ok(user.api.post("/volumes", json={"name": "data", "project_id": "team"}))
    # Other keys, which would each choose a node of their own.
    volumes = [Volume(user.new_key(project_id="team"), f"more-{number}") for number in range(3)]
    [home] = {each["node"] for each in user.get("/volumes")["data"]}
    ok(user.api.put(f"/volumes/{volumes[0].id}/files", json={"path": "file", "content": "shared"}))
    mounts = [volumes[0].at("/in"), {"name": "data", "path": "/data"}]

    made = [user.create(project_id="team", volumes=mounts) for _ in range(2)]
    made += made[0].fork() + [user.create(project_id="team", snapshot_id=made[0].post("/snapshots")["id"])]

    assert {(ingress.node_of(sandbox), sandbox.read("/in/file")) for sandbox in made} == {(home, "shared")}
    refused(volumes[0].request("DELETE"), 409, "in use")
    clear_account(ingress, user.id)


def test_a_group_comes_to_the_volumes_node_when_a_member_mounts_one(ingress):
    volume = Volume(ingress)
    home = volume.created["node"]
    while ingress.node_of(db := ingress.create(group="shop", hostnames=["db"])) == home:
        db.destroy()
    greet(db, "moved")
    idle = ingress.create(group="shop")
    idle.post("/pause")

    app = ingress.create(group="shop", volumes=[volume.at()])

    until(lambda: db.get()["status"] == "running", "the member that ran to wake by itself")
    assert (greeting(app, "db"), idle.get()["status"]) == ("moved", "paused")
    late = ingress.create(group="shop")
    assert {ingress.node_of(each) for each in [db, app, late, *fork(ingress, "shop", "copy")]} == {home}


@pytest.mark.slow
def test_a_group_with_a_volume_is_together_again_after_its_node_was_away(ingress, processes):
    volume = Volume(ingress)
    home = volume.created["node"]
    db = greet(ingress.create(group="shop", hostnames=["db"], volumes=[volume.at()]), "back")
    app = ingress.create(group="shop")

    processes.drain(home)
    try:
        # These calls have the other node take them over.
        assert db.get()["status"] == "paused" and app.get()["status"] in ("paused", "running")
    finally:
        processes.undrain(home)
    ingress.await_nodes()

    until(lambda: greeting(app, "db") == "back", "the group to come back")
    db.run("echo back >/data/file")
    assert {ingress.node_of(each) for each in [db, app]} == {home} and volume.read("file") == "back\n"


@pytest.mark.slow
def test_while_its_node_is_away_a_volume_waits_and_then_its_sandboxes_go_on(ingress, processes):
    volume, spare = Volume(ingress), Volume(ingress, "spare")
    home = volume.created["node"]
    sandbox = ingress.create(volumes=[volume.at()])
    start_holder(sandbox)

    processes.drain(home)
    try:
        assert sandbox.get()["status"] == "paused"
        refused(sandbox.request("POST", "/exec", json={"command": "true"}), 503, home)
        assert ok(volume.request("GET"))["used_bytes"] is None
        ok(spare.request("DELETE"))
    finally:
        processes.undrain(home)
    ingress.await_nodes()

    assert order(sandbox, "read line <&4; echo $line") == "two" and ingress.node_of(sandbox) == home
    image = processes.data_dir(home) / "volumes" / f"{spare.id}.img"
    until(lambda: not image.exists(), "the deleted volume's file to go")
