//! Taking and removing snapshots on the node. Whoever asks for a lasting one keeps its record.

use std::sync::Arc;

use sandlot_api::SnapshotId;
use sandlot_core::Result;
use sandlot_core::clock::{self, Millis};
use sandlot_node::{self as node, Purpose};

use crate::{LiveSandbox, SandboxRecord, Sandboxes};

pub fn node_snapshot(id: &SnapshotId) -> node::SnapshotId {
    node::SnapshotId::new(id.as_str())
}

pub struct TakenSnapshot {
    pub id: SnapshotId,
    /// The sandbox's record when the saving began.
    pub source: SandboxRecord,
    pub began_at: Millis,
    pub bytes: u64,
}

impl Sandboxes {
    /// Wakes a paused sandbox. The caller records the snapshot, or discards it.
    pub async fn take_snapshot(self: &Arc<Self>, live: &Arc<LiveSandbox>) -> Result<TakenSnapshot> {
        let _transition = self.resumed(live, live.begin_transition().await?).await?;
        let (id, source, began_at) = (sandlot_core::ids::ordered(SnapshotId::PREFIX), live.record(), clock::now());
        let taken = self.node.snapshot(&live.node_id, &node_snapshot(&id), Purpose::Keep).await;
        Ok(TakenSnapshot { id, source, began_at, bytes: taken.map_err(|error| live.explain(error))?.bytes })
    }

    /// Removes a snapshot that no record needs. If this fails, the next start of the server does it.
    pub async fn discard_snapshot(&self, id: &SnapshotId) {
        let id = node_snapshot(id);
        if !self.peers.copies().unshare_snapshot(&id).await {
            return;
        }
        let (node, store, tasks) = (self.node.clone(), self.store.clone(), self.tasks.clone());
        let delete = async move {
            if store.wait_for_backup(&tasks).await
                && let Err(error) = node.delete_snapshot(&id).await
            {
                tracing::warn!(snapshot = %id, %error, "could not remove a snapshot");
            }
        };
        // A backup must not hold up a resume or a destroy.
        if self.store.is_being_backed_up() {
            self.tasks.spawn(delete);
        } else {
            delete.await;
        }
    }

    /// For a snapshot whose size was not recorded when it was taken.
    pub(crate) fn measure_snapshot(&self, id: &SnapshotId) -> u64 {
        let directory = self.node.snapshot_directory(&node_snapshot(id));
        directory.and_then(|directory| node::host::files::own_bytes(&directory).ok()).unwrap_or(0)
    }
}
