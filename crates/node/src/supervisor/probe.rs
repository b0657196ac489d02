//! Asks a guest whether it is alive, and decides when its silence has lasted too long.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::guest::Guest;
use crate::launcher::Launcher;
use crate::machine::Machine;

const RETRY_PAUSE: Duration = Duration::from_millis(500);
const NUDGE_EVERY: Duration = Duration::from_secs(2);
/// How many times `--unresponsive-after` a guest gets that is only slow.
const MAX_PERIODS: usize = 5;

/// What an answer from the agent showed.
pub(super) struct Probed {
    pub no_user_process: bool,
    /// The gate's count when the question was asked.
    pub uses: u64,
}

/// `None` if the guest is to be taken for dead.
pub(super) async fn ask(agent: Guest, machine: Arc<Machine>, launcher: Arc<Launcher>, uses: u64) -> Option<Probed> {
    // QEMU stops by itself at a write that meets a full disk, which may have room again.
    let nudge = async {
        loop {
            sleep(NUDGE_EVERY).await;
            let _ = launcher.resume(&machine).await;
        }
    };
    let answer = async {
        loop {
            match agent.status().await {
                Ok(status) => return Probed { no_user_process: status.user_processes == 0, uses },
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    };
    tokio::select! {
        probed = answer => Some(probed),
        () = patience(&machine, launcher.settings.unresponsive_after) => None,
        never = nudge => never,
    }
}

/// Ending a guest loses its work. So one that is still writing, or that the host starves of CPU, gets more time.
async fn patience(machine: &Machine, period: Duration) {
    let progress = || (machine.write_layer.bytes(), machine.guest.cpu_wait().unwrap_or_default());
    for _ in 0..MAX_PERIODS {
        let (bytes_before, waited_before) = progress();
        sleep(period).await;
        let (bytes, waited) = progress();
        if bytes <= bytes_before && waited.saturating_sub(waited_before) < period / 2 {
            return;
        }
    }
}
