//! Which image a name means to an account, and how accounts get and lose images.
//!
//! A name is `default`, or one of the account's own, or else a reference that is pulled and then
//! becomes one of its own. Accounts share no image, name or cache, so knowing another's reference
//! or digest gives nothing. The files are the image store's; the rows here say whose they are.

mod build;
mod import;
mod logins;
mod names;
mod pull;
mod removal;
mod start;
mod workshop;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use async_trait::async_trait;
use sandlot_api::images::{Image, ImageSource};
use sandlot_api::{AccountId, List};
use sandlot_image::{self as image, ImageId, Progress, Reference};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) use self::build::{Recipe, build_builtin, build_steps};
use self::names::Named;
pub(crate) use self::start::origin;
pub(crate) use self::workshop::{Workshop, is_build};
use crate::hooks::Hooks;
use crate::store::{self, Store};
use crate::{Caller, Control, Error, Result, SandboxImage, Settings};

const DEFAULT: &str = "default";
/// A create stops waiting for a pull after this, well before clients give up.
const CREATE_PATIENCE: Duration = Duration::from_secs(45);
/// Pulls, imports and builds of one account at a time.
const MAX_JOBS: usize = 8;
const JOB_DEADLINE: Duration = Duration::from_hours(2);

#[derive(Default)]
pub(crate) struct State {
    pulls: Mutex<HashMap<(AccountId, String), pull::Flight>>,
    jobs: Mutex<HashMap<AccountId, Arc<Semaphore>>>,
    /// The bases of builds in progress.
    in_builds: Mutex<Vec<Weak<ImageId>>>,
    /// Held to name or remove an image, so that none is named as its file goes.
    changing: tokio::sync::Mutex<()>,
}

impl State {
    pub(crate) async fn open(_settings: &Settings, _store: &Store) -> Result<Self> {
        Ok(Self::default())
    }
}

#[async_trait]
impl Hooks for State {
    async fn opened(&self, control: &Arc<Control>) -> Result<()> {
        workshop::end_orphans(control).await;
        if control.cluster.is_none() {
            removal::forget_lost(control).await?;
        }
        removal::sweep_unrecorded(control).await
    }

    async fn tidy(&self, control: &Arc<Control>) -> Result<()> {
        removal::sweep_nameless(control).await
    }

    async fn stored_bytes(&self, control: &Control, account: &AccountId) -> Result<u64> {
        let query =
            store::query_scalar("SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM images WHERE account_id = $1");
        let bytes: i64 = query.bind(account.as_str()).fetch_one(control.store.reader()).await?;
        Ok(bytes.unsigned_abs() + control.node.images().build_cache_bytes(&owner(account)))
    }
}

impl From<image::Error> for Error {
    fn from(error: image::Error) -> Self {
        match error {
            image::Error::Invalid(text) => Self::invalid(text),
            image::Error::NotFound(text) => Self::not_found(text),
            image::Error::Denied(text) => Self::forbidden(text),
            image::Error::TooLarge(text) => Self::too_large(text),
            image::Error::Unavailable(text) => Self::unavailable(text),
            image::Error::RateLimited(text, None) => Self::limit(text),
            image::Error::RateLimited(text, Some(wait)) => Self::limit(text).with_retry_after(wait),
            // The node knows a full disk from other faults.
            image::Error::Host { doing, cause } => match sandlot_node::Error::host(doing, cause) {
                full @ sandlot_node::Error::DiskFull => full.into(),
                fault => Self::internal("preparing the image", fault),
            },
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn owner(account: &AccountId) -> image::Owner {
    image::Owner::Account(account.to_string())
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

/// The image for a new sandbox.
pub(crate) async fn resolve(
    control: &Arc<Control>,
    caller: &Caller,
    name: Option<&str>,
    progress: &Progress,
) -> Result<SandboxImage> {
    let reference = parse_name("image", name.unwrap_or(DEFAULT))?;
    let Named { name, image, .. } = control.obtain(caller.account()?, reference, CREATE_PATIENCE, progress).await?;
    Ok(for_sandbox(name, &image))
}

pub(crate) fn for_sandbox(name: String, image: &image::Image) -> SandboxImage {
    let config = image.config.clone();
    let user = config.user.unwrap_or_else(|| "root".to_owned());
    SandboxImage { name, id: image.id.clone(), env: config.env, user, workdir: config.workdir }
}

impl Control {
    /// The default image first, then the account's own by name.
    pub async fn list_images(&self, caller: &Caller) -> Result<List<Image>> {
        let own = names::list(self, caller.account()?).await?;
        let default = self.default_named(&Progress::silent()).await?;
        Ok(List { data: [default].into_iter().chain(own).map(Named::view).collect() })
    }

    /// Never pulls.
    pub async fn get_image(&self, caller: &Caller, name: &str) -> Result<Image> {
        let account = caller.account()?;
        match parse_name("name", name)? {
            None => self.default_named(&Progress::silent()).await.map(Named::view),
            Some(reference) => names::get(self, account, &reference).await.map(Named::view),
        }
    }

    async fn default_named(&self, progress: &Progress) -> Result<Named> {
        let image = self.node.images().default_image(progress.clone()).await?;
        Ok(Named { name: DEFAULT.to_owned(), image, source: ImageSource::BuiltIn, start: None, created_at: None })
    }

    /// What a name means, pulling it if need be.
    async fn obtain(
        self: &Arc<Self>,
        account: &AccountId,
        reference: Option<Reference>,
        patience: Duration,
        progress: &Progress,
    ) -> Result<Named> {
        let Some(reference) = reference else { return self.default_named(progress).await };
        match names::find(self, account, &reference).await? {
            Some(named) => Ok(Named { image: self.fetch_image(&named.image.id).await?, ..named }),
            None => pull::join(self, account, reference, pull::When::Missing).wait(patience, progress).await,
        }
    }

    /// Runs a pull, import or build within the account's limits. A shutdown drops it.
    async fn image_job<T>(&self, account: &AccountId, job: impl Future<Output = Result<T>>) -> Result<T> {
        let _slot = self.admit_job(account).await?;
        self.while_allowed(job).await
    }

    /// One of the account's [`MAX_JOBS`] places.
    async fn admit_job(&self, account: &AccountId) -> Result<OwnedSemaphorePermit> {
        let new = || Arc::new(Semaphore::new(MAX_JOBS));
        let slots = lock(&self.images.jobs).entry(account.clone()).or_insert_with(new).clone();
        let slot = slots.try_acquire_owned().map_err(|_| {
            Error::limit(format!(
                "the account has {MAX_JOBS} pulls, imports and builds in progress, which is the limit"
            ))
        })?;
        self.health().await?;
        self.check_storage(account, 0).await?;
        Ok(slot)
    }

    /// Drops `job` at [`JOB_DEADLINE`] or a shutdown.
    async fn while_allowed<T>(&self, job: impl Future<Output = Result<T>>) -> Result<T> {
        match self.closing.run_until_cancelled(tokio::time::timeout(JOB_DEADLINE, job)).await {
            Some(Ok(outcome)) => outcome,
            Some(Err(_)) => {
                Err(Error::invalid(format!("the image took more than {} minutes", JOB_DEADLINE.as_secs() / 60)))
            }
            None => Err(Error::unavailable("the server is shutting down")),
        }
    }
}
