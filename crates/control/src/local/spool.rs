//! The archives that the host keeps for local sandboxes.
//!
//! ```text
//! incoming/                      still arriving; emptied at start
//! uploads/SANDBOX/NAME           until the sandbox ends
//! downloads/ACCOUNT/UNTIL-RANDOM until its URL expires, so it outlives a release
//! imports/BENCHMARK.tar.gz       until an admin replaces or removes it
//! ```

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::pin::pin;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use sandlot_api::{AccountId, SandboxId};
use tempfile::TempPath;
use tokio::fs;
use tokio::io::AsyncWriteExt;

use super::archive::{self, Contents, MAX_EXPANDED_BYTES};
use crate::clock::{self, Millis};
use crate::{Error, Result, ids};

pub(super) struct Spool(PathBuf);

/// A whole archive, which is removed unless it is kept.
pub(super) struct Received {
    path: TempPath,
    pub bytes: u64,
}

fn failed(cause: io::Error) -> Error {
    match cause.kind() {
        ErrorKind::StorageFull => sandlot_node::Error::DiskFull.into(),
        _ => Error::internal("storing an archive", cause),
    }
}

fn unless_absent<T: Default>(outcome: io::Result<T>) -> Result<T> {
    outcome.or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(T::default()) } else { Err(failed(cause)) })
}

pub(super) async fn remove(file: &Path) -> Result<()> {
    unless_absent(fs::remove_file(file).await)
}

/// The paths in a folder, each with its size.
async fn list(folder: PathBuf) -> Result<Vec<(PathBuf, u64)>> {
    let listed = tokio::task::spawn_blocking(move || {
        let entries = std::fs::read_dir(folder)?.flatten();
        Ok(entries.map(|entry| (entry.path(), entry.metadata().map_or(0, |metadata| metadata.len()))).collect())
    });
    unless_absent(listed.await.unwrap_or_else(|panic| Err(io::Error::other(panic))))
}

async fn bytes_in(folder: PathBuf) -> Result<u64> {
    Ok(list(folder).await?.iter().map(|(_, bytes)| bytes).sum())
}

impl Spool {
    pub async fn open(root: &Path) -> Result<Self> {
        unless_absent(fs::remove_dir_all(root.join("incoming")).await)?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(root.join("incoming")).await.map_err(failed)?;
        Ok(Self(root.into()))
    }

    pub fn import(&self, benchmark: &str) -> PathBuf {
        self.0.join(format!("imports/{benchmark}.tar.gz"))
    }

    fn uploads(&self, sandbox: &SandboxId) -> PathBuf {
        self.0.join("uploads").join(sandbox.as_str())
    }

    pub fn upload(&self, sandbox: &SandboxId, name: &str) -> PathBuf {
        self.uploads(sandbox).join(name)
    }

    /// How many there are, and their size.
    pub async fn count_uploads(&self, sandbox: &SandboxId) -> Result<(usize, u64)> {
        let uploads = list(self.uploads(sandbox)).await?;
        Ok((uploads.len(), uploads.iter().map(|(_, bytes)| bytes).sum()))
    }

    pub async fn share_uploads(&self, parent: &SandboxId, child: &SandboxId) -> Result<()> {
        for (path, _) in list(self.uploads(parent)).await? {
            fs::create_dir_all(self.uploads(child)).await.map_err(failed)?;
            unless_absent(fs::hard_link(&path, self.uploads(child).join(path.file_name().unwrap_or_default())).await)?;
        }
        Ok(())
    }

    pub async fn remove_uploads(&self, sandbox: &SandboxId) {
        // A failure has been logged.
        let _ = unless_absent(fs::remove_dir_all(self.uploads(sandbox)).await);
    }

    pub fn download_name(until: Millis) -> String {
        ids::random(&format!("{until}-"))
    }

    pub fn download(&self, account: &AccountId, name: &str) -> PathBuf {
        self.0.join("downloads").join(account.as_str()).join(name)
    }

    pub async fn download_bytes(&self, account: &AccountId) -> Result<u64> {
        bytes_in(self.download(account, "")).await
    }

    pub async fn remove_expired_downloads(&self) -> Result<()> {
        for (folder, _) in list(self.0.join("downloads")).await? {
            for (path, _) in list(folder).await? {
                let until = path.file_name().and_then(|name| name.to_str()?.split_once('-')?.0.parse::<Millis>().ok());
                if until.is_some_and(|until| until <= clock::now()) {
                    remove(&path).await?;
                }
            }
        }
        Ok(())
    }

    pub async fn receive<E: Into<Error>>(
        &self,
        chunks: impl Stream<Item = Result<Bytes, E>>,
        limit: u64,
    ) -> Result<Received> {
        let (file, path) = tempfile::NamedTempFile::new_in(self.0.join("incoming")).map_err(failed)?.into_parts();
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

    pub async fn keep(self, place: PathBuf) -> Result<()> {
        fs::create_dir_all(place.parent().unwrap_or(&place)).await.map_err(failed)?;
        self.path.persist(place).map_err(|refusal| failed(refusal.error))
    }

    /// For what cannot simply be asked for again after a power cut.
    pub async fn keep_durably(self, place: PathBuf) -> Result<()> {
        fs::File::open(&self.path).await.map_err(failed)?.sync_all().await.map_err(failed)?;
        self.keep(place).await
    }
}
