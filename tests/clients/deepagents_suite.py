"""langchain-tests' suite on `SandlotSandbox`. `test_sdk_python_package.py` runs it, with packages of its own."""

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

from sandlot import Sandbox, SandboxEndedError
from sandlot.deepagents import SandlotSandbox


class TestSandlot(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        with Sandbox.create(ttl_seconds=3600) as sandbox:
            yield SandlotSandbox(sandbox)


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
