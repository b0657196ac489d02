//! Built-in images in the bucket. The table `built_in_images` says which was built from which recipe.

use sandlot_core::Result;
use sandlot_core::clock::{Millis, SECOND};
use sandlot_image::{Image, ImageId, Progress};
use sandlot_store as store;

use super::Membership;
use super::shared_files::SharedFiles;
use crate::FileKind;

/// How long an image is kept for the template that is about to be made from it.
const GRACE: Millis = 3600 * SECOND;

pub(super) async fn share(files: &SharedFiles, recipe: &str, image: &Image) -> Result<()> {
    files.put_image(image).await?;
    let upsert = store::query(
        "INSERT INTO built_in_images VALUES ($1, $2, now_ms())
         ON CONFLICT (recipe) DO UPDATE SET image_id = $2, shared_at = now_ms()",
    );
    upsert.bind(recipe).bind(image.id.as_str()).execute(files.store.writer()).await.map(drop)
}

pub(super) async fn fetch(files: &SharedFiles, images: &sandlot_image::Store, recipe: &str) -> Result<Option<Image>> {
    let query = store::query_scalar::<String>("SELECT image_id FROM built_in_images WHERE recipe = $1");
    let Some(id) = query.bind(recipe).fetch_optional(files.store.reader()).await? else { return Ok(None) };
    let id: ImageId = id.parse()?;
    if let Ok(image) = images.get(&id) {
        return Ok(Some(image));
    }
    let Some(fetched) = files.get_directory(FileKind::Image, id.as_str()).await? else { return Ok(None) };
    Ok(Some(images.insert_built_in(&id, fetched.path()).await?))
}

/// Keeps the newest default image, and each other for as long as it has a template, since templates record their use.
pub(super) async fn forget_unused(files: &SharedFiles) -> Result<()> {
    let delete = store::query(
        "DELETE FROM built_in_images b
         WHERE shared_at < now_ms() - $1 AND NOT EXISTS (SELECT 1 FROM templates WHERE image_id = b.image_id)
         AND shared_at IS DISTINCT FROM (SELECT MAX(shared_at) FROM built_in_images WHERE recipe LIKE 'default-%')",
    );
    delete.bind(GRACE).execute(files.store.writer()).await.map(drop)
}

impl Membership {
    /// If the cache lacks the default image, fetches it, or else builds and shares it. Without the bucket it only builds.
    pub async fn prepare_default_image(&self, images: &sandlot_image::Store, progress: Progress) -> Result<()> {
        if images.cached_default_image().is_some() {
            return Ok(());
        }
        let recipe = images.default_recipe()?;
        match fetch(&self.files, images, &recipe).await {
            Ok(Some(image)) => return Ok(images.set_default_image(&image)?),
            Ok(None) => {}
            Err(error) => tracing::warn!(%error, "could not fetch the default image from the bucket"),
        }
        if let Err(error) = share(&self.files, &recipe, &images.default_image(progress).await?).await {
            tracing::warn!(%error, "could not share the default image; other nodes will build their own");
        }
        Ok(())
    }
}
