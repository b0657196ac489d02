//! Groups: sandboxes of one project that reach each other by name.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::ProjectId;
use crate::sandboxes::Sandbox;

/// It exists for as long as it has a member that has not ended.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Group {
    /// Always `group`.
    pub object: String,
    pub name: String,
    pub project_id: ProjectId,
    /// Its members, oldest first.
    pub sandboxes: Vec<Sandbox>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct GroupQuery {
    /// The id or name of the group's project; the key's project by default.
    #[param(value_type = Option<String>)]
    pub project_id: Option<ProjectId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListGroups {
    /// 1 to 100; 20 by default.
    pub limit: Option<u32>,
    /// The `next_cursor` of the page before.
    pub starting_after: Option<String>,
    /// A project's id or name.
    #[param(value_type = Option<String>)]
    pub project_id: Option<ProjectId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ForkGroup {
    /// The new group, which must not exist yet.
    pub name: String,
    /// Each copy's lifetime: 1 to 2592000 (30 days), and 900 by default.
    pub ttl_seconds: Option<u32>,
}
