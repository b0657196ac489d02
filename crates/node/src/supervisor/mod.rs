//! The one task that changes a running guest.
//!
//! Snapshots come through a bounded mailbox. Destroy has a channel of its own, works in every
//! phase and needs nothing from the guest. Between requests the task watches: it notices the
//! runtime's death, ends a guest that stops answering, freezes one with nothing to do, and holds
//! one while the data disk has no room for it.
//! However it ends, it releases the slot before it reports.

mod phase;
mod probe;

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, timeout};
use tokio_util::sync::CancellationToken;

use self::phase::{Effect, Event, Phase};
use self::probe::Probed;
use crate::guest::Guest;
use crate::launcher::Launcher;
use crate::machine::Machine;
use crate::snapshots::Snapshots;
use crate::{EndReason, Ending, Error, Purpose, Result, SnapshotId, SnapshotInfo, console};

pub const MAILBOX: usize = 16;
const TICK: Duration = Duration::from_millis(500);
/// How often a guest that is busy or runs user processes is asked whether it is alive.
const PROBE_EVERY: Duration = Duration::from_secs(5);
/// For the calls around a snapshot. A guest that stalls them spoils only its own disk or clock.
const AGENT_DEADLINE: Duration = Duration::from_secs(30);

pub struct Save {
    pub id: SnapshotId,
    pub purpose: Purpose,
    pub reply: oneshot::Sender<Result<SnapshotInfo>>,
}

pub struct Supervisor {
    machine: Arc<Machine>,
    launcher: Arc<Launcher>,
    snapshots: Arc<Snapshots>,
    destroy: CancellationToken,
    /// The same agent, for questions that are not a caller's.
    agent: Guest,
    phase: Phase,
}

/// How a guest's life ended.
enum Exit {
    Destroyed,
    Paused(oneshot::Sender<Result<SnapshotInfo>>, SnapshotInfo),
    Died(Ending),
}

impl Supervisor {
    pub fn new(
        machine: Arc<Machine>,
        launcher: Arc<Launcher>,
        snapshots: Arc<Snapshots>,
        destroy: CancellationToken,
    ) -> Self {
        let agent = Guest::new(machine.gate.supervisor_link());
        Self { machine, launcher, snapshots, destroy, agent, phase: Phase::Awake }
    }

    /// `gone` is called once the slot is released, with the reason if the guest died by itself.
    pub async fn run(mut self, mut mailbox: mpsc::Receiver<Save>, gone: impl FnOnce(Option<Ending>)) {
        let exit = self.serve(&mut mailbox).await;
        drop(mailbox);
        self.apply(Event::End);
        let ending = if let Exit::Died(ending) = &exit { Some(ending.clone()) } else { None };
        self.machine.gate.end(ending.clone());
        self.launcher.dispose(&self.machine).await;
        gone(ending);
        if let Exit::Paused(reply, info) = exit {
            let _ = reply.send(Ok(info));
        }
    }

    async fn serve(&mut self, mailbox: &mut mpsc::Receiver<Save>) -> Exit {
        let (machine, destroy) = (self.machine.clone(), self.destroy.clone());
        let mut ticks = tokio::time::interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut probe: Option<BoxFuture<'static, Option<Probed>>> = None;
        let (mut uses_at_tick, mut uses_at_probe, mut probed_at) = (machine.gate.uses(), u64::MAX, Instant::now());
        let mut uncounted = Some(machine.slot.cgroup.clone());
        let mut held = machine.held.subscribe();
        // The disk guard may have asked for a hold before this task began.
        held.mark_changed();
        loop {
            tokio::select! {
                biased;
                () = destroy.cancelled() => return Exit::Destroyed,
                () = machine.process.exited() => return Exit::Died(machine.cause_of_death()),
                () = machine.evicted.cancelled() => return Exit::Died(Ending::host_out_of_memory()),
                Ok(()) = held.changed() => {
                    probe = None;
                    let is_held = *held.borrow_and_update();
                    self.set_held(is_held).await;
                }
                () = machine.gate.wanted() => self.apply(Event::Wanted),
                Some(request) = mailbox.recv() => {
                    probe = None;
                    if let Some(exit) = self.save(request).await {
                        return exit;
                    }
                    held.mark_changed();
                }
                answer = async { if let Some(probe) = &mut probe { probe.await } else { pending().await } } => {
                    (probe, probed_at) = (None, Instant::now());
                    if let Some(reclaim) = machine.traits.reclaim_disk {
                        let dir = machine.slot.dir.clone();
                        tokio::task::spawn_blocking(move || reclaim(&dir));
                    }
                    let Some(Probed { no_user_process, uses }) = answer else { return Exit::Died(self.silence()) };
                    if no_user_process && machine.traits.freeze_when_idle && machine.gate.shut_if_unused_since(uses) {
                        self.apply(Event::Idle);
                    }
                }
                _ = ticks.tick(), if self.phase != Phase::Frozen => {
                    // Under cgroup v1 the host kills one process, which leaves gVisor hanging.
                    if machine.slot.cgroup.ran_out_of_memory() {
                        return Exit::Died(machine.cause_of_death());
                    }
                    if (machine.traits.has_lost_disk)(&machine.slot.dir) {
                        return Exit::Died(machine.ending(EndReason::Crashed, "the process that serves its disk was killed"));
                    }
                    let _ = console::trim(&machine.slot.console());
                    if let Some(cgroup) = uncounted.take() {
                        tokio::task::spawn_blocking(move || cgroup.count_pressure());
                    }
                    // It is exact only if it is read often.
                    machine.guest.cpu_wait();
                    if self.phase == Phase::Held {
                        continue;
                    }
                    let uses = machine.gate.uses();
                    let fell_quiet = uses == uses_at_tick && uses != uses_at_probe && !machine.gate.is_in_use();
                    uses_at_tick = uses;
                    if probe.is_none() && (fell_quiet || probed_at.elapsed() >= PROBE_EVERY) {
                        uses_at_probe = uses;
                        probe = Some(probe::ask(self.agent.clone(), machine.clone(), self.launcher.clone(), uses).boxed());
                    }
                }
            }
        }
    }

    async fn set_held(&mut self, is_held: bool) {
        let was_held = self.phase == Phase::Held;
        self.apply(if is_held { Event::Hold } else { Event::Release });
        if was_held && !is_held {
            if self.machine.traits.stops_on_full_disk {
                // If this fails the guest does not answer, and the next probe tries again.
                let _ = self.launcher.resume(&self.machine).await;
            }
            self.destroy.run_until_cancelled(self.machine.set_clock(AGENT_DEADLINE)).await;
        }
    }

    fn silence(&self) -> Ending {
        let seconds = self.launcher.settings.unresponsive_after.as_secs();
        self.machine.ending(EndReason::Unresponsive, &format!("its guest did not answer for {seconds} s"))
    }

    async fn save(&mut self, Save { id, purpose, reply }: Save) -> Option<Exit> {
        // Checked first, so that a held guest is not thawed for a snapshot that cannot fit.
        if let Err(error) = self.launcher.check_disk_to_save(&self.machine, purpose) {
            let _ = reply.send(Err(error));
            return None;
        }
        let (machine, destroy) = (self.machine.clone(), self.destroy.clone());
        self.apply(Event::Save);
        machine.slot.network.set_shortcuts_barred(true);
        if purpose != Purpose::Fork && machine.traits.disk_boots_alone {
            destroy.run_until_cancelled(timeout(AGENT_DEADLINE, self.agent.flush())).await;
        }
        if purpose == Purpose::Pause {
            // An answer sent after the snapshot would promise something that the snapshot lacks.
            machine.gate.sever();
        }
        if machine.traits.snapshot_drops_connections {
            // gVisor resets what is still open in the middle of its save, which can leave a process's
            // epoll deaf to its other sockets. Reset from outside beforehand, they do no harm.
            machine.slot.network.cut_connections();
        }
        let saved = self.launcher.save(&machine, &self.snapshots, id.as_str(), purpose, &destroy).await;
        if machine.traits.snapshot_drops_connections {
            machine.slot.network.cut_connections();
            machine.gate.sever();
        }
        match saved {
            Ok(info) if purpose == Purpose::Pause => return Some(Exit::Paused(reply, info)),
            Err(_) if destroy.is_cancelled() => drop(reply.send(Err(Error::NotRunning))),
            saved => drop(reply.send(saved)),
        }
        if machine.traits.clock_stops {
            // A pause that failed late has left the guest frozen.
            machine.set_frozen(false);
            destroy.run_until_cancelled(machine.set_clock(AGENT_DEADLINE)).await;
        }
        machine.slot.network.set_shortcuts_barred(false);
        self.apply(Event::Saved);
        None
    }

    fn apply(&mut self, event: Event) {
        let (phase, effects) = self.phase.after(event);
        self.phase = phase;
        for effect in effects {
            match effect {
                Effect::Freeze | Effect::Thaw => self.machine.set_frozen(*effect == Effect::Freeze),
                Effect::ShutGate => self.machine.gate.shut(),
                Effect::HoldGate => self.machine.gate.hold(),
                Effect::OpenGate => self.machine.gate.reopen(),
            }
        }
    }
}
