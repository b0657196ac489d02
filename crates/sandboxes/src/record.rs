//! What is stored of one sandbox, and every way that it may change. No I/O.

use std::sync::Arc;

use sandlot_accounts::Owner;
use sandlot_accounts::money::{Micros, to_usd};
use sandlot_accounts::usage::DayShare;
use sandlot_api::sandboxes::{EndReason, PauseReason, Sandbox, Status};
use sandlot_api::volumes::VolumeMount;
use sandlot_api::{SandboxId, SnapshotId};
use sandlot_core::clock::{self, DAY, HOUR, Millis, SECOND};
use sandlot_core::{Error, Result};
use sandlot_node::NodeInfo;

use crate::groups::Membership;
use crate::meter::{Meter, whole_seconds};
use crate::{Spec, sizes};

/// How far ahead extensions may put a deadline.
const MAX_DAYS_AHEAD: i64 = 30;
/// What a sandbox with no deadline reserves at a time.
pub(crate) const INSTALMENT: Millis = HOUR;

/// What a sandbox is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Standard,
    /// It runs the steps of an image's build, and ends with the server that started it.
    Build,
    /// It hosts a set of MCP servers.
    Local,
}

impl Kind {
    pub(crate) const ALL: [Self; 3] = [Self::Standard, Self::Build, Self::Local];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::Build => "build",
            Self::Local => "local",
        }
    }
}

#[derive(Clone)]
pub struct SandboxRecord {
    pub id: SandboxId,
    pub owner: Owner,
    pub kind: Kind,
    pub spec: Arc<Spec>,
    pub group: Option<Arc<Membership>>,
    pub parent: Option<SandboxId>,
    /// The named snapshot that it was created from.
    pub snapshot: Option<SnapshotId>,
    pub status: Status,
    pub created_at: Millis,
    pub ready_at: Option<Millis>,
    pub paused_at: Option<Millis>,
    pub ended_at: Option<Millis>,
    /// From readiness to the deadline, less the time for which the clock was stopped.
    pub lifetime: Option<Millis>,
    pub pause_reason: Option<PauseReason>,
    /// Set while a pause has stopped the clock of its lifetime.
    pub clock_stopped_at: Option<Millis>,
    /// How long earlier pauses stopped the clock.
    pub stopped: Millis,
    /// Takes the place of the deadline while the clock is stopped.
    pub kept_until: Option<Millis>,
    pub end_reason: Option<EndReason>,
    pub end_detail: Option<String>,
    pub memory_lost: bool,
    pub ordinal: i64,
    pub backend: String,
    /// Holds the guest while it is paused. Set on a running sandbox, it is the intent to pause.
    pub pause_snapshot: Option<SnapshotId>,
    /// The size of that snapshot.
    pub paused_bytes: u64,
    /// The size of its write layer when that was last recorded.
    pub disk_bytes: u64,
    pub meter: Meter,
}

/// Why and when a sandbox stopped.
#[derive(Clone, Debug)]
pub(crate) struct Ending {
    pub reason: EndReason,
    pub detail: Option<String>,
    pub at: Millis,
}

impl Ending {
    pub(crate) fn now(reason: EndReason) -> Self {
        Self { reason, detail: None, at: clock::now() }
    }

    pub(crate) fn with_detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    /// What work on the sandbox is answered with.
    pub(crate) fn error(&self, id: &SandboxId) -> Error {
        let detail = self.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
        Error::not_found(format!("sandbox {id} has ended ({}){detail}", self.reason))
            .with_code(sandlot_api::ErrorCode::SandboxEnded)
    }
}

impl SandboxRecord {
    pub fn expires_at(&self) -> Option<Millis> {
        self.deadline().filter(|_| self.clock_stopped_at.is_none())
    }

    /// As it was when the clock stopped, if it has.
    fn deadline(&self) -> Option<Millis> {
        Some(self.ready_at? + self.lifetime? + self.stopped)
    }

    pub(crate) fn time_left(&self, now: Millis) -> Option<Millis> {
        Some((self.deadline()? - self.clock_stopped_at.unwrap_or(now)).max(0))
    }

    pub(crate) fn has_expired(&self, now: Millis) -> bool {
        let deadline = self.expires_at().filter(|_| self.spec.term.is_none());
        self.kept_until.or(deadline).is_some_and(|end| end <= now)
    }

    pub(crate) fn is_due_to_pause(&self, now: Millis) -> bool {
        self.spec.term.is_some() && self.expires_at().is_some_and(|deadline| deadline <= now)
    }

    /// Whether it has no deadline and has used all that it reserved.
    pub(crate) fn needs_credit(&self, now: Millis) -> bool {
        self.lifetime.is_none() && self.meter.has_run_out(now)
    }

    /// The first start, or a resume. The lifetime counts from the first.
    pub(crate) fn run(&mut self, now: Millis, memory_lost: bool) -> Result<()> {
        self.expect(&[Status::Provisioning, Status::Paused])?;
        self.status = Status::Running;
        self.ready_at.get_or_insert(now);
        (self.paused_at, self.pause_snapshot, self.pause_reason) = (None, None, None);
        self.memory_lost = memory_lost;
        self.meter.running_since = Some(now);
        Ok(())
    }

    /// The guest is now in `pause_snapshot`.
    pub(crate) fn pause(&mut self, now: Millis, bytes: u64, reason: PauseReason) -> Result<()> {
        self.expect(&[Status::Running])?;
        self.status = Status::Paused;
        (self.paused_at, self.paused_bytes, self.pause_reason) = (Some(now), bytes, Some(reason));
        self.meter.stop(self.billed_until(now));
        Ok(())
    }

    /// Puts the deadline of a paused sandbox aside, and lets go of the credit that it has not used.
    pub(crate) fn stop_clock(&mut self, now: Millis, keep_for: Millis, reason: PauseReason) -> Result<()> {
        self.expect(&[Status::Paused])?;
        if self.clock_stopped_at.is_none() {
            (self.clock_stopped_at, self.pause_reason) = (Some(now), Some(reason));
            self.add_term_if_spent(now);
            self.keep(now, keep_for);
            self.meter.settle();
        }
        Ok(())
    }

    /// The time between the deadline and the pause is not taken from the new term.
    fn add_term_if_spent(&mut self, now: Millis) {
        if let (Some(term), Some(deadline)) = (self.spec.term, self.deadline().filter(|deadline| *deadline <= now)) {
            self.stopped += now - deadline;
            self.lifetime = self.lifetime.map(|lifetime| lifetime + term);
        }
    }

    /// A pause never ends a sandbox sooner than its deadline would have, so one with no deadline is kept for good.
    fn keep(&mut self, now: Millis, keep_for: Millis) {
        self.kept_until = self.time_left(now).map(|left| now.saturating_add(left.max(keep_for)));
    }

    /// Sets the time that is left while the clock is stopped.
    pub(crate) fn give_back(&mut self, left: Millis, now: Millis, keep_for: Millis) {
        if let (Some(deadline), Some(stopped_at)) = (self.deadline(), self.clock_stopped_at) {
            self.stopped += left - (deadline - stopped_at);
            self.keep(now, keep_for);
        }
    }

    /// Gives back the time that was left, and reserves its price again. `available` is the account's credit.
    pub(crate) fn restart_clock(&mut self, now: Millis, available: Micros) {
        let left = self.time_left(now);
        let Some(stopped_at) = self.clock_stopped_at.take() else { return };
        self.stopped += (now - stopped_at).max(0);
        self.kept_until = None;
        match left {
            Some(left) => self.meter.cover(self.meter.ran + left),
            // With no credit this asks for more than there is. The resume is then refused, and the sandbox stays.
            None if self.meter.prepaid => self.top_up(available.max(self.meter.price(SECOND))),
            None => {}
        }
    }

    /// While the clock is stopped this reserves nothing, and keeps the sandbox for `keep_for` from now.
    pub(crate) fn extend(&mut self, by: Millis, now: Millis, keep_for: Millis) -> Result<()> {
        self.expect(&[Status::Provisioning, Status::Running, Status::Paused])?;
        let lifetime = self.lifetime.ok_or_else(|| Error::conflict("the sandbox has no deadline to extend"))? + by;
        self.lifetime = Some(lifetime);
        if self.time_left(now).unwrap_or(lifetime) > MAX_DAYS_AHEAD * DAY {
            return Err(Error::invalid(format!(
                "additional_minutes would put the deadline more than {MAX_DAYS_AHEAD} days ahead"
            )));
        }
        if self.clock_stopped_at.is_some() {
            self.keep(now, keep_for);
        } else {
            self.meter.cover(lifetime);
        }
        Ok(())
    }

    /// Gives a running sandbox whose deadline has passed a new one. The time in between stays free.
    pub(crate) fn postpone(&mut self, by: Millis, now: Millis) -> Result<()> {
        self.meter.stop(self.billed_until(now));
        self.meter.running_since = Some(now);
        self.stopped += self.deadline().map_or(0, |deadline| (now - deadline).max(0));
        self.extend(by, now, 0)
    }

    /// Reserves the next instalment, or what there is of it.
    pub(crate) fn top_up(&mut self, available: Micros) {
        self.meter.reserved += self.meter.price(INSTALMENT).min(available);
    }

    /// Stops the bill. The first ending stands.
    pub(crate) fn begin_ending(&mut self, ending: &Ending) {
        if self.end_reason.is_none() {
            self.status = Status::Deleting;
            (self.end_reason, self.end_detail) = (Some(ending.reason), ending.detail.clone());
            self.meter.stop(self.billed_until(ending.at));
            self.meter.settle();
        }
    }

    /// Nothing of it is left on the node.
    pub(crate) fn finish_ending(&mut self, now: Millis) {
        use EndReason::*;
        let Some(reason) = self.end_reason else { return };
        self.status = match reason {
            Destroyed | Expired | OutOfCredit | Shutdown => Status::Deleted,
            OutOfMemory | Crashed | Unresponsive | HostRestarted | StartFailed | NodeLost => Status::Failed,
        };
        self.ended_at.get_or_insert(now);
        (self.paused_at, self.pause_snapshot, self.pause_reason, self.kept_until) = (None, None, None, None);
        // The record stays for weeks, and nothing needs its secrets any more.
        let spec = Arc::make_mut(&mut self.spec);
        (spec.env, spec.image.env, spec.network) = Default::default();
    }

    pub(crate) fn ending(&self) -> Option<Ending> {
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
    pub fn current_run(&self, now: Millis) -> Vec<DayShare> {
        self.meter.shares(self.elapsed(now))
    }

    /// What it would give back if it ended now.
    pub fn unspent(&self, now: Millis) -> Micros {
        (self.meter.reserved - self.meter.price(self.elapsed(now))).max(0)
    }

    pub fn view(&self, host: &NodeInfo) -> Sandbox {
        let now = clock::now();
        let (spec, elapsed) = (&self.spec, self.elapsed(now));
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
            kept_until: self.kept_until.map(clock::timestamp),
            seconds_left: self.kept_until.and(self.time_left(now)).map(|left| (left / SECOND).unsigned_abs()),
            pause_reason: self.pause_reason,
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
            on_deadline: spec.on_deadline,
            group: self.group.as_ref().map(|membership| membership.group.clone()),
            hostnames: self.group.iter().flat_map(|membership| membership.hostnames.clone()).collect(),
            memory_lost: self.memory_lost,
            usd_per_hour: to_usd(self.meter.hourly_rate),
            running_seconds: whole_seconds(elapsed).unsigned_abs(),
            cost_usd: to_usd(self.meter.price(elapsed)),
            end_reason: self.end_reason,
            end_detail: self.end_detail.clone(),
            volumes: (spec.volumes.iter().cloned())
                .map(|mount| VolumeMount { name: mount.name, path: mount.path, read_only: mount.read_only })
                .collect(),
        }
    }
}
