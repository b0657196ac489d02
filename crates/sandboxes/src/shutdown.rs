//! What becomes of the sandboxes when the server stops.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use sandlot_api::sandboxes::EndReason;
use sandlot_core::{Error, Result};

use crate::{LiveSandbox, Sandboxes};

/// How long operations under way get to finish. The next start reconciles any that do not.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnShutdown {
    /// To disk. Each wakes at its first use after the next start; in a cluster, at once on another node.
    #[default]
    Pause,
    /// Running, with no network, for the next start to adopt.
    Keep,
    Destroy,
}

impl OnShutdown {
    fn as_str(self) -> &'static str {
        match self {
            Self::Pause => "pause",
            Self::Keep => "keep",
            Self::Destroy => "destroy",
        }
    }
}

impl fmt::Display for OnShutdown {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

impl FromStr for OnShutdown {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let choice = [Self::Pause, Self::Keep, Self::Destroy].into_iter().find(|choice| choice.as_str() == text);
        choice.ok_or_else(|| Error::invalid("expected pause, keep or destroy"))
    }
}

impl Sandboxes {
    /// Stops the node too. A sandbox that cannot be paused is left running, for the next start to adopt, and the
    /// error names it.
    pub async fn shut_down(self: &Arc<Self>, choice: OnShutdown) -> Result<()> {
        self.tasks.begin_shutdown();
        // Destroying interrupts a sandbox's operations, so it need not wait for them first.
        if choice != OnShutdown::Destroy {
            self.tasks.finish(GRACE).await;
        }
        let leave = |live: Arc<LiveSandbox>| async move {
            let error = self.leave(&live, choice).await.err()?;
            tracing::error!(sandbox = %live.id, %error, "could not {choice} a sandbox at shutdown");
            let state = if self.node.guest(&live.node_id).is_ok() { "is still running" } else { "has stopped" };
            // One that ended by itself meanwhile needed no pause.
            let has_ended = live.record.borrow().end_reason.is_some() && choice != OnShutdown::Destroy;
            (!has_ended).then(|| format!("\n  {} {state}: {error}", live.id))
        };
        let outcomes = stream::iter(self.registry.all()).map(leave).buffer_unordered(self.host.cpus as usize);
        let failures: Vec<String> = outcomes.collect::<Vec<_>>().await.into_iter().flatten().collect();
        if choice == OnShutdown::Destroy {
            self.tasks.finish(GRACE).await;
        }
        self.node.shut_down().await;
        self.peers.leave().await;
        let written = self.note_alive().await.and(self.store.flush().await);
        if let Err(error) = written.and(self.store.confirm_mark().await) {
            tracing::error!(%error, "could not write the database at shutdown");
        }
        // A connection that an unfinished operation holds would keep this waiting.
        let _ = tokio::time::timeout(GRACE, self.store.close()).await;
        if failures.is_empty() {
            return Ok(());
        }
        Err(Error::unavailable(format!(
            "could not {choice} {} of the sandboxes. The next start takes them over, unless the host restarts first:{}",
            failures.len(),
            failures.concat()
        )))
    }

    async fn leave(self: &Arc<Self>, live: &Arc<LiveSandbox>, choice: OnShutdown) -> Result<()> {
        let record = live.record();
        if choice == OnShutdown::Destroy || record.ready_at.is_none() || live.is_ending() {
            self.end(live, EndReason::Shutdown).await
        } else if choice == OnShutdown::Pause {
            self.hand_over(live, &live.begin_transition().await?).await
        } else {
            Ok(())
        }
    }
}
