"""The client commands for keys, accounts and a sandbox's life."""

import json
import re
import shlex
import socket
import stat

import pytest

from clients.cli import Cli, logged_in
from harness import Sandbox, until

pytestmark = pytest.mark.one_backend


@pytest.fixture
def cli(server, tmp_path):
    return logged_in(server, tmp_path)


def test_login_saves_a_checked_key_for_its_owner_alone(server, tmp_path):
    cli, saved = Cli(tmp_path), tmp_path / ".config/sandlot/login.json"
    assert "refused the key" in cli.refused("login", "--url", server.url, "--token", "sk_wrong")
    assert not saved.exists()
    cli("login", "--url", f"{server.url}/v1/", stdin=f" {server.key}\r\n".encode())
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert cli.json("ls") == []

    saved.write_bytes(b"\xef\xbb\xbf" + saved.read_bytes().replace(b"\n", b"\r\n"))
    assert cli.json("ls", env={"SANDLOT_URL": f"{server.url}/"}) == []
    # The same server by another name, which the key was not saved for.
    assert "sandlot login" in cli.refused("ls", env={"SANDLOT_URL": f"http://localhost:{server.port}"})
    cli("logout")
    assert server.key not in saved.read_text()
    assert "sandlot login" in cli.refused("ls")

    saved.write_text(json.dumps({"url": server.url, "kye": server.key}))
    assert "kye" in cli.refused("ls")


def test_variables_are_read_in_order_and_as_pasted(server, tmp_path):
    urls, keys = ["SANDLOT_URL", "AAS_BASE_URL", "CPS_API_URL"], ["SANDLOT_API_KEY", "AAS_API_KEY", "CPS_TOKEN"]
    for first in range(3):
        env = dict.fromkeys(urls[:first] + keys[:first], "") | dict.fromkeys(urls[first:] + keys[first:], "wrong")
        env |= {urls[first]: f" {server.url}/v1 ", keys[first]: f" {server.key}\n"}
        assert Cli(tmp_path, **env).json("ls") == []


def test_errors_say_what_to_do_next(cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = {"SANDLOT_URL": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        assert "sandlot serve" in cli.refused("ls", env=nowhere)
        assert cli.json("version", env=nowhere)["server"] is None
    assert "SANDLOT_URL" in cli.refused("ls", env={"SANDLOT_URL": "localhost:7878"})
    assert "came from SANDLOT_API_KEY" in cli.refused("ls", env={"SANDLOT_API_KEY": "sk_wrong"})
    assert "90m" in cli.refused("create", "--ttl", "soon", code=2)
    assert "sbx_none" in cli.refused("get", "sbx_none")
    assert "sbx_none" in cli.refused("exec", "sbx_none", "--", "true", code=125)
    assert cli.json("ls") == []


def test_a_refusal_names_the_flag_and_writes_its_limits_as_the_flag_takes_them(cli, sandbox):
    refusals = {
        "create --ttl 31d": "--ttl must be from 1s to 30d, not 31d",
        "create --idle-pause 25h": "--idle-pause must be from 1s to 24h, not 25h",
        "create --memory 1M": "--memory must be from 128M to ",
        "create --disk 9T": "--disk must be from 1G to ",
        "create --cpus 0": "--cpus must be from 1 to ",
        "create --label a,b=c": "--label: ",
        "create --allow a..b": '--allow: "a..b" is not a rule',
        "create --size huge": "--size must be one of ",
        f"fork {sandbox.id} --ttl 31d": "--ttl must be from 1s to 30d, not 31d",
        f"fork {sandbox.id} --count 101": "--count must be from 1 to 100, not 101",
        f"extend {sandbox.id} 31d": "DURATION must be from 1s to 30d, not 31d",
        f"expose {sandbox.id} 80 --link 8d": "--link must be from 1s to 7d, not 8d",
        f"exec --timeout 9000d {sandbox.id} true": "--timeout must be from 1s to ",
        f"network set {sandbox.id} --deny a..b": '--deny: "a..b" is not a rule',
        "image start default --command true": "NAME: `default` is built in",
        "token create --ttl 9000d": "--ttl must be from 1s to ",
        "account create team --max-requests 0": "--max-requests must be from 1 to ",
        "usage --days 0": "--days must be from 1 to ",
    }
    said = {line: cli.run(*line.split()).stderr.decode() for line in refusals}
    assert {line: text for line, text in said.items() if not text.startswith(f"error: {refusals[line]}")} == {}


def test_the_values_that_the_help_suggests_work(cli, sandbox):
    def suggested(text):
        return re.findall(r"\b\d+[smhdMG]\b", text)

    def from_help(command, flag):
        entry = re.search(rf"(?m)^ +{re.escape(flag)} .*", cli(*command, "--help", env={"COLUMNS": "120"}))
        return suggested(entry[0])

    tried = []
    for command, flag in [("create", "--ttl"), ("create", "--memory"), ("create", "--disk"), ("token create", "--ttl")]:
        tried += [[*command.split(), flag, value] for value in from_help(command.split(), flag)]
    tried += [["create", "--ttl", value] for value in suggested(cli.refused("create", "--ttl", "soon", code=2))]
    tried += [["extend", sandbox.id, value] for value in from_help(["extend"], "[DURATION]")]
    assert len(tried) >= 15, tried
    for words in tried:
        printed = cli(*words)
        if words[0] == "create":
            cli("rm", printed)
    for example in re.findall(r"sandlot (network .*)", cli("network", "--help").split("Examples:")[1]):
        cli(*shlex.split(example.replace("$id", sandbox.id)), env={"API_TOKEN": "a-value-for-the-test"})


def test_a_token_is_printed_once_listed_and_revoked(cli):
    key = cli("token", "create", "--ttl", "24h", "--name", "for mcp")
    assert cli.json("ls", env={"SANDLOT_API_KEY": key}) == []
    table = cli("token", "list")
    assert "for mcp" in table and "in 23h" in table and key not in table
    (made,) = [each for each in cli.json("token", "list") if each["name"] == "for mcp"]
    cli("token", "revoke", made["id"])
    cli.refused("ls", env={"SANDLOT_API_KEY": key})


def test_a_key_for_one_sandbox_logs_in_and_works_only_there(cli, sandbox):
    key = cli("token", "create", "--sandbox", sandbox.id)
    cli.env.pop("SANDLOT_API_KEY")
    cli("login", "--token", key)
    assert cli("exec", sandbox.id, "--", "echo", "in") == "in"
    cli.refused("extend", sandbox.id)


def test_a_sandbox_is_created_listed_extended_paused_forked_and_removed(cli, server):
    options = ["--name", "mine", "--ttl", "90m", "--memory", "1G", "-l", "run=7", "-e", "A=b=c", "-e", "SECRET"]
    box = cli("create", *options, "--network", "deny", env={"SECRET": "from here"})
    assert cli("exec", box, "--", "printenv", "A", "SECRET") == "b=c\nfrom here"
    shown = cli.json("get", box)
    assert (shown["timeout_minutes"], shown["resources"]["memory_mib"]) == (90, 1024)
    assert "run=7" in cli("get", box)
    assert server.api.get(f"/sandboxes/{box}/network").json()["default"] == "deny"
    header, row = cli("ls").splitlines()
    assert row.split()[:3] == [box, "mine", "running"] and header.index("STATUS") == row.index("running")
    assert cli("ls", "-q", "--label", "run=8") == ""
    assert cli.json("extend", box, "1h")["timeout_minutes"] == 150

    paused = cli("pause", box)
    kept = f"until {cli.json('get', box)['kept_until'][:10]}"
    assert paused.startswith(f"{box} is paused, and kept {kept}") and kept in cli("get", box)
    assert cli("ls", "-q", "--status", "paused") == box
    assert cli("resume", box) == f"{box} is running"
    children = cli("fork", box, "-n", "2").split()
    assert sorted(cli("ls", "-q", "-l", "run=7").split()) == sorted([box, *children])

    removal = cli.run("rm", children[0], "sbx_none", children[1], box)
    assert (removal.returncode, removal.stdout.decode().split()) == (1, [*children, box])
    assert cli.json("ls") == []
    assert "deleted (destroyed)" in cli("ls", "--all", "-n", "1")


def test_a_snapshot_is_taken_restored_and_started_from(cli, sandbox):
    sandbox.write("note", "before")
    snapshot = cli("snapshot", sandbox.id, "--name", "clean")
    sandbox.write("note", "after")
    assert cli("snapshot", "list").splitlines()[1].split()[:3] == [snapshot, "clean", sandbox.id]
    assert cli("run", "--snapshot", snapshot, "--", "cat", "note") == "before"
    cli("snapshot", "restore", sandbox.id, snapshot)
    assert sandbox.read("note") == "before"
    cli("snapshot", "rm", snapshot, cli.json("snapshot", "create", sandbox.id)["id"])
    assert cli.json("snapshot", "list") == []


def test_a_port_is_exposed_made_private_and_closed(cli, sandbox):
    cli("exec", "--detach", sandbox.id, "--", "python3", "-m", "http.server", "8000")
    url = cli("expose", sandbox.id, 8000)
    until(lambda: Sandbox.fetch(url).status_code == 200, "the page")
    assert cli("expose", sandbox.id).splitlines()[1].split() == ["8000", "public", url]
    link = cli("expose", sandbox.id, 8000, "--link", "10m")
    assert (Sandbox.fetch(url).status_code, Sandbox.fetch(link).status_code) == (401, 200)
    cli("expose", sandbox.id, 8000, "--close")
    assert Sandbox.fetch(url).status_code == 404


def test_the_project_in_the_environment_receives_and_lists_sandboxes(cli, sandbox):
    project = cli("project", "create", f"for-{sandbox.id}")
    assert project in cli("project")
    box = cli("create", env={"CPS_PROJECT_ID": project})
    assert cli("ls", "-q", env={"SANDLOT_PROJECT": f"for-{sandbox.id}"}) == box
    cli("rm", box)
    cli("project", "rm", project)
    assert project not in [each["id"] for each in cli.json("project", "list")]


def test_an_admin_manages_accounts_and_root_recovers_the_admin_key(new_server, tmp_path):
    server = new_server()
    cli = logged_in(server, tmp_path)
    member = {"SANDLOT_API_KEY": cli("account", "create", "team", "--max-sandboxes", "3", "--max-stored", "2G")}
    account = cli.json("account", env=member)["id"]
    assert "sandlot account credit" in cli.refused("create", env=member)
    cli.refused("account", "credit", account, "5", env=member)
    cli("account", "credit", account, "$7.50")
    assert cli.json("account", "credit", account, "-2.5")["credit_usd"] == 5
    limits = cli.json("account", "set", account, "--max-sandboxes", "none", "--max-lifetime", "2h")["limits"]
    assert (limits["max_sandboxes"], limits["max_lifetime_seconds"], limits["max_stored_bytes"]) == (None, 7200, 2**31)
    assert "5.00 USD" in cli("usage", env={"SANDLOT_API_KEY": cli("account", "key", account)})

    recovered = Cli(tmp_path)("account", "recover", "--data-dir", server.data_dir)
    assert account in cli("account", "list", env={"SANDLOT_API_KEY": recovered})
    assert "--data-dir" in cli.refused("account", "recover", "--data-dir", tmp_path / "nothing")
    assert not (tmp_path / "nothing").exists()


def test_https_is_checked_against_the_trusted_authorities(new_server, tmp_path):
    server = new_server(tls_local=True)
    cli = logged_in(server, tmp_path)
    cli.env["SANDLOT_URL"] = f"https://localhost:{server.port}"
    assert "SSL_CERT_FILE" in cli.refused("ls")
    cli.env["SSL_CERT_FILE"] = str(server.data_dir / "tls/ca.crt")
    assert "42nd" in cli("shell", cli("create"), "--command", "echo $((6 * 7))nd")


def test_completions_cover_the_commands(tmp_path):
    for shell in ("bash", "zsh", "fish"):
        assert "snapshot" in Cli(tmp_path)("completions", shell)
