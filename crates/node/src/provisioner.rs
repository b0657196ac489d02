//! Where a starting sandbox gets its guest: from the pool, or from a restore made for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use sandlot_image::ImageId;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::child_slots::ChildSlots;
use crate::host::Priority;
use crate::idle_detector::IdleDetector;
use crate::launcher::Launcher;
use crate::machine::Machine;
use crate::pacer::Pacer;
use crate::pool::Pool;
use crate::snapshots::{Reading, Snapshots};
use crate::templates::Templates;
use crate::{Context, Error, Origin, Resources, Result, SnapshotId};

/// How long a start waits for its turn before it is refused.
const QUEUE_DEADLINE: Duration = Duration::from_secs(120);
const REFILL_RETRY: Duration = Duration::from_secs(5);
/// The members that demand adds may take one part in this many of the memory that is free for guests.
const POOL_MEMORY_PARTS: u64 = 10;
/// How long a caller who asked for ready guests waits for them.
const FILL_DEADLINE: Duration = Duration::from_secs(120);
const FILL_LOOK_EVERY: Duration = Duration::from_millis(50);
const SHRINK_EVERY: Duration = Duration::from_secs(2);
const CLEAN_UP_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Kind {
    /// The flag is for a guest that must boot in another way to take volumes.
    Image(ImageId, Resources, bool),
    Snapshot(SnapshotId),
}

impl Kind {
    fn of(origin: Origin, for_volumes: bool) -> Self {
        match origin {
            Origin::Image { id, resources } => Self::Image(id, resources, for_volumes),
            Origin::Snapshot { id, .. } => Self::Snapshot(id),
        }
    }
}

pub struct Provisioner {
    launcher: Arc<Launcher>,
    pub templates: Templates,
    snapshots: Arc<Snapshots>,
    pool: Mutex<Pool<Kind, Machine>>,
    pacer: Pacer,
    pub child_slots: ChildSlots,
    demand: Notify,
    /// Limits the restores that run at once, since more would only make each slower.
    restore_permits: Semaphore,
    idle_detector: IdleDetector,
    cpus: u32,
}

impl Provisioner {
    pub fn new(launcher: Arc<Launcher>, templates: Templates, snapshots: Arc<Snapshots>, cpus: u32) -> Self {
        Self {
            pool: Mutex::new(Pool::new(launcher.settings.pool, launcher.settings.max_sandboxes)),
            child_slots: ChildSlots::new(launcher.clone()),
            pacer: Pacer::new(cpus),
            launcher,
            templates,
            snapshots,
            demand: Notify::new(),
            restore_permits: Semaphore::new(2 * cpus as usize),
            idle_detector: IdleDetector::default(),
            cpus,
        }
    }

    pub fn keep_ready(&self, image: ImageId, resources: Resources) {
        self.pool.lock().set_default(Kind::Image(image, resources, false));
        self.demand.notify_one();
    }

    pub fn pooled(&self) -> usize {
        self.pool.lock().len()
    }

    /// See [`crate::Node::fill_pool`].
    pub async fn fill(self: &Arc<Self>, origin: Origin, count: usize) -> Result<usize> {
        if self.launcher.settings.pool == 0 {
            return Err(Error::Incompatible("this server keeps no ready guests: it runs with --pool 0".to_owned()));
        }
        let (kind, deadline) = (Kind::of(origin, false), Instant::now() + FILL_DEADLINE);
        // Here, so that the caller hears why an image does not boot.
        drop(self.snapshot_of(&kind).await?);
        self.pool.lock().ask_for(&kind, count, Instant::now());
        self.demand.notify_one();
        loop {
            let budget = self.budget_bytes();
            let (ready, is_filling) = self.pool.lock().progress(&kind, budget);
            if ready >= count || !is_filling || Instant::now() > deadline {
                return Ok(ready);
            }
            sleep(FILL_LOOK_EVERY).await;
        }
    }

    /// Returns a guest with this host name, and whether the snapshot's memory was lost on the way.
    pub async fn obtain(
        self: &Arc<Self>,
        origin: Origin,
        for_volumes: bool,
        hostname: &str,
        cancel: &CancellationToken,
    ) -> Result<(Machine, bool)> {
        let processes = !matches!(origin, Origin::Snapshot { processes: false, .. });
        let kind = Kind::of(origin, for_volumes && !self.launcher.backend.traits().guest.runs_linux);
        let _busy = self.idle_detector.busy();
        let member = self.pool.lock().take(&kind, Instant::now());
        self.demand.notify_one();
        if let Some(member) = member {
            cancel.run_until_cancelled(self.pacer.wait_for_turn()).await;
            member.slot.cgroup.set_priority(Priority::Cpus(member.slot.resources.cpus));
            member.set_frozen(false);
            match self.renewed(member, hostname, processes).await {
                Ok(machine) => return Ok((machine, false)),
                Err(error) => tracing::warn!(%error, "a pooled guest had died"),
            }
        }
        let (machine, memory_lost, _permit) = self.restore(&kind, cancel).await?;
        // A new sandbox has no memory to lose.
        let lost = memory_lost && processes && matches!(kind, Kind::Snapshot(_));
        Ok((self.renewed(machine, hostname, processes).await?, lost))
    }

    async fn renewed(&self, machine: Machine, hostname: &str, processes: bool) -> Result<Machine> {
        let renewed = machine.renew(hostname.to_owned(), processes, self.launcher.deadline());
        let renewed = self.launcher.disk.blame_if_full(renewed).await;
        self.launcher.unless_failed(machine, renewed).await
    }

    async fn restore(
        self: &Arc<Self>,
        kind: &Kind,
        cancel: &CancellationToken,
    ) -> Result<(Machine, bool, tokio::sync::SemaphorePermit<'_>)> {
        let wait = async {
            let snapshot = self.snapshot_of(kind).await?;
            let busy = |_| Error::AtCapacity("too many sandboxes are starting at once".to_owned());
            let permit =
                timeout(QUEUE_DEADLINE, self.restore_permits.acquire()).await.map_err(busy)?.context("queueing")?;
            Ok((snapshot, permit))
        };
        let (snapshot, permit) = cancel.run_until_cancelled(wait).await.unwrap_or(Err(Error::NotRunning))?;
        let prepared = if let Kind::Snapshot(id) = kind { self.child_slots.take(id).await } else { None };
        let (machine, memory_lost) = match prepared {
            Some(slot) => self.launcher.restore_in(slot, &snapshot).await?,
            None => self.launcher.restore(&snapshot, Priority::Cpus(snapshot.manifest.resources.cpus)).await?,
        };
        Ok((machine, memory_lost, permit))
    }

    async fn snapshot_of(self: &Arc<Self>, kind: &Kind) -> Result<Reading> {
        match kind.clone() {
            Kind::Snapshot(id) => self.snapshots.read(id.as_str()).await,
            Kind::Image(image, resources, for_volumes) => {
                // A task of its own: a boot is finished for the next caller even if this one leaves.
                let provisioner = self.clone();
                let template =
                    tokio::spawn(async move { provisioner.templates.get(&image, resources, for_volumes).await });
                template.await.context("making a template")?
            }
        }
    }

    pub async fn forget(&self, snapshot: SnapshotId) {
        self.child_slots.release(&snapshot).await;
        let members = self.pool.lock().forget(&Kind::Snapshot(snapshot));
        self.dispose(members).await;
    }

    /// Keeps the pool filled until `stop`, and then empties it.
    pub async fn refill(self: Arc<Self>, stop: CancellationToken) {
        // Side by side, because under steady demand the pool is never full.
        let refills = join_all((0..self.cpus).map(|_| self.keep_filled(&stop)));
        tokio::join!(refills, self.keep_clean(&stop), self.keep_within_budget(&stop));
        let members = self.pool.lock().close();
        self.dispose(members).await;
    }

    async fn keep_clean(&self, stop: &CancellationToken) {
        let mut ticks = tokio::time::interval(CLEAN_UP_EVERY);
        while stop.run_until_cancelled(ticks.tick()).await.is_some() {
            self.clean_up().await;
            // What was removed may leave room for another kind.
            self.demand.notify_one();
        }
    }

    async fn keep_within_budget(&self, stop: &CancellationToken) {
        while stop.run_until_cancelled(sleep(SHRINK_EVERY)).await.is_some() {
            let budget = self.budget_bytes();
            let surplus = self.pool.lock().surplus(Instant::now(), budget);
            self.dispose(surplus).await;
        }
    }

    fn budget_bytes(&self) -> u64 {
        let free_mib =
            self.launcher.slots.memory().available_mib.saturating_sub(self.launcher.settings.reserve_memory_mib);
        ((free_mib << 20) + self.pool.lock().extra_bytes()) / POOL_MEMORY_PARTS
    }

    async fn keep_filled(self: &Arc<Self>, stop: &CancellationToken) {
        while stop.run_until_cancelled(self.idle_detector.until_idle()).await.is_some() {
            let budget = self.budget_bytes();
            let shortage = self.pool.lock().begin_refill(budget);
            let Some(kind) = shortage else {
                stop.run_until_cancelled(self.demand.notified()).await;
                continue;
            };
            // There may be work for another refill too.
            self.demand.notify_one();
            let (made, error) = match self.make_member(&kind, stop).await {
                Ok(machine) => (Some((machine.slot.cgroup.private_memory_bytes(), machine)), None),
                Err(error) => (None, Some(error)),
            };
            let unwanted = self.pool.lock().end_refill(&kind, made.map(|(bytes, machine)| (machine, bytes)));
            self.dispose(unwanted.into_iter().collect()).await;
            if let Some(error) = error {
                let members = self.pool.lock().forget(&kind);
                self.dispose(members).await;
                if !matches!(error, Error::Missing(_) | Error::NotRunning) {
                    tracing::warn!(%error, "the pool was not refilled");
                    // The host may be short of just what a clean-up frees.
                    self.clean_up().await;
                    stop.run_until_cancelled(sleep(REFILL_RETRY)).await;
                }
            }
        }
    }

    async fn make_member(self: &Arc<Self>, kind: &Kind, stop: &CancellationToken) -> Result<Machine> {
        if let Kind::Snapshot(id) = kind
            && !self.snapshots.read(id.as_str()).await?.manifest.reusable
        {
            return Err(Error::Missing(format!("a reusable snapshot {id}")));
        }
        let snapshot = stop.run_until_cancelled(self.snapshot_of(kind)).await.unwrap_or(Err(Error::NotRunning))?;
        let (machine, memory_lost) = self.launcher.restore(&snapshot, Priority::Background).await?;
        drop(snapshot);
        let machine = self.renewed(machine, "sandlot", true).await?;
        let warmed = match kind {
            Kind::Image(..) => machine.warm(self.launcher.deadline()).await,
            Kind::Snapshot(_) if memory_lost => Err(Error::Incompatible("a snapshot's memory is lost".to_owned())),
            // Nothing runs unasked on a disk that is somebody's work.
            Kind::Snapshot(_) => Ok(()),
        };
        let machine = self.launcher.unless_failed(machine, warmed).await?;
        // A snapshot's processes must not run on before it is claimed. A template's guest is only idle.
        machine.set_frozen(self.launcher.backend.traits().spins_when_idle || matches!(kind, Kind::Snapshot(_)));
        Ok(machine)
    }

    pub async fn clean_up(&self) {
        let kinds = self.pool.lock().kinds();
        let removed = kinds.iter().filter(|kind| matches!(kind, Kind::Image(id, ..) if !self.templates.has_image(id)));
        let members: Vec<_> = removed.flat_map(|kind| self.pool.lock().forget(kind)).collect();
        self.dispose(members).await;
        self.launcher.slots.clean_up().await;
        if let Err(error) = self.templates.evict().await {
            tracing::warn!(%error, "old templates were not removed");
        }
    }

    async fn dispose(&self, members: Vec<Machine>) {
        join_all(members.iter().map(|member| self.launcher.dispose(member))).await;
    }
}
