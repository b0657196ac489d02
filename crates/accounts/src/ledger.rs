//! Prepaid credit, and the table `ledger`.
//!
//! An entry is written in the transaction that changes the sandbox it pays for, so at every commit
//! an account's grants equal its balance plus what its sandboxes hold or have spent.

use sandlot_api::usage::LedgerEntry;
use sandlot_api::{AccountId, ErrorKind, Page, PageQuery, SandboxId};
use sandlot_core::paging::Limit;
use sandlot_core::{Error, Result, clock};
use sandlot_store::{self as store, Executor, Row, Transaction};

use crate::money::{Micros, to_usd};
use crate::{Accounts, Caller, lock_account};

/// A billion dollars, which a JSON number still holds to the millionth.
pub(crate) const MAX_BALANCE: Micros = 1_000_000_000_000_000;

#[derive(Clone, Copy)]
pub(crate) enum Reason<'a> {
    Grant {
        note: Option<&'a str>,
    },
    /// A reservation, or the refund of one.
    Sandbox(&'a SandboxId),
}

pub async fn balance(executor: impl Executor<'_>, account: &AccountId) -> Result<Micros> {
    let last = store::query_scalar("SELECT balance FROM ledger WHERE account_id = $1 ORDER BY number DESC LIMIT 1");
    Ok(last.bind(account.as_str()).fetch_optional(executor).await?.unwrap_or(0))
}

pub fn check_covers(balance: Micros, needed: Micros) -> Result<()> {
    if needed <= balance { Ok(()) } else { Err(insufficient(balance, needed)) }
}

fn insufficient(balance: Micros, needed: Micros) -> Error {
    Error::new(
        ErrorKind::InsufficientCredits,
        format!(
            "this needs {} USD of credit and the account has {}: ask for less time, destroy a sandbox to get back \
             what it has not used, or ask an admin for credit",
            to_usd(needed),
            to_usd(balance)
        ),
    )
}

/// Adds `amount` to the account's credit, unless that would leave less than none.
pub(crate) async fn post(
    transaction: &mut Transaction,
    account: &AccountId,
    amount: Micros,
    reason: Reason<'_>,
) -> Result<()> {
    if amount == 0 {
        return Ok(());
    }
    let (kind, sandbox, note) = match reason {
        Reason::Grant { note } => ("grant", None, note),
        Reason::Sandbox(id) => (if amount < 0 { "reserve" } else { "refund" }, Some(id.as_str()), None),
    };
    lock_account(transaction, account).await?;
    // One statement both reads the last entry and adds the next, to keep the lock short.
    let insert = store::query(
        "INSERT INTO ledger (account_id, number, kind, amount, balance, sandbox_id, note, created_at)
         SELECT $1, COALESCE(MAX(number), 0) + 1, $2, $3, COALESCE(MAX(balance), 0) + $3, $4, $5, $6
         FROM (SELECT number, balance FROM ledger WHERE account_id = $1 ORDER BY number DESC LIMIT 1) AS last
         HAVING COALESCE(MAX(balance), 0) + $3 >= 0",
    );
    let insert = insert.bind(account.as_str()).bind(kind).bind(amount).bind(sandbox).bind(note).bind(clock::now());
    match insert.execute(&mut *transaction).await?.rows_affected() {
        0 => Err(insufficient(balance(transaction, account).await?, -amount)),
        _ => Ok(()),
    }
}

/// From the spec that is joined to an entry, unless the sandbox's record has been deleted.
fn sandbox_name(row: &Row) -> Result<Option<String>> {
    #[derive(serde::Deserialize)]
    struct Named {
        name: Option<String>,
    }
    let Some(spec): Option<&str> = row.try_get("spec")? else { return Ok(None) };
    serde_json::from_str(spec).map(|Named { name }| name).map_err(store::damaged)
}

impl Accounts {
    pub async fn ledger(&self, caller: &Caller, query: PageQuery) -> Result<Page<LedgerEntry>> {
        let account = caller.whole_account()?;
        let limit = Limit::new(query.limit)?;
        let before = query.starting_after.map_or(Ok(i64::MAX), |cursor| cursor.parse());
        let before = before.map_err(|_| Error::invalid("starting_after must be the number of an entry"))?;
        let entries = store::query(
            "SELECT l.*, s.spec FROM ledger l LEFT JOIN sandboxes s ON s.id = l.sandbox_id
                 WHERE l.account_id = $1 AND l.number < $2 ORDER BY l.number DESC LIMIT $3",
        )
        .bind(account.as_str())
        .bind(before)
        .bind(limit.rows())
        .try_map(|row: Row| {
            Ok(LedgerEntry {
                number: row.try_get("number").map(i64::cast_unsigned)?,
                kind: row.try_get("kind")?,
                amount_micro_usd: row.try_get("amount")?,
                balance_micro_usd: row.try_get("balance")?,
                sandbox_id: store::optional_id_column(&row, "sandbox_id")?,
                sandbox_name: sandbox_name(&row)?,
                note: row.try_get("note")?,
                created_at: clock::timestamp(row.try_get("created_at")?),
            })
        })
        .fetch_all(self.store.reader())
        .await?;
        Ok(limit.page(entries, |entry| entry.number.to_string()))
    }
}
