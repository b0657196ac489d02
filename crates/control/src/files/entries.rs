//! Calls that answer with one entry: describing, making and moving.

use sandlot_accounts::Caller;
use sandlot_api::SandboxId;
use sandlot_api::files::{FileEntry, MakeDirectory, MoveFile, PathQuery};
use sandlot_core::Result;
use sandlot_core::input::{self, MAX_PATH_BYTES};
use sandlot_node::guest::{Entry, Ticket};

use super::{Files, entry_view};

pub(crate) fn entry_at(path: String, entry: Entry) -> FileEntry {
    FileEntry { path: Some(path), ..entry_view(entry) }
}

impl Files {
    /// A symbolic link is described, not followed.
    pub async fn stat_file(&self, caller: &Caller, id: &SandboxId, query: PathQuery) -> Result<FileEntry> {
        let target = self.target(caller, id, &query.path, query.user.as_deref()).await?;
        let entry = target.call(|guest, actor, path| async move { guest.stat(actor, path).await }).await?;
        Ok(entry_at(target.path, entry))
    }

    /// Also returns whether the directory is new.
    pub async fn make_directory(
        &self,
        caller: &Caller,
        id: &SandboxId,
        request: MakeDirectory,
    ) -> Result<(FileEntry, bool)> {
        let target = self.target(caller, id, &request.path, request.user.as_deref()).await?;
        let ticket = Ticket(rand::random());
        let made = target.call(|guest, actor, path| async move { guest.make_directory(actor, path, ticket).await });
        let (entry, is_new) = made.await?;
        Ok((entry_at(target.path, entry), is_new))
    }

    pub async fn move_file(&self, caller: &Caller, id: &SandboxId, request: MoveFile) -> Result<FileEntry> {
        input::argument("from", &request.from, MAX_PATH_BYTES)?;
        input::argument("to", &request.to, MAX_PATH_BYTES)?;
        let source = self.target(caller, id, &request.from, request.user.as_deref()).await?;
        let (to, ticket) = (&source.awake.absolute(&source.actor, &request.to).await?, Ticket(rand::random()));
        let entry =
            source.call(|guest, actor, from| async move { guest.move_file(actor, from, to, ticket).await }).await?;
        Ok(entry_at(to.clone(), entry))
    }
}
