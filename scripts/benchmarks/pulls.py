"""From a reference to a sandbox's first command, beside the usual tools for fetching and unpacking."""

import contextlib
import functools
import json
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from benchmarks.results import Row, seconds
from benchmarks.server import CACHE_DIR, Server, serving

SAMPLES = 3
SKOPEO = ["skopeo", "--insecure-policy", "copy", "--quiet"]


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


@contextlib.contextmanager
def _registry(folder: Path) -> Iterator[str]:
    folder.mkdir()
    storage = {"filesystem": {"rootdirectory": str(folder)}}
    (folder / "config").write_text(json.dumps({"version": "0.1", "storage": storage, "http": {"addr": "127.0.0.1:0"}}))
    command, log = ["docker-registry", "serve", str(folder / "config")], folder / "log"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            while not (ready := re.search(r"listening on ([\d.:]+)", log.read_text())):
                if process.poll() is not None:
                    raise RuntimeError(f"the registry did not start:\n{log.read_text()}")
                time.sleep(0.05)
            yield ready[1]
        finally:
            process.kill()


def _ours(server: Server, reference: str) -> float:
    began = time.perf_counter()
    server.call("POST", "/v1/images/pull", name=reference)
    sandbox = server.create(image=reference)
    server.run(sandbox, "true")
    took = time.perf_counter() - began
    server.destroy(sandbox)
    server.call("DELETE", f"/v1/images/{quote(reference, safe='')}")
    return took


def _theirs(folder: Path, reference: str) -> None:
    folder.mkdir()
    _run(*SKOPEO, "--src-tls-verify=false", f"docker://{reference}", f"oci:{folder}/layout:it")
    _run("umoci", "unpack", "--image", f"{folder}/layout:it", folder / "bundle")


def on_gvisor(scratch: Path) -> Iterator[Row]:
    """The image is the default one's Debian root, as one gzip layer."""
    with _registry(scratch / "registry") as host, serving(scratch, "gvisor", f"--allow-registry={host}") as server:
        source, reference = f"{scratch}/source:it", f"{host}/debian:13"
        _run("umoci", "init", "--layout", scratch / "source")
        _run("umoci", "new", "--image", source)
        _run("umoci", "raw", "add-layer", "--image", source, max(CACHE_DIR.glob("layers/debian-*.tar")))
        _run(*SKOPEO, "--dest-tls-verify=false", f"oci:{source}", f"docker://{reference}")
        ours, theirs = [], []
        for _ in range(SAMPLES):
            # So that neither waits for what the other left unwritten.
            _run("sync")
            ours.append(_ours(server, reference))
            _run("sync")
            theirs.append(seconds(functools.partial(_theirs, scratch / "unpacked", reference)))
            shutil.rmtree(scratch / "unpacked")
    yield Row("gVisor: pull, create and `true`", ours, "`skopeo copy` and `umoci unpack`", theirs, 1.5, "s")
