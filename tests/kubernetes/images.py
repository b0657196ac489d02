"""The cluster's container images, made without an engine or a registry.

Sandlot's is the last stage of packaging/Containerfile: its Debian, packages and command, and the binary under test.
"""

import hashlib
import io
import json
import re
import shutil
import tarfile

from harness.server import ROOT, binary

from .tools import KEPT, run

SANDLOT, PAUSE, TAG = "localhost/sandlot", "localhost/pause", "test"
CONTAINERFILE = (ROOT / "packaging/Containerfile").read_text()


def _stated(pattern):
    return re.search(f"^{pattern}$", CONTAINERFILE, re.MULTILINE)[1]


def base_layer():
    """The first call on a machine needs Debian's archive, and takes minutes."""
    suite, packages = _stated(r"FROM \S+/debian:(\w+)-slim"), ",".join(_stated('ARG PACKAGES="(.*)"').split())
    layer = KEPT / f"container-{suite}-{hashlib.sha256(packages.encode()).hexdigest()[:12]}.tar"
    if not layer.exists():
        draft = layer.with_suffix(".draft")
        slim = [f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in ("doc", "info", "locale", "man")]
        run("mmdebstrap", "--variant=apt", "--format=tar", f"--include={packages}", *slim, suite, draft, seconds=3600)
        draft.rename(layer)
    return layer


def write(folder):
    """Returns an archive of both images, for `ctr images import`."""
    program = _layer(folder / "sandlot.tar", binary(), _stated(r"COPY --from=build \S+ /(\S+)"))
    command = {"Entrypoint": json.loads(_stated("ENTRYPOINT (.*)")), "Cmd": json.loads(_stated("CMD (.*)"))}
    busybox = _layer(folder / "pause.tar", shutil.which("busybox"), "busybox")
    images = {
        SANDLOT: ([base_layer(), program], {**command, "Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin"]}),
        PAUSE: ([busybox], {"Entrypoint": ["/busybox", "sleep", "inf"]}),
    }
    with tarfile.open(folder / "images.tar", "w") as archive:
        manifest = [_add_image(archive, name, *parts) for name, parts in images.items()]
        _add_json(archive, "manifest.json", manifest)
    return folder / "images.tar"


def _layer(path, program, name):
    with tarfile.open(path, "w", dereference=True) as layer:
        layer.add(program, name)
    return path


def _add_image(archive, name, layers, config):
    digests = []
    for layer in layers:
        archive.add(layer, layer.name)
        with layer.open("rb") as contents:
            digests.append("sha256:" + hashlib.file_digest(contents, "sha256").hexdigest())
    described = {"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers", "diff_ids": digests}}
    file = name.replace("/", "-") + ".json"
    _add_json(archive, file, {**described, "config": config})
    return {"Config": file, "RepoTags": [f"{name}:{TAG}"], "Layers": [layer.name for layer in layers]}


def _add_json(archive, name, value):
    contents, entry = json.dumps(value).encode(), tarfile.TarInfo(name)
    entry.size = len(contents)
    archive.addfile(entry, io.BytesIO(contents))
