//! Archives into and out of a local sandbox, through URLs that need no key.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use sandlot_api::SandboxId;
use sandlot_node::guest::Guest;
use tokio::fs::File;
use tokio_util::io::ReaderStream;

use super::signed::{Grant, not_valid};
use super::spool::{self, Place, Spool};
use super::{ExecutionName, WORKSPACE, user};
use crate::clock::{self, Millis, SECOND};
use crate::{Access, Caller, Control, Error, Live, Result};

pub const TRANSFER_URL_MINUTES: u32 = 30;
/// For one download, and for all the uploads of one sandbox.
const MAX_ARCHIVE_BYTES: u64 = 2 << 30;
const MAX_UPLOADS: usize = 256;
/// For all of an account's downloads that have not expired.
const MAX_DOWNLOAD_BYTES: u64 = 32 << 30;
const WORKSPACE_UPLOAD: &str = "workspace";
const CHUNK_BYTES: usize = 256 << 10;

fn deadline() -> Millis {
    clock::now() + Millis::from(TRANSFER_URL_MINUTES) * 60 * SECOND
}

impl Control {
    /// The token for an execution's archive, or else for the workspace's.
    pub async fn grant_upload(
        &self,
        caller: &Caller,
        id: &SandboxId,
        execution: Option<&ExecutionName>,
    ) -> Result<String> {
        self.find_local(caller, id, Access::Work).await?;
        let name = execution.map_or(WORKSPACE_UPLOAD.into(), ExecutionName::upload);
        Ok(self.local.signer.sign(&Grant::Upload(id.clone(), name, deadline())))
    }

    pub async fn receive_upload(&self, token: &str, body: impl Stream<Item = io::Result<Bytes>>) -> Result<()> {
        let Grant::Upload(id, name, _) = self.local.signer.verify(token, clock::now())? else {
            return Err(not_valid());
        };
        let live = self.find_live(&id).ok_or_else(|| Error::not_found(format!("local sandbox {id} has ended")))?;
        let (spool, place) = (&self.local.spool, Place::upload(&id, &name));
        let _only = self.local.uploads.lock(id.clone()).await;
        // First, so that a client that overlooks a refusal does not go on with the archive before.
        spool.remove(&place).await?;
        let (count, bytes) = spool.count_uploads(&id).await?;
        if count >= MAX_UPLOADS {
            return Err(Error::too_large(format!("a local sandbox holds at most {MAX_UPLOADS} uploads")));
        }
        self.check_storage(&live.owner.account, 0).await?;
        let received = spool.receive(body.map_err(spool::cut_off), MAX_ARCHIVE_BYTES.saturating_sub(bytes)).await?;
        if !received.inspect().await?.has_main && name != WORKSPACE_UPLOAD {
            return Err(Error::invalid("an execution's archive must have main.py at its top"));
        }
        self.check_storage(&live.owner.account, received.bytes).await?;
        spool.keep(received, &place).await?;
        // If it ended meanwhile, its uploads may have been cleared before this one arrived.
        let alive = live.check_alive();
        if alive.is_err() && !live.left.is_cancelled() {
            self.local.forget(&self.store, &id).await;
        }
        alive
    }

    pub async fn initialize_workspace(self: &Arc<Self>, caller: &Caller, id: &SandboxId) -> Result<()> {
        let (live, _) = self.find_local(caller, id, Access::Work).await?;
        let missing = || Error::invalid("there is no upload to unpack: PUT a tar.gz to the URL from upload-url first");
        let upload = self.local.spool.read(&Place::upload(id, WORKSPACE_UPLOAD)).await?.ok_or_else(missing)?;
        unpack(&self.wake(&live).await?.guest, upload, WORKSPACE).await
    }

    /// Returns the token of the download.
    pub async fn dump_workspace(self: &Arc<Self>, caller: &Caller, id: &SandboxId) -> Result<String> {
        let (live, _) = self.find_local(caller, id, Access::Work).await?;
        self.pack(&live, WORKSPACE).await
    }

    /// The archive and its size.
    pub async fn open_download(&self, token: &str) -> Result<(File, u64)> {
        let Grant::Download(account, name, _) = self.local.signer.verify(token, clock::now())? else {
            return Err(not_valid());
        };
        let gone = || Error::not_found("the server no longer has this archive");
        let file = self.local.spool.read(&Place::download(&account, &name)).await?.ok_or_else(gone)?;
        let bytes = file.metadata().await.map_err(|_| gone())?.len();
        Ok((file, bytes))
    }

    pub(super) async fn pack(self: &Arc<Self>, live: &Arc<Live>, folder: &str) -> Result<String> {
        let (spool, account) = (&self.local.spool, &live.owner.account);
        if spool.download_bytes(account).await? > MAX_DOWNLOAD_BYTES {
            return Err(Error::limit(format!(
                "the account has over {} GiB of dumps; each is removed after {TRANSFER_URL_MINUTES} minutes",
                MAX_DOWNLOAD_BYTES >> 30
            )));
        }
        let awake = self.wake(live).await?;
        let received =
            spool.receive(awake.guest.download_archive(&user(), folder, true).await?, MAX_ARCHIVE_BYTES).await?;
        self.check_storage(account, received.bytes).await?;
        let until = deadline();
        let name = Spool::download_name(until);
        spool.keep(received, &Place::download(account, &name)).await?;
        Ok(self.local.signer.sign(&Grant::Download(account.clone(), name, until)))
    }
}

/// The agent puts nothing in place until it has unpacked everything.
pub(super) async fn unpack(guest: &Guest, archive: File, folder: &str) -> Result<()> {
    guest.upload_archive(&user(), folder, ReaderStream::with_capacity(archive, CHUNK_BYTES)).await?;
    Ok(())
}
