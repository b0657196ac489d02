"""What the SDK raises. An error about a sandbox's file is also Python's own, such as `FileNotFoundError`."""

import builtins
import errno
from typing import TYPE_CHECKING, Any

import httpx

from . import types

if TYPE_CHECKING:
    from ._results import Result

_QUOTED_CHARACTERS = 2000


class SandlotError(Exception):
    """The base of all the errors below."""


class UnreachableError(SandlotError, ConnectionError):
    """No whole reply came. The call may have taken effect, unless `was_sent` is false."""

    was_sent = True


class CommandError(SandlotError):
    """A command that was run with `check=True` failed."""

    def __init__(self, result: "Result") -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        ending = "timed out" if result.status == "timeout" else f"exited with {result.exit_code}"
        output = (result.stderr or result.stdout)[-_QUOTED_CHARACTERS:].rstrip()
        return "\n".join(filter(None, [f"{result.command!r} {ending}", result.message, output]))


class CommandLostError(SandlotError):
    """A command has no exit code, because its sandbox ended or was rolled back. `execution` has its output so far."""

    def __init__(self, execution: types.Execution) -> None:
        super().__init__(execution)
        self.execution = execution

    def __str__(self) -> str:
        return f"{self.execution.command!r} did not finish: {self.execution.message}"


class APIError(SandlotError):
    """The server refused a call, or failed. `code` tells the cause, and `request_id` finds the call in its log."""

    status: int
    code: str
    request_id: str | None = None
    retry_after: float | None = None

    @property
    def message(self) -> str:
        return str(self)


class InvalidRequestError(APIError, ValueError):
    """400, 413 or 422: the message names the field or the limit."""


class AuthenticationError(APIError):
    """401: there is no key, or it is not in force."""


class InsufficientCreditsError(APIError):
    """402."""


class ForbiddenError(APIError):
    """403: the key may not do this."""


class NotFoundError(APIError):
    """404."""


class SandboxEndedError(NotFoundError):
    """The message says why it ended."""


class ConflictError(APIError):
    """409: the present state does not allow the call."""


class RateLimitError(APIError):
    """429: a limit still held after the client's `max_wait`."""


class ServerError(APIError):
    """500 and above."""


class GuestOSError(APIError, OSError):
    """A file or a program in a sandbox or a volume. `errno` is set."""


class GuestFileNotFoundError(GuestOSError, builtins.FileNotFoundError): ...


class GuestFileExistsError(GuestOSError, builtins.FileExistsError): ...


class GuestIsADirectoryError(GuestOSError, builtins.IsADirectoryError): ...


class GuestNotADirectoryError(GuestOSError, builtins.NotADirectoryError): ...


class GuestPermissionError(GuestOSError, builtins.PermissionError): ...


_BY_STATUS: dict[int, type[APIError]] = {
    400: InvalidRequestError,
    401: AuthenticationError,
    402: InsufficientCreditsError,
    403: ForbiddenError,
    404: NotFoundError,
    409: ConflictError,
    413: InvalidRequestError,
    422: InvalidRequestError,
    429: RateLimitError,
}
_OS_ERRORS: dict[types.ErrorCode, tuple[type[GuestOSError], int]] = {
    "file_not_found": (GuestFileNotFoundError, errno.ENOENT),
    "program_not_found": (GuestFileNotFoundError, errno.ENOENT),
    "cwd_not_found": (GuestFileNotFoundError, errno.ENOENT),
    "file_exists": (GuestFileExistsError, errno.EEXIST),
    "is_a_directory": (GuestIsADirectoryError, errno.EISDIR),
    "not_a_directory": (GuestNotADirectoryError, errno.ENOTDIR),
    "permission_denied": (GuestPermissionError, errno.EACCES),
    "directory_not_empty": (GuestOSError, errno.ENOTEMPTY),
    "disk_full": (GuestOSError, errno.ENOSPC),
}
_STATUSES: dict[types.ErrorKind, int] = {
    "invalid_request": 400,
    "unauthorized": 401,
    "insufficient_credits": 402,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "conflict": 409,
    "payload_too_large": 413,
    "rate_limited": 429,
    "internal_error": 500,
    "service_unavailable": 503,
}


def _error(status: int, code: Any, message: str, request_id: str | None) -> APIError:
    error: APIError
    if code in _OS_ERRORS:
        kind, number = _OS_ERRORS[code]
        error = kind(message)
        error.errno = number
    elif code == "sandbox_ended":
        error = SandboxEndedError(message)
    else:
        error = _BY_STATUS.get(status, ServerError if status >= 500 else APIError)(message)
    error.status, error.code, error.request_id = status, code, request_id
    return error


def from_event(data: object) -> APIError:
    """The `error` event of a stream."""
    body = types.ErrorBody.model_validate(data)
    return _error(_STATUSES.get(body.error.type, 500), body.error.code, body.error.message, body.request_id)


def from_response(response: httpx.Response) -> APIError:
    status = response.status_code
    code: str = next((kind for kind, number in _STATUSES.items() if number == status), "unknown")
    try:
        body = response.json()
    except ValueError:
        body = None
    match body:
        case {"error": {"message": str(message)} as detail}:
            code = detail.get("code", code)
        case {"detail": detail}:  # The routes of local sandboxes.
            message = str(detail)
        case _:  # A proxy, or another server altogether.
            message = f"{response.url.host} answered {status} {response.reason_phrase}: {response.text[:200]!r}"
    error = _error(status, code, message, response.headers.get("x-request-id"))
    if (wait := response.headers.get("retry-after", "")).isdecimal():
        error.retry_after = float(wait)
    return error


def not_found(message: str) -> APIError:
    return _error(404, "not_found", message, None)
