//! Files that every node can get: their names in the database, their contents in the object store.
//!
//! A folder's rows are written in one commit after its objects, so it is there whole or not at all.
//! It is put before the record that needs it, and one that no record needs is collected.

mod bucket;
mod objects;
mod packing;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use futures_util::future::try_join_all;
use tempfile::TempDir;

pub(crate) use self::bucket::{Bucket, parse_location};
use self::objects::Objects;
use super::NodeSettings;
use crate::clock::{Millis, SECOND};
use crate::store::{self, Executor, FromRow, Row, Store};
use crate::{Error, Result};

/// The time that a folder's record has to follow it.
const GRACE: Millis = 600 * SECOND;
/// Whether a record needs the row `f` of `shelf_files`.
const IS_NEEDED: &str = "CASE f.kind
    WHEN 'snapshot' THEN EXISTS (SELECT 1 FROM snapshots WHERE id = f.folder)
        OR EXISTS (SELECT 1 FROM sandboxes WHERE pause_snapshot_id = f.folder AND end_reason IS NULL)
    WHEN 'image' THEN EXISTS (SELECT 1 FROM images WHERE id = f.folder)
    WHEN 'upload' THEN EXISTS (SELECT 1 FROM sandboxes WHERE id = f.folder AND end_reason IS NULL)
    WHEN 'download' THEN CAST(split_part(f.name, '-', 1) AS BIGINT) > now_ms()
    ELSE TRUE END";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Snapshot,
    Image,
    /// A folder for each local sandbox.
    Upload,
    /// A folder for each account.
    Download,
    /// One folder, with no name.
    Import,
}

impl Kind {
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

pub(crate) struct Entry {
    pub name: String,
    pub bytes: u64,
    /// Changes with the contents.
    pub key: Option<String>,
    digest: Option<String>,
    link_target: Option<String>,
    mode: u32,
    is_common: bool,
}

impl FromRow for Entry {
    fn from_row(row: &Row) -> sqlx::Result<Self> {
        Ok(Self {
            name: row.try_get("name")?,
            bytes: row.try_get("bytes").map(i64::cast_unsigned)?,
            key: row.try_get("object_key")?,
            digest: row.try_get("digest")?,
            link_target: row.try_get("link_target")?,
            mode: row.try_get::<i64, _>("mode")? as u32,
            is_common: row.try_get("is_common")?,
        })
    }
}

fn disk_failed(cause: io::Error) -> Error {
    sandlot_node::Error::host("moving files between nodes", cause).into()
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|panic| Err(io::Error::other(panic))).map_err(disk_failed)
}

pub(crate) struct Shelf {
    objects: Objects,
    store: Store,
    node: String,
}

impl Shelf {
    pub(super) fn open(settings: &NodeSettings, data_dir: &Path, store: Store) -> Result<Self> {
        let bucket = Bucket::open(&settings.object_store)?;
        let objects = Objects::open(bucket, store.clone(), data_dir.join("shelf"))?;
        Ok(Self { objects, store, node: settings.name.clone() })
    }

    /// For small objects whose own records say when they go.
    pub(crate) fn bucket(&self) -> &Bucket {
        &self.objects.bucket
    }

    pub(crate) async fn list(&self, kind: Kind, folder: &str) -> Result<Vec<Entry>> {
        let entries = store::query_as(
            "SELECT f.*, o.digest FROM shelf_files f LEFT JOIN shelf_objects o ON o.key = f.object_key
             WHERE f.kind = $1 AND f.folder = $2",
        );
        Ok(entries.bind(kind.as_str()).bind(folder).fetch_all(self.store.reader()).await?)
    }

    pub(crate) async fn bytes_of(&self, kind: Kind, folders: &[&str]) -> Result<u64> {
        let bytes = store::query_scalar(
            "SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM shelf_files
             WHERE kind = $1 AND folder = ANY(string_to_array($2, ' '))",
        );
        let bytes = bytes.bind(kind.as_str()).bind(folders.join(" ")).fetch_one(self.store.reader());
        Ok(bytes.await.map(i64::cast_unsigned)?)
    }

    pub(crate) async fn find(&self, kind: Kind, folder: &str, name: &str) -> Result<Option<Entry>> {
        Ok(self.list(kind, folder).await?.into_iter().find(|entry| entry.name == name))
    }

    pub(crate) async fn has(&self, executor: impl Executor<'_>, kind: Kind, folder: &str) -> Result<bool> {
        let found = store::query("SELECT 1 FROM shelf_files WHERE kind = $1 AND folder = $2 LIMIT 1");
        Ok(found.bind(kind.as_str()).bind(folder).fetch_optional(executor).await?.is_some())
    }

    /// Gives a folder its grace anew, and tells whether it is there.
    pub(super) async fn renew(&self, kind: Kind, folder: &str) -> Result<bool> {
        let renew = store::query("UPDATE shelf_files SET put_at = now_ms() WHERE kind = $1 AND folder = $2");
        Ok(renew.bind(kind.as_str()).bind(folder).execute(self.store.writer()).await?.rows_affected() > 0)
    }

    /// `dir` holds only files and links, which never change.
    pub(super) async fn put_folder(&self, kind: Kind, folder: &str, dir: &Path, runtime: &str) -> Result<()> {
        let paths = fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let paths: Vec<_> = paths.map_err(disk_failed)?;
        let entries = try_join_all(paths.iter().map(|path| self.send(path, kind))).await?;
        self.record(kind, folder, &entries, runtime).await
    }

    /// Replaces the file of its name.
    pub(crate) async fn put_file(&self, kind: Kind, folder: &str, name: &str, path: &Path) -> Result<()> {
        self.record(kind, folder, &[Entry { name: name.to_owned(), ..self.send(path, kind).await? }], "").await
    }

    async fn send(&self, path: &Path, kind: Kind) -> Result<Entry> {
        let metadata = path.symlink_metadata().map_err(disk_failed)?;
        // An image becomes part of snapshots.
        let is_common = kind == Kind::Image || kind == Kind::Snapshot && metadata.nlink() > 1;
        let (key, link_target) = match fs::read_link(path) {
            Ok(target) => (None, Some(target.to_string_lossy().into_owned())),
            Err(_) => (Some(self.objects.put(path, is_common).await?), None),
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Entry {
            name,
            bytes: metadata.len(),
            key,
            digest: None,
            link_target,
            mode: metadata.mode() & 0o777,
            is_common,
        })
    }

    async fn record(&self, kind: Kind, folder: &str, entries: &[Entry], runtime: &str) -> Result<()> {
        let mut transaction = self.store.begin().await?;
        for entry in entries {
            // What only this file has goes as soon as the file does.
            let settle = store::query(
                "UPDATE shelf_objects SET kept_until = CASE WHEN $2 THEN kept_until ELSE 0 END
                 WHERE key = $1 AND digest IS NOT NULL",
            )
            .bind(&entry.key)
            .bind(entry.is_common);
            if entry.key.is_some() && settle.execute(&mut transaction).await?.rows_affected() == 0 {
                return Err(Error::unavailable(
                    "a file was removed from the object store as it was put there: try again",
                ));
            }
            store::query(
                "INSERT INTO shelf_files VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, now_ms())
                 ON CONFLICT (kind, folder, name) DO UPDATE SET object_key = $4, bytes = $7, put_at = now_ms()",
            )
            .bind(kind.as_str())
            .bind(folder)
            .bind(&entry.name)
            .bind(&entry.key)
            .bind(&entry.link_target)
            .bind(entry.mode)
            .bind(entry.bytes.cast_signed())
            .bind(entry.is_common)
            .bind(&self.node)
            .bind(runtime)
            .execute(&mut transaction)
            .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// The caller renames the folder into place.
    pub(super) async fn get_folder(&self, kind: Kind, folder: &str) -> Result<Option<TempDir>> {
        let entries = self.list(kind, folder).await?;
        if entries.is_empty() { Ok(None) } else { self.receive(&entries).await.map(Some) }
    }

    /// A copy that is gone once it is closed.
    pub(crate) async fn get_file(&self, entry: Entry) -> Result<fs::File> {
        let scratch = self.receive(std::slice::from_ref(&entry)).await?;
        fs::File::open(scratch.path().join(entry.name)).map_err(disk_failed)
    }

    async fn receive(&self, entries: &[Entry]) -> Result<TempDir> {
        let scratch = self.objects.scratch()?;
        for entry in entries {
            let to = scratch.path().join(&entry.name);
            match (&entry.key, &entry.digest, &entry.link_target) {
                (Some(key), Some(digest), _) => self.objects.get(key, digest, entry.mode, entry.is_common, &to).await,
                (.., Some(target)) => std::os::unix::fs::symlink(target, to).map_err(disk_failed),
                _ => Err(Error::internal("fetching a file", format!("{} has no object", entry.name))),
            }?;
        }
        Ok(scratch)
    }

    /// Gives `to` the files of `from`, without copying their contents.
    pub(crate) async fn duplicate(&self, kind: Kind, from: &str, to: &str) -> Result<()> {
        let copy = store::query(
            "INSERT INTO shelf_files
             SELECT kind, $3, name, object_key, link_target, mode, bytes, is_common, node, runtime, now_ms()
             FROM shelf_files WHERE kind = $1 AND folder = $2",
        );
        Ok(copy.bind(kind.as_str()).bind(from).bind(to).execute(self.store.writer()).await.map(drop)?)
    }

    pub(crate) async fn remove_file(&self, kind: Kind, folder: &str, name: &str) -> Result<()> {
        let remove = store::query("DELETE FROM shelf_files WHERE kind = $1 AND folder = $2 AND name = $3");
        Ok(remove.bind(kind.as_str()).bind(folder).bind(name).execute(self.store.writer()).await.map(drop)?)
    }

    /// Removes a folder unless a record needs it. Tells whether it stays.
    pub(crate) async fn withdraw(&self, kind: Kind, folder: &str) -> Result<bool> {
        if !self.has(self.store.reader(), kind, folder).await? {
            return Ok(false);
        }
        let mut remove =
            store::query("WITH gone AS (DELETE FROM shelf_files f WHERE kind = $1 AND folder = $2 AND NOT ");
        // No later snapshot can want a removed image, and its account no longer pays for it.
        remove.push(IS_NEEDED).push(
            " RETURNING object_key),
             ended AS (UPDATE shelf_objects SET kept_until = 0 WHERE $1 = 'image' AND key IN (SELECT * FROM gone))
             SELECT 1 FROM gone LIMIT 1",
        );
        Ok(remove.bind(kind.as_str()).bind(folder).fetch_optional(self.store.writer()).await?.is_none())
    }

    pub(super) async fn collect(&self) -> Result<()> {
        // Looked for outside the writers' turn, since this reads every row.
        let mut unneeded =
            store::query_as("SELECT DISTINCT kind, folder FROM shelf_files f WHERE put_at < now_ms() - $1 AND NOT ");
        unneeded.push(IS_NEEDED);
        let unneeded: Vec<(String, String)> = unneeded.bind(GRACE).fetch_all(self.store.reader()).await?;
        for (kind, folder) in unneeded {
            let mut remove = store::query(
                "DELETE FROM shelf_files f WHERE kind = $1 AND folder = $2 AND put_at < now_ms() - $3 AND NOT ",
            );
            remove.push(IS_NEEDED);
            remove.bind(kind).bind(folder).bind(GRACE).execute(self.store.writer()).await?;
        }
        self.objects.collect().await?;
        self.objects.drop_links().await
    }
}
