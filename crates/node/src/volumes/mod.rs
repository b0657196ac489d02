//! Volumes: file systems that outlive sandboxes, and that many guests use at once.
//!
//! A volume is an ext4 image that only the host's kernel reads and writes. Guests send file operations, never blocks:
//! gVisor to a process in its slot (`gofer`), and a VM to the daemon (`fuse`). Both work on a [`Tree`].

mod backup;
mod files;
mod fuse;
pub mod gofer;
mod guests;
mod image;
mod journal;
mod tree;

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sandlot_core::KeyedLock;
pub use sandlot_protocol::volumes::RESERVED_PATHS;
use serde::{Deserialize, Serialize};

pub use self::backup::VolumeBackup;
pub use self::files::Draft;
pub(crate) use self::guests::has_mounts;
use self::image::Mounted;
pub use self::tree::Tree;
use crate::disk::DataDisk;
use crate::host::blocking;
use crate::transfer::unless_gone;
use crate::{Context, Error, Result};

/// In the data directory.
pub const DIRECTORY: &str = "volumes";
/// The daemon keeps a volume mounted for this long after its last use, since mounting takes longer than a create.
const KEPT_FOR: Duration = Duration::from_mins(5);

/// A volume at a path of a sandbox. Records and snapshots store it, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// Letters, digits and `_`.
    pub id: String,
    pub name: String,
    pub path: String,
    pub read_only: bool,
}

/// The volumes of one host.
pub struct Volumes {
    dir: PathBuf,
    disk: Arc<DataDisk>,
    /// By id, each with the time of its last use.
    mounted: Mutex<HashMap<String, (Mounted, Instant)>>,
    mounting: KeyedLock,
    /// Held from the check of the disk's room until the space is taken.
    making: tokio::sync::Mutex<()>,
}

impl Volumes {
    pub(crate) fn new(data_dir: &Path, disk: Arc<DataDisk>) -> Arc<Self> {
        let dir = data_dir.join(DIRECTORY);
        Arc::new(Self {
            dir,
            disk,
            mounted: Mutex::default(),
            mounting: KeyedLock::default(),
            making: Default::default(),
        })
    }

    fn path(&self, id: &str) -> PathBuf {
        self.dir.join(id).with_extension(image::EXTENSION)
    }

    pub fn contains(&self, id: &str) -> bool {
        self.path(id).exists()
    }

    /// Takes all of its space from the data disk now. After a failure, call [`Self::remove`].
    pub async fn create(&self, id: &str, bytes: u64) -> Result<()> {
        let _making = self.making.lock().await;
        let available = self.disk.available_bytes();
        if bytes > available {
            let (wanted, available) = (bytes >> 30, available >> 30);
            return Err(Error::AtCapacity(format!(
                "the volume needs {wanted} GiB, and the host's data disk has room for {available} GiB"
            )));
        }
        let (dir, path) = (self.dir.clone(), self.path(id));
        let mounted = blocking(move || {
            DirBuilder::new().recursive(true).mode(0o700).create(dir).context("making the directory of volumes")?;
            image::create(&path, bytes)
        });
        let mounted = mounted.await?;
        self.mounted.lock().insert(id.to_owned(), (mounted, Instant::now()));
        Ok(())
    }

    /// An unknown id is no error.
    pub async fn remove(&self, id: &str) -> Result<()> {
        let _mounting = self.mounting.lock(id).await;
        let (mounted, path) = (self.mounted.lock().remove(id), self.path(id));
        blocking(move || {
            drop(mounted);
            [path.with_extension(backup::MARK_EXTENSION), path]
                .iter()
                .try_for_each(|path| unless_gone(fs::remove_file(path)).map(drop))
                .context("removing a volume")
        })
        .await
    }

    /// The kernel refuses every change through a tree that is `read_only`.
    pub async fn open(&self, id: &str, read_only: bool) -> Result<Arc<Tree>> {
        let _mounting = self.mounting.lock(id).await;
        let known = self.mounted.lock().get(id).map(|(mounted, _)| mounted.clone());
        let path = self.path(id);
        let mounted = match known {
            Some(mounted) => mounted,
            None if !path.exists() => return Err(Error::Missing(format!("on this host, volume {id}"))),
            None => blocking(move || image::mount(&path)).await?,
        };
        self.mounted.lock().insert(id.to_owned(), (mounted.clone(), Instant::now()));
        Ok(if read_only { mounted.read_only } else { mounted.writable })
    }

    /// Lets go of the volumes that are not in use, and thaws any that a killed backup left frozen.
    pub async fn clean_up(&self) -> Result<()> {
        let unused: Vec<_> = self.mounted.lock().extract_if(|_, (_, used)| used.elapsed() > KEPT_FOR).collect();
        let dir = self.dir.clone();
        blocking(move || {
            // An unmount writes out the file system's caches.
            drop(unused);
            backup::thaw_abandoned(&dir)
        })
        .await
    }
}
