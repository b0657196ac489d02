"""The sandboxes and volumes of one sample or trial, from their start to their removal."""

import asyncio
import logging
import time
import uuid
from collections.abc import AsyncIterator, Coroutine, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import anyio

from .. import AsyncClient, AsyncVolume, InvalidRequestError, NotFoundError, SandlotError, params, types
from ..errors import GuestOSError
from .errors import ComposeError, InfrastructureError
from .images import Images
from .machine import Machine
from .plan import Member, Plan

log = logging.getLogger("sandlot")

# A sandbox lives as long as the harness renews it, so one whose harness was killed ends by itself.
LIFETIME_SECONDS = 1800
RENEWAL_SECONDS = 120
# How many interrupts a clean-up outlasts.
MAX_INTERRUPTS = 3
NO_INTERNET: params.NetworkPolicy = {"default": "deny"}
SEED_PATH = "/.sandlot-seed"


class Stack:
    def __init__(self, plan: Plan, images: Images, harness: str, task: str) -> None:
        self.name = f"{harness}-{uuid.uuid4().hex[:16]}"
        self.machines: dict[str, Machine] = {}
        self._plan, self._images, self._client = plan, images, AsyncClient()
        self._labels = {"harness": harness, "task": " ".join(task.split())[:256], "stack": self.name}
        self._volumes: dict[str | None, asyncio.Task[AsyncVolume]] = {}
        self._renewal: asyncio.Task[None] | None = None
        self._fault: str | None = None

    async def build(self) -> dict[str, types.Image]:
        images = {}

        async def get(member: Member) -> None:
            images[member.name] = await self._images.get(self._client, self._plan, member)

        with self.reporting_faults(SandlotError):
            await _together(map(get, self._plan.members))
        return images

    async def start(self, network: params.NetworkPolicy, disk_gib: int | None = None) -> None:
        """Returns once every service is healthy. After a failure or an interrupt nothing is left."""
        images = await self.build()
        try:
            self._renewal = asyncio.create_task(self._renew())
            with self.reporting_faults(SandlotError):
                await self._create_volumes(images, disk_gib)
                await _together(self._create(each, images[each.name], network, disk_gib) for each in self._plan.members)
                await self._start_processes(images)
        except BaseException:
            await self.remove()
            raise

    async def set_network(self, network: params.NetworkPolicy) -> None:
        with self.reporting_faults(SandlotError):
            for machine in self.machines.values():
                if machine.member.has_internet:
                    await machine.sandbox.network.set(**network)

    @contextmanager
    def reporting_faults(self, *also: type[SandlotError]) -> Iterator[None]:
        """Lets through the errors that an agent's own input causes, unless `also` covers them."""
        try:
            yield
        except (SandlotError, InfrastructureError) as error:
            if isinstance(error, GuestOSError | InvalidRequestError) and not isinstance(error, also):
                raise
            self._fault = str(error) if isinstance(error, InfrastructureError) else f"Sandlot failed: {error}"
            raise InfrastructureError(self._fault) from error

    @asynccontextmanager
    async def command(self) -> AsyncIterator[None]:
        """Surrounds a command whose result counts.

        An agent may swallow an error, or see only a refused connection when another service is lost. So a fault also
        fails every later command, the verifier's among them, and the other sandboxes are looked at afterwards.
        """
        if self._fault:
            raise InfrastructureError(self._fault)
        with self.reporting_faults():
            yield
            if len(self.machines) > 1:
                alive = {each.id for each in await self._client.sandboxes.list(labels={"stack": self.name})}
                for name, machine in self.machines.items():
                    if machine.sandbox.id not in alive:
                        reason = (await machine.sandbox.refresh()).end_reason
                        raise InfrastructureError(f"Sandlot lost the sandbox of the service {name}: {reason}")

    def leave(self) -> None:
        """The sandboxes end at their deadline."""
        if self._renewal:
            self._renewal.cancel()
        log.warning("Sandlot keeps these for up to 30 minutes: sandlot ls --label stack=%s", self.name)

    async def remove(self) -> bool:
        """Says whether it worked. A failure is only logged, since the sample's result is still good."""
        if self._renewal:
            self._renewal.cancel()
        interrupts: list[asyncio.CancelledError] = []
        try:
            with anyio.CancelScope(shield=True):
                while len(interrupts) <= MAX_INTERRUPTS:
                    try:
                        await self._remove_once()
                        return True
                    except asyncio.CancelledError as interrupt:
                        interrupts.append(interrupt)
        except SandlotError as error:
            log.warning("Sandlot could not remove the sandboxes and volumes of %s: %s", self.name, error)
        finally:
            if interrupts:
                raise interrupts[0]
        return False

    async def _remove_once(self) -> None:
        # By label, which also finds one whose create was interrupted.
        await (await self._client.sandboxes.list(labels={"stack": self.name})).destroy()
        for number, creation in enumerate(self._volumes.values()):
            await asyncio.wait([creation])
            # By name, which also finds one whose reply was lost.
            with suppress(NotFoundError):
                await self._client.volumes.delete(f"{self.name}-{number}")

    async def _renew(self) -> None:
        renewed: dict[str, float] = {}
        while True:
            await asyncio.sleep(RENEWAL_SECONDS)
            for name, machine in list(self.machines.items()):
                # If this fails for long, the sandbox expires, and its next command reports that.
                with suppress(SandlotError):
                    now = time.time()
                    await machine.sandbox.extend(max(round(now - renewed.get(name, now - RENEWAL_SECONDS)), 1))
                    renewed[name] = now

    def _options(self, member: Member, image: types.Image, disk_gib: int | None) -> params.CreateSandbox:
        return {
            "image": image.name,
            "cpus": member.cpus,
            "memory_mib": member.memory_mib,
            "disk_gib": disk_gib,
            "ttl_seconds": LIFETIME_SECONDS,
            "labels": {**self._labels, "service": member.name},
            "network": NO_INTERNET,
        }

    async def _create_volumes(self, images: Mapping[str, types.Image], disk_gib: int | None) -> None:
        for number, (source, size_gib) in enumerate(self._plan.volume_gib.items()):
            # Shielded, because a removal must not overtake it.
            creation = self._client.volumes.create(f"{self.name}-{number}", size_gib=size_gib)
            self._volumes[source] = asyncio.create_task(creation)
            await asyncio.shield(self._volumes[source])
        # As in Docker, an empty volume gets what an image has at its mount point, with its owners and modes.
        for member in self._plan.members:
            for mount in member.shared:
                volume = self._volumes[mount.source].result()
                if mount.volume.nocopy or await volume.files.list("/"):
                    continue
                options = self._options(member, images[member.name], disk_gib)
                options["volumes"] = [{"name": volume.name, "path": SEED_PATH}]
                async with await self._client.sandboxes.create(**options) as seeder:
                    if await seeder.files.exists(mount.target, user="root"):
                        await seeder.run(["cp", "-a", f"{mount.target}/.", SEED_PATH], user="root", check=True)

    async def _create(
        self, member: Member, image: types.Image, network: params.NetworkPolicy, disk_gib: int | None
    ) -> None:
        options = self._options(member, image, disk_gib)
        options |= {"user": member.service.user, "env": member.service.environment}
        options["volumes"] = [
            {"name": self._volumes[mount.source].result().name, "path": mount.target, "read_only": mount.read_only}
            for mount in member.shared
        ]
        if member.has_internet:
            options["network"] = network
        if member.hostnames:
            options |= {"group": self.name, "hostnames": member.hostnames}
        try:
            sandbox = await self._client.sandboxes.create(**options)
        except InvalidRequestError as error:
            raise ComposeError(f"services.{member.name}: {error}") from error
        self.machines[member.name] = Machine(member, sandbox, image.workdir)
        await self.machines[member.name].lay_out_files()

    async def _start_processes(self, images: Mapping[str, types.Image]) -> None:
        started = {name: asyncio.Event() for name in self.machines}
        healthy = {name: asyncio.Event() for name in self.machines}

        async def start(member: Member) -> None:
            machine = self.machines[member.name]
            argv = await self._images.argv(self._client, images[member.name], member)
            for other, dependency in member.depends_on.items():
                await (healthy if dependency.condition == "service_healthy" else started)[other].wait()
                if dependency.condition == "service_completed_successfully":
                    await self.machines[other].wait_until_complete()
            await machine.start_process(argv)
            started[member.name].set()
            await machine.wait_until_healthy()
            healthy[member.name].set()

        await _together(map(start, self._plan.members))
        await _together(machine.check_process() for machine in self.machines.values())


async def _together(jobs: Iterable[Coroutine[Any, Any, None]]) -> None:
    """Like a task group, but raises the first failure itself, since harnesses go by an exception's type."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        for finished in asyncio.as_completed(tasks):
            await finished
    finally:
        for task in tasks:
            task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.gather(*tasks, return_exceptions=True)
