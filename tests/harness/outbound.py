"""Fixtures and helpers of the network tests, which name this module in `pytest_plugins`."""

import contextlib
import os
import subprocess

import pytest

from harness import Server, binary, ok
from harness.hosts import GREETER_PORT, Hosts

OPENED = ["mirror.test:80", "mirror.test:443", f"10.77.0.0/24:{GREETER_PORT}", "loopback.test:7"]


@pytest.fixture(scope="session")
def neighbourhood():
    with contextlib.ExitStack() as closing:
        yield closing.enter_context(contextlib.closing(Hosts())), {}, closing


@pytest.fixture
def hosts(neighbourhood, server):
    """The test hosts, having seen nothing yet. `server` has built the default image, which none beside them could."""
    hosts = neighbourhood[0]
    hosts.reset()
    return hosts


@pytest.fixture
def isolated(neighbourhood, hosts, backend):
    """Like `server`, but its only neighbours are the test hosts, and its operator has opened `OPENED`."""
    _, servers, closing = neighbourhood
    if backend not in servers:
        server = Server(backend, allow_private=OPENED, **hosts.server_options())
        servers[backend] = closing.enter_context(contextlib.closing(server)).start()
    before = len(servers[backend].log())
    yield servers[backend]
    print(servers[backend].log()[before:][-8000:])
    servers[backend].clear()


def set_policy(sandbox, **policy):
    return ok(sandbox.request("PUT", "/network", json=policy))


def log(sandbox, **query):
    return ok(sandbox.request("GET", "/network/log", params=query))["data"]


def curl(sandbox, *arguments):
    """The body, or None if the request failed. A request that hangs fails the test."""
    execution = sandbox.exec(argv=["curl", "-sSf", "--max-time", "60", *arguments])
    assert execution["exit_code"] != 28, execution
    return execution["stdout"] if execution["exit_code"] == 0 else None


def greeting(sandbox, host, port=GREETER_PORT):
    """The address that answers on the greeter's port, or None."""
    script = f'exec 3<>"/dev/tcp/$0/{port}" && head -n 1 <&3'
    return sandbox.exec(argv=["bash", "-c", script, host])["stdout"].strip() or None


def address_of(sandbox, name):
    return sandbox.run(argv=["getent", "ahostsv4", name]).split()[0]


def cli(server, *arguments, **env):
    env = {**os.environ, "SANDLOT_URL": server.url, "SANDLOT_API_KEY": server.key, **env}
    return subprocess.run([binary(), *arguments], env=env, capture_output=True, text=True, check=True).stdout
