//! The admin's account and keys: made by the first start, set by the operator, recovered by the host's root.

use sandlot_api::AccountId;
use sandlot_core::{Error, Result, ids};
use sandlot_store::{Role, Settings, Store, Transaction, server_row};

use crate::account::{self, Profile};
use crate::keyring::Key;
use crate::{key_table, limits};

const ADMIN: &str = "admin";
const ADVISED_KEY_BYTES: usize = 16;

/// Returns the admin's key if it had to generate one.
pub(crate) async fn ensure_admin(store: &Store, configured: Option<&str>) -> Result<Option<String>> {
    let mut transaction = store.begin().await?;
    let (account, is_new) = admin_account(&mut transaction).await?;
    let mut generated = None;
    if let Some(secret) = configured {
        configure_key(&mut transaction, &account, secret).await?;
    } else if is_new {
        generated = Some(generate_key(&mut transaction, &account, ADMIN).await?);
    }
    store.commit_durably(transaction).await?;
    Ok(generated)
}

/// Adds an admin key to the server with this data directory, running or not, and returns its secret.
/// Being able to write the directory is the proof of authority. Earlier keys stay until revoked.
pub async fn recover_admin_key(settings: &Settings) -> Result<String> {
    let data_dir = &settings.data_dir;
    if !Store::exists(data_dir) {
        return Err(Error::not_found(format!(
            "found no Sandlot database in {}: run this as root, with the server's --data-dir",
            data_dir.display()
        )));
    }
    let store = Store::open(settings, Role::Tool).await?;
    let mut transaction = store.begin().await?;
    let (account, _) = admin_account(&mut transaction).await?;
    let secret = generate_key(&mut transaction, &account, "recovered").await?;
    store.commit_durably(transaction).await?;
    store.close().await;
    Ok(secret)
}

/// Also tells whether the account was made just now.
async fn admin_account(transaction: &mut Transaction) -> Result<(AccountId, bool)> {
    if let Some(id) = server_row::admin_account(transaction).await? {
        return Ok((id.into(), false));
    }
    let account = account::insert(transaction, Profile { name: ADMIN.to_owned(), limits: limits::NONE }, false).await?;
    server_row::insert(transaction, account.id.as_str()).await?;
    Ok((account.id, true))
}

async fn generate_key(transaction: &mut Transaction, account: &AccountId, name: &str) -> Result<String> {
    let (key, secret) = Key::generate(account, Some(name.to_owned()));
    key_table::insert(transaction, &Key { admin: true, ..key }).await?;
    Ok(secret)
}

/// Makes `secret` an admin key, in place of the one that an earlier start was given.
async fn configure_key(transaction: &mut Transaction, account: &AccountId, secret: &str) -> Result<()> {
    if secret.len() < ADVISED_KEY_BYTES {
        tracing::warn!("the admin key is short enough to guess: use at least {ADVISED_KEY_BYTES} random characters");
    }
    let digest = ids::digest(secret);
    key_table::delete_configured_except(transaction, &digest).await?;
    match key_table::find_by_digest(&mut *transaction, &digest).await?.map(|key| key.admin) {
        Some(true) => Ok(()),
        Some(false) => Err(Error::invalid("the admin key in the settings is already in use as an ordinary key")),
        None => {
            let (key, _) = Key::generate(account, Some(ADMIN.to_owned()));
            key_table::insert(transaction, &Key { digest, hint: String::new(), admin: true, configured: true, ..key })
                .await
        }
    }
}
