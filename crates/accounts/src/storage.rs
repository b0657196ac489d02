//! `max_stored_bytes`: what all features together keep on disk for an account.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use futures_util::future::try_join_all;
use sandlot_api::AccountId;
use sandlot_core::{Error, Result};
use sandlot_store::Transaction;

use crate::Accounts;

/// A feature that stores something for accounts.
#[async_trait]
pub trait StorageUser: Send + Sync {
    async fn stored_bytes(&self, account: &AccountId) -> Result<u64>;
}

pub fn over_storage(stored: u64, most: u64) -> Error {
    Error::quota(format!(
        "the account stores {stored} bytes, and this would pass its limit (max_stored_bytes = {most}): \
         destroy sandboxes, delete their files, snapshots, volumes or images, or ask an admin to raise it"
    ))
}

impl Accounts {
    pub fn count_storage_of(&self, feature: &Arc<impl StorageUser + 'static>) {
        self.storage_users.lock().push(Arc::downgrade(feature) as Weak<dyn StorageUser>);
    }

    pub async fn stored_bytes(&self, account: &AccountId) -> Result<u64> {
        let features: Vec<_> = self.storage_users.lock().iter().filter_map(Weak::upgrade).collect();
        Ok(try_join_all(features.iter().map(|feature| feature.stored_bytes(account))).await?.iter().sum())
    }

    /// Refuses to store `adding` more bytes for the account if that would pass its limit.
    pub async fn check_storage(&self, account: &AccountId, adding: u64) -> Result<()> {
        let Some(most) = self.get(account)?.limits().max_stored_bytes else { return Ok(()) };
        let stored = self.stored_bytes(account).await?;
        if stored.saturating_add(adding) <= most { Ok(()) } else { Err(over_storage(stored, most)) }
    }

    /// Take it before a [`Self::check_storage`] whose bytes this transaction records, so that two cannot pass the
    /// limit together.
    pub async fn lock_storage(&self, transaction: &mut Transaction, account: &AccountId) -> Result<()> {
        transaction.lock("storage", account.as_str()).await
    }
}
