"""What an operator sees of `sandlot serve`."""

import contextlib
import re
import shutil
import subprocess

import httpx
import pytest

from harness import Server, binary, database, ok
from harness.waiting import PATIENCE

pytestmark = pytest.mark.one_backend


def refusal(server, **options):
    finished = subprocess.run(
        server.command(), env=server.environment(), capture_output=True, text=True, timeout=120, **options
    )
    assert finished.returncode != 0
    return finished.stderr


def test_the_first_start_shows_the_backend_the_key_and_how_to_connect(new_server):
    server = new_server(env={"SANDLOT_ADMIN_KEY": None})
    first = server.log()
    server.key = re.search(r'claude mcp add .* (\S+)/v1/mcp --header "Authorization: Bearer (\S+)"', first)[2]
    server.stop()
    server.start()

    assert re.search(rf"Backend +{server.backend} \(.+\)", first)
    assert server.key not in server.log()[len(first) :]
    assert httpx.get(server.url + "/healthz", timeout=PATIENCE).status_code == 200
    assert server.create().created["backend"] == server.backend
    assert server.key.encode() not in database.stored(server.data_dir)


def test_a_generated_key_is_not_written_to_the_journal(backend):
    with contextlib.closing(Server(backend, env={"SANDLOT_ADMIN_KEY": None})) as server:
        output = server.log_file.stat()
        server.env["JOURNAL_STREAM"] = f"{output.st_dev}:{output.st_ino}"

        assert "sandlot account recover" in server.start().log()
        # The folder's name is random.
        assert "sk_" not in server.log().replace(server.folder.name, "")


def test_flags_come_from_variables_and_a_config_file_too(new_server, tmp_path):
    config = tmp_path / "sandlot.toml"
    config.write_bytes(b"\xef\xbb\xbfmax_sandboxes = 7\r\npreview_domain = 'from.file'\r\n")
    server = new_server(config=config, env={"SANDLOT_PREVIEW_DOMAIN": "from.variable"})

    assert ok(server.api.get("/admin/host"))["max_sandboxes"] == 7
    assert ".from.variable:" in server.create().expose(80)


def test_a_second_server_cannot_take_a_data_folder_or_a_port_in_use(server):
    with contextlib.closing(Server(server.backend, data_dir=server.data_dir)) as second:
        assert "another Sandlot server" in refusal(second)
    with contextlib.closing(Server(server.backend, listen=f"127.0.0.1:{server.port}")) as second:
        assert "--listen" in refusal(second)


def test_a_misspelt_config_key_is_named(backend, tmp_path):
    config = tmp_path / "sandlot.toml"
    config.write_text("max_sandboxs = 7")
    with contextlib.closing(Server(backend, config=config)) as server:
        assert "unknown key `max_sandboxs`" in refusal(server)
        assert not server.data_dir.exists()


def test_a_missing_program_names_the_command_that_installs_it():
    with contextlib.closing(Server("gvisor")) as server:
        # In a mount namespace of its own, where the program's file is a device.
        hide = ["unshare", "--mount", "sh", "-c", 'mount --bind /dev/null "$0" && exec "$@"', shutil.which("mkfs.ext4")]
        finished = subprocess.run(hide + server.command(), env=server.environment(), capture_output=True, text=True)

    assert "sudo apt-get install e2fsprogs" in finished.stderr


def test_serving_without_root_says_to_use_sudo():
    with binary().open("rb") as program:
        command = [f"/proc/self/fd/{program.fileno()}", "serve"]
        finished = subprocess.run(command, user=65534, pass_fds=[program.fileno()], capture_output=True, text=True)

    assert "sudo" in finished.stderr
