//! Making, listing and revoking keys. A key makes or revokes only keys that it covers: none that
//! outlives it, reaches further, or is an admin's when it is not.

use std::collections::HashMap;
use std::sync::Arc;

use sandlot_api::accounts::{self as api, CreateKey, CreatedKey};
use sandlot_api::{Deleted, KeyId, SandboxId};
use sandlot_core::clock::{self, SECOND};
use sandlot_core::{Error, Result, ids, input};
use sandlot_store::{Store, Transaction};

use crate::caller::key_lapsed;
use crate::keyring::Key;
use crate::{Accounts, Caller, Owner, key_table, lock_account, oauth};

const MAX_KEYS: usize = 1000;
const MAX_TTL_SECONDS: u64 = 10 * 366 * 86_400;

/// Why `holder` may not make or revoke `other`, if it may not.
fn shortfall(holder: &Key, other: &Key) -> Option<&'static str> {
    if other.admin && !holder.admin {
        Some("is an admin key")
    } else if holder.project.is_some() && other.project != holder.project {
        Some("reaches beyond its project")
    } else if holder.expires_at.is_some_and(|end| other.expires_at.is_none_or(|other_end| other_end > end)) {
        Some("outlives it")
    } else {
        None
    }
}

/// Stores a key whose secret is shown to the caller.
pub(crate) async fn issue(
    transaction: &mut Transaction,
    caller: &Caller,
    (key, secret): (Key, String),
) -> Result<CreatedKey> {
    Ok(CreatedKey { details: insert_as_made_by(transaction, caller, key).await?.view(), key: secret })
}

/// The key takes the caller's expiry if it has none.
pub(crate) async fn insert_as_made_by(transaction: &mut Transaction, caller: &Caller, mut key: Key) -> Result<Key> {
    lock_account(transaction, &key.account).await?;
    // The caller was let in before its request had arrived in full, which may be long ago.
    if key_table::find(&mut *transaction, &caller.key.id).await?.is_none() || caller.key.has_expired(clock::now()) {
        return Err(key_lapsed());
    }
    key.created_by = Some(caller.key.id.clone());
    key.expires_at = key.expires_at.or(caller.key.expires_at);
    if let Some(shortfall) = shortfall(&caller.key, &key) {
        return Err(Error::forbidden(format!("a key cannot make one that {shortfall}")));
    }
    if key_table::usable(&mut *transaction, &key.account).await?.len() >= MAX_KEYS {
        return Err(Error::quota(format!("an account may have {MAX_KEYS} keys: revoke some")));
    }
    key_table::insert(transaction, &key).await?;
    Ok(key)
}

impl Accounts {
    /// Whether such a key or access token is stored. It does not say that it is in force.
    pub async fn knows_key(store: &Store, secret: &str) -> Result<bool> {
        let digest = ids::digest(secret.trim());
        Ok(key_table::find_by_digest(store.reader(), &digest).await?.is_some()
            || oauth::table::find_by_access_token(store.reader(), &digest).await?.is_some())
    }

    /// `owner_of` finds a sandbox that the caller may manage, for a key that is limited to one.
    pub async fn create_key<F>(
        &self,
        caller: &Caller,
        request: CreateKey,
        owner_of: impl FnOnce(SandboxId) -> F,
    ) -> Result<CreatedKey>
    where
        F: Future<Output = Result<Owner>>,
    {
        let (mut key, secret) =
            Key::generate(caller.account()?, input::optional_name("name", request.name.as_deref())?);
        let ttl = input::within("ttl_seconds", request.ttl_seconds, 1..=MAX_TTL_SECONDS)?;
        key.expires_at = ttl.map(|seconds| key.created_at + seconds as i64 * SECOND);
        key.admin = request.admin.unwrap_or(false);
        key.project = self.project_filter(caller, request.project_id.as_ref()).await?;
        if let Some(id) = request.sandbox_id {
            let project = owner_of(id.clone()).await?.project;
            if key.project.is_some_and(|named| named != project) {
                return Err(Error::invalid("sandbox_id names a sandbox of another project than project_id"));
            }
            (key.project, key.sandbox) = (Some(project), Some(id));
        }
        if key.admin && key.project.is_some() && caller.is_admin() {
            return Err(Error::invalid("admin cannot go with project_id or sandbox_id"));
        }
        let mut transaction = self.store.begin().await?;
        let created = issue(&mut transaction, caller, (key, secret)).await?;
        self.store.commit_durably(transaction).await?;
        Ok(created)
    }

    pub async fn list_keys(&self, caller: &Caller) -> Result<Vec<api::Key>> {
        let keys = key_table::usable(self.store.reader(), caller.account()?).await?;
        let visible = |key: &&Key| caller.only_project().is_none_or(|only| key.project.as_ref() == Some(only));
        let grants = oauth::table::of_account(self.store.reader(), caller.account()?).await?;
        let mut grants: HashMap<_, _> = grants.into_iter().map(|grant| (grant.key.clone(), grant.view())).collect();
        Ok(keys.iter().filter(visible).map(|key| api::Key { oauth: grants.remove(&key.id), ..key.view() }).collect())
    }

    /// The next call with the key is refused, and its preview links end. Keys that it made stay.
    pub async fn revoke_key(self: &Arc<Self>, caller: &Caller, id: &KeyId) -> Result<Deleted> {
        let account = caller.account()?;
        let is_visible = |key: &Key| {
            key.account == *account && caller.only_project().is_none_or(|only| key.project.as_ref() == Some(only))
        };
        let key = key_table::find(self.store.reader(), id).await?.filter(is_visible);
        let key = key.ok_or_else(|| Error::not_found(format!("there is no key {}", input::quoted(id.as_str()))))?;
        if let Some(shortfall) = shortfall(&caller.key, &key) {
            return Err(Error::forbidden(format!("a key cannot revoke one that {shortfall}")));
        }
        if self.configured_digest.as_ref() == Some(&key.digest) {
            return Err(Error::conflict(
                "the next start would bring this key back: change SANDLOT_ADMIN_KEY and restart the server",
            ));
        }
        self.delete_key(id).await?;
        Ok(Deleted::new("key", id))
    }

    /// Revokes the key on every node, if it still exists.
    pub(crate) async fn delete_key(self: &Arc<Self>, id: &KeyId) -> Result<()> {
        let Some(key) = key_table::find(self.store.reader(), id).await? else { return Ok(()) };
        let accounts = self.clone();
        self.tasks
            .detach(async move {
                let mut transaction = accounts.store.begin().await?;
                lock_account(&mut transaction, &key.account).await?;
                key_table::delete(&mut transaction, &key.id).await?;
                transaction.commit().await?;
                accounts.keyring.forget(|known| known.id == key.id).await;
                accounts.peers.spread_changes().await;
                accounts.store.flush().await
            })
            .await
    }

    /// Deletes expired keys, and drops from memory those whose only sandbox no longer runs here.
    pub async fn forget_spent_keys(&self, is_live: impl Fn(&SandboxId) -> bool) -> Result<()> {
        let now = clock::now();
        key_table::delete_expired(&self.store, now).await?;
        // The key of an ended sandbox can still read it, and is loaded again if it does.
        self.keyring.forget(|key| key.has_expired(now) || key.sandbox.as_ref().is_some_and(|id| !is_live(id))).await;
        Ok(())
    }
}
