//! Volumes: named storage of a project, which outlives sandboxes.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{ProjectId, Timestamp};

/// What a volume's id begins with, and so no name may.
pub const ID_PREFIX: &str = "vol_";

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Volume {
    pub id: String,
    /// Always `volume`.
    pub object: String,
    pub name: String,
    pub project_id: ProjectId,
    /// All of it counts against the account's `max_stored_bytes`.
    pub size_gib: u32,
    /// Null in a list, and while the volume's node is away.
    #[schema(required)]
    pub used_bytes: Option<u64>,
    /// The node that has it, in a cluster.
    #[schema(required)]
    pub node: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateVolume {
    /// 1 to 63 letters, digits, `-`, `_` and `.`, beginning with a letter or a digit. It is unique in its project.
    pub name: String,
    /// 1 to 4096; 1 by default.
    pub size_gib: Option<u32>,
    /// A project's id or name.
    pub project_id: Option<ProjectId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListVolumes {
    /// 1 to 100; 20 by default.
    pub limit: Option<u32>,
    /// The `next_cursor` of the page before.
    pub starting_after: Option<String>,
    /// Lists those of this project, by its id or name.
    #[param(value_type = Option<String>)]
    pub project_id: Option<ProjectId>,
}

/// A volume at a path of a sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct VolumeMount {
    /// The name or id of a volume of the sandbox's project.
    pub name: String,
    /// An absolute path. The directory is made if it is missing.
    pub path: String,
    #[serde(default)]
    pub read_only: bool,
}
