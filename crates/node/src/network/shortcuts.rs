//! Connections from the gateway straight to a guest's servers.
//!
//! On gVisor the hop through the agent costs more than the server's own work.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};

use tokio::net::TcpStream;

use super::lock;
use crate::link::Shortcut;

#[derive(Default)]
pub struct Shortcuts(Mutex<Vec<Weak<OwnedFd>>>);

impl Shortcuts {
    pub fn add(&self, stream: TcpStream) -> io::Result<Shortcut> {
        let handle = Arc::new(stream.as_fd().try_clone_to_owned()?);
        let mut open = lock(&self.0);
        open.retain(|handle| handle.strong_count() > 0);
        open.push(Arc::downgrade(&handle));
        Ok(Shortcut { stream, handle })
    }

    /// The resets are on their way when this returns, whatever the connections' users are doing.
    pub fn reset(&self) {
        for handle in lock(&self.0).drain(..).filter_map(|handle| handle.upgrade()) {
            // It fails only for a connection that has ended.
            let _ = rustix::net::connect_unspec(&*handle);
        }
    }
}
