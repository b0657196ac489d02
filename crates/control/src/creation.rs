//! A request for a new sandbox: checks it, finds its image or snapshot, and has the lifecycle launch it.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sandlot_accounts::{Accounts, Caller, Created};
use sandlot_api::network::NetworkPolicy;
use sandlot_api::pool::{FillPool, Pool};
use sandlot_api::sandboxes::{CreateSandbox, Sandbox};
use sandlot_core::{Error, Result, input};
use sandlot_image::Progress;
use sandlot_node::{Node, Origin};
use sandlot_peers::Peers;
use sandlot_sandboxes::groups::Membership;
use sandlot_sandboxes::plan::{self, MAX_IDLE_SECONDS};
use sandlot_sandboxes::{Attempt, Plan, Sandboxes, Services, Spec, is_contested, node_snapshot};

use crate::e2b::drop_build_variables;
use crate::images::Images;
use crate::network::Policies;
use crate::snapshots::Snapshots;
use crate::volumes::Volumes;

/// The most ready guests that one call can ask for.
const MAX_READY: u32 = 1000;

pub struct Creation {
    node: Arc<dyn Node>,
    peers: Arc<dyn Peers>,
    accounts: Arc<Accounts>,
    sandboxes: Arc<Sandboxes>,
    policies: Arc<Policies>,
    snapshots: Arc<Snapshots>,
    images: Arc<Images>,
    volumes: Arc<Volumes>,
}

impl Creation {
    pub(crate) fn new(
        services: &Services,
        sandboxes: &Arc<Sandboxes>,
        policies: &Arc<Policies>,
        snapshots: &Arc<Snapshots>,
        images: &Arc<Images>,
        volumes: &Arc<Volumes>,
    ) -> Self {
        Self {
            node: services.node.clone(),
            peers: services.peers.clone(),
            accounts: services.accounts.clone(),
            sandboxes: sandboxes.clone(),
            policies: policies.clone(),
            snapshots: snapshots.clone(),
            images: images.clone(),
            volumes: volumes.clone(),
        }
    }

    /// Returns once the sandbox runs. `progress` hears of an image being pulled.
    pub async fn create_sandbox(
        &self,
        caller: &Caller,
        request: CreateSandbox,
        idempotency_key: Option<&str>,
        progress: &Progress,
    ) -> Result<Created<Sandbox>> {
        caller.account()?;
        loop {
            let key = match self.sandboxes.attempt(caller, idempotency_key, &("create", &request)).await? {
                Attempt::Replay(ids) => {
                    let value = self.sandboxes.get_sandbox(caller, &ids.concat().into()).await?;
                    return Ok(Created { value, replayed: true });
                }
                Attempt::New(key) => key,
            };
            let (plan, origin) = self.plan(caller, request.clone(), progress).await?;
            match self.sandboxes.launch_with(plan, key, origin).await {
                Err(error) if is_contested(&error) => {}
                live => return Ok(Created { value: live?.record().view(self.sandboxes.host()), replayed: false }),
            }
        }
    }

    /// Has guests made ready for creates that are about to come. They are no sandboxes yet, and cost nothing.
    pub async fn fill_pool(&self, caller: &Caller, request: FillPool) -> Result<Pool> {
        let FillPool { count, image, snapshot_id, size, cpus, memory_mib, disk_gib } = request;
        let account = self.accounts.get(caller.account()?)?;
        input::within("count", Some(count), 1..=MAX_READY)?;
        account.check_sandbox_count(0, count as usize)?;
        let create = CreateSandbox { image, snapshot_id, size, cpus, memory_mib, disk_gib, ..CreateSandbox::default() };
        let (_, origin) = self.plan(caller, create, &Progress::silent()).await?;
        let origin = {
            // An image's start command may have to run first.
            let _place = self.sandboxes.hold_place(&account.id).await?;
            origin.await?
        };
        if let Origin::Snapshot { id, .. } = &origin {
            self.peers.copies().fetch_snapshot(id).await?;
        }
        let ready = self.node.fill_pool(origin, count as usize).await?;
        Ok(Pool { object: "pool".to_owned(), ready: count.min(ready as u32) })
    }

    /// Checks the request, then finds its image, which may mean pulling it. Also returns how to get what it starts from.
    async fn plan(
        &self,
        caller: &Caller,
        request: CreateSandbox,
        progress: &Progress,
    ) -> Result<(Plan, BoxFuture<'static, Result<Origin>>)> {
        let owner = self.accounts.owner(caller, request.project_id.as_ref()).await?;
        let account = self.accounts.get(&owner.account)?;
        let asked = plan::duration(("timeout_minutes", request.timeout_minutes), ("ttl_seconds", request.ttl_seconds))?;
        let name = input::optional_name("name", request.name.as_deref())?;
        let user = request.user.as_deref().map(|user| input::name("user", user)).transpose()?;
        let idle_pause_seconds = input::within("idle_pause_seconds", request.idle_pause_seconds, 1..=MAX_IDLE_SECONDS)?;
        let group = Membership::requested(request.group.as_deref(), request.hostnames.as_deref())?;
        request.env.iter().try_for_each(input::env)?;
        request.labels.iter().try_for_each(input::labels)?;
        let network = request.network.clone().map(|policy| self.policies.check(policy)).transpose()?;
        let volumes = self.volumes.plan_mounts(&owner, request.volumes.as_deref().unwrap_or_default()).await?;

        let (mut plan, origin) = if let Some(id) = &request.snapshot_id {
            let snapshot = self.snapshots.find(caller, id).await?;
            check_agrees(&request, &snapshot.spec, self.sandboxes.host().cpus)?;
            if request.volumes.is_some() && volumes != snapshot.spec.volumes {
                return Err(Error::invalid("volumes is fixed by the snapshot: leave it out"));
            }
            // It has the settings that the snapshot's source had, apart from its name.
            let mut plan = Plan::new(owner, Spec { name: None, ..snapshot.spec });
            (plan.snapshot, plan.disk_bytes) = (Some(snapshot.id), snapshot.disk_bytes);
            let origin = Origin::Snapshot { id: node_snapshot(id), processes: true };
            (plan, async { Ok(origin) }.boxed())
        } else {
            let size = self.sandboxes.choose_size(&request)?;
            let mut image = self.images.resolve(caller, request.image.as_deref(), progress).await?;
            drop_build_variables(&mut image.env);
            let origin =
                self.images.clone().origin(owner.account.clone(), image.clone(), size.resources, !volumes.is_empty());
            (Plan::new(owner, Spec { volumes, ..Spec::new(image, size.name, size.resources) }), origin.boxed())
        };
        plan.lifetime = Some(asked.unwrap_or_else(|| plan::default_lifetime(&account)));
        plan.group = group;
        let spec = &mut plan.spec;
        spec.on_deadline = request.on_deadline.unwrap_or(spec.on_deadline);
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
        Ok((plan, origin))
    }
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
