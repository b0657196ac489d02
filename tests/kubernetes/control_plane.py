"""etcd, the API server, the controllers and the scheduler, as plain processes."""

import contextlib
import json
import secrets

from harness import until

from . import network
from .tools import PROGRAMS, flags, run, spawn, tails

URL = f"https://{network.HUB}:6443"
ETCD = "http://127.0.0.1:2379"


class ControlPlane:
    """Its parts and the hosts all act as the administrator. Pods have only what RBAC grants them."""

    def __init__(self, folder):
        self.folder = folder
        self.kubeconfig = folder / "kubeconfig"
        # The API server makes it, with its authority's certificate after its own.
        self.certificate = folder / "apiserver.crt"
        self.token = secrets.token_hex(16)
        self._processes = []

    def start(self):
        self.folder.mkdir()
        signing_key, tokens = self.folder / "accounts.key", self.folder / "tokens.csv"
        run("openssl", "ecparam", "-genkey", "-name", "prime256v1", "-noout", "-out", signing_key)
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        self._write_kubeconfig()
        self._spawn("etcd", {"data-dir": self.folder / "etcd"})
        server = {"etcd-servers": ETCD, "cert-dir": self.folder, "service-cluster-ip-range": network.SERVICES}
        server |= {"bind-address": network.HUB, "advertise-address": network.HUB, "allow-privileged": "true"}
        server |= {"token-auth-file": tokens, "authorization-mode": "RBAC", "service-account-issuer": URL}
        server |= {"service-account-key-file": signing_key, "service-account-signing-key-file": signing_key}
        self._spawn("kube-apiserver", server)
        until(self._is_ready, lambda: f"Kubernetes to start:\n{self.logs()}", 300)
        client = {"kubeconfig": self.kubeconfig, "leader-elect": "false", "secure-port": 0}
        self._spawn("kube-controller-manager", {**client, "root-ca-file": self.certificate, **self._no_plugins()})
        self._spawn("kube-scheduler", client)

    def _no_plugins(self):
        # By default it makes this folder under /usr.
        return {"flex-volume-plugin-dir": self.folder / "plugins"}

    def _write_kubeconfig(self):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {"server": URL, "certificate-authority": str(self.certificate)}}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))

    def _spawn(self, program, values):
        self._processes.append(spawn(self.folder / f"{program}.log", PROGRAMS / program, *flags(values)))

    def _is_ready(self):
        assert all(process.poll() is None for process in self._processes), self.logs()
        with contextlib.suppress(AssertionError):
            signed = ["--cacert", self.certificate, "--oauth2-bearer", self.token]
            return run("curl", "-sf", "--max-time", 10, *signed, f"{URL}/readyz") == "ok"

    def kubectl(self, *words, stdin=""):
        own = {"kubeconfig": self.kubeconfig, "cache-dir": self.folder / "cache"}
        return run(PROGRAMS / "kubectl", *flags(own), *words, stdin=stdin)

    def get(self, *words):
        return json.loads(self.kubectl("get", *words, "--output=json"))

    def helm(self, *words, stdin=""):
        home = f"HOME={self.folder}"
        return run("env", home, PROGRAMS / "helm", f"--kubeconfig={self.kubeconfig}", *words, stdin=stdin)

    def logs(self):
        return tails(self.folder.glob("*.log"))

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
