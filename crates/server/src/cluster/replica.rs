//! An API replica, and what it does with no call: watching the nodes, and seeing to sandboxes that have none.
//!
//! Every replica does all of it. The database makes sure that each thing happens once.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use sandlot_api::accounts::NodeStatus;
use sandlot_control::cluster::{ClusterKey, Locator, Subject};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::discovery::{Discovery, Found};
use super::link;
use super::placement::Fleet;
use super::target::{RouteTable, Target};
use crate::StartError;

const SURVEY_EVERY: Duration = Duration::from_millis(500);
const SURVEY_DEADLINE: Duration = Duration::from_secs(3);
const DISCOVER_EVERY: Duration = Duration::from_secs(1);
/// A replica that has not heard from Kubernetes for this long leaves cordons to the others.
const STALE_AFTER: Duration = Duration::from_secs(5);
/// For one round of any other background step.
const ROUND_DEADLINE: Duration = Duration::from_secs(120);
const CONCURRENT_PROBES: usize = 8;

pub struct Replica {
    pub(super) locator: Locator,
    pub(super) routes: RouteTable,
    pub(super) client: link::Client,
    pub(super) fleet: watch::Sender<Arc<Fleet>>,
    discovery: Discovery,
    /// With when it was.
    found: watch::Sender<(Arc<Found>, Instant)>,
    /// Whether the last survey succeeded.
    has_database: AtomicBool,
}

impl Replica {
    pub async fn start(locator: Locator, discovery: Discovery, key: &ClusterKey) -> Result<Arc<Self>, StartError> {
        let found = discovery.look().await;
        let found =
            found.map_err(|cause| StartError::setting("--node-service", format!("asking Kubernetes: {cause:?}")))?;
        let replica = Arc::new(Self {
            locator,
            routes: RouteTable::new(),
            client: link::client(key)?,
            fleet: watch::Sender::default(),
            discovery,
            found: watch::Sender::new((Arc::new(found), Instant::now())),
            has_database: AtomicBool::new(false),
        });
        replica.clone().survey().await.map_err(|cause| StartError::setting("--database-url", cause))?;
        replica.repeat("survey the nodes", SURVEY_EVERY, Self::survey);
        replica.repeat("look for nodes", DISCOVER_EVERY, |replica: Arc<Self>| async move {
            replica
                .discovery
                .look()
                .await
                .map(|found| drop(replica.found.send_replace((Arc::new(found), Instant::now()))))
        });
        replica.repeat("act on the nodes' states", SURVEY_EVERY, Self::judge);
        replica.repeat("find nodes for sandboxes", SURVEY_EVERY, Self::assign_unassigned);
        Ok(replica)
    }

    /// Why calls cannot be served, if they cannot. A node that is only restarting counts, since calls wait for it.
    pub(super) fn problem(&self) -> Option<&'static str> {
        if !self.has_database.load(Ordering::Relaxed) {
            return Some("the server's database is not available; its log has the cause");
        }
        let is_gone = self.fleet.borrow().nodes().iter().all(|node| node.record.status() == NodeStatus::Lost);
        is_gone.then_some("the cluster has no node")
    }

    /// Logs only when the step begins to fail.
    fn repeat<E: Display + Send, F>(self: &Arc<Self>, name: &'static str, pause: Duration, step: fn(Arc<Self>) -> F)
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        let replica = self.clone();
        tokio::spawn(async move {
            let mut was_failing = false;
            loop {
                sleep(pause).await;
                let error = match timeout(ROUND_DEADLINE, step(replica.clone())).await {
                    Ok(outcome) => outcome.err().map(|error| error.to_string()),
                    Err(late) => Some(late.to_string()),
                };
                if !std::mem::replace(&mut was_failing, error.is_some()) && was_failing {
                    tracing::warn!(error, "cannot {name}; trying on");
                }
            }
        });
    }

    async fn survey(self: Arc<Self>) -> sandlot_control::Result<()> {
        let silent = |_| Err(sandlot_control::Error::unavailable("the database is silent"));
        let nodes = timeout(SURVEY_DEADLINE, self.locator.survey()).await.unwrap_or_else(silent);
        self.has_database.store(nodes.is_ok(), Ordering::Relaxed);
        let fleet = Fleet::new(nodes?, &self.found.borrow().0.addresses);
        self.fleet.send_replace(Arc::new(fleet));
        Ok(())
    }

    async fn judge(self: Arc<Self>) -> sandlot_control::Result<()> {
        // After an outage, only a new survey knows that leases have had no chance.
        if self.fleet.subscribe().changed().await.is_err() {
            return Ok(());
        }
        let (fleet, (found, found_at)) = (self.fleet.borrow().clone(), self.found.borrow().clone());
        for node in fleet.nodes() {
            if node.record.status() == NodeStatus::Lost {
                self.locator.give_up(node.name()).await?;
            }
            let is_cordoned = found.cordoned.contains(node.name());
            if is_cordoned != node.record.is_cordoned && found_at.elapsed() < STALE_AFTER {
                self.locator.set_cordoned(node.name(), is_cordoned).await?;
            }
        }
        Ok(())
    }

    async fn assign_unassigned(self: Arc<Self>) -> sandlot_control::Result<()> {
        let replica = &self;
        let assign =
            |(id, wakes)| async move { replica.probe(&Target::Sandbox { subject: Subject::Sandbox(id), wakes }).await };
        stream::iter(self.locator.unassigned().await?).for_each_concurrent(CONCURRENT_PROBES, assign).await;
        Ok(())
    }
}
