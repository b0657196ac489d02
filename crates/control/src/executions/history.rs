//! Storing finished runs, and keeping what is stored within its limits.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use sandlot_api::{AccountId, ErrorKind, SandboxId};
use sandlot_core::Result;

use super::Executions;
use super::run::Run;

/// Finished runs that may wait in memory for the database to come back.
pub(super) const MAX_UNSTORED: usize = 64;
/// Output is pruned each minute, and also whenever this much more has been stored.
const PRUNE_AFTER_BYTES: usize = 32 << 20;
const MAX_KEPT_BYTES_PER_ACCOUNT: u64 = 4 << 30;
/// An account keeps no more output than its `max_stored_bytes`, but this much whatever that is.
const LEAST_KEPT_BYTES_PER_ACCOUNT: u64 = 16 << 20;
const STORE_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// What has been stored since the last pruning.
#[derive(Default)]
pub(super) struct Grown {
    sandboxes: HashMap<SandboxId, AccountId>,
    bytes: usize,
}

impl Executions {
    /// A record that cannot be stored costs its history, and must not fail the command.
    pub(super) async fn save_or_warn(&self, run: &Run) {
        if let Err(error) = self.table.save(run).await {
            tracing::warn!(execution = %run.info.id, %error, "cannot store an execution");
        }
    }

    /// Hands a finished run over from memory to the store.
    pub(super) async fn retire(&self, account: &AccountId, run: &Run) {
        let is_away =
            |saved: &Result<()>| saved.as_ref().is_err_and(|error| error.kind() == ErrorKind::ServiceUnavailable);
        let mut saved = self.table.save(run).await;
        if is_away(&saved)
            && let Ok(_waiting) = self.unstored.try_acquire()
        {
            while is_away(&saved) && self.tasks.sleep(STORE_AGAIN_AFTER).await {
                saved = self.table.save(run).await;
            }
        }
        if run.left.is_cancelled() {
            return;
        }
        if let Err(error) = saved {
            tracing::warn!(execution = %run.info.id, %error, "cannot store an execution");
        }
        self.runs.remove(run);
        let is_due = {
            let (mut grown, state) = (self.grown.lock(), run.state.borrow());
            grown.sandboxes.insert(run.info.sandbox.clone(), account.clone());
            grown.bytes += state.stdout.kept() + state.stderr.kept();
            grown.bytes > PRUNE_AFTER_BYTES
        };
        if is_due && let Err(error) = self.prune().await {
            tracing::warn!(%error, "cannot remove old output");
        }
    }

    /// Brings the sandboxes that have grown, and their accounts, back within their limits.
    pub(super) async fn prune(&self) -> Result<()> {
        let grown = std::mem::take(&mut *self.grown.lock()).sandboxes;
        let mut outcome = Ok(());
        for sandbox in grown.keys() {
            outcome = outcome.and(self.table.prune(sandbox).await);
        }
        for account in grown.values().collect::<HashSet<_>>() {
            let most = self.accounts.get(account)?.limits().max_stored_bytes.unwrap_or(u64::MAX);
            let most = most.clamp(LEAST_KEPT_BYTES_PER_ACCOUNT, MAX_KEPT_BYTES_PER_ACCOUNT);
            outcome = outcome.and(self.table.prune_account(account, most).await);
        }
        outcome
    }
}
