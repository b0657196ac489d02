//! A node whose guests and snapshots are names in two sets.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};
use sandlot_image::{ImageId, Store};
use sandlot_node::guest::Guest;
use sandlot_node::link::{Lease, Link};
use sandlot_node::network::{LogEntry, Policy};
use sandlot_node::*;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Fail,
    /// Waits for [`FakeNode::heal`] with nothing done yet.
    StallBefore,
    /// Does the work, then waits.
    StallAfter,
}

#[derive(Default)]
struct State {
    guests: BTreeSet<String>,
    snapshots: BTreeSet<String>,
    deaths: Vec<(SandboxId, Ending)>,
    /// Strikes after this many more calls that change something.
    fault: Option<(usize, Fault)>,
    healed: CancellationToken,
    /// Added to the size of every snapshot.
    ballast: u64,
}

pub(super) struct FakeNode {
    state: Mutex<State>,
    died: Notify,
    images: Arc<Store>,
}

struct NoAgent;

#[async_trait]
impl Link for NoAgent {
    async fn open(&self) -> Result<Lease> {
        Err(Error::NotRunning)
    }
}

impl FakeNode {
    pub(super) fn new(directory: &Path) -> Self {
        Self { state: Mutex::default(), died: Notify::new(), images: super::image_store(directory) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(super) fn guests(&self) -> BTreeSet<String> {
        self.state().guests.clone()
    }

    pub(super) fn snapshots(&self) -> BTreeSet<String> {
        self.state().snapshots.clone()
    }

    pub(super) fn arm(&self, after_calls: usize, fault: Fault) {
        self.state().fault = Some((after_calls, fault));
    }

    pub(super) fn grow_snapshots(&self, bytes: u64) {
        self.state().ballast += bytes;
    }

    pub(super) fn has_struck(&self) -> bool {
        self.state().fault.is_none()
    }

    pub(super) fn heal(&self) {
        let mut state = self.state();
        state.fault = None;
        std::mem::take(&mut state.healed).cancel();
    }

    pub(super) fn kill(&self, id: &SandboxId, reason: EndReason) {
        let mut state = self.state();
        if state.guests.remove(id.as_str()) {
            state.deaths.push((id.clone(), Ending { reason, detail: "the test killed it".into() }));
            self.died.notify_one();
        }
    }

    async fn call<T>(&self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let (fault, healed) = {
            let mut state = self.state();
            let fault = state.fault.take_if(|(calls, _)| *calls == 0).map(|(_, fault)| fault);
            state.fault.iter_mut().for_each(|(calls, _)| *calls -= 1);
            (fault, state.healed.clone())
        };
        match fault {
            Some(Fault::Fail) => return Err(Error::DiskFull),
            Some(Fault::StallBefore) => healed.cancelled().await,
            _ => tokio::task::yield_now().await,
        }
        let result = work(&mut self.state());
        if fault == Some(Fault::StallAfter) {
            healed.cancelled().await;
        }
        result
    }
}

#[async_trait]
impl Node for FakeNode {
    fn info(&self) -> NodeInfo {
        NodeInfo {
            backend: "fake",
            backend_reason: String::new(),
            fingerprint: String::new(),
            cpus: 2,
            memory_mib: 0,
            memory_available_mib: 0,
            disk_available_bytes: 0,
            sandboxes: self.state().guests.len(),
            max_sandboxes: 1000,
            pooled: 0,
        }
    }

    fn check_room(&self) -> Result<()> {
        Ok(())
    }

    fn images(&self) -> Arc<Store> {
        self.images.clone()
    }

    fn inventory(&self) -> Inventory {
        Inventory {
            sandboxes: self.guests().into_iter().map(SandboxId::new).collect(),
            snapshots: self.snapshots().into_iter().map(SnapshotId::new).collect(),
        }
    }

    async fn prepare(&self, _: &ImageId, _: Resources) -> Result<()> {
        Ok(())
    }

    async fn start(&self, request: Start) -> Result<Started> {
        self.call(|state| match request.origin {
            Origin::Snapshot { id, .. } if !state.snapshots.contains(id.as_str()) => {
                Err(Error::Missing(id.to_string()))
            }
            _ => {
                state.guests.insert(request.id.to_string());
                Ok(Started { memory_lost: false })
            }
        })
        .await
    }

    async fn snapshot(&self, sandbox: &SandboxId, snapshot: &SnapshotId, purpose: Purpose) -> Result<SnapshotInfo> {
        self.call(|state| {
            if !state.guests.contains(sandbox.as_str()) {
                return Err(Error::NotRunning);
            }
            state.snapshots.insert(snapshot.to_string());
            if purpose == Purpose::Pause {
                state.guests.remove(sandbox.as_str());
            }
            Ok(SnapshotInfo {
                bytes: 1000 + state.ballast,
                resources: Resources { cpus: 2, memory_mib: 4096, disk_gib: 10 },
            })
        })
        .await
    }

    fn snapshot_directory(&self, _: &SnapshotId) -> Option<std::path::PathBuf> {
        None
    }

    async fn import_snapshot(&self, snapshot: &SnapshotId, _: &Path) -> Result<()> {
        self.call(|state| Ok(state.snapshots.insert(snapshot.to_string()))).await.map(drop)
    }

    async fn delete_snapshot(&self, snapshot: &SnapshotId) -> Result<()> {
        self.call(|state| Ok(state.snapshots.remove(snapshot.as_str()))).await.map(drop)
    }

    async fn destroy(&self, sandbox: &SandboxId) -> Result<()> {
        self.call(|state| Ok(state.guests.remove(sandbox.as_str()))).await.map(drop)
    }

    fn guest(&self, sandbox: &SandboxId) -> Result<Guest> {
        self.state().guests.contains(sandbox.as_str()).then(|| Guest::new(Arc::new(NoAgent))).ok_or(Error::NotRunning)
    }

    async fn set_network(&self, _: &SandboxId, _: Policy) -> Result<()> {
        Ok(())
    }

    async fn network_log(&self, _: &SandboxId) -> Result<Vec<LogEntry>> {
        Ok(Vec::new())
    }

    async fn metrics(&self, _: &SandboxId) -> Result<Metrics> {
        Err(Error::NotRunning)
    }

    fn disk_usage(&self) -> Vec<(SandboxId, u64)> {
        Vec::new()
    }

    async fn next_death(&self) -> (SandboxId, Ending) {
        loop {
            let death = self.state().deaths.pop();
            match death {
                Some(death) => return death,
                None => self.died.notified().await,
            }
        }
    }

    async fn shut_down(&self) {}
}
