//! What the jailer does for Firecracker, done for QEMU: a private root, a user of its own and no
//! capabilities. QEMU adds its seccomp filter itself.
//!
//! The root holds the guest's files, a few devices, and the host's `/usr` read-only, for QEMU's
//! libraries and firmware. The mounts exist only in the process's own namespace and go with it.

use std::ffi::{CStr, CString};
use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode};
use rustix::io::{Errno, FdFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::{Gid, Uid};
use rustix::thread::{CapabilitySet, UnshareFlags};
use tokio::process::Command;

use crate::{Context, Result};

/// Each of the host's directories, and its place relative to the jail.
const SYSTEM_DIRECTORIES: [(&CStr, &CStr); 3] = [(c"/usr", c"usr"), (c"/lib", c"lib"), (c"/lib64", c"lib64")];

type Device = (&'static CStr, u32, u32);
const DEVICES: [Device; 3] = [(c"dev/null", 1, 3), (c"dev/urandom", 1, 9), (c"dev/net/tun", 10, 200)];
const KVM: Device = (c"dev/kvm", 10, 232);

/// Makes `command` start inside the jail at `root`, as `uid`, with `inherited` left open.
pub fn in_jail(command: &mut Command, root: &Path, uid: u32, with_kvm: bool, inherited: Vec<OwnedFd>) -> Result<()> {
    let directories = make_mount_points(root).context("making QEMU's jail")?;
    let root = CString::new(root.as_os_str().as_bytes()).context("making QEMU's jail")?;
    let enter = move || {
        inherited.iter().try_for_each(|descriptor| rustix::io::fcntl_setfd(descriptor, FdFlags::empty()))?;
        enter_root(&root, &directories, with_kvm)?;
        Ok(drop_privileges(uid)?)
    };
    // SAFETY: between fork and exec, `enter` makes only system calls: it neither allocates nor locks.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

/// Returns the system directories to mount. Those that are links on the host become the same links.
fn make_mount_points(root: &Path) -> io::Result<Vec<(&'static CStr, &'static CStr)>> {
    fs::create_dir(root.join("dev"))?;
    let mut directories = Vec::new();
    for (outside, inside) in SYSTEM_DIRECTORIES {
        let (on_host, in_jail) = (as_path(outside), root.join(as_path(inside)));
        if let Ok(target) = on_host.read_link() {
            std::os::unix::fs::symlink(target, in_jail)?;
        } else if on_host.is_dir() {
            fs::create_dir(in_jail)?;
            directories.push((outside, inside));
        }
    }
    Ok(directories)
}

fn as_path(text: &CStr) -> &Path {
    Path::new(std::ffi::OsStr::from_bytes(text.to_bytes()))
}

fn enter_root(root: &CStr, directories: &[(&CStr, &CStr)], with_kvm: bool) -> Result<(), Errno> {
    // SAFETY: the process has one thread, and its descriptors are not being unshared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::NEWIPC) }?;
    rustix::mount::mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    rustix::mount::mount_bind(root, root)?;
    rustix::process::chdir(root)?;
    for &(outside, inside) in directories {
        rustix::mount::mount_bind(outside, inside)?;
        let read_only = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
        rustix::mount::mount_remount(inside, read_only, c"")?;
    }

    // A file system of their own, since the data disk may forbid devices.
    rustix::mount::mount(c"dev", c"dev", c"tmpfs", MountFlags::NOSUID | MountFlags::NOEXEC, c"mode=755,size=4k")?;
    rustix::process::umask(Mode::empty());
    rustix::fs::mkdir(c"dev/net", Mode::from_raw_mode(0o755))?;
    for (path, major, minor) in DEVICES.into_iter().chain(with_kvm.then_some(KVM)) {
        let number = rustix::fs::makedev(major, minor);
        rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::from_raw_mode(0o666), number)?;
    }

    // This stacks the old root on the new one, so it needs no directory to wait in.
    rustix::process::pivot_root(c".", c".")?;
    rustix::mount::unmount(c".", UnmountFlags::DETACH)?;
    rustix::process::chdir(c"/")
}

fn drop_privileges(uid: u32) -> Result<(), Errno> {
    for number in 0..u64::BITS {
        match rustix::thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number)) {
            // Past the last capability that this kernel has.
            Err(Errno::INVAL) => break,
            dropped => dropped?,
        }
    }
    let (user, group) = (Uid::from_raw(uid), Gid::from_raw(uid));
    rustix::thread::set_thread_groups(&[])?;
    rustix::thread::set_thread_res_gid(group, group, group)?;
    rustix::thread::set_thread_res_uid(user, user, user)?;
    rustix::thread::set_no_new_privs(true)
}
