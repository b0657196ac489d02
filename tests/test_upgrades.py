"""This build against what earlier releases stored and promised, and against a folder from a later one."""

import contextlib
import copy
import json
import sqlite3
import subprocess
from pathlib import Path

import pytest

from harness import Server, ok
from harness.compatibility import breaks
from harness.consistency import assert_consistent

pytestmark = pytest.mark.one_backend

BASELINES = sorted(path.parent for path in Path(__file__).parent.glob("baselines/*/openapi.json"))
each_baseline = pytest.mark.parametrize("baseline", BASELINES, ids=lambda folder: folder.name)


def known_part(now, then):
    """`now` without the fields that were added since `then`."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: known_part(value, then[name]) for name, value in now.items() if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(known_part, now, then))
    return now


@contextlib.contextmanager
def holding(baseline, backend):
    with contextlib.closing(Server(backend, retention="100years", database_url=None)) as server:
        server.data_dir.mkdir()
        with contextlib.closing(sqlite3.connect(server.data_dir / "sandlot.db")) as database:
            database.executescript((baseline / "database.sql").read_text())
        yield server


@each_baseline
def test_an_earlier_releases_database_opens_whole(baseline, backend):
    recorded = json.loads((baseline / "replies.json").read_text())
    with holding(baseline, backend) as server, server.start().client(recorded["key"]) as user:
        for client, replies in [(user, recorded["user"]), (server.api, recorded["admin"])]:
            for route, then in replies.items():
                assert known_part(ok(client.get(route)), then) == then
        assert ok(user.post("/sandboxes"), 201)["status"] == "running"
        assert_consistent(server)


@each_baseline
def test_the_api_still_satisfies_an_earlier_releases_document(baseline, server):
    promised = json.loads((baseline / "openapi.json").read_text())

    assert list(breaks(promised, ok(server.api.get(f"{server.url}/openapi.json")))) == []


def test_the_comparison_notices_breaks():
    old = json.loads((BASELINES[0] / "openapi.json").read_text())
    new = copy.deepcopy(old)
    del new["paths"]["/healthz"], new["components"]["schemas"]["Sandbox"]["properties"]["labels"]
    new["components"]["schemas"]["CreateSandbox"]["required"] = ["size"]
    new["components"]["schemas"]["Host"]["properties"]["cpus"]["type"] = "string"

    found = "\n".join(breaks(old, new))

    for words in ["GET /healthz is gone", ".labels is gone", ".size is now required", ".cpus has another type"]:
        assert words in found


def test_a_folder_from_a_newer_release_is_refused_untouched(backend):
    with holding(BASELINES[-1], backend) as server:
        with contextlib.closing(sqlite3.connect(server.data_dir / "sandlot.db")) as database, database:
            database.execute("UPDATE _sqlx_migrations SET version = 9999 WHERE version = 1")

        def contents():
            return {path: path.is_file() and path.read_bytes() for path in server.data_dir.rglob("*")}

        before = contents()
        run = subprocess.run(server.command(), env=server.environment(), capture_output=True, text=True, timeout=120)

        assert run.returncode != 0 and "newer release" in run.stderr
        assert contents() == before
