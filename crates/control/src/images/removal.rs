//! Removing images, but never one that a sandbox, a snapshot or a build needs.
//!
//! Rows go before files, so a crash in between leaves only a file, which the next start sweeps.

use std::sync::Arc;

use sandlot_accounts::Caller;
use sandlot_api::images::{ImageRemoval, ImageSource, PruneImages, Pruned};
use sandlot_api::{AccountId, Deleted};
use sandlot_core::clock::{self, Millis, SECOND};
use sandlot_core::{Error, Result};
use sandlot_image::ImageId;

use super::{Images, own_name, scope, table};
use crate::snapshots;

/// An image whose name has moved on stays this long, for the creates that had just looked it up.
const NAMELESS_GRACE: Millis = 60 * SECOND;

impl Images {
    /// Removes a name, and the image with its last one.
    pub async fn delete_image(self: &Arc<Self>, caller: &Caller, name: &str) -> Result<Deleted> {
        let (images, account, name) = (self.clone(), caller.whole_account()?.clone(), own_name("name", name)?);
        self.tasks
            .detach(async move {
                let _changing = images.changing.lock().await;
                let id = images.get_named(&account, &name).await?.image.id;
                let count = table::count_names(&images.store, &id).await?;
                if count == 1
                    && let Some(user) = images.user_of(&id).await?
                {
                    return Err(Error::conflict(format!("image {name} is needed by {user}")));
                }
                table::delete_name(&images.store, &account, &name.to_string()).await?;
                if count == 1 {
                    images.remove(&id).await?;
                } else {
                    images.remove_superseded_templates(&id, None).await?;
                }
                Ok(Deleted::new("image", name))
            })
            .await
    }

    /// Removes a name, if it is there. An image that has no other goes once nothing needs it.
    pub(crate) async fn release_name(&self, account: &AccountId, name: &str) -> Result<()> {
        let _changing = self.changing.lock().await;
        table::delete_name(&self.store, account, &own_name("name", name)?.to_string()).await
    }

    /// Removes what can be pulled or run again, and with `all` every image that nothing needs.
    pub async fn prune_images(self: &Arc<Self>, caller: &Caller, request: PruneImages) -> Result<Pruned> {
        let (images, account) = (self.clone(), caller.whole_account()?.clone());
        self.tasks
            .detach(async move {
                let _changing = images.changing.lock().await;
                let (before, mut removed) = (images.accounts.stored_bytes(&account).await?, Vec::new());
                for named in images.list_named(&account).await? {
                    let is_replaceable = named.source == ImageSource::Pulled && named.start.is_none();
                    if (request.all || is_replaceable) && images.user_of(&named.image.id).await?.is_none() {
                        table::delete_name(&images.store, &account, &named.name).await?;
                        removed.push(named.name);
                    }
                }
                images.remove_nameless(Some(&account), Millis::MAX).await?;
                images.node.images().clear_build_cache(&scope(&account)).await?;
                Ok(Pruned {
                    names: removed,
                    freed_bytes: before.saturating_sub(images.accounts.stored_bytes(&account).await?),
                })
            })
            .await
    }

    /// What [`Self::delete_image`] would do now.
    pub async fn preview_removal(&self, caller: &Caller, name: &str) -> Result<ImageRemoval> {
        let id = self.get_named(caller.whole_account()?, &own_name("name", name)?).await?.image.id;
        let deletes_image = table::count_names(&self.store, &id).await? == 1;
        Ok(ImageRemoval { deletes_image, needed_by: if deletes_image { self.user_of(&id).await? } else { None } })
    }

    /// Something that needs the image, in words.
    async fn user_of(&self, id: &ImageId) -> Result<Option<String>> {
        if self.in_builds.lock().iter().any(|base| base.upgrade().is_some_and(|base| *base == *id)) {
            return Ok(Some("a build in progress".to_owned()));
        }
        // Sandboxes first: one may leave a snapshot and end between the two looks.
        if let Some(sandbox) = sandlot_sandboxes::table::using_image(&self.store, id.as_str()).await? {
            return Ok(Some(format!("sandbox {sandbox}")));
        }
        Ok(snapshots::table::using_image(&self.store, id.as_str())
            .await?
            .map(|snapshot| format!("snapshot {snapshot}")))
    }

    async fn remove(&self, id: &ImageId) -> Result<()> {
        self.templates.remove_of_image(id, None).await?;
        table::delete(&self.store, id).await?;
        if self.store.wait_for_backup(&self.tasks).await {
            self.node.images().remove(id).await?;
        }
        self.peers.copies().unshare_image(id).await?;
        self.node.clean_up().await;
        Ok(())
    }

    async fn remove_nameless(&self, account: Option<&AccountId>, since_before: Millis) -> Result<()> {
        for id in table::nameless(&self.store, account, since_before).await? {
            if self.user_of(&id).await?.is_none() {
                self.remove(&id).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn sweep_nameless(&self) -> Result<()> {
        let _changing = self.changing.lock().await;
        self.remove_nameless(None, clock::now() - NAMELESS_GRACE).await
    }

    /// At start, when no image is being made.
    pub(super) async fn remove_unrecorded(&self) -> Result<()> {
        let mut unrecorded = Vec::new();
        for id in self.node.images().account_images() {
            if !table::exists(self.store.reader(), &id).await? {
                unrecorded.push(id.to_string());
            }
        }
        for id in self.store.leftovers_among("images", unrecorded)? {
            self.remove(&id.parse()?).await?;
        }
        Ok(())
    }

    /// At start. Such a record is in no list, so its account could never free what it is charged for it.
    pub(super) async fn forget_lost(&self) -> Result<()> {
        for id in table::ids(&self.store).await? {
            if matches!(self.node.images().get(&id), Err(sandlot_image::Error::NotFound(_))) {
                tracing::warn!(image = %id, "an image is gone from the host; forgetting it");
                table::delete_with_names(&self.store, &id).await?;
            }
        }
        Ok(())
    }
}
