//! The node's client for the agent.
//!
//! Callers never see a snapshot: when the link is severed, the request in flight is sent again on
//! a new connection, which the protocol makes safe. A call fails only if the agent refuses it, the
//! guest is gone, or the agent stays silent.
//!
//! The guest's root can replace the agent, so nothing that it says is trusted: every reply has a
//! size limit and a deadline, and is checked against what was asked.

mod client;
mod error;
mod executions;
mod files;
pub mod hosted;
pub mod interpreter;
pub mod layers;
mod ports;
mod ssh;
mod system;
#[cfg(test)]
mod tests;
mod transfers;
mod volumes;
mod watches;

use std::sync::Arc;
use std::time::Duration;

pub use error::{Error, Result};
pub use executions::{Excerpt, Output};
pub use ports::Tunnel;
pub use sandlot_protocol::executions::{
    Command, ExecutionId, Exit, HEAD_BYTES, MAX_STDIN_BYTES, MAX_WAIT_MS, Outcome, Program, Read, Running, TAIL_BYTES,
    TerminalSize, Until,
};
pub use sandlot_protocol::files::{Entry, EntryKind, Listing, MAX_ENTRIES, Metadata};
pub use sandlot_protocol::link::AGENT_PORT;
pub use sandlot_protocol::system::{Renew, Setup, Status};
pub use sandlot_protocol::watches::{Change, ChangeKind};
pub use sandlot_protocol::{Actor, Failure, FailureKind, Ticket};
pub use transfers::Download;

use crate::link::Link;

/// Commands, files and ports of one running guest. Clones share their connections.
#[derive(Clone)]
pub struct Guest {
    link: Arc<dyn Link>,
    idle: Arc<client::Idle>,
}

impl Guest {
    pub fn new(link: Arc<dyn Link>) -> Self {
        Self { link, idle: Arc::default() }
    }

    /// How long the guest has waited for a CPU that others were using. `None` if the host does not count it.
    pub fn cpu_wait(&self) -> Option<Duration> {
        self.link.cpu_wait()
    }
}
