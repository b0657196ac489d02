"""The client commands that move bytes: exec, run, logs, shell and cp."""

import contextlib
import fcntl
import os
import pty
import random
import signal
import termios

import pytest

from clients.cli import logged_in
from harness import ok, until
from harness.waiting import PATIENCE

pytestmark = pytest.mark.one_backend


@pytest.fixture
def cli(server, tmp_path):
    return logged_in(server, tmp_path)


def running(sandbox):
    return ok(sandbox.request("GET", "/executions", params={"status": "running"}))["data"]


def test_exec_passes_on_stdin_exact_output_and_the_exit_code(cli, sandbox):
    data = random.Random(1).randbytes(6_000_000)
    done = cli.run("exec", sandbox.id, "--", "sh", "-c", r"cat; printf 'a\377\r' >&2; exit 7", stdin=data)
    assert (done.returncode, done.stdout == data, done.stderr) == (7, True, b"a\xff\r")
    assert cli("exec", sandbox.id, "true", stdin=data) == ""
    assert cli("exec", sandbox.id, "sh", "-c", "head -c 1 >/dev/null; exec <&-; sleep 1; echo on", stdin=data) == "on"
    assert cli("exec", "-n", sandbox.id, "cat", stdin=b"unread") == ""
    assert cli("exec", sandbox.id, "echo", "-n", "$HOME;", "--user", "*") == "$HOME; --user *"
    assert cli("exec", "-u", "root", "-w", "/etc", sandbox.id, "--", "sh", "-c", "id -u; pwd") == "0\n/etc"
    assert cli.run("exec", "--timeout", "1s", sandbox.id, "--", "sleep", "500").returncode == 124
    assert "no-such-program" in cli.refused("exec", sandbox.id, "--", "no-such-program", code=125)


def test_exec_answers_while_its_input_is_still_open_and_ctrl_c_stops_the_command(cli, sandbox):
    with cli.start("exec", sandbox.id, "--", "cat", bufsize=0) as process:
        process.stdin.write(b"ping\n")
        assert process.stdout.readline() == b"ping\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
    assert running(sandbox) == []


def test_a_closed_pipe_stops_the_command_quietly(cli, sandbox):
    with cli.start("exec", sandbox.id, "--", "yes") as process:
        assert process.stdout.readline() == b"y\n"
        process.stdout.close()
        assert (process.wait(PATIENCE), process.stderr.read()) == (141, b"")
    assert running(sandbox) == []


def test_exec_says_why_when_its_sandbox_ends(cli, sandbox):
    with cli.start("exec", sandbox.id, "--", "sh", "-c", "echo up; sleep 500") as process:
        assert process.stdout.readline() == b"up\n"
        sandbox.destroy()
        assert process.wait(PATIENCE) == 125
        assert b"destroyed" in process.stderr.read()


def test_run_destroys_its_sandbox_however_it_ends(cli):
    done = cli.run("run", "--", "sh", stdin=b"echo out; exit 3")
    assert (done.returncode, done.stdout, done.stderr) == (3, b"out\n", b"")
    assert "/nowhere" in cli.run("run", "--cwd", "/nowhere", "--", "true").stderr.decode()
    with cli.start("run", "--", "sh", "-c", "echo up; sleep 500") as process:
        assert process.stdout.readline() == b"up\n"
        process.terminate()
        assert process.wait(PATIENCE) == 143
    assert cli.json("ls") == []


def test_a_detached_command_is_followed_and_stopped(cli, sandbox):
    execution = cli("exec", "-d", sandbox.id, "--", "sh", "-c", "echo out; echo err >&2; sleep 500")
    until(lambda: cli.run("logs", execution).stderr == b"err\n", "its output")
    with cli.start("logs", "-f", execution) as following:
        assert following.stdout.readline() == b"out\n"
        assert cli.json("stop", execution)["status"] == "cancelled"
        assert following.wait(PATIENCE) == 0


def test_shell_is_a_real_terminal(cli, sandbox):
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    termios.tcsetwinsize(ours, (30, 100))
    before = termios.tcgetattr(theirs)
    screen = bytearray()

    def shows(text):
        with contextlib.suppress(BlockingIOError):
            screen.extend(os.read(ours, 65536))
        return text in screen

    def type_until(keys, text):
        os.write(ours, keys)
        until(lambda: shows(text), lambda: f"{text} in {screen}")

    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    process = cli.start("shell", sandbox.id, **terminal, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
    try:
        type_until(b"", b"$ ")
        type_until(b"stty size\n", b"30 100")
        termios.tcsetwinsize(ours, (40, 120))
        type_until(b"until stty size | grep '^4'; do sleep 0.1; done\n", b"40 120")
        screen.clear()
        type_until(b"sh -c 'echo $((6 * 7))nd; exec sleep 500'\n", b"42nd")
        screen.clear()
        type_until(b"\x03", b"$ ")
        type_until(b"echo status $?\n", b"status 130")
        os.write(ours, b"exit 5\n")
        assert process.wait(PATIENCE) == 5
        assert termios.tcgetattr(theirs) == before
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)


def test_shell_ends_when_piped_input_does(cli, sandbox):
    assert "42nd" in cli("shell", sandbox.id, stdin=b"echo $((6 * 7))nd")


def describe(folder):
    """Each entry's link target, or its permissions and content."""
    return {
        str(path.relative_to(folder)): (
            os.readlink(path) if path.is_symlink() else path.is_dir() or (path.stat().st_mode, path.read_bytes())
        )
        for path in folder.rglob("*")
    }


def test_cp_copies_a_folder_both_ways(cli, sandbox, tmp_path):
    app = tmp_path / "app"
    (app / "empty").mkdir(parents=True)
    (app / ("long" * 40)).mkdir()
    (app / ("long" * 40) / "雪 #+%20\n").write_bytes(random.Random(2).randbytes(3_000_000))
    (app / "run.sh").write_text("#!/bin/sh\necho ran")
    (app / "run.sh").chmod(0o755)
    (app / "dangling").symlink_to("../nowhere")
    expected = describe(app)
    os.mkfifo(app / "pipe")

    cli("cp", "app", f"{sandbox.id}:")
    assert sandbox.run("app/run.sh; touch app/empty/x; rm app/empty/x") == "ran"
    cli("cp", f"{sandbox.id}:app", "copy")
    assert describe(tmp_path / "copy") == expected
    cli("cp", "-r", f"{sandbox.id}:/workspace/app/", "copy/empty")
    assert describe(tmp_path / "copy/empty/app") == expected
    cli("cp", "app/.", f"{sandbox.id}:/tmp")
    assert sandbox.run("/tmp/run.sh; stat -c %a /tmp") == "ran\n1777"


def test_cp_copies_a_dangling_link_as_a_link_both_ways(cli, sandbox, tmp_path):
    target = "../nowhere/" + "雪" * 50
    (tmp_path / "link").symlink_to(target)
    cli("cp", "link", f"{sandbox.id}:")
    cli("cp", "link", f"{sandbox.id}:new/renamed")
    assert sandbox.run("readlink link new/renamed").split() == [target] * 2
    cli("cp", f"{sandbox.id}:new/renamed", ".")
    cli("cp", f"{sandbox.id}:link", "out/other")
    assert [os.readlink(tmp_path / name) for name in ("renamed", "out/other")] == [target] * 2

    sandbox.run("echo followed > file; ln -s file whole")
    cli("cp", f"{sandbox.id}:whole", ".")
    assert not (tmp_path / "whole").is_symlink() and (tmp_path / "whole").read_text() == "followed\n"


def test_cp_copies_between_two_sandboxes(cli, server, sandbox):
    other = server.create()
    sandbox.run("mkdir -p app/empty && seq 500000 >app/run && chmod 750 app/run && ln -s nowhere app/link")
    listing = "find . -mindepth 1 -printf '%p %m %l\\n' | sort; cksum run"
    cli("cp", f"{sandbox.id}:app", f"{other.id}:")
    assert other.run(listing, cwd="app") == sandbox.run(listing, cwd="app")
    cli("cp", f"{sandbox.id}:app/run", f"{other.id}:new/")
    cli("cp", f"{sandbox.id}:app/link", f"{other.id}:new/renamed")
    assert other.run("cmp new/run app/run && stat -c %a new/run && readlink new/renamed") == "750\nnowhere"

    assert "missing" in cli.refused("cp", f"{sandbox.id}:missing", f"{other.id}:new/run")
    assert "/etc" in cli.refused("cp", f"{sandbox.id}:app/run", f"{other.id}:/etc")
    assert "into itself" in cli.refused("cp", f"{sandbox.id}:app", f"{sandbox.id}:app/empty")
    other.run("cmp new/run app/run")


def test_a_sandbox_cannot_plant_a_link_for_the_next_cp_to_write_through(cli, sandbox, tmp_path):
    (tmp_path / "precious").write_text("mine")
    sandbox.run("ln -s precious report")
    assert "on this machine" in cli.refused("cp", f"{sandbox.id}:report", ".")
    sandbox.run("rm report; echo theirs > report")
    cli("cp", f"{sandbox.id}:report", ".")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"precious": "mine", "report": "theirs\n"}


def test_cp_copies_files_by_name_into_folders_and_through_pipes(cli, sandbox, tmp_path):
    data = bytes(range(256))
    (tmp_path / "a:b").write_bytes(data)
    (tmp_path / "a:b").chmod(0o750)
    cli("cp", "./a:b", f"{sandbox.id}:new/")
    cli("cp", "./a:b", f"{sandbox.id}:new/renamed")
    cli("cp", "-u", "root", "-", f"{sandbox.id}:/etc/piped", stdin=data)
    assert sandbox.run("cmp new/a:b /etc/piped && stat -c %a new/renamed") == "750"
    cli("cp", f"{sandbox.id}:new/renamed", ".")
    assert describe(tmp_path)["renamed"] == describe(tmp_path)["a:b"]
    assert cli.run("cp", f"{sandbox.id}:/etc/piped", "-").stdout == data

    assert "missing" in cli.refused("cp", f"{sandbox.id}:missing", "renamed")
    assert (tmp_path / "renamed").read_bytes() == data
    assert "missing" in cli.refused("cp", "missing", f"{sandbox.id}:")
    assert "ID:PATH" in cli.refused("cp", "renamed", "other")
    assert "/etc/piped" in cli.refused("cp", "renamed", f"{sandbox.id}:/etc/piped")
