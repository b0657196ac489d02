//! All that `control` knows of a node.
//!
//! A node has no notion of a paused sandbox. Create, fork, resume and roll-back are all
//! [`Node::start`], and a pause is a snapshot that ends its source.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sandlot_image::ImageId;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::guest::Guest;
use crate::network::{LogEntry, Policy};
use crate::volumes::{Mount, Volumes};

/// Every call finishes, or undoes itself, even if its future is dropped.
#[async_trait]
pub trait Node: Send + Sync + 'static {
    fn info(&self) -> NodeInfo;

    /// Whether the host's memory and disk allow another sandbox now.
    fn check_room(&self) -> Result<()>;

    fn images(&self) -> Arc<sandlot_image::Store>;

    /// The disk space that guests and snapshots of these images hold in merged copies of their layers.
    fn merged_bytes(&self, _images: &[ImageId]) -> u64 {
        0
    }

    /// `None` if the node has no disk for them.
    fn volumes(&self) -> Option<Arc<Volumes>> {
        None
    }

    /// What the node holds. After a restart, the caller removes what it has no record of and
    /// gives each adopted sandbox its policy: until then that sandbox reaches nothing.
    fn inventory(&self) -> Inventory;

    /// Makes the template for an image and size, so that the next start does not boot.
    async fn prepare(&self, image: &ImageId, resources: Resources) -> Result<()>;

    /// Has the pool hold `count` guests of this origin for a while. Returns how many it holds, once that is all of
    /// them, or no more fit, or it has waited long.
    async fn fill_pool(&self, _origin: Origin, _count: usize) -> Result<usize> {
        Ok(0)
    }

    /// Returns once the guest answers. If the id is running, its old guest is replaced, and
    /// stays if the new one fails.
    async fn start(&self, request: Start) -> Result<Started>;

    /// Says that `count` starts will follow a snapshot that is about to be taken, so that the node can begin them
    /// meanwhile. Delete the snapshot afterwards, even if it failed.
    fn expect_children(&self, _sandbox: &SandboxId, _snapshot: &SnapshotId, _count: usize) {}

    /// Publishes the snapshot whole or not at all. After a failure the source still runs.
    async fn snapshot(&self, sandbox: &SandboxId, snapshot: &SnapshotId, purpose: Purpose) -> Result<SnapshotInfo>;

    /// Where the snapshot's files are, if the node has it. They never change.
    fn snapshot_directory(&self, snapshot: &SnapshotId) -> Option<PathBuf>;

    /// Takes in another node's snapshot: a copy of its directory, on the data disk.
    async fn import_snapshot(&self, snapshot: &SnapshotId, directory: &Path) -> Result<()>;

    /// Sandboxes started from it are unaffected. An unknown id is no error.
    async fn delete_snapshot(&self, snapshot: &SnapshotId) -> Result<()>;

    /// Works in any state, during a start too, and returns once nothing is left. An unknown id is no error.
    async fn destroy(&self, sandbox: &SandboxId) -> Result<()>;

    /// The handle serves until the guest is paused, replaced or ended; then ask again.
    fn guest(&self, sandbox: &SandboxId) -> Result<Guest>;

    async fn set_network(&self, sandbox: &SandboxId, policy: Policy) -> Result<()>;

    async fn network_log(&self, sandbox: &SandboxId) -> Result<Vec<LogEntry>>;

    async fn metrics(&self, sandbox: &SandboxId) -> Result<Metrics>;

    /// The space on the host that each running guest's write layer takes now. It asks no guest, and is cheap.
    fn disk_usage(&self) -> Vec<(SandboxId, u64)>;

    /// Waits for the next sandbox that died by itself, those found dead at start included. Its
    /// resources are already free. For one consumer; cancelling the wait loses nothing.
    async fn next_death(&self) -> (SandboxId, Ending);

    /// Frees what was kept ready for images that have been removed. This also happens every minute.
    async fn clean_up(&self) {}

    /// Removes the pool and stops background work. Sandboxes keep running.
    async fn shut_down(&self);
}

macro_rules! id {
    ($name:ident) => {
        /// Letters, digits, `-` and `_`.
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(String);

        impl $name {
            pub fn new(id: impl Into<String>) -> Self {
                Self(id.into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(&self.0)
            }
        }
    };
}
id!(SandboxId);
id!(SnapshotId);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resources {
    pub cpus: u32,
    pub memory_mib: u32,
    pub disk_gib: u32,
}

#[derive(Clone)]
pub struct Start {
    pub id: SandboxId,
    pub origin: Origin,
    pub network: Policy,
    /// With `Some`, even of none, the guest and its snapshots can take volumes. A snapshot's own must be among them.
    pub volumes: Option<Vec<Mount>>,
}

#[derive(Clone, Debug)]
pub enum Origin {
    Image {
        id: ImageId,
        resources: Resources,
    },
    /// The sandbox has the snapshot's size. Without `processes` it gets the disk alone.
    Snapshot {
        id: SnapshotId,
        processes: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Started {
    /// The snapshot's memory could not be restored here, so its disk booted cold.
    pub memory_lost: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Deleted as soon as the children run, so it is not flushed to disk.
    Fork,
    /// Survives a power cut. The source carries on.
    Keep,
    /// Survives a power cut. The source is destroyed, and answers nothing that the snapshot lacks.
    Pause,
}

#[derive(Clone, Copy, Debug)]
pub struct SnapshotInfo {
    /// Disk space of its memory and write layer, without the image.
    pub bytes: u64,
    pub resources: Resources,
}

#[derive(Clone, Debug)]
pub struct Ending {
    pub reason: EndReason,
    /// For the sandbox's owner: what happened, with an excerpt of the console.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndReason {
    OutOfMemory,
    Crashed,
    Unresponsive,
    HostRestarted,
}

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub sandboxes: Vec<SandboxId>,
    pub snapshots: Vec<SnapshotId>,
}

#[derive(Clone, Debug)]
pub struct NodeInfo {
    /// `firecracker`, `qemu` or `gvisor`.
    pub backend: &'static str,
    /// Why that backend was chosen.
    pub backend_reason: String,
    /// Changes when snapshots made before may no longer restore, or hold an older agent.
    pub fingerprint: String,
    pub cpus: u32,
    pub memory_mib: u64,
    pub memory_available_mib: u64,
    /// Beyond the operator's reserve: at zero, nothing starts.
    pub disk_available_bytes: u64,
    pub sandboxes: usize,
    pub max_sandboxes: usize,
    pub pooled: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Metrics {
    /// Since the sandbox last started or resumed, as the host counts it.
    pub cpu_seconds: f64,
    /// See [`Guest::cpu_wait`].
    pub cpu_wait: Option<Duration>,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
}
