//! User processes: starting, counting, limiting and reaping them.

mod cgroups;
pub mod memory;
mod spawn;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub use cgroups::{Cgroups, Tree};
use parking_lot::Mutex;
use rustix::process::{Pid, WaitOptions, WaitStatus};
use sandlot_protocol::Failure;
use sandlot_protocol::system::Setup;
pub use spawn::{Plan, SpawnError, Step};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::error::Result;
use crate::kernel::Kernel;

/// How long killed processes may take to go.
const KILL_DEADLINE: Duration = Duration::from_secs(20);
const KILL_PAUSE: Duration = Duration::from_millis(2);

/// What the services that start or kill processes share.
#[derive(Default)]
pub struct Processes {
    pub children: Children,
    /// Told when a restore without memory has killed every process.
    pub wipes: tokio::sync::watch::Sender<()>,
    /// Empty until the guest is set up, since their layout depends on its kernel.
    cgroups: OnceLock<Arc<Cgroups>>,
}

impl Processes {
    pub fn is_set_up(&self) -> bool {
        self.cgroups.get().is_some()
    }

    /// Puts the limits on user processes in place. No process can be started before this.
    pub fn set_up(&self, setup: &Setup) -> Result<()> {
        let cgroups = Arc::new(Cgroups::mount(setup)?);
        if !cgroups.kernel.has_oom_killer {
            tokio::spawn(memory::watch(cgroups.clone(), u64::from(setup.memory_mib) << 20));
        }
        self.cgroups.get_or_init(|| cgroups);
        Ok(())
    }

    pub fn cgroups(&self) -> Result<&Arc<Cgroups>> {
        self.cgroups.get().ok_or_else(|| Failure::internal("the guest is not set up"))
    }

    pub fn kernel(&self) -> Result<&'static Kernel> {
        Ok(self.cgroups()?.kernel)
    }
}

/// The agent is init, so it alone calls `wait`, for orphans too. Children start here to learn of their exit.
#[derive(Clone, Default)]
pub struct Children(Arc<Mutex<Waits>>);

#[derive(Default)]
struct Waits {
    expected: HashMap<Pid, oneshot::Sender<WaitStatus>>,
    /// Spawns whose process id is not known yet. While there are any, unexpected exits are kept.
    spawning: usize,
    early: HashMap<Pid, WaitStatus>,
}

pub struct Child {
    pub pid: Pid,
    pub exit: oneshot::Receiver<WaitStatus>,
}

impl Children {
    pub fn start_reaping(&self) -> io::Result<()> {
        let mut exits = signal(SignalKind::child())?;
        let children = self.clone();
        tokio::spawn(async move {
            while exits.recv().await.is_some() {
                while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
                    children.note_exit(pid, status);
                    // A fork bomb's orphans never run out, so other tasks must get a turn in between.
                    tokio::task::coop::consume_budget().await;
                }
            }
        });
        Ok(())
    }

    fn note_exit(&self, pid: Pid, status: WaitStatus) {
        let mut waits = self.0.lock();
        if let Some(waiter) = waits.expected.remove(&pid) {
            let _ = waiter.send(status);
        } else if waits.spawning > 0 {
            waits.early.insert(pid, status);
        }
    }

    /// Blocks until the program is loaded or has failed to.
    pub fn spawn(&self, plan: &Plan<'_>) -> std::result::Result<Child, SpawnError> {
        self.0.lock().spawning += 1;
        let spawned = plan.spawn();
        let mut waits = self.0.lock();
        let child = spawned.map(|pid| {
            let (waiter, exit) = oneshot::channel();
            if let Some(status) = waits.early.remove(&pid) {
                let _ = waiter.send(status);
            } else {
                waits.expected.insert(pid, waiter);
            }
            Child { pid, exit }
        });
        waits.spawning -= 1;
        if waits.spawning == 0 {
            waits.early.clear();
        }
        child
    }
}

/// Kills every process but the agent, and blocks until they are gone.
pub fn kill_all(cgroups: &Cgroups) -> Result<()> {
    let gone = keep_trying(|| {
        // SAFETY: `kill` takes two integers.
        unsafe { libc::kill(-1, libc::SIGKILL) };
        cgroups.process_count() == 0
    });
    if gone { Ok(()) } else { Err(Failure::internal("some processes outlived SIGKILL")) }
}

/// False if the deadline for killing passes before `attempt` succeeds.
fn keep_trying(mut attempt: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + KILL_DEADLINE;
    while !attempt() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(KILL_PAUSE);
    }
    true
}
