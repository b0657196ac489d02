//! A running guest, whether or not a sandbox has claimed it yet.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustix::process::Signal;
use sandlot_core::failpoints;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::backend::{self, Freezer, GuestTraits};
use crate::disk::WriteLayer;
use crate::gate::Gate;
use crate::guest::{self, Actor, Command, ExecutionId, Guest, Program, Read, Until};
use crate::host::{Cgroup, Process};
use crate::slot::Slot;
use crate::{EndReason, Ending, Error, Resources, Result};

/// The time limit of the warm-up command. The shell is the image's, and may never end.
const WARM_MS: u64 = 10_000;
/// A renewal carries the time at which it was sent, so after one that took longer than this the clock is set again.
const CLOCK_SLACK: Duration = Duration::from_millis(250);

pub struct Machine {
    pub slot: Slot,
    pub process: Process,
    pub gate: Arc<Gate>,
    pub guest: Guest,
    /// An adopted guest may be of another backend than the node's.
    pub backend: String,
    pub traits: &'static GuestTraits,
    pub write_layer: WriteLayer,
    /// Whether it is to stand still until the data disk has room. Its supervisor carries that out.
    pub held: watch::Sender<bool>,
    /// Fires when it is to end because the host needs its memory. Its supervisor carries that out too.
    pub evicted: CancellationToken,
}

pub fn new_token() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

impl Machine {
    pub fn new(slot: Slot, process: Process, token: &str, backend: String) -> Self {
        let traits = backend::guest_traits(&backend);
        let gate = Gate::new(slot.network.clone(), token, Some(slot.cgroup.clone()));
        let (write_layer, held) = (WriteLayer::of(&slot.dir, process.id(), traits), watch::Sender::new(false));
        let evicted = CancellationToken::new();
        Self { guest: Guest::new(gate.clone()), slot, process, gate, backend, traits, write_layer, held, evicted }
    }

    /// Makes a copy its own machine: a new token, host name, clock and randomness.
    pub async fn renew(&self, hostname: String, keep_processes: bool, deadline: Duration) -> Result<()> {
        failpoints::reach("renew guest")?;
        let token = new_token();
        let renew = guest::Renew { token: token.clone(), hostname, keep_processes };
        let began = Instant::now();
        self.while_alive("waking the guest", deadline, self.guest.renew(renew)).await?;
        self.gate.set_token(&token);
        if began.elapsed() > CLOCK_SLACK {
            self.set_clock(deadline).await;
        }
        Ok(())
    }

    /// Sets the guest's clock after it has stood still. A guest that reads the host's clock is left alone.
    pub async fn set_clock(&self, deadline: Duration) {
        if !self.traits.clock_stops {
            return;
        }
        // A renewal with the token that the guest has already sets only its clock.
        let renew =
            guest::Renew { token: self.gate.token().to_string(), hostname: String::new(), keep_processes: true };
        let _ = tokio::time::timeout(deadline, Guest::new(self.gate.supervisor_link()).renew(renew)).await;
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
                tracing::warn!(console = self.slot.console_excerpt(), "no answer while {doing}");
                Err(Error::TimedOut(doing))
            }
        }
    }

    /// A failure leaves a guest that does not answer, which its supervisor then ends.
    pub fn set_frozen(&self, frozen: bool) {
        let outcome = match self.traits.freezer {
            Freezer::Cgroup => self.slot.cgroup.set_frozen(frozen),
            Freezer::Signal => self.process.signal(if frozen { Signal::STOP } else { Signal::CONT }),
        };
        if let Err(error) = outcome {
            tracing::warn!(%error, slot = self.slot.name());
        }
    }

    /// About the most that a snapshot of it would take on the data disk.
    pub fn snapshot_bytes(&self) -> u64 {
        let memory_file = self.traits.memory_file.and_then(|name| self.slot.dir.join(name).metadata().ok());
        let mapped = memory_file.map_or(0, |file| file.blocks() * 512);
        self.slot.cgroup.private_memory_bytes() + mapped + self.write_layer.bytes()
    }

    pub fn cause_of_death(&self) -> Ending {
        if self.slot.cgroup.ran_out_of_memory() {
            return Ending::out_of_memory(&self.slot.cgroup, self.slot.resources);
        }
        self.ending(EndReason::Crashed, "its guest stopped unexpectedly")
    }

    pub fn ending(&self, reason: EndReason, what: &str) -> Ending {
        let detail = match self.slot.console_excerpt() {
            words if words.is_empty() => what.to_owned(),
            words => format!("{what}; its console says:\n{words}"),
        };
        Ending { reason, detail }
    }
}

impl Ending {
    /// Of a guest in which the host's kernel has killed a process.
    pub(crate) fn out_of_memory(cgroup: &Cgroup, resources: Resources) -> Self {
        if !cgroup.reached_memory_limit() {
            return Self::host_out_of_memory();
        }
        let detail = format!("it ran out of memory; its limit is {} MiB", resources.memory_mib);
        Self { reason: EndReason::OutOfMemory, detail }
    }

    pub(crate) fn host_out_of_memory() -> Self {
        let detail = "the host ran out of memory and killed it; the sandbox was within its own limit".to_owned();
        Self { reason: EndReason::OutOfMemory, detail }
    }
}
