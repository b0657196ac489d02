//! All that differs between one host and a node of a cluster, behind one trait: [`Peers`].
//!
//! The server picks [`SingleHost`] or [`cluster::Cluster`] when it starts. A feature calls the trait and gets what suits
//! either. Where a rule itself differs, it asks the question that matters, such as whether a missing file can be fetched.

pub mod cluster;
mod files;
mod single_host;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sandlot_api::{AccountId, ExecutionId, SandboxId};
use sandlot_core::Result;
use sandlot_core::clock::Millis;
use sandlot_store::Vault;

use self::cluster::{NodeRecord, Report};
pub use self::files::{ArchiveName, Archives, Copies, FileKind, Outputs};
pub use self::single_host::SingleHost;

/// The other servers that share this one's database, of which there may be none.
#[async_trait]
pub trait Peers: Send + Sync {
    /// What this server's sandboxes have in the `node` column of their records.
    fn node_name(&self) -> Option<&str>;

    /// Whether another server may take over this one's sandboxes, or be making some of its own.
    fn has_other_nodes(&self) -> bool;

    /// Whether the operator wants this server's sandboxes moved elsewhere.
    fn is_cordoned(&self) -> bool;

    /// How many more sandboxes the others could restore from this server's snapshots.
    async fn room_elsewhere(&self) -> Result<usize>;

    /// Every server that runs sandboxes. `own` describes this one.
    async fn nodes(&self, own: Report) -> Result<Vec<NodeRecord>>;

    /// A new id, by which a later call finds this server.
    fn execution_id(&self, sandbox: &SandboxId) -> ExecutionId;

    /// The port on which servers talk to each other. Guests are kept from it.
    fn link_port(&self) -> Option<u16>;

    /// Takes one request from the account's budget for a minute. If that is spent, returns how long to wait.
    async fn spend_request(&self, account: &AccountId, per_minute: u64) -> Result<Option<Duration>>;

    /// Waits until a stored change to an account, its keys or its ceiling is in force on the others.
    async fn spread_changes(&self);

    /// When the process before this one last saw its sandboxes running. One found dead is not billed past that.
    async fn last_seen(&self) -> Result<Millis>;

    /// Sets what [`Self::last_seen`] gives the next process.
    async fn note_alive(&self) -> Result<()>;

    /// Begins its background work, once the server's records have been reconciled.
    async fn start(self: Arc<Self>) -> Result<()>;

    /// Tells the others that this server is stopping, and that what still runs here is for its next process.
    async fn leave(&self);

    /// Seals secrets so that every server can open them.
    fn vault(&self) -> &Vault;

    fn copies(&self) -> &dyn Copies;

    fn outputs(&self) -> &dyn Outputs;

    fn archives(&self) -> &dyn Archives;
}
