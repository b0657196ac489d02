//! An account's names for its images.

use std::sync::Arc;

use futures_util::future::try_join_all;
use sandlot_api::AccountId;
use sandlot_api::images::{Image, ImageSource, StartCommand};
use sandlot_core::clock::{self, Millis};
use sandlot_core::{Error, Result};
use sandlot_image::{self as image, Reference};

use super::Images;
use super::table::{self, NameRecord};

const MAX_NAMES: i64 = 500;

#[derive(Clone)]
pub(super) struct NamedImage {
    pub name: String,
    pub image: image::Image,
    pub source: ImageSource,
    pub start: Option<StartCommand>,
    pub created_at: Option<Millis>,
}

impl NamedImage {
    pub fn view(self) -> Image {
        let config = self.image.config;
        Image {
            id: self.image.id.to_string(),
            object: "image".to_owned(),
            name: self.name,
            source: self.source,
            bytes: self.image.bytes,
            created_at: self.created_at.map(clock::timestamp),
            user: config.user.unwrap_or_else(|| "root".to_owned()),
            workdir: config.workdir,
            env: config.env,
            entrypoint: [config.entrypoint, config.cmd].concat(),
            start: self.start,
        }
    }
}

impl Images {
    /// `None` if the image's file is gone. If it has yet to be fetched from other nodes, it has no layers.
    fn with_image(&self, record: NameRecord) -> Result<Option<NamedImage>> {
        let NameRecord { name, image: id, bytes, config, source, start, created_at } = record;
        let image = match self.node.images().get(&id) {
            Err(image::Error::NotFound(_)) => {
                let config = config.filter(|_| self.peers.copies().can_fetch());
                config.map(|config| image::Image {
                    id,
                    directory: Default::default(),
                    layers: Vec::new(),
                    config,
                    bytes,
                })
            }
            found => Some(found?),
        };
        Ok(image.map(|image| NamedImage { name, image, source, start, created_at }))
    }

    pub(super) async fn find_named(&self, account: &AccountId, name: &impl ToString) -> Result<Option<NamedImage>> {
        table::find_name(&self.store, account, &name.to_string())
            .await?
            .map_or(Ok(None), |record| self.with_image(record))
    }

    pub(super) async fn get_named(&self, account: &AccountId, name: &Reference) -> Result<NamedImage> {
        self.find_named(account, name)
            .await?
            .ok_or_else(|| Error::not_found(format!("the account has no image {name}")))
    }

    pub(super) async fn list_named(&self, account: &AccountId) -> Result<Vec<NamedImage>> {
        let records = table::list_names(&self.store, account).await?;
        records.into_iter().filter_map(|record| self.with_image(record).transpose()).collect()
    }

    /// Names images that were just made: all of them, or else none, and then their files go.
    pub(super) async fn name_all(
        self: &Arc<Self>,
        account: &AccountId,
        made: Vec<(Reference, image::Image)>,
        source: ImageSource,
    ) -> Result<Vec<NamedImage>> {
        let (images, account) = (self.clone(), account.clone());
        let operation = async move {
            let shared = try_join_all(made.iter().map(|(_, image)| images.peers.copies().share_image(image))).await;
            let changing = images.changing.lock().await;
            let recorded = match shared {
                Ok(_) => images.record(&account, &made, source).await,
                Err(error) => Err(error),
            };
            if let Err(error) = recorded {
                drop(changing);
                images.abandon(made.iter().map(|(_, image)| image)).await?;
                return Err(error);
            }
            let mut named = Vec::new();
            for (name, _) in &made {
                named.push(images.get_named(&account, name).await?);
            }
            Ok(named)
        };
        self.tasks.detach(operation).await
    }

    /// Removes the files of images that were made for nothing, unless the account had them before.
    pub(super) async fn abandon(&self, images: impl Iterator<Item = &image::Image>) -> Result<()> {
        let _changing = self.changing.lock().await;
        for image in images {
            if !table::exists(self.store.reader(), &image.id).await? {
                self.node.images().remove(&image.id).await?;
            }
        }
        Ok(())
    }

    async fn record(&self, account: &AccountId, made: &[(Reference, image::Image)], source: ImageSource) -> Result<()> {
        let mut transaction = self.store.begin().await?;
        self.accounts.lock_storage(&mut transaction, account).await?;
        for (name, image) in made {
            let is_shared = self.peers.copies().hold_image(&mut transaction, &image.id).await?;
            if !is_shared || self.node.images().get(&image.id).is_err() {
                return Err(Error::conflict(format!("image {name} was removed as it was made: try again")));
            }
        }
        let added = table::added_bytes(&mut transaction, account, made).await?;
        self.accounts.check_storage(account, added).await?;
        for (name, image) in made {
            table::set_name(&mut transaction, account, &name.to_string(), image, source).await?;
        }
        if table::count_names_of_account(&mut transaction, account).await? > MAX_NAMES {
            return Err(Error::quota(format!("the account has {MAX_NAMES} images, which is the limit: remove some")));
        }
        self.store.commit_durably(transaction).await
    }
}
