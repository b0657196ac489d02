//! Volumes: named storage of a project, which sandboxes mount and outlive.
//!
//! A record is live only while its file is whole. It is written before the file is made and deleted after the file
//! is, so the node removes only files that a record tells it to.

mod files;
pub(crate) mod home;
mod mounts;
mod table;

use std::sync::Arc;

use async_trait::async_trait;
use sandlot_accounts::{Accounts, Caller, Owner, StorageUser, lock_account};
use sandlot_api::volumes::{CreateVolume, ID_PREFIX, ListVolumes, Volume};
use sandlot_api::{AccountId, Deleted, Page};
use sandlot_core::paging::Limit;
use sandlot_core::{Error, KeyedLock, Result, Tasks, clock, ids, input};
use sandlot_node::volumes::{self as node, Tree};
use sandlot_peers::Peers;
use sandlot_sandboxes::{Observer, Sandboxes, Services};
use sandlot_store::Store;

pub use self::files::Rights;
pub use self::home::VolumeSubject;
use self::table::VolumeRecord;

const MAX_SIZE_GIB: u32 = 4096;
const MAX_PER_PROJECT: usize = 1000;

/// Where a method takes a `name`, it is one in the key's project, or the id of any volume that the key reaches.
pub struct Volumes {
    store: Store,
    /// `None` on a node that has no disk.
    on_node: Option<Arc<node::Volumes>>,
    peers: Arc<dyn Peers>,
    accounts: Arc<Accounts>,
    tasks: Tasks,
    /// By id, while its file is made or removed.
    changing: KeyedLock,
}

impl Volumes {
    pub(crate) fn new(services: &Services, sandboxes: &Sandboxes) -> Arc<Self> {
        let Services { store, node, peers, accounts, tasks } = services.clone();
        let changing = KeyedLock::default();
        let this = Arc::new(Self { store, on_node: node.volumes(), peers, accounts, tasks, changing });
        sandboxes.add_observer(&this);
        this.accounts.count_storage_of(&this);
        this
    }

    pub async fn create_volume(self: &Arc<Self>, caller: &Caller, request: CreateVolume) -> Result<Volume> {
        let owner = self.accounts.owner(caller, request.project_id.as_ref()).await?;
        if input::plain_name("name", &request.name)?.starts_with(ID_PREFIX) {
            return Err(Error::invalid(format!("name must not begin with {ID_PREFIX}, as ids do")));
        }
        let volume = VolumeRecord {
            id: ids::ordered(ID_PREFIX),
            owner,
            name: request.name,
            size_gib: input::within("size_gib", request.size_gib, 1..=MAX_SIZE_GIB)?.unwrap_or(1),
            node: self.peers.node_name().map(str::to_owned),
            created_at: clock::now(),
        };
        self.check_room_for(&volume).await?;
        let volumes = self.clone();
        self.tasks
            .detach(async move {
                if let Err(error) = volumes.make(&volume).await {
                    volumes.clean_up_soon().await;
                    return Err(error);
                }
                volumes.store.flush().await?;
                volumes.described(volume).await
            })
            .await
    }

    async fn make(&self, volume: &VolumeRecord) -> Result<()> {
        let _changing = self.changing.lock(&volume.id).await;
        table::insert(&self.store, volume).await?;
        self.store.flush().await?;
        self.node()?.create(&volume.id, volume.bytes()).await?;
        let mut transaction = self.store.begin().await?;
        self.accounts.lock_storage(&mut transaction, &volume.owner.account).await?;
        // The deletion of a project holds this one.
        lock_account(&mut transaction, &volume.owner.account).await?;
        self.check_room_for(volume).await?;
        if !table::set_live(&mut transaction, &volume.id, true).await? {
            return Err(Error::not_found(format!("project {} has been deleted", volume.owner.project)));
        }
        transaction.commit().await
    }

    async fn check_room_for(&self, new: &VolumeRecord) -> Result<()> {
        let Owner { account, project } = &new.owner;
        let others = table::list(&self.store, account, Some(project), None, MAX_PER_PROJECT as i64).await?;
        if others.iter().any(|other| other.name == new.name) {
            Err(Error::conflict(format!("the project has a volume {} already", new.name)))
        } else if others.len() >= MAX_PER_PROJECT {
            Err(Error::quota(format!("a project can have at most {MAX_PER_PROJECT} volumes: delete one")))
        } else if others.iter().any(|other| other.node != new.node) {
            Err(Error::unavailable("the project's first volume has just been made on another node: try again"))
        } else {
            self.accounts.check_storage(account, new.bytes()).await
        }
    }

    pub async fn list_volumes(&self, caller: &Caller, query: ListVolumes) -> Result<Page<Volume>> {
        let (account, limit) = (caller.account()?, Limit::new(query.limit)?);
        let project = self.accounts.project_filter(caller, query.project_id.as_ref()).await?;
        let volumes = table::list(&self.store, account, project.as_ref(), query.starting_after, limit.rows()).await?;
        Ok(limit.page(volumes.into_iter().map(|volume| volume.view(None)).collect(), |volume| volume.id.clone()))
    }

    pub async fn get_volume(&self, caller: &Caller, name: &str) -> Result<Volume> {
        self.described(self.find(caller, name).await?).await
    }

    async fn described(&self, volume: VolumeRecord) -> Result<Volume> {
        let used_bytes = self.open(&volume).await.ok().and_then(|tree| tree.used_bytes().ok());
        Ok(volume.view(used_bytes))
    }

    /// Refuses while a running or paused sandbox mounts it. A snapshot does not keep it.
    pub async fn delete_volume(self: &Arc<Self>, caller: &Caller, name: &str) -> Result<Deleted> {
        let (volumes, volume) = (self.clone(), self.find(caller, name).await?);
        self.tasks
            .detach(async move {
                let mut transaction = volumes.store.begin().await?;
                // A launch holds this lock while it claims its volumes.
                lock_account(&mut transaction, &volume.owner.account).await?;
                if let Some(sandbox) = sandlot_sandboxes::table::using_volume(&mut transaction, &volume.id).await? {
                    let name = volume.name;
                    return Err(Error::conflict(format!(
                        "volume {name} is in use by sandbox {sandbox}: destroy that first"
                    )));
                }
                table::set_live(&mut transaction, &volume.id, false).await?;
                transaction.commit().await?;
                volumes.store.flush().await?;
                volumes.clean_up_soon().await;
                Ok(Deleted::new("volume", volume.id))
            })
            .await
    }

    /// What this does not remove is removed within a minute.
    async fn clean_up_soon(&self) {
        if let Err(error) = self.remove_unwanted().await {
            tracing::warn!(%error, "a volume's file was not removed");
        }
    }

    async fn remove_unwanted(&self) -> Result<()> {
        for id in table::unwanted(&self.store, self.peers.node_name()).await? {
            // One that was being made may be live once the lock is free.
            let _changing = self.changing.lock(&id).await;
            let is_unwanted = table::unwanted(&self.store, self.peers.node_name()).await?.contains(&id);
            if is_unwanted && !self.store.is_being_backed_up() {
                self.node()?.remove(&id).await?;
                table::delete(&self.store, &id).await?;
            }
        }
        Ok(())
    }

    fn node(&self) -> Result<&node::Volumes> {
        self.on_node.as_deref().ok_or_else(|| Error::unavailable("this node keeps no volumes"))
    }

    async fn look_up(&self, owner: &Owner, name: &str) -> Result<Option<VolumeRecord>> {
        if input::plain_name("name", name).is_ok() { table::find(&self.store, owner, name).await } else { Ok(None) }
    }

    async fn find(&self, caller: &Caller, name: &str) -> Result<VolumeRecord> {
        let found = self.look_up(&self.accounts.owner(caller, None).await?, name).await?;
        found.filter(|volume| caller.sees(&volume.owner)).ok_or_else(|| no_such_volume(name))
    }

    async fn open(&self, volume: &VolumeRecord) -> Result<Arc<Tree>> {
        Ok(self.node()?.open(&volume.id, false).await?)
    }
}

fn no_such_volume(name: &str) -> Error {
    Error::not_found(format!("there is no volume {} in this project", input::quoted(name)))
}

#[async_trait]
impl Observer for Volumes {
    async fn started(self: Arc<Self>) -> Result<()> {
        if self.on_node.is_some() {
            self.tasks.every_minute("clean up volumes", &self, |volumes| async move {
                volumes.node()?.clean_up().await?;
                volumes.remove_unwanted().await
            });
        }
        Ok(())
    }
}

#[async_trait]
impl StorageUser for Volumes {
    async fn stored_bytes(&self, account: &AccountId) -> Result<u64> {
        table::bytes_of(&self.store, account).await
    }
}
