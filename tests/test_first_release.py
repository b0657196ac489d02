"""A data directory that the first release wrote, with all that a user can store, under this build."""

import contextlib
import secrets

import pytest

from harness import Sandbox, Server, ok
from harness.accounts import Caller, clear_account, new_account
from harness.books import credit
from harness.consistency import assert_consistent
from harness.counter import count, start_counter
from harness.images import cli
from harness.releases import first_release
from local.client import HERE, acquire

pytest_plugins = ["harness.outbound"]
pytestmark = [pytest.mark.slow, pytest.mark.timeout(7200)]

# What that release's users ran. This build runs the gVisor of SANDLOT_RUNSC, which may be a later one.
DEBIANS_RUNSC = "/usr/bin/runsc"


def test_a_data_directory_of_the_first_release_opens_whole(backend, hosts, tmp_path):
    with contextlib.closing(Server(backend, catalogue_dir=HERE / "catalogue", on_shutdown="pause")) as server:
        server.program = first_release()
        server.start(runsc=DEBIANS_RUNSC)
        user = new_account(server, credit_usd=10)
        value = "real-" + secrets.token_hex(16)
        secret = {"env": "TOKEN", "value": value, "hosts": ["first.test"]}
        paused = user.create(timeout_minutes=180, network={"secrets": [secret]})
        url = start_counter(paused)
        paused.write("file", "in the snapshot")
        assert count(paused) == 1
        snapshot = paused.post("/snapshots", name="kept")
        paused.write("file", "in the pause")
        assert count(paused) == 2
        finished = paused.exec("echo kept output")
        waiting = paused.exec("echo before; until [ -e go ]; do sleep 0.1; done; echo after", background=True)
        deadline = paused.post("/pause")["expires_at"]
        (tmp_path / "Dockerfile").write_text("FROM default\nRUN echo built > /tmp/built\n")
        cli(server, "image", "build", "-t", "mine", tmp_path)
        local = acquire(server, ["fixture"])
        local.initialize({"task": "uploaded"})
        pid = local.call("fixture", "count").split()[0]
        balance = credit(user)
        server.stop()

        # Its URLs name its port, so it keeps that. The secret's host is met after another restart.
        server.program = None
        server.start(runsc=None)
        user = paused.server = Caller(server, user.details)

        assert credit(user) == balance
        assert (paused.get()["status"], paused.get()["expires_at"]) == ("paused", deadline)
        assert user.get(f"/executions/{finished['id']}")["stdout"] == "kept output\n"
        assert Sandbox.fetch(url + "/next").text == "3"
        assert paused.read("file") == "in the pause"
        # Its agent has no streams, so a long transfer goes by calls.
        raw, large = {"params": {"path": "large"}}, secrets.token_bytes(7 << 20)
        ok(paused.request("PUT", "/files/raw", content=large, **raw))
        assert paused.request("GET", "/files/raw", **raw).content == large
        paused.write("go", "")
        assert user.get(f"/executions/{waiting['id']}", wait_ms=120_000)["stdout"] == "before\nafter\n"
        assert count(paused.fork()[0]) == 4
        assert paused.post("/pause")["kept_until"] and count(paused) == 4
        copy = user.create(snapshot_id=snapshot["id"])
        assert (copy.read("file"), count(copy)) == ("in the snapshot", 2)
        assert server.create(image="mine").run("cat /tmp/built") == "built"
        (tmp_path / "Dockerfile").write_text("FROM mine\nRUN echo again >>/tmp/built\n")
        cli(server, "image", "build", "-t", "on-mine", tmp_path)
        assert server.create(image="on-mine").run("cat /tmp/built") == "built\nagain"
        assert local.call("fixture", "count") == f"{pid} 2"
        assert local.dump()["task"] == b"uploaded"
        ok(local.request("POST", "/reset"))
        ok(local.request("POST", "/initialize"))
        assert local.call("fixture", "count").split()[1] == "1" and local.dump()["task"] == b"uploaded"
        assert not (server.data_dir / "set-aside").exists()
        assert_consistent(server)
        server.destroy_all()
        for other in user.get("/sandboxes")["data"]:
            if other["id"] != paused.id:
                ok(user.api.delete(f"/sandboxes/{other['id']}"))
        server.stop()

        with contextlib.closing(beside(hosts, server)) as moved:
            paused.server = Caller(moved.start(), user.details)
            paused.run('curl -sSf -H "X-Key: $TOKEN" https://first.test/')
            assert hosts.requests[-1].headers["x-key"] == value != paused.run("echo $TOKEN")
            clear_account(moved, user.id)


def beside(hosts, stopped):
    """A server on the same data, whose only neighbours are the test hosts."""
    flags = {"data_dir": stopped.data_dir, "database_url": stopped.flags.get("database_url")}
    server = Server(stopped.backend, **flags, **hosts.server_options())
    server.data_dir = stopped.data_dir
    return server
