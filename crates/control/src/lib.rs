//! Who may do what, what it costs and when it ends.
//!
//! [`Control`] owns the database and drives one [`Node`]. Each feature adds its methods to it from
//! a module of its own, and follows the lives of sandboxes through [`hooks::Hooks`]. A method that
//! takes a [`Caller`] has checked that caller's rights, so the doors check nothing.

mod accounts;
mod audit;
mod backup;
mod clock;
pub mod cluster;
mod error;
pub mod executions;
mod figures;
pub mod files;
mod guest_calls;
mod hooks;
mod idempotency;
mod ids;
pub mod images;
mod input;
pub mod local;
pub mod network;
mod paging;
pub mod previews;
mod sandboxes;
mod set_aside;
mod settings;
mod sizes;
mod snapshots;
mod store;
mod templates;
pub mod terminal;
mod turns;

use std::sync::Arc;

use sandlot_node::{Node, NodeInfo};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

pub use accounts::{Caller, recover_admin_key};
pub use audit::Deed;
pub use backup::{Backup, back_up};
pub use error::{Error, Result};
pub use figures::Figures;
pub use idempotency::Created;
pub use sandboxes::{Access, Activity, Awake, Live, OnShutdown, Owner, Record, SandboxImage, Spec};
pub use sandlot_image::Progress;
pub use settings::Settings;
pub use store::check_database;

pub struct Control {
    settings: Settings,
    node: Arc<dyn Node>,
    /// As of the start, so only for what cannot change.
    host: NodeInfo,
    store: store::Store,
    cluster: Option<Arc<cluster::Member>>,
    accounts: accounts::Accounts,
    sandboxes: sandboxes::Registry,
    queue: sandboxes::queue::Queue,
    endings: figures::Endings,
    /// By the digest of an idempotency key.
    claims: turns::Turns,
    executions: executions::State,
    previews: previews::State,
    images: images::State,
    templates: templates::State,
    network: network::State,
    local: local::State,
    /// Operations that run to their end although their caller has gone. Shutdown waits for them.
    operations: TaskTracker,
    /// Fires when shutdown begins.
    closing: CancellationToken,
}

impl Control {
    /// Opens the database, squares its records with what the node holds, and starts keeping deadlines.
    pub async fn open(settings: Settings, node: Arc<dyn Node>) -> Result<Arc<Self>> {
        settings.check()?;
        let store = store::Store::open(&settings, store::Opener::Server).await?;
        Self::start(settings, node, store, None).await
    }

    /// The same for a node that has joined a cluster with these settings.
    pub async fn open_as(member: Arc<cluster::Member>, settings: Settings, node: Arc<dyn Node>) -> Result<Arc<Self>> {
        let control = Self::start(settings, node, member.store.clone(), Some(member.clone())).await?;
        control.follow_revisions(member);
        Ok(control)
    }

    async fn start(
        settings: Settings,
        node: Arc<dyn Node>,
        store: store::Store,
        cluster: Option<Arc<cluster::Member>>,
    ) -> Result<Arc<Self>> {
        let shelf = cluster.as_ref().map(|member| member.shelf.clone());
        let control = Arc::new(Self {
            host: node.info(),
            accounts: accounts::Accounts::open(&settings, &store).await?,
            sandboxes: sandboxes::Registry::default(),
            queue: sandboxes::queue::Queue::default(),
            endings: figures::Endings::default(),
            claims: turns::Turns::default(),
            executions: executions::State::open(&settings, &store, shelf.clone()).await?,
            previews: previews::State::open(&settings, &store).await?,
            images: images::State::open(&settings, &store).await?,
            templates: templates::State::open(&settings, &store).await?,
            network: network::State::open(&settings, &store).await?,
            local: local::State::open(&settings, &store, shelf).await?,
            operations: TaskTracker::new(),
            closing: CancellationToken::new(),
            settings,
            node,
            store,
            cluster,
        });
        control.reconcile().await?;
        for hooks in control.hooks() {
            hooks.opened(&control).await?;
        }
        control.store.pair().await?;
        control.start_sweeping();
        Ok(control)
    }

    /// The backend's name, and why it was chosen.
    pub fn backend(&self) -> (&str, &str) {
        (self.host.backend, &self.host.backend_reason)
    }

    /// Whether a create could succeed now, and if not, why.
    pub async fn health(&self) -> Result<()> {
        self.check_open()?;
        store::query("SELECT 1 FROM server").execute(self.store.reader()).await?;
        if self.node.info().disk_available_bytes == 0 { Err(sandlot_node::Error::DiskFull.into()) } else { Ok(()) }
    }

    /// Runs `operation` in a task of its own, so that dropping the returned future does not stop it halfway.
    fn detach<T, F>(&self, operation: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let task = self.operations.spawn(operation.in_current_span());
        async { task.await.map_err(|cause| Error::internal("running an operation", cause))? }
    }

    /// What the records of this server's sandboxes and templates have in their `node` column.
    fn node_name(&self) -> Option<&str> {
        self.cluster.as_ref().map(|member| member.name())
    }

    /// Guards what would start a guest: one started now would escape `--on-shutdown`.
    fn check_open(&self) -> Result<()> {
        if self.closing.is_cancelled() { Err(Error::unavailable("the server is shutting down")) } else { Ok(()) }
    }
}
