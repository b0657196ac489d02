//! Firecracker, under its jailer.
//!
//! Firecracker tracks the pages that its guest writes, and each snapshot adds those since the last
//! to the slot's sparse `changes` file. That file belongs to the slot, not to a snapshot, so one that
//! fails or is cut short loses no page. Most releases cannot read another's state, so a snapshot
//! keeps the programs that made it and is restored by them.

mod api;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use http::Method;
use serde_json::{Value, json};
use tokio::process::Command;

use self::api::Api;
use super::vm::jail::{self, Jail};
use super::vm::{self, KERNEL_ARGUMENTS, Vmm, disk, file, memory};
use crate::host::{Pins, Process, blocking, confined, programs};
use crate::network::TAP_NAME;
use crate::slot::Slot;
use crate::{Context, Error, Purpose, Resources, Result};

const FIRECRACKER: &str = "firecracker";
const JAILER: &str = "jailer";
/// The first release series that reports free pages.
const OLDEST: vm::Series = (1, 14);
const MAX_CPUS: u32 = 32;
/// The errors that are about the state itself. Any failed load ends the process.
const STATE_REFUSED: [&str; 2] = ["Failed to load snapshot state from file", "Failed to restore vCPUs"];

const CONFIG: &str = "config.json";
const CHANGES: &str = "changes";
/// Where Firecracker saves its state; `state` is the one it was loaded from.
const NEW_STATE: &str = "new-state";
const SOCKET: &str = "api.sock";
const JAIL_BASE: &str = "jail";
const JAIL_ID: &str = "vm";

#[derive(Clone)]
pub struct Firecracker {
    firecracker: PathBuf,
    jailer: PathBuf,
    pub version: String,
}

impl Firecracker {
    /// The directory on `PATH` that holds Firecracker, if there is one.
    pub fn installed_dir() -> Option<PathBuf> {
        Some(programs::find(FIRECRACKER, FIRECRACKER).ok()?.parent()?.to_owned())
    }

    /// The `firecracker` and `jailer` in a directory.
    pub async fn in_dir(dir: &Path) -> Result<Self> {
        let [firecracker, jailer] = [FIRECRACKER, JAILER].map(|name| dir.join(name));
        if let Some(missing) = [&firecracker, &jailer].into_iter().find(|program| !program.is_file()) {
            let remedy = "put firecracker and jailer in one directory and name it with --firecracker-dir";
            return Err(Error::Unavailable(format!("{} does not exist; {remedy}", missing.display())));
        }
        let banner = programs::output(Command::new(&firecracker).arg("--version")).await?;
        let version = banner.split_whitespace().find_map(|word| word.strip_prefix('v')).unwrap_or("unknown");
        if vm::series(version).is_none_or(|series| series < OLDEST) {
            let (program, (major, minor)) = (firecracker.display(), OLDEST);
            return Err(Error::Unavailable(format!(
                "{program} is version {version}; Sandlot needs {major}.{minor} or later"
            )));
        }
        Ok(Self { firecracker, jailer, version: version.into() })
    }

    /// Puts the programs where slots and snapshots can link to them. It blocks on file I/O.
    pub fn pinned(self, pins: &Pins) -> Result<Self> {
        Ok(Self { firecracker: pins.pin(&self.firecracker)?, jailer: pins.pin(&self.jailer)?, ..self })
    }

    /// Boots a kernel with no devices, its console on standard output. Writes a file in `scratch`.
    pub fn trial(&self, kernel: &Path, scratch: &Path) -> Result<Command> {
        let config = json!({
            "boot-source": {"kernel_image_path": kernel.to_string_lossy(), "boot_args": kernel_arguments()},
            "machine-config": {"vcpu_count": 1, "mem_size_mib": 256},
            "drives": [],
        });
        fs::write(scratch.join(CONFIG), config.to_string()).context("configuring Firecracker")?;
        let mut command = Command::new(&self.firecracker);
        command.args(["--no-api", "--level", "Warn", "--config-file"]).arg(scratch.join(CONFIG));
        Ok(command)
    }
}

#[async_trait]
impl Vmm for Firecracker {
    const NAME: &'static str = FIRECRACKER;
    const OVERHEAD_MIB: u64 = 128;

    fn version(&self) -> &str {
        &self.version
    }

    fn is_emulated(&self) -> bool {
        false
    }

    fn reads(&self, _version: &str) -> bool {
        true
    }

    async fn boot(&self, slot: &Slot) -> Result<Process> {
        vm::link(&self.firecracker, &slot.dir.join(FIRECRACKER))?;
        vm::link(&self.jailer, &slot.dir.join(JAILER))?;
        fs::write(slot.dir.join(CONFIG), config(slot.resources, &vm::layer_names(slot)).to_string())
            .context("configuring Firecracker")?;
        let process = launch(slot, &[file::KERNEL, file::INITRD, CONFIG], &["--config-file", CONFIG]).await?;
        // Answered once the guest has started.
        api(slot).call(&process, Method::GET, "/", None).await?;
        Ok(process)
    }

    async fn restore(&self, slot: &Slot, snapshot: &Path) -> Result<Process> {
        vm::link_all(&[FIRECRACKER, JAILER, file::MEMORY, file::STATE], snapshot, &slot.dir)?;
        let process = launch(slot, &[file::MEMORY, file::STATE], &[]).await?;
        if disk::is_stacked(slot) {
            // Answered from inside the jail. The load then opens the disk.
            api(slot).call(&process, Method::GET, "/", None).await?;
            disk::attach(slot, &process, async { Ok(()) }).await?;
        }
        let load = json!({
            "snapshot_path": file::STATE,
            "mem_backend": {"backend_type": "File", "backend_path": file::MEMORY},
            "track_dirty_pages": true,
            "resume_vm": true,
        });
        match api(slot).call(&process, Method::PUT, "/snapshot/load", Some(load)).await {
            Err(error) if STATE_REFUSED.iter().any(|refusal| error.to_string().contains(refusal)) => {
                process.exited().await;
                Err(Error::Incompatible(error.to_string()))
            }
            loaded => loaded.map(|()| process),
        }
    }

    async fn save(&self, slot: &Slot, process: &Process, into: &Path, purpose: Purpose) -> Result<()> {
        vm::link_all(&[FIRECRACKER, JAILER], &slot.dir, into)?;
        let saved = save_paused(slot, process, into, purpose).await;
        saved.and(self.resume(slot, process).await)?;

        // Neither file changes before the next snapshot, so the guest need not wait for these.
        vm::copy(file::MEMORY, &slot.dir, into).await?;
        let (changes, saved) = (slot.dir.join(CHANGES), into.join(file::MEMORY));
        blocking(move || memory::merge_sparse_file(&changes, &saved).context("saving a VM's memory")).await?;
        vm::copy(NEW_STATE, &slot.dir, into).await?;
        fs::rename(into.join(NEW_STATE), into.join(file::STATE)).context("saving a VM's state")
    }

    async fn resume(&self, slot: &Slot, process: &Process) -> Result<()> {
        api(slot).call(process, Method::PATCH, "/vm", Some(json!({"state": "Resumed"}))).await
    }
}

async fn save_paused(slot: &Slot, process: &Process, into: &Path, purpose: Purpose) -> Result<()> {
    api(slot).call(process, Method::PATCH, "/vm", Some(json!({"state": "Paused"}))).await?;
    let create = json!({"snapshot_type": "Diff", "snapshot_path": NEW_STATE, "mem_file_path": CHANGES});
    api(slot).call(process, Method::PUT, "/snapshot/create", Some(create)).await?;
    let drive = json!({"drive_id": file::DISK, "path_on_host": file::DISK});
    let reopen =
        async { api(slot).call(process, Method::PATCH, &format!("/drives/{}", file::DISK), Some(drive)).await };
    disk::save(slot, process, into, purpose, reopen).await
}

/// Starts the jailer, which becomes Firecracker.
async fn launch(slot: &Slot, shown: &[&str], arguments: &[&str]) -> Result<Process> {
    let jail = Jail::create(slot, jail_root(slot))?;
    vm::create_sparse(&slot.dir.join(NEW_STATE), 0)?;
    create_changes(slot).await?;
    vm::layer_names(slot)
        .iter()
        .map(String::as_str)
        .chain(shown.iter().copied())
        .try_for_each(|name| jail.show(name))?;
    [file::DISK, CHANGES, NEW_STATE].iter().try_for_each(|name| jail.give(name))?;

    let uid = slot.uid.to_string();
    let mut command = confined(&slot.dir.join(JAILER), slot)?;
    command.args(["--id", JAIL_ID, "--uid", &uid, "--gid", &uid]);
    command.arg("--exec-file").arg(slot.dir.join(FIRECRACKER)).arg("--chroot-base-dir").arg(slot.dir.join(JAIL_BASE));
    command.args(["--", "--api-sock", SOCKET, "--level", "Warn"]).args(arguments);
    blocking(move || jail::watch(&command.spawn().context("starting Firecracker's jailer")?)).await
}

/// A hole in this file means "unchanged". Where holes are larger than a page, as on ZFS, the pages
/// around a written one would count as zeroed, so there the file starts as the whole memory.
async fn create_changes(slot: &Slot) -> Result<()> {
    let (base, changes) = (slot.dir.join(file::MEMORY), slot.dir.join(CHANGES));
    if base.metadata().context("inspecting a VM's memory")?.blksize() <= memory::PAGE {
        return vm::create_sparse(&changes, vm::memory_bytes(slot));
    }
    blocking(move || crate::host::files::copy_sparse(&base, &changes).context("copying a VM's memory")).await
}

/// The jailer derives this from its arguments.
fn jail_root(slot: &Slot) -> PathBuf {
    slot.dir.join(JAIL_BASE).join(FIRECRACKER).join(JAIL_ID).join("root")
}

fn api(slot: &Slot) -> Api {
    Api { socket: jail_root(slot).join(SOCKET) }
}

/// Firecracker exits when the guest resets through its keyboard controller, which does nothing else.
fn kernel_arguments() -> String {
    format!("{KERNEL_ARGUMENTS} reboot=k i8042.noaux i8042.nomux i8042.dumbkbd quiet")
}

fn config(resources: Resources, layers: &[String]) -> Value {
    let drive = |name: &str, read_only| json!({"drive_id": name, "path_on_host": name, "is_root_device": false, "is_read_only": read_only});
    json!({
        "boot-source": {"kernel_image_path": file::KERNEL, "initrd_path": file::INITRD, "boot_args": kernel_arguments()},
        "machine-config": {
            "vcpu_count": resources.cpus.min(MAX_CPUS),
            "mem_size_mib": resources.memory_mib,
            "track_dirty_pages": true,
        },
        "drives": Vec::from_iter(layers.iter().map(|name| drive(name, true)).chain([drive(file::DISK, false)])),
        "network-interfaces": [{"iface_id": "link", "host_dev_name": TAP_NAME, "guest_mac": vm::guest_mac()}],
        // Never inflated: it is there so that the guest hands back the pages that it frees.
        "balloon": {"amount_mib": 0, "deflate_on_oom": false, "free_page_reporting": true},
    })
}
