//! Takes a group to the node of its project's volumes, when a member needs one and the group is on another node.
//!
//! A drain gives sandboxes up one by one, for any node to take. Here all change hands in one commit and to one node, so
//! the group is never parted and cannot land anywhere else.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use sandlot_api::sandboxes::Status;
use sandlot_core::{Error, Result};
use sandlot_peers::cluster::{Report, runtime_of};

use super::{GROUP_IS_ELSEWHERE, table};
use crate::departure::LAST_WAIT;
use crate::state::{Claim, State};
use crate::{LiveSandbox, Plan, Sandboxes, Spec};

/// How long a move waits for the members' calls to end. The create that caused it is waiting too.
const QUIET_WAIT: Duration = Duration::from_secs(10);

impl Sandboxes {
    /// For a new member with volumes. If they are on another node, this sends the group there, and the call after it.
    pub(crate) async fn bring_group_to_volumes(self: &Arc<Self>, plan: &Plan) -> Result<()> {
        let Some(membership) = plan.group.as_ref().filter(|_| self.peers.has_other_nodes()) else { return Ok(()) };
        let Some(home) = self.home_of(&plan.spec).await? else { return Ok(()) };
        // This also takes over a group that has just been sent here. One that is new or elsewhere has nothing to move.
        let members = self.whole_group(&plan.owner, &membership.group).await.unwrap_or_default();
        if Some(home.as_str()) == self.peers.node_name() {
            return Ok(());
        }
        self.tasks.detach(self.clone().move_group(members, home, 1)).await?;
        Err(Error::unavailable(GROUP_IS_ELSEWHERE))
    }

    /// Whether it is a member that cannot wake here. Its group came here while the volumes' node was away.
    pub(crate) fn is_parted_from_volumes(&self, live: &LiveSandbox) -> bool {
        live.group.is_some() && self.peers.has_other_nodes() && !self.has_volumes_of(live)
    }

    pub(crate) async fn return_to_volumes(self: Arc<Self>, member: &LiveSandbox) -> Result<()> {
        let home = self.home_of(&member.record().spec).await?;
        let home = home.filter(|home| Some(home.as_str()) != self.peers.node_name());
        let (Some(home), Some(membership)) = (home, &member.group) else {
            return Err(Error::unavailable("a volume of the sandbox is gone from its node's disk"));
        };
        let members = self.whole_group(&member.owner, &membership.group).await?;
        self.move_group(members, home, 0).await
    }

    async fn home_of(&self, spec: &Spec) -> Result<Option<String>> {
        let Some(mount) = spec.volumes.first() else { return Ok(None) };
        crate::table::node_of_volume(&self.store, &mount.id).await
    }

    /// If the group changes meanwhile it stays, and those that were paused for the move wake here again.
    async fn move_group(self: Arc<Self>, members: Vec<Arc<LiveSandbox>>, home: String, joining: usize) -> Result<()> {
        if members.is_empty() {
            return Ok(());
        }
        let awake =
            members.iter().filter(|member| member.status() != Status::Paused || member.state().is_moving).count();
        self.check_can_take(&home, awake + joining).await?;
        join_all(members.iter().map(|member| member.wait_for_calls(QUIET_WAIT))).await;
        let departures: Option<Vec<_>> = members.iter().map(|member| member.try_claim(Claim::Departure)).collect();
        let Some(_departures) = departures else { return Ok(()) };
        join_all(members.iter().map(|member| member.wait_for_calls(LAST_WAIT))).await;
        let mut transitions = Vec::new();
        for member in &members {
            let Ok(transition) = member.begin_transition().await else { return Ok(()) };
            transitions.push(transition);
        }
        let pauses =
            members.iter().zip(&transitions).map(|(member, transition)| self.pause_to_move(member, transition));
        join_all(pauses).await.into_iter().collect::<Result<()>>()?;

        let mut writing = Vec::new();
        for member in &members {
            writing.push(member.writing.lock().await);
        }
        if members.iter().any(|member| member.check_alive().is_err())
            || !table::reassign(&self.store, &members, self.peers.node_name(), &home).await?
        {
            return Ok(());
        }
        members.iter().for_each(|member| member.update_state(State::leave));
        drop(writing);
        join_all(members.iter().map(|member| self.forget(member))).await;
        tracing::info!(node = home, members = members.len(), "a group was sent to the node of its volumes");
        Ok(())
    }

    /// So that no member is paused for a move after which it could not wake.
    async fn check_can_take(&self, home: &str, count: usize) -> Result<()> {
        let need = format!("the group must move to node {home}, which has the project's volumes");
        let all = self.peers.nodes(Report::default()).await?;
        match all.iter().find(|node| node.name == home && node.takes_sandboxes()) {
            None => Err(Error::unavailable(format!("{need}, but takes no sandboxes now"))),
            Some(node) if node.report.room < count as u64 => {
                Err(Error::limit(format!("{need}, but no room for {count} more sandboxes")))
            }
            Some(node) if node.report.runtime != runtime_of(&self.host) => Err(Error::conflict(format!(
                "{need}, but another runtime, CPU or release: make the group again, a member with a volume first"
            ))),
            Some(_) => Ok(()),
        }
    }
}
