"""What images cost that share their layers: disk, builds, and reading through a deep stack."""

import io
import os
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.results import Row, in_turns, seconds
from benchmarks.server import Server, serving
from benchmarks.vms import name_of, require_kvm

IMAGES = 100
RUNS = 15
EXTRA_STEPS = 10
DEPTH = 20
# So large that no layer is merged before the guest's limit calls for it.
LAYER_BYTES = 17 << 20
IMPORT = ["python", "-c", "import pip._internal.commands.install"]


def _post(server: Server, path: str, body: bytes) -> None:
    status, reply = server.send("POST", path, body, {"authorization": f"Bearer {server.key}"})
    if status >= 300:
        raise RuntimeError(f"POST {path}: {status} {reply!r}")


def _build(server: Server, name: str, steps: list[str], content: bytes = b"") -> None:
    """The context's one file is `file`."""
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for path, data in [("Dockerfile", "\n".join(steps).encode()), ("file", content)]:
            info = tarfile.TarInfo(path)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    _post(server, f"/v1/images/build?name={name}", context.getvalue())


def _create(server: Server) -> float:
    made = []
    taken = seconds(lambda: made.append(server.create()))
    server.destroy(made[0])
    return taken


def _build_and_run(server: Server, name: str) -> float:
    made = []

    def work() -> None:
        _build(server, name, ["FROM default", "COPY file /usr/local/share/task"], os.urandom(24).hex().encode())
        made.append(server.create(image=name))
        server.run(made[0], ["cat", "/usr/local/share/task"])

    taken = seconds(work)
    server.destroy(made[0])
    return taken


def _further_step(server: Server) -> float:
    def build(count: int) -> float:
        # The variable keeps the steps out of the cache.
        steps = ["FROM default", f"ENV ROUND={os.urandom(8).hex()}", *["RUN true"] * count]
        return seconds(lambda: _build(server, "steps", steps))

    return (build(1 + EXTRA_STEPS) - build(1)) / EXTRA_STEPS


def _disk_bytes(server: Server) -> float:
    """The data directory has a link to the default image, or a copy, and `du` counts each file once."""
    return float(subprocess.check_output(["du", "-s", "--block-size=1", server.data_dir]).split()[0])


def _imports(server: Server) -> list[list[float]]:
    """Every layer has the directories that Python searches, so each look-up passes through all of them."""
    places = "/usr/lib/python3/dist-packages/pip/_internal /usr/lib/python3.*/ /usr/lib/*-linux-gnu /usr/bin"
    step = "RUN yes {0} | head -c {1} >/layer-{0} && for place in {2}; do touch $place/layer-{0}; done"
    steps = [step.format(number, LAYER_BYTES, places) for number in range(1, DEPTH)]
    _build(server, "deep", ["FROM default", "USER root", *steps])
    _build(server, "flat", ["FROM scratch", "COPY --from=deep / /"])
    deep, flat = (server.create(image=image) for image in ("deep", "flat"))
    return in_turns(
        2 * RUNS, lambda: seconds(lambda: server.run(deep, IMPORT)), lambda: seconds(lambda: server.run(flat, IMPORT))
    )


def on_backend(backend: str, scratch: Path) -> Iterator[Row]:
    require_kvm(backend, scratch)
    with serving(scratch, backend) as server:
        label = name_of(backend, server)
        _create(server)
        base, names = _disk_bytes(server), (f"task-{number}" for number in range(IMAGES))
        built, creates = in_turns(IMAGES - 1, lambda: _build_and_run(server, next(names)), lambda: _create(server))
        measure = f"{label}: disk for {IMAGES} images that each add a file, all started once"
        yield Row(measure, [_disk_bytes(server)], "The base alone", [base], 1.5, "MiB")
        yield Row(f"{label}: build one of them, and run a command", built, "A create with no pool", creates, 6)
        steps, creates = in_turns(RUNS // 3, lambda: _further_step(server), lambda: _create(server))
        yield Row(f"{label}: each further `RUN true`", steps, "A create with no pool", creates, 0.5)
        deep, flat = _imports(server)
        yield Row(f"{label}: Python imports pip, {DEPTH} layers deep", deep, "The same tree in one layer", flat, 1.15)
