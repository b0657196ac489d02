//! All that an API replica asks of the database.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sandlot_accounts::{Accounts, Charges};
use sandlot_api::SandboxId;
use sandlot_api::sandboxes::EndReason;
use sandlot_core::{Result, clock, ids};
use sandlot_peers::cluster::{self, ClusterKey, Maker, NodeRecord, nodes, revision};
use sandlot_sandboxes::groups::table::NODE_OF_SANDBOX_OR_GROUP;
use sandlot_sandboxes::reclaim::{self, Reclaimed};
use sandlot_sandboxes::table as sandboxes;
use sandlot_store::{self as store, Role, Settings, Store, Vault};

use crate::e2b::SignedUrl;
use crate::volumes::{VolumeSubject, home};
use crate::{executions, previews};

/// A longer time between two surveys may hide an outage of the database.
const MAX_GAP: Duration = Duration::from_secs(3);
const UNASSIGNED_AT_ONCE: i64 = 64;
/// Takes a group's name, a key's digest, and the id or name of a project.
const MEMBER_OF_GROUP: &str = "(SELECT g.id FROM api_keys k JOIN accounts a ON a.id = k.account_id
     JOIN projects p ON p.account_id = a.id AND COALESCE($3, k.project_id, a.default_project_id) IN (p.id, p.name)
     JOIN sandboxes g ON g.project_id = p.id AND g.group_name = $1 AND g.ended_at IS NULL
     WHERE k.digest = $2 LIMIT 1)";

/// How a request names its sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Sandbox(String),
    Preview(String),
    /// The id of a local sandbox, or of one of its servers.
    Server(String),
    /// Any member of a group. The key's digest tells the account, and the project unless the request names one.
    Group {
        key_digest: String,
        project: Option<String>,
        name: String,
    },
    /// One of E2B's file URLs, which names no sandbox.
    SignedUrl(SignedUrl),
}

impl Subject {
    pub fn of_group(key: &str, project: Option<String>, name: String) -> Self {
        // PostgreSQL refuses a NUL, and no name has one.
        let text = |text: String| text.replace('\0', " ");
        Self::Group { key_digest: ids::digest(key.trim()), project: project.map(text), name: text(name) }
    }

    pub fn of_execution(id: &str) -> Option<Self> {
        cluster::sandbox_of_execution(id).map(|id| Self::Sandbox(id.to_owned()))
    }
}

#[derive(Debug, Default)]
pub struct Location {
    pub revision: i64,
    /// Unless it has ended, or never was.
    pub sandbox: Option<SandboxId>,
    /// The node that has it, or that must take it because others of its group are there.
    pub node: Option<String>,
    /// What it is paused into.
    pub snapshot: Option<String>,
    /// The node that has its volumes or its group's, and so the only one that can run it.
    pub home: Option<String>,
}

pub struct Locator {
    store: Store,
    vault: Vault,
    /// The first and last of the latest surveys that came with no gap.
    contact: Mutex<Option<(Instant, Instant)>>,
}

impl Locator {
    pub async fn open(database_url: String, key: &ClusterKey) -> Result<Self> {
        let settings = Settings { database_url: Some(database_url), ..Settings::default() };
        let store = Store::open(&settings, Role::Replica).await?;
        key.check(&store).await?;
        Ok(Self { store, vault: key.vault()?, contact: Mutex::default() })
    }

    pub async fn locate(&self, subject: Option<&Subject>) -> Result<Location> {
        let mut query = store::query_as("SELECT revision, s.id, ");
        query.push(NODE_OF_SANDBOX_OR_GROUP).push(
            ", CASE WHEN s.status = 'paused' THEN s.pause_snapshot_id END,
                 (SELECT v.node FROM sandboxes o JOIN sandbox_volumes m ON m.sandbox_id = o.id JOIN volumes v ON v.id = m.volume_id
                  WHERE o.id = s.id OR o.project_id = s.project_id AND o.group_name = s.group_name AND o.ended_at IS NULL
                  LIMIT 1)
             FROM cluster LEFT JOIN sandboxes s ON s.ended_at IS NULL AND s.id = ",
        );
        let signer = match subject {
            Some(Subject::SignedUrl(url)) => url.find_sandbox(&self.store, &self.vault).await?.map(|id| id.to_string()),
            _ => None,
        };
        let (id, text) = match subject {
            Some(Subject::SignedUrl(_)) => ("$1", signer.as_ref()),
            None => ("$1", None),
            Some(Subject::Sandbox(id)) => ("$1", Some(id)),
            Some(Subject::Preview(name)) => ("(SELECT sandbox_id FROM previews WHERE name = $1)", Some(name)),
            Some(Subject::Server(id)) => {
                ("COALESCE((SELECT sandbox_id FROM local_servers WHERE id = $1), $1)", Some(id))
            }
            Some(Subject::Group { name, .. }) => (MEMBER_OF_GROUP, Some(name)),
        };
        query.push(id);
        let mut query = query.bind(text);
        if let Some(Subject::Group { key_digest, project, .. }) = subject {
            query = query.bind(key_digest).bind(project.as_ref());
        }
        let (revision, sandbox, node, snapshot, home): (_, Option<String>, _, _, _) =
            query.fetch_one(self.store.reader()).await?;
        Ok(Location { revision, sandbox: sandbox.map(SandboxId::from), node, snapshot, home })
    }

    pub async fn home_of_volume(&self, subject: &VolumeSubject) -> Result<Option<String>> {
        subject.home(&self.store).await
    }

    pub async fn home_of_snapshot(&self, snapshot: &str) -> Result<Option<String>> {
        home::of_snapshot(&self.store, snapshot).await
    }

    pub async fn maker_of(&self, snapshot: &str) -> Result<Option<Maker>> {
        cluster::maker_of(&self.store, snapshot).await
    }

    /// For a template that is newer than the last survey. Any node could make it, so no runtime is named.
    pub async fn holder_of(&self, template: u64) -> Result<Option<Maker>> {
        Ok(nodes::with_template(&self.store, template).await?.map(|node| Maker { node, runtime: String::new() }))
    }

    /// Only to decide how much of a request to read. The node authenticates it.
    pub async fn knows_key(&self, secret: &str) -> Result<bool> {
        Accounts::knows_key(&self.store, secret).await
    }

    /// Call it about twice a second. A node counts as lost only if the database has been there for
    /// all of its lease: otherwise an outage would cost every node its sandboxes.
    pub async fn survey(&self) -> Result<Vec<NodeRecord>> {
        let mut nodes = nodes::all(&self.store).await.inspect_err(|_| *self.contact.lock() = None)?;
        let (mut contact, now) = (self.contact.lock(), Instant::now());
        let since = contact.filter(|(_, last)| now - *last < MAX_GAP).map_or(now, |(first, _)| first);
        *contact = Some((since, now));
        nodes.iter_mut().for_each(|node| node.has_lapsed &= clock::millis(now - since) >= node.lease);
        Ok(nodes)
    }

    /// For a node that a survey found lost. It changes nothing if the node has been heard since.
    pub async fn give_up(&self, node: &str) -> Result<()> {
        if !sandboxes::any_on(&self.store, node).await? {
            return nodes::forget_if_long_gone(&self.store, node).await;
        }
        let (mut transaction, mut charges) = (self.store.begin().await?, Charges::default());
        let Some(last_seen) = nodes::revoke_lease(&mut transaction, node).await? else { return Ok(()) };
        let Reclaimed { ended, freed } =
            reclaim::from_lost_node(&mut transaction, node, last_seen, &mut charges).await?;
        // What the features would have done on the node when these ended.
        let message = format!("its sandbox has ended ({}): {}", EndReason::NodeLost, reclaim::DETAIL);
        for sandbox in &ended {
            previews::table::delete_of(&mut transaction, sandbox).await?;
            executions::cancel_unfinished(&mut transaction, sandbox, &message, last_seen).await?;
        }
        charges.write(&mut transaction).await?;
        revision::advance(&mut transaction).await?;
        transaction.commit().await?;
        let ended = ended.len();
        tracing::warn!(
            node,
            ended,
            freed,
            "a node is lost: its running sandboxes have ended, and its paused ones are free"
        );
        Ok(())
    }

    pub async fn set_cordoned(&self, node: &str, is_cordoned: bool) -> Result<()> {
        nodes::set_cordoned(&self.store, node, is_cordoned).await
    }

    /// Sandboxes that no node has and that need one, each with whether it is to run: otherwise it is to end.
    pub async fn unassigned(&self) -> Result<Vec<(String, bool)>> {
        sandboxes::in_need_of_a_node(&self.store, UNASSIGNED_AT_ONCE).await
    }
}
