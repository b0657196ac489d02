//! Starting a runtime inside its slot, and watching it whether or not it is our child.

use std::fs::{File, OpenOptions};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::Stdio;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};
use rustix::thread::LinkNameSpaceType;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::process::Command;

use crate::slot::Slot;
use crate::{Context, Error, Result};

/// A command that starts in a session of its own, in the slot's control group and network
/// namespace, with no environment and its output on the slot's console. It outlives the daemon.
pub fn confined(program: &Path, slot: &Slot) -> Result<Command> {
    let join_files = slot.cgroup.join_files()?;
    let namespace = File::open(slot.network.runtime_namespace()).context("opening the network namespace")?;
    let console = OpenOptions::new().create(true).append(true).open(slot.console()).context("opening the console")?;
    let mut command = Command::new(program);
    command.env_clear().current_dir(&slot.dir).stdin(Stdio::null());
    command.stdout(console.try_clone().context("opening the console")?).stderr(console);
    let enter = move || {
        rustix::process::setsid()?;
        reset_oom_score();
        // A login or sudo puts root in group 0, which gVisor's kernel would keep after it changes user.
        rustix::thread::set_thread_groups(&[])?;
        for join_file in &join_files {
            rustix::io::write(join_file, b"0")?;
        }
        Ok(rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?)
    };
    // SAFETY: between fork and exec, `enter` makes only system calls: it neither allocates nor locks.
    unsafe { command.pre_exec(enter) };
    Ok(command)
}

/// The daemon asks to be killed last when memory runs out, and a runtime must not inherit that.
fn reset_oom_score() {
    // Raising the score is always allowed. Lowering it, from a container's positive one, may be refused.
    if let Ok(score) = rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty()) {
        let _ = rustix::io::write(score, b"0");
    }
}

/// A runtime's main process. The handle is a pidfd, so a recycled id cannot be mistaken for it.
pub struct Process {
    pid: Pid,
    handle: AsyncFd<OwnedFd>,
}

impl Process {
    pub fn open(pid: u32) -> Result<Self> {
        let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
        let pid = pid.ok_or_else(|| Error::host("watching the runtime", "not a process id"))?;
        let handle = rustix::process::pidfd_open(pid, PidfdFlags::empty()).context("watching the runtime")?;
        // SAFETY: the `OwnedFd` keeps its one descriptor open for as long as it is registered.
        let handle = unsafe { AsyncFd::register_with_interest(handle, Interest::READABLE) };
        Ok(Self { pid, handle: handle.map_err(std::io::Error::from).context("watching the runtime")? })
    }

    pub fn id(&self) -> u32 {
        self.pid.as_raw_nonzero().get().unsigned_abs()
    }

    /// A pidfd for another process to have.
    pub fn descriptor(&self) -> Result<OwnedFd> {
        self.handle.get_ref().try_clone().context("naming the runtime")
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        rustix::process::pidfd_send_signal(self.handle.as_fd(), signal).context("signalling the runtime")
    }

    pub async fn exited(&self) {
        // An error means that the async runtime is shutting down, not that the process ended.
        if self.handle.readable().await.is_err() {
            std::future::pending().await
        }
    }

    /// Collects the process if it has ended and is our child.
    pub fn reap(&self) {
        let _ =
            rustix::process::waitid(WaitId::PidFd(self.handle.as_fd()), WaitIdOptions::EXITED | WaitIdOptions::NOHANG);
    }
}
