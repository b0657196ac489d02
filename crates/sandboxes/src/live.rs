//! A sandbox that has not ended, as the tasks that work on it share it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sandlot_accounts::Owner;
use sandlot_api::SandboxId;
use sandlot_api::sandboxes::Status;
use sandlot_core::{Error, Result};
use tokio::sync::{OwnedMutexGuard, watch};

use crate::groups::{Membership, Outgoing};
use crate::record::Ending;
use crate::state::{Claim, Presence, State};
use crate::storage::DiskWatch;
use crate::{Kind, SandboxRecord};

/// While it is held, no other task starts, pauses, saves or replaces the sandbox's guest. The sandbox may still end.
pub type Transition = OwnedMutexGuard<()>;

pub struct LiveSandbox {
    pub id: SandboxId,
    pub owner: Owner,
    pub kind: Kind,
    pub group: Option<Arc<Membership>>,
    pub node_id: sandlot_node::SandboxId,
    /// As last committed.
    pub(crate) record: watch::Sender<SandboxRecord>,
    state: watch::Sender<State>,
    /// Held from reading the record to publishing its successor, and never across a call to the node.
    pub(crate) writing: Arc<tokio::sync::Mutex<()>>,
    transitions: Arc<tokio::sync::Mutex<()>>,
    pub(crate) disk_watch: Mutex<DiskWatch>,
    pub(crate) outgoing: Mutex<Outgoing>,
}

/// A [`Claim`], until dropped.
pub(crate) struct ClaimGuard(watch::Sender<State>, Claim);

impl Drop for ClaimGuard {
    fn drop(&mut self) {
        self.0.send_if_modified(|state| {
            state.release(self.1, Instant::now());
            // Nobody waits for an activity to end, and there are many.
            self.1 != Claim::Activity
        });
    }
}

fn try_claim(state: &watch::Sender<State>, claim: Claim) -> Option<ClaimGuard> {
    let mut is_claimed = false;
    state.send_if_modified(|state| {
        is_claimed = state.claim(claim);
        false
    });
    is_claimed.then(|| ClaimGuard(state.clone(), claim))
}

/// A call or connection in progress. While it or a clone of it exists, the sandbox is not idle.
#[derive(Clone)]
pub struct Activity {
    _claim: Option<Arc<ClaimGuard>>,
}

impl LiveSandbox {
    pub(crate) fn new(record: SandboxRecord) -> Arc<Self> {
        Arc::new(Self {
            id: record.id.clone(),
            owner: record.owner.clone(),
            kind: record.kind,
            group: record.group.clone(),
            node_id: sandlot_node::SandboxId::new(record.id.as_str()),
            state: watch::Sender::new(State::new(record.ending(), Instant::now())),
            record: watch::Sender::new(record),
            writing: Arc::default(),
            transitions: Arc::default(),
            disk_watch: Mutex::default(),
            outgoing: Mutex::default(),
        })
    }

    pub fn record(&self) -> SandboxRecord {
        self.record.borrow().clone()
    }

    pub fn status(&self) -> Status {
        self.record.borrow().status
    }

    /// Holds a lock, so do not keep it beyond one expression.
    pub(crate) fn state(&self) -> watch::Ref<'_, State> {
        self.state.borrow()
    }

    pub(crate) fn update_state(&self, change: impl FnOnce(&mut State)) {
        self.state.send_modify(change);
    }

    pub(crate) async fn wait_for_state(&self, is_reached: impl FnMut(&State) -> bool) {
        // The sender is in `self`, so the channel cannot close.
        let _ = self.state.subscribe().wait_for(is_reached).await;
    }

    pub(crate) fn try_claim(&self, claim: Claim) -> Option<ClaimGuard> {
        try_claim(&self.state, claim)
    }

    pub(crate) async fn claim(&self, claim: Claim) -> ClaimGuard {
        loop {
            match self.try_claim(claim) {
                Some(guard) => return guard,
                None => self.wait_for_state(|state| state.can_claim(claim)).await,
            }
        }
    }

    pub fn activity(&self) -> Activity {
        Activity { _claim: self.try_claim(Claim::Activity).map(Arc::new) }
    }

    /// Fails, with the reason, once the sandbox is ending or has left this node.
    pub fn check_alive(&self) -> Result<()> {
        match self.state().presence() {
            Presence::Here => Ok(()),
            Presence::Ending(ending) => Err(ending.error(&self.id)),
            Presence::Left => Err(moved(&self.id)),
        }
    }

    /// Resolves with the error of [`Self::check_alive`], which is before the guest is destroyed.
    pub async fn ended(&self) -> Error {
        loop {
            match self.check_alive() {
                Err(error) => return error,
                Ok(()) => self.wait_for_state(|state| !matches!(state.presence(), Presence::Here)).await,
            }
        }
    }

    /// Here, leaving for another node is an end too.
    pub(crate) fn is_ending(&self) -> bool {
        !matches!(self.state().presence(), Presence::Here)
    }

    pub(crate) fn ending(&self) -> Option<Ending> {
        if let Presence::Ending(ending) = self.state().presence() { Some(ending.clone()) } else { None }
    }

    /// Known once the ending is decided, which is before the record has it.
    pub fn end_reason(&self) -> Option<sandlot_api::sandboxes::EndReason> {
        self.ending().map(|ending| ending.reason)
    }

    /// Whether it has become another node's.
    pub fn has_left(&self) -> bool {
        matches!(self.state().presence(), Presence::Left)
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

    /// Waits for the transitions that came before. Fails if the sandbox ends first.
    pub async fn begin_transition(&self) -> Result<Transition> {
        tokio::select! {
            biased;
            error = self.ended() => Err(error),
            transition = self.transitions.clone().lock_owned() => Ok(transition),
        }
    }

    pub(crate) fn try_transition(&self) -> Option<Transition> {
        self.transitions.clone().try_lock_owned().ok()
    }

    /// Whether it runs and has gone unused for its `idle_pause_seconds`.
    pub(crate) fn is_idle(&self) -> bool {
        let seconds = {
            let record = self.record.borrow();
            record.spec.idle_pause_seconds.filter(|_| record.status == Status::Running)
        };
        seconds
            .is_some_and(|seconds| self.state().has_been_idle_for(Duration::from_secs(seconds.into()), Instant::now()))
    }

    /// If the sandbox is ending, that is why the node failed.
    pub fn explain(&self, error: sandlot_node::Error) -> Error {
        self.check_alive().err().unwrap_or_else(|| match error {
            // A call can hear of a death before the sandbox does.
            sandlot_node::Error::Ended(death) => Ending::from(death).error(&self.id),
            error => error.into(),
        })
    }
}

/// For a call that a sandbox has left in the middle of.
pub(crate) fn moved(id: &SandboxId) -> Error {
    Error::unavailable(format!("sandbox {id} has left the node that took this call: repeat the call"))
        .with_retry_after(Duration::from_secs(1))
}
