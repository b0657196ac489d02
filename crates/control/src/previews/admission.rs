//! Who may enter a preview, and until when. Entry to a private one always rests on a key: the visitor's own, or the
//! one that made the visitor's link.

use std::time::Duration;

use sandlot_accounts::{Access, Caller};
use sandlot_api::ErrorKind;
use sandlot_core::Result;

use super::{OpenPort, Previews};

/// What a visitor's request has where a credential may be.
pub struct Credentials<'a> {
    /// A link's token, from the URL.
    pub link: Option<&'a str>,
    /// A link's token that a browser has kept.
    pub cookie: Option<&'a str>,
    /// A link's token or a key, from the header that is meant for us.
    pub token: Option<&'a str>,
    /// From headers that may hold one of our keys, or a credential of the app's own.
    pub shared: &'a [Option<&'a str>],
}

pub struct Admission {
    /// For each of [`Credentials::shared`], whether it is one of our keys, which must not reach the guest.
    pub is_our_key: Vec<bool>,
    pub entry: Entry,
}

pub enum Entry {
    Public,
    /// By the link in the URL, which lasts this much longer.
    ByLink(Permit, Duration),
    Private(Permit),
    Refused,
}

/// It keeps the key to itself, so that a link gives no other right of that key.
pub struct Permit(Caller);

impl Permit {
    /// Resolves once the key is revoked or has expired. The visitor's connections must then end.
    pub async fn withdrawn(self) {
        self.0.revoked().await;
    }
}

impl Previews {
    pub async fn admit(&self, port: &OpenPort, credentials: Credentials<'_>) -> Result<Admission> {
        let mut callers = Vec::new();
        for text in credentials.shared {
            callers.push(self.holder_of(*text).await?);
        }
        let is_our_key = callers.iter().map(Option::is_some).collect();
        let entry =
            if port.is_private() { self.enter_private(port, credentials, callers).await? } else { Entry::Public };
        Ok(Admission { is_our_key, entry })
    }

    async fn enter_private(
        &self,
        port: &OpenPort,
        credentials: Credentials<'_>,
        mut callers: Vec<Option<Caller>>,
    ) -> Result<Entry> {
        if let Some((permit, lifetime)) = self.permit_for_link(credentials.link, port).await? {
            return Ok(Entry::ByLink(permit, lifetime));
        }
        for token in [credentials.cookie, credentials.token] {
            if let Some((permit, _)) = self.permit_for_link(token, port).await? {
                return Ok(Entry::Private(permit));
            }
        }
        callers.push(self.holder_of(credentials.token).await?);
        for caller in callers.into_iter().flatten() {
            if self.sandboxes.live(&caller, &port.sandbox, Access::Work).await.is_ok() {
                return Ok(Entry::Private(Permit(caller)));
            }
        }
        Ok(Entry::Refused)
    }

    /// Also returns how much longer the link lasts.
    async fn permit_for_link(&self, token: Option<&str>, port: &OpenPort) -> Result<Option<(Permit, Duration)>> {
        let Some((key, lifetime)) = token.and_then(|token| port.verify_link(token)) else { return Ok(None) };
        Ok(self.accounts.holder_of_key(&key).await?.map(|maker| (Permit(maker), lifetime)))
    }

    /// The caller, if this is one of our keys.
    async fn holder_of(&self, text: Option<&str>) -> Result<Option<Caller>> {
        let Some(text) = text else { return Ok(None) };
        match self.accounts.authenticate(text).await {
            Err(error) if error.kind() == ErrorKind::Unauthorized => Ok(None),
            found => found.map(Some),
        }
    }
}
