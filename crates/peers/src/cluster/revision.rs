//! The cluster's revision, which grows with each change to what nodes keep in memory: accounts, their keys and
//! ceilings, and which sandboxes a node has. Triggers in the database count the changes to accounts.

use std::time::Duration;

use sandlot_api::AccountId;
use sandlot_core::Result;
use sandlot_store::{self as store, Store, Transaction};
use tokio::time::{sleep, timeout};

use super::nodes;

/// Longer than it takes a node to count as silent.
const MAX_SPREAD_WAIT: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// The revision, and the node's epoch, which changes when its sandboxes are taken from it.
pub async fn newest(store: &Store, node: &str) -> Result<(i64, Option<i64>)> {
    let newest = store::query_as("SELECT revision, (SELECT epoch FROM nodes WHERE name = $1) FROM cluster");
    newest.bind(node).fetch_one(store.reader()).await
}

pub async fn advance(transaction: &mut Transaction) -> Result<()> {
    store::query("UPDATE cluster SET revision = revision + 1").execute(transaction).await.map(drop)
}

pub async fn accounts_changed_since(store: &Store, revision: i64) -> Result<Vec<AccountId>> {
    let changed = store::query("SELECT account_id FROM account_changes WHERE revision > $1").bind(revision);
    changed.try_map(|row| store::id_column(&row, "account_id")).fetch_all(store.reader()).await
}

/// Waits until every node that can be heard has caught up, so that a change holds for calls in progress too.
pub(super) async fn wait_for_nodes(store: &Store) {
    let spread = async {
        let newest: i64 = store::query_scalar("SELECT revision FROM cluster").fetch_one(store.reader()).await?;
        while nodes::all(store).await?.iter().any(|node| node.is_serving() && node.report.revision < newest) {
            sleep(LOOK_EVERY).await;
        }
        Result::<()>::Ok(())
    };
    // The change is stored whatever happens here, and a node that is behind catches up before its next call.
    let _ = timeout(MAX_SPREAD_WAIT, spread).await;
}
