//! Replies that add up figures of accounts and of their sandboxes: totals, usage by day, and the host's load.

mod accounts;
mod host;
mod usage;

use std::sync::Arc;

use sandlot_accounts::Accounts;
use sandlot_node::Node;
use sandlot_peers::Peers;
use sandlot_sandboxes::{Sandboxes, Services};
use sandlot_store::Store;

pub use self::host::ServerMetrics;

#[derive(Clone)]
pub struct Reports {
    store: Store,
    node: Arc<dyn Node>,
    peers: Arc<dyn Peers>,
    accounts: Arc<Accounts>,
    sandboxes: Arc<Sandboxes>,
}

impl Reports {
    pub(crate) fn new(services: &Services, sandboxes: &Arc<Sandboxes>) -> Self {
        let Services { store, node, peers, accounts, .. } = services.clone();
        Self { store, node, peers, accounts, sandboxes: sandboxes.clone() }
    }
}
