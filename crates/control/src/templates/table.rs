//! The table `templates`.

use sandlot_api::AccountId;
use sandlot_core::Result;
use sandlot_core::clock::{self, Millis};
use sandlot_image::ImageId;
use sandlot_node::SnapshotId;
use sandlot_store::{self as store, Store};

use super::Template;

pub(super) struct TemplateRecord {
    pub id: SnapshotId,
    pub image: ImageId,
    pub is_built_in: bool,
    pub fingerprint: String,
    pub used_at: Millis,
    /// The node that made it.
    pub node: Option<String>,
}

/// The most recently used first.
pub(super) async fn all(store: &Store) -> Result<Vec<TemplateRecord>> {
    let read = |row: store::Row| {
        Ok(TemplateRecord {
            id: SnapshotId::new(row.try_get::<String, _>("id")?),
            image: row.try_get::<&str, _>("image_id")?.parse()?,
            is_built_in: row.try_get::<Option<String>, _>("account_id")?.is_none(),
            fingerprint: row.try_get("fingerprint")?,
            used_at: row.try_get("used_at")?,
            node: row.try_get("node")?,
        })
    };
    store::query("SELECT * FROM templates ORDER BY used_at DESC").try_map(read).fetch_all(store.reader()).await
}

/// Its id, and when it was last used.
pub(super) async fn find(store: &Store, recipe: &str) -> Result<Option<(SnapshotId, Millis)>> {
    let query = store::query_as::<(String, Millis)>("SELECT id, used_at FROM templates WHERE recipe = $1");
    Ok(query.bind(recipe).fetch_optional(store.reader()).await?.map(|(id, used_at)| (SnapshotId::new(id), used_at)))
}

/// False if there is no such template.
pub(super) async fn mark_used(store: &Store, id: &SnapshotId) -> Result<bool> {
    let update = store::query("UPDATE templates SET used_at = $1 WHERE id = $2").bind(clock::now()).bind(id.as_str());
    Ok(update.execute(store.writer()).await?.rows_affected() > 0)
}

/// It replaces one of the same recipe, whose snapshot then has no record.
pub(super) async fn upsert(
    store: &Store,
    id: &SnapshotId,
    template: &Template,
    fingerprint: &str,
    bytes: u64,
    node: Option<&str>,
) -> Result<()> {
    store::query(
        "INSERT INTO templates (id, account_id, image_id, fingerprint, bytes, used_at, node, recipe)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (recipe) DO UPDATE SET id = $1, bytes = $5, used_at = $6, node = $7",
    )
    .bind(id.as_str())
    .bind(template.account.as_ref().map(AccountId::as_str))
    .bind(template.image.as_str())
    .bind(fingerprint)
    .bind(bytes.cast_signed())
    .bind(clock::now())
    .bind(node)
    .bind(template.recipe(fingerprint)?)
    .execute(store.writer())
    .await
    .map(drop)
}

pub(super) async fn ids_of_image(store: &Store, image: &ImageId) -> Result<Vec<SnapshotId>> {
    let query = store::query_scalar::<String>("SELECT id FROM templates WHERE image_id = $1").bind(image.as_str());
    Ok(query.fetch_all(store.reader()).await?.into_iter().map(SnapshotId::new).collect())
}

pub(super) async fn delete(store: &Store, id: &SnapshotId) -> Result<()> {
    store::query("DELETE FROM templates WHERE id = $1").bind(id.as_str()).execute(store.writer()).await.map(drop)
}

pub(super) async fn bytes_of(store: &Store, account: &AccountId) -> Result<u64> {
    let query =
        store::query_scalar("SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM templates WHERE account_id = $1");
    query.bind(account.as_str()).fetch_one(store.reader()).await.map(i64::unsigned_abs)
}
