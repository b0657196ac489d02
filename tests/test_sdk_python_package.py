"""The Python SDK as users get it: installed, set up, and used as its docs and examples say."""

import collections
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from xml.etree import ElementTree

import pytest

from clients.python_sdk import PROJECT, environment, no_settings, python  # noqa: F401
from harness import binary, ok
from harness.images import entry, folder, layer, symlink, write
from harness.server import ROOT
from sandlot import Client, Sandbox, SandlotError, _archives, types
from sandlot._settings import Settings, find_settings

pytestmark = pytest.mark.one_backend
DEEPAGENTS = os.environ.get("DEEPAGENTS", "/var/cache/sandlot-dev/deepagents")


def programs(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_generated_files_match_the_openapi_document_and_the_async_source(server, tmp_path):
    python(server, PROJECT / "generate.py", "--check", f"{server.url}/openapi.json")

    document = ok(server.api.get(f"{server.url}/openapi.json"))
    document["components"]["schemas"]["OutputChunk"]["properties"]["added"] = {"type": "string"}
    (tmp_path / "changed.json").write_text(json.dumps(document))
    with pytest.raises(AssertionError, match="Out of date: types.py"):
        python(server, PROJECT / "generate.py", "--check", tmp_path / "changed.json")


def test_a_reply_may_have_fields_and_words_of_a_later_release():
    assert types.FileChange.model_validate({"type": "new", "name": "a", "more": 1}).type == "new"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs_the_readme_outside_the_checkout(server, tmp_path, source):
    def run(*command):
        subprocess.run(command, cwd=tmp_path, check=True)

    shutil.copytree(PROJECT, tmp_path / "repository/sdk/python")
    pip, offline = [sys.executable, "-m", "pip", "-q"], ["--no-index", "--no-deps", "--no-build-isolation"]
    if source == "wheel":
        run(*pip, "wheel", *offline, "repository/sdk/python")
        [requirement] = tmp_path.glob("sandlot-*.whl")
    else:
        git = ["git", "-C", "repository", "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in [["init", "-q"], ["add", "."], ["commit", "-qm", "Test"]]:
            run(*git, *step)
        requirement = f"git+file://{tmp_path}/repository#subdirectory=sdk/python"
    run(*pip, "install", *offline, "--target", "site", requirement)
    shutil.rmtree(tmp_path / "repository")

    assert (tmp_path / "site/sandlot/py.typed").exists()
    [program] = programs("README.md")
    assert python(server, "-c", program, paths=[tmp_path / "site"], cwd=tmp_path) == "['42\\n', '42\\n', '42\\n']\n"
    assert ok(server.api.get("/sandboxes"))["data"] == []


@pytest.mark.slow
def test_the_dependencies_that_it_declares_are_enough(server, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path], check=True)
    subprocess.run([tmp_path / "bin/pip", "install", "-q", PROJECT], check=True)
    command = [tmp_path / "bin/python", "-I", "-c", *programs("README.md")]
    assert "42" in subprocess.check_output(command, env=environment(server), text=True)


def test_the_programs_of_its_manual_run(server):
    first, second, third = (python(server, "-c", program) for program in programs("docs/sdk-python.md"))
    assert first.split() == ["0", "42"] and len(set(second.strip("[]\n").split(", "))) == 2
    assert third.replace("stdout", "").split() == ["a", "b", "1", "2", "3", "42"]


def test_the_tree_search_finds_its_goal_and_leaves_nothing(server):
    actions = python(server, ROOT / "examples/tree_search.py").splitlines()
    assert sorted(action.split()[0] for action in actions) == ["sed", "sort", "uniq"]
    assert ok(server.api.get("/sandboxes"))["data"] == []


def test_it_uses_the_login_that_the_cli_saved_and_no_proxy_for_loopback(server, monkeypatch):
    subprocess.run([binary(), "login", "--url", server.url, "--token", server.key], check=True)
    assert Client().url == server.url
    program = "import sandlot; print(sandlot.Client().sandboxes.list())"
    # The server itself as the proxy would not notice, so this one cannot even be parsed.
    env = {
        **os.environ,
        "PYTHONPATH": str(PROJECT / "src"),
        "http_proxy": "nonsense://",
        "no_proxy": "",
        "NO_PROXY": "",
    }
    assert subprocess.check_output([sys.executable, "-Bc", program], env=env, text=True) == "[]\n"
    with pytest.raises(SandlotError, match="no sandbox"):
        Sandbox.get("sbx_missing")


def test_settings_are_found_in_the_order_of_the_cli(tmp_path, monkeypatch):
    def found(url=None, key=None, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            return find_settings(url, key, None)

    assert found() == Settings("http://127.0.0.1:7878", None, None)
    write(tmp_path, {"config/sandlot/login.json": '\ufeff{"url": "https://saved.test/",\r\n"key": "saved"}'})
    assert (
        found() == found(SANDLOT_URL=" https://SAVED.test:443/v1/\n") == Settings("https://saved.test", "saved", None)
    )
    assert found(SANDLOT_URL=" ", CPS_API_URL="http://other.test/a") == Settings("http://other.test/a", None, None)
    assert found(AAS_API_KEY="a\r\n", CPS_TOKEN="b", CPS_PROJECT_ID="p") == Settings("https://saved.test", "a", "p")
    assert found(key="given", SANDLOT_API_KEY="a").key == "given" and "given" not in repr(found(key="given"))
    for url, cause in [("localhost:7878", "http://"), ("http://me:secret@a.test", "a user")]:
        with pytest.raises(ValueError, match=cause):
            found(url)
    write(tmp_path, {"config/sandlot/login.json": "{"})
    with pytest.raises(ValueError, match="sandlot login"):
        found()


def test_what_dockerignore_excludes_never_leaves_the_machine(tmp_path):
    kept = ["#a", "a.log", "deep/b.env", "build/keep", "x1", "{a}"]
    left_out = ["b.env", "deep/er/c.tmp", "c.tmp", "build/out/d", "xa", "top/e", "q.c"]
    rules = "#a\n*.env\n**/*.tmp\n build/ \n!build/keep\nx[^0-9]\n/./top\n?.c\n{a,b}.log\n.dockerignore"
    write(tmp_path, {".dockerignore": rules, **dict.fromkeys(kept + left_out, "")})
    packed = io.BytesIO()
    _archives.pack_context(tmp_path, b"FROM scratch", {}, packed)
    with tarfile.open(fileobj=packed) as archive:
        assert {each.name for each in archive if each.isfile() and not each.name.startswith(".sandlot")} == set(kept)


def test_no_archive_writes_or_points_outside_its_directory(tmp_path):
    target = tmp_path / "deep/target"
    links = {"a/up": "..", "a/file": "../file", "a/out": "../..", "a/round": "up/..", "absolute": str(tmp_path)}
    safe = layer(folder("a"), entry("file", "a", mode=0o6777), *(symlink(*link) for link in links.items()))
    for _ in range(2):
        _archives.unpack(io.BytesIO(safe), target)
    assert (sorted(os.listdir(target)), sorted(os.listdir(target / "a"))) == (["a", "file"], ["file", "up"])
    assert (target / "a/file").stat().st_mode & 0o7777 == 0o755
    for refused in [entry("../escaped"), entry(f"{tmp_path}/deep/escaped"), symlink("a/up/escaped", "../..")]:
        with pytest.raises(SandlotError, match="outside"):
            _archives.unpack(io.BytesIO(layer(refused)), target)
    assert os.listdir(tmp_path / "deep") == ["target"]


@pytest.mark.slow
def test_the_deepagents_backend_passes_all_of_langchains_suite_that_a_subprocess_does(server, tmp_path):
    assert os.path.isdir(DEEPAGENTS), "`scripts/setup test` installs deepagents"
    shutil.copy(ROOT / "tests/clients/deepagents_suite.py", tmp_path / "test_suite.py")
    env = environment(server, PROJECT / "src", DEEPAGENTS)
    env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}
    options = ["-q", "--tb=line", "-p", "pytest_asyncio.plugin", "--asyncio-mode=auto", "--junitxml=report.xml"]
    subprocess.run([sys.executable, "-B", "-m", "pytest", *options], cwd=tmp_path, env=env)
    passed = collections.defaultdict(set)
    for case in ElementTree.parse(tmp_path / "report.xml").iter("testcase"):
        if len(case) == 0:
            passed[case.get("classname").split(".")[-1]].add(case.get("name"))
    # The suite is behind deepagents, so that every backend fails a few tests of `glob` and `write`.
    assert len(passed["TestSubprocess"]) >= 75 and passed["TestSubprocess"] - passed["TestSandlot"] == set()
    assert len(passed["test_suite"]) == 1
