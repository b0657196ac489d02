//! Removing images, but never one that a sandbox, a snapshot or a build needs.
//!
//! Rows go before files, so a crash in between leaves only a file, which the next start sweeps.

use std::sync::Arc;

use sandlot_api::images::{ImageSource, PruneImages, Pruned};
use sandlot_api::{AccountId, Deleted};
use sandlot_image::ImageId;

use super::{lock, names, own_name, owner, start};
use crate::clock::{self, Millis, SECOND};
use crate::cluster::shelf::Kind;
use crate::store;
use crate::{Caller, Control, Error, Result, templates};

/// An image whose name has moved on stays this long, for the creates that had just looked it up.
const NAMELESS_GRACE: Millis = 60 * SECOND;

impl Control {
    /// Removes a name, and the image with its last one.
    pub async fn delete_image(self: &Arc<Self>, caller: &Caller, name: &str) -> Result<Deleted> {
        let (control, account, name) = (self.clone(), caller.whole_account()?.clone(), own_name("name", name)?);
        self.detach(async move {
            let _changing = control.images.changing.lock().await;
            let id = names::get(&control, &account, &name).await?.image.id;
            let count = store::query_scalar("SELECT COUNT(*) FROM image_names WHERE image_id = $1").bind(id.as_str());
            let count: i64 = count.fetch_one(control.store.reader()).await?;
            if count == 1
                && let Some(user) = user_of(&control, &id).await?
            {
                return Err(Error::conflict(format!("image {name} is needed by {user}")));
            }
            unname(&control, &account, &name.to_string()).await?;
            if count == 1 {
                remove(&control, &id).await?;
            } else {
                start::forget_superseded(&control, &id, None).await?;
            }
            Ok(Deleted::new("image", name))
        })
        .await
    }

    /// Removes what can be pulled or run again, and with `all` every image that nothing needs.
    pub async fn prune_images(self: &Arc<Self>, caller: &Caller, request: PruneImages) -> Result<Pruned> {
        let (control, account) = (self.clone(), caller.whole_account()?.clone());
        self.detach(async move {
            let _changing = control.images.changing.lock().await;
            let (before, mut removed) = (control.stored_bytes(&account).await?, Vec::new());
            for named in names::list(&control, &account).await? {
                let is_replaceable = named.source == ImageSource::Pulled && named.start.is_none();
                if (request.all || is_replaceable) && user_of(&control, &named.image.id).await?.is_none() {
                    unname(&control, &account, &named.name).await?;
                    removed.push(named.name);
                }
            }
            remove_nameless(&control, Some(&account), Millis::MAX).await?;
            control.node.images().clear_build_cache(&owner(&account)).await?;
            Ok(Pruned { names: removed, freed_bytes: before.saturating_sub(control.stored_bytes(&account).await?) })
        })
        .await
    }
}

/// Something that needs the image, in words.
async fn user_of(control: &Control, id: &ImageId) -> Result<Option<String>> {
    if lock(&control.images.in_builds).iter().any(|base| base.upgrade().is_some_and(|base| *base == *id)) {
        return Ok(Some("a build in progress".to_owned()));
    }
    let query = store::query_scalar(
        "SELECT 'sandbox ' || id FROM sandboxes WHERE ended_at IS NULL AND image_id = $1
         UNION ALL SELECT 'snapshot ' || id FROM snapshots WHERE image_id = $1 LIMIT 1",
    );
    Ok(query.bind(id.as_str()).fetch_optional(control.store.reader()).await?)
}

async fn unname(control: &Control, account: &AccountId, name: &str) -> Result<()> {
    let query = store::query("DELETE FROM image_names WHERE account_id = $1 AND name = $2");
    query.bind(account.as_str()).bind(name).execute(control.store.writer()).await?;
    control.store.flush().await
}

async fn remove(control: &Control, id: &ImageId) -> Result<()> {
    templates::forget_image(control, id, None).await?;
    store::query("DELETE FROM images WHERE id = $1").bind(id.as_str()).execute(control.store.writer()).await?;
    if control.wait_for_backup().await {
        control.node.images().remove(id).await?;
    }
    if let Some(member) = &control.cluster {
        member.shelf.withdraw(Kind::Image, id.as_str()).await?;
    }
    control.node.tidy().await;
    Ok(())
}

async fn remove_nameless(control: &Control, account: Option<&AccountId>, since_before: Millis) -> Result<()> {
    let query = store::query_scalar(
        "SELECT id FROM images WHERE account_id = COALESCE($1, account_id) AND renamed_at < $2
         AND NOT EXISTS (SELECT 1 FROM image_names WHERE image_id = images.id)",
    );
    let query = query.bind(account.map(AccountId::as_str)).bind(since_before);
    let nameless: Vec<String> = query.fetch_all(control.store.reader()).await?;
    for id in nameless {
        let id = id.parse()?;
        if user_of(control, &id).await?.is_none() {
            remove(control, &id).await?;
        }
    }
    Ok(())
}

pub(super) async fn sweep_nameless(control: &Control) -> Result<()> {
    let _changing = control.images.changing.lock().await;
    remove_nameless(control, None, clock::now() - NAMELESS_GRACE).await
}

/// At start, when no image is being made.
pub(super) async fn sweep_unrecorded(control: &Control) -> Result<()> {
    let mut unrecorded = Vec::new();
    for id in control.node.images().account_images() {
        if !names::is_recorded(control, &id).await? {
            unrecorded.push(id.to_string());
        }
    }
    for id in control.leftovers_among("images", unrecorded)? {
        remove(control, &id.parse()?).await?;
    }
    Ok(())
}

/// At start. Such a record is in no list, so its account could never free what it is charged for it.
pub(super) async fn forget_lost(control: &Control) -> Result<()> {
    let recorded: Vec<String> = store::query_scalar("SELECT id FROM images").fetch_all(control.store.reader()).await?;
    for id in recorded {
        if matches!(control.node.images().get(&id.parse()?), Err(sandlot_image::Error::NotFound(_))) {
            tracing::warn!(image = id, "an image is gone from the host; forgetting it");
            let mut transaction = control.store.begin().await?;
            for delete in ["DELETE FROM image_names WHERE image_id = $1", "DELETE FROM images WHERE id = $1"] {
                store::query(delete).bind(&id).execute(&mut transaction).await?;
            }
            transaction.commit().await?;
        }
    }
    Ok(())
}
