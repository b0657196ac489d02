//! What a sandbox may reach.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The `network` field of a create.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct NetworkPolicy {}
