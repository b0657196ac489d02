//! A sandbox in which the server runs build steps or prepares a template.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sandlot_api::AccountId;
use sandlot_api::sandboxes::EndReason;
use sandlot_image::{Image, ImageId};
use sandlot_node::guest::{
    self, Command, Excerpt, ExecutionId, Exit, Guest, MAX_WAIT_MS, Outcome, Output, Read, Until,
};
use sandlot_node::{Origin, Resources, SandboxId, Start};

use super::for_sandbox;
use crate::sandboxes::plan::Plan;
use crate::{Control, Error, Live, Owner, Result, Spec, ids, network};

const ID_PREFIX: &str = "bld_";
pub(super) const MAX_LIFETIME: Duration = Duration::from_hours(1);

/// Ends when dropped, also if that happens while it starts.
pub(crate) struct Workshop {
    pub id: SandboxId,
    pub guest: Guest,
    lease: Lease,
}

struct Lease {
    control: Arc<Control>,
    held: Option<Held>,
}

enum Held {
    Unlisted(SandboxId),
    Listed(Arc<Live>),
}

impl Lease {
    fn release(&mut self) -> Option<tokio::task::JoinHandle<()>> {
        let (control, held) = (self.control.clone(), self.held.take()?);
        Some(self.control.operations.spawn(async move {
            let ended = match held {
                Held::Unlisted(id) => control.node.destroy(&id).await.map_err(Error::from),
                Held::Listed(live) => control.end(&live, EndReason::Destroyed).await,
            };
            if let Err(error) = ended {
                tracing::warn!(%error, "could not end a build's sandbox");
            }
        }))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.release();
    }
}

impl Workshop {
    /// Known only to the node: nobody sees it or pays for it, and a restart ends it.
    /// It obeys the network ceiling of the account whose code it runs.
    pub(crate) async fn unlisted(
        control: &Arc<Control>,
        account: Option<&AccountId>,
        image: &ImageId,
        resources: Resources,
    ) -> Result<Self> {
        control.check_open()?;
        let id = SandboxId::new(ids::random::<String>(ID_PREFIX));
        let origin = Origin::Image { id: image.clone(), resources };
        let start = Start { id: id.clone(), origin, network: network::policy_for(control, account) };
        let lease = Lease { control: control.clone(), held: Some(Held::Unlisted(id.clone())) };
        let operation = async move {
            lease.control.node.start(start).await?;
            Ok(Self { guest: lease.control.node.guest(&id)?, id, lease })
        };
        control.detach(operation).await
    }

    /// A sandbox of the account like any other, so that its limits and credit cover its builds.
    pub(super) async fn listed(control: &Arc<Control>, owner: Owner, spec: Spec) -> Result<Self> {
        let allowed = control.accounts.get(&owner.account)?.limits().max_lifetime_seconds;
        let mut plan = Plan::new(owner, spec);
        plan.id = ids::random(ID_PREFIX);
        plan.origin = Some(Origin::Image { id: plan.spec.image.id.clone(), resources: plan.spec.resources });
        plan.lifetime = Some(allowed.map_or(MAX_LIFETIME, Duration::from_secs).min(MAX_LIFETIME));
        let inner = control.clone();
        let operation = async move {
            let (id, live) = (SandboxId::new(plan.id.as_str()), inner.launch(plan).await?);
            let lease = Lease { control: inner, held: Some(Held::Listed(live)) };
            Ok(Self { guest: lease.control.node.guest(&id)?, id, lease })
        };
        control.detach(operation).await
    }

    pub(crate) async fn end(mut self) {
        if let Some(ending) = self.lease.release() {
            let _ = ending.await;
        }
    }
}

pub(super) fn spec(image: &Image, size: String, resources: Resources) -> Spec {
    Spec { name: Some("image build".to_owned()), ..Spec::new(for_sandbox("build".to_owned(), image), size, resources) }
}

pub(crate) fn is_build(id: &sandlot_api::SandboxId) -> bool {
    id.as_str().starts_with(ID_PREFIX)
}

/// Ends the sandboxes of builds that the last daemon left.
pub(super) async fn end_orphans(control: &Arc<Control>) {
    for live in control.sandboxes.all().into_iter().filter(|live| is_build(&live.id)) {
        if let Some(ending) = (Lease { control: control.clone(), held: Some(Held::Listed(live)) }).release() {
            let _ = ending.await;
        }
    }
}

/// What the guest refuses is the fault of the image or its Dockerfile.
pub(super) fn from_guest(error: guest::Error) -> Error {
    match error {
        guest::Error::Refused(failure) => Error::invalid(failure.message),
        other => sandlot_node::Error::from(other).into(),
    }
}

pub(super) fn new_execution() -> ExecutionId {
    ExecutionId::new(ids::random::<String>(ID_PREFIX))
}

/// Runs a command to its end, handing over its output as it comes.
pub(super) async fn run_to_end(guest: &Guest, command: Command, mut heard: impl FnMut(&Output)) -> guest::Result<Exit> {
    let id = new_execution();
    let mut read = Read { wait_ms: MAX_WAIT_MS, until: Until::Output, follow: true, ..Read::default() };
    let mut output = guest.start(&id, command, Bytes::new(), read).await?;
    loop {
        heard(&output);
        if let Some(exit) = output.exit {
            return Ok(exit);
        }
        (read.stdout, read.stderr) = (output.stdout.end, output.stderr.end);
        output = guest.output(&id, read).await?;
    }
}

/// How a command failed, if it did.
pub(super) fn failure(exit: Exit) -> Option<String> {
    match exit.outcome {
        Outcome::Completed if exit.code == 0 => None,
        Outcome::TimedOut => Some("it ran out of time".to_owned()),
        _ if exit.out_of_memory => Some(format!("it ran out of memory (exit code {})", exit.code)),
        _ => Some(format!("exit code {}", exit.code)),
    }
}

pub(super) fn kept_bytes(excerpt: &Excerpt) -> Vec<u8> {
    [&excerpt.head[..], &excerpt.tail[..]].concat()
}
