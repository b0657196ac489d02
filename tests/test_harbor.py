"""Harbor's own program and its oracle agent, with `sandlot.harbor:SandlotEnvironment`."""

import contextlib
import json

import pytest

from harness import evaluations
from harness.evaluations import REACH, SERVICES_SAY, USE_SERVICES, WAIT, assert_nothing_left, services, write_files

pytest_plugins = ["harness.outbound"]
pytestmark = [pytest.mark.one_backend, pytest.mark.one_machine]


def task(solution, toml="", environment=None, verifier="true"):
    """Its reward is always 1. The tests read what the solution and the verifier print."""
    environment = {"Dockerfile": evaluations.FILES["Dockerfile"], **(environment or {})}
    return {
        "instruction.md": "Run the solution.",
        "task.toml": toml,
        "solution/solve.sh": f"#!/bin/bash\n{solution}\n",
        "tests/test.sh": f"#!/bin/bash\n{verifier}\necho 1 > /logs/verifier/reward.txt\n",
        **{f"environment/{name}": text for name, text in environment.items()},
    }


def compose(text):
    return {"docker-compose.yaml": f"services: {text}"}


@contextlib.contextmanager
def harbor(server, directory, tasks):
    for name, files in tasks.items():
        write_files(directory / "tasks" / name, files)
    arguments = ["run", "-p", "tasks", "-a", "oracle", "-e", "sandlot.harbor:SandlotEnvironment"]
    with evaluations.running(server, directory, "harbor", *arguments, "-n", str(len(tasks))) as process:
        yield process


def test_services_networks_and_failures(isolated, tmp_path):
    shop = 'artifacts = [{source = "/shared/seed", service = "web"}]\n[environment]\nnetwork_mode = "no-network"'
    phases = '[agent]\nnetwork_mode = "allowlist"\nallowed_hosts = ["second.test"]'
    sized = '[environment]\nmemory_mb = 512\nworkdir = "/made"\nenv = {A = "$b"}'
    tasks = {
        "services": task(f"{USE_SERVICES}; {REACH}", shop, services("main")),
        "phases": task(REACH, phases, verifier=REACH),
        "sized": task(f"pwd; echo $A; {WAIT}", sized),
        "refused": task("true", environment=compose("{main: {privileged: true}}")),
        "unbuilt": task("true", environment={"Dockerfile": "FROM default\nCOPY missing /\n"}),
        "unhealthy": task("true", environment=compose("{main: {healthcheck: {test: 'false', interval: 1ms}}}")),
        "lost": task(WAIT),
        "lost-db": task(WAIT, environment=compose("{db: {image: default}}")),
    }
    with harbor(isolated, tmp_path, tasks) as process:
        sandbox = evaluations.waiting_sandbox(isolated, process, task="sized")
        assert sandbox["resources"]["memory_mib"] == 512
        evaluations.release(isolated, sandbox)
        evaluations.crash(isolated, evaluations.waiting_sandbox(isolated, process, task="lost"))
        evaluations.crash_other_service(isolated, evaluations.waiting_sandbox(isolated, process, task="lost-db"), "db")
        assert process.wait(500) == 0
    trials = {path.name.partition("__")[0]: path for path in tmp_path.glob("jobs/*/*__*")}
    results = {name: json.loads((path / "result.json").read_text()) for name, path in trials.items()}

    for name, said in [
        ("services", SERVICES_SAY + "end\n"),
        ("phases", "second.test\nend\n"),
        ("sized", "/made\n$b\n"),
    ]:
        assert results[name]["exception_info"] is None
        assert results[name]["verifier_result"]["rewards"] == {"reward": 1}
        assert (trials[name] / "agent/oracle.txt").read_text() == said
    assert (trials["phases"] / "verifier/test-stdout.txt").read_text() == "first.test\nsecond.test\nend\n"
    assert [path.read_text() for path in trials["services"].glob("artifacts/**/seed")] == ["seeded\n"]
    for name, cause in {
        "refused": "services.main.privileged",
        "unbuilt": "missing",
        "unhealthy": "the service main is unhealthy",
        "lost": "Sandlot failed",
        "lost-db": "lost the sandbox of the service db: crashed",
    }.items():
        assert cause in results[name]["exception_info"]["exception_message"]
        assert not results[name]["exception_info"]["policy"]["has_valid_reward"]
        assert results[name]["verifier_result"] is None
    assert_nothing_left(isolated)


def test_an_interrupt_removes_running_and_starting_trials(server, tmp_path):
    # Its log directory is shared, and so a volume.
    never_healthy = {"image": "default", "healthcheck": {"test": WAIT, "timeout": "1h"}}
    never_healthy["volumes"] = ["${HOST_AGENT_LOGS_PATH}:/agent"]
    tasks = {"running": task(WAIT), "starting": task("true", environment=compose(json.dumps({"db": never_healthy})))}
    with harbor(server, tmp_path, tasks) as process:
        for name in tasks:
            evaluations.waiting_sandbox(server, process, task=name)
        evaluations.interrupt(process)
    assert_nothing_left(server)


@pytest.mark.slow
def test_the_manuals_example_gets_its_reward(server, tmp_path):
    [script] = evaluations.guide("Harbor")
    with evaluations.running(server, tmp_path, "sh", "-ec", script) as process:
        assert process.wait(300) == 0
    [result] = tmp_path.glob("jobs/*/hello__*/result.json")
    assert json.loads(result.read_text())["verifier_result"]["rewards"] == {"reward": 1}
