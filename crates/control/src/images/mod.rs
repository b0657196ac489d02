//! Which image a name means to an account, and how accounts get and lose images.
//!
//! A name is `default`, or one of the account's own, or else a reference that is pulled and then
//! becomes one of its own. Accounts share no image, name or cache, so knowing another's reference
//! or digest gives nothing. The files are the image store's; the rows here say whose they are.

mod build;
mod build_host;
mod built_in;
mod commit;
mod import;
mod interpreter;
mod logins;
mod names;
mod pull;
mod removal;
mod save;
mod start;
mod table;
mod tags;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use sandlot_accounts::{Accounts, Caller, StorageUser};
use sandlot_api::images::{Image, ImageSource};
use sandlot_api::{AccountId, List};
use sandlot_core::{Error, Result, Tasks};
use sandlot_image::{self as image, ImageId, Progress, Reference};
use sandlot_node::Node;
use sandlot_peers::Peers;
use sandlot_sandboxes::{Observer, SandboxImage, Sandboxes, Services};
use sandlot_store::Store;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use self::built_in::Recipe;
use self::names::NamedImage;
use crate::build_sandbox::BuildSandboxes;
use crate::network::Policies;
use crate::templates::Templates;

const DEFAULT: &str = "default";
/// A create stops waiting for a pull after this, well before clients give up.
const CREATE_PATIENCE: Duration = Duration::from_secs(45);
/// Pulls, imports, builds and saves of one account at a time.
const MAX_JOBS: usize = 8;
const JOB_DEADLINE: Duration = Duration::from_hours(2);

pub struct Images {
    store: Store,
    node: Arc<dyn Node>,
    peers: Arc<dyn Peers>,
    accounts: Arc<Accounts>,
    tasks: Tasks,
    sandboxes: Arc<Sandboxes>,
    policies: Arc<Policies>,
    builders: Arc<BuildSandboxes>,
    templates: Arc<Templates>,
    pulls: Mutex<HashMap<(AccountId, String), pull::PullStatus>>,
    jobs: Mutex<HashMap<AccountId, Arc<Semaphore>>>,
    /// The bases of builds in progress.
    in_builds: Mutex<Vec<Weak<ImageId>>>,
    /// Held to name or remove an image, so that none is named as its file goes.
    changing: tokio::sync::Mutex<()>,
    /// The built-in image `interpreter`, once it is known. Held while it is built.
    interpreter: tokio::sync::Mutex<Option<(image::Image, image::ImageLease)>>,
}

#[async_trait]
impl Observer for Images {
    async fn started(self: Arc<Self>) -> Result<()> {
        if !self.peers.copies().can_fetch() {
            self.forget_lost().await?;
        }
        self.remove_unrecorded().await?;
        self.tasks.every_minute("remove images that have no name", &self, |images| async move {
            images.sweep_nameless().await
        });
        Ok(())
    }
}

#[async_trait]
impl StorageUser for Images {
    async fn stored_bytes(&self, account: &AccountId) -> Result<u64> {
        // A merged copy that is in use cannot be evicted.
        let merged = self.node.merged_bytes(&table::in_use(&self.store, account).await?);
        let cache = self.node.images().build_cache_bytes(&scope(account));
        Ok(table::bytes_of(&self.store, account).await? + merged + cache)
    }
}

fn scope(account: &AccountId) -> image::Scope {
    image::Scope::Account(account.to_string())
}

/// `None` is the default image.
fn parse_name(field: &str, name: &str) -> Result<Option<Reference>> {
    if name.trim() == DEFAULT {
        return Ok(None);
    }
    let reference: Reference = name.parse().map_err(|error| Error::from(error).context(field))?;
    Ok(Some(reference).filter(|reference| reference.to_string().strip_suffix(":latest") != Some(DEFAULT)))
}

/// A name that an account may give to an image, or change.
fn own_name(field: &str, name: &str) -> Result<Reference> {
    parse_name(field, name)?
        .ok_or_else(|| Error::invalid(format!("{field}: `{DEFAULT}` is built in and cannot change")))
}

/// Takes the name that a sandbox has for its image.
pub(crate) fn is_built_in(name: &str) -> bool {
    [DEFAULT, interpreter::NAME].contains(&name)
}

pub fn for_sandbox(name: String, image: &image::Image) -> SandboxImage {
    let config = image.config.clone();
    let user = config.user.unwrap_or_else(|| "root".to_owned());
    SandboxImage { name, id: image.id.clone(), env: config.env, user, workdir: config.workdir }
}

impl Images {
    pub(crate) fn new(
        services: &Services,
        sandboxes: &Arc<Sandboxes>,
        policies: &Arc<Policies>,
        builders: &Arc<BuildSandboxes>,
        templates: &Arc<Templates>,
    ) -> Arc<Self> {
        let Services { store, node, peers, accounts, tasks } = services.clone();
        let this = Arc::new(Self {
            store,
            node,
            peers,
            accounts,
            tasks,
            sandboxes: sandboxes.clone(),
            policies: policies.clone(),
            builders: builders.clone(),
            templates: templates.clone(),
            pulls: Mutex::default(),
            jobs: Mutex::default(),
            in_builds: Mutex::default(),
            changing: tokio::sync::Mutex::default(),
            interpreter: tokio::sync::Mutex::default(),
        });
        sandboxes.add_observer(&this);
        this.accounts.count_storage_of(&this);
        this
    }

    /// The image for a new sandbox.
    pub async fn resolve(
        self: &Arc<Self>,
        caller: &Caller,
        name: Option<&str>,
        progress: &Progress,
    ) -> Result<SandboxImage> {
        let reference = parse_name("image", name.unwrap_or(DEFAULT))?;
        let NamedImage { name, image, .. } =
            self.obtain(caller.account()?, reference, CREATE_PATIENCE, progress).await?;
        Ok(for_sandbox(name, &image))
    }

    /// The default image first, then the account's own by name.
    pub async fn list_images(&self, caller: &Caller) -> Result<List<Image>> {
        let own = self.list_named(caller.account()?).await?;
        let default = self.default_named(&Progress::silent()).await?;
        Ok(List { data: [default].into_iter().chain(own).map(NamedImage::view).collect() })
    }

    /// Never pulls.
    pub async fn get_image(self: &Arc<Self>, caller: &Caller, name: &str) -> Result<Image> {
        let account = caller.account()?;
        match parse_name("name", name)? {
            None => self.default_named(&Progress::silent()).await.map(NamedImage::view),
            Some(reference) if interpreter::is_named_by(&reference) => {
                self.local_image(account, Some(&reference)).await.map(NamedImage::view)
            }
            Some(reference) => self.get_named(account, &reference).await.map(NamedImage::view),
        }
    }

    async fn default_named(&self, progress: &Progress) -> Result<NamedImage> {
        let image = self.node.images().default_image(progress.clone()).await?;
        Ok(NamedImage { name: DEFAULT.to_owned(), image, source: ImageSource::BuiltIn, start: None, created_at: None })
    }

    /// What a name means, with its file on this node. It never pulls.
    async fn local_image(self: &Arc<Self>, account: &AccountId, reference: Option<&Reference>) -> Result<NamedImage> {
        let Some(reference) = reference else { return self.default_named(&Progress::silent()).await };
        if interpreter::is_named_by(reference) && self.find_named(account, reference).await?.is_none() {
            return self.interpreter_named(&Progress::silent()).await;
        }
        let named = self.get_named(account, reference).await?;
        Ok(NamedImage { image: self.peers.copies().fetch_image(&named.image.id).await?, ..named })
    }

    /// What a name means, pulling it if need be.
    async fn obtain(
        self: &Arc<Self>,
        account: &AccountId,
        reference: Option<Reference>,
        patience: Duration,
        progress: &Progress,
    ) -> Result<NamedImage> {
        let Some(reference) = reference else { return self.default_named(progress).await };
        match self.find_named(account, &reference).await? {
            Some(named) => Ok(NamedImage { image: self.peers.copies().fetch_image(&named.image.id).await?, ..named }),
            None if interpreter::is_named_by(&reference) => self.interpreter_named(progress).await,
            None => self.join_pull(account, reference, pull::When::Missing).wait(patience, progress).await,
        }
    }

    /// Runs a pull, import or build within the account's limits. A shutdown drops it.
    async fn run_job<T>(&self, account: &AccountId, job: impl Future<Output = Result<T>>) -> Result<T> {
        let _slot = self.admit_job(account).await?;
        self.within_deadline(job).await
    }

    /// A place for a job that stores something.
    async fn admit_job(&self, account: &AccountId) -> Result<OwnedSemaphorePermit> {
        let slot = self.job_slot(account)?;
        self.sandboxes.health().await?;
        self.accounts.check_storage(account, 0).await?;
        Ok(slot)
    }

    /// One of the account's [`MAX_JOBS`] places.
    fn job_slot(&self, account: &AccountId) -> Result<OwnedSemaphorePermit> {
        let new = || Arc::new(Semaphore::new(MAX_JOBS));
        let slots = self.jobs.lock().entry(account.clone()).or_insert_with(new).clone();
        slots.try_acquire_owned().map_err(|_| {
            Error::limit(format!(
                "the account has {MAX_JOBS} pulls, imports, builds and saves in progress, which is the limit"
            ))
        })
    }

    /// Drops `job` at [`JOB_DEADLINE`] or a shutdown.
    async fn within_deadline<T>(&self, job: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.tasks.until_shutdown(tokio::time::timeout(JOB_DEADLINE, job)).await?;
        outcome
            .map_err(|_| Error::invalid(format!("the image took more than {} minutes", JOB_DEADLINE.as_secs() / 60)))?
    }
}
