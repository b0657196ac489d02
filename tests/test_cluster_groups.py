"""A group keeps to one node of a cluster, and moves as a whole."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ok, until
from harness.accounts import refused
from harness.cluster import MAX_SANDBOXES
from local.client import BUILD_SECONDS
from test_cluster_failures import broken
from test_groups import fork, greet, greeting

pytestmark = pytest.mark.timeout(BUILD_SECONDS)


def test_members_that_are_made_at_once_share_a_node_until_it_is_full(ingress):
    def join(number):
        return ingress.create(group="shop", hostnames=[f"host{number}"], project_id="default" if number % 2 else None)

    with ThreadPoolExecutor(MAX_SANDBOXES) as threads:
        members = list(threads.map(join, range(MAX_SANDBOXES)))

    assert len({ingress.node_of(each) for each in members}) == 1
    greet(members[0], "near")
    assert greeting(members[1], "host0") == "near"
    refused(ingress.api.post("/groups/shop/fork", json={"name": "copy"}), 429, "max_sandboxes")
    ok(ingress.api.delete("/groups/shop"))
    assert {each.get()["end_reason"] for each in members} == {"destroyed"}


@pytest.mark.slow
def test_a_drain_moves_the_whole_group(ingress, cluster):
    db = greet(ingress.create(group="shop", hostnames=["db"]), "moved")
    app, idle = ingress.create(group="shop"), ingress.create(group="shop")
    drained = ingress.node_of(db)
    db.post("/pause")
    idle.post("/pause")

    with broken(cluster.drain, cluster.undrain, drained):
        until(lambda: not ingress.guests(drained), "the node to empty")
        assert greeting(app, "db") == "moved"

    ingress.await_nodes()
    late = ingress.create(group="shop")
    copies = fork(ingress, "shop", "copy")
    assert greeting(copies[1], "db") == "moved"
    assert {ingress.node_of(each) for each in [db, app, late, *copies]} == {ingress.other_node(drained)}
