//! Tokens for calls that E2B's clients make with no key: on a volume's files, and to upload a build's.
//!
//! A token is the id of the key that fetched it, sealed for one purpose. So nothing is stored, and it ends with its key.

use std::sync::Arc;

use sandlot_accounts::{Accounts, Caller};
use sandlot_api::{ErrorKind, KeyId};
use sandlot_core::{Error, Result};
use sandlot_peers::Peers;
use sandlot_sandboxes::Services;

use super::table::{seal, unseal};

/// What a token allows.
#[derive(Clone, Copy)]
pub enum Grant<'a> {
    /// By its id.
    Volume(&'a str),
    Upload {
        template: &'a str,
        hash: &'a str,
    },
}

impl Grant<'_> {
    fn purpose(self) -> String {
        match self {
            Self::Volume(id) => format!("e2b volume {id}"),
            Self::Upload { template, hash } => format!("e2b upload {template:?} {hash}"),
        }
    }
}

pub struct E2bGrants {
    peers: Arc<dyn Peers>,
    accounts: Arc<Accounts>,
}

impl E2bGrants {
    pub(crate) fn new(services: &Services) -> Self {
        Self { peers: services.peers.clone(), accounts: services.accounts.clone() }
    }

    /// It gives no more than the key may do when it is used.
    pub fn token(&self, caller: &Caller, grant: Grant<'_>) -> Result<String> {
        seal(self.peers.vault(), caller.identity().1.as_str(), &grant.purpose()).map(hex::encode)
    }

    /// The caller has all its key's rights, so use it for `grant` alone.
    pub async fn admit(&self, token: &str, grant: Grant<'_>) -> Result<Caller> {
        let sealed = hex::decode(token).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let key = sealed.and_then(|sealed| unseal(self.peers.vault(), &sealed, &grant.purpose()));
        let key = key.ok_or_else(|| Error::new(ErrorKind::Unauthorized, "the token is missing or wrong"))?;
        self.accounts.authenticate_on_behalf_of(&KeyId::new(key)).await
    }
}
