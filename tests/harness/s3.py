"""A real S3 server, SeaweedFS, in a folder of its own and with one bucket."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from harness.relay import unused_ports
from harness.waiting import until

# Where scripts/setup puts it.
WEED = shutil.which("weed", path=f"{os.environ['PATH']}:/var/cache/sandlot-dev/conda/bin")
MISSING = "it needs SeaweedFS's `weed`, which scripts/setup installs where there is micromamba"
REGION = "us-east-1"
PARTS = ["s3", "master", "volume", "filer"]


class S3:
    """S3 is served at `address`. SeaweedFS's other parts stay on loopback."""

    bucket = "sandlot"

    def __init__(self, address="127.0.0.1"):
        assert WEED, MISSING
        self.folder = Path(tempfile.mkdtemp(prefix="sandlot-s3-"))
        self.access_key, self.secret_key = secrets.token_hex(8), secrets.token_hex(16)
        credentials = [{"accessKey": self.access_key, "secretKey": self.secret_key}]
        identity = {"name": "sandlot", "credentials": credentials, "actions": ["Admin"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

        listeners = [f"{part}.port{kind}" for part in PARTS for kind in ("", ".grpc")]
        flags = dict(zip(listeners, unused_ports(len(listeners)), strict=True))
        self.port = flags["s3.port"]
        # No flag moves these into its folder.
        self._sockets = [Path(f"/tmp/seaweedfs-{part}-grpc-{flags[f'{part}.port.grpc']}.sock") for part in PARTS]
        self.url = f"http://{address}:{self.port}"
        flags |= {"dir": self.folder, "ip": "127.0.0.1", "s3.ip.bind": address, "s3.port.iceberg": 0}
        flags |= {"s3": "true", "s3.config": "s3.json", "master.telemetry": "false"}
        flags |= {"s3.localSocket": self.folder / "s3.sock", "filer.localSocket": self.folder / "filer.sock"}
        # By default it stops writing when the disk is 99% full, and a bucket wants more volumes than there are.
        flags |= {"volume.minFreeSpace": "0", "volume.max": 64}
        self._command = [WEED, "server", *(f"-{name}={value}" for name, value in flags.items())]
        try:
            self.start()
        except BaseException:
            self.close()
            raise

    def start(self):
        with (self.folder / "log").open("w") as log:
            output = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen(self._command, cwd=self.folder, **output)
        until(self._takes_objects, lambda: f"SeaweedFS to start:\n{self.log()}")

    def crash(self):
        self.process.kill()
        self.process.wait()
        for path in self._sockets:
            path.unlink(missing_ok=True)

    def _takes_objects(self):
        assert self.process.poll() is None, self.log()
        self._request("PUT", "")
        return self._request("PUT", "/probe", "--data", "probe") is not None and self._request("DELETE", "/probe") == ""

    def _request(self, method, path, *options):
        """The reply, or None if it failed."""
        signed = ["--aws-sigv4", f"aws:amz:{REGION}:s3", "--user", f"{self.access_key}:{self.secret_key}"]
        signed += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        command = ["curl", "-sf", "--noproxy", "*", "--max-time", "60", "-X", method, *signed, *options]
        done = subprocess.run([*command, f"{self.url}/{self.bucket}{path}"], capture_output=True, text=True)
        return done.stdout if done.returncode == 0 else None

    def environment(self, url=None):
        """What a client needs. `url` is where it finds the server, if that is by another way."""
        keys = {"AWS_ACCESS_KEY_ID": self.access_key, "AWS_SECRET_ACCESS_KEY": self.secret_key}
        return {"AWS_ENDPOINT": url or self.url, "AWS_REGION": REGION, "AWS_ALLOW_HTTP": "true", **keys}

    def keys(self):
        """The names of the bucket's objects."""
        listing = ElementTree.fromstring(self._request("GET", "?list-type=2"))
        assert listing.findtext("{*}IsTruncated") == "false", "more objects than one page holds"
        return {key.text for key in listing.iterfind("{*}Contents/{*}Key")}

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def close(self):
        self.crash()
        shutil.rmtree(self.folder)
