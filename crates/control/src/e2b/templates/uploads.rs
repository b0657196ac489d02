//! The archives that a client uploads, one for each `COPY`, until their build takes them.
//!
//! They are files with no name, so a restart leaves nothing behind. None is kept for a later build: the cache of steps
//! goes by the files themselves, and not by a hash that the client claims.

use std::collections::HashMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use sandlot_api::AccountId;
use sandlot_core::clock::{self, Millis};
use sandlot_core::{Error, Result};
use sandlot_image::Scope;
use sandlot_node::Node;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::io::ReaderStream;

/// An account's room is counted in these, which bounds its open files too.
const UNIT_BYTES: u64 = 8 << 20;
const MAX_UNITS: usize = 512;
const CHUNK_BYTES: usize = 256 << 10;
const TAR_BLOCK: u64 = 512;

pub(super) struct Archive {
    template: String,
    hash: String,
    file: tokio::fs::File,
    pub bytes: u64,
    received_at: Millis,
    room: Vec<OwnedSemaphorePermit>,
}

pub(super) struct Uploads {
    node: Arc<dyn Node>,
    room: Mutex<HashMap<AccountId, Arc<Semaphore>>>,
    waiting: Mutex<HashMap<AccountId, Vec<Archive>>>,
}

impl Uploads {
    pub fn new(node: Arc<dyn Node>) -> Self {
        Self { node, room: Mutex::default(), waiting: Mutex::default() }
    }

    pub async fn receive(
        &self,
        account: &AccountId,
        (template, hash): (String, String),
        body: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<Archive> {
        let free =
            self.room.lock().entry(account.clone()).or_insert_with(|| Arc::new(Semaphore::new(MAX_UNITS))).clone();
        let take_unit = || {
            free.clone().try_acquire_owned().map_err(|_| {
                let gib = (UNIT_BYTES * MAX_UNITS as u64) >> 30;
                Error::too_large(format!("the account's builds are at their limit of {MAX_UNITS} uploads or {gib} GiB"))
            })
        };
        let (mut room, mut bytes) = (vec![take_unit()?], 0);
        let mut file =
            tokio::fs::File::from_std(self.node.images().nameless_file(&Scope::Account(account.to_string()))?);
        let failed = |cause: io::Error| match cause.kind() {
            io::ErrorKind::StorageFull => Error::disk_full(),
            _ => Error::internal("saving an upload", cause),
        };
        let mut body = pin!(body.map_err(|cause| Error::invalid(format!("the upload was cut off: {cause}"))));
        while let Some(chunk) = body.try_next().await? {
            bytes += chunk.len() as u64;
            while bytes > UNIT_BYTES * room.len() as u64 {
                room.push(take_unit()?);
            }
            file.write_all(&chunk).await.map_err(failed)?;
        }
        file.flush().await.map_err(failed)?;
        file.rewind().await.map_err(failed)?;
        Ok(Archive { template, hash, file, bytes, received_at: clock::now(), room })
    }

    pub fn keep(&self, account: &AccountId, archive: Archive) {
        self.waiting.lock().entry(account.clone()).or_default().push(archive);
    }

    pub fn take(&self, account: &AccountId, template: &str, hash: &str) -> Option<Archive> {
        let mut waiting = self.waiting.lock();
        let archives = waiting.get_mut(account)?;
        let newest = archives.iter().rposition(|archive| archive.template == template && archive.hash == hash)?;
        Some(archives.remove(newest))
    }

    pub fn drop_older_than(&self, moment: Millis) {
        self.waiting.lock().retain(|_, archives| {
            archives.retain(|archive| archive.received_at >= moment);
            !archives.is_empty()
        });
    }
}

/// A build's context: a tar archive of the Dockerfile, and of each upload under its number.
pub(super) fn context(dockerfile: String, archives: Vec<Archive>) -> BoxStream<'static, io::Result<Bytes>> {
    let text = member("Dockerfile", dockerfile.len() as u64, stream::iter([Ok(dockerfile.into())]).boxed());
    let uploads = archives.into_iter().enumerate().map(|(number, Archive { file, bytes, room, .. })| {
        // The room is held for as long as the file is.
        let chunks = ReaderStream::with_capacity(file, CHUNK_BYTES).inspect(move |_| _ = room.len());
        member(&number.to_string(), bytes, chunks.boxed())
    });
    let end = stream::iter([Ok(vec![0; 2 * TAR_BLOCK as usize].into())]);
    text.chain(stream::iter(Vec::from_iter(uploads)).flatten()).chain(end).boxed()
}

fn member(
    name: &str,
    bytes: u64,
    content: BoxStream<'static, io::Result<Bytes>>,
) -> BoxStream<'static, io::Result<Bytes>> {
    let mut header = tar::Header::new_gnu();
    header.set_mode(0o644);
    header.set_size(bytes);
    let head = header.set_path(name).map(|()| {
        header.set_cksum();
        Bytes::copy_from_slice(header.as_bytes())
    });
    let padding = vec![0; (bytes.wrapping_neg() % TAR_BLOCK) as usize];
    stream::iter([head]).chain(content).chain(stream::iter([Ok(padding.into())])).boxed()
}
