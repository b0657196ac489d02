//! Files that every node can get: their names in the table `shelf_files`, and their contents in the bucket.
//!
//! A directory's rows are written in one commit after its objects, so it is there whole or not at all. It is put
//! before the record that needs it, and one that no record needs is collected as garbage.

use std::fs::File;
use std::path::Path;

use futures_util::future::try_join_all;
use sandlot_core::clock::{Millis, SECOND};
use sandlot_core::{Error, Result};
use sandlot_image::{Image, ImageId, METADATA_FILE};
use sandlot_node::transfer::Outgoing;
use sandlot_store::{self as store, Executor, FromRow, Row, Store, Transaction};
use tempfile::TempDir;

use super::NodeSettings;
use super::bucket::Bucket;
use super::objects::{Objects, begin_adding, begin_removing, disk_failed, keep_from_removal};
use crate::{ArchiveName, FileKind};

/// How long a directory is kept for the record that is about to need it.
const GRACE: Millis = 600 * SECOND;
/// Whether a record needs the row `f` of `shelf_files`.
const IS_NEEDED: &str = "CASE f.kind
    WHEN 'snapshot' THEN EXISTS (SELECT 1 FROM snapshots WHERE id = f.folder)
        OR EXISTS (SELECT 1 FROM templates WHERE id = f.folder)
        OR EXISTS (SELECT 1 FROM sandboxes WHERE pause_snapshot_id = f.folder AND end_reason IS NULL)
    WHEN 'image' THEN EXISTS (SELECT 1 FROM images WHERE id = f.folder)
        OR EXISTS (SELECT 1 FROM built_in_images WHERE image_id = f.folder)
    WHEN 'upload' THEN EXISTS (SELECT 1 FROM sandboxes WHERE id = f.folder AND end_reason IS NULL)
    WHEN 'download' THEN CAST(split_part(f.name, '-', 1) AS BIGINT) > now_ms()
    ELSE TRUE END";

pub(super) struct Entry {
    name: String,
    bytes: u64,
    /// Changes with the contents.
    pub key: Option<String>,
    digest: Option<String>,
    link_target: Option<String>,
    mode: u32,
    is_common: bool,
}

impl FromRow for Entry {
    fn from_row(row: &Row) -> Result<Self> {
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

/// The node that took a snapshot.
#[derive(Clone, Debug)]
pub struct Maker {
    pub node: String,
    pub runtime: String,
}

pub async fn maker_of(store: &Store, snapshot: &str) -> Result<Option<Maker>> {
    let query =
        store::query_as("SELECT node, runtime FROM shelf_files WHERE kind = 'snapshot' AND folder = $1 LIMIT 1");
    let found = query.bind(snapshot).fetch_optional(store.reader()).await?;
    Ok(found.map(|(node, runtime)| Maker { node, runtime }))
}

/// Those of the snapshots that are in the bucket.
pub async fn shared_among(transaction: &mut Transaction, snapshots: &[&str]) -> Result<Vec<String>> {
    let query = store::query_scalar(
        "SELECT DISTINCT folder FROM shelf_files WHERE kind = 'snapshot' AND folder = ANY(string_to_array($1, ' '))",
    );
    query.bind(snapshots.join(" ")).fetch_all(transaction).await
}

async fn has(executor: impl Executor<'_>, kind: FileKind, directory: &str) -> Result<bool> {
    let found = store::query("SELECT 1 FROM shelf_files WHERE kind = $1 AND folder = $2 LIMIT 1");
    Ok(found.bind(kind.as_str()).bind(directory).fetch_optional(executor).await?.is_some())
}

pub(super) struct SharedFiles {
    objects: Objects,
    pub store: Store,
    node: String,
}

impl SharedFiles {
    pub fn new(settings: &NodeSettings, data_dir: &Path, store: Store) -> Result<Self> {
        let objects = Objects::open(Bucket::open(&settings.object_store)?, store.clone(), data_dir.join("shelf"))?;
        Ok(Self { objects, store, node: settings.name.clone() })
    }

    pub fn bucket(&self) -> &Bucket {
        &self.objects.bucket
    }

    /// A transaction that has one directory to itself.
    async fn begin_in(&self, directory: &str) -> Result<Transaction> {
        let mut transaction = begin_adding(&self.store).await?;
        transaction.lock("shared directory", directory).await?;
        Ok(transaction)
    }

    async fn list(&self, kind: FileKind, directory: &str) -> Result<Vec<Entry>> {
        let entries = store::query_as(
            "SELECT f.*, o.digest FROM shelf_files f LEFT JOIN shelf_objects o ON o.key = f.object_key
             WHERE f.kind = $1 AND f.folder = $2",
        );
        entries.bind(kind.as_str()).bind(directory).fetch_all(self.store.reader()).await
    }

    /// How many files the directories hold, and their size.
    pub async fn count(&self, kind: FileKind, directories: &[&str]) -> Result<(usize, u64)> {
        let totals = store::query_as::<(i64, i64)>(
            "SELECT COUNT(*), CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM shelf_files
             WHERE kind = $1 AND folder = ANY(string_to_array($2, ' '))",
        );
        let totals = totals.bind(kind.as_str()).bind(directories.join(" "));
        let (files, bytes) = totals.fetch_one(self.store.reader()).await?;
        Ok((files as usize, bytes.cast_unsigned()))
    }

    pub async fn find(&self, name: &ArchiveName) -> Result<Option<Entry>> {
        Ok(self.list(name.kind, &name.directory).await?.into_iter().find(|entry| entry.name == name.file))
    }

    pub async fn has(&self, kind: FileKind, directory: &str) -> Result<bool> {
        has(self.store.reader(), kind, directory).await
    }

    /// Returns whether the directory is there. If so, it stays until the transaction ends.
    pub async fn hold(&self, transaction: &mut Transaction, kind: FileKind, directory: &str) -> Result<bool> {
        keep_from_removal(transaction).await?;
        has(transaction, kind, directory).await
    }

    /// Starts a directory's [`GRACE`] again, and returns whether it is there.
    pub async fn renew(&self, kind: FileKind, directory: &str) -> Result<bool> {
        let mut transaction = self.begin_in(directory).await?;
        let renew = store::query("UPDATE shelf_files SET put_at = now_ms() WHERE kind = $1 AND folder = $2");
        let renewed = renew.bind(kind.as_str()).bind(directory).execute(&mut transaction).await?;
        transaction.commit().await?;
        Ok(renewed.rows_affected() > 0)
    }

    /// The files in `path` must never change.
    pub async fn put_directory(&self, kind: FileKind, directory: &str, path: &Path, runtime: &str) -> Result<()> {
        let files = Outgoing::all_in(path).map_err(disk_failed)?;
        let entries = try_join_all(files.into_iter().map(|file| self.send(file, kind))).await?;
        self.record(kind, directory, entries, runtime).await
    }

    pub async fn put_image(&self, image: &Image) -> Result<()> {
        let id = image.id.as_str();
        if !self.renew(FileKind::Image, id).await? {
            self.put_directory(FileKind::Image, id, &image.directory, "").await?;
        }
        Ok(())
    }

    /// Replaces the file of its name.
    pub async fn put_file(&self, name: &ArchiveName, path: &Path) -> Result<()> {
        let file = Outgoing { name: name.file.clone(), ..Outgoing::file(path).map_err(disk_failed)? };
        self.record(name.kind, &name.directory, vec![self.send(file, name.kind).await?], "").await
    }

    async fn send(&self, file: Outgoing, kind: FileKind) -> Result<Entry> {
        // An image becomes part of snapshots.
        let is_common = kind == FileKind::Image || kind == FileKind::Snapshot && file.may_be_common;
        let key = if file.link_target.is_some() { None } else { Some(self.objects.put(&file, is_common).await?) };
        let Outgoing { name, bytes, mode, link_target, .. } = file;
        Ok(Entry { name, bytes, key, digest: None, link_target, mode, is_common })
    }

    async fn record(&self, kind: FileKind, directory: &str, mut entries: Vec<Entry>, runtime: &str) -> Result<()> {
        // Other nodes lock the rows of the same common objects, and one order for all avoids a deadlock.
        entries.sort_by(|one, other| one.key.cmp(&other.key));
        let mut transaction = self.begin_in(directory).await?;
        // Two nodes may make the same image at once, and their files must not be mixed.
        if kind == FileKind::Image && has(&mut transaction, kind, directory).await? {
            return Ok(());
        }
        for entry in entries {
            if let Some(key) = &entry.key {
                self.objects.refer_to(&mut transaction, key, entry.is_common).await?;
            }
            store::query(
                "INSERT INTO shelf_files VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, now_ms())
                 ON CONFLICT (kind, folder, name) DO UPDATE SET object_key = $4, bytes = $7, put_at = now_ms()",
            )
            .bind(kind.as_str())
            .bind(directory)
            .bind(entry.name)
            .bind(entry.key)
            .bind(entry.link_target)
            .bind(entry.mode)
            .bind(entry.bytes.cast_signed())
            .bind(entry.is_common)
            .bind(&self.node)
            .bind(runtime)
            .execute(&mut transaction)
            .await?;
        }
        transaction.commit().await
    }

    /// The caller renames the directory into place.
    pub async fn get_directory(&self, kind: FileKind, directory: &str) -> Result<Option<TempDir>> {
        let entries = self.list(kind, directory).await?;
        if entries.is_empty() { Ok(None) } else { self.receive(&entries).await.map(Some) }
    }

    /// The same for an account's image, of which only the layers that `images` lack are downloaded.
    pub async fn get_image(&self, id: &ImageId, images: &sandlot_image::Store) -> Result<Option<TempDir>> {
        let entries = self.list(FileKind::Image, id.as_str()).await?;
        let (record, mut layers): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.name == METADATA_FILE);
        if record.is_empty() {
            return Ok(None);
        }
        let directory = self.receive(&record).await?;
        images.link_stored_layers(directory.path());
        layers.retain(|entry| !directory.path().join(&entry.name).exists());
        self.receive_into(directory, &layers).await.map(Some)
    }

    /// A copy that is gone once it is closed.
    pub async fn get_file(&self, entry: Entry) -> Result<File> {
        let directory = self.receive(std::slice::from_ref(&entry)).await?;
        File::open(directory.path().join(entry.name)).map_err(disk_failed)
    }

    async fn receive(&self, entries: &[Entry]) -> Result<TempDir> {
        self.receive_into(self.objects.staging.new_directory().map_err(disk_failed)?, entries).await
    }

    async fn receive_into(&self, directory: TempDir, entries: &[Entry]) -> Result<TempDir> {
        let staging = &self.objects.staging;
        for entry in entries {
            let to = directory.path().join(&entry.name);
            match (&entry.key, &entry.digest, &entry.link_target) {
                (Some(key), Some(digest), _) => self.objects.get(key, digest, entry.mode, entry.is_common, &to).await,
                (.., Some(target)) => staging.create_symlink(&to, target).map_err(disk_failed),
                _ => Err(Error::internal("fetching a file", format!("{} has no object", entry.name))),
            }?;
        }
        Ok(directory)
    }

    /// Gives `to` the files of `from`, without copying their contents.
    pub async fn duplicate(&self, kind: FileKind, from: &str, to: &str) -> Result<()> {
        let mut transaction = self.begin_in(from).await?;
        let copy = store::query(
            "INSERT INTO shelf_files
             SELECT kind, $3, name, object_key, link_target, mode, bytes, is_common, node, runtime, now_ms()
             FROM shelf_files WHERE kind = $1 AND folder = $2",
        );
        copy.bind(kind.as_str()).bind(from).bind(to).execute(&mut transaction).await?;
        transaction.commit().await
    }

    pub async fn remove_file(&self, name: &ArchiveName) -> Result<()> {
        let remove = store::query("DELETE FROM shelf_files WHERE kind = $1 AND folder = $2 AND name = $3");
        let remove = remove.bind(name.kind.as_str()).bind(&name.directory).bind(&name.file);
        remove.execute(self.store.writer()).await.map(drop)
    }

    /// Returns whether the directory stays, because a record needs it.
    pub async fn remove_unless_needed(&self, kind: FileKind, directory: &str) -> Result<bool> {
        if !self.has(kind, directory).await? {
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
        // An image's objects may be common to other directories. Other removals are frequent, and wait only for their own.
        let mut transaction =
            if kind == FileKind::Image { begin_removing(&self.store).await? } else { self.begin_in(directory).await? };
        let removed = remove.bind(kind.as_str()).bind(directory).fetch_optional(&mut transaction).await?;
        transaction.commit().await?;
        Ok(removed.is_none())
    }

    pub async fn collect_garbage(&self) -> Result<()> {
        // This reads every row, so it runs without the lock, and each find is checked again under it.
        let mut unneeded =
            store::query_as("SELECT DISTINCT kind, folder FROM shelf_files f WHERE put_at < now_ms() - $1 AND NOT ");
        unneeded.push(IS_NEEDED);
        let unneeded: Vec<(String, String)> = unneeded.bind(GRACE).fetch_all(self.store.reader()).await?;
        for (kind, directory) in unneeded {
            let mut remove = store::query(
                "DELETE FROM shelf_files f WHERE kind = $1 AND folder = $2 AND put_at < now_ms() - $3 AND NOT ",
            );
            remove.push(IS_NEEDED);
            let mut transaction = begin_removing(&self.store).await?;
            remove.bind(kind).bind(directory).bind(GRACE).execute(&mut transaction).await?;
            transaction.commit().await?;
        }
        self.objects.collect_garbage().await?;
        self.objects.drop_links().await
    }
}
