"""The cache of images for sets of MCP servers."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import ok
from harness.accounts import clear_account, new_account
from local.client import BUILD_SECONDS, HERE, acquire

pytestmark = [pytest.mark.one_backend, pytest.mark.slow, pytest.mark.timeout(BUILD_SECONDS)]


@pytest.fixture
def cache(server):
    """Links to all that `server` has built, so that evicting from it costs other tests nothing."""
    shared = Path(os.environ.get("SANDLOT_CACHE_DIR", "/var/cache/sandlot"))
    with tempfile.TemporaryDirectory(dir=shared.parent) as directory:
        own = Path(directory, "cache")
        # Other tests' builds come and go meanwhile.
        subprocess.run(["cp", "-al", shared, own], check=False)
        subprocess.run(["rm", "-rf", own / "images/evictable"], check=True)
        yield own


@pytest.fixture
def catalogue(tmp_path):
    """The fixture server, and two like it that each need one more environment, and so another image."""
    directory = shutil.copytree(HERE / "catalogue", tmp_path / "catalogue")
    for name in ["second", "third"]:
        (directory / "environments" / name).mkdir()
        # No other test may use these contents: an image that is also in the shared cache is never freed.
        (directory / "environments" / name / "file").write_text(f"{name}, to be evicted")
        server = (directory / "servers/fixture.toml").read_text().replace('["fixture"]', f'["fixture", "{name}"]')
        (directory / f"servers/{name}.toml").write_text(server)
    return directory


def test_the_cache_is_bounded_and_keeps_what_is_in_use(cache, catalogue, new_server):
    server = new_server(cache_dir=cache, catalogue_dir=catalogue, local_image_cache_mib=1)

    def cached():
        return {cache / "images" / mark.name for mark in cache.glob("images/evictable/*")}

    user = new_account(server, credit_usd=1)
    in_use = acquire(server, ["fixture"], key=user.key)
    [first] = cached()
    assert user.get("/account")["stored_bytes"] >= (first / "root.erofs").stat().st_blocks * 512
    released = acquire(server, ["second"])
    [second] = cached() - {first}
    # Held open, so that its inode is not used again.
    with (second / "root.erofs").open("rb") as evicted:
        ok(released.request("DELETE"))

        acquire(server, ["third"])

        assert first in cached() and len(cached()) == 2
        assert os.fstat(evicted.fileno()).st_nlink == 0
    ok(in_use.request("POST", "/reset"))
    assert acquire(server, ["second"]).call("second", "count")
    clear_account(server, user.id)
