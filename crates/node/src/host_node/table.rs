//! Which sandboxes start or run on this node, and the handles to their supervisors.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::machine::Machine;
use crate::supervisor::Save;
use crate::{Error, Result, SandboxId};

/// Work that can be told to stop, and waited for.
#[derive(Clone, Default)]
pub struct Job {
    pub stop: CancellationToken,
    pub done: CancellationToken,
}

impl Job {
    pub async fn finish(&self) {
        self.stop.cancel();
        self.done.cancelled().await;
    }
}

#[derive(Clone)]
pub struct Running {
    pub machine: Arc<Machine>,
    pub mailbox: mpsc::Sender<Save>,
    pub supervisor: Job,
}

#[derive(Default)]
struct Entries {
    starting: HashMap<SandboxId, Job>,
    running: HashMap<SandboxId, Running>,
}

#[derive(Default)]
pub struct Table(Mutex<Entries>);

impl Table {
    pub fn begin_start(&self, id: &SandboxId, limit: usize) -> Result<Job> {
        let mut entries = self.0.lock();
        if entries.starting.contains_key(id) {
            return Err(Error::host("starting a sandbox", "it is already starting"));
        }
        let new = entries.starting.keys().filter(|id| !entries.running.contains_key(id)).count();
        if !entries.running.contains_key(id) && entries.running.len() + new >= limit {
            return Err(Error::AtCapacity(format!("the host is at its limit of {limit} sandboxes (max_sandboxes)")));
        }
        Ok(entries.starting.entry(id.clone()).or_default().clone())
    }

    pub fn end_start(&self, id: &SandboxId) {
        if let Some(start) = self.0.lock().starting.remove(id) {
            start.done.cancel();
        }
    }

    pub fn starting(&self, id: &SandboxId) -> Option<Job> {
        self.0.lock().starting.get(id).cloned()
    }

    /// Returns the guest that this one replaces.
    pub fn insert(&self, id: SandboxId, running: Running) -> Option<Running> {
        self.0.lock().running.insert(id, running)
    }

    /// False if another guest has taken the sandbox over.
    pub fn remove(&self, id: &SandboxId, machine: &Arc<Machine>) -> bool {
        let mut entries = self.0.lock();
        entries.running.get(id).is_some_and(|running| Arc::ptr_eq(&running.machine, machine))
            && entries.running.remove(id).is_some()
    }

    pub fn running(&self, id: &SandboxId) -> Result<Running> {
        self.0.lock().running.get(id).cloned().ok_or(Error::NotRunning)
    }

    pub fn ids(&self) -> Vec<SandboxId> {
        self.0.lock().running.keys().cloned().collect()
    }

    pub fn machines(&self) -> Vec<Arc<Machine>> {
        self.0.lock().running.values().map(|running| running.machine.clone()).collect()
    }

    pub fn len(&self) -> usize {
        self.0.lock().running.len()
    }
}
