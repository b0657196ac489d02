//! An account's names for its images.

use std::sync::Arc;

use futures_util::future::try_join_all;
use sandlot_api::AccountId;
use sandlot_api::images::{Image, ImageSource, StartCommand};
use sandlot_image::{self as image, Reference};

use crate::clock::{self, Millis};
use crate::cluster::shelf::Kind;
use crate::store::{self, Row, json_column, to_json};
use crate::{Control, Error, Result};

const MAX_NAMES: i64 = 500;
const SELECT: &str = "SELECT n.*, i.bytes, i.config FROM image_names n JOIN images i ON i.id = n.image_id";

#[derive(Clone)]
pub(super) struct Named {
    pub name: String,
    pub image: image::Image,
    pub source: ImageSource,
    pub start: Option<StartCommand>,
    pub created_at: Option<Millis>,
}

impl Named {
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

    /// `None` if the image's file is gone. In a cluster it may be on the shelf alone, and then has no root yet.
    fn read(control: &Control, row: &Row) -> Result<Option<Self>> {
        let id = row.try_get::<&str, _>("image_id")?.parse()?;
        let image = match control.node.images().get(&id) {
            Err(image::Error::NotFound(_)) if control.cluster.is_some() => image::Image {
                id,
                root: Default::default(),
                config: json_column(row, "config")?,
                bytes: row.try_get("bytes").map(i64::cast_unsigned)?,
            },
            Err(image::Error::NotFound(_)) => return Ok(None),
            found => found?,
        };
        Ok(Some(Self {
            name: row.try_get("name")?,
            image,
            source: json_column(row, "source")?,
            start: json_column(row, "start_command")?,
            created_at: row.try_get("created_at")?,
        }))
    }
}

pub(super) async fn find(control: &Control, account: &AccountId, name: &impl ToString) -> Result<Option<Named>> {
    let mut query = store::query(SELECT);
    query.push(" WHERE n.account_id = $1 AND n.name = $2");
    let row = query.bind(account.as_str()).bind(name.to_string()).fetch_optional(control.store.reader()).await?;
    row.map_or(Ok(None), |row| Named::read(control, &row))
}

pub(super) async fn get(control: &Control, account: &AccountId, name: &Reference) -> Result<Named> {
    find(control, account, name).await?.ok_or_else(|| Error::not_found(format!("the account has no image {name}")))
}

pub(super) async fn list(control: &Control, account: &AccountId) -> Result<Vec<Named>> {
    let mut query = store::query(SELECT);
    query.push(" WHERE n.account_id = ").push_bind(account.as_str()).push(" ORDER BY n.name");
    let rows = query.fetch_all(control.store.reader()).await?;
    rows.iter().filter_map(|row| Named::read(control, row).transpose()).collect()
}

/// Names images that were just made: all of them, or else none, and then their files go.
/// A name that moves to a new image keeps its start command.
pub(super) async fn give(
    control: &Arc<Control>,
    account: &AccountId,
    made: Vec<(Reference, image::Image)>,
    source: ImageSource,
) -> Result<Vec<Named>> {
    let (inner, account) = (control.clone(), account.clone());
    let operation = async move {
        let shelved = try_join_all(made.iter().map(|(_, image)| inner.shelve_image(image))).await;
        let changing = inner.images.changing.lock().await;
        let recorded = match shelved {
            Ok(_) => record(&inner, &account, &made, source).await,
            Err(error) => Err(error),
        };
        if let Err(error) = recorded {
            drop(changing);
            abandon(&inner, made.iter().map(|(_, image)| image)).await?;
            return Err(error);
        }
        let mut named = Vec::new();
        for (name, _) in &made {
            named.push(get(&inner, &account, name).await?);
        }
        Ok(named)
    };
    control.detach(operation).await
}

/// Removes the files of images that were made for nothing, unless the account had them before.
pub(super) async fn abandon(control: &Control, images: impl Iterator<Item = &image::Image>) -> Result<()> {
    let _changing = control.images.changing.lock().await;
    for image in images {
        if !is_recorded(control, &image.id).await? {
            control.node.images().remove(&image.id).await?;
        }
    }
    Ok(())
}

pub(super) async fn is_recorded(control: &Control, id: &image::ImageId) -> Result<bool> {
    let query = store::query("SELECT 1 FROM images WHERE id = $1").bind(id.as_str());
    Ok(query.fetch_optional(control.store.reader()).await?.is_some())
}

async fn record(
    control: &Control,
    account: &AccountId,
    made: &[(Reference, image::Image)],
    source: ImageSource,
) -> Result<()> {
    // The turn comes before the checks, so that two nodes cannot pass them together.
    let (mut transaction, now) = (control.store.begin().await?, clock::now());
    let mut new = std::collections::HashMap::new();
    for (name, image) in made {
        let is_shelved = match &control.cluster {
            Some(member) => member.shelf.has(&mut transaction, Kind::Image, image.id.as_str()).await?,
            None => true,
        };
        if !is_shelved || control.node.images().get(&image.id).is_err() {
            return Err(Error::conflict(format!("image {name} was removed as it was made: try again")));
        }
        if !is_recorded(control, &image.id).await? {
            new.insert(&image.id, image.bytes);
        }
    }
    control.check_storage(account, new.values().sum()).await?;
    for (name, image) in made {
        store::query(
            "INSERT INTO images (id, account_id, bytes, renamed_at, config) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT DO NOTHING",
        )
        .bind(image.id.as_str())
        .bind(account.as_str())
        .bind(image.bytes as i64)
        .bind(now)
        .bind(to_json(&image.config)?)
        .execute(&mut transaction)
        .await?;
        store::query(
            "UPDATE images SET renamed_at = $3
             WHERE id IN (SELECT image_id FROM image_names WHERE account_id = $1 AND name = $2)",
        )
        .bind(account.as_str())
        .bind(name.to_string())
        .bind(now)
        .execute(&mut transaction)
        .await?;
        store::query(
            "INSERT INTO image_names (account_id, name, image_id, source, start_command, created_at)
             VALUES ($1, $2, $3, $4, 'null', $5)
             ON CONFLICT (account_id, name) DO UPDATE SET image_id = $3, source = $4, created_at = $5",
        )
        .bind(account.as_str())
        .bind(name.to_string())
        .bind(image.id.as_str())
        .bind(to_json(&source)?)
        .bind(now)
        .execute(&mut transaction)
        .await?;
    }
    let count = store::query_scalar("SELECT COUNT(*) FROM image_names WHERE account_id = $1").bind(account.as_str());
    let count: i64 = count.fetch_one(&mut transaction).await?;
    if count > MAX_NAMES {
        return Err(Error::limit(format!("the account has {MAX_NAMES} images, which is the limit: remove some")));
    }
    control.store.commit_durably(transaction).await
}
