//! What nodes say of themselves, and what the others make of it.

use sandlot_api::List;
use sandlot_api::accounts::{Node, NodeStatus};
use sandlot_api::sandboxes::Status;
use serde::{Deserialize, Serialize};

use crate::clock::Millis;
use crate::store::{self, FromRow, Row, Store};
use crate::{Caller, Control, Result};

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
    /// What it has lately started sandboxes from, as the replicas name it.
    pub templates: Vec<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct NodeRecord {
    pub name: String,
    pub is_cordoned: bool,
    pub report: Report,
    pub(super) lease: Millis,
    pub(super) has_lapsed: bool,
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

    fn view(self) -> Node {
        let (status, Report { backend, running, paused, most, .. }) = (self.status(), self.report);
        let unless_lost = |count| if status == NodeStatus::Lost { 0 } else { count };
        Node {
            name: self.name,
            object: "node".to_owned(),
            status,
            backend,
            running_sandboxes: unless_lost(running),
            paused_sandboxes: unless_lost(paused),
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
        })
    }
}

pub(super) async fn all(store: &Store) -> Result<Vec<NodeRecord>> {
    let all = store::query_as("SELECT *, seen_at + lease_ms < now_ms() AS has_lapsed FROM nodes ORDER BY name");
    Ok(all.fetch_all(store.reader()).await?)
}

impl Control {
    /// A single machine is one node, named `local`.
    pub async fn list_nodes(&self, caller: &Caller) -> Result<List<Node>> {
        caller.require_admin()?;
        let records = match self.cluster {
            Some(_) => all(&self.store).await?,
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
            templates: self.cluster.as_ref().map(|member| member.templates()).unwrap_or_default(),
        }
    }

    pub(crate) fn runtime(&self) -> String {
        format!("{} {}", self.host.backend, self.host.fingerprint)
    }

    /// How many more sandboxes the other nodes could restore from this one's snapshots.
    pub(crate) async fn room_elsewhere(&self) -> Result<usize> {
        let Some(member) = &self.cluster else { return Ok(0) };
        let (nodes, runtime) = (all(&self.store).await?, self.runtime());
        let others = nodes.iter().filter(|node| node.name != member.name() && node.status() == NodeStatus::Ready);
        Ok(others.filter(|node| node.report.runtime == runtime).map(|node| node.report.room as usize).sum())
    }
}
