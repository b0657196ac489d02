//! Local sandboxes: ordinary sandboxes that start with a set of MCP servers running on `/data`.
//!
//! The [`catalogue`] says what a server is. [`build`] turns a set of them into an image and a
//! template, from which [`lifecycle`] acquires and resets. The agent runs the servers and holds all
//! that changes while they run; the database holds only which they are ([`table`]), and URLs are
//! [`signed`]. So nothing here has to act on a pause or a restart of the daemon, but to open the [`forwards`] again.

mod archive;
mod build;
mod build_log;
mod catalogue;
mod dump;
mod executions;
mod forwards;
mod harness;
mod imports;
mod incoming;
mod lifecycle;
mod mail;
mod prepared;
mod server_data;
mod servers;
mod signed;
mod startup;
mod table;
mod transfers;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use sandlot_accounts::{Accounts, StorageUser};
use sandlot_api::{AccountId, SandboxId};
use sandlot_control::Control;
use sandlot_control::images::Images;
use sandlot_control::templates::Templates;
use sandlot_core::{Error, KeyedLock, Result, Tasks, ids};
use sandlot_node::Node;
use sandlot_node::guest::{Actor, Command, ExecutionId, Guest, MAX_WAIT_MS, Program, Read, Until};
use sandlot_peers::{Archives, Peers};
pub use sandlot_protocol::hosted;
use sandlot_sandboxes::{Kind, LiveSandbox, Observer, SandboxImage, Sandboxes, Services};
use sandlot_store::Store;
use tokio::sync::Semaphore;

pub use self::build::Preparation;
pub use self::catalogue::{Catalogue, Server};
pub use self::executions::ExecutionName;
pub use self::harness::{DEFAULT_PORTS, PortRange, PortSettings, RequestSource, TrustedProxy};
pub use self::lifecycle::{Acquired, Lifetime};
pub use self::mail::Address;
pub use self::servers::{Exchange, HostedServer};
pub use self::signed::sandbox_in_token;
pub use self::table::Setup;
pub use self::transfers::TRANSFER_URL_MINUTES;

pub const DEFAULT_IMAGE_CACHE_MIB: u64 = 6 << 10;
const WORKSPACE: &str = "/data";
/// Whom the servers run as, and who owns the workspace.
const USER: &str = "user";
/// For the short commands that set a guest up or move its data.
const HELPER_DEADLINE: Duration = Duration::from_secs(300);
const CONCURRENT_STACKS: usize = 2;

pub struct Settings {
    pub data_dir: PathBuf,
    /// The operator's additions to the catalogue.
    pub catalogue_dir: Option<PathBuf>,
    /// How much of the cache the images of sets of servers may take.
    pub image_cache_mib: u64,
    pub ports: PortSettings,
}

pub struct Environments {
    store: Store,
    node: Arc<dyn Node>,
    peers: Arc<dyn Peers>,
    accounts: Arc<Accounts>,
    tasks: Tasks,
    sandboxes: Arc<Sandboxes>,
    images: Arc<Images>,
    templates: Arc<Templates>,
    catalogue: Catalogue,
    signer: signed::Signer,
    incoming: incoming::Incoming,
    image_cache_mib: u64,
    ports: PortSettings,
    prepared: prepared::Prepared,
    build_log: build_log::BuildLog,
    /// The image of each set of environments and data, once it is known to be built.
    built: Mutex<HashMap<String, SandboxImage>>,
    /// By the keys of `built`, held during a build.
    builds: KeyedLock,
    stacking: Semaphore,
    /// By sandbox, held while a named execution is started or looked at.
    executions: KeyedLock,
    /// By sandbox, held while an upload arrives, so that several cannot pass its limit together.
    uploads: KeyedLock,
}

impl Environments {
    /// Call it before [`Control::start`].
    pub async fn open(control: &Control, settings: &Settings) -> Result<Arc<Self>> {
        let Services { store, node, peers, accounts, tasks } = control.services.clone();
        let catalogue = Catalogue::load(settings.catalogue_dir.as_deref());
        let catalogue = catalogue.map_err(|problem| Error::invalid(format!("--catalogue-dir: {problem}")))?;
        let made_with = format!("{} {}", control.sandboxes.host().fingerprint, catalogue.digest());
        let this = Arc::new(Self {
            catalogue,
            prepared: prepared::Prepared::open(settings.data_dir.join("local/prepared.json"), made_with).await,
            build_log: build_log::BuildLog::default(),
            signer: signed::Signer::new(table::url_key(&store).await?.as_bytes()),
            incoming: incoming::Incoming::open(settings.data_dir.join("local/incoming")).await?,
            store,
            node,
            peers,
            accounts,
            tasks,
            sandboxes: control.sandboxes.clone(),
            images: control.images.clone(),
            templates: control.templates.clone(),
            image_cache_mib: settings.image_cache_mib,
            ports: settings.ports.clone(),
            built: Mutex::default(),
            builds: KeyedLock::default(),
            stacking: Semaphore::new(CONCURRENT_STACKS),
            executions: KeyedLock::default(),
            uploads: KeyedLock::default(),
        });
        this.sandboxes.add_observer(&this);
        this.accounts.count_storage_of(&this);
        Ok(this)
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.catalogue
    }

    fn archives(&self) -> &dyn Archives {
        self.peers.archives()
    }

    /// If this fails, a later clean-up does it.
    async fn forget(&self, id: &SandboxId) {
        // With the right database put back, the sandbox may turn out to be alive.
        let removed = if self.store.is_paired() { self.archives().remove_uploads(id).await } else { Ok(()) };
        if let Err(error) = removed.and(table::remove(&self.store, id).await) {
            tracing::warn!(sandbox = %id, %error, "could not remove what a local sandbox left");
        }
    }

    /// Such as those of a lost node, for which no observer ran.
    async fn forget_ended(&self) -> Result<()> {
        for id in table::ended_ids(&self.store).await? {
            self.forget(&id).await;
        }
        Ok(())
    }
}

#[async_trait]
impl Observer for Environments {
    async fn started(self: Arc<Self>) -> Result<()> {
        // A record here comes before the sandbox's own, so another node may be about to make the sandbox.
        if !self.peers.has_other_nodes() {
            for id in table::ids(&self.store).await? {
                if self.sandboxes.find_live(&id).is_none() {
                    self.forget(&id).await;
                }
            }
        }
        self.reopen_ports().await?;
        self.tasks.every_minute("clean up after local sandboxes", &self, |environments| async move {
            environments.forget_ended().await.and(environments.evict_local_images().await)
        });
        Ok(())
    }

    async fn arrived(self: Arc<Self>, live: &Arc<LiveSandbox>) -> Result<()> {
        if live.record().kind == Kind::Local
            && let Some(local) = table::find(&self.store, &live.id).await?
        {
            self.replace_ports(live, local).await;
        }
        Ok(())
    }

    async fn ended(&self, live: &Arc<LiveSandbox>) {
        if live.record().kind == Kind::Local {
            self.forget(&live.id).await;
        }
    }
}

#[async_trait]
impl StorageUser for Environments {
    async fn stored_bytes(&self, account: &AccountId) -> Result<u64> {
        let records = sandlot_sandboxes::table::unended_of(self.store.reader(), account).await?;
        let local: Vec<_> =
            records.iter().filter(|record| record.kind == Kind::Local).map(|record| record.id.as_str()).collect();
        let uploads = if local.is_empty() {
            0
        } else {
            self.archives().measure(sandlot_peers::FileKind::Upload, &local).await?.1
        };
        // An image in use cannot be evicted, so it counts for whoever uses it.
        let images = records.iter().map(|record| &record.spec.image).filter(|image| image.name == build::IMAGE_NAME);
        let images: HashSet<_> = images.map(|image| &image.id).collect();
        let images: u64 = images.iter().flat_map(|id| self.node.images().get(id)).map(|image| image.bytes).sum();
        Ok(self.download_bytes(account).await? + uploads + images)
    }
}

/// The workspace's owner, in it. Accounts share the templates in which its servers start, so it never gets root.
fn user() -> Actor {
    Actor { user: USER.into(), cwd: WORKSPACE.into(), make_cwd: false, never_root: true, ..Actor::default() }
}

/// Runs a command of our own to its end, as the workspace's owner. A failure carries what it wrote.
async fn run_helper(guest: &Guest, argv: Vec<String>) -> Result<()> {
    /// As in sysexits.h: the input was wrong.
    const DATA_ERROR: i32 = 65;
    const MAX_MESSAGE_BYTES: usize = 2000;
    let id = ExecutionId::new(ids::random::<String>("helper_"));
    let program = argv.first().cloned().unwrap_or_default();
    let timeout_ms = Some(HELPER_DEADLINE.as_millis() as u64);
    let command = Command { timeout_ms, ..Command::new(Program::Argv(argv), user()) };
    let read = Read { wait_ms: MAX_WAIT_MS, until: Until::Exit, ..Read::default() };
    let mut output = guest.start(&id, command, Bytes::new(), read).await?;
    for _ in 0..=HELPER_DEADLINE.as_millis() / u128::from(MAX_WAIT_MS) {
        if output.exit.is_none() {
            output = guest.output(&id, read).await?;
        }
    }
    let said = &output.stderr.head;
    let said = String::from_utf8_lossy(said[said.len().saturating_sub(MAX_MESSAGE_BYTES)..].trim_ascii());
    match output.exit.map(|exit| exit.code) {
        Some(0) => Ok(()),
        Some(DATA_ERROR) => Err(Error::invalid(said)),
        Some(code) => Err(Error::conflict(format!("{program} exited with status {code} in the sandbox: {said}"))),
        None => Err(sandlot_node::guest::Error::Unresponsive.into()),
    }
}
