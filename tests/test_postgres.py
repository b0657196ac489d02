"""A server whose records are in PostgreSQL. `--postgres` runs any other test that way too."""

import contextlib
import functools
import re
import subprocess

import pytest

import test_kills
from harness import Server, binary, ok, until
from harness.accounts import clear_account, new_account, refused
from harness.consistency import assert_consistent, query
from harness.postgres import PASSWORD, LossyLink, pgbouncer

pytestmark = pytest.mark.one_backend


@pytest.fixture
def database(postgres):
    return postgres.new_database()


def refusal(server, url):
    """What `serve` says when it will not start on that server's folder with this database."""
    before, server.flags["database_url"] = server.flags.get("database_url"), url
    done = subprocess.run(server.command(), env=server.environment(), capture_output=True, text=True, timeout=300)
    server.flags["database_url"] = before
    assert done.returncode != 0 and PASSWORD not in done.stdout + done.stderr
    return done.stderr


@pytest.mark.timeout(7200)
@pytest.mark.slow
def test_everything_acknowledged_outlives_every_kill(postgres, database, new_server, backend):
    on_postgres = functools.partial(new_server, database_url=postgres.url(database))
    test_kills.test_everything_acknowledged_outlives_every_kill(on_postgres, backend, soak=False, figure=print)


@pytest.mark.slow
def test_sandboxes_and_their_records_outlive_a_crash_of_the_database(postgres, database, new_server):
    server = new_server(database_url=postgres.url(database))
    user = new_account(server, credit_usd=10)
    kept, doomed = user.create(labels={"run": "7"}), user.create()
    kept.write("file", "kept")
    kept.run("mkfifo fifo")
    waiting = kept.exec("cat fifo", background=True)
    until(lambda: len(query(server, "SELECT 1 FROM executions")) == 2, "the command to be on record")
    postgres.crash()
    try:
        assert kept.run("echo ended meanwhile > fifo") == ""
        refused(server.api.get(f"{server.url}/healthz"), 503, "database is not available")
        refused(user.api.post("/sandboxes"), 503, "database is not available")
        assert kept.read("file") == "kept"
        refused(doomed.request("DELETE"), 503, "database is not available")
        assert len(list(server.data_dir.glob("slots/*"))) == 1
    finally:
        postgres.start()

    ok(server.api.get(f"{server.url}/healthz"))
    until(lambda: doomed.get()["status"] == "deleted", "the ending to be recorded")
    until(lambda: query(server, "SELECT status FROM executions") == [("completed",)] * 3, "the results to be stored")
    assert user.get(f"/executions/{waiting['id']}")["stdout"] == "ended meanwhile\n"
    assert [each["id"] for each in ok(user.api.get("/sandboxes", params={"label": "run=7"}))["data"]] == [kept.id]
    assert kept.fork()[0].run("cat file") == "kept"
    assert_consistent(server)
    assert not list(server.data_dir.glob("sandlot.db*")) and PASSWORD not in server.log()
    clear_account(server, user.id)


@pytest.mark.parametrize("lost", ["commit", "answer"])
def test_a_cut_commit_is_reported_as_what_it_was_and_credit_moves_once(postgres, database, new_server, lost):
    with contextlib.closing(LossyLink(postgres.port)) as link:
        server = new_server(database_url=postgres.url(database, port=link.port) + "?sslmode=disable")
        user = new_account(server, credit_usd=10)
        sandbox = user.create(timeout_minutes=60)

        link.marker, link.lose = b"a gift", lost
        granted = server.api.post(f"/admin/accounts/{user.id}/credit", json={"credit_usd": 5, "note": "a gift"})
        assert (link.lose, granted.status_code) == (None, 200 if lost == "answer" else 503)
        link.marker, link.lose = b"refund", lost
        assert (sandbox.destroy()["status"], link.lose) == ("deleted", None)

        kinds = [kind for (kind,) in query(server, "SELECT kind FROM ledger ORDER BY number")]
        assert kinds == ["grant", "reserve", *["grant"] * granted.is_success, "refund"]
        server.close()


def test_a_folder_opens_only_with_its_own_database(postgres, database, new_server, backend):
    url, other = postgres.url(database), postgres.new_database()
    server = new_server(database_url=url, on_shutdown="pause")
    sandbox = server.create()
    sandbox.write("file", "kept")
    server.stop()

    assert "give --database-url" in refusal(server, None)
    assert "in another database" in refusal(server, postgres.url(other))
    assert postgres.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'", other) == "0"
    with contextlib.closing(Server(backend, database_url=None)) as stranger:
        assert "belongs to another data directory" in refusal(stranger, url)
        stranger.start().stop()
        assert "keeps its records in SQLite" in refusal(stranger, postgres.url(other))

    server.start(on_shutdown="destroy")
    assert sandbox.read("file") == "kept"


def test_accounts_outlive_a_lost_folder_and_root_can_recover_a_key(postgres, database, new_server, backend):
    url = postgres.url(database)
    lost = new_server(database_url=url)
    user = new_account(lost, credit_usd=10)
    lost.close()
    postgres.sql(f"INSERT INTO images VALUES ('{'0' * 64}', '{user.id}', 1000, {1 << 62})", database)

    with contextlib.closing(Server(backend, database_url=url)) as server:
        identity, path = re.search(r"write (\S+) into (\S+)", refusal(server, url)).groups()
        with open(path, "w") as file:
            print(identity, file=file)
        server.start()
        assert ok(server.client(user.key).get("/usage"))["credit_usd"] == 10
        assert ok(server.api.get(f"/admin/accounts/{user.id}"))["stored_bytes"] == 0

        recover = [binary(), "account", "recover", "--data-dir", server.data_dir, "--database-url", url]
        printed = subprocess.run(recover, capture_output=True, text=True, check=True).stdout
        ok(server.client(printed.strip()).get("/admin/host"))


def test_tls_is_verified_and_an_unusable_database_is_refused_with_the_cause(postgres, database, new_server):
    verified = f"?sslmode=verify-full&sslrootcert={postgres.certificate}"
    server = new_server(database_url=postgres.url(database, host="localhost") + verified)
    links = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)"
    assert postgres.sql(f"{links} WHERE datname = '{database}'") == "t"
    server.stop()

    latin = postgres.new_database("ENCODING 'LATIN1' TEMPLATE template0")
    for url, cause in [
        (postgres.url(database) + verified, "certificate"),
        (postgres.url(database, host="localhost") + "?sslmode=verify-full", "certificate"),
        (postgres.url(database).replace(PASSWORD, PASSWORD + "x"), "password authentication failed"),
        (postgres.url("absent"), 'database "absent" does not exist'),
        (postgres.url(database, port=server.port), "Connection refused"),
        (postgres.url(database).replace("postgres:", "mysql:"), "must look like postgres://"),
        (postgres.url(database).replace(PASSWORD, f"1/{PASSWORD}"), "percent-encode"),
        (postgres.url(latin), "its encoding is LATIN1"),
    ]:
        assert cause in refusal(server, url)


def test_a_server_works_through_pgbouncer_and_its_commits_are_synchronous(postgres, database, new_server):
    postgres.sql(f"ALTER DATABASE {database} SET synchronous_commit = off")
    with pgbouncer(postgres, "session") as port:
        server = new_server(database_url=postgres.url(database, port=port))
        # Each new entry notes the settings of the session that writes it.
        settings = "current_setting('synchronous_commit') || ' ' || "
        settings += "current_setting('idle_in_transaction_session_timeout')"
        postgres.sql(f"ALTER TABLE ledger ADD COLUMN settings TEXT DEFAULT {settings}", database)
        user = new_account(server, credit_usd=10)
        sandbox = user.create()
        server.kill()
        server.start()
        assert sandbox.run("echo through") == "through"
        assert postgres.sql("SELECT DISTINCT settings FROM ledger", database) == "on 1min"
        server.close()


def test_a_pooler_in_transaction_mode_is_refused_by_name(postgres, database, backend):
    with pgbouncer(postgres, "transaction") as port, contextlib.closing(Server(backend)) as server:
        assert "session mode" in refusal(server, postgres.url(database, port=port))
