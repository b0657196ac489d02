//! The load of this host and of a cluster's nodes.

use std::collections::BTreeMap;

use sandlot_accounts::Caller;
use sandlot_api::List;
use sandlot_api::accounts::{Host, Node, NodeStatus};
use sandlot_api::sandboxes::Status;
use sandlot_core::Result;
use sandlot_peers::cluster::{NodeRecord, Report, runtime_of};

use super::Reports;

/// For an operator's monitoring. The counts are since the server's start.
pub struct ServerMetrics {
    pub host: Host,
    /// By end reason.
    pub ended: BTreeMap<String, u64>,
    /// Starts that found no room on the host in time.
    pub refused: u64,
}

impl Reports {
    pub fn host(&self, caller: &Caller) -> Result<Host> {
        caller.require_admin()?;
        let info = self.node.info();
        let paused = self.sandboxes.count(|status| status == Status::Paused);
        Ok(Host {
            object: "host".to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            backend: info.backend.to_owned(),
            backend_reason: info.backend_reason,
            cpus: info.cpus,
            memory_mib: info.memory_mib,
            memory_available_mib: info.memory_available_mib,
            disk_available_bytes: info.disk_available_bytes,
            running_sandboxes: info.sandboxes as u64,
            paused_sandboxes: paused as u64,
            pooled_sandboxes: info.pooled as u64,
            max_sandboxes: info.max_sandboxes as u64,
        })
    }

    pub fn server_metrics(&self, caller: &Caller) -> Result<ServerMetrics> {
        Ok(ServerMetrics {
            host: self.host(caller)?,
            ended: self.sandboxes.endings(),
            refused: self.sandboxes.refused_starts(),
        })
    }

    /// A single machine is one node, named `local`.
    pub async fn list_nodes(&self, caller: &Caller) -> Result<List<Node>> {
        caller.require_admin()?;
        Ok(List { data: self.peers.nodes(self.node_report()).await?.into_iter().map(NodeRecord::view).collect() })
    }

    pub(crate) fn node_report(&self) -> Report {
        let host = self.sandboxes.host();
        Report {
            status: NodeStatus::Ready,
            backend: host.backend.to_owned(),
            runtime: runtime_of(host),
            running: self.sandboxes.count(|status| status != Status::Paused) as u64,
            paused: self.sandboxes.count(|status| status == Status::Paused) as u64,
            most: host.max_sandboxes as u64,
            room: self.sandboxes.room() as u64,
            is_short: self.node.check_room().is_err(),
            ..Report::default()
        }
    }
}
