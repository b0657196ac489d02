//! The table `nodes`: each node's lease, and what it says of itself.

use std::collections::HashMap;
use std::time::Duration;

use sandlot_api::accounts::{Node, NodeStatus};
use sandlot_core::Result;
use sandlot_core::clock::{self, DAY, Millis, SECOND};
use sandlot_node::NodeInfo;
use sandlot_store::{self as store, FromRow, Row, Store, Transaction};
use serde::{Deserialize, Serialize};

const SILENT_AFTER: Millis = 5 * SECOND;

/// Stored as JSON and read by other releases during an upgrade, so every field has a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub status: NodeStatus,
    pub backend: String,
    /// The backend, a space and a fingerprint. Nodes with the same one restore each other's snapshots.
    pub runtime: String,
    pub running: u64,
    pub paused: u64,
    pub most: u64,
    /// How many more could start now.
    pub room: u64,
    /// Whether the host is short of memory or disk.
    pub is_short: bool,
    /// What it has lately started sandboxes from, as the replicas name it.
    pub templates: Vec<u64>,
    /// The cluster's revision that it has caught up with.
    pub revision: i64,
}

#[derive(Clone, Debug, Default)]
pub struct NodeRecord {
    pub name: String,
    pub is_cordoned: bool,
    pub report: Report,
    pub lease: Millis,
    pub has_lapsed: bool,
    /// It has missed several heartbeats, though it may have lease left.
    is_silent: bool,
}

impl NodeRecord {
    pub fn new(name: String, report: Report) -> Self {
        Self { name, report, ..Self::default() }
    }

    pub fn status(&self) -> NodeStatus {
        match self.report.status {
            _ if self.has_lapsed => NodeStatus::Lost,
            NodeStatus::Ready if self.is_cordoned => NodeStatus::Draining,
            status => status,
        }
    }

    /// Whether a call may be sent to it.
    pub fn is_serving(&self) -> bool {
        !self.is_silent && matches!(self.status(), NodeStatus::Ready | NodeStatus::Draining)
    }

    pub fn takes_sandboxes(&self) -> bool {
        self.is_serving() && !self.is_cordoned
    }

    pub fn view(self) -> Node {
        let (status, Report { backend, running, paused, most, .. }) = (self.status(), self.report);

        Node {
            name: self.name,
            object: "node".to_owned(),
            status,
            backend,
            running_sandboxes: running,
            paused_sandboxes: paused,
            max_sandboxes: most,
        }
    }
}

impl FromRow for NodeRecord {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            name: row.try_get("name")?,
            is_cordoned: row.try_get("is_cordoned")?,
            report: store::json_column(row, "report")?,
            lease: row.try_get("lease_ms")?,
            has_lapsed: row.try_get("has_lapsed")?,
            is_silent: row.try_get("is_silent")?,
        })
    }
}

pub async fn all(store: &Store) -> Result<Vec<NodeRecord>> {
    let all = store::query_as(
        "SELECT *, seen_at + lease_ms < now_ms() AS has_lapsed, seen_at + $1 < now_ms() AS is_silent
         FROM nodes ORDER BY name",
    );
    all.bind(SILENT_AFTER).fetch_all(store.reader()).await
}

/// With the records' counts in place of the reports', which are a second old.
pub(super) async fn all_counted(store: &Store) -> Result<Vec<NodeRecord>> {
    let counts = store::query_as(
        "SELECT node, COUNT(*) FILTER (WHERE status <> 'paused'), COUNT(*) FILTER (WHERE status = 'paused')
         FROM sandboxes WHERE ended_at IS NULL AND node IS NOT NULL GROUP BY node",
    );
    let counts: Vec<(String, i64, i64)> = counts.fetch_all(store.reader()).await?;
    let counts: HashMap<_, _> = counts
        .into_iter()
        .map(|(node, running, paused)| (node, (running.cast_unsigned(), paused.cast_unsigned())))
        .collect();
    let mut nodes = all(store).await?;
    for NodeRecord { name, report, .. } in &mut nodes {
        (report.running, report.paused) = counts.get(name).copied().unwrap_or_default();
        report.room = if report.is_short { 0 } else { report.most.saturating_sub(report.running) };
    }
    Ok(nodes)
}

/// For [`Report::runtime`].
pub fn runtime_of(host: &NodeInfo) -> String {
    format!("{} {}", host.backend, host.fingerprint)
}

/// Waits for the node's transactions in progress, each of which shares this row, and keeps it from beginning more.
async fn stop_writes(transaction: &mut Transaction, name: &str) -> Result<Option<Millis>> {
    let seen_at = store::query_scalar("SELECT seen_at FROM nodes WHERE name = $1 FOR UPDATE");
    seen_at.bind(name).fetch_optional(transaction).await
}

pub(super) struct Registration {
    /// When the process before this one was last heard.
    pub last_seen: Millis,
    pub revision: i64,
    pub epoch: i64,
}

/// Takes the name for this data directory. `None` if another has it, and its lease has not run out.
pub(super) async fn register(
    store: &Store,
    name: &str,
    directory_id: &str,
    lease: Duration,
) -> Result<Option<Registration>> {
    let mut transaction = store.begin().await?;
    let last_seen = stop_writes(&mut transaction, name).await?.unwrap_or_else(clock::now);
    let take = store::query_as(
        "INSERT INTO nodes (name, folder_id, epoch, seen_at, lease_ms, report) VALUES ($1, $2, $3, now_ms(), $4, '{}')
         ON CONFLICT (name) DO UPDATE SET folder_id = $2, epoch = $3, seen_at = now_ms(), lease_ms = $4, report = '{}'
         WHERE nodes.folder_id = $2 OR nodes.seen_at + nodes.lease_ms < now_ms()
         RETURNING (SELECT revision FROM cluster), epoch",
    );
    let take = take.bind(name).bind(directory_id).bind(rand::random::<i64>()).bind(clock::millis(lease));
    let taken = take.fetch_optional(&mut transaction).await?;
    transaction.commit().await?;
    Ok(taken.map(|(revision, epoch)| Registration { last_seen, revision, epoch }))
}

/// Returns whether the node is cordoned, and the cluster's revision. `None` if another data directory has the name.
pub(super) async fn renew(
    store: &Store,
    name: &str,
    directory_id: &str,
    lease: Duration,
    report: &Report,
) -> Result<Option<(bool, i64)>> {
    // It inserts too, since a node that is long gone is forgotten.
    let renew = store::query_as(
        "INSERT INTO nodes (name, folder_id, epoch, seen_at, lease_ms, report) VALUES ($1, $2, $3, now_ms(), $4, $5)
         ON CONFLICT (name) DO UPDATE SET seen_at = now_ms(), lease_ms = $4, report = $5 WHERE nodes.folder_id = $2
         RETURNING is_cordoned, (SELECT revision FROM cluster)",
    );
    let renew = renew.bind(name).bind(directory_id).bind(rand::random::<i64>()).bind(clock::millis(lease));
    renew.bind(store::to_json(report)?).fetch_optional(store.unconfirmed_writer()).await
}

/// Changes the epoch of a node whose lease has run out, and returns when it was last heard. `None` if it is back.
pub async fn revoke_lease(transaction: &mut Transaction, name: &str) -> Result<Option<Millis>> {
    stop_writes(transaction, name).await?;
    let revoke = store::query_scalar(
        "UPDATE nodes SET epoch = $2 WHERE name = $1 AND seen_at + lease_ms < now_ms() RETURNING seen_at",
    );
    revoke.bind(name).bind(rand::random::<i64>()).fetch_optional(transaction).await
}

/// Deletes the node if it has not been heard for a day.
pub async fn forget_if_long_gone(store: &Store, name: &str) -> Result<()> {
    let forget = store::query("DELETE FROM nodes WHERE name = $1 AND seen_at < now_ms() - $2").bind(name).bind(DAY);
    forget.execute(store.unconfirmed_writer()).await.map(drop)
}

pub async fn set_cordoned(store: &Store, name: &str, is_cordoned: bool) -> Result<()> {
    let set = store::query("UPDATE nodes SET is_cordoned = $2 WHERE name = $1").bind(name).bind(is_cordoned);
    set.execute(store.unconfirmed_writer()).await.map(drop)
}

/// A node whose latest report names the template.
pub async fn with_template(store: &Store, template: u64) -> Result<Option<String>> {
    let query = store::query_scalar("SELECT name FROM nodes WHERE strpos(report, $1) > 0 LIMIT 1");
    query.bind(template.to_string()).fetch_optional(store.reader()).await
}
