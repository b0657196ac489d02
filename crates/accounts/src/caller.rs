//! Who is calling, and how far their key reaches.
//!
//! A key reaches a whole account, one project or one sandbox. The account's id is only to be had
//! through methods that refuse a narrower key, so a new feature is closed to those by default.

use std::sync::Arc;
use std::time::Duration;

use sandlot_api::e2b::{E2B_KEY_PREFIX, KEY_PREFIX};
use sandlot_api::{AccountId, ErrorKind, KeyId, ProjectId, SandboxId, accounts as api};
use sandlot_core::{Error, Result, clock, ids};
use sandlot_store::{self as store, FromRow, Row};

use crate::keyring::Key;
use crate::oauth::ACCESS_TOKEN_PREFIX;
use crate::{Account, Accounts};

/// Whose a sandbox or snapshot is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub account: AccountId,
    pub project: ProjectId,
}

impl FromRow for Owner {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self { account: store::id_column(row, "account_id")?, project: store::id_column(row, "project_id")? })
    }
}

/// What a call does to a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Get, commands, files, ports and destroy: all that a key limited to the sandbox may do.
    Work,
    /// The rest, and above all whatever makes it last longer, reach further or multiply.
    Manage,
}

#[derive(Clone)]
pub struct Caller {
    pub(crate) key: Arc<Key>,
    pub(crate) holder: Arc<Account>,
    /// The call is made in the key's name for someone who has shown no credential.
    pub is_visitor: bool,
}

impl Accounts {
    /// Finds the key, and counts the call against its account's request rate.
    pub async fn authenticate(&self, secret: &str) -> Result<Caller> {
        let refuse = |message| Error::new(ErrorKind::Unauthorized, message);
        let mut key = None;
        if let Some(hex) = secret.trim().strip_prefix(E2B_KEY_PREFIX) {
            key = self.keyring.find(&self.store, &ids::digest(format!("{KEY_PREFIX}{hex}"))).await?;
        }
        if key.is_none() {
            key = self.keyring.find(&self.store, &ids::digest(secret.trim())).await?;
        }
        let key = key.ok_or_else(|| match secret.starts_with(ACCESS_TOKEN_PREFIX) {
            true => refuse("an OAuth access token works only at /v1/mcp: this call needs an API key"),
            false => refuse("the key is unknown, expired or revoked: ask this server's admin for one"),
        })?;
        if key.has_expired(clock::now()) {
            return Err(refuse("the key has expired: make another with `sandlot token create`"));
        }
        let holder = self.get(&key.account)?;
        self.count_request(&holder).await?;
        Ok(Caller { key, holder, is_visitor: false })
    }

    /// [`Self::authenticate`] for a caller who has shown a credential that stands for this key.
    pub async fn authenticate_on_behalf_of(&self, id: &KeyId) -> Result<Caller> {
        let caller = self.holder_of_key(id).await?.ok_or_else(key_lapsed)?;
        self.count_request(&caller.holder).await?;
        Ok(caller)
    }

    /// Whoever holds the key with this id, if it is still in force. It proves nothing about the present caller.
    pub async fn holder_of_key(&self, id: &KeyId) -> Result<Option<Caller>> {
        let key = self.keyring.find_by_id(&self.store, id).await?;
        let Some(key) = key.filter(|key| !key.has_expired(clock::now())) else { return Ok(None) };
        Ok(Some(Caller { holder: self.get(&key.account)?, key, is_visitor: false }))
    }
}

impl Caller {
    /// Refuses a key that is limited to one sandbox.
    pub fn account(&self) -> Result<&AccountId> {
        match &self.key.sandbox {
            None => Ok(&self.holder.id),
            Some(id) => Err(Error::forbidden(format!(
                "this key is limited to sandbox {id}, where it allows get, commands, files, ports and destroy"
            ))),
        }
    }

    /// Refuses a key that is limited to one sandbox or project.
    pub fn whole_account(&self) -> Result<&AccountId> {
        let account = self.account()?;
        match &self.key.project {
            None => Ok(account),
            Some(id) => Err(Error::forbidden(format!("this key is limited to project {id}"))),
        }
    }

    /// The key's own project, or else its account's default.
    pub fn project(&self) -> &ProjectId {
        self.only_project().unwrap_or(&self.holder.default_project)
    }

    /// The project that the key is limited to.
    pub fn only_project(&self) -> Option<&ProjectId> {
        self.key.project.as_ref()
    }

    /// The sandbox that the key is limited to.
    pub fn only_sandbox(&self) -> Option<&SandboxId> {
        self.key.sandbox.as_ref()
    }

    pub fn is_admin(&self) -> bool {
        self.key.admin
    }

    pub fn require_admin(&self) -> Result<()> {
        if self.is_admin() { Ok(()) } else { Err(Error::forbidden("this needs an admin key")) }
    }

    /// For work that runs the caller's code as a guest's root.
    pub fn require_root(&self) -> Result<()> {
        self.holder.require_root()
    }

    /// Who answers for a call.
    pub fn identity(&self) -> (&AccountId, &KeyId) {
        (&self.holder.id, &self.key.id)
    }

    pub fn expires_at(&self) -> Option<clock::Millis> {
        self.key.expires_at
    }

    /// Resolves once the key is revoked or has expired, for a stream to end on.
    pub async fn revoked(&self) {
        let left = |end: i64| Duration::from_millis((end - clock::now()).try_into().unwrap_or(0));
        let _ =
            tokio::time::timeout(self.key.expires_at.map_or(Duration::MAX, left), self.key.revoked.cancelled()).await;
    }

    /// Resolves when the key no longer holds, with the error that ends the caller's streams.
    pub async fn cut_off(&self) -> Error {
        self.revoked().await;
        key_lapsed()
    }

    /// Drops `work`, as a hang-up would, when the key no longer holds.
    pub async fn unless_cut_off<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            error = self.cut_off() => Err(error),
            outcome = work => Ok(outcome),
        }
    }

    pub fn key(&self) -> api::Key {
        self.key.view()
    }

    /// Whether the key may know that something of this owner exists.
    pub fn sees(&self, owner: &Owner) -> bool {
        owner.account == self.holder.id && self.only_project().is_none_or(|project| *project == owner.project)
    }

    /// Whether the key may know that the sandbox exists; an error if it may, but lacks this access.
    pub fn reaches(&self, id: &SandboxId, owner: &Owner, access: Access) -> Result<bool> {
        let visible = self.sees(owner) && self.only_sandbox().is_none_or(|only| only == id);
        if visible && access == Access::Manage {
            self.account()?;
        }
        Ok(visible)
    }

    /// Keys with the same reach share their idempotency keys.
    pub(crate) fn scope(&self) -> (&AccountId, Option<&ProjectId>, Option<&SandboxId>) {
        (&self.holder.id, self.only_project(), self.only_sandbox())
    }
}

pub(crate) fn key_lapsed() -> Error {
    Error::new(ErrorKind::Unauthorized, "the key was revoked or has expired")
}
