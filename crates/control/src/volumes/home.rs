//! For a cluster's replicas: the node that has a volume. All volumes of a project are on one, so that a sandbox can
//! mount any of them.

use sandlot_core::{Result, ids};
use sandlot_sandboxes::Spec;
use sandlot_sandboxes::table::node_of_volume;
use sandlot_store::{self as store, Store};

/// How a request names a volume, or the project of a new one. Nothing in it has been checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeSubject {
    /// `None` if the request has a token in place of a key.
    key_digest: Option<String>,
    /// A name or an id.
    volume: String,
    project: Option<String>,
}

impl VolumeSubject {
    pub fn new(key: &str, volume: &str, project: Option<&str>) -> Self {
        // PostgreSQL takes no NUL, and no name has one.
        let text = |text: &str| text.replace('\0', " ");
        Self { key_digest: Some(ids::digest(key.trim())), volume: text(volume), project: project.map(text) }
    }

    pub fn of_id(id: &str) -> Self {
        Self { key_digest: None, ..Self::new("", id, None) }
    }

    /// `None` if the project has no volume yet.
    pub(crate) async fn home(&self, store: &Store) -> Result<Option<String>> {
        if self.key_digest.is_none() {
            return node_of_volume(store, &self.volume).await;
        }
        let home = store::query_scalar(
            "SELECT v.node FROM api_keys k JOIN accounts a ON a.id = k.account_id
             JOIN volumes v ON v.account_id = a.id AND v.is_live AND v.node IS NOT NULL
             WHERE k.digest = $1 AND (v.id = $2 OR v.project_id = COALESCE(
                 (SELECT p.id FROM projects p
                  WHERE p.account_id = a.id AND p.deleted_at IS NULL AND $3 IN (p.id, p.name) LIMIT 1),
                 k.project_id, a.default_project_id))
             ORDER BY v.id = $2 DESC LIMIT 1",
        );
        home.bind(&self.key_digest).bind(&self.volume).bind(&self.project).fetch_optional(store.reader()).await
    }
}

/// `None` if the snapshot has no volume that still exists.
pub(crate) async fn of_snapshot(store: &Store, snapshot: &str) -> Result<Option<String>> {
    let spec = store::query("SELECT spec FROM snapshots WHERE id = $1").bind(snapshot);
    let spec: Option<Spec> =
        spec.try_map(|row| store::json_column(&row, "spec")).fetch_optional(store.reader()).await?;
    let Some(mount) = spec.and_then(|mut spec| spec.volumes.pop()) else { return Ok(None) };
    node_of_volume(store, &mount.id).await
}
