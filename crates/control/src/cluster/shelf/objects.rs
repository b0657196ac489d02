//! The contents of the shelf's files, as objects in the bucket.
//!
//! A *common* file is one with other hard links, such as the image and runtime in every snapshot. It
//! is sent once for the cluster and fetched once for a node, which keeps a link to it in `shelf/`.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::sync::Semaphore;

use super::bucket::Bucket;
use super::{blocking, disk_failed, packing};
use crate::cluster::lock;
use crate::store::{self, Store};
use crate::turns::Turns;
use crate::{Result, clock, ids};

const FOLDER: &str = "objects";
/// How long a common file that nothing needs is kept for the next snapshot, and the longest that an upload may take.
pub(super) const LINGER: Duration = Duration::from_hours(6);
const CONCURRENT_TRANSFERS: usize = 4;
const REMOVED_AT_ONCE: i64 = 500;

/// Tells a file that never changes from every other, without reading it.
fn identity(file: &Metadata) -> String {
    format!("{} {} {} {}.{}", file.dev(), file.ino(), file.len(), file.mtime(), file.mtime_nsec())
}

pub(super) struct Objects {
    pub(super) bucket: Bucket,
    store: Store,
    dir: PathBuf,
    /// The digest and last use of each common file, by its identity.
    common: Mutex<HashMap<String, (String, Instant)>>,
    turns: Turns,
    transfers: Semaphore,
}

impl Objects {
    pub(super) fn open(bucket: Bucket, store: Store, dir: PathBuf) -> Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir).map_err(disk_failed)?;
        let mut common = HashMap::new();
        for entry in fs::read_dir(&dir).map_err(disk_failed)?.flatten() {
            let metadata = entry.metadata().map_err(disk_failed)?;
            if metadata.is_dir() {
                fs::remove_dir_all(entry.path()).map_err(disk_failed)?;
            } else {
                common.insert(identity(&metadata), (entry.file_name().to_string_lossy().into_owned(), Instant::now()));
            }
        }
        let transfers = Semaphore::new(CONCURRENT_TRANSFERS);
        Ok(Self { bucket, store, dir, common: Mutex::new(common), turns: Turns::default(), transfers })
    }

    /// An empty folder on the data disk. After a crash, the next start removes it.
    pub(super) fn scratch(&self) -> Result<TempDir> {
        tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(&self.dir)
            .map_err(disk_failed)
    }

    /// Returns the object's key.
    pub(super) async fn put(&self, path: &Path, is_common: bool) -> Result<String> {
        let file = File::open(path).map_err(disk_failed)?;
        if !is_common {
            return self.upload(file).await;
        }
        let identity = identity(&file.metadata().map_err(disk_failed)?);
        let _turn = self.turns.take(&identity).await;
        let known = lock(&self.common).get(&identity).map(|(digest, _)| digest.clone());
        let digest = match known {
            Some(digest) => digest,
            None => {
                let file = file.try_clone().map_err(disk_failed)?;
                blocking(move || packing::digest(&file)).await?
            }
        };
        self.keep(path, &digest)?;
        let keep =
            store::query_scalar("UPDATE shelf_objects SET kept_until = now_ms() + $2 WHERE digest = $1 RETURNING key");
        match keep.bind(&digest).bind(clock::millis(LINGER)).fetch_all(self.store.writer()).await?.pop() {
            Some(key) => Ok(key),
            None => self.upload(file).await,
        }
    }

    async fn upload(&self, file: File) -> Result<String> {
        let (_permit, key) = (self.transfers.acquire().await, ids::ordered::<String>(""));
        let intend = store::query("INSERT INTO shelf_objects (key, kept_until) VALUES ($1, now_ms() + $2)");
        intend.bind(&key).bind(clock::millis(LINGER)).execute(self.store.writer()).await?;
        let digest = self.bucket.upload(FOLDER, &key, file).await?;
        let finish = store::query("UPDATE shelf_objects SET digest = $2 WHERE key = $1").bind(&key).bind(digest);
        finish.execute(self.store.writer()).await?;
        Ok(key)
    }

    pub(super) async fn get(&self, key: &str, digest: &str, mode: u32, is_common: bool, to: &Path) -> Result<()> {
        let _turn = self.turns.take(digest).await;
        if !is_common || fs::hard_link(self.dir.join(digest), to).is_err() {
            let (_permit, file) = (self.transfers.acquire().await, File::create_new(to).map_err(disk_failed)?);
            file.set_permissions(PermissionsExt::from_mode(mode)).map_err(disk_failed)?;
            self.bucket.download(FOLDER, key, digest, file).await?;
        }
        if is_common { self.keep(to, digest) } else { Ok(()) }
    }

    fn keep(&self, path: &Path, digest: &str) -> Result<()> {
        // It fails if the link is there already. Without it, the file is only fetched again.
        let _ = fs::hard_link(path, self.dir.join(digest));
        let identity = identity(&path.metadata().map_err(disk_failed)?);
        lock(&self.common).insert(identity, (digest.to_owned(), Instant::now()));
        Ok(())
    }

    /// Removes this node's links to what has left the shelf, or has gone unused.
    pub(super) async fn drop_links(&self) -> Result<()> {
        let known: Vec<_> = lock(&self.common).values().map(|(digest, _)| digest.clone()).collect();
        let gone =
            store::query_scalar("SELECT unnest(string_to_array($1, ' ')) EXCEPT SELECT digest FROM shelf_objects");
        let gone: Vec<String> = gone.bind(known.join(" ")).fetch_all(self.store.reader()).await?;
        for (_, (digest, _)) in
            lock(&self.common).extract_if(|_, (digest, used)| used.elapsed() > LINGER || gone.contains(digest))
        {
            let _ = fs::remove_file(self.dir.join(digest));
        }
        Ok(())
    }

    /// Removes the objects that no file refers to.
    pub(super) async fn collect(&self) -> Result<()> {
        loop {
            // Without its digest, no new file can come to refer to it.
            let condemn = store::query_scalar(
                "UPDATE shelf_objects SET digest = NULL WHERE key IN (
                     SELECT key FROM shelf_objects WHERE kept_until < now_ms()
                     AND NOT EXISTS (SELECT 1 FROM shelf_files WHERE object_key = key) LIMIT $1
                 ) RETURNING key",
            );
            let keys: Vec<String> = condemn.bind(REMOVED_AT_ONCE).fetch_all(self.store.writer()).await?;
            if keys.is_empty() {
                return Ok(());
            }
            self.bucket.delete(FOLDER, &keys).await?;
            let forget = store::query("DELETE FROM shelf_objects WHERE key = ANY(string_to_array($1, ' '))");
            forget.bind(keys.join(" ")).execute(self.store.writer()).await?;
        }
    }
}
