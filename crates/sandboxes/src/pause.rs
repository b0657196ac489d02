//! Saving and stopping a guest, bringing it back, and replacing it with a snapshot's.
//!
//! A pause stores the id of its snapshot before asking for it. So after a crash the snapshot, if it
//! exists, is the sandbox: it is published only once the guest has stopped answering, and deleted
//! only once the record of a resume is on disk.

use std::sync::Arc;
use std::time::Duration;

use sandlot_accounts::money::Micros;
use sandlot_accounts::{Access, Caller, ledger};
use sandlot_api::sandboxes::{EndReason, PauseReason, Sandbox, Status};
use sandlot_api::{ErrorKind, SandboxId, SnapshotId};
use sandlot_core::clock::{self, Millis};
use sandlot_core::{Error, Result, ids};
use sandlot_node::{Origin, Purpose};

use crate::live::Transition;
use crate::record::Ending;
use crate::{LiveSandbox, Sandboxes, node_snapshot};

pub(crate) const PAUSE_PREFIX: &str = "pause_";
const FLUSH_RETRY: Duration = Duration::from_secs(2);
const KILL_DEADLINE: Duration = Duration::from_secs(30);

impl Sandboxes {
    /// Stops the clock, also of a sandbox that is paused already. Asking again changes nothing.
    pub async fn pause_sandbox(self: &Arc<Self>, caller: &Caller, id: &SandboxId) -> Result<Sandbox> {
        let (sandboxes, live) = (self.clone(), self.live(caller, id, Access::Manage).await?);
        self.tasks
            .detach(async move {
                let transition = live.begin_transition().await?;
                live.note_owners_call();
                sandboxes.stop_moving(&live).await?;
                sandboxes.pause(&live, &transition, PauseReason::Requested).await?;
                Ok(live.record().view(&sandboxes.host))
            })
            .await
    }

    pub async fn resume_sandbox(self: &Arc<Self>, caller: &Caller, id: &SandboxId) -> Result<Sandbox> {
        let live = self.live(caller, id, Access::Manage).await?;
        live.note_owners_call();
        let awake = self.wake(&live).await?;
        Ok(awake.sandbox.record().view(&self.host))
    }

    pub(crate) fn keep_paused(&self) -> Millis {
        clock::millis(self.settings.keep_paused)
    }

    /// In a cluster, it returns once another node could resume the sandbox.
    pub(crate) async fn pause(
        self: &Arc<Self>,
        live: &Arc<LiveSandbox>,
        transition: &Transition,
        reason: PauseReason,
    ) -> Result<()> {
        if live.status() != Status::Paused {
            let _room = self.room_to_pause(live, reason).await?;
            live.update_state(|state| state.needs_sharing = true);
            self.save_and_stop(live, reason).await?;
            self.charge_overdraft(live);
        } else if stops_clock(reason) && live.record.borrow().clock_stopped_at.is_none() {
            self.change(live, |record| record.stop_clock(clock::now(), self.keep_paused(), reason)).await?;
        }
        // Otherwise a power cut could bring the deadline back.
        if stops_clock(reason) {
            self.store.flush().await?;
        }
        self.share_pause(live, transition).await
    }

    /// For a pause whose failure could cost the whole sandbox, or let it pass a limit. If processes are in its way,
    /// they are killed.
    pub(crate) async fn pause_by_force(
        self: &Arc<Self>,
        live: &Arc<LiveSandbox>,
        transition: &Transition,
        reason: PauseReason,
    ) -> Result<()> {
        match self.pause(live, transition, reason).await {
            Err(error) if live.is_held_up_by_volume(&error) => {
                let guest = self.node.guest(&live.node_id)?;
                let killed = tokio::time::timeout(KILL_DEADLINE, guest.kill_holders_of_deleted_files()).await;
                let Ok(Ok(killed @ 1..)) = killed else { return Err(error) };
                tracing::warn!(sandbox = %live.id, killed, "killed the processes that kept a sandbox from pausing");
                self.pause(live, transition, reason).await
            }
            outcome => outcome,
        }
    }

    async fn record_pause(&self, live: &Arc<LiveSandbox>, bytes: u64, reason: PauseReason) -> Result<()> {
        let (now, disk_bytes) = (clock::now(), live.disk_bytes());
        self.change(live, |record| {
            record.disk_bytes = disk_bytes;
            record.pause(now, bytes, reason)?;
            if stops_clock(reason) { record.stop_clock(now, self.keep_paused(), reason) } else { Ok(()) }
        })
        .await
    }

    /// If this fails, the sandbox still runs.
    async fn save_and_stop(self: &Arc<Self>, live: &Arc<LiveSandbox>, reason: PauseReason) -> Result<()> {
        // An earlier try did all but record it.
        if let Some(held) = self.holding_snapshot(live)
            && self.node.inventory().snapshots.contains(&node_snapshot(&held))
        {
            return self.record_pause(live, self.measure_snapshot(&held), reason).await;
        }
        self.node.guest(&live.node_id).map_err(|error| live.explain(error))?;
        for observer in self.observers() {
            observer.pausing(live).await;
            observer.guest_stopping(live).await;
        }
        let snapshot: SnapshotId = ids::random(PAUSE_PREFIX);
        let intend = |intent| {
            self.change(live, |record| {
                record.pause_snapshot = intent;
                Ok(())
            })
        };
        intend(Some(snapshot.clone())).await?;
        let taken = async {
            self.store.flush().await?;
            let taken = self.node.snapshot(&live.node_id, &node_snapshot(&snapshot), Purpose::Pause).await;
            taken.map_err(|error| live.explain(error))
        };
        let taken = match taken.await {
            Ok(taken) => taken,
            Err(error) => {
                // An intent that stays is harmless: without its snapshot it is ignored.
                let _ = intend(None).await;
                return Err(error);
            }
        };
        // If only this write fails, the intent is on record and the next call resumes from it.
        let paused = self.record_pause(live, taken.bytes, reason).await;
        if live.check_alive().is_err() {
            self.discard_snapshot(&snapshot).await;
        }
        paused
    }

    /// Resumes the sandbox if it is paused, and gives the transition back. If this fails, it stays paused.
    pub(crate) async fn resumed(
        self: &Arc<Self>,
        live: &Arc<LiveSandbox>,
        transition: Transition,
    ) -> Result<Transition> {
        let Some(snapshot) = self.holding_snapshot(live) else { return Ok(transition) };
        self.replace_guest(live, transition, Origin::Snapshot { id: node_snapshot(&snapshot), processes: true }).await
    }

    /// The snapshot that holds the sandbox's guest, if none runs. The caller is in a transition.
    pub(crate) fn holding_snapshot(&self, live: &LiveSandbox) -> Option<SnapshotId> {
        let (status, snapshot) = {
            let record = live.record.borrow();
            (record.status, record.pause_snapshot.clone())
        };
        snapshot.filter(|_| status == Status::Paused || self.node.guest(&live.node_id).is_err())
    }

    /// Rolls a running or paused sandbox back to an origin that has its image and size.
    pub async fn restore_from(self: &Arc<Self>, live: &Arc<LiveSandbox>, origin: Origin) -> Result<()> {
        self.replace_guest(live, live.begin_transition().await?, origin).await.map(drop)
    }

    async fn replace_guest(
        self: &Arc<Self>,
        live: &Arc<LiveSandbox>,
        transition: Transition,
        origin: Origin,
    ) -> Result<Transition> {
        self.tasks.check_not_shutting_down()?;
        let (sandboxes, live) = (self.clone(), live.clone());
        self.tasks
            .detach(async move {
                let credit = sandboxes.credit_to_resume(&live).await?;
                let disk = sandboxes.disk_watch_for_start(&live).await?;
                let held = sandboxes.holding_snapshot(&live);
                if held.is_none() {
                    for observer in sandboxes.observers() {
                        observer.guest_stopping(&live).await;
                    }
                }
                if let Err(error) = sandboxes.start_again(&live, origin, credit).await {
                    // A guest that no record accounts for must not run. One that replaced a running guest is accounted for.
                    if held.is_some() || live.check_alive().is_err() {
                        sandboxes.discard_guest(&live).await;
                    }
                    if let Some(held) = held
                        && !sandboxes.node.inventory().snapshots.contains(&node_snapshot(&held))
                        && !sandboxes.peers.copies().is_shared(&node_snapshot(&held)).await?
                    {
                        sandboxes.end_or_log(&live, Ending::snapshot_lost()).await;
                        live.check_alive()?;
                    }
                    return Err(error);
                }
                *live.disk_watch.lock() = disk;
                live.update_state(|state| state.is_moving = false);
                if let Some(snapshot) = held {
                    if let Err(error) = sandboxes.store.flush().await {
                        sandboxes.tasks.spawn(sandboxes.clone().discard_once_flushed(snapshot));
                        return Err(error);
                    }
                    sandboxes.discard_snapshot(&snapshot).await;
                }
                Ok(transition)
            })
            .await
    }

    /// Until the record of the resume is on disk, a power cut would need the snapshot again.
    async fn discard_once_flushed(self: Arc<Self>, snapshot: SnapshotId) {
        while self.tasks.sleep(FLUSH_RETRY).await {
            if self.store.flush().await.is_ok() {
                return self.discard_snapshot(&snapshot).await;
            }
        }
    }

    /// The account's credit, if the sandbox must reserve some again. A refusal comes before any guest has run.
    async fn credit_to_resume(&self, live: &LiveSandbox) -> Result<Micros> {
        let mut record = live.record();
        if record.clock_stopped_at.is_none() {
            return Ok(0);
        }
        let (credit, reserved) =
            (ledger::balance(self.store.reader(), &live.owner.account).await?, record.meter.reserved);
        record.restart_clock(clock::now(), credit);
        let covered = ledger::check_covers(credit, record.meter.reserved - reserved);
        covered.map(|()| credit).map_err(|error| error.context("the sandbox stays paused"))
    }

    async fn start_again(&self, live: &Arc<LiveSandbox>, origin: Origin, credit: Micros) -> Result<()> {
        let started = self.start_guest(live, origin).await?;
        self.change(live, |record| {
            // One VMM may have booted the disk that another saved.
            self.host.backend.clone_into(&mut record.backend);
            if record.status == Status::Paused {
                let now = clock::now();
                record.restart_clock(now, credit);
                return record.run(now, started.memory_lost);
            }
            (record.pause_snapshot, record.memory_lost) = (None, started.memory_lost);
            Ok(())
        })
        .await
    }
}

impl LiveSandbox {
    /// Whether a pause failed as gVisor's does while a process holds a deleted file of a volume.
    pub(crate) fn is_held_up_by_volume(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::Conflict
            && self.status() == Status::Running
            && !self.record().spec.volumes.is_empty()
    }
}

/// Other pauses leave the deadline in force, so that a forgotten sandbox still ends.
fn stops_clock(reason: PauseReason) -> bool {
    matches!(reason, PauseReason::Requested | PauseReason::StorageLimit | PauseReason::Deadline)
}

impl Ending {
    pub(crate) fn snapshot_lost() -> Self {
        Self::now(EndReason::Crashed).with_detail("the snapshot that it was paused into is gone from the host")
    }
}
