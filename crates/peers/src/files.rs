//! Where files are kept so that whichever server needs one can get it: the data directory, or a cluster's bucket.

use std::fs::File;

use async_trait::async_trait;
use bytes::Bytes;
use sandlot_api::{AccountId, ExecutionId, SandboxId};
use sandlot_core::clock::Millis;
use sandlot_core::{Result, ids};
use sandlot_image::{Image, ImageId};
use sandlot_node::SnapshotId;
use sandlot_store::Transaction;
use tempfile::TempPath;

/// Snapshots and images. Once one is *shared*, what a node has of it is only a copy.
#[async_trait]
pub trait Copies: Send + Sync {
    /// Whether a snapshot or image that has a record can be fetched when this host lacks it.
    fn can_fetch(&self) -> bool;

    /// Call it before storing the record that needs the snapshot.
    async fn share_snapshot(&self, id: &SnapshotId) -> Result<()>;

    async fn is_shared(&self, id: &SnapshotId) -> Result<bool>;

    /// Brings the snapshot to this host. If there is no such snapshot, the start that follows says so.
    async fn fetch_snapshot(&self, id: &SnapshotId) -> Result<()>;

    /// Stops sharing a snapshot unless a record still needs it. Returns whether this host's own files may go.
    async fn unshare_snapshot(&self, id: &SnapshotId) -> bool;

    /// Call it before storing the image's record.
    async fn share_image(&self, image: &Image) -> Result<()>;

    /// Keeps a shared image until the transaction ends. Returns false if it has been removed already.
    async fn hold_image(&self, transaction: &mut Transaction, id: &ImageId) -> Result<bool>;

    /// An account's image, on this host. A fetch goes on if its caller leaves.
    async fn fetch_image(&self, id: &ImageId) -> Result<Image>;

    /// Stops sharing an image whose record is gone.
    async fn unshare_image(&self, id: &ImageId) -> Result<()>;

    /// Offers a built-in image to the other nodes. `recipe` is a digest of what it was built from.
    async fn share_built_in(&self, recipe: &str, image: &Image) -> Result<()>;

    /// Brings what another node has built from this recipe into this host's cache.
    async fn fetch_built_in(&self, recipe: &str) -> Result<Option<Image>>;
}

/// The kept output of commands. Only ids that the server made are used as names.
#[async_trait]
pub trait Outputs: Send + Sync {
    async fn write(&self, id: &ExecutionId, bytes: Vec<u8>) -> Result<()>;

    async fn read(&self, id: &ExecutionId) -> Result<Option<Bytes>>;

    /// One that is not there is no error.
    async fn remove(&self, ids: &[String]) -> Result<()>;
}

/// The archives that go into and come out of local sandboxes.
#[async_trait]
pub trait Archives: Send + Sync {
    /// Replaces the archive of this name with `file`, which is on the data disk.
    async fn keep(&self, file: TempPath, name: &ArchiveName) -> Result<()>;

    async fn open(&self, name: &ArchiveName) -> Result<Option<File>>;

    /// Changes when the archive is replaced. `None` if there is none.
    async fn version(&self, name: &ArchiveName) -> Result<Option<String>>;

    async fn remove(&self, name: &ArchiveName) -> Result<()>;

    /// How many archives these directories hold together, and their size.
    async fn measure(&self, kind: FileKind, directories: &[&str]) -> Result<(usize, u64)>;

    /// Gives a fork its parent's uploads, without copying their contents.
    async fn copy_uploads(&self, parent: &SandboxId, child: &SandboxId) -> Result<()>;

    async fn remove_uploads(&self, sandbox: &SandboxId) -> Result<()>;
}

/// What a directory of files holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileKind {
    Snapshot,
    Image,
    /// A directory for each local sandbox, kept until that ends.
    Upload,
    /// A directory for each account. Each file is kept until the time in its name, so it outlives its sandbox.
    Download,
    /// Benchmarks' data, in one directory with no name, kept until an admin removes it.
    Import,
}

impl FileKind {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot",
            Self::Image => "image",
            Self::Upload => "upload",
            Self::Download => "download",
            Self::Import => "import",
        }
    }
}

pub struct ArchiveName {
    pub(crate) kind: FileKind,
    pub(crate) directory: String,
    pub(crate) file: String,
}

impl ArchiveName {
    pub fn import(benchmark: &str) -> Self {
        Self { kind: FileKind::Import, directory: String::new(), file: format!("{benchmark}.tar.gz") }
    }

    pub fn upload(sandbox: &SandboxId, file: &str) -> Self {
        Self { kind: FileKind::Upload, directory: sandbox.to_string(), file: file.to_owned() }
    }

    /// `file` comes from [`Self::new_download_file`].
    pub fn download(account: &AccountId, file: &str) -> Self {
        Self { kind: FileKind::Download, directory: account.to_string(), file: file.to_owned() }
    }

    pub fn new_download_file(kept_until: Millis) -> String {
        ids::random(&format!("{kept_until}-"))
    }
}
