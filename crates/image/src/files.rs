//! Locks, scratch space and atomic publishing, in directories that several servers may share.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use crate::Result;
use crate::error::Context;

const SCRATCH_PREFIX: &str = ".scratch-";
const LOCK_POLL: Duration = Duration::from_millis(100);

/// Waits for an exclusive lock, which lasts until the file is dropped.
pub(crate) async fn lock(path: impl AsRef<Path>) -> Result<File> {
    let path = path.as_ref();
    let doing = || format!("locking {}", path.display());
    fs::create_dir_all(path.parent().unwrap_or(path)).context(doing())?;
    let file = File::options().create(true).append(true).open(path).context(doing())?;
    // Polled, because a thread blocked in `flock` could not be cancelled.
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
            Err(TryLockError::Error(cause)) => return Err(cause).context(doing()),
        }
    }
}

/// A directory inside `dir` that goes when it is dropped, or at a later [`sweep`] after a crash.
pub(crate) fn scratch(dir: impl AsRef<Path>) -> Result<TempDir> {
    let dir = dir.as_ref();
    fs::create_dir_all(dir)
        .and_then(|()| TempDir::with_prefix_in(SCRATCH_PREFIX, dir))
        .context(format!("making a directory in {}", dir.display()))
}

/// A file in `dir` that has no name, so that not even a crash leaves it behind.
pub(crate) fn nameless(dir: &Path) -> Result<File> {
    tempfile::tempfile_in(dir).context(format!("making a file in {}", dir.display()))
}

/// Removes the scratch directories in `dir` that have not changed for `idle`.
pub(crate) fn sweep(dir: &Path, idle: Duration) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|metadata| metadata.modified()).map(|time| time.elapsed());
        let abandoned = entry.file_name().as_encoded_bytes().starts_with(SCRATCH_PREFIX.as_bytes())
            && age.is_ok_and(|age| age.unwrap_or_default() >= idle);
        if abandoned && let Err(error) = fs::remove_dir_all(entry.path()) {
            tracing::warn!(path = %entry.path().display(), %error, "cannot remove an abandoned directory");
        }
    }
}

/// Moves a finished file or directory into place, so that a power cut leaves all of it or none.
pub(crate) fn publish(from: &Path, to: &Path) -> Result<()> {
    let sync = |path: &Path| File::open(path)?.sync_all();
    sync(from)
        .and_then(|()| fs::rename(from, to))
        .and_then(|()| sync(to.parent().unwrap_or(to)))
        .context(format!("publishing {}", to.display()))
}

/// Removes a directory at one stroke, by way of scratch space in `dir`. A missing one is no error.
pub(crate) async fn discard(directory: PathBuf, dir: &Path) -> Result<()> {
    let bin = scratch(dir)?;
    blocking(move || match fs::rename(&directory, bin.path().join("discarded")) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
        moved => moved.and_then(|()| bin.close()).context(format!("removing {}", directory.display())),
    })
    .await
}

/// Runs disk-bound work off the async threads. It finishes even if the future is dropped.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("working on an image")?
}
