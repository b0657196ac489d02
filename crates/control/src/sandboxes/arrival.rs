//! A call from an API replica: whether this node takes it, and taking over its sandbox if no node has that.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sandlot_api::SandboxId;
use sandlot_api::sandboxes::Status;
use serde::{Deserialize, Serialize};

use super::doorway::Inside;
use super::{Live, Record};
use crate::cluster::Member;
use crate::store::{self, FromRow};
use crate::{Control, Error, Result};

/// What a replica knows of a call. Releases differ during an upgrade, so every field has a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Errand {
    pub revision: i64,
    pub sandbox: Option<SandboxId>,
    /// It creates a sandbox, or wakes its own if that is paused.
    pub needs_room: bool,
    /// The replica has another node to try, so this one need not make it wait for room.
    pub has_choice: bool,
    /// Names what a create starts from.
    pub template: Option<u64>,
}

/// A call that has been let in. Keep it until the reply has ended.
#[derive(Default)]
pub struct Pass {
    _inside: Option<Inside>,
    _arrival: Option<Arrival>,
}

struct Arrival(Arc<AtomicUsize>);

impl Drop for Arrival {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Control {
    /// `None` means that nothing was done, and that the replica should look again.
    pub async fn receive(self: &Arc<Self>, errand: &Errand) -> Result<Option<Pass>> {
        let member = self.cluster.as_ref().ok_or_else(|| Error::invalid("the server is not a cluster's node"))?;
        if self.closing.is_cancelled() {
            return Ok(None);
        }
        self.catch_up(member, errand.revision).await?;
        let is_short = || errand.needs_room && (member.is_cordoned() || errand.has_choice && self.room() == 0);
        let Some(id) = &errand.sandbox else {
            static DECIDING: std::sync::Mutex<()> = std::sync::Mutex::new(());
            let _only = DECIDING.lock();
            if is_short() {
                return Ok(None);
            }
            let arrival = errand.needs_room.then(|| {
                member.arrivals.fetch_add(1, Ordering::SeqCst);
                Arrival(member.arrivals.clone())
            });
            return Ok(Some(Pass { _inside: None, _arrival: arrival }));
        };
        let live = match self.sandboxes.get(id) {
            Some(live) => Some(live),
            None if is_short() => None,
            None => self.take_over(member, id).await?,
        };
        let Some(live) = live else { return Ok(None) };
        // One that is to wake has its room counted already.
        let is_asleep = live.status() == Status::Paused && !live.wakes.load(Ordering::SeqCst);
        if is_asleep && is_short() && self.pass_on_if_unused(&live).await {
            return Ok(None);
        }
        Ok(live.doorway.enter().map(|inside| Pass { _inside: Some(inside), _arrival: None }))
    }

    /// For a create that has succeeded.
    pub async fn note_template(&self, template: u64) {
        if let Some(member) = &self.cluster {
            member.note_template(template).await;
        }
    }

    /// How many more sandboxes could start, counting those that are about to.
    pub(crate) fn room(&self) -> usize {
        let (mut taken, mut starting) = (0, 0);
        for live in self.sandboxes.all() {
            match live.status() {
                Status::Provisioning => starting += 1,
                Status::Paused if !live.wakes.load(Ordering::SeqCst) => {}
                _ => taken += 1,
            }
        }
        let arrivals = self.cluster.as_ref().map_or(0, |member| member.arrivals.load(Ordering::SeqCst));
        let room = self.host.max_sandboxes.saturating_sub(taken + arrivals.max(starting));
        if self.node.check_room().is_ok() { room } else { 0 }
    }

    /// Finishes each take-over that failed after the record had changed hands.
    pub(crate) async fn take_over_unfinished(self: &Arc<Self>, member: &Arc<Member>) -> Result<()> {
        let own =
            store::query_scalar("SELECT id FROM sandboxes WHERE node = $1 AND ended_at IS NULL AND status = 'paused'");
        let own: Vec<String> = own.bind(member.name()).fetch_all(self.store.reader()).await?;
        for id in own.into_iter().map(SandboxId::from).filter(|id| self.sandboxes.get(id).is_none()) {
            self.take_over(member, &id).await?;
        }
        Ok(())
    }

    /// `None` if another node has it, or it has ended.
    async fn take_over(self: &Arc<Self>, member: &Arc<Member>, id: &SandboxId) -> Result<Option<Arc<Live>>> {
        let (control, member, id) = (self.clone(), member.clone(), id.clone());
        self.detach(async move {
            let _only = member.adoptions.take(id.as_str()).await;
            if let Some(live) = control.sandboxes.get(&id) {
                return Ok(Some(live));
            }
            // Its own name too, in case an earlier try failed after this write.
            let take = store::query(
                "UPDATE sandboxes SET node = $2
                 WHERE id = $1 AND COALESCE(node, $2) = $2 AND status = 'paused' RETURNING *",
            );
            let take = take.bind(id.as_str()).bind(member.name());
            let take = take.try_map(|row| Ok((Record::from_row(&row)?, row.try_get("wakes")?)));
            let Some((record, wakes)) = take.fetch_optional(control.store.writer()).await? else { return Ok(None) };
            let slot = control.accounts.get(&record.owner.account)?.occupy_slot();
            let live = Live::new(record, slot);
            live.wakes.store(wakes, Ordering::SeqCst);
            for hooks in control.hooks() {
                hooks.arrived(&control, &live).await?;
            }
            control.sandboxes.add(live.clone());
            // No call may reach one whose time ran out while no node had it.
            control.reap(live.clone()).await?;
            Ok(Some(live))
        })
        .await
    }
}
