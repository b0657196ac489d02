//! A directory of snapshots, each a directory with a manifest and the backend's files.
//!
//! A snapshot is written under a dotted name and renamed when whole, and renamed back before it is
//! deleted, so no crash leaves half of one visible. Guests and later snapshots hold hard links to
//! the files that they need; deleting one therefore waits only for restores that are under way.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use sandlot_core::failpoints;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use crate::host::{blocking, files};
use crate::retry::with_retries;
use crate::{Context, Error, Resources, Result};

pub const FORMAT: u32 = 1;
const MANIFEST: &str = "snapshot.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub backend: String,
    /// The runtime and CPU that made it.
    pub runtime: String,
    pub resources: Resources,
    /// What the agent inside wants to hear first.
    pub token: String,
    /// Made to be started from again and again, so the pool may hold copies.
    pub reusable: bool,
}

/// A snapshot that cannot be deleted while this is held.
pub struct Reading {
    pub dir: PathBuf,
    pub manifest: Manifest,
    _alive: OwnedRwLockReadGuard<bool>,
}

pub struct Snapshots {
    dir: PathBuf,
    /// The flag turns false when the snapshot is deleted.
    published: Mutex<HashMap<String, Arc<RwLock<bool>>>>,
}

impl Snapshots {
    pub fn open(dir: PathBuf) -> Result<Self> {
        fs::create_dir_all(&dir).context("making a directory of snapshots")?;
        let mut published = HashMap::new();
        for entry in fs::read_dir(&dir).context("listing snapshots")? {
            let entry = entry.context("listing snapshots")?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with('.') {
                files::remove_directory(&entry.path()).context("removing an unfinished snapshot")?;
            } else {
                published.insert(name, Arc::new(RwLock::new(true)));
            }
        }
        Ok(Self { dir, published: Mutex::new(published) })
    }

    pub fn names(&self) -> Vec<String> {
        self.published.lock().keys().cloned().collect()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.published.lock().contains_key(name)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub async fn read(&self, name: &str) -> Result<Reading> {
        let missing = || Error::Missing(format!("snapshot {name}"));
        let lock = self.published.lock().get(name).cloned().ok_or_else(missing)?;
        let alive = lock.read_owned().await;
        if !*alive {
            return Err(missing());
        }
        let dir = self.path(name);
        let manifest = fs::read(dir.join(MANIFEST)).context("reading a snapshot's manifest")?;
        match serde_json::from_slice::<Manifest>(&manifest) {
            Ok(manifest) if manifest.format <= FORMAT => Ok(Reading { dir, manifest, _alive: alive }),
            _ => Err(Error::Incompatible(format!("snapshot {name} is damaged, or a newer Sandlot made it"))),
        }
    }

    /// An empty directory, which the caller must publish or discard.
    pub fn draft(&self) -> Result<PathBuf> {
        failpoints::reach("draft snapshot")?;
        let draft = self.hidden_name();
        DirBuilder::new().mode(0o700).create(&draft).context("making a snapshot's directory")?;
        Ok(draft)
    }

    /// Returns the disk space that the snapshot adds.
    pub async fn publish(&self, draft: &Path, name: &str, manifest: &Manifest, durable: bool) -> Result<u64> {
        let manifest = serde_json::to_vec(manifest).context("writing a snapshot's manifest")?;
        let (draft, parent, target) = (draft.to_owned(), self.dir.clone(), self.path(name));
        let publish = move || {
            fs::write(draft.join(MANIFEST), manifest)?;
            let bytes = files::own_bytes(&draft)?;
            if durable {
                files::sync_directory(&draft)?;
            }
            fs::rename(&draft, &target)?;
            if durable && let Err(error) = File::open(parent).and_then(|parent| parent.sync_all()) {
                return fs::rename(&target, &draft).and(Err(error));
            }
            Ok(bytes)
        };
        let bytes = blocking(move || publish().context("publishing a snapshot")).await?;
        self.published.lock().insert(name.to_owned(), Arc::new(RwLock::new(true)));
        Ok(bytes)
    }

    /// Publishes a whole directory that was written elsewhere.
    pub fn import(&self, name: &str, directory: &Path) -> Result<()> {
        let synced = File::open(directory).and_then(|directory| directory.sync_all());
        synced.and_then(|()| fs::rename(directory, self.path(name))).context("taking in a snapshot")?;
        self.published.lock().insert(name.to_owned(), Arc::new(RwLock::new(true)));
        Ok(())
    }

    pub async fn discard(&self, draft: PathBuf) -> Result<()> {
        with_retries(|| {
            let draft = draft.clone();
            blocking(move || {
                failpoints::reach("discard snapshot")?;
                files::remove_directory(&draft).context("removing a snapshot's files")
            })
        })
        .await
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        let Some(lock) = self.published.lock().get(name).cloned() else { return Ok(()) };
        let mut alive = lock.write().await;
        if !*alive {
            return Ok(());
        }
        let hidden = self.hidden_name();
        with_retries(|| async {
            failpoints::reach("withdraw snapshot")?;
            fs::rename(self.path(name), &hidden).context("deleting a snapshot")
        })
        .await?;
        *alive = false;
        self.published.lock().remove(name);
        self.discard(hidden).await
    }

    fn hidden_name(&self) -> PathBuf {
        self.dir.join(format!(".{}", hex::encode(rand::random::<[u8; 8]>())))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    async fn publish(snapshots: &Snapshots, name: &str, format: u32) {
        let resources = Resources { cpus: 1, memory_mib: 128, disk_gib: 1 };
        let manifest = Manifest {
            format,
            backend: "qemu".into(),
            runtime: "10".into(),
            resources,
            token: "t".into(),
            reusable: true,
        };
        snapshots.publish(&snapshots.draft().unwrap(), name, &manifest, true).await.unwrap();
    }

    #[tokio::test]
    async fn only_whole_snapshots_are_there_after_a_crash() {
        let dir = tempfile::tempdir().unwrap();
        let before = Snapshots::open(dir.path().into()).unwrap();
        publish(&before, "whole", FORMAT).await;
        let half = before.draft().unwrap();

        assert_eq!(Snapshots::open(dir.path().into()).unwrap().names(), ["whole"]);
        assert!(!half.exists());
    }

    #[tokio::test]
    async fn deleting_waits_for_a_restore() {
        let dir = tempfile::tempdir().unwrap();
        let snapshots = Snapshots::open(dir.path().into()).unwrap();
        publish(&snapshots, "one", FORMAT).await;
        let reading = snapshots.read("one").await.unwrap();
        let mut deleting = Box::pin(snapshots.delete("one"));

        assert!((&mut deleting).now_or_never().is_none());
        assert!(reading.dir.exists());
        drop(reading);
        deleting.await.unwrap();
        assert!(matches!(snapshots.read("one").await, Err(Error::Missing(_))));
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    }

    #[tokio::test]
    async fn a_newer_format_is_refused_and_kept() {
        let dir = tempfile::tempdir().unwrap();
        let snapshots = Snapshots::open(dir.path().into()).unwrap();
        publish(&snapshots, "future", FORMAT + 1).await;

        assert!(matches!(snapshots.read("future").await, Err(Error::Incompatible(_))));
        assert!(snapshots.path("future").exists());
    }
}
