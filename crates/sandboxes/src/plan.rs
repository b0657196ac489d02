//! A sandbox that is ready to be launched. Nothing is stored or reserved here.

use std::sync::Arc;
use std::time::Duration;

use sandlot_accounts::{Account, Owner, ledger};
use sandlot_api::sandboxes::{OnDeadline, Status};
use sandlot_api::{SandboxId, SnapshotId};
use sandlot_core::{Error, Result, clock, ids, input};

use crate::groups::Membership;
use crate::meter::Meter;
use crate::record::INSTALMENT;
use crate::{Kind, LiveSandbox, SandboxRecord, Sandboxes, Spec, sizes};

const DEFAULT_LIFETIME: Duration = Duration::from_mins(15);
pub const MAX_SECONDS: u32 = 30 * 86_400;
pub const MAX_IDLE_SECONDS: u32 = 86_400;

pub struct Plan {
    /// Letters, digits, `-` and `_`.
    pub id: SandboxId,
    pub owner: Owner,
    pub spec: Spec,
    pub kind: Kind,
    /// Without one, it runs until it is destroyed or the credit is gone.
    pub lifetime: Option<Duration>,
    pub group: Option<Arc<Membership>>,
    parent: Option<SandboxId>,
    /// The named snapshot that it is created from.
    pub snapshot: Option<SnapshotId>,
    /// The size of the write layer that it starts with a copy of.
    pub disk_bytes: u64,
}

impl Plan {
    pub fn new(owner: Owner, spec: Spec) -> Self {
        Self {
            id: ids::random(SandboxId::PREFIX),
            owner,
            spec,
            kind: Kind::Standard,
            lifetime: Some(DEFAULT_LIFETIME),
            group: None,
            parent: None,
            snapshot: None,
            disk_bytes: 0,
        }
    }

    pub(crate) fn is_fork(&self) -> bool {
        self.parent.is_some()
    }
}

impl LiveSandbox {
    /// A fork of this sandbox, with all its settings. It is in no group.
    pub fn child_plan(&self) -> Plan {
        Plan {
            parent: Some(self.id.clone()),
            disk_bytes: self.disk_bytes(),
            ..Plan::new(self.owner.clone(), Spec::clone(&self.record().spec))
        }
    }
}

/// A length of time that may be given in either unit.
pub fn duration(minutes: (&str, Option<u32>), seconds: (&str, Option<u32>)) -> Result<Option<Duration>> {
    if minutes.1.is_some() && seconds.1.is_some() {
        return Err(Error::invalid(format!("give {} or {}, not both", minutes.0, seconds.0)));
    }
    let from_minutes = input::within(minutes.0, minutes.1, 1..=MAX_SECONDS / 60)?.map(|minutes| minutes * 60);
    let seconds = from_minutes.or(input::within(seconds.0, seconds.1, 1..=MAX_SECONDS)?);
    Ok(seconds.map(|seconds| Duration::from_secs(seconds.into())))
}

impl Sandboxes {
    /// Refuses now what a launch would refuse after long preparation. It holds nothing.
    pub async fn check_affordable(&self, plan: &Plan) -> Result<()> {
        let account = self.accounts.get(&plan.owner.account)?;
        let record = self.first_record(plan, &account);
        account.check_lifetime(record.lifetime)?;
        self.check_account_room(&account.id, 1).await?;
        self.accounts.check_storage(&account.id, 0).await?;
        ledger::check_covers(ledger::balance(self.store.reader(), &account.id).await?, record.meter.reserved)
    }

    pub(crate) fn first_record(&self, plan: &Plan, account: &Account) -> SandboxRecord {
        let rate = sizes::hourly_rate(self.sizes(), &plan.spec.size, plan.spec.resources);
        let lifetime = plan.lifetime.map(clock::millis);
        let mut meter = Meter::new(rate, account.metered);
        meter.cover(lifetime.unwrap_or(INSTALMENT));
        let term = lifetime.filter(|_| plan.spec.on_deadline == OnDeadline::Pause);
        SandboxRecord {
            id: plan.id.clone(),
            owner: plan.owner.clone(),
            kind: plan.kind,
            spec: Arc::new(Spec { term, ..plan.spec.clone() }),
            group: plan.group.clone(),
            parent: plan.parent.clone(),
            snapshot: plan.snapshot.clone(),
            status: Status::Provisioning,
            created_at: clock::now(),
            ready_at: None,
            paused_at: None,
            ended_at: None,
            lifetime,
            pause_reason: None,
            clock_stopped_at: None,
            stopped: 0,
            kept_until: None,
            end_reason: None,
            end_detail: None,
            memory_lost: false,
            ordinal: clock::ordinal(),
            backend: self.host.backend.to_owned(),
            pause_snapshot: None,
            paused_bytes: 0,
            disk_bytes: plan.disk_bytes,
            meter,
        }
    }
}

/// A request that names no lifetime is not refused for the default's length.
pub fn default_lifetime(account: &Account) -> Duration {
    account
        .limits()
        .max_lifetime_seconds
        .map_or(DEFAULT_LIFETIME, |most| DEFAULT_LIFETIME.min(Duration::from_secs(most)))
}
