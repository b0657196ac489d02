"""MCP-Atlas's nine tools. Each answers with one JSON text whose `status` tells success from failure."""

import json
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tools import VENV, Tool, run

Reply = dict[str, Any]

# The setting that each type of environment needs.
SETTINGS = {"conda": "conda_name", "venv": "venv_path", "venv-uv": "uv_venv_path"}
FIND_PACKAGES = """
import importlib, json, sys
found = {}
for name in sys.argv[1:]:
    try:
        module = importlib.import_module(name)
        version, location = (getattr(module, key, None) for key in ("__version__", "__file__"))
        found[name] = {"installed": True, "version": version, "location": location}
    except Exception as error:
        found[name] = {"installed": False, "error": str(error)}
print("\\n" + json.dumps(found, default=str))
"""


class Executor:
    def __init__(self, storage: Path) -> None:
        self.storage = storage
        self.config = {"type": "venv", "venv_path": str(VENV)}

    def python(self) -> list[str]:
        place = self.config[SETTINGS[self.config["type"]]]
        return ["conda", "run", "-n", place, "python"] if self.config["type"] == "conda" else [f"{place}/bin/python"]

    def save(self, code: str, filename: str) -> Path:
        path = self.storage / f"{Path(filename).name.removesuffix('.py') or 'code'}_{secrets.token_hex(4)}.py"
        self.storage.mkdir(parents=True, exist_ok=True)
        path.write_text(code)
        return path

    def existing(self, file_path: str) -> Path:
        path = self.storage / file_path
        if not path.is_file():
            raise ValueError(f"File not found: {file_path}")
        return path

    def execute_code(self, code: str, filename: str = "") -> Reply:
        path = self.save(code, filename)
        return self.execute_code_file(str(path)) | {"generated_filename": path.name}

    def execute_code_file(self, file_path: str) -> Reply:
        argv = [*self.python(), "-u", str(self.existing(file_path))]
        done = run(argv, self.storage)
        if done.returncode != 0:
            error = f"Command failed: {' '.join(argv)}\n{done.stderr}"
            return {"status": "error", "error": error, "file_path": file_path}
        # As in the original, which the benchmark's scores rest on: even a warning displaces the output.
        status, output = ("error", done.stderr) if done.stderr else ("success", done.stdout)
        return {"status": status, "output": output, "file_path": file_path}

    def initialize_code_file(self, content: str, filename: str = "") -> Reply:
        path = self.save(content, filename)
        return {"message": "File initialized", "file_path": str(path), "filename": path.name}

    def append_to_code_file(self, file_path: str, content: str) -> Reply:
        with self.existing(file_path).open("a") as file:
            file.write(content)
        return {"message": "Content appended", "file_path": file_path}

    def read_code_file(self, file_path: str) -> Reply:
        return {"content": self.existing(file_path).read_text(errors="replace"), "file_path": file_path}

    def install_dependencies(self, packages: list[str]) -> Reply:
        if not packages:
            raise ValueError("No packages specified")
        done = run([*self.python(), "-m", "pip", "install", "--", *packages], self.storage)
        reply = {"env_type": self.config["type"]}
        if done.returncode != 0:
            return reply | {"status": "error", "error": done.stderr}
        return reply | {"installed_packages": packages, "output": done.stdout, "warnings": done.stderr}

    def check_installed_packages(self, packages: list[str]) -> Reply:
        if not packages:
            raise ValueError("No packages specified")
        done = run([*self.python(), "-c", FIND_PACKAGES, *packages], self.storage)
        if done.returncode != 0:
            raise ValueError(done.stderr)
        details = json.loads(done.stdout.splitlines()[-1])
        missing = [name for name, found in details.items() if not found["installed"]]
        return {
            "env_type": self.config["type"],
            "all_installed": not missing,
            "not_installed": missing,
            "package_details": details,
        }

    def configure_environment(self, **settings: str) -> Reply:
        needed = SETTINGS.get(settings["type"])
        if needed is None:
            raise ValueError(f"type must be one of {', '.join(SETTINGS)}")
        if not settings.get(needed):
            raise ValueError(f"{needed} is required when type is {settings['type']}")
        previous, self.config = self.config, self.config | settings
        return {"message": "Environment configuration updated", "previous": previous, "current": self.config}

    def get_environment_config(self) -> Reply:
        return {"config": self.config}


def tool(
    method: Callable[..., Reply],
    description: str,
    required: dict[str, tuple[str, str]],
    optional: dict[str, tuple[str, str]] | None = None,
) -> Tool:
    def reply(**arguments: Any) -> str:
        try:
            return json.dumps({"status": "success"} | method(**arguments), ensure_ascii=False)
        except (OSError, ValueError) as error:
            return json.dumps({"status": "error", "error": str(error)})

    return Tool(method.__name__, description, reply, required, optional or {})


def tools(storage: Path) -> list[Tool]:
    executor = Executor(storage)
    filename = {"filename": ("string", "A name for the file; a random suffix is added")}
    file_path = {"file_path": ("string", "The full path of the file")}
    return [
        tool(
            executor.execute_code,
            "Run a short piece of Python code. Build longer programs with initialize_code_file instead.",
            {"code": ("string", "The Python code to run")},
            filename,
        ),
        tool(
            executor.initialize_code_file,
            "Create a Python file, to be extended with append_to_code_file and run with execute_code_file.",
            {"content": ("string", "The file's first content")},
            filename,
        ),
        tool(
            executor.append_to_code_file,
            "Add code to the end of a Python file.",
            file_path | {"content": ("string", "The code to add")},
        ),
        tool(executor.execute_code_file, "Run a Python file.", file_path),
        tool(executor.read_code_file, "Read a Python file.", file_path),
        tool(
            executor.install_dependencies,
            "Install Python packages in the current environment.",
            {"packages": ("array", "The packages to install")},
        ),
        tool(
            executor.check_installed_packages,
            "Check which packages can be imported in the current environment.",
            {"packages": ("array", "The packages' import names")},
        ),
        tool(
            executor.configure_environment,
            "Choose the Python environment in which code runs.",
            {"type": ("string", "conda, venv or venv-uv")},
            {
                "conda_name": ("string", "The Conda environment's name, for conda"),
                "venv_path": ("string", "The virtual environment's path, for venv"),
                "uv_venv_path": ("string", "The uv virtual environment's path, for venv-uv"),
            },
        ),
        tool(executor.get_environment_config, "Show the Python environment in which code runs.", {}),
    ]
