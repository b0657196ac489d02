//! A roll-back brings back the commands that ran when its snapshot was taken, also those that have ended since.

use std::sync::Arc;
use std::time::Duration;

use sandlot_node::guest::{self, Exit, FailureKind, Guest, Read};

use super::Executions;
use super::run::Run;
use super::runs::MAX_RUNNING_PER_SANDBOX;
use sandlot_core::Result;
use sandlot_core::clock::{Millis, SECOND};
use sandlot_sandboxes::LiveSandbox;

/// A command that was starting as the snapshot began is in it, with a start a little later.
const START_SLACK: Millis = 60 * SECOND;
/// For the records of commands that have just ended.
const STORE_WAIT: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(10);
/// Reading from here gives the state and no output.
const PAST_THE_END: u64 = i64::MAX.unsigned_abs();

impl Executions {
    /// For a sandbox that was just rolled back to a snapshot of its own from `taken_at`.
    pub(crate) async fn reopen_after_roll_back(
        self: &Arc<Self>,
        live: &Arc<LiveSandbox>,
        taken_at: Millis,
    ) -> Result<()> {
        let _ = tokio::time::timeout(STORE_WAIT, async {
            while self.runs.of_sandbox(&live.id).iter().any(|run| !run.is_running()) {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        })
        .await;
        let most = 2 * MAX_RUNNING_PER_SANDBOX as i64;
        for ended in self.table.running_at(&live.id, taken_at, taken_at + START_SLACK, most).await? {
            if self.has_undone_end(live, &ended).await?
                && let Some(run) = self.table.reopen(&ended.info.id).await?
            {
                self.follow_again(live.clone(), run);
            }
        }
        Ok(())
    }

    /// Whether the guest holds the command, and not with the end that is on record.
    async fn has_undone_end(self: &Arc<Self>, live: &Arc<LiveSandbox>, run: &Run) -> Result<bool> {
        let (guest, recorded) = (self.sandboxes.wake(live).await?.guest, run.summary());
        let state_only = Read { stdout: PAST_THE_END, stderr: PAST_THE_END, ..Read::default() };
        let look = |guest: Guest| async move {
            match guest.output(&run.guest_id(), state_only).await {
                Err(guest::Error::Refused(failure)) if failure.kind == FailureKind::NotFound => Ok(None),
                output => output.map(Some),
            }
        };
        let is_recorded =
            |exit: Exit| (Some(exit.code), exit.duration_ms) == (recorded.exit_code, recorded.duration_ms);
        Ok(self
            .sandboxes
            .call_guest(live, guest, look)
            .await?
            .is_some_and(|output| !output.exit.is_some_and(is_recorded)))
    }
}
