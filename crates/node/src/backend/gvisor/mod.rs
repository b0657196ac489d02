//! gVisor: an application kernel per sandbox, for hosts with no working KVM.
//!
//! The root is an EROFS file with no bind mounts, so there is no gofer and the kernel process can
//! open no host file. The write layer is part of each checkpoint. Every path that `runsc` sees is
//! relative to its working directory, the slot: all guests of one size then have the same OCI spec,
//! which newer releases insist on at a restore, and socket paths stay short.

pub(crate) mod loop_disk;
mod namespace;
mod runtime;
mod spec;

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::process::Command;

use self::loop_disk::BlankDisks;
use self::runtime::RUNSC;
pub use self::runtime::{Generation, Runsc};
use super::{Backend, Freezer, GuestTraits, Restored, Traits, layers};
use crate::host::{Limits, Pins, Process, blocking, confined, files, programs};
use crate::network::Wire;
use crate::slot::{MAX_GUEST_PROCESSES, Slot};
use crate::volumes::{self, gofer};
use crate::{Context, Error, Purpose, Resources, Result};

pub const NAME: &str = "gvisor";
const ROOT: &str = "root.erofs";
/// `sentry_wrapper.sh` opens it by this name.
const WRITE_LAYER: &str = "write-layer";
const CONTAINER: &str = "guest";
const PID_FILE: &str = "runsc.pid";
/// The user and group that gVisor's kernel runs as.
const NOBODY: u32 = 65_534;
const FLAGS: [&str; 5] = [
    "--root=/proc/self/cwd/state",
    // The slot's group already holds the process.
    "--ignore-cgroups",
    // Direct access would need capabilities, and there is nothing to access.
    "--directfs=false",
    "--net-disconnect-ok",
    "--num-network-channels=1",
];
const CURRENT_FLAGS: [&str; 3] = [
    "--allow-suid",
    // A copy's gateway knows nothing of the original's connections, so a reader would wait on them for ever.
    "--allow-live-tcp-migration=false",
    // The check only logs advice, and costs time at every start.
    "--host-settings=ignore",
];
/// With a gofer, a current release makes a write layer of its own, which goes unused, and a network namespace.
const CURRENT_GOFER_FLAGS: [&str; 2] = ["--overlay2=root:dir=/proc/self/cwd/disk", "--gofer-network-namespace=host"];
/// What gVisor needs for itself, beside the guest's memory.
const OVERHEAD_BYTES: u64 = 128 << 20;

pub const GUEST: GuestTraits = GuestTraits {
    wire: Wire::Veth,
    runs_linux: false,
    // The cgroup freezer would also interrupt the host processes that gVisor runs programs in, and a current
    // release then takes them for dead. With its kernel stopped, they wait at their next system call.
    freezer: Freezer::Signal,
    freeze_when_idle: true,
    clock_stops: false,
    stops_on_full_disk: false,
    disk_boots_alone: false,
    snapshot_drops_connections: true,
    memory_file: None,
    write_layer_files: &[WRITE_LAYER, loop_disk::FILE],
    find_write_cache: loop_disk::find_layer,
    has_lost_disk: |_| false,
    reclaim_disk: None,
};

pub struct Gvisor {
    traits: Traits,
    /// The programs that new guests boot with: each one's name in a slot, and its pinned copy.
    programs: Vec<(String, PathBuf)>,
    agent: Vec<u8>,
    /// Needed on any release, since a snapshot may hold a legacy one.
    disks: Arc<BlankDisks>,
}

impl Gvisor {
    pub fn new(runsc: &Runsc, pins: &Pins, agent: &[u8]) -> Result<Self> {
        let mut agent = agent.to_vec();
        if runsc.generation == Generation::Legacy {
            // Before 20240930, gVisor maps an EROFS page as unexecutable if an instruction first runs into it
            // from the page before, which can happen after a restore. The agent's death would spoil a snapshot
            // for good, so it must run from a copy: the image's agent makes one of any that differs from itself.
            agent.push(0);
        }
        Ok(Self {
            traits: Traits {
                name: NAME,
                fingerprint: format!("{} {}", runsc.version, cpu_features()),
                guest: &GUEST,
                spins_when_idle: runsc.generation == Generation::Legacy,
                boot_deadline: Duration::from_secs(60),
                // A legacy release cannot restore a guest that has any EROFS mount but its root.
                max_layers: if runsc.generation == Generation::Legacy { 1 } else { layers::MAX_MOUNTED },
            },
            programs: runsc.pin(pins)?,
            agent,
            disks: Arc::new(BlankDisks::new(programs::find("mkfs.ext4", "e2fsprogs")?)),
        })
    }

    /// A `runsc` command that will start the guest, with the release that the slot holds.
    async fn launcher(&self, slot: &Slot, booting: bool) -> Result<Command> {
        let generation = Generation::of(&slot.dir);
        let (disks, dir, resources) = (self.disks.clone(), slot.dir.clone(), slot.resources);
        let disk = blocking(move || {
            let spec = spec::for_guest(resources, generation, &layers::upper_names(&dir), gofer::is_wanted(&dir));
            fs::write(dir.join("config.json"), spec).context("writing the OCI spec")?;
            match generation {
                Generation::Legacy => disks.attach(&dir, resources.disk_gib).map(Some),
                Generation::Current => make_write_layer(&dir).map(|()| None).context("making a disk"),
            }
        })
        .await?;
        let mut command = runsc(slot, generation)?;
        namespace::enter_before_exec(&mut command, slot, disk, booting)?;
        Ok(command)
    }
}

/// The `runsc` that the slot holds, with the flags for its release.
fn runsc(slot: &Slot, generation: Generation) -> Result<Command> {
    let mut command = confined(&slot.dir.join(RUNSC), slot)?;
    command.args(FLAGS).arg("--log").arg(slot.console()).arg("--panic-log").arg(slot.console());
    if generation == Generation::Current {
        command.args(CURRENT_FLAGS).env("GVISOR_SIDECAR_BINARIES_DIR", "/proc/self/cwd");
        command.args(gofer::is_wanted(&slot.dir).then_some(CURRENT_GOFER_FLAGS).into_iter().flatten());
        // It is gone in a moment, and passes no variable on to the kernel.
        command.env("GOGC", "off");
    }
    Ok(command)
}

/// A current release starts its kernel as [`NOBODY`], who must then find the programs and the layer in the slot.
/// Other processes of that user cannot, since the directory above is closed to them.
fn make_write_layer(dir: &Path) -> io::Result<()> {
    let layer = OpenOptions::new().write(true).create_new(true).mode(0o600).open(dir.join(WRITE_LAYER))?;
    fchown(layer, Some(NOBODY), Some(NOBODY))?;
    fs::set_permissions(dir, PermissionsExt::from_mode(0o711))
}

async fn launch(mut command: Command, slot: &Slot) -> Result<Process> {
    command.args(["--pid-file", PID_FILE, CONTAINER]);
    let status = command.status().await.context("starting runsc")?;
    if !status.success() {
        return Err(Error::host("starting gVisor", format!("runsc ended with {status}: {}", slot.console_excerpt())));
    }
    let pid = fs::read_to_string(slot.dir.join(PID_FILE)).context("reading gVisor's process id")?;
    Process::open(pid.trim().parse().context("reading gVisor's process id")?)
}

async fn set_paused(slot: &Slot, is_paused: bool) -> Result<()> {
    let mut command = Command::new(slot.dir.join(RUNSC));
    command
        .env_clear()
        .current_dir(&slot.dir)
        .args(FLAGS)
        .args([if is_paused { "pause" } else { "resume" }, CONTAINER]);
    programs::output(&mut command).await.map(drop).context("pausing or resuming gVisor")
}

/// A snapshot restores with the runtime that made it, whatever is installed by then.
fn link_dependencies(from: &Path, to: &Path) -> Result<()> {
    runtime::link_programs(from, to)
        .and_then(|()| files::link_or_copy(&from.join(ROOT), &to.join(ROOT)))
        .and_then(|()| layers::link_upper(from, to))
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
            // A guest process costs up to five host tasks, and gVisor panics if the host refuses one.
            tasks: MAX_GUEST_PROCESSES * 8 + 256,
        }
    }

    async fn boot(&self, slot: &Slot, image: &[PathBuf]) -> Result<Process> {
        let agent = slot.dir.join("agent");
        self.programs
            .iter()
            .try_for_each(|(name, pinned)| fs::hard_link(pinned, slot.dir.join(name)))
            .and_then(|()| layers::link_new(image, ROOT, &slot.dir))
            // A copy, because runsc gives its standard input to the user that the guest runs as.
            .and_then(|()| fs::write(&agent, &self.agent))
            .context("preparing gVisor's files")?;
        let mut command = self.launcher(slot, true).await?;
        command.stdin(File::open(agent).context("opening the agent")?).args(["run", "--detach"]);
        launch(command, slot).await
    }

    async fn suspend(&self, slot: &Slot) -> Result<()> {
        set_paused(slot, true).await
    }

    async fn snapshot(&self, slot: &Slot, _process: &Process, into: &Path, _purpose: Purpose) -> Result<()> {
        link_dependencies(&slot.dir, into)?;
        let mut command = Command::new(slot.dir.join(RUNSC));
        command.env_clear().current_dir(&slot.dir).args(FLAGS);
        command.args(["checkpoint", "--leave-running", "--compression=none", "--image-path"]).arg(into).arg(CONTAINER);
        let finished = command.stdin(Stdio::null()).output().await.context("starting runsc")?;
        match String::from_utf8_lossy(&finished.stderr) {
            _ if finished.status.success() => Ok(()),
            complaint if complaint.contains("no space left") => Err(Error::DiskFull),
            complaint if complaint.contains("gofer.dentry") => Err(Error::Incompatible(
                "gVisor cannot save a sandbox while a process holds a file or directory of a volume that has been \
                 deleted or replaced: close it, and try again. The sandbox still runs"
                    .to_owned(),
            )),
            complaint => Err(Error::host("saving the guest", format!("{}: {complaint}", finished.status))),
        }
    }

    /// Starts gVisor's kernel, which then waits for its state.
    async fn prepare_restore(&self, slot: &Slot, source: &Slot) -> Result<()> {
        // A legacy release needs the launcher's mounts in both steps, and a gofer needs the snapshot.
        if Generation::of(&source.dir) == Generation::Legacy || gofer::is_wanted(&source.dir) {
            return Ok(());
        }
        link_dependencies(&source.dir, &slot.dir)?;
        let mut command = self.launcher(slot, false).await?;
        command.stdout(Stdio::null()).stderr(Stdio::null()).arg("create");
        launch(command, slot).await.map(drop)
    }

    async fn restore(&self, slot: &Slot, snapshot: &Path) -> Result<Restored> {
        let is_prepared = slot.dir.join(PID_FILE).exists();
        let mut command = if is_prepared {
            runsc(slot, Generation::Current)?
        } else {
            link_dependencies(snapshot, &slot.dir)?;
            self.launcher(slot, false).await?
        };
        // The guest's root could fill the host's disk through its console. gVisor's own log stays.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command.args(["restore", "--detach", "--image-path"]).arg(snapshot);
        let process = launch(command, slot).await.map_err(explain_restore_failure)?;
        Ok(Restored { process, memory_lost: false })
    }

    /// gVisor resumes by itself when a checkpoint's caller dies.
    async fn resume(&self, slot: &Slot, _process: &Process) -> Result<()> {
        if volumes::has_mounts(&slot.dir) {
            // It fails if the guest was not suspended.
            let _ = set_paused(slot, false).await;
        }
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
