//! Snapshots and images between the node's disk and the shelf. Outside a cluster, none of this does anything.
//!
//! Once one is on the shelf, what the node has is only a copy: it is fetched when it is missing, and
//! removed when it has left the shelf or has long been unused.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use sandlot_api::SnapshotId;
use sandlot_image::{Image, ImageId};
use sandlot_node as node;

use super::shelf::Kind;
use super::{Member, lock};
use crate::hooks::Hooks;
use crate::snapshots::node_snapshot;
use crate::turns::Turns;
use crate::{Control, Error, Result};

const UNUSED_FOR: Duration = Duration::from_hours(24);

#[derive(Default)]
pub(super) struct Copies {
    last_used: Mutex<HashMap<(Kind, String), Instant>>,
    /// By id, while one is sent, fetched or removed.
    turns: Turns,
}

impl Copies {
    fn note(&self, kind: Kind, id: &str) {
        lock(&self.last_used).insert((kind, id.to_owned()), Instant::now());
    }

    /// Tells whether there is such a copy.
    fn touch(&self, kind: Kind, id: &str) -> bool {
        lock(&self.last_used).get_mut(&(kind, id.to_owned())).map(|used| *used = Instant::now()).is_some()
    }
}

impl Control {
    pub(crate) async fn shelve_snapshot(&self, id: &SnapshotId) -> Result<()> {
        let Some(member) = &self.cluster else { return Ok(()) };
        let _turn = member.copies.turns.take(id.as_str()).await;
        if !member.shelf.renew(Kind::Snapshot, id.as_str()).await? {
            let folder = self.node.snapshot_folder(&node_snapshot(id));
            let folder = folder.ok_or_else(|| node::Error::Missing(format!("snapshot {id}")))?;
            member.shelf.put_folder(Kind::Snapshot, id.as_str(), &folder, &self.runtime()).await?;
        }
        member.copies.note(Kind::Snapshot, id.as_str());
        Ok(())
    }

    /// If the shelf lacks it too, the start that follows says so.
    pub(crate) async fn fetch_snapshot(&self, id: &node::SnapshotId) -> Result<()> {
        let Some(member) = &self.cluster else { return Ok(()) };
        let _turn = member.copies.turns.take(id.as_str()).await;
        if self.node.snapshot_folder(id).is_some() {
            member.copies.touch(Kind::Snapshot, id.as_str());
        } else if let Some(folder) = member.shelf.get_folder(Kind::Snapshot, id.as_str()).await? {
            self.node.import_snapshot(id, folder.path()).await?;
            member.copies.note(Kind::Snapshot, id.as_str());
        }
        Ok(())
    }

    pub(crate) async fn is_shelved(&self, id: &SnapshotId) -> Result<bool> {
        let Some(member) = &self.cluster else { return Ok(false) };
        member.shelf.has(self.store.reader(), Kind::Snapshot, id.as_str()).await
    }

    /// Takes a snapshot off the shelf unless a record still needs it, and tells whether the node's own may go.
    pub(crate) async fn unshelve_snapshot(&self, id: &SnapshotId) -> bool {
        let Some(member) = &self.cluster else { return true };
        // After a failure, the next tidying does it.
        let is_needed = member.shelf.withdraw(Kind::Snapshot, id.as_str()).await.unwrap_or(true);
        !is_needed || !member.copies.touch(Kind::Snapshot, id.as_str())
    }

    pub(crate) async fn shelve_image(&self, image: &Image) -> Result<()> {
        let (Some(member), id) = (&self.cluster, image.id.as_str()) else { return Ok(()) };
        let _turn = member.copies.turns.take(id).await;
        if !member.shelf.renew(Kind::Image, id).await? {
            member.shelf.put_folder(Kind::Image, id, image.root.parent().unwrap_or(&image.root), "").await?;
        }
        member.copies.note(Kind::Image, id);
        Ok(())
    }

    /// An account's image, on this node. A fetch goes on if its caller leaves.
    pub(crate) async fn fetch_image(self: &Arc<Self>, id: &ImageId) -> Result<Image> {
        let Some(member) = self.cluster.clone() else { return Ok(self.node.images().get(id)?) };
        let (images, id) = (self.node.images(), id.clone());
        self.detach(async move {
            let _turn = member.copies.turns.take(id.as_str()).await;
            if matches!(images.get(&id), Err(sandlot_image::Error::NotFound(_)))
                && let Some(folder) = member.shelf.get_folder(Kind::Image, id.as_str()).await?
            {
                images.insert(&id, folder.path())?;
                member.copies.note(Kind::Image, id.as_str());
            }
            member.copies.touch(Kind::Image, id.as_str());
            Ok(images.get(&id)?)
        })
        .await
    }

    async fn remove_stale_copies(&self, member: &Member) -> Result<()> {
        let all: Vec<_> = lock(&member.copies.last_used).keys().cloned().collect();
        for copy in all {
            let (kind, id) = &copy;
            let _turn = member.copies.turns.take(id).await;
            let is_unused = lock(&member.copies.last_used).get(&copy).is_some_and(|used| used.elapsed() > UNUSED_FOR);
            if is_unused || !member.shelf.has(self.store.reader(), *kind, id).await? {
                match kind {
                    Kind::Image => self.node.images().remove(&id.parse()?).await.map_err(Error::from)?,
                    _ => self.node.delete_snapshot(&node::SnapshotId::new(id)).await?,
                }
                lock(&member.copies.last_used).remove(&copy);
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Hooks for Member {
    async fn opened(&self, control: &Arc<Control>) -> Result<()> {
        let snapshots = control.node.inventory().snapshots.into_iter().map(|id| (Kind::Snapshot, id.to_string()));
        let images = control.node.images().account_images().into_iter().map(|id| (Kind::Image, id.to_string()));
        for (kind, id) in snapshots.chain(images) {
            if self.shelf.has(control.store.reader(), kind, &id).await? {
                self.copies.note(kind, &id);
            }
        }
        Ok(())
    }

    async fn tidy(&self, control: &Arc<Control>) -> Result<()> {
        control.remove_stale_copies(self).await.and(self.shelf.collect().await)
    }
}
