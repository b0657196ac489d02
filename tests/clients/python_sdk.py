"""What the tests of the Python SDK share."""

import os
import subprocess
import sys

import pytest

from harness.server import ROOT
from sandlot import Client

PROJECT = ROOT / "sdk/python"
VARIABLES = ["SANDLOT_URL", "AAS_BASE_URL", "CPS_API_URL", "SANDLOT_API_KEY", "AAS_API_KEY", "CPS_TOKEN"]
VARIABLES += ["SANDLOT_PROJECT", "CPS_PROJECT_ID"]


@pytest.fixture(autouse=True)
def no_settings(monkeypatch, tmp_path):
    """So that no test finds the server or the key of whoever runs it."""
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@pytest.fixture
def client(server):
    return Client(server.url, server.key)


@pytest.fixture
def box(client):
    return client.sandboxes.create(timeout_minutes=30)


def environment(server, *paths):
    path = os.pathsep.join(map(str, paths or [PROJECT / "src"]))
    return {**os.environ, "SANDLOT_URL": server.url, "SANDLOT_API_KEY": server.key, "PYTHONPATH": path}


def python(server, *arguments, paths=(), **options):
    """What a program of a user's prints. It must not even warn, as of a connection that was left open."""
    command = [sys.executable, "-B", "-W", "always::ResourceWarning", *arguments]
    done = subprocess.run(command, env=environment(server, *paths), capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout
