//! What happens with no call: deadlines, idleness, credit running out, growing disks, deaths, and old records.

use std::sync::Arc;
use std::time::Duration;

use sandlot_accounts::ledger;
use sandlot_api::SandboxId;
use sandlot_api::sandboxes::{EndReason, PauseReason, Status};
use sandlot_core::{Result, clock};
use sandlot_node as node;

use crate::record::Ending;
use crate::state::Claim;
use crate::{LiveSandbox, SandboxRecord, Sandboxes, idempotency, table};

/// How late a deadline may be noticed.
const SWEEP_EVERY: Duration = Duration::from_millis(250);
const MEASURE_EVERY: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(5);

impl From<node::Ending> for Ending {
    fn from(death: node::Ending) -> Self {
        let reason = match death.reason {
            node::EndReason::OutOfMemory => EndReason::OutOfMemory,
            node::EndReason::Crashed => EndReason::Crashed,
            node::EndReason::Unresponsive => EndReason::Unresponsive,
            node::EndReason::HostRestarted => EndReason::HostRestarted,
        };
        Self::now(reason).with_detail(death.detail)
    }
}

impl Sandboxes {
    pub(crate) fn start_sweeping(self: &Arc<Self>) {
        self.tasks.repeat(self, |sandboxes| async move {
            sandboxes.sweep();
            tokio::time::sleep(SWEEP_EVERY).await;
        });
        self.allow_present_disk_use();
        self.tasks.repeat(self, |sandboxes| async move {
            for live in sandboxes.measure_disks() {
                sandboxes.start_job(&live, Claim::GrowthCheck, Self::check_growth);
            }
            tokio::time::sleep(MEASURE_EVERY).await;
        });
        self.start_cleaning_up();
        self.tasks.repeat(self, |sandboxes| async move {
            let (id, death) = sandboxes.node.next_death().await;
            if let Some(live) = sandboxes.registry.get(&SandboxId::new(id.as_str())) {
                sandboxes.tasks.spawn(sandboxes.clone().record_death(live, death.into()));
            }
        });
    }

    fn start_cleaning_up(self: &Arc<Self>) {
        let tasks = &self.tasks;
        tasks.every_minute("note that its sandboxes run", self, |this| async move { this.note_alive().await });
        tasks.every_minute("confirm the database's mark", self, |this| async move { this.store.confirm_mark().await });
        tasks.every_minute("finish taking sandboxes over", self, |this| async move { this.finish_take_overs().await });
        tasks.every_minute("forget old idempotency keys", self, |this| async move {
            idempotency::delete_old(&this.store).await
        });
        tasks.every_minute("forget expired keys", self, |this| async move {
            this.accounts.forget_spent_keys(|sandbox| this.find_live(sandbox).is_some()).await
        });
        tasks.every_minute("delete old records", self, |this| async move {
            let cutoff = clock::now().saturating_sub(clock::millis(this.settings.retention));
            while table::purge(&this.store, cutoff).await? {}
            Ok(())
        });
    }

    fn sweep(self: &Arc<Self>) {
        let now = clock::now();
        for live in self.registry.all() {
            let (expired, needs_credit) = {
                let record = live.record.borrow();
                (record.has_expired(now), record.needs_credit(now))
            };
            if (expired || live.is_due_to_pause()) && live.is_woken_by_visitors() && !live.is_ending() {
                self.start_job(&live, Claim::Upkeep, Self::pause_after_visitors);
            } else if expired || live.is_ending() {
                self.start_job(&live, Claim::Reaping, Self::reap);
            } else if live.is_due_to_pause() {
                self.start_job(&live, Claim::Upkeep, Self::pause_at_deadline);
            } else if needs_credit {
                self.start_job(&live, Claim::Upkeep, Self::top_up);
            } else if self.needs_relocating(&live) {
                self.start_job(&live, Claim::Upkeep, Self::relocate);
            } else if live.is_idle() {
                self.start_job(&live, Claim::Upkeep, Self::pause_if_idle);
            }
        }
    }

    /// Starts `job` unless the claim shows that one is under way, or failed a moment ago.
    fn start_job<F>(self: &Arc<Self>, live: &Arc<LiveSandbox>, claim: Claim, job: fn(Arc<Self>, Arc<LiveSandbox>) -> F)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let Some(claim) = live.try_claim(claim) else { return };
        let (job, id, tasks) = (job(self.clone(), live.clone()), live.id.clone(), self.tasks.clone());
        self.tasks.spawn(async move {
            if let Err(error) = job.await {
                tracing::warn!(sandbox = %id, %error, "could not attend to a sandbox; will try again");
                tasks.sleep(RETRY_AFTER).await;
            }
            drop(claim);
        });
    }

    /// Ends the sandbox if its deadline has passed, and finishes an ending that has stalled.
    pub async fn reap(self: Arc<Self>, live: Arc<LiveSandbox>) -> Result<()> {
        let (expiry, is_due) =
            (Ending::now(EndReason::Expired), |record: &SandboxRecord| record.has_expired(clock::now()));
        // A write that is stuck must not keep a guest alive on a node that is cut off.
        let patience = self.patience_with_database();
        if tokio::time::timeout(patience, live.decide(expiry.clone(), is_due)).await.is_err() && is_due(&live.record())
        {
            live.update_state(|state| state.end(expiry));
        }
        self.tear_down(&live).await
    }

    async fn top_up(self: Arc<Self>, live: Arc<LiveSandbox>) -> Result<()> {
        match ledger::balance(self.store.reader(), &live.owner.account).await? {
            0 => self.end(&live, EndReason::OutOfCredit).await,
            available => {
                self.change(&live, |record| {
                    record.top_up(available);
                    Ok(())
                })
                .await
            }
        }
    }

    async fn pause_if_idle(self: Arc<Self>, live: Arc<LiveSandbox>) -> Result<()> {
        let Ok(transition) = live.begin_transition().await else { return Ok(()) };
        if !live.is_idle() {
            return Ok(());
        }
        // A pause that fails has stopped the guest for nothing, so the next waits out a whole idle time.
        let _activity = live.activity();
        self.pause(&live, &transition, PauseReason::Idle).await
    }

    async fn record_death(self: Arc<Self>, live: Arc<LiveSandbox>, ending: Ending) {
        let Ok(_transition) = live.begin_transition().await else { return };
        // The guest that died may have been paused or replaced since.
        if live.status() == Status::Running && self.node.guest(&live.node_id).is_err() {
            self.end_or_log(&live, ending).await;
        }
    }
}
