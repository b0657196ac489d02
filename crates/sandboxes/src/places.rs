//! An account's sandboxes against its `max_sandboxes`. Each record that has not ended takes one place.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use sandlot_accounts::lock_account;
use sandlot_api::AccountId;
use sandlot_core::Result;

use crate::{Sandboxes, table};

/// The places of guests that have no record. Only the node that runs one counts it.
#[derive(Default)]
pub(crate) struct HeldPlaces(Mutex<HashMap<AccountId, Arc<()>>>);

/// One of an account's places, until dropped.
pub struct HeldPlace {
    _counted: Arc<()>,
}

impl Sandboxes {
    pub(crate) fn held_places(&self, account: &AccountId) -> u64 {
        self.held_places.0.lock().get(account).map_or(0, |places| Arc::strong_count(places) as u64 - 1)
    }

    /// For a guest that runs an account's code with no record.
    pub async fn hold_place(&self, account: &AccountId) -> Result<HeldPlace> {
        let mut transaction = self.store.begin().await?;
        lock_account(&mut transaction, account).await?;
        let recorded = table::count_unended(&mut transaction, account).await?;
        self.accounts.get(account)?.check_sandbox_count(recorded + self.held_places(account), 1)?;
        Ok(HeldPlace { _counted: self.held_places.0.lock().entry(account.clone()).or_default().clone() })
    }

    /// On every node.
    pub async fn places_in_use(&self, account: &AccountId) -> Result<u64> {
        Ok(table::count_unended(self.store.reader(), account).await? + self.held_places(account))
    }

    /// Whether `count` more sandboxes would be refused now. It reserves nothing.
    pub(crate) async fn check_account_room(&self, account: &AccountId, count: usize) -> Result<()> {
        self.accounts.get(account)?.check_sandbox_count(self.places_in_use(account).await?, count)
    }
}
