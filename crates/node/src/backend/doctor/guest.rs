//! A real sandbox on the chosen backend: a runtime's version says little about whether it works on a host.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::select_all;
use sandlot_image::{Progress, Store};
use tokio::signal::unix::{SignalKind, signal};

use super::{Finding, Status, Subject};
use crate::backend::choose::choose;
use crate::guest::{Actor, Command, ExecutionId, MAX_WAIT_MS, Program, Read, Until};
use crate::host::Pins;
use crate::network::{self, Gateway, Policy};
use crate::{
    Context, Error, HostNode, Node, Origin, Parts, Purpose, Resources, Result, SandboxId, Settings, SnapshotId, Start,
};

const SIZE: Resources = Resources { cpus: 1, memory_mib: 512, disk_gib: 1 };
const GUESTS: [&str; 2] = ["doctor", "doctor-fork"];

pub async fn try_one(subject: &Subject<'_>, progress: &Progress) -> Finding {
    match in_scratch_directory(subject, progress).await {
        Ok(()) => Finding::new("guest", Status::Ok, "one booted, ran a command and was forked"),
        Err(why) => Finding::new("guest", Status::Broken, why),
    }
}

/// The directory is on the data disk, whose file system matters, and apart from any running server's files.
async fn in_scratch_directory(subject: &Subject<'_>, progress: &Progress) -> Result<()> {
    let parent = subject.data_dir.ancestors().find_map(|dir| dir.canonicalize().ok());
    let scratch = tempfile::Builder::new()
        .prefix(".sandlot-doctor-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir_in(parent.as_deref().unwrap_or(Path::new(".")))
        .context("making a directory on the data disk")?;
    let (data_dir, cache_dir, agent) = (scratch.path().to_owned(), subject.cache_dir.to_owned(), subject.agent);
    let pins = Arc::new(Pins::open(data_dir.join("pins"))?);
    // The choice has been reported already.
    let (backend, backend_reason) = choose(subject.settings, &cache_dir, &pins, agent, &Progress::default()).await?;
    let closed = network::Settings { mirrors: false, ..network::Settings::default() };
    let gateway = Gateway::open(closed, &data_dir, &cache_dir).await?;
    let images = Store::open(sandlot_image::Settings { cache_dir, data_dir: data_dir.clone(), agent });
    let images = Arc::new(images.context("opening the cache")?);
    let image = images.default_image(progress.clone()).await.context("preparing the default image")?.id;
    let settings = Settings { pool: 0, ..Settings::default() };

    // A guest outlives this process unless it is destroyed, so a signal must not end the process here.
    let signals = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
    let mut signals = signals.into_iter().collect::<Result<Vec<_>, _>>().context("listening for signals")?;
    let interrupted = select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv())));
    let node =
        HostNode::open(Parts { settings, data_dir, backend, backend_reason, gateway, images, pins, agent }).await?;
    let outcome = tokio::select! {
        outcome = boot_and_fork(&node, Origin::Image { id: image, resources: SIZE }) => outcome,
        _ = interrupted => Err(Error::Unavailable("the trial was interrupted".into())),
    };
    for id in GUESTS {
        node.destroy(&SandboxId::new(id)).await?;
    }
    node.shut_down().await;
    outcome
}

async fn boot_and_fork(node: &HostNode, image: Origin) -> Result<()> {
    let ([parent, child], snapshot) = (GUESTS.map(SandboxId::new), SnapshotId::new("doctor"));
    node.start(Start { id: parent.clone(), origin: image, network: Policy::default(), volumes: None }).await?;
    run(node, &parent, "echo written >/tmp/trial").await?;
    node.snapshot(&parent, &snapshot, Purpose::Fork).await?;
    let origin = Origin::Snapshot { id: snapshot, processes: true };
    node.start(Start { id: child.clone(), origin, network: Policy::default(), volumes: None }).await?;
    run(node, &child, "grep -qx written /tmp/trial").await
}

async fn run(node: &HostNode, sandbox: &SandboxId, script: &str) -> Result<()> {
    let command = Command::new(Program::Shell(script.into()), Actor::default());
    let read = Read { wait_ms: MAX_WAIT_MS, until: Until::Exit, ..Read::default() };
    let output = node.guest(sandbox)?.start(&ExecutionId::new(sandbox.as_str()), command, Bytes::new(), read).await?;
    match output.exit.map(|exit| exit.code) {
        Some(0) => Ok(()),
        Some(code) => Err(Error::host(format!("running `{script}` in a guest"), format!("it exited with {code}"))),
        None => Err(Error::TimedOut("a command in the guest")),
    }
}
