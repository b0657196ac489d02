//! What nodes say of themselves, and what the others make of it.

use std::collections::HashMap;

use sandlot_api::List;
use sandlot_api::accounts::{Node, NodeStatus};
use sandlot_api::sandboxes::Status;
use serde::{Deserialize, Serialize};

use crate::clock::{Millis, SECOND};
use crate::store::{self, FromRow, Row, Store};
use crate::{Caller, Control, Result};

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
    /// Of memory or disk.
    pub is_short: bool,
    /// What it has lately started sandboxes from, as the replicas name it.
    pub templates: Vec<u64>,
    /// The one that it has caught up with.
    pub revision: i64,
}

#[derive(Clone, Debug, Default)]
pub struct NodeRecord {
    pub name: String,
    pub is_cordoned: bool,
    pub report: Report,
    pub(super) lease: Millis,
    pub(super) has_lapsed: bool,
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

    fn view(self) -> Node {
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
    fn from_row(row: &Row) -> sqlx::Result<Self> {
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

pub(super) async fn all(store: &Store) -> Result<Vec<NodeRecord>> {
    let all = store::query_as(
        "SELECT *, seen_at + lease_ms < now_ms() AS has_lapsed, seen_at + $1 < now_ms() AS is_silent
         FROM nodes ORDER BY name",
    );
    Ok(all.bind(SILENT_AFTER).fetch_all(store.reader()).await?)
}

/// With the records' counts in place of the reports', which are a second old.
async fn counted(store: &Store) -> Result<Vec<NodeRecord>> {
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

impl Control {
    /// A single machine is one node, named `local`.
    pub async fn list_nodes(&self, caller: &Caller) -> Result<List<Node>> {
        caller.require_admin()?;
        let records = match self.cluster {
            Some(_) => counted(&self.store).await?,
            None => vec![NodeRecord::new("local".to_owned(), self.report())],
        };
        Ok(List { data: records.into_iter().map(NodeRecord::view).collect() })
    }

    pub(super) fn report(&self) -> Report {
        Report {
            status: if self.closing.is_cancelled() { NodeStatus::Away } else { NodeStatus::Ready },
            backend: self.host.backend.to_owned(),
            runtime: self.runtime(),
            running: self.sandboxes.count(|status| status != Status::Paused) as u64,
            paused: self.sandboxes.count(|status| status == Status::Paused) as u64,
            most: self.host.max_sandboxes as u64,
            room: self.room() as u64,
            is_short: self.node.check_room().is_err(),
            revision: self.cluster.as_ref().map_or(0, |member| member.revision.reached()),
            templates: self.cluster.as_ref().map(|member| member.templates()).unwrap_or_default(),
        }
    }

    pub(crate) fn runtime(&self) -> String {
        format!("{} {}", self.host.backend, self.host.fingerprint)
    }

    /// How many more sandboxes the other nodes could restore from this one's snapshots.
    pub(crate) async fn room_elsewhere(&self) -> Result<usize> {
        let Some(member) = &self.cluster else { return Ok(0) };
        let (nodes, runtime) = (counted(&self.store).await?, self.runtime());
        let others = nodes.iter().filter(|node| node.name != member.name() && node.takes_sandboxes());
        Ok(others.filter(|node| node.report.runtime == runtime).map(|node| node.report.room as usize).sum())
    }
}
