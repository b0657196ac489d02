//! A server with no peers. Every file is in its data directory, and nothing has to be told to anyone.

mod archives;
mod budget;
mod outputs;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use sandlot_api::{AccountId, ExecutionId, SandboxId};
use sandlot_core::clock::{self, Millis};
use sandlot_core::{Result, Tasks, ids};
use sandlot_image::{Image, ImageId};
use sandlot_node::SnapshotId;
use sandlot_store::{Store, Transaction, Vault, server_row};

use self::archives::ArchiveDirectory;
use self::budget::RequestBudget;
use self::outputs::OutputDirectory;
use crate::cluster::{NodeRecord, Report};
use crate::{Archives, Copies, Outputs, Peers};

pub struct SingleHost {
    store: Store,
    tasks: Tasks,
    images: Arc<sandlot_image::Store>,
    vault: Vault,
    outputs: OutputDirectory,
    archives: ArchiveDirectory,
    budgets: Mutex<HashMap<AccountId, RequestBudget>>,
}

impl SingleHost {
    pub async fn open(data_dir: &Path, store: Store, tasks: Tasks, images: Arc<sandlot_image::Store>) -> Result<Self> {
        Ok(Self {
            store,
            tasks,
            images,
            vault: Vault::open(data_dir)?,
            outputs: OutputDirectory::open(data_dir.join("output")).await?,
            archives: ArchiveDirectory(data_dir.join("local")),
            budgets: Mutex::default(),
        })
    }
}

#[async_trait]
impl Peers for SingleHost {
    fn node_name(&self) -> Option<&str> {
        None
    }

    fn has_other_nodes(&self) -> bool {
        false
    }

    fn is_cordoned(&self) -> bool {
        false
    }

    async fn room_elsewhere(&self) -> Result<usize> {
        Ok(0)
    }

    async fn nodes(&self, own: Report) -> Result<Vec<NodeRecord>> {
        Ok(vec![NodeRecord::new("local".to_owned(), own)])
    }

    fn execution_id(&self, _sandbox: &SandboxId) -> ExecutionId {
        ids::ordered(ExecutionId::PREFIX)
    }

    fn link_port(&self) -> Option<u16> {
        None
    }

    async fn spend_request(&self, account: &AccountId, per_minute: u64) -> Result<Option<Duration>> {
        Ok(self.budgets.lock().entry(account.clone()).or_default().spend(per_minute, Instant::now()).err())
    }

    async fn spread_changes(&self) {}

    async fn last_seen(&self) -> Result<Millis> {
        server_row::alive_at(&self.store).await
    }

    async fn note_alive(&self) -> Result<()> {
        server_row::set_alive_at(&self.store, clock::now()).await
    }

    async fn start(self: Arc<Self>) -> Result<()> {
        self.tasks.every_minute("remove expired downloads", &self, |host| async move {
            host.archives.remove_expired_downloads().await
        });
        Ok(())
    }

    async fn leave(&self) {}

    fn vault(&self) -> &Vault {
        &self.vault
    }

    fn copies(&self) -> &dyn Copies {
        self
    }

    fn outputs(&self) -> &dyn Outputs {
        &self.outputs
    }

    fn archives(&self) -> &dyn Archives {
        &self.archives
    }
}

/// The host's own files are the only ones.
#[async_trait]
impl Copies for SingleHost {
    fn can_fetch(&self) -> bool {
        false
    }

    async fn share_snapshot(&self, _: &SnapshotId) -> Result<()> {
        Ok(())
    }

    async fn is_shared(&self, _: &SnapshotId) -> Result<bool> {
        Ok(false)
    }

    async fn fetch_snapshot(&self, _: &SnapshotId) -> Result<()> {
        Ok(())
    }

    async fn unshare_snapshot(&self, _: &SnapshotId) -> bool {
        true
    }

    async fn share_image(&self, _: &Image) -> Result<()> {
        Ok(())
    }

    async fn hold_image(&self, _: &mut Transaction, _: &ImageId) -> Result<bool> {
        Ok(true)
    }

    async fn fetch_image(&self, id: &ImageId) -> Result<Image> {
        Ok(self.images.get(id)?)
    }

    async fn unshare_image(&self, _: &ImageId) -> Result<()> {
        Ok(())
    }

    async fn share_built_in(&self, _: &str, _: &Image) -> Result<()> {
        Ok(())
    }

    async fn fetch_built_in(&self, _: &str) -> Result<Option<Image>> {
        Ok(None)
    }
}
