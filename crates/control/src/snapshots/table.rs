//! The table `snapshots`.

use sandlot_accounts::Owner;
use sandlot_api::snapshots::{ListSnapshots, Snapshot};
use sandlot_api::{AccountId, ProjectId, SandboxId, SnapshotId};
use sandlot_core::Result;
use sandlot_core::clock::{self, Millis};
use sandlot_sandboxes::{Spec, sizes};
use sandlot_store::{self as store, FromRow, Row, Store, Transaction};

pub(crate) struct SnapshotRecord {
    pub id: SnapshotId,
    pub owner: Owner,
    pub sandbox: SandboxId,
    pub name: Option<String>,
    pub backend: String,
    /// The source's, when the snapshot was taken.
    pub spec: Spec,
    pub bytes: u64,
    /// The part of `bytes` that is the write layer.
    pub disk_bytes: u64,
    /// When the saving began.
    pub created_at: Millis,
}

impl SnapshotRecord {
    pub fn view(self) -> Snapshot {
        Snapshot {
            id: self.id,
            object: "snapshot".to_owned(),
            name: self.name,
            sandbox_id: self.sandbox,
            project_id: self.owner.project,
            backend: self.backend,
            image: self.spec.image.name,
            size: self.spec.size,
            resources: sizes::view(self.spec.resources),
            size_bytes: self.bytes,
            created_at: clock::timestamp(self.created_at),
        }
    }
}

impl FromRow for SnapshotRecord {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            id: store::id_column(row, "id")?,
            owner: Owner::from_row(row)?,
            sandbox: store::id_column(row, "sandbox_id")?,
            name: row.try_get("name")?,
            backend: row.try_get("backend")?,
            spec: store::json_column(row, "spec")?,
            bytes: row.try_get("bytes").map(i64::cast_unsigned)?,
            disk_bytes: row.try_get("disk_bytes").map(i64::cast_unsigned)?,
            created_at: row.try_get("created_at")?,
        })
    }
}

pub(super) async fn insert(transaction: &mut Transaction, snapshot: &SnapshotRecord) -> Result<()> {
    store::query(
        "INSERT INTO snapshots (id, account_id, project_id, sandbox_id, name, image_id, backend, spec, bytes,
                                    created_at, disk_bytes)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
    )
    .bind(snapshot.id.as_str())
    .bind(snapshot.owner.account.as_str())
    .bind(snapshot.owner.project.as_str())
    .bind(snapshot.sandbox.as_str())
    .bind(&snapshot.name)
    .bind(snapshot.spec.image.id.as_str())
    .bind(&snapshot.backend)
    .bind(store::to_json(&snapshot.spec)?)
    .bind(snapshot.bytes.cast_signed())
    .bind(snapshot.created_at)
    .bind(snapshot.disk_bytes.cast_signed())
    .execute(transaction)
    .await
    .map(drop)
}

pub(super) async fn find(store: &Store, id: &SnapshotId) -> Result<Option<SnapshotRecord>> {
    store::query_as("SELECT * FROM snapshots WHERE id = $1").bind(id.as_str()).fetch_optional(store.reader()).await
}

/// Newest first.
pub(super) async fn list(
    store: &Store,
    account: &AccountId,
    project: Option<&ProjectId>,
    query: ListSnapshots,
    rows: i64,
) -> Result<Vec<SnapshotRecord>> {
    store::query_as(
        "SELECT * FROM snapshots WHERE account_id = $1
         AND ($2 IS NULL OR project_id = $2) AND ($3 IS NULL OR sandbox_id = $3) AND ($4 IS NULL OR id < $4)
         ORDER BY id DESC LIMIT $5",
    )
    .bind(account.as_str())
    .bind(project.map(ProjectId::as_str))
    .bind(query.sandbox_id.as_ref().map(SandboxId::as_str))
    .bind(query.starting_after)
    .bind(rows)
    .fetch_all(store.reader())
    .await
}

pub(super) async fn ids(store: &Store) -> Result<Vec<SnapshotId>> {
    store::query("SELECT id FROM snapshots").try_map(|row| store::id_column(&row, "id")).fetch_all(store.reader()).await
}

/// Any one snapshot that has this image.
pub(crate) async fn using_image(store: &Store, image: &str) -> Result<Option<String>> {
    store::query_scalar("SELECT id FROM snapshots WHERE image_id = $1 LIMIT 1")
        .bind(image)
        .fetch_optional(store.reader())
        .await
}

pub(super) async fn bytes_of(store: &Store, account: &AccountId) -> Result<u64> {
    let bytes =
        store::query_scalar("SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM snapshots WHERE account_id = $1");
    bytes.bind(account.as_str()).fetch_one(store.reader()).await.map(i64::cast_unsigned)
}

pub(super) async fn delete(store: &Store, id: &SnapshotId) -> Result<()> {
    store::query("DELETE FROM snapshots WHERE id = $1").bind(id.as_str()).execute(store.writer()).await.map(drop)
}
