//! Asking for ready guests ahead of a run.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::SnapshotId;

/// Apart from `count`, the fields are those of the creates that will follow.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FillPool {
    /// 1 to 1000, and no more than the account's `max_sandboxes`.
    pub count: u32,
    pub image: Option<String>,
    pub snapshot_id: Option<SnapshotId>,
    pub size: Option<String>,
    pub cpus: Option<u32>,
    pub memory_mib: Option<u32>,
    pub disk_gib: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pool {
    /// Always `pool`.
    pub object: String,
    /// Fewer than were asked for if the pool's memory ran out, or after two minutes, when it goes on filling.
    pub ready: u32,
}
