"""Requests generated from the OpenAPI document, valid and not. None may get a 5xx."""

import subprocess
import sys

import pytest

from harness import ok

pytest_plugins = ["harness.outbound"]
pytestmark = [pytest.mark.one_backend, pytest.mark.timeout(3600)]

# These install packages, for which this server has no route.
INSTALLING = r"^POST /(local-sandbox|v1/catalogue/.*)$"
HOOKS = """
import json, re, schemathesis
schemathesis.serializer.alias(["application/x-tar", "application/gzip"], "application/octet-stream")

@schemathesis.deserializer("text/event-stream")
def events(context, response):
    found = re.findall("^event: (.*)\\ndata: (.*)$", response.content.decode(), re.MULTILINE)
    return [{"event": name, "data": json.loads(data)} for name, data in found]
"""


def test_no_request_makes_the_server_fail(new_server, hosts, soak, tmp_path, figure):
    server = new_server(max_sandboxes=4, queue_time="0s", **hosts.server_options())
    sandbox = server.create(timeout_minutes=120)
    execution = sandbox.exec("echo hello")
    # Real ids, so that a request gets further than a 404.
    (tmp_path / "schemathesis.toml").write_text(f"""
        [[operations]]
        include-path-regex = "^/v1/sandboxes/[^/]+/"
        parameters = {{ "path.id" = "{sandbox.id}" }}

        [[operations]]
        include-path-regex = "^/v1/executions/"
        parameters = {{ "path.id" = "{execution["id"]}" }}

        [[operations]]
        include-name = "DELETE /v1/sandboxes/{{id}}"
        parameters = {{ "path.id" = "{server.create().id}" }}
    """)
    (tmp_path / "hooks.py").write_text(HOOKS)
    environment = {"NO_PROXY": "*", "SCHEMATHESIS_HOOKS": "hooks"}
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", f"--url={server.url}"]
    command += [f"--header=Authorization: Bearer {server.key}", f"--exclude-name-regex={INSTALLING}", "--seed=1"]
    command += ["--checks=not_a_server_error,response_schema_conformance", "--request-timeout=120"]
    command += ["--suppress-health-check=all", "--generation-database=none", "--no-shrink", "--no-color"]
    command += ["--phases=coverage,fuzzing", "--max-examples=50"] if soak else ["--phases=fuzzing", "--max-examples=6"]

    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=environment)

    assert run.returncode == 0, run.stdout[-20000:] + run.stderr
    figure("schemathesis: " + next(line.strip() for line in run.stdout.splitlines() if " generated, " in line))
    assert ok(server.api.get("/admin/audit", params={"target": sandbox.id, "limit": 50}))["has_more"]
