//! The table `built_in_images`: which image in the bucket was built from which recipe.

use sandlot_core::Result;
use sandlot_core::clock::{Millis, SECOND};
use sandlot_image::ImageId;
use sandlot_store::{self as store, Store};

/// How long an image is kept for the template that is about to be made from it.
const GRACE: Millis = 3600 * SECOND;

pub(super) async fn record(store: &Store, recipe: &str, image: &ImageId) -> Result<()> {
    let upsert = store::query(
        "INSERT INTO built_in_images VALUES ($1, $2, now_ms())
         ON CONFLICT (recipe) DO UPDATE SET image_id = $2, shared_at = now_ms()",
    );
    upsert.bind(recipe).bind(image.as_str()).execute(store.writer()).await.map(drop)
}

pub(super) async fn find(store: &Store, recipe: &str) -> Result<Option<ImageId>> {
    let query = store::query_scalar::<String>("SELECT image_id FROM built_in_images WHERE recipe = $1");
    Ok(query.bind(recipe).fetch_optional(store.reader()).await?.map(|id| id.parse()).transpose()?)
}

/// An image is in use for as long as it has a template, and templates record their use.
pub(super) async fn forget_unused(store: &Store) -> Result<()> {
    let delete = store::query(
        "DELETE FROM built_in_images b
         WHERE shared_at < now_ms() - $1 AND NOT EXISTS (SELECT 1 FROM templates WHERE image_id = b.image_id)",
    );
    delete.bind(GRACE).execute(store.writer()).await.map(drop)
}
