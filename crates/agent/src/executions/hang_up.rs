//! Ending a command as a lost connection would.

use std::sync::Arc;

use rustix::process::{Signal, kill_process_group};
use sandlot_protocol::ssh::HangUp;

use super::{Executions, Phase};
use crate::error::Result;

pub async fn hang_up(executions: Arc<Executions>, HangUp { id }: HangUp) -> Result<()> {
    let execution = executions.get(&id)?;
    let _ = execution.state.subscribe().wait_for(|state| !matches!(state.phase, Phase::Starting)).await;
    execution.drop_follower();
    execution.input.lock().take();
    if let (false, Some(started)) = (execution.state.borrow().phase.is_over(), execution.started.get()) {
        // A stopped process acts on the first signal only after the second. Either fails only if all have exited.
        for signal in [Signal::HUP, Signal::CONT] {
            let _ = kill_process_group(started.pid, signal);
        }
    }
    Ok(())
}
