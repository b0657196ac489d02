//! This node's sandboxes that have not ended, by id.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use sandlot_api::SandboxId;
use sandlot_api::sandboxes::Status;

use crate::LiveSandbox;

#[derive(Default)]
pub(crate) struct Registry(RwLock<HashMap<SandboxId, Arc<LiveSandbox>>>);

impl Registry {
    pub fn get(&self, id: &SandboxId) -> Option<Arc<LiveSandbox>> {
        self.0.read().get(id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<LiveSandbox>> {
        self.0.read().values().cloned().collect()
    }

    pub fn find(&self, is_wanted: impl Fn(&LiveSandbox) -> bool) -> Option<Arc<LiveSandbox>> {
        self.0.read().values().find(|live| is_wanted(live)).cloned()
    }

    pub fn count(&self, counts: impl Fn(Status) -> bool) -> usize {
        self.0.read().values().filter(|live| counts(live.status())).count()
    }

    pub fn add(&self, live: Arc<LiveSandbox>) {
        self.0.write().insert(live.id.clone(), live);
    }

    pub fn remove(&self, live: &LiveSandbox) {
        let mut all = self.0.write();
        // It may have left and come back, as another `LiveSandbox` of the same id.
        if all.get(&live.id).is_some_and(|known| std::ptr::eq(&**known, live)) {
            all.remove(&live.id);
        }
    }
}
