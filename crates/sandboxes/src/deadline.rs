//! `on_deadline: pause`: the deadline stops a sandbox's clock in place of ending it, and a wake gives it another term.

use std::sync::Arc;

use sandlot_accounts::Account;
use sandlot_api::ErrorKind;
use sandlot_api::sandboxes::{OnDeadline, PauseReason};
use sandlot_core::clock::{self, Millis, SECOND};
use sandlot_core::{Error, Result};

use crate::{LiveSandbox, Sandboxes, Spec};

/// How far a deadline is put off when the sandbox's own processes keep it from pausing.
const POSTPONEMENT: Millis = 60 * SECOND;

/// Terms have no end, so they cannot go with a limit on the lifetime.
pub(crate) fn check_allowed(spec: &Spec, account: &Account) -> Result<()> {
    match account.limits().max_lifetime_seconds {
        Some(most) if spec.on_deadline == OnDeadline::Pause => Err(Error::forbidden(format!(
            "on_deadline cannot be pause, since the account limits lifetimes (max_lifetime_seconds = {most})"
        ))),
        _ => Ok(()),
    }
}

impl LiveSandbox {
    pub(crate) fn is_due_to_pause(&self) -> bool {
        self.record.borrow().is_due_to_pause(clock::now())
    }
}

impl Sandboxes {
    /// If this fails, the sandbox runs on unbilled and the sweep tries again: ending it would lose the work.
    pub(crate) async fn pause_at_deadline(self: Arc<Self>, live: Arc<LiveSandbox>) -> Result<()> {
        let Ok(transition) = live.begin_transition().await else { return Ok(()) };
        if !live.is_due_to_pause() {
            return Ok(());
        }
        self.stop_moving(&live).await?;
        match self.pause(&live, &transition, PauseReason::Deadline).await {
            // That may last, so the time is billed, or anyone could run for nothing.
            Err(error) if live.is_held_up_by_volume(&error) => {
                tracing::warn!(sandbox = %live.id, %error, "a sandbox's deadline is put off");
                let postponed = self.change(&live, |record| record.postpone(POSTPONEMENT, clock::now())).await;
                if postponed.as_ref().is_err_and(|error| error.kind() == ErrorKind::InsufficientCredits) {
                    return self.pause_by_force(&live, &transition, PauseReason::Deadline).await;
                }
                postponed
            }
            outcome => outcome,
        }
    }

    /// For a call that comes after the deadline but before the sweep, which would then pause the sandbox under it.
    pub(crate) async fn close_overdue_term(self: &Arc<Self>, live: &Arc<LiveSandbox>) {
        // The sweep has other rules for one that only visitors have woken.
        if live.is_due_to_pause() && !live.is_woken_by_visitors() {
            // The call goes on regardless, since it may be the one that makes room for the pause.
            let _ = self.tasks.detach(self.clone().pause_at_deadline(live.clone())).await;
        }
    }
}
