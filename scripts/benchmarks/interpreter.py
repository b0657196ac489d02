"""A new sandbox's first `import pandas` in the warm kernel, beside the same in a new Python of the same image."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.results import Row, in_turns, seconds
from benchmarks.server import serving

RUNS = 10
CODE = "import pandas"


def on_gvisor(scratch: Path) -> Iterator[Row]:
    with serving(scratch, "gvisor") as server:

        def cell(sandbox: str) -> None:
            if error := server.call("POST", f"/v1/sandboxes/{sandbox}/code", code=CODE)["error"]:
                raise RuntimeError(f"{CODE}: {error}")

        def first(is_warm: bool) -> float:
            sandbox = server.create(image="interpreter")
            server.settle()
            taken = seconds(lambda: cell(sandbox) if is_warm else server.run(sandbox, ["python3", "-c", CODE]))
            server.destroy(sandbox)
            return taken

        ours, baseline = in_turns(RUNS, lambda: first(True), lambda: first(False))
        yield Row(f"gVisor: a first cell of `{CODE}`", ours, "The same in a new `python3`", baseline, 0.2)
