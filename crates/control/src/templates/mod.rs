//! Prepared templates: an image booted, set to work and saved with its processes.
//!
//! They are a cache. One is made on first use, once however many ask, and other nodes fetch it. It is evicted when it
//! has long been unused or could no longer be restored. Its snapshot is published before its row and deleted after
//! it, so a crash leaves at worst a snapshot that the next clean-up removes.

mod table;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use sandlot_accounts::{Accounts, StorageUser};
use sandlot_api::AccountId;
use sandlot_core::clock::{self, Millis, SECOND};
use sandlot_core::{Error, Result, Tasks, ids};
use sandlot_image::ImageId;
use sandlot_node::guest::Guest;
use sandlot_node::{Node, Purpose, Resources, SnapshotId};
use sandlot_peers::Peers;
use sandlot_sandboxes::{Observer, Sandboxes, Services};
use sandlot_store::{Store, to_json};

use crate::build_sandbox::BuildSandboxes;

pub(crate) const TEMPLATE_PREFIX: &str = "tpl_";
/// The most that are kept of each node's making.
const MAX_TEMPLATES: usize = 64;
const UNUSED_FOR: Millis = 7 * 24 * 3600 * SECOND;
/// Use is recorded this coarsely, to keep writes off the path of a create.
const USE_RESOLUTION: Millis = 60 * SECOND;
/// One used so lately may be about to be restored, so it is not evicted even above [`MAX_TEMPLATES`].
const IN_USE_FOR: Millis = 10 * USE_RESOLUTION;

pub struct Template {
    /// Says what the preparation does: another key is another template.
    pub key: String,
    pub image: ImageId,
    pub resources: Resources,
    /// Whose storage it counts against.
    pub account: Option<AccountId>,
    /// Whether the sandboxes that start from it mount volumes.
    pub for_volumes: bool,
}

impl Template {
    /// The same for all templates that would come out alike.
    fn recipe(&self, fingerprint: &str) -> Result<String> {
        let identity = (fingerprint, &self.key, &self.image, self.resources, &self.account, self.for_volumes);
        Ok(format!("{TEMPLATE_PREFIX}{:.32}", ids::digest(to_json(&identity)?)))
    }
}

type Making = Shared<BoxFuture<'static, Result<SnapshotId>>>;

pub struct Templates {
    store: Store,
    node: Arc<dyn Node>,
    peers: Arc<dyn Peers>,
    accounts: Arc<Accounts>,
    tasks: Tasks,
    builders: Arc<BuildSandboxes>,
    fingerprint: String,
    /// By recipe.
    in_progress: Mutex<HashMap<String, Making>>,
}

impl Templates {
    pub(crate) fn new(services: &Services, sandboxes: &Sandboxes, builders: &Arc<BuildSandboxes>) -> Arc<Self> {
        let Services { store, node, peers, accounts, tasks } = services.clone();
        let (builders, fingerprint) = (builders.clone(), sandboxes.host().fingerprint.clone());
        let this = Arc::new(Self {
            store,
            node,
            peers,
            accounts,
            tasks,
            builders,
            fingerprint,
            in_progress: Mutex::default(),
        });
        sandboxes.add_observer(&this);
        this.accounts.count_storage_of(&this);
        this
    }

    /// The template's snapshot. If there is none, `prepare` gets a new guest, which is then saved.
    pub async fn ensure<F>(
        self: &Arc<Self>,
        template: Template,
        prepare: impl FnOnce(Guest) -> F + Send + 'static,
    ) -> Result<SnapshotId>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let recipe = template.recipe(&self.fingerprint)?;
        if let Some(id) = self.find(&recipe).await? {
            return Ok(id);
        }
        self.tasks.check_not_shutting_down()?;
        let begin = || {
            let (templates, recipe) = (self.clone(), recipe.clone());
            let operation = async move {
                let made = templates.make(&recipe, template, prepare).await;
                templates.in_progress.lock().remove(&recipe);
                made
            };
            self.tasks.detach(operation).boxed().shared()
        };
        let made = self.in_progress.lock().entry(recipe.clone()).or_insert_with(begin).clone();
        made.await
    }

    /// Brings the template to this node, and notes its use. `None` if there is none, or it cannot be had.
    async fn find(&self, recipe: &str) -> Result<Option<SnapshotId>> {
        let Some((id, used_at)) = table::find(&self.store, recipe).await? else { return Ok(None) };
        if let Err(error) = self.peers.copies().fetch_snapshot(&id).await {
            tracing::warn!(%error, "could not fetch a template; this node makes its own");
        }
        let is_fresh = clock::now() - used_at < USE_RESOLUTION;
        let is_usable =
            self.node.snapshot_directory(&id).is_some() && (is_fresh || table::mark_used(&self.store, &id).await?);
        Ok(is_usable.then_some(id))
    }

    async fn make<F>(&self, recipe: &str, template: Template, prepare: impl FnOnce(Guest) -> F) -> Result<SnapshotId>
    where
        F: Future<Output = Result<()>>,
    {
        // Another call may have finished it since this one looked.
        if let Some(id) = self.find(recipe).await? {
            return Ok(id);
        }
        if let Some(account) = &template.account {
            self.accounts.check_storage(account, 0).await?;
        }
        // A new id, so that no node mistakes its copy of an earlier one for this.
        let id = &SnapshotId::new(ids::random::<String>(&format!("{recipe}-")));
        let sandbox = self
            .builders
            .start_unlisted(template.account.as_ref(), &template.image, template.resources, template.for_volumes)
            .await?;
        let saved = async {
            self.tasks.until_shutdown(prepare(sandbox.guest.clone())).await??;
            // The node pools guests only for snapshots that are kept.
            Ok::<_, Error>(self.node.snapshot(&sandbox.id, id, Purpose::Keep).await?)
        };
        let saved = saved.await;
        sandbox.end().await;
        let bytes = saved?.bytes;
        if let Err(error) = self.peers.copies().share_snapshot(id).await {
            tracing::warn!(%error, "could not share a template; other nodes will make their own");
        }
        let recorded =
            table::upsert(&self.store, id, &template, &self.fingerprint, bytes, self.peers.node_name()).await;
        if recorded.is_err() {
            self.node.delete_snapshot(id).await?;
        }
        recorded.map(|()| id.clone())
    }

    /// Removes the templates of an image, except `kept`.
    pub(crate) async fn remove_of_image(&self, image: &ImageId, kept: Option<&SnapshotId>) -> Result<()> {
        for id in table::ids_of_image(&self.store, image).await?.iter().filter(|id| Some(*id) != kept) {
            self.remove(id).await?;
        }
        Ok(())
    }

    /// Frees this host of the templates of built-in images that have left its cache, which other servers evict from
    /// too. One that is shared stays for the other nodes.
    pub async fn remove_without_image(&self) -> Result<()> {
        for record in table::all(&self.store).await? {
            let lacks_image =
                || matches!(self.node.images().get(&record.image), Err(sandlot_image::Error::NotFound(_)));
            if record.is_built_in && self.node.snapshot_directory(&record.id).is_some() && lacks_image() {
                if self.peers.copies().is_shared(&record.id).await? {
                    self.node.delete_snapshot(&record.id).await?;
                } else {
                    self.remove(&record.id).await?;
                }
            }
        }
        Ok(())
    }

    async fn remove(&self, id: &SnapshotId) -> Result<()> {
        table::delete(&self.store, id).await?;
        self.peers.copies().unshare_snapshot(id).await;
        Ok(self.node.delete_snapshot(id).await?)
    }

    /// Removes the snapshots that have no record, and this node's records that have no snapshot.
    async fn reconcile(&self) -> Result<()> {
        // The snapshots are listed before the records, so one that is made meanwhile is not taken for a leftover.
        let mut finished = self.node.inventory().snapshots;
        let is_in_progress = |id: &str| self.in_progress.lock().keys().any(|recipe| id.starts_with(recipe));
        finished.retain(|id| id.as_str().starts_with(TEMPLATE_PREFIX) && !is_in_progress(id.as_str()));
        let records = table::all(&self.store).await?;
        let recorded: HashSet<_> = records.iter().map(|record| &record.id).collect();
        for id in finished.iter().filter(|id| !recorded.contains(id)) {
            self.node.delete_snapshot(id).await?;
        }
        for record in records.iter().filter(|record| record.node.as_deref() == self.peers.node_name()) {
            if self.node.snapshot_directory(&record.id).is_none() && !self.peers.copies().is_shared(&record.id).await? {
                table::delete(&self.store, &record.id).await?;
            }
        }
        Ok(())
    }

    async fn clean_up(&self) -> Result<()> {
        self.reconcile().await?;
        let mut counts = HashMap::<_, usize>::new();
        for record in table::all(&self.store).await? {
            let count = counts.entry(record.node.clone()).or_default();
            *count += 1;
            let allowed_idle = if *count <= MAX_TEMPLATES { UNUSED_FOR } else { IN_USE_FOR };
            // Only the node that made it can tell that its runtime has changed.
            let is_useless = record.node.as_deref() == self.peers.node_name() && record.fingerprint != self.fingerprint;
            if is_useless || clock::now() - record.used_at > allowed_idle {
                self.remove(&record.id).await?;
            }
        }
        self.remove_without_image().await
    }
}

#[async_trait]
impl Observer for Templates {
    async fn recorded_snapshots(&self, on_node: &[SnapshotId]) -> Result<Vec<sandlot_api::SnapshotId>> {
        let own = on_node.iter().map(SnapshotId::as_str).filter(|id| id.starts_with(TEMPLATE_PREFIX));
        Ok(own.map(sandlot_api::SnapshotId::new).collect())
    }

    async fn started(self: Arc<Self>) -> Result<()> {
        self.clean_up().await?;
        self.tasks.every_minute("remove old templates", &self, |templates| async move { templates.clean_up().await });
        Ok(())
    }
}

#[async_trait]
impl StorageUser for Templates {
    async fn stored_bytes(&self, account: &AccountId) -> Result<u64> {
        table::bytes_of(&self.store, account).await
    }
}
