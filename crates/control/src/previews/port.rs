//! One published port, and the links that open it if it is private.
//!
//! A link's token is its expiry, the id of the key that made it, and an HMAC of both under the port's
//! own secret. So nothing is stored for it, it opens no other port, and it dies when the port closes or changes.

use std::sync::Arc;
use std::time::Duration;

use ring::hmac;
use sandlot_api::previews::Preview;
use sandlot_api::{KeyId, SandboxId};
use sandlot_core::clock::{self, Millis};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::PreviewUrls;

/// Requests and WebSockets in progress on one preview.
pub(super) const MAX_VISITS: usize = 1024;

pub struct OpenPort {
    pub(super) name: Arc<str>,
    pub(super) sandbox: SandboxId,
    pub(super) number: u16,
    pub(super) link_secret: Option<String>,
    pub(super) created_at: Millis,
    pub(super) closed: CancellationToken,
    pub(super) visits: Arc<Semaphore>,
}

impl OpenPort {
    pub(super) fn new(sandbox: &SandboxId, number: u16) -> Self {
        Self::from_parts(hex::encode(rand::random::<[u8; 16]>()).into(), sandbox.clone(), number, None, clock::now())
    }

    pub(super) fn with_privacy(&self, private: bool) -> Self {
        let secret = private.then(|| hex::encode(rand::random::<[u8; 32]>()));
        Self::from_parts(self.name.clone(), self.sandbox.clone(), self.number, secret, self.created_at)
    }

    pub(super) fn from_parts(
        name: Arc<str>,
        sandbox: SandboxId,
        number: u16,
        link_secret: Option<String>,
        created_at: Millis,
    ) -> Self {
        let visits = Arc::new(Semaphore::new(MAX_VISITS));
        Self { name, sandbox, number, link_secret, created_at, closed: CancellationToken::new(), visits }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn is_private(&self) -> bool {
        self.link_secret.is_some()
    }

    /// Fires when every connection to it must end.
    pub fn closed(&self) -> &CancellationToken {
        &self.closed
    }

    pub(super) fn sign_link(&self, maker: &KeyId, expires_at: Millis) -> Option<String> {
        let claims = format!("{expires_at:x}.{maker}");
        Some(format!("{claims}.{}", hex::encode(hmac::sign(&self.link_key()?, claims.as_bytes()))))
    }

    /// The key that made the token and the time that it has left, if it is for this port and has not expired.
    pub(super) fn verify_link(&self, token: &str) -> Option<(KeyId, Duration)> {
        let (claims, tag) = token.rsplit_once('.')?;
        hmac::verify(&self.link_key()?, claims.as_bytes(), &hex::decode(tag).ok()?).ok()?;
        let (expires_at, maker) = claims.split_once('.')?;
        let left = u64::try_from(Millis::from_str_radix(expires_at, 16).ok()? - clock::now()).ok()?;
        Some((KeyId::new(maker), Duration::from_millis(left)))
    }

    fn link_key(&self) -> Option<hmac::Key> {
        Some(hmac::Key::new(hmac::HMAC_SHA256, self.link_secret.as_ref()?.as_bytes()))
    }

    pub(super) fn view(&self, urls: &dyn PreviewUrls) -> Preview {
        let created_at = clock::timestamp(self.created_at);
        Preview { port: self.number, url: urls.origin(&self.name), private: self.is_private(), created_at }
    }
}

/// All the ports of one sandbox, for a feature that admits visitors by rules of its own. They share one limit.
pub(crate) struct UnlistedPorts {
    sandbox: SandboxId,
    closed: CancellationToken,
    visits: Arc<Semaphore>,
}

impl UnlistedPorts {
    pub fn new(sandbox: &SandboxId) -> Self {
        Self {
            sandbox: sandbox.clone(),
            closed: CancellationToken::new(),
            visits: Arc::new(Semaphore::new(MAX_VISITS)),
        }
    }

    /// `name` is the first label of its host name.
    pub fn port(&self, name: &str, number: u16) -> OpenPort {
        let (sandbox, closed, visits) = (self.sandbox.clone(), self.closed.clone(), self.visits.clone());
        OpenPort { name: name.into(), sandbox, number, link_secret: None, created_at: clock::now(), closed, visits }
    }
}

impl Drop for UnlistedPorts {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}
