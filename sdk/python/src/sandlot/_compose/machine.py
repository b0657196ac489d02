"""One service's sandbox, with commands and paths as a container has them."""

import asyncio
import posixpath
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from .. import APIError, AsyncCommand, AsyncSandbox, CommandLostError, InvalidRequestError, Output
from ..errors import GuestOSError
from .errors import InfrastructureError, ServiceError
from .plan import Member

MAX_OUTPUT_BYTES = 64 << 20
# Of a failed service's output.
QUOTED_CHARACTERS = 2000
# The server's bounds on a command's time.
SHORTEST_TIMEOUT, LONGEST_TIMEOUT = 1, 24 * 3600
# Between health checks. It is shorter than Compose's `interval`, so that a sample does not wait for nothing.
HEALTH_POLL_SECONDS = 0.5
RESTART_LOOPS = {
    "always": 'while :; do "$@"; sleep 1; done',
    "unless-stopped": 'while :; do "$@"; sleep 1; done',
    "on-failure": 'until "$@"; do sleep 1; done',
}


@dataclass(frozen=True)
class Outcome:
    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool = False
    # The API's `error.code`, if the command could not start.
    refusal: str | None = None


class Machine:
    def __init__(self, member: Member, sandbox: AsyncSandbox, image_workdir: str) -> None:
        self.member, self.sandbox = member, sandbox
        self._workdir = posixpath.join(image_workdir or "/", member.service.working_dir or "").rstrip("/") or "/"
        self._process: AsyncCommand | None = None

    def path(self, path: str) -> str:
        return posixpath.join(self._workdir, path)

    async def run(
        self,
        command: str | list[str],
        *,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        stdin: str | bytes | None = None,
        timeout: float | None = None,
        max_output: int = MAX_OUTPUT_BYTES,
        on_output: Callable[[Output], Awaitable[None]] | None = None,
    ) -> Outcome:
        """Keeps the end of each stream. A command that cannot start gets the exit code that a shell would give it."""
        tails = {"stdout": bytearray(), "stderr": bytearray()}
        timeout = min(max(timeout, SHORTEST_TIMEOUT), LONGEST_TIMEOUT) if timeout else None
        cwd = self.path(cwd) if cwd else self._workdir
        try:
            async with self.sandbox.stream(
                command, cwd=cwd, env=env, user=user, stdin=stdin, timeout=timeout
            ) as running:
                # A harness cancels at the agent's time limit and then grades, so its servers must stay, as in Docker.
                running.detach()
                async for output in running:
                    if output.skipped:
                        raise InfrastructureError(f"Sandlot lost {output.skipped} bytes of a command's output")
                    tails[output.stream] += output.data
                    del tails[output.stream][:-max_output]
                    if on_output and output.text:
                        await on_output(output)
        except (InvalidRequestError, GuestOSError) as error:
            return Outcome(127 if error.code == "program_not_found" else 126, "", f"{error}\n", refusal=error.code)
        if running.info.exit_code is None:
            raise CommandLostError(running.info)
        stdout, stderr = (tail.decode(errors="replace") for tail in tails.values())
        return Outcome(running.info.exit_code, stdout, stderr, timed_out=running.info.status == "timeout")

    async def lay_out_files(self) -> None:
        files, service = self.sandbox.files, self.member.service
        for mount in self.member.private:
            if mount.volume.nocopy:
                await self._clear(mount.target)
            await files.mkdir(mount.target, user="root")
        for source, mount in self.member.copies:
            await self._clear(mount.target)
            if source.exists():
                await files.upload(source, mount.target, user="root")
            else:
                await files.mkdir(mount.target, user="root")
            user = self.sandbox.info.user
            if not mount.read_only and user not in ("root", "0"):
                await self.sandbox.run(["chown", "-R", user, mount.target], user="root", cwd="/", check=True)
        if service.working_dir:
            await files.mkdir(self._workdir, user="root")

    async def _clear(self, target: str) -> None:
        """A mount hides what the image has there."""
        with suppress(FileNotFoundError):
            await self.sandbox.files.remove(target, recursive=True, user="root")

    async def start_process(self, argv: list[str]) -> None:
        if not argv:
            return
        if loop := RESTART_LOOPS.get(self.member.service.restart):
            argv = ["/bin/sh", "-c", loop, "restart", *argv]
        try:
            self._process = await self.sandbox.start(argv, cwd=self._workdir, open_stdin=self.member.service.stdin_open)
        except APIError as error:
            if error.status != 400:
                raise
            raise ServiceError(f"the service {self.member.name} did not start: {error}") from error

    async def wait_until_complete(self) -> None:
        if self._process:
            await self._process.wait()
        await self.check_process()

    async def wait_until_healthy(self) -> None:
        """Gives up no sooner than Docker would."""
        check = self.member.service.healthcheck
        deadline, failures = time.monotonic() + check.start_period + check.retries * check.interval, 0
        while check.argv:
            began = time.monotonic()
            outcome = await self.run(check.argv, timeout=check.timeout)
            if outcome.exit_code == 0:
                return
            await self.check_process()
            failures += 1
            if began > deadline and failures >= check.retries:
                said = (outcome.stdout + outcome.stderr)[-QUOTED_CHARACTERS:]
                raise ServiceError(
                    f"the service {self.member.name} is unhealthy: its check exits with {outcome.exit_code}\n{said}"
                )
            await asyncio.sleep(HEALTH_POLL_SECONDS)

    async def check_process(self) -> None:
        if self._process and (execution := await self._process.refresh()).exit_code:
            said = (execution.stdout + execution.stderr)[-QUOTED_CHARACTERS:]
            raise ServiceError(f"the service {self.member.name} exited with {execution.exit_code}\n{said}")
