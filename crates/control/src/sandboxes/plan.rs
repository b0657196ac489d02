//! From a request to a sandbox that is ready to be launched. Nothing is stored or reserved here.

use std::sync::Arc;
use std::time::Duration;

use sandlot_api::network::NetworkPolicy;
use sandlot_api::sandboxes::{CreateSandbox, Status};
use sandlot_api::{SandboxId, SnapshotId};
use sandlot_image::Progress;
use sandlot_node::Origin;

use super::meter::Meter;
use super::record::INSTALMENT;
use super::{Live, Owner, Record, Spec};
use crate::accounts::{Account, ledger};
use crate::snapshots::{SnapshotRecord, node_snapshot};
use crate::{Caller, Control, Error, Result, clock, ids, images, input, network, sizes};

const DEFAULT_LIFETIME: Duration = Duration::from_mins(15);
pub(super) const MAX_SECONDS: u32 = 86_400;

pub(crate) struct Plan {
    /// Letters, digits, `-` and `_`.
    pub id: SandboxId,
    pub owner: Owner,
    pub spec: Spec,
    /// Without one, the spec's image.
    pub origin: Option<Origin>,
    /// Without one, it runs until it is destroyed or the credit is gone.
    pub lifetime: Option<Duration>,
    parent: Option<SandboxId>,
    snapshot: Option<SnapshotId>,
    /// The size of the write layer that it starts with a copy of.
    pub(super) disk_bytes: u64,
}

impl Plan {
    pub(crate) fn new(owner: Owner, spec: Spec) -> Self {
        Self {
            id: ids::random(SandboxId::PREFIX),
            owner,
            spec,
            origin: None,
            lifetime: Some(DEFAULT_LIFETIME),
            parent: None,
            snapshot: None,
            disk_bytes: 0,
        }
    }

    /// With the settings that the snapshot's source had, apart from its name.
    fn from_snapshot(owner: Owner, snapshot: &SnapshotRecord) -> Self {
        Self {
            origin: Some(Origin::Snapshot { id: node_snapshot(&snapshot.id), processes: true }),
            snapshot: Some(snapshot.id.clone()),
            disk_bytes: snapshot.disk_bytes,
            ..Self::new(owner, Spec { name: None, ..snapshot.spec.clone() })
        }
    }
}

impl Live {
    /// A fork of this sandbox, with all its settings.
    pub(crate) fn child_plan(&self) -> Plan {
        Plan {
            parent: Some(self.id.clone()),
            disk_bytes: self.disk_bytes(),
            ..Plan::new(self.owner.clone(), Spec::clone(&self.record().spec))
        }
    }
}

/// A length of time that may be given in either unit.
pub(super) fn duration(minutes: (&str, Option<u32>), seconds: (&str, Option<u32>)) -> Result<Option<Duration>> {
    if minutes.1.is_some() && seconds.1.is_some() {
        return Err(Error::invalid(format!("give {} or {}, not both", minutes.0, seconds.0)));
    }
    let from_minutes = input::within(minutes.0, minutes.1, 1..=MAX_SECONDS / 60)?.map(|minutes| minutes * 60);
    let seconds = from_minutes.or(input::within(seconds.0, seconds.1, 1..=MAX_SECONDS)?);
    Ok(seconds.map(|seconds| Duration::from_secs(seconds.into())))
}

/// A request may repeat what its snapshot fixes, but not differ from it.
fn check_agrees(request: &CreateSandbox, spec: &Spec, host_cpus: u32) -> Result<()> {
    let differences = [
        ("image", request.image.as_ref().is_some_and(|image| *image != spec.image.name)),
        ("size", request.size.as_ref().is_some_and(|size| *size != spec.size)),
        ("cpus", request.cpus.is_some_and(|cpus| cpus.min(host_cpus) != spec.resources.cpus)),
        ("memory_mib", request.memory_mib.is_some_and(|mib| mib != spec.resources.memory_mib)),
        ("disk_gib", request.disk_gib.is_some_and(|gib| gib != spec.resources.disk_gib)),
    ];
    match differences.into_iter().find(|(_, differs)| *differs) {
        Some((field, _)) => Err(Error::invalid(format!("{field} is fixed by the snapshot: leave it out"))),
        None => Ok(()),
    }
}

impl Control {
    /// Checks the request, then finds its image, which may mean pulling it.
    pub(crate) async fn plan(
        self: &Arc<Self>,
        caller: &Caller,
        request: CreateSandbox,
        progress: &Progress,
    ) -> Result<Plan> {
        let owner = self.owner(caller, request.project_id.as_ref()).await?;
        let account = self.accounts.get(&owner.account)?;
        let asked = duration(("timeout_minutes", request.timeout_minutes), ("ttl_seconds", request.ttl_seconds))?;
        let name = input::optional_name("name", request.name.as_deref())?;
        let user = request.user.as_deref().map(|user| input::name("user", user)).transpose()?;
        let idle_pause_seconds = input::within("idle_pause_seconds", request.idle_pause_seconds, 1..=MAX_SECONDS)?;
        request.env.iter().try_for_each(input::env)?;
        request.labels.iter().try_for_each(input::labels)?;
        let network = request.network.clone().map(|policy| network::admit(self, policy)).transpose()?;

        let mut plan = if let Some(id) = &request.snapshot_id {
            let snapshot = self.named_snapshot(caller, id).await?;
            check_agrees(&request, &snapshot.spec, self.host.cpus)?;
            Plan::from_snapshot(owner, &snapshot)
        } else {
            let size = sizes::choose(self.sizes(), self.host.cpus, &request)?;
            let image = images::resolve(self, caller, request.image.as_deref(), progress).await?;
            Plan::new(owner, Spec::new(image, size.name, size.resources))
        };
        plan.lifetime = Some(asked.unwrap_or_else(|| default_lifetime(&account)));
        let spec = &mut plan.spec;
        spec.name = name;
        spec.user = user.or(spec.user.take());
        spec.idle_pause_seconds = idle_pause_seconds.or(spec.idle_pause_seconds);
        spec.env.extend(request.env.unwrap_or_default());
        spec.labels.extend(request.labels.unwrap_or_default());
        if let Some(network) = network {
            let keeps_rules = request.network.as_ref().is_some_and(NetworkPolicy::has_only_secrets);
            spec.network = if keeps_rules { network.with_rules_of(&spec.network) } else { network };
        }
        // Again, because a snapshot's own count too.
        input::env(&spec.env)?;
        input::labels(&spec.labels)?;
        account.check_user(spec.default_user())?;
        Ok(plan)
    }

    /// Refuses now what a launch would refuse after long preparation. It holds nothing.
    pub(crate) async fn check_affordable(&self, plan: &Plan) -> Result<()> {
        let account = self.accounts.get(&plan.owner.account)?;
        let record = self.first_record(plan, &account);
        account.check_lifetime(record.lifetime)?;
        account.take_slots(1)?;
        self.check_storage(&account.id, 0).await?;
        ledger::check_covers(ledger::balance(self.store.reader(), &account.id).await?, record.meter.reserved)
    }

    pub(super) fn first_record(&self, plan: &Plan, account: &Account) -> Record {
        let rate = sizes::hourly_rate(self.sizes(), &plan.spec.size, plan.spec.resources);
        let lifetime = plan.lifetime.map(clock::millis);
        let mut meter = Meter::new(rate, account.metered);
        meter.cover(lifetime.unwrap_or(INSTALMENT));
        Record {
            id: plan.id.clone(),
            owner: plan.owner.clone(),
            spec: Arc::new(plan.spec.clone()),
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
pub(super) fn default_lifetime(account: &Account) -> Duration {
    account
        .limits()
        .max_lifetime_seconds
        .map_or(DEFAULT_LIFETIME, |most| DEFAULT_LIFETIME.min(Duration::from_secs(most)))
}
