//! Named snapshots.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::sandboxes::Resources;
use crate::{ProjectId, SandboxId, SnapshotId, Timestamp};

/// A sandbox's memory, processes and disk at one moment. It outlives the sandbox.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Snapshot {
    pub id: SnapshotId,
    /// Always `snapshot`.
    pub object: String,
    #[schema(required)]
    pub name: Option<String>,
    pub sandbox_id: SandboxId,
    pub project_id: ProjectId,
    pub backend: String,
    pub image: String,
    pub size: String,
    pub resources: Resources,
    /// What counts against the account's `max_stored_bytes`.
    pub size_bytes: u64,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateSnapshot {
    pub name: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListSnapshots {
    /// 1 to 100; 20 by default.
    pub limit: Option<u32>,
    /// The `next_cursor` of the page before.
    pub starting_after: Option<String>,
    /// Lists those taken of this sandbox.
    #[param(value_type = Option<String>)]
    pub sandbox_id: Option<SandboxId>,
}
