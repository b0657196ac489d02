//! A preview request wakes a paused sandbox, but must not undo its owner's pause.
//!
//! An open browser tab polls for ever, and would use up the time that the owner put aside. So a sandbox that
//! only visitors have woken is paused again at its deadline, with that time given back. Visitors then cannot
//! wake it until its owner has, so they cost at most one lifetime's credit.

use std::sync::Arc;

use sandlot_api::sandboxes::PauseReason;
use sandlot_core::{Error, Result, clock};

use crate::state::Visited;
use crate::{AwakeSandbox, LiveSandbox, Sandboxes};

impl LiveSandbox {
    /// A call with a key makes the running time the owner's own again.
    pub(crate) fn note_owners_call(&self) {
        self.set_visited(Visited::No);
        self.note_outside_call();
    }

    fn note_outside_call(&self) {
        if self.state().wakes_members_until.is_some() {
            self.update_state(|state| state.wakes_members_until = None);
        }
    }

    pub(crate) fn is_woken_by_visitors(&self) -> bool {
        matches!(self.state().visited, Visited::Woken(_))
    }

    fn set_visited(&self, visited: Visited) {
        // Every call comes here, and an update wakes all who wait on the state.
        if self.state().visited != visited {
            self.update_state(|state| state.visited = visited);
        }
    }
}

impl Sandboxes {
    pub async fn wake_for_visitor(self: &Arc<Self>, live: &Arc<LiveSandbox>) -> Result<AwakeSandbox> {
        live.note_outside_call();
        self.close_overdue_term(live).await;
        // As a transition, so as not to slip in between the two steps of `pause_after_visitors`.
        let transition = live.begin_transition().await?;
        if live.record.borrow().clock_stopped_at.is_some() {
            if live.is_paused_for_storage() || matches!(live.state().visited, Visited::Spent) {
                return Err(Error::conflict("the sandbox is paused until its owner resumes it"));
            }
            // Time that is given back would pass such a limit.
            let is_limited = self.accounts.get(&live.owner.account)?.limits().max_lifetime_seconds.is_some();
            if let Some(left) = live.record().time_left(clock::now()).filter(|_| !is_limited) {
                live.set_visited(Visited::Woken(left));
            }
        }
        drop(transition);
        self.wake(live).await
    }

    /// In place of its end, which follows if the pause fails.
    pub(crate) async fn pause_after_visitors(self: Arc<Self>, live: Arc<LiveSandbox>) -> Result<()> {
        let Ok(transition) = live.begin_transition().await else { return Ok(()) };
        let Visited::Woken(left) = live.state().visited else { return Ok(()) };
        let paused = self.pause_by_force(&live, &transition, PauseReason::Requested).await;
        paused.inspect_err(|_| live.set_visited(Visited::No))?;
        self.change(&live, |record| {
            record.give_back(left, clock::now(), self.keep_paused());
            Ok(())
        })
        .await?;
        live.set_visited(Visited::Spent);
        Ok(())
    }
}
