"""The TypeScript SDK, installed outside the checkout. Most checks are the programs in its `test` directory."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from harness import binary, ok
from harness.accounts import clear_account, new_account
from harness.images import Front, Layout, Registry, busybox
from harness.relay import unused_ports
from harness.server import ROOT
from local.client import BUILD_SECONDS

pytestmark = [pytest.mark.one_backend, pytest.mark.one_machine, pytest.mark.timeout(BUILD_SECONDS)]

SDK = ROOT / "sdk/typescript"
INSTALL = ["npm", "install", "--no-audit", "--no-fund", "--prefer-offline"]
OTHER_RUNTIMES = ["bun@1.5.0", "deno@2.9.6"]
# Neither Bun nor Deno may call home.
QUIET = {"DO_NOT_TRACK": "1", "DENO_NO_UPDATE_CHECK": "1", "NO_COLOR": "1", "NO_PROXY": "127.0.0.1"}
SNIPPETS = re.findall(r"```ts\n(.*?)```", (ROOT / "docs/sdk-typescript.md").read_text(), re.S)


def call(*command, cwd, **options):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def environment(server=None, **variables):
    found = {"SANDLOT_URL": server.url, "SANDLOT_API_KEY": server.key} if server else {}
    return {"PATH": os.environ["PATH"], **QUIET, **found, **variables}


def new_project(directory, *packages):
    (directory / "package.json").write_text('{"type": "module"}')
    call(*INSTALL, *packages, cwd=directory)
    return directory


def evaluate(project, code, env):
    source = f'import {{ Client, Sandbox }} from "sandlot"; {code}'
    return call("node", "--input-type=module", "-e", source, cwd=project, env=env, timeout=300).strip()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Has the built package, and the test programs and the docs' snippets compiled against its types."""
    directory = tmp_path_factory.mktemp("project")
    call("npm", "pack", "--pack-destination", directory, cwd=SDK)
    node_types = json.loads((SDK / "package.json").read_text())["devDependencies"]["@types/node"]
    new_project(directory, *directory.glob("sandlot-*.tgz"), f"@types/node@{node_types}")
    shutil.copytree(SDK / "test", directory / "test")
    for number, snippet in enumerate(SNIPPETS):
        (directory / f"test/snippet{number}.ts").write_text(snippet)
    call(ROOT / "node_modules/.bin/tsc", "-p", "test", "--noEmit", "false", "--outDir", "compiled", cwd=directory)
    return directory


@pytest.fixture(scope="module")
def other_runtimes(tmp_path_factory):
    return new_project(tmp_path_factory.mktemp("runtimes"), *OTHER_RUNTIMES) / "node_modules/.bin"


@pytest.fixture(params=["node", *(pytest.param(name, marks=pytest.mark.slow) for name in ["bun", "deno"])])
def run(request, project, tmp_path):
    """Runs a program on each runtime. Bun and Deno take it as TypeScript."""

    def run(name, server, **variables):
        command = ["node", project / f"compiled/{name}.js"]
        if request.param != "node":
            program = request.getfixturevalue("other_runtimes") / request.param
            command = [program, "run", *(["-A"] if request.param == "deno" else []), project / f"test/{name}.ts"]
        return call(*command, cwd=tmp_path, env=environment(server, HOME=str(tmp_path), **variables))

    return run


@pytest.fixture
def registry(tmp_path_factory):
    with contextlib.closing(Registry(tmp_path_factory.mktemp("registry"))) as registry:
        registry.push(Layout(tmp_path_factory.mktemp("layout")).of(busybox()), "base:1")
        yield registry


def test_the_types_are_those_of_the_servers_document(server):
    generated = call("node", "generate.js", cwd=SDK, input=server.api.get(f"{server.url}/openapi.json").text)

    assert generated == (SDK / "src/schema.ts").read_text(), "see sdk/typescript/generate.js"


def test_events_have_the_schemas_that_types_are_generated_from(server, sandbox):
    document = ok(server.api.get(f"{server.url}/openapi.json"))
    requests = {
        "/sandboxes/{id}/exec": ({"command": "echo a; echo b >&2"}, {"start", "stdout", "stderr", "exit"}),
        "/sandboxes/{id}/code": ({"code": "echo a; echo b >&2", "language": "bash"}, {"stdout", "stderr", "exit"}),
    }
    for path, (body, names) in requests.items():
        content = document["paths"][f"/v1{path}"]["post"]["responses"]["200"]["content"]
        schema = {**content["text/event-stream"]["schema"], "components": document["components"]}
        text = server.api.post(path.format(id=sandbox.id), json={**body, "stream": True}).text
        events = re.findall("^event: (.*)\ndata: (.*)$", text, re.M)

        assert {name for name, _ in events} == names
        for name, data in events:
            jsonschema.validate({"event": name, "data": json.loads(data)}, schema)
            with pytest.raises(jsonschema.ValidationError):
                jsonschema.validate({"event": name, "data": {}}, schema)


@pytest.mark.parametrize("area", ["commands", "files", "sandboxes", "local"])
def test_it_works_with(area, run, server):
    run(area, server)


def test_it_pulls_builds_and_saves_images(run, new_server, registry):
    run("images", new_server(allow_registry=[registry.host]), BASE=f"{registry.host}/base:1")


def test_it_repeats_only_what_is_safe_and_waits_out_limits(run, server):
    account = new_account(server, unmetered=True, limits={"max_sandboxes": 2})
    try:
        run("retries", server, SANDLOT_API_KEY=account.key)
    finally:
        clear_account(server, account.id)


def test_the_docs_run_as_written(run, server):
    first, commands, files = (run(f"snippet{number}", server) for number in range(len(SNIPPETS)))

    assert first.split() == ["42", "42"]
    assert commands.split()[:-1] == ["a", "b", "0", "1", "2", "3", "hello"]
    assert "b.txt" in files


def test_a_command_is_followed_through_a_restart_of_the_server(project, new_server):
    server = new_server()
    sandbox = server.create()
    command = "echo before; touch began; until [ -e go ]; do sleep 0.05; done; echo after"
    code = f'console.log((await (await Sandbox.get("{sandbox.id}")).run("{command}")).stdout)'
    with ThreadPoolExecutor() as threads:
        printed = threads.submit(evaluate, project, code, environment(server))
        sandbox.run("until [ -e began ]; do sleep 0.05; done")
        server.kill()
        server.start()
        sandbox.write("go", "")

        assert printed.result() == "before\nafter"


@pytest.mark.slow
def test_a_create_waits_for_a_pull_that_outlasts_its_call(project, new_server, registry):
    with contextlib.closing(Front(registry)) as front:
        server = new_server(allow_registry=[front.host])

        def trickle(request):
            if "/blobs/" not in request.path or len((reply := request.upstream())[1]) < 100_000:
                return False
            request.answer(200, content_length=len(reply[1]))
            sent = 0
            while "still being pulled" not in server.log():
                sent += request.wfile.write(reply[1][sent : sent + 1000])
                time.sleep(1)
            return request.wfile.write(reply[1][sent:])

        front.rule = trickle
        code = f'console.log((await Sandbox.create({{ image: "{front.host}/base:1" }})).info.status)'

        assert evaluate(project, code, environment(server)) == "running"
        assert "still being pulled" in server.log()


def test_it_finds_the_server_and_key_as_the_cli_does(project, server, tmp_path):
    code = "await new Client().sandboxes.list().then(() => console.log('ok'), (error) => console.log(error.code))"
    home = {"XDG_CONFIG_HOME": str(tmp_path)}
    login = [binary(), "login", "--url", server.url, "--token", server.key]
    call(*login, cwd=tmp_path, env=environment(**home))
    same_server_by_another_name = server.url.replace("127.0.0.1", "localhost")
    cases = [
        ({}, "ok"),
        ({"SANDLOT_URL": f" {server.url}/v1/\n", "SANDLOT_API_KEY": ""}, "ok"),
        ({"SANDLOT_URL": same_server_by_another_name}, "unauthorized"),
        ({"AAS_BASE_URL": same_server_by_another_name, "CPS_TOKEN": f"{server.key}\n"}, "ok"),
        ({"SANDLOT_API_KEY": "wrong", "AAS_API_KEY": server.key}, "unauthorized"),
        ({"SANDLOT_PROJECT": "missing"}, "not_found"),
        ({"SANDLOT_URL": f"http://127.0.0.1:{unused_ports(1)[0]}"}, "ECONNREFUSED"),
    ]

    for variables, outcome in cases:
        assert evaluate(project, code, environment(**home, **variables)) == outcome, variables


@pytest.mark.slow
def test_it_installs_from_a_git_url(server, tmp_path_factory):
    """npm takes only the top of a repository, so the package.json there stands for the SDK."""
    repository = tmp_path_factory.mktemp("repository")
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}", "-c", "user.name=test", "-c", "user.email=t@test"]
    call("git", "init", "--bare", cwd=repository)
    call(*git, "add", "--all", cwd=ROOT)
    call(*git, "commit", "--message=The working tree", cwd=ROOT)

    project = new_project(tmp_path_factory.mktemp("from-git"), f"git+file://{repository}")

    code = "console.log((await (await Sandbox.create()).run('echo hello')).stdout)"
    assert evaluate(project, code, environment(server)) == "hello"
    top, own = (json.loads((directory / "package.json").read_text()) for directory in [ROOT, SDK])
    assert (top["version"], top["dependencies"]) == (own["version"], own["dependencies"])
    assert (project / "node_modules/sandlot" / top["exports"]["types"]).exists()
