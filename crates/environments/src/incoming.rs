//! Archives that are still arriving, on the data disk. The directory is emptied at each start.

use std::io;
use std::path::PathBuf;
use std::pin::pin;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use sandlot_core::{Error, Result};
use sandlot_node::guest::Download;
use sandlot_node::transfer::unless_gone;
use tempfile::TempPath;
use tokio::fs;
use tokio::io::AsyncWriteExt;
use tokio_util::io::{StreamReader, SyncIoBridge};
use tokio_util::sync::CancellationToken;

use crate::archive::{self, Contents, MAX_EXPANDED_BYTES};
use crate::dump;

/// Before compression, which is the host's work.
const MAX_DUMPED_BYTES: u64 = 16 << 30;

pub(super) struct Incoming(PathBuf);

/// A whole archive, which is removed unless it is kept.
pub(super) struct Received {
    pub path: TempPath,
    pub bytes: u64,
}

fn failed(cause: io::Error) -> Error {
    sandlot_node::Error::host("storing an archive", cause).into()
}

impl Incoming {
    pub async fn open(directory: PathBuf) -> Result<Self> {
        unless_gone(fs::remove_dir_all(&directory).await).map_err(failed)?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory).await.map_err(failed)?;
        Ok(Self(directory))
    }

    pub async fn receive(&self, chunks: impl Stream<Item = Result<Bytes>>, limit: u64) -> Result<Received> {
        let (file, path) = tempfile::NamedTempFile::new_in(&self.0).map_err(failed)?.into_parts();
        let (mut file, mut chunks, mut bytes) = (fs::File::from_std(file), pin!(chunks), 0);
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk?;
            bytes += chunk.len() as u64;
            if bytes > limit {
                return Err(Error::too_large(format!("the archive is over the limit of {} MiB", limit >> 20)));
            }
            file.write_all(&chunk).await.map_err(failed)?;
        }
        file.flush().await.map_err(failed)?;
        Ok(Received { path, bytes })
    }

    /// Makes a dump of a plain tar from a guest.
    pub async fn receive_dump(&self, tar: Download, limit: u64) -> Result<Received> {
        let (file, path) = tempfile::NamedTempFile::new_in(&self.0).map_err(failed)?.into_parts();
        // Ends the blocking task if the caller hangs up.
        let dropped = CancellationToken::new();
        let _guard = dropped.clone().drop_guard();
        let tar = tar.map_err(|error| io::Error::other(Error::from(error))).take_until(dropped.cancelled_owned());
        let tar = SyncIoBridge::new(StreamReader::new(Box::pin(tar)));
        let written = tokio::task::spawn_blocking(move || dump::write(tar, file, limit, MAX_DUMPED_BYTES));
        match written.await.map_err(|cause| Error::internal("making a dump", cause))?.map_err(io::Error::downcast) {
            Ok(bytes) => Ok(Received { path, bytes }),
            Err(Ok(from_guest)) => Err(from_guest),
            Err(Err(cause)) if cause.raw_os_error().is_some() => Err(failed(cause)),
            Err(Err(cause)) if cause.kind() == io::ErrorKind::FileTooLarge => Err(Error::too_large(format!(
                "the archive is over the limit of {} MiB, or of {} MiB before compression",
                limit >> 20,
                MAX_DUMPED_BYTES >> 20
            ))),
            Err(Err(cause)) => Err(Error::conflict(format!("the sandbox sent a damaged archive: {cause}"))),
        }
    }
}

/// For the body of a request.
pub(super) fn cut_off(cause: io::Error) -> Error {
    Error::invalid(format!("the archive did not arrive whole: {cause}"))
}

impl Received {
    pub async fn inspect(&self, wanted: Vec<PathBuf>) -> Result<Contents> {
        let file = std::fs::File::open(&self.path).map_err(failed)?;
        let inspected = tokio::task::spawn_blocking(|| archive::inspect(file, MAX_EXPANDED_BYTES, wanted));
        inspected.await.map_err(|cause| Error::internal("reading an archive", cause))?
    }
}
