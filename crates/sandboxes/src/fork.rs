//! Forking: one snapshot, many starts, all or none.
//!
//! The snapshot has no record. It is deleted once the children run, or by the next start of the server.
//!
//! In a cluster, the children that the parent's node has no room for begin paused in it, and other nodes wake them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sandlot_accounts::{Access, Caller, Created};
use sandlot_api::sandboxes::{ForkSandbox, Sandbox, Status};
use sandlot_api::{SandboxId, SnapshotId};
use sandlot_core::{Result, ids, input};
use sandlot_node::{Origin, Purpose};

use crate::launch::Batch;
use crate::{Attempt, IdempotencyGuard, LiveSandbox, Plan, Sandboxes, node_snapshot, plan, table};

const MAX_CHILDREN: u32 = 100;
pub const FORK_PREFIX: &str = "fork_";
/// Children that other nodes have not started by then are returned paused, and run as soon as they can.
const SURPLUS_WAIT: Duration = Duration::from_secs(30);
const LOOK_EVERY: Duration = Duration::from_millis(100);

impl Sandboxes {
    pub async fn fork_sandbox(
        self: &Arc<Self>,
        caller: &Caller,
        id: &SandboxId,
        request: ForkSandbox,
        idempotency_key: Option<&str>,
    ) -> Result<Created<Vec<Sandbox>>> {
        // A replay is answered even if the parent has ended since.
        self.record(caller, id, Access::Manage).await?;
        let key = match self.attempt(caller, idempotency_key, &("fork", id, &request)).await? {
            Attempt::Replay(ids) => return self.replay_fork(caller, ids).await,
            Attempt::New(key) => key,
        };
        let parent = self.live(caller, id, Access::Manage).await?;
        let count = input::within("count", request.count, 1..=MAX_CHILDREN)?.unwrap_or(1);
        let lifetime = match input::within("ttl_seconds", request.ttl_seconds, 1..=plan::MAX_SECONDS)? {
            Some(seconds) => Duration::from_secs(seconds.into()),
            None => plan::default_lifetime(&*self.accounts.get(&parent.owner.account)?),
        };
        let mut plans: Vec<_> = (0..count).map(|_| parent.child_plan()).collect();
        plans.iter_mut().for_each(|plan| plan.lifetime = Some(lifetime));
        let children = self.fork_once(&parent, plans, request.memory.unwrap_or(true), key).await?;
        Ok(Created { value: self.once_started(&children).await, replayed: false })
    }

    pub(crate) async fn replay_fork(&self, caller: &Caller, ids: Vec<String>) -> Result<Created<Vec<Sandbox>>> {
        let mut value = Vec::new();
        for id in ids {
            value.push(self.get_sandbox(caller, &id.into()).await?);
        }
        Ok(Created { value, replayed: true })
    }

    /// Waits for those that other nodes start.
    async fn once_started(&self, children: &[Arc<LiveSandbox>]) -> Vec<Sandbox> {
        let (mut views, deadline) = (Vec::new(), Instant::now() + SURPLUS_WAIT);
        for child in children {
            let mut record = child.record();
            while child.state().is_moving && record.status == Status::Paused && Instant::now() < deadline {
                tokio::time::sleep(LOOK_EVERY).await;
                record = table::find(&self.store, &child.id).await.ok().flatten().unwrap_or(record);
            }
            views.push(record.view(&self.host));
        }
        views
    }

    /// `plans` come from [`LiveSandbox::child_plan`]. Without `memory` the children get the disk alone.
    pub async fn fork(
        self: &Arc<Self>,
        parent: &Arc<LiveSandbox>,
        plans: Vec<Plan>,
        memory: bool,
    ) -> Result<Vec<Arc<LiveSandbox>>> {
        let children = self.fork_once(parent, plans, memory, IdempotencyGuard::default()).await?;
        self.once_started(&children).await;
        Ok(children)
    }

    async fn fork_once(
        self: &Arc<Self>,
        parent: &Arc<LiveSandbox>,
        plans: Vec<Plan>,
        memory: bool,
        key: IdempotencyGuard,
    ) -> Result<Vec<Arc<LiveSandbox>>> {
        let (sandboxes, parent) = (self.clone(), parent.clone());
        // No other node has the volumes.
        let can_move = memory && parent.record().spec.volumes.is_empty();
        let surplus = if can_move { self.surplus(plans.len()).await? } else { 0 };
        let room = self.wait_for_room(&plans, surplus).await?;
        self.tasks
            .detach(async move {
                let _activity = parent.activity();
                let batch = sandboxes.admit(&plans, key, room).await?;
                let started = sandboxes.start_children(&parent, &batch, memory, surplus).await;
                let moving =
                    batch.all.iter().zip(&batch.transitions).skip(plans.len() - surplus).filter(|_| started.is_ok());
                for (child, transition) in moving.collect::<Vec<_>>() {
                    child.update_state(|state| state.is_moving = true);
                    // After a failure the sweeper tries again.
                    let _ = sandboxes.hand_over(child, transition).await;
                }
                sandboxes.conclude(batch, started).await.map_err(|error| error.context("no child was made"))
            })
            .await
    }

    /// How many of the children go to other nodes. None do unless all find room.
    async fn surplus(&self, count: usize) -> Result<usize> {
        let surplus = count.saturating_sub(if self.peers.is_cordoned() { 0 } else { self.room() });
        Ok(if surplus > 0 && surplus <= self.peers.room_elsewhere().await? { surplus } else { 0 })
    }

    async fn start_from(&self, snapshot: &SnapshotId, batch: &Batch, processes: bool, surplus: usize) -> Result<()> {
        if surplus > 0 {
            self.peers.copies().share_snapshot(&node_snapshot(snapshot)).await?;
        }
        self.start_all(batch, &Origin::Snapshot { id: node_snapshot(snapshot), processes }, surplus).await
    }

    async fn start_children(
        self: &Arc<Self>,
        parent: &LiveSandbox,
        batch: &Batch,
        processes: bool,
        surplus: usize,
    ) -> Result<()> {
        let transition = parent.begin_transition().await?;
        // A paused parent is a snapshot already, and stays paused. The transition keeps a resume from deleting that.
        if let Some(snapshot) = self.holding_snapshot(parent) {
            return self.start_from(&snapshot, batch, processes, surplus).await;
        }
        let snapshot: SnapshotId = ids::random(FORK_PREFIX);
        self.node.expect_children(&parent.node_id, &node_snapshot(&snapshot), batch.all.len() - surplus);
        let taken = self.node.snapshot(&parent.node_id, &node_snapshot(&snapshot), Purpose::Fork).await;
        drop(transition);
        let started = match taken {
            Ok(_) => self.start_from(&snapshot, batch, processes, surplus).await,
            Err(error) => Err(parent.explain(error)),
        };
        let sandboxes = self.clone();
        // The caller need not wait for the files to go.
        self.tasks.spawn(async move { sandboxes.discard_snapshot(&snapshot).await });
        started
    }
}
