//! API keys, and the copies in memory that calls are checked against.
//!
//! A generated secret is 192 random bits, so a plain SHA-256 is enough to keep it from whoever
//! reads the database.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use sandlot_api::{AccountId, KeyId, ProjectId, SandboxId, accounts as api};
use sandlot_core::clock::{self, Millis};
use sandlot_core::{Result, ids};
use sandlot_store::Store;
use tokio_util::sync::CancellationToken;

use crate::key_table;

/// Lets secret scanners and people recognise a key.
const SECRET_PREFIX: &str = "sl_sk_";
const HINT_CHARS: usize = 4;

pub(crate) struct Key {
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
    pub(crate) fn generate(account: &AccountId, name: Option<String>) -> (Self, String) {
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

    pub(crate) fn has_expired(&self, now: Millis) -> bool {
        self.expires_at.is_some_and(|end| end <= now)
    }

    pub(crate) fn view(&self) -> api::Key {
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
            oauth: None,
        }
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
pub(crate) struct Keyring {
    known: Mutex<Known>,
    /// Shared while a key is loaded and exclusive while keys are dropped, so that a load that read
    /// a row before its revocation cannot bring the key back after it.
    loading: tokio::sync::RwLock<()>,
}

impl Keyring {
    pub(crate) async fn find(&self, store: &Store, digest: &str) -> Result<Option<Arc<Key>>> {
        if let Some(key) = self.known.lock().by_digest.get(digest) {
            return Ok(Some(key.clone()));
        }
        self.load(key_table::find_by_digest(store.reader(), digest)).await
    }

    pub(crate) async fn find_by_id(&self, store: &Store, id: &KeyId) -> Result<Option<Arc<Key>>> {
        if let Some(key) = self.known.lock().by_id.get(id) {
            return Ok(Some(key.clone()));
        }
        self.load(key_table::find(store.reader(), id)).await
    }

    async fn load(&self, stored: impl Future<Output = Result<Option<Key>>>) -> Result<Option<Arc<Key>>> {
        let _loading = self.loading.read().await;
        Ok(stored.await?.map(|key| {
            let mut known = self.known.lock();
            let key = known.by_digest.entry(key.digest.clone()).or_insert(Arc::new(key)).clone();
            known.by_id.insert(key.id.clone(), key.clone());
            key
        }))
    }

    /// For the account's keys that another node has revoked.
    pub(crate) async fn forget_deleted(&self, store: &Store, account: &AccountId) -> Result<()> {
        // Before the table is read, so that a key that is made and loaded meanwhile is not taken for deleted.
        let mut deleted: HashSet<_> = {
            let _exclusive = self.loading.write().await;
            self.known.lock().by_id.values().filter(|key| key.account == *account).map(|key| key.id.clone()).collect()
        };
        if !deleted.is_empty() {
            for id in key_table::ids_of(store, account).await? {
                deleted.remove(&KeyId::from(id));
            }
            self.forget(|key| deleted.contains(&key.id)).await;
        }
        Ok(())
    }

    /// Drops the copies of matching keys and ends their streams. Delete their rows first.
    pub(crate) async fn forget(&self, matching: impl Fn(&Key) -> bool) {
        let _exclusive = self.loading.write().await;
        let Known { by_digest, by_id } = &mut *self.known.lock();
        for (_, key) in by_digest.extract_if(|_, key| matching(key)) {
            by_id.remove(&key.id);
            key.revoked.cancel();
        }
    }
}
