//! What the two VM backends share: the guest's files, and the way from a snapshot to a guest.
//!
//! A slot and a snapshot hold the same few files, under the names in [`file`], but that a fork's
//! [`disk`] may be several. Root works only on those; the VMM sees hard links to some of them in its
//! [`jail`], so nothing that it does there can redirect a write of ours.
//!
//! A guest maps `memory` privately and never changes it, so clones share the pages that they have
//! not written. A snapshot's `memory` is the source's own plus the pages that it changed; it is one
//! whole file, so no snapshot depends on another. Memory that the VMM here cannot use, because the
//! CPU or the VMM differs or the state is damaged, is left behind, and the disk boots cold.

pub mod disk;
pub mod jail;
pub mod memory;

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use sandlot_image::kernel::Kernel;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::{Backend, Freezer, GuestTraits, Restored, Traits, layers};
use crate::host::{Limits, Pins, Process, blocking, files, programs};
use crate::network::Wire;
use crate::slot::Slot;
use crate::{Context, Error, Purpose, Resources, Result, console};

/// Names in a slot, a snapshot and a jail. Snapshots outlive releases, so they can never change.
pub mod file {
    /// The image's first layer.
    pub const ROOT: &str = "root";
    /// The write layer: a sparse ext4, which the host never mounts.
    pub const DISK: &str = "disk";
    pub const MEMORY: &str = "memory";
    /// The state of the CPUs and devices, in the VMM's own format.
    pub const STATE: &str = "state";
    pub const MAKER: &str = "maker.json";
    pub const KERNEL: &str = "kernel";
    pub const INITRD: &str = "initrd";
}

/// A panic ends the VMM at once. Huge pages only on request, since each one that is touched adds
/// 2 MiB to a snapshot.
pub const KERNEL_ARGUMENTS: &str =
    "console=ttyS0 panic=-1 pci=off swiotlb=noforce transparent_hugepage=madvise cryptomgr.notests";

const FORMAT: u32 = 1;
const MIB: u64 = 1 << 20;
/// A VMM's threads, and the kernel's workers for it, besides one for each vCPU.
const VMM_TASKS: u32 = 128;

pub const GUEST: GuestTraits = GuestTraits {
    wire: Wire::Tap,
    runs_linux: true,
    freezer: Freezer::Cgroup,
    // An idle VM costs nothing, and its kernel complains about lost time.
    freeze_when_idle: false,
    clock_stops: true,
    stops_on_full_disk: true,
    disk_boots_alone: true,
    snapshot_drops_connections: false,
    memory_file: Some(file::MEMORY),
    write_layer_files: &[file::DISK, disk::STACK],
    find_write_cache: |_, _| None,
    has_lost_disk: disk::is_lost,
    reclaim_disk: Some(disk::reclaim),
};

/// A virtual machine monitor. Every method finds the guest's files in the slot.
#[async_trait]
pub trait Vmm: Send + Sync + 'static {
    const NAME: &'static str;
    /// Memory that it needs for itself.
    const OVERHEAD_MIB: u64;

    fn version(&self) -> &str;

    fn is_emulated(&self) -> bool;

    /// Whether it can load a state that this version of it saved.
    fn reads(&self, version: &str) -> bool;

    async fn boot(&self, slot: &Slot) -> Result<Process>;

    /// [`Error::Incompatible`] means that it refused the state and has ended. A transient failure of the
    /// host must not be reported so, since the sandbox would lose its memory for good.
    async fn restore(&self, slot: &Slot, snapshot: &Path) -> Result<Process>;

    /// Writes the state, memory and disk as of one instant, and leaves the guest running.
    async fn save(&self, slot: &Slot, process: &Process, into: &Path, purpose: Purpose) -> Result<()>;

    /// A running guest is no error.
    async fn resume(&self, slot: &Slot, process: &Process) -> Result<()>;
}

/// What runs a guest, and so what its saved memory depends on.
#[derive(Serialize, Deserialize)]
struct Maker {
    format: u32,
    vmm: String,
    version: String,
    emulated: bool,
    cpu: String,
}

impl Maker {
    fn read(dir: &Path) -> Result<Self> {
        let text = fs::read(dir.join(file::MAKER)).context("reading what made a snapshot")?;
        let maker: Self = serde_json::from_slice(&text).context("reading what made a snapshot")?;
        if maker.format > FORMAT {
            return Err(Error::Incompatible("the snapshot was made by a newer release of Sandlot".into()));
        }
        Ok(maker)
    }
}

pub struct Vm<V> {
    vmm: V,
    traits: Traits,
    maker: Maker,
    kernel: PathBuf,
    initrd: PathBuf,
    mkfs: PathBuf,
}

impl<V: Vmm> Vm<V> {
    /// Pins the kernel and an initrd that holds `agent`. It blocks on file I/O.
    pub fn new(vmm: V, kernel: &Kernel, pins: &Pins, agent: &[u8]) -> Result<Self> {
        let mkfs = programs::find("mkfs.ext4", "e2fsprogs")?;
        let initrd = pins.pin_bytes(&kernel.initrd(agent).context("making the initrd")?)?;
        let (version, emulated) = (vmm.version().to_owned(), vmm.is_emulated());
        let maker = Maker { format: FORMAT, vmm: V::NAME.into(), version, emulated, cpu: cpu_model()? };
        let contents = initrd.file_name().unwrap_or_default().display();
        let traits = Traits {
            name: V::NAME,
            fingerprint: format!(
                "{} {} {emulated} {} {} {contents}",
                V::NAME,
                maker.version,
                maker.cpu,
                kernel.release
            ),
            guest: &GUEST,
            spins_when_idle: false,
            boot_deadline: Duration::from_secs(300),
            max_layers: layers::MAX_MOUNTED,
        };
        Ok(Self { vmm, traits, maker, kernel: pins.pin(&kernel.elf())?, initrd, mkfs })
    }

    fn can_use_memory_of(&self, maker: &Maker) -> bool {
        let ours = &self.maker;
        (&maker.vmm, maker.emulated, &maker.cpu) == (&ours.vmm, ours.emulated, &ours.cpu)
            && self.vmm.reads(&maker.version)
    }

    /// Boots the root and the disk that are in the slot.
    async fn boot_cold(&self, slot: &Slot) -> Result<Process> {
        link(&self.kernel, &slot.dir.join(file::KERNEL))?;
        link(&self.initrd, &slot.dir.join(file::INITRD))?;
        create_sparse(&slot.dir.join(file::MEMORY), memory_bytes(slot))?;
        let maker = serde_json::to_vec(&self.maker).context("recording what runs the VM")?;
        fs::write(slot.dir.join(file::MAKER), maker).context("recording what runs the VM")?;
        started(self.vmm.boot(slot).await, slot)
    }

    async fn format_disk(&self, slot: &Slot) -> Result<()> {
        let disk = slot.dir.join(file::DISK);
        create_sparse(&disk, u64::from(slot.resources.disk_gib) << 30)?;
        let mut mkfs = Command::new(&self.mkfs);
        // Every restore copies the disk, so write as little as possible: no backups, no zeroed tables.
        mkfs.args(["-q", "-F", "-m", "0", "-b", "4096", "-i", "8192", "-O", "sparse_super2,^resize_inode"]);
        mkfs.args(["-E", "lazy_itable_init=1,lazy_journal_init=1,num_backup_sb=0,packed_meta_blocks=1"]);
        programs::output(mkfs.arg(disk)).await.map(drop)
    }
}

#[async_trait]
impl<V: Vmm> Backend for Vm<V> {
    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn limits(&self, resources: Resources) -> Limits {
        let guest = u64::from(resources.memory_mib) * MIB;
        Limits {
            cpus: resources.cpus,
            // The share that grows with the guest is for page tables and KVM's records of its pages.
            memory_bytes: guest + guest / 64 + V::OVERHEAD_MIB * MIB,
            tasks: resources.cpus + VMM_TASKS,
        }
    }

    async fn boot(&self, slot: &Slot, image: &[PathBuf]) -> Result<Process> {
        console::mount_for_vm(&slot.dir).context("making a console")?;
        layers::link_new(image, file::ROOT, &slot.dir).context("linking the image")?;
        self.format_disk(slot).await?;
        self.boot_cold(slot).await
    }

    async fn snapshot(&self, slot: &Slot, process: &Process, into: &Path, purpose: Purpose) -> Result<()> {
        link_all(&[file::ROOT, file::MAKER], &slot.dir, into)?;
        layers::link_upper(&slot.dir, into).context("linking the image")?;
        self.vmm.save(slot, process, into, purpose).await
    }

    async fn restore(&self, slot: &Slot, snapshot: &Path) -> Result<Restored> {
        let maker = Maker::read(snapshot)?;
        console::mount_for_vm(&slot.dir).context("making a console")?;
        link_all(&[file::ROOT], snapshot, &slot.dir)?;
        layers::link_upper(snapshot, &slot.dir).context("linking the image")?;
        if self.can_use_memory_of(&maker) {
            let before = entries(slot)?;
            disk::restore(snapshot, slot).await?;
            link_all(&[file::MAKER], snapshot, &slot.dir)?;
            match started(self.vmm.restore(slot, snapshot).await, slot) {
                Err(Error::Incompatible(refusal)) => tracing::warn!(refusal, "the VMM refused a snapshot's state"),
                result => return Ok(Restored { process: result?, memory_lost: false }),
            }
            for added in entries(slot)?.difference(&before) {
                let removed = if added.is_dir() { files::remove_directory(added) } else { fs::remove_file(added) };
                removed.context("clearing up after a VMM")?;
            }
        }
        let Maker { vmm, version, cpu, emulated, .. } = maker;
        tracing::warn!(vmm, version, cpu, emulated, "a snapshot's memory cannot run here; booting its disk");
        disk::copy_plain(snapshot, &slot.dir).await?;
        Ok(Restored { process: self.boot_cold(slot).await?, memory_lost: true })
    }

    async fn resume(&self, slot: &Slot, process: &Process) -> Result<()> {
        self.vmm.resume(slot, process).await
    }
}

fn entries(slot: &Slot) -> Result<HashSet<PathBuf>> {
    let listed = fs::read_dir(&slot.dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    listed.context("listing a sandbox's directory")
}

/// A VMM that fails to start says why only on its console.
fn started(result: Result<Process>, slot: &Slot) -> Result<Process> {
    match result {
        Ok(process) => jail::verified(process, slot),
        Err(Error::Host { doing, cause }) => Err(Error::host(doing, format!("{cause}: {}", slot.console_excerpt()))),
        Err(other) => Err(other),
    }
}

/// A major and a minor version.
pub type Series = (u32, u32);

pub fn series(version: &str) -> Option<Series> {
    let mut numbers = version.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

pub fn guest_mac() -> String {
    sandlot_protocol::link::GUEST_MAC.map(|byte| format!("{byte:02x}")).join(":")
}

/// The read-only disks, lowest first. The agent relies on this order, and on the writable disk following them.
pub fn layer_names(slot: &Slot) -> Vec<String> {
    [vec![file::ROOT.to_owned()], layers::upper_names(&slot.dir)].concat()
}

pub fn memory_bytes(slot: &Slot) -> u64 {
    u64::from(slot.resources.memory_mib) * MIB
}

pub fn create_sparse(path: &Path, bytes: u64) -> Result<()> {
    File::create_new(path).and_then(|file| file.set_len(bytes)).context(format!("making {}", path.display()))
}

pub fn link(from: &Path, to: &Path) -> Result<()> {
    files::link_or_copy(from, to).context(format!("linking {}", from.display()))
}

/// Shares files that never change between a slot and a snapshot.
pub fn link_all(names: &[&str], from: &Path, to: &Path) -> Result<()> {
    names.iter().try_for_each(|name| link(&from.join(name), &to.join(name)))
}

/// Copies one file between a slot and a snapshot.
pub async fn copy(name: &'static str, from: &Path, to: &Path) -> Result<()> {
    let (from, to) = (from.join(name), to.join(name));
    blocking(move || files::copy_sparse(&from, &to).context(format!("copying a VM's {name}"))).await
}

/// A saved guest has seen this CPU's features and clock rate, and would go on relying on them.
fn cpu_model() -> Result<String> {
    let info = fs::read_to_string("/proc/cpuinfo").context("reading the CPU model")?;
    let first_cpu = info.lines().take_while(|line| !line.is_empty()).filter_map(|line| line.split_once(':'));
    let model = first_cpu.filter(|(key, _)| ["cpu family", "model", "model name"].contains(&key.trim()));
    Ok(model.map(|(_, value)| value.trim()).collect::<Vec<_>>().join("/"))
}
