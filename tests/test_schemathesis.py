"""Requests generated from the OpenAPI document, valid and not. None may get a 5xx."""

import json
import subprocess
import sys

import pytest

from harness import e2b, ok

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


def generate(server, document, folder, soak, options):
    """Returns the line that counts the requests."""
    (folder / "hooks.py").write_text(HOOKS)
    environment = {"NO_PROXY": "*", "SCHEMATHESIS_HOOKS": "hooks"}
    command = [sys.executable, "-m", "schemathesis.cli", "run", document, f"--url={server.url}", "--seed=1", *options]
    command += ["--checks=not_a_server_error,response_schema_conformance", "--request-timeout=120"]
    command += ["--suppress-health-check=all", "--generation-database=none", "--no-shrink", "--no-color"]
    command += ["--phases=coverage,fuzzing", "--max-examples=50"] if soak else ["--phases=fuzzing", "--max-examples=6"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, env=environment)
    assert run.returncode == 0, run.stdout[-20000:] + run.stderr
    return next(line.strip() for line in run.stdout.splitlines() if " generated, " in line)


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
    document = f"{server.url}/openapi.json"
    options = [f"--header=Authorization: Bearer {server.key}", f"--exclude-name-regex={INSTALLING}"]
    figure("schemathesis: " + generate(server, document, tmp_path, soak, options))
    assert ok(server.api.get("/admin/audit", params={"target": sandbox.id, "limit": 50}))["has_more"]


def schema_like(sample):
    if isinstance(sample, dict):
        fields = {name: schema_like(value) for name, value in sample.items()}
        others = False if fields else {"type": "string"}
        return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": others}
    if isinstance(sample, list):
        return {"type": "array", "items": schema_like(sample[0]), "maxItems": 3}
    return {"anyOf": [{"const": sample}, {"type": {str: "string", int: "integer", bool: "boolean"}[type(sample)]}]}


def test_no_request_makes_the_e2b_door_fail(new_server, hosts, soak, tmp_path, figure):
    """Its routes are in no document of ours, so one is made from their sample requests."""
    server = new_server(max_sandboxes=4, queue_time="0s", **hosts.server_options())
    api = e2b.door(server, server.key)
    _, volume_token, things = e2b.one_of_everything(api)
    # A call into a sandbox that has been paused or killed is rightly a 502, so those calls have one of their own.
    made, paths = e2b.create(api, timeout=3600), {}
    # Others are as rightly a 503 once the host is full.
    ok(
        server.api.patch(
            f"/admin/accounts/{ok(server.api.get('/account'))['id']}", json={"limits": {"max_sandboxes": 4}}
        )
    )
    for route in e2b.routes():
        headers = {"x-api-key": server.key}
        if route.takes_token:
            headers = {"e2b-sandbox-id": made["sandboxID"], "x-access-token": made["envdAccessToken"]}
            headers["authorization"] = f"Bearer {volume_token}"
        fixed = [("path", route.parameters(things)), ("header", headers)]
        parameters = [
            {"name": name, "in": place, "required": True, "schema": {"const": value}}
            for place, values in fixed
            for name, value in values.items()
        ]
        parameters += [{"name": name, "in": "query", "schema": schema_like(value)} for name, value in e2b.QUERY.items()]
        operation = {"parameters": parameters, "responses": {"default": {"description": "Any"}}}
        if route.body is not None:
            operation["requestBody"] = {"content": {"application/json": {"schema": schema_like(route.body)}}}
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    document = {"openapi": "3.1.0", "info": {"title": "The E2B door", "version": "1"}, "paths": paths}
    (tmp_path / "e2b.json").write_text(json.dumps(document))

    figure("schemathesis, E2B: " + generate(server, "e2b.json", tmp_path, soak, ["--mode=positive"]))

    with e2b.inside(server, made) as client:
        for junk in [b"", b"[]", b"\0\0\0\0\x02[]", b"\0\xff\xff\xff\xff", b'{"path": 1, "process": {"pid": -1}}']:
            calls = [route.path for route in e2b.routes() if route.is_inside]
            assert max(client.post(call, content=junk).status_code for call in calls) < 500
    assert ok(server.api.get("/admin/audit", params={"target": e2b.own(server, made).id, "limit": 50}))["has_more"]
