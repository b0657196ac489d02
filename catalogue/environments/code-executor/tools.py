"""What both benchmarks' tools are made of."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

VENV = Path(os.environ.get("VIRTUAL_ENV") or Path(__file__).parent / "venv")
MAX_OUTPUT_BYTES = 1 << 20
PYTHON_TYPES: dict[str, type | tuple[type, ...]] = {"string": str, "number": (int, float), "array": list}


@dataclass
class Tool:
    """Each argument maps to its JSON type and description. Arrays hold strings."""

    name: str
    description: str
    run: Callable[..., str]
    required: dict[str, tuple[str, str]] = field(default_factory=dict)
    optional: dict[str, tuple[str, str]] = field(default_factory=dict)

    def describe(self) -> dict[str, Any]:
        properties = {
            name: {"type": kind, "description": text, **({"items": {"type": "string"}} if kind == "array" else {})}
            for name, (kind, text) in (self.required | self.optional).items()
        }
        schema = {"type": "object", "properties": properties, "required": list(self.required)}
        return {"name": self.name, "description": self.description, "inputSchema": schema}

    def call(self, arguments: object) -> str:
        if not isinstance(arguments, dict):
            raise ValueError("arguments must be an object")
        given = {}
        for name, (kind, _) in (self.required | self.optional).items():
            value = arguments.get(name)
            if value is None and name in self.optional:
                continue
            if not isinstance(value, PYTHON_TYPES[kind]):
                raise ValueError(f"{name} is required" if value is None else f"{name} must be of type {kind}")
            if isinstance(value, list) and not all(isinstance(item, str) for item in value):
                raise ValueError(f"{name} must hold strings")
            given[name] = value
        return self.run(**given)


def run(argv: list[str], cwd: Path, timeout: float | None = None) -> subprocess.CompletedProcess[str]:
    """Output goes to files, so that a child left in the background does not hold the call open."""
    cwd.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(
            argv, cwd=cwd, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, start_new_session=True
        )
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise
        return subprocess.CompletedProcess(argv, status, head(stdout), head(stderr))


def head(output: IO[bytes]) -> str:
    omitted = output.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES
    output.seek(0)
    text = output.read(MAX_OUTPUT_BYTES).decode(errors="replace")
    return f"{text}\n[{omitted} more bytes omitted]" if omitted > 0 else text
