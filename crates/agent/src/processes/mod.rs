//! User processes: starting, counting, limiting and reaping them.

mod cgroups;
pub mod memory;
mod spawn;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use cgroups::{Cgroups, Tree};
use rustix::process::{Pid, WaitOptions, WaitStatus};
use sandlot_protocol::Failure;
pub use spawn::{Plan, SpawnError, Step};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::lock;
use crate::refusal::Result;

/// How long killed processes may take to go.
const KILL_DEADLINE: Duration = Duration::from_secs(20);
const KILL_PAUSE: Duration = Duration::from_millis(2);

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
                    children.record(pid, status);
                    // A fork bomb's orphans never run out.
                    tokio::task::coop::consume_budget().await;
                }
            }
        });
        Ok(())
    }

    fn record(&self, pid: Pid, status: WaitStatus) {
        let mut waits = lock(&self.0);
        if let Some(waiter) = waits.expected.remove(&pid) {
            let _ = waiter.send(status);
        } else if waits.spawning > 0 {
            waits.early.insert(pid, status);
        }
    }

    /// Blocks until the program is loaded or has failed to.
    pub fn spawn(&self, plan: &Plan<'_>) -> std::result::Result<Child, SpawnError> {
        lock(&self.0).spawning += 1;
        let spawned = plan.spawn();
        let mut waits = lock(&self.0);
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
