//! Where a starting sandbox gets its guest: from the pool, or from a restore made for it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use sandlot_image::ImageId;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::launcher::Launcher;
use crate::machine::Machine;
use crate::pool::Pool;
use crate::precedence::Precedence;
use crate::snapshots::Snapshots;
use crate::templates::Templates;
use crate::{Context, Error, Origin, Resources, Result, SnapshotId};

/// How long a start waits for its turn before it is refused.
const QUEUE_DEADLINE: Duration = Duration::from_secs(120);
const REFILL_RETRY: Duration = Duration::from_secs(5);
const TIDY_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Kind {
    Image(ImageId, Resources),
    Snapshot(SnapshotId),
}

pub struct Supply {
    launcher: Arc<Launcher>,
    pub templates: Templates,
    snapshots: Arc<Snapshots>,
    pool: Mutex<Pool<Kind, Machine>>,
    demand: Notify,
    /// More restores at once than this only make each slower.
    turns: Semaphore,
    precedence: Precedence,
}

impl Supply {
    pub fn new(launcher: Arc<Launcher>, templates: Templates, snapshots: Arc<Snapshots>, cpus: u32) -> Self {
        Self {
            pool: Mutex::new(Pool::new(launcher.settings.pool)),
            launcher,
            templates,
            snapshots,
            demand: Notify::new(),
            turns: Semaphore::new(2 * cpus as usize),
            precedence: Precedence::default(),
        }
    }

    pub fn keep_ready(&self, image: ImageId, resources: Resources) {
        self.pool().set_default(Kind::Image(image, resources));
        self.demand.notify_one();
    }

    pub fn pooled(&self) -> usize {
        self.pool().len()
    }

    /// A guest with this host name. The flag says that its memory was lost.
    pub async fn obtain(
        self: &Arc<Self>,
        origin: Origin,
        hostname: &str,
        cancel: &CancellationToken,
    ) -> Result<(Machine, bool)> {
        let (kind, processes) = match origin {
            Origin::Image { id, resources } => (Kind::Image(id, resources), true),
            Origin::Snapshot { id, processes } => (Kind::Snapshot(id), processes),
        };
        let _present = self.precedence.caller();
        let member = self.pool().take(&kind, Instant::now());
        self.demand.notify_one();
        if let Some(member) = member {
            member.set_frozen(false);
            match self.renewed(member, hostname, processes).await {
                Ok(machine) => return Ok((machine, false)),
                Err(error) => tracing::warn!(%error, "a pooled guest had died"),
            }
        }
        let (machine, memory_lost, _turn) = self.restore(&kind, cancel).await?;
        // A new sandbox has no memory to lose.
        let lost = memory_lost && processes && matches!(kind, Kind::Snapshot(_));
        Ok((self.renewed(machine, hostname, processes).await?, lost))
    }

    async fn renewed(&self, machine: Machine, hostname: &str, processes: bool) -> Result<Machine> {
        let renewed = machine.renew(hostname.to_owned(), processes, self.launcher.deadline()).await;
        self.launcher.unless_failed(machine, renewed).await
    }

    async fn restore(
        self: &Arc<Self>,
        kind: &Kind,
        cancel: &CancellationToken,
    ) -> Result<(Machine, bool, tokio::sync::SemaphorePermit<'_>)> {
        let wait = async {
            let snapshot = match kind.clone() {
                Kind::Snapshot(id) => self.snapshots.read(id.as_str()).await?,
                Kind::Image(image, resources) => {
                    // A task of its own: a boot is finished for the next caller even if this one leaves.
                    let supply = self.clone();
                    let template = tokio::spawn(async move { supply.templates.get(&image, resources).await });
                    template.await.context("making a template")??
                }
            };
            let busy = |_| Error::AtCapacity("too many sandboxes are starting at once".to_owned());
            let turn = timeout(QUEUE_DEADLINE, self.turns.acquire()).await.map_err(busy)?.context("queueing")?;
            Ok((snapshot, turn))
        };
        let (snapshot, turn) = cancel.run_until_cancelled(wait).await.unwrap_or(Err(Error::NotRunning))?;
        let (machine, memory_lost) = self.launcher.restore(&snapshot).await?;
        Ok((machine, memory_lost, turn))
    }

    pub async fn forget(&self, snapshot: SnapshotId) {
        let members = self.pool().forget(&Kind::Snapshot(snapshot));
        self.dispose(members).await;
    }

    /// Keeps the pool filled until `stop`, and then empties it.
    pub async fn refill(self: Arc<Self>, stop: CancellationToken) {
        // Side by side, because under steady demand the pool is never full.
        tokio::join!(self.keep_filled(&stop), self.keep_tidy(&stop));
        let members = self.pool().close();
        self.dispose(members).await;
    }

    async fn keep_tidy(&self, stop: &CancellationToken) {
        let mut turns = tokio::time::interval(TIDY_EVERY);
        while stop.run_until_cancelled(turns.tick()).await.is_some() {
            self.tidy().await;
            // What was removed may leave room for another kind.
            self.demand.notify_one();
        }
    }

    async fn keep_filled(self: &Arc<Self>, stop: &CancellationToken) {
        while stop.run_until_cancelled(self.precedence.lull()).await.is_some() {
            let shortage = self.pool().shortage();
            let Some(kind) = shortage else {
                stop.run_until_cancelled(self.demand.notified()).await;
                continue;
            };
            if let Err(error) = self.add_member(&kind, stop).await {
                let members = self.pool().forget(&kind);
                self.dispose(members).await;
                if !matches!(error, Error::Missing(_) | Error::NotRunning) {
                    tracing::warn!(%error, "the pool was not refilled");
                    // The host may be short of just what tidying frees.
                    self.tidy().await;
                    stop.run_until_cancelled(sleep(REFILL_RETRY)).await;
                }
            }
        }
    }

    async fn add_member(self: &Arc<Self>, kind: &Kind, stop: &CancellationToken) -> Result<()> {
        if let Kind::Snapshot(id) = kind
            && !self.snapshots.read(id.as_str()).await?.manifest.reusable
        {
            return Err(Error::Missing(format!("a reusable snapshot {id}")));
        }
        let (machine, memory_lost, _turn) = self.restore(kind, stop).await?;
        let machine = self.renewed(machine, "sandlot", true).await?;
        let warmed = match kind {
            Kind::Image(..) => machine.warm(self.launcher.deadline()).await,
            Kind::Snapshot(_) if memory_lost => Err(Error::Incompatible("a snapshot's memory is lost".to_owned())),
            // Nothing runs unasked on a disk that is somebody's work.
            Kind::Snapshot(_) => Ok(()),
        };
        let machine = self.launcher.unless_failed(machine, warmed).await?;
        // A snapshot's processes must not run on before it is claimed. A template's VM is idle anyway.
        machine.set_frozen(!machine.is_vm || matches!(kind, Kind::Snapshot(_)));
        let unwanted = self.pool().put(kind, machine);
        self.dispose(unwanted.into_iter().collect()).await;
        Ok(())
    }

    pub async fn tidy(&self) {
        let kinds = self.pool().kinds();
        let removed = kinds.iter().filter(|kind| matches!(kind, Kind::Image(id, _) if !self.templates.has_image(id)));
        let mut surplus: Vec<_> = removed.flat_map(|kind| self.pool().forget(kind)).collect();
        surplus.extend(self.pool().surplus(Instant::now()));
        self.dispose(surplus).await;
        self.launcher.slots.tidy().await;
        if let Err(error) = self.templates.evict().await {
            tracing::warn!(%error, "old templates were not removed");
        }
    }

    async fn dispose(&self, members: Vec<Machine>) {
        join_all(members.iter().map(|member| self.launcher.dispose(member))).await;
    }

    fn pool(&self) -> MutexGuard<'_, Pool<Kind, Machine>> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
