//! One sandbox's state, and every way that it may change. No I/O.

use std::sync::Arc;

use sandlot_api::sandboxes::{EndReason, Sandbox, Status};
use sandlot_api::{SandboxId, SnapshotId};
use sandlot_node::NodeInfo;

use super::meter::{DayShare, Meter, whole_seconds};
use super::{Owner, Spec};
use crate::accounts::money::{Micros, to_usd};
use crate::clock::{self, DAY, HOUR, Millis, SECOND};
use crate::{Error, Result, sizes};

/// How far ahead extensions may put a deadline.
const MAX_DAYS_AHEAD: i64 = 30;
/// What a sandbox with no deadline reserves at a time.
pub(super) const INSTALMENT: Millis = HOUR;

#[derive(Clone)]
pub struct Record {
    pub id: SandboxId,
    pub owner: Owner,
    pub spec: Arc<Spec>,
    pub parent: Option<SandboxId>,
    /// The named snapshot that it was created from.
    pub snapshot: Option<SnapshotId>,
    pub status: Status,
    pub created_at: Millis,
    pub ready_at: Option<Millis>,
    pub paused_at: Option<Millis>,
    pub ended_at: Option<Millis>,
    /// From readiness to the deadline.
    pub lifetime: Option<Millis>,
    pub end_reason: Option<EndReason>,
    pub end_detail: Option<String>,
    pub memory_lost: bool,
    pub(super) ordinal: i64,
    pub(crate) backend: String,
    /// Holds the guest while it is paused. Set on a running sandbox, it is the intent to pause.
    pub(super) pause_snapshot: Option<SnapshotId>,
    /// The size of that snapshot.
    pub(super) paused_bytes: u64,
    pub(super) meter: Meter,
}

/// Why and when a sandbox stopped.
#[derive(Clone, Debug)]
pub(super) struct Ending {
    pub reason: EndReason,
    pub detail: Option<String>,
    pub at: Millis,
}

impl Ending {
    pub(super) fn now(reason: EndReason) -> Self {
        Self { reason, detail: None, at: clock::now() }
    }

    pub(super) fn with_detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    /// What work on the sandbox is answered with.
    pub(super) fn error(&self, id: &SandboxId) -> Error {
        let detail = self.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        Error::not_found(format!("sandbox {id} has ended ({}){detail}", self.reason))
    }
}

impl Record {
    pub fn expires_at(&self) -> Option<Millis> {
        Some(self.ready_at? + self.lifetime?)
    }

    pub(super) fn has_expired(&self, now: Millis) -> bool {
        self.expires_at().is_some_and(|deadline| deadline <= now)
    }

    /// Whether it has no deadline and has used all that it reserved.
    pub(super) fn needs_credit(&self, now: Millis) -> bool {
        self.lifetime.is_none() && self.meter.has_run_out(now)
    }

    /// The first start, or a resume. The lifetime counts from the first.
    pub(super) fn run(&mut self, now: Millis, memory_lost: bool) -> Result<()> {
        self.expect(&[Status::Provisioning, Status::Paused])?;
        self.status = Status::Running;
        self.ready_at.get_or_insert(now);
        (self.paused_at, self.pause_snapshot) = (None, None);
        self.memory_lost = memory_lost;
        self.meter.running_since = Some(now);
        Ok(())
    }

    /// The guest is now in `pause_snapshot`.
    pub(super) fn pause(&mut self, now: Millis, bytes: u64) -> Result<()> {
        self.expect(&[Status::Running])?;
        self.status = Status::Paused;
        (self.paused_at, self.paused_bytes) = (Some(now), bytes);
        self.meter.stop(self.billed_until(now));
        Ok(())
    }

    pub(super) fn extend(&mut self, by: Millis, now: Millis) -> Result<()> {
        self.expect(&[Status::Provisioning, Status::Running, Status::Paused])?;
        let lifetime = self.lifetime.ok_or_else(|| Error::conflict("the sandbox has no deadline to extend"))? + by;
        if self.ready_at.unwrap_or(now) + lifetime > now + MAX_DAYS_AHEAD * DAY {
            return Err(Error::invalid(format!(
                "additional_minutes would put the deadline more than {MAX_DAYS_AHEAD} days ahead"
            )));
        }
        self.lifetime = Some(lifetime);
        self.meter.cover(lifetime);
        Ok(())
    }

    /// Reserves the next instalment, or what there is of it.
    pub(super) fn top_up(&mut self, available: Micros) {
        self.meter.reserved += self.meter.price(INSTALMENT).min(available);
    }

    /// Stops the bill. The first ending stands.
    pub(super) fn begin_ending(&mut self, ending: &Ending) {
        if self.end_reason.is_none() {
            self.status = Status::Deleting;
            (self.end_reason, self.end_detail) = (Some(ending.reason), ending.detail.clone());
            self.meter.stop(self.billed_until(ending.at));
            self.meter.settle();
        }
    }

    /// Nothing of it is left on the node.
    pub(super) fn finish_ending(&mut self, now: Millis) {
        use EndReason::*;
        let Some(reason) = self.end_reason else { return };
        self.status = match reason {
            Destroyed | Expired | OutOfCredit | Shutdown => Status::Deleted,
            OutOfMemory | Crashed | Unresponsive | HostRestarted | StartFailed | NodeLost => Status::Failed,
        };
        self.ended_at.get_or_insert(now);
        (self.paused_at, self.pause_snapshot) = (None, None);
        // The record stays for weeks, and nothing needs its secrets any more.
        let spec = Arc::make_mut(&mut self.spec);
        (spec.env, spec.image.env, spec.network) = Default::default();
    }

    pub(super) fn ending(&self) -> Option<Ending> {
        Some(Ending { detail: self.end_detail.clone(), ..Ending::now(self.end_reason?) })
    }

    fn expect(&self, allowed: &[Status]) -> Result<()> {
        if allowed.contains(&self.status) {
            return Ok(());
        }
        Err(Error::conflict(format!("sandbox {} is {}", self.id, self.status)))
    }

    /// Time past the deadline, as when the daemon was down, is free.
    fn billed_until(&self, now: Millis) -> Millis {
        self.expires_at().map_or(now, |deadline| deadline.min(now))
    }

    fn elapsed(&self, now: Millis) -> Millis {
        self.meter.elapsed(self.billed_until(now))
    }

    /// What the run in progress has used so far.
    pub(crate) fn current_run(&self, now: Millis) -> Vec<DayShare> {
        self.meter.shares(self.elapsed(now))
    }

    /// What it would give back if it ended now.
    pub(crate) fn unspent(&self, now: Millis) -> Micros {
        (self.meter.reserved - self.meter.price(self.elapsed(now))).max(0)
    }

    pub(crate) fn view(&self, host: &NodeInfo) -> Sandbox {
        let (spec, elapsed) = (&self.spec, self.elapsed(clock::now()));
        let backend_reason = if self.backend == host.backend {
            &host.backend_reason
        } else {
            "chosen by an earlier start of the server"
        };
        Sandbox {
            id: self.id.clone(),
            object: "sandbox".to_owned(),
            name: spec.name.clone(),
            status: self.status,
            size: spec.size.clone(),
            resources: sizes::view(spec.resources),
            timeout_minutes: self.lifetime.map(|lifetime| (lifetime / SECOND).unsigned_abs().div_ceil(60)),
            created_at: clock::timestamp(self.created_at),
            ready_at: self.ready_at.map(clock::timestamp),
            expires_at: self.expires_at().map(clock::timestamp),
            paused_at: self.paused_at.map(clock::timestamp),
            deleted_at: self.ended_at.map(clock::timestamp),
            backend: self.backend.clone(),
            backend_reason: backend_reason.to_owned(),
            image: spec.image.name.clone(),
            user: spec.default_user().to_owned(),
            labels: spec.labels.clone(),
            project_id: self.owner.project.clone(),
            parent_id: self.parent.clone(),
            snapshot_id: self.snapshot.clone(),
            idle_pause_seconds: spec.idle_pause_seconds,
            memory_lost: self.memory_lost,
            usd_per_hour: to_usd(self.meter.hourly_rate),
            running_seconds: whole_seconds(elapsed).unsigned_abs(),
            cost_usd: to_usd(self.meter.price(elapsed)),
            end_reason: self.end_reason,
            end_detail: self.end_detail.clone(),
        }
    }
}
