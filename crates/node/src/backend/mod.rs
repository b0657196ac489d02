//! The runtimes that give a sandbox its kernel.
//!
//! A backend only boots, saves and restores. Killing and finding are the same for all
//! of them, through the slot's cgroup, and a slot's directory is simply removed: so a backend leaves
//! no mount in the host's namespace and nothing outside that directory.

pub mod choose;
pub mod doctor;
mod firecracker;
mod guest_traits;
mod gvisor;
mod layers;
mod qemu;
pub mod releases;
mod vm;

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;

pub use self::guest_traits::{Freezer, GuestTraits};
pub(crate) use self::gvisor::loop_disk;
pub(crate) use self::vm::disk as vm_disk;
use crate::host::{Limits, Process};
use crate::slot::Slot;
use crate::{Purpose, Resources, Result};

#[async_trait]
pub trait Backend: Send + Sync + 'static {
    fn traits(&self) -> &Traits;

    /// The host's limits for a guest of this size, the runtime's own needs included.
    fn limits(&self, resources: Resources) -> Limits;

    /// Starts the agent on EROFS layers, lowest first, and an empty write layer. The node waits for it to answer.
    async fn boot(&self, slot: &Slot, layers: &[PathBuf]) -> Result<Process>;

    /// Keeps the guest's programs from running, also after a snapshot, until [`Self::resume`]. Only a backend whose
    /// guests write to volumes without the daemon needs it.
    async fn suspend(&self, _slot: &Slot) -> Result<()> {
        Ok(())
    }

    /// Saves the guest into an empty directory and leaves it running, also after a failure.
    /// The directory gets hard links to all else that a restore needs: layers, kernel, runtime.
    async fn snapshot(&self, slot: &Slot, process: &Process, into: &Path, purpose: Purpose) -> Result<()>;

    /// Does the part of a restore that needs no snapshot, for a copy of the guest in `source` that is being saved.
    async fn prepare_restore(&self, _slot: &Slot, _source: &Slot) -> Result<()> {
        Ok(())
    }

    /// The snapshot's directory may be deleted as soon as this returns.
    async fn restore(&self, slot: &Slot, snapshot: &Path) -> Result<Restored>;

    /// Lets a guest run on that its runtime has stopped: for a snapshot that an earlier daemon did not
    /// finish, or at a write that met a full disk. A running guest is no error.
    async fn resume(&self, slot: &Slot, process: &Process) -> Result<()>;
}

/// The traits of the guests of a backend, by the name that claims and snapshots store. It need not be this node's.
pub fn guest_traits(backend: &str) -> &'static GuestTraits {
    if backend == gvisor::NAME { &gvisor::GUEST } else { &vm::GUEST }
}

pub struct Restored {
    pub process: Process,
    /// The memory could not be used here, so the disk is booting cold, with a new agent.
    pub memory_lost: bool,
}

pub struct Traits {
    pub name: &'static str,
    /// Runtime version and whatever else a template depends on.
    pub fingerprint: String,
    pub guest: &'static GuestTraits,
    /// A guest that it boots uses CPU even if nobody calls it. Thawing costs time, so only such guests are frozen in the pool.
    pub spins_when_idle: bool,
    /// The longest that a boot may take on a busy host.
    pub boot_deadline: Duration,
    /// How many of an image's layers it can mount.
    pub max_layers: usize,
}
