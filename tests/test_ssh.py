"""Stepping in: the tunnel, `sandlot forward`, and stock OpenSSH and rsync with nothing but the printed config."""

import contextlib
import os
import random
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus

from clients.cli import logged_in
from harness import ok, until
from harness.accounts import refused
from harness.images import Layout, busybox, load
from harness.relay import unused_ports
from harness.waiting import PATIENCE
from harness.web import websocket
from test_groups import greet

one_backend = pytest.mark.one_backend
# More than the guest's logs and SSH's windows hold.
NOISE = random.Random(1).randbytes(5 << 20)

# It sends back what it is sent, and a last word once its input has ended.
ECHO = r"""
use IO::Socket::INET;
my $listener = IO::Socket::INET->new(LocalAddr => "127.0.0.1:7100", Listen => 16) or die $!;
open my $ready, ">", "echoing";
while (1) {
    my $client = $listener->accept or next;
    next if fork;
    print $client $bytes while sysread $client, $bytes, 65536;
    print $client "end";
    exit;
}
"""


def start_echo(sandbox):
    sandbox.exec(argv=["perl", "-e", ECHO], background=True)
    sandbox.run("until [ -e echoing ]; do sleep 0.05; done")


def echoed(port, content):
    def send():
        connection.sendall(content)
        connection.shutdown(socket.SHUT_WR)

    with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection, ThreadPoolExecutor() as threads:
        sending = threads.submit(send)
        received = connection.makefile("rb").read()
        sending.result()
        return received


@contextlib.contextmanager
def running(process):
    with process:
        try:
            yield process
        finally:
            process.kill()


class Tools:
    """Programs of this machine, which know only what `sandlot ssh-config` printed."""

    def __init__(self, cli):
        self.cli, self.config = cli, cli.home / "ssh_config"
        self.config.write_text(cli("ssh-config"))

    def start(self, program, *words):
        config = ["-e", f"ssh -F {self.config}"] if program == "rsync" else ["-F", self.config]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return running(subprocess.Popen([program, *config, *words], env=self.cli.env, cwd=self.cli.home, **pipes))

    def run(self, *words, stdin=b""):
        with self.start(*words) as process:
            stdout, stderr = process.communicate(stdin, PATIENCE)
            return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def __call__(self, *words, **options):
        done = self.run(*words, **options)
        assert (done.returncode, done.stderr) == (0, b""), (words, done.stderr)
        return done.stdout


@pytest.fixture
def cli(server, tmp_path):
    return logged_in(server, tmp_path)


@pytest.fixture
def tools(cli):
    return Tools(cli)


@pytest.fixture
def tree(tmp_path):
    """A directory to copy, named `tree`."""
    top = tmp_path / "tree"
    (top / "sub dir/empty").mkdir(parents=True)
    (top / "noise").write_bytes(NOISE)
    (top / "sub dir/it's 雪").write_bytes(b"")
    (top / "run.sh").write_text("echo ran")
    (top / "run.sh").chmod(0o750)
    for path in top.rglob("*"):
        os.utime(path, (1_000_000_000, 1_000_000_000))
    return top


def contents(top):
    def describe(path):
        return path.stat().st_mode, path.is_file() and (path.stat().st_mtime, hash(path.read_bytes()))

    return {path.relative_to(top): describe(path) for path in top.rglob("*")}


def tunnel(sandbox, key=None, **query):
    url = httpx.URL(f"{sandbox.server.url}/v1{sandbox.path}/tunnel", params=query)
    return websocket(url, additional_headers={"authorization": f"Bearer {key or sandbox.server.key}"})


@one_backend
def test_a_tunnel_wakes_its_sandbox_carries_bytes_and_says_why_it_ends(server, sandbox):
    greet(sandbox, "hello")
    sandbox.post("/pause")

    with tunnel(sandbox, port=7000) as connection:
        assert connection.recv(PATIENCE) == b"hello 0\n"
        connection.send(b"line\n")
        connection.send(b"")
        # The loop ends only if the close code is a normal one.
        assert b"".join(connection) == b"1\n"

    for port, status in [(7001, 409), (0, 400), (65536, 400), ("web", 400)]:
        with pytest.raises(InvalidStatus) as refusal:
            tunnel(sandbox, port=port)
        assert (refusal.value.response.status_code, b"port" in refusal.value.response.body) == (status, True)
    refused(sandbox.request("GET", "/tunnel", params={"port": 7000}), 400, "WebSocket")

    key = ok(server.api.post("/keys", json={"sandbox_id": sandbox.id}))
    with tunnel(sandbox, key["key"], port=7000) as connection, pytest.raises(ConnectionClosedError, match="revoked"):
        ok(server.api.delete(f"/keys/{key['id']}"))
        list(connection)


@one_backend
def test_forward_carries_connections_side_by_side_and_passes_on_a_half_close(cli, sandbox):
    start_echo(sandbox)
    assert "1 to 65535" in cli.refused("forward", sandbox.id, "80:0", code=2)

    with running(cli.start("forward", sandbox.id, "0:7100", "0:7101")) as forward:
        echo, unused = (int(re.search(rb"127\.0\.0\.1:(\d+)", forward.stdout.readline())[1]) for _ in range(2))
        with ThreadPoolExecutor() as threads:
            sent = [NOISE, b"short", b""]
            assert list(threads.map(lambda content: echoed(echo, content) == content + b"end", sent)) == [True] * 3

        with socket.create_connection(("127.0.0.1", unused), PATIENCE) as lost, pytest.raises(ConnectionResetError):
            lost.recv(1)
        assert b"nothing is listening on port 7101" in forward.stderr.readline()
        assert "choose another" in cli.refused("forward", sandbox.id, f"{echo}:7100")

        sandbox.destroy()
        with socket.create_connection(("127.0.0.1", echo)):
            assert forward.wait(PATIENCE) == 1 and b"has ended" in forward.stderr.read()


@one_backend
def test_ssh_runs_commands_with_the_sandboxes_variables_and_exact_streams(server, cli, tools):
    sandbox = server.create(name="My-Box", env={"GREETING": "hello there"})
    host = "My-Box.sandlot"
    user, home = sandbox.run("id -un; echo $HOME").split()

    said = tools("ssh", "-oSetEnv=EXTRA=given", host, 'echo "$GREETING" $EXTRA $(id -un) $PWD')
    assert said.decode() == f"hello there given {user} {home}\n"
    assert tools("ssh", host, "cat", stdin=NOISE) == NOISE
    done = tools.run("ssh", f"root@{sandbox.id}.sandlot", "id -u; echo problem >&2; exit 7")
    assert (done.returncode, done.stdout, done.stderr) == (7, b"0\n", b"problem\n")
    screen = tools("ssh", "-tt", host, stdin=b"test -t 0 && stty size; exit\n")
    assert b"24 80" in screen
    assert cli("ssh", "--user", "root", "My-Box", "-T", "id", "-un") == "root"

    for target, words in [("nobody-here@" + host, b"no user named"), ("missing.sandlot", b"no sandbox")]:
        done = tools.run("ssh", target, "true")
        assert done.returncode == 255 and words in done.stderr, done


@one_backend
def test_a_session_outlives_a_fork_and_a_pause_and_a_lost_one_spares_what_has_detached(sandbox, tools):
    script = "setsid sleep 1001 <&- >&- 2>&- & head -n 1; head -n 1; head -n 1; exec tail -f /dev/null"
    with tools.start("ssh", f"{sandbox.id}.sandlot", script) as session:
        for interruption in [sandbox.get, sandbox.fork, lambda: sandbox.post("/pause")]:
            interruption()
            session.stdin.write(b"still there\n")
            session.stdin.flush()
            assert session.stdout.readline() == b"still there\n"
        until(lambda: "tail" in sandbox.processes(), "the last command to start")

    until(lambda: sandbox.processes() == ["sleep"], lambda: f"a hang-up: {sandbox.processes()}")


@pytest.mark.slow("qemu")
def test_scp_and_sftp_work_in_an_image_that_has_only_a_shell(server, tools, tree, tmp_path):
    load(server.api, Layout(tmp_path / "layout").of(busybox(), Env=["PATH=/bin"], User="app"), "only-a-shell")
    sandbox = server.create(image="only-a-shell")
    host = f"{sandbox.id}.sandlot"

    for name, mode in [("new", []), ("old", ["-O"])]:
        tools("scp", *mode, "-rp", "tree", f"{host}:~/{name}")
        tools("scp", *mode, "-rp", f"{host}:{name}", name)
        assert contents(tmp_path / name) == contents(tree)
        assert sandbox.run(f"stat -c '%U %a' /home/app/{name}/run.sh") == "app 750"
        tools("scp", *mode, f"{host}:{name}/*.sh", f"{name}.sh")
        assert (tmp_path / f"{name}.sh").read_text() == "echo ran"
        for words, reason in [
            (["tree/run.sh", f"{host}:/etc/passwd"], b"Permission denied"),
            ([f"{host}:none", "."], b"No such file"),
        ]:
            done = tools.run("scp", *mode, *words)
            assert done.returncode == 1 and reason in done.stderr, done

    batch = "mkdir made\nrename new/run.sh made/moved\nchmod 600 made/moved\nln -s moved made/link\nrm new/noise\n"
    listing = tools("sftp", "-b-", host, stdin=batch.encode() + b"ls -l made\n").decode()
    assert re.search(r"-rw------- .* 8 Sep +9 +2001 .*moved", listing), listing
    assert sandbox.run("cd /home/app; cat made/link; echo; ls new") == "echo ran\nsub dir"
    sandbox.destroy()
    ok(server.api.delete("/images/only-a-shell"))


@one_backend
def test_rsync_works_with_only_the_printed_config(sandbox, tools, tree, tmp_path):
    remote = f"{sandbox.id}.sandlot:/workspace/tree/"
    tools("rsync", "-a", "tree/", remote)
    sandbox.run("rm tree/run.sh; echo more >> tree/noise")

    tools("rsync", "-a", "--delete", remote, "tree/")

    assert (tree / "noise").read_bytes() == NOISE + b"more\n"
    assert sorted(path.name for path in tree.rglob("*")) == ["empty", "it's 雪", "noise", "sub dir"]


@one_backend
def test_ssh_forwards_ports_beside_a_shell_on_stdin_as_an_editor_does(server, tools):
    sandbox = server.create(group="shop")
    greet(server.create(group="shop", hostnames=["db"]), "from-db")
    start_echo(sandbox)
    echo, db, unused, socks = unused_ports(4)
    forwards = [f"-L{echo}:localhost:7100", f"-L{db}:db:7000", f"-L{unused}:localhost:7101", f"-D{socks}"]

    with tools.start("ssh", "-T", *forwards, f"{sandbox.id}.sandlot") as session:
        session.stdin.write(b"echo ready\n")
        session.stdin.flush()
        assert session.stdout.readline() == b"ready\n"

        assert echoed(echo, NOISE) == NOISE + b"end"
        assert echoed(db, b"line\n") == b"from-db 0\n1\n"
        with contextlib.suppress(ConnectionResetError), socket.create_connection(("127.0.0.1", unused)) as lost:
            assert lost.recv(1) == b""
        with socket.create_connection(("127.0.0.1", socks), PATIENCE) as proxied, proxied.makefile("rb") as replies:
            proxied.sendall(b"\4\1" + (7100).to_bytes(2) + socket.inet_aton("127.0.0.1") + b"\0")
            assert replies.read(8)[1] == 90
            proxied.sendall(b"by SOCKS\n")
            assert replies.readline() == b"by SOCKS\n"

        assert session.communicate(b"exit 3\n", PATIENCE)[0] == b"" and session.returncode == 3


@one_backend
def test_the_command_line_takes_unique_names(server, cli, tmp_path):
    sandbox = server.create(name="demo")
    (tmp_path / "file").write_text("first")
    cli("cp", "file", "demo:")
    snapshot = cli("snapshot", "demo", "--name", "clean")
    cli("exec", "demo", "--", "rm", "file")
    assert cli("snapshot", "restore", "demo", "clean") == sandbox.id
    assert cli("run", "--snapshot", "clean", "--", "cat", "file") == "first"
    for words in ["get demo", "extend demo", "expose demo", "network get demo", "snapshot ls --sandbox demo"]:
        cli(*words.split())

    child = cli("fork", "demo")
    message = cli.refused("rm", "demo")
    assert sandbox.id in message and child in message and len(cli.json("ls")) == 2
    cli("rm", child)
    assert (cli("rm", "demo"), cli("snapshot", "rm", "clean")) == (sandbox.id, snapshot)
    assert 'no sandbox "demo"' in cli.refused("get", "demo")
