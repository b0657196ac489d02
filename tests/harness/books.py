"""Checks an account's credit against its sandboxes."""

from collections import Counter

# What the default size costs, in millionths of a dollar.
PER_SECOND = 25


def credit(caller):
    return round(caller.get("/account")["credit_usd"] * 1e6)


def assert_books_balance(caller):
    """Once all its sandboxes have ended: no reservation was refunded twice, and each cost just its running time."""
    sandboxes = caller.get("/sandboxes", include_deleted=True, limit=100)
    ledger = caller.get("/ledger", limit=100)
    assert not sandboxes["has_more"] and not ledger["has_more"]
    assert all(each["end_reason"] for each in sandboxes["data"]), sandboxes
    granted = sum(entry["amount_micro_usd"] for entry in ledger["data"] if entry["kind"] == "grant")
    spent = PER_SECOND * sum(each["running_seconds"] for each in sandboxes["data"])
    assert credit(caller) == granted - spent == sum(entry["amount_micro_usd"] for entry in ledger["data"])
    reserved, refunded = (
        Counter(entry["sandbox_id"] for entry in ledger["data"] if entry["kind"] == kind)
        for kind in ("reserve", "refund")
    )
    assert refunded <= reserved
