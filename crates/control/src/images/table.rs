//! The tables `images`, `image_layers` and `image_names`.

use std::collections::HashMap;

use sandlot_api::AccountId;
use sandlot_api::images::{ImageSource, StartCommand};
use sandlot_core::Result;
use sandlot_core::clock::{self, Millis};
use sandlot_image::{Config, Image, ImageId, Layer, Reference};
use sandlot_store::{self as store, Executor, Row, Store, Transaction, json_column, to_json};

const SELECT: &str = "SELECT n.*, i.bytes, i.config FROM image_names n JOIN images i ON i.id = n.image_id";

pub(super) struct NameRecord {
    pub name: String,
    pub image: ImageId,
    pub bytes: u64,
    /// Stored so that a node without the image can describe it.
    pub config: Option<Config>,
    pub source: ImageSource,
    pub start: Option<StartCommand>,
    pub created_at: Option<Millis>,
}

fn read(row: Row) -> Result<NameRecord> {
    Ok(NameRecord {
        name: row.try_get("name")?,
        image: row.try_get::<&str, _>("image_id")?.parse()?,
        bytes: row.try_get("bytes").map(i64::cast_unsigned)?,
        config: json_column(&row, "config").ok(),
        source: json_column(&row, "source")?,
        start: json_column(&row, "start_command")?,
        created_at: row.try_get("created_at")?,
    })
}

fn parse_ids(ids: Vec<String>) -> Result<Vec<ImageId>> {
    ids.iter().map(|id| Ok(id.parse()?)).collect()
}

pub(super) async fn find_name(store: &Store, account: &AccountId, name: &str) -> Result<Option<NameRecord>> {
    let mut query = store::query(SELECT);
    query.push(" WHERE n.account_id = $1 AND n.name = $2");
    query.bind(account.as_str()).bind(name).try_map(read).fetch_optional(store.reader()).await
}

pub(super) async fn list_names(store: &Store, account: &AccountId) -> Result<Vec<NameRecord>> {
    let mut query = store::query(SELECT);
    query.push(" WHERE n.account_id = $1 ORDER BY n.name");
    query.bind(account.as_str()).try_map(read).fetch_all(store.reader()).await
}

/// A name that moves to a new image keeps its start command.
pub(super) async fn set_name(
    transaction: &mut Transaction,
    account: &AccountId,
    name: &str,
    image: &Image,
    source: ImageSource,
) -> Result<()> {
    let now = clock::now();
    store::query(
        "INSERT INTO images (id, account_id, bytes, renamed_at, config) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (id) DO UPDATE SET renamed_at = $4",
    )
    .bind(image.id.as_str())
    .bind(account.as_str())
    .bind(image.bytes.cast_signed())
    .bind(now)
    .bind(to_json(&image.config)?)
    .execute(&mut *transaction)
    .await?;
    for layer in paid_layers(image) {
        let insert = store::query(
            "INSERT INTO image_layers (image_id, layer_id, account_id, bytes) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        );
        let insert = insert.bind(image.id.as_str()).bind(layer.id.as_str()).bind(account.as_str());
        insert.bind(layer.bytes.cast_signed()).execute(&mut *transaction).await?;
    }
    let mark_previous = store::query(
        "UPDATE images SET renamed_at = $3
         WHERE id IN (SELECT image_id FROM image_names WHERE account_id = $1 AND name = $2)",
    );
    mark_previous.bind(account.as_str()).bind(name).bind(now).execute(&mut *transaction).await?;
    store::query(
        "INSERT INTO image_names (account_id, name, image_id, source, start_command, created_at)
         VALUES ($1, $2, $3, $4, 'null', $5)
         ON CONFLICT (account_id, name) DO UPDATE SET image_id = $3, source = $4, created_at = $5",
    )
    .bind(account.as_str())
    .bind(name)
    .bind(image.id.as_str())
    .bind(to_json(&source)?)
    .bind(now)
    .execute(transaction)
    .await
    .map(drop)
}

pub(super) async fn set_start_command(
    store: &Store,
    account: &AccountId,
    name: &str,
    start: Option<&StartCommand>,
) -> Result<()> {
    let update = store::query("UPDATE image_names SET start_command = $3 WHERE account_id = $1 AND name = $2");
    update.bind(account.as_str()).bind(name).bind(to_json(&start)?).execute(store.writer()).await?;
    store.flush().await
}

pub(super) async fn delete_name(store: &Store, account: &AccountId, name: &str) -> Result<()> {
    let delete = store::query("DELETE FROM image_names WHERE account_id = $1 AND name = $2");
    delete.bind(account.as_str()).bind(name).execute(store.writer()).await?;
    store.flush().await
}

pub(super) async fn count_names_of_account(transaction: &mut Transaction, account: &AccountId) -> Result<i64> {
    let count = store::query_scalar("SELECT COUNT(*) FROM image_names WHERE account_id = $1");
    count.bind(account.as_str()).fetch_one(transaction).await
}

pub(super) async fn count_names(store: &Store, image: &ImageId) -> Result<i64> {
    let count = store::query_scalar("SELECT COUNT(*) FROM image_names WHERE image_id = $1");
    count.bind(image.as_str()).fetch_one(store.reader()).await
}

pub(super) async fn count_start_commands(store: &Store, image: &ImageId) -> Result<i64> {
    let count = store::query_scalar("SELECT COUNT(*) FROM image_names WHERE image_id = $1 AND start_command <> 'null'");
    count.bind(image.as_str()).fetch_one(store.reader()).await
}

pub(super) async fn exists(executor: impl Executor<'_>, id: &ImageId) -> Result<bool> {
    Ok(store::query("SELECT 1 FROM images WHERE id = $1").bind(id.as_str()).fetch_optional(executor).await?.is_some())
}

pub(super) async fn ids(store: &Store) -> Result<Vec<ImageId>> {
    parse_ids(store::query_scalar("SELECT id FROM images").fetch_all(store.reader()).await?)
}

/// Those of one account, or of all, that lost their last name before this time.
pub(super) async fn nameless(store: &Store, account: Option<&AccountId>, before: Millis) -> Result<Vec<ImageId>> {
    let query = store::query_scalar(
        "SELECT id FROM images WHERE account_id = COALESCE($1, account_id) AND renamed_at < $2
         AND NOT EXISTS (SELECT 1 FROM image_names WHERE image_id = images.id)",
    );
    parse_ids(query.bind(account.map(AccountId::as_str)).bind(before).fetch_all(store.reader()).await?)
}

/// Those of the account that a sandbox, a snapshot or a start command's template runs on.
pub(super) async fn in_use(store: &Store, account: &AccountId) -> Result<Vec<ImageId>> {
    let query = store::query_scalar(
        "SELECT id FROM images WHERE account_id = $1 AND id IN (
            SELECT image_id FROM sandboxes WHERE account_id = $1 AND ended_at IS NULL
            UNION SELECT image_id FROM snapshots WHERE account_id = $1
            UNION SELECT image_id FROM templates WHERE account_id = $1)",
    );
    parse_ids(query.bind(account.as_str()).fetch_all(store.reader()).await?)
}

/// For an image that has no name. The database refuses it if another node has just given it one.
pub(super) async fn delete(store: &Store, id: &ImageId) -> Result<()> {
    store::query("DELETE FROM images WHERE id = $1").bind(id.as_str()).execute(store.writer()).await.map(drop)
}

pub(super) async fn delete_with_names(store: &Store, id: &ImageId) -> Result<()> {
    let mut transaction = store.begin().await?;
    for delete in ["DELETE FROM image_names WHERE image_id = $1", "DELETE FROM images WHERE id = $1"] {
        store::query(delete).bind(id.as_str()).execute(&mut transaction).await?;
    }
    transaction.commit().await
}

fn paid_layers(image: &Image) -> impl Iterator<Item = &Layer> {
    image.layers.iter().filter(|layer| !layer.is_built_in)
}

/// Each layer counts once, however many images have it.
pub(super) async fn bytes_of(store: &Store, account: &AccountId) -> Result<u64> {
    let query = store::query_scalar(
        "SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT)
         FROM (SELECT MAX(bytes) AS bytes FROM image_layers WHERE account_id = $1 GROUP BY layer_id) AS layers",
    );
    query.bind(account.as_str()).fetch_one(store.reader()).await.map(i64::unsigned_abs)
}

/// What recording these images would add to [`bytes_of`].
pub(super) async fn added_bytes(
    executor: impl Executor<'_>,
    account: &AccountId,
    made: &[(Reference, Image)],
) -> Result<u64> {
    let mut new = HashMap::new();
    for (_, image) in made {
        new.extend(paid_layers(image).map(|layer| (layer.id.as_str(), layer.bytes)));
    }
    let recorded = store::query_scalar::<String>("SELECT DISTINCT layer_id FROM image_layers WHERE account_id = $1");
    for id in recorded.bind(account.as_str()).fetch_all(executor).await? {
        new.remove(id.as_str());
    }
    Ok(new.values().sum())
}
