//! The table `server`, whose one row the first start makes.

use sandlot_core::Result;
use sandlot_core::clock::{self, Millis};

use crate::{Store, Transaction, query, query_scalar};

/// `None` before the first start. It takes a lock, so that only one of a cluster's nodes goes on to make the row.
pub async fn admin_account(transaction: &mut Transaction) -> Result<Option<String>> {
    transaction.lock("server", "").await?;
    query_scalar("SELECT admin_account_id FROM server").fetch_optional(transaction).await
}

pub async fn insert(transaction: &mut Transaction, admin_account: &str) -> Result<()> {
    let insert = query("INSERT INTO server (admin_account_id, alive_at) VALUES ($1, $2)");
    insert.bind(admin_account).bind(clock::now()).execute(transaction).await.map(drop)
}

/// When a single server last saw its sandboxes running.
pub async fn alive_at(store: &Store) -> Result<Millis> {
    query_scalar("SELECT alive_at FROM server").fetch_one(store.reader()).await
}

pub async fn set_alive_at(store: &Store, moment: Millis) -> Result<()> {
    query("UPDATE server SET alive_at = $1").bind(moment).execute(store.writer()).await.map(drop)
}
