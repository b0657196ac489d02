"""What one node has built, the others fetch. Each node has a cache of its own here, as on separate hosts."""

import contextlib
import os
import tempfile
from pathlib import Path

import pytest

from harness import s3
from harness.cluster import ProcessCluster
from harness.ingress import Ingress
from local.client import BUILD_SECONDS, acquire

CACHE = Path(os.environ.get("SANDLOT_CACHE_DIR", "/var/cache/sandlot"))
BUILDING = "Preparing the default image"

pytestmark = [pytest.mark.slow, pytest.mark.one_backend, pytest.mark.skipif(not s3.WEED, reason=s3.MISSING)]


@pytest.mark.timeout(BUILD_SECONDS)
def test_a_node_with_an_empty_cache_builds_neither_the_default_image_nor_a_set_of_servers(server):
    with (
        tempfile.TemporaryDirectory(dir=CACHE) as caches,
        contextlib.closing(Ingress(ProcessCluster)) as ingress,
    ):
        maker, fetcher = (ingress.cluster.nodes[name] for name in ingress.cluster.node_names)
        maker.stop()
        fetcher.stop()
        # With the base layer that `server` made, the build needs no download.
        layers = Path(caches, "maker/layers")
        layers.mkdir(parents=True)
        for layer in CACHE.glob("layers/*.tar"):
            os.link(layer, layers / layer.name)
        maker.start(cache_dir=layers.parent)
        made = acquire(ingress, ["localmemory"])
        assert BUILDING in maker.log()
        made.sandbox.destroy()
        maker.stop()

        fetcher.start(cache_dir=Path(caches, "fetcher"))
        fetched = acquire(ingress, ["localmemory"])

        assert ingress.node_of(fetched.sandbox) == ingress.cluster.node_names[1]
        assert "entities" in fetched.call("localmemory", "read_graph")
        assert BUILDING not in fetcher.log()
        assert "building a set of servers" in maker.log()
        assert "building a set of servers" not in fetcher.log()
        fetched.sandbox.destroy()
        fetcher.stop()
