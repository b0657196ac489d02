//! A sandbox in which the server runs build steps, prepares a template or reads another sandbox's disk.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sandlot_api::AccountId;
use sandlot_api::sandboxes::EndReason;
use sandlot_image::ImageId;
use sandlot_node::guest::{
    self, Command, Excerpt, ExecutionId, Exit, Guest, MAX_WAIT_MS, Outcome, Output, Read, Until,
};
use sandlot_node::{Origin, Resources, SandboxId, Start};

use async_trait::async_trait;
use sandlot_accounts::{Accounts, Owner};
use sandlot_core::{Error, Result, Tasks, ids};
use sandlot_node::Node;
use sandlot_sandboxes::network::PolicySource;
use sandlot_sandboxes::{BUILD_PREFIX, Kind, LiveSandbox, Observer, Plan, Sandboxes, Services, Spec};

use crate::network::Policies;

pub(crate) const MAX_LIFETIME: Duration = Duration::from_hours(1);

pub(crate) struct BuildSandboxes {
    node: Arc<dyn Node>,
    accounts: Arc<Accounts>,
    tasks: Tasks,
    sandboxes: Arc<Sandboxes>,
    policies: Arc<Policies>,
}

/// Ends when dropped.
pub(crate) struct BuildSandbox {
    pub id: SandboxId,
    pub guest: Guest,
    guard: EndGuard,
}

/// Made before the sandbox starts, so that one whose caller leaves meanwhile ends too.
struct EndGuard {
    builders: Arc<BuildSandboxes>,
    target: Option<Target>,
}

enum Target {
    Unlisted(SandboxId, Option<AccountId>),
    Listed(Arc<LiveSandbox>),
}

impl EndGuard {
    fn begin_ending(&mut self) -> Option<tokio::task::JoinHandle<()>> {
        let (builders, target) = (self.builders.clone(), self.target.take()?);
        Some(self.builders.tasks.spawn(async move { builders.end(target).await }))
    }
}

impl Drop for EndGuard {
    fn drop(&mut self) {
        self.begin_ending();
    }
}

impl BuildSandbox {
    /// Cuts it off from all other hosts, or gives it its own network rules back.
    pub async fn set_offline(&self, is_offline: bool) -> Result<()> {
        let BuildSandboxes { node, policies, .. } = &*self.guard.builders;
        policies.set_offline(self.id.as_str(), is_offline);
        let (_transition, policy) = match &self.guard.target {
            // As a transition, so that this cannot put an older policy over a new ceiling.
            Some(Target::Listed(live)) => (Some(live.begin_transition().await?), policies.for_sandbox(&live.record())),
            Some(Target::Unlisted(_, account)) => {
                (None, policies.unless_offline(self.id.as_str(), policies.for_account(account.as_ref())))
            }
            None => return Ok(()),
        };
        Ok(node.set_network(&self.id, policy).await?)
    }

    pub async fn end(mut self) {
        if let Some(ending) = self.guard.begin_ending() {
            let _ = ending.await;
        }
    }
}

impl BuildSandboxes {
    pub fn new(services: &Services, sandboxes: &Arc<Sandboxes>, policies: &Arc<Policies>) -> Arc<Self> {
        let Services { node, accounts, tasks, .. } = services.clone();
        let this = Arc::new(Self { node, accounts, tasks, sandboxes: sandboxes.clone(), policies: policies.clone() });
        sandboxes.add_observer(&this);
        this
    }

    /// Known only to the node: nobody sees it or pays for it, and a restart ends it.
    /// It obeys the network ceiling of the account whose code it runs.
    pub async fn start_unlisted(
        self: &Arc<Self>,
        account: Option<&AccountId>,
        image: &ImageId,
        resources: Resources,
        for_volumes: bool,
    ) -> Result<BuildSandbox> {
        self.tasks.check_not_shutting_down()?;
        let id = SandboxId::new(ids::random::<String>(BUILD_PREFIX));
        let origin = Origin::Image { id: image.clone(), resources };
        let start = Start {
            id: id.clone(),
            origin,
            network: self.policies.for_account(account),
            volumes: for_volumes.then(Vec::new),
        };
        let guard = EndGuard { builders: self.clone(), target: Some(Target::Unlisted(id.clone(), account.cloned())) };
        let operation = async move {
            guard.builders.node.start(start).await?;
            Ok(BuildSandbox { guest: guard.builders.node.guest(&id)?, id, guard })
        };
        self.tasks.detach(operation).await
    }

    /// A sandbox of the account like any other, so that its limits and credit cover its builds.
    pub async fn start_listed(self: &Arc<Self>, owner: Owner, spec: Spec) -> Result<BuildSandbox> {
        let origin = Origin::Image { id: spec.image.id.clone(), resources: spec.resources };
        let plan = self.as_build(Plan::new(owner, spec), "image build")?;
        let builders = self.clone();
        self.tasks.detach(async move { builders.guarded(builders.sandboxes.launch(plan, origin).await?) }).await
    }

    /// A listed sandbox with the files that `source` has at this moment, and none of its processes or settings.
    pub async fn start_copy(self: &Arc<Self>, source: Arc<LiveSandbox>) -> Result<BuildSandbox> {
        let mut plan = source.child_plan();
        // A copy of the guest has its mounts.
        let volumes = plan.spec.volumes;
        plan.spec = Spec { volumes, ..Spec::new(plan.spec.image, plan.spec.size, plan.spec.resources) };
        let (plan, builders) = (self.as_build(plan, "image commit")?, self.clone());
        let operation =
            async move { builders.guarded(builders.sandboxes.fork(&source, vec![plan], false).await?.remove(0)) };
        self.tasks.detach(operation).await
    }

    fn as_build(&self, mut plan: Plan, name: &str) -> Result<Plan> {
        let allowed = self.accounts.get(&plan.owner.account)?.limits().max_lifetime_seconds;
        (plan.id, plan.kind, plan.spec.name) = (ids::random(BUILD_PREFIX), Kind::Build, Some(name.to_owned()));
        plan.lifetime = Some(allowed.map_or(MAX_LIFETIME, Duration::from_secs).min(MAX_LIFETIME));
        Ok(plan)
    }

    fn guarded(self: &Arc<Self>, live: Arc<LiveSandbox>) -> Result<BuildSandbox> {
        let id = live.node_id.clone();
        let guard = EndGuard { builders: self.clone(), target: Some(Target::Listed(live)) };
        Ok(BuildSandbox { guest: self.node.guest(&id)?, id, guard })
    }

    async fn end(&self, target: Target) {
        let id = match &target {
            Target::Unlisted(id, _) => id.to_string(),
            Target::Listed(live) => live.id.to_string(),
        };
        let ended = match target {
            Target::Unlisted(id, _) => self.node.destroy(&id).await.map_err(Error::from),
            Target::Listed(live) => self.sandboxes.end(&live, EndReason::Destroyed).await,
        };
        if let Err(error) = ended {
            tracing::warn!(%error, "could not end a build's sandbox");
        }
        self.policies.set_offline(&id, false);
    }
}

#[async_trait]
impl Observer for BuildSandboxes {
    /// Ends the sandboxes of builds that the last process left.
    async fn started(self: Arc<Self>) -> Result<()> {
        for live in self.sandboxes.all().into_iter().filter(|live| live.record().kind == Kind::Build) {
            self.end(Target::Listed(live)).await;
        }
        Ok(())
    }
}

/// What the guest refuses is the fault of the image or its Dockerfile.
pub(crate) fn from_guest(error: guest::Error) -> Error {
    match error {
        guest::Error::Refused(failure) => Error::invalid(failure.message),
        other => sandlot_node::Error::from(other).into(),
    }
}

pub(crate) fn new_execution() -> ExecutionId {
    ExecutionId::new(ids::random::<String>(BUILD_PREFIX))
}

/// Runs a command to its end, handing over its output as it comes.
pub(crate) async fn run_to_end(
    guest: &Guest,
    command: Command,
    mut on_output: impl FnMut(&Output),
) -> guest::Result<Exit> {
    let id = new_execution();
    let mut read = Read { wait_ms: MAX_WAIT_MS, until: Until::Output, follow: true, ..Read::default() };
    let mut output = guest.start(&id, command, Bytes::new(), read).await?;
    loop {
        on_output(&output);
        if let Some(exit) = output.exit {
            return Ok(exit);
        }
        (read.stdout, read.stderr) = (output.stdout.end, output.stderr.end);
        output = guest.output(&id, read).await?;
    }
}

/// How a command failed, if it did.
pub(crate) fn failure(exit: Exit) -> Option<String> {
    match exit.outcome {
        Outcome::Completed if exit.code == 0 => None,
        Outcome::TimedOut => Some("it ran out of time".to_owned()),
        _ if exit.out_of_memory => Some(format!("it ran out of memory (exit code {})", exit.code)),
        _ => Some(format!("exit code {}", exit.code)),
    }
}

pub(crate) fn kept_bytes(excerpt: &Excerpt) -> Vec<u8> {
    [&excerpt.head[..], &excerpt.tail[..]].concat()
}
