//! Watches on a guest's directories.

use std::time::Duration;

use bytes::Bytes;
use sandlot_protocol::watches::{ReadWatch, StartWatch, StopWatch};
use tokio::time::{Instant, sleep_until};

use super::files::TREE_WAIT;
use super::{Actor, Change, Guest, MAX_WAIT_MS, Result, Ticket};

/// Keeps an agent that answers a long poll at once from making its caller spin.
const SHORTEST_FRUITLESS_WAIT: Duration = Duration::from_millis(100);

impl Guest {
    /// Changes from now on are kept for [`Self::read_watch`].
    pub async fn start_watch(&self, id: Ticket, actor: &Actor, path: &str, recursive: bool) -> Result<()> {
        let start = StartWatch { id, actor: actor.clone(), path: path.into(), recursive };
        self.exchange(&start, Bytes::new(), TREE_WAIT).await.map(drop)
    }

    /// The changes since the last read. The same `ticket` gets the same ones again.
    pub async fn read_watch(&self, id: Ticket, ticket: Ticket, wait_ms: u64) -> Result<Vec<Change>> {
        let (asked, wait) = (Instant::now(), Duration::from_millis(wait_ms.min(MAX_WAIT_MS)));
        let (changes, _) = self.exchange(&ReadWatch { id, ticket, wait_ms }, Bytes::new(), wait).await?;
        if changes.is_empty() {
            sleep_until(asked + wait.min(SHORTEST_FRUITLESS_WAIT)).await;
        }
        Ok(changes)
    }

    pub async fn stop_watch(&self, id: Ticket) -> Result<()> {
        self.call(&StopWatch { id }).await
    }
}
