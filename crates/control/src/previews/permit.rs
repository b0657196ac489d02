//! Who may enter a private preview, and until when. Every permit rests on a key: the visitor's own,
//! or the one that made the visitor's link.

use std::time::Duration;

use super::OpenPort;
use crate::{Access, Caller, Control, Result};

/// It keeps the key to itself, so that a link gives no other right of that key.
pub struct Permit(Caller);

impl Permit {
    /// Resolves once the key is revoked or has expired. The visitor's connections must then end.
    pub async fn withdrawn(self) {
        self.0.revoked().await;
    }
}

impl Control {
    pub async fn permit_for_key(&self, caller: Caller, port: &OpenPort) -> Option<Permit> {
        self.live(&caller, &port.sandbox, Access::Work).await.ok()?;
        Some(Permit(caller))
    }

    /// Also tells how much longer the link lasts.
    pub async fn permit_for_link(&self, token: &str, port: &OpenPort) -> Result<Option<(Permit, Duration)>> {
        let Some((key, lifetime)) = port.verify_link(token) else { return Ok(None) };
        Ok(self.holder_of_key(&key).await?.map(|maker| (Permit(maker), lifetime)))
    }
}
