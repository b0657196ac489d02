//! Retries for clean-up, which has no caller who could try again.

use std::time::Duration;

use crate::Result;

const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

/// `attempt` must be safe to repeat from wherever it failed.
pub async fn with_retries<F: Future<Output = Result<()>>>(attempt: impl Fn() -> F) -> Result<()> {
    for pause in PAUSES {
        match attempt().await {
            Ok(()) => return Ok(()),
            Err(error) => tracing::warn!(%error, "clean-up failed; trying again"),
        }
        tokio::time::sleep(pause).await;
    }
    attempt().await
}
