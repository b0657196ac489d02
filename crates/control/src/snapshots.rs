//! Named snapshots, which outlive their source.
//!
//! A record is written after its snapshot is published, and deleted before it. So no record names
//! half a snapshot, and whatever a crash leaves without a record is removed at the next start.

use std::collections::HashSet;
use std::sync::Arc;

use sandlot_api::snapshots::{CreateSnapshot, ListSnapshots, Snapshot};
use sandlot_api::{AccountId, Deleted, Page, ProjectId, SandboxId, SnapshotId};
use sandlot_node::{self as node, Purpose};

use crate::clock::{self, Millis};
use crate::paging::Limit;
use crate::store::{self, FromRow, Row};
use crate::{Access, Caller, Control, Error, Owner, Result, Spec, ids, input, sizes};

pub(crate) struct SnapshotRecord {
    pub id: SnapshotId,
    owner: Owner,
    pub sandbox: SandboxId,
    name: Option<String>,
    backend: String,
    /// The source's, when the snapshot was taken.
    pub spec: Spec,
    bytes: u64,
    /// The part of `bytes` that is the write layer.
    pub disk_bytes: u64,
    /// The saving began then.
    pub created_at: Millis,
}

pub(crate) fn node_snapshot(id: &SnapshotId) -> node::SnapshotId {
    node::SnapshotId::new(id.as_str())
}

impl SnapshotRecord {
    fn view(self) -> Snapshot {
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
    fn from_row(row: &Row) -> sqlx::Result<Self> {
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

impl Control {
    /// Wakes a paused sandbox.
    pub async fn create_snapshot(
        self: &Arc<Self>,
        caller: &Caller,
        id: &SandboxId,
        request: CreateSnapshot,
    ) -> Result<Snapshot> {
        let live = self.live(caller, id, Access::Manage).await?;
        let name = input::optional_name("name", request.name.as_deref())?;
        self.check_storage(&live.owner.account, 1).await?;
        let control = self.clone();
        self.detach(async move {
            let _activity = live.activity();
            let turn = control.resumed(&live, live.transition().await?).await?;
            let (id, source, created_at) = (ids::ordered(SnapshotId::PREFIX), live.record(), clock::now());
            let taken = control.node.snapshot(&live.node_id, &node_snapshot(&id), Purpose::Keep).await;
            drop(turn);
            let snapshot = SnapshotRecord {
                id,
                owner: source.owner,
                sandbox: source.id,
                name,
                backend: source.backend,
                spec: Spec { network: source.spec.network.for_snapshot(), ..Spec::clone(&source.spec) },
                bytes: taken.map_err(|error| live.explain(error))?.bytes,
                disk_bytes: live.disk_bytes(),
                created_at,
            };
            if let Err(error) = control.insert_snapshot(&snapshot).await {
                control.discard_snapshot(&snapshot.id).await;
                return Err(error);
            }
            control.store.flush().await?;
            Ok(snapshot.view())
        })
        .await
    }

    /// Only now is the size known, and so whether the quota has room.
    async fn insert_snapshot(&self, snapshot: &SnapshotRecord) -> Result<()> {
        let account = self.accounts.get(&snapshot.owner.account)?;
        self.shelve_snapshot(&snapshot.id).await?;
        // Under the writers' turn, so that two cannot pass the limit together.
        let mut transaction = self.store.begin().await?;
        self.check_storage(&account.id, snapshot.bytes).await?;
        store::query(
            "INSERT INTO snapshots (id, account_id, project_id, sandbox_id, name, image_id, backend, spec, bytes,
                                    created_at, disk_bytes)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
        )
        .bind(snapshot.id.as_str())
        .bind(account.id.as_str())
        .bind(snapshot.owner.project.as_str())
        .bind(snapshot.sandbox.as_str())
        .bind(&snapshot.name)
        .bind(snapshot.spec.image.id.as_str())
        .bind(&snapshot.backend)
        .bind(store::to_json(&snapshot.spec)?)
        .bind(snapshot.bytes.cast_signed())
        .bind(snapshot.created_at)
        .bind(snapshot.disk_bytes.cast_signed())
        .execute(&mut transaction)
        .await?;
        Ok(transaction.commit().await?)
    }

    pub async fn list_snapshots(&self, caller: &Caller, query: ListSnapshots) -> Result<Page<Snapshot>> {
        let account = caller.account()?;
        let limit = Limit::new(query.limit)?;
        let snapshots: Vec<SnapshotRecord> = store::query_as(
            "SELECT * FROM snapshots WHERE account_id = $1
             AND ($2 IS NULL OR project_id = $2) AND ($3 IS NULL OR sandbox_id = $3) AND ($4 IS NULL OR id < $4)
             ORDER BY id DESC LIMIT $5",
        )
        .bind(account.as_str())
        .bind(caller.only_project().map(ProjectId::as_str))
        .bind(query.sandbox_id.as_ref().map(SandboxId::as_str))
        .bind(query.starting_after)
        .bind(limit.rows())
        .fetch_all(self.store.reader())
        .await?;
        let views = snapshots.into_iter().map(SnapshotRecord::view).collect();
        Ok(limit.page(views, |snapshot: &Snapshot| snapshot.id.to_string()))
    }

    pub async fn get_snapshot(&self, caller: &Caller, id: &SnapshotId) -> Result<Snapshot> {
        Ok(self.named_snapshot(caller, id).await?.view())
    }

    /// Sandboxes that were started from it are unaffected.
    pub async fn delete_snapshot(self: &Arc<Self>, caller: &Caller, id: &SnapshotId) -> Result<Deleted> {
        self.named_snapshot(caller, id).await?;
        let (control, id) = (self.clone(), id.clone());
        self.detach(async move {
            let forgotten = control.forget_snapshot(&id).await;
            control.discard_snapshot(&id).await;
            // On a full disk, deleting the files is what makes room to delete the record.
            if forgotten.is_err() {
                control.forget_snapshot(&id).await?;
            }
            control.store.flush().await?;
            Ok(Deleted::new("snapshot", id))
        })
        .await
    }

    pub(crate) async fn named_snapshot(&self, caller: &Caller, id: &SnapshotId) -> Result<SnapshotRecord> {
        caller.account()?;
        let stored = store::query_as("SELECT * FROM snapshots WHERE id = $1").bind(id.as_str());
        let stored: Option<SnapshotRecord> = stored.fetch_optional(self.store.reader()).await?;
        let visible = stored.filter(|snapshot| caller.sees(&snapshot.owner));
        visible.ok_or_else(|| Error::not_found(format!("there is no snapshot {}", input::quoted(id.as_str()))))
    }

    async fn forget_snapshot(&self, id: &SnapshotId) -> Result<()> {
        store::query("DELETE FROM snapshots WHERE id = $1").bind(id.as_str()).execute(self.store.writer()).await?;
        Ok(())
    }

    /// Removes a snapshot that no record needs. If this fails, the next start of the server does it.
    pub(crate) async fn discard_snapshot(&self, id: &SnapshotId) {
        if !self.unshelve_snapshot(id).await {
            return;
        }
        let (node, id, backup) = (self.node.clone(), node_snapshot(id), self.wait_for_backup());
        let delete = async move {
            if backup.await
                && let Err(error) = node.delete_snapshot(&id).await
            {
                tracing::warn!(snapshot = %id, %error, "could not remove a snapshot");
            }
        };
        // A backup must not hold up a resume or a destroy.
        if store::mark::is_backup_reading(&self.settings.data_dir) {
            self.operations.spawn(delete);
        } else {
            delete.await;
        }
    }

    /// For a snapshot whose size was not recorded when it was taken.
    pub(crate) fn measure_snapshot(&self, id: &SnapshotId) -> u64 {
        let directory = self.node.snapshot_folder(&node_snapshot(id));
        directory.and_then(|directory| node::host::files::own_bytes(&directory).ok()).unwrap_or(0)
    }

    pub(crate) async fn snapshot_bytes(&self, account: &AccountId) -> Result<u64> {
        let bytes =
            store::query_scalar("SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM snapshots WHERE account_id = $1");
        Ok(bytes.bind(account.as_str()).fetch_one(self.store.reader()).await.map(i64::cast_unsigned)?)
    }

    /// Drops the records of snapshots that the node has lost, and returns the rest.
    pub(crate) async fn reconcile_snapshots(&self, held: &[node::SnapshotId]) -> Result<HashSet<SnapshotId>> {
        let held: HashSet<_> = held.iter().map(node::SnapshotId::as_str).collect();
        let recorded: Vec<String> =
            store::query_scalar("SELECT id FROM snapshots").fetch_all(self.store.reader()).await?;
        let mut kept = HashSet::new();
        for id in recorded.into_iter().map(SnapshotId::from) {
            if held.contains(id.as_str()) {
                kept.insert(id);
            } else if self.cluster.is_none() {
                tracing::warn!(snapshot = %id, "a snapshot is gone from the host; forgetting it");
                self.forget_snapshot(&id).await?;
            }
        }
        Ok(kept)
    }
}
