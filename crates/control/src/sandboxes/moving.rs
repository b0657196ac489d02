//! A sandbox leaving its node: paused onto the shelf, and then given up for any node to take.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use sandlot_api::ErrorKind;
use sandlot_api::sandboxes::{EndReason, PauseReason, Status};

use super::Live;
use super::live::Turn;
use super::record::Ending;
use crate::cluster::Member;
use crate::{Control, Result, images, store};

/// How long a drain waits for a moment in which a sandbox has no call.
const QUIET_WAIT: Duration = Duration::from_secs(20);
/// Then new calls are held, and those in progress get this long.
const LAST_WAIT: Duration = Duration::from_secs(3);

impl Control {
    /// Whether [`Self::relocate`] has work with the sandbox.
    pub(super) fn is_unsettled(&self, live: &Live) -> bool {
        let Some(member) = &self.cluster else { return false };
        match live.status() {
            Status::Paused => {
                member.is_cordoned() || live.wakes.load(Ordering::SeqCst) || live.is_unshelved.load(Ordering::SeqCst)
            }
            // A build cannot go on elsewhere, so it gets to finish.
            Status::Running => member.is_cordoned() && !images::is_build(&live.id),
            _ => false,
        }
    }

    pub(super) async fn relocate(self: Arc<Self>, live: Arc<Live>) -> Result<()> {
        let Some(member) = &self.cluster else { return Ok(()) };
        if member.is_cordoned() {
            return self.drain(member, &live).await;
        } else if !live.wakes.load(Ordering::SeqCst) {
            let Ok(turn) = live.transition().await else { return Ok(()) };
            return self.shelve_pause(&live, &turn).await;
        }
        let woken = match self.check_room(1) {
            Ok(()) => self.wake(&live).await.map(drop),
            full => full,
        };
        match woken.as_ref().map_err(crate::Error::kind) {
            Err(ErrorKind::RateLimited) if self.pass_on_if_unused(&live).await => return Ok(()),
            Err(ErrorKind::RateLimited | ErrorKind::ServiceUnavailable) => {}
            // Trying again would not help. Its next call tries, and is told what is wrong.
            _ => live.wakes.store(false, Ordering::SeqCst),
        }
        woken
    }

    async fn drain(self: &Arc<Self>, member: &Member, live: &Arc<Live>) -> Result<()> {
        self.closing.run_until_cancelled(live.doorway.wait_until_empty(QUIET_WAIT)).await;
        let _permit = member.moves.acquire().await;
        if !member.is_cordoned() || self.closing.is_cancelled() {
            return Ok(());
        }
        let Some(_shut) = live.doorway.shut() else { return Ok(()) };
        live.doorway.wait_until_empty(LAST_WAIT).await;
        let Ok(turn) = live.transition().await else { return Ok(()) };
        self.pass_on(live, &turn).await
    }

    /// Gives up a paused sandbox, unless anything is being done with it. Tells whether it has gone.
    pub(super) async fn pass_on_if_unused(self: &Arc<Self>, live: &Arc<Live>) -> bool {
        let (control, live) = (self.clone(), live.clone());
        let passed = self.detach(async move {
            let (Some(_shut), Some(turn)) = (live.doorway.shut(), live.try_transition()) else { return Ok(false) };
            if !live.doorway.is_empty() || live.status() != Status::Paused {
                return Ok(false);
            }
            control.pass_on(&live, &turn).await.map(|()| true)
        });
        passed.await.unwrap_or(false)
    }

    /// Pauses the sandbox and, in a cluster, gives it up. One that was running is woken by another node.
    pub(super) async fn pass_on(self: &Arc<Self>, live: &Arc<Live>, turn: &Turn) -> Result<()> {
        let Some(member) = &self.cluster else { return self.pause(live, turn, PauseReason::Server).await };
        live.wakes.fetch_or(live.status() == Status::Running, Ordering::SeqCst);
        let paused = self.pause(live, turn, PauseReason::Server).await;
        live.wakes.fetch_and(self.holding_snapshot(live).is_some(), Ordering::SeqCst);
        paused?;
        let writing = live.writing.lock().await;
        live.check_alive()?;
        let free = store::query("UPDATE sandboxes SET node = NULL, wakes = $3 WHERE id = $1 AND node = $2");
        let free = free.bind(live.id.as_str()).bind(member.name()).bind(live.wakes.load(Ordering::SeqCst));
        free.execute(self.store.writer()).await?;
        live.leave();
        drop(writing);
        self.see_off(live).await;
        tracing::info!(sandbox = %live.id, "sandbox given up for another node");
        Ok(())
    }

    /// A caller's pause outranks the wish to wake that a move left.
    pub(super) async fn let_sleep(&self, live: &Live) -> Result<()> {
        if live.wakes.load(Ordering::SeqCst) {
            let clear = store::query("UPDATE sandboxes SET wakes = FALSE WHERE id = $1").bind(live.id.as_str());
            clear.execute(self.store.writer()).await?;
            live.wakes.store(false, Ordering::SeqCst);
        }
        Ok(())
    }

    /// Puts the snapshot of a paused sandbox on the shelf, if it is not there yet.
    pub(super) async fn shelve_pause(&self, live: &Live, _turn: &Turn) -> Result<()> {
        if live.is_unshelved.load(Ordering::SeqCst) {
            if let Some(snapshot) = self.holding_snapshot(live) {
                let shelved = self.shelve_snapshot(&snapshot).await;
                live.check_alive()?;
                shelved.map_err(|error| error.context("the sandbox is paused, but so far only its own node has it"))?;
            }
            live.is_unshelved.store(false, Ordering::SeqCst);
        }
        Ok(())
    }

    /// Removes what is left here of the sandboxes that were taken from this node while it was cut off.
    pub(crate) async fn drop_forfeited(self: &Arc<Self>, member: &Member) -> Result<()> {
        let all = self.sandboxes.all();
        let taken = store::query_scalar(
            "SELECT id FROM sandboxes WHERE id = ANY(string_to_array($1, ' ')) AND node IS DISTINCT FROM $2",
        );
        let ids = all.iter().map(|live| live.id.as_str()).collect::<Vec<_>>().join(" ");
        let taken: Vec<String> = taken.bind(ids).bind(member.name()).fetch_all(self.store.reader()).await?;
        self.drop_all(all.into_iter().filter(|live| taken.iter().any(|id| id == live.id.as_str())).collect()).await
    }

    /// Leaves their records alone.
    pub(crate) async fn drop_all(self: &Arc<Self>, taken: Vec<Arc<Live>>) -> Result<()> {
        taken.iter().for_each(|live| live.leave());
        for live in &taken {
            self.node.destroy(&live.node_id).await?;
            if let Some(snapshot) = live.record().pause_snapshot {
                let control = self.clone();
                self.operations.spawn(async move { control.discard_snapshot(&snapshot).await });
            }
            self.see_off(live).await;
            tracing::warn!(sandbox = %live.id, "dropped a sandbox that was taken while this node was cut off");
        }
        Ok(())
    }

    async fn see_off(self: &Arc<Self>, live: &Arc<Live>) {
        for hooks in self.hooks() {
            hooks.departed(self, live).await;
        }
        self.sandboxes.remove(live);
    }
}

impl Live {
    /// For the tasks that work on it here, that is its end. None of them may write about it any more.
    fn leave(&self) {
        self.left.cancel();
        let _ = self.ending.set(Ending::now(EndReason::NodeLost));
    }
}
