//! The directory that becomes a VMM's root, and the check that the VMM is really confined.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use tokio::net::UnixStream;
use tokio::process::Child;

use crate::host::Process;
use crate::slot::Slot;
use crate::{Context, Error, Result};

/// Filled before the VMM starts. From then on its contents are untrusted.
pub struct Jail<'a> {
    slot: &'a Slot,
    root: PathBuf,
}

impl<'a> Jail<'a> {
    pub fn create(slot: &'a Slot, root: PathBuf) -> Result<Self> {
        let made = fs::create_dir_all(&root).and_then(|()| fs::set_permissions(&root, Permissions::from_mode(0o755)));
        made.context("making a VMM's jail")?;
        Ok(Self { slot, root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Lets the VMM read one of the slot's files. It stays root's, since other guests may link to it too.
    pub fn show(&self, name: &str) -> Result<()> {
        self.admit(name, |path| {
            if path.metadata()?.mode() & 0o026 == 0o004 {
                return Ok(());
            }
            fs::set_permissions(path, Permissions::from_mode(0o644))
        })
    }

    /// Lets the VMM write one of the slot's files, which nothing else may link to.
    pub fn give(&self, name: &str) -> Result<()> {
        self.admit(name, |path| {
            if path.metadata()?.nlink() > 1 {
                return Err(io::Error::other("the file is shared"));
            }
            std::os::unix::fs::chown(path, Some(self.slot.uid), Some(self.slot.uid))?;
            fs::set_permissions(path, Permissions::from_mode(0o600))
        })
    }

    fn admit(&self, name: &str, set_access: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
        let path = self.slot.dir.join(name);
        let admitted = set_access(&path).and_then(|()| fs::hard_link(&path, self.root.join(name)));
        admitted.context(format!("putting {name} in a VMM's jail"))
    }
}

/// A name for an open file or directory that fits in a socket's address, however long its own is.
pub fn short_path(opened: &File) -> PathBuf {
    format!("/proc/self/fd/{}", opened.as_raw_fd()).into()
}

/// Follows no link in the last part of the path, which a VMM may have replaced.
pub async fn connect(socket: &Path) -> io::Result<UnixStream> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let opened = File::from(rustix::fs::open(socket, flags, Mode::empty())?);
    UnixStream::connect(short_path(&opened)).await
}

pub fn watch(child: &Child) -> Result<Process> {
    Process::open(child.id().ok_or_else(|| Error::host("starting the VMM", "it ended at once"))?)
}

/// Refuses a VMM that the kernel does not report as confined, such as a Firecracker built without
/// its filter. A template's boot passes here before any user's code has run on that build.
pub fn verified(process: Process, slot: &Slot) -> Result<Process> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).context("inspecting the VMM")?;
    match missing_confinement(&status, slot.uid) {
        None => Ok(process),
        Some(lack) => Err(Error::Unavailable(format!("the VMM {lack}; install an official build of it"))),
    }
}

fn missing_confinement(status: &str, uid: u32) -> Option<&'static str> {
    let uid = uid.to_string();
    let required = [
        ("Uid:", uid.as_str(), "does not run as its own user"),
        ("CapPrm:", "0000000000000000", "has capabilities"),
        ("NoNewPrivs:", "1", "can gain privileges"),
        ("Seccomp:", "2", "has no seccomp filter"),
    ];
    required.into_iter().find_map(|(key, wanted, lack)| {
        let values = status.lines().find_map(|line| line.strip_prefix(key));
        let holds = values.is_some_and(|values| values.split_whitespace().all(|value| value == wanted));
        (!holds).then_some(lack)
    })
}

#[cfg(test)]
mod tests {
    use tokio::net::UnixListener;

    use super::*;

    const CONFINED: &str = "Uid:\t7\t7\t7\t7\nCapPrm:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n";

    #[test]
    fn each_missing_part_of_the_confinement_is_named() {
        assert_eq!(missing_confinement(CONFINED, 7), None);
        for (present, absent, named) in [
            ("7\t7\n", "0\t7\n", "own user"),
            ("00\n", "01\n", "capabilities"),
            ("NoNewPrivs:\t1\n", "", "privileges"),
            ("Seccomp:\t2", "Seccomp:\t0", "seccomp"),
        ] {
            assert!(missing_confinement(&CONFINED.replace(present, absent), 7).unwrap().contains(named));
        }
    }

    #[tokio::test]
    async fn a_socket_is_reached_at_any_depth_but_never_through_a_link() {
        let dir = tempfile::tempdir().unwrap();
        let deep = dir.path().join("d".repeat(200));
        fs::create_dir(&deep).unwrap();
        let _listener = UnixListener::bind(short_path(&File::open(&deep).unwrap()).join("real")).unwrap();
        std::os::unix::fs::symlink("real", deep.join("link")).unwrap();

        assert!(connect(&deep.join("real")).await.is_ok());
        assert!(connect(&deep.join("link")).await.is_err());
    }
}
