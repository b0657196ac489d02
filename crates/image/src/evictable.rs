//! Built-in images that are one of many, such as those for sets of MCP servers, and so may be evicted.
//!
//! Each has an empty file `images/evictable/ID` in the cache directory, whose time says when the image was last
//! used. Servers share that directory, so whoever is about to start from an image locks its file.

use std::cmp::Reverse;
use std::fs::{self, File, TryLockError};
use std::path::PathBuf;
use std::time::SystemTime;

use crate::error::Context;
use crate::{ImageId, Result, Scope, Store, files};

/// Keeps an image from being evicted, until dropped.
pub struct ImageLease {
    _lock: File,
}

impl Store {
    fn evictable(&self) -> PathBuf {
        self.directory(&Scope::BuiltIn).join("evictable")
    }

    /// Marks a built-in image as evictable and as just used. `None` if it has been evicted already.
    pub async fn lease(&self, id: &ImageId) -> Result<Option<ImageLease>> {
        let (store, id) = (self.clone(), id.clone());
        files::blocking(move || {
            let path = store.evictable().join(id.as_str());
            let open = || {
                fs::create_dir_all(store.evictable())?;
                let file = File::options().create(true).append(true).open(&path)?;
                file.lock_shared()?;
                file.set_modified(SystemTime::now()).map(|()| file)
            };
            let lock = open().context(format!("locking {}", path.display()))?;
            Ok(store.get(&id).is_ok().then_some(ImageLease { _lock: lock }))
        })
        .await
    }

    /// Removes the longest unused until the rest take at most `most_bytes`, but none that is leased or `in_use`.
    /// Returns whether it removed any.
    pub async fn evict(&self, most_bytes: u64, in_use: &[ImageId]) -> Result<bool> {
        let entries = fs::read_dir(self.evictable()).into_iter().flatten().flatten();
        let mut by_use: Vec<(SystemTime, ImageId)> = entries
            .filter_map(|entry| {
                Some((entry.metadata().ok()?.modified().ok()?, entry.file_name().to_str()?.parse().ok()?))
            })
            .collect();
        by_use.sort_by_key(|(used_at, _)| Reverse(*used_at));
        let (images, mut newer_bytes, mut has_removed) = (self.directory(&Scope::BuiltIn), 0, false);
        for (_, id) in by_use {
            newer_bytes += self.get(&id).map_or(0, |image| image.bytes);
            if newer_bytes <= most_bytes || in_use.contains(&id) {
                continue;
            }
            let path = self.evictable().join(id.as_str());
            // Another server may just have evicted it.
            let Ok(lock) = File::open(&path) else { continue };
            match lock.try_lock() {
                Ok(()) => files::discard(images.join(id.as_str()), &images).await?,
                Err(TryLockError::WouldBlock) => continue,
                Err(TryLockError::Error(cause)) => return Err(cause).context(format!("locking {}", path.display())),
            }
            // A file that stays counts for nothing.
            let _ = fs::remove_file(path);
            has_removed = true;
        }
        Ok(has_removed)
    }
}
