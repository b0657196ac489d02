//! Watching a directory. The agent keeps the changes until they are read, so none is lost to a fork or a pause.

use std::sync::Arc;

use futures_util::{Stream, TryStreamExt, stream};
use sandlot_accounts::Caller;
use sandlot_api::SandboxId;
use sandlot_api::files::{FileChange, FileChangeKind, WatchQuery};
use sandlot_core::{Error, Result};
use sandlot_node::guest::{self, Change, ChangeKind, Guest, MAX_WAIT_MS, Ticket};
use sandlot_sandboxes::{AwakeSandbox, Sandboxes};

use super::Files;

#[derive(Clone, Copy)]
pub struct WatchId(pub u64);

/// Keeps its sandbox from pausing for idleness. Dropping it stops the watch.
pub struct Watch {
    sandboxes: Arc<Sandboxes>,
    caller: Caller,
    awake: AwakeSandbox,
    id: Ticket,
    stops_on_drop: bool,
    /// The absolute path of the directory.
    pub path: String,
}

impl Files {
    /// Every change after this has returned is reported.
    pub async fn watch_directory(&self, caller: &Caller, id: &SandboxId, query: WatchQuery) -> Result<Watch> {
        let (target, id) = (self.target(caller, id, &query.path, query.user.as_deref()).await?, Ticket(rand::random()));
        // Made before the start, so that a caller who hangs up during it leaves no watch.
        let watch = Watch {
            sandboxes: self.sandboxes.clone(),
            caller: caller.clone(),
            awake: target.awake.clone(),
            id,
            stops_on_drop: true,
            path: target.path.clone(),
        };
        target
            .call(|guest, actor, path| async move { guest.start_watch(id, actor, path, query.recursive).await })
            .await?;
        Ok(watch)
    }

    /// The changes since the last poll of a watch that was [detached](Watch::detach).
    pub async fn poll_watch(&self, caller: &Caller, id: &SandboxId, watch: WatchId) -> Result<Vec<FileChange>> {
        let (awake, ticket) = (self.sandboxes.enter(caller, id).await?, Ticket(rand::random()));
        let read = |guest: Guest| async move { guest.read_watch(Ticket(watch.0), ticket, 0).await };
        let changes = self.sandboxes.call_guest(&awake.sandbox, awake.guest.clone(), read).await?;
        Ok(changes.into_iter().map(change_view).collect())
    }

    pub async fn stop_watch(&self, caller: &Caller, id: &SandboxId, watch: WatchId) -> Result<()> {
        let awake = self.sandboxes.enter(caller, id).await?;
        let stop = |guest: Guest| async move { guest.stop_watch(Ticket(watch.0)).await };
        self.sandboxes.call_guest(&awake.sandbox, awake.guest.clone(), stop).await
    }
}

impl Watch {
    /// Leaves the watch running, for a caller who polls. The agent ends one that goes unread.
    pub fn detach(mut self) -> WatchId {
        self.stops_on_drop = false;
        WatchId(self.id.0)
    }

    /// Ends only with an error. Through a pause it waits, and does not wake the sandbox.
    pub fn changes(self) -> impl Stream<Item = Result<FileChange>> {
        let batches = stream::try_unfold(self, |mut watch| async move {
            let changes = watch.caller.clone().unless_cut_off(watch.read()).await??;
            Ok::<_, Error>(Some((stream::iter(changes.into_iter().map(change_view).map(Ok)), watch)))
        });
        batches.try_flatten()
    }

    async fn read(&mut self) -> Result<Vec<Change>> {
        let ticket = Ticket(rand::random());
        loop {
            match self.awake.guest.read_watch(self.id, ticket, MAX_WAIT_MS).await {
                Err(guest::Error::Node(_)) => self.awake.guest = self.sandboxes.next_guest(&self.awake.sandbox).await?,
                outcome => return outcome.map_err(|error| self.awake.sandbox.explain_call(error)),
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let (true, Ok(runtime)) = (self.stops_on_drop, tokio::runtime::Handle::try_current()) else { return };
        let (sandboxes, live, id) = (self.sandboxes.clone(), self.awake.sandbox.clone(), self.id);
        runtime.spawn(async move {
            // A paused sandbox is not woken for this. Its agent ends the watch once it has gone unread.
            if let Ok(Some(guest)) = sandboxes.peek(&live).await {
                let _ = guest.stop_watch(id).await;
            }
        });
    }
}

fn change_view(Change { kind, name }: Change) -> FileChange {
    let kind = match kind {
        ChangeKind::Create => FileChangeKind::Create,
        ChangeKind::Write => FileChangeKind::Write,
        ChangeKind::Remove => FileChangeKind::Remove,
        ChangeKind::Rename => FileChangeKind::Rename,
        ChangeKind::Attributes => FileChangeKind::Attributes,
        ChangeKind::Overflow => FileChangeKind::Overflow,
    };
    FileChange { kind, name }
}
