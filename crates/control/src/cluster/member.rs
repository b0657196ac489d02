//! A node of a cluster: accepting the replicas' calls, and keeping its copies in memory as new as the database.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;
use sandlot_api::accounts::NodeStatus;
use sandlot_core::{Result, Tasks};
use sandlot_node::Node;
use sandlot_peers::cluster::{Cluster, Membership, Report, revision};
use sandlot_sandboxes::{AcceptedCall, RoutedCall};

use crate::control::Control;
use crate::settings::Settings;

const MAX_REPORTED_TEMPLATES: usize = 64;

pub struct Member {
    pub control: Arc<Control>,
    membership: Arc<Membership>,
    tasks: Tasks,
    /// The cluster's revision that it has caught up with.
    revision: AtomicI64,
    /// The node's epoch as of that revision. Held while catching up.
    epoch: tokio::sync::Mutex<Option<i64>>,
    /// What it has lately started sandboxes from, the latest first.
    templates: Mutex<VecDeque<u64>>,
}

impl Member {
    /// Call [`Control::start`] next, and then [`Self::announce`].
    pub async fn new(membership: Arc<Membership>, settings: &Settings, node: Arc<dyn Node>) -> Result<Arc<Self>> {
        let (tasks, (revision, epoch)) = (Tasks::default(), membership.joined_at);
        let peers = Arc::new(Cluster::new(membership.clone(), node.clone(), tasks.clone()));
        let control = Control::new(settings, node, membership.store.clone(), peers, tasks.clone()).await?;
        let (revision, epoch) = (revision.into(), Some(epoch).into());
        Ok(Arc::new(Self { control, membership, tasks, revision, epoch, templates: Mutex::default() }))
    }

    /// Tells the replicas that calls may come.
    pub async fn announce(self: &Arc<Self>) {
        let (member, tasks) = (self.clone(), self.tasks.clone());
        self.tasks.spawn(async move { tasks.until_shutdown(member.follow_revisions()).await });
        let member = Arc::downgrade(self);
        self.membership.announce(move || member.upgrade().map(|member| member.report()).unwrap_or_default()).await;
    }

    fn report(&self) -> Report {
        Report {
            status: if self.tasks.is_shutting_down() { NodeStatus::Away } else { NodeStatus::Ready },
            revision: self.revision.load(Ordering::SeqCst),
            templates: self.templates.lock().iter().copied().collect(),
            ..self.control.reports.node_report()
        }
    }

    /// `None` means that nothing was done, and that the replica should look again.
    pub async fn accept(self: &Arc<Self>, call: &RoutedCall) -> Result<Option<AcceptedCall>> {
        if self.tasks.is_shutting_down() {
            return Ok(None);
        }
        self.catch_up(call.revision).await?;
        self.control.sandboxes.accept(call).await
    }

    /// For a create that has succeeded. A new template is reported at once, since the next create may follow at once.
    pub async fn note_template(&self, template: u64) {
        let was_known = {
            let mut templates = self.templates.lock();
            let place = templates.iter().position(|known| *known == template);
            let was_known = place.and_then(|place| templates.remove(place)).is_some();
            templates.push_front(template);
            templates.truncate(MAX_REPORTED_TEMPLATES);
            was_known
        };
        if !was_known {
            self.membership.report_now().await;
        }
    }

    /// Catches up after each heartbeat too, so that without any call a revoked key's streams end and a new ceiling holds.
    async fn follow_revisions(self: Arc<Self>) {
        let mut heard = self.membership.revisions.subscribe();
        while let Some(Ok(())) = self.membership.replaced.run_until_cancelled(heard.changed()).await {
            let newest = *heard.borrow_and_update();
            let is_news = newest > self.revision.load(Ordering::SeqCst);
            match self.catch_up(newest).await {
                Ok(()) if is_news => self.membership.report_now().await,
                Ok(()) => {}
                Err(error) => tracing::warn!(%error, "could not catch up with the cluster; will try again"),
            }
        }
        tracing::error!("another machine has taken this node's name; it can write no more, and drops its sandboxes");
        let sandboxes = &self.control.sandboxes;
        if let Err(error) = sandboxes.drop_all(sandboxes.all()).await {
            tracing::error!(%error, "could not remove a guest");
        }
    }

    async fn catch_up(self: &Arc<Self>, wanted: i64) -> Result<()> {
        if self.revision.load(Ordering::SeqCst) >= wanted {
            return Ok(());
        }
        let member = self.clone();
        self.tasks
            .detach(async move {
                let (control, store) = (&member.control, &member.membership.store);
                let mut known_epoch = member.epoch.lock().await;
                let reached = member.revision.load(Ordering::SeqCst);
                if reached >= wanted {
                    return Ok(());
                }
                // Read before the rest, which is then at least this new.
                let (newest, epoch) = revision::newest(store, member.membership.name()).await?;
                if *known_epoch != epoch {
                    control.sandboxes.drop_reclaimed().await?;
                    *known_epoch = epoch;
                }
                for account in revision::accounts_changed_since(store, reached).await? {
                    control.accounts.reload(&account).await?;
                    control.network.reload_ceiling(&account).await?;
                }
                member.revision.store(newest, Ordering::SeqCst);
                Ok(())
            })
            .await
    }
}
