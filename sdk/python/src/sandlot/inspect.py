"""The sandbox provider `sandlot` for Inspect. It takes the Dockerfiles and Compose files that `docker` does."""

import errno
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, overload

from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUserUnsupportedError,
    is_dockerfile,
    sandboxenv,
)

from . import AsyncClient, InvalidRequestError
from ._compose.errors import ComposeError, InfrastructureError, ServiceError
from ._compose.images import Images
from ._compose.plan import Plan, make_plan
from ._compose.reader import Document, read
from ._compose.stack import Stack
from .errors import GuestOSError

__all__ = ["ComposeError", "InfrastructureError", "SandlotSandboxEnvironment", "ServiceError"]

HARNESS = "inspect"
DEFAULT_CONCURRENCY = 32
METADATA_PREFIX = "SAMPLE_METADATA_"


@sandboxenv(name="sandlot")
class SandlotSandboxEnvironment(SandboxEnvironment):
    # These two belong to the current run. Inspect has one at a time, and ends it with `task_cleanup`.
    _images = Images()
    _stacks: set[Stack] = set()

    def __init__(self, stack: Stack, service: str) -> None:
        super().__init__()
        self._stack, self._machine = stack, stack.machines[service]
        self.sandbox = self._machine.sandbox
        """The SDK's sandbox, for what Inspect has no call for, such as a fork or the network log."""

    @classmethod
    def config_files(cls) -> list[str]:
        return ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]

    @classmethod
    def default_concurrency(cls) -> int:
        return DEFAULT_CONCURRENCY

    def default_polling_interval(self) -> float:
        return 0.2

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        # A file that depends on the sample can be read and built only with the sample.
        if isinstance(config, str) and METADATA_PREFIX.encode() in Path(config).read_bytes():
            return
        try:
            await Stack(_plan(config, {}), cls._images, HARNESS, task_name).build()
        except BaseException:
            # No `task_cleanup` follows, and the next run must see the files as they are then.
            if not cls._stacks:
                cls._images = Images()
            raise

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        plan = _plan(config, metadata)
        stack = Stack(plan, cls._images, HARNESS, task_name)
        await stack.start({"default": "allow"})
        cls._stacks.add(stack)
        return {name: cls(stack, name) for name in [_default_service(plan), *stack.machines]}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        stack = next(iter(environments.values())).as_type(cls)._stack
        if await stack.remove():
            cls._stacks.discard(stack)

    @classmethod
    async def task_cleanup(cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool) -> None:
        cls._images = Images()
        while cls._stacks:
            stack = cls._stacks.pop()
            if cleanup:
                await stack.remove()
            else:
                stack.leave()

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        """`id` is a sandbox's label `stack`. Without it, this removes what any run of Inspect has in the project."""
        client = AsyncClient()
        await (await client.sandboxes.list(labels={"stack": id} if id else {"harness": HARNESS})).destroy()
        stack_name = re.escape(id) if id else HARNESS + "-[0-9a-f]{16}"
        for volume in await client.volumes.list():
            if re.fullmatch(stack_name + "-[0-9]+", volume.name):
                await volume.delete()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        async with self._stack.command():
            outcome = await self._machine.run(
                cmd, cwd=cwd, env=env, user=user or None, stdin=input, timeout=timeout, max_output=limit
            )
        if outcome.timed_out:
            output = outcome.stdout + outcome.stderr
            raise SandboxTimeoutError(f"Command timed out after {timeout} seconds", output or None, reason="command")
        if outcome.refusal == "permission_denied":
            raise PermissionError(errno.EACCES, outcome.stderr.strip())
        return ExecResult(outcome.exit_code == 0, outcome.exit_code, outcome.stdout, outcome.stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        with self._file_errors(file):
            await self.sandbox.files.write(self._machine.path(file), contents, user=user)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        contents = bytearray()
        with self._file_errors(file):
            async with self.sandbox.files.stream(self._machine.path(file), user=user) as chunks:
                async for chunk in chunks:
                    contents += chunk
                    if len(contents) > SandboxEnvironmentLimits.MAX_READ_FILE_SIZE:
                        raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return contents.decode() if text else bytes(contents)

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        words = ["sandlot", "shell", *(["--user", user] if user else []), self.sandbox.id]
        return SandboxConnection(type="sandlot", command=shlex.join(words))

    @contextmanager
    def _file_errors(self, file: str) -> Iterator[None]:
        """Inspect shows the model `strerror` and `filename`."""
        try:
            with self._stack.reporting_faults():
                yield
        except GuestOSError as error:
            raise OSError(error.errno, os.strerror(error.errno or errno.EIO), file) from error
        except InvalidRequestError as error:
            if error.code == "unknown_user":
                raise SandboxUserUnsupportedError(str(error)) from error
            raise OSError(errno.EINVAL, str(error), file) from error


def _plan(config: SandboxEnvironmentConfigType | None, metadata: Mapping[str, Any]) -> Plan:
    source: Path | Document
    directory = Path(config).absolute().parent if isinstance(config, str) else Path.cwd()
    # As under Docker, only a Compose file gives a sample the internet.
    idle = {"command": ["tail", "-f", "/dev/null"], "network_mode": "none"}
    if config is None:
        source = {"services": {"default": {"image": "default", "user": "root", "network_mode": "none"}}}
    elif isinstance(config, ComposeConfig):
        source = config.model_dump(mode="json", by_alias=True, exclude_none=True)
    elif not isinstance(config, str):
        raise ComposeError(f"expected a Dockerfile, a Compose file or a ComposeConfig, not {type(config).__name__}")
    elif is_dockerfile(config):
        source = {"services": {"default": {"build": {"dockerfile": Path(config).name}, **idle}}}
    else:
        source = Path(config)
    variables = {METADATA_PREFIX + key.replace(" ", "_").upper(): str(value) for key, value in metadata.items()}
    plan = make_plan(read([source], directory, {**os.environ, **variables}), directory)
    _default_service(plan)
    return plan


def _default_service(plan: Plan) -> str:
    marked = [member.name for member in plan.members if member.service.is_default]
    if not marked and all(member.name != "default" for member in plan.members):
        raise ComposeError("services: name one of them default, or give one x-default: true")
    return marked[0] if marked else "default"
