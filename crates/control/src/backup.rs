//! A copy of a data directory and its database as of one moment, made while the server may be running.
//!
//! Snapshots and images never change, and the server deletes their files only after their records. So the
//! backup holds off those deletions, dumps the database and opens every file. It then lets the server go on,
//! and copies from the open files. The result is a data directory itself.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandlot_node::host::files;
use tokio::time::{sleep, timeout};

use crate::sandboxes::{FORK_PREFIX, TEMPLATE_PREFIX};
use crate::store::{self, Store, mark};
use crate::{Control, Error, Result, Settings};

/// The server frees no snapshot or image while the database is dumped.
const MAX_DUMP_TIME: Duration = Duration::from_mins(30);
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Running guests, what the server makes again when it is missing, and what is copied in another way.
const LEFT_OUT: [&str; 9] = [
    "slots",
    "templates",
    "pins",
    "images/steps",
    "local/incoming",
    "lost+found",
    OUTPUT,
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
        let mut copy = Copy { from: data_dir, into: draft.path().to_owned(), ..Copy::default() };
        copy.open_directory(Path::new(""))?;
        drop(lock);
        let bytes = copy.write()?;
        fs::rename(draft.path(), target)?;
        File::open(parent)?.sync_all().map(|()| bytes)
    });
    let bytes = copy.await.unwrap_or_else(|panic| Err(io::Error::other(panic))).map_err(failed)?;
    Ok(Backup { bytes, running_sandboxes })
}

fn check_places(data_dir: &Path, parent: &Path, to: &Path) -> Result<()> {
    let problem = if !Store::exists(data_dir) {
        format!("found no Sandlot database in {}: give the server's --data-dir", data_dir.display())
    } else if data_dir.join(crate::cluster::IDENTITY_FILE).exists() {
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

/// What the server deletes during the backup had no record in the dump.
fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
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

/// Its methods block.
#[derive(Default)]
struct Copy {
    from: PathBuf,
    into: PathBuf,
    /// By device and inode, each with all its names: snapshots share an image through hard links.
    files: HashMap<(u64, u64), (File, Vec<PathBuf>)>,
}

impl Copy {
    /// Makes the directories and symbolic links below `directory`, and opens the files.
    fn open_directory(&mut self, directory: &Path) -> io::Result<()> {
        for entry in unless_gone(fs::read_dir(self.from.join(directory)))?.into_iter().flatten() {
            let path = directory.join(entry?.file_name());
            if !is_left_out(&path) {
                unless_gone(self.open(&path))?;
            }
        }
        Ok(())
    }

    fn open(&mut self, path: &Path) -> io::Result<()> {
        let (from, to) = (self.from.join(path), self.into.join(path));
        // An operator may have moved a part of the data directory elsewhere, and left a link.
        let is_top = path.parent() == Some(Path::new(""));
        let found = if is_top { from.metadata() } else { from.symlink_metadata() }?;
        if found.is_dir() {
            DirBuilder::new().mode(found.mode()).create(to)?;
            self.open_directory(path)?;
        } else if found.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(from)?, to)?;
        } else if found.is_file() {
            let file = File::open(from)?;
            let opened = file.metadata()?;
            self.files.entry((opened.dev(), opened.ino())).or_insert((file, Vec::new())).1.push(to);
        }
        Ok(())
    }

    /// Returns the bytes written, once they are on disk.
    fn write(self) -> io::Result<u64> {
        let mut bytes = 0;
        DirBuilder::new().mode(0o700).create(self.into.join(OUTPUT))?;
        for entry in unless_gone(fs::read_dir(self.from.join(OUTPUT)))?.into_iter().flatten() {
            let entry = entry?;
            bytes += unless_gone(fs::copy(entry.path(), self.into.join(OUTPUT).join(entry.file_name())))?.unwrap_or(0);
        }
        for (file, names) in self.files.into_values() {
            let Some((first, others)) = names.split_first() else { continue };
            let original = file.metadata()?;
            files::copy_open_file(file, first)?;
            copy_rights(&original, first)?;
            others.iter().try_for_each(|name| files::link_or_copy(first, name))?;
            bytes += original.blocks() * 512;
        }
        rustix::fs::syncfs(File::open(self.into)?)?;
        Ok(bytes)
    }
}

/// Runtimes read a snapshot's files under user ids of their own.
fn copy_rights(original: &Metadata, to: &Path) -> io::Result<()> {
    std::os::unix::fs::chown(to, Some(original.uid()), Some(original.gid()))?;
    fs::set_permissions(to, original.permissions())
}

impl Control {
    /// Resolves once files whose records are gone may be deleted. False if the server stops first: its next start
    /// deletes them.
    pub(crate) fn wait_for_backup(&self) -> impl Future<Output = bool> + use<> {
        let (data_dir, closing) = (self.settings.data_dir.clone(), self.closing.clone());
        async move {
            while mark::is_backup_reading(&data_dir) {
                if closing.run_until_cancelled(sleep(LOOK_EVERY)).await.is_none() {
                    return false;
                }
            }
            true
        }
    }
}
