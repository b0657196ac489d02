//! Sandboxes against their account's `max_stored_bytes`. Nothing is ever destroyed for that limit.
//!
//! A paused sandbox counts with its snapshot, and a running one with its write layer. Over the limit:
//!
//! - Creates, forks, snapshots and pauses are refused, since each stores more.
//! - A running sandbox that goes on writing is paused, with its clock stopped.
//! - A paused one may still be woken, to fetch or delete files, and be paused again. What it grows by in between
//!   is the account's *overdraft*. Once that is spent nothing wakes, or this would be a way around the limit.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use sandlot_accounts::{Account, StorageUser, over_storage};
use sandlot_api::sandboxes::{PauseReason, Status};
use sandlot_api::{AccountId, SandboxId};
use sandlot_core::{Error, Result};

use crate::{LiveSandbox, Sandboxes, table};

/// Growth below this is not looked into, so that an idle host costs the database nothing.
const GROWTH_STEP: u64 = 16 << 20;
const MAX_OVERDRAFT: u64 = 2 << 30;
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// The write layer of one guest.
#[derive(Default)]
pub(crate) struct DiskWatch {
    /// `None` until it is first measured.
    bytes: Option<u64>,
    /// Its size when the account was last seen to have room.
    allowed: u64,
    /// The size of the snapshot that it was woken from, if the account was over its limit then.
    woken_over_limit: Option<u64>,
}

/// What one node knows of an account's storage besides the records.
#[derive(Default)]
pub(crate) struct PendingStorage {
    /// The most that the pauses in progress can add.
    pausing: AtomicU64,
    waiting_to_pause: tokio::sync::Mutex<()>,
    overdraft: AtomicU64,
}

/// One pause's share of [`PendingStorage::pausing`], until dropped.
pub(crate) struct PauseRoom(Arc<PendingStorage>, u64);

impl Drop for PauseRoom {
    fn drop(&mut self) {
        self.0.pausing.fetch_sub(self.1, Ordering::SeqCst);
    }
}

impl LiveSandbox {
    /// Its write layer, as last measured.
    pub fn disk_bytes(&self) -> u64 {
        let measured = self.disk_watch.lock().bytes;
        measured.unwrap_or_else(|| self.record.borrow().disk_bytes)
    }

    fn stored_bytes(&self) -> u64 {
        if self.status() == Status::Paused { self.record.borrow().paused_bytes } else { self.disk_bytes() }
    }

    pub fn is_paused_for_storage(&self) -> bool {
        self.record.borrow().pause_reason == Some(PauseReason::StorageLimit)
    }

    pub async fn paused_for_storage(&self) {
        // The sender is in `self`, so the channel cannot close.
        let mut records = self.record.subscribe();
        let _ = records.wait_for(|record| record.pause_reason == Some(PauseReason::StorageLimit)).await;
    }
}

#[async_trait]
impl StorageUser for Sandboxes {
    async fn stored_bytes(&self, account: &AccountId) -> Result<u64> {
        let all = self.registry.all();
        let here: u64 = all.iter().filter(|live| live.owner.account == *account).map(|live| live.stored_bytes()).sum();
        Ok(here + table::bytes_elsewhere(&self.store, account, self.peers.node_name()).await?)
    }
}

impl Sandboxes {
    fn pending_storage(&self, account: &AccountId) -> Arc<PendingStorage> {
        self.pending_storage.lock().entry(account.clone()).or_default().clone()
    }

    async fn is_over_limit(&self, account: &Account) -> Result<bool> {
        let Some(most) = account.limits().max_stored_bytes else { return Ok(false) };
        let is_over = self.accounts.stored_bytes(&account.id).await? > most;
        if !is_over {
            self.pending_storage(&account.id).overdraft.store(0, Ordering::SeqCst);
        }
        Ok(is_over)
    }

    /// At a start: what adopted guests hold already is not growth.
    pub(crate) fn allow_present_disk_use(&self) {
        for (id, bytes) in self.node.disk_usage() {
            if let Some(live) = self.registry.get(&SandboxId::new(id.as_str())) {
                *live.disk_watch.lock() = DiskWatch { bytes: Some(bytes), allowed: bytes, woken_over_limit: None };
            }
        }
    }

    /// Measures every running guest, and returns the sandboxes that [`Self::check_growth`] has work with.
    pub(crate) fn measure_disks(&self) -> Vec<Arc<LiveSandbox>> {
        let usage: HashMap<_, _> = self.node.disk_usage().into_iter().collect();
        let mut all = self.registry.all();
        all.retain(|live| {
            let Some(&bytes) = usage.get(&live.node_id) else { return false };
            // Other nodes count it by its record.
            let is_overstated = self.peers.has_other_nodes() && live.record.borrow().disk_bytes > bytes;
            let mut watch = live.disk_watch.lock();
            // Space that it has freed may be counted for another sandbox next, so it cannot take that back unchecked.
            let freed = watch.bytes.replace(bytes).map_or(0, |before| before.saturating_sub(bytes));
            watch.allowed = watch.allowed.saturating_sub(freed);
            is_overstated || bytes > watch.allowed + GROWTH_STEP
        });
        all
    }

    /// Pauses the sandbox if it has grown while its account is over the limit.
    pub(crate) async fn check_growth(self: Arc<Self>, live: Arc<LiveSandbox>) -> Result<()> {
        let bytes = live.disk_bytes();
        if !self.is_over_limit(&*self.accounts.get(&live.owner.account)?).await? {
            live.disk_watch.lock().allowed = bytes;
        }
        if self.peers.has_other_nodes() && live.check_alive().is_ok() {
            self.change(&live, |record| Ok(std::mem::replace(&mut record.disk_bytes, bytes))).await?;
        }
        let has_overgrown = || live.status() == Status::Running && live.disk_watch.lock().is_past(bytes);
        if !has_overgrown() {
            return Ok(());
        }
        let Ok(transition) = live.begin_transition().await else { return Ok(()) };
        if has_overgrown() {
            tracing::info!(sandbox = %live.id, "pausing a sandbox that grows past its account's max_stored_bytes");
            self.pause_by_force(&live, &transition, PauseReason::StorageLimit).await?;
        }
        Ok(())
    }

    /// A pause's size is known only afterwards, so one may pass the limit. Others that might too wait for it.
    pub(crate) async fn room_to_pause(&self, live: &LiveSandbox, reason: PauseReason) -> Result<Option<PauseRoom>> {
        let account = self.accounts.get(&live.owner.account)?;
        let is_optional = matches!(reason, PauseReason::Requested | PauseReason::Idle)
            && live.disk_watch.lock().woken_over_limit.is_none();
        let Some(most) = account.limits().max_stored_bytes.filter(|_| is_optional) else { return Ok(None) };
        let memory = u64::from(live.record.borrow().spec.resources.memory_mib) << 20;
        let pending = self.pending_storage(&account.id);
        let _first_in_line = pending.waiting_to_pause.lock().await;
        loop {
            let ahead = pending.pausing.load(Ordering::SeqCst);
            let stored = self.accounts.stored_bytes(&account.id).await?;
            if stored > most {
                return Err(over_storage(stored, most).context("the sandbox was not paused"));
            } else if stored + ahead <= most {
                pending.pausing.fetch_add(memory, Ordering::SeqCst);
                return Ok(Some(PauseRoom(pending.clone(), memory)));
            }
            tokio::time::sleep(LOOK_EVERY).await;
            live.check_alive()?;
        }
    }

    /// After a pause: adds what a sandbox that was woken over the limit has grown by.
    pub(crate) fn charge_overdraft(&self, live: &LiveSandbox) {
        let before = live.disk_watch.lock().woken_over_limit.take();
        let growth = before.map_or(0, |before| live.record.borrow().paused_bytes.saturating_sub(before));
        self.pending_storage(&live.owner.account).overdraft.fetch_add(growth, Ordering::SeqCst);
    }

    /// For the guest that a resume or a roll-back is about to start. Refused if the overdraft is spent.
    pub(crate) async fn disk_watch_for_start(&self, live: &LiveSandbox) -> Result<DiskWatch> {
        let account = self.accounts.get(&live.owner.account)?;
        if !self.is_over_limit(&account).await? {
            return Ok(DiskWatch::default());
        }
        if live.status() != Status::Paused {
            // A roll-back may take as much as the guest that it replaces.
            return Ok(DiskWatch { bytes: None, ..*live.disk_watch.lock() });
        }
        if self.pending_storage(&account.id).overdraft.load(Ordering::SeqCst) > MAX_OVERDRAFT {
            return Err(Error::quota(format!(
                "the sandbox stays paused: the account is over max_stored_bytes, and its sandboxes have grown by \
                 {} GiB more since. Destroy sandboxes or delete snapshots or images, or ask an admin to raise the limit",
                MAX_OVERDRAFT >> 30
            )));
        }
        // Restoring writes the write layer out again, which is not growth.
        let bytes = live.record.borrow().paused_bytes;
        Ok(DiskWatch { bytes: None, allowed: bytes, woken_over_limit: Some(bytes) })
    }
}

impl DiskWatch {
    /// False for a new guest that has not been measured.
    fn is_past(&self, bytes: u64) -> bool {
        self.bytes.is_some() && bytes > self.allowed + GROWTH_STEP
    }
}
