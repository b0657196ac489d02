//! Starting new sandboxes: one for a create, several for a fork.
//!
//! One commit stores them as provisioning, with their reservations and the idempotency key. A
//! second marks them all running, and is the only wait for the disk. If anything fails in between,
//! all of them end as `start_failed` and cost nothing.

use std::sync::{Arc, OnceLock};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use sandlot_api::sandboxes::{CreateSandbox, EndReason, PauseReason, Sandbox};
use sandlot_image::Progress;
use sandlot_node::{Origin, Start, Started};

use super::live::Turn;
use super::plan::Plan;
use super::queue::Room;
use super::record::Ending;
use super::{Live, Record, rows};
use crate::accounts::ledger;
use crate::idempotency::{self, Claim, Ticket};
use crate::{Caller, Control, Created, Error, Result, clock, images, network};

/// Starts of one fork in flight, for each of the host's CPUs.
const STARTS_PER_CPU: usize = 2;

/// Provisioning sandboxes of one account, whose turns are held until they run or have ended.
pub(super) struct Batch {
    pub all: Vec<Arc<Live>>,
    pub turns: Vec<Turn>,
    _ticket: Ticket,
}

impl Control {
    pub async fn create_sandbox(
        self: &Arc<Self>,
        caller: &Caller,
        request: CreateSandbox,
        idempotency_key: Option<&str>,
    ) -> Result<Created<Sandbox>> {
        self.create_sandbox_with_progress(caller, request, idempotency_key, &Progress::default()).await
    }

    /// Returns once the sandbox runs. `progress` hears of an image being pulled.
    pub async fn create_sandbox_with_progress(
        self: &Arc<Self>,
        caller: &Caller,
        request: CreateSandbox,
        idempotency_key: Option<&str>,
        progress: &Progress,
    ) -> Result<Created<Sandbox>> {
        caller.account()?;
        loop {
            let ticket = match self.claim(caller, idempotency_key, &("create", &request)).await? {
                Claim::Replay(ids) => {
                    return Ok(Created {
                        value: self.get_sandbox(caller, &ids.concat().into()).await?,
                        replayed: true,
                    });
                }
                Claim::New(ticket) => ticket,
            };
            match self.launch_once(self.plan(caller, request.clone(), progress).await?, ticket).await {
                Err(error) if idempotency::is_contested(&error) => {}
                live => return Ok(Created { value: live?.record().view(&self.host), replayed: false }),
            }
        }
    }

    pub(crate) async fn launch(self: &Arc<Self>, plan: Plan) -> Result<Arc<Live>> {
        self.launch_once(plan, Ticket::default()).await
    }

    async fn launch_once(self: &Arc<Self>, mut plan: Plan, ticket: Ticket) -> Result<Arc<Live>> {
        // Not detached, so that a caller who leaves the queue gets nothing.
        let (control, room) = (self.clone(), self.wait_for_room(std::slice::from_ref(&plan), 0).await?);
        self.detach(async move {
            let origin = plan.origin.take();
            let batch = control.admit(std::slice::from_ref(&plan), ticket, room).await?;
            let started = async {
                let origin = match origin {
                    Some(origin) => origin,
                    None => images::origin(&control, &plan.owner, &plan.spec.image, plan.spec.resources).await?,
                };
                control.start_all(&batch, &origin, 0).await
            };
            let started = started.await;
            Ok(control.conclude(batch, started).await?.remove(0))
        })
        .await
    }

    /// Stores the sandboxes if the account's limits and credit allow all of them.
    pub(super) async fn admit(&self, plans: &[Plan], ticket: Ticket, room: Room) -> Result<Batch> {
        self.check_open()?;
        let first = plans.first().ok_or_else(|| Error::invalid("count must be at least 1"))?;
        let account = self.accounts.get(&first.owner.account)?;
        plans.iter().try_for_each(|plan| account.check_lifetime(plan.lifetime.map(clock::millis)))?;
        self.check_storage(&account.id, plans.iter().map(|plan| plan.disk_bytes).sum()).await?;
        let slots = account.take_slots(plans.len())?;
        let new = |(plan, slot)| Live::new(self.first_record(plan, &account), slot);
        let all: Vec<_> = plans.iter().zip(slots).map(new).collect();
        let (mut turns, mut writing) = (Vec::new(), Vec::new());
        for live in &all {
            turns.push(live.transition().await?);
            writing.push(live.writing.lock().await);
        }

        let mut transaction = self.store.begin().await?;
        if self.cluster.is_some() {
            ticket.check_unused(&mut transaction).await?;
            account.check_slots(&mut transaction, plans.len()).await?;
        }
        if plans.len() > 1 {
            // So that a refusal names the price of them all.
            let needed = all.iter().map(|live| live.record.borrow().meter.reserved).sum();
            ledger::check_covers(ledger::balance(&mut transaction, &account.id).await?, needed)?;
        }
        for live in &all {
            rows::insert(&mut transaction, &live.record(), self.node_name()).await?;
        }
        let ids: Vec<_> = plans.iter().map(|plan| plan.id.as_str()).collect();
        ticket.record(&mut transaction, &first.id, &ids).await?;
        // Before the commit, so that whoever lists a sandbox can also destroy it.
        all.iter().for_each(|live| self.sandboxes.add(live.clone()));
        drop(room);
        if let Err(error) = transaction.commit().await {
            all.iter().for_each(|live| self.sandboxes.remove(live));
            return Err(error.into());
        }
        drop(writing);
        Ok(Batch { all, turns, _ticket: ticket })
    }

    /// Starts every guest and marks the sandboxes running. After a failure no further start begins,
    /// and those in flight are awaited, so that nothing appears after the batch is cleared away.
    ///
    /// The last `surplus` are for other nodes to start, so they begin paused in the origin, which is on the shelf.
    pub(super) async fn start_all(&self, batch: &Batch, origin: &Origin, surplus: usize) -> Result<()> {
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
        let begin = |index: usize, record: &mut Record| {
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

    /// Gives up the batch's turns, first ending all of it if it did not start.
    pub(super) async fn conclude(self: &Arc<Self>, batch: Batch, started: Result<()>) -> Result<Vec<Arc<Live>>> {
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

    /// Gives the sandbox a new guest. The caller holds its turn, and then updates its record.
    pub(super) async fn start_guest(&self, live: &Live, origin: Origin) -> Result<Started> {
        // A start is use: the idle time counts from its end.
        let _activity = live.activity();
        if let Origin::Snapshot { id, .. } = &origin {
            self.fetch_snapshot(id).await?;
        }
        // The room that admission saw may be gone: guests that were still starting take memory, and so do resumes.
        let deadline = self.queue_deadline();
        loop {
            live.check_alive()?;
            let network = network::policy_of(self, &live.record());
            match self.node.start(Start { id: live.node_id.clone(), origin: origin.clone(), network }).await {
                Ok(started) => return Ok(started),
                Err(error) => self.queue.bear(live.explain(error), deadline).await?,
            }
            self.check_open()?;
        }
    }

    /// Removes a guest that no record accounts for. If this fails, the next start of the server does it.
    pub(super) async fn discard_guest(&self, live: &Live) {
        if let Err(error) = self.node.destroy(&live.node_id).await {
            tracing::warn!(sandbox = %live.id, %error, "could not remove a guest");
        }
    }
}
