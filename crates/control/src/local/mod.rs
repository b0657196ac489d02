//! Local sandboxes: ordinary sandboxes that start with a set of MCP servers running on `/data`.
//!
//! The [`catalogue`] says what a server is. [`build`] turns a set of them into an image and a
//! template, from which [`lifecycle`] acquires and resets. The agent runs the servers and holds all
//! that changes while they run; the database holds only which they are ([`rows`]), and URLs are
//! [`signed`]. So nothing here has to act on a fork, a pause or a restart of the daemon.

mod archive;
mod build;
mod catalogue;
mod executions;
mod lifecycle;
mod mail;
mod requests;
mod rows;
mod servers;
mod signed;
mod spool;
mod transfers;
mod validation;

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use sandlot_api::{AccountId, SandboxId};
use sandlot_node::guest::{Actor, Command, ExecutionId, Guest, MAX_WAIT_MS, Program, Read, Until};
pub use sandlot_protocol::hosted;
use tokio::sync::Semaphore;

pub use self::build::Preparation;
pub use self::executions::ExecutionName;
pub use self::lifecycle::Acquired;
pub use self::mail::check_mail_data;
pub use self::requests::{Acquire, Fork};
pub use self::servers::{Exchange, HostedServer};
pub(crate) use self::signed::sandbox_in_token;
pub use self::transfers::TRANSFER_URL_MINUTES;
pub use self::validation::{Field, Violations};
use crate::cluster::shelf::Shelf;
use crate::hooks::Hooks;
use crate::store::Store;
use crate::{Control, Error, Live, Result, SandboxImage, Settings, ids, sandboxes};

const WORKSPACE: &str = "/data";
/// Whom the servers run as, and who owns the workspace.
const USER: &str = "user";
/// For the short commands that set a guest up or move its mail.
const CHORE_DEADLINE: Duration = Duration::from_secs(300);
const CONCURRENT_STACKS: usize = 2;

pub(crate) struct State {
    catalogue: catalogue::Catalogue,
    signer: signed::Signer,
    spool: spool::Spool,
    /// The image of each set of environments and data, once it is known to be built.
    images: Slots<String, Option<SandboxImage>>,
    stacking: Semaphore,
    /// Held while a named execution is started or looked at.
    executions: Slots<SandboxId, ()>,
    /// Held while an upload arrives, so that several cannot pass the sandbox's limit together.
    uploads: Slots<SandboxId, ()>,
}

impl State {
    pub(crate) async fn open(settings: &Settings, store: &Store, shelf: Option<Arc<Shelf>>) -> Result<Self> {
        let catalogue = catalogue::Catalogue::load(settings.catalogue_dir.as_deref());
        Ok(Self {
            catalogue: catalogue.map_err(|fault| Error::invalid(format!("--catalogue-dir: {fault}")))?,
            signer: signed::Signer::new(rows::url_key(store).await?.as_bytes()),
            spool: spool::Spool::open(&settings.data_dir.join("local"), shelf).await?,
            images: Slots(Mutex::default()),
            stacking: Semaphore::new(CONCURRENT_STACKS),
            executions: Slots(Mutex::default()),
            uploads: Slots(Mutex::default()),
        })
    }

    /// If this fails, the next start of the server does it.
    async fn forget(&self, store: &Store, id: &SandboxId) {
        self.executions.remove(id);
        self.uploads.remove(id);
        // With the right database put back, the sandbox may turn out to be alive.
        if store.is_paired() {
            self.spool.remove_uploads(id).await;
        }
        if let Err(error) = rows::remove(store, id).await {
            tracing::warn!(sandbox = %id, %error, "could not remove the record of a local sandbox");
        }
    }
}

#[async_trait]
impl Hooks for State {
    async fn opened(&self, control: &Arc<Control>) -> Result<()> {
        for id in rows::ids(&control.store).await? {
            // Another node may have it, or be about to make it.
            let is_over = match control.cluster {
                Some(_) => {
                    sandboxes::rows::find(&control.store, &id).await?.is_some_and(|record| record.end_reason.is_some())
                }
                None => control.find_live(&id).is_none(),
            };
            if is_over {
                self.forget(&control.store, &id).await;
            }
        }
        Ok(())
    }

    async fn ended(&self, control: &Arc<Control>, live: &Arc<Live>) {
        if rows::may_be_local(&live.id) {
            self.forget(&control.store, &live.id).await;
        }
    }

    async fn departed(&self, _control: &Arc<Control>, live: &Arc<Live>) {
        self.executions.remove(&live.id);
        self.uploads.remove(&live.id);
    }

    async fn tidy(&self, control: &Arc<Control>) -> Result<()> {
        self.spool.remove_expired_downloads().await.and(control.evict_local_images().await)
    }

    async fn stored_bytes(&self, control: &Control, account: &AccountId) -> Result<u64> {
        let records = control.unended_of(account).await?;
        let local: Vec<_> = records.iter().filter(|record| rows::may_be_local(&record.id)).collect();
        let uploads = self.spool.upload_bytes(&Vec::from_iter(local.iter().map(|record| record.id.as_str()))).await?;
        // An image in use cannot be evicted, so it counts for whoever uses it.
        let images = records.iter().map(|record| &record.spec.image).filter(|image| image.name == build::IMAGE_NAME);
        let images: HashSet<_> = images.map(|image| &image.id).collect();
        let images: u64 = images.iter().flat_map(|id| control.node.images().get(id)).map(|image| image.bytes).sum();
        Ok(self.spool.download_bytes(account).await? + uploads + images)
    }
}

/// A lock and a value for each key.
struct Slots<K, V>(Mutex<HashMap<K, Arc<tokio::sync::Mutex<V>>>>);

impl<K: Hash + Eq, V: Default> Slots<K, V> {
    async fn lock(&self, key: K) -> tokio::sync::OwnedMutexGuard<V> {
        let slot = self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
        slot.lock_owned().await
    }

    fn remove(&self, key: &K) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(key);
    }
}

/// The workspace's owner, in it. Accounts share the templates in which its servers start, so it never gets root.
fn user() -> Actor {
    Actor { user: USER.into(), cwd: WORKSPACE.into(), make_cwd: false, never_root: true }
}

/// Runs a command of our own to its end, as the workspace's owner. A failure carries what it wrote.
async fn chore(guest: &Guest, argv: Vec<String>) -> Result<()> {
    /// As in sysexits.h: the input was at fault.
    const DATA_ERROR: i32 = 65;
    const MAX_MESSAGE_BYTES: usize = 2000;
    let id = ExecutionId::new(ids::random::<String>("chore_"));
    let program = argv.first().cloned().unwrap_or_default();
    let timeout_ms = Some(CHORE_DEADLINE.as_millis() as u64);
    let command = Command { timeout_ms, ..Command::new(Program::Argv(argv), user()) };
    let read = Read { wait_ms: MAX_WAIT_MS, until: Until::Exit, ..Read::default() };
    let mut output = guest.start(&id, command, Bytes::new(), read).await?;
    for _ in 0..=CHORE_DEADLINE.as_millis() / u128::from(MAX_WAIT_MS) {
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
