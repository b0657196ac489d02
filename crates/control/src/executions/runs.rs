//! The runs that are in memory: those that are going, and those whose final record is not stored yet.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sandlot_api::{ExecutionId, SandboxId};
use sandlot_core::{Error, Result};

use super::run::Run;

pub(super) const MAX_RUNNING_PER_SANDBOX: usize = 128;

#[derive(Default)]
pub(super) struct Runs(Mutex<Index>);

/// By sandbox too, so that no call has to look at other sandboxes' runs.
#[derive(Default)]
struct Index {
    by_id: HashMap<ExecutionId, Arc<Run>>,
    by_sandbox: HashMap<SandboxId, HashMap<ExecutionId, Arc<Run>>>,
}

impl Index {
    fn insert(&mut self, run: &Arc<Run>) {
        self.by_id.insert(run.info.id.clone(), run.clone());
        self.by_sandbox.entry(run.info.sandbox.clone()).or_default().insert(run.info.id.clone(), run.clone());
    }
}

impl Runs {
    pub fn get(&self, id: &ExecutionId) -> Option<Arc<Run>> {
        self.0.lock().by_id.get(id).cloned()
    }

    pub fn of_sandbox(&self, sandbox: &SandboxId) -> Vec<Arc<Run>> {
        self.0.lock().by_sandbox.get(sandbox).map(|runs| runs.values().cloned().collect()).unwrap_or_default()
    }

    /// For a command that has started already, whatever the limit.
    pub fn insert(&self, run: &Arc<Run>) {
        self.0.lock().insert(run);
    }

    pub fn insert_within_limit(&self, run: &Arc<Run>) -> Result<()> {
        let mut index = self.0.lock();
        let others = index.by_sandbox.get(&run.info.sandbox).into_iter().flat_map(HashMap::values);
        if others.filter(|other| other.is_running()).count() >= MAX_RUNNING_PER_SANDBOX {
            return Err(Error::limit(format!(
                "the sandbox is at its limit of {MAX_RUNNING_PER_SANDBOX} running commands; wait for one or stop one"
            )));
        }
        index.insert(run);
        Ok(())
    }

    pub fn remove(&self, run: &Run) {
        let mut index = self.0.lock();
        index.by_id.remove(&run.info.id);
        if let Some(runs) = index.by_sandbox.get_mut(&run.info.sandbox) {
            runs.remove(&run.info.id);
            if runs.is_empty() {
                index.by_sandbox.remove(&run.info.sandbox);
            }
        }
    }
}
