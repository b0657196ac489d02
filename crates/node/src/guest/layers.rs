//! What image builds need of a guest: the changes that it made to its image, its whole disk, and a step's mounts.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use sandlot_protocol::layers::{
    ApplyLayers, Changes, FillMount, MAX_SCAN_MS, Mark, MountAll, ReadDisk, ReadMount, UnmountAll,
};
pub use sandlot_protocol::layers::{MOUNT_ENTRY, Mount, MountKind};

use super::{Download, Guest, Result};

impl Guest {
    /// Lays an image's top layers over the guest's files. See [`ApplyLayers`] for their form.
    pub async fn apply_layers(&self, archives: Bytes) -> Result<()> {
        self.upload(ApplyLayers {}, futures_util::stream::iter([Ok(archives)])).await.map(drop)
    }

    /// Notes the state of the guest's files, as mark 0. See [`Mark::skips_image`].
    pub async fn mark_files(&self, skips_image: bool) -> Result<()> {
        self.exchange(&Mark { skips_image }, Bytes::new(), Duration::from_millis(MAX_SCAN_MS)).await.map(drop)
    }

    /// Kills every user process, and gives what changed since a mark as a tar layer. That makes the next mark.
    pub async fn changes_since(&self, mark: u32) -> Result<Download> {
        self.download(Changes { since: mark }).await
    }

    /// Kills every user process, and gives the root file system as a tar, without the agent's files and any mounts.
    pub async fn download_disk(&self) -> Result<Download> {
        self.download(ReadDisk {}).await
    }

    /// Brings the files for the mount at `index` of the next [`Self::mount_all`]: a tar of one [`MOUNT_ENTRY`].
    pub async fn fill_mount(&self, index: usize, archive: impl Stream<Item = io::Result<Bytes>>) -> Result<()> {
        self.upload(FillMount { index }, archive).await.map(drop)
    }

    pub async fn mount_all(&self, mounts: Vec<Mount>) -> Result<()> {
        self.call(&MountAll { mounts }).await
    }

    /// Kills every user process, and gives a mount's files as [`Self::fill_mount`] takes them.
    pub async fn download_mount(&self, index: usize) -> Result<Download> {
        self.download(ReadMount { index }).await
    }

    /// Kills every user process, and leaves no trace of the mounts.
    pub async fn unmount_all(&self) -> Result<()> {
        self.exchange(&UnmountAll {}, Bytes::new(), Duration::from_millis(MAX_SCAN_MS)).await.map(drop)
    }
}
