"""Reads Compose files: expands their variables, spells out the short forms, merges them and checks the keys."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from dotenv.parser import parse_stream
from pydantic import ValidationError

from .errors import ComposeError
from .schema import Project
from .variables import expand_all

Document = dict[str, Any]


class _Loader(yaml.SafeLoader):
    """Leaves scalars as they were typed. PyYAML would read `no` as false, `3.10` as 3.1 and `22:22` as 1342."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def read(sources: Sequence[Path | Document], directory: Path, variables: Mapping[str, str]) -> Project:
    """Later sources are laid over earlier ones. Paths in all of them start at `directory`."""
    variables = {**_read_env_file(directory / ".env", variables), **variables}
    merged: Document = {}
    for source in sources:
        document = expand_all(_load(source) if isinstance(source, Path) else source, variables)
        for name, service in _mapping(document.get("services"), "services").items():
            _spell_out(_mapping(service, f"services.{name}"), f"services.{name}", directory, variables)
        merged = _merge(merged, document)
    try:
        return Project.model_validate(merged)
    except ValidationError as error:
        raise ComposeError("; ".join(map(_describe, error.errors()))) from None


def _describe(error: Mapping[str, Any]) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        return f"{key}: Sandlot does not support this key"
    if error["type"] == "literal_error":
        return f"{key}: Sandlot does not support {error['input']!r}, only {error['ctx']['expected']}"
    return f"{key}: {error['msg']}"


def _load(path: Path) -> Document:
    try:
        # From bytes, PyYAML handles a byte order mark itself.
        with path.open("rb") as file:
            return _mapping(yaml.load(file, _Loader), str(path))
    except yaml.YAMLError as error:
        raise ComposeError(str(error)) from None


def _read_env_file(path: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Expands variables by Compose's rules, which are not python-dotenv's."""
    values: dict[str, str] = {}
    if not path.is_file():
        return values
    with path.open(encoding="utf-8-sig") as file:
        for name, value, original, is_malformed in parse_stream(file):
            place = f"{path}, line {original.line}"
            if is_malformed:
                raise ComposeError(f"{place}: expected NAME=VALUE")
            if name and value is not None:
                is_literal = original.string.partition("=")[2].lstrip().startswith("'")
                values[name] = value if is_literal else expand_all(value, {**values, **variables}, place)
            elif name and name in variables:
                values[name] = variables[name]
    return values


def _mapping(value: Any, key: str) -> Document:
    if not isinstance(value, dict | None):
        raise ComposeError(f"{key}: expected a mapping")
    return {} if value is None else value


def _by_name(value: Any, key: str, entry: Callable[[str], tuple[str, Any]] = lambda name: (name, {})) -> Document:
    """Many keys take a list of strings as short for a mapping."""
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return dict(map(entry, value))
    return _mapping(value, key)


def _assignments(value: Any, key: str, variables: Mapping[str, str]) -> Document:
    """A name with no value takes that of the variable, or is left out."""

    def split(text: str) -> tuple[str, str | None]:
        name, equals, assigned = text.partition("=")
        return name, assigned if equals else None

    given = _by_name(value, key, split).items()
    return {
        name: variables[name] if each is None else each for name, each in given if each is not None or name in variables
    }


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _spell_out(service: Document, key: str, directory: Path, variables: Mapping[str, str]) -> None:
    environment: Document = {}
    for entry in _listed(service.pop("env_file", None)):
        options = entry if isinstance(entry, dict) else {"path": entry}
        path = directory / str(options.get("path"))
        if not path.is_file() and options.get("required") != "false":
            raise ComposeError(f"{key}.env_file: there is no file {path}")
        environment |= _read_env_file(path, variables)
    service["environment"] = environment | _assignments(service.get("environment"), f"{key}.environment", variables)
    for name in ("depends_on", "networks"):
        service[name] = _by_name(service.get(name), f"{key}.{name}")
    mounts = [_mount(entry, f"{key}.volumes") for entry in _listed(service.get("volumes"))]
    service["volumes"] = {str(mount.get("target")): mount for mount in mounts}
    build = service.get("build")
    if isinstance(build, str):
        service["build"] = {"context": build}
    elif isinstance(build, dict):
        build["args"] = _assignments(build.get("args"), f"{key}.build.args", variables)


def _mount(entry: Any, key: str) -> Document:
    if not isinstance(entry, str):
        return _mapping(entry, key)
    if ":" not in entry:
        return {"type": "volume", "target": entry}
    source, target, *rest = entry.split(":", 2)
    options = set(",".join(rest).split(",")) - {""}
    if not source or options - {"ro", "rw", "nocopy", "z", "Z", "cached", "delegated", "consistent"}:
        raise ComposeError(f"{key}: Sandlot does not support {entry!r}")
    return {
        "type": "bind" if source.startswith((".", "/", "~")) else "volume",
        "source": source,
        "target": target,
        "read_only": "ro" in options,
        "volume": {"nocopy": "nocopy" in options},
    }


def _merge(below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _merge(below.get(key), value) for key, value in above.items()}
    return below if above is None else above
