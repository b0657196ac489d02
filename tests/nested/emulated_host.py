"""A Linux host with KVM and cgroup v2, emulated by QEMU, which can imitate AMD's virtualization.

It boots Sandlot's own guest kernel from a throw-away disk. That disk holds copies of this machine's
Python, QEMU and a few tools, each at its usual path, and the cached image. It has no network.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

# Set inside the emulated host.
MARK = "IN_EMULATED_HOST"
CACHE = Path(os.environ.get("SANDLOT_CACHE_DIR", "/var/cache/sandlot"))
KERNEL = CACHE / "kernel-1"
TOOLS = [
    "bash",
    "busybox",
    "sh",
    "cat",
    "fallocate",
    "ip",
    "mkfs.ext4",
    "modprobe",
    "mount",
    "nsenter",
    "qemu-system-x86_64",
    "tar",
    "true",
    "umount",
    "unshare",
]
DATA = ["/etc/mke2fs.conf", "/etc/ssl/certs/ca-certificates.crt", "/usr/share/qemu", "/usr/share/seabios"]
# QEMU 7.2 and 8.2 load their emulator as a module.
QEMU_MODULES = Path("/usr/lib/x86_64-linux-gnu/qemu")
UNNEEDED = {"test", "idlelib", "site-packages", "dist-packages", "mypy", "mypyc", "playwright"}
DEADLINE_SECONDS = 3600
# A slow clock or a stalled CPU is normal under emulation.
KERNEL_OPTIONS = "tsc=reliable no_timer_check mitigations=off nowatchdog rcupdate.rcu_cpu_stall_suppress=1"
CPU = "max,la57=off,erms=off,fsrm=off"
EXIT_LINE = "the emulated host's command ended with status"

INIT = """#!/usr/bin/bash
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LANG=C.UTF-8 TERM=dumb COLUMNS=160 {variables}
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs dev /dev
modprobe --all kvm-amd tun loop fuse && ip link set lo up && {command} </dev/null 2>&1 | cat
echo "{exit_line} ${{PIPESTATUS[0]}}"
echo b >/proc/sysrq-trigger
"""


class Tree:
    """A folder that stands for a root, filled with this machine's files by hard link where possible."""

    def __init__(self, root):
        self.root = root

    def place(self, path):
        placed = self.root / Path(path).relative_to("/")
        placed.parent.mkdir(parents=True, exist_ok=True)
        return placed

    def add(self, path):
        """A file or folder, with every link on the way to it."""
        path = Path(os.path.abspath(path))
        for step in [*reversed(path.parents), path]:
            if step.is_symlink():
                if not self.place(step).is_symlink():
                    self.place(step).symlink_to(step.readlink())
                return self.add(step.parent / step.readlink() / path.relative_to(step))
        if path.is_dir():
            self.place(path).mkdir(exist_ok=True)
            for child in path.iterdir():
                if child.name not in UNNEEDED:
                    self.add(child)
        elif path.exists() and not self.place(path).exists():
            _link_or_copy(path, self.place(path))

    def copy(self, path, destination):
        """A file or folder, at another path than its own."""
        if path.is_dir():
            shutil.copytree(path, self.place(destination), copy_function=_link_or_copy)
        else:
            _link_or_copy(path, self.place(destination))

    def add_programs(self, programs):
        listed = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
        for path in [*programs, *set(re.findall(r"(/\S+) \(0x", listed))]:
            self.add(path)


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def default_image(backend):
    """The cache's files for the default image. Starting a server builds it if it is missing or outdated."""
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from harness import Server

    Server(backend).start().close()
    pointers = list(CACHE.glob("images/default-*"))
    return pointers + [CACHE / "images" / pointer.read_text().strip() for pointer in pointers]


def _fill(tree, programs, files):
    tools = [shutil.which(name) or sys.exit(f"{name} is missing; run scripts/setup test") for name in TOOLS]
    python = [Path(sysconfig.get_path("stdlib")), Path(sysconfig.get_path("purelib")), Path(sys.prefix, "pyvenv.cfg")]
    for path in ["/bin/sh", "/sbin/modprobe", *DATA, *python, *files, KERNEL, *default_image("qemu")]:
        tree.add(path)
    extensions = [path for folder in python[:2] for path in tree.place(folder.resolve()).rglob("*.so")]
    extensions = [Path("/", path.relative_to(tree.root)) for path in extensions]
    tree.add_programs([sys.executable, *tools, *programs, *extensions, *QEMU_MODULES.glob("accel-*")])

    release = (KERNEL / "release").read_text()
    shutil.copytree(KERNEL / "modules", tree.place(f"/usr/lib/modules/{release}"), copy_function=_link_or_copy)
    subprocess.run(["depmod", "--basedir", tree.root, release], check=True)
    for folder in ["/proc", "/sys", "/dev", "/tmp", "/run", "/root"]:
        tree.place(folder).mkdir(exist_ok=True)
    tree.place("/etc/hosts").write_text("127.0.0.1 localhost\n")


def run(command, variables, programs, files):
    """Runs a command as root in a new emulated host, showing its output, and returns its exit status."""
    variables = {**variables, MARK: "1", "SANDLOT_CACHE_DIR": str(CACHE)}
    with tempfile.TemporaryDirectory(prefix="sandlot-nested-", dir=CACHE.parent) as scratch:
        tree, disk = Tree(Path(scratch, "root")), Path(scratch, "disk")
        _fill(tree, programs, files)
        assignments = shlex.join(f"{name}={value}" for name, value in variables.items())
        init = tree.place("/init")
        init.write_text(INIT.format(variables=assignments, command=shlex.join(command), exit_line=EXIT_LINE))
        init.chmod(0o755)
        disk.touch()
        subprocess.run(["mkfs.ext4", "-q", "-O", "^has_journal", "-d", tree.root, disk, "64G"], check=True)
        return _boot(disk)


def _boot(disk):
    line = "console=ttyS0 loglevel=3 panic=-1 root=/dev/nvme0n1 rootwait rw rootflags=noinit_itable init=/init"
    # The first of three CPUs runs no guest. Whenever any CPU restores its FPU, QEMU's `cpu_clear_ignne` rewrites
    # flags of the first without a lock, which can undo that one's entry to or exit from a guest and crash the host.
    line += f" isolcpus=0 {KERNEL_OPTIONS}"
    qemu = ["timeout", str(DEADLINE_SECONDS), "qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot"]
    qemu += ["-machine", "q35", "-accel", "tcg", "-cpu", CPU, "-smp", "3", "-m", "6G"]
    qemu += ["-display", "none", "-serial", "stdio", "-kernel", KERNEL / "vmlinux", "-append", line]
    qemu += ["-drive", f"id=disk,file={disk},if=none,format=raw,cache=unsafe", "-device", "nvme,drive=disk,serial=0"]
    status = 1
    with subprocess.Popen(qemu, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as host:
        try:
            for output in host.stdout:
                text = output.decode(errors="replace").rstrip()
                print(text, flush=True)
                if text.startswith(EXIT_LINE):
                    status = int(text.split()[-1])
        finally:
            host.terminate()
    return status
