//! gVisor: an application kernel per sandbox, for hosts with no working KVM.
//!
//! The root is an EROFS file with no bind mounts, so there is no gofer and the kernel process can
//! open no host file. The write layer is part of each checkpoint. Every path that `runsc` sees is
//! relative to its working folder, the slot: all guests of one size then have the same OCI spec,
//! which newer releases insist on at a restore, and socket paths stay short.

mod disk;
mod namespace;
mod spec;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::process::Command;

use self::disk::BlankDisks;
use super::{Backend, Restored, Traits};
use crate::host::{Limits, Pins, Process, blocking, confined, files, programs};
use crate::network::Wire;
use crate::slot::{MAX_GUEST_PROCESSES, Slot};
use crate::{Context, Error, Resources, Result};

const RUNTIME: &str = "runsc";
const ROOT: &str = "root.erofs";
const CONTAINER: &str = "guest";
const PID_FILE: &str = "runsc.pid";
const FLAGS: [&str; 5] = [
    "--root=/proc/self/cwd/state",
    // The slot's group already holds the process.
    "--ignore-cgroups",
    // Direct access would need capabilities, and there is nothing to access.
    "--directfs=false",
    "--net-disconnect-ok",
    "--num-network-channels=1",
];
/// What gVisor needs for itself, beside the guest's memory.
const OVERHEAD_BYTES: u64 = 128 << 20;
/// Earlier releases map an EROFS page as unexecutable if an instruction first runs into it from the
/// page before, which can happen after a restore, and the program dies of SIGSEGV. The agent's death
/// would spoil the snapshot for good, so there it runs from a copy, which adds its size to each guest.
const RUNS_EROFS_SAFELY: u32 = 20240930;

pub struct Gvisor {
    traits: Traits,
    /// A pinned copy, or a link to a release that must run where it is installed.
    runtime: PathBuf,
    in_place: bool,
    agent: Vec<u8>,
    disks: Arc<BlankDisks>,
}

impl Gvisor {
    pub async fn new(runsc: &Path, released: Option<u32>, pins: &Pins, agent: &[u8]) -> Result<Self> {
        let runsc = runsc.canonicalize().context("finding runsc")?;
        let version = programs::output(Command::new(&runsc).arg("--version")).await?;
        let version = version.lines().next().unwrap_or_default().to_owned();
        let flags = Command::new(&runsc).arg("flags").output().await.context("running runsc")?;
        if !String::from_utf8_lossy(&[flags.stdout, flags.stderr].concat()).contains("net-disconnect-ok") {
            return Err(Error::Unavailable(format!(
                "{version} is too old to snapshot a guest; install a gVisor release from July 2024 or later (on \
                 Debian 12: sudo apt-get install -t bookworm-backports runsc)"
            )));
        }
        // Releases since July 2026 find helper programs beside their own file.
        let in_place = runsc.with_file_name("gvisor-bin").is_dir();
        let mut agent = agent.to_vec();
        if released.is_some_and(|released| released < RUNS_EROFS_SAFELY) {
            // The image's agent copies and runs one that differs from itself.
            agent.push(0);
        }
        Ok(Self {
            traits: Traits {
                name: "gvisor",
                fingerprint: format!("{version} {}", cpu_features()),
                wire: Wire::Veth,
                is_vm: false,
                boot_deadline: Duration::from_secs(60),
            },
            runtime: if in_place { runsc } else { pins.pin(&runsc)? },
            in_place,
            agent,
            disks: Arc::new(BlankDisks::new(programs::find("mkfs.ext4", "e2fsprogs")?)),
        })
    }

    /// A `runsc` command that will start the guest, in a mount namespace that holds its disk.
    async fn launcher(&self, slot: &Slot, booting: bool) -> Result<Command> {
        let (disks, dir, resources) = (self.disks.clone(), slot.dir.clone(), slot.resources);
        let disk = blocking(move || {
            fs::write(dir.join("config.json"), spec::for_guest(resources)).context("writing the OCI spec")?;
            disks.attach(&dir, resources.disk_gib)
        })
        .await?;
        let mut command = confined(&slot.dir.join(RUNTIME), slot)?;
        namespace::enter_before_exec(&mut command, slot, disk, booting)?;
        command.args(FLAGS).arg("--log").arg(slot.console()).arg("--panic-log").arg(slot.console());
        Ok(command)
    }
}

async fn launch(mut command: Command, slot: &Slot) -> Result<Process> {
    command.args(["--detach", "--pid-file", PID_FILE, CONTAINER]);
    let status = command.status().await.context("starting runsc")?;
    if !status.success() {
        return Err(Error::host("starting gVisor", format!("runsc ended with {status}: {}", slot.console_tail())));
    }
    let pid = fs::read_to_string(slot.dir.join(PID_FILE)).context("reading gVisor's process id")?;
    Process::open(pid.trim().parse().context("reading gVisor's process id")?)
}

/// A snapshot restores with the runtime that made it, whatever is installed by then.
fn link_dependencies(from: &Path, to: &Path) -> Result<()> {
    [RUNTIME, ROOT]
        .iter()
        .try_for_each(|name| files::link_or_copy(&from.join(name), &to.join(name)))
        .context("linking the runtime and the image")
}

/// A checkpoint restores only on a CPU with every feature of the one that made it.
fn cpu_features() -> String {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    info.lines().find(|line| line.starts_with("flags")).unwrap_or_default().to_owned()
}

#[async_trait]
impl Backend for Gvisor {
    fn traits(&self) -> &Traits {
        &self.traits
    }

    fn limits(&self, resources: Resources) -> Limits {
        let memory = u64::from(resources.memory_mib) << 20;
        Limits {
            cpus: resources.cpus,
            // Headroom in which the agent can end a greedy command before the host ends the guest.
            memory_bytes: memory + memory / 2 + OVERHEAD_BYTES,
            // A guest process costs over two host tasks, and gVisor panics if the host refuses one.
            tasks: MAX_GUEST_PROCESSES * 4 + 256,
        }
    }

    async fn boot(&self, slot: &Slot, root: &Path) -> Result<Process> {
        let runtime = slot.dir.join(RUNTIME);
        let agent = slot.dir.join("agent");
        if self.in_place {
            std::os::unix::fs::symlink(&self.runtime, runtime)
        } else {
            fs::hard_link(&self.runtime, runtime)
        }
        .and_then(|()| fs::hard_link(root, slot.dir.join(ROOT)))
        // A copy, because runsc gives its standard input to the guest's owner.
        .and_then(|()| fs::write(&agent, &self.agent))
        .context("preparing gVisor's files")?;
        let mut command = self.launcher(slot, true).await?;
        command.stdin(File::open(agent).context("opening the agent")?).arg("run");
        launch(command, slot).await
    }

    async fn snapshot(&self, slot: &Slot, _process: &Process, into: &Path) -> Result<()> {
        link_dependencies(&slot.dir, into)?;
        let mut command = Command::new(slot.dir.join(RUNTIME));
        command.env_clear().current_dir(&slot.dir).args(FLAGS);
        command.args(["checkpoint", "--leave-running", "--compression=none", "--image-path"]).arg(into).arg(CONTAINER);
        let finished = command.stdin(Stdio::null()).output().await.context("starting runsc")?;
        match String::from_utf8_lossy(&finished.stderr) {
            _ if finished.status.success() => Ok(()),
            complaint if complaint.contains("no space left") => Err(Error::DiskFull),
            complaint => Err(Error::host("saving the guest", format!("{}: {complaint}", finished.status))),
        }
    }

    async fn restore(&self, slot: &Slot, snapshot: &Path) -> Result<Restored> {
        link_dependencies(snapshot, &slot.dir)?;
        let mut command = self.launcher(slot, false).await?;
        // The guest's root could fill the host's disk through its console. gVisor's own log stays.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command.args(["restore", "--image-path"]).arg(snapshot);
        let process = launch(command, slot).await.map_err(explain_restore_failure)?;
        Ok(Restored { process, memory_lost: false })
    }

    /// gVisor resumes by itself when a checkpoint's caller dies.
    async fn adopt(&self, _slot: &Slot, _process: &Process) -> Result<()> {
        Ok(())
    }
}

fn explain_restore_failure(error: Error) -> Error {
    let text = error.to_string();
    let cause = if text.contains("FeatureSet") {
        "this CPU lacks features of the one that made it"
    } else if text.contains("version does not match") {
        "another release of gVisor made it"
    } else if text.contains("no space left") {
        return Error::DiskFull;
    } else if text.contains("restoring container") || text.contains("state file") {
        "gVisor cannot read it"
    } else {
        return error;
    };
    tracing::warn!(%error, "a snapshot did not restore");
    Error::Incompatible(format!(
        "the snapshot cannot be restored here: {cause}, and on gVisor its files cannot be had without its memory. \
         It has been kept"
    ))
}
