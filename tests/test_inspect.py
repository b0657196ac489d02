"""Inspect's own program, with `sandbox="sandlot"`."""

import contextlib
import json
from pathlib import Path

import pytest

from harness import evaluations, ok, until
from harness.evaluations import REACH, SERVICES_SAY, USE_SERVICES, WAIT, assert_nothing_left, services, write_files

pytest_plugins = ["harness.outbound"]
pytestmark = [pytest.mark.one_backend, pytest.mark.one_machine]

RUNNER = Path(__file__).parent / "clients/inspect_run.py"
PAIR = {"services": {"default": {"image": "default"}, "db": {"image": "default"}}}


@contextlib.contextmanager
def inspect(server, directory, tasks, **options):
    (directory / "tasks.json").write_text(json.dumps({"tasks": tasks, "options": options}))
    with evaluations.running(server, directory, "python", RUNNER) as process:
        yield process


def results(process, directory):
    assert process.wait(500) == 0
    return json.loads((directory / "results.json").read_text())


def test_inspects_self_check_passes_whole(server, tmp_path):
    # Its checks of permissions need a user that is not root, and those of users an `adduser`.
    files = {
        "Dockerfile": "FROM default\nCOPY --chmod=755 adduser /usr/local/bin/\n",
        "adduser": '#!/bin/bash\nexec /usr/sbin/useradd -m "${@: -1}"\n',
    }
    config = write_files(tmp_path / "task", files) / "Dockerfile"
    with inspect(server, tmp_path, {"check": {"config": str(config)}}, max_samples=8) as process:
        checks = results(process, tmp_path)["check"]
    assert [check for check in checks if check != ""] == []
    assert len(checks) >= 50
    assert_nothing_left(server)


def test_services_networks_and_failures(isolated, tmp_path):
    def compose(name, text):
        return str(write_files(tmp_path / name, {"compose.yaml": text}) / "compose.yaml")

    shop = write_files(tmp_path / "shop", services("default"))
    alone = "services: {agent: {image: default, x-default: true, %s}}\n"
    tasks = {
        "services": {"config": str(shop / "docker-compose.yaml"), "commands": [USE_SERVICES] * 2},
        "no_config": {"commands": [f"whoami; {REACH}"]},
        "dockerfile": {"config": str(shop / "Dockerfile"), "commands": [f"pwd; {REACH}"]},
        "online": {
            "config": compose("online", alone % "environment: [N=$SAMPLE_METADATA_NUMBER]"),
            "commands": [f"echo $N; {REACH}", "echo $N"],
        },
        "internal": {
            "config": compose("internal", alone % "networks: [inner]" + "networks: {inner: {internal: true}}"),
            "commands": [REACH],
        },
        "refused": {"config": compose("refused", alone % "cap_add: [SYS_ADMIN]"), "commands": ["true"]},
        "failing": {
            "config": compose(
                "failing", alone % "command: sh -c 'echo no database; exit 3', healthcheck: {test: 'false'}"
            ),
            "commands": ["true"],
        },
        "lost": {"config": {"services": {"solo": {"image": "default", "x-default": True}}}, "commands": [WAIT]},
        "lost_db": {"config": PAIR, "commands": [WAIT]},
    }
    with inspect(isolated, tmp_path, tasks, max_tasks=len(tasks)) as process:
        evaluations.crash(isolated, evaluations.waiting_sandbox(isolated, process, task="lost"))
        evaluations.crash_other_service(isolated, evaluations.waiting_sandbox(isolated, process, task="lost_db"), "db")
        said = results(process, tmp_path)
    assert said["services"] == [SERVICES_SAY] * 2
    assert said["no_config"] == ["root\nend\n"]
    assert said["dockerfile"] == ["/task\nend\n"]
    assert said["online"] == ["0\nfirst.test\nsecond.test\nend\n", "1\n"]
    assert said["internal"] == ["end\n"]
    assert "services.agent.cap_add: Sandlot does not support this key" in said["refused"]["error"]
    assert "exited with 3\\nno database" in said["failing"][0]["error"]
    # An error of the sample, which gets no score, and not one of the tool, which the model would be left with.
    assert said["lost"][0]["error"].startswith("InfrastructureError")
    assert "lost the sandbox of the service db: crashed" in said["lost_db"][0]["error"]
    assert_nothing_left(isolated)


def test_an_interrupt_removes_running_and_starting_samples(server, tmp_path):
    never_healthy = {
        "image": "default",
        "volumes": ["data:/data:ro"],
        "healthcheck": {"test": WAIT, "timeout": "1h"},
    }
    starting = {"services": {"default": never_healthy}, "volumes": {"data": {}}}
    tasks = {"running": {"config": PAIR, "commands": [WAIT]}, "starting": {"config": starting, "commands": ["true"]}}
    with inspect(server, tmp_path, tasks, max_tasks=2) as process:
        for task in tasks:
            evaluations.waiting_sandbox(server, process, task=task)
        evaluations.interrupt(process)
    assert_nothing_left(server)


@pytest.mark.slow
def test_the_cleanup_command_removes_what_a_killed_run_left_and_nothing_else(server, tmp_path):
    config = {"services": {"default": {"image": "default", "volumes": ["data:/a:ro"]}}, "volumes": {"data": {}}}
    with inspect(server, tmp_path, {"killed": {"config": config, "commands": [WAIT]}}) as process:
        evaluations.waiting_sandbox(server, process, task="killed")
    other = server.create()
    ok(server.api.post("/volumes", json={"name": "inspect-results"}))
    with evaluations.running(server, tmp_path, "inspect", "sandbox", "cleanup", "sandlot") as process:
        assert process.wait(120) == 0
    assert [each["id"] for each in evaluations.listed(server)] == [other.id]
    assert [each["name"] for each in ok(server.api.get("/volumes"))["data"]] == ["inspect-results"]


@pytest.mark.slow
def test_100_samples_at_a_concurrency_of_32_leave_nothing(server, tmp_path):
    config = write_files(tmp_path / "task", {"Dockerfile": "FROM default\nRUN echo built > built\n"}) / "Dockerfile"
    commands = [f"mkdir mine && until [ -e /tmp/go ]; do sleep 5; done; echo $(cat built) {n}" for n in range(32)]
    commands += [f"mkdir mine && echo $(cat built) {n}" for n in range(32, 100)]
    with inspect(server, tmp_path, {"many": {"config": str(config), "commands": commands}}, max_samples=32) as process:
        # The first 32 wait until all of them are there.
        def first():
            return [each for each in evaluations.listed(server, task="many") if each["status"] == "running"]

        until(lambda: len(first()) == 32, "32 samples at once", 400)
        for each in first():
            evaluations.release(server, each)
        assert results(process, tmp_path)["many"] == [f"built {n}\n" for n in range(100)]
    assert_nothing_left(server)


@pytest.mark.slow
def test_the_manuals_example_runs(server, tmp_path):
    _, task, script = evaluations.guide("Inspect")
    # The mock model would download a tokenizer, and estimates if it has none.
    write_files(tmp_path, {"hello.py": task, "offline/tiktoken.py": ""})
    script = f"export INSPECT_LOG_FORMAT=json PYTHONPATH=offline\n{script}"
    with evaluations.running(server, tmp_path, "sh", "-ec", script) as process:
        assert process.wait(300) == 0
    [log] = tmp_path.glob("logs/*hello*.json")
    assert json.loads(log.read_text())["results"]["completed_samples"] == 1
