//! E2B's templates: named series of builds, with tags that point at them.
//!
//! Each build that succeeds is an image of the account, `e2b/TEMPLATE:BUILD`, so its start command and size stay with it
//! whichever tags it has. `recipe` turns E2B's steps into a Dockerfile, and `building` runs that.

mod building;
mod recipe;
mod table;
mod uploads;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use sandlot_accounts::{Accounts, Caller};
use sandlot_api::sandboxes::{CreateSandbox, Resources};
use sandlot_api::{AccountId, ErrorKind, SnapshotId, Timestamp};
use sandlot_core::clock::{self, HOUR, Millis};
use sandlot_core::{Error, Result, Tasks, input};
use sandlot_peers::Peers;
use sandlot_sandboxes::{Observer, Sandboxes, Services, sizes};
use sandlot_store::Store;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use self::building::Log;
pub use self::building::{Base, Definition, LogLine};
pub(crate) use self::recipe::drop_build_variables;
pub(super) use self::recipe::has_workdir;
pub use self::recipe::{Action, Step};
use self::uploads::Uploads;
use crate::images::Images;

pub const BASE_TEMPLATE: &str = "base";
/// The tag of a name that has none.
pub const DEFAULT_TAG: &str = "default";
/// E2B's own templates, each with the name of its image there and of the built-in image that stands in for it.
const BUILT_IN: [(&str, &str, &str); 2] =
    [(BASE_TEMPLATE, "e2bdev/base", "default"), ("code-interpreter-v1", "e2bdev/code-interpreter", "interpreter")];
/// These would be taken for parts of a route.
const RESERVED_NAMES: [&str; 2] = ["tags", "aliases"];
const MAX_NAME_BYTES: usize = 128;
const MAX_TAGS_AT_ONCE: usize = 32;
/// How long a build that has no tag is kept, and a log or an upload.
const KEPT_FOR: Millis = HOUR;
/// Longer than a build and its start command may take, so its node is gone.
const ABANDONED_AFTER: Millis = 5 * HOUR;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuildStatus {
    /// For its steps.
    Waiting,
    Building,
    Ready,
    Error,
}

impl BuildStatus {
    pub const ALL: [Self; 4] = [Self::Waiting, Self::Building, Self::Ready, Self::Error];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Building => "building",
            Self::Ready => "ready",
            Self::Error => "error",
        }
    }
}

/// Stored as JSON, so a new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
pub struct BuildRequest {
    /// It gets these when it is ready.
    pub tags: Vec<String>,
    pub resources: Resources,
}

/// Stored as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub struct BuildFailure {
    pub message: String,
    /// `base`, a step's number from 1, or `finalize`.
    pub step: Option<String>,
}

#[derive(Clone)]
pub struct Build {
    /// A UUID, as clients demand.
    pub id: String,
    account: AccountId,
    pub template: String,
    pub request: BuildRequest,
    pub status: BuildStatus,
    pub failure: Option<BuildFailure>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Build {
    fn image(&self) -> String {
        format!("e2b/{}:{}", self.template, self.id)
    }

    fn size(&self) -> CreateSandbox {
        let Resources { cpus, memory_mib, disk_gib } = self.request.resources;
        CreateSandbox { cpus: Some(cpus), memory_mib: Some(memory_mib), disk_gib: Some(disk_gib), ..Default::default() }
    }
}

pub struct Tag {
    pub name: String,
    pub build: String,
    pub created_at: Timestamp,
}

pub struct Template {
    pub name: String,
    /// Newest first, and never empty.
    pub builds: Vec<Build>,
    pub tags: Vec<Tag>,
}

impl Template {
    /// A build's id is as good as a tag.
    pub fn tagged(&self, tag: &str) -> Option<&Build> {
        let id = self.tags.iter().find(|known| known.name == tag).map_or(tag, |known| &known.build);
        self.builds.iter().find(|build| build.id == id && build.status == BuildStatus::Ready)
    }
}

pub struct E2bTemplates {
    store: Store,
    peers: Arc<dyn Peers>,
    accounts: Arc<Accounts>,
    tasks: Tasks,
    sandboxes: Arc<Sandboxes>,
    images: Arc<Images>,
    uploads: Uploads,
    turns: Mutex<HashMap<AccountId, Arc<Semaphore>>>,
    /// By build. Only the node that ran one has its log.
    logs: Mutex<HashMap<String, Arc<Mutex<Log>>>>,
}

/// The template and the tag of `NAME[:TAG]`. Neither minds its case.
fn split_name(text: &str) -> (String, Option<String>) {
    let text = text.trim().to_lowercase();
    text.split_once(':').map_or((text.clone(), None), |(name, tag)| (name.to_owned(), Some(tag.to_owned())))
}

fn is_word(text: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric();
    text.len() <= MAX_NAME_BYTES
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|letter| is_plain(letter) || "-_.".contains(letter))
}

fn word(field: &str, text: &str) -> Result<String> {
    if is_word(text) {
        return Ok(text.to_lowercase());
    }
    Err(Error::invalid(format!(
        "{field} must be 1 to {MAX_NAME_BYTES} letters and digits, joined by - _ or . but {} is not",
        input::quoted(text)
    )))
}

fn checked_tags(tags: &[String]) -> Result<Vec<String>> {
    input::within("the number of tags", Some(tags.len()), 1..=MAX_TAGS_AT_ONCE)?;
    tags.iter().map(|tag| word("a tag", tag.trim())).collect()
}

fn no_such(name: &str) -> Error {
    Error::not_found(format!("template {} not found", input::quoted(name)))
}

fn new_uuid() -> String {
    let hex = hex::encode(rand::random::<[u8; 16]>());
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}

impl E2bTemplates {
    pub(crate) fn new(services: &Services, sandboxes: &Arc<Sandboxes>, images: &Arc<Images>) -> Arc<Self> {
        let Services { store, node, peers, accounts, tasks } = services.clone();
        let this = Arc::new(Self {
            store,
            peers,
            accounts,
            tasks,
            sandboxes: sandboxes.clone(),
            images: images.clone(),
            uploads: Uploads::new(node),
            turns: Mutex::default(),
            logs: Mutex::default(),
        });
        sandboxes.add_observer(&this);
        this
    }

    /// Records a build that waits for its steps. `size` has only the figures that were asked for.
    pub async fn create_build(
        &self,
        caller: &Caller,
        name: &str,
        tags: &[String],
        size: CreateSandbox,
    ) -> Result<Build> {
        let (account, (template, tag)) = (caller.whole_account()?.clone(), split_name(name));
        caller.require_root()?;
        let template = word("name", &template)?;
        if RESERVED_NAMES.contains(&template.as_str()) || template.starts_with(SnapshotId::PREFIX) {
            return Err(Error::invalid(format!("name: a template cannot be called {template}")));
        }
        let tags: Vec<_> = tag.into_iter().chain(tags.iter().cloned()).collect();
        let tags = if tags.is_empty() { vec![DEFAULT_TAG.to_owned()] } else { checked_tags(&tags)? };
        let resources = sizes::view(self.sandboxes.choose_size(&size)?.resources);
        let now = clock::timestamp(clock::now());
        let build = Build {
            id: new_uuid(),
            account,
            template,
            request: BuildRequest { tags, resources },
            status: BuildStatus::Waiting,
            failure: None,
            created_at: now,
            updated_at: now,
        };
        table::insert(&self.store, &build).await?;
        Ok(build)
    }

    pub async fn get_build(&self, caller: &Caller, template: &str, id: &str) -> Result<Build> {
        let found = self.get(caller, template).await?.builds.into_iter().find(|build| build.id == id);
        found.ok_or_else(|| Error::not_found(format!("build {} not found", input::quoted(id))))
    }

    pub async fn list(&self, caller: &Caller) -> Result<Vec<Template>> {
        table::templates(&self.store, caller.account()?, None).await
    }

    pub async fn find(&self, caller: &Caller, name: &str) -> Result<Option<Template>> {
        let (account, name) = (caller.account()?, name.trim().to_lowercase());
        Ok(if is_word(&name) { table::templates(&self.store, account, Some(&name)).await?.pop() } else { None })
    }

    pub async fn get(&self, caller: &Caller, name: &str) -> Result<Template> {
        self.find(caller, name).await?.ok_or_else(|| no_such(name))
    }

    async fn find_tagged(&self, caller: &Caller, name: &str) -> Result<Option<Build>> {
        let (name, tag) = split_name(name);
        let template = self.find(caller, &name).await?;
        Ok(template.and_then(|template| template.tagged(tag.as_deref().unwrap_or(DEFAULT_TAG)).cloned()))
    }

    async fn has_image(&self, caller: &Caller, name: &str) -> Result<bool> {
        match self.images.get_image(caller, name).await {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidRequest) => Ok(false),
            found => found.map(|_| true),
        }
    }

    /// The image and size that `NAME[:TAG]` means: a build, an image of the account's, or a built-in one. Nothing is pulled.
    pub async fn resolve(&self, caller: &Caller, name: &str) -> Result<Option<CreateSandbox>> {
        if let Some(build) = self.find_tagged(caller, name).await? {
            // The account may have removed it, and a create would then look for that name in a registry.
            let has_image = self.has_image(caller, &build.image()).await?;
            return Ok(has_image.then(|| CreateSandbox { image: Some(build.image()), ..build.size() }));
        }
        let name = name.strip_suffix(":default").unwrap_or(name);
        let image = match self.has_image(caller, name).await? {
            true => Some(name),
            false => BUILT_IN.iter().find(|(template, ..)| *template == name).map(|(.., image)| *image),
        };
        Ok(image.map(|image| CreateSandbox { image: Some(image.to_owned()), ..CreateSandbox::default() }))
    }

    /// Points the tags at the build that `target` names, and returns that with the tags as they are kept.
    pub async fn assign_tags(&self, caller: &Caller, target: &str, tags: &[String]) -> Result<(Build, Vec<String>)> {
        caller.whole_account()?;
        let build = self.find_tagged(caller, target).await?.ok_or_else(|| no_such(target))?;
        let (tags, mut transaction) = (checked_tags(tags)?, self.store.begin().await?);
        if !table::set_tags(&mut transaction, &build, &tags).await? {
            return Err(no_such(target));
        }
        self.store.commit_durably(transaction).await?;
        Ok((build, tags))
    }

    pub async fn remove_tags(&self, caller: &Caller, name: &str, tags: &[String]) -> Result<()> {
        let (account, template) = (caller.whole_account()?, self.get(caller, name).await?);
        table::delete_tags(&self.store, account, &template.name, &checked_tags(tags)?).await
    }

    /// Its sandboxes run on, and each image goes when nothing needs it.
    pub async fn delete(self: &Arc<Self>, caller: &Caller, name: &str) -> Result<()> {
        caller.whole_account()?;
        let (this, template) = (self.clone(), self.get(caller, name).await?);
        self.tasks
            .detach(async move {
                for build in &template.builds {
                    this.images.release_name(&build.account, &build.image()).await?;
                    table::delete(&this.store, &build.id).await?;
                }
                this.store.flush().await
            })
            .await
    }

    async fn clean_up(&self) -> Result<()> {
        let now = clock::now();
        self.uploads.drop_older_than(now - KEPT_FOR);
        self.logs.lock().retain(|_, log| log.lock().ended_at.is_none_or(|moment| moment > now - KEPT_FOR));
        table::fail_unfinished(&self.store, None, now - ABANDONED_AFTER).await?;
        for build in table::retire_untagged(&self.store, now - KEPT_FOR).await? {
            self.images.release_name(&build.account, &build.image()).await?;
            table::delete(&self.store, &build.id).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Observer for E2bTemplates {
    async fn started(self: Arc<Self>) -> Result<()> {
        table::fail_unfinished(&self.store, Some(self.peers.node_name().unwrap_or_default()), Millis::MAX).await?;
        self.tasks.every_minute("clean up E2B's templates", &self, |this| async move { this.clean_up().await });
        Ok(())
    }
}
