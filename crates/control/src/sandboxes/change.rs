//! The one way that a record changes: edit a copy, commit it, then publish it.

use std::sync::Arc;
use std::time::Duration;

use sandlot_api::SandboxId;
use sandlot_api::sandboxes::{ExtendSandbox, Sandbox};

use super::live::Turn;
use super::{Access, Live, Record, plan, rows};
use crate::{Caller, Control, Result, clock};

const DEFAULT_EXTENSION: Duration = Duration::from_mins(15);

struct Draft {
    live: Arc<Live>,
    old: Record,
    new: Record,
    _writing: Turn,
}

impl Draft {
    async fn open(live: &Arc<Live>) -> Self {
        let writing = live.writing.clone().lock_owned().await;
        Self { live: live.clone(), old: live.record(), new: live.record(), _writing: writing }
    }
}

impl Control {
    /// Refused once the sandbox is ending. If `edit` or the commit fails, nothing has changed.
    pub(crate) async fn change<T>(&self, live: &Arc<Live>, edit: impl FnOnce(&mut Record) -> Result<T>) -> Result<T> {
        let mut draft = Draft::open(live).await;
        live.check_alive()?;
        let value = edit(&mut draft.new)?;
        self.commit(vec![draft]).await?;
        Ok(value)
    }

    /// [`Self::change`] for several sandboxes, all or none. `edit` is told each one's place.
    pub(super) async fn change_all(
        &self,
        all: &[Arc<Live>],
        edit: impl Fn(usize, &mut Record) -> Result<()>,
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

    /// For the steps of an ending.
    pub(super) async fn change_ending(&self, live: &Arc<Live>, edit: impl FnOnce(&mut Record)) -> Result<()> {
        let mut draft = Draft::open(live).await;
        edit(&mut draft.new);
        self.commit(vec![draft]).await
    }

    async fn commit(&self, drafts: Vec<Draft>) -> Result<()> {
        let (store, node) = (self.store.clone(), self.node_name().map(str::to_owned));
        self.detach(async move {
            let mut transaction = store.begin().await?;
            for draft in &drafts {
                // It may be this node's again by now, under a newer record.
                if draft.live.left.is_cancelled() {
                    draft.live.check_alive()?;
                }
                rows::update(&mut transaction, &draft.old, &draft.new, node.as_deref()).await?;
            }
            transaction.commit().await?;
            for draft in drafts {
                draft.live.record.send_replace(draft.new);
            }
            Ok(())
        })
        .await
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
