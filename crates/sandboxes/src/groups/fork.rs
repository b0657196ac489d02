//! Forking a whole group: a snapshot of each member, and a copy of each in a new group, all or none.
//!
//! No byte passes between the members from before the first snapshot until after the last. So no copy has received
//! anything that another copy has not sent, which is all that they could tell of being saved at one instant.

use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use sandlot_accounts::{Caller, Created};
use sandlot_api::SnapshotId;
use sandlot_api::groups::{ForkGroup, GroupQuery};
use sandlot_api::sandboxes::Sandbox;
use sandlot_core::{Result, clock, ids, input};
use sandlot_node::{Origin, Purpose};

use super::Membership;
use crate::launch::Batch;
use crate::{Attempt, FORK_PREFIX, LiveSandbox, Sandboxes, node_snapshot, plan};

impl Sandboxes {
    /// The copies are in the order of the members, oldest first.
    pub async fn fork_group(
        self: &Arc<Self>,
        caller: &Caller,
        name: &str,
        query: GroupQuery,
        request: ForkGroup,
        idempotency_key: Option<&str>,
    ) -> Result<Created<Vec<Sandbox>>> {
        let owner = self.accounts.owner(caller, query.project_id.as_ref()).await?;
        let key = match self.attempt(caller, idempotency_key, &("fork group", &owner.project, name, &request)).await? {
            Attempt::Replay(ids) => return self.replay_fork(caller, ids).await,
            Attempt::New(key) => key,
        };
        let members = self.whole_group(&owner, name).await?;
        let group = input::plain_name("name", &request.name)?;
        let account = self.accounts.get(&owner.account)?;
        let asked = plan::duration(("timeout_minutes", None), ("ttl_seconds", request.ttl_seconds))?;
        let plan_copy = |member: &Arc<LiveSandbox>| {
            let hostnames = member.group.iter().flat_map(|own| own.hostnames.clone()).collect();
            let mut plan = member.child_plan();
            plan.group = Some(Arc::new(Membership { group: group.clone(), hostnames }));
            plan.lifetime = Some(asked.unwrap_or_else(|| plan::default_lifetime(&account)));
            plan
        };
        let plans: Vec<_> = members.iter().map(plan_copy).collect();
        let (sandboxes, room) = (self.clone(), self.wait_for_room(&plans, 0).await?);
        let copies = self.tasks.detach(async move {
            let _activities: Vec<_> = members.iter().map(|member| member.activity()).collect();
            let batch = sandboxes.admit(&plans, key, room).await?;
            let temporary: Vec<SnapshotId> = members.iter().map(|_| ids::random(FORK_PREFIX)).collect();
            let started = sandboxes.start_copies(&members, &temporary, &batch).await;
            join_all(temporary.iter().map(|snapshot| sandboxes.discard_snapshot(snapshot))).await;
            sandboxes.conclude(batch, started).await.map_err(|error| error.context("no copy was made"))
        });
        let value = copies.await?.iter().map(|copy| copy.record().view(&self.host)).collect();
        Ok(Created { value, replayed: false })
    }

    /// Each running member is saved under its id in `temporary`.
    async fn start_copies(&self, members: &[Arc<LiveSandbox>], temporary: &[SnapshotId], batch: &Batch) -> Result<()> {
        // Every fork of the group takes these in the same order, so two cannot wait for each other.
        let mut transitions = Vec::new();
        for member in members {
            transitions.push(member.begin_transition().await?);
        }
        let held: Vec<_> = members.iter().map(|member| self.holding_snapshot(member)).collect();
        let isolations = join_all(members.iter().map(|member| member.isolate())).await;
        let mut saves = Vec::new();
        for (index, isolation) in isolations.into_iter().enumerate().filter(|(index, _)| held[*index].is_none()) {
            let (member, snapshot) = (&members[index], node_snapshot(&temporary[index]));
            // More would take the CPU from the saves, for which the members stand still.
            if saves.len() < self.host.cpus as usize {
                self.node.expect_children(&member.node_id, &snapshot, 1);
            }
            saves.push(async move {
                let saved = self.node.snapshot(&member.node_id, &snapshot, Purpose::Fork).await;
                // Its new connections now wait for their target's transition.
                drop(isolation);
                saved.map_err(|error| member.explain(error))
            });
        }
        join_all(saves).await.into_iter().try_for_each(|saved| saved.map(drop))?;
        // A paused member is a snapshot already, and stays paused. Its transition keeps a resume from deleting that.
        let _of_paused: Vec<_> = transitions.into_iter().zip(&held).filter(|(_, held)| held.is_some()).collect();

        let mut starts = Vec::new();
        for (index, copy) in batch.all.iter().enumerate() {
            let id = node_snapshot(held[index].as_ref().unwrap_or(&temporary[index]));
            starts.push(self.start_guest(copy, Origin::Snapshot { id, processes: true }));
        }
        let started: Vec<_> = stream::iter(starts).buffered(self.host.cpus as usize).collect().await;
        let (started, now) = (started.into_iter().collect::<Result<Vec<_>>>()?, clock::now());
        self.change_all(&batch.all, |index, record| record.run(now, started[index].memory_lost)).await?;
        self.store.flush().await
    }
}
