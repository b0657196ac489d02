//! The part of the host that one guest lives in.

use std::path::PathBuf;
use std::sync::Arc;

use crate::Resources;
use crate::host::Cgroup;
use crate::network::Network;

pub struct Slot {
    /// Private to this guest, on the same file system as snapshots and pinned files.
    pub dir: PathBuf,
    pub resources: Resources,
    /// Holds every process of the runtime, with the backend's limits set.
    pub cgroup: Cgroup,
    pub network: Arc<Network>,
    /// A user and group id that no other guest on this host has.
    pub uid: u32,
}

impl Slot {
    /// Where the runtime's and the guest's console output goes. Open it for appending: the node
    /// trims it and quotes its tail when the guest dies.
    pub fn console(&self) -> PathBuf {
        self.dir.join("console.log")
    }
}
