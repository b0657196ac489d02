//! What the control plane counts, for an operator's monitoring.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use sandlot_api::accounts::Host;
use sandlot_api::sandboxes::EndReason;

use crate::{Caller, Control, Result};

/// The counts are since the server's start.
pub struct Figures {
    pub host: Host,
    /// By end reason.
    pub ended: BTreeMap<String, u64>,
    /// Starts that found no room on the host in time.
    pub refused: u64,
}

#[derive(Default)]
pub(crate) struct Endings(Mutex<BTreeMap<String, u64>>);

impl Endings {
    pub(crate) fn count(&self, reason: EndReason) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(reason.to_string()).or_default() += 1;
    }
}

impl Control {
    pub fn figures(&self, caller: &Caller) -> Result<Figures> {
        let ended = self.endings.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Ok(Figures { host: self.host(caller)?, ended, refused: self.queue.refused() })
    }
}
