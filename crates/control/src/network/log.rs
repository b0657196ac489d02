//! A sandbox's connection log.
//!
//! The node keeps the entries of the guest that runs now, in memory. They are merged into the
//! database before that guest goes and when the server stops, and a read merges them again.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use sandlot_api::network::{NetworkActivity, NetworkLogEntry, NetworkLogQuery, NetworkVerdict};
use sandlot_api::{List, SandboxId, Timestamp};
use sandlot_node::network::{Activity, LogEntry, Standing, Verdict, trim_log};

use super::State;
use crate::hooks::Hooks;
use crate::store::{self, Executor};
use crate::{Access, Caller, Control, Live, Result};

/// How many refusals a failed command is told of.
const MAX_NOTED: usize = 3;

impl Control {
    /// Oldest first. It neither wakes the sandbox nor needs it to be alive.
    pub async fn network_log(
        &self,
        caller: &Caller,
        id: &SandboxId,
        query: NetworkLogQuery,
    ) -> Result<List<NetworkLogEntry>> {
        self.record(caller, id, Access::Manage).await?;
        // In this order: entries are stored before they leave the node.
        let current = self.current_log(id).await;
        let mut data = merge(stored(self.store.reader(), id).await?, current);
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

    async fn current_log(&self, id: &SandboxId) -> Vec<NetworkLogEntry> {
        // It fails only if the sandbox has no guest.
        let entries = self.node.network_log(&sandlot_node::SandboxId::new(id.as_str())).await;
        entries.unwrap_or_default().into_iter().map(view).collect()
    }

    async fn keep_log(&self, id: &SandboxId) {
        let mut current = self.current_log(id).await;
        if current.is_empty() {
            return;
        }
        let now = Timestamp::now();
        current.iter_mut().for_each(|entry| entry.ended_at = entry.ended_at.or(Some(now)));
        let keeping = async {
            let mut transaction = self.store.begin().await?;
            let entries = merge(stored(&mut transaction, id).await?, current);
            store::query(
                "INSERT INTO network_logs (sandbox_id, entries) VALUES ($1, $2)
                 ON CONFLICT (sandbox_id) DO UPDATE SET entries = excluded.entries",
            )
            .bind(id.as_str())
            .bind(store::to_json(&entries)?)
            .execute(&mut transaction)
            .await?;
            Result::<()>::Ok(transaction.commit().await?)
        };
        if let Err(error) = keeping.await {
            tracing::warn!(sandbox = %id, %error, "could not keep a network log");
        }
    }
}

#[async_trait]
impl Hooks for State {
    async fn opened(&self, control: &Arc<Control>) -> Result<()> {
        let stopping = control.clone();
        // As an operation, which shutdown waits for. Sandboxes that it leaves running pass no other hook.
        control.operations.spawn(async move {
            stopping.closing.cancelled().await;
            for live in stopping.sandboxes.all() {
                stopping.keep_log(&live.id).await;
            }
        });
        Ok(())
    }

    async fn leaving(&self, control: &Arc<Control>, live: &Arc<Live>) {
        control.keep_log(&live.id).await;
    }
}

async fn stored(database: impl Executor<'_>, id: &SandboxId) -> Result<Vec<NetworkLogEntry>> {
    let row = store::query("SELECT entries FROM network_logs WHERE sandbox_id = $1").bind(id.as_str());
    Ok(row.try_map(|row| store::json_column(&row, "entries")).fetch_optional(database).await?.unwrap_or_default())
}

/// An entry can be in both, since a guest may outlive the storing of its log. Its start, to the nanosecond, tells.
fn merge(mut entries: Vec<NetworkLogEntry>, current: Vec<NetworkLogEntry>) -> Vec<NetworkLogEntry> {
    let newer: HashSet<_> = current.iter().map(|entry| entry.started_at).collect();
    entries.retain(|entry| !newer.contains(&entry.started_at));
    entries.extend(current);
    trim_log(&mut entries, |entry| match entry.verdict {
        _ if entry.ended_at.is_none() => Standing::Open,
        NetworkVerdict::Allowed | NetworkVerdict::Cut => Standing::Passed,
        NetworkVerdict::Refused | NetworkVerdict::Failed => Standing::Stopped,
    });
    entries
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
