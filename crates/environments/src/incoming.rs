//! Archives that are still arriving, on the data disk. The directory is emptied at each start.

use std::io;
use std::path::PathBuf;
use std::pin::pin;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use sandlot_core::{Error, Result};
use sandlot_node::transfer::unless_gone;
use tempfile::TempPath;
use tokio::fs;
use tokio::io::AsyncWriteExt;

use crate::archive::{self, Contents, MAX_EXPANDED_BYTES};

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

    pub async fn receive<E: Into<Error>>(
        &self,
        chunks: impl Stream<Item = Result<Bytes, E>>,
        limit: u64,
    ) -> Result<Received> {
        let (file, path) = tempfile::NamedTempFile::new_in(&self.0).map_err(failed)?.into_parts();
        let (mut file, mut chunks, mut bytes) = (fs::File::from_std(file), pin!(chunks), 0);
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(Into::into)?;
            bytes += chunk.len() as u64;
            if bytes > limit {
                return Err(Error::too_large(format!("the archive is over the limit of {} MiB", limit >> 20)));
            }
            file.write_all(&chunk).await.map_err(failed)?;
        }
        file.flush().await.map_err(failed)?;
        Ok(Received { path, bytes })
    }
}

/// For the body of a request.
pub(super) fn cut_off(cause: io::Error) -> Error {
    Error::invalid(format!("the archive did not arrive whole: {cause}"))
}

impl Received {
    pub async fn inspect(&self) -> Result<Contents> {
        let file = std::fs::File::open(&self.path).map_err(failed)?;
        let inspected = tokio::task::spawn_blocking(|| archive::inspect(file, MAX_EXPANDED_BYTES));
        inspected.await.map_err(|cause| Error::internal("reading an archive", cause))?
    }
}
