//! Connections from the gateway straight to a guest's servers.
//!
//! On gVisor the hop through the agent costs more than the server's own work.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::net::TcpStream;

use crate::link::Shortcut;

#[derive(Default)]
pub struct Shortcuts(Mutex<State>);

#[derive(Default)]
struct State {
    open: Vec<Weak<OwnedFd>>,
    barred: bool,
}

impl Shortcuts {
    pub fn add(&self, stream: TcpStream) -> Option<Shortcut> {
        let mut state = self.0.lock();
        if state.barred {
            reset(&stream);
            return None;
        }
        let handle = Arc::new(stream.as_fd().try_clone_to_owned().ok()?);
        state.open.retain(|handle| handle.strong_count() > 0);
        state.open.push(Arc::downgrade(&handle));
        Some(Shortcut { stream, handle })
    }

    /// Barring resets the open ones before it returns, whatever their users are doing.
    pub fn set_barred(&self, barred: bool) {
        let mut state = self.0.lock();
        state.barred = barred;
        if barred {
            state.open.drain(..).filter_map(|handle| handle.upgrade()).for_each(reset);
        }
    }
}

fn reset(connection: impl AsFd) {
    // It fails only for a connection that has ended.
    let _ = rustix::net::connect_unspec(connection);
}
