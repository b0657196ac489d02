//! A running guest, whether or not a sandbox has claimed it yet.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustix::process::Signal;
use tokio::sync::watch;

use crate::disk::WriteLayer;
use crate::gate::Gate;
use crate::guest::{self, Actor, Command, ExecutionId, Guest, Program, Read, Until};
use crate::host::{Cgroup, Process};
use crate::slot::Slot;
use crate::{EndReason, Ending, Error, Resources, Result, steps};

/// An image's shell is not ours, and may never end.
const WARM_MS: u64 = 10_000;
/// The time that a guest is told is as old as the call was slow, and a first call can be very slow.
const CLOCK_SLACK: Duration = Duration::from_millis(250);

pub struct Machine {
    pub slot: Slot,
    pub process: Process,
    pub gate: Arc<Gate>,
    pub guest: Guest,
    /// An adopted guest may be of another backend than the node's.
    pub backend: String,
    pub is_vm: bool,
    pub write_layer: WriteLayer,
    /// Whether it is to stand still until the data disk has room. Its owner carries that out.
    pub held: watch::Sender<bool>,
}

pub fn new_token() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

impl Machine {
    pub fn new(slot: Slot, process: Process, token: &str, backend: String, is_vm: bool) -> Self {
        let gate = Gate::new(slot.network.clone(), token, Some(slot.cgroup.clone()));
        let (write_layer, held) = (WriteLayer::of(&slot.dir, process.id()), watch::Sender::new(false));
        Self { guest: Guest::new(gate.clone()), slot, process, gate, backend, is_vm, write_layer, held }
    }

    /// Makes a copy its own machine: a new token, host name, clock and randomness.
    pub async fn renew(&self, hostname: String, keep_processes: bool, deadline: Duration) -> Result<()> {
        steps::reach("renew guest")?;
        let token = new_token();
        let renew = guest::Renew { token: token.clone(), hostname, keep_processes };
        let began = Instant::now();
        self.while_alive("waking the guest", deadline, self.guest.renew(renew)).await?;
        self.gate.set_token(&token);
        if self.is_vm && began.elapsed() > CLOCK_SLACK {
            self.set_clock(deadline).await;
        }
        Ok(())
    }

    /// A VM's clock stands still while it is stopped. With its own token, a renewal sets only that.
    pub async fn set_clock(&self, deadline: Duration) {
        let renew =
            guest::Renew { token: self.gate.token().to_string(), hostname: String::new(), keep_processes: true };
        let _ = tokio::time::timeout(deadline, Guest::new(self.gate.side_door()).renew(renew)).await;
    }

    /// Runs an empty command, so that the first real one finds the shell's pages mapped and, under
    /// emulation, its code translated. An image without a shell just stays cold.
    pub async fn warm(&self, deadline: Duration) -> Result<()> {
        let id = ExecutionId::new(format!("warm-{}", self.slot.name()));
        // The shell is the image's, and its account may be one that must not get root.
        let nobody = Actor { user: "65534:65534".into(), never_root: true, ..Actor::default() };
        let command = Command { timeout_ms: Some(WARM_MS), ..Command::new(Program::Shell(":".into()), nobody) };
        let read = Read { wait_ms: 2 * WARM_MS, until: Until::Exit, ..Read::default() };
        let run = async {
            match self.guest.start(&id, command, Bytes::new(), read).await {
                Ok(_) | Err(guest::Error::Refused(_)) => Ok(()),
                Err(error) => Err(error),
            }
        };
        self.while_alive("warming the guest", deadline, run).await
    }

    pub async fn while_alive<T>(
        &self,
        doing: &'static str,
        deadline: Duration,
        call: impl Future<Output = Result<T, guest::Error>>,
    ) -> Result<T> {
        tokio::select! {
            answer = call => Ok(answer?),
            () = self.process.exited() => Err(Error::host(doing, self.cause_of_death().detail)),
            () = tokio::time::sleep(deadline) => {
                tracing::warn!(console = self.slot.last_words(), "no answer while {doing}");
                Err(Error::TimedOut(doing))
            }
        }
    }

    /// A failure leaves a guest that does not answer, which its owner then ends.
    pub fn set_frozen(&self, frozen: bool) {
        let outcome = if self.is_vm {
            self.slot.cgroup.set_frozen(frozen)
        } else {
            // The freezer would also interrupt the host processes that gVisor runs programs in, and a current
            // release then takes them for dead. With its kernel stopped, they wait at their next system call.
            self.process.signal(if frozen { Signal::STOP } else { Signal::CONT })
        };
        if let Err(error) = outcome {
            tracing::warn!(%error, slot = self.slot.name());
        }
    }

    /// About the most that a snapshot of it would take on the data disk.
    pub fn snapshot_bytes(&self) -> u64 {
        // A VM's snapshot also copies the memory file that it started from.
        let mapped = self.slot.dir.join("memory").metadata().map_or(0, |file| file.blocks() * 512);
        self.slot.cgroup.private_memory_bytes() + mapped + self.write_layer.bytes()
    }

    pub fn cause_of_death(&self) -> Ending {
        if self.slot.cgroup.ran_out_of_memory() {
            return Ending::out_of_memory(&self.slot.cgroup, self.slot.resources);
        }
        self.ending(EndReason::Crashed, "its guest stopped unexpectedly")
    }

    pub fn ending(&self, reason: EndReason, what: &str) -> Ending {
        let detail = match self.slot.last_words() {
            words if words.is_empty() => what.to_owned(),
            words => format!("{what}; its console says:\n{words}"),
        };
        Ending { reason, detail }
    }
}

impl Ending {
    /// Of a guest in which the host's kernel has killed a process.
    pub(crate) fn out_of_memory(cgroup: &Cgroup, resources: Resources) -> Self {
        let detail = if cgroup.reached_memory_limit() {
            format!("it ran out of memory; its limit is {} MiB", resources.memory_mib)
        } else {
            "the host ran out of memory and killed it; the sandbox was within its own limit".to_owned()
        };
        Self { reason: EndReason::OutOfMemory, detail }
    }
}
