//! Files and archives, with the rights of one of the guest's users.

use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, TryStreamExt, stream};
use sandlot_protocol::files::{List, MakeDirectory, Metadata, Move, Pack, ReadFile, Remove, Stat, Unpack, WriteFile};

use super::client::new_ticket;
use super::{Actor, Download, Entry, Error, Failure, FailureKind, Guest, Listing, MAX_ENTRIES, Result, Ticket};

/// How long walking a large tree may take.
pub(super) const TREE_WAIT: Duration = Duration::from_secs(300);

impl Guest {
    /// A whole file, or `TooLarge` if it has more than `max_bytes`.
    pub async fn read_file(&self, actor: &Actor, path: &str, max_bytes: usize) -> Result<Bytes> {
        let mut download = self.download_file(actor, path, 0, Some((max_bytes as u64).saturating_add(1))).await?;
        let mut content = BytesMut::new();
        while let Some(chunk) = download.try_next().await? {
            if content.len() + chunk.len() > max_bytes {
                let message = format!("{path} is over the limit of {max_bytes} bytes");
                return Err(Failure::new(FailureKind::TooLarge, message).into());
            }
            content.extend_from_slice(&chunk);
        }
        Ok(content.freeze())
    }

    /// A regular file from `offset`, to its end or for `length` bytes.
    pub async fn download_file(&self, actor: &Actor, path: &str, offset: u64, length: Option<u64>) -> Result<Download> {
        self.download(ReadFile { actor: actor.clone(), path: path.into(), offset, length }).await
    }

    /// Like [`Self::upload_file`], for bytes at hand.
    pub async fn write_file(&self, actor: &Actor, path: &str, mode: Option<u32>, content: Bytes) -> Result<u64> {
        self.upload_file(actor, path, mode, None, stream::iter([Ok(content)])).await
    }

    /// Returns the file's size. Parents are made; after a failure an existing file is intact.
    pub async fn upload_file(
        &self,
        actor: &Actor,
        path: &str,
        mode: Option<u32>,
        metadata: Option<Metadata>,
        body: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<u64> {
        self.upload(WriteFile { actor: actor.clone(), path: path.into(), mode, metadata }, body).await
    }

    /// A tar of a directory, rooted at `.`.
    pub async fn download_archive(&self, actor: &Actor, path: &str, gzip: bool) -> Result<Download> {
        self.download(Pack { actor: actor.clone(), path: path.into(), gzip }).await
    }

    /// Unpacks a tar or tar.gz over a directory, which is made if it is missing. Returns the archive's size.
    pub async fn upload_archive(
        &self,
        actor: &Actor,
        path: &str,
        body: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<u64> {
        self.upload(Unpack { actor: actor.clone(), path: path.into() }, body).await
    }

    /// At most `limit` entries, and never more than [`MAX_ENTRIES`].
    pub async fn list_files(&self, actor: &Actor, path: &str, recursive: bool, limit: u32) -> Result<Listing> {
        let list = List { actor: actor.clone(), path: path.into(), recursive, limit: limit.min(MAX_ENTRIES) };
        let (listing, _) = self.exchange(&list, Bytes::new(), TREE_WAIT).await?;
        if listing.entries.len() > list.limit as usize {
            return Err(Error::Garbled("more entries than were asked for"));
        }
        Ok(listing)
    }

    /// A symlink is described, not followed.
    pub async fn stat(&self, actor: &Actor, path: &str) -> Result<Entry> {
        self.call(&Stat { actor: actor.clone(), path: path.into() }).await
    }

    /// Makes missing parents too. Also returns whether the directory is new. The guest acts on one `ticket` once.
    pub async fn make_directory(&self, actor: &Actor, path: &str, ticket: Ticket) -> Result<(Entry, bool)> {
        self.call(&MakeDirectory { ticket, actor: actor.clone(), path: path.into() }).await
    }

    /// The guest acts on one `ticket` once.
    pub async fn move_file(&self, actor: &Actor, from: &str, to: &str, ticket: Ticket) -> Result<Entry> {
        let call = Move { ticket, actor: actor.clone(), from: from.into(), to: to.into() };
        Ok(self.exchange(&call, Bytes::new(), TREE_WAIT).await?.0)
    }

    /// A symlink is removed, never followed. A directory must be empty unless `recursive`.
    pub async fn remove_file(&self, actor: &Actor, path: &str, recursive: bool) -> Result<()> {
        let remove = Remove { ticket: new_ticket(), actor: actor.clone(), path: path.into(), recursive };
        self.exchange(&remove, Bytes::new(), TREE_WAIT).await.map(drop)
    }
}
