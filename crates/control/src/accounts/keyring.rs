//! Keys as they are stored, and the copies in memory that calls are checked against.
//!
//! A generated secret is 192 random bits, so a plain SHA-256 is enough to keep it from whoever
//! reads the database.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sandlot_api::{AccountId, KeyId, ProjectId, SandboxId, accounts as api};
use tokio_util::sync::CancellationToken;

use crate::clock::{self, Millis};
use crate::store::{self, FromRow, Row, Store, Transaction};
use crate::{Result, ids};

/// Lets secret scanners and people recognise a key.
const SECRET_PREFIX: &str = "sl_sk_";
const HINT_CHARS: usize = 4;

pub(super) struct Key {
    pub id: KeyId,
    pub digest: String,
    pub hint: String,
    pub name: Option<String>,
    pub account: AccountId,
    pub project: Option<ProjectId>,
    pub sandbox: Option<SandboxId>,
    pub admin: bool,
    pub configured: bool,
    pub created_by: Option<KeyId>,
    pub created_at: Millis,
    pub expires_at: Option<Millis>,
    pub revoked: CancellationToken,
}

impl Key {
    /// A key to the whole account that never expires, and its secret.
    pub(super) fn generate(account: &AccountId, name: Option<String>) -> (Self, String) {
        let secret = format!("{SECRET_PREFIX}{}", hex::encode(rand::random::<[u8; 24]>()));
        let key = Self {
            id: ids::ordered(KeyId::PREFIX),
            digest: ids::digest(&secret),
            hint: secret[secret.len() - HINT_CHARS..].to_owned(),
            name,
            account: account.clone(),
            project: None,
            sandbox: None,
            admin: false,
            configured: false,
            created_by: None,
            created_at: clock::now(),
            expires_at: None,
            revoked: CancellationToken::new(),
        };
        (key, secret)
    }

    pub(super) fn has_expired(&self, now: Millis) -> bool {
        self.expires_at.is_some_and(|end| end <= now)
    }

    pub(super) async fn insert(&self, transaction: &mut Transaction) -> Result<()> {
        store::query(
            "INSERT INTO api_keys (id, digest, hint, name, account_id, project_id, sandbox_id, admin, configured,
                                   created_by, created_at, expires_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
        )
        .bind(self.id.as_str())
        .bind(&self.digest)
        .bind(&self.hint)
        .bind(&self.name)
        .bind(self.account.as_str())
        .bind(self.project.as_ref().map(ProjectId::as_str))
        .bind(self.sandbox.as_ref().map(SandboxId::as_str))
        .bind(self.admin)
        .bind(self.configured)
        .bind(self.created_by.as_ref().map(KeyId::as_str))
        .bind(self.created_at)
        .bind(self.expires_at)
        .execute(transaction)
        .await?;
        Ok(())
    }

    pub(super) fn view(&self) -> api::Key {
        api::Key {
            id: self.id.clone(),
            object: "key".to_owned(),
            name: self.name.clone(),
            hint: self.hint.clone(),
            admin: self.admin,
            project_id: self.project.clone(),
            sandbox_id: self.sandbox.clone(),
            created_by: self.created_by.clone(),
            created_at: clock::timestamp(self.created_at),
            expires_at: self.expires_at.map(clock::timestamp),
        }
    }
}

impl FromRow for Key {
    fn from_row(row: &Row) -> sqlx::Result<Self> {
        Ok(Self {
            id: store::id_column(row, "id")?,
            digest: row.try_get("digest")?,
            hint: row.try_get("hint")?,
            name: row.try_get("name")?,
            account: store::id_column(row, "account_id")?,
            project: store::optional_id_column(row, "project_id")?,
            sandbox: store::optional_id_column(row, "sandbox_id")?,
            admin: row.try_get("admin")?,
            configured: row.try_get("configured")?,
            created_by: store::optional_id_column(row, "created_by")?,
            created_at: row.try_get("created_at")?,
            expires_at: row.try_get("expires_at")?,
            revoked: CancellationToken::new(),
        })
    }
}

#[derive(Default)]
struct Known {
    by_digest: HashMap<String, Arc<Key>>,
    by_id: HashMap<KeyId, Arc<Key>>,
}

/// The keys in use. Any other is looked for in the database, which is how a key that
/// the host's root has just recovered works without a restart.
#[derive(Default)]
pub(super) struct Keyring {
    known: Mutex<Known>,
    /// Shared while a key is loaded and exclusive while keys are dropped, so that a load that read
    /// a row before its revocation cannot bring the key back after it.
    loading: tokio::sync::RwLock<()>,
}

impl Keyring {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) async fn find(&self, store: &Store, digest: &str) -> Result<Option<Arc<Key>>> {
        if let Some(key) = self.known().by_digest.get(digest) {
            return Ok(Some(key.clone()));
        }
        self.load(store, "SELECT * FROM api_keys WHERE digest = $1", digest).await
    }

    pub(super) async fn find_by_id(&self, store: &Store, id: &KeyId) -> Result<Option<Arc<Key>>> {
        if let Some(key) = self.known().by_id.get(id) {
            return Ok(Some(key.clone()));
        }
        self.load(store, "SELECT * FROM api_keys WHERE id = $1", id.as_str()).await
    }

    async fn load(&self, store: &Store, query: &'static str, value: &str) -> Result<Option<Arc<Key>>> {
        let _loading = self.loading.read().await;
        let stored: Option<Key> = store::query_as(query).bind(value).fetch_optional(store.reader()).await?;
        Ok(stored.map(|key| {
            let mut known = self.known();
            let key = known.by_digest.entry(key.digest.clone()).or_insert(Arc::new(key)).clone();
            known.by_id.insert(key.id.clone(), key.clone());
            key
        }))
    }

    /// For the keys that another node has revoked.
    pub(super) async fn forget_deleted(&self, store: &Store) -> Result<()> {
        let known: Vec<_> = {
            let _exclusive = self.loading.write().await;
            self.known().by_id.keys().map(KeyId::to_string).collect()
        };
        let deleted = store::query_scalar("SELECT unnest(string_to_array($1, ' ')) EXCEPT SELECT id FROM api_keys");
        let deleted: Vec<String> = deleted.bind(known.join(" ")).fetch_all(store.reader()).await?;
        self.forget(|key| deleted.iter().any(|id| id == key.id.as_str())).await;
        Ok(())
    }

    /// Drops the copies of matching keys and ends their streams. Delete their rows first.
    pub(super) async fn forget(&self, matching: impl Fn(&Key) -> bool) {
        let _exclusive = self.loading.write().await;
        let Known { by_digest, by_id } = &mut *self.known();
        for (_, key) in by_digest.extract_if(|_, key| matching(key)) {
            by_id.remove(&key.id);
            key.revoked.cancel();
        }
    }
}
