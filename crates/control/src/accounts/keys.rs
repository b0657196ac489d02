//! Making, listing and revoking keys. A key makes or revokes only keys that it covers: none that
//! outlives it, reaches further, or is an admin's when it is not.

use std::sync::Arc;

use sandlot_api::accounts::{self as api, CreateKey, CreatedKey};
use sandlot_api::{AccountId, Deleted, KeyId, ProjectId};

use super::keyring::Key;
use crate::clock::{self, SECOND};
use crate::guest_calls::key_lapsed;
use crate::store::{self, Executor, Transaction};
use crate::{Access, Caller, Control, Error, Result, input};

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

/// Leaves out keys that have expired, or whose only sandbox has ended.
async fn usable_keys(executor: impl Executor<'_>, account: &AccountId) -> Result<Vec<Key>> {
    let keys = store::query_as(
        "SELECT k.* FROM api_keys k LEFT JOIN sandboxes s ON s.id = k.sandbox_id
         WHERE k.account_id = $1 AND (k.expires_at IS NULL OR k.expires_at > $2) AND s.ended_at IS NULL
         ORDER BY k.id DESC",
    );
    Ok(keys.bind(account.as_str()).bind(clock::now()).fetch_all(executor).await?)
}

/// Stores `key` as made by the caller, whose expiry it takes if it has none.
pub(super) async fn issue(transaction: &mut Transaction, caller: &Caller, mut key: Key) -> Result<api::Key> {
    // The caller was let in before its request had arrived in full, which may be long ago.
    let stored = store::query("SELECT 1 FROM api_keys WHERE id = $1").bind(caller.key.id.as_str());
    if stored.fetch_optional(&mut *transaction).await?.is_none() || caller.key.has_expired(clock::now()) {
        return Err(key_lapsed());
    }
    key.created_by = Some(caller.key.id.clone());
    key.expires_at = key.expires_at.or(caller.key.expires_at);
    if let Some(shortfall) = shortfall(&caller.key, &key) {
        return Err(Error::forbidden(format!("a key cannot make one that {shortfall}")));
    }
    if usable_keys(&mut *transaction, &key.account).await?.len() >= MAX_KEYS {
        return Err(Error::limit(format!("an account may have {MAX_KEYS} keys: revoke some")));
    }
    key.insert(transaction).await?;
    Ok(key.view())
}

impl Control {
    pub async fn create_key(&self, caller: &Caller, request: CreateKey) -> Result<CreatedKey> {
        let (mut key, secret) =
            Key::generate(caller.account()?, input::optional_name("name", request.name.as_deref())?);
        let ttl = input::within("ttl_seconds", request.ttl_seconds, 1..=MAX_TTL_SECONDS)?;
        key.expires_at = ttl.map(|seconds| key.created_at + seconds as i64 * SECOND);
        key.admin = request.admin.unwrap_or(false);
        key.project = self.project_filter(caller, request.project_id.as_ref()).await?;
        if let Some(id) = request.sandbox_id {
            let project = self.unended_record(caller, &id, Access::Manage).await?.owner.project;
            if key.project.is_some_and(|named| named != project) {
                return Err(Error::invalid("sandbox_id names a sandbox of another project than project_id"));
            }
            (key.project, key.sandbox) = (Some(project), Some(id));
        }
        if key.admin && key.project.is_some() && caller.is_admin() {
            return Err(Error::invalid("admin cannot go with project_id or sandbox_id"));
        }
        let mut transaction = self.store.begin().await?;
        let details = issue(&mut transaction, caller, key).await?;
        self.store.commit_durably(transaction).await?;
        Ok(CreatedKey { details, key: secret })
    }

    pub async fn list_keys(&self, caller: &Caller) -> Result<Vec<api::Key>> {
        let keys = usable_keys(self.store.reader(), caller.account()?).await?;
        let visible = |key: &&Key| caller.only_project().is_none_or(|only| key.project.as_ref() == Some(only));
        Ok(keys.iter().filter(visible).map(Key::view).collect())
    }

    /// The next call with the key is refused, and its preview links end. Keys that it made stay.
    pub async fn revoke_key(self: &Arc<Self>, caller: &Caller, id: &KeyId) -> Result<Deleted> {
        let key: Option<Key> = store::query_as(
            "SELECT * FROM api_keys WHERE id = $1 AND account_id = $2 AND ($3 IS NULL OR project_id = $3)",
        )
        .bind(id.as_str())
        .bind(caller.account()?.as_str())
        .bind(caller.only_project().map(ProjectId::as_str))
        .fetch_optional(self.store.reader())
        .await?;
        let key = key.ok_or_else(|| Error::not_found(format!("there is no key {}", input::quoted(id.as_str()))))?;
        if let Some(shortfall) = shortfall(&caller.key, &key) {
            return Err(Error::forbidden(format!("a key cannot revoke one that {shortfall}")));
        }
        if self.accounts.configured_digest.as_ref() == Some(&key.digest) {
            return Err(Error::conflict(
                "the next start would bring this key back: change SANDLOT_ADMIN_KEY and restart the server",
            ));
        }
        let control = self.clone();
        self.detach(async move {
            store::query("DELETE FROM api_keys WHERE id = $1")
                .bind(key.id.as_str())
                .execute(control.store.writer())
                .await?;
            control.accounts.keyring.forget(|known| known.id == key.id).await;
            control.spread_revision().await;
            control.store.flush().await?;
            Ok(Deleted::new("key", key.id))
        })
        .await
    }

    pub(crate) async fn forget_spent_keys(&self) -> Result<()> {
        let now = clock::now();
        store::query("DELETE FROM api_keys WHERE expires_at <= $1").bind(now).execute(self.store.writer()).await?;
        // The key of an ended sandbox can still read it, and is loaded again if it does.
        let outlived = |key: &Key| key.sandbox.as_ref().is_some_and(|id| self.find_live(id).is_none());
        self.accounts.keyring.forget(|key| key.has_expired(now) || outlived(key)).await;
        Ok(())
    }
}
