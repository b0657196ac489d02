"""A data directory with a database that is missing, older or another's; and backups."""

import contextlib
import fcntl
import json
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Server, binary, ok, until
from harness.accounts import Caller, new_account
from harness.books import credit
from harness.consistency import assert_consistent
from harness.counter import count, start_counter
from harness.database import POSTGRES
from harness.images import Layout, busybox, load

each_database = pytest.mark.parametrize("kind", ["sqlite", "postgres"])


class Database:
    """Copies of a server's database, and putting one in its place."""

    def __init__(self, request, kind, directory):
        self.postgres = request.getfixturevalue("postgres") if kind == "postgres" else None
        self.directory = directory

    def new(self):
        return self.postgres and self.postgres.url(self.postgres.new_database())

    def copy(self, server, name):
        """The server must have stopped or been killed."""
        if self.postgres:
            dump = ["pg_dump", "--format=custom", "--file", self.directory / name, server.flags["database_url"]]
            subprocess.run(dump, check=True)
        else:
            (self.directory / name).mkdir()
            for file in server.data_dir.glob("sandlot.db*"):
                shutil.copy(file, self.directory / name)
        return self.directory / name

    def put(self, server, copy):
        if self.postgres:
            POSTGRES[server.data_dir] = server.flags["database_url"] = self.new()
            subprocess.run(["pg_restore", "--dbname", server.flags["database_url"], copy], check=True)
            return
        for file in server.data_dir.glob("sandlot.db*"):
            file.unlink()
        for file in copy.iterdir() if copy else []:
            shutil.copy(file, server.data_dir)


@pytest.fixture
def database(request, kind, tmp_path):
    return Database(request, kind, tmp_path)


class Work:
    """A snapshot, a paused sandbox and an image."""

    def __init__(self, server, directory):
        self.server = server
        self.paused = server.create(timeout_minutes=60)
        start_counter(self.paused)
        self.snapshot = self.paused.post("/snapshots")["id"]
        assert count(self.paused) == 1
        self.output = self.paused.exec("echo kept output")["id"]
        self.paused.post("/pause")
        load(server.api, Layout(directory / "layout").of(busybox()), "mine")

    def assert_whole(self, server):
        self.paused.server = server
        assert count(self.paused) == 2
        assert count(server.create(snapshot_id=self.snapshot)) == 1
        assert server.create(image="mine").run("echo alive") == "alive"
        assert ok(server.api.get(f"/executions/{self.output}"))["stdout"] == "kept output\n"


def stored(server):
    return {*server.data_dir.glob("snapshots/*/*"), *server.data_dir.glob("images/*/*")}


def accept(server):
    (server.data_dir / "accept-database").touch()
    return server.start()


@pytest.mark.one_backend
@each_database
def test_an_older_database_is_refused_and_if_accepted_deletes_nothing(new_server, database, tmp_path):
    server = new_server(database_url=database.new(), on_shutdown="keep")
    server.stop()
    older = database.copy(server, "older")
    work = Work(server.start(), tmp_path)
    running = server.create(timeout_minutes=60)
    running.write("file", "kept")
    server.kill()
    right, before = database.copy(server, "right"), stored(server)

    database.put(server, older)
    refusal = server.refusal()
    assert "is older than the directory" in refusal and str(server.data_dir / "accept-database") in refusal

    accept(server)
    assert ok(server.api.get("/sandboxes"))["data"] == [] and "are set aside" in server.log()
    assert len((server.data_dir / "set-aside").read_text().split()) == 4
    # The two are a pair now, and still nothing that was set aside counts as left over.
    server.stop()
    server.start().stop()
    assert before <= stored(server)

    database.put(server, right)
    assert "Nothing was deleted" in server.refusal()
    work.assert_whole(accept(server))
    assert running.read("file") == "kept"
    assert (server.data_dir / "set-aside").read_text().split() == []
    assert_consistent(server)


@pytest.mark.one_backend
@pytest.mark.parametrize("kind", ["sqlite"])
def test_a_missing_database_or_anothers_is_refused_and_the_right_one_restores_all(new_server, database, tmp_path):
    server, other = new_server(database_url=None), new_server(database_url=None)
    work = Work(server, tmp_path)
    other.stop()
    server.kill()
    right = database.copy(server, "right")
    (server.data_dir / "snapshots/the-operators").mkdir()

    database.put(server, None)
    assert "is missing" in server.refusal() and not list(server.data_dir.glob("sandlot.db*"))
    database.put(server, database.copy(other, "other"))
    assert "belongs to another data directory" in server.refusal()

    database.put(server, right)
    work.assert_whole(server.start())
    (server.data_dir / "snapshots/the-operators").rmdir()


@pytest.mark.one_backend
def test_an_older_file_beside_the_journal_of_a_crash_is_refused_untouched(new_server):
    server = new_server(database_url=None)
    server.stop()
    file = server.data_dir / "sandlot.db"
    older = file.read_bytes()
    sandbox = server.start(on_shutdown="pause").create()
    server.stop()
    server.start().create()
    server.kill()
    right = file.read_bytes()

    file.write_bytes(older)
    assert "older than the journal" in server.refusal() and file.read_bytes() == older

    file.write_bytes(right)
    server.start()
    assert sandbox.run("echo alive") == "alive"


@pytest.mark.one_backend
@each_database
def test_a_directory_that_is_older_than_its_database_is_refused(new_server, database):
    server = new_server(database_url=database.new())
    mark = server.data_dir / "database-mark"
    older = mark.read_text()
    server.create()
    server.stop()
    right = mark.read_text()

    mark.write_text(older)
    assert "is newer than the directory" in server.refusal()

    mark.write_text(right)
    server.start()


def back_up(server, to, *flags):
    flags += ("--database-url", server.flags["database_url"]) if server.flags.get("database_url") else ()
    words = [binary(), "backup", to, "--data-dir", server.data_dir, *flags]
    return subprocess.run(words, capture_output=True, text=True, timeout=600)


@pytest.mark.slow("qemu")
@each_database
def test_a_backup_of_a_busy_server_restores_whole(new_server, backend, database, tmp_path):
    server = new_server(database_url=database.new())
    user = new_account(server, credit_usd=7)
    work, busy, running = Work(server, tmp_path), server.create(timeout_minutes=60), server.create()
    busy.write("file", "kept")
    snapshots, done = [busy.post("/snapshots")["id"]], threading.Event()

    def churn():
        while not done.is_set():
            snapshots.append(busy.post("/snapshots")["id"])
            ok(server.api.delete(f"/snapshots/{snapshots.pop(0)}"))

    with ThreadPoolExecutor() as threads:
        churning = threads.submit(churn)
        made = back_up(server, tmp_path / "backup", "--json")
        done.set()
        churning.result()
    assert made.returncode == 0, made
    assert json.loads(made.stdout)["running_sandboxes"] == 2 and "not in the backup" in made.stderr
    assert "exists already" in back_up(server, tmp_path / "backup").stderr
    assert "inside the data directory" in back_up(server, server.data_dir / "backup").stderr
    server.close()

    with contextlib.closing(Server(backend, database_url=None, env=server.env)) as restored:
        restored.key = server.key
        subprocess.run(["cp", "-a", tmp_path / "backup", restored.data_dir], check=True)
        shutil.rmtree(tmp_path / "backup")
        if database.postgres:
            database.put(restored, restored.data_dir / "database.dump")
        restored.start()

        assert "gone from the host" not in restored.log() and not (restored.data_dir / "set-aside").exists()
        work.assert_whole(restored)
        assert credit(Caller(restored, user.details)) == 7_000_000
        newest = ok(restored.api.get("/snapshots", params={"sandbox_id": busy.id}))["data"][0]
        assert restored.create(snapshot_id=newest["id"]).read("file") == "kept"
        assert ok(restored.api.get(running.path))["status"] == "failed"
        assert_consistent(restored)


@pytest.mark.one_backend
def test_while_a_backup_reads_files_are_deleted_late_and_no_call_waits(server, sandbox):
    directory = server.pause_and_locate(sandbox)
    with (server.data_dir / "database-mark").open() as mark:
        fcntl.flock(mark, fcntl.LOCK_EX)
        assert sandbox.run("echo awake") == "awake"
        assert directory.exists()
    until(lambda: not directory.exists(), "the snapshot of the pause to go")
