//! Ending a sandbox, from any state and with no help from its guest.
//!
//! The decision is made in memory, then stored as `deleting` with the refund, then carried out. If
//! a step fails, the sweeper repeats the teardown; if the daemon dies, its next start does.

use std::sync::Arc;
use std::time::Duration;

use sandlot_accounts::{Access, Caller};
use sandlot_api::SandboxId;
use sandlot_api::sandboxes::{EndReason, Sandbox};
use sandlot_core::{Result, clock};

use crate::live::moved;
use crate::record::Ending;
use crate::state::Claim;
use crate::{LiveSandbox, SandboxRecord, Sandboxes};

const CUT_OFF_AFTER: Duration = Duration::from_secs(2);

impl LiveSandbox {
    /// Decides to end the sandbox if `is_due` holds for its latest record.
    pub(crate) async fn decide(&self, ending: Ending, is_due: impl FnOnce(&SandboxRecord) -> bool) {
        let _writing = self.writing.lock().await;
        if is_due(&self.record()) {
            self.update_state(|state| state.end(ending));
        }
    }
}

impl Sandboxes {
    /// Returns once nothing of the sandbox is left. Destroying an ended sandbox changes nothing.
    pub async fn destroy_sandbox(self: &Arc<Self>, caller: &Caller, id: &SandboxId) -> Result<Sandbox> {
        let live = self.registry.get(id);
        let mut record = self.record(caller, id, Access::Work).await?;
        if let Some(live) = live {
            let ended = self.end(&live, EndReason::Destroyed).await;
            record = live.record();
            // Once the decision is on record the rest is the server's job, and the caller sees `deleting`.
            if record.end_reason.is_none() {
                ended?;
            }
        } else if record.end_reason.is_none() {
            return Err(moved(id));
        }
        Ok(record.view(&self.host))
    }

    pub async fn end(self: &Arc<Self>, live: &Arc<LiveSandbox>, reason: EndReason) -> Result<()> {
        let (sandboxes, live) = (self.clone(), live.clone());
        self.tasks
            .detach(async move {
                live.decide(Ending::now(reason), |_| true).await;
                sandboxes.tear_down(&live).await
            })
            .await
    }

    /// For a task that is already detached and has nobody to tell.
    pub(crate) async fn end_or_log(self: &Arc<Self>, live: &Arc<LiveSandbox>, ending: Ending) {
        live.decide(ending, |_| true).await;
        if let Err(error) = self.tear_down(live).await {
            tracing::warn!(sandbox = %live.id, %error, "could not finish ending a sandbox; will try again");
        }
    }

    /// How long an ending waits for the database before it destroys the guest regardless. A node that is cut off
    /// from its cluster must not keep running what the others have given up.
    pub(crate) fn patience_with_database(&self) -> Duration {
        if self.peers.has_other_nodes() { CUT_OFF_AFTER } else { Duration::MAX }
    }

    /// Carries out a decided ending.
    pub(crate) async fn tear_down(self: &Arc<Self>, live: &Arc<LiveSandbox>) -> Result<()> {
        let _only = live.claim(Claim::Teardown).await;
        if live.record.borrow().ended_at.is_some() {
            return Ok(());
        }
        let Some(ending) = &live.ending() else { return live.check_alive() };
        let begin = || self.change_ending(live, |record| record.begin_ending(ending));
        let announce = async {
            // On a full disk this fails, and destroying the guest is what makes room for the second try below.
            if let Err(error) = begin().await {
                tracing::warn!(sandbox = %live.id, %error, "could not record an ending before carrying it out");
            }
            for observer in self.observers() {
                observer.guest_stopping(live).await;
            }
        };
        let _ = tokio::time::timeout(self.patience_with_database(), announce).await;
        if live.has_left() {
            return live.check_alive();
        }
        self.node.destroy(&live.node_id).await?;
        // Until the ending is on record, another node may take the sandbox over, and would need what is removed below.
        if self.peers.has_other_nodes() && live.record.borrow().end_reason.is_none() {
            begin().await?;
        }
        if let Some(snapshot) = live.record().pause_snapshot {
            self.discard_snapshot(&snapshot).await;
        }
        for observer in self.observers() {
            observer.ended(live).await;
        }
        self.change_ending(live, |record| {
            record.begin_ending(ending);
            record.finish_ending(clock::now());
        })
        .await?;
        self.registry.remove(live);
        *self.endings.lock().entry(ending.reason.to_string()).or_default() += 1;
        tracing::info!(sandbox = %live.id, reason = %ending.reason, "sandbox ended");
        self.store.flush().await
    }
}
