//! Archives into and out of a local sandbox, through URLs that need no key.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use sandlot_api::{AccountId, SandboxId};
use sandlot_node::guest::Guest;
use tokio::fs::File;
use tokio_util::io::ReaderStream;

use sandlot_accounts::{Access, Caller};
use sandlot_core::clock::{self, Millis, SECOND};
use sandlot_core::{Error, Result};
use sandlot_peers::{ArchiveName, FileKind};
use sandlot_sandboxes::LiveSandbox;

use crate::incoming::cut_off;
use crate::signed::{Grant, not_valid};
use crate::{Environments, ExecutionName, WORKSPACE, user};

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

impl Environments {
    /// The token for an execution's archive, or else for the workspace's.
    pub async fn grant_upload(
        &self,
        caller: &Caller,
        id: &SandboxId,
        execution: Option<&ExecutionName>,
    ) -> Result<String> {
        self.find_local(caller, id, Access::Work).await?;
        let name = execution.map_or(WORKSPACE_UPLOAD.into(), ExecutionName::upload);
        Ok(self.signer.sign(&Grant::Upload(id.clone(), name, deadline())))
    }

    pub async fn receive_upload(&self, token: &str, body: impl Stream<Item = io::Result<Bytes>>) -> Result<()> {
        let Grant::Upload(id, name, _) = self.signer.verify(token, clock::now())? else {
            return Err(not_valid());
        };
        let live =
            self.sandboxes.find_live(&id).ok_or_else(|| Error::not_found(format!("local sandbox {id} has ended")))?;
        let archive = ArchiveName::upload(&id, &name);
        let _only = self.uploads.lock(id.as_str()).await;
        // First, so that a client that overlooks a refusal does not go on with the archive before.
        self.archives().remove(&archive).await?;
        let (count, bytes) = self.archives().measure(FileKind::Upload, &[id.as_str()]).await?;
        if count >= MAX_UPLOADS {
            return Err(Error::too_large(format!("a local sandbox holds at most {MAX_UPLOADS} uploads")));
        }
        self.accounts.check_storage(&live.owner.account, 0).await?;
        let received = self.incoming.receive(body.map_err(cut_off), MAX_ARCHIVE_BYTES.saturating_sub(bytes)).await?;
        if !received.inspect(vec!["main.py".into()]).await?.missing.is_empty() && name != WORKSPACE_UPLOAD {
            return Err(Error::invalid("an execution's archive must have main.py at its top"));
        }
        self.accounts.check_storage(&live.owner.account, received.bytes).await?;
        self.archives().keep(received.path, &archive).await?;
        // If it ended meanwhile, its uploads may have been cleared before this one arrived.
        let alive = live.check_alive();
        if alive.is_err() && !live.has_left() {
            self.forget(&id).await;
        }
        alive
    }

    pub async fn initialize_workspace(self: &Arc<Self>, caller: &Caller, id: &SandboxId) -> Result<()> {
        let (live, _) = self.find_local(caller, id, Access::Work).await?;
        let missing = || Error::invalid("there is no upload to unpack: PUT a tar.gz to the URL from upload-url first");
        let upload = self.open_archive(&ArchiveName::upload(id, WORKSPACE_UPLOAD)).await?.ok_or_else(missing)?;
        unpack(&self.sandboxes.wake(&live).await?.guest, upload, WORKSPACE).await
    }

    /// Returns the token of the download.
    pub async fn dump_workspace(self: &Arc<Self>, caller: &Caller, id: &SandboxId) -> Result<String> {
        let (live, _) = self.find_local(caller, id, Access::Work).await?;
        self.pack(&live, WORKSPACE).await
    }

    /// The archive and its size.
    pub async fn open_download(&self, token: &str) -> Result<(File, u64)> {
        let Grant::Download(account, name, _) = self.signer.verify(token, clock::now())? else {
            return Err(not_valid());
        };
        let gone = || Error::not_found("the server no longer has this archive");
        let file = self.open_archive(&ArchiveName::download(&account, &name)).await?.ok_or_else(gone)?;
        let bytes = file.metadata().await.map_err(|_| gone())?.len();
        Ok((file, bytes))
    }

    pub(super) async fn open_archive(&self, name: &ArchiveName) -> Result<Option<File>> {
        Ok(self.archives().open(name).await?.map(File::from))
    }

    pub(super) async fn download_bytes(&self, account: &AccountId) -> Result<u64> {
        Ok(self.archives().measure(FileKind::Download, &[account.as_str()]).await?.1)
    }

    pub(super) async fn pack(self: &Arc<Self>, live: &Arc<LiveSandbox>, directory: &str) -> Result<String> {
        let account = &live.owner.account;
        if self.download_bytes(account).await? > MAX_DOWNLOAD_BYTES {
            return Err(Error::limit(format!(
                "the account has over {} GiB of dumps; each is removed after {TRANSFER_URL_MINUTES} minutes",
                MAX_DOWNLOAD_BYTES >> 30
            )));
        }
        let awake = self.sandboxes.wake(live).await?;
        let tar = awake.guest.download_archive(&user(), directory, false).await?;
        let received = self.incoming.receive_dump(tar, MAX_ARCHIVE_BYTES).await?;
        self.accounts.check_storage(account, received.bytes).await?;
        let until = deadline();
        let name = ArchiveName::new_download_file(until);
        self.archives().keep(received.path, &ArchiveName::download(account, &name)).await?;
        Ok(self.signer.sign(&Grant::Download(account.clone(), name, until)))
    }
}

/// The agent puts nothing in place until it has unpacked everything.
pub(super) async fn unpack(guest: &Guest, archive: File, directory: &str) -> Result<()> {
    guest.upload_archive(&user(), directory, ReaderStream::with_capacity(archive, CHUNK_BYTES)).await?;
    Ok(())
}
