//! Snapshots and images between the node's disk and the bucket.
//!
//! Once one is shared, what the node has is only a copy: it is fetched when it is missing, and removed when it has
//! left the bucket or has long been unused.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use sandlot_core::{KeyedLock, Result, Tasks};
use sandlot_image::{Image, ImageId};
use sandlot_node::{Node, SnapshotId};
use sandlot_store::Transaction;

use super::built_in;
use super::shared_files::SharedFiles;
use crate::{Copies, FileKind};

const UNUSED_FOR: Duration = Duration::from_hours(24);

pub(super) struct NodeCopies {
    files: Arc<SharedFiles>,
    node: Arc<dyn Node>,
    runtime: String,
    tasks: Tasks,
    last_used: Mutex<HashMap<(FileKind, String), Instant>>,
    /// By id, held while one is sent, fetched or removed.
    locks: KeyedLock,
}

impl NodeCopies {
    pub fn new(files: Arc<SharedFiles>, node: Arc<dyn Node>, runtime: String, tasks: Tasks) -> Self {
        Self { files, node, runtime, tasks, last_used: Mutex::default(), locks: KeyedLock::default() }
    }

    /// Finds out which of the node's files are copies, and begins to remove stale ones.
    pub async fn start(self: &Arc<Self>) -> Result<()> {
        let snapshots = self.node.inventory().snapshots.into_iter().map(|id| (FileKind::Snapshot, id.to_string()));
        let images = self.node.images().account_images().into_iter().map(|id| (FileKind::Image, id.to_string()));
        for (kind, id) in snapshots.chain(images) {
            if self.files.has(kind, &id).await? {
                self.add(kind, &id);
            }
        }
        self.tasks.every_minute("remove files that nothing needs", self, |copies| async move {
            let forgotten = built_in::forget_unused(&copies.files).await;
            copies.remove_stale().await.and(forgotten).and(copies.files.collect_garbage().await)
        });
        Ok(())
    }

    fn add(&self, kind: FileKind, id: &str) {
        self.last_used.lock().insert((kind, id.to_owned()), Instant::now());
    }

    /// Marks a copy as used. Returns false if the node's files of this id are not known to be a copy.
    fn touch(&self, kind: FileKind, id: &str) -> bool {
        self.last_used.lock().get_mut(&(kind, id.to_owned())).map(|used| *used = Instant::now()).is_some()
    }

    async fn remove_stale(&self) -> Result<()> {
        let all: Vec<_> = self.last_used.lock().keys().cloned().collect();
        for copy in all {
            let (kind, id) = &copy;
            let _lock = self.locks.lock(id).await;
            let is_unused = self.last_used.lock().get(&copy).is_some_and(|used| used.elapsed() > UNUSED_FOR);
            if is_unused || !self.files.has(*kind, id).await? {
                match kind {
                    FileKind::Image => self.node.images().remove(&id.parse()?).await?,
                    _ => self.node.delete_snapshot(&SnapshotId::new(id)).await?,
                }
                self.last_used.lock().remove(&copy);
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Copies for Arc<NodeCopies> {
    fn can_fetch(&self) -> bool {
        true
    }

    async fn share_snapshot(&self, id: &SnapshotId) -> Result<()> {
        let _lock = self.locks.lock(id.as_str()).await;
        if !self.files.renew(FileKind::Snapshot, id.as_str()).await? {
            let path = self.node.snapshot_directory(id);
            let path = path.ok_or_else(|| sandlot_node::Error::Missing(format!("snapshot {id}")))?;
            self.files.put_directory(FileKind::Snapshot, id.as_str(), &path, &self.runtime).await?;
        }
        self.add(FileKind::Snapshot, id.as_str());
        Ok(())
    }

    async fn is_shared(&self, id: &SnapshotId) -> Result<bool> {
        self.files.has(FileKind::Snapshot, id.as_str()).await
    }

    async fn fetch_snapshot(&self, id: &SnapshotId) -> Result<()> {
        let _lock = self.locks.lock(id.as_str()).await;
        if self.node.snapshot_directory(id).is_some() {
            self.touch(FileKind::Snapshot, id.as_str());
        } else if let Some(fetched) = self.files.get_directory(FileKind::Snapshot, id.as_str()).await? {
            self.node.import_snapshot(id, fetched.path()).await?;
            self.add(FileKind::Snapshot, id.as_str());
        }
        Ok(())
    }

    async fn unshare_snapshot(&self, id: &SnapshotId) -> bool {
        // After a failure, the garbage collection removes it.
        let is_needed = self.files.remove_unless_needed(FileKind::Snapshot, id.as_str()).await.unwrap_or(true);
        !is_needed || !self.touch(FileKind::Snapshot, id.as_str())
    }

    async fn share_image(&self, image: &Image) -> Result<()> {
        let _lock = self.locks.lock(image.id.as_str()).await;
        self.files.put_image(image).await?;
        self.add(FileKind::Image, image.id.as_str());
        Ok(())
    }

    async fn hold_image(&self, transaction: &mut Transaction, id: &ImageId) -> Result<bool> {
        self.files.hold(transaction, FileKind::Image, id.as_str()).await
    }

    async fn fetch_image(&self, id: &ImageId) -> Result<Image> {
        let (copies, images, id) = (self.clone(), self.node.images(), id.clone());
        let fetch = async move {
            let _lock = copies.locks.lock(id.as_str()).await;
            if matches!(images.get(&id), Err(sandlot_image::Error::NotFound(_)))
                && let Some(fetched) = copies.files.get_image(&id, &images).await?
            {
                images.insert(&id, fetched.path()).await?;
                copies.add(FileKind::Image, id.as_str());
            }
            copies.touch(FileKind::Image, id.as_str());
            Ok(images.get(&id)?)
        };
        self.tasks.detach(fetch).await
    }

    async fn unshare_image(&self, id: &ImageId) -> Result<()> {
        self.files.remove_unless_needed(FileKind::Image, id.as_str()).await.map(drop)
    }

    async fn share_built_in(&self, recipe: &str, image: &Image) -> Result<()> {
        built_in::share(&self.files, recipe, image).await
    }

    async fn fetch_built_in(&self, recipe: &str) -> Result<Option<Image>> {
        built_in::fetch(&self.files, &self.node.images(), recipe).await
    }
}
