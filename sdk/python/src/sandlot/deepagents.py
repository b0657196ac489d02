"""A backend for deepagents. It needs the extra `deepagents`.

with Sandbox.create(ttl_seconds=3600) as sandbox:
    agent = create_deep_agent(model, backend=SandlotSandbox(sandbox))
"""

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from . import Sandbox
from .errors import GuestOSError, InvalidRequestError

DEFAULT_TIMEOUT = 1800
MAX_TIMEOUT = 86_400

_FILE_ERRORS = {
    "file_not_found": "file_not_found",
    "permission_denied": "permission_denied",
    "is_a_directory": "is_directory",
    "not_a_directory": "invalid_path",
}


class SandlotSandbox(BaseSandbox):
    """An agent's files and commands, in a sandbox whose image has `python3`. The sandbox stays the caller's to destroy.

    What the agent can put right is returned to it. A fault of the sandbox or the server is raised.
    """

    def __init__(self, sandbox: Sandbox, *, timeout: int = DEFAULT_TIMEOUT) -> None:
        self.sandbox = sandbox
        self._timeout = timeout

    @property
    def id(self) -> str:
        return self.sandbox.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """A `timeout` of 0 means none."""
        seconds = min(self._timeout if timeout is None else timeout, MAX_TIMEOUT)
        try:
            result = self.sandbox.run(command, timeout=seconds or None)
        except InvalidRequestError as error:  # Such as an empty command.
            return ExecuteResponse(output=str(error), exit_code=2)
        note = f"The command was killed after {seconds} s." if result.status == "timeout" else result.message
        output = ""
        for part in filter(None, [result.stdout, result.stderr, note]):
            output += f"\n{part}" if output and not output.endswith("\n") else part
        return ExecuteResponse(output=output, exit_code=result.exit_code, truncated=result.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        if not path.startswith("/"):
            return FileUploadResponse(path, error="invalid_path")
        try:
            self.sandbox.files.write(path, content)
        except (GuestOSError, InvalidRequestError) as error:
            return FileUploadResponse(path, error=_FILE_ERRORS.get(error.code, str(error)))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        if not path.startswith("/"):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            return FileDownloadResponse(path, content=self.sandbox.files.read_bytes(path))
        except (GuestOSError, InvalidRequestError) as error:
            return FileDownloadResponse(path, error=_FILE_ERRORS.get(error.code, str(error)))
