//! An account's rate of requests, counted once for all nodes.

use std::time::Duration;

use sandlot_api::AccountId;
use sandlot_core::Result;
use sandlot_store::{self as store, Store};

const MINUTE_MICROS: u64 = 60_000_000;

/// Takes one request from a bucket that holds a minute's, or says how long until there is one.
pub(super) async fn spend(store: &Store, account: &AccountId, per_minute: u64) -> Result<Option<Duration>> {
    let cost = MINUTE_MICROS / per_minute.max(1);
    let spend = store::query(
        "INSERT INTO request_budgets AS budget VALUES ($1, now_ms() * 1000 + $2)
         ON CONFLICT (account_id) DO UPDATE SET full_at = GREATEST(budget.full_at, now_ms() * 1000) + $2
         WHERE budget.full_at + $2 <= now_ms() * 1000 + $3",
    );
    let spend = spend.bind(account.as_str()).bind(cost.cast_signed()).bind(MINUTE_MICROS.cast_signed());
    let is_refused = spend.execute(store.unconfirmed_writer()).await?.rows_affected() == 0;
    Ok(is_refused.then(|| Duration::from_micros(cost)))
}
