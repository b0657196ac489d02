//! Keeping a node's copies in memory as new as the database: accounts, keys, ceilings, and which sandboxes it has.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::{Member, nodes};
use crate::{Control, Result, store};

/// Longer than it takes a node to count as silent.
const SPREAD_WAIT: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub(super) struct Revision {
    reached: AtomicI64,
    /// The node's, as of that revision. Held while catching up.
    epoch: Mutex<Option<i64>>,
}

impl Revision {
    pub(super) fn new(reached: i64, epoch: i64) -> Self {
        Self { reached: reached.into(), epoch: Mutex::new(Some(epoch)) }
    }

    pub(super) fn reached(&self) -> i64 {
        self.reached.load(Ordering::SeqCst)
    }
}

impl Control {
    /// Without calls too, so that a revoked key's streams end and a new ceiling holds.
    pub(crate) fn follow_revisions(self: &Arc<Self>, member: Arc<Member>) {
        let (control, mut heard) = (self.clone(), member.heard.subscribe());
        self.operations.spawn(self.closing.clone().run_until_cancelled_owned(async move {
            while let Some(Ok(())) = member.replaced.run_until_cancelled(heard.changed()).await {
                let revision = *heard.borrow_and_update();
                let is_news = revision > member.revision.reached();
                match control.catch_up(&member, revision).await {
                    Ok(()) if is_news => member.report_now().await,
                    Ok(()) => {}
                    Err(error) => tracing::warn!(%error, "could not catch up with the cluster; will try again"),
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

    /// Waits until what has been stored holds on every node that can be heard, for calls in progress too.
    pub(crate) async fn spread_revision(&self) {
        if self.cluster.is_none() {
            return;
        }
        let spread = async {
            let newest: i64 =
                store::query_scalar("SELECT revision FROM cluster").fetch_one(self.store.reader()).await?;
            while nodes::all(&self.store).await?.iter().any(|node| node.is_serving() && node.report.revision < newest) {
                sleep(LOOK_EVERY).await;
            }
            Result::<()>::Ok(())
        };
        // The change is stored whatever happens here, and a node that is behind catches up before its next call.
        let _ = timeout(SPREAD_WAIT, spread).await;
    }

    pub(crate) async fn catch_up(self: &Arc<Self>, member: &Arc<Member>, wanted: i64) -> Result<()> {
        if member.revision.reached() >= wanted {
            return Ok(());
        }
        let (control, member) = (self.clone(), member.clone());
        self.detach(async move {
            let mut known = member.revision.epoch.lock().await;
            if member.revision.reached() >= wanted {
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
