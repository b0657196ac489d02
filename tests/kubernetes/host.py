"""One Kubernetes node: containerd, kubelet and kube-proxy, in namespaces and a folder of their own."""

import json
import shutil
from pathlib import Path

from . import cgroups, images, network
from .tools import PROGRAMS, run, spawn, tails

NAMESPACES = ["--mount", "--pid", "--uts", "--ipc", "--cgroup"]
JOIN_GROUPS = 'while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'

CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
# Root may lack CAP_SYS_RESOURCE, and a profile would be loaded for the whole machine.
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni"}}
"""

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "cgroupfs",
    "enableServer": False,
    "authentication": {"webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "resolvConf": "",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    # The disk is the machine's, however full, and no image could be fetched again.
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "1Mi"},
    "localStorageCapacityIsolation": False,
}

KUBE_PROXY = {
    "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
    "kind": "KubeProxyConfiguration",
    "mode": "iptables",
    "oomScoreAdj": 0,
    # The table's size is the whole machine's.
    "conntrack": {"maxPerCore": 0},
}


class Host:
    """`folder/lib` is its /var/lib and `folder/log` its /var/log. It loads the images.tar beside `folder`."""

    def __init__(self, folder, number):
        self.folder, self.number, self.name = folder, number, folder.name
        self._group = f"{folder.parent.name}-{self.name}"
        self._netns = folder / "netns"
        self._process = None
        for each in ("lib", "log", "cni"):
            (folder / each).mkdir(parents=True)

    def start(self, kubeconfig, count):
        """As one of `count` hosts. It registers itself a while later."""
        self._configure(kubeconfig)
        self._netns.touch()
        run("unshare", f"--net={self._netns}", "true")
        network.attach(self.name, self._netns, self.number, count)
        self._process = spawn(
            self.folder / "log/boot.log",
            *["sh", "-c", JOIN_GROUPS, "sh", *cgroups.make(self._group), "--"],
            *["nsenter", f"--net={self._netns}", "unshare", *NAMESPACES, "--mount-proc", "--kill-child"],
            *[Path(__file__).with_name("boot"), self.folder, self.name, network.address(self.number), PROGRAMS],
        )

    def _configure(self, kubeconfig):
        shutil.copy(kubeconfig, self.folder / "kubeconfig")
        addresses = {"type": "host-local", "subnet": network.pod_range(self.number)}
        bridge = {"type": "bridge", "bridge": "pods", "isDefaultGateway": True, "ipam": addresses}
        files = {
            "containerd.toml": CONTAINERD.format(pause=f"{images.PAUSE}:{images.TAG}", folder=self.folder),
            "cni/pods.conflist": json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}),
            "kubelet.json": json.dumps(KUBELET),
            "kube-proxy.json": json.dumps({**KUBE_PROXY, "clientConnection": {"kubeconfig": str(kubeconfig)}}),
            "fstab": _fstab(),
        }
        for name, contents in files.items():
            (self.folder / name).write_text(contents)

    def is_up(self):
        return self._process.poll() is None

    def run(self, *words):
        """A command among the host's processes and mounts."""
        spaces = f"/proc/{self._process.pid}/ns"
        entered = [f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children", f"--net={spaces}/net"]
        return run("nsenter", *entered, f"--cgroup={spaces}/cgroup", *words)

    def groups(self, pattern):
        return [group for point, _, _ in cgroups.hierarchies() for group in (point / self._group).glob(pattern)]

    def logs(self):
        return tails(self.folder.glob("log/*.log"))

    def close(self):
        if self._process:
            self._process.kill()
            self._process.wait()
        cgroups.remove(self._group)
        if self._netns.exists():
            run("umount", "--lazy", self._netns)


def _fstab():
    """The machine's hierarchies, at the same places."""
    mounts = cgroups.hierarchies()
    lines = [f"{kind} {point} {kind} {options},X-mount.mkdir" for point, kind, options in mounts]
    if mounts[0][0] != Path("/sys/fs/cgroup"):
        lines.insert(0, "tmpfs /sys/fs/cgroup tmpfs mode=755")
    return "\n".join(lines) + "\n"
