//! The contents of shared files, as objects in the bucket and rows of `shelf_objects`.
//!
//! A *common* file, such as the image in every snapshot, is sent once for the cluster and fetched once for a node.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandlot_core::{Error, KeyedLock, Result, clock, ids};
use sandlot_node::host::blocking;
use sandlot_node::transfer::{self, Outgoing, Staging};
use sandlot_store::{self as store, Store, Transaction};
use tokio::sync::Semaphore;

use super::bucket::Bucket;

const PREFIX: &str = "objects";
/// How long a common file that nothing needs is kept for the next snapshot, and the longest that an upload may take.
const LINGER: Duration = Duration::from_hours(6);
const CONCURRENT_TRANSFERS: usize = 4;
const REMOVED_AT_ONCE: i64 = 500;
/// Any number of transactions may add files at once. One that removes objects runs alone, and so sees all that is needed.
const LOCK: &str = "shared files";

pub(super) async fn keep_from_removal(transaction: &mut Transaction) -> Result<()> {
    transaction.lock_shared(LOCK, "").await
}

pub(super) async fn begin_adding(store: &Store) -> Result<Transaction> {
    let mut transaction = store.begin().await?;
    keep_from_removal(&mut transaction).await?;
    Ok(transaction)
}

pub(super) async fn begin_removing(store: &Store) -> Result<Transaction> {
    let mut transaction = store.begin().await?;
    transaction.lock(LOCK, "").await?;
    Ok(transaction)
}

pub(super) fn disk_failed(cause: io::Error) -> Error {
    sandlot_node::Error::host("moving files between nodes", cause).into()
}

pub(super) struct Objects {
    pub bucket: Bucket,
    pub staging: Staging,
    store: Store,
    /// By identity while a common file is sent, and by digest while any is fetched.
    locks: KeyedLock,
    transfers: Semaphore,
}

impl Objects {
    pub fn open(bucket: Bucket, store: Store, staging: PathBuf) -> Result<Self> {
        let (staging, transfers) = (Staging::open(staging).map_err(disk_failed)?, Semaphore::new(CONCURRENT_TRANSFERS));
        Ok(Self { bucket, staging, store, locks: KeyedLock::default(), transfers })
    }

    /// Returns the object's key.
    pub async fn put(&self, outgoing: &Outgoing, is_common: bool) -> Result<String> {
        let file = File::open(&outgoing.path).map_err(disk_failed)?;
        if !is_common {
            return self.upload(file).await;
        }
        let _lock = self.locks.lock(&outgoing.identity).await;
        let digest = match self.staging.known_digest(outgoing) {
            Some(digest) => digest,
            None => {
                let file = file.try_clone().map_err(disk_failed)?;
                blocking(move || Ok(transfer::digest(&file))).await?.map_err(disk_failed)?
            }
        };
        self.staging.keep_common(&outgoing.path, &digest).map_err(disk_failed)?;
        let mut transaction = begin_adding(&self.store).await?;
        let keep =
            store::query_scalar("UPDATE shelf_objects SET kept_until = now_ms() + $2 WHERE digest = $1 RETURNING key");
        let known = keep.bind(&digest).bind(clock::millis(LINGER)).fetch_all(&mut transaction).await?.pop();
        transaction.commit().await?;
        match known {
            Some(key) => Ok(key),
            None => self.upload(file).await,
        }
    }

    /// The row comes before the object, so that no object is ever unknown to the database.
    async fn upload(&self, file: File) -> Result<String> {
        let (_permit, key) = (self.transfers.acquire().await, ids::ordered::<String>(""));
        let insert = store::query("INSERT INTO shelf_objects (key, kept_until) VALUES ($1, now_ms() + $2)");
        insert.bind(&key).bind(clock::millis(LINGER)).execute(self.store.writer()).await?;
        let digest = self.bucket.upload(PREFIX, &key, file).await?;
        let finish = store::query("UPDATE shelf_objects SET digest = $2 WHERE key = $1").bind(&key).bind(digest);
        finish.execute(self.store.writer()).await?;
        Ok(key)
    }

    /// For a file that is being recorded. An object that only this file has will go as soon as the file does.
    pub async fn refer_to(&self, transaction: &mut Transaction, key: &str, is_common: bool) -> Result<()> {
        let update = store::query(
            "UPDATE shelf_objects SET kept_until = CASE WHEN $2 THEN kept_until ELSE 0 END
             WHERE key = $1 AND digest IS NOT NULL",
        );
        match update.bind(key).bind(is_common).execute(transaction).await?.rows_affected() {
            0 => Err(Error::unavailable("a file was removed from the object store as it was put there: try again")),
            _ => Ok(()),
        }
    }

    pub async fn get(&self, key: &str, digest: &str, mode: u32, is_common: bool, to: &Path) -> Result<()> {
        let _lock = self.locks.lock(digest).await;
        if !is_common || !self.staging.link_common(to, digest) {
            let _permit = self.transfers.acquire().await;
            self.bucket.download(PREFIX, key, digest, self.staging.create_file(to, mode).map_err(disk_failed)?).await?;
        }
        if is_common { self.staging.keep_common(to, digest).map_err(disk_failed) } else { Ok(()) }
    }

    /// Removes this node's links to what has left the bucket, or has gone unused.
    pub async fn drop_links(&self) -> Result<()> {
        let gone =
            store::query_scalar("SELECT unnest(string_to_array($1, ' ')) EXCEPT SELECT digest FROM shelf_objects");
        let gone = gone.bind(self.staging.common_digests().join(" ")).fetch_all(self.store.reader()).await?;
        self.staging.drop_common(&gone, LINGER);
        Ok(())
    }

    /// Removes the objects that no file refers to.
    pub async fn collect_garbage(&self) -> Result<()> {
        loop {
            // Without its digest, no new file can come to refer to it.
            let mark = store::query_scalar(
                "UPDATE shelf_objects SET digest = NULL WHERE key IN (
                     SELECT key FROM shelf_objects WHERE kept_until < now_ms()
                     AND NOT EXISTS (SELECT 1 FROM shelf_files WHERE object_key = key) LIMIT $1
                 ) RETURNING key",
            );
            let mut transaction = begin_removing(&self.store).await?;
            let keys: Vec<String> = mark.bind(REMOVED_AT_ONCE).fetch_all(&mut transaction).await?;
            transaction.commit().await?;
            if keys.is_empty() {
                return Ok(());
            }
            self.bucket.delete(PREFIX, &keys).await?;
            let delete = store::query("DELETE FROM shelf_objects WHERE key = ANY(string_to_array($1, ' '))");
            delete.bind(keys.join(" ")).execute(self.store.writer()).await?;
        }
    }
}
