"""Process ids, signals, several readers of one output, terminals that are kept, and large commands."""

import hashlib
import json

import pytest
from websockets.exceptions import InvalidStatus

from clients.cli import logged_in
from harness import ok, until
from harness.waiting import PATIENCE
from test_terminal import farewell, shown, terminal


def listed(sandbox):
    return ok(sandbox.request("GET", "/processes"))["data"]


def finished(sandbox, execution):
    return ok(sandbox.api.get(f"/executions/{execution['id']}", params={"wait_ms": PATIENCE * 1000}))


def test_a_signal_reaches_the_commands_group_and_every_reader_sees_all_its_output(sandbox):
    script = "trap 'echo caught; exit 3' USR1; sh -c 'echo $PPID; exec sleep 999'"
    execution = sandbox.exec(script, background=True)
    route = f"/executions/{execution['id']}"
    [process] = listed(sandbox)
    assert (process["pid"], process["execution_id"], process["command"]) == (execution["pid"], execution["id"], script)

    with sandbox.api.stream("GET", f"{route}/events") as first, sandbox.api.stream("GET", f"{route}/events") as second:
        until(lambda: ok(sandbox.api.get(route))["stdout"], "the trap to be set")
        assert "signal" in ok(sandbox.api.post(f"{route}/signal", json={"signal": "NOPE"}), 400)["error"]["message"]
        assert ok(sandbox.api.post(f"{route}/signal", json={"signal": "usr1"}))["signal"] == "SIGUSR1"
        for reader in [first, second]:
            events = [json.loads(line[5:]) for line in reader.iter_lines() if line.startswith("data:")]
            assert "caught\n" in "".join(event.get("data", "") for event in events)
            assert (events[-1]["exit_code"], events[-1]["stdout"]) == (3, f"{execution['pid']}\ncaught\n")
    assert ok(sandbox.api.post(f"{route}/signal", json={"signal": 9}), 409)["error"]["code"] == "execution_finished"
    assert listed(sandbox) == [] and finished(sandbox, execution)["pid"] == execution["pid"]


@pytest.mark.one_backend
def test_a_forks_copy_of_a_command_is_listed_and_signalled_by_its_pid(server, sandbox, tmp_path):
    cli = logged_in(server, tmp_path)
    execution = sandbox.exec(argv=["sleep", "999"], background=True)
    [child] = sandbox.fork()
    [copy] = cli.json("ps", child.id)
    assert (copy["pid"], copy["execution_id"], copy["argv"]) == (execution["pid"], None, ["sleep", "999"])
    cli("kill", child.id, str(copy["pid"]))
    until(lambda: not listed(child), "the copy to end")
    refusal = ok(child.request("POST", "/processes/1/signal", json={"signal": 9}), 404)
    assert refusal["error"]["code"] == "process_not_found"
    cli("kill", "--signal", "INT", execution["id"])
    assert finished(sandbox, execution)["signal"] == "SIGINT"


@pytest.mark.slow("qemu")
def test_a_kept_terminal_outlives_its_connection_and_is_shared_by_those_who_join(sandbox):
    with terminal(sandbox, keep=True) as shell:
        pid = json.loads(shell.recv(PATIENCE))["pid"]
        shell.send(b"kept=yes; until [ -e go ]; do sleep 0.1; done; seq 300000; echo said$?; touch done\n")
        shown(shell, "touch done")
    # With no reader, it is not held back.
    sandbox.run("touch go; until [ -e done ]; do sleep 0.1; done")
    sandbox.post("/pause")
    assert [(each["pid"], each["terminal"]) for each in listed(sandbox)] == [(pid, True)]
    with terminal(sandbox, pid=pid) as one, terminal(sandbox, pid=pid, cols=90, rows=20) as other:
        for shell in [one, other]:
            assert json.loads(shell.recv(PATIENCE)) == {"type": "start", "pid": pid}
            shown(shell, "said0")
        one.send(b"echo $kept $(stty size); exit 4\n")
        for shell in [one, other]:
            shown(shell, "yes 20 90")
            assert farewell(shell) == {"type": "exit", "exit_code": 4}
    with pytest.raises(InvalidStatus, match="404"), terminal(sandbox, pid=pid):
        pass


@pytest.mark.slow("qemu")
def test_a_command_and_its_argv_may_be_over_a_mebibyte(sandbox):
    words = ["x" * 65536] * 17
    assert sandbox.run(argv=["sh", "-c", 'printf %s "$@" | wc -c', "sh", *words]) == str(17 * 65536)
    text = '語 "$1" `\'' * 100_000
    script = f"md5sum <<'END'\n{text}\nEND\necho $#; cat; exit 5"
    execution = sandbox.exec(script, stdin="input")
    digest = hashlib.md5(f"{text}\n".encode()).hexdigest()
    assert (execution["stdout"], execution["exit_code"]) == (f"{digest}  -\n0\ninput", 5)
    assert "at most" in ok(sandbox.request("POST", "/exec", json={"command": "x" * (2 << 20)}), 400)["error"]["message"]


@pytest.mark.one_backend
def test_fifty_mebibytes_of_stdin_arrive_whole(sandbox):
    text = "".join(f"{block:08}" * 131072 for block in range(50))
    assert sandbox.run("md5sum", stdin=text).split()[0] == hashlib.md5(text.encode()).hexdigest()
