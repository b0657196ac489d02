//! What an operator can set about a node.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Ready sandboxes of the default image and size. Other kinds in demand share twice as many.
    pub pool: usize,
    pub max_sandboxes: usize,
    /// No sandbox starts while the host has less memory available than this.
    pub reserve_memory_mib: u64,
    /// While the data disk has less free than this, nothing starts or is snapshotted, and guests that write wait.
    pub reserve_disk_mib: u64,
    /// A guest that does not answer for this long is ended.
    pub unresponsive_after: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            pool: 3,
            max_sandboxes: 500,
            reserve_memory_mib: 256,
            reserve_disk_mib: 256,
            unresponsive_after: Duration::from_secs(120),
        }
    }
}
