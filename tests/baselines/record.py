"""Records a release's baselines: `PYTHONPATH=tests python tests/baselines/record.py NAME`, as root.

A baseline is never recorded again or edited. Each later release must pass `test_upgrades.py` with all of them.
"""

import contextlib
import json
import sqlite3
import sys
from pathlib import Path

from harness import Server, ok
from harness.accounts import new_account


def main(folder):
    folder.mkdir()
    with contextlib.closing(Server("gvisor", public_url="http://localhost").start()) as server:
        document = ok(server.api.get(f"{server.url}/openapi.json"))
        user = new_account(server, "baseline", credit_usd=5)
        project = ok(user.api.post("/projects", json={"name": "project"}))["id"]
        user.new_key(name="narrow", project_id=project)
        policy = {"default": "deny", "allow": ["*.example.test:443"]}
        sandbox = user.create(project_id=project, labels={"team": "語"}, env={"A": "b"}, network=policy)
        sandbox.exec("echo out; echo err >&2; exit 3")
        sandbox.expose(8000)
        for each in [*sandbox.fork(), sandbox]:
            each.destroy()
        routes = ["/keys", "/projects", "/sandboxes?include_deleted=true", sandbox.path]
        replies = {"user": {route: ok(user.api.get(route)) for route in routes}}
        routes = [f"/admin/accounts/{user.id}", f"/admin/audit?account_id={user.id}"]
        replies["admin"] = {route: ok(server.api.get(route)) for route in routes}
        server.stop()
        with contextlib.closing(sqlite3.connect(server.data_dir / "sandlot.db")) as database:
            (folder / "database.sql").write_text("\n".join(database.iterdump()) + "\n")
    # The key opens nothing but a copy of this database.
    (folder / "replies.json").write_text(json.dumps({"key": user.key, **replies}, indent=1) + "\n")
    (folder / "openapi.json").write_text(json.dumps(document, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main(Path(__file__).parent / sys.argv[1])
