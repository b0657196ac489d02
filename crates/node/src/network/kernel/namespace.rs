//! Network namespaces that a mount keeps alive.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::path::Path;

use rustix::io::Errno;
use rustix::mount::{UnmountFlags, mount_bind, unmount};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

const CURRENT: &str = "/proc/thread-self/ns/net";

pub struct Namespace(File);

impl Namespace {
    pub fn create(path: &Path) -> io::Result<Self> {
        File::create_new(path)?;
        let _return = ReturnOnDrop::remember()?;
        // SAFETY: only unsharing the file table can invalidate what other threads hold, and this leaves it shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
        mount_bind(CURRENT, path)?;
        Self::open(path)
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        File::open(path).map(Self)
    }

    pub fn remove(path: &Path) -> io::Result<()> {
        match unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            Err(Errno::NOENT) => Ok(()),
            // Unlinking also detaches the copies of the mount that other sandboxes' runtimes inherited.
            Ok(()) | Err(Errno::INVAL) => fs::remove_file(path),
            Err(error) => Err(error.into()),
        }
    }

    /// Runs `work` with this thread in the namespace. The sockets that it makes stay there.
    pub fn within<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let _return = ReturnOnDrop::remember()?;
        self.enter()?;
        work()
    }

    fn enter(&self) -> io::Result<()> {
        Ok(move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?)
    }
}

impl AsRawFd for Namespace {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Takes the thread back to where it was, also in a panic.
struct ReturnOnDrop(Namespace);

impl ReturnOnDrop {
    fn remember() -> io::Result<Self> {
        Namespace::open(Path::new(CURRENT)).map(Self)
    }
}

impl Drop for ReturnOnDrop {
    fn drop(&mut self) {
        if let Err(error) = self.0.enter() {
            // The thread would go on to make other tasks' sockets in a sandbox's namespace.
            tracing::error!(%error, "a thread cannot leave a sandbox's network namespace");
            std::process::abort();
        }
    }
}
