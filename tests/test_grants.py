"""Credit is granted once, even if the reply is lost and the admin tries again."""

import contextlib
import secrets
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from clients.cli import logged_in
from harness import ok
from harness.accounts import Caller, new_account, refused
from harness.relay import Wire

pytestmark = pytest.mark.one_backend


def grants(account):
    return [entry["amount_micro_usd"] / 1e6 for entry in account.get("/ledger")["data"]]


def accounts_named(server, name):
    listed = ok(server.api.get("/admin/accounts", params={"limit": 100}))["data"]
    return [account for account in listed if account["name"] == name]


def test_grants_with_one_idempotency_key_count_once(server):
    account, key = new_account(server), {"idempotency-key": secrets.token_hex(8)}

    def grant(usd, headers=key):
        return server.api.post(f"/admin/accounts/{account.id}/credit", json={"credit_usd": usd}, headers=headers)

    refused(grant(-5), 400, "credit_usd")
    with ThreadPoolExecutor(8) as pool:
        assert [ok(reply)["credit_usd"] for reply in pool.map(grant, [5] * 8)] == [5] * 8
    refused(grant(6), 409, "another request")
    # The retry is answered although there is nothing left to take back.
    assert [ok(grant(-5, {"idempotency-key": account.id}))["credit_usd"] for _ in range(2)] == [0, 0]
    assert grants(account) == [-5, 5]


def test_a_repeated_create_gives_the_same_account_and_a_key_that_works(server):
    name = secrets.token_hex(8)
    request = {"json": {"name": name, "credit_usd": 5}, "headers": {"idempotency-key": name}}
    first, second = (ok(server.api.post("/admin/accounts", **request), status) for status in (201, 200))
    assert [account["id"] for account in accounts_named(server, name)] == [first["id"]]
    assert grants(Caller(server, second)) == [5]


@pytest.mark.one_machine
def test_the_command_line_takes_a_second_run_for_a_retry_only_after_a_lost_reply(server, tmp_path):
    loses_replies = threading.Event()

    class Link(socket.socket):
        def recv(self, size):
            data = super().recv(size)
            return b"" if loses_replies.is_set() else data

    def dial():
        link = Link()
        link.connect(("127.0.0.1", server.port))
        return link

    def run_twice(*words):
        loses_replies.set()
        assert "counts once" in cli.refused(*words)
        loses_replies.clear()
        return cli.json(*words)

    cli, name = logged_in(server, tmp_path), secrets.token_hex(8)
    with contextlib.closing(Wire(dial)) as wire:
        cli.env["SANDLOT_URL"] = f"http://127.0.0.1:{wire.port}"
        account = Caller(server, run_twice("account", "create", name, "--credit", 1))
        assert len(accounts_named(server, name)) == 1
        run_twice("account", "credit", account.id, 5)
        assert grants(account) == [5, 1]
        cli("account", "credit", account.id, 5)
        assert grants(account) == [5, 5, 1]
    assert list(tmp_path.glob(".config/sandlot/pending/*")) == []
