//! A copy of a data directory and its database as of one moment, made while the server may be running.
//!
//! Snapshots and images never change, and the server deletes their files only after their records. So the
//! backup holds off those deletions, dumps the database and opens every file. It then lets the server go on,
//! and copies from the open files. The result is a data directory itself.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use sandlot_core::{Error, Result};
use sandlot_node::transfer::{TreeCopy, unless_gone};
use sandlot_node::volumes::{self, VolumeBackup};
use sandlot_sandboxes::FORK_PREFIX;
use sandlot_store::{self as store, Settings, Store, mark};
use tokio::time::timeout;

use crate::templates::TEMPLATE_PREFIX;

/// The server frees no snapshot or image while the database is dumped.
const MAX_DUMP_TIME: Duration = Duration::from_mins(30);
/// Running guests, what the server makes again when it is missing, and what is copied in another way.
const LEFT_OUT: [&str; 10] = [
    "slots",
    "templates",
    "pins",
    "images/steps",
    "local/incoming",
    "lost+found",
    OUTPUT,
    volumes::DIRECTORY,
    mark::FILE,
    mark::ACCEPT_FILE,
];
/// Too many files to hold open. One that is gone by its turn reads as output that is no longer kept.
const OUTPUT: &str = "output";

pub struct Backup {
    /// The disk space of the copied files, without the database.
    pub bytes: u64,
    /// These sandboxes are not in it.
    pub running_sandboxes: u64,
}

/// Makes the directory `to`, whole or not at all.
pub async fn back_up(settings: &Settings, to: &Path) -> Result<Backup> {
    let data_dir = settings.data_dir.clone();
    let failed = |cause: io::Error| Error::unavailable(format!("cannot back up into {}: {cause}", to.display()));
    let to = std::path::absolute(to).map_err(failed)?;
    let parent = to.parent().unwrap_or(&to).canonicalize().map_err(failed)?;
    check_places(&data_dir, &parent, &to)?;
    let mut draft = tempfile::Builder::new();
    draft.prefix("unfinished-backup-").permissions(PermissionsExt::from_mode(0o700));
    let draft = draft.tempdir_in(&parent).map_err(failed)?;

    let lock = hold_off_deletions(&data_dir).await?;
    // Before the dump, so that the mark is not ahead of it.
    unless_gone(fs::copy(data_dir.join(mark::FILE), draft.path().join(mark::FILE))).map_err(failed)?;
    let late = |_| Error::unavailable(format!("the database's dump took over {} s", MAX_DUMP_TIME.as_secs()));
    let running_sandboxes = timeout(MAX_DUMP_TIME, store::dump(settings, draft.path())).await.map_err(late)??;
    let target = to.clone();
    let copy = tokio::task::spawn_blocking(move || {
        let copy = TreeCopy::open(&data_dir, draft.path(), is_left_out)?;
        let volumes = VolumeBackup::open(&data_dir.join(volumes::DIRECTORY))?;
        drop(lock);
        let bytes =
            volumes.copy(&draft.path().join(volumes::DIRECTORY))? + copy.copy_unopened(OUTPUT)? + copy.finish()?;
        fs::rename(draft.path(), target)?;
        File::open(parent)?.sync_all().map(|()| bytes)
    });
    let bytes = copy.await.unwrap_or_else(|panic| Err(io::Error::other(panic))).map_err(failed)?;
    Ok(Backup { bytes, running_sandboxes })
}

fn check_places(data_dir: &Path, parent: &Path, to: &Path) -> Result<()> {
    let problem = if !Store::exists(data_dir) {
        format!("found no Sandlot database in {}: give the server's --data-dir", data_dir.display())
    } else if data_dir.join(sandlot_peers::cluster::IDENTITY_FILE).exists() {
        format!(
            "{} is a cluster node's, and holds only copies: back up the cluster's database, bucket and key",
            data_dir.display()
        )
    } else if to.symlink_metadata().is_ok() {
        format!("{} exists already: name a new directory", to.display())
    } else if data_dir.canonicalize().is_ok_and(|data_dir| parent.starts_with(data_dir)) {
        format!("{} is inside the data directory: name a place outside it", to.display())
    } else {
        return Ok(());
    };
    Err(Error::invalid(problem))
}

/// Until the returned file is dropped.
async fn hold_off_deletions(data_dir: &Path) -> Result<File> {
    let failed = |cause: io::Error| Error::unavailable(format!("cannot lock {}: {cause}", data_dir.display()));
    let Some(mark) = unless_gone(File::open(data_dir.join(mark::FILE))).map_err(failed)? else {
        // A release that writes no mark does not wait for backups. A running server holds this lock.
        let directory = File::open(data_dir).map_err(failed)?;
        let running = |_| Error::conflict("the running server is of an earlier release: stop it for this backup");
        return directory.try_lock().map(|()| directory).map_err(running);
    };
    let locked = tokio::task::spawn_blocking(move || mark.lock().map(|()| mark));
    locked.await.unwrap_or_else(|panic| Err(io::Error::other(panic))).map_err(failed)
}

fn is_left_out(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_in = |directory| path.parent() == Some(Path::new(directory));
    LEFT_OUT.iter().any(|left_out| path == Path::new(left_out))
        || is_in("") && store::is_database_file(&name)
        // Those with a dot are half made or half deleted.
        || is_in("images") && name.starts_with('.')
        || is_in("snapshots") && [".", FORK_PREFIX, TEMPLATE_PREFIX].iter().any(|prefix| name.starts_with(prefix))
}
