//! Past the host's capacity a create waits briefly for room, first come first served.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sandlot_api::ErrorKind;
use sandlot_api::sandboxes::Status;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use crate::{Control, Error, Result};

/// The kernel does not say when memory comes free.
const LOOK_EVERY: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Queue {
    front: Mutex<()>,
    refused: AtomicU64,
}

impl Queue {
    pub(crate) fn refused(&self) -> u64 {
        self.refused.load(Ordering::Relaxed)
    }
}

impl Control {
    /// The room is the caller's until it drops the guard, by when its sandboxes must count as running.
    /// Those ahead give up sooner, so the wait for the front is bounded too.
    pub(super) async fn wait_for_room(&self, count: usize) -> Result<MutexGuard<'_, ()>> {
        if count > self.host.max_sandboxes {
            // No wait would help.
            self.check_room(count)?;
        }
        let deadline = Instant::now() + self.settings.queue_time;
        let front = self.queue.front.lock().await;
        loop {
            self.check_open()?;
            match self.check_room(count) {
                Err(full) if full.kind() == ErrorKind::RateLimited && Instant::now() >= deadline => {
                    self.queue.refused.fetch_add(1, Ordering::Relaxed);
                    return Err(full);
                }
                Err(full) if full.kind() == ErrorKind::RateLimited => sleep(LOOK_EVERY).await,
                verdict => return verdict.map(|()| front),
            }
        }
    }

    /// The node would refuse too, but only after a record, a reservation and perhaps a snapshot.
    fn check_room(&self, count: usize) -> Result<()> {
        let most = self.host.max_sandboxes;
        let running = self.sandboxes.count(|status| status != Status::Paused);
        if running + count > most {
            return Err(Error::limit(format!(
                "the host runs {running} sandboxes, and {count} more would pass its limit (max_sandboxes = {most})"
            )));
        }
        Ok(self.node.check_room()?)
    }
}
