//! The life of a sandbox. It knows no feature above it: those follow it as an [`Observer`].
//!
//! ```text
//! provisioning ──> running <──> paused
//!       └─────────────┴────────────┴──> deleting ──> deleted | failed
//! ```
//!
//! Two files have all of a sandbox's states, and neither does I/O: `record` for what is stored, which is the diagram
//! above, and `state` for what only this process knows. A [`LiveSandbox`] holds both until the sandbox has ended.
//!
//! - Intent is stored before the node is asked, and each operation runs in a task of its own, so a caller that hangs
//!   up leaves nothing half done. After a crash, `reconcile` finishes the rest.
//! - Starts, pauses, snapshots and restores of one sandbox are *transitions*, and run one at a time.
//! - An ending does not wait for a transition. Once it is decided, every other change is refused, and a transition
//!   that finds its change refused removes the guest or snapshot that it has just made.

mod access;
mod arrival;
mod change;
mod deadline;
mod departure;
mod end;
mod fork;
pub mod groups;
mod guest_calls;
mod idempotency;
mod launch;
mod list;
mod live;
mod meter;
pub mod network;
mod observer;
mod pause;
mod places;
pub mod plan;
mod queue;
pub mod reclaim;
mod reconcile;
mod record;
mod registry;
mod shutdown;
pub mod sizes;
mod snapshots;
mod spec;
mod state;
mod storage;
mod sweep;
pub mod table;
mod visitors;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use sandlot_accounts::Accounts;
use sandlot_api::AccountId;
use sandlot_api::sandboxes::Size;
use sandlot_core::{KeyedLock, Result, Tasks};
use sandlot_node::{Node, NodeInfo};
use sandlot_peers::Peers;
use sandlot_store::Store;
use tokio_util::sync::CancellationToken;

pub use self::access::AwakeSandbox;
pub use self::arrival::{AcceptedCall, RoutedCall};
pub use self::fork::FORK_PREFIX;
pub use self::idempotency::{Attempt, IdempotencyGuard, is_contested};
pub use self::live::{Activity, LiveSandbox};
use self::network::PolicySource;
pub use self::observer::Observer;
pub use self::places::HeldPlace;
pub use self::plan::Plan;
pub use self::reconcile::BUILD_PREFIX;
pub use self::record::{Kind, SandboxRecord};
pub use self::shutdown::OnShutdown;
pub use self::snapshots::{TakenSnapshot, node_snapshot};
pub use self::spec::{SandboxImage, Spec};

/// What the lifecycle and the features above it stand on. Each keeps only the parts that it uses.
#[derive(Clone)]
pub struct Services {
    pub store: Store,
    pub node: Arc<dyn Node>,
    pub peers: Arc<dyn Peers>,
    pub accounts: Arc<Accounts>,
    pub tasks: Tasks,
}

#[derive(Clone)]
pub struct Settings {
    /// The first is the default.
    pub sizes: Vec<Size>,
    /// How long an ended sandbox's record stays readable.
    pub retention: Duration,
    /// How long a sandbox is kept once a pause has stopped its clock.
    pub keep_paused: Duration,
    /// How long a create waits for room on a full host.
    pub queue_time: Duration,
}

pub struct Sandboxes {
    this: Weak<Self>,
    /// Fires once the records have been reconciled and the observers told.
    has_started: CancellationToken,
    settings: Settings,
    store: Store,
    node: Arc<dyn Node>,
    /// As of the start, so only for what cannot change.
    host: NodeInfo,
    peers: Arc<dyn Peers>,
    accounts: Arc<Accounts>,
    tasks: Tasks,
    policies: Arc<dyn PolicySource>,
    observers: Mutex<Vec<Weak<dyn Observer>>>,
    registry: registry::Registry,
    queue: queue::Queue,
    arrivals: arrival::Arrivals,
    /// Limits how many sandboxes a drain pauses at once.
    departures: tokio::sync::Semaphore,
    /// By the digest of an idempotency key.
    idempotency_locks: KeyedLock,
    pending_storage: Mutex<HashMap<AccountId, Arc<storage::PendingStorage>>>,
    held_places: places::HeldPlaces,
    /// How many have ended since the server's start, by reason.
    endings: Mutex<BTreeMap<String, u64>>,
}

impl Sandboxes {
    /// Nothing runs until [`Self::start`], so that features can become observers first.
    pub fn new(services: &Services, settings: Settings, policies: Arc<dyn PolicySource>) -> Arc<Self> {
        let Services { store, node, peers, accounts, tasks } = services.clone();
        let sandboxes = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            has_started: CancellationToken::new(),
            host: node.info(),
            settings,
            store,
            node,
            peers,
            accounts,
            tasks,
            policies,
            observers: Mutex::default(),
            registry: registry::Registry::default(),
            queue: queue::Queue::default(),
            arrivals: arrival::Arrivals::default(),
            departures: tokio::sync::Semaphore::new(departure::CONCURRENT_DEPARTURES),
            idempotency_locks: KeyedLock::default(),
            pending_storage: Mutex::default(),
            held_places: places::HeldPlaces::default(),
            endings: Mutex::default(),
        });
        sandboxes.accounts.count_storage_of(&sandboxes);
        sandboxes
    }

    /// Squares the records with what the node holds, tells the observers, and begins to keep deadlines.
    pub async fn start(self: &Arc<Self>) -> Result<()> {
        self.reconcile().await?;
        for observer in self.observers() {
            observer.started().await?;
        }
        self.peers.clone().start().await?;
        self.store.pair().await?;
        self.start_sweeping();
        self.has_started.cancel();
        Ok(())
    }

    /// Whether a create could succeed now, and if not, why.
    pub async fn health(&self) -> Result<()> {
        self.tasks.check_not_shutting_down()?;
        sandlot_store::server_row::alive_at(&self.store).await?;
        if self.node.info().disk_available_bytes == 0 { Err(sandlot_core::Error::disk_full()) } else { Ok(()) }
    }

    pub fn host(&self) -> &NodeInfo {
        &self.host
    }

    /// This node's sandboxes that have not ended.
    pub fn all(&self) -> Vec<Arc<LiveSandbox>> {
        self.registry.all()
    }

    pub fn count(&self, counts: impl Fn(sandlot_api::sandboxes::Status) -> bool) -> usize {
        self.registry.count(counts)
    }

    /// How many have ended since the server's start, by reason.
    pub fn endings(&self) -> BTreeMap<String, u64> {
        self.endings.lock().clone()
    }
}
