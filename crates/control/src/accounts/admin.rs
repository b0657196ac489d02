//! What an admin key can do. It shows totals, and gives no access to other accounts' sandboxes.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use sandlot_api::accounts::{self as api, CreateAccount, CreatedAccount, CreatedKey, GrantCredit, Host, UpdateAccount};
use sandlot_api::sandboxes::Status;
use sandlot_api::{AccountId, Page, PageQuery};

use super::keyring::Key;
use super::ledger::{self, MAX_BALANCE, Reason};
use super::money::{from_usd, to_usd};
use super::{Account, Profile, keys, limits};
use crate::idempotency::GrantKey;
use crate::paging::Limit;
use crate::store;
use crate::{Caller, Control, Created, Error, Result, clock, input};

impl Control {
    /// A retry gets the same account with another key, since the first key's secret is not stored.
    pub async fn create_account(
        self: &Arc<Self>,
        caller: &Caller,
        request: CreateAccount,
        idempotency_key: Option<&str>,
    ) -> Result<Created<CreatedAccount>> {
        caller.require_admin()?;
        let grant = GrantKey::new(caller, idempotency_key, &("account", &request))?;
        let name = input::name("name", &request.name)?;
        let limits = limits::changed(limits::STANDARD, request.limits.unwrap_or_default())?;
        let credit = input::within("credit_usd", request.credit_usd, 0.0..=to_usd(MAX_BALANCE))?.map_or(0, from_usd);
        let metered = !request.unmetered.unwrap_or(false);
        if !metered && credit > 0 {
            return Err(Error::invalid("credit_usd cannot go with unmetered"));
        }
        let (control, caller) = (self.clone(), caller.clone());
        self.detach(async move {
            let mut transaction = control.store.begin().await?;
            let earlier = grant.already_paid(&mut transaction).await?;
            let account = Arc::new(if let Some(id) = &earlier {
                let stored = store::query_as("SELECT * FROM accounts WHERE id = $1").bind(id.as_str());
                stored.fetch_one(&mut transaction).await?
            } else {
                let account = Account::create(&mut transaction, Profile { name, limits }, metered).await?;
                ledger::post(&mut transaction, &account.id, credit, Reason::Grant { note: None }).await?;
                grant.record(&mut transaction, &account.id).await?;
                account
            });
            let (key, secret) = Key::generate(&account.id, Some("first".to_owned()));
            let expires_at = keys::issue(&mut transaction, &caller, key).await?.expires_at;
            transaction.commit().await?;
            control.accounts.add(account.clone());
            control.store.flush().await?;
            let account = control.get_account(&caller, &account.id).await?;
            Ok(Created { value: CreatedAccount { account, key: secret, expires_at }, replayed: earlier.is_some() })
        })
        .await
    }

    pub async fn list_accounts(&self, caller: &Caller, query: PageQuery) -> Result<Page<api::Account>> {
        caller.require_admin()?;
        let limit = Limit::new(query.limit)?;
        let ids = store::query_scalar("SELECT id FROM accounts WHERE $1 IS NULL OR id < $1 ORDER BY id DESC LIMIT $2");
        let ids: Vec<String> = ids.bind(query.starting_after).bind(limit.rows()).fetch_all(self.store.reader()).await?;
        let mut views = Vec::new();
        for id in ids {
            // One that is being created is in the database a moment before it is here.
            if let Ok(account) = self.accounts.get(&id.into()) {
                views.push(self.account_view(&account).await?);
            }
        }
        Ok(limit.page(views, |account| account.id.to_string()))
    }

    pub async fn get_account(&self, caller: &Caller, id: &AccountId) -> Result<api::Account> {
        self.account_view(&*self.administer(caller, id)?).await
    }

    /// A lower limit refuses what comes next; it ends nothing that exists.
    pub async fn update_account(
        self: &Arc<Self>,
        caller: &Caller,
        id: &AccountId,
        request: UpdateAccount,
    ) -> Result<api::Account> {
        let (control, account) = (self.clone(), self.administer(caller, id)?);
        self.detach(async move {
            let _writing = account.writing.lock().await;
            let current = account.profile().clone();
            let profile = Profile {
                name: request.name.map_or(Ok(current.name), |name| input::name("name", &name))?,
                limits: limits::changed(current.limits, request.limits.unwrap_or_default())?,
            };
            store::query("UPDATE accounts SET name = $2, limits = $3 WHERE id = $1")
                .bind(account.id.as_str())
                .bind(&profile.name)
                .bind(store::to_json(&profile.limits)?)
                .execute(control.store.writer())
                .await?;
            *account.profile() = profile;
            control.store.flush().await?;
            control.account_view(&account).await
        })
        .await
    }

    pub async fn grant_credit(
        &self,
        caller: &Caller,
        id: &AccountId,
        request: GrantCredit,
        idempotency_key: Option<&str>,
    ) -> Result<api::Account> {
        let account = self.administer(caller, id)?;
        let grant = GrantKey::new(caller, idempotency_key, &("credit", id, &request))?;
        let note = input::optional_name("note", request.note.as_deref())?;
        if !account.metered {
            return Err(Error::conflict("the account is unmetered, so it has no credit"));
        }
        // Read first: a failure after the commit would invite a second grant.
        let view = self.account_view(&account).await?;
        let mut transaction = self.store.begin().await?;
        let mut balance = ledger::balance(&mut transaction, id).await?;
        if grant.already_paid(&mut transaction).await?.is_none() {
            input::within("credit_usd", Some(request.credit_usd), to_usd(-balance)..=to_usd(MAX_BALANCE - balance))?;
            let amount = from_usd(request.credit_usd);
            ledger::post(&mut transaction, id, amount, Reason::Grant { note: note.as_deref() }).await?;
            grant.record(&mut transaction, id).await?;
            balance += amount;
        }
        self.store.commit_durably(transaction).await?;
        Ok(api::Account { credit_usd: Some(to_usd(balance)), ..view })
    }

    /// A new key for an account whose holder has lost theirs.
    pub async fn create_account_key(&self, caller: &Caller, id: &AccountId) -> Result<CreatedKey> {
        let (key, secret) = Key::generate(&self.administer(caller, id)?.id, Some("from admin".to_owned()));
        let mut transaction = self.store.begin().await?;
        let details = keys::issue(&mut transaction, caller, key).await?;
        self.store.commit_durably(transaction).await?;
        Ok(CreatedKey { details, key: secret })
    }

    pub fn host(&self, caller: &Caller) -> Result<Host> {
        caller.require_admin()?;
        let info = self.node.info();
        let paused = self.sandboxes.count(|status| status == Status::Paused);
        Ok(Host {
            object: "host".to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            backend: info.backend.to_owned(),
            backend_reason: info.backend_reason,
            cpus: info.cpus,
            memory_mib: info.memory_mib,
            memory_available_mib: info.memory_available_mib,
            disk_available_bytes: info.disk_available_bytes,
            running_sandboxes: info.sandboxes as u64,
            paused_sandboxes: paused as u64,
            pooled_sandboxes: info.pooled as u64,
            max_sandboxes: info.max_sandboxes as u64,
        })
    }

    fn administer(&self, caller: &Caller, id: &AccountId) -> Result<Arc<Account>> {
        caller.require_admin()?;
        self.accounts.get(id)
    }

    pub(super) async fn account_view(&self, account: &Account) -> Result<api::Account> {
        let Profile { name, limits } = account.profile().clone();
        let (credit_usd, reserved_usd) = self.credit(account).await?;
        Ok(api::Account {
            id: account.id.clone(),
            object: "account".to_owned(),
            name,
            credit_usd,
            reserved_usd,
            limits,
            active_sandboxes: match self.cluster {
                Some(_) => self.unended_of(&account.id).await?.len() as u64,
                None => account.active.load(Ordering::SeqCst),
            },
            stored_bytes: self.stored_bytes(&account.id).await?,
            default_project_id: account.default_project.clone(),
            created_at: clock::timestamp(account.created_at),
        })
    }
}
