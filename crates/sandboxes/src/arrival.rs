//! A call from an API replica: whether this node accepts it, and taking over its sandbox if no node has that.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use sandlot_api::SandboxId;
use sandlot_api::sandboxes::Status;
use sandlot_core::{KeyedLock, Result};
use serde::{Deserialize, Serialize};

use crate::live::ClaimGuard;
use crate::queue::Room;
use crate::state::Claim;
use crate::{LiveSandbox, Sandboxes, table};

/// What a replica knows of a call. Releases differ during an upgrade, so every field has a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RoutedCall {
    /// The cluster's revision, which the node must have caught up with.
    pub revision: i64,
    pub sandbox: Option<SandboxId>,
    /// It creates a sandbox, or wakes its own if that is paused.
    pub needs_room: bool,
    /// The replica has another node to try, so this one need not make it wait for room.
    pub has_choice: bool,
    /// Names what a create starts from.
    pub template: Option<u64>,
}

/// Keep it until the reply has ended: it keeps the call's sandbox on this node, or holds the room for a new one.
pub struct AcceptedCall {
    _sandbox: Option<ClaimGuard>,
    _room: Option<Room>,
}

#[derive(Default)]
pub(crate) struct Arrivals {
    /// Creates that have been accepted and not yet answered.
    creates: Arc<AtomicUsize>,
    /// Held from looking at the room to counting a create, so that two cannot be given the last place.
    deciding: Mutex<()>,
    /// By sandbox, while it is taken over.
    take_overs: KeyedLock,
}

impl Sandboxes {
    /// `None` means that nothing was done, and that the replica should look again.
    pub async fn accept(self: &Arc<Self>, call: &RoutedCall) -> Result<Option<AcceptedCall>> {
        let lacks_room = || call.needs_room && (self.peers.is_cordoned() || call.has_choice && self.room() == 0);
        let Some(id) = &call.sandbox else {
            let _deciding = self.arrivals.deciding.lock();
            let room = || call.needs_room.then(|| Room::take(&self.arrivals.creates, 1));
            return Ok((!lacks_room()).then(|| AcceptedCall { _sandbox: None, _room: room() }));
        };
        let live = match self.registry.get(id) {
            Some(live) => Some(live),
            None if lacks_room() => None,
            None => self.take_over(id).await?,
        };
        let Some(live) = live else { return Ok(None) };
        // One that is moving has its room counted already.
        let is_asleep = live.status() == Status::Paused && !live.state().is_moving;
        let cannot_wake = || lacks_room() || call.needs_room && !self.has_volumes_of(&live);
        if is_asleep && cannot_wake() && self.hand_over_if_unused(&live).await {
            return Ok(None);
        }
        // The sweep is taking its group to the volumes.
        if call.needs_room && live.status() == Status::Paused && self.is_parted_from_volumes(&live) {
            return Ok(None);
        }
        Ok(live.try_claim(Claim::RoutedCall).map(|claim| AcceptedCall { _sandbox: Some(claim), _room: None }))
    }

    pub(crate) fn has_volumes_of(&self, live: &LiveSandbox) -> bool {
        let is_here = |id: &str| self.node.volumes().is_some_and(|volumes| volumes.contains(id));
        live.record().spec.volumes.iter().all(|mount| is_here(&mount.id))
    }

    /// How many more sandboxes could start, counting those that are about to.
    pub fn room(&self) -> usize {
        let (mut taken, mut starting) = (0, 0);
        for live in self.registry.all() {
            match live.status() {
                Status::Provisioning => starting += 1,
                Status::Paused if !live.state().is_moving => {}
                _ => taken += 1,
            }
        }
        let accepted = self.arrivals.creates.load(Ordering::SeqCst);
        let room = self.host.max_sandboxes.saturating_sub(taken + accepted.max(starting));
        if self.node.check_room().is_ok() { room } else { 0 }
    }

    /// Finishes each take-over that failed after the record had changed hands.
    pub(crate) async fn finish_take_overs(self: &Arc<Self>) -> Result<()> {
        for id in table::paused_on(&self.store, self.peers.node_name()).await? {
            if self.registry.get(&id).is_none() {
                self.take_over(&id).await?;
            }
        }
        Ok(())
    }

    /// `None` if another node has it, or it has ended.
    pub(crate) async fn take_over(self: &Arc<Self>, id: &SandboxId) -> Result<Option<Arc<LiveSandbox>>> {
        let (sandboxes, id) = (self.clone(), id.clone());
        self.tasks
            .detach(async move {
                let _only = sandboxes.arrivals.take_overs.lock(id.as_str()).await;
                let (None, Some(node)) = (sandboxes.registry.get(&id), sandboxes.peers.node_name()) else {
                    return Ok(sandboxes.registry.get(&id));
                };
                let Some(found) = table::find(&sandboxes.store, &id).await? else { return Ok(None) };
                // Taking members back while others leave could keep the group on a draining node for good.
                if sandboxes.peers.is_cordoned() && sandboxes.has_fellow_members(&found) {
                    return Ok(None);
                }
                let Some((record, is_moving)) = table::assign(&sandboxes.store, &found, node).await? else {
                    return Ok(None);
                };
                let live = LiveSandbox::new(record);
                live.update_state(|state| state.is_moving = is_moving);
                for observer in sandboxes.observers() {
                    observer.arrived(&live).await?;
                }
                sandboxes.registry.add(live.clone());
                // No call may reach one whose time ran out while no node had it.
                sandboxes.reap(live.clone()).await?;
                Ok(Some(live))
            })
            .await
    }
}
