//! Past the host's capacity a create waits briefly for room, first come first served.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use sandlot_api::ErrorKind;
use sandlot_api::sandboxes::Status;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep};

use super::plan::Plan;
use crate::{Control, Error, Result};

/// The kernel does not say when memory comes free.
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// The right to the room that was found. Keep it until the new sandboxes count as running.
pub(super) type Room = OwnedMutexGuard<()>;

#[derive(Default)]
pub(crate) struct Queue {
    front: Arc<Mutex<()>>,
    refused: AtomicU64,
}

impl Queue {
    pub(crate) fn refused(&self) -> u64 {
        self.refused.load(Ordering::Relaxed)
    }

    /// Pauses before another look, unless `error` is final or the time is up.
    pub(super) async fn bear(&self, error: Error, deadline: Instant) -> Result<()> {
        if error.kind() != ErrorKind::RateLimited {
            return Err(error);
        }
        if Instant::now() >= deadline {
            self.refused.fetch_add(1, Ordering::Relaxed);
            return Err(error);
        }
        sleep(LOOK_EVERY).await;
        Ok(())
    }
}

impl Control {
    pub(super) fn queue_deadline(&self) -> Instant {
        Instant::now() + self.settings.queue_time
    }

    /// Those ahead give up sooner, so the wait for the front is bounded too.
    ///
    /// The last `surplus` of the plans are for other nodes.
    pub(super) async fn wait_for_room(&self, plans: &[Plan], surplus: usize) -> Result<Room> {
        let count = plans.len() - surplus;
        if count > self.host.max_sandboxes {
            // No wait would help.
            self.check_room(count)?;
        }
        let deadline = self.queue_deadline();
        let mut kept = None;
        loop {
            let front = match kept.take() {
                Some(front) => front,
                None => self.queue.front.clone().lock_owned().await,
            };
            self.check_open()?;
            let Err(full) = self.check_room(count) else { return Ok(front) };
            // A large fork must not hold up those that fit.
            kept = (count == 1).then_some(front);
            // Nor must an account that could not use the room.
            if let Some(plan) = plans.first() {
                self.check_account_room(&plan.owner.account, plans.len()).await?;
            }
            self.queue.bear(full, deadline).await?;
        }
    }

    /// The node would refuse too, but only after a record, a reservation and perhaps a snapshot.
    pub(super) fn check_room(&self, count: usize) -> Result<()> {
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
