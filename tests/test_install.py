"""Getting a client from the server: install.sh, update, mcp.tgz, and the files in the repository that point to it."""

import filecmp
import json
import os
import re
import shutil
import subprocess
import tempfile
import tomllib
from pathlib import Path

import pytest
from mcp import StdioServerParameters

from clients.cli import Cli
from clients.tools import connect, over_stdio, unpack_relay
from harness import binary
from harness.server import ROOT

pytestmark = pytest.mark.one_backend

NOBODY = 65534


@pytest.fixture
def home():
    """The home of a user who is not root. pytest's own folders are closed to such a user."""
    with tempfile.TemporaryDirectory(prefix="sandlot home ") as folder:
        os.chown(folder, NOBODY, NOBODY)
        yield Path(folder)


def script(server, **headers):
    with server.client(None) as anyone:
        return anyone.get(f"{server.url}/install.sh", headers=headers).text


def install(text, home, path="/usr/bin:/bin"):
    options = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "cwd": home, "capture_output": True, "text": True}
    return subprocess.run(["sh"], input=text, env={"HOME": str(home), "PATH": path}, check=False, **options)


def fake_program(folder, name, body):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)
    return f"{folder}:/usr/bin:/bin"


def test_a_user_who_is_not_root_installs_logs_in_and_runs_cps_mcp(server, home):
    done = install(script(server), home)
    assert done.returncode == 0 and "not on your PATH" in done.stdout, done
    folder = home / ".local/bin"
    assert sorted(os.listdir(folder)) == ["cps", "cps-mcp", "sandlot"]

    cps = Cli(home)
    cps.program = folder / "cps"
    cps("login", "--token", server.key, user=NOBODY)
    token = cps("token", "create", "--ttl", "24h", "--name", "mcp", user=NOBODY)
    assert "only root" in cps.refused("account", "recover", user=NOBODY)

    words = [
        f"--reuid={NOBODY}",
        "env",
        "-i",
        f"CPS_TOKEN={token}",
        f"CPS_API_URL={server.url}",
        str(folder / "cps-mcp"),
    ]
    with connect(StdioServerParameters(command="setpriv", args=words), "legacy") as tools:
        box = {"sandbox_id": tools("create_sandbox")["sandbox_id"]}
        assert tools("run", **box, command=["whoami"])["stdout"] == "root\n"
        tools("destroy", **box)


def test_another_programs_name_is_left_alone_and_a_second_install_keeps_the_login(server, home):
    path = fake_program(home / "bin", "cps", "true")
    assert "Left out the alias cps:" in install(script(server), home, path).stdout
    assert sorted(os.listdir(home / ".local/bin")) == ["cps-mcp", "sandlot"]
    login = home / ".config/sandlot/login.json"
    login.write_text('{"url": "https://other.test", "key": "kept"}')
    again = install(script(server), home, f"{home}/.local/bin:/usr/bin:/bin")
    assert again.returncode == 0 and "Left out" not in again.stdout and "PATH" not in again.stdout
    assert "kept" in login.read_text()


def test_a_wrong_checksum_or_another_platform_installs_nothing(server, home):
    corrupt = install(re.sub(r"sha256='.", "sha256='x", script(server)), home)
    assert corrupt.returncode == 1 and "checksum" in corrupt.stderr
    elsewhere = install(script(server), home, fake_program(home / "bin", "uname", "echo Darwin"))
    assert elsewhere.returncode == 1 and f"npx -y --allow-remote=all {server.url}/mcp.tgz" in elsewhere.stderr
    assert os.listdir(home / ".local/bin") == []


def test_the_script_names_the_address_it_was_fetched_by_unless_there_is_a_public_url(server, new_server):
    assert "server='http://box.test:9000'\n" in script(server, host="box.test:9000")
    assert f"server='{server.url}'\n" in script(server, host="a'$(id)'.test")
    assert "server='https://sandlot.test'\n" in script(new_server(public_url="https://sandlot.test"), host="box.test")


def test_update_replaces_the_program_in_place_once(server, tmp_path):
    cli = Cli(tmp_path, SANDLOT_URL=server.url)
    program = Path(shutil.copy(binary(), tmp_path / "sandlot"))
    with program.open("ab") as older:
        older.write(b"another build")
    cli.program = tmp_path / "cps"
    cli.program.symlink_to("sandlot")
    assert cli("update").startswith(f"Updated {program}")
    assert filecmp.cmp(program, binary(), shallow=False) and cli.program.is_symlink()
    assert "up to date" in cli("update")
    assert sorted(os.listdir(tmp_path)) == ["cps", "sandlot"]
    version = cli.json("version")
    assert version["server"] == {"url": server.url, "version": version["version"]}


def test_npx_starts_the_stdio_server_with_only_a_key(server, tmp_path):
    npx = ["npx", "-y", "--allow-remote=all", f"{server.url}/mcp.tgz"]
    with connect(
        over_stdio(server, tmp_path, command=npx, SANDLOT_URL="", npm_config_update_notifier="false")
    ) as tools:
        assert tools("list_sandboxes")["data"] == []


@pytest.mark.parametrize("transport", ["stdio", "node"])
def test_a_stdio_server_says_how_to_get_a_key_and_then_uses_the_saved_one(server, tmp_path, transport):
    command = unpack_relay(server, tmp_path) if transport == "node" else None
    keyless = over_stdio(server, tmp_path, command=command, SANDLOT_API_KEY="")
    with connect(keyless) as tools:
        assert "sandlot login" in tools.refused("list_sandboxes")["message"]
    Cli(tmp_path)("login", "--url", server.url, "--token", server.key)
    with connect(keyless) as tools:
        assert tools("list_sandboxes")["data"] == []
    keyless.env["SANDLOT_URL"] = f"http://localhost:{server.port}"
    with connect(keyless) as tools:
        assert tools.refused("list_sandboxes")["type"] == "unauthorized"


def test_the_plugin_reaches_the_server_and_its_skill_names_only_real_tools(server):
    (entry,) = json.loads((ROOT / ".claude-plugin/marketplace.json").read_text())["plugins"]
    plugin = ROOT / entry["source"]
    manifest = json.loads((plugin / ".claude-plugin/plugin.json").read_text())
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    assert (manifest["name"], manifest["version"]) == (entry["name"], version)

    values = {"SANDLOT_URL": server.url, "SANDLOT_API_KEY": server.key}
    settings = re.sub(r"\$\{(\w+):-[^}]*\}", lambda found: values[found[1]], (plugin / ".mcp.json").read_text())
    remote = json.loads(settings)["mcpServers"]["sandlot"]
    with server.client(None) as client:

        def ask(method, **params):
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return client.post(remote["url"], headers=remote["headers"], json=request).json()["result"]

        assert not ask("tools/call", name="list_sandboxes")["isError"]
        tools = ask("tools/list")["tools"]
    known = {name for tool in tools for name in [tool["name"], *tool["inputSchema"]["properties"]]}
    named = set(re.findall(r"`([a-z]+_[a-z]+)`", (plugin / "skills/sandboxes/SKILL.md").read_text()))
    assert named - known == {"expires_at", "exit_code"}
