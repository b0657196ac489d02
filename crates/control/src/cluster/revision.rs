//! Keeping a node's copies in memory as new as the database: accounts, keys, ceilings, and which sandboxes it has.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use tokio::sync::Mutex;

use super::Member;
use crate::{Control, Result, store};

pub(super) struct Revision {
    reached: AtomicI64,
    /// The node's, as of that revision. Held while catching up.
    epoch: Mutex<Option<i64>>,
}

impl Revision {
    pub(super) fn new(reached: i64, epoch: i64) -> Self {
        Self { reached: reached.into(), epoch: Mutex::new(Some(epoch)) }
    }
}

impl Control {
    /// Without calls too, so that a revoked key's streams end and a new ceiling holds.
    pub(crate) fn follow_revisions(self: &Arc<Self>, member: Arc<Member>) {
        let (control, mut heard) = (self.clone(), member.heard.subscribe());
        self.operations.spawn(self.closing.clone().run_until_cancelled_owned(async move {
            while let Some(Ok(())) = member.replaced.run_until_cancelled(heard.changed()).await {
                let revision = *heard.borrow_and_update();
                if let Err(error) = control.catch_up(&member, revision).await {
                    tracing::warn!(%error, "could not catch up with the cluster; will try again");
                }
            }
            tracing::error!(
                "another machine has taken this node's name; it can write no more, and drops its sandboxes"
            );
            if let Err(error) = control.drop_all(control.sandboxes.all()).await {
                tracing::error!(%error, "could not remove a guest");
            }
        }));
    }

    pub(crate) async fn catch_up(self: &Arc<Self>, member: &Arc<Member>, wanted: i64) -> Result<()> {
        if member.revision.reached.load(Ordering::SeqCst) >= wanted {
            return Ok(());
        }
        let (control, member) = (self.clone(), member.clone());
        self.detach(async move {
            let mut known = member.revision.epoch.lock().await;
            if member.revision.reached.load(Ordering::SeqCst) >= wanted {
                return Ok(());
            }
            // Before the rest, which is then at least this new.
            let newest = store::query_as("SELECT revision, (SELECT epoch FROM nodes WHERE name = $1) FROM cluster");
            let (revision, epoch) = newest.bind(member.name()).fetch_one(control.store.reader()).await?;
            if *known != epoch {
                control.drop_forfeited(&member).await?;
                *known = epoch;
            }
            control.accounts.reload(&control.store).await?;
            control.reload_ceilings().await?;
            member.revision.reached.store(revision, Ordering::SeqCst);
            Ok(())
        })
        .await
    }
}
