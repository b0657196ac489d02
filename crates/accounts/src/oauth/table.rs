//! The tables `oauth_codes`, `oauth_grants` and `oauth_tokens`. No look-up finds an expired code or token.

use sandlot_api::accounts::OAuthGrant;
use sandlot_api::{AccountId, KeyId};
use sandlot_core::Result;
use sandlot_core::clock::{self, Millis};
use sandlot_store::{self as store, Executor, FromRow, Row, Store, Transaction};

use super::AuthorizationRequest;
use crate::Owner;

pub(super) struct Code {
    pub owner: Owner,
    pub approved_by: KeyId,
    pub request: AuthorizationRequest,
    /// What it was exchanged for, if it has been.
    pub grant: Option<KeyId>,
}

pub(crate) struct Grant {
    pub key: KeyId,
    pub client_id: String,
    pub redirect_uri: String,
    pub resource: String,
    pub refreshed_at: Millis,
}

#[derive(Clone, Copy)]
pub(super) enum TokenKind {
    Access,
    Refresh,
}

impl Grant {
    pub fn view(self) -> OAuthGrant {
        OAuthGrant { redirect_uri: self.redirect_uri, refreshed_at: clock::timestamp(self.refreshed_at) }
    }
}

impl TokenKind {
    fn as_str(self) -> &'static str {
        match self {
            Self::Access => "access",
            Self::Refresh => "refresh",
        }
    }
}

impl FromRow for Code {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            owner: Owner::from_row(row)?,
            approved_by: store::id_column(row, "approved_by")?,
            request: store::json_column(row, "request")?,
            grant: store::optional_id_column(row, "key_id")?,
        })
    }
}

impl FromRow for Grant {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            key: store::id_column(row, "key_id")?,
            client_id: row.try_get("client_id")?,
            redirect_uri: row.try_get("redirect_uri")?,
            resource: row.try_get("resource")?,
            refreshed_at: row.try_get("refreshed_at")?,
        })
    }
}

pub(super) async fn insert_code(
    transaction: &mut Transaction,
    digest: &str,
    code: &Code,
    expires_at: Millis,
) -> Result<()> {
    store::query(
        "INSERT INTO oauth_codes (digest, account_id, project_id, approved_by, request, expires_at)
         VALUES ($1, $2, $3, $4, $5, $6)",
    )
    .bind(digest)
    .bind(code.owner.account.as_str())
    .bind(code.owner.project.as_str())
    .bind(code.approved_by.as_str())
    .bind(store::to_json(&code.request)?)
    .bind(expires_at)
    .execute(transaction)
    .await
    .map(drop)
}

pub(super) async fn count_codes(transaction: &mut Transaction, account: &AccountId) -> Result<i64> {
    let count = store::query_scalar("SELECT COUNT(*) FROM oauth_codes WHERE account_id = $1 AND expires_at > $2");
    count.bind(account.as_str()).bind(clock::now()).fetch_one(transaction).await
}

pub(super) async fn find_code(executor: impl Executor<'_>, digest: &str) -> Result<Option<Code>> {
    let code = store::query_as("SELECT * FROM oauth_codes WHERE digest = $1 AND expires_at > $2");
    code.bind(digest).bind(clock::now()).fetch_optional(executor).await
}

pub(super) async fn mark_code_used(transaction: &mut Transaction, digest: &str, grant: &KeyId) -> Result<()> {
    let update = store::query("UPDATE oauth_codes SET key_id = $2 WHERE digest = $1");
    update.bind(digest).bind(grant.as_str()).execute(transaction).await.map(drop)
}

pub(super) async fn delete_expired_codes(store: &Store) -> Result<()> {
    let delete = store::query("DELETE FROM oauth_codes WHERE expires_at <= $1");
    delete.bind(clock::now()).execute(store.writer()).await.map(drop)
}

pub(super) async fn insert_grant(
    transaction: &mut Transaction,
    key: &KeyId,
    family_digest: &str,
    request: &AuthorizationRequest,
) -> Result<()> {
    store::query(
        "INSERT INTO oauth_grants (key_id, family_digest, client_id, redirect_uri, resource, refreshed_at)
         VALUES ($1, $2, $3, $4, $5, $6)",
    )
    .bind(key.as_str())
    .bind(family_digest)
    .bind(&request.client_id)
    .bind(&request.redirect_uri)
    .bind(&request.resource)
    .bind(clock::now())
    .execute(transaction)
    .await
    .map(drop)
}

/// Returns whether the grant still exists.
pub(super) async fn mark_refreshed(transaction: &mut Transaction, key: &KeyId) -> Result<bool> {
    let update = store::query("UPDATE oauth_grants SET refreshed_at = $2 WHERE key_id = $1");
    Ok(update.bind(key.as_str()).bind(clock::now()).execute(transaction).await?.rows_affected() > 0)
}

pub(super) async fn find_by_family(executor: impl Executor<'_>, digest: &str) -> Result<Option<Grant>> {
    store::query_as("SELECT * FROM oauth_grants WHERE family_digest = $1").bind(digest).fetch_optional(executor).await
}

pub(crate) async fn find_by_access_token(executor: impl Executor<'_>, digest: &str) -> Result<Option<Grant>> {
    let grant = store::query_as(
        "SELECT g.* FROM oauth_tokens t JOIN oauth_grants g ON g.key_id = t.key_id
         WHERE t.digest = $1 AND t.kind = $2 AND t.expires_at > $3",
    );
    grant.bind(digest).bind(TokenKind::Access.as_str()).bind(clock::now()).fetch_optional(executor).await
}

pub(crate) async fn of_account(executor: impl Executor<'_>, account: &AccountId) -> Result<Vec<Grant>> {
    let grants =
        store::query_as("SELECT g.* FROM api_keys k JOIN oauth_grants g ON g.key_id = k.id WHERE k.account_id = $1");
    grants.bind(account.as_str()).fetch_all(executor).await
}

pub(super) async fn not_refreshed_since(store: &Store, moment: Millis) -> Result<Vec<Grant>> {
    store::query_as("SELECT * FROM oauth_grants WHERE refreshed_at < $1").bind(moment).fetch_all(store.reader()).await
}

pub(super) async fn insert_token(
    transaction: &mut Transaction,
    key: &KeyId,
    kind: TokenKind,
    digest: &str,
    expires_at: Millis,
) -> Result<()> {
    let insert = store::query("INSERT INTO oauth_tokens (key_id, kind, digest, expires_at) VALUES ($1, $2, $3, $4)");
    insert.bind(key.as_str()).bind(kind.as_str()).bind(digest).bind(expires_at).execute(transaction).await.map(drop)
}

pub(super) async fn expiry_of(transaction: &mut Transaction, kind: TokenKind, digest: &str) -> Result<Option<Millis>> {
    let expiry =
        store::query_scalar("SELECT expires_at FROM oauth_tokens WHERE digest = $1 AND kind = $2 AND expires_at > $3");
    expiry.bind(digest).bind(kind.as_str()).bind(clock::now()).fetch_optional(transaction).await
}

pub(super) async fn expire_refresh_tokens_by(transaction: &mut Transaction, key: &KeyId, moment: Millis) -> Result<()> {
    let update =
        store::query("UPDATE oauth_tokens SET expires_at = $3 WHERE key_id = $1 AND kind = $2 AND expires_at > $3");
    update.bind(key.as_str()).bind(TokenKind::Refresh.as_str()).bind(moment).execute(transaction).await.map(drop)
}

pub(super) async fn keep_newest_tokens(
    transaction: &mut Transaction,
    key: &KeyId,
    kind: TokenKind,
    count: i64,
) -> Result<()> {
    let delete = store::query(
        "DELETE FROM oauth_tokens WHERE key_id = $1 AND kind = $2 AND digest NOT IN (
             SELECT digest FROM oauth_tokens WHERE key_id = $1 AND kind = $2 ORDER BY expires_at DESC LIMIT $3
         )",
    );
    delete.bind(key.as_str()).bind(kind.as_str()).bind(count).execute(transaction).await.map(drop)
}
