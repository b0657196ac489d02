"""The environment `sandlot.harbor:SandlotEnvironment` for Harbor."""

import math
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harbor.constants import MAIN_SERVICE_NAME as MAIN
from harbor.environments.base import BaseEnvironment, ExecResult, HealthcheckError, SandboxBuildFailedError
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)
from harbor.environments.options import EnvironmentOptions
from harbor.models.task.config import NetworkMode, NetworkPolicy
from harbor.models.trial.paths import EnvironmentPaths

from . import Client, Output, SandlotError, params
from ._compose.errors import ComposeError, InfrastructureError, ServiceError
from ._compose.images import Images
from ._compose.machine import Machine
from ._compose.plan import Plan, make_plan
from ._compose.reader import Document, read
from ._compose.stack import Stack

__all__ = ["RuntimeRequestError", "SandlotEnvironment"]

# By the variable that names each in a task's Compose file.
LOG_DIRECTORIES = {
    "AGENT_LOGS": EnvironmentPaths.agent_dir,
    "VERIFIER_LOGS": EnvironmentPaths.verifier_dir,
    "ARTIFACTS": EnvironmentPaths.artifacts_dir,
}


class RuntimeRequestError(InfrastructureError):
    """Harbor judges a failure by its class's name. With this one it may retry the trial, and counts no reward."""


@contextmanager
def _as_harbor_errors() -> Iterator[None]:
    """Harbor would count an error that it does not know as the agent's failure."""
    try:
        yield
    except ComposeError as error:
        raise SandboxBuildFailedError(str(error)) from error
    except ServiceError as error:
        raise HealthcheckError(str(error)) from error
    except InfrastructureError as error:
        raise RuntimeRequestError(str(error)) from error


class SandlotEnvironment(BaseEnvironment):
    options_model = EnvironmentOptions
    # By the hash of a task's files, so that an edit is built although the process lives on.
    _images: defaultdict[str, Images] = defaultdict(Images)
    _stack: Stack | None = None

    @staticmethod
    def type() -> str:
        return "sandlot"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            docker_compose=True,
            disable_internet=True,
            dynamic_network_policy=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv4_cidrs=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True)

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None) -> None:
        super().preflight(kwargs)
        try:
            Client().images.get("default")
        except SandlotError as error:
            raise SystemExit(f"Sandlot cannot run this job: {error}") from None

    def _validate_definition(self) -> None:
        require_agent_environment_definition(
            self.environment_dir,
            docker_image=self.task_env_config.docker_image,
            extra_docker_compose_paths=self.extra_docker_compose_paths,
        )
        if self._host_mounts:
            raise ValueError("mounts: Sandlot cannot mount this machine's files")

    def _plan(self, force_build: bool) -> Plan:
        """The task's Compose files go over a service `main`, with the variables that Harbor gives them under Docker."""
        directory, image = self.environment_dir.resolve(), self.task_env_config.docker_image
        cpus, memory = self._effective_cpus, self._effective_memory_mb
        variables = {**os.environ, **self._startup_env(), "CONTEXT_DIR": str(directory), "MAIN_IMAGE_NAME": "main"}
        variables |= {
            "PREBUILT_IMAGE_NAME": image or "",
            "CPUS": str(cpus or ""),
            "MEMORY": f"{memory}M" if memory else "",
        }
        # The log directories are volumes, in case another service mounts them too.
        for name, path in LOG_DIRECTORIES.items():
            variables |= {f"HOST_{name}_PATH": name, f"ENV_{name}_PATH": str(path)}
        is_prebuilt = should_use_prebuilt_docker_image(directory, docker_image=image, force_build=force_build)
        main: Document = {
            **({"image": "${PREBUILT_IMAGE_NAME}"} if is_prebuilt else {"build": "."}),
            "command": ["sh", "-c", "sleep infinity"],
            "deploy": {"resources": {"limits": {"cpus": "${CPUS}", "memory": "${MEMORY}"}}},
            "volumes": [f"{name}:{path}" for name, path in LOG_DIRECTORIES.items()],
        }
        base = {"services": {MAIN: main}, "volumes": dict.fromkeys(LOG_DIRECTORIES)}
        files = [path for path in [directory / COMPOSE_FILE_NAME, *self.extra_docker_compose_paths] if path.exists()]
        project = read([base, *files], directory, variables)
        service = project.services[MAIN]
        service.environment |= self._startup_env()
        # A Compose file may give `main` an image, and the task then has no Dockerfile.
        if (
            service.image
            and service.build
            and not (directory / service.build.context / service.build.dockerfile).exists()
        ):
            service.build = None
        return make_plan(project, directory)

    async def start(self, force_build: bool) -> None:
        storage_mb = self._effective_storage_mb
        with _as_harbor_errors():
            stack = Stack(self._plan(force_build), self._images[self.environment_id], "harbor", self.environment_name)
            await stack.start(_rules(self.network_policy), math.ceil(storage_mb / 1024) if storage_mb else None)
        self._stack = stack
        if self.task_env_config.workdir:
            with self._calling(MAIN) as machine:
                await machine.sandbox.files.mkdir(self.task_env_config.workdir, user="root")
        await self.ensure_dirs(self._mount_targets(writable_only=True))
        await self._upload_environment_dir_after_start()

    async def stop(self, delete: bool) -> None:
        if self._stack and delete:
            await self._stack.remove()
        elif self._stack:
            self._stack.leave()

    async def stop_service(self, service: str) -> None:
        """Its files stay readable, as those of a stopped container do."""
        with self._calling(service) as machine:
            await machine.run(["/bin/sh", "-c", "kill -9 -1"], cwd="/", user="root")

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        with _as_harbor_errors():
            await self._started().set_network(_rules(network_policy))

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        return await self.service_exec(command, cwd=cwd, env=env, timeout_sec=timeout_sec, user=user)

    async def service_exec(
        self,
        command: str,
        *,
        service: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        if self.is_main_service(service):
            cwd, env, user = cwd or self.task_env_config.workdir, self._merge_env(env), self._resolve_user(user)
        callback = self._output_callback()

        async def pass_on(output: Output) -> None:
            if callback:
                await callback(output.text, output.stream)

        with self._calling(service) as machine:
            async with self._started().command():
                name = None if user is None else str(user)
                outcome = await machine.run(
                    command, cwd=cwd, env=env, user=name, timeout=timeout_sec, on_output=pass_on
                )
        if outcome.timed_out:
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        return ExecResult(stdout=outcome.stdout, stderr=outcome.stderr, return_code=outcome.exit_code)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        with self._calling(MAIN) as machine:
            files, target = machine.sandbox.files, machine.path(target_path)
            try:
                await files.upload(source_path, target, user="root")
            except IsADirectoryError:
                await files.upload(source_path, posixpath.join(target, Path(source_path).name), user="root")

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self.upload_file(source_dir, target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self.service_download_file(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.service_download_file(source_dir, target_dir)

    async def service_download_dir(
        self, source_dir: str, target_dir: Path | str, *, service: str | None = None
    ) -> None:
        await self.service_download_file(source_dir, target_dir, service=service)

    async def service_download_file(
        self, source_path: str, target_path: Path | str, *, service: str | None = None
    ) -> None:
        with self._calling(service) as machine:
            await machine.sandbox.files.download(machine.path(source_path), target_path, user="root")

    async def attach(self) -> None:
        os.execvp("sandlot", ["sandlot", "shell", self._started().machines[MAIN].sandbox.id])

    def _started(self) -> Stack:
        if not self._stack:
            raise RuntimeError("the environment has not been started")
        return self._stack

    @contextmanager
    def _calling(self, service: str | None) -> Iterator[Machine]:
        stack = self._started()
        if (service or MAIN) not in stack.machines:
            raise ValueError(f"the task has no service {service}")
        with _as_harbor_errors(), stack.reporting_faults():
            yield stack.machines[service or MAIN]


def _rules(policy: NetworkPolicy) -> params.NetworkPolicy:
    if policy.network_mode == NetworkMode.PUBLIC:
        return {"default": "allow"}
    return {"default": "deny", "allow": list(policy.allowed_hosts)}
