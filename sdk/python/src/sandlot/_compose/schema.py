"""The Compose keys that Sandlot honours, in their long forms. Any other key is refused."""

import re
import shlex
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = r"(\d+(?:\.\d+)?)(us|ms|s|m|h)"


def _seconds(text: Any) -> float:
    if not re.fullmatch(f"0|(?:{_DURATION_PART})+", str(text)):
        raise ValueError("expected a duration such as 1m30s")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION_PART, text))


def _mebibytes(text: Any) -> float | None:
    if not text:
        return None
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)i?b?", str(text).lower())
    if not found:
        raise ValueError("expected a size such as 512m")
    return float(found[1]) * 1024.0 ** (["", "k", "m", "g", "t"].index(found[2]) - 2)


Seconds = Annotated[float, BeforeValidator(_seconds)]
# These two are often a variable that is not set, which means no limit.
Mebibytes = Annotated[float | None, BeforeValidator(_mebibytes)]
Cpus = Annotated[float | None, BeforeValidator(lambda text: text or None)]
Argv = Annotated[list[str], BeforeValidator(lambda words: shlex.split(words) if isinstance(words, str) else words)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid")
    # Keys that change nothing that a program in a sandbox relies on.
    without_effect: ClassVar[set[str]] = set()

    @model_validator(mode="before")
    @classmethod
    def _drop_keys_without_effect(cls, section: Any) -> Any:
        if not isinstance(section, dict):
            return {} if section is None else section
        return {
            key: value
            for key, value in section.items()
            if value is not None and key not in cls.without_effect and not key.startswith("x-")
        }


class Build(Section):
    without_effect = {"cache_from", "cache_to", "labels", "pull", "tags"}

    context: str = "."
    dockerfile: str = "Dockerfile"
    args: dict[str, str] = {}
    target: str | None = None
    no_cache: bool = False


class Healthcheck(Section):
    test: list[str] | str = []
    interval: Seconds = 30
    timeout: Seconds = 30
    start_period: Seconds = 0
    start_interval: Seconds = 5
    retries: int = Field(default=3, ge=1)
    disable: bool = False

    @property
    def argv(self) -> list[str] | None:
        kind, *words = ["CMD-SHELL", self.test] if isinstance(self.test, str) else self.test or ["NONE"]
        if self.disable or kind == "NONE":
            return None
        return words if kind == "CMD" else ["/bin/sh", "-c", " ".join(words)]

    @model_validator(mode="after")
    def _check_test(self) -> "Healthcheck":
        if isinstance(self.test, list) and self.test[:1] not in ([], ["NONE"], ["CMD"], ["CMD-SHELL"]):
            raise ValueError("test must begin with CMD, CMD-SHELL or NONE")
        return self


class Dependency(Section):
    without_effect = {"restart"}

    condition: Literal["service_started", "service_healthy", "service_completed_successfully"] = "service_started"
    required: Literal["true"] = "true"


class BindOptions(Section):
    without_effect = {"create_host_path", "selinux"}


class VolumeOptions(Section):
    nocopy: bool = False


class Mount(Section):
    without_effect = {"consistency"}

    type: Literal["volume", "bind"]
    source: str | None = None
    target: str = Field(pattern="^/.")
    read_only: bool = False
    bind: BindOptions = BindOptions()
    volume: VolumeOptions = VolumeOptions()


class Membership(Section):
    aliases: list[str] = []


class Amounts(Section):
    cpus: Cpus = None
    memory: Mebibytes = None


class Resources(Section):
    limits: Amounts = Amounts()
    reservations: Amounts = Amounts()


class Deploy(Section):
    replicas: Literal["1"] = "1"
    resources: Resources = Resources()


class Service(Section):
    without_effect = {"expose", "init", "labels", "logging", "ports", "pull_policy", "tty"}
    without_effect |= {"stop_grace_period", "stop_signal"}

    image: str | None = None
    build: Build | None = None
    platform: Literal["linux/amd64", "linux/x86_64"] = "linux/amd64"
    entrypoint: Argv | None = None
    command: Argv | None = None
    restart: Literal["no", "false", "always", "unless-stopped", "on-failure"] = "no"
    stdin_open: bool = False
    environment: dict[str, str] = {}
    user: str | None = None
    working_dir: str | None = None
    healthcheck: Healthcheck = Healthcheck()
    depends_on: dict[str, Dependency] = {}
    # By target, which is how files are merged.
    volumes: dict[str, Mount] = {}
    network_mode: Literal["none", "bridge"] | None = None
    networks: dict[str, Membership] = {}
    hostname: str | None = None
    container_name: str | None = None
    links: list[str] = []
    cpus: Cpus = None
    mem_limit: Mebibytes = None
    deploy: Deploy = Deploy()
    privileged: Literal["false"] = "false"
    is_default: bool = False

    @model_validator(mode="before")
    @classmethod
    def _keep_inspects_default(cls, section: Any) -> Any:
        if isinstance(section, dict) and "x-default" in section:
            return {**section, "is_default": section["x-default"]}
        return section


class DriverOptions(Section):
    size: Mebibytes = None


class Volume(Section):
    without_effect = {"labels"}

    driver: Literal["local"] = "local"
    driver_opts: DriverOptions = DriverOptions()


class Network(Section):
    without_effect = {"attachable", "labels"}

    driver: Literal["bridge"] = "bridge"
    internal: bool = False


class Project(Section):
    without_effect = {"name", "version"}

    services: dict[str, Service] = Field(min_length=1)
    volumes: dict[str, Volume] = {}
    networks: dict[str, Network] = {}
