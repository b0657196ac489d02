//! The tables `e2b_sandboxes` and `e2b_tokens`.

use std::collections::HashMap;

use sandlot_api::{AccountId, KeyId, SandboxId};
use sandlot_core::{Error, Result, clock};
use sandlot_store::{self as store, Executor, Store, Transaction, Vault};

use super::Registration;

/// The newest tokens, which are tried for a signed URL that names no sandbox.
const MAX_TRIED_TOKENS: i64 = 10_000;

pub(super) fn seal(vault: &Vault, value: &str, purpose: &str) -> Result<String> {
    store::to_json(&vault.seal(value, purpose)?)
}

pub(super) fn unseal(vault: &Vault, sealed: &str, purpose: &str) -> Option<String> {
    vault.unseal(&serde_json::from_str(sealed).ok()?, purpose)
}

fn seal_registration(vault: &Vault, id: &SandboxId, registration: &Registration) -> Result<String> {
    seal(vault, &store::to_json(registration)?, &format!("e2b sandbox {id}"))
}

fn unseal_registration(vault: &Vault, id: &str, sealed: &str) -> Option<Registration> {
    serde_json::from_str(&unseal(vault, sealed, &format!("e2b sandbox {id}"))?).ok()
}

/// A repeated create keeps the first registration.
pub(super) async fn insert(
    transaction: &mut Transaction,
    vault: &Vault,
    (id, account): (&SandboxId, &AccountId),
    registration: &Registration,
) -> Result<()> {
    let insert = store::query(
        "INSERT INTO e2b_sandboxes (sandbox_id, account_id, registration) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
    );
    let insert = insert.bind(id.as_str()).bind(account.as_str()).bind(seal_registration(vault, id, registration)?);
    insert.execute(transaction).await.map(drop)
}

pub(super) async fn update(store: &Store, vault: &Vault, id: &SandboxId, registration: &Registration) -> Result<()> {
    let update = store::query("UPDATE e2b_sandboxes SET registration = $2 WHERE sandbox_id = $1").bind(id.as_str());
    update.bind(seal_registration(vault, id, registration)?).execute(store.writer()).await.map(drop)
}

pub(super) async fn find(store: &Store, vault: &Vault, id: &SandboxId) -> Result<Option<Registration>> {
    let find = store::query_scalar("SELECT registration FROM e2b_sandboxes WHERE sandbox_id = $1").bind(id.as_str());
    let sealed: Option<String> = find.fetch_optional(store.reader()).await?;
    Ok(sealed.and_then(|sealed| unseal_registration(vault, id.as_str(), &sealed)))
}

pub(super) async fn of_account(
    store: &Store,
    vault: &Vault,
    account: &AccountId,
) -> Result<HashMap<SandboxId, Registration>> {
    let all = store::query_as("SELECT sandbox_id, registration FROM e2b_sandboxes WHERE account_id = $1");
    let rows: Vec<(String, String)> = all.bind(account.as_str()).fetch_all(store.reader()).await?;
    let open = |(id, sealed): (String, String)| Some((SandboxId::new(&id), unseal_registration(vault, &id, &sealed)?));
    Ok(rows.into_iter().filter_map(open).collect())
}

pub(super) async fn delete(store: &Store, id: &SandboxId) -> Result<()> {
    let delete = store::query("DELETE FROM e2b_sandboxes WHERE sandbox_id = $1").bind(id.as_str());
    delete.execute(store.writer()).await.map(drop)
}

pub(super) async fn exists(store: &Store, id: &SandboxId) -> Result<bool> {
    let find = store::query_scalar::<String>("SELECT sandbox_id FROM e2b_sandboxes WHERE sandbox_id = $1");
    Ok(find.bind(id.as_str()).fetch_optional(store.reader()).await?.is_some())
}

pub(super) struct Token {
    pub sandbox: SandboxId,
    pub key: KeyId,
    pub secret: String,
}

fn token_purpose(sandbox: &str, key: &str) -> String {
    format!("e2b token {sandbox} {key}")
}

/// The key's token for the sandbox, which is made if it has none.
pub(super) async fn token(executor: impl Executor<'_>, vault: &Vault, id: &SandboxId, key: &KeyId) -> Result<String> {
    let (purpose, new) = (token_purpose(id.as_str(), key.as_str()), hex::encode(rand::random::<[u8; 32]>()));
    let keep = store::query_scalar(
        "INSERT INTO e2b_tokens (sandbox_id, key_id, token, created_at) VALUES ($1, $2, $3, $4)
         ON CONFLICT (sandbox_id, key_id) DO UPDATE SET created_at = $4 RETURNING token",
    );
    let keep = keep.bind(id.as_str()).bind(key.as_str()).bind(seal(vault, &new, &purpose)?).bind(clock::now());
    let sealed: String = keep.fetch_one(executor).await?;
    unseal(vault, &sealed, &purpose).ok_or_else(|| Error::internal("reading a token", "it was sealed with another key"))
}

/// Among the tokens of one sandbox, or of all.
pub(super) async fn find_token(
    store: &Store,
    vault: &Vault,
    sandbox: Option<&SandboxId>,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Option<Token>> {
    let mut all = store::query_as("SELECT sandbox_id, key_id, token FROM e2b_tokens");
    if let Some(id) = sandbox {
        all.push(" WHERE sandbox_id = ").push_bind(id.as_str());
    }
    all.push(" ORDER BY created_at DESC LIMIT ").push_bind(MAX_TRIED_TOKENS);
    let rows: Vec<(String, String, String)> = all.fetch_all(store.reader()).await?;
    let mut tokens = rows.into_iter().filter_map(|(sandbox, key, sealed)| {
        let secret = unseal(vault, &sealed, &token_purpose(&sandbox, &key))?;
        Some(Token { sandbox: sandbox.into(), key: key.into(), secret })
    });
    Ok(tokens.find(|token| is_wanted(&token.secret)))
}
