"""The chart, installed as an operator would, and its pods."""

import contextlib
import json

from harness import until
from harness.server import ROOT

from .bare import is_ready
from .tools import tails

CHART = ROOT / "packaging/helm/sandlot"
NAME = NAMESPACE = SECRET = "sandlot"
START_SECONDS = 400


class Release:
    def __init__(self, bare, values):
        self._bare, self._control = bare, bare.control
        self.values = {**values, "existingSecret": SECRET}
        self._logs = bare.folder / "pod-logs"
        self._logs.mkdir()

    def install(self, secrets):
        self._control.kubectl("create", "namespace", NAMESPACE)
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}, "stringData": secrets}
        self.kubectl("create", "--filename=-", stdin=json.dumps(secret))
        self.helm("install")
        self.wait()

    def upgrade(self, *options):
        self.keep_logs()
        self.helm("upgrade", *options)
        self.wait()

    def helm(self, command, *options):
        words = [command, NAME, CHART, f"--namespace={NAMESPACE}", "--values=-", *options]
        return self._control.helm(*words, stdin=json.dumps(self.values))

    def kubectl(self, *words, stdin=""):
        return self._control.kubectl(f"--namespace={NAMESPACE}", *words, stdin=stdin)

    def get(self, *words):
        return self._control.get(f"--namespace={NAMESPACE}", *words)

    def pods(self, role):
        return self.get("pods", f"--selector=app.kubernetes.io/component={role}")["items"]

    def wait(self):
        """Until every pod is of the latest revision and ready, and no other is left."""
        until(self._has_rolled_out, self._describe, START_SECONDS)

    def _has_rolled_out(self):
        things = self.get("deployments,daemonsets,pods")["items"]
        [api], [nodes], pods = (
            [each for each in things if each["kind"] == kind] for kind in ("Deployment", "DaemonSet", "Pod")
        )
        wanted = [api["spec"]["replicas"], len(self._bare.hosts)]
        return (
            all(each["status"].get("observedGeneration") == each["metadata"]["generation"] for each in (api, nodes))
            and [api["status"].get("updatedReplicas"), nodes["status"].get("updatedNumberScheduled")] == wanted
            and len(pods) == sum(wanted)
            and all(map(is_ready, pods))
        )

    def _describe(self):
        return f"the pods to be ready:\n{self.kubectl('get', 'pods,events', '--output=wide')}\n{self.logs()}"

    def keep_logs(self):
        """Returns the files. Links keep them when kubelet removes a pod's, and its last lines still arrive."""
        for name, host in self._bare.hosts.items():
            with contextlib.suppress(FileNotFoundError):
                for log in host.folder.glob(f"log/pods/{NAMESPACE}_*/*/*.log"):
                    with contextlib.suppress(FileExistsError):
                        (self._logs / f"{name}_{log.parts[-3].split('_')[1]}_{log.name}").hardlink_to(log)
        return list(self._logs.iterdir())

    def logs(self):
        return tails(self.keep_logs(), 6000)
