//! The agent's contexts and cells.

use std::time::Duration;

use bytes::Bytes;
pub use sandlot_protocol::Ticket;
pub use sandlot_protocol::interpreter::*;
use tokio::time::{Instant, sleep_until};

use super::{Guest, Result};

const WAIT: Duration = Duration::from_secs(WAIT_SECONDS);
/// Enough for the agent to give up on a kernel first, and to say why.
const START_WAIT: Duration = Duration::from_secs(2 * START_SECONDS);
/// Keeps an agent that answers a long poll at once from making its caller spin.
const SHORTEST_FRUITLESS_WAIT: Duration = Duration::from_millis(100);

impl Guest {
    pub async fn warm_up_interpreter(&self, warm_up: &WarmUp) -> Result<()> {
        self.exchange(warm_up, Bytes::new(), START_WAIT).await.map(drop)
    }

    pub async fn create_context(&self, create: &Create) -> Result<Context> {
        Ok(self.exchange(create, Bytes::new(), START_WAIT).await?.0)
    }

    pub async fn list_contexts(&self) -> Result<Vec<Context>> {
        self.call(&List).await
    }

    pub async fn restart_context(&self, restart: &Restart) -> Result<Context> {
        Ok(self.exchange(restart, Bytes::new(), START_WAIT).await?.0)
    }

    pub async fn delete_context(&self, delete: &Delete) -> Result<()> {
        self.exchange(delete, Bytes::new(), START_WAIT).await.map(drop)
    }

    /// Dropping the future leaves the cell running.
    pub async fn run_cell(&self, run: &Run) -> Result<Progress> {
        self.wait_for_cell(run).await
    }

    pub async fn poll_cell(&self, ticket: Ticket, from: usize) -> Result<Progress> {
        self.wait_for_cell(&Poll { ticket, from }).await
    }

    pub async fn interrupt_cell(&self, ticket: Ticket) -> Result<()> {
        self.call(&Interrupt { ticket }).await
    }

    async fn wait_for_cell(&self, call: &impl sandlot_protocol::Call<Reply = Progress>) -> Result<Progress> {
        let asked = Instant::now();
        let (progress, _) = self.exchange(call, Bytes::new(), WAIT).await?;
        if progress.end.is_some() {
            self.link.confirm_intact().await?;
        } else if progress.events.is_empty() {
            sleep_until(asked + SHORTEST_FRUITLESS_WAIT).await;
        }
        Ok(progress)
    }
}
