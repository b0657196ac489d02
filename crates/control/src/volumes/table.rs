//! The table `volumes`.

use sandlot_accounts::Owner;
use sandlot_api::volumes::Volume;
use sandlot_api::{AccountId, ProjectId};
use sandlot_core::Result;
use sandlot_core::clock::{self, Millis};
use sandlot_store::{self as store, FromRow, Row, Store, Transaction};

#[derive(Clone)]
pub(super) struct VolumeRecord {
    pub id: String,
    pub owner: Owner,
    pub name: String,
    pub size_gib: u32,
    pub node: Option<String>,
    pub created_at: Millis,
}

impl VolumeRecord {
    pub fn bytes(&self) -> u64 {
        u64::from(self.size_gib) << 30
    }

    pub fn view(self, used_bytes: Option<u64>) -> Volume {
        Volume {
            id: self.id,
            object: "volume".to_owned(),
            name: self.name,
            project_id: self.owner.project,
            size_gib: self.size_gib,
            used_bytes,
            node: self.node,
            created_at: clock::timestamp(self.created_at),
        }
    }
}

impl FromRow for VolumeRecord {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            id: row.try_get("id")?,
            owner: Owner::from_row(row)?,
            name: row.try_get("name")?,
            size_gib: row.try_get("size_gib").map(|gib: i64| gib as u32)?,
            node: row.try_get("node")?,
            created_at: row.try_get("created_at")?,
        })
    }
}

/// It is not live yet.
pub(super) async fn insert(store: &Store, volume: &VolumeRecord) -> Result<()> {
    store::query(
        "INSERT INTO volumes (id, account_id, project_id, name, size_gib, node, created_at, is_live)
         VALUES ($1, $2, $3, $4, $5, $6, $7, FALSE)",
    )
    .bind(&volume.id)
    .bind(volume.owner.account.as_str())
    .bind(volume.owner.project.as_str())
    .bind(&volume.name)
    .bind(i64::from(volume.size_gib))
    .bind(&volume.node)
    .bind(volume.created_at)
    .execute(store.writer())
    .await
    .map(drop)
}

/// Returns whether it changed, which it does not if its project has been deleted.
pub(super) async fn set_live(transaction: &mut Transaction, id: &str, is_live: bool) -> Result<bool> {
    let update = store::query(
        "UPDATE volumes SET is_live = $2 WHERE id = $1 AND is_live <> $2
         AND EXISTS (SELECT 1 FROM projects WHERE projects.id = project_id AND deleted_at IS NULL)",
    );
    Ok(update.bind(id).bind(is_live).execute(transaction).await?.rows_affected() > 0)
}

/// By its id, or by its name in the owner's project.
pub(super) async fn find(store: &Store, owner: &Owner, name: &str) -> Result<Option<VolumeRecord>> {
    let find = store::query_as(
        "SELECT * FROM volumes WHERE account_id = $1 AND is_live AND (id = $3 OR project_id = $2 AND name = $3)",
    );
    find.bind(owner.account.as_str()).bind(owner.project.as_str()).bind(name).fetch_optional(store.reader()).await
}

/// Newest first.
pub(super) async fn list(
    store: &Store,
    account: &AccountId,
    project: Option<&ProjectId>,
    after: Option<String>,
    rows: i64,
) -> Result<Vec<VolumeRecord>> {
    let list = store::query_as(
        "SELECT * FROM volumes WHERE account_id = $1 AND is_live
         AND ($2 IS NULL OR project_id = $2) AND ($3 IS NULL OR id < $3) ORDER BY id DESC LIMIT $4",
    );
    let list = list.bind(account.as_str()).bind(project.map(ProjectId::as_str)).bind(after).bind(rows);
    list.fetch_all(store.reader()).await
}

pub(super) async fn bytes_of(store: &Store, account: &AccountId) -> Result<u64> {
    let gib = store::query_scalar(
        "SELECT CAST(COALESCE(SUM(size_gib), 0) AS BIGINT) FROM volumes WHERE account_id = $1 AND is_live",
    );
    gib.bind(account.as_str()).fetch_one(store.reader()).await.map(|gib: i64| gib.cast_unsigned() << 30)
}

/// The ids of the node's volumes that are not live.
pub(super) async fn unwanted(store: &Store, node: Option<&str>) -> Result<Vec<String>> {
    let unwanted = store::query_scalar("SELECT id FROM volumes WHERE NOT is_live AND node IS NOT DISTINCT FROM $1");
    unwanted.bind(node).fetch_all(store.reader()).await
}

pub(super) async fn delete(store: &Store, id: &str) -> Result<()> {
    store::query("DELETE FROM volumes WHERE id = $1 AND NOT is_live").bind(id).execute(store.writer()).await.map(drop)
}
