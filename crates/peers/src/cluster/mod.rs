//! Many hosts on one PostgreSQL database and one bucket.
//!
//! - Each node keeps a lease ([`Membership`]), and alone writes the records of the sandboxes that it has. One whose
//!   lease runs out loses them: each write names the writer's node, so its later ones fail.
//! - A paused sandbox's snapshot is in the bucket (`shared_files`), so the sandbox can be given up for any node to take.
//! - What nodes copy into memory has a [`revision`], and each call brings the one that its API replica saw.

mod bucket;
mod budget;
mod built_in;
mod copies;
mod files;
mod membership;
pub mod nodes;
mod objects;
pub mod revision;
mod settings;
mod shared_files;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sandlot_api::{AccountId, ExecutionId, SandboxId};
use sandlot_core::clock::Millis;
use sandlot_core::{Result, Tasks, ids};
use sandlot_node::Node;
use sandlot_store::Vault;

use self::copies::NodeCopies;
pub use self::membership::{IDENTITY_FILE, Membership};
pub use self::nodes::{NodeRecord, Report, runtime_of};
pub use self::settings::{ClusterKey, NodeSettings};
pub use self::shared_files::{Maker, maker_of, shared_among};
use crate::{Archives, Copies, Outputs, Peers};

/// An execution's id ends with its sandbox's, so that a replica finds its node before it has a record.
pub fn sandbox_of_execution(id: &str) -> Option<&str> {
    Some(id.strip_prefix(ExecutionId::PREFIX)?.split_once('_')?.1)
}

/// The cluster as one of its nodes sees it.
pub struct Cluster {
    membership: Arc<Membership>,
    copies: Arc<NodeCopies>,
    runtime: String,
}

impl Cluster {
    pub fn new(membership: Arc<Membership>, node: Arc<dyn Node>, tasks: Tasks) -> Self {
        let runtime = runtime_of(&node.info());
        let copies = NodeCopies::new(membership.files.clone(), node, runtime.clone(), tasks);
        Self { membership, copies: Arc::new(copies), runtime }
    }
}

#[async_trait]
impl Peers for Cluster {
    fn node_name(&self) -> Option<&str> {
        Some(self.membership.name())
    }

    fn has_other_nodes(&self) -> bool {
        true
    }

    fn is_cordoned(&self) -> bool {
        self.membership.is_cordoned()
    }

    async fn room_elsewhere(&self) -> Result<usize> {
        let nodes = nodes::all_counted(&self.membership.store).await?;
        let others = nodes.iter().filter(|node| node.name != self.membership.name() && node.takes_sandboxes());
        Ok(others.filter(|node| node.report.runtime == self.runtime).map(|node| node.report.room as usize).sum())
    }

    async fn nodes(&self, _own: Report) -> Result<Vec<NodeRecord>> {
        nodes::all_counted(&self.membership.store).await
    }

    fn execution_id(&self, sandbox: &SandboxId) -> ExecutionId {
        format!("{}_{sandbox}", ids::ordered::<String>(ExecutionId::PREFIX)).into()
    }

    fn link_port(&self) -> Option<u16> {
        Some(self.membership.settings.link_port)
    }

    async fn spend_request(&self, account: &AccountId, per_minute: u64) -> Result<Option<Duration>> {
        budget::spend(&self.membership.store, account, per_minute).await
    }

    async fn spread_changes(&self) {
        revision::wait_for_nodes(&self.membership.store).await;
    }

    async fn last_seen(&self) -> Result<Millis> {
        Ok(self.membership.last_seen)
    }

    /// Each heartbeat does it.
    async fn note_alive(&self) -> Result<()> {
        Ok(())
    }

    async fn start(self: Arc<Self>) -> Result<()> {
        self.copies.start().await
    }

    async fn leave(&self) {
        self.membership.leave().await;
    }

    fn vault(&self) -> &Vault {
        &self.membership.vault
    }

    fn copies(&self) -> &dyn Copies {
        &self.copies
    }

    fn outputs(&self) -> &dyn Outputs {
        self.membership.files.bucket()
    }

    fn archives(&self) -> &dyn Archives {
        &*self.membership.files
    }
}
