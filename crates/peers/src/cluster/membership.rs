//! A node's place in the cluster: joining it, and keeping the lease.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sandlot_api::accounts::NodeStatus;
use sandlot_core::clock::Millis;
use sandlot_core::{Error, Result, ids};
use sandlot_node::network::Gateway;
use sandlot_store::{self as store, Role, Store, Vault, to_json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::shared_files::SharedFiles;
use super::{NodeSettings, Report, nodes};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
/// A heartbeat that takes longer is given up, and the next tries another connection.
const HEARTBEAT_DEADLINE: Duration = Duration::from_secs(3);
/// The lease of a node that stops in good order, which is how long it has to come back.
const LEASE_WHILE_STOPPED: Duration = Duration::from_mins(10);
/// Holds the node's name, a space, and an id that tells this data directory from another under the same name.
pub const IDENTITY_FILE: &str = "cluster-node";
/// The authority is sealed for this purpose, so the text cannot change.
const AUTHORITY: &str = "the gateway's authority";

pub struct Membership {
    pub store: Store,
    /// The cluster's revision and this node's epoch when it joined.
    pub joined_at: (i64, i64),
    /// The newest revision that a heartbeat has seen.
    pub revisions: watch::Sender<i64>,
    /// Fires when another data directory has taken its name.
    pub replaced: CancellationToken,
    pub(super) settings: NodeSettings,
    pub(super) files: Arc<SharedFiles>,
    pub(super) vault: Vault,
    /// When the process before this one was last heard.
    pub(super) last_seen: Millis,
    directory_id: String,
    is_cordoned: AtomicBool,
    /// Makes each heartbeat's report, once the node serves calls.
    reporter: OnceLock<Box<dyn Fn() -> Report + Send + Sync>>,
    /// Held for each heartbeat, so that none overtakes the last one at a shutdown.
    beating: tokio::sync::Mutex<()>,
    gone: CancellationToken,
}

impl Membership {
    /// Call it before the node opens: that needs the cluster's authority, and may outlast a lease.
    pub async fn join(database: &store::Settings, settings: NodeSettings) -> Result<Arc<Self>> {
        let (data_dir, name) = (&database.data_dir, &settings.name);
        let store = Store::open(database, Role::Node(name.clone())).await?;
        settings.key.check(&store).await?;
        let files = Arc::new(SharedFiles::new(&settings, data_dir, store.clone())?);
        if data_dir.join(IDENTITY_FILE).exists() {
            // Guests may be waiting to be adopted, and an outage of the bucket must not cost them.
            let (files, name) = (files.clone(), name.clone());
            tokio::spawn(async move {
                files.bucket().check_access(&name).await.inspect_err(|error| tracing::error!("{error}"))
            });
        } else {
            files.bucket().check_access(name).await?;
        }
        let directory_id = identify(data_dir, name)?;
        let vault = settings.key.vault()?;
        share_authority(&store, &vault, data_dir).await?;
        let registered = nodes::register(&store, name, &directory_id, settings.lease).await?;
        let registered = registered.ok_or_else(|| name_taken(name))?;
        store.fence(&directory_id);
        let membership = Arc::new(Self {
            store,
            joined_at: (registered.revision, registered.epoch),
            revisions: watch::Sender::new(0),
            replaced: CancellationToken::new(),
            settings,
            files,
            vault,
            last_seen: registered.last_seen,
            directory_id,
            is_cordoned: AtomicBool::new(false),
            reporter: OnceLock::new(),
            beating: tokio::sync::Mutex::default(),
            gone: CancellationToken::new(),
        });
        tokio::spawn(membership.clone().keep_lease());
        Ok(membership)
    }

    /// Tells the replicas that calls may come.
    pub async fn announce(&self, reporter: impl Fn() -> Report + Send + Sync + 'static) {
        let _ = self.reporter.set(Box::new(reporter));
        self.report_now().await;
    }

    pub async fn report_now(&self) {
        // The next heartbeat makes up for a failure.
        let _ = self.beat(self.settings.lease).await;
    }

    pub(super) async fn leave(&self) {
        self.gone.cancel();
        if let Err(error) = self.beat(LEASE_WHILE_STOPPED.max(self.settings.lease)).await {
            tracing::error!(%error, "could not extend the lease: start the node again before it runs out");
        }
    }

    pub fn name(&self) -> &str {
        &self.settings.name
    }

    pub(super) fn is_cordoned(&self) -> bool {
        self.is_cordoned.load(Ordering::Relaxed)
    }

    async fn keep_lease(self: Arc<Self>) {
        let mut was_heard = true;
        while self.gone.run_until_cancelled(sleep(HEARTBEAT_EVERY)).await.is_some() {
            let beaten = self.beat(self.settings.lease).await;
            match (&beaten, was_heard) {
                (Err(error), true) => tracing::warn!(%error, "cannot renew this node's lease; trying on"),
                (Ok(()), false) => tracing::info!("this node's lease is renewed"),
                _ => {}
            }
            was_heard = beaten.is_ok();
        }
    }

    async fn beat(&self, lease: Duration) -> Result<()> {
        let _only = self.beating.lock().await;
        let report = self.reporter.get().map(|reporter| reporter()).unwrap_or_default();
        let report = if self.gone.is_cancelled() { Report { status: NodeStatus::Away, ..report } } else { report };
        let renew = nodes::renew(&self.store, self.name(), &self.directory_id, lease, &report);
        let renewed =
            timeout(HEARTBEAT_DEADLINE, renew).await.map_err(|_| Error::unavailable("the database is silent"))?;
        let Some((is_cordoned, revision)) = renewed? else {
            self.replaced.cancel();
            return Err(name_taken(self.name()));
        };
        self.is_cordoned.store(is_cordoned, Ordering::Relaxed);
        self.revisions.send_replace(revision);
        Ok(())
    }
}

fn name_taken(name: &str) -> Error {
    Error::conflict(format!(
        "another data directory holds the lease of node {name}: choose another --node-name, or wait until that runs out"
    ))
}

/// Returns the directory's id.
fn identify(data_dir: &Path, name: &str) -> Result<String> {
    let path = data_dir.join(IDENTITY_FILE);
    let failed = |cause| Error::unavailable(format!("cannot use {}: {cause}", path.display()));
    let text = match std::fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let text = format!("{name} {}", ids::random::<String>(""));
            store::write_durably(data_dir, IDENTITY_FILE, &text).map_err(failed)?;
            text
        }
        read => read.map_err(failed)?,
    };
    match text.trim().split_once(' ').unwrap_or_default() {
        (known, id) if known == name => Ok(id.to_owned()),
        (known, _) => Err(Error::conflict(format!(
            "{} belongs to node {known:?}. Nothing was changed: check --node-name, or choose another --data-dir",
            data_dir.display()
        ))),
    }
}

async fn share_authority(store: &Store, vault: &Vault, data_dir: &Path) -> Result<()> {
    let offer = to_json(&vault.seal(&Gateway::new_authority()?, AUTHORITY)?)?;
    let agree = store::query_scalar(
        "UPDATE cluster SET gateway_authority = COALESCE(gateway_authority, $1) RETURNING gateway_authority",
    );
    let sealed: String = agree.bind(offer).fetch_one(store.writer()).await?;
    let pem = serde_json::from_str(&sealed).ok().and_then(|sealed| vault.unseal(&sealed, AUTHORITY));
    let pem = pem.ok_or_else(|| Error::conflict("the gateway's authority in the database cannot be decrypted"))?;
    Ok(Gateway::install_authority(data_dir, &pem)?)
}
