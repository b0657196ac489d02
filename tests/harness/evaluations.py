"""Runs Inspect and Harbor, which have a Python of their own, against a test's server."""

import contextlib
import os
import re
import signal
import subprocess
import textwrap
from pathlib import Path

import pytest

from harness.sandbox import ok
from harness.server import ROOT
from harness.waiting import until

# A web server that fails once, a job that must finish first, and a volume between them. `{main}` is the agent's.
COMPOSE = """
services:
  {main}:
    build: .
    environment: ["GREETING=$${{literal}} from Compose"]
    volumes: [shared:/shared]
    depends_on:
      web: {{condition: service_healthy}}
  web:
    build: web
    command: ["8000"]
    restart: on-failure
    working_dir: /shared
    volumes: [shared:/shared]
    networks: {{default: {{aliases: [shop.internal]}}}}
    healthcheck: {{test: curl -f localhost:8000/prepared, interval: 20s}}
    depends_on:
      prepare: {{condition: service_completed_successfully}}
  prepare:
    image: default
    command: sh /prepare.sh
    user: root
    volumes: ["shared:/shared:nocopy", "./prepare.sh:/prepare.sh:ro"]
volumes:
  shared:
"""
FILES = {
    "Dockerfile": "FROM default\nUSER root\nWORKDIR /task\n",
    "prepare.sh": "sleep 1; echo prepared > /shared/prepared",
    "web/seed": "seeded\n",
    "web/Dockerfile": """
        FROM default
        COPY seed /shared/seed
        ENTRYPOINT ["sh", "-c", "test -e prepared && ! mkdir /tmp/tried && exec python3 -m http.server $0"]
        CMD ["9999"]
    """,
}
# `mkdir` fails if another sample has the same volume.
USE_SERVICES = """mkdir /shared/mine || exit; echo mine > /shared/mine/note
curl -sf web:8000/{prepared,seed} shop.internal:8000/mine/note; echo $GREETING"""
SERVICES_SAY = "prepared\nseeded\nmine\n${literal} from Compose\n"
# The names of the test hosts that answer.
REACH = "for host in first.test second.test; do curl -sf -m 60 -o /dev/null $host && echo $host; done; echo end"
# It ends when the test has done something to its sandbox.
WAIT = "touch /tmp/waiting; until [ -e /tmp/go ]; do sleep 0.2; done"


def services(main):
    return {**FILES, "docker-compose.yaml": COMPOSE.format(main=main)}


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(textwrap.dedent(text))
    return directory


@contextlib.contextmanager
def running(server, directory, program, *arguments):
    """The harness's process, whose output is shown if the test fails."""
    programs = Path(os.environ["EVALUATIONS"], "bin")
    if not programs.exists():
        pytest.skip("scripts/setup found no Python 3.12 for Inspect and Harbor")
    env = {"PATH": f"{programs}:{os.environ['PATH']}", "HOME": directory}
    env |= {"SANDLOT_URL": server.url, "SANDLOT_API_KEY": server.key}
    # Neither may call home.
    env |= {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    with (directory / "output").open("w") as output:
        options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        # A shell's background job ignores Ctrl-C, and its children would inherit that.
        process = subprocess.Popen(
            ["env", "--default-signal=INT", program, *arguments], cwd=directory, env=env, **options
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        print((directory / "output").read_text()[-8000:])


def guide(heading):
    """The blocks of code in a section of the manual, less the installation, which scripts/setup has done."""
    section = (ROOT / "docs/evaluations.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return [re.sub(r"pip install .*", "", block) for block in re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)]


def listed(server, **labels):
    label = ",".join(f"{key}={value}" for key, value in labels.items())
    return ok(server.api.get("/sandboxes", params={"limit": 100, **({"label": label} if label else {})}))["data"]


def waiting_sandbox(server, process, **labels):
    """The one with these labels, once it runs `WAIT`."""

    def find():
        assert process.poll() is None, "the harness has ended"
        for sandbox in listed(server, **labels):
            if server.api.get(f"/sandboxes/{sandbox['id']}/files/stat?path=/tmp/waiting").is_success:
                return sandbox

    return until(find, f"a sandbox with {labels} to wait")


def release(server, sandbox):
    ok(server.api.put(f"/sandboxes/{sandbox['id']}/files", json={"path": "/tmp/go", "content": ""}))


def crash(server, sandbox):
    server.kill_runtime(*server.slot(sandbox["id"]))
    until(lambda: ok(server.api.get(f"/sandboxes/{sandbox['id']}"))["status"] == "failed", "the crash to be seen")


def crash_other_service(server, waiting, service):
    """Then lets the agent's command end well."""
    [other] = listed(server, stack=waiting["labels"]["stack"], service=service)
    crash(server, other)
    release(server, waiting)


def interrupt(process):
    process.send_signal(signal.SIGINT)
    process.wait(120)


def assert_nothing_left(server):
    for route in ["/sandboxes", "/groups", "/snapshots", "/volumes"]:
        assert ok(server.api.get(route))["data"] == [], route
    server.assert_no_leak()
