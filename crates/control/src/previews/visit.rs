//! One request or WebSocket on a preview, from waking the sandbox to its last byte.

use std::sync::Arc;

use sandlot_node::guest::{self, FailureKind, Guest, Tunnel};
use tokio::sync::OwnedSemaphorePermit;

use super::OpenPort;
use super::port::MAX_VISITS;
use crate::{Awake, Control, Error, Result};

/// Keeps the sandbox from pausing for idleness.
pub struct Visit {
    control: Arc<Control>,
    port: Arc<OpenPort>,
    awake: Awake,
    _place: OwnedSemaphorePermit,
}

pub enum Connected {
    Tunnel(Box<Tunnel>),
    NotListening { listening: Vec<u16> },
}

impl Control {
    /// Wakes the sandbox. The door has checked that the visitor may enter.
    pub async fn visit(self: &Arc<Self>, port: Arc<OpenPort>) -> Result<Visit> {
        let place = port.visits.clone().try_acquire_owned();
        let place =
            place.map_err(|_| Error::limit(format!("the preview is at its limit of {MAX_VISITS} open requests")))?;
        let live = self.find_live(&port.sandbox).ok_or_else(|| Error::not_found("the sandbox has ended"))?;
        Ok(Visit { control: self.clone(), port, awake: self.wake_for_visitor(&live).await?, _place: place })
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
        self.control.call_guest(&self.awake.sandbox, self.awake.guest.clone(), connect).await
    }
}
