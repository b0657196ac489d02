"""A real PostgreSQL in a folder of its own, PgBouncer, and a link that can lose a commit or its answer."""

import contextlib
import secrets
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

from harness.relay import unused_ports
from harness.waiting import until

PASSWORD = "s3cret-of-the-database"


class Postgres:
    """It listens on a socket in its folder, and on loopback, where it offers TLS as `localhost`."""

    def __init__(self):
        self.programs = max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: float(path.parent.name))
        self.folder = Path(tempfile.mkdtemp(prefix="sandlot-postgres-"))
        self.certificate = self.folder / "data/server.crt"
        [self.port] = unused_ports(1)
        shutil.chown(self.folder, "postgres")
        # A locale that does not sort by bytes, as most real ones do not.
        locale = ["--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US"]
        self._run(self.programs / "initdb", "-D", "data", "--no-sync", "--auth-host=scram-sha-256", *locale)
        self._run(
            *["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"],
            *["-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=critical,CA:FALSE"],
            *["-keyout", "data/server.key", "-out", self.certificate],
        )
        with (self.folder / "data/postgresql.conf").open("a") as settings:
            settings.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\nssl = on\n")
            settings.write(f"unix_socket_directories = '{self.folder}'\n")
        self.start()
        self.sql(f"CREATE ROLE sandlot LOGIN PASSWORD '{PASSWORD}'")

    def _run(self, *words, check=True):
        done = subprocess.run(words, user="postgres", cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done.stdout

    def start(self):
        self._run(self.programs / "pg_ctl", "start", "-D", "data", "--log=log", "--timeout=300")

    def crash(self):
        self._run(self.programs / "pg_ctl", "stop", "-D", "data", "--mode=immediate", check=False)

    def close(self):
        self.crash()
        shutil.rmtree(self.folder)

    def sql(self, statement, database="postgres"):
        words = ["-XAt", "-h", self.folder, "-p", str(self.port), "-d", database, "-c", statement]
        return self._run(self.programs / "psql", *words).strip()

    def new_database(self, options=""):
        name = f"test_{secrets.token_hex(6)}"
        self.sql(f"CREATE DATABASE {name} OWNER sandlot {options}")
        return name

    def url(self, database, *, host="127.0.0.1", port=None):
        return f"postgres://sandlot:{PASSWORD}@{host}:{port or self.port}/{database}"

    def socket_url(self, database):
        """It works from any network namespace."""
        return f"postgres:///{database}?host={self.folder}&port={self.port}&user=sandlot"


@contextlib.contextmanager
def pgbouncer(postgres, pool_mode):
    """Yields the port of a PgBouncer that is otherwise as it comes."""
    [port] = unused_ports(1)
    users, settings, log = (postgres.folder / f"pgbouncer-{port}.{kind}" for kind in ("users", "ini", "log"))
    users.write_text(f'"sandlot" "{PASSWORD}"\n')
    settings.write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {users}\npool_mode = {pool_mode}\n"
    )
    command = ["/usr/sbin/pgbouncer", settings]
    with log.open("w") as output, subprocess.Popen(command, user="postgres", stderr=output) as process:
        try:
            until(lambda: "process up" in log.read_text(), log.read_text)
            yield port
        finally:
            process.kill()


class LossyLink:
    """Set `lose` to "commit" or "answer", and it cuts the next connection that commits after sending `marker`."""

    def __init__(self, port):
        self.lose = self.marker = None
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self._accept, args=[port], daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self, port):
        with contextlib.suppress(OSError):
            while True:
                ends = self.listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                muted = threading.Event()
                for copy in (self._requests, self._answers):
                    threading.Thread(target=self._until_cut, args=[copy, ends, muted], daemon=True).start()

    def _until_cut(self, copy, ends, muted):
        with contextlib.suppress(OSError):
            copy(*ends, muted)
        for end in ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _requests(self, client, database, muted):
        marked = False
        while data := client.recv(1 << 16):
            marked |= bool(self.lose) and self.marker in data
            if marked and b"COMMIT\0" in data:
                lose, self.lose = self.lose, None
                if lose == "commit":
                    return
                muted.set()
            database.sendall(data)

    def _answers(self, client, database, muted):
        while (data := database.recv(1 << 16)) and not muted.is_set():
            client.sendall(data)
