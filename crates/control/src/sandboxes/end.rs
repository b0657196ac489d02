//! Ending a sandbox, from any state and with no help from its guest.
//!
//! The decision is made in memory, then stored as `deleting` with the refund, then carried out. If
//! a step fails, the sweeper repeats the teardown; if the daemon dies, its next start does.

use std::sync::Arc;
use std::time::Duration;

use sandlot_api::SandboxId;
use sandlot_api::sandboxes::{EndReason, Sandbox};

use super::record::Ending;
use super::{Access, Live, Record};
use crate::{Caller, Control, Result, clock};

/// How long a node of a cluster waits for its database before it destroys a guest regardless.
pub(super) const CUT_OFF_AFTER: Duration = Duration::from_secs(2);

impl Live {
    /// Decides to end the sandbox if `due` holds for its latest record. Tells whether it is ending, for any reason.
    pub(super) async fn decide(&self, ending: Ending, due: impl FnOnce(&Record) -> bool) -> bool {
        let _writing = self.writing.lock().await;
        if due(&self.record.borrow()) {
            // The first reason stands.
            let _ = self.ending.set(ending);
        }
        self.ending.initialized()
    }
}

impl Control {
    /// Returns once nothing of the sandbox is left. Destroying an ended sandbox changes nothing.
    pub async fn destroy_sandbox(self: &Arc<Self>, caller: &Caller, id: &SandboxId) -> Result<Sandbox> {
        let live = self.sandboxes.get(id);
        let mut record = self.record(caller, id, Access::Work).await?;
        if let Some(live) = live {
            let ended = self.end(&live, EndReason::Destroyed).await;
            record = live.record();
            // Once the decision is on record the rest is the server's job, and the caller sees `deleting`.
            if record.end_reason.is_none() {
                ended?;
            }
        } else if self.cluster.is_some() && record.end_reason.is_none() {
            return Err(super::live::moved(id));
        }
        Ok(record.view(&self.host))
    }

    pub(crate) async fn end(self: &Arc<Self>, live: &Arc<Live>, reason: EndReason) -> Result<()> {
        let (control, live) = (self.clone(), live.clone());
        self.detach(async move {
            live.decide(Ending::now(reason), |_| true).await;
            control.tear_down(&live).await
        })
        .await
    }

    /// For a task that is already detached and has nobody to tell.
    pub(super) async fn end_or_log(self: &Arc<Self>, live: &Arc<Live>, ending: Ending) {
        live.decide(ending, |_| true).await;
        if let Err(error) = self.tear_down(live).await {
            tracing::warn!(sandbox = %live.id, %error, "could not finish ending a sandbox; will try again");
        }
    }

    /// Carries out a decided ending.
    pub(super) async fn tear_down(self: &Arc<Self>, live: &Arc<Live>) -> Result<()> {
        let _only = live.teardown.lock().await;
        let Some(ending) = live.ending.get().filter(|_| live.record.borrow().ended_at.is_none()) else { return Ok(()) };
        let begin = || self.change_ending(live, |record| record.begin_ending(ending));
        let announce = async {
            // On a full disk this fails, and destroying the guest is what makes room for the second try below.
            if let Err(error) = begin().await {
                tracing::warn!(sandbox = %live.id, %error, "could not record an ending before carrying it out");
            }
            for hooks in self.hooks() {
                hooks.leaving(self, live).await;
            }
        };
        let _ =
            tokio::time::timeout(if self.cluster.is_some() { CUT_OFF_AFTER } else { Duration::MAX }, announce).await;
        if live.left.is_cancelled() {
            return live.check_alive();
        }
        self.node.destroy(&live.node_id).await?;
        // The rest removes what another node may have taken over, until the ending is on record.
        if self.cluster.is_some() && live.record.borrow().end_reason.is_none() {
            begin().await?;
        }
        if let Some(snapshot) = live.record().pause_snapshot {
            self.discard_snapshot(&snapshot).await;
        }
        for hooks in self.hooks() {
            hooks.ended(self, live).await;
        }
        self.change_ending(live, |record| {
            record.begin_ending(ending);
            record.finish_ending(clock::now());
        })
        .await?;
        self.sandboxes.remove(live);
        self.endings.count(ending.reason);
        tracing::info!(sandbox = %live.id, reason = %ending.reason, "sandbox ended");
        self.store.flush().await
    }
}
