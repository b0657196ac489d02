//! An account's credentials for registries. They go only to the registry and its token service.

use sandlot_accounts::{Caller, lock_account};
use sandlot_api::images::{Registry, RegistryLogin};
use sandlot_api::{AccountId, Deleted, List};
use sandlot_core::{Error, Result, input};
use sandlot_image::{Credentials, registry_name};
use sandlot_store::{self as store, to_json};

use super::Images;

const MAX_LOGINS: i64 = 50;
/// Cloud registries use whole key files as passwords.
const MAX_PASSWORD_BYTES: usize = 16 << 10;

fn view((name, username): (String, String)) -> Registry {
    Registry { name, object: "registry".to_owned(), username }
}

fn purpose(account: &AccountId, registry: &str) -> String {
    format!("registry {registry} of {account}")
}

impl Images {
    /// Stores them without asking the registry: the next pull shows whether they work.
    pub async fn save_registry_login(&self, caller: &Caller, registry: &str, login: RegistryLogin) -> Result<Registry> {
        let (account, registry) = (caller.whole_account()?, registry_name(registry)?);
        let (username, password) = (input::name("username", &login.username)?, login.password.trim());
        if username.contains(':') {
            return Err(Error::invalid("username cannot hold a colon"));
        }
        if !(1..=MAX_PASSWORD_BYTES).contains(&password.len()) || password.contains('\0') {
            return Err(Error::invalid(format!("password must be 1 to {MAX_PASSWORD_BYTES} bytes of text")));
        }
        let mut transaction = self.store.begin().await?;
        store::query(
            "INSERT INTO registry_logins (account_id, registry, username, password) VALUES ($1, $2, $3, $4)
             ON CONFLICT (account_id, registry) DO UPDATE SET username = $3, password = $4",
        )
        .bind(account.as_str())
        .bind(&registry)
        .bind(&username)
        .bind(to_json(&self.peers.vault().seal(password, &purpose(account, &registry))?)?)
        .execute(&mut transaction)
        .await?;
        lock_account(&mut transaction, account).await?;
        let count = store::query_scalar("SELECT COUNT(*) FROM registry_logins WHERE account_id = $1");
        let count: i64 = count.bind(account.as_str()).fetch_one(&mut transaction).await?;
        if count > MAX_LOGINS {
            return Err(Error::quota(format!("the account has {MAX_LOGINS} registries, which is the limit")));
        }
        self.store.commit_durably(transaction).await?;
        Ok(view((registry, username)))
    }

    pub async fn list_registry_logins(&self, caller: &Caller) -> Result<List<Registry>> {
        let query =
            store::query_as("SELECT registry, username FROM registry_logins WHERE account_id = $1 ORDER BY registry");
        let all = query.bind(caller.whole_account()?.as_str()).fetch_all(self.store.reader()).await?;
        Ok(List { data: all.into_iter().map(view).collect() })
    }

    /// Images that were pulled with them stay.
    pub async fn delete_registry_login(&self, caller: &Caller, registry: &str) -> Result<Deleted> {
        let (account, registry) = (caller.whole_account()?, registry_name(registry)?);
        let query = store::query("DELETE FROM registry_logins WHERE account_id = $1 AND registry = $2");
        if query.bind(account.as_str()).bind(&registry).execute(self.store.writer()).await?.rows_affected() == 0 {
            return Err(Error::not_found(format!("the account has no credentials for {registry}")));
        }
        self.store.flush().await?;
        Ok(Deleted::new("registry", registry))
    }

    pub(super) async fn find_login(&self, account: &AccountId, registry: &str) -> Result<Option<Credentials>> {
        let query =
            store::query_as("SELECT username, password FROM registry_logins WHERE account_id = $1 AND registry = $2");
        let found = query.bind(account.as_str()).bind(registry).fetch_optional(self.store.reader()).await?;
        let Some((username, sealed)): Option<(String, String)> = found else { return Ok(None) };
        let sealed = serde_json::from_str(&sealed).ok();
        let password = sealed.and_then(|sealed| self.peers.vault().unseal(&sealed, &purpose(account, registry)));
        let unreadable =
            || Error::conflict(format!("the credentials for {registry} cannot be decrypted: log in again"));
        Ok(Some(Credentials { username, password: password.ok_or_else(unreadable)? }))
    }
}
