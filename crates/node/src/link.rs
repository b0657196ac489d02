//! The way to one guest's agent, as its supervisor hands it out.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use crate::Result;

#[async_trait]
pub trait Link: Send + Sync {
    /// Thaws the guest and waits out a snapshot. Fails with [`crate::Error::NotRunning`] or
    /// [`crate::Error::Ended`] once this guest is gone for good.
    async fn open(&self) -> Result<Lease>;

    fn cpu_wait(&self) -> Option<Duration> {
        None
    }

    /// Fails if the host has killed a part of the guest, which may then misreport how a command ended.
    async fn confirm_intact(&self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
pub trait Dial: Send + Sync {
    /// A new connection to the agent's port.
    async fn dial(&self) -> io::Result<TcpStream>;

    /// A connection straight to a server in the guest, where that is possible and quicker than through the agent.
    async fn shortcut(&self, _port: u16) -> Option<Shortcut> {
        None
    }
}

pub struct Shortcut {
    pub stream: TcpStream,
    /// A second descriptor, with which the network resets the connection for as long as it is held.
    pub handle: Arc<OwnedFd>,
}

/// Keeps the guest thawed. Hold one for a request or a tunnel, not for an idle connection.
#[derive(Clone)]
pub struct Lease {
    pub dialer: Arc<dyn Dial>,
    /// What the agent wants on every request.
    pub token: Arc<str>,
    /// Rises each time the link is severed; connections of another epoch are dead.
    pub epoch: u64,
    /// Fires when this epoch's connections die, which TCP may never report: open the link again.
    pub severed: CancellationToken,
    /// The supervisor counts the clones of this to know whether the guest is in use.
    pub in_use: Arc<()>,
}
