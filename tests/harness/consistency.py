"""Checks that a server's records, its ledger and the host agree."""

import itertools

from harness import leaks
from harness.database import POSTGRES, records
from harness.sandbox import ok
from harness.waiting import until


def query(server, sql):
    return records(server.data_dir, sql)


def settled(caller):
    """The caller's sandboxes by id, once none is between two states."""

    def listed():
        return {each["id"]: each for each in ok(caller.api.get("/sandboxes", params={"limit": 100}))["data"]}

    def steady():
        now = listed()
        return [now] if all(each["status"] in ("running", "paused") for each in now.values()) else None

    return until(steady, lambda: f"every sandbox to settle: {listed()}")[0]


def assert_consistent(server):
    """There is one slot for each running sandbox and nothing else, and every balance is the sum of its entries."""

    def strays():
        found = leaks.find(server.data_dir)
        slots = {folder.name for folder in found.get("folders", [])}
        running = query(server, "SELECT id FROM sandboxes WHERE status = 'running'")
        stray = [group for group in found.get("cgroups", []) if group.name not in slots]
        stray += [point for point in found.get("mounts", []) if not slots & set(point.split("/"))]
        return stray + found.get("snapshots", []) + ([slots, running] if len(slots) != len(running) else [])

    until(lambda: not strays(), lambda: f"the host to match the records: {strays()}", 60)
    if server.data_dir not in POSTGRES:
        assert query(server, "PRAGMA integrity_check") == [("ok",)]
    ledger = query(server, "SELECT account_id, amount, balance FROM ledger ORDER BY account_id, number")
    for _, entries in itertools.groupby(ledger, lambda entry: entry[0]):
        _, amounts, balances = zip(*entries, strict=True)
        assert tuple(itertools.accumulate(amounts)) == balances
