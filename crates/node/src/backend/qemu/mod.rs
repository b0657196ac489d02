//! QEMU's `microvm` machine, under KVM or emulated.
//!
//! QEMU's own migration would write out all of a privately mapped memory. So it is asked only for
//! the state of the CPUs and devices, and the pages that the guest changed are read from the process.

mod arguments;
mod confine;
mod qmp;

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;
use tokio::process::Command;

use self::qmp::Qmp;
use super::vm::jail::{self, Jail};
use super::vm::{self, Series, Vmm, disk, file, memory, series};
use crate::host::{Process, blocking, confined, programs};
use crate::slot::Slot;
use crate::{Context, Error, Purpose, Result};

pub const PACKAGE: &str = "qemu-system-x86";
const OLDEST: Series = (7, 2);
/// The first release series that can map a file privately without the right to write it.
pub const FIRST_TO_SHARE_MEMORY: Series = (8, 2);
/// Outside the jail: QEMU inherits the socket, already listening.
const SOCKET: &str = "qmp.sock";
/// What QEMU prints before it exits.
const STATE_REFUSED: &str = "load of migration failed";
const LOAD_POLL: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub struct Qemu {
    program: PathBuf,
    pub version: String,
    pub series: Series,
    /// It emulates the CPU, and does not use KVM.
    pub emulated: bool,
}

impl Qemu {
    pub async fn find() -> Result<Self> {
        let program = programs::find("qemu-system-x86_64", PACKAGE)?.canonicalize().context("finding QEMU")?;
        let banner = programs::output(Command::new(&program).arg("--version")).await?;
        let version = banner.split_whitespace().skip_while(|word| *word != "version").nth(1).unwrap_or_default();
        let unusable = |why| Err(Error::Unavailable(format!("{} {why}", program.display())));
        match series(version) {
            _ if !program.starts_with("/usr") => {
                unusable(format!("is outside /usr, so it cannot run in a jail; run: sudo apt-get install {PACKAGE}"))
            }
            Some(series) if series >= OLDEST => Ok(Self { program, version: version.into(), series, emulated: false }),
            _ => unusable(format!("is version {version}; Sandlot needs {}.{} or later", OLDEST.0, OLDEST.1)),
        }
    }

    /// Boots a kernel under KVM with no devices, its console on standard output.
    pub fn trial(&self, kernel: &Path) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments::trial()).arg("-kernel").arg(kernel);
        command
    }

    fn shares_memory(&self) -> bool {
        self.series >= FIRST_TO_SHARE_MEMORY
    }

    /// Starts QEMU in its jail, where it can also read the files named in `shown`.
    async fn launch(&self, slot: &Slot, shown: &[&str], start: Vec<String>, state: Option<OwnedFd>) -> Result<Process> {
        let jail = Jail::create(slot, slot.dir.join("jail"))?;
        vm::create_sparse(&slot.dir.join(file::STATE), 0)?;
        let layers = vm::layer_names(slot);
        layers.iter().map(String::as_str).chain(shown.iter().copied()).try_for_each(|name| jail.show(name))?;
        [file::DISK, file::STATE].iter().try_for_each(|name| jail.give(name))?;
        if self.shares_memory() {
            jail.show(file::MEMORY)?
        } else {
            jail.give(file::MEMORY)?
        }

        let dir = File::open(&slot.dir).context("opening the slot")?;
        let listener = UnixListener::bind(jail::short_path(&dir).join(SOCKET)).context("making QEMU's socket")?;
        let mut command = confined(&self.program, slot)?;
        command.args(arguments::machine(self, slot.resources, &layers, listener.as_raw_fd())).args(start);
        let inherited = state.into_iter().chain([listener.into()]).collect();
        confine::in_jail(&mut command, jail.root(), slot.uid, !self.emulated, inherited)?;
        blocking(move || jail::watch(&command.spawn().context("starting QEMU")?)).await
    }
}

async fn until_status(wanted: &str, slot: &Slot) -> Result<Qmp> {
    let mut qmp = Qmp::connect(&slot.dir.join(SOCKET)).await?;
    loop {
        match qmp.call("query-status", json!({})).await?["status"].as_str() {
            Some(status) if status == wanted => return Ok(qmp),
            Some("inmigrate") => tokio::time::sleep(LOAD_POLL).await,
            other => return Err(Error::host("starting QEMU", format!("the guest is {other:?}"))),
        }
    }
}

#[async_trait]
impl Vmm for Qemu {
    const NAME: &'static str = "qemu";
    const OVERHEAD_MIB: u64 = 192 + arguments::TRANSLATION_CACHE_MIB;

    fn version(&self) -> &str {
        &self.version
    }

    fn is_emulated(&self) -> bool {
        self.emulated
    }

    /// The saved state of `microvm` is stable only within a series.
    fn reads(&self, version: &str) -> bool {
        series(version) == Some(self.series)
    }

    async fn boot(&self, slot: &Slot) -> Result<Process> {
        let initrd = slot.dir.join(file::INITRD).metadata().context("inspecting the initrd")?;
        let start = arguments::boot(self.emulated, initrd.len()).await;
        let process = self.launch(slot, &[file::KERNEL, file::INITRD], start, None).await?;
        until_status("running", slot).await.map(|_| process)
    }

    async fn restore(&self, slot: &Slot, snapshot: &Path) -> Result<Process> {
        if self.shares_memory() {
            vm::link_all(&[file::MEMORY], snapshot, &slot.dir)?;
        } else {
            vm::copy(file::MEMORY, snapshot, &slot.dir).await?;
        }
        // A pipe, since QEMU has deprecated reading a plain file through a descriptor.
        let mut state = File::open(snapshot.join(file::STATE)).context("opening a VM's state")?;
        let (reader, mut writer) = std::io::pipe().context("making a pipe")?;
        // If this fails QEMU does too, and says why on the console.
        tokio::task::spawn_blocking(move || std::io::copy(&mut state, &mut writer));
        let start = vec!["-S".into(), "-incoming".into(), format!("fd:{}", reader.as_raw_fd())];
        let process = self.launch(slot, &[], start, Some(reader.into())).await?;
        let mut qmp = match until_status("paused", slot).await {
            Err(_) if slot.console_excerpt().contains(STATE_REFUSED) => {
                process.exited().await;
                return Err(Error::Incompatible(slot.console_excerpt()));
            }
            loaded => loaded?,
        };
        if disk::is_stacked(slot) {
            disk::attach(slot, &process, reopen_disk(&mut qmp)).await?;
        }
        qmp.call("cont", json!({})).await.map(|_| process)
    }

    async fn save(&self, slot: &Slot, process: &Process, into: &Path, purpose: Purpose) -> Result<()> {
        // The guest never changes this file, so it need not wait for the copy.
        vm::copy(file::MEMORY, &slot.dir, into).await?;
        let mut qmp = Qmp::connect(&slot.dir.join(SOCKET)).await?;
        let saved = save_stopped(&mut qmp, slot, process, into, purpose).await;
        let resumed = qmp.call("cont", json!({})).await;
        saved.and(resumed.map(drop))
    }

    async fn resume(&self, slot: &Slot, _process: &Process) -> Result<()> {
        Qmp::connect(&slot.dir.join(SOCKET)).await?.call("cont", json!({})).await.map(drop)
    }
}

async fn save_stopped(qmp: &mut Qmp, slot: &Slot, process: &Process, into: &Path, purpose: Purpose) -> Result<()> {
    // This also finishes the disk requests under way.
    qmp.call("stop", json!({})).await?;
    // Despite its name this is no Xen feature: it writes a migration stream without the memory.
    qmp.call("xen-save-devices-state", json!({"filename": format!("/{}", file::STATE), "live": false})).await?;
    let (pid, base, saved) = (process.id(), slot.dir.join(file::MEMORY), into.join(file::MEMORY));
    let merge = move || memory::merge_private_pages(pid, &base, &saved).context("saving a VM's memory");
    // Not `try_join`: a copy that went on after an error would write into a directory that is being removed.
    let (memory, disk) = tokio::join!(blocking(merge), disk::save(slot, process, into, purpose, reopen_disk(qmp)));
    memory.and(disk)?;
    vm::copy(file::STATE, &slot.dir, into).await
}

async fn reopen_disk(qmp: &mut Qmp) -> Result<()> {
    let drives = qmp.call("query-block", json!({})).await?;
    let drive = drives.as_array().into_iter().flatten().find(|drive| drive["device"] == file::DISK);
    let device = drive.map(|drive| &drive["qdev"]);
    let name = format!("disk-{}", rand::random::<u32>());
    qmp.call("blockdev-add", arguments::disk_node(&name)).await?;
    qmp.call("qom-set", json!({"path": device, "property": "drive", "value": name})).await.map(drop)
}
