//! Connection logs in the database.
//!
//! Every few seconds, the entries that have changed are stored as a batch, so a crash loses little
//! and a long log is not rewritten for each connection. Batches are merged into the sandbox's one
//! list when they pile up, before its guest goes, and when the server stops.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use sandlot_api::network::{NetworkLogEntry, NetworkVerdict};
use sandlot_api::{SandboxId, Timestamp};
use sandlot_core::{Result, ids};
use sandlot_node::network::{Standing, trim_log};
use sandlot_store::{self as store, Executor};

use super::Network;

const SAVE_EVERY: Duration = Duration::from_secs(3);
/// Past this many entries in a sandbox's batches, they are merged.
const MAX_BATCHED_ENTRIES: usize = 1000;
/// SQLite's other writers wait for each transaction, so it is kept short.
const SANDBOXES_PER_TRANSACTION: usize = 16;

/// Held to add a batch or to merge batches, so that a merge deletes only the batches that it has read.
const LOCK: &str = "network log";

/// What the database has of a running guest's log.
#[derive(Default)]
struct Saved {
    fingerprints: HashSet<u64>,
    batched_entries: usize,
}

impl Network {
    pub(super) async fn save_logs_until_shutdown(&self) {
        let _ = self.tasks.until_shutdown(self.save_regularly()).await;
        // No event tells of the sandboxes that a shutdown leaves running.
        for live in self.sandboxes.all() {
            self.save_whole_log(&live.id).await;
        }
    }

    async fn save_regularly(&self) {
        let mut saved = HashMap::new();
        loop {
            tokio::time::sleep(SAVE_EVERY).await;
            if let Err(error) = self.save_changes(&mut saved).await {
                tracing::warn!(%error, "could not save network logs; will try again");
            }
        }
    }

    async fn save_changes(&self, saved: &mut HashMap<SandboxId, Saved>) -> Result<()> {
        saved.retain(|id, _| self.sandboxes.find_live(id).is_some());
        let mut has_written = false;
        for sandboxes in self.sandboxes.all().chunks(SANDBOXES_PER_TRANSACTION) {
            let mut batches = Vec::new();
            for live in sandboxes {
                let now = Timestamp::now();
                let mut entries = self.current_log(&live.id).await;
                let fingerprints: HashSet<_> = entries.iter().map(fingerprint).collect();
                if let Some(known) = saved.get(&live.id) {
                    entries.retain(|entry| !known.fingerprints.contains(&fingerprint(entry)));
                }
                if !entries.is_empty() {
                    batches.push((&live.id, fingerprints, ended_by(now, entries)));
                }
            }
            if batches.is_empty() {
                tokio::task::yield_now().await;
                continue;
            }
            let mut transaction = self.store.begin().await?;
            for (id, _, entries) in &batches {
                transaction.lock(LOCK, id.as_str()).await?;
                store::query("INSERT INTO network_log_batches (sandbox_id, id, entries) VALUES ($1, $2, $3)")
                    .bind(id.as_str())
                    .bind(ids::ordered::<String>(""))
                    .bind(store::to_json(entries)?)
                    .execute(&mut transaction)
                    .await?;
            }
            transaction.commit().await?;
            has_written = true;
            for (id, fingerprints, entries) in batches {
                let known = saved.entry(id.clone()).or_default();
                known.fingerprints = fingerprints;
                known.batched_entries += entries.len();
                if known.batched_entries > MAX_BATCHED_ENTRIES {
                    self.compact(id, Vec::new()).await?;
                    known.batched_entries = 0;
                }
            }
        }
        if has_written { self.store.flush().await } else { Ok(()) }
    }

    pub(super) async fn save_whole_log(&self, id: &SandboxId) {
        let now = Timestamp::now();
        let current = ended_by(now, self.current_log(id).await);
        if !current.is_empty()
            && let Err(error) = self.compact(id, current).await
        {
            tracing::warn!(sandbox = %id, %error, "could not save a network log");
        }
    }

    /// Merges the sandbox's batches and `current` into its list.
    async fn compact(&self, id: &SandboxId, current: Vec<NetworkLogEntry>) -> Result<()> {
        let mut transaction = self.store.begin().await?;
        transaction.lock(LOCK, id.as_str()).await?;
        let entries = merged_with_stored(&mut transaction, id, current).await?;
        store::query(
            "INSERT INTO network_logs (sandbox_id, entries) VALUES ($1, $2)
         ON CONFLICT (sandbox_id) DO UPDATE SET entries = excluded.entries",
        )
        .bind(id.as_str())
        .bind(store::to_json(&entries)?)
        .execute(&mut transaction)
        .await?;
        let clear = store::query("DELETE FROM network_log_batches WHERE sandbox_id = $1").bind(id.as_str());
        clear.execute(&mut transaction).await?;
        transaction.commit().await
    }
}

/// The whole log, oldest first.
pub(super) async fn merged_with_stored(
    database: impl Executor<'_>,
    id: &SandboxId,
    current: Vec<NetworkLogEntry>,
) -> Result<Vec<NetworkLogEntry>> {
    let lists = store::query(
        "SELECT entries FROM network_logs WHERE sandbox_id = $1
         UNION ALL SELECT entries FROM network_log_batches WHERE sandbox_id = $1",
    );
    let lists: Vec<Vec<NetworkLogEntry>> =
        lists.bind(id.as_str()).try_map(|row| store::json_column(&row, "entries")).fetch_all(database).await?;
    let mut entries: Vec<_> = current.into_iter().chain(lists.into_iter().flatten()).collect();
    // An entry's start, to the nanosecond, identifies it. Its newest copy is still open, or has the latest end.
    entries.sort_by_key(|entry| (entry.started_at, std::cmp::Reverse(entry.ended_at.unwrap_or(Timestamp::MAX))));
    entries.dedup_by_key(|entry| entry.started_at);
    trim_log(&mut entries, |entry| match entry.verdict {
        _ if entry.ended_at.is_none() => Standing::Open,
        NetworkVerdict::Allowed | NetworkVerdict::Cut => Standing::Passed,
        NetworkVerdict::Refused | NetworkVerdict::Failed => Standing::Stopped,
    });
    Ok(entries)
}

/// A stored entry is never open: a crash would end its connection with nobody left to say so.
/// `now` is from before the entries were read, so that a connection's real end is never earlier.
fn ended_by(now: Timestamp, mut entries: Vec<NetworkLogEntry>) -> Vec<NetworkLogEntry> {
    entries.iter_mut().for_each(|entry| entry.ended_at = entry.ended_at.or(Some(now.max(entry.started_at))));
    entries
}

/// Changes whenever the entry does. A verdict changes only together with the end.
fn fingerprint(entry: &NetworkLogEntry) -> u64 {
    let mut hasher = DefaultHasher::new();
    (entry.started_at, entry.ended_at, entry.bytes_sent, entry.bytes_received).hash(&mut hasher);
    (&entry.address, entry.intercepted).hash(&mut hasher);
    hasher.finish()
}
