//! Squaring the records with what the node holds, when the server starts.
//!
//! | The record says | The node has | Result |
//! |---|---|---|
//! | provisioning | anything | ended; nobody was told that it ran |
//! | deleting | anything | the teardown is finished |
//! | running or paused | its pause snapshot | paused; a guest left by a pause or resume is destroyed |
//! | paused | nothing, but the cluster's bucket has its snapshot | paused |
//! | running | its guest | adopted |
//! | running or paused | neither, but its guest was once set aside | paused in that |
//! | running or paused | none of these | ended, with the node's reason if it has one |
//! | nothing | a guest or snapshot | removed if the database is known to be current, and otherwise set aside |

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use sandlot_api::SnapshotId;
use sandlot_api::sandboxes::{EndReason, PauseReason, Status};
use sandlot_core::clock::Millis;
use sandlot_core::{Error, Result, ids};
use sandlot_node::{self as node, Inventory, Purpose};

use crate::pause::PAUSE_PREFIX;
use crate::record::Ending;
use crate::{FORK_PREFIX, LiveSandbox, SandboxRecord, Sandboxes, node_snapshot, table};

/// Begins the id of a guest that builds an image or a template. It may have no record to tell its kind, and holds
/// nobody's work, so a start never sets it aside.
pub const BUILD_PREFIX: &str = "bld_";

/// A guest that is set aside is saved under this prefix, its sandbox's id, `-` and an id that sorts by time.
const ASIDE_PREFIX: &str = "aside_";

/// What the node found when it started.
struct Findings {
    inventory: Inventory,
    deaths: HashMap<node::SandboxId, node::Ending>,
    /// When the last daemon last saw its sandboxes running.
    alive_at: Millis,
}

impl Sandboxes {
    pub(crate) async fn reconcile(self: &Arc<Self>) -> Result<()> {
        // In this order: a guest that dies in between is then either among the deaths or adopted and reported later.
        let deaths = std::iter::from_fn(|| tokio::task::unconstrained(self.node.next_death()).now_or_never()).collect();
        let records = table::unended(self.store.reader(), self.peers.node_name()).await?;
        if !self.store.is_paired() {
            self.set_guests_aside(&records).await?;
        }
        let inventory = self.node.inventory();
        let findings = Findings { inventory, deaths, alive_at: self.peers.last_seen().await? };

        records.into_iter().for_each(|record| self.registry.add(LiveSandbox::new(record)));
        for id in table::moving_on(&self.store, self.peers.node_name()).await? {
            if let Some(live) = self.registry.get(&id) {
                live.update_state(|state| state.is_moving = true);
            }
        }
        let all = self.registry.all();
        let outcomes = join_all(all.iter().map(|live| self.reconcile_one(live, &findings))).await;
        // One sandbox must not keep the server down. Its record is unchanged, and calls on it report what is wrong.
        for (live, error) in all.iter().zip(outcomes).filter_map(|(live, outcome)| Some((live, outcome.err()?))) {
            tracing::error!(sandbox = %live.id, %error, "could not adopt a sandbox");
        }

        let recorded: HashSet<_> = all.iter().map(|live| &live.node_id).collect();
        for id in findings.inventory.sandboxes.iter().filter(|id| !recorded.contains(id)) {
            if let Err(error) = self.node.destroy(id).await {
                tracing::warn!(sandbox = %id, %error, "could not remove a guest that has no record");
            }
        }
        self.clear_unrecorded_snapshots(&all).await
    }

    /// Saves each guest that the records do not account for: the right database may know it.
    async fn set_guests_aside(&self, records: &[SandboxRecord]) -> Result<()> {
        let known = records.iter().filter(|record| matches!(record.status, Status::Running | Status::Deleting));
        let known: HashSet<_> = known.map(|record| record.id.as_str()).collect();
        for id in self.node.inventory().sandboxes {
            if known.contains(id.as_str()) || id.as_str().starts_with(BUILD_PREFIX) {
                continue;
            }
            let snapshot = node::SnapshotId::new(ids::ordered::<String>(&format!("{ASIDE_PREFIX}{id}-")));
            match self.node.snapshot(&id, &snapshot, Purpose::Pause).await {
                // A guest that has died has nothing left to save.
                Ok(_) | Err(node::Error::NotRunning) => {}
                Err(error) => {
                    let doing = format!("sandbox {id} runs with no record, and could not be set aside");
                    return Err(Error::from(error).context(doing));
                }
            }
        }
        Ok(())
    }

    async fn clear_unrecorded_snapshots(&self, all: &[Arc<LiveSandbox>]) -> Result<()> {
        let held = self.node.inventory().snapshots;
        let mut wanted: HashSet<_> = all.iter().filter_map(|live| live.record().pause_snapshot).collect();
        for observer in self.observers() {
            wanted.extend(observer.recorded_snapshots(&held).await?);
        }
        let mut unrecorded = Vec::new();
        for id in held.iter().map(|id| SnapshotId::new(id.as_str())).filter(|id| !wanted.contains(id)) {
            let is = |prefix: &str| id.as_str().starts_with(prefix);
            // A fork's snapshot never has a record, and a cluster's node keeps copies of other nodes' snapshots.
            if is(FORK_PREFIX) || self.peers.copies().is_shared(&node_snapshot(&id)).await? {
                self.discard_snapshot(&id).await;
            } else if [SnapshotId::PREFIX, PAUSE_PREFIX, ASIDE_PREFIX].into_iter().any(is) {
                unrecorded.push(id.to_string());
            }
        }
        for id in self.store.leftovers_among("snapshots", unrecorded)? {
            self.discard_snapshot(&id.into()).await;
        }
        Ok(())
    }

    async fn reconcile_one(self: &Arc<Self>, live: &Arc<LiveSandbox>, findings: &Findings) -> Result<()> {
        let record = live.record();
        let has_guest = findings.inventory.sandboxes.contains(&live.node_id);
        let held = record.pause_snapshot.as_ref().map(node_snapshot);
        let last_seen = findings.alive_at;
        let is_shared = match &held {
            Some(snapshot) => self.peers.copies().is_shared(snapshot).await?,
            None => false,
        };
        let own_prefix = format!("{ASIDE_PREFIX}{}-", live.id);
        let aside = findings.inventory.snapshots.iter().filter(|id| id.as_str().starts_with(&own_prefix)).max();
        let stopped_at = last_seen.max(record.ready_at.unwrap_or(0));
        let ending = if let Some(ending) = record.ending() {
            ending
        } else if record.status == Status::Provisioning {
            Ending::now(EndReason::StartFailed).with_detail("the server stopped before it was ready")
        } else if is_shared || held.is_some_and(|held| findings.inventory.snapshots.contains(&held)) {
            live.update_state(|state| state.needs_sharing = !is_shared);
            if has_guest {
                self.discard_guest(live).await;
            }
            if record.status == Status::Running {
                let bytes = record.pause_snapshot.as_ref().map_or(0, |snapshot| self.measure_snapshot(snapshot));
                self.change(live, |record| record.pause(stopped_at, bytes, PauseReason::Server)).await?;
            }
            return self.clone().reap(live.clone()).await;
        } else if let Some(aside) = aside.filter(|_| !has_guest && !self.store.is_paired()) {
            let aside = SnapshotId::new(aside.as_str());
            let bytes = self.measure_snapshot(&aside);
            live.update_state(|state| state.needs_sharing = true);
            let take_back = self.change(live, |record| {
                (record.pause_snapshot, record.paused_bytes) = (Some(aside), bytes);
                match record.status {
                    Status::Running => record.pause(stopped_at, bytes, PauseReason::Server),
                    _ => Ok(()),
                }
            });
            take_back.await?;
            return self.clone().reap(live.clone()).await;
        } else if record.status == Status::Paused {
            Ending::snapshot_lost()
        } else if has_guest {
            // Not left to the sweeper, so that no call reaches one whose time ran out while the server was down.
            self.clone().reap(live.clone()).await?;
            return self.adopt(live).await;
        } else {
            let vanished = || Ending::now(EndReason::Crashed).with_detail("it was gone when the server started");
            Ending { at: last_seen, ..findings.deaths.get(&live.node_id).cloned().map_or_else(vanished, Ending::from) }
        };
        self.end_or_log(live, ending).await;
        Ok(())
    }

    async fn adopt(&self, live: &Arc<LiveSandbox>) -> Result<()> {
        let record = live.record();
        if record.status != Status::Running {
            return Ok(());
        }
        self.node.set_network(&live.node_id, self.network_policy(live)).await?;
        if record.pause_snapshot.is_some() {
            self.change(live, |record| Ok(record.pause_snapshot.take())).await?;
        }
        Ok(())
    }

    /// Bounds the bill of a sandbox that is found dead at the next start.
    pub(crate) async fn note_alive(&self) -> Result<()> {
        if self.registry.count(|status| status == Status::Running) > 0 { self.peers.note_alive().await } else { Ok(()) }
    }
}
