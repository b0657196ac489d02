//! Past the host's capacity a create waits briefly for room, first come first served.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use sandlot_api::ErrorKind;
use sandlot_api::sandboxes::Status;
use sandlot_core::{Error, Result};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::{Plan, Sandboxes};

/// The kernel does not say when memory comes free.
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Room on the host for some sandboxes, until dropped. Keep it until they are in the registry.
pub(crate) struct Room(Arc<AtomicUsize>, usize);

impl Room {
    pub fn take(taken: &Arc<AtomicUsize>, count: usize) -> Self {
        taken.fetch_add(count, Ordering::SeqCst);
        Self(taken.clone(), count)
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::SeqCst);
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    /// Held by the create that is first in line.
    front: Mutex<()>,
    /// The sum of every [`Room`].
    promised: Arc<AtomicUsize>,
    refused: AtomicU64,
}

impl Queue {
    /// Waits a moment if `error` says that the host is full and there is time left. Otherwise returns it.
    pub(crate) async fn wait_to_retry(&self, error: Error, deadline: Instant) -> Result<()> {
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

impl Sandboxes {
    /// How many starts have found no room on the host in time, since the server's start.
    pub fn refused_starts(&self) -> u64 {
        self.queue.refused.load(Ordering::Relaxed)
    }

    pub(crate) fn queue_deadline(&self) -> Instant {
        Instant::now() + self.settings.queue_time
    }

    /// Those ahead give up sooner, so the wait for the front is bounded too.
    ///
    /// The last `surplus` of the plans are for other nodes.
    pub(crate) async fn wait_for_room(&self, plans: &[Plan], surplus: usize) -> Result<Room> {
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
                None => self.queue.front.lock().await,
            };
            self.tasks.check_not_shutting_down()?;
            let Err(full) = self.check_room(count) else { return Ok(Room::take(&self.queue.promised, count)) };
            // A large fork must not hold up those that fit.
            kept = (count == 1).then_some(front);
            // Nor must an account that could not use the room.
            if let Some(plan) = plans.first() {
                self.check_account_room(&plan.owner.account, plans.len()).await?;
            }
            self.queue.wait_to_retry(full, deadline).await?;
        }
    }

    /// The node would refuse too, but only after a record, a reservation and perhaps a snapshot.
    pub(crate) fn check_room(&self, count: usize) -> Result<()> {
        let most = self.host.max_sandboxes;
        // In this order, one that moves from the first count to the second meanwhile is not missed.
        let running =
            self.queue.promised.load(Ordering::SeqCst) + self.registry.count(|status| status != Status::Paused);
        if running + count > most {
            return Err(Error::limit(format!(
                "the host runs {running} sandboxes, and {count} more would pass its limit (max_sandboxes = {most})"
            )));
        }
        Ok(self.node.check_room()?)
    }
}
