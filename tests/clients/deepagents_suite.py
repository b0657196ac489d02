"""langchain-tests' suite on Sandlot and on a subprocess. `test_sdk_python_package.py` runs and compares them."""

import subprocess
from pathlib import Path

import pytest
from deepagents.backends import FilesystemBackend
from deepagents.backends.protocol import ExecuteResponse
from deepagents.backends.sandbox import BaseSandbox
from langchain_tests.integration_tests import SandboxIntegrationTests

from sandlot import Sandbox, SandboxEndedError
from sandlot.deepagents import SandlotSandbox


class TestSandlot(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        with Sandbox.create(ttl_seconds=3600) as sandbox:
            yield SandlotSandbox(sandbox)


class Subprocess(BaseSandbox):
    id = "subprocess"

    def execute(self, command, *, timeout=None):
        done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, timeout=timeout)
        return ExecuteResponse(done.stdout + done.stderr, done.returncode)

    def upload_files(self, files):
        return FilesystemBackend(virtual_mode=False).upload_files(files)

    def download_files(self, paths):
        return FilesystemBackend(virtual_mode=False).download_files(paths)


class TestSubprocess(SandboxIntegrationTests):
    @property
    def sandbox_root_dir(self):
        return str(Path.cwd() / "files")

    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        return Subprocess()


def test_the_agent_is_told_of_its_own_mistakes_and_a_lost_sandbox_is_raised():
    with Sandbox.create() as sandbox:
        backend = SandlotSandbox(sandbox)
        late = backend.execute("printf a; printf b >&2; sleep 600", timeout=5)
        assert (late.output, late.exit_code) == ("a\nb\nThe command was killed after 5 s.", 124)
        assert backend.execute("\0").exit_code == 2
        uploads = backend.upload_files([("/etc/new", b""), ("/tmp/new", b"")])
        assert [upload.error for upload in uploads] == ["permission_denied", None]
    with pytest.raises(SandboxEndedError):
        backend.execute("true")
    with pytest.raises(SandboxEndedError):
        backend.download_files(["/tmp/new"])
