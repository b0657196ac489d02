//! Prepared templates: an image booted, set to work and saved with its processes.
//!
//! They are a cache. One is made on first use, once however many ask, and is evicted when it has
//! long been unused or the node could no longer restore it. Its snapshot is published before its
//! row and deleted after it, so a crash leaves at worst a snapshot that the next start removes.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use sandlot_api::AccountId;
use sandlot_image::ImageId;
use sandlot_node::guest::Guest;
use sandlot_node::{Purpose, Resources, SnapshotId};

use crate::clock::{self, Millis, SECOND};
use crate::hooks::Hooks;
use crate::images::Workshop;
use crate::sandboxes::TEMPLATE_PREFIX;
use crate::store::{self, Store, to_json};
use crate::{Control, Error, Result, Settings, ids};

const MOST: usize = 64;
const UNUSED_FOR: Millis = 7 * 24 * 3600 * SECOND;
/// Use is recorded this coarsely, to keep writes off the path of a create.
const USE_RESOLUTION: Millis = 60 * SECOND;
/// One used so lately may be about to be restored, so it is not evicted even above [`MOST`].
const IN_USE_FOR: Millis = 10 * USE_RESOLUTION;

#[derive(Default)]
pub(crate) struct State {
    making: Mutex<HashMap<SnapshotId, Shared<BoxFuture<'static, Result<()>>>>>,
}

impl State {
    pub(crate) async fn open(_settings: &Settings, _store: &Store) -> Result<Self> {
        Ok(Self::default())
    }
}

pub(crate) struct Template {
    /// Says what the preparation does: another key is another template.
    pub key: String,
    pub image: ImageId,
    pub resources: Resources,
    /// Whose storage it counts against.
    pub account: Option<AccountId>,
}

/// The template's snapshot. If there is none, `prepare` gets a new guest, which is then saved.
pub(crate) async fn ensure<F>(
    control: &Arc<Control>,
    template: Template,
    prepare: impl FnOnce(Guest) -> F + Send + 'static,
) -> Result<SnapshotId>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let identity = (&control.host.fingerprint, &template.key, &template.image, template.resources, &template.account);
    // Each node of a cluster makes its own.
    let identity = to_json(&identity)? + control.node_name().unwrap_or_default();
    let id = SnapshotId::new(format!("{TEMPLATE_PREFIX}{:.32}", ids::digest(identity)));
    if !note_use(control, &id).await? {
        control.check_open()?;
        let begin = || {
            let (inner, id) = (control.clone(), id.clone());
            let operation = async move {
                let made = make(&inner, &id, template, prepare).await;
                inner.templates.making.lock().unwrap_or_else(PoisonError::into_inner).remove(&id);
                made
            };
            control.detach(operation).boxed().shared()
        };
        let making = &control.templates.making;
        let made =
            making.lock().unwrap_or_else(PoisonError::into_inner).entry(id.clone()).or_insert_with(begin).clone();
        made.await?;
    }
    Ok(id)
}

/// False if there is no such template.
async fn note_use(control: &Control, id: &SnapshotId) -> Result<bool> {
    let query = store::query_scalar("SELECT used_at FROM templates WHERE id = $1").bind(id.as_str());
    let used_at: Option<Millis> = query.fetch_optional(control.store.reader()).await?;
    if used_at.is_none_or(|used_at| clock::now() - used_at < USE_RESOLUTION) {
        return Ok(used_at.is_some());
    }
    let update = store::query("UPDATE templates SET used_at = $1 WHERE id = $2").bind(clock::now()).bind(id.as_str());
    Ok(update.execute(control.store.writer()).await?.rows_affected() > 0)
}

async fn make<F>(
    control: &Arc<Control>,
    id: &SnapshotId,
    template: Template,
    prepare: impl FnOnce(Guest) -> F,
) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    // Another call may have finished it between this one's look and its turn.
    if note_use(control, id).await? {
        return Ok(());
    }
    if let Some(account) = &template.account {
        control.check_storage(account, 0).await?;
    }
    // Another node may have removed its record.
    control.node.delete_snapshot(id).await?;
    let workshop = Workshop::unlisted(control, template.account.as_ref(), &template.image, template.resources).await?;
    let saved = async {
        let prepared = control.closing.run_until_cancelled(prepare(workshop.guest.clone())).await;
        prepared.ok_or_else(|| Error::unavailable("the server is shutting down"))??;
        // The node pools guests only for snapshots that are kept.
        Ok::<_, Error>(control.node.snapshot(&workshop.id, id, Purpose::Keep).await?)
    };
    let saved = saved.await;
    workshop.end().await;
    let recorded = store::query(
        "INSERT INTO templates (id, account_id, image_id, fingerprint, bytes, used_at, node)
         VALUES ($1, $2, $3, $4, $5, $6, $7)",
    )
    .bind(id.as_str())
    .bind(template.account.as_ref().map(AccountId::as_str))
    .bind(template.image.as_str())
    .bind(&control.host.fingerprint)
    .bind(saved?.bytes as i64)
    .bind(clock::now())
    .bind(control.node_name())
    .execute(control.store.writer())
    .await;
    if recorded.is_err() {
        control.node.delete_snapshot(id).await?;
    }
    Ok(recorded.map(drop)?)
}

/// Removes the templates of an image, except `kept`.
pub(crate) async fn forget_image(control: &Control, image: &ImageId, kept: Option<&SnapshotId>) -> Result<()> {
    let query = store::query_scalar("SELECT id FROM templates WHERE image_id = $1 AND id IS DISTINCT FROM $2");
    for id in query.bind(image.as_str()).bind(kept.map(SnapshotId::as_str)).fetch_all(control.store.reader()).await? {
        remove(control, id).await?;
    }
    Ok(())
}

/// Removes the templates of built-in images that have left the cache, which other servers evict from too.
pub(crate) async fn forget_without_image(control: &Control) -> Result<()> {
    let query =
        store::query_as("SELECT id, image_id FROM templates WHERE account_id IS NULL AND node IS NOT DISTINCT FROM $1");
    let all: Vec<(String, String)> = query.bind(control.node_name()).fetch_all(control.store.reader()).await?;
    for (id, image) in all {
        if matches!(control.node.images().get(&image.parse()?), Err(sandlot_image::Error::NotFound(_))) {
            remove(control, id).await?;
        }
    }
    Ok(())
}

async fn remove(control: &Control, id: String) -> Result<()> {
    store::query("DELETE FROM templates WHERE id = $1").bind(&id).execute(control.store.writer()).await?;
    Ok(control.node.delete_snapshot(&SnapshotId::new(id)).await?)
}

/// Removes the snapshots that have no record, and the records that have no snapshot.
async fn square(control: &Control) -> Result<()> {
    let held = || {
        let snapshots = control.node.inventory().snapshots.into_iter().map(|id| id.to_string());
        snapshots.filter(|id| id.starts_with(TEMPLATE_PREFIX)).collect::<HashSet<_>>()
    };
    // In this order, one that is made meanwhile is in neither difference.
    let mut finished = held();
    finished.retain(|id| {
        !control.templates.making.lock().unwrap_or_else(PoisonError::into_inner).contains_key(&SnapshotId::new(id))
    });
    let recorded = store::query_scalar("SELECT id FROM templates WHERE node IS NOT DISTINCT FROM $1");
    let recorded = HashSet::from_iter(recorded.bind(control.node_name()).fetch_all(control.store.reader()).await?);
    for id in &(&finished - &recorded) | &(&recorded - &held()) {
        remove(control, id).await?;
    }
    Ok(())
}

#[async_trait]
impl Hooks for State {
    async fn opened(&self, control: &Arc<Control>) -> Result<()> {
        square(control).await?;
        self.tidy(control).await
    }

    async fn tidy(&self, control: &Arc<Control>) -> Result<()> {
        if control.cluster.is_some() {
            square(control).await?;
        }
        let query = store::query_as(
            "SELECT id, fingerprint, used_at FROM templates WHERE node IS NOT DISTINCT FROM $1 ORDER BY used_at DESC",
        )
        .bind(control.node_name());
        let all: Vec<(String, String, Millis)> = query.fetch_all(control.store.reader()).await?;
        for (rank, (id, fingerprint, used_at)) in all.into_iter().enumerate() {
            let allowed_idle = if rank < MOST { UNUSED_FOR } else { IN_USE_FOR };
            if fingerprint != control.host.fingerprint || clock::now() - used_at > allowed_idle {
                remove(control, id).await?;
            }
        }
        forget_without_image(control).await
    }

    async fn stored_bytes(&self, control: &Control, account: &AccountId) -> Result<u64> {
        let query =
            store::query_scalar("SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM templates WHERE account_id = $1");
        let bytes: i64 = query.bind(account.as_str()).fetch_one(control.store.reader()).await?;
        Ok(bytes.unsigned_abs())
    }
}
