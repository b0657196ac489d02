"""Each step of each operation fails in turn, or the daemon dies there. See `failpoints.rs`."""

import contextlib
import itertools
import os
import signal

import httpx
import pytest

from harness import Sandbox, binary, leaks, ok, until
from harness.accounts import Caller, clear_account, new_account, refused
from harness.consistency import assert_consistent, settled
from harness.counter import count, start_counter
from harness.runtimes import require_vm
from harness.volumes import Volume

pytestmark = pytest.mark.timeout(3600)

START = {"make directory", "make cgroup", "make network", "restore guest", "renew guest", "claim guest"}
SAVE = {"draft snapshot", "save guest", "publish snapshot"}
REMOVE = {"remove cgroup", "remove network", "remove directory"}
DROP = {"withdraw snapshot", "discard snapshot"}
RECORD = {"write database", "sync database"}
STEPS = {
    "create": START | RECORD,
    "fork": SAVE | START | DROP | RECORD,
    "pause": SAVE | REMOVE | RECORD,
    "resume": START | DROP | RECORD,
    "destroy": REMOVE | RECORD,
}
# Perl, because it starts quickly under emulation.
CHANGES = """use Fcntl; chdir "/data"; umask 022;
mkdir "d" or die "mkdir: $!";
sysopen FILE, "f", O_WRONLY | O_CREAT | O_EXCL or die "create: $!";
link "f", "l" or die "link: $!";
rename "l", "d/l" or die "rename: $!";
unlink "f" or die "unlink: $!";
symlink "l", "d/s" or die "symlink: $!";"""
# There is a step before and after each write. Making a file writes three times, and each other change twice.
JOURNAL_STEPS = 2 * (3 * 3 + 3 * 2)


@pytest.fixture
def order(tmp_path):
    if b"SANDLOT_FAULT_FILE" not in binary().read_bytes():
        pytest.skip("only a debug build can be made to fail")
    return tmp_path / "fault"


def attempt(operation, user, sandbox):
    if operation == "create":
        return user.api.post("/sandboxes")
    return sandbox.request("DELETE") if operation == "destroy" else sandbox.request("POST", f"/{operation}")


def outcome(server, order):
    """Takes the order back once it has hit, or no step is left: a snapshot is deleted after the reply."""
    until(lambda: order.read_text().startswith("hit") or not leaks.find(server.data_dir).get("snapshots"), "the end")
    hit = order.read_text()
    order.write_text("")
    return hit


@pytest.mark.parametrize("fault", ["fail", "kill"])
def test_whichever_step_goes_wrong_nothing_is_lost_or_left(new_server, backend, soak, order, fault):
    if backend != "gvisor" and not soak:
        pytest.skip("a VM makes this take minutes; scripts/soak runs it")
    server = new_server(env={"SANDLOT_FAULT_FILE": str(order)})
    user = new_account(server, credit_usd=100)
    source = user.create(timeout_minutes=120)
    start_counter(source)
    counted = count(source)

    for operation, expected in STEPS.items():
        met, missed = set(), None
        for step in itertools.count(1):
            target = source.fork()[0] if operation == "destroy" else source
            source.write("file", f"{operation} {step}")
            if operation == "resume":
                source.post("/pause")

            # Steps that run side by side have no fixed number, so those that counting missed are then named.
            order.write_text(f"1 {fault} {missed.pop()}" if missed else f"{step} {fault}")
            try:
                reply = attempt(operation, user, target)
            except httpx.TransportError:
                reply = None
            hit = outcome(server, order)
            print(operation, hit, reply)
            if fault == "kill" and hit.startswith("hit"):
                assert server.process.wait(60) == -signal.SIGKILL
                server.start()
                source.server = target.server = user = Caller(server, user.details)
            elif not reply.is_success:
                refused(reply, 500, "the server failed")

            others = set(settled(user)) - {source.id}
            if operation in ("create", "fork") and reply is not None:
                made = reply.json().get("data", [reply.json()]) if reply.is_success else []
                assert others == {each["id"] for each in made}
            elif reply is not None and reply.is_success:
                wanted = {"pause": "paused", "resume": "running", "destroy": "deleted"}[operation]
                assert target.get()["status"] == wanted
            for other in (Sandbox(user, {"id": each}) for each in others):
                assert other.run("echo alive") == "alive"
                other.destroy()
            counted += 1
            assert (source.read("file"), count(source)) == (f"{operation} {step}", counted)
            assert_consistent(server)
            if hit.startswith("hit"):
                met.add(hit.removeprefix("hit "))
            else:
                assert reply.is_success and missed is None, f"no such step: {hit}"
                missed = expected - met
            if missed == set():
                break
        assert met == expected

    clear_account(server, user.id)
    server.assert_no_leak()
    usage = ok(user.api.get("/usage"))
    assert usage["credit_usd"] + usage["spent_usd"] == pytest.approx(100, abs=1e-6)


@pytest.mark.one_backend
@pytest.mark.soak_only("it waits for a minute")
def test_a_guest_that_cannot_be_removed_goes_once_it_can(new_server, order):
    server = new_server(env={"SANDLOT_FAULT_FILE": str(order)})
    sandbox = server.create()
    folder, _ = server.slot(sandbox.id)
    order.write_text("always remove network")
    assert sandbox.destroy()["status"] == "deleted" and folder.exists()

    order.write_text("")

    until(lambda: not folder.exists(), "the next tidying")


def run_into_a_kill(server, sandbox, order, step, command):
    order.write_text(f"{step} kill write journal")
    with contextlib.suppress(httpx.TransportError):
        sandbox.exec(f"{command} >output 2>&1; touch ended", background=True)
    assert server.process.wait(120) == -signal.SIGKILL


def output_of(sandbox):
    return sandbox.run("until [ -e ended ]; do sleep 0.1; done; rm ended; cat output")


@pytest.mark.slow
def test_a_vms_change_to_a_volume_happens_once_wherever_the_daemon_dies(new_server, backend, order):
    require_vm(backend)
    server = new_server(env={"SANDLOT_FAULT_FILE": str(order)})
    sandbox = server.create(volumes=[Volume(server).at()], timeout_minutes=120)
    sandbox.write("changes.pl", CHANGES)
    user = sandbox.run("id -u")

    for step in range(1, JOURNAL_STEPS + 1):
        run_into_a_kill(server, sandbox, order, step, "perl changes.pl")
        server.start()
        assert output_of(sandbox) == "", step
        found = sandbox.run("stat -c '%n %u %a' /data/* /data/*/* && rm -r /data/d").splitlines()
        assert found == [f"/data/d {user} 755", f"/data/d/l {user} 644", f"/data/d/s {user} 777"], step

    order.write_text(f"{JOURNAL_STEPS + 1} kill write journal")
    sandbox.run("perl changes.pl")
    assert order.read_text() == "1 kill write journal", "every step was tried"
    order.write_text("")


@pytest.mark.slow
def test_an_interrupted_change_fails_if_another_took_the_name_meanwhile(new_server, backend, order):
    require_vm(backend)
    server = new_server(env={"SANDLOT_FAULT_FILE": str(order)})
    volume = Volume(server)
    sandbox = server.create(volumes=[volume.at()])
    volume.write("job", "")
    runtime = server.slot(sandbox.id)[1]["pid"]

    def lose(command, route, status, **body):
        # The second step is after the note and before the change.
        run_into_a_kill(server, sandbox, order, 2, command)
        # So that the guest does not ask again before the API has had its turn.
        os.kill(runtime, signal.SIGSTOP)
        server.start()
        ok(volume.request("POST", route, json=body), status)
        os.kill(runtime, signal.SIGCONT)
        return output_of(sandbox)

    assert "File exists" in lose("mkdir /data/lock", "/files/mkdir", 201, path="lock")
    assert "No such file" in lose("mv /data/job /data/mine", "/files/move", 200, **{"from": "job", "to": "theirs"})
