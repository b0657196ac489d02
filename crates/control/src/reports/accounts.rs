//! An account with its totals, which is the reply to each of an admin's calls about it.

use sandlot_accounts::money::to_usd;
use sandlot_accounts::{Account, Caller, Created, NewAccount, ledger};
use sandlot_api::accounts::{self as api, CreateAccount, CreatedAccount, GrantCredit, UpdateAccount};
use sandlot_api::{AccountId, Page, PageQuery};
use sandlot_core::{Result, clock};
use sandlot_sandboxes::table;

use super::Reports;

impl Reports {
    pub async fn create_account(
        &self,
        caller: &Caller,
        request: CreateAccount,
        idempotency_key: Option<&str>,
    ) -> Result<Created<CreatedAccount>> {
        let Created { value: NewAccount { account, key }, replayed } =
            self.accounts.create(caller, request, idempotency_key).await?;
        let account = self.account_view(&account).await?;
        Ok(Created { value: CreatedAccount { account, key: key.key, expires_at: key.details.expires_at }, replayed })
    }

    pub async fn list_accounts(&self, caller: &Caller, query: PageQuery) -> Result<Page<api::Account>> {
        let Page { data: accounts, has_more, next_cursor } = self.accounts.list(caller, query).await?;
        let mut data = Vec::new();
        for account in accounts {
            data.push(self.account_view(&account).await?);
        }
        Ok(Page { data, has_more, next_cursor })
    }

    pub async fn get_account(&self, caller: &Caller, id: &AccountId) -> Result<api::Account> {
        self.account_view(&*self.accounts.get_as_admin(caller, id)?).await
    }

    pub async fn update_account(
        &self,
        caller: &Caller,
        id: &AccountId,
        request: UpdateAccount,
    ) -> Result<api::Account> {
        self.account_view(&*self.accounts.update(caller, id, request).await?).await
    }

    pub async fn grant_credit(
        &self,
        caller: &Caller,
        id: &AccountId,
        request: GrantCredit,
        idempotency_key: Option<&str>,
    ) -> Result<api::Account> {
        // Read first: a failure after the commit would invite a second grant.
        let view = self.get_account(caller, id).await?;
        let balance = self.accounts.grant_credit(caller, id, request, idempotency_key).await?;
        Ok(api::Account { credit_usd: Some(to_usd(balance)), ..view })
    }

    pub(super) async fn account_view(&self, account: &Account) -> Result<api::Account> {
        let (credit_usd, reserved_usd) = self.credit(account).await?;
        Ok(api::Account {
            id: account.id.clone(),
            object: "account".to_owned(),
            name: account.name(),
            credit_usd,
            reserved_usd,
            limits: account.limits(),
            active_sandboxes: self.sandboxes.places_in_use(&account.id).await?,
            stored_bytes: self.accounts.stored_bytes(&account.id).await?,
            default_project_id: account.default_project.clone(),
            created_at: clock::timestamp(account.created_at),
        })
    }

    /// What the account has left, if it is metered, and what its sandboxes hold but have not used. In dollars.
    pub(super) async fn credit(&self, account: &Account) -> Result<(Option<f64>, f64)> {
        if !account.metered {
            return Ok((None, 0.0));
        }
        let balance = ledger::balance(self.store.reader(), &account.id).await?;
        let now = clock::now();
        let own = table::unended_of(self.store.reader(), &account.id).await?;
        Ok((Some(to_usd(balance)), to_usd(own.iter().map(|record| record.unspent(now)).sum())))
    }
}
