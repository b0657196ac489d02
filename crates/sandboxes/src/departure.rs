//! A sandbox leaving its node: paused, shared, and then given up for any node to take.

use std::sync::Arc;
use std::time::Duration;

use sandlot_api::ErrorKind;
use sandlot_api::sandboxes::{PauseReason, Status};
use sandlot_core::{Error, Result};
use tokio::time::timeout;

use crate::live::Transition;
use crate::state::{Claim, State};
use crate::{Kind, LiveSandbox, Sandboxes, node_snapshot, table};

pub(crate) const CONCURRENT_DEPARTURES: usize = 4;
/// How long a drain waits for a moment in which a sandbox has no call.
const QUIET_WAIT: Duration = Duration::from_secs(20);
/// After that, new calls are held, and those in progress get this long.
pub(crate) const LAST_WAIT: Duration = Duration::from_secs(3);

impl LiveSandbox {
    pub(crate) async fn wait_for_calls(&self, patience: Duration) {
        let _ = timeout(patience, self.wait_for_state(|state| !state.has_routed_calls())).await;
    }
}

impl Sandboxes {
    /// Whether [`Self::relocate`] has work with the sandbox.
    pub(crate) fn needs_relocating(&self, live: &LiveSandbox) -> bool {
        match live.status() {
            Status::Paused => {
                let is_parted = self.is_parted_from_volumes(live);
                let state = live.state();
                self.peers.is_cordoned() || is_parted || state.is_moving || state.needs_sharing
            }
            // A build cannot go on elsewhere, so it gets to finish.
            Status::Running => self.peers.is_cordoned() && live.kind != Kind::Build,
            _ => false,
        }
    }

    /// Takes the next step of a move: off a cordoned node, to its volumes, into the bucket, or back to running.
    pub(crate) async fn relocate(self: Arc<Self>, live: Arc<LiveSandbox>) -> Result<()> {
        if self.peers.is_cordoned() {
            return self.drain(&live).await;
        } else if self.is_parted_from_volumes(&live) {
            return self.return_to_volumes(&live).await;
        } else if !live.state().is_moving {
            let Ok(transition) = live.begin_transition().await else { return Ok(()) };
            return self.share_pause(&live, &transition).await;
        }
        let woken = match self.check_room(1) {
            Ok(()) => self.wake(&live).await.map(drop),
            full => full,
        };
        match woken.as_ref().map_err(Error::kind) {
            Err(ErrorKind::RateLimited) if self.hand_over_if_unused(&live).await => return Ok(()),
            Err(ErrorKind::RateLimited | ErrorKind::ServiceUnavailable) => {}
            // Trying again would not help. Its next call tries, and is told what is wrong.
            _ => live.update_state(|state| state.is_moving = false),
        }
        woken
    }

    async fn drain(self: &Arc<Self>, live: &Arc<LiveSandbox>) -> Result<()> {
        let _ = self.tasks.until_shutdown(live.wait_for_calls(QUIET_WAIT)).await;
        let _permit = self.departures.acquire().await;
        if !self.peers.is_cordoned() || self.tasks.is_shutting_down() {
            return Ok(());
        }
        let Some(_departure) = live.try_claim(Claim::Departure) else { return Ok(()) };
        live.wait_for_calls(LAST_WAIT).await;
        let Ok(transition) = live.begin_transition().await else { return Ok(()) };
        self.hand_over(live, &transition).await
    }

    /// Gives up a paused sandbox, unless anything is being done with it. Returns whether it has gone.
    pub(crate) async fn hand_over_if_unused(self: &Arc<Self>, live: &Arc<LiveSandbox>) -> bool {
        if !self.peers.is_cordoned() && self.has_fellow_members(&live.record()) {
            return false;
        }
        let (sandboxes, live) = (self.clone(), live.clone());
        let handed_over = self.tasks.detach(async move {
            let (Some(_departure), Some(transition)) = (live.try_claim(Claim::Departure), live.try_transition()) else {
                return Ok(false);
            };
            if live.state().has_routed_calls() || live.status() != Status::Paused {
                return Ok(false);
            }
            sandboxes.hand_over(&live, &transition).await.map(|()| true)
        });
        handed_over.await.unwrap_or(false)
    }

    /// Pauses the sandbox and, if it is assigned to this node, gives it up. Another node wakes one that was running.
    pub(crate) async fn hand_over(self: &Arc<Self>, live: &Arc<LiveSandbox>, transition: &Transition) -> Result<()> {
        let Some(node) = self.peers.node_name() else {
            return self.pause_by_force(live, transition, PauseReason::Server).await;
        };
        self.pause_to_move(live, transition).await?;
        let writing = live.writing.lock().await;
        live.check_alive()?;
        let is_moving = live.state().is_moving;
        table::unassign(&self.store, &live.id, node, is_moving).await?;
        live.update_state(State::leave);
        drop(writing);
        self.forget(live).await;
        tracing::info!(sandbox = %live.id, "sandbox given up for another node");
        Ok(())
    }

    /// One that was running wakes again by itself, on whichever node then has it.
    pub(crate) async fn pause_to_move(
        self: &Arc<Self>,
        live: &Arc<LiveSandbox>,
        transition: &Transition,
    ) -> Result<()> {
        let was_running = live.status() == Status::Running;
        live.update_state(|state| state.is_moving |= was_running);
        let paused = self.pause_by_force(live, transition, PauseReason::Server).await;
        let is_saved = self.holding_snapshot(live).is_some();
        live.update_state(|state| state.is_moving &= is_saved);
        paused
    }

    /// For a pause that the owner asks for during a move, which must not be undone by the wake that ends the move.
    pub(crate) async fn stop_moving(&self, live: &LiveSandbox) -> Result<()> {
        if live.state().is_moving {
            table::stop_moving(&self.store, &live.id).await?;
            live.update_state(|state| state.is_moving = false);
        }
        Ok(())
    }

    /// Shares the snapshot of a paused sandbox with the other nodes, if that has not been done yet.
    pub(crate) async fn share_pause(&self, live: &LiveSandbox, _transition: &Transition) -> Result<()> {
        if live.state().needs_sharing {
            if let Some(snapshot) = self.holding_snapshot(live) {
                let shared = self.peers.copies().share_snapshot(&node_snapshot(&snapshot)).await;
                live.check_alive()?;
                shared.map_err(|error| error.context("the sandbox is paused, but so far only its own node has it"))?;
            }
            live.update_state(|state| state.needs_sharing = false);
        }
        Ok(())
    }

    /// Removes what is left here of the sandboxes that were taken from this node while it was cut off.
    pub async fn drop_reclaimed(self: &Arc<Self>) -> Result<()> {
        let all = self.registry.all();
        let ids: Vec<_> = all.iter().map(|live| live.id.as_str()).collect();
        let taken = table::not_on(&self.store, self.peers.node_name(), &ids).await?;
        self.drop_all(all.into_iter().filter(|live| taken.contains(&live.id)).collect()).await
    }

    /// Destroys their guests, and leaves their records alone.
    pub async fn drop_all(self: &Arc<Self>, taken: Vec<Arc<LiveSandbox>>) -> Result<()> {
        taken.iter().for_each(|live| live.update_state(State::leave));
        for live in &taken {
            self.node.destroy(&live.node_id).await?;
            if let Some(snapshot) = live.record().pause_snapshot {
                let sandboxes = self.clone();
                self.tasks.spawn(async move { sandboxes.discard_snapshot(&snapshot).await });
            }
            self.forget(live).await;
            tracing::warn!(sandbox = %live.id, "dropped a sandbox that was taken while this node was cut off");
        }
        Ok(())
    }

    pub(crate) async fn forget(&self, live: &Arc<LiveSandbox>) {
        for observer in self.observers() {
            observer.departed(live).await;
        }
        self.registry.remove(live);
    }
}
