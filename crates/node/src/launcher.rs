//! Boots, restores and saves guests through the backend.
//!
//! A backend's call is never dropped halfway, because the thread or process behind it would go on
//! making things after they were cleaned up. To stop one, its guest is killed and the call fails.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sandlot_core::failpoints;
use tokio_util::sync::CancellationToken;

use crate::backend::{Backend, guest_traits};
use crate::disk::{DataDisk, Level};
use crate::guest::Setup;
use crate::host::{Priority, Process, blocking};
use crate::machine::{Machine, new_token};
use crate::network::Gateway;
use crate::slot::{MAX_GUEST_PROCESSES, Slot, Slots};
use crate::snapshots::{self, Manifest, Reading, Snapshots};
use crate::volumes::{self, Volumes};
use crate::{Error, Purpose, Resources, Result, Settings, SnapshotInfo};

/// The slowest disk that a snapshot's deadline allows for.
const SLOWEST_MIB_PER_SECOND: u64 = 50;
const RESUME_DEADLINE: Duration = Duration::from_secs(10);

pub struct Launcher {
    pub backend: Arc<dyn Backend>,
    pub slots: Slots,
    pub gateway: Arc<Gateway>,
    pub settings: Settings,
    pub disk: Arc<DataDisk>,
    pub volumes: Arc<Volumes>,
}

impl Launcher {
    /// Returns once the guest answers.
    pub async fn boot(&self, layers: &[PathBuf], resources: Resources, for_volumes: bool) -> Result<Machine> {
        let slot = self.slot(resources, Priority::Cpus(resources.cpus)).await?;
        let boot = self.backend.boot(&slot, layers);
        let boot = async { if for_volumes { self.volumes.boot(&slot, boot).await } else { boot.await } };
        let booted = self.guard_start(&slot, self.deadline(), "booting the guest", boot).await;
        let machine = self.machine(slot, booted, &new_token()).await?;
        let ready = self.set_up(&machine).await;
        self.unless_failed(machine, ready).await
    }

    /// A slot in which a snapshot of `source` restores sooner. See [`Backend::prepare_restore`].
    pub async fn prepare(&self, source: &Machine) -> Result<Slot> {
        self.require_backend(&source.backend, "the sandbox was started")?;
        let slot = self.slot(source.slot.resources, Priority::Cpus(source.slot.resources.cpus)).await?;
        let prepare = self.backend.prepare_restore(&slot, &source.slot);
        match self.guard_start(&slot, self.deadline(), "preparing a guest", prepare).await {
            Ok(()) => Ok(slot),
            Err(error) => self.slots.release(&slot).await.and(Err(error)),
        }
    }

    /// The guest still has the snapshot's identity. The flag says that its memory was lost.
    pub async fn restore(&self, snapshot: &Reading, priority: Priority) -> Result<(Machine, bool)> {
        let Manifest { backend, resources, .. } = &snapshot.manifest;
        // Another backend's snapshot is of use only if its disk can be booted here.
        if !(guest_traits(backend).disk_boots_alone && self.backend.traits().guest.disk_boots_alone) {
            self.require_backend(backend, "the snapshot was made")?;
        }
        self.restore_in(self.slot(*resources, priority).await?, snapshot).await
    }

    /// The same in a slot from [`Self::prepare`], which is released after a failure.
    pub async fn restore_in(&self, slot: Slot, snapshot: &Reading) -> Result<(Machine, bool)> {
        let Manifest { resources, token, .. } = &snapshot.manifest;
        let restore = async {
            failpoints::reach("restore guest")?;
            let restore = self.backend.restore(&slot, &snapshot.dir);
            self.volumes.restore(&slot, self.backend.traits().guest, &snapshot.dir, restore).await
        };
        let restored = self.guard_start(&slot, self.copy_deadline(*resources), "restoring the guest", restore).await;
        let memory_lost = restored.as_ref().is_ok_and(|restored| restored.memory_lost);
        let token = if memory_lost { &new_token() } else { token };
        let machine = self.machine(slot, restored.map(|restored| restored.process), token).await?;
        let ready = if memory_lost { self.set_up(&machine).await } else { machine.slot.network.restore(&snapshot.dir) };
        Ok((self.unless_failed(machine, ready).await?, memory_lost))
    }

    /// After [`Purpose::Pause`] the guest is left frozen.
    pub async fn save(
        &self,
        machine: &Machine,
        snapshots: &Snapshots,
        name: &str,
        purpose: Purpose,
        destroy: &CancellationToken,
    ) -> Result<SnapshotInfo> {
        self.require_backend(&machine.backend, "the sandbox was started")?;
        self.check_disk_to_save(machine, purpose)?;
        self.volumes.check_before_save(machine).await?;
        let Machine { slot, process, .. } = machine;
        // What such a guest does outside a sandbox, before a claim or after a pause, would stay on its volumes.
        let has_volumes = volumes::has_mounts(&slot.dir);
        let suspends = has_volumes && purpose == Purpose::Pause;
        let manifest = Manifest {
            format: snapshots::FORMAT,
            backend: machine.backend.clone(),
            runtime: self.backend.traits().fingerprint.clone(),
            resources: slot.resources,
            token: machine.gate.token().to_string(),
            reusable: purpose == Purpose::Keep && !has_volumes,
        };
        let draft = snapshots.draft()?;
        let saved = async {
            failpoints::reach("save guest")?;
            let save = async {
                if suspends {
                    self.backend.suspend(slot).await?;
                }
                self.backend.snapshot(slot, process, &draft, purpose).await
            };
            guard(slot, self.copy_deadline(slot.resources), Some(destroy), "saving the guest", save).await?;
            if purpose == Purpose::Pause {
                machine.set_frozen(true);
            }
            failpoints::reach("publish snapshot")?;
            slot.network.save(&draft)?;
            self.volumes.save(machine, &draft).await?;
            snapshots.publish(&draft, name, &manifest, purpose != Purpose::Fork).await
        };
        let saved = saved.await;
        if suspends && saved.is_err() {
            machine.set_frozen(false);
            let _ = self.resume(machine).await;
        }
        match saved {
            Ok(bytes) => Ok(SnapshotInfo { bytes, resources: slot.resources }),
            Err(error) => snapshots.discard(draft).await.and(Err(error)),
        }
    }

    /// What cannot be removed now is tried again each minute, and at the next start.
    pub async fn dispose(&self, machine: &Machine) {
        if let Err(error) = self.slots.release(&machine.slot).await {
            tracing::error!(%error, slot = machine.slot.name(), "a guest was not cleaned up");
        }
        machine.process.reap();
    }

    pub async fn unless_failed(&self, machine: Machine, step: Result<()>) -> Result<Machine> {
        if step.is_err() {
            self.dispose(&machine).await;
        }
        step.map(|()| machine)
    }

    pub fn deadline(&self) -> Duration {
        self.backend.traits().boot_deadline
    }

    fn copy_deadline(&self, resources: Resources) -> Duration {
        let most_mib = u64::from(resources.memory_mib) + u64::from(resources.disk_gib) * 1024;
        self.deadline() + Duration::from_secs(most_mib / SLOWEST_MIB_PER_SECOND)
    }

    /// Whether the host's real memory and disk allow another guest.
    pub fn check_room(&self) -> Result<()> {
        if self.disk.level() != Level::Ample {
            return Err(Error::DiskFull);
        }
        let (available, reserve) = (self.slots.memory().available_mib, self.settings.reserve_memory_mib);
        if available < reserve {
            return Err(Error::AtCapacity(format!(
                "the host has {available} MiB of memory available, under its reserve of {reserve} MiB"
            )));
        }
        Ok(())
    }

    async fn slot(&self, resources: Resources, priority: Priority) -> Result<Slot> {
        self.check_room()?;
        let slot =
            self.slots.create(resources, self.backend.limits(resources), self.backend.traits().guest.wire).await?;
        slot.cgroup.set_priority(priority);
        Ok(slot)
    }

    async fn guard_start<T>(
        &self,
        slot: &Slot,
        deadline: Duration,
        doing: &'static str,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.disk.blame_if_full(guard(slot, deadline, None, doing, call)).await
    }

    async fn machine(&self, slot: Slot, started: Result<Process>, token: &str) -> Result<Machine> {
        match started {
            Ok(process) => Ok(Machine::new(slot, process, token, self.backend.traits().name.to_owned())),
            Err(error) => self.slots.release(&slot).await.and(Err(error)),
        }
    }

    async fn set_up(&self, machine: &Machine) -> Result<()> {
        let setup = Setup {
            ca_bundle: self.gateway.trust_bundle(),
            is_vm: machine.traits.runs_linux,
            memory_mib: machine.slot.resources.memory_mib,
            max_processes: MAX_GUEST_PROCESSES,
        };
        self.disk
            .blame_if_full(machine.while_alive("booting the guest", self.deadline(), machine.guest.setup(setup)))
            .await
    }

    pub fn check_disk_to_save(&self, machine: &Machine, purpose: Purpose) -> Result<()> {
        // The reserve is kept for a pause, which gives back the guest's own disk and saves it from a reboot.
        let fits = self.disk.level() == Level::Ample
            || purpose == Purpose::Pause && self.disk.fits_in_reserve(machine.snapshot_bytes());
        if fits { Ok(()) } else { Err(Error::DiskFull) }
    }

    /// See [`Backend::resume`]. A guest of another backend is left as it is.
    pub async fn resume(&self, machine: &Machine) -> Result<()> {
        if machine.backend != self.backend.traits().name {
            return Ok(());
        }
        let resumed = tokio::time::timeout(RESUME_DEADLINE, self.backend.resume(&machine.slot, &machine.process)).await;
        resumed.unwrap_or(Err(Error::TimedOut("resuming a guest")))
    }

    fn require_backend(&self, backend: &str, what: &str) -> Result<()> {
        let ours = self.backend.traits().name;
        if backend != ours {
            return Err(Error::Incompatible(format!(
                "{what} on the {backend} backend and this server runs {ours}; start it with --backend {backend}"
            )));
        }
        Ok(())
    }
}

/// Kills the slot's guest if `call` passes its deadline or a destroy comes, then waits for the call.
async fn guard<T>(
    slot: &Slot,
    deadline: Duration,
    destroy: Option<&CancellationToken>,
    doing: &'static str,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let never = CancellationToken::new();
    let mut call = std::pin::pin!(call);
    if let Some(Ok(result)) =
        destroy.unwrap_or(&never).run_until_cancelled(tokio::time::timeout(deadline, &mut call)).await
    {
        return result;
    }
    let cgroup = slot.cgroup.clone();
    blocking(move || cgroup.remove()).await?;
    call.await.and(Err(Error::TimedOut(doing)))
}
