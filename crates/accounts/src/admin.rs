//! What an admin key can do to accounts. It gives no access to their sandboxes.

use std::sync::Arc;

use sandlot_api::accounts::{CreateAccount, CreatedKey, GrantCredit, UpdateAccount};
use sandlot_api::{AccountId, Page, PageQuery};
use sandlot_core::paging::Limit;
use sandlot_core::{Error, Result, input};

use crate::account::{self, Profile};
use crate::keyring::Key;
use crate::ledger::{self, MAX_BALANCE, Reason};
use crate::money::{Micros, from_usd, to_usd};
use crate::{Account, Accounts, Caller, Created, IdempotencyKey, idempotency, keys, limits, lock_account};

pub struct NewAccount {
    pub account: Arc<Account>,
    pub key: CreatedKey,
}

impl Accounts {
    /// A retry gets the same account with another key, since the first key's secret is not stored.
    pub async fn create(
        self: &Arc<Self>,
        caller: &Caller,
        request: CreateAccount,
        idempotency_key: Option<&str>,
    ) -> Result<Created<NewAccount>> {
        caller.require_admin()?;
        let idempotency_key = IdempotencyKey::new(caller, idempotency_key, &("account", &request))?;
        let name = input::name("name", &request.name)?;
        let limits = limits::changed(limits::STANDARD, request.limits.unwrap_or_default())?;
        let credit = input::within("credit_usd", request.credit_usd, 0.0..=to_usd(MAX_BALANCE))?.map_or(0, from_usd);
        let metered = !request.unmetered.unwrap_or(false);
        if !metered && credit > 0 {
            return Err(Error::invalid("credit_usd cannot go with unmetered"));
        }
        let (accounts, caller) = (self.clone(), caller.clone());
        self.tasks
            .detach(async move {
                let mut transaction = accounts.store.begin().await?;
                let earlier = idempotency::find_grant(&mut transaction, idempotency_key.as_ref()).await?;
                let account = if let Some(id) = &earlier {
                    account::find(&mut transaction, id).await?
                } else {
                    let account = account::insert(&mut transaction, Profile { name, limits }, metered).await?;
                    ledger::post(&mut transaction, &account.id, credit, Reason::Grant { note: None }).await?;
                    idempotency::record_grant(&mut transaction, idempotency_key.as_ref(), &account.id).await?;
                    account
                };
                let key = keys::issue(&mut transaction, &caller, Key::generate(&account.id, Some("first".to_owned())))
                    .await?;
                transaction.commit().await?;
                let account = accounts.add(account);
                accounts.store.flush().await?;
                Ok(Created { value: NewAccount { account, key }, replayed: earlier.is_some() })
            })
            .await
    }

    pub async fn list(&self, caller: &Caller, query: PageQuery) -> Result<Page<Account>> {
        caller.require_admin()?;
        let limit = Limit::new(query.limit)?;
        let accounts = account::page(&self.store, query.starting_after, limit.rows()).await?;
        Ok(limit.page(accounts, |account| account.id.to_string()))
    }

    pub fn get_as_admin(&self, caller: &Caller, id: &AccountId) -> Result<Arc<Account>> {
        caller.require_admin()?;
        self.get(id)
    }

    /// A lower limit refuses what comes next; it ends nothing that exists.
    pub async fn update(
        self: &Arc<Self>,
        caller: &Caller,
        id: &AccountId,
        request: UpdateAccount,
    ) -> Result<Arc<Account>> {
        let (accounts, account) = (self.clone(), self.get_as_admin(caller, id)?);
        self.tasks
            .detach(async move {
                let _updating = account.updating.lock().await;
                let mut transaction = accounts.store.begin().await?;
                lock_account(&mut transaction, &account.id).await?;
                let current = account::find(&mut transaction, &account.id).await?.profile();
                let profile = Profile {
                    name: request.name.map_or(Ok(current.name), |name| input::name("name", &name))?,
                    limits: limits::changed(current.limits, request.limits.unwrap_or_default())?,
                };
                account::update(&mut transaction, &account.id, &profile).await?;
                transaction.commit().await?;
                account.set_profile(profile);
                accounts.store.flush().await?;
                Ok(account.clone())
            })
            .await
    }

    /// Returns the new balance.
    pub async fn grant_credit(
        &self,
        caller: &Caller,
        id: &AccountId,
        request: GrantCredit,
        idempotency_key: Option<&str>,
    ) -> Result<Micros> {
        let account = self.get_as_admin(caller, id)?;
        let idempotency_key = IdempotencyKey::new(caller, idempotency_key, &("credit", id, &request))?;
        let note = input::optional_name("note", request.note.as_deref())?;
        if !account.metered {
            return Err(Error::conflict("the account is unmetered, so it has no credit"));
        }
        let mut transaction = self.store.begin().await?;
        let earlier = idempotency::find_grant(&mut transaction, idempotency_key.as_ref()).await?;
        lock_account(&mut transaction, id).await?;
        let mut balance = ledger::balance(&mut transaction, id).await?;
        if earlier.is_none() {
            input::within("credit_usd", Some(request.credit_usd), to_usd(-balance)..=to_usd(MAX_BALANCE - balance))?;
            let amount = from_usd(request.credit_usd);
            ledger::post(&mut transaction, id, amount, Reason::Grant { note: note.as_deref() }).await?;
            idempotency::record_grant(&mut transaction, idempotency_key.as_ref(), id).await?;
            balance += amount;
        }
        self.store.commit_durably(transaction).await?;
        Ok(balance)
    }

    /// A new key for an account whose holder has lost theirs.
    pub async fn create_account_key(&self, caller: &Caller, id: &AccountId) -> Result<CreatedKey> {
        let key = Key::generate(&self.get_as_admin(caller, id)?.id, Some("from admin".to_owned()));
        let mut transaction = self.store.begin().await?;
        let key = keys::issue(&mut transaction, caller, key).await?;
        self.store.commit_durably(transaction).await?;
        Ok(key)
    }

    /// Every minute, forgets the idempotency keys of old grants of credit, and deletes what has expired of OAuth.
    pub fn start(self: &Arc<Self>) {
        self.tasks.every_minute("forget old idempotency keys", self, |accounts| async move {
            idempotency::delete_old_grants(&accounts.store).await
        });
        self.tasks.every_minute("delete expired OAuth grants", self, |accounts| async move {
            accounts.delete_expired_grants().await
        });
    }
}
