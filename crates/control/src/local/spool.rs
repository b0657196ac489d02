//! The archives that the host keeps for local sandboxes.
//!
//! ```text
//! incoming/                      still arriving; emptied at start
//! uploads/SANDBOX/NAME           until the sandbox ends
//! downloads/ACCOUNT/UNTIL-RANDOM until its URL expires, so it outlives a release
//! imports/BENCHMARK.tar.gz       until an admin replaces or removes it
//! ```
//!
//! In a cluster all but `incoming/` are on the shelf instead.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use sandlot_api::{AccountId, SandboxId};
use tempfile::TempPath;
use tokio::fs;
use tokio::io::AsyncWriteExt;

use super::archive::{self, Contents, MAX_EXPANDED_BYTES};
use crate::clock::{self, Millis};
use crate::cluster::shelf::{Kind, Shelf};
use crate::{Error, Result, ids};

pub(super) struct Spool {
    root: PathBuf,
    shelf: Option<Arc<Shelf>>,
}

/// Where one archive is kept.
pub(super) struct Place {
    kind: Kind,
    folder: String,
    name: String,
}

impl Place {
    pub fn import(benchmark: &str) -> Self {
        Self { kind: Kind::Import, folder: String::new(), name: format!("{benchmark}.tar.gz") }
    }

    pub fn upload(sandbox: &SandboxId, name: &str) -> Self {
        Self { kind: Kind::Upload, folder: sandbox.to_string(), name: name.to_owned() }
    }

    pub fn download(account: &AccountId, name: &str) -> Self {
        Self { kind: Kind::Download, folder: account.to_string(), name: name.to_owned() }
    }
}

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

async fn remove(file: &Path) -> Result<()> {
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

impl Spool {
    pub async fn open(root: &Path, shelf: Option<Arc<Shelf>>) -> Result<Self> {
        unless_absent(fs::remove_dir_all(root.join("incoming")).await)?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(root.join("incoming")).await.map_err(failed)?;
        Ok(Self { root: root.into(), shelf })
    }

    fn folder(&self, kind: Kind, folder: &str) -> PathBuf {
        self.root.join(format!("{}s", kind.as_str())).join(folder)
    }

    fn path(&self, place: &Place) -> PathBuf {
        self.folder(place.kind, &place.folder).join(&place.name)
    }

    pub async fn keep(&self, received: Received, place: &Place) -> Result<()> {
        if let Some(shelf) = &self.shelf {
            return shelf.put_file(place.kind, &place.folder, &place.name, &received.path).await;
        }
        // The others can simply be asked for again after a power cut.
        if place.kind == Kind::Import {
            fs::File::open(&received.path).await.map_err(failed)?.sync_all().await.map_err(failed)?;
        }
        fs::create_dir_all(self.folder(place.kind, &place.folder)).await.map_err(failed)?;
        received.path.persist(self.path(place)).map_err(|refusal| failed(refusal.error))
    }

    pub async fn read(&self, place: &Place) -> Result<Option<fs::File>> {
        let Some(shelf) = &self.shelf else { return unless_absent(fs::File::open(self.path(place)).await.map(Some)) };
        let Some(entry) = shelf.find(place.kind, &place.folder, &place.name).await? else { return Ok(None) };
        Ok(Some(shelf.get_file(entry).await?.into()))
    }

    /// Changes when the archive is replaced. `None` if there is none.
    pub async fn version(&self, place: &Place) -> Result<Option<String>> {
        Ok(match &self.shelf {
            Some(shelf) => shelf.find(place.kind, &place.folder, &place.name).await?.and_then(|entry| entry.key),
            None => self.path(place).metadata().ok().map(|file| format!("{} {:?}", file.len(), file.modified().ok())),
        })
    }

    pub async fn remove(&self, place: &Place) -> Result<()> {
        match &self.shelf {
            Some(shelf) => shelf.remove_file(place.kind, &place.folder, &place.name).await,
            None => remove(&self.path(place)).await,
        }
    }

    /// How many there are, and their size.
    async fn count(&self, kind: Kind, folder: &str) -> Result<(usize, u64)> {
        let sizes: Vec<u64> = match &self.shelf {
            Some(shelf) => shelf.list(kind, folder).await?.iter().map(|entry| entry.bytes).collect(),
            None => list(self.folder(kind, folder)).await?.iter().map(|(_, bytes)| *bytes).collect(),
        };
        Ok((sizes.len(), sizes.iter().sum()))
    }

    pub async fn count_uploads(&self, sandbox: &SandboxId) -> Result<(usize, u64)> {
        self.count(Kind::Upload, sandbox.as_str()).await
    }

    /// Of all these sandboxes in one step, since every create and resume asks.
    pub async fn upload_bytes(&self, sandboxes: &[&str]) -> Result<u64> {
        if sandboxes.is_empty() {
            return Ok(0);
        } else if let Some(shelf) = &self.shelf {
            return shelf.bytes_of(Kind::Upload, sandboxes).await;
        }
        let folders: Vec<_> = sandboxes.iter().map(|sandbox| self.folder(Kind::Upload, sandbox)).collect();
        let counted = tokio::task::spawn_blocking(move || {
            let entries = folders.iter().flat_map(std::fs::read_dir).flatten().flatten();
            entries.map(|entry| entry.metadata().map_or(0, |metadata| metadata.len())).sum()
        });
        counted.await.map_err(|cause| Error::internal("measuring uploads", cause))
    }

    pub async fn share_uploads(&self, parent: &SandboxId, child: &SandboxId) -> Result<()> {
        if let Some(shelf) = &self.shelf {
            return shelf.duplicate(Kind::Upload, parent.as_str(), child.as_str()).await;
        }
        let folder = self.folder(Kind::Upload, child.as_str());
        for (path, _) in list(self.folder(Kind::Upload, parent.as_str())).await? {
            fs::create_dir_all(&folder).await.map_err(failed)?;
            unless_absent(fs::hard_link(&path, folder.join(path.file_name().unwrap_or_default())).await)?;
        }
        Ok(())
    }

    pub async fn remove_uploads(&self, sandbox: &SandboxId) {
        // A failure has been logged.
        let _ = match &self.shelf {
            Some(shelf) => shelf.withdraw(Kind::Upload, sandbox.as_str()).await.map(drop),
            None => unless_absent(fs::remove_dir_all(self.folder(Kind::Upload, sandbox.as_str())).await),
        };
    }

    pub fn download_name(until: Millis) -> String {
        ids::random(&format!("{until}-"))
    }

    pub async fn download_bytes(&self, account: &AccountId) -> Result<u64> {
        Ok(self.count(Kind::Download, account.as_str()).await?.1)
    }

    pub async fn remove_expired_downloads(&self) -> Result<()> {
        for (folder, _) in list(self.root.join("downloads")).await? {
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
        let (file, path) = tempfile::NamedTempFile::new_in(self.root.join("incoming")).map_err(failed)?.into_parts();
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
