"""gVisor on a host like a user's: Debian 13 with systemd and cgroup v2. `scripts/test systemd` runs these."""

import contextlib
import json
import re
import shlex
import time

import httpx
import pytest
from run import core
from systemd_host import BINARY, CONTAINER_PORT, PATIENCE, SERVICE_PORT, SETTINGS, SystemdHost

from harness import until
from harness.counter import SOURCE
from harness.endpoint import Endpoint
from harness.server import ROOT

CORE_SECONDS = 3600
pytestmark = pytest.mark.timeout(2 * CORE_SECONDS)
UNIT = "/etc/systemd/system/sandlot.service"
ONLY_FOR_VMS = ("tests/test_vms.py", "tests/nested/test_kvm.py")
ONLY_FOR_GVISOR = ["tests/test_limits.py::test_memory_that_the_agent_cannot_take_back_ends_only_that_sandbox"]


class Remote(Endpoint):
    """A server in the emulated host."""

    def __init__(self, host, port):
        self.host = host
        self.url = f"http://127.0.0.1:{host.ports[port]}"
        self.api = None

    def wait_until_ready(self, log):
        """`log` is the command that shows what the server printed."""

        def is_ready():
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"{self.url}/healthz", timeout=60, trust_env=False).is_success
            # Each try costs the emulated host CPU time.
            time.sleep(1)

        until(is_ready, lambda: f"the server:\n{self.host.run(log)}", PATIENCE)

    def sign_in(self, output):
        self.api = self.client(re.search(r"sl_sk_\w+", output)[0])

    def counting_sandbox(self):
        """One that has counted to 1, in memory alone."""
        sandbox = self.create(timeout_minutes=120)
        sandbox.write("counter.pl", SOURCE)
        sandbox.exec("exec perl counter.pl", background=True)
        until(lambda: preview(sandbox, "/").is_success, "the counter to listen", PATIENCE)
        assert count(sandbox) == 1
        return sandbox


class Service(Remote):
    LOG = "journalctl --unit sandlot --lines 60"

    def systemctl(self, verb):
        self.host.run(f"systemctl {verb} sandlot")
        self.wait_until_ready(self.LOG)

    def claim(self, sandbox):
        """What the node recorded of a running sandbox, with the name of its slot."""
        path = self.host.run(f"grep -l {sandbox.id} /var/lib/sandlot/slots/*/claim.json")
        return {**json.loads(self.host.run(f"cat {path}")), "slot": path.split("/")[-2]}


def preview(sandbox, path):
    """A request to the counter. Its preview URL has the port inside the host, not the forwarded one."""
    headers = {"host": httpx.URL(sandbox.expose(8000)).netloc.decode()}
    return sandbox.fetch(sandbox.server.url + path, headers=headers)


def count(sandbox):
    """Adds one, and returns the count."""
    return int(preview(sandbox, "/next").raise_for_status().text)


@pytest.fixture(scope="module")
def host():
    with contextlib.closing(SystemdHost()) as host:
        host.start()
        yield host


@pytest.fixture(scope="module")
def installed(host):
    """The service, installed with the commands of docs/install.md."""
    commands = re.search(r"```sh\n(cargo install.*?)```", (ROOT / "docs/install.md").read_text(), re.DOTALL)[1]
    _build, *install, get_key = commands.splitlines()
    service = Service(host, SERVICE_PORT)
    print(host.run("\n".join(install)))
    service.wait_until_ready(service.LOG)
    service.sign_in(host.run(get_key))
    return service


@pytest.fixture
def service(host, installed):
    installed.systemctl("start")
    yield installed
    print(host.run(installed.LOG))
    installed.destroy_all()


@pytest.fixture(params=["packaging/sandlot.service", "tests/baselines/0.1.0/sandlot.service"])
def service_with_either_unit(request, host, service):
    """Users who upgrade only the binary keep the unit that they first installed."""
    host.run(f"install -m 644 {request.param} {UNIT}")
    if "baselines" in request.param:
        # That unit would not wait for a `nofail` disk at boot.
        host.run("sed -i.kept s/nofail,// /etc/fstab")
    host.run("systemctl daemon-reload")
    service.systemctl("restart")
    yield service
    host.run(f"""
        install -m 644 packaging/sandlot.service {UNIT}
        [ ! -e /etc/fstab.kept ] || mv /etc/fstab.kept /etc/fstab
        systemctl daemon-reload""")
    service.systemctl("restart")


def test_the_documented_install_serves_gvisor_under_cgroup_v2_and_logs_no_key(host, service):
    sandbox = service.counting_sandbox()

    assert sandbox.get()["backend"] == "gvisor"
    assert [count(sandbox.fork()[0]), count(sandbox)] == [2, 2]
    assert host.run("stat --file-system --format=%T /sys/fs/cgroup") == "cgroup2fs"
    journal = host.run("journalctl --unit sandlot")
    assert "Sandlot is ready" in journal and "sl_sk_" not in journal


def test_systemd_leaves_the_control_groups_and_their_limits_alone(host, service):
    sandbox = service.counting_sandbox()
    group = f"/sys/fs/cgroup/sandlot/*/{service.claim(sandbox)['slot']}"
    read_limits = f"cat {group}/cpu.max {group}/memory.max {group}/pids.max"
    limits = host.run(read_limits)
    assert "max" not in limits

    # With the service gone, no unit needs the cpu controller, and systemd tries to turn it off.
    host.run("""
        systemctl kill --kill-whom=main --signal=SIGUSR1 sandlot
        while systemctl --quiet is-active sandlot; do sleep 1; done
        systemctl daemon-reload
        systemctl daemon-reexec
        systemd-run --wait --quiet --property=CPUQuota=50% true""")
    assert host.run(read_limits) == limits
    service.systemctl("start")
    host.run("systemctl daemon-reload")

    assert host.run(read_limits) == limits
    assert count(sandbox.fork()[0]) == 2


def test_the_server_is_the_last_to_be_killed_for_memory_and_no_runtime_inherits_that(host, service):
    slot = service.claim(service.counting_sandbox())["slot"]

    scores = "xargs -I PID sh -c 'cat /proc/PID/oom_score_adj 2>/dev/null || true'"
    assert host.run(f"systemctl show --property=MainPID --value sandlot | {scores}") == "-999"
    assert set(host.run(f"cat /sys/fs/cgroup/sandlot/*/{slot}/cgroup.procs | {scores}").split()) == {"0"}


def test_a_stop_of_the_service_pauses_sandboxes(host, service):
    sandbox = service.counting_sandbox()

    host.run("systemctl stop sandlot")
    assert "populated 0" in host.run("cat /sys/fs/cgroup/sandlot/cgroup.events")
    service.systemctl("start")

    assert sandbox.get()["status"] == "paused"
    assert count(sandbox) == 2


def test_a_restart_leaves_sandboxes_running_and_a_reboot_pauses_them(host, service_with_either_unit):
    service = service_with_either_unit
    busy, idle = service.counting_sandbox(), service.create(timeout_minutes=120)
    idle.write("file", "kept")
    pid = service.claim(busy)["pid"]

    service.systemctl("restart")
    assert [busy.get()["status"], service.claim(busy)["pid"], count(busy)] == ["running", pid, 2]
    host.reboot()
    service.wait_until_ready(service.LOG)

    assert [busy.get()["status"], idle.get()["status"]] == ["paused", "paused"]
    assert [count(busy), idle.read("file")] == [3, "kept"]


@pytest.fixture
def docker_run(host):
    """Starts a privileged container. Its /dev is Docker's own, and its data directory is on overlayfs."""
    host.run("""
        systemctl start docker
        cd "$(mktemp -d)"
        mkdir -p etc root tmp var/tmp
        chmod 1777 tmp var/tmp
        cp -a /bin /lib /lib64 /sbin .
        cp -a /etc/alternatives /etc/group /etc/mke2fs.conf /etc/passwd /etc/ssl etc
        tar -c . | docker import - bare""")
    # The host's programs stand in for an image's, which would take minutes to import here.
    options = ["--detach", "--name=sandlot", "--privileged", "--stop-timeout=1500"]
    options += [f"--publish=127.0.0.1:{CONTAINER_PORT}:7878", "--env-file=/etc/sandlot/environment"]
    options += ["--volume=/usr:/usr:ro", "--volume=/opt:/opt:ro", f"--volume={BINARY}:/sandlot:ro"]
    options += ["--volume=/var/cache/sandlot:/var/cache/sandlot"]
    yield lambda command: host.run(f"docker run {shlex.join(options)} bare {command}")
    print(host.attempt("docker logs sandlot").stdout)
    host.run("docker rm --force sandlot")


SERVE_IN_CONTAINER = "/sandlot serve --listen 0.0.0.0:7878 --public-url http://127.0.0.1:7878"


def container_server(host):
    server = Remote(host, CONTAINER_PORT)
    server.wait_until_ready("docker logs sandlot")
    server.sign_in(host.run("docker exec sandlot /sandlot account recover"))
    return server


def test_the_server_runs_as_a_privileged_containers_first_process(host, docker_run):
    docker_run(SERVE_IN_CONTAINER)
    server = container_server(host)
    assert host.run("docker exec sandlot stat --file-system --format=%T /var/lib/sandlot") == "overlayfs"
    sandbox = server.counting_sandbox()
    [child] = sandbox.fork()
    assert count(child) == 2

    child.destroy()
    orphan = host.run("docker exec sandlot sh -c 'sleep 1 >/dev/null 2>&1 & echo $!'")
    states = "docker exec sandlot ps -e -o pid=,state="
    until(lambda: not {orphan, "Z"} & set(host.run(states).split()), "every orphan to be collected")
    host.run("docker restart sandlot")
    server.wait_until_ready("docker logs sandlot")

    assert sandbox.get()["status"] == "paused"
    assert count(sandbox) == 2


def test_the_server_runs_beside_a_dev_containers_processes(host, docker_run):
    docker_run("sleep infinity")
    assert host.run("docker exec sandlot cat /proc/1/cgroup") == "0::/"
    host.run(f"docker exec --detach sandlot sh -c '{SERVE_IN_CONTAINER} >/proc/1/fd/1 2>&1'")

    assert count(container_server(host).counting_sandbox().fork()[0]) == 2
    assert host.run("docker exec sandlot cat /proc/self/cgroup") == "0::/init"
    assert host.run("docker exec sandlot sh -c 'cat /proc/$(pgrep -x sandlot)/oom_score_adj'") == "-999"


def test_the_suites_core_passes(host, capsys):
    tests = [test for test in core() if not test.startswith(ONLY_FOR_VMS)] + ONLY_FOR_GVISOR
    # /tmp is in memory there.
    variables = [
        f"{name}={value}" for name, value in {**SETTINGS, "SANDLOT_BINARY": BINARY, "TMPDIR": "/var/tmp"}.items()
    ]
    pytest_there = ["python3", "-m", "pytest", "-v", "--backend=gvisor", *tests]

    output = host.run(shlex.join(["env", *variables, *pytest_there]), CORE_SECONDS)

    with capsys.disabled():
        print(f"\n{host.run(SETTINGS.get('SANDLOT_RUNSC', 'runsc') + ' --version; uname -r')}\n{output}")
    assert re.search(r"\d+ passed", output.splitlines()[-1])
