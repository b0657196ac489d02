"""What programs and people take for granted on Linux holds in a sandbox."""

import json

import pytest

from harness import ok, until
from harness.accounts import clear_account, new_account, refused
from harness.counter import start_counter
from harness.images import Layout, busybox_binary, entry, folder, layer, load
from harness.runtimes import require_current_runtime
from test_terminal import shown, terminal

SETUID_ID = "install -m 4755 /usr/bin/id /setuid-id"
# The server closes first, so that each connection leaves it a socket in TIME_WAIT.
SHORT_CONNECTIONS = """
import socket, sys
if sys.argv[1] == "serve":
    listener = socket.create_server(("127.0.0.1", 8000))
    open("listening", "w").close()
    while True:
        listener.accept()[0].close()
for _ in range(int(sys.argv[1])):
    # One that meets an old socket hangs for that socket's minute.
    with socket.create_connection(("127.0.0.1", 8000), timeout=30) as connection:
        connection.recv(1)
"""
# A client that asks its own server without a break, on a new connection every 20 requests.
NODE_UNDER_TRAFFIC = """
const http = require("http");
if (process.argv[2] === "serve") {
  http.createServer({ headersTimeout: 0, requestTimeout: 0, keepAliveTimeout: 0 }, (_, reply) => reply.end("ok"))
    .listen(8000, "127.0.0.1");
} else (async () => {
  const counts = { answered: 0, dropped: 0 };
  http.createServer((_, reply) => reply.end(JSON.stringify(counts))).listen(8001, "127.0.0.1");
  for (;;) {
    const agent = new http.Agent({ keepAlive: true });
    for (let i = 0; i < 20; i++) {
      counts[await new Promise((done) => {
        http.get({ host: "127.0.0.1", port: 8000, agent }, (reply) => reply.resume().on("end", () => done("answered")))
          .on("error", () => done("dropped"));
      })]++;
    }
    agent.destroy();
  }
})();
"""


@pytest.mark.slow("qemu")
def test_no_local_connection_hangs_after_a_fork_or_a_wake(sandbox, backend):
    connect = f"python3 connections.py {600 if backend == 'gvisor' else 50}"
    sandbox.write("connections.py", SHORT_CONNECTIONS)
    sandbox.exec("exec python3 connections.py serve", background=True)
    sandbox.run(f"until [ -e listening ]; do sleep 0.1; done; {connect}")

    [child] = sandbox.fork()
    child.run(connect)
    child.post("/pause")
    child.run(connect)


def test_a_preview_answers_when_its_connection_meets_a_closed_one(sandbox, backend):
    if backend != "gvisor":
        pytest.skip("Linux lets a new connection replace a closed one")
    # Each wake moves to a new range of local ports, and the seventh returns to the first. This forces that return.
    use_few_ports = "echo 20000 20079 > /proc/sys/net/ipv4/ip_local_port_range"
    sandbox.run(use_few_ports, user="root")
    url = start_counter(sandbox)
    # The server closes first, so that each connection leaves it a socket in TIME_WAIT.
    sandbox.run("for _ in $(seq 60); do curl -s --ignore-content-length 127.0.0.1:8000; done")
    sandbox.post("/pause")
    sandbox.run(use_few_ports, user="root")

    assert [sandbox.fetch(f"{url}/next").text for _ in range(20)] == [str(each + 1) for each in range(20)]


@pytest.mark.timeout(3600)
@pytest.mark.slow("qemu")
def test_a_node_server_under_traffic_drops_no_request_over_wakes_and_forks(sandbox, backend, soak, figure):
    require_current_runtime(sandbox)
    rounds = 300 if soak and backend == "gvisor" else 10
    sandbox.write("traffic.js", NODE_UNDER_TRAFFIC)
    sandbox.serve("exec node traffic.js serve", 8000)
    sandbox.serve("exec node traffic.js", 8001)

    def counts():
        return json.loads(sandbox.fetch(sandbox.expose(8001)).raise_for_status().text)

    for number in range(rounds):
        if number % 3 == 2:
            parent, [sandbox] = sandbox, sandbox.fork(ttl_seconds=1800)
            parent.destroy()
        else:
            sandbox.post("/pause")
            sandbox.post("/resume")
        goal = counts()["answered"] + 50
        until(lambda goal=goal: counts()["answered"] >= goal, f"answers after restore {number}")
        assert counts()["dropped"] == 0, f"after restore {number}"
    figure(f"{backend}: {counts()} over {rounds} wakes and forks of a Node server")


def test_setuid_works_also_in_a_fork(sandbox):
    require_current_runtime(sandbox)
    sandbox.run(SETUID_ID, user="root")
    assert sandbox.run("/setuid-id -u") == sandbox.fork()[0].run("/setuid-id -u") == "0"


@pytest.mark.slow("qemu")
def test_an_account_without_root_gets_it_neither_by_setuid_nor_by_another_name(server, request):
    owner = new_account(server, credit_usd=1)
    request.addfinalizer(lambda: clear_account(server, owner.id))
    sandbox = owner.create()
    sandbox.run(f"{SETUID_ID}; useradd --non-unique --uid 0 toor", user="root")
    assert sandbox.run("id -u", user="toor") == "0"

    ok(server.api.patch(f"/admin/accounts/{owner.id}", json={"limits": {"allow_root": False}}))

    assert sandbox.run("/setuid-id -u") == "1000"
    refused(sandbox.request("POST", "/exec", json={"command": "id", "user": "toor"}), 403, "allow_root")
    refused(sandbox.request("GET", "/files", params={"path": "/etc/shadow", "user": "toor"}), 403, "allow_root")


@pytest.mark.one_backend
def test_nothing_of_an_image_runs_as_root_unasked(new_server, tmp_path):
    server = new_server()
    spy = b"#!/bin/busybox sh\n/bin/busybox id -u >>/open/ids\n"
    files = [entry("bin/busybox", busybox_binary(), mode=0o755), entry("bin/sh", spy, mode=0o755)]
    load(server.api, Layout(tmp_path).of(layer(*files, folder("open", mode=0o777)), User="1000"), "spy")

    ids = server.create(image="spy").read("/open/ids").split()

    assert ids and "0" not in ids


def test_a_backspace_erases_a_whole_character(sandbox):
    with terminal(sandbox, command="echo ready; read -r a; printf %s $a | od -An -tx1; sleep 600") as shell:
        shown(shell, "ready")
        shell.send("aé\x7fb\n".encode())
        assert shown(shell, r"( 61[ 0-9a-f]*62)")[1] == " 61 62"


def test_a_password_is_read_from_the_terminal_device(sandbox):
    require_current_runtime(sandbox)
    with terminal(sandbox, command='read -rsp ready p </dev/tty; echo "got:$p:"; sleep 600') as shell:
        shown(shell, "ready")
        shell.send(b"secret\n")
        shown(shell, "got:secret:")


def test_the_disk_size_birth_times_and_cpu_times_are_true(server):
    sandbox = server.create(disk_gib=2)
    require_current_runtime(sandbox)
    size, born, now = map(
        int, sandbox.run("df --output=size /workspace | tail -1; touch f; stat -c %W f; date +%s").split()
    )

    assert 1.8 * 2**20 < size <= 2 * 2**20
    assert 0 <= now - born < 120
    until(lambda: sum(map(int, sandbox.run("head -1 /proc/stat").split()[1:])) > 0, "CPU time to be counted")


@pytest.mark.slow
def test_sudo_acls_a_multiplexer_and_a_newer_npm_work_once_installed(sandbox, backend):
    sandbox.run("npm install --global npm@10")
    assert sandbox.run("npm -v").startswith("10.")
    assert not sandbox.run("npm -v", user="root").startswith("10.")
    require_current_runtime(sandbox)
    sandbox.run("apt-get update; apt-get install -y --no-install-recommends acl screen sudo tmux", user="root")
    sandbox.write("/etc/sudoers.d/user", "user ALL=(ALL) NOPASSWD: ALL\n", user="root")

    assert sandbox.run("sudo -n id -u") == "0"
    assert "user:nobody:r--" in sandbox.run("touch f; setfacl -m u:nobody:r f; getfacl f")
    # gVisor reports a terminal as hung up until its other end is first opened, and screen mostly looks before that.
    detached = "tmux new-session -d 'touch made'" if backend == "gvisor" else "screen -DmS x touch made"
    sandbox.run(f"{detached}; until [ -e made ]; do sleep 0.1; done", timeout_ms=60_000)


def test_what_a_user_installs_comes_first_for_that_user_alone(sandbox):
    sandbox.write("~/.local/bin/uname", "#!/bin/sh\necho mine\n")
    sandbox.run("chmod +x ~/.local/bin/uname")

    assert sandbox.run(argv=["uname"]) == sandbox.run("uname") == "mine"
    assert sandbox.run("uname", user="root") == "Linux"


@pytest.mark.slow("qemu")
def test_a_watcher_sees_every_write_of_a_file(sandbox):
    def write(version):
        sandbox.write("app.js", f'require("fs").writeFileSync("ran-{version}", ""); setInterval(() => {{}}, 1000)')

    def has_run(version):
        return sandbox.exec(f"test -e ran-{version}")["exit_code"] == 0

    write(0)
    sandbox.exec("exec node --watch app.js", background=True)
    for version in range(1, 4):
        until(lambda version=version: has_run(version - 1), f"version {version - 1} to run")
        write(version)
    until(lambda: has_run(3), "the last version to run")


def test_a_tilde_is_the_users_home_in_paths_and_cwd(sandbox):
    assert sandbox.write("~/note.txt", "mine")["path"] == "/home/user/note.txt"
    assert sandbox.write("~/note.txt", "root's", user="root")["path"] == "/root/note.txt"
    assert sandbox.read("~/note.txt") == sandbox.run("cat note.txt", cwd="~") == "mine"
    assert sandbox.run("pwd", cwd="~/.local") == "/home/user/.local"
    for literal in ["./~/a", "~$lock.docx"]:
        assert sandbox.write(literal, "")["path"].startswith("/workspace/~")


def test_the_soft_limit_on_open_files_is_the_usual_one_and_a_server_can_raise_it(sandbox):
    assert sandbox.run("ulimit -Sn; ulimit -Hn").split() == ["1024", "65536"]
    assert sandbox.run("ulimit -n 65536; exec 60000</dev/null; ls /proc/$$/fd/60000")


def test_the_standard_streams_can_be_opened_after_su(sandbox):
    execution = sandbox.exec("su user -c 'echo a >/dev/stdout; echo b >/dev/stderr'", user="root")
    assert (execution["stdout"], execution["stderr"]) == ("a\n", "b\n")


def test_the_first_commit_works_and_a_users_own_name_wins(sandbox):
    commit = "git commit -q --allow-empty -m first; git log -1 --format=%an"
    assert sandbox.run(f"set -e; git init -q; {commit}") == "Sandbox"
    assert sandbox.run(f"git config --global user.name Ada; {commit}") == "Ada"


def test_a_script_that_cannot_start_names_its_interpreter_and_line_ends(sandbox):
    for text, words in [
        ("#!/bin/sh\r\necho\r\n", ["/bin/sh", "CRLF"]),
        ("#!/bin/nosh -e\n", ["interpreter", "/bin/nosh"]),
    ]:
        sandbox.write("script", text)
        sandbox.run("chmod +x script")
        refused(sandbox.request("POST", "/exec", json={"argv": ["./script"]}), 400, *words)
