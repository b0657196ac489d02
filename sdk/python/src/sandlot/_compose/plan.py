"""Decides how a Compose project maps to sandboxes, a group and volumes, and refuses one that does not."""

import graphlib
import itertools
import math
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from .errors import ComposeError
from .schema import Dependency, Mount, Project, Service

DEFAULT_VOLUME_MIB = 1024


@dataclass
class Member:
    """One service, which becomes one sandbox."""

    name: str
    service: Service
    depends_on: dict[str, Dependency]
    # Empty if it is on no network, and so not in the group.
    hostnames: list[str]
    has_internet: bool
    cpus: int | None
    memory_mib: int | None
    # Only these need a Sandlot volume. One that a single service writes to is a directory of its own disk.
    shared: list[Mount]
    private: list[Mount]
    # Bind mounts, with their sources on this machine.
    copies: list[tuple[Path, Mount]]


@dataclass
class Plan:
    directory: Path
    # Each comes after those that it depends on.
    members: list[Member]
    # The sizes of the shared volumes.
    volume_gib: dict[str, int]


def make_plan(project: Project, directory: Path) -> Plan:
    directory = directory.resolve()
    _check_networks(project)
    mounts = [mount for service in project.services.values() for mount in service.volumes.values()]
    uses = Counter(mount.source for mount in mounts)
    read_only = {mount.source for mount in mounts if mount.read_only}
    shared = {
        name: math.ceil((volume.driver_opts.size or DEFAULT_VOLUME_MIB) / 1024)
        for name, volume in project.volumes.items()
        if uses[name] > 1 or name in read_only
    }
    members = {name: _member(name, project, directory, shared) for name in project.services}
    _check_copies(list(members.values()))
    try:
        order = graphlib.TopologicalSorter({name: member.depends_on for name, member in members.items()})
        return Plan(directory, [members[name] for name in order.static_order()], shared)
    except graphlib.CycleError as error:
        raise ComposeError(f"depends_on: these services wait for each other: {', '.join(error.args[1][1:])}") from None


def _networks(service: Service) -> set[str]:
    return set() if service.network_mode else set(service.networks) or {"default"}


def _check_networks(project: Project) -> None:
    """Every member of a group reaches every other, so a file that keeps two apart cannot be honoured."""
    joined = {name: networks for name, service in project.services.items() if (networks := _networks(service))}
    for name, networks in joined.items():
        if unknown := networks - {"default", *project.networks}:
            raise ComposeError(f"services.{name}.networks: {min(unknown)} is not declared under networks")
    for first, second in itertools.combinations(joined, 2):
        if not joined[first] & joined[second]:
            raise ComposeError(
                f"services.{second}.networks: Sandlot cannot keep it apart from {first}, as the networks ask"
            )


def _member(name: str, project: Project, directory: Path, shared: Container[str | None]) -> Member:
    service = project.services[name]
    if not service.image and not service.build:
        raise ComposeError(f"services.{name}: give image or build")
    networks = _networks(service)
    internal = {each for each, network in project.networks.items() if network.internal}
    limits, reservations = service.deploy.resources.limits, service.deploy.resources.reservations
    cpus = service.cpus or limits.cpus or reservations.cpus
    memory = service.mem_limit or limits.memory
    member = Member(
        name=name,
        service=service,
        depends_on=_dependencies(name, project),
        hostnames=_hostnames(name, project) if networks else [],
        has_internet=service.network_mode == "bridge" or bool(networks - internal),
        cpus=math.ceil(cpus) if cpus else None,
        memory_mib=math.ceil(memory) if memory else None,
        shared=[],
        private=[],
        copies=[],
    )
    key = f"services.{name}.volumes"
    for mount in sorted(service.volumes.values(), key=lambda mount: mount.target):
        if any(mount.source == other.source for other in member.shared):
            raise ComposeError(f"{key}: Sandlot cannot mount the volume {mount.source} twice in one service")
        elif mount.source in shared:
            member.shared.append(mount)
        elif mount.source in project.volumes or (mount.type == "volume" and not mount.source):
            member.private.append(mount)
        elif mount.type == "bind" and mount.source:
            member.copies.append((_bind_source(mount.source, directory, key), mount))
        else:
            raise ComposeError(f"{key}: {mount.source} is not declared under volumes")
    for outer, inner in itertools.product(member.shared, service.volumes.values()):
        if PurePosixPath(outer.target) in PurePosixPath(inner.target).parents:
            raise ComposeError(f"{key}: Sandlot cannot mount {inner.target} inside the shared volume {outer.source}")
    return member


def _dependencies(name: str, project: Project) -> dict[str, Dependency]:
    service = project.services[name]
    dependencies = {link.partition(":")[0]: Dependency() for link in service.links} | service.depends_on
    for other, dependency in dependencies.items():
        key = f"services.{name}.depends_on.{other}"
        if other not in project.services:
            raise ComposeError(f"{key}: there is no such service")
        if dependency.condition == "service_healthy" and not project.services[other].healthcheck.argv:
            raise ComposeError(f"{key}: give {other} a healthcheck in this file; Sandlot does not keep an image's")
    return dependencies


def _hostnames(name: str, project: Project) -> list[str]:
    service = project.services[name]
    links = [link.partition(":") for other in project.services.values() for link in other.links]
    names = [name, service.hostname, service.container_name]
    names += [alias for membership in service.networks.values() for alias in membership.aliases]
    names += [alias for target, _, alias in links if target == name]
    return list(dict.fromkeys(each.lower() for each in names if each))


def _bind_source(source: str, directory: Path, key: str) -> Path:
    path = (directory / source).resolve()
    is_tasks_own = path.is_relative_to(directory) if source.startswith("/") else not source.startswith("~")
    if not is_tasks_own or (path.exists() and not path.is_file() and not path.is_dir()):
        raise ComposeError(f"{key}: Sandlot cannot mount {source} from this machine; it only copies the task's files")
    return path


def _check_copies(members: list[Member]) -> None:
    """Each service gets a copy of a bind mount, so none would see what another writes there.

    A single file is let through, since it is nearly always a script or a setting that nobody writes.
    """
    for writer, other in itertools.permutations(members, 2):
        for (written, mount), (seen, _) in itertools.product(writer.copies, other.copies):
            overlap = written.is_relative_to(seen) or seen.is_relative_to(written)
            if overlap and not mount.read_only and not written.is_file():
                raise ComposeError(
                    f"services.{writer.name}.volumes: Sandlot cannot share {mount.source} with {other.name}; "
                    "use a named volume, or mount it with :ro"
                )
