"""A fresh Debian 13 with its own kernel, systemd and cgroup v2, emulated by QEMU and driven through SSH.

Like most cloud VMs it has no KVM, and a second disk for data. It can reach no network.
"""

import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from debian_root import debian_root
from emulated_host import CACHE, CPU, KERNEL_OPTIONS, Tree, default_image

from harness import binary, until
from harness.server import ROOT

PATIENCE = 1200
# The ports inside that this machine can reach: the service's, and a container's.
SERVICE_PORT, CONTAINER_PORT = 7878, 7879
# Where `cargo install` would have put it.
BINARY = "/root/.cargo/bin/sandlot"
CHECKOUT = "/root/sandlot"
RUNSC = Path(os.environ["SANDLOT_RUNSC"]).resolve() if os.environ.get("SANDLOT_RUNSC") else None
SETTINGS = {"SANDLOT_DOWNLOADS": "false", **({"SANDLOT_RUNSC": "/opt/gvisor/runsc"} if RUNSC else {})}
FILES = {
    # With `nofail`, which clouds recommend, systemd does not order services after the mount by itself.
    "/etc/fstab": "LABEL=data /var/lib/sandlot ext4 nofail,noinit_itable 0 0\n",
    "/etc/hostname": "emulated\n",
    "/etc/hosts": "127.0.0.1 localhost emulated\n",
    "/etc/resolv.conf": "nameserver 127.0.0.1\n",
    "/etc/sandlot/environment": "".join(f"{name}={value}\n" for name, value in SETTINGS.items()),
    "/etc/sudoers.d/settings": "Defaults env_file=/etc/sandlot/environment\n",
    # The address that QEMU forwards SSH to. There is no route beyond it.
    "/etc/systemd/network/ssh.network": "[Match]\nName=en*\n[Network]\nAddress=10.0.2.15/24\nLinkLocalAddressing=no\n",
}


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _make_disk(path, label, *options):
    path.touch()
    subprocess.run(["mkfs.ext4", "-q", "-L", label, *options, path, "64G"], check=True)


class SystemdHost:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="sandlot-systemd-", dir=CACHE.parent))
        self.ports = {inside: _free_port() for inside in (22, SERVICE_PORT, CONTAINER_PORT)}
        self.qemu = self.connection = None

    def start(self):
        debian = debian_root()
        self._make_disks(debian)
        line = f"console=ttyS0 loglevel=3 panic=-1 root=LABEL=root rw rootflags=noinit_itable {KERNEL_OPTIONS}"
        line += f" systemd.default_device_timeout_sec={PATIENCE} systemd.default_timeout_start_sec={PATIENCE}"
        qemu = ["nice", "-n", "5", "qemu-system-x86_64", "-nodefaults", "-no-user-config", "-display", "none"]
        qemu += ["-machine", "q35", "-accel", "tcg", "-cpu", f"{CPU},svm=off", "-smp", "2", "-m", "6G"]
        qemu += ["-kernel", debian / "vmlinuz", "-initrd", debian / "initrd.img", "-append", line]
        qemu += ["-serial", f"file:{self.folder}/console", "-device", "virtio-rng"]
        qemu += ["-nic", f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{self.ports[22]}-:22"]
        for disk in ["root.img", "data.img"]:
            qemu += ["-drive", f"file={self.folder / disk},if=virtio,format=raw,cache=unsafe"]
        (self.folder / "console").touch()
        self.qemu = subprocess.Popen(qemu, stdin=subprocess.DEVNULL)
        self._connect()

    def _make_disks(self, debian):
        tree = Tree(self.folder / "root")
        subprocess.run(["cp", "--archive", "--link", debian, tree.root], check=True)
        for path in default_image("gvisor"):
            tree.copy(path, Path("/var/cache/sandlot") / path.relative_to(CACHE))
        for name in ["packaging", "pyproject.toml", "tests"]:
            tree.copy(ROOT / name, f"{CHECKOUT}/{name}")
        tree.copy(binary(), BINARY)
        for name, path in {"runsc": RUNSC, "gvisor-bin": RUNSC and RUNSC.with_name("gvisor-bin")}.items():
            if path and path.exists():
                tree.copy(path, f"/opt/gvisor/{name}")
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / "key"], check=True)
        for path, text in {**FILES, "/root/.ssh/authorized_keys": (self.folder / "key.pub").read_text()}.items():
            # It may be a hard link into the kept Debian.
            tree.place(path).unlink(missing_ok=True)
            tree.place(path).write_text(text)
        for change in [["enable", "systemd-networkd"], ["disable", "containerd", "docker.service", "docker.socket"]]:
            subprocess.run(["chroot", tree.root, "/usr/bin/systemctl", "--quiet", "--root=/", *change], check=True)
        _make_disk(self.folder / "root.img", "root", "-d", tree.root)
        _make_disk(self.folder / "data.img", "data")
        shutil.rmtree(tree.root)

    def _ssh(self, *options):
        settings = ["BatchMode=yes", "ConnectTimeout=30", "LogLevel=error", f"ControlPath={self.folder}/ssh"]
        settings += ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "IdentitiesOnly=yes"]
        words = ["ssh", "-F", "none", "-i", self.folder / "key", "-p", str(self.ports[22])]
        return [*words, *(f"-o{setting}" for setting in settings), *options, "root@127.0.0.1"]

    def _connect(self):
        """One connection carries every command and both ports."""
        ports = [f"-L127.0.0.1:{self.ports[port]}:127.0.0.1:{port}" for port in (SERVICE_PORT, CONTAINER_PORT)]

        def connected():
            assert self.qemu.poll() is None, self.console()
            if not self.connection or self.connection.poll() is not None:
                self.connection = subprocess.Popen(self._ssh("-M", "-N", *ports), stderr=subprocess.DEVNULL)
            return (self.folder / "ssh").exists()

        until(connected, lambda: f"the host to boot:\n{self.console()}", PATIENCE)

    def attempt(self, script, seconds=PATIENCE):
        """Runs a shell script as root in the checkout. `stdout` of the result has both of its streams."""
        command = [*self._ssh(), shlex.join(["bash", "-ec", f"cd {CHECKOUT}\n{script}"])]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(command, **streams, text=True, errors="replace", timeout=seconds)

    def run(self, script, seconds=PATIENCE):
        """The stripped output of a script that must succeed."""
        done = self.attempt(script, seconds)
        assert done.returncode == 0, f"{script}\n{done.stdout}"
        return done.stdout.strip()

    def reboot(self):
        boot = self.run("cat /proc/sys/kernel/random/boot_id")
        self.attempt("systemctl reboot")
        self.connection.wait(PATIENCE)
        self._connect()
        assert self.run("cat /proc/sys/kernel/random/boot_id") != boot

    def console(self):
        return (self.folder / "console").read_text(errors="replace")[-4000:]

    def close(self):
        for process in filter(None, [self.connection, self.qemu]):
            process.kill()
            process.wait()
        shutil.rmtree(self.folder)
