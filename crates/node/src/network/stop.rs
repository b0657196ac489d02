//! Why the gateway stopped a connection, a request or a look-up.

use std::io;

use super::log::{LiveEntry, Verdict};
use super::policy::Refusal;
use super::resolver::Unresolved;

#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Cut(Refusal),
    #[error(transparent)]
    Unresolved(#[from] Unresolved),
    #[error(transparent)]
    Failed(#[from] io::Error),
}

impl Stop {
    /// Ends the log entry with this as its reason.
    pub fn log_to(&self, log_entry: &LiveEntry) {
        let verdict = match self {
            Self::Refused(_) => Verdict::Refused,
            Self::Cut(_) => Verdict::Cut,
            Self::Unresolved(_) | Self::Failed(_) => Verdict::Failed,
        };
        log_entry.end_as(verdict, self);
    }
}
