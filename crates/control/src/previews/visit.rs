//! One request or WebSocket on a preview, from waking the sandbox to its last byte.

use std::sync::Arc;

use sandlot_core::{Error, Result};
use sandlot_node::guest::{self, FailureKind, Guest, Tunnel};
use sandlot_sandboxes::{AwakeSandbox, Sandboxes};
use tokio::sync::OwnedSemaphorePermit;

use super::port::MAX_VISITS;
use super::{OpenPort, Previews};

/// Keeps the sandbox from pausing for idleness.
pub struct Visit {
    sandboxes: Arc<Sandboxes>,
    port: Arc<OpenPort>,
    awake: AwakeSandbox,
    _place: OwnedSemaphorePermit,
}

pub enum Connected {
    Tunnel(Box<Tunnel>),
    NotListening { listening: Vec<u16> },
}

impl Previews {
    /// Wakes the sandbox. Call [`Self::admit`] first.
    pub async fn visit(&self, port: Arc<OpenPort>) -> Result<Visit> {
        let place = port.visits.clone().try_acquire_owned();
        let place =
            place.map_err(|_| Error::limit(format!("the preview is at its limit of {MAX_VISITS} open requests")))?;
        let live = self.sandboxes.find_live(&port.sandbox).ok_or_else(|| Error::not_found("the sandbox has ended"))?;
        Ok(Visit {
            sandboxes: self.sandboxes.clone(),
            port,
            awake: self.sandboxes.wake_for_visitor(&live).await?,
            _place: place,
        })
    }
}

impl Visit {
    pub fn port(&self) -> &OpenPort {
        &self.port
    }

    /// A new connection to the app. HTTP servers expect resets, but an app's own code for an upgraded
    /// connection may die of one, so that always goes through the agent.
    pub async fn connect(&self, is_upgrade: bool) -> Result<Connected> {
        let port = self.port.number;
        let connect = |guest: Guest| async move {
            let dialled = if is_upgrade { guest.connect(port).await } else { guest.connect_directly(port).await };
            match dialled {
                Err(guest::Error::Refused(failure)) if failure.kind == FailureKind::NotListening => {
                    Ok(Connected::NotListening { listening: guest.listening_ports().await? })
                }
                dialled => dialled.map(Box::new).map(Connected::Tunnel),
            }
        };
        self.sandboxes.call_guest(&self.awake.sandbox, self.awake.guest.clone(), connect).await
    }
}
