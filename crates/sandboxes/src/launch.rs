//! Starting new sandboxes: one for a create, several for a fork.
//!
//! One commit stores them as provisioning, with their reservations and the idempotency key. A
//! second marks them all running, and is the only wait for the disk. If anything fails in between,
//! all of them end as `start_failed` and cost nothing.

use std::sync::{Arc, OnceLock};

use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, StreamExt, stream};
use sandlot_accounts::{Charges, ledger, lock_account};
use sandlot_api::sandboxes::{EndReason, PauseReason};
use sandlot_core::{Error, Result, clock};
use sandlot_node::{Origin, Start, Started};

use crate::live::Transition;
use crate::queue::Room;
use crate::record::Ending;
use crate::{IdempotencyGuard, LiveSandbox, Plan, SandboxRecord, Sandboxes, deadline, groups, table};

/// Starts of one fork in flight, for each of the host's CPUs.
const STARTS_PER_CPU: usize = 2;

/// Provisioning sandboxes of one account, whose transitions last until they run or have ended.
pub(crate) struct Batch {
    pub all: Vec<Arc<LiveSandbox>>,
    pub transitions: Vec<Transition>,
    _key: IdempotencyGuard,
}

impl Sandboxes {
    /// Returns once the sandbox runs.
    pub async fn launch(self: &Arc<Self>, plan: Plan, origin: Origin) -> Result<Arc<LiveSandbox>> {
        self.launch_with(plan, IdempotencyGuard::default(), async { Ok(origin) }.boxed()).await
    }

    /// The same with an idempotency key. `origin` runs once the account's limits and credit have allowed the sandbox,
    /// so it may be costly.
    pub async fn launch_with(
        self: &Arc<Self>,
        plan: Plan,
        key: IdempotencyGuard,
        origin: BoxFuture<'static, Result<Origin>>,
    ) -> Result<Arc<LiveSandbox>> {
        self.bring_group_to_volumes(&plan).await?;
        // Not detached, so that a caller who leaves the queue gets nothing.
        let (sandboxes, room) = (self.clone(), self.wait_for_room(std::slice::from_ref(&plan), 0).await?);
        self.tasks
            .detach(async move {
                let batch = sandboxes.admit(std::slice::from_ref(&plan), key, room).await?;
                let started = async { sandboxes.start_all(&batch, &origin.await?, 0).await }.await;
                Ok(sandboxes.conclude(batch, started).await?.remove(0))
            })
            .await
    }

    /// Stores the sandboxes if the account's limits and credit allow all of them.
    pub(crate) async fn admit(&self, plans: &[Plan], key: IdempotencyGuard, room: Room) -> Result<Batch> {
        self.tasks.check_not_shutting_down()?;
        let first = plans.first().ok_or_else(|| Error::invalid("count must be at least 1"))?;
        let account = self.accounts.get(&first.owner.account)?;
        plans.iter().try_for_each(|plan| account.check_lifetime(plan.lifetime.map(clock::millis)))?;
        plans.iter().try_for_each(|plan| deadline::check_allowed(&plan.spec, &account))?;
        self.accounts.check_storage(&account.id, plans.iter().map(|plan| plan.disk_bytes).sum()).await?;
        let all: Vec<_> = plans.iter().map(|plan| LiveSandbox::new(self.first_record(plan, &account))).collect();
        let (mut transitions, mut writing) = (Vec::new(), Vec::new());
        for live in &all {
            transitions.push(live.begin_transition().await?);
            writing.push(live.writing.lock().await);
        }

        let (mut transaction, mut charges) = (self.store.begin().await?, Charges::default());
        groups::table::check_joining(&mut transaction, plans, self.peers.node_name()).await?;
        for live in &all {
            table::insert(&mut transaction, &live.record(), self.peers.node_name(), &mut charges).await?;
        }
        let ids: Vec<_> = plans.iter().map(|plan| plan.id.as_str()).collect();
        key.record(&mut transaction, &first.id, &ids).await?;

        // The checks come after the inserts, so that the account is locked for as few round trips as possible.
        lock_account(&mut transaction, &account.id).await?;
        let with_these = table::count_if_project_exists(&mut transaction, &first.owner).await?;
        account.check_sandbox_count(with_these - plans.len() as u64 + self.held_places(&account.id), plans.len())?;
        for live in &all {
            table::claim_volumes(&mut transaction, &live.record()).await?;
        }
        if plans.len() > 1 {
            // So that a refusal names the price of them all.
            let needed = all.iter().map(|live| live.record.borrow().meter.reserved).sum();
            ledger::check_covers(ledger::balance(&mut transaction, &account.id).await?, needed)?;
        }
        charges.write(&mut transaction).await?;
        // Before the commit, so that whoever lists a sandbox can also destroy it.
        all.iter().for_each(|live| self.registry.add(live.clone()));
        drop(room);
        transaction.commit().await.inspect_err(|_| all.iter().for_each(|live| self.registry.remove(live)))?;
        drop(writing);
        Ok(Batch { all, transitions, _key: key })
    }

    /// Starts every guest and marks the sandboxes running. After a failure no further start begins,
    /// and those in flight are awaited, so that nothing appears after the batch is cleared away.
    ///
    /// The last `surplus` are for other nodes to start, so they begin paused in the origin, which has been shared.
    pub(crate) async fn start_all(&self, batch: &Batch, origin: &Origin, surplus: usize) -> Result<()> {
        let failure = OnceLock::new();
        let starts: Vec<_> = (batch.all[..batch.all.len() - surplus].iter())
            .map(|live| async {
                if failure.get().is_some() {
                    return None;
                }
                self.start_guest(live, origin.clone()).await.map_err(|error| failure.set(error)).ok()
            })
            .collect();
        let started: Vec<_> = stream::iter(starts).buffered(self.host.cpus as usize * STARTS_PER_CPU).collect().await;
        if let Some(error) = failure.into_inner() {
            return Err(error);
        }
        let now = clock::now();
        let begin = |index: usize, record: &mut SandboxRecord| {
            record.run(now, started.get(index).copied().flatten().is_some_and(|started| started.memory_lost))?;
            match origin {
                Origin::Snapshot { id, .. } if index >= started.len() => {
                    record.pause_snapshot = Some(id.to_string().into());
                    record.pause(now, record.disk_bytes, PauseReason::Server)
                }
                _ => Ok(()),
            }
        };
        self.change_all(&batch.all, begin).await?;
        self.store.flush().await
    }

    /// Ends the batch's transitions, first ending all of it if it did not start.
    pub(crate) async fn conclude(self: &Arc<Self>, batch: Batch, started: Result<()>) -> Result<Vec<Arc<LiveSandbox>>> {
        let Err(error) = started else { return Ok(batch.all) };
        let ending = Ending::now(EndReason::StartFailed).with_detail(error.message());
        join_all(batch.all.iter().map(|live| async {
            // A destroy that came first may have finished before the guest appeared.
            if live.check_alive().is_err() {
                self.discard_guest(live).await;
            }
            self.end_or_log(live, ending.clone()).await;
        }))
        .await;
        Err(error)
    }

    /// Gives the sandbox a new guest. The caller is in a transition, and then updates its record.
    pub(crate) async fn start_guest(&self, live: &LiveSandbox, origin: Origin) -> Result<Started> {
        // A start is use: the idle time counts from its end.
        let _activity = live.activity();
        if let Origin::Snapshot { id, .. } = &origin {
            self.peers.copies().fetch_snapshot(id).await?;
        }
        // The room that admission saw may be gone: guests that were still starting take memory, and so do resumes.
        let deadline = self.queue_deadline();
        loop {
            live.check_alive()?;
            let network = self.network_policy(live);
            let volumes = Some(live.record().spec.volumes.clone()).filter(|volumes| !volumes.is_empty());
            match self.node.start(Start { id: live.node_id.clone(), origin: origin.clone(), network, volumes }).await {
                Ok(started) => return Ok(started),
                Err(error) => self.queue.wait_to_retry(live.explain(error), deadline).await?,
            }
            self.tasks.check_not_shutting_down()?;
        }
    }

    /// Removes a guest that no record accounts for. If this fails, the next start of the server does it.
    pub(crate) async fn discard_guest(&self, live: &LiveSandbox) {
        if let Err(error) = self.node.destroy(&live.node_id).await {
            tracing::warn!(sandbox = %live.id, %error, "could not remove a guest");
        }
    }
}
