//! The node that runs in this process, on this host.

mod claim;
mod recovery;
mod table;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use sandlot_image::ImageId;
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use self::claim::Claim;
use self::table::{Job, Running, Table};
use crate::backend::Backend;
use crate::disk::DataDisk;
use crate::guest::Guest;
use crate::host::{self, Cgroups, Pins};
use crate::launcher::Launcher;
use crate::machine::Machine;
use crate::memory_guard;
use crate::network::{Gateway, LogEntry, Policy};
use crate::provisioner::Provisioner;
use crate::slot::Slots;
use crate::small_layers::SmallLayers;
use crate::snapshots::Snapshots;
use crate::supervisor::{MAILBOX, Save, Supervisor};
use crate::templates::Templates;
use crate::volumes::Volumes;
use crate::{
    Context, Ending, Error, Inventory, Metrics, Node, NodeInfo, Origin, Purpose, Resources, Result, SandboxId,
    Settings, SnapshotId, SnapshotInfo, Start, Started,
};

/// What a node is made of.
pub struct Parts {
    pub settings: Settings,
    /// Absolute, and used by no other node.
    pub data_dir: PathBuf,
    pub backend: Arc<dyn Backend>,
    pub backend_reason: String,
    pub gateway: Arc<Gateway>,
    pub images: Arc<sandlot_image::Store>,
    pub pins: Arc<Pins>,
    pub agent: &'static [u8],
}

#[derive(Clone)]
pub struct HostNode(Arc<Inner>);

type Death = (SandboxId, Ending);

struct Inner {
    launcher: Arc<Launcher>,
    provisioner: Arc<Provisioner>,
    snapshots: Arc<Snapshots>,
    images: Arc<sandlot_image::Store>,
    table: Table,
    /// Unbounded, but a sandbox dies only once.
    deaths: (mpsc::UnboundedSender<Death>, Mutex<mpsc::UnboundedReceiver<Death>>),
    /// Stops the work that no caller asked for.
    background: CancellationToken,
    calls: TaskTracker,
    backend_reason: String,
    boot_id: String,
    cpus: u32,
}

impl HostNode {
    /// Adopts the guests that an earlier daemon left running, and reaps what else it left.
    pub async fn open(parts: Parts) -> Result<Self> {
        let Parts { settings, data_dir, backend, backend_reason, gateway, images, pins, agent } = parts;
        let cgroups = Cgroups::open(&hex::encode(&Sha256::digest(data_dir.as_os_str().as_bytes())[..6]))?;
        let slots = Slots::open(data_dir.join("slots"), cgroups, gateway.clone())?;
        let snapshots = Arc::new(Snapshots::open(data_dir.join("snapshots"))?);
        let templates = Snapshots::open(data_dir.join("templates"))?;
        let disk = Arc::new(DataDisk::open(&data_dir, settings.reserve_disk_mib)?);
        let volumes = Volumes::new(&data_dir, disk.clone());
        let launcher = Arc::new(Launcher { backend, slots, gateway, settings, disk: disk.clone(), volumes });
        let templates = Templates::new(templates, launcher.clone(), images.clone(), pins, agent);
        let cpus = rustix::thread::sched_getaffinity(None).context("counting the host's CPUs")?.count();
        let provisioner = Arc::new(Provisioner::new(launcher.clone(), templates, snapshots.clone(), cpus));
        let (sender, receiver) = mpsc::unbounded_channel();
        let node = Self(Arc::new(Inner {
            launcher,
            provisioner,
            snapshots,
            images,
            table: Table::default(),
            deaths: (sender, Mutex::new(receiver)),
            background: CancellationToken::new(),
            calls: TaskTracker::new(),
            backend_reason,
            boot_id: host::boot_id()?,
            cpus,
        }));
        for (id, found) in recovery::recover(&node.0.launcher, &node.0.boot_id).await? {
            match found {
                Ok(machine) => drop(node.supervise(id, machine)),
                Err(ending) => drop(node.0.deaths.0.send((id, ending))),
            }
        }
        node.0.calls.spawn(node.0.provisioner.clone().refill(node.0.background.clone()));
        let inner = node.0.clone();
        let guard = disk.guard(move || inner.table.machines());
        node.0.calls.spawn(node.0.background.clone().run_until_cancelled_owned(guard));
        let inner = node.0.clone();
        let guard = memory_guard::watch(inner.launcher.clone(), move || inner.table.machines());
        node.0.calls.spawn(node.0.background.clone().run_until_cancelled_owned(guard));
        Ok(node)
    }

    /// Makes the template of the default image and size, and keeps the pool filled with it.
    pub async fn keep_ready(&self, image: &ImageId, resources: Resources) -> Result<()> {
        self.prepare(image, resources).await?;
        self.0.provisioner.keep_ready(image.clone(), resources);
        Ok(())
    }

    /// Gives the guest its supervisor. Returns the guest that it replaces.
    fn supervise(&self, id: SandboxId, machine: Machine) -> Option<Running> {
        self.0.launcher.volumes.serve(&machine);
        let (machine, job, (mailbox, requests)) = (Arc::new(machine), Job::default(), mpsc::channel(MAILBOX));
        let supervisor =
            Supervisor::new(machine.clone(), self.0.launcher.clone(), self.0.snapshots.clone(), job.stop.clone());
        let replaced =
            self.0.table.insert(id.clone(), Running { machine: machine.clone(), mailbox, supervisor: job.clone() });
        let (node, done) = (self.0.clone(), job.done.drop_guard());
        tokio::spawn(supervisor.run(requests, move |ending| {
            if node.table.remove(&id, &machine)
                && let Some(ending) = ending
            {
                let _ = node.deaths.0.send((id, ending));
            }
            drop(done);
        }));
        replaced
    }

    async fn start_guest(&self, Start { id, origin, network, volumes }: Start, job: &Job) -> Result<Started> {
        let (origin, small_layers) = SmallLayers::split_off(&self.0.images, origin).await?;
        let (machine, memory_lost) =
            self.0.provisioner.obtain(origin, volumes.is_some(), &hostname(&id), &job.stop).await?;
        let machine = small_layers.copy_into(machine, &self.0.launcher).await?;
        let launcher = &self.0.launcher;
        let attached = launcher.volumes.attach(&machine, &volumes.unwrap_or_default(), launcher.deadline()).await;
        let machine = launcher.unless_failed(machine, attached).await?;
        let claimed =
            if job.stop.is_cancelled() { Err(Error::NotRunning) } else { Claim::write(&machine, &id, &self.0.boot_id) };
        let machine = self.0.launcher.unless_failed(machine, claimed).await?;
        machine.slot.network.set_policy(network);
        if let Some(replaced) = self.supervise(id, machine) {
            replaced.supervisor.finish().await;
        }
        Ok(Started { memory_lost })
    }

    /// Runs a call to its end, whether or not its caller waits.
    async fn detached<T: Send + 'static>(&self, call: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        self.0.calls.spawn(call.in_current_span()).await.context("running a node's task")?
    }
}

fn hostname(id: &SandboxId) -> String {
    id.as_str().to_ascii_lowercase().replace('_', "-").chars().take(63).collect()
}

#[async_trait]
impl Node for HostNode {
    fn info(&self) -> NodeInfo {
        let (node, memory) = (&self.0, self.0.launcher.slots.memory());
        NodeInfo {
            backend: node.launcher.backend.traits().name,
            backend_reason: node.backend_reason.clone(),
            fingerprint: node.provisioner.templates.fingerprint().to_owned(),
            cpus: node.cpus,
            memory_mib: memory.total_mib,
            memory_available_mib: memory.available_mib,
            disk_available_bytes: node.launcher.disk.available_bytes(),
            sandboxes: node.table.len(),
            max_sandboxes: node.launcher.settings.max_sandboxes,
            pooled: node.provisioner.pooled(),
        }
    }

    fn check_room(&self) -> Result<()> {
        self.0.launcher.check_room()
    }

    fn images(&self) -> Arc<sandlot_image::Store> {
        self.0.images.clone()
    }

    fn merged_bytes(&self, images: &[ImageId]) -> u64 {
        self.0.provisioner.templates.merged_bytes(images)
    }

    fn volumes(&self) -> Option<Arc<Volumes>> {
        Some(self.0.launcher.volumes.clone())
    }

    fn inventory(&self) -> Inventory {
        let snapshots = self.0.snapshots.names().into_iter().map(SnapshotId::new).collect();
        Inventory { sandboxes: self.0.table.ids(), snapshots }
    }

    async fn prepare(&self, image: &ImageId, resources: Resources) -> Result<()> {
        let (provisioner, image) = (self.0.provisioner.clone(), image.clone());
        self.detached(async move { provisioner.templates.get(&image, resources, false).await.map(drop) }).await
    }

    async fn fill_pool(&self, origin: Origin, count: usize) -> Result<usize> {
        let (origin, _) = SmallLayers::split_off(&self.0.images, origin).await?;
        self.0.provisioner.fill(origin, count).await
    }

    async fn start(&self, request: Start) -> Result<Started> {
        let (node, id) = (self.clone(), request.id.clone());
        let job = self.0.table.begin_start(&id, self.0.launcher.settings.max_sandboxes)?;
        self.detached(async move {
            let started = node.start_guest(request, &job).await;
            node.0.table.end_start(&id);
            started
        })
        .await
    }

    fn expect_children(&self, sandbox: &SandboxId, snapshot: &SnapshotId, count: usize) {
        if let Ok(Running { machine, .. }) = self.0.table.running(sandbox) {
            // More would take the CPU from the save, for which the parent stands still.
            self.0.provisioner.child_slots.prepare(snapshot.clone(), &machine, count.min(self.0.cpus as usize));
        }
    }

    async fn snapshot(&self, sandbox: &SandboxId, snapshot: &SnapshotId, purpose: Purpose) -> Result<SnapshotInfo> {
        let (reply, answer) = oneshot::channel();
        let request = Save { id: snapshot.clone(), purpose, reply };
        self.0.table.running(sandbox)?.mailbox.try_send(request).map_err(|refusal| match refusal {
            mpsc::error::TrySendError::Full(_) => {
                Error::AtCapacity(format!("{MAILBOX} snapshots of this sandbox are waiting"))
            }
            mpsc::error::TrySendError::Closed(_) => Error::NotRunning,
        })?;
        answer.await.map_err(|_| Error::NotRunning)?
    }

    fn snapshot_directory(&self, snapshot: &SnapshotId) -> Option<PathBuf> {
        self.0.snapshots.contains(snapshot.as_str()).then(|| self.0.snapshots.path(snapshot.as_str()))
    }

    async fn import_snapshot(&self, snapshot: &SnapshotId, directory: &Path) -> Result<()> {
        self.0.snapshots.import(snapshot.as_str(), directory)
    }

    async fn delete_snapshot(&self, snapshot: &SnapshotId) -> Result<()> {
        let (node, snapshot) = (self.0.clone(), snapshot.clone());
        self.detached(async move {
            node.provisioner.forget(snapshot.clone()).await;
            node.snapshots.delete(snapshot.as_str()).await
        })
        .await
    }

    async fn destroy(&self, sandbox: &SandboxId) -> Result<()> {
        let (node, sandbox) = (self.0.clone(), sandbox.clone());
        self.detached(async move {
            if let Some(start) = node.table.starting(&sandbox) {
                start.finish().await;
            }
            if let Ok(running) = node.table.running(&sandbox) {
                running.supervisor.finish().await;
            }
            Ok(())
        })
        .await
    }

    fn guest(&self, sandbox: &SandboxId) -> Result<Guest> {
        // Frees the ballast now, in case the disk has filled since its guard last looked.
        self.0.launcher.disk.level();
        Ok(self.0.table.running(sandbox)?.machine.guest.clone())
    }

    async fn set_network(&self, sandbox: &SandboxId, policy: Policy) -> Result<()> {
        self.0.table.running(sandbox)?.machine.slot.network.set_policy(policy);
        Ok(())
    }

    async fn network_log(&self, sandbox: &SandboxId) -> Result<Vec<LogEntry>> {
        Ok(self.0.table.running(sandbox)?.machine.slot.network.log())
    }

    async fn metrics(&self, sandbox: &SandboxId) -> Result<Metrics> {
        let machine = self.0.table.running(sandbox)?.machine;
        let status =
            machine.while_alive("measuring the guest", self.0.launcher.deadline(), machine.guest.status()).await?;
        let cpu_seconds = machine.slot.cgroup.cpu_time().as_secs_f64();
        let cpu_wait = machine.guest.cpu_wait();
        Ok(Metrics { cpu_seconds, cpu_wait, memory_bytes: status.memory_bytes, disk_bytes: status.disk_bytes })
    }

    fn disk_usage(&self) -> Vec<(SandboxId, u64)> {
        let measure = |id: SandboxId| {
            let bytes = self.0.table.running(&id).ok()?.machine.write_layer.bytes();
            Some((id, bytes))
        };
        self.0.table.ids().into_iter().filter_map(measure).collect()
    }

    async fn next_death(&self) -> (SandboxId, Ending) {
        match self.0.deaths.1.lock().await.recv().await {
            Some(death) => death,
            None => std::future::pending().await,
        }
    }

    async fn clean_up(&self) {
        let provisioner = self.0.provisioner.clone();
        let _ = self.0.calls.spawn(async move { provisioner.clean_up().await }).await;
    }

    async fn shut_down(&self) {
        self.0.background.cancel();
        self.0.calls.close();
        self.0.calls.wait().await;
        self.0.launcher.slots.close();
    }
}
