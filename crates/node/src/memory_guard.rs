//! Ends the largest guest when the host stays out of memory.
//!
//! The kernel kills only once it can free nothing. Until then it evicts programs' code and reads it in again, which can
//! keep every guest spinning, with no progress, for minutes.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::host::memory;
use crate::launcher::Launcher;
use crate::machine::Machine;

/// This counts the page cache, so below it there is no room for the code that runs.
const FLOOR_MIB: u64 = 32;
const PATIENCE: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Watches for as long as it is polled.
pub async fn watch(launcher: Arc<Launcher>, guests: impl Fn() -> Vec<Arc<Machine>>) {
    let mut had_room_at = Instant::now();
    loop {
        sleep(LOOK_EVERY).await;
        if launcher.slots.memory().available_mib >= FLOOR_MIB || memory::has_free_swap() {
            had_room_at = Instant::now();
        } else if had_room_at.elapsed() >= PATIENCE {
            if let Some(largest) = guests().iter().max_by_key(|guest| guest.slot.cgroup.private_memory_bytes()) {
                tracing::warn!(slot = largest.slot.name(), "the host is out of memory, so its largest guest is ended");
                largest.evicted.cancel();
            }
            had_room_at = Instant::now();
        }
    }
}
