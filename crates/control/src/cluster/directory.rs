//! All that an API replica asks of the database.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use sandlot_api::SandboxId;

use super::{ClusterKey, NodeRecord, lock, nodes};
use crate::clock::{self, DAY};
use crate::store::{self, Opener, Store};
use crate::{Result, Settings, executions, ids, local, sandboxes};

/// A longer time between two surveys may hide an outage of the database.
const MAX_GAP: Duration = Duration::from_secs(3);
const STRAYS_AT_ONCE: i64 = 64;

/// How a request names its sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Sandbox(String),
    Preview(String),
    /// The id of a local sandbox, or of one of its servers.
    Server(String),
}

impl Subject {
    pub fn of_execution(id: &str) -> Option<Self> {
        executions::sandbox_in_id(id).map(|id| Self::Sandbox(id.to_owned()))
    }

    /// The token is not checked: the node does that.
    pub fn of_token(token: &str) -> Option<Self> {
        local::sandbox_in_token(token).map(|id| Self::Sandbox(id.to_string()))
    }
}

#[derive(Debug, Default)]
pub struct Location {
    pub revision: i64,
    /// Unless it has ended, or never was.
    pub sandbox: Option<SandboxId>,
    pub node: Option<String>,
    /// What it is paused into.
    pub snapshot: Option<String>,
}

/// The node that took a snapshot.
#[derive(Clone, Debug)]
pub struct Maker {
    pub node: String,
    pub runtime: String,
}

pub struct Directory {
    store: Store,
    /// The first and last of the latest surveys that came with no gap.
    contact: Mutex<Option<(Instant, Instant)>>,
}

impl Directory {
    pub async fn open(database_url: String, key: &ClusterKey) -> Result<Self> {
        let settings = Settings { database_url: Some(database_url), ..Settings::default() };
        let store = Store::open(&settings, Opener::Replica).await?;
        key.check(&store).await?;
        Ok(Self { store, contact: Mutex::default() })
    }

    pub async fn locate(&self, subject: Option<&Subject>) -> Result<Location> {
        let mut query = store::query_as(
            "SELECT revision, s.id, s.node, CASE WHEN s.status = 'paused' THEN s.pause_snapshot_id END
             FROM cluster LEFT JOIN sandboxes s ON s.ended_at IS NULL AND s.id = ",
        );
        let (id, text) = match subject {
            None => ("$1", None),
            Some(Subject::Sandbox(id)) => ("$1", Some(id)),
            Some(Subject::Preview(name)) => ("(SELECT sandbox_id FROM previews WHERE name = $1)", Some(name)),
            Some(Subject::Server(id)) => {
                ("COALESCE((SELECT sandbox_id FROM local_servers WHERE id = $1), $1)", Some(id))
            }
        };
        query.push(id);
        let (revision, sandbox, node, snapshot): (_, Option<String>, _, _) =
            query.bind(text).fetch_one(self.store.reader()).await?;
        Ok(Location { revision, sandbox: sandbox.map(SandboxId::from), node, snapshot })
    }

    pub async fn maker_of(&self, snapshot: &str) -> Result<Option<Maker>> {
        let query =
            store::query_as("SELECT node, runtime FROM shelf_files WHERE kind = 'snapshot' AND folder = $1 LIMIT 1");
        let found = query.bind(snapshot).fetch_optional(self.store.reader()).await?;
        Ok(found.map(|(node, runtime)| Maker { node, runtime }))
    }

    /// For a template that is newer than the last survey. Any node could make it, so no runtime is named.
    pub async fn holder_of(&self, template: u64) -> Result<Option<Maker>> {
        let query = store::query_scalar("SELECT name FROM nodes WHERE strpos(report, $1) > 0 LIMIT 1");
        let found = query.bind(template.to_string()).fetch_optional(self.store.reader()).await?;
        Ok(found.map(|node| Maker { node, runtime: String::new() }))
    }

    /// Only to decide how much of a request to read. The node authenticates it.
    pub async fn knows_key(&self, secret: &str) -> Result<bool> {
        let query = store::query("SELECT 1 FROM api_keys WHERE digest = $1").bind(ids::digest(secret.trim()));
        Ok(query.fetch_optional(self.store.reader()).await?.is_some())
    }

    /// Call it about twice a second. A node counts as lost only if the database has been there for
    /// all of its lease: otherwise an outage would cost every node its sandboxes.
    pub async fn survey(&self) -> Result<Vec<NodeRecord>> {
        let mut nodes = nodes::all(&self.store).await.inspect_err(|_| *lock(&self.contact) = None)?;
        let (mut contact, now) = (lock(&self.contact), Instant::now());
        let since = contact.filter(|(_, last)| now - *last < MAX_GAP).map_or(now, |(first, _)| first);
        *contact = Some((since, now));
        nodes.iter_mut().for_each(|node| node.has_lapsed &= clock::millis(now - since) >= node.lease);
        Ok(nodes)
    }

    /// For a node that a survey found lost. It changes nothing if the node has been heard since.
    pub async fn give_up(&self, node: &str) -> Result<()> {
        let held = store::query("SELECT 1 FROM sandboxes WHERE node = $1 AND ended_at IS NULL LIMIT 1").bind(node);
        if held.fetch_optional(self.store.reader()).await?.is_none() {
            return self.forget_if_long_gone(node).await;
        }
        let mut transaction = self.store.begin().await?;
        let revoke = store::query_scalar(
            "UPDATE nodes SET epoch = $2 WHERE name = $1 AND seen_at + lease_ms < now_ms() RETURNING seen_at",
        );
        let seen_at = revoke.bind(node).bind(rand::random::<i64>()).fetch_optional(&mut transaction).await?;
        let Some(seen_at) = seen_at else { return Ok(()) };
        let (ended, freed) = sandboxes::forfeit(&mut transaction, node, seen_at).await?;
        store::query("UPDATE cluster SET revision = revision + 1").execute(&mut transaction).await?;
        transaction.commit().await?;
        tracing::warn!(
            node,
            ended,
            freed,
            "a node is lost: its running sandboxes have ended, and its paused ones are free"
        );
        Ok(())
    }

    async fn forget_if_long_gone(&self, node: &str) -> Result<()> {
        let old = store::query("SELECT 1 FROM nodes WHERE name = $1 AND seen_at < now_ms() - $2").bind(node).bind(DAY);
        if old.fetch_optional(self.store.reader()).await?.is_some() {
            let forget = store::query(
                "WITH gone AS (DELETE FROM nodes WHERE name = $1 AND seen_at < now_ms() - $2 RETURNING name),
                      marks AS (DELETE FROM writers WHERE name IN (SELECT name FROM gone))
                 DELETE FROM templates WHERE node IN (SELECT name FROM gone)",
            );
            forget.bind(node).bind(DAY).execute(self.store.writer()).await?;
        }
        Ok(())
    }

    pub async fn set_cordoned(&self, node: &str, is_cordoned: bool) -> Result<()> {
        let set = store::query("UPDATE nodes SET is_cordoned = $2 WHERE name = $1").bind(node).bind(is_cordoned);
        Ok(set.execute(self.store.out_of_turn()).await.map(drop)?)
    }

    /// Sandboxes that no node has and that need one, each with whether it is to run: otherwise it is to end.
    pub async fn strays(&self) -> Result<Vec<(String, bool)>> {
        let strays = store::query_as(
            "SELECT id, COALESCE(ends_at > $1, TRUE) AS runs FROM (
                 SELECT id, wakes, COALESCE(kept_until, ready_at + lifetime_ms + stopped_ms) AS ends_at FROM sandboxes
                 WHERE node IS NULL AND ended_at IS NULL
             ) AS free WHERE wakes OR ends_at <= $1
             ORDER BY runs, random() LIMIT $2",
        );
        Ok(strays.bind(clock::now()).bind(STRAYS_AT_ONCE).fetch_all(self.store.reader()).await?)
    }
}
