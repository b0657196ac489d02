//! A sandbox that has not ended, as the tasks that work on it share it.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::time::{Duration, Instant};

use sandlot_api::SandboxId;
use sandlot_api::sandboxes::Status;
use tokio::sync::{OwnedMutexGuard, SetOnce, watch};

use tokio_util::sync::CancellationToken;

use super::doorway::Doorway;
use super::record::Ending;
use super::storage::DiskWatch;
use super::visitors::Visited;
use super::{Owner, Record};
use crate::accounts::Slot;
use crate::{Error, Result};

pub(super) type Lock = Arc<tokio::sync::Mutex<()>>;
pub(crate) type Turn = OwnedMutexGuard<()>;

pub struct Live {
    pub id: SandboxId,
    pub owner: Owner,
    pub(crate) node_id: sandlot_node::SandboxId,
    /// As last committed.
    pub(super) record: watch::Sender<Record>,
    /// Set under `writing`, and before it is stored: a full disk must not keep a sandbox alive.
    pub(super) ending: SetOnce<Ending>,
    /// Held from reading the record to publishing its successor, and never across a call to the node.
    pub(super) writing: Lock,
    transition: Lock,
    pub(super) teardown: Lock,
    /// Held while the sweeper pauses or tops up the sandbox, so that it starts one such task at a time.
    pub(super) upkeep: Lock,
    /// The same for ending it, which must not wait behind upkeep.
    pub(super) reaping: Lock,
    /// The same for checking its growth, which a failed pause for idleness must not put off.
    pub(super) growing: Lock,
    disk_watch: Mutex<DiskWatch>,
    pub(super) visited: Mutex<Visited>,
    slot: Mutex<Option<Slot>>,
    calls: Arc<Mutex<Calls>>,
    pub(super) doorway: Doorway,
    /// It was paused only to be moved between nodes, and is to run again.
    pub(super) wakes: AtomicBool,
    /// Its pause snapshot may be on this node alone.
    pub(super) is_unshelved: AtomicBool,
    /// Fires when it is no longer this node's.
    pub(crate) left: CancellationToken,
}

struct Calls {
    open: usize,
    last: Instant,
}

/// A call or connection in progress. While one exists the sandbox is not idle.
pub struct Activity(Arc<Mutex<Calls>>);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Activity {
    fn begin(calls: &Arc<Mutex<Calls>>) -> Self {
        lock(calls).open += 1;
        Self(calls.clone())
    }
}

impl Clone for Activity {
    fn clone(&self) -> Self {
        Self::begin(&self.0)
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        let mut calls = lock(&self.0);
        *calls = Calls { open: calls.open - 1, last: Instant::now() };
    }
}

impl Live {
    pub(super) fn new(record: Record, slot: Slot) -> Arc<Self> {
        Arc::new(Self {
            id: record.id.clone(),
            owner: record.owner.clone(),
            node_id: sandlot_node::SandboxId::new(record.id.as_str()),
            ending: SetOnce::new_with(record.ending()),
            record: watch::Sender::new(record),
            writing: Lock::default(),
            transition: Lock::default(),
            teardown: Lock::default(),
            upkeep: Lock::default(),
            reaping: Lock::default(),
            growing: Lock::default(),
            disk_watch: Mutex::default(),
            visited: Mutex::default(),
            slot: Mutex::new(Some(slot)),
            doorway: Doorway::default(),
            wakes: AtomicBool::new(false),
            is_unshelved: AtomicBool::new(false),
            left: CancellationToken::new(),
            calls: Arc::new(Mutex::new(Calls { open: 0, last: Instant::now() })),
        })
    }

    pub fn record(&self) -> Record {
        self.record.borrow().clone()
    }

    pub fn status(&self) -> Status {
        self.record.borrow().status
    }

    /// The error for work on a sandbox that is ending, with the reason.
    pub fn check_alive(&self) -> Result<()> {
        self.ending.get().map_or(Ok(()), |ending| Err(self.refusal(ending)))
    }

    /// Resolves with that error once the sandbox starts to end, which is before its guest is destroyed.
    pub async fn ended(&self) -> Error {
        self.refusal(self.ending.wait().await)
    }

    fn refusal(&self, ending: &Ending) -> Error {
        if self.left.is_cancelled() { moved(&self.id) } else { ending.error(&self.id) }
    }

    /// Waits until the sandbox runs, without waking it.
    pub async fn running(&self) -> Result<()> {
        let mut records = self.record.subscribe();
        tokio::select! {
            biased;
            error = self.ended() => Err(error),
            _ = records.wait_for(|record| record.status == Status::Running) => Ok(()),
        }
    }

    /// Waits for the sandbox's turn. While it is held, the guest is not started, paused or replaced, but it may end.
    pub(crate) async fn transition(&self) -> Result<Turn> {
        tokio::select! {
            biased;
            error = self.ended() => Err(error),
            turn = self.transition.clone().lock_owned() => Ok(turn),
        }
    }

    pub(super) fn try_transition(&self) -> Option<Turn> {
        self.transition.clone().try_lock_owned().ok()
    }

    pub(super) fn disk_watch(&self) -> MutexGuard<'_, DiskWatch> {
        lock(&self.disk_watch)
    }

    pub fn activity(&self) -> Activity {
        Activity::begin(&self.calls)
    }

    /// Whether it runs and has gone unused for its `idle_pause_seconds`.
    pub(super) fn is_idle(&self) -> bool {
        let record = self.record.borrow();
        let patience = record.spec.idle_pause_seconds.filter(|_| record.status == Status::Running);
        patience.is_some_and(|seconds| {
            let calls = lock(&self.calls);
            calls.open == 0 && calls.last.elapsed() >= Duration::from_secs(seconds.into())
        })
    }

    /// If the sandbox is ending, that is why the node failed.
    pub(crate) fn explain(&self, error: sandlot_node::Error) -> Error {
        self.check_alive().err().unwrap_or_else(|| error.into())
    }
}

/// For a call that a sandbox has left in the middle of.
pub(super) fn moved(id: &SandboxId) -> Error {
    Error::unavailable(format!("sandbox {id} has left the node that took this call: repeat the call"))
        .with_retry_after(Duration::from_secs(1))
}

/// This node's sandboxes that have not ended.
#[derive(Default)]
pub(crate) struct Registry(RwLock<HashMap<SandboxId, Arc<Live>>>);

impl Registry {
    pub(super) fn get(&self, id: &SandboxId) -> Option<Arc<Live>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(id).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Live>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).values().cloned().collect()
    }

    pub(crate) fn count(&self, counts: impl Fn(Status) -> bool) -> usize {
        self.0.read().unwrap_or_else(PoisonError::into_inner).values().filter(|live| counts(live.status())).count()
    }

    pub(super) fn add(&self, live: Arc<Live>) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(live.id.clone(), live);
    }

    /// Frees the account's slot too, although streams may hold the sandbox a while longer.
    pub(super) fn remove(&self, live: &Live) {
        let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
        // It may have left and come back.
        if all.get(&live.id).is_some_and(|known| std::ptr::eq(&**known, live)) {
            all.remove(&live.id);
        }
        lock(&live.slot).take();
    }
}
