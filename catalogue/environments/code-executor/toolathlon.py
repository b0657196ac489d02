"""Toolathlon's one tool, which answers in text under headings."""

import subprocess
import time
import uuid
from pathlib import Path

from tools import VENV, Tool, run

DEFAULT_SECONDS, MAX_SECONDS = 30, 120


def tools(workspace: Path) -> list[Tool]:
    def python_execute(code: str, filename: str = "", timeout: float = DEFAULT_SECONDS) -> str:
        if timeout <= 0:
            raise ValueError("timeout must be above 0")
        limit = min(timeout, MAX_SECONDS)
        script = workspace / ".python_tmp" / f"{Path(filename).name.removesuffix('.py') or uuid.uuid4()}.py"
        script.parent.mkdir(parents=True, exist_ok=True)
        script.write_text(code)
        started = time.monotonic()
        try:
            done = run([str(VENV / "bin/python"), str(script)], workspace, limit)
        except subprocess.TimeoutExpired:
            return f"=== EXECUTION TIMEOUT ===\nExecution timed out after {limit:g} seconds"
        sections = {
            "STDOUT": done.stdout.rstrip(),
            "STDERR": done.stderr.rstrip(),
            "EXECUTION INFO": f"Return code: {done.returncode}\n"
            f"Execution time: {time.monotonic() - started:.3f} seconds\n"
            f"Timeout limit: {limit:g} seconds",
        }
        return "\n".join(f"=== {heading} ===\n{text}" for heading, text in sections.items() if text)

    return [
        Tool(
            "python_execute",
            "Run Python code in the workspace. Returns its output, its return code and how long it took.",
            python_execute,
            {"code": ("string", "The Python code to run")},
            {
                "filename": ("string", "A name for the script's file; random if left out"),
                "timeout": ("number", f"Seconds to allow: {DEFAULT_SECONDS} by default, at most {MAX_SECONDS}"),
            },
        )
    ]
