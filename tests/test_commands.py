"""Commands in real guests, through the REST API."""

import base64
import hashlib
import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import ok, until

pytestmark = pytest.mark.slow("qemu")

MIB = 1 << 20
# Each process forks until it is refused and then sleeps, so the limit is held without burning the host's CPU.
BOMB = b'#include <unistd.h>\nint main(void) { while (fork() >= 0) {} return write(1, "!", 1) + pause(); }'


def events(sandbox, command, **body):
    """The events of a streamed command, as they arrive."""
    body = {"command": command, "stream": True, "timeout_ms": 300_000, **body}
    with sandbox.api.stream("POST", f"{sandbox.path}/exec", json=body) as response:
        assert response.status_code == 200, response.read()
        for line in response.iter_lines():
            if line.startswith("event:"):
                name = line.removeprefix("event:").strip()
            elif line.startswith("data:"):
                yield name, json.loads(line.removeprefix("data:"))


def output(sandbox, execution, **params):
    response = sandbox.api.get(f"/executions/{execution['id']}/output", params=params)
    assert response.status_code == 200, response.text
    return response


def finished(sandbox, execution):
    return ok(sandbox.api.get(f"/executions/{execution['id']}", params={"wait_ms": 300_000}))


def refusal(sandbox, **body):
    return ok(sandbox.request("POST", "/exec", json=body), 400)["error"]["message"]


def peak_mib(status):
    return int(re.search(r"Vm(?:HWM|RSS):\s*(\d+)", status)[1]) // 1024


def test_a_command_returns_when_its_shell_exits_and_its_children_live_on(sandbox):
    # The loop writes more than a pipe holds before each tick, so it ticks only if its pipe is drained.
    loop = "(until [ -e go ]; do sleep 0.1; done; while :; do head -c 2M /dev/zero; echo t >>ticks; sleep 0.1; done)"
    execution = sandbox.exec(f"{loop} & echo up")
    assert (execution["status"], execution["exit_code"], execution["stdout"]) == ("completed", 0, "up\n")

    sandbox.run("touch ticks go")
    until(lambda: sandbox.read("ticks").count("t") >= 2, "the loop to go on")
    ok(sandbox.api.delete(f"/executions/{execution['id']}"))
    until(lambda: not sandbox.processes(), "stopping the execution to end the loop")


def test_a_timeout_kills_the_whole_tree_and_keeps_the_output(sandbox):
    bystander = sandbox.exec(argv=["tail", "-f", "/dev/null"], background=True)
    script = """setsid sh -c 'trap "" TERM; echo a; sleep 99; touch late' & sleep 999"""
    # A busy host may need more than a second to get as far as the `echo`.
    for timeout_ms in [1000, 4000, 16_000, 64_000]:
        if (execution := sandbox.exec(script, timeout_ms=timeout_ms))["stdout"]:
            break
    assert (execution["status"], execution["exit_code"], execution["stdout"]) == ("timeout", 124, "a\n")
    until(lambda: sandbox.processes() == ["tail"], "only the bystander to be left", 60)
    assert sandbox.run("ls") == ""
    assert ok(sandbox.api.get(f"/executions/{bystander['id']}"))["status"] == "running"


def test_hanging_up_on_a_stream_kills_its_command(sandbox):
    stream = events(sandbox, "echo begun; sleep 999 & sleep 999")
    assert next(data for name, data in stream if name == "stdout")["data"] == "begun\n"
    stream.close()
    until(lambda: not sandbox.processes(), "the command to be killed")


@pytest.mark.one_machine
def test_endless_output_keeps_its_head_and_tail_in_flat_memory(server, backend):
    sandbox = server.create(memory_mib=512)
    size = 2048 * MIB if backend == "gvisor" else 48 * MIB
    # `yes | head` with fewer system calls, which are dear in a guest.
    yes = f'import os; [os.write(1, b"y\\n" * {MIB // 2}) for _ in range({size // MIB})]'
    daemon = Path(f"/proc/{server.process.pid}/status")
    before = peak_mib(daemon.read_text())
    execution = sandbox.exec(f"echo START; python3 -c '{yes}'; echo END; exit 3")

    assert (execution["exit_code"], execution["truncated"]) == (3, True)
    head, omitted, tail = re.split(r"\n\[\.\.\. (\d+) bytes omitted \.\.\.\]\n", execution["stdout"])
    assert head.startswith("START\ny\n") and tail.endswith("y\nEND\n")
    assert len(execution["stdout"]) <= MIB
    assert len(head) + int(omitted) + len(tail) == execution["stdout_bytes"] == size + len("START\nEND\n")
    assert peak_mib(daemon.read_text()) - before < 32
    assert peak_mib(sandbox.run("cat /proc/1/status", user="root")) < 32


def test_a_stream_loses_nothing_however_much_the_command_writes(sandbox):
    count = 1_000_000
    seen = list(events(sandbox, f"seq {count}"))
    assert "".join(data["data"] for name, data in seen if name == "stdout").split() == [
        str(number + 1) for number in range(count)
    ]
    assert seen[-1][0] == "exit" and seen[-1][1]["exit_code"] == 0


def test_bytes_that_are_not_text_are_lossy_as_text_and_exact_as_bytes(sandbox):
    execution = sandbox.exec(r"printf 'a\377\000b'")
    assert (execution["stdout"], execution["lossy"]) == ("a\ufffd\0b", True)
    assert output(sandbox, execution).content == b"a\xff\0b"


def test_a_character_split_between_reads_stays_one_character(sandbox):
    texts = []
    for name, data in events(sandbox, r"printf 'a\350\252'; until [ -e go ]; do sleep 0.1; done; printf '\236'"):
        if name == "stdout":
            texts.append(data["data"])
            sandbox.write("go", "")
    assert texts == ["a", "語"]

    # Neither cut of the truncation, nor any page's end, falls on a multiple of three by itself.
    execution = sandbox.exec("printf x; yes 語語語語語語語語語語語語語語語語 | head -n 30000 | tr -d '\\n'")
    assert execution["truncated"] and not execution["lossy"] and "\ufffd" not in execution["stdout"]
    pages, offset = [], 0
    for _ in range(3):
        page = output(sandbox, execution, offset=offset, limit=5, encoding="utf8").json()
        pages.append(page["data"])
        offset = page["next_offset"]
    assert pages == ["x語", "語", "語"]


def test_output_is_byte_for_byte_with_the_two_streams_apart(sandbox):
    execution = sandbox.exec(r"printf '\n\none\r\ntwo\r'; printf ' err\n\n' >/dev/stderr; printf 'end' >/dev/stdout")
    assert (execution["stdout"], execution["stderr"]) == ("\n\none\r\ntwo\rend", " err\n\n")
    assert not execution["truncated"] and not execution["lossy"]


def test_input_ends_at_once_never_deadlocks_and_may_go_unread(sandbox):
    assert sandbox.run("cat") == ""
    data = os.urandom(10 * MIB)
    body = {"stdin": base64.b64encode(data).decode(), "encoding": "base64"}
    echoed = [base64.b64decode(each["data"]) for name, each in events(sandbox, "cat", **body) if name == "stdout"]
    assert hashlib.sha256(b"".join(echoed)).digest() == hashlib.sha256(data).digest()
    assert sandbox.exec("true", **body)["exit_code"] == 0


def test_input_can_follow_later_until_it_is_closed(sandbox):
    execution = sandbox.exec("read -r line; echo got $line; wc -c", background=True, open_stdin=True)
    route = f"/executions/{execution['id']}/stdin"
    ok(sandbox.api.post(route, content=b"first\n"))
    assert output(sandbox, execution, wait_ms=120_000).content == b"got first\n"
    ok(sandbox.api.post(route, content=bytes(3 * MIB), params={"close": True}))
    assert finished(sandbox, execution)["stdout"] == f"got first\n{3 * MIB}\n"


def test_only_a_killed_command_names_a_signal(sandbox):
    killed, exited = sandbox.exec("kill -9 $$"), sandbox.exec("exit 137")
    assert (killed["exit_code"], killed["signal"], killed["out_of_memory"]) == (137, "SIGKILL", False)
    assert (exited["exit_code"], exited["signal"], exited["status"]) == (137, None, "completed")
    # The agent ignores SIGPIPE, and a command must not inherit that.
    assert sandbox.run("yes | head -n 1 >/dev/null; echo ${PIPESTATUS[0]}") == "141"


def test_a_memory_hog_is_killed_and_the_rest_of_the_sandbox_carries_on(server):
    sandbox = server.create(memory_mib=512)
    bystander = sandbox.exec("sleep 999", background=True)
    hog = sandbox.exec("tail /dev/zero")
    assert (hog["exit_code"], hog["out_of_memory"]) == (137, True)
    assert "out of memory" in hog["message"] and "512 MiB" in hog["message"]
    after = sandbox.exec("echo ok")
    assert (after["stdout"], after["out_of_memory"]) == ("ok\n", False)
    assert ok(sandbox.api.get(f"/executions/{bystander['id']}"))["status"] == "running"


def test_a_fork_bomb_and_a_busy_loop_leave_the_agent_and_the_neighbours_working(server, sandbox, tmp_path):
    neighbour = server.create()
    subprocess.run(["cc", "-xc", "-static", "-o", tmp_path / "bomb", "-"], input=BOMB, check=True)
    sandbox.write("bomb", base64.b64encode((tmp_path / "bomb").read_bytes()).decode(), encoding="base64", mode="755")
    # As root, whom the limit must bind too.
    bomb = sandbox.exec(argv=["./bomb"], background=True, user="root")
    assert neighbour.run("echo unharmed") == "unharmed"

    def has_filled_the_limit():
        now = ok(sandbox.api.get(f"/executions/{bomb['id']}", params={"wait_ms": 500}))
        assert now["status"] == "running", now["message"]
        return now["stdout_bytes"] > 1000

    until(has_filled_the_limit, "the bomb to fill the limit", 500)
    sandbox.exec("while :; do :; done", background=True)

    assert sum(name.isdigit() for name in sandbox.run(argv=["ls", "/proc"]).split()) > 1000
    stopped = ok(sandbox.api.delete(f"/executions/{bomb['id']}"))
    assert stopped["status"] == "cancelled" and stopped["stdout_bytes"] <= 1025
    until(lambda: sandbox.processes() == ["bash"], "only the busy loop to be left")


def test_commands_are_fresh_have_no_terminal_and_run_side_by_side(sandbox):
    assert sandbox.exec("export LEFT=over; cd /tmp; set -e; false; echo unreached")["exit_code"] == 1
    assert sandbox.run('echo "$PWD ${LEFT-unset}"; [ ! -t 0 ] && [ ! -t 1 ]') == "/workspace unset"
    assert sandbox.run("cat <<END\nnever closed") == "never closed"
    commit = "git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m paged"
    assert sandbox.run(f"git init -q && {commit} && git log --format=%s") == "paged"

    sandbox.run("mkfifo rendezvous")
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(sandbox.run, ["cat rendezvous", "echo met >rendezvous"])) == ["met", ""]


def test_a_calls_variables_lie_over_the_sandboxs_and_the_path_is_kept(server):
    sandbox = server.create(env={"A": "sandbox", "B": "sandbox"})
    shown = sandbox.run(argv=["env"], env={"B": "call $HOME=x"})
    variables = dict(line.split("=", 1) for line in shown.splitlines())
    assert (variables["A"], variables["B"], variables["HOME"]) == ("sandbox", "call $HOME=x", "/home/user")
    assert "/usr/bin" in variables["PATH"].split(":")

    sandbox.write("bin/mine", "#!/bin/sh\necho found", mode="755")
    assert sandbox.run(argv=["mine"], env={"PATH": "/nowhere:/workspace/bin"}) == "found"
    assert sandbox.run(argv=["echo", "$A; *"]) == "$A; *"


def test_a_missing_program_folder_or_user_is_named(sandbox):
    assert "no-such-program" in refusal(sandbox, argv=["no-such-program"])
    assert "/workspace/no/where" in refusal(sandbox, command="true", cwd="no/where")
    assert "nobody-here" in refusal(sandbox, command="true", user="nobody-here")
    assert "Permission denied" in refusal(sandbox, argv=["/etc/passwd"])
    assert "/root" in refusal(sandbox, command="true", cwd="/root")
    in_a_shell = sandbox.exec("no-such-program")
    assert in_a_shell["exit_code"] == 127 and "no-such-program" in in_a_shell["stderr"]


def test_without_bash_sh_is_used_and_without_any_shell_the_error_says_to_use_argv(sandbox):
    sandbox.run(argv=["rm", "/usr/bin/bash"], user="root")
    assert sandbox.run("echo $0") == "/bin/sh"
    sandbox.run(argv=["rm", "/usr/bin/sh", "/etc/passwd", "/etc/group"], user="root")
    assert "argv" in refusal(sandbox, command="true", user="root")
    assert sandbox.run(argv=["id", "-u"], user="4242:7") == "4242"


def test_a_user_has_no_hold_on_the_agent(sandbox):
    assert sandbox.run("id") == "uid=1000(user) gid=1000(user) groups=1000(user)"
    assert sandbox.run("id -u", user="root") == "0"
    assert sandbox.run("ls /proc/self/fd").split() == ["0", "1", "2", "3"]
    assert sandbox.run("grep CapEff /proc/self/status").split()[1] == "0" * 16
    # The agent answers only the gateway's address: from inside, the connection just closes.
    assert sandbox.exec("curl -s --noproxy '*' -X POST 127.0.0.1:77/v1/status")["exit_code"] in (52, 55, 56)
    sandbox.exec("kill -9 1; kill -9 -1")
    assert sandbox.run("echo alive") == "alive"


def test_the_guest_is_a_normal_linux(sandbox):
    script = """
import multiprocessing, os, socket
with multiprocessing.Pool(2) as pool:
    assert pool.map(abs, [-1, -2]) == [1, 2]
assert socket.gethostbyname("localhost") == "127.0.0.1"
assert socket.gethostbyname(socket.gethostname()).startswith("127.")
master, device = os.openpty()
os.write(master, b"typed\\n")
assert os.isatty(device) and os.read(device, 99) == b"typed\\n"
"""
    sandbox.run(argv=["python3", "-c", script])
    assert sandbox.run("cat <(echo x)") == "x"
    sandbox.run("(sleep 0.1 &); true")
    until(lambda: not sandbox.processes(), "the orphan to be reaped")


@pytest.mark.one_backend
def test_many_short_commands_at_once_each_get_their_own_result(sandbox):
    def attempt(number):
        execution = sandbox.exec(f"echo {number}; exit {number}")
        return execution["exit_code"], execution["stdout"]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(attempt, range(100))) == [(number, f"{number}\n") for number in range(100)]
