//! Slots for a fork's children, made while their parent is being saved.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task::JoinHandle;

use crate::launcher::Launcher;
use crate::machine::Machine;
use crate::slot::Slot;
use crate::{Result, SnapshotId};

pub struct ChildSlots {
    launcher: Arc<Launcher>,
    by_snapshot: Mutex<HashMap<SnapshotId, Vec<JoinHandle<Result<Slot>>>>>,
}

impl ChildSlots {
    pub fn new(launcher: Arc<Launcher>) -> Self {
        Self { launcher, by_snapshot: Mutex::default() }
    }

    /// Begins `count` slots for the snapshot that `parent` is about to make. Follow it with [`Self::release`].
    pub fn prepare(&self, snapshot: SnapshotId, parent: &Arc<Machine>, count: usize) {
        let begin = |_| {
            let (launcher, parent) = (self.launcher.clone(), parent.clone());
            tokio::spawn(async move { launcher.prepare(&parent).await })
        };
        self.by_snapshot.lock().entry(snapshot).or_default().extend((0..count).map(begin));
    }

    /// One that failed is left out: its child then makes a slot of its own, and reports any failure of that.
    pub async fn take(&self, snapshot: &SnapshotId) -> Option<Slot> {
        let preparing = self.by_snapshot.lock().get_mut(snapshot)?.pop()?;
        preparing.await.ok()?.inspect_err(|error| tracing::debug!(%error, "a child's slot was not prepared")).ok()
    }

    /// Removes the slots that no child took.
    pub async fn release(&self, snapshot: &SnapshotId) {
        let unused = self.by_snapshot.lock().remove(snapshot);
        for preparing in unused.into_iter().flatten() {
            if let Ok(Ok(slot)) = preparing.await
                && let Err(error) = self.launcher.slots.release(&slot).await
            {
                tracing::error!(%error, slot = slot.name(), "a child's slot was not cleaned up");
            }
        }
    }
}
