//! What happens with no call: deadlines, idleness, credit running out, growing disks, deaths, and old records.

use std::sync::Arc;
use std::time::Duration;

use sandlot_api::SandboxId;
use sandlot_api::sandboxes::{EndReason, PauseReason, Status};
use sandlot_node as node;

use super::end::CUT_OFF_AFTER;
use super::live::Lock;
use super::record::Ending;
use super::{Live, Record, rows};
use crate::accounts::ledger;
use crate::{Control, Result, clock};

/// How late a deadline may be noticed.
const SWEEP_EVERY: Duration = Duration::from_millis(250);
const MEASURE_EVERY: Duration = Duration::from_millis(500);
const TIDY_EVERY: Duration = Duration::from_mins(1);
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

impl Control {
    pub(crate) fn start_sweeping(self: &Arc<Self>) {
        self.repeat(|control| async move {
            control.sweep();
            tokio::time::sleep(SWEEP_EVERY).await;
        });
        self.allow_present_disk_use();
        self.repeat(|control| async move {
            for live in control.measure_disks() {
                control.attend(&live, &live.growing, Self::check_growth);
            }
            tokio::time::sleep(MEASURE_EVERY).await;
        });
        self.start_tidying();
        self.repeat(|control| async move {
            let (id, death) = control.node.next_death().await;
            if let Some(live) = control.sandboxes.get(&SandboxId::new(id.as_str())) {
                control.operations.spawn(control.clone().record_death(live, death.into()));
            }
        });
    }

    /// Each step has a task of its own, so one that fails or hangs does not stop the others.
    fn start_tidying(self: &Arc<Self>) {
        self.tidy("note that its sandboxes run", |control| async move { control.note_alive().await });
        self.tidy("confirm the database's mark", |control| async move { control.store.confirm_mark().await });
        self.tidy("forget old idempotency keys", |control| async move { control.forget_old_claims().await });
        self.tidy("forget expired keys", |control| async move { control.forget_spent_keys().await });
        self.tidy("trim the audit trail", |control| async move { control.purge_audit_trail().await });
        self.tidy("delete old records", |control| async move {
            let cutoff = clock::now().saturating_sub(clock::millis(control.settings.retention));
            while rows::purge(&control.store, cutoff).await? {}
            Ok(())
        });
        self.tidy("finish taking sandboxes over", |control| async move {
            let Some(member) = &control.cluster else { return Ok(()) };
            control.take_over_unfinished(member).await
        });
        for index in 0..self.hooks().len() {
            self.tidy("clear old files away", move |control| async move {
                let hooks = control.hooks()[index];
                hooks.tidy(&control).await
            });
        }
    }

    fn tidy<F>(self: &Arc<Self>, what: &'static str, step: impl Fn(Arc<Self>) -> F + Send + 'static)
    where
        F: Future<Output = Result<()>> + Send,
    {
        self.repeat(move |control| {
            let step = step(control);
            async move {
                if let Err(error) = step.await {
                    tracing::warn!(%error, "the server could not {what}; will try again");
                }
                tokio::time::sleep(TIDY_EVERY).await;
            }
        });
    }

    /// Runs `step` again and again until shutdown, which drops it wherever it is.
    fn repeat<F: Future<Output = ()> + Send>(self: &Arc<Self>, step: impl Fn(Arc<Self>) -> F + Send + 'static) {
        let control = self.clone();
        self.operations.spawn(self.closing.clone().run_until_cancelled_owned(async move {
            loop {
                step(control.clone()).await;
            }
        }));
    }

    fn sweep(self: &Arc<Self>) {
        let now = clock::now();
        for live in self.sandboxes.all() {
            let (expired, needs_credit) = {
                let record = live.record.borrow();
                (record.has_expired(now), record.needs_credit(now))
            };
            if expired && live.is_woken_by_visitors() && !live.ending.initialized() {
                self.attend(&live, &live.upkeep, Self::pause_after_visitors);
            } else if expired || live.ending.initialized() {
                self.attend(&live, &live.reaping, Self::reap);
            } else if needs_credit {
                self.attend(&live, &live.upkeep, Self::top_up);
            } else if self.is_unsettled(&live) {
                self.attend(&live, &live.upkeep, Self::relocate);
            } else if live.is_idle() {
                self.attend(&live, &live.upkeep, Self::pause_if_idle);
            }
        }
    }

    /// Starts `chore` unless `busy` shows that one is under way, or failed a moment ago.
    fn attend<F>(self: &Arc<Self>, live: &Arc<Live>, busy: &Lock, chore: fn(Arc<Self>, Arc<Live>) -> F)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let Ok(busy) = busy.clone().try_lock_owned() else { return };
        let (chore, id, closing) = (chore(self.clone(), live.clone()), live.id.clone(), self.closing.clone());
        self.operations.spawn(async move {
            if let Err(error) = chore.await {
                tracing::warn!(sandbox = %id, %error, "could not attend to a sandbox; will try again");
                closing.run_until_cancelled(tokio::time::sleep(RETRY_AFTER)).await;
            }
            drop(busy);
        });
    }

    /// Ends the sandbox if its deadline has passed, and finishes an ending that has stalled.
    pub(super) async fn reap(self: Arc<Self>, live: Arc<Live>) -> Result<()> {
        let (expiry, is_due) = (Ending::now(EndReason::Expired), |record: &Record| record.has_expired(clock::now()));
        // A write that is stuck must not keep a guest alive on a node that is cut off.
        let patience = if self.cluster.is_some() { CUT_OFF_AFTER } else { Duration::MAX };
        if tokio::time::timeout(patience, live.decide(expiry.clone(), is_due)).await.is_err() && is_due(&live.record())
        {
            let _ = live.ending.set(expiry);
        }
        self.tear_down(&live).await
    }

    async fn top_up(self: Arc<Self>, live: Arc<Live>) -> Result<()> {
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

    async fn pause_if_idle(self: Arc<Self>, live: Arc<Live>) -> Result<()> {
        let Ok(turn) = live.transition().await else { return Ok(()) };
        if !live.is_idle() {
            return Ok(());
        }
        // A pause that fails has stopped the guest for nothing, so the next waits out a whole idle time.
        let _activity = live.activity();
        self.pause(&live, &turn, PauseReason::Idle).await
    }

    async fn record_death(self: Arc<Self>, live: Arc<Live>, ending: Ending) {
        let Ok(_turn) = live.transition().await else { return };
        // The guest that died may have been paused or replaced since.
        if live.status() == Status::Running && self.node.guest(&live.node_id).is_err() {
            self.end_or_log(&live, ending).await;
        }
    }
}
