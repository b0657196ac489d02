//! Named snapshots, which outlive their source.
//!
//! A record is written after its snapshot is published, and deleted before it. So no record names
//! half a snapshot, and whatever a crash leaves without a record is removed at the next start.

pub(crate) mod table;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use sandlot_accounts::{Access, Accounts, Caller, StorageUser};
use sandlot_api::sandboxes::{RestoreSandbox, Sandbox};
use sandlot_api::snapshots::{CreateSnapshot, ListSnapshots, Snapshot};
use sandlot_api::{AccountId, Deleted, Page, SandboxId, SnapshotId};
use sandlot_core::paging::Limit;
use sandlot_core::{Error, Result, Tasks, input};
use sandlot_node::Origin;
use sandlot_peers::Peers;
use sandlot_sandboxes::{Observer, Sandboxes, Services, Spec, TakenSnapshot, node_snapshot};
use sandlot_store::Store;

use self::table::SnapshotRecord;
use crate::executions::Executions;

pub struct Snapshots {
    store: Store,
    peers: Arc<dyn Peers>,
    accounts: Arc<Accounts>,
    tasks: Tasks,
    sandboxes: Arc<Sandboxes>,
    executions: Arc<Executions>,
}

impl Snapshots {
    pub(crate) fn new(services: &Services, sandboxes: &Arc<Sandboxes>, executions: &Arc<Executions>) -> Arc<Self> {
        let Services { store, peers, accounts, tasks, .. } = services.clone();
        let this = Arc::new(Self {
            store,
            peers,
            accounts,
            tasks,
            sandboxes: sandboxes.clone(),
            executions: executions.clone(),
        });
        sandboxes.add_observer(&this);
        services.accounts.count_storage_of(&this);
        this
    }

    /// Wakes a paused sandbox.
    pub async fn create_snapshot(
        self: &Arc<Self>,
        caller: &Caller,
        id: &SandboxId,
        request: CreateSnapshot,
    ) -> Result<Snapshot> {
        let live = self.sandboxes.live(caller, id, Access::Manage).await?;
        let name = input::optional_name("name", request.name.as_deref())?;
        self.accounts.check_storage(&live.owner.account, 1).await?;
        let snapshots = self.clone();
        self.tasks
            .detach(async move {
                let _activity = live.activity();
                let TakenSnapshot { id, source, began_at, bytes } = snapshots.sandboxes.take_snapshot(&live).await?;
                let snapshot = SnapshotRecord {
                    id,
                    owner: source.owner,
                    sandbox: source.id,
                    name,
                    backend: source.backend,
                    spec: Spec { network: source.spec.network.for_snapshot(), ..Spec::clone(&source.spec) },
                    bytes,
                    disk_bytes: live.disk_bytes(),
                    created_at: began_at,
                };
                if let Err(error) = snapshots.record(&snapshot).await {
                    snapshots.sandboxes.discard_snapshot(&snapshot.id).await;
                    return Err(error);
                }
                snapshots.store.flush().await?;
                Ok(snapshot.view())
            })
            .await
    }

    /// Only now is the size known, and so whether the quota has room.
    async fn record(&self, snapshot: &SnapshotRecord) -> Result<()> {
        self.peers.copies().share_snapshot(&node_snapshot(&snapshot.id)).await?;
        let mut transaction = self.store.begin().await?;
        self.accounts.lock_storage(&mut transaction, &snapshot.owner.account).await?;
        self.accounts.check_storage(&snapshot.owner.account, snapshot.bytes).await?;
        table::insert(&mut transaction, snapshot).await?;
        transaction.commit().await
    }

    pub async fn list_snapshots(&self, caller: &Caller, query: ListSnapshots) -> Result<Page<Snapshot>> {
        let (account, limit) = (caller.account()?, Limit::new(query.limit)?);
        let snapshots = table::list(&self.store, account, caller.only_project(), query, limit.rows()).await?;
        let views = snapshots.into_iter().map(SnapshotRecord::view).collect();
        Ok(limit.page(views, |snapshot: &Snapshot| snapshot.id.to_string()))
    }

    pub async fn get_snapshot(&self, caller: &Caller, id: &SnapshotId) -> Result<Snapshot> {
        Ok(self.find(caller, id).await?.view())
    }

    /// Sandboxes that were started from it are unaffected.
    pub async fn delete_snapshot(self: &Arc<Self>, caller: &Caller, id: &SnapshotId) -> Result<Deleted> {
        self.find(caller, id).await?;
        let (snapshots, id) = (self.clone(), id.clone());
        self.tasks
            .detach(async move {
                let deleted = table::delete(&snapshots.store, &id).await;
                snapshots.sandboxes.discard_snapshot(&id).await;
                // On a full disk, deleting the files is what makes room to delete the record.
                if deleted.is_err() {
                    table::delete(&snapshots.store, &id).await?;
                }
                snapshots.store.flush().await?;
                Ok(Deleted::new("snapshot", id))
            })
            .await
    }

    /// The sandbox keeps its settings and its price, so the snapshot's image and size must be its own.
    pub async fn restore_sandbox(
        self: &Arc<Self>,
        caller: &Caller,
        id: &SandboxId,
        request: RestoreSandbox,
    ) -> Result<Sandbox> {
        let live = self.sandboxes.live(caller, id, Access::Manage).await?;
        let (own, snapshot) = (live.record().spec, self.find(caller, &request.snapshot_id).await?);
        if (&snapshot.spec.image.id, snapshot.spec.resources) != (&own.image.id, own.resources) {
            return Err(Error::conflict(
                "snapshot_id names a snapshot of another image or size: create a sandbox from it instead",
            ));
        }
        if snapshot.spec.volumes != own.volumes {
            return Err(Error::conflict(
                "snapshot_id names a snapshot with other volumes: create a sandbox from it instead",
            ));
        }
        let snapshots = self.clone();
        self.tasks
            .detach(async move {
                snapshots
                    .sandboxes
                    .restore_from(&live, Origin::Snapshot { id: node_snapshot(&snapshot.id), processes: true })
                    .await?;
                if snapshot.sandbox == live.id {
                    let reopened = snapshots.executions.reopen_after_roll_back(&live, snapshot.created_at).await;
                    reopened
                        .map_err(|error| error.context("it was restored, but its commands may be shown as ended"))?;
                }
                Ok(live.record().view(snapshots.sandboxes.host()))
            })
            .await
    }

    pub(crate) async fn find(&self, caller: &Caller, id: &SnapshotId) -> Result<SnapshotRecord> {
        caller.account()?;
        let visible = table::find(&self.store, id).await?.filter(|snapshot| caller.sees(&snapshot.owner));
        visible.ok_or_else(|| {
            Error::not_found(format!("there is no snapshot {}", input::quoted(id.as_str())))
                .with_code(sandlot_api::ErrorCode::SnapshotNotFound)
        })
    }
}

#[async_trait]
impl Observer for Snapshots {
    /// It also drops the records of snapshots that are lost.
    async fn recorded_snapshots(&self, on_node: &[sandlot_node::SnapshotId]) -> Result<Vec<SnapshotId>> {
        let on_node: HashSet<_> = on_node.iter().map(sandlot_node::SnapshotId::as_str).collect();
        let (here, missing): (Vec<_>, Vec<_>) =
            table::ids(&self.store).await?.into_iter().partition(|id| on_node.contains(id.as_str()));
        if !self.peers.copies().can_fetch() {
            for id in missing {
                tracing::warn!(snapshot = %id, "a snapshot is gone from the host; forgetting it");
                table::delete(&self.store, &id).await?;
            }
        }
        Ok(here)
    }
}

#[async_trait]
impl StorageUser for Snapshots {
    async fn stored_bytes(&self, account: &AccountId) -> Result<u64> {
        table::bytes_of(&self.store, account).await
    }
}
