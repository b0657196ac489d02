//! The one way that a record changes: edit a copy, commit it, then publish it.

use std::sync::Arc;
use std::time::Duration;

use sandlot_accounts::{Access, Caller, Charges};
use sandlot_api::SandboxId;
use sandlot_api::sandboxes::{ExtendSandbox, Sandbox};
use sandlot_core::{Result, clock};
use tokio::sync::OwnedMutexGuard;

use crate::{LiveSandbox, SandboxRecord, Sandboxes, plan, table};

const DEFAULT_EXTENSION: Duration = Duration::from_mins(15);

struct Draft {
    live: Arc<LiveSandbox>,
    old: SandboxRecord,
    new: SandboxRecord,
    _writing: OwnedMutexGuard<()>,
}

impl Draft {
    async fn open(live: &Arc<LiveSandbox>) -> Self {
        let writing = live.writing.clone().lock_owned().await;
        Self { live: live.clone(), old: live.record(), new: live.record(), _writing: writing }
    }
}

impl Sandboxes {
    /// Refused once the sandbox is ending. If `edit` or the commit fails, nothing has changed.
    pub async fn change<T>(
        &self,
        live: &Arc<LiveSandbox>,
        edit: impl FnOnce(&mut SandboxRecord) -> Result<T>,
    ) -> Result<T> {
        let mut draft = Draft::open(live).await;
        live.check_alive()?;
        let value = edit(&mut draft.new)?;
        self.commit(vec![draft]).await?;
        Ok(value)
    }

    /// [`Self::change`] for several sandboxes, all or none. `edit` is told each one's place.
    pub(crate) async fn change_all(
        &self,
        all: &[Arc<LiveSandbox>],
        edit: impl Fn(usize, &mut SandboxRecord) -> Result<()>,
    ) -> Result<()> {
        let mut drafts = Vec::new();
        for (index, live) in all.iter().enumerate() {
            let mut draft = Draft::open(live).await;
            live.check_alive()?;
            edit(index, &mut draft.new)?;
            drafts.push(draft);
        }
        self.commit(drafts).await
    }

    /// [`Self::change`] for the steps of an ending, which are not refused.
    pub(crate) async fn change_ending(
        &self,
        live: &Arc<LiveSandbox>,
        edit: impl FnOnce(&mut SandboxRecord),
    ) -> Result<()> {
        let mut draft = Draft::open(live).await;
        edit(&mut draft.new);
        self.commit(vec![draft]).await
    }

    async fn commit(&self, drafts: Vec<Draft>) -> Result<()> {
        let (store, node) = (self.store.clone(), self.peers.node_name().map(str::to_owned));
        self.tasks
            .detach(async move {
                let (mut transaction, mut charges) = (store.begin().await?, Charges::default());
                for draft in &drafts {
                    // One that has left may be back by now as another `LiveSandbox`, whose record this would overwrite.
                    if draft.live.has_left() {
                        draft.live.check_alive()?;
                    }
                    table::update(&mut transaction, &draft.old, &draft.new, node.as_deref(), &mut charges).await?;
                }
                charges.write(&mut transaction).await?;
                transaction.commit().await?;
                for draft in drafts {
                    draft.live.record.send_replace(draft.new);
                }
                Ok(())
            })
            .await
    }

    /// Sets the time that is left. Unless it `may_shorten`, a sandbox that has more keeps that.
    pub async fn set_time_left(
        &self,
        caller: &Caller,
        id: &SandboxId,
        left: Duration,
        may_shorten: bool,
    ) -> Result<()> {
        let live = self.live(caller, id, Access::Manage).await?;
        let account = self.accounts.get(&live.owner.account)?;
        let set = self.change(&live, |record| {
            let now = clock::now();
            let by = clock::millis(left) - record.time_left(now).unwrap_or_default();
            if by > 0 || may_shorten {
                record.extend(by, now, self.keep_paused())?;
            }
            if by > 0 { account.check_lifetime(record.lifetime) } else { Ok(()) }
        });
        set.await?;
        self.store.flush().await
    }

    /// An expiry is decided under the same lock, so an extension either holds or is refused.
    pub async fn extend_sandbox(&self, caller: &Caller, id: &SandboxId, request: ExtendSandbox) -> Result<Sandbox> {
        let live = self.live(caller, id, Access::Manage).await?;
        let minutes = ("additional_minutes", request.additional_minutes);
        let by = plan::duration(minutes, ("additional_seconds", request.additional_seconds))?;
        let account = self.accounts.get(&live.owner.account)?;
        let extended = self.change(&live, |record| {
            record.extend(clock::millis(by.unwrap_or(DEFAULT_EXTENSION)), clock::now(), self.keep_paused())?;
            account.check_lifetime(record.lifetime)?;
            Ok(record.view(&self.host))
        });
        let extended = extended.await?;
        self.store.flush().await?;
        Ok(extended)
    }
}
