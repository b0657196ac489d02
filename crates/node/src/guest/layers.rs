//! The changes that a guest made to its image.

use std::time::Duration;

use bytes::Bytes;
use sandlot_protocol::layers::{Changes, MAX_SCAN_MS, Mark};

use super::{Download, Guest, Result};

impl Guest {
    /// Notes the state of the guest's files, as mark 0.
    pub async fn mark_files(&self) -> Result<()> {
        self.exchange(&Mark {}, Bytes::new(), Duration::from_millis(MAX_SCAN_MS)).await.map(drop)
    }

    /// Kills every user process, and gives what changed since a mark as a tar layer. That makes the next mark.
    pub async fn changes_since(&self, mark: u32) -> Result<Download> {
        self.download(Changes { since: mark }).await
    }
}
