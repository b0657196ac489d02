//! A sandbox's connection log.
//!
//! The node keeps the entries of the guest that runs now, in memory. A read merges them with
//! those that [`log_store`] has saved.

use std::collections::HashSet;

use sandlot_accounts::{Access, Caller};
use sandlot_api::network::{NetworkActivity, NetworkLogEntry, NetworkLogQuery, NetworkVerdict};
use sandlot_api::{List, SandboxId, Timestamp};
use sandlot_core::Result;
use sandlot_node::network::{Activity, LogEntry, Verdict};

use super::{Network, log_store};

/// How many refusals a failed command is told of.
const MAX_NOTED: usize = 3;

impl Network {
    /// Oldest first. It neither wakes the sandbox nor needs it to be alive.
    pub async fn network_log(
        &self,
        caller: &Caller,
        id: &SandboxId,
        query: NetworkLogQuery,
    ) -> Result<List<NetworkLogEntry>> {
        self.sandboxes.record(caller, id, Access::Manage).await?;
        // In this order: entries are stored before they leave the node.
        let current = self.current_log(id).await;
        let mut data = log_store::merged_with_stored(self.store.reader(), id, current).await?;
        data.retain(|entry| query.verdict.is_none_or(|verdict| entry.verdict == verdict));
        Ok(List { data })
    }

    /// For a command that has failed: what the gateway refused or cut since it started, if anything.
    pub(crate) async fn refusal_note(&self, id: &SandboxId, since: Timestamp) -> Option<String> {
        let mut seen = HashSet::new();
        let refusals: Vec<_> = (self.current_log(id).await.into_iter())
            .filter(|entry| matches!(entry.verdict, NetworkVerdict::Refused | NetworkVerdict::Cut))
            .filter(|entry| {
                entry.ended_at.is_some_and(|ended_at| ended_at >= since) && seen.insert(entry.destination())
            })
            .map(|entry| format!("{} ({})", entry.destination(), entry.reason.unwrap_or_default()))
            .collect();
        let more = match refusals.len() {
            0 => return None,
            1..=MAX_NOTED => String::new(),
            count => format!(", and {} more in the network log", count - MAX_NOTED),
        };
        Some(format!("the gateway refused {}{more}", refusals[..refusals.len().min(MAX_NOTED)].join(", ")))
    }

    pub(super) async fn current_log(&self, id: &SandboxId) -> Vec<NetworkLogEntry> {
        // It fails only if the sandbox has no guest.
        let entries = self.node.network_log(&sandlot_node::SandboxId::new(id.as_str())).await;
        entries.unwrap_or_default().into_iter().map(view).collect()
    }
}

fn view(entry: LogEntry) -> NetworkLogEntry {
    NetworkLogEntry {
        kind: match entry.activity {
            Activity::Connection => NetworkActivity::Connection,
            Activity::Lookup => NetworkActivity::Lookup,
        },
        name: entry.name,
        address: entry.address.map(|address| address.to_string()),
        port: entry.port,
        verdict: match entry.verdict {
            Verdict::Allowed => NetworkVerdict::Allowed,
            Verdict::Refused => NetworkVerdict::Refused,
            Verdict::Cut => NetworkVerdict::Cut,
            Verdict::Failed => NetworkVerdict::Failed,
        },
        reason: entry.reason,
        intercepted: entry.intercepted,
        bytes_sent: entry.bytes_sent,
        bytes_received: entry.bytes_received,
        started_at: entry.started_at,
        ended_at: entry.ended_at,
    }
}
