"""Images made from nothing, and registries on loopback to hold them."""

import base64
import contextlib
import gzip
import hashlib
import http.client
import http.server
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
import threading
from pathlib import Path
from urllib.parse import quote

from harness.sandbox import ok
from harness.server import binary
from harness.waiting import until

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
USERNAME, PASSWORD = "alice", "s3cret"
HTPASSWD = "alice:$2b$04$wEQ1PX.xmrqwj3EKOJr11OUTJdXdSS3hhnZpl/rSFckaV9HqPu7Di"
DESCRIBE = """
find . ! -type d ! -type l -exec stat -c '%n %F %a %u:%g %h %s %Y %t:%T' {} +
find . -type d -exec stat -c '%n %a %u:%g' {} +
find . -type l -exec stat -c '%N %u:%g' {} +
find . -type f -exec sha256sum {} +
"""


def entry(path, content=b"", kind=tarfile.REGTYPE, **fields):
    """A member of a layer. `fields` are those of `tarfile.TarInfo`."""
    info = tarfile.TarInfo(path)
    content = content.encode() if isinstance(content, str) else content
    info.type, info.size, info.mtime = kind, len(content), 1_600_000_000
    info.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    for name, value in fields.items():
        setattr(info, name, value)
    return info, content


def folder(path, **fields):
    return entry(path, kind=tarfile.DIRTYPE, **fields)


def symlink(path, target):
    return entry(path, kind=tarfile.SYMTYPE, linkname=target)


def layer(*entries):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return output.getvalue()


def busybox_binary():
    return Path(shutil.which("busybox")).read_bytes()


def busybox():
    applets = subprocess.run(["busybox", "--list"], capture_output=True, text=True, check=True).stdout.split()
    return layer(
        folder("bin"),
        entry("bin/busybox", busybox_binary(), mode=0o755),
        *(symlink(f"bin/{name}", "busybox") for name in applets if name != "busybox"),
        entry("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1234:2345::/home/app:/bin/sh\n"),
        entry("etc/group", "root:x:0:\napp:x:2345:\nstaff:x:50:\n"),
    )


def digest_of(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


class Layout:
    """An OCI image layout that holds one image or index."""

    def __init__(self, path):
        self.path = path
        (path / "blobs/sha256").mkdir(parents=True)
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def blob(self, media_type, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        (self.path / "blobs" / digest_of(content).replace(":", "/")).write_bytes(content)
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}

    def image(self, layers, architecture="amd64", **config):
        """A layer is a tar, or gzip that is taken as it is."""
        platform = {"os": "linux", "architecture": architecture}
        packed = [each if each.startswith(b"\x1f\x8b") else gzip.compress(each, 1, mtime=0) for each in layers]
        rootfs = {"type": "layers", "diff_ids": [digest_of(each) for each in layers]}
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self.blob(
                "application/vnd.oci.image.config.v1+json", {**platform, "config": config, "rootfs": rootfs}
            ),
            "layers": [self.blob("application/vnd.oci.image.layer.v1.tar+gzip", each) for each in packed],
        }
        return {**self.blob(MANIFEST, manifest), "platform": platform}

    def index(self, *images):
        return self.blob(INDEX, {"schemaVersion": 2, "mediaType": INDEX, "manifests": images})

    def seal(self, top):
        top = {name: value for name, value in top.items() if name != "platform"}
        top["annotations"] = {"org.opencontainers.image.ref.name": "it"}
        (self.path / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [top]}))
        return self

    def of(self, *layers, **config):
        return self.seal(self.image(layers, **config))

    def copy(self, destination, *options):
        command = ["skopeo", "--insecure-policy", "copy", "--quiet", *options, f"oci:{self.path}:it", destination]
        subprocess.run(command, check=True)

    def tar(self):
        return subprocess.run(["tar", "-C", self.path, "-c", "."], capture_output=True, check=True).stdout


class Registry:
    """Debian's docker-registry."""

    def __init__(self, path, private=False):
        self.path, self.log_file = path, path / "log"
        config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(path)}}}
        config["http"] = {"addr": "127.0.0.1:0", "secret": "test"}
        if private:
            (path / "htpasswd").write_text(HTPASSWD)
            config["auth"] = {"htpasswd": {"realm": "test", "path": str(path / "htpasswd")}}
        (path / "config.yml").write_text(json.dumps(config))
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(["docker-registry", "serve", path / "config.yml"], stdout=log, stderr=log)
        self.host = until(lambda: re.search(r"listening on ([\d.:]+)", self.log_file.read_text()), "the registry")[1]

    def push(self, layout, name, *options):
        login = f"--dest-creds={USERNAME}:{PASSWORD}"
        layout.copy(f"docker://{self.host}/{name}", "--all", "--dest-tls-verify=false", login, *options)
        return f"{self.host}/{name}"

    def blob_file(self, digest):
        name = digest.removeprefix("sha256:")
        return self.path / "docker/registry/v2/blobs/sha256" / name[:2] / name / "data"

    def close(self):
        self.process.kill()
        self.process.wait()


class Front:
    """Stands before a registry and records what it is asked. `rule(request)` returns True if it answered itself."""

    def __init__(self, registry):
        front = self
        self.reset()

        class Request(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                front.seen.append(self)
                with contextlib.suppress(ConnectionError):
                    if not front.rule(self):
                        self.answer(*self.upstream())

            def upstream(self):
                passed = {name: self.headers[name] for name in ["Accept", "Range"] if name in self.headers}
                with contextlib.closing(http.client.HTTPConnection(registry.host)) as connection:
                    connection.request("GET", self.path, headers=passed)
                    reply = connection.getresponse()
                    return reply.status, reply.read()

            def answer(self, status, body=b"", **headers):
                self.send_response(status)
                for name, value in {"content_length": len(body), **headers}.items():
                    self.send_header(name.replace("_", "-"), str(value))
                self.end_headers()
                self.wfile.write(body)
                return True

            def has_password(self):
                expected = "Basic " + base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
                return self.headers["Authorization"] == expected

            def log_message(self, *_):
                pass

        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Request)
        self.host = f"127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def reset(self):
        self.seen, self.rule = [], lambda request: False

    def close(self):
        self.server.shutdown()
        self.server.server_close()


def cli(server, *arguments, check=True, **options):
    env = {**os.environ, "SANDLOT_URL": server.url, "SANDLOT_API_KEY": server.key}
    done = subprocess.run([binary(), *arguments], env=env, capture_output=True, text=True, **options)
    assert (done.returncode == 0) == check, done
    return done


def route(name):
    return f"/images/{quote(name, safe='')}"


def load(api, layout, name):
    return ok(api.post("/images/import", params={"name": name}, content=layout.tar()))["data"][0]


def write(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def build(api, dockerfile, *entries, **params):
    context = layer(entry("Dockerfile", dockerfile), *entries)
    return api.post("/images/build", params={"name": "built", **params}, content=context)


def files_of(api, name):
    """The entries of an image by their paths, each with its content."""
    with tarfile.open(fileobj=io.BytesIO(api.get(route(name) + "/archive").content)) as archive:
        [only] = json.load(archive.extractfile("manifest.json"))[0]["Layers"]
        with tarfile.open(fileobj=archive.extractfile(only)) as root:
            return {each.name: (each, root.extractfile(each).read() if each.isreg() else None) for each in root}


def refusal(response, status):
    return ok(response, status)["error"]["message"]


def stored(server):
    """The images in the data folder, and anything half made."""
    return {path.name for path in (server.data_dir / "images").iterdir()} - {"steps"}


def stored_for_good(server):
    """The same, once those without a name are pruned, which a shared server would remove at a time of its own."""
    ok(server.api.post("/images/prune"))
    return stored(server)


def tenant(server, name, **fields):
    return server.client(ok(server.api.post("/admin/accounts", json={"name": name, "credit_usd": 5, **fields}))["key"])
