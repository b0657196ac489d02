//! How features follow the lives of sandboxes, without the lifecycle knowing what they do.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use sandlot_api::SnapshotId;
use sandlot_core::Result;

use crate::{LiveSandbox, Sandboxes};

/// Observers are told of each event one after another, in the order in which they were added.
#[async_trait]
pub trait Observer: Send + Sync + 'static {
    /// At a start: the snapshots that the feature has records of, given those that are on the node. A named snapshot
    /// that no observer names is removed or set aside.
    async fn recorded_snapshots(&self, _on_node: &[sandlot_node::SnapshotId]) -> Result<Vec<SnapshotId>> {
        Ok(Vec::new())
    }

    /// The server has started and its records are reconciled. No call has been served yet.
    async fn started(self: Arc<Self>) -> Result<()> {
        Ok(())
    }

    /// The guest is about to be saved and stopped, though the pause may still fail. This and `guest_stopping` can run
    /// during a transition, so they must not wait for [`Sandboxes::wake`] or [`Sandboxes::peek`].
    async fn pausing(&self, _live: &Arc<LiveSandbox>) {}

    /// The node is about to pause, replace or destroy the guest, which may be frozen, dead or not there.
    async fn guest_stopping(&self, _live: &Arc<LiveSandbox>) {}

    /// The guest is gone. After a crash or a failed write this may run again for the same sandbox.
    async fn ended(&self, _live: &Arc<LiveSandbox>) {}

    /// A paused sandbox is coming from another node. No call has reached it yet.
    async fn arrived(self: Arc<Self>, _live: &Arc<LiveSandbox>) -> Result<()> {
        Ok(())
    }

    /// The sandbox is no longer this node's. Forget it, and leave its records alone.
    async fn departed(&self, _live: &Arc<LiveSandbox>) {}
}

impl Sandboxes {
    /// The feature is told for as long as its owner keeps it.
    pub fn add_observer(&self, feature: &Arc<impl Observer>) {
        self.observers.lock().push(Arc::downgrade(feature) as Weak<dyn Observer>);
    }

    pub(crate) fn observers(&self) -> Vec<Arc<dyn Observer>> {
        self.observers.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
