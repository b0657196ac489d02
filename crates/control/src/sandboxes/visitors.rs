//! A preview request wakes a paused sandbox, but must not undo its owner's pause.
//!
//! An open browser tab polls for ever, and would use up the time that the owner put aside. So a sandbox that
//! only visitors have woken is paused again at its deadline, with that time given back. Visitors then cannot
//! wake it until its owner has, so they cost at most one lifetime's credit.

use std::sync::{Arc, MutexGuard, PoisonError};

use sandlot_api::sandboxes::PauseReason;

use super::{Awake, Live};
use crate::clock::{self, Millis};
use crate::{Control, Error, Result};

#[derive(Clone, Copy, Default)]
pub(super) enum Visited {
    #[default]
    No,
    /// With the time that it had left.
    Woken(Millis),
    Spent,
}

impl Live {
    /// A call with a key makes the running time the owner's own again.
    pub(super) fn note_owners_call(&self) {
        *self.visited() = Visited::No;
    }

    pub(super) fn is_woken_by_visitors(&self) -> bool {
        matches!(*self.visited(), Visited::Woken(_))
    }

    fn visited(&self) -> MutexGuard<'_, Visited> {
        self.visited.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Control {
    pub(crate) async fn wake_for_visitor(self: &Arc<Self>, live: &Arc<Live>) -> Result<Awake> {
        // Under the turn, so as not to slip in between the two steps of `pause_after_visitors`.
        let turn = live.transition().await?;
        if live.record.borrow().clock_stopped_at.is_some() {
            if live.is_paused_for_storage() || matches!(*live.visited(), Visited::Spent) {
                return Err(Error::conflict("the sandbox is paused until its owner resumes it"));
            }
            // Time that is given back would pass such a limit.
            let is_limited = self.accounts.get(&live.owner.account)?.limits().max_lifetime_seconds.is_some();
            if let Some(left) = live.record().time_left(clock::now()).filter(|_| !is_limited) {
                *live.visited() = Visited::Woken(left);
            }
        }
        drop(turn);
        self.wake(live).await
    }

    /// In place of its end, which follows if the pause fails.
    pub(super) async fn pause_after_visitors(self: Arc<Self>, live: Arc<Live>) -> Result<()> {
        let Ok(turn) = live.transition().await else { return Ok(()) };
        let Visited::Woken(left) = *live.visited() else { return Ok(()) };
        self.pause(&live, &turn, PauseReason::Requested).await.inspect_err(|_| *live.visited() = Visited::No)?;
        self.change(&live, |record| {
            record.give_back(left, clock::now(), self.keep_paused());
            Ok(())
        })
        .await?;
        *live.visited() = Visited::Spent;
        Ok(())
    }
}
