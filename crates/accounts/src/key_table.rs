//! The table `api_keys`.

use sandlot_api::{AccountId, KeyId, ProjectId, SandboxId};
use sandlot_core::Result;
use sandlot_core::clock::{self, Millis};
use sandlot_store::{self as store, Executor, FromRow, Row, Store, Transaction};
use tokio_util::sync::CancellationToken;

use crate::keyring::Key;

impl FromRow for Key {
    fn from_row(row: &Row) -> Result<Self> {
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

pub(crate) async fn insert(transaction: &mut Transaction, key: &Key) -> Result<()> {
    store::query(
        "INSERT INTO api_keys (id, digest, hint, name, account_id, project_id, sandbox_id, admin, configured,
                                   created_by, created_at, expires_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
    )
    .bind(key.id.as_str())
    .bind(&key.digest)
    .bind(&key.hint)
    .bind(&key.name)
    .bind(key.account.as_str())
    .bind(key.project.as_ref().map(ProjectId::as_str))
    .bind(key.sandbox.as_ref().map(SandboxId::as_str))
    .bind(key.admin)
    .bind(key.configured)
    .bind(key.created_by.as_ref().map(KeyId::as_str))
    .bind(key.created_at)
    .bind(key.expires_at)
    .execute(transaction)
    .await?;
    Ok(())
}

pub(crate) async fn find(executor: impl Executor<'_>, id: &KeyId) -> Result<Option<Key>> {
    store::query_as("SELECT * FROM api_keys WHERE id = $1").bind(id.as_str()).fetch_optional(executor).await
}

pub(crate) async fn find_by_digest(executor: impl Executor<'_>, digest: &str) -> Result<Option<Key>> {
    store::query_as("SELECT * FROM api_keys WHERE digest = $1").bind(digest).fetch_optional(executor).await
}

pub(crate) async fn ids_of(store: &Store, account: &AccountId) -> Result<Vec<String>> {
    let ids = store::query_scalar("SELECT id FROM api_keys WHERE account_id = $1");
    ids.bind(account.as_str()).fetch_all(store.reader()).await
}

/// Leaves out keys that have expired, or whose only sandbox has ended.
pub(crate) async fn usable(executor: impl Executor<'_>, account: &AccountId) -> Result<Vec<Key>> {
    let keys = store::query_as(
        "SELECT k.* FROM api_keys k LEFT JOIN sandboxes s ON s.id = k.sandbox_id
         WHERE k.account_id = $1 AND (k.expires_at IS NULL OR k.expires_at > $2) AND s.ended_at IS NULL
         ORDER BY k.id DESC",
    );
    keys.bind(account.as_str()).bind(clock::now()).fetch_all(executor).await
}

pub(crate) async fn delete(transaction: &mut Transaction, id: &KeyId) -> Result<()> {
    store::query("DELETE FROM api_keys WHERE id = $1").bind(id.as_str()).execute(transaction).await.map(drop)
}

pub(crate) async fn delete_of_project(
    transaction: &mut Transaction,
    account: &AccountId,
    project: &ProjectId,
) -> Result<()> {
    let delete = store::query("DELETE FROM api_keys WHERE account_id = $1 AND project_id = $2");
    delete.bind(account.as_str()).bind(project.as_str()).execute(transaction).await.map(drop)
}

/// Deletes the admin key that an earlier start's settings gave, unless it has this digest.
pub(crate) async fn delete_configured_except(transaction: &mut Transaction, digest: &str) -> Result<()> {
    store::query("DELETE FROM api_keys WHERE configured AND digest <> $1")
        .bind(digest)
        .execute(transaction)
        .await
        .map(drop)
}

pub(crate) async fn delete_expired(store: &Store, now: Millis) -> Result<()> {
    store::query("DELETE FROM api_keys WHERE expires_at <= $1").bind(now).execute(store.writer()).await.map(drop)
}
