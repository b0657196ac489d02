//! A node's place in the cluster: joining it, and keeping the lease.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use sandlot_api::accounts::NodeStatus;
use sandlot_node::network::Gateway;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::copies::Copies;
use super::revision::Revision;
use super::shelf::Shelf;
use super::{NodeSettings, Report, lock};
use crate::clock::{self, Millis};
use crate::network::Vault;
use crate::store::{self, Opener, Store, to_json};
use crate::turns::Turns;
use crate::{Control, Error, Result, Settings, ids};

const BEAT_EVERY: Duration = Duration::from_secs(1);
/// Then another connection is tried.
const BEAT_DEADLINE: Duration = Duration::from_secs(3);
/// What a node that stops in good order gets to come back in.
const ABSENCE: Duration = Duration::from_mins(10);
const MAX_TEMPLATES: usize = 64;
/// Sandboxes that a drain pauses at once.
const CONCURRENT_MOVES: usize = 4;
/// The node's name, a space, and an id that tells this folder from another under the same name.
pub(crate) const IDENTITY_FILE: &str = "cluster-node";
const AUTHORITY: &str = "the gateway's authority";

pub struct Member {
    settings: NodeSettings,
    folder_id: String,
    pub(crate) store: Store,
    pub(crate) shelf: Arc<Shelf>,
    pub(super) copies: Copies,
    pub(super) revision: Revision,
    /// The newest revision that a heartbeat has seen.
    pub(super) heard: watch::Sender<i64>,
    /// When the process before this one was last heard.
    pub(crate) last_seen: Millis,
    /// Creates that have been let in and not yet answered.
    pub(crate) arrivals: Arc<AtomicUsize>,
    /// By sandbox, while it is taken over.
    pub(crate) adoptions: Turns,
    pub(crate) moves: Semaphore,
    is_cordoned: AtomicBool,
    /// The latest first.
    templates: Mutex<VecDeque<u64>>,
    control: OnceLock<Weak<Control>>,
    /// Held for each beat, so that none comes after the last.
    beating: tokio::sync::Mutex<()>,
    gone: CancellationToken,
    /// Fires when another folder has taken its name.
    pub(super) replaced: CancellationToken,
}

impl Member {
    /// Call it before the node opens: that needs the cluster's authority, and may outlast a lease.
    pub async fn join(settings: &Settings) -> Result<Arc<Self>> {
        settings.check()?;
        let own = settings.cluster.clone().ok_or_else(|| Error::invalid("the server is not a cluster's node"))?;
        let store = Store::open(settings, Opener::of(settings)).await?;
        own.key.check(&store).await?;
        let shelf = Arc::new(Shelf::open(&own, &settings.data_dir, store.clone())?);
        if settings.data_dir.join(IDENTITY_FILE).exists() {
            // Guests may be waiting to be adopted, and an outage of the bucket must not cost them.
            let (shelf, name) = (shelf.clone(), own.name.clone());
            tokio::spawn(
                async move { shelf.bucket().try_out(&name).await.inspect_err(|error| tracing::error!("{error}")) },
            );
        } else {
            shelf.bucket().try_out(&own.name).await?;
        }
        let folder_id = identify(&settings.data_dir, &own.name)?;
        share_authority(&store, &Vault::of(settings)?, &settings.data_dir).await?;
        let (last_seen, revision) = register(&store, &own, &folder_id).await?;
        store.fence(&folder_id);
        let member = Arc::new(Self {
            settings: own,
            folder_id,
            store,
            shelf,
            copies: Copies::default(),
            revision,
            heard: watch::Sender::new(0),
            last_seen,
            arrivals: Arc::default(),
            adoptions: Turns::default(),
            moves: Semaphore::new(CONCURRENT_MOVES),
            is_cordoned: AtomicBool::new(false),
            templates: Mutex::default(),
            control: OnceLock::new(),
            beating: tokio::sync::Mutex::default(),
            gone: CancellationToken::new(),
            replaced: CancellationToken::new(),
        });
        tokio::spawn(member.clone().keep_lease());
        Ok(member)
    }

    /// Tells the replicas that calls may come.
    pub async fn announce(&self, control: &Arc<Control>) {
        let _ = self.control.set(Arc::downgrade(control));
        self.report_now().await;
    }

    pub(super) async fn report_now(&self) {
        // A failure is made up for by the next beat.
        let _ = self.beat(self.settings.lease).await;
    }

    /// What still runs here is kept for the next process, if that comes within [`ABSENCE`].
    pub(crate) async fn leave(&self) {
        self.gone.cancel();
        if let Err(error) = self.beat(ABSENCE.max(self.settings.lease)).await {
            tracing::error!(%error, "could not extend the lease: start the node again before it runs out");
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.settings.name
    }

    pub(crate) fn is_cordoned(&self) -> bool {
        self.is_cordoned.load(Ordering::Relaxed)
    }

    pub(super) fn templates(&self) -> Vec<u64> {
        lock(&self.templates).iter().copied().collect()
    }

    /// A new one is reported at once, since the next create may follow at once.
    pub(crate) async fn note_template(&self, template: u64) {
        let was_known = {
            let mut templates = lock(&self.templates);
            let place = templates.iter().position(|known| *known == template);
            let was_known = place.and_then(|place| templates.remove(place)).is_some();
            templates.push_front(template);
            templates.truncate(MAX_TEMPLATES);
            was_known
        };
        if !was_known {
            self.report_now().await;
        }
    }

    async fn keep_lease(self: Arc<Self>) {
        let mut was_heard = true;
        while self.gone.run_until_cancelled(sleep(BEAT_EVERY)).await.is_some() {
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
        let report = self.control.get().and_then(Weak::upgrade).map(|control| control.report()).unwrap_or_default();
        let report = if self.gone.is_cancelled() { Report { status: NodeStatus::Away, ..report } } else { report };
        // It inserts too, since a node that is long gone is forgotten.
        let renew = store::query_as(
            "INSERT INTO nodes (name, folder_id, epoch, seen_at, lease_ms, report) VALUES ($1, $2, $3, now_ms(), $4, $5)
             ON CONFLICT (name) DO UPDATE SET seen_at = now_ms(), lease_ms = $4, report = $5 WHERE nodes.folder_id = $2
             RETURNING is_cordoned, (SELECT revision FROM cluster)",
        );
        let renew = renew.bind(self.name()).bind(&self.folder_id).bind(rand::random::<i64>());
        let renew = renew.bind(clock::millis(lease)).bind(to_json(&report)?).fetch_optional(self.store.out_of_turn());
        let renewed = timeout(BEAT_DEADLINE, renew).await.map_err(|_| Error::unavailable("the database is silent"))?;
        let Some((is_cordoned, revision)) = renewed? else {
            self.replaced.cancel();
            return Err(name_taken(self.name()));
        };
        self.is_cordoned.store(is_cordoned, Ordering::Relaxed);
        self.heard.send_replace(revision);
        Ok(())
    }
}

fn name_taken(name: &str) -> Error {
    Error::conflict(format!(
        "another data folder holds the lease of node {name}: choose another --node-name, or wait until that runs out"
    ))
}

/// Returns the folder's id.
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

/// Takes the name, and returns when it was last heard. A replaced machine may take it once its lease has run out.
async fn register(store: &Store, own: &NodeSettings, folder_id: &str) -> Result<(Millis, Revision)> {
    let mut transaction = store.begin().await?;
    let seen = store::query_scalar("SELECT seen_at FROM nodes WHERE name = $1").bind(&own.name);
    let last_seen = seen.fetch_optional(&mut transaction).await?.unwrap_or_else(clock::now);
    let take = store::query_as(
        "INSERT INTO nodes (name, folder_id, epoch, seen_at, lease_ms, report) VALUES ($1, $2, $3, now_ms(), $4, '{}')
         ON CONFLICT (name) DO UPDATE SET folder_id = $2, epoch = $3, seen_at = now_ms(), lease_ms = $4, report = '{}'
         WHERE nodes.folder_id = $2 OR nodes.seen_at + nodes.lease_ms < now_ms()
         RETURNING (SELECT revision FROM cluster), epoch",
    );
    let take = take.bind(&own.name).bind(folder_id).bind(rand::random::<i64>()).bind(clock::millis(own.lease));
    let (revision, epoch) = take.fetch_optional(&mut transaction).await?.ok_or_else(|| name_taken(&own.name))?;
    transaction.commit().await?;
    Ok((last_seen, Revision::new(revision, epoch)))
}
