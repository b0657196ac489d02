"""Preparing a benchmark whole, after which no set of its servers waits for a build."""

import shutil

import pytest

from clients.cli import logged_in
from harness import ok
from local.client import BUILD_SECONDS, HERE, acquire

pytestmark = [pytest.mark.one_backend, pytest.mark.one_machine, pytest.mark.slow, pytest.mark.timeout(BUILD_SECONDS)]

BUILDING = "building a set of servers"


def test_any_part_of_a_prepared_benchmark_is_acquired_and_reset_with_no_build(new_server, tmp_path):
    catalogue = shutil.copytree(HERE / "catalogue", tmp_path / "catalogue")
    (catalogue / "environments/second").mkdir()
    (catalogue / "environments/second/file").write_text("second")
    fixture = (catalogue / "servers/fixture.toml").read_text()
    (catalogue / "servers/second.toml").write_text(fixture.replace('["fixture"]', '["fixture", "second"]'))
    (catalogue / "servers/third.toml").write_text(fixture)
    (catalogue / "benchmarks").mkdir()
    (catalogue / "benchmarks/Mine.toml").write_text(
        'sets = [["fixture", "second", "third"]]\n[servers.fixture]\nfolders = ["/data/made"]\n'
    )
    server = new_server(catalogue_dir=catalogue)
    cli = logged_in(server, tmp_path)

    def is_from_template(names):
        """Copies of a template share the moment at which its directory was made."""
        started = "stat -c %y /data/made"
        one, other = (acquire(server, names, benchmark="Mine").sandbox.run(started) for _ in range(2))
        return one == other

    assert b"Starting the servers" in cli.run("env", "prepare", "--benchmark", "Mine").stderr
    server.stop()
    server.start()
    builds = server.log().count(BUILDING)
    local = acquire(server, ["fixture", "third"], benchmark="Mine")
    assert list(local.servers) == ["fixture", "third"]
    # Only the image of the whole benchmark has this.
    assert local.sandbox.run("cat /opt/mcp/second/file; ls /data") == "secondmade"
    assert [local.call("fixture", "count").split()[1] for _ in range(2)] == ["1", "2"]
    ok(local.request("POST", "/reset"))
    assert (local.call("fixture", "count").split()[1], local.sandbox.run("ls /data")) == ("1", "made")
    assert not is_from_template(["fixture", "third"])
    assert is_from_template(["third", "second", "fixture"]) and is_from_template(["fixture"])
    assert acquire(server, ["second"], benchmark="Mine").call("second", "count")
    assert server.log().count(BUILDING) == builds

    cli("env", "prepare", "fixture", "third", "--benchmark", "Mine")
    assert is_from_template(["fixture", "third"]) and is_from_template(["fixture", "second", "third"])
