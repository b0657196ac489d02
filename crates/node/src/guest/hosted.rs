//! The MCP servers that the agent runs.

use std::time::Duration;

use bytes::Bytes;
use sandlot_protocol::hosted::{
    Answer, Batch, Cancel, Greet, Json, Launch, Listen, Poll, ReadLog, ReadToolCalls, Request, START_SECONDS,
    ToolCallPage, WAIT_SECONDS,
};
use tokio::time::{Instant, sleep_until};

use super::{Error, Guest, Result};

const WAIT: Duration = Duration::from_secs(WAIT_SECONDS);
/// Keeps an agent that answers a long poll at once from making its caller spin.
const SHORTEST_FRUITLESS_WAIT: Duration = Duration::from_millis(100);

impl Guest {
    /// Starts a server without waiting for it.
    pub async fn launch_server(&self, server: &Launch) -> Result<()> {
        self.call(&Greet { server: server.clone(), wait: false }).await.map(drop)
    }

    /// What a server answered to `initialize`. Starts it if it never has.
    pub async fn greet_server(&self, server: &Launch) -> Result<Json> {
        let greet = Greet { server: server.clone(), wait: true };
        // Enough polls for the agent to give up first, and to say why.
        for _ in 0..2 * u64::from(START_SECONDS) / WAIT_SECONDS {
            if let (Some(greeting), _) = self.exchange(&greet, Bytes::new(), WAIT).await? {
                return Ok(greeting);
            }
        }
        Err(Error::Unresponsive)
    }

    pub async fn request_of_server(&self, request: &Request) -> Result<Batch> {
        self.wait_for_events(request).await
    }

    pub async fn poll_request(&self, poll: &Poll) -> Result<Batch> {
        self.wait_for_events(poll).await
    }

    pub async fn listen_to_server(&self, listen: &Listen) -> Result<Batch> {
        if listen.from.is_some() { self.wait_for_events(listen).await } else { self.call(listen).await }
    }

    pub async fn answer_server(&self, answer: &Answer) -> Result<()> {
        self.call(answer).await
    }

    pub async fn cancel_request(&self, cancel: &Cancel) -> Result<()> {
        self.call(cancel).await
    }

    pub async fn server_log(&self, name: &str) -> Result<String> {
        self.call(&ReadLog { name: name.into() }).await
    }

    pub async fn tool_calls(&self, from: u64) -> Result<ToolCallPage> {
        self.call(&ReadToolCalls { from }).await
    }

    async fn wait_for_events(&self, call: &impl sandlot_protocol::Call<Reply = Batch>) -> Result<Batch> {
        let asked = Instant::now();
        let (batch, _) = self.exchange(call, Bytes::new(), WAIT).await?;
        if batch.events.is_empty() {
            sleep_until(asked + SHORTEST_FRUITLESS_WAIT).await;
        }
        Ok(batch)
    }
}
